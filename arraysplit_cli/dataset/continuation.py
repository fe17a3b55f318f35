"""How a coordinate and its bounds go on into a pad."""

from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.cf.coordinates import cell_bounds, is_coordinate, is_time
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan.boundary import Boundary, Pair

_NEAR = 25
"""So many records at each end show whether times go by the calendar."""
_MOST_LISTED = 2**18
"""The pad of an uneven coordinate is held in memory, and so may be this wide."""


class Steps(NamedTuple):
    """How the rows of an array follow each other."""

    is_even: bool = False
    runs_one_way: bool = False


def steps_of(dataset: Dataset, variable: Variable) -> Steps:
    if variable.dtype.kind not in "iufM" or variable.shape[0] < 2:
        return Steps()
    last, low, high, largest = None, None, None, 0.0
    for block in dataset.blocks(variable.name):
        values = _wide(block) if last is None else np.concatenate([last, _wide(block)])
        steps = np.diff(values, axis=0)
        low = steps.min(0) if low is None else np.minimum(low, steps.min(0))
        high = steps.max(0) if high is None else np.maximum(high, steps.max(0))
        last, largest = values[-1:], max(largest, float(np.abs(values).max()))
    assert low is not None and high is not None
    slack = 4 * float(np.finfo(variable.dtype).eps) * largest if variable.dtype.kind == "f" else 0
    is_even = np.all(high - low <= slack) and np.all(low != 0)
    return Steps(bool(is_even), bool(np.all(low > 0) or np.all(high < 0)))


def goes_on(dataset: Dataset, variable: Variable, coordinate: Variable, axes: Set[int]) -> bool:
    """Whether the `coordinate`, or its bounds `variable`, can go on along these axes."""
    length = variable.shape[0]
    is_column = len(coordinate.shape) == 1 and coordinate.shape[0] == length > 0
    is_numeric = {variable.dtype.kind, coordinate.dtype.kind} <= set("iufM")
    if not (is_column and is_numeric and axes == {0}):
        return False
    steps, bounds = steps_of(dataset, coordinate), cell_bounds(coordinate, dataset.variables)
    if is_coordinate(coordinate) or is_time(coordinate):
        has_step = steps.runs_one_way or (length == 1 and bounds is not None)
    else:  # Stations may well lie in some order, which says nothing of further ones.
        has_step = steps.is_even and length > 2
    ends = (_End(dataset, variable, coordinate, bounds, after) for after in (False, True))
    return has_step and not any(end.has_gaps for end in ends)


def continuation(
    dataset: Dataset, variable: Variable, coordinate: Variable, widths: Sequence[Pair]
) -> Boundary:
    """Return the pad of an array that `goes_on`."""
    steps, bounds = steps_of(dataset, coordinate), cell_bounds(coordinate, dataset.variables)
    ends = [_End(dataset, variable, coordinate, bounds, after) for after in (False, True)]
    sides = list(zip(ends, widths[0], strict=True))
    dated = [end.by_calendar(width, exactly=steps.is_even) for end, width in sides]
    is_even = steps.is_even and (variable is coordinate or steps_of(dataset, variable).is_even)
    if is_even and all(values is None for values in dated):
        for end, width in sides:
            end.by_steps(np.array([width]), end.own[-1] - end.own[-2])  # This checks the range.
        return Boundary("continue", tuple(widths))
    _check_width(variable, max(widths[0]))
    before, after = (
        end.by_steps(np.arange(1, width + 1), end.step) if values is None else values
        for (end, width), values in zip(sides, dated, strict=True)
    )
    return Boundary("continue", tuple(widths), ((before[::-1].copy(), after),))


class _End:
    """The records at one end of a coordinate, in the order in which they lead into the pad."""

    def __init__(
        self,
        dataset: Dataset,
        variable: Variable,
        coordinate: Variable,
        bounds: Variable | None,
        after: bool,
    ) -> None:
        self.variable, self.coordinate, self.bounds = variable, coordinate, bounds
        self.after = after
        rows, step = (slice(-_NEAR, None), 1) if after else (slice(_NEAR), -1)
        near = filter(None, (variable, coordinate, bounds))
        self.stored = {each.name: dataset.values(each.name, rows)[::step] for each in near}
        self.own = _wide(self.stored[variable.name])

    @property
    def has_gaps(self) -> bool:
        values = self.stored[self.coordinate.name]
        is_date = values.dtype.kind == "M"
        return bool(
            (np.isnat(values) if is_date else packing.decoded(self.coordinate, values)[1]).any()
        )

    @property
    def step(self) -> Any:
        """Cells that touch go on at the width of the last one, so that they still touch."""
        if self.bounds:
            cells = _wide(self.stored[self.bounds.name])
            low, high = cells.min(1), cells.max(1)
            rises = self.after if len(cells) == 1 else low[-1] > low[-2]
            touch = len(cells) == 1 or low[-1] == high[-2] or high[-1] == low[-2]
            if touch and high[-1] > low[-1]:
                return self._in_own_terms(self.bounds, (high - low)[-1] * (1 if rises else -1))
        centres = _wide(self.stored[self.coordinate.name])
        step = centres[-1] - centres[-2] if len(centres) > 1 else 0
        return self._in_own_terms(self.coordinate, step)

    def _in_own_terms(self, other: Variable, step: Any) -> Any:
        ours, theirs = (_scale_of(each) for each in (self.variable, other))
        if not step or ours != theirs:
            raise _stops(self.coordinate, "its step is not known")
        return step

    def by_steps(self, counts: Values, step: Any) -> Values:
        kind = object if self.own.dtype.kind == "i" else np.float64
        counts = counts.astype(kind).reshape(-1, *[1] * (self.own.ndim - 1))
        return self._typed(self.own[-1:].astype(kind) + counts * np.asarray(step).astype(kind))

    def by_calendar(self, count: int, exactly: bool) -> Values | None:
        """Return further times, if these go by months. Unless `exactly`, a day is no matter."""
        time, variable = self.coordinate, self.variable
        if not is_time(time) or any(map(packing.is_packed, (time, variable))):
            return None
        from arraysplit_cli.conventions.cf.months import monthly, months_between
        from arraysplit_cli.conventions.cf.times import UNITS, bounds_clock, clock_of, numbers_of

        def dates(of: Variable) -> list[list[Any]]:
            clock, numbers = bounds_clock(of, time), numbers_of(of, self.stored[of.name])[0]
            return [list(map(clock.date, column)) for column in numbers.reshape(len(numbers), -1).T]

        try:
            if clock_of(time).unit not in UNITS:  # Its numbers count months already.
                return None
            months = 0
            if time.shape[0] == 1 and self.bounds:
                first, last = sorted(column[0] for column in dates(self.bounds))
                months = months_between(first, last) * (1 if self.after else -1)
                months *= first.day == last.day
            rule = monthly(dates(time)[0], months)
            if rule is None or (exactly and rule.spread):
                return None
            rules = [each for column in dates(variable) if (each := monthly(column, months))]
        except (OverflowError, Refusal, ValueError):  # Numbers that are no dates go on as numbers.
            return None
        if len(rules) < self.own[0].size:
            raise _stops(time, f"{variable.name} does not go by months as it does")
        _check_width(variable, count)
        clock = bounds_clock(variable, time)
        numbers = np.array([each.numbers(clock, count) for each in rules], object).T
        numbers = numbers.reshape(count, *variable.shape[1:])
        if variable.dtype.kind == "M":
            unit = "ns" if clock.unit == "nanoseconds" else "us"
            return (
                _whole(numbers, np.dtype("i8"), time).astype(f"M8[{unit}]").astype(variable.dtype)
            )
        return self._typed(numbers)

    def _typed(self, numbers: Values) -> Values:
        dtype = self.variable.dtype
        if dtype.kind != "f":
            integers = np.dtype("i8") if dtype.kind == "M" else dtype
            numbers = _whole(numbers, integers, self.variable)
        return numbers.astype(dtype)


def _whole(numbers: Values, dtype: np.dtype[Any], variable: Variable) -> Values:
    whole, limits = numbers // 1, np.iinfo(dtype)
    if whole.size and not limits.min <= whole.min() <= whole.max() <= limits.max:
        raise Refusal(
            f"continuing the coordinate {variable.name} would pass the range of {variable.dtype}. "
            f"Leave it out with --exclude {variable.name}."
        )
    return np.asarray(whole.astype(dtype))


def _scale_of(variable: Variable) -> Any:
    """Steps of two arrays are the same numbers if this is the same."""
    return variable.dtype.str[1:] if variable.dtype.kind == "M" else packing.factors(variable)[0]


def _wide(values: Values) -> Values:
    return values.astype(np.float64 if values.dtype.kind == "f" else np.int64)


def _check_width(variable: Variable, width: int) -> None:
    if width > _MOST_LISTED:
        raise _stops(
            variable, f"it is not evenly spaced, and the pad is over {_MOST_LISTED:,} wide"
        )


def _stops(variable: Variable, why: str) -> Refusal:
    return Refusal(
        f"the coordinate {variable.name} cannot go on into the pad, as {why}. Pad other axes with "
        f"--axis, or leave it out with --exclude {variable.name}."
    )
