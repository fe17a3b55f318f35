"""`join --merge`: the different arrays of several files, side by side in one."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from arraysplit_cli import formats
from arraysplit_cli.conventions.array_choice import ArrayChoice, matching, present_and_absent
from arraysplit_cli.conventions.attributes.joined import JoinedAttributes
from arraysplit_cli.conventions.cf.coordinates import auxiliaries, bounds_of
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat import side_by_side
from arraysplit_cli.dataset.concat.copies import differing_copy
from arraysplit_cli.dataset.concat.member_files import beyond_template, with_links_of
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.dataset.files import choose, describe
from arraysplit_cli.errors import Refusal, UsageError, about
from arraysplit_cli.manifest.recipe import Recipe, Subset
from arraysplit_cli.model.contents import (
    COORDINATES,
    Attributes,
    Contents,
    Variable,
    Warn,
    no_warning,
)
from arraysplit_cli.model.elements import is_string, marks
from arraysplit_cli.model.layout import DType
from arraysplit_cli.partition import Cut, Partition

_RICHEST_FIRST = ("hdf5", "zarr", "netcdf3")
_SAME_GRID = "Bring them onto one grid first. If they follow each other, join them without --merge."


class _Input:
    def __init__(self, path: str, contents: Contents, is_unnamed: bool) -> None:
        self.path, self.contents = path, contents
        self.variables = {variable.name: variable for variable in contents.variables}
        self.stored = {
            n: replace(v, name="") if is_unnamed else v for n, v in self.variables.items()
        }
        """The file itself has the arrays so."""


def merge_files(paths: Sequence[str], recipe: Recipe, warn: Warn) -> Dataset:
    inputs = _inputs(paths, recipe.choice._replace(needs=("--merge",)), warn)
    _check_dimensions(inputs)
    holders = _holders(inputs)
    shared: dict[tuple[_Input, ...], list[str]] = {}
    for name, own in holders.items():
        if own[1:]:
            shared.setdefault(tuple(own), []).append(name)
    for group, names in shared.items():
        _check_equal(group, names, recipe)
    homes = {name: _home(name, own) for name, own in holders.items()}
    contents = _contents(inputs, homes)
    kept_once = [homes[name].variables[name] for names in shared.values() for name in names]
    contents = _with_true_attributes(contents, inputs, kept_once, recipe.choice)
    files = (
        (each.path, each.contents, {n: v for n, v in each.stored.items() if homes[n] is each})
        for each in inputs
    )
    return replace(side_by_side(contents, files), recipe=recipe)


def _inputs(paths: Sequence[str], choice: ArrayChoice, warn: Warn) -> list[_Input]:
    """A pattern need name an array of only one input. The richest format comes first, since the
    output is described in the terms of the first."""
    inputs, unmatched = [], dict[str, set[str]]()
    for path in formats.fetched_ahead(paths):
        whole, own = _named(path, described := describe(path, choice.raw)), {}
        for option, patterns in (("--dataset", choice.datasets), ("--exclude", choice.excludes)):
            own[option], absent = present_and_absent(whole, patterns)
            unmatched[option] = unmatched.get(option, absent) & absent
        chosen = choice._replace(datasets=own["--dataset"], excludes=own["--exclude"], copies=())
        if chosen.datasets or not choice.datasets:
            contents = choose(path, whole, chosen, warn)
            inputs.append(_Input(path, contents, is_unnamed=whole is not described))
            if problem := contents.schema.problem:
                raise Refusal(f"{path}: {problem}")
    for option, patterns_left in unmatched.items():
        with about(path):
            matching(whole, sorted(patterns_left), option)
    ranks = {format: rank for rank, format in enumerate(_RICHEST_FIRST)}
    return sorted(inputs, key=lambda each: ranks.get(each.contents.format, len(ranks)))


def _named(path: str, contents: Contents) -> Contents:
    """An array that has no name takes that of its file."""
    if contents.format == "tiff" or formats.FORMATS[contents.format].is_table:
        way_out = " To make bands of images, give --stack." if contents.format == "tiff" else ""
        raise UsageError(f"--merge is for named arrays, and {path} is {contents.format}.{way_out}")
    if contents.variables[1:] or not contents.variables or contents.variables[0].name:
        return contents
    stem = os.path.splitext(os.path.basename(path.rstrip("/")))[0]
    return replace(contents, variables=(replace(contents.variables[0], name=stem),))


def _check_dimensions(inputs: Sequence[_Input]) -> None:
    known: dict[str, tuple[str, int]] = {}
    for each in inputs:
        lengths: dict[str, int] = {}
        for variable in each.contents.variables:
            for dim, length in zip(variable.dims, variable.shape, strict=False):
                if dim:  # A record variable may end before its dimension does.
                    lengths[dim] = max(length, lengths.get(dim, 0))
        for dim, length in lengths.items():
            first, theirs = known.setdefault(dim, (each.path, length))
            if theirs != length:
                raise Refusal(
                    f"{first} and {each.path} lie on different grids: {dim} has the lengths "
                    f"{theirs:,} and {length:,}. {_SAME_GRID}"
                )


def _holders(inputs: Sequence[_Input]) -> dict[str, list[_Input]]:
    """A bare dimension gives way to a coordinate, and there is nothing in it to compare."""
    holders: dict[str, list[_Input]] = {}
    for each in inputs:
        for name, variable in each.variables.items():
            own = holders.setdefault(name, [each])
            if variable.has_values and own[0] is not each:
                holders[name] = [*own, each] if own[0].variables[name].has_values else [each]
    for each in inputs:
        for group in filter(holders.__contains__, each.contents.groups):
            raise Refusal(
                f"{group} is an array in {holders[group][0].path} and a group in {each.path}. "
                f"Rename one, or use --exclude {group}."
            )
    return holders


def _home(name: str, holders: Sequence[_Input]) -> _Input:
    """Bounds count in the units of their own file's coordinate, so the two stay together."""
    bounded = (each for each in holders if bounds_of(each.variables[name], each.variables.keys()))
    return next(bounded, holders[0])


