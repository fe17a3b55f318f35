"""Putting times or durations that differ in their epoch or their unit on one clock."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from math import lcm
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.cf.casts import retyped
from arraysplit_cli.conventions.cf.coordinates import is_duration, text_attribute
from arraysplit_cli.conventions.cf.packing import Recoded, markers
from arraysplit_cli.conventions.cf.times import UNITS, Clock, clock_of, duration_clock, noise_of
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.casting import exactly
from arraysplit_cli.model.contents import Variable, Warn
from arraysplit_cli.model.elements import dtype_to_json
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.masks import is_marked
from arraysplit_cli.model.transforms import Cast

_WIDER = ("i4", "f8", "i8")
"""These are tried in turn. Doubles come before long integers, which classic netCDF lacks."""
_REAL_CALENDARS = {"standard", "proleptic_gregorian"}
_GREGORIAN_START = "1582-10-15"


class Rebase(NamedTuple):
    """A value becomes `(value * times + plus) / over`."""

    dtype: DType
    times: int
    plus: int
    over: int
    markers: tuple[Any, ...]
    """These values are missing, and stay as they are."""
    seconds: int = 0
    """If floats are first taken for whole hours, minutes or seconds, their unit has so many."""

    def apply(self, values: Values, out: Values) -> None:
        with np.errstate(all="ignore"):
            out[...] = np.where(is_marked(values, self.markers), values, self.exact(values))

    def exact(self, values: Values) -> Values:
        wide, unit = np.longdouble, self.seconds or 1
        given = known = values.astype(wide) * unit
        for step in (1, 60, 3600) if self.seconds and values.dtype.kind == "f" else ():
            near = np.round(given / step) * step
            known = np.where(abs(near - given) <= noise_of(values) * unit, near, known)
        return np.asarray(
            (known * wide(self.times) + wide(self.plus * unit)) / wide(self.over * unit)
        )

    def facts(self) -> Any:
        return ["rebase", dtype_to_json(self.dtype), *self[1:]]


class Timed(NamedTuple):
    """A time or its bounds, as one or more inputs store it."""

    variable: Variable
    clock: Clock
    read: Callable[[], Iterable[Values]]
    """This gives the values of all those inputs."""


def are_convertible(first: Clock, second: Clock) -> bool:
    calendars = {first.calendar, second.calendar}
    if len(calendars) > 1 and calendars != _REAL_CALENDARS:
        return False
    if first.unit in UNITS and second.unit in UNITS:
        return True
    # Months differ in length, so they convert only to months that begin on the same day.
    return first.unit == second.unit and first.number(second.epoch).denominator == 1


def differing_clocks(variables: Sequence[Variable]) -> list[Clock]:
    """Return the clock of each form of an array, if they need to be made one and can be."""
    clocks = list(filter(None, map(clock_or_none, variables)))
    if len(clocks) < len(variables) or not all(are_convertible(clocks[0], c) for c in clocks):
        return []  # The check of their agreement says in what they differ.
    # Durations may be the data, whose dtypes only --cast reconciles.
    dtypes = {v.dtype.newbyteorder("<") for v in variables if not is_duration(v)}
    return clocks if len(set(map(repr, clocks))) > 1 or len(dtypes) > 1 else []


def rebased(arrays: Sequence[Sequence[Timed]], warn: Warn) -> list[list[Recoded]]:
    """`arrays` are a time and any bounds, each in all its forms. The first form sets the clock."""
    first = arrays[0][0]
    finer = [u for u in UNITS if first.clock.unit in UNITS and UNITS[u] < UNITS[first.clock.unit]]
    is_noisy = any(_has_noise(form) for forms in arrays for form in forms)
    for unit in (first.clock.unit, *finer):
        clock = first.clock._replace(unit=unit)
        dtypes = [_exact_dtype(forms, clock) for forms in arrays]
        if is_noisy:
            # Such floats were rounded when they were written, and doubles keep all that they tell.
            dtypes = [np.dtype("f8")] * len(arrays)
        if all(dtype is not None for dtype in dtypes):
            break
    else:
        raise Refusal(f"no type holds the times of {first.variable.label} exactly on one clock.")
    units = text_attribute(first.variable, "units")
    if unit != first.clock.unit:
        units = re.sub(r"^\S+", unit, units)
        warn(f"{first.variable.label} is stored in {units}, as {first.clock.unit} are not exact.")
    calendar = first.variable.attributes.get("calendar")
    return [
        [_on_clock(form, clock, np.dtype(dtype), units, calendar, is_noisy) for form in forms]
        for forms, dtype in zip(arrays, dtypes, strict=True)
    ]


def _step(form: Timed, clock: Clock, dtype: DType) -> Rebase:
    ratio = UNITS[form.clock.unit] / UNITS[clock.unit] if clock.unit in UNITS else Fraction(1)
    offset = clock.number(form.clock.epoch)
    over = lcm(ratio.denominator, offset.denominator)
    return Rebase(dtype, int(ratio * over), int(offset * over), over, markers(form.variable))


def _known(form: Timed) -> Iterable[Values]:
    for values in form.read():
        yield values[~is_marked(values, markers(form.variable)) & np.isfinite(values)]


def _exact_dtype(forms: Sequence[Timed], clock: Clock) -> DType | None:
    own = forms[0].variable.dtype
    dtypes = [own, *(np.dtype(name) for name in _WIDER if own.kind != "f" or name != "i4")]
    for form in forms:
        step, marks = _step(form, clock, own), np.array(markers(form.variable))
        dtypes = [dtype for dtype in dtypes if exactly(marks, dtype) is not None]
        for values in _known(form):
            if len(values) and form.clock.calendar != clock.calendar:
                _check_gregorian(form, values.min())
            exact = step.exact(values)
            if np.isin(exact, marks).any():
                raise Refusal(
                    f"a time of {form.variable.label} would become its own missing value. "
                    "List the earliest input first."
                )
            with np.errstate(all="ignore"):
                dtypes = [dtype for dtype in dtypes if (exact.astype(dtype) == exact).all()]
    return next(iter(dtypes), None)


def _has_noise(form: Timed) -> bool:
    """Whether floats hold times that are no whole numbers of milliseconds."""
    if form.variable.dtype.kind != "f":
        return False
    each = np.longdouble(float(UNITS.get(form.clock.unit, 1) * 1000))
    return any((values * each % 1).any() for values in _known(form))


def _check_gregorian(form: Timed, earliest: Any) -> None:
    if earliest < form.clock.period(_GREGORIAN_START)[0]:
        raise Refusal(
            f"the inputs differ in the calendar of {form.variable.label}: standard against "
            f"proleptic_gregorian, which give other dates before {_GREGORIAN_START}."
        )


def _on_clock(
    form: Timed, clock: Clock, dtype: DType, units: str, calendar: Any, snaps: bool
) -> Recoded:
    step, variable = _step(form, clock, dtype), form.variable
    step = step._replace(seconds=int(UNITS.get(form.clock.unit, 0)) if snaps else 0)
    cast = retyped(variable, dtype)
    changes: dict[str, Any] = {}
    if "units" in variable.attributes:
        changes = {"units": units, "calendar": calendar}
    if (step.times, step.plus, step.over, step.seconds) == (1, 0, 1, 0):
        return cast.with_attributes(changes), () if cast is variable else (Cast(dtype),)
    for key in (*packing.VALID, "actual_range"):
        if packing.numbers(variable, key):
            exact = step.exact(np.asarray(variable.attributes[key]))
            moved = exactly(exact, dtype.newbyteorder("="))
            changes[key] = None if moved is None else moved[()]
    storage = cast.storage._replace(lossy=False)
    return replace(cast.with_attributes(changes), storage=storage), (step,)


def clock_or_none(variable: Variable) -> Clock | None:
    try:
        return duration_clock(variable) if is_duration(variable) else clock_of(variable)
    except Refusal:
        return None
