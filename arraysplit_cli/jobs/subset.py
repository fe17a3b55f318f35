"""The array that a job works on: its source after `--slice`, `--take` and `--cast`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arraysplit_cli.engine.job import Resources
from arraysplit_cli.engine.memory import check_room
from arraysplit_cli.errors import Refusal, UsageError, about, list_text
from arraysplit_cli.jobs.settings import Subset
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.casting import UnfitElement, cast, family
from arraysplit_cli.model.contents import Variable, Warn
from arraysplit_cli.model.elements import dtype_text, from_bytes, is_string, marks
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.plan.coordinates import principals
from arraysplit_cli.plan.dimensions import Axis, Dimension, find_dimensions
from arraysplit_cli.plan.index_map import IndexMap, index_dtype
from arraysplit_cli.plan.selection import Selection, matching

_TYPED_ATTRIBUTES = (
    *("_FillValue", "missing_value", "valid_min", "valid_max", "valid_range", "actual_range"),
    *("flag_values", "flag_masks"),
)
"""These attributes hold values of their array, so they are cast with it."""
_INDEX_BYTES = 24
"""Reading and checking one index of --take needs this much memory."""


def subset_of(
    source: Source,
    axes: Sequence[Axis] | None,
    subset: Subset,
    selection: Selection,
    resources: Resources,
    warn: Warn,
) -> Source:
    """`axes` are those that are cut. With None, they are those on which the inputs are joined."""
    copies = selection.copies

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
        dimensions = cut_dimensions() if subset.take else []
    if subset.take:
        if len(dimensions) > 1:
            raise UsageError("--take picks on one axis, so it cannot go with a grid.")
        rows = _taken(subset.take, source.label, dimensions[0].length, resources)
        with about(source.label):
            source = _picked(source, dimensions[0], rows, warn)
    with about(source.label):
        return cast_arrays(source, _cast_dtypes(source, subset.casts, copies), warn)


def _named(source: Source, axis: Axis, copies: Sequence[str]) -> list[Dimension]:
    return find_dimensions(source.contents, [axis], copies)


def _picked(source: Source, dimension: Dimension, rows: IndexMap, warn: Warn) -> Source:
    if dimension.length and not len(rows):
        warn(f"none of the {dimension.length:,} indices of {source.label} is chosen.")
    return source.picked(dimension, rows)


def _taken(path: str, label: str, length: int, resources: Resources) -> IndexMap:
    from arraysplit_cli.jobs.lists import indices_in_file

    def check_count(count: int) -> None:
        check_room(f"--take of {count:,} rows", count * _INDEX_BYTES, resources)

    indices, is_text = indices_in_file(path, check_count)
    if indices.dtype == bool:
        if len(indices) != length:
            raise Refusal(
                f"the mask {path} has {len(indices):,} entries, for {length:,} in {label}."
            )
        indices = np.flatnonzero(indices)
    elif is_text and len(indices) == length > 2 and 0 <= indices.min() <= indices.max() <= 1:
        raise Refusal(
            f"{path} has a 0 or 1 for each row, which may be a mask or indices. Write a mask as "
            "true and false, or save either as a .npy file."
        )
    if (outside := (indices < -length) | (indices >= length)).any():
        entry = int(outside.argmax())
        raise Refusal(
            f"{path}: entry {entry} is {indices[entry]}, which is out of range for the length "
            f"{length:,} of {label}."
        )
    wide = indices.astype(np.int64)
    return IndexMap(np.add(wide, length, wide, where=wide < 0).astype(index_dtype(length)))


def _cast_dtypes(
    source: Source, casts: Sequence[tuple[str | None, DType]], copies: Sequence[str]
) -> dict[str, DType]:
    """A cast that names an array wins over one for all the data."""
    dtypes: dict[str, DType] = {}
    for pattern, dtype in sorted(casts, key=lambda entry: entry[0] is not None):
        chosen = principals(source.contents)
        if pattern is not None:
            names = matching(source.contents, [pattern], "--cast")
            chosen = [variable for variable in source.contents.arrays if variable.name in names]
        others = [variable for variable in chosen if family(variable.dtype) != family(dtype)]
        if others and (pattern is not None or others == chosen):
            raise UsageError(
                f"{others[0].label} holds {dtype_text(others[0].dtype)}, which cannot be cast to "
                f"{dtype}. A cast keeps numbers as numbers, text as text and times as times."
            )
        dtypes |= {variable.name: dtype for variable in chosen if variable not in others}
    return dtypes


def cast_arrays(source: Source, dtypes: dict[str, DType], warn: Warn) -> Source:
    changed = {
        name: _cast_variable(source.variables[name], dtype, warn)
        for name, dtype in dtypes.items()
        if source.variables[name].dtype != dtype
    }
    return source.with_variables(changed) if changed else source


def _cast_variable(variable: Variable, dtype: DType, warn: Warn) -> Variable:
    if str(variable.attributes.get("_Unsigned")).lower() == "true" and variable.dtype.kind == "i":
        raise Refusal(
            f"{variable.label} is marked _Unsigned, so a cast would change what it means. "
            "Cast the other arrays by name."
        )
    attributes, fill, lost = dict(variable.attributes), None, []
    if marks(variable.dtype).get("enum"):
        lost.append("the names of its enum")
    for key in filter(attributes.__contains__, _TYPED_ATTRIBUTES):
        if (value := _cast_attribute(attributes[key], dtype)) is not None:
            attributes[key] = value
        else:
            lost.append(f"its {key} of {attributes.pop(key)}")
    if variable.fill is not None and any(variable.fill):
        if is_string(variable.dtype):
            earlier = np.array(variable.fill)
        else:
            earlier = from_bytes(variable.fill, variable.dtype, ())
        if (element := _exactly(earlier, dtype)) is not None:
            fill = element.tobytes()
        else:
            lost.append(f"its fill value of {earlier}")
    if lost:
        warn(f"as {dtype}, {variable.label} loses {list_text(lost)}.")
    rewritten = tuple(
        key for key, old in variable.attributes.items() if attributes.get(key) is not old
    )
    changed = replace(variable, attributes=attributes, rewritten=rewritten, fill=fill)
    return replace(changed, storage=variable.storage._replace(lossy=False)).with_dtype(dtype)


def _cast_attribute(value: Any, dtype: DType) -> Any:
    """Return the value as the same kind of thing, or None if the dtype cannot hold it."""
    if family(np.asarray(value).dtype) != family(dtype) or family(dtype) == "text":
        return value
    if (values := _exactly(np.asarray(value), dtype.newbyteorder("="))) is None:
        return None
    return values[()] if isinstance(value, np.ndarray | np.generic) else values.tolist()


def _exactly(values: Values, dtype: DType) -> Values | None:
    try:
        cast(values, result := np.empty(values.shape, dtype))
    except UnfitElement:
        return None
    return result
