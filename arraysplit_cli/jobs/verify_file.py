"""`verify FILE --source OTHER...`: does a file hold what joining the others would put in it?"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from arraysplit_cli import formats
from arraysplit_cli.conventions.array_choice import ArrayChoice, left_behind
from arraysplit_cli.conventions.cf.agreement import differing_meaning
from arraysplit_cli.conventions.cf.coordinates import data_variables
from arraysplit_cli.engine.copy.open_files import check_whole
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import FileKind, FileSet
from arraysplit_cli.errors import Refusal, UsageError, about, list_text
from arraysplit_cli.formats.conversion import plainly_named
from arraysplit_cli.jobs import sources
from arraysplit_cli.jobs.join import assemble, listed_parts
from arraysplit_cli.jobs.join.checks import check_copies
from arraysplit_cli.jobs.omissions import omissions
from arraysplit_cli.jobs.parts import manifest_among
from arraysplit_cli.jobs.probe import with_element_sizes
from arraysplit_cli.jobs.settings import Joining, Settings
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.jobs.subset import subset_of
from arraysplit_cli.model.box import Box, without
from arraysplit_cli.model.contents import Contents, Variable, no_warning
from arraysplit_cli.model.elements import dtype_text, is_string, packed
from arraysplit_cli.model.layout import DType
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.partition import Axis
from arraysplit_cli.storage import resolved


class Finding(NamedTuple):
    difference: str | None
    """This is the first difference in words, if there is any."""
    left_out: list[str] | None = None
    """Where there is none, the file lacks these things of its sources."""


def compare(path: str, others: Sequence[str], settings: Settings, driver: Driver) -> Finding:
    warn, choice, joining = driver.observer.warn, settings.choice, settings.joining
    if resolved(path) in map(resolved, others):
        raise UsageError(f"{path} is among its own sources, so a match would prove nothing.")
    found = sources.describe(path, choice.raw)
    choice = choice._replace(is_bare=formats.FORMATS[found.format].bare)
    if not manifest_among(others):
        if choice.raw and formats.is_known(others[0]):  # It describes the file alone.
            choice = choice._replace(raw=None)
        if not (joining.axes or joining.by_coords or choice.members):
            joining, choice = _likely_way(path, found, others, joining, choice)
    settings = settings._replace(choice=choice, joining=joining)
    source = assemble(others, settings, warn).source
    if any(settings.subset):
        source = subset_of(source, None, settings, warn)
    if ties := source.contents.ties:
        from arraysplit_cli.conventions.picking import differing_attribute, in_version_of
        from arraysplit_cli.jobs.tied import as_one_file

        with about(source.label):
            source = as_one_file(source, driver.resources)
        wanted = in_version_of(source.contents, found)
        if found.groups and (key := differing_attribute(ties, wanted.groups, found.groups)):
            return Finding(f"{path}: the attribute {key} is not what its sources give.")
    try:
        pairs = _counterparts(path, found, source.contents, choice.is_everything)
    except Refusal as difference:
        return Finding(str(difference))
    is_bare = any(formats.FORMATS[each.format].bare for each in (found, source.contents))
    for ours, theirs in pairs:
        if ties and not theirs.dims:  # A convention's attributes may name the axes.
            ours = replace(ours, dims=())
        if fact := next(_metadata_differences(ours, theirs, is_bare), None):
            return Finding(f"{path}: {theirs.label} {fact}.")
    if unequal := _value_difference(path, found.format, pairs, source, driver):
        return Finding(unequal)
    contents = source.contents
    lost = omissions(source, {ours.name for ours, _ in pairs}, found.format)
    holders = [(own, found.groups.get(group, {})) for group, own in contents.groups.items()]
    holders += [(ours.attributes, theirs.attributes) for ours, theirs in pairs]
    if keys := list(
        dict.fromkeys(key for own, other in holders for key in own if key not in other)
    ):
        lost.append(f"attributes ({list_text(keys, 4)})")
    kept = replace(contents, groups=found.groups, extras=found.extras and contents.extras)
    lost += left_behind(contents, kept)
    return Finding(None, list(dict.fromkeys(lost)))


def _likely_way(
    path: str, found: Contents, others: Sequence[str], joining: Joining, choice: ArrayChoice
) -> tuple[Joining, ArrayChoice]:
    """The shapes tell the axis. If the sources are parts, their split tells what it kept whole."""
    axis, stack = _likely_axis(path, found, others, joining.stack, choice)
    with suppress(UsageError):
        if others[1:] and (splits := listed_parts.splits_of(others)):
            cut, tied = listed_parts.as_they_were_cut(splits, joining, choice)
            is_tied = (tied.offsets, tied.members) != (choice.offsets, choice.members)
            if is_tied or (tied.copies != choice.copies and cut.stack == stack):
                return cut, tied
    choice = choice._replace(needs=("--stack",)) if stack else choice
    return joining._replace(axes=[axis], stack=stack), choice


def _likely_axis(
    path: str, found: Contents, others: Sequence[str], stack: bool, choice: ArrayChoice
) -> tuple[Axis, bool]:
    """Return the axis along which the file is longer than its first source, and if that is new."""
    first = sources.describe(others[0], choice.raw)
    with suppress(Refusal):
        files = (path, found), (others[0], first)
        ours, theirs = (sources.choose(*file, choice, no_warning).ties for file in files)
        if ours and theirs and not stack:
            longer = (n for n in ours.dimensions if ours.lengths[n] != theirs.lengths.get(n))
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
                return (part.dim(axis) or axis), stack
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
    names = [array.name for array in arrays]
    if not by_name.keys() >= set(names):
        names = [array.name for array in plainly_named(arrays)]
    advice = "Choose what to compare with --dataset or --exclude."
    if lacking := [name or "the array" for name in names if name not in by_name]:
        raise Refusal(f"{path} lacks {list_text(lacking)}. {advice}")
    if is_whole and (surplus := sorted(by_name.keys() - set(names))):
        raise Refusal(f"only {path} has {list_text(surplus)}. {advice}")
    return [(array, by_name[name]) for array, name in zip(arrays, names, strict=True)]


def _metadata_differences(ours: Variable, theirs: Variable, is_bare: bool) -> Iterator[str]:
    """If one of the two formats `is_bare`, it cannot hold attributes to compare."""
    if theirs.problem:
        yield theirs.problem.rstrip(".")
    if theirs.shape != ours.shape:
        yield f"has the shape {theirs.shape}, and its source has {ours.shape}"
    if not _hold_alike(theirs.dtype, ours.dtype):
        found, wanted = dtype_text(theirs.dtype), dtype_text(ours.dtype)
        yield f"has the dtype {found}, and its source has {wanted}"
    if not is_bare and (what := differing_meaning(theirs, ours)):
        yield f"has another {what} than its source"


def _hold_alike(first: DType, second: DType) -> bool:
    """Byte order, padding and the form of text differ between formats, and change no value."""
    if is_string(first) or is_string(second):
        return all(is_string(dtype) or dtype.kind == "U" for dtype in (first, second))
    if first.kind == "O" or second.kind == "O":
        return dtype_text(first) == dtype_text(second)
    return bool(packed(first).newbyteorder("<") == packed(second).newbyteorder("<"))


def _value_difference(
    path: str,
    format: str,
    pairs: Sequence[tuple[Variable, Variable]],
    source: Source,
    driver: Driver,
) -> str | None:
    inputs = source.files([ours.name for ours, _ in pairs])
    file = FileSet([path], [FileKind(format, tuple(theirs.name for _, theirs in pairs))])
    plans = [
        source.plan(ours.name, Tiling.single(theirs.shape, theirs.layout))._replace(array=array)
        for array, (ours, theirs) in enumerate(pairs)
    ]
    plans = with_element_sizes(plans, inputs)
    check_copies(source, driver)
    if not (fault := driver.compare(plans, inputs, file, finds_first=True).get(0)):
        check_whole(inputs)
        check_whole(file)
        return None
    if fault.error:
        return fault.error
    plan = plans[fault.array]
    fact = f"{path}: {pairs[fault.array][1].label} differs at {fault.position}"
    if plan.views or plan.sources.is_diagonal:
        return f"{fact} from its sources."
    start = tuple(
        int(plan.maps[axis].indices[i]) if axis in plan.maps else i
        for axis, i in enumerate(fault.position)
    )
    element = Box(start, tuple(index + 1 for index in start))
    piece = next(p for p in plan.sources.owning(element) if p.core.meet(element).size)
    there = piece.local(element).start
    place = "" if there == fault.position else f" at {there}"
    return f"{fact} from {inputs.paths[piece.file]}{place}."
