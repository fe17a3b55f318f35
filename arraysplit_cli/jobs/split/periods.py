"""Where each year, month, day or hour begins on a CF time coordinate, in any calendar."""

import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import cftime
import numpy as np

from arraysplit_cli.errors import Refusal, UsageError, list_text
from arraysplit_cli.jobs.probe import read_blocks
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan.coordinates import is_coordinate, is_time, text_attribute
from arraysplit_cli.plan.cuts import check_part_count
from arraysplit_cli.plan.dimensions import Axis, Dimension

_BLOCK = 2**18
_NAMES = {
    "year": "{0.year:04}",
    "month": "{0.year:04}-{0.month:02}",
    "day": "{0.year:04}-{0.month:02}-{0.day:02}",
    "hour": "{0.year:04}-{0.month:02}-{0.day:02}T{0.hour:02}",
}


def time_dimension(contents: Contents) -> Axis:
    dims = sorted({variable.dim(0) or "" for variable in _best(contents.arrays)})
    if len(dims) > 1:
        raise UsageError(f"it has several time dimensions: {list_text(dims)}. Choose with --axis.")
    return dims[0] or 0


def find(source: Source, dimension: Dimension, period: str) -> dict[str, int]:
    """Return the name of each period that has records, and its first index."""
    pairs = zip(source.contents.variables, dimension.axes, strict=True)
    time, *others = _best([v for v, axis in pairs if axis is not None and v.has_values])
    if others:
        names = list_text([variable.name for variable in (time, *others)])
        raise UsageError(f"it has several times on that dimension: {names}. --exclude all but one.")
    if not 0 < time.shape[0] == dimension.length:
        raise Refusal(f"{time.label} has {time.shape[0]} times for {dimension.length} records.")
    name_of = _namer(time, period)
    starts: dict[str, int] = {}
    offset, last = 0, None
    for block in read_blocks(source.label, source.contents.format, time.name, (_BLOCK,)):
        values = _unpacked(time, block, offset)
        _check_order(time, values, last, offset)
        for index, name in _changes(values, name_of):
            starts.setdefault(name, offset + index)
            check_part_count(len(starts))
        offset, last = offset + len(values), values[-1:]
    return starts


def _best(variables: list[Variable]) -> list[Variable]:
    """Narrow the arrays to times, then to coordinates, and then to those marked as time."""
    times = [variable for variable in variables if is_time(variable)]
    if not times:
        raise Refusal(
            "--by needs a time coordinate, with units such as 'days since 2000-01-01', "
            "and the chosen arrays and axis have none. See 'arraysplit info'."
        )
    times = [variable for variable in times if is_coordinate(variable)] or times
    marked = [
        v
        for v in times
        if text_attribute(v, "axis") == "T" or text_attribute(v, "standard_name") == "time"
    ]
    return marked or times


def _unpacked(time: Variable, block: Values, offset: int) -> Values:
    absent = ~np.isfinite(block)
    if block.dtype.kind != "M":
        for key in ("_FillValue", "missing_value"):
            absent |= np.isin(block, np.ravel(time.attributes.get(key, [])))
    if absent.any():
        raise Refusal(f"{time.label} has no value at index {offset + int(absent.argmax())}.")
    if {"scale_factor", "add_offset"}.isdisjoint(time.attributes):
        return block
    scale, shift = time.attributes.get("scale_factor", 1), time.attributes.get("add_offset", 0)
    return np.asarray(block.astype(np.float64) * scale + shift)


def _check_order(time: Variable, values: Values, last: Values | None, offset: int) -> None:
    if last is not None:
        values, offset = np.concatenate([last, values]), offset - 1
    if (backwards := values[1:] < values[:-1]).any():
        index = int(backwards.argmax())
        raise Refusal(
            f"{time.label} goes backwards at index {offset + index + 1}, from {values[index]} to "
            f"{values[index + 1]}, so its periods are not stretches. Sort it, or use --indices."
        )


def _namer(time: Variable, period: str) -> Callable[[Any], str]:
    if time.dtype.kind == "M":
        unit = {"year": "Y", "month": "M", "day": "D", "hour": "h"}[period]
        return lambda value: str(value.astype(f"M8[{unit}]"))
    calendar = text_attribute(time, "calendar").lower() or "standard"
    # xarray writes nanoseconds, which cftime lacks.
    units, nano = re.subn(r"^nanoseconds?", "microseconds", text_attribute(time, "units"))

    def name_of(value: Any) -> str:
        try:
            with warnings.catch_warnings(action="ignore"):
                moment = cftime.num2date(
                    value.item() // 1000 if nano else value.item(), units, calendar
                )
        except (OverflowError, TypeError, ValueError) as error:
            raise Refusal(
                f"{time.label}: cannot read {value} {units} ({calendar}): {error}"
            ) from error
        return _NAMES[period].format(moment)

    return name_of


def _changes(values: Values, name_of: Callable[[Any], str]) -> Iterator[tuple[int, str]]:
    """This bisects, since dates are slow to work out and most neighbours share a period."""

    def within(low: int, low_name: str, high: int, high_name: str) -> Iterator[tuple[int, str]]:
        if low_name != high_name and high - low == 1:
            yield high, high_name
        elif low_name != high_name:
            middle = (low + high) // 2
            name = name_of(values[middle])
            yield from within(low, low_name, middle, name)
            yield from within(middle, name, high, high_name)

    yield 0, (first := name_of(values[0]))
    yield from within(0, first, len(values) - 1, name_of(values[-1]))