def _check_equal(inputs: Sequence[_Input], names: Sequence[str], recipe: Recipe) -> None:
    """Arrays are compared by what they mean, whatever their dtypes, packing or epochs."""
    dtypes = {inputs[0].stored[n].name: {each.stored[n].dtype for each in inputs} for n in names}
    mixed = {n: own for n, own in dtypes.items() if len(own) > 1}
    mixed = {n: own for n, own in mixed.items() if all(dtype.kind in "iuf" for dtype in own)}
    subset = Subset(unpack=True, casts=[(name or None, np.dtype(float)) for name in mixed])
    shares = [Contents(i.contents.format, tuple(map(i.stored.__getitem__, names))) for i in inputs]
    survey = Survey([each.path for each in inputs], Recipe(subset=subset), no_warning, shares)
    survey.check_shapes([])
    survey.reconcile()
    axes = dict.fromkeys(survey.numbers, (None,))
    copies = survey.concat(survey.contents, Partition((Cut(None, range(len(inputs) + 1)),), axes))
    of_grid, asked = auxiliaries(inputs[0].contents), recipe.joining and recipe.joining.tolerance
    pairs = sorted(zip(names, survey.numbers, strict=True), key=lambda pair: pair[0] not in of_grid)
    for name, stored in pairs:
        # One grid may be stored in floats of two widths.
        widths = {own.itemsize for own in mixed.get(stored, ()) if own.kind == "f"}
        tolerance = max(asked or 0, 2.0**-23 if 4 in widths and name in of_grid else 0)
        if found := differing_copy(array := copies.arrays[stored], copies.files, tolerance):
            (first, second), position = found
            rounding = " If that is only rounding, give --tolerance." * (array.dtype.kind == "f")
            if name in of_grid and position:
                raise Refusal(
                    f"{first} and {second} lie on different grids: {name} differs at "
                    f"{position}.{rounding} {_SAME_GRID}"
                )
            raise Refusal(
                f"{first} and {second} both have {name}, and differ in it. Rename one, or leave it "
                f"out with --exclude {name}.{rounding} To keep both, join them with --stack."
            )


def _has_own_type(dtype: DType) -> bool:
    return bool(
        dtype.names or marks(dtype).get("enum") or (dtype.hasobject and not is_string(dtype))
    )


def _contents(inputs: Sequence[_Input], homes: Mapping[str, _Input]) -> Contents:
    """The first input is the template, which lends nothing to the arrays of the others."""
    first = inputs[0].contents
    variables = [home.variables[name] for name, home in homes.items()]
    if first.format == "hdf5":
        from arraysplit_cli.formats.hdf5.scales import in_one_file

        variables = in_one_file(variables, first.variables)
    groups: dict[str, Attributes] = {}
    for each in inputs:
        groups |= {name: own for name, own in each.contents.groups.items() if name not in groups}
    others = [each.contents for each in inputs[1:]]
    for each in inputs[1:]:
        is_netcdf = any(variable.native.get("netcdf") for variable in each.variables.values())
        kept = (v for name, v in each.variables.items() if homes[name] is each)
        for variable in (v for v in kept if is_netcdf and _has_own_type(v.dtype)):
            raise Refusal(
                f"{variable.name} has a type that {each.path} defines, and only those of the first "
                f"input are kept. List {each.path} first, or use --exclude {variable.name}."
            )
    extras = (extra for each in others for extra in each.extras)
    contents = replace(
        first,
        variables=tuple(variables),
        groups=groups,
        unread=(*(text for each in inputs for text in each.contents.unread), *extras),
        attachments=tuple(own for each in inputs for own in each.contents.attachments),
    )
    for other in (other for other in others if other.links):
        contents = with_links_of(contents, other, {})
    lent = tuple(v for v in first.variables if homes[v.name] is inputs[0])
    return beyond_template(contents, replace(first, variables=lent))


def _with_true_attributes(
    contents: Contents, inputs: Sequence[_Input], shared: Sequence[Variable], choice: ArrayChoice
) -> Contents:
    """What one input says of an equal array holds, but a group speaks of all that is in it."""
    attributes = JoinedAttributes(replace(contents, variables=tuple(shared)))
    for each in inputs:
        found = [
            v.with_attributes(each.variables[v.name].attributes) if v.name in each.variables else v
            for v in shared
        ]
        groups = {**contents.groups, **each.contents.groups}
        attributes.add(each.path, replace(each.contents, groups=groups), found)
    contents = attributes.settled(contents, Change(contents, choice=choice), lambda *_: (), None)
    for group in contents.groups:
        texts = (each.contents.groups.get(group, {}).get(COORDINATES) for each in inputs)
        names = dict.fromkeys(n for text in texts if isinstance(text, str) for n in text.split())
        contents = contents.with_changes({group: {COORDINATES: " ".join(names)} if names else {}})
    return contents
