"""The moment by which each record is dated: the middle of its time bounds, or else its time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import cell_bounds, is_coordinate
from arraysplit_cli.conventions.cf.packing import markers, mask_of
from arraysplit_cli.conventions.cf.times import (
    PERIODS,
    UNITS,
    Clock,
    bounds_clock,
    clock_of,
    numbers_of,
)
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.coordinate_values import number_blocks
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.masks import is_marked

_EXACT = 2**52
"""Doubles hold the halves of integers up to this."""


def dating_bounds(dataset: Dataset, time: Variable) -> Variable | None:
    bounds = None if dataset.recipe.subset.ignores_bounds else cell_bounds(time, dataset.variables)
    return bounds if bounds and bounds.dtype.kind in "iufM" else None


def date_blocks(dataset: Dataset, time: Variable) -> Iterator[tuple[Values, Values]]:
    """Yield the moments as numbers of the time's clock, and which of them are missing."""
    if (bounds := dating_bounds(dataset, time)) is None:
        yield from number_blocks(dataset, time)
        return
    clocks = bounds_clock(bounds, time), clock_of(time)
    unwritten = () if markers(bounds) or bounds.dtype.kind == "M" else mask_of(bounds).markers
    blocks = zip(number_blocks(dataset, time), dataset.blocks(bounds.name), strict=True)
    for (times, absent), stored in blocks:
        ends, unknown = numbers_of(bounds, stored, is_coordinate(time))
        # A record whose bounds were never written has only its time to go by.
        unknown = np.asarray((unknown | is_marked(stored, unwritten)).any(1))
        ends = np.where(unknown[:, None], times[:, None], _on_clock(ends, *clocks))
        middles, widths = _middles(ends), abs(np.diff(ends.astype("f8"))[:, 0])
        stamps = times.astype("f8")
        if (abs(middles - stamps) > 1.5 * widths + 1e-6 * abs(stamps))[~absent].any():
            raise _unfit(time, bounds)
        yield middles, absent & unknown


def period_starts(
    label: str, clock: Clock, values: Values, period: str
) -> Iterator[tuple[int, str]]:
    """Yield the index and the name of each period of some rising moments. This bisects, since
    dates are slow to work out and most neighbours share a period."""

    def name_of(value: Any) -> str:
        try:
            return PERIODS[period](clock.date(value))
        except (OverflowError, ValueError) as error:
            raise Refusal(f"{label}: cannot read {value} {clock.unit}: {error}") from error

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


def _on_clock(ends: Values, own: Clock, wanted: Clock) -> Values:
    if repr(own) == repr(wanted):
        return ends
    if own.calendar != wanted.calendar or not {own.unit, wanted.unit} <= UNITS.keys():
        raise Refusal("its time and its bounds count in unlike ways. Give --no-use-bounds.")
    ratio = UNITS[own.unit] / UNITS[wanted.unit]
    return np.asarray(ends.astype("f8") * float(ratio) + float(wanted.number(own.epoch)))


def _middles(ends: Values) -> Values:
    """Floats keep their dtype, which tells how much they were rounded."""
    if ends.dtype.kind != "f" and abs(ends).max(initial=0) > _EXACT:
        return np.asarray(ends.min(1) + (ends.max(1) - ends.min(1)) // 2)
    middles = np.asarray(ends.mean(1, np.float64))
    return middles.astype(ends.dtype) if ends.dtype.kind == "f" else middles


def _unfit(time: Variable, bounds: Variable) -> Refusal:
    return Refusal(
        f"{time.name} lies far outside its bounds {bounds.name}, so one of them is wrong. "
        "To go by the time, give --no-use-bounds."
    )
