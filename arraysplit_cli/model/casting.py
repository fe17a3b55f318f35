"""Converting values to another dtype, and finding the elements that it cannot hold."""

from typing import Any

import numpy as np

from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.constants import UnfitValue
from arraysplit_cli.model.elements import dtype_text, is_string, string_bytes
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.small_floats import can_cast, for_arithmetic, is_small_float, kind_of

_FAMILIES = {"biufc": "numbers", "SU": "text", "M": "dates", "m": "durations"}


class UnfitElement(UnfitValue):
    """An element cannot be stored as it is meant, but for the rounding of a float."""

    position: Shape = ()


def family(dtype: DType) -> str | None:
    """A cast stays within one family. Structs and opaque elements have none."""
    kind = "U" if is_string(dtype) else kind_of(dtype)
    return next((name for kinds, name in _FAMILIES.items() if kind in kinds), None)


def cast(values: Values, out: Values) -> None:
    """Fill `out` with `values`, or raise UnfitElement for the first in row-major order."""
    with np.errstate(all="ignore"):
        bad = _cast_block(for_arithmetic(values), out)
    if bad is not None and np.any(bad):
        raise unfit_at(
            values, bad, f"which {dtype_text(out.dtype)} cannot hold. Cast to a dtype that can"
        )


def exactly(values: Values, dtype: DType) -> Values | None:
    """Return the values in another dtype, or None if a cast would refuse them."""
    try:
        cast(values, result := np.empty(values.shape, dtype))
    except UnfitElement:
        return None
    return result


def unfit_at(values: Values, bad: Any, why: str) -> UnfitElement:
    """Return the error for the first element that the mask `bad` marks."""
    position = tuple(map(int, np.unravel_index(np.argmax(bad), values.shape)))
    element, is_text = values[position], family(values.dtype) == "text"
    error = UnfitElement(
        f"is {repr(np.asarray(element).item())[:60] if is_text else element!s}, {why}."
    )
    error.position = position
    return error


def rounded_integers(values: Values, out: Values) -> Values | None:
    """Return a mask of the integers that became other numbers in `out`, if there can be any."""
    limit = 1 if is_small_float(out.dtype) else 2 ** (np.finfo(out.dtype).nmant + 1)
    if not values.size or -limit <= int(values.min()) <= int(values.max()) <= limit:
        return None
    with np.errstate(invalid="ignore"):
        floats = for_arithmetic(out).real
        is_beyond = floats >= np.float64(np.iinfo(values.dtype).max + 1)
        return np.asarray(is_beyond | (floats.astype(values.dtype) != values))


def _cast_block(values: Values, out: Values) -> Any:
    """Fill `out`, and return a mask of the unfit elements, or None if there can be none."""
    source, target = values.dtype, out.dtype
    if family(target) == "text":
        return _cast_text(values, out)
    if source.kind == "c" and target.kind != "c":
        bad = _cast_block(values.real, out)
        return (values.imag != 0) | (False if bad is None else bad)
    if target.kind in "Mm":
        return _cast_times(values, out)
    out[...] = values
    if can_cast(source, target):
        return None
    if is_small_float(target):  # Those that have no infinity overflow to NaN.
        if np.isfinite(new := for_arithmetic(out)).all():
            return None
        return (np.isinf(new) != np.isinf(values)) | (np.isnan(new) != np.isnan(values))
    if target.kind == "c":
        halves = ((out.real, values.real), (out.imag, values.imag))
        return np.logical_or(*(np.isinf(new) & ~np.isinf(old) for new, old in halves))
    if target.kind == "f":
        return (overflows := np.isinf(out)) & (~np.isinf(values) if overflows.any() else False)
    low, high = (0, 1) if target.kind == "b" else (np.iinfo(target).min, np.iinfo(target).max)
    if source.kind != "f":
        return (values < low) | (values > high)
    # The lowest value and the one past the highest are powers of two, so a float holds them.
    fits = (values >= np.float64(low)) & (values < np.float64(high + 1))
    return ~(fits & (values == np.trunc(values)))


def _cast_times(values: Values, out: Values) -> Any:
    try:
        out[...] = values
    except OverflowError:  # NumPy 2.5 raises this where earlier releases wrap around.
        if values.size == 1:
            return np.ones(values.shape, bool)
        halves = np.array_split(values.ravel(), 2)
        bad = np.zeros(values.size, bool)
        for start, half in zip((0, len(halves[0])), halves, strict=True):
            bad[start : start + len(half)] = _cast_times(half, np.empty(len(half), out.dtype))
            if bad.any():  # Only the first is named.
                break
        return bad.reshape(values.shape)
    return (out.astype(values.dtype) != values) & ~np.isnat(values)


def _cast_text(values: Values, out: Values) -> Values:
    """Bytes are UTF-8. NumPy drops zeros at the end of text, so those count as cut off too."""
    if values.dtype.kind == out.dtype.kind:
        out[...] = values
        return np.asarray(out != values)
    bad = np.zeros(values.shape, bool)
    for index, element in np.ndenumerate(values):
        try:
            data = string_bytes(element)
            out[index] = wanted = data if out.dtype.kind == "S" else data.decode()
            bad[index] = out[index] != wanted
        except UnicodeError:
            bad[index] = True
    return bad
