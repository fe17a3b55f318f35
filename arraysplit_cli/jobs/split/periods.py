"""Where each year, month or other period begins on a CF time coordinate, in any calendar."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

import cftime
import numpy as np

from arraysplit_cli.errors import Refusal, UsageError, list_text
from arraysplit_cli.jobs.probe import source_blocks
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan.coordinates import is_coordinate, is_time, text_attribute
from arraysplit_cli.plan.cuts import check_part_count
from arraysplit_cli.plan.dimensions import Axis, Dimension

_BLOCK = 2**18
_SEASONS = ("DJF", "MAM", "JJA", "SON")
_NAMES: dict[str, Callable[[Any], str]] = {
    "decade": lambda t: f"{t.year // 10 * 10:04}s",
    "year": "{0.year:04}".format,
    # December goes with the next year, so that a winter is one part.
    "season": lambda t: f"{t.year + t.month // 12:04}-{_SEASONS[t.month % 12 // 3]}",
    "month": "{0.year:04}-{0.month:02}".format,
    "week": lambda t: _iso_week(t),
    "day": "{0.year:04}-{0.month:02}-{0.day:02}".format,
    "hour": "{0.year:04}-{0.month:02}-{0.day:02}T{0.hour:02}".format,
    "second": "{0.year:04}-{0.month:02}-{0.day:02}T{0.hour:02}{0.minute:02}{0.second:02}".format,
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
    for block in source_blocks(source, time.name, (_BLOCK,)):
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
    unit = {"year": "Y", "month": "M", "day": "D", "hour": "h"}.get(period)
    if time.dtype.kind == "M" and unit:
        return lambda value: str(value.astype(f"M8[{unit}]"))
    if time.dtype.kind == "M":
        attributes = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
        of_seconds = _namer(replace(time, attributes=attributes).with_dtype(np.dtype("i8")), period)
        return lambda value: of_seconds(value.astype("M8[s]").astype("i8"))
    calendar = text_attribute(time, "calendar").lower() or "standard"
    if period == "week" and "gregorian" not in calendar.replace("standard", "gregorian"):
        raise Refusal(f"{time.label} has the calendar {calendar}, which has no weeks. Use --size.")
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
        return _NAMES[period](moment)

    return name_of


def _iso_week(moment: Any) -> str:
    """A week belongs to the year of its Thursday."""
    thursday = moment + timedelta(days=3 - moment.dayofwk)
    return f"{thursday.year:04}-W{(thursday.dayofyr - 1) // 7 + 1:02}"


def date_texts(time: Variable, values: Sequence[Any]) -> list[str]:
    """Return the dates of some values of a time, with the time of day unless all are midnight."""
    texts = list(map(_namer(time, "second"), _unpacked(time, np.array(values), 0)))
    return [text[:-7] for text in texts] if all(t.endswith("T000000") for t in texts) else texts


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
