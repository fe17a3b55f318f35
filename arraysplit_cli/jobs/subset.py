"""The array that a job works on: its source after slices, selections, unpacking and casts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions.array_choice import cast_dtypes
from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.cf.coordinates import coordinate_of, is_text_time
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.engine.job import Resources
from arraysplit_cli.engine.memory import check_room
from arraysplit_cli.errors import Refusal, UsageError, about, count_text
from arraysplit_cli.jobs.outputs import with_true_extent
from arraysplit_cli.jobs.probe import warn_of_suspicions
from arraysplit_cli.jobs.settings import Settings
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.model.index_map import IndexMap, index_dtype
from arraysplit_cli.model.layout import DType
from arraysplit_cli.model.transforms import Transform
from arraysplit_cli.partition import Axis, Dimension

_INDEX_BYTES = 24
"""Reading and checking one index of --take needs this much memory."""
_MOST_WARNINGS = 10
"""A file of episodes may have thousands of arrays, of which a cast would each say the same."""


def subset_of(
    source: Source, axes: Sequence[Axis] | None, settings: Settings, warn: Warn
) -> Source:
    """`axes` are those that are cut. With None, they are those on which the inputs are joined."""
    subset, copies, before = settings.subset, settings.choice.copies, source

    def cut_dimensions() -> list[Dimension]:
        if axes is None and (joined := source.joined_dimensions()):
            return joined
        return find_dimensions(source.contents, axes or (0,), copies)

    with about(source.label):
        unnamed = sum(axis is None for axis, _ in subset.slices)
        places = cut_dimensions() if unnamed else []
        if unnamed != len(places):
            raise UsageError(
                f"--slice has {unnamed} slices without an axis, and {len(places)} would be cut. "
                "Name the axis of each, as in --slice 0=10:20,1=::2."
            )
        sliced: set[tuple[int, int | None]] = set()
        for axis, part in subset.slices:
            (dimension,) = [places.pop(0)] if axis is None else _named(source, axis, copies)
            own = {place for place in enumerate(dimension.axes) if place[1] is not None}
            if own & sliced:
                raise UsageError("--slice names the same axis twice.")
            sliced |= own
            source = _picked(source, dimension, IndexMap(range(dimension.length)[part]), warn)
        for name, text in subset.selects:
            source = _selected(source, name, text, copies, warn)
        dimensions = cut_dimensions() if subset.take else []
    if subset.take:
        if len(dimensions) > 1:
            raise UsageError("--take picks on one axis, so it cannot go with a grid.")
        rows = _taken(subset.take, source.label, dimensions[0].length, settings.resources, warn)
        with about(source.label):
            source = _picked(source, dimensions[0], rows, warn)
    with about(source.label):
        source = _with_true_extent(before, source, warn)
        dtypes = cast_dtypes(source.contents, subset.casts)
        return recoded(source, subset.unpack, dtypes, subset.cast_checks(settings.choice), warn)


def _selected(source: Source, name: str, text: str, copies: Sequence[str], warn: Warn) -> Source:
    """`name` is that of a dimension, or of any array with one axis."""
    from arraysplit_cli.jobs.coordinates import selected

    if source.contents.ties:
        from arraysplit_cli.jobs.tied.labels import selected_with_ties

        return _picked(source, *selected_with_ties(source, name, text, copies, warn), warn)
    variable = source.variables.get(name.strip("/"))
    if variable and variable.has_values and not is_text_time(variable) and len(variable.shape) != 1:
        raise Refusal(
            f"{name} has the shape {variable.shape}, and no one axis to select on. Use --slice."
        )
    if variable and variable.has_values:
        (dimension,) = _named(source, variable.dim(0) or 0, copies)
    else:
        (dimension,) = _named(source, name, copies)
        if (variable := coordinate_of(source.contents, dimension.axes)) is None:
            raise Refusal(f"the dimension {name} has no coordinate to select by. Use --slice.")
    return _picked(source, dimension, selected(source, variable, text, warn), warn)


def _with_true_extent(before: Source, after: Source, warn: Warn) -> Source:
    changed = {
        name: [
            axis
            for axis, rows in maps.items()
            if rows.window != range(before.variables[name].shape[axis])
        ]
        for name, maps in after.picks.items()
        if name in before.variables
    }
    if after.contents.ties and after.contents.ties.members:
        return after
    contents = with_true_extent(
        replace(
            before.contents,
            groups=after.contents.groups,
            rewritten=after.contents.rewritten,
            ties=after.contents.ties,
        ),
        changed,
        warn,
        lambda v, axis: after.variables[v.name].shape[axis],
    )
    variables = tuple(
        replace(new, attributes=true.attributes, rewritten=true.rewritten)
        for new, true in zip(after.contents.variables, contents.variables, strict=True)
    )
    return replace(after, contents=replace(contents, variables=variables))


def _named(source: Source, axis: Axis, copies: Sequence[str]) -> list[Dimension]:
    return find_dimensions(source.contents, [axis], copies)


def _picked(source: Source, dimension: Dimension, rows: IndexMap, warn: Warn) -> Source:
    if dimension.length and not len(rows):
        warn(f"none of the {dimension.length:,} indices of {source.label} is chosen.")
    if rows.window != range(dimension.length):
        warn_of_suspicions(source, [dimension], bool(len(rows) and rows.indices[0]), warn)
    return source.picked(dimension, rows)


def _taken(path: str, label: str, length: int, resources: Resources, warn: Warn) -> IndexMap:
    from arraysplit_cli.jobs.lists import indices_in_file

    def check_count(count: int) -> None:
        check_room(f"--take of {count:,} rows", count * _INDEX_BYTES, resources)

    indices = indices_in_file(path, check_count)
    if indices.dtype == bool:
        if len(indices) != length:
            raise Refusal(
                f"the mask {path} has {len(indices):,} entries, for {length:,} in {label}."
            )
        indices = np.flatnonzero(indices)
    elif len(indices) == length > 2 and 0 <= indices.min() <= indices.max() <= 1:
        raise Refusal(
            f"{path} has a 0 or 1 for each row, which may be a mask or indices. Write a mask as "
            f"true and false, or save it as bool. Write indices as {-length} and {1 - length}."
        )
    if (outside := (indices < -length) | (indices >= length)).any():
        entry = int(outside.argmax())
        raise Refusal(
            f"{path}: entry {entry} is {indices[entry]}, which is out of range for the length "
            f"{length:,} of {label}."
        )
    wide = indices.astype(np.int64)
    return IndexMap(np.add(wide, length, wide, where=wide < 0).astype(index_dtype(length)))


def recoded(
    source: Source,
    unpacks: bool,
    dtypes: Mapping[str, DType],
    checks: packing.CastChecks,
    warn: Warn,
) -> Source:
    """Return the arrays unpacked, and then those that `dtypes` names cast."""
    changed, transforms, warnings = {}, dict(source.transforms), list[str]()
    for variable in source.contents.arrays:
        name, steps = variable.name, Transform()
        if unpacks:
            variable, steps = packing.unpacked(variable)
        if name in dtypes:
            variable, more = packing.casted(variable, dtypes[name], checks, warnings.append)
            steps += more
        if steps:
            changed[name] = variable
            transforms[name] = [earlier + steps for earlier in transforms.get(name, [()])]
    for message in warnings[:_MOST_WARNINGS]:
        warn(message)
    if more_warnings := warnings[_MOST_WARNINGS:]:
        warn(f"the cast has {count_text(len(more_warnings), 'further warning')} on other arrays.")
    return replace(source.with_variables(changed), transforms=transforms) if changed else source
