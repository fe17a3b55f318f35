"""Turning the pad that a user typed into the boundary of one array."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np

from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.model.constants import element, zero
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.elements import dtype_text
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.small_floats import kind_of
from arraysplit_cli.plan.boundary import STATISTIC_MODES, Boundary, Pair

T = TypeVar("T")


class Padding(NamedTuple):
    """Values stay text until an array's dtype says how to read them."""

    mode: str = "constant"
    value: str | None = None
    """This is the constant, or the end of a ramp."""
    stat_length: str | None = None
    odd: bool = False
    is_literal: bool = False
    """Whether it takes the stored numbers as they are, as the splits of releases to 0.2 did."""

    @property
    def computes(self) -> bool:
        """Whether it does arithmetic with the array's values."""
        return self.mode in (*STATISTIC_MODES, "linear_ramp") or self.odd

    def boundary(
        self,
        variable: Variable,
        widths: Sequence[Pair],
        axes: Sequence[int | None],
        stored: Callable[[str], Values] | None = None,
    ) -> Boundary:
        """`axes` are those that per-axis options are listed for, in their order. `stored` gives
        the element for a typed value, in an array whose numbers stand for others."""
        mode, dtype = "constant" if self.mode == "empty" else self.mode, variable.dtype
        for axis, (length, width) in enumerate(zip(variable.shape, widths, strict=True)):
            if any(width) and not length and mode != "constant":
                raise Refusal(
                    f"axis {axis} of {variable.label} is empty, so only a constant can pad it."
                )
        if self.computes and kind_of(dtype) not in _kinds(mode):
            name = "odd reflection" if self.odd else mode
            raise Refusal(f"{name} needs numbers, and {variable.label} has {dtype_text(dtype)}.")

        def per_axis(
            text: str | None, option: str, read: Callable[[str], T], default: T
        ) -> list[tuple[T, T]]:
            pairs = [(default, default)] * len(widths)
            for axis, (before, after) in zip(axes, _pairs(text, len(axes), option), strict=False):
                if axis is not None:
                    pairs[axis] = read(before), read(after)
            return pairs

        values: list[tuple[Values, Values]] = []
        if mode == "constant" and dtype.kind in "OSUM":  # Such values may hold colons and commas.
            value = zero(dtype) if self.value is None else element(self.value, dtype, variable.name)
            values = [(value, value)] * len(widths)
        elif mode in ("constant", "linear_ramp"):
            option, read = (
                ("--value", element) if mode == "constant" else ("--end-values", _ramp_end)
            )
            typed = stored or (lambda text: read(text, dtype, variable.name))
            text = "0" if stored and self.value is None and self.mode != "empty" else self.value
            values = per_axis(text, option, typed, zero(dtype))
        lengths = per_axis(
            self.stat_length, "--stat-length", _stat_length, max(variable.shape, default=0)
        )
        clipped = [
            (min(a, n), min(b, n)) for (a, b), n in zip(lengths, variable.shape, strict=True)
        ]
        return Boundary(mode, tuple(widths), tuple(values), tuple(clipped), self.odd)


def _kinds(mode: str) -> str:
    """Return the kinds of dtype with which a mode can compute."""
    if mode in ("minimum", "maximum"):
        return "biufcMm"
    return "biufc" if mode == "linear_ramp" else "biufcm"


def _pairs(text: str | None, count: int, option: str) -> list[tuple[str, str]]:
    """Parse `2` as for all, `1:2` as before and after, and `1:2,0:3` as for each axis."""
    if text is None:
        return []
    entries = [entry.split(":") for entry in text.strip().strip("[]()").split(",")]
    if len(entries) not in (1, count) or any(len(entry) > 2 for entry in entries):
        raise UsageError(
            f"{option} {text}: give one value or BEFORE:AFTER, once or for each of {count} axes."
        )
    return [(entry[0].strip(), entry[-1].strip()) for entry in entries] * (count // len(entries))


def _stat_length(text: str) -> int:
    with suppress(ValueError):
        if (number := float(text)).is_integer() and number >= 1:
            return int(number)
    raise UsageError(f"--stat-length must be a whole number of at least 1, not {text}.")


def _ramp_end(text: str, dtype: DType, name: str) -> Values:
    """NumPy keeps the end's full precision until the ramp is cast."""
    end = element(text, dtype, name)
    return element(text, np.result_type(dtype, np.float64), name) if kind_of(dtype) in "fc" else end
