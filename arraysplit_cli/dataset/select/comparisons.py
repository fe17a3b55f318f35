"""Which values of a coordinate lie within a typed range, and how far they are from a typed one."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import is_time
from arraysplit_cli.dataset.select import longitudes
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.selections import NUMBER, Ends


def within_any(
    variable: Variable, values: Values, items: Sequence[Ends]
) -> tuple[Values, set[Ends]]:
    """Return which values meet any of the items, and the items that some value meets."""
    found, met = np.zeros(len(values), bool), set[Ends]()
    if values.dtype.kind in "OU":  # A list of names may be long, so it takes only one pass.
        names = {ends[0] for ends in items if not ends[1:]}
        found = np.array([text in names for text in values.tolist()], bool)
        met, items = set(zip(values[found].tolist())), [ends for ends in items if ends[1:]]
    for ends in items:
        if is_time(variable):
            own = _times_within(variable, values, ends)
        elif wraps(variable, ends):
            slack = float(_slack(values, ends)) if values.dtype.kind == "f" else 0
            own = longitudes.in_box(values, float(ends[0]), float(ends[-1]), slack)
        else:
            own = _plainly_within(variable, values, ends)
        if own.any():
            found |= own
            met.add(ends)
    return found, met


def wraps(variable: Variable, ends: Ends) -> bool:
    are_numbers = all(re.fullmatch(NUMBER, end) and abs(float(end)) < 1e9 for end in ends)
    return are_numbers and longitudes.goes_round(variable)


def offsets_from(variable: Variable, values: Values, typed: str) -> Values:
    """Return how far each number lies above a typed one, or after the start of a typed date."""
    if is_time(variable):
        from arraysplit_cli.conventions.cf.times import clock_of

        return np.asarray(values.astype("f8") - float(clock_of(variable).period(typed)[0]))
    offsets = values.astype("f8") - float(typed)
    return np.asarray((offsets + 180) % 360 - 180 if wraps(variable, (typed,)) else offsets)


def _plainly_within(variable: Variable, values: Values, ends: Ends) -> Values:
    if values.dtype.kind in "OU":
        return _texts_within(values, ends)
    if values.dtype.kind == "b":
        ends = tuple({"true": "1", "false": "0"}.get(end.lower(), end) for end in ends)
    elif values.dtype.kind not in "iuf":
        raise Refusal(f"--select cannot go by the {values.dtype} of {variable.name}. Use --slice.")
    if not all(re.fullmatch(f"({NUMBER})?", end) for end in ends):
        if values.dtype.kind == "b":
            raise UsageError(f"{variable.name} holds truths. Select true or false.")
        raise UsageError(f"{variable.name} holds numbers. Select them as in 500 or 30..60.")
    # The float32 nearest to 0.1 is what a user means by 0.1.
    is_float = values.dtype.kind == "f"
    with np.errstate(over="ignore"):
        bounds: list[Any] = [e and (values.dtype.type(e) if is_float else _exact(e)) for e in ends]
    low, high = sorted(bounds[:1] + bounds[-1:]) if all(ends) else (bounds[0], bounds[-1])
    slack = _slack(values, [end for end in ends if end]) if is_float else 0
    within = np.ones(len(values), bool)
    if ends[0]:
        within &= values >= (low - slack if slack else low)
    if ends[-1]:
        within &= values <= (high + slack if slack else high)
    return within


def _slack(values: Values, ends: Sequence[str]) -> Any:
    """Return by how much a grid may miss a round value. It may have been summed up step by step,
    or stored as float32 once. But that is far less than its step, and than the last typed digit."""
    largest = abs(values).max(initial=0)
    decimals = max((-int(Decimal(end).as_tuple().exponent) for end in ends), default=0)
    drift = min(2**-23 * largest, 1e-3 * 0.1 ** max(decimals, 0))
    steps = np.diff(np.sort(values))
    return min(max(4 * np.spacing(largest), drift), steps[steps != 0].min(initial=np.inf) / 100)


def _texts_within(values: Values, ends: Ends) -> Values:
    """Clusters and stations are often numbered as text, so 10 must come after 9."""

    def key(text: str) -> list[Any]:
        is_number = re.fullmatch(NUMBER, text)
        pieces = ["", text, ""] if is_number else re.split(r"(\d+(?:\.\d+)?)", text)
        return [Decimal(piece) if place % 2 else piece for place, piece in enumerate(pieces)]

    low, high = sorted(map(key, ends)) if all(ends) else map(key, ends)
    keys = map(key, values.tolist())
    return np.array([(not ends[0] or low <= k) and (not ends[1] or k <= high) for k in keys], bool)


def _exact(text: str) -> int | float:
    """No integer of an array is as large as 1e20, so the digits of a larger number do not count."""
    number = float(text)
    return int(Decimal(text)) if 2**52 < abs(number) < 1e20 else number


def _times_within(variable: Variable, values: Values, ends: Ends) -> Values:
    from arraysplit_cli.conventions.cf.times import clock_of, noise_of

    periods = [clock_of(variable).period(end) if end else None for end in (ends[0], ends[-1])]
    if periods[0] and periods[1]:
        periods = [min(periods[0], periods[1]), max(periods[0], periods[1], key=lambda p: p[1])]
    # A float that falls just short of a period's edge is meant to lie on it.
    is_float = values.dtype.kind == "f"
    values = values.astype("f8") + noise_of(values) if is_float else values
    within = np.ones(len(values), bool)
    for side, period in enumerate(periods):
        if period:
            edge = float(period[side]) if is_float else -(-period[side] // 1)
            within &= values < edge if side else values >= edge
    return within
