"""`verify FILE --source OTHER...`: does a file hold what joining the others would put in it?"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import isclose

import numpy as np

from arraysplit_cli import formats
from arraysplit_cli.commands.outputs import as_one_file
from arraysplit_cli.commands.verify.comparing import as_one_image, value_difference
from arraysplit_cli.commands.verify.verdict import Verdict, lacking, omissions
from arraysplit_cli.conventions import calibration, ome_metadata
from arraysplit_cli.conventions.array_choice import ArrayChoice, left_behind
from arraysplit_cli.conventions.axis_names import names_of_axes
from arraysplit_cli.conventions.cf.agreement import differing_meaning
from arraysplit_cli.conventions.cf.coordinates import data_variables
from arraysplit_cli.conventions.georeference import is_placed, transform_in
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat import listed_parts
from arraysplit_cli.dataset.concat.copies import check_copies
from arraysplit_cli.dataset.files import choose, describe
from arraysplit_cli.dataset.images import as_image
from arraysplit_cli.dataset.opening import lists_shards, open_as_one
from arraysplit_cli.dataset.parts import Parts, manifest_among
from arraysplit_cli.dataset.rasters import with_bands_first
from arraysplit_cli.dataset.source import (
    for_format,
    unpacking_before_casts,
    with_place,
    with_subset,
)
from arraysplit_cli.dataset.transpose import Orders, orders_of, undoing
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.errors import Refusal, UsageError, list_text
from arraysplit_cli.formats.attachments import are_equal
from arraysplit_cli.formats.conversion import is_stored_bool, plainly_named
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.bindings import Axis
from arraysplit_cli.model.box import without
from arraysplit_cli.model.contents import LONE_NAME, Contents, Variable, Warn, no_warning
from arraysplit_cli.model.elements import dtype_text, is_string, packed
from arraysplit_cli.model.layout import DType
from arraysplit_cli.storage import resolved


def verify_file(path: str, others: Sequence[str], recipe: Recipe, driver: Driver) -> Verdict:
    facts = {"file": path, "sources": others, "compared_with": "source"}
    try:
        lost = _compare_either_way(path, others, recipe, driver)
    except _Difference as difference:
        return Verdict(False, str(difference), facts, {path: str(difference)})
    source = others[0] if len(others) == 1 else f"its {len(others):,} sources"
    summary = f"OK: {path} has the values of {source}.{lacking('It lacks', lost)}"
    return Verdict(True, summary, facts, {}, lost, [os.path.basename(path.rstrip("/"))])


class _Difference(Exception):
    """The file is not what its sources give."""


def _compare_either_way(
    path: str, others: Sequence[str], recipe: Recipe, driver: Driver
) -> list[str]:
    """`join` puts the rows of a split back in order, and `convert` takes them as they lie."""
    try:
        return _compare(path, others, recipe, driver)
    except _Difference:
        if (manifest := manifest_among(others)) and Parts(manifest).is_dealt:
            with suppress(_Difference):
                lost = _compare(path, others, recipe.with_rows_as_they_lie(), driver)
                driver.observer.note("the rows lie as in the parts, and not as in their source.")
                return lost
        raise


def _compare(path: str, others: Sequence[str], recipe: Recipe, driver: Driver) -> list[str]:
    """Return what the file lacks of its sources, if it differs in nothing else."""
    if resolved(path) in map(resolved, others):
        raise UsageError(f"{path} is among its own sources, so a match would prove nothing.")
    found, source = _in_like_terms(path, others, recipe, driver.observer.warn)
    source, partition, *_ = as_one_file(source)
    if schema := source.contents.schema:
        from arraysplit_cli.conventions.part_attributes import differing_attribute, in_version_of

        wanted = in_version_of(source.contents, found)
        if found.groups and (key := differing_attribute(wanted, found.groups)):
            raise _Difference(f"{path}: the attribute {key} is not what its sources give.")
    pairs = _counterparts(path, found, source.contents, recipe.choice.is_everything)
    is_bare = any(formats.FORMATS[each.format].bare for each in (found, source.contents))
    for ours, theirs in pairs:
        if schema and not theirs.dims:  # A convention's attributes may name the axes.
            ours = replace(ours, dims=())
        if fact := next(_metadata_differences(ours, theirs, is_bare), None):
            raise _Difference(f"{path}: {theirs.label} {fact}.")
    check_copies(source.stored, (recipe.joining or Joining()).tolerance, driver)
    if unequal := value_difference(path, found.format, pairs, source, driver):
        raise _Difference(unequal)
    contents = source.contents
    attached = {attachment.name: attachment for attachment in found.attachments}
    for own in contents.attachments:
        if own.name in attached and not are_equal(own, attached[own.name]):
            raise _Difference(f"{path} differs from its source in {own.label}.")
    lost = omissions(source, {ours.name for ours, _ in pairs}, found.format, partition, attached)
    holders = [(own, found.groups.get(group, {})) for group, own in contents.groups.items()]
    holders += [(ours.attributes, theirs.attributes) for ours, theirs in pairs]
    if keys := list(
        dict.fromkeys(key for own, other in holders for key in own if key not in other)
    ):
        lost.append(f"attributes ({list_text(keys, 4)})")
    kept = replace(contents, groups=found.groups, extras=found.extras and contents.extras)
    lost += left_behind(contents, kept)
    return list(dict.fromkeys(lost))


def _in_like_terms(
    path: str, others: Sequence[str], recipe: Recipe, warn: Warn
) -> tuple[Contents, Dataset]:
    """Return the file, and its sources as a job would have made them ready for such a file.

    A job goes by the name of its output, but a file may have been renamed, so its contents tell.
    """
    choice, joining = recipe.choice, recipe.joining or Joining()
    found = describe(path, choice.raw)
    is_ome = found.format == "zarr" and ome_metadata.is_ome(found.groups.get("", {}))
    is_ome &= len(found.arrays) == 1
    choice = choice._replace(
        is_bare=formats.FORMATS[found.format].bare, is_tiff=found.format == "tiff", is_ome=is_ome
    )
    plain = found
    with suppress(Refusal):  # A later version of OME-Zarr is compared as it is.
        plain = as_one_image(path, found) if is_ome else found
    is_image = is_ome or any(calibration.WHOLE_XML in v.attributes for v in found.arrays)
    has_bands_first = any(
        is_placed(v.attributes) and v.dims[-2:] == ("y", "x") for v in found.arrays
    )
    if not manifest_among(others):
        if choice.raw and formats.is_known(others[0]):  # It describes the file alone.
            choice = choice._replace(raw=None)
        if not (
            lists_shards(others, recipe)
            or joining.axes
            or joining.by_coords
            or joining.blend
            or joining.merges
            or choice.members
        ):
            may_be_moved = is_image or has_bands_first
            seen = _as_its_sources(plain, others[0], recipe._replace(choice=choice), may_be_moved)
            joining, choice = _likely_way(path, seen, others, joining, choice)
    recipe = unpacking_before_casts(recipe._replace(choice=choice, joining=joining))
    source = open_as_one(others, recipe, warn)
    source = with_subset(source, joining.axes if source.parts else (), warn)
    if is_image and not source.contents.schema:
        found, source = plain, as_image(source, (), found.format)[0]
    elif has_bands_first and source.contents.format == "tiff":
        source = with_bands_first(source, (), found.format)[0]
    source = for_format(source, found.format)
    with suppress(Refusal):  # A TIFF may lack a place, and the verdict then says so.
        source = with_place(source, found.format)
    return found, source


def _as_its_sources(found: Contents, first: str, recipe: Recipe, may_be_moved: bool) -> Contents:
    """Return a file with the order of axes that it had before it was transposed."""
    if not ((axes := recipe.subset.transpose) or may_be_moved):
        return found
    orders: Orders = {}
    with suppress(Refusal):  # The comparison will say what is wrong.
        if axes and isinstance(axes[0], int):
            orders = undoing(orders_of(found, axes))
        elif recipe.choice.dims:
            orders = orders_of(found, recipe.choice.dims)
        else:
            source = choose(first, describe(first, recipe.choice.raw), recipe.choice, no_warning)
            names = max(names_of_axes(source).values(), key=len)
            orders = orders_of(found, [name for name in names if name])
    variables = (v.with_axes(orders[v.name]) if v.name in orders else v for v in found.variables)
    return replace(found, variables=tuple(variables))


def _likely_way(
    path: str, found: Contents, others: Sequence[str], joining: Joining, choice: ArrayChoice
) -> tuple[Joining, ArrayChoice]:
    """The shapes tell the axis. If the sources are parts, their split tells what it kept whole."""
    axis, stack = _likely_axis(path, found, others, joining.stack, choice)
    with suppress(UsageError):
        if others[1:] and (splits := listed_parts.splits_of(others)):
            cut, told = listed_parts.as_they_were_cut(splits, joining, choice)
            is_declared = (told.offsets, told.members) != (choice.offsets, choice.members)
            if is_declared or (told.copies != choice.copies and cut.stack == stack):
                return cut, told
    choice = choice._replace(needs=("--stack",)) if stack else choice
    return joining._replace(axes=[axis], stack=stack), choice


def _likely_axis(
    path: str, found: Contents, others: Sequence[str], stack: bool, choice: ArrayChoice
) -> tuple[Axis, bool]:
    """Return the axis along which the file is longer than its first source, and if that is new."""
    first = describe(others[0], choice.raw)
    with suppress(Refusal):
        files = (path, found), (others[0], first)
        ours, theirs = (choose(*file, choice, no_warning).schema for file in files)
        if ours and theirs and not stack:
            longer = (n for n in ours.axes if ours.lengths[n] != theirs.lengths.get(n))
            return next(longer, 0) if others[1:] else 0, False
    by_name = {variable.name: variable for variable in first.arrays}
    for whole in sorted(data_variables(found), key=lambda variable: -variable.nbytes):
        lone = data_variables(first) if len(data_variables(found)) == 1 else []
        if not (part := by_name.get(whole.name) or next(iter(lone), None)):
            continue
        is_stacked = len(whole.shape) == len(part.shape) + 1
        for axis, length in enumerate(whole.shape):
            if is_stacked and length == len(others) and without(whole.shape, (axis,)) == part.shape:
                return axis, True
            if len(whole.shape) == len(part.shape) and length != part.shape[axis] and others[1:]:
                return (axis if choice.dims else part.dim(axis) or axis), stack
    return 0, stack


def _counterparts(
    path: str, found: Contents, wanted: Contents, is_whole: bool
) -> list[tuple[Variable, Variable]]:
    """Pair each array of the sources with that of the file. Lone arrays match by any name."""
    arrays, main = wanted.arrays, data_variables(wanted)
    if len(found.arrays) == len(main) == 1 and (
        len(arrays) == 1 or formats.FORMATS[found.format].lone
    ):
        return [(main[0], found.arrays[0])]
    by_name = {variable.name: variable for variable in found.arrays}
    names = [array.name or LONE_NAME * (len(arrays) > 1) for array in arrays]
    if not by_name.keys() >= set(names):
        names = [array.name for array in plainly_named(arrays)]
    advice = "Choose what to compare with --dataset or --exclude."
    if absent := [name or "the array" for name in names if name not in by_name]:
        raise _Difference(f"{path} lacks {list_text(absent)}. {advice}")
    if is_whole and (surplus := sorted(by_name.keys() - set(names))):
        raise _Difference(f"only {path} has {list_text(surplus)}. {advice}")
    return [(array, by_name[name]) for array, name in zip(arrays, names, strict=True)]


def _metadata_differences(ours: Variable, theirs: Variable, is_bare: bool) -> Iterator[str]:
    """If one of the two formats `is_bare`, it cannot hold attributes to compare."""
    if theirs.problem:
        yield theirs.problem.rstrip(".")
    if theirs.shape != ours.shape:
        yield f"has the shape {theirs.shape}, and its source has {ours.shape}"
    is_bool = ours.dtype.kind == "b" and is_stored_bool(theirs)
    if not (is_bool or _hold_alike(theirs.dtype, ours.dtype)):
        found, wanted = dtype_text(theirs.dtype), dtype_text(ours.dtype)
        yield f"has the dtype {found}, and its source has {wanted}"
    first, second = (transform_in(each.attributes) for each in (ours, theirs))
    if first and second and not np.allclose(first, second, 1e-9, 1e-6 * abs(first[0])):
        yield "lies in another place than its source"
    if not is_bare and (what := differing_meaning(theirs, ours)):
        yield f"has another {what} than its source"
    for key in (key for keys in calibration.KEYS.values() for key in keys[:2]):
        own, true = (calibration.number_in(each.attributes, key) for each in (theirs, ours))
        if own is not None and true is not None and not isclose(own, true):
            yield f"has the {key} {own}, and its source has {true}"


def _hold_alike(first: DType, second: DType) -> bool:
    """Byte order, padding and the form of text differ between formats, and change no value."""
    if is_string(first) or is_string(second):
        return all(is_string(dtype) or dtype.kind == "U" for dtype in (first, second))
    if first.kind == "O" or second.kind == "O":
        return dtype_text(first) == dtype_text(second)
    return bool(packed(first).newbyteorder("<") == packed(second).newbyteorder("<"))
