"""From the pad that a user typed to the boundary of one array."""

import warnings
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.plan.boundary import STATISTIC_MODES, Boundary, Pair
from arraysplit_cli.plan.contents import Variable
from arraysplit_cli.plan.elements import dtype_text, is_string
from arraysplit_cli.plan.layout import DType, Values

T = TypeVar("T")


class Padding(NamedTuple):
    """Values stay text until an array's dtype says how to read them."""

    mode: str = "constant"
    value: str | None = None
    """The constant, or the end of a ramp."""
    stat_length: str | None = None
    odd: bool = False

    def boundary(
        self, variable: Variable, widths: Sequence[Pair], axes: Sequence[int | None]
    ) -> Boundary:
        """`axes` are those that per-axis options are listed for, in their order."""
        mode, dtype = "constant" if self.mode == "empty" else self.mode, variable.dtype
        for axis, (length, width) in enumerate(zip(variable.shape, widths, strict=True)):
            if any(width) and not length and mode != "constant":
                raise Refusal(
                    f"axis {axis} of {variable.label} is empty, so only a constant can pad it."
                )
        if (mode in (*STATISTIC_MODES, "linear_ramp") or self.odd) and dtype.kind not in _kinds(
            mode
        ):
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
            read = _ramp_end if mode == "linear_ramp" else element
            values = per_axis(
                self.value, "--value", lambda text: read(text, dtype, variable.name), zero(dtype)
            )
        lengths = per_axis(
            self.stat_length, "--stat-length", _stat_length, max(variable.shape, default=0)
        )
        clipped = [
            (min(a, n), min(b, n)) for (a, b), n in zip(lengths, variable.shape, strict=True)
        ]
        return Boundary(mode, tuple(widths), tuple(values), tuple(clipped), self.odd)


def _kinds(mode: str) -> str:
    if mode in ("minimum", "maximum"):
        return "biufcMm"
    return "biufc" if mode == "linear_ramp" else "biufcm"


def _pairs(text: str | None, count: int, option: str) -> list[tuple[str, str]]:
    """`2` for all, `1:2` for before and after, `1:2,0:3` for each axis."""
    if text is None:
        return []
    entries = [entry.split(":") for entry in text.strip().strip("[]()").split(",")]
    if len(entries) not in (1, count) or any(len(entry) > 2 for entry in entries):
        raise UsageError(
            f"{option} {text}: give one value or BEFORE:AFTER, once or for each of {count} axes."
        )
    return [(entry[0].strip(), entry[-1].strip()) for entry in entries] * (count // len(entries))


def _stat_length(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < 1:
        raise UsageError(f"--stat-length must be a whole number of at least 1, not {text}.")
    return int(text)


def _ramp_end(text: str, dtype: DType, name: str) -> Values:
    """NumPy keeps the end's full precision until the ramp is cast."""
    end = element(text, dtype, name)
    return element(text, np.result_type(dtype, np.float64), name) if dtype.kind in "fc" else end


def zero(dtype: DType) -> Values:
    if dtype.kind == "O" and is_string(dtype):
        return np.array("", dtype)
    if dtype.hasobject:
        raise Refusal(f"no constant can be given for {dtype_text(dtype)}. Use a mode that copies.")
    return np.zeros((), dtype)


def element(text: str, dtype: DType, name: str) -> Values:
    """`text` as a 0-d array. Unlike NumPy, refuses a value that `dtype` would change."""
    value = zero(dtype)
    try:
        with warnings.catch_warnings(action="error"):
            _assign(value, text)
    except (ArithmeticError, TypeError, ValueError, Warning):
        of, way_out = (f" of {name}", " See --dataset and --exclude.") if name else ("", "")
        raise Refusal(
            f"the dtype {dtype_text(dtype)}{of} cannot hold the value {text}.{way_out}"
        ) from None
    return value


def _assign(target: Values, text: str) -> None:
    dtype, word = target.dtype, text.strip().lower()
    if dtype.names is not None:
        for name in dtype.names:
            _assign(target[name], text)
    elif dtype.kind in "OUS":
        value = text.encode() if dtype.kind == "S" else text
        target[...] = value
        _require(bool((target == value).all()))
    elif dtype.kind in "fc":
        # Rounding to the nearest float is what 0.1 means; turning into 0 or infinity is not.
        number: Any = complex(word) if dtype.kind == "c" else Decimal(word)
        extended = dtype.kind == "f" and dtype.itemsize > 8
        target[...] = np.longdouble(str(number)) if extended else dtype.type(number)
        _require(bool((target != 0).all()) == (number != 0))
        _require(bool(np.isinf(target).all()) == ("inf" in word))
    elif dtype.kind in "Mm" and word == "nat":
        target[...] = np.array("NaT", dtype)
    elif dtype.kind == "M" and word != "0":
        target[...] = moment = np.datetime64(text.strip())
        _require(bool((target == moment).all()))
    else:
        whole = Decimal({"true": "1", "false": "0"}.get(word, word))
        _require(abs(whole) < 2**64 and whole == int(whole))
        if dtype.kind == "V":
            _require(whole == 0)
        else:
            target[...] = np.array(int(whole), np.int64 if dtype.kind in "Mm" else dtype)
            _require(dtype.kind != "b" or whole in (0, 1))


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError
