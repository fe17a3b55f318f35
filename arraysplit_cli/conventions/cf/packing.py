"""What a stored number means: its packing, and the values that mark it as missing."""

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import is_coordinate
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.casting import exactly
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.elements import dtype_to_json, from_bytes, is_string
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.masks import Mask, is_marked, without_sign
from arraysplit_cli.model.small_floats import kind_of
from arraysplit_cli.model.transforms import Transform

PACKING = ("scale_factor", "add_offset")
MARKERS = ("_FillValue", "missing_value")
VALID = ("valid_min", "valid_max", "valid_range")
FLAGS = ("flag_values", "flag_masks")
NETCDF_FILLS = {"i1": -127, "u1": 255, "i2": -32767, "u2": 65535, "i4": 1 - 2**31}
NETCDF_FILLS |= {"u4": 2**32 - 1, "i8": 2 - 2**63, "u8": 2**64 - 2}
_FLOAT_FILL = 15 * 2.0**119
"""netCDF has this in the floats that were never written."""

Recoded = tuple[Variable, Transform]
"""An array as it becomes, and the steps that take its values there."""


def numbers(variable: Variable, key: str) -> list[Any]:
    """Return the numbers of an attribute, or none if it is absent or is something else."""
    value = variable.attributes.get(key)
    items: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(item, int | float | np.ndarray | np.generic) for item in items):
        return []
    return list(values) if (values := np.ravel(items)).dtype.kind in "iuf" else []


def markers(variable: Variable) -> tuple[Any, ...]:
    """Return the values that mark an element as missing, as far as its dtype holds them."""
    dtype, found = variable.dtype, []
    for number in (n for key in MARKERS for n in numbers(variable, key) if dtype.kind in "iuf"):
        if is_unsigned(variable) and 2 ** (8 * dtype.itemsize - 1) <= number < 256**dtype.itemsize:
            number = int(number) - 256**dtype.itemsize
        if (element := exactly(np.asarray(number), dtype)) is not None:
            found.append(element.item())
    return tuple(found)


def is_unsigned(variable: Variable) -> bool:
    return (
        variable.dtype.kind == "i" and str(variable.attributes.get("_Unsigned")).lower() == "true"
    )


def is_packed(variable: Variable) -> bool:
    return variable.dtype.kind in "iuf" and any(numbers(variable, key) for key in PACKING)


def factors(variable: Variable) -> tuple[float, float]:
    """Return the scale and the offset."""
    scale, offset = _typed_factors(variable)
    return float(scale), float(offset)


def _typed_factors(variable: Variable) -> tuple[Any, Any]:
    scale, offset = (numbers(variable, key) for key in PACKING)
    return (*scale, 1)[0], (*offset, 0)[0]


def has_one_packing(variable: Variable) -> bool:
    """Some files have a factor for each channel, and do not say which axis that is."""
    return all(len(set(numbers(variable, key))) < 2 for key in PACKING)


def check_one_packing(variable: Variable, way_out: str) -> None:
    if not has_one_packing(variable):
        raise Refusal(
            f"{variable.label} has several values in its scale_factor or add_offset, so what its "
            f"numbers stand for is not known. {way_out}"
        )


def valid_range(variable: Variable) -> tuple[Any, Any]:
    """Return the ends as the attributes give them."""
    if len(both := numbers(variable, "valid_range")) == 2:
        return both[0], both[1]
    return (*numbers(variable, "valid_min"), -inf)[0], (*numbers(variable, "valid_max"), inf)[0]


def stored_end(variable: Variable, end: Any) -> float:
    """Return an end of a valid range as a stored number, which for `_Unsigned` has no sign."""
    if abs(end) == inf:
        return float(end)
    if is_of_unpacked(variable, [end]):
        scale, offset = _typed_factors(variable)
        return float((end - offset) / scale)
    return int(end) % 256**variable.dtype.itemsize if is_unsigned(variable) else end.item()  # type: ignore[no-any-return]


def is_of_unpacked(variable: Variable, ends: Sequence[Any]) -> bool:
    """Floats beside packed integers are meant for the unpacked values."""
    return (
        is_packed(variable)
        and variable.dtype.kind != "f"
        and any(n.dtype.kind == "f" for n in ends)
    )


def stored_range(variable: Variable) -> tuple[Any, Any]:
    """Return the lowest and the highest stored number that is valid."""
    ends = valid_range(variable)
    low, high = (stored_end(variable, end) for end in ends)
    if factors(variable)[0] < 0 and is_of_unpacked(variable, [e for e in ends if abs(e) != inf]):
        return (-inf if high == inf else high), (inf if low == -inf else low)
    return low, high


def _is_netcdf(variable: Variable) -> bool:
    return bool(variable.native.get("netcdf") or variable.native.get("format") == "netcdf3")


def default_fill(variable: Variable) -> int | None:
    """Return the integer that netCDF takes as missing where no attribute names one."""
    return NETCDF_FILLS.get(variable.dtype.str[1:]) if _is_netcdf(variable) else None


def undeclared_fill(variable: Variable) -> tuple[int, ...]:
    """netCDF's readers take no byte as missing by default."""
    fill = default_fill(variable) if variable.dtype.itemsize > 1 else None
    return (fill,) if fill and "_FillValue" not in variable.attributes else ()


def mask_of(variable: Variable) -> Mask:
    """Return all by which a reader tells the missing ones among an array's numbers."""
    marks, dtype = markers(variable), variable.dtype
    if not (marks or is_packed(variable) or is_unsigned(variable)):
        is_wide_float = dtype.kind == "f" and dtype.itemsize > 2 and _is_netcdf(variable)
        marks = (np.nan, _FLOAT_FILL) if is_wide_float else undeclared_fill(variable)
    return Mask(dtype, marks, stored_range(variable), is_unsigned(variable))


def missing_element(variable: Variable) -> Values | None:
    """Return what the array's readers take as missing, if there is such a value."""
    dtype = variable.dtype
    if marked := markers(variable):
        return np.array(marked[0], dtype)
    if dtype.kind in "SU" or is_string(dtype):
        return np.array("", dtype)
    if variable.fill and any(variable.fill) and not dtype.hasobject:
        return from_bytes(variable.fill, dtype, ())
    if kind_of(dtype) in "fcMm":
        return np.array("NaT" if dtype.kind in "Mm" else np.nan, dtype)
    fill = default_fill(variable)
    return None if fill is None else np.array(fill, dtype)


def decoded(variable: Variable, values: Values, is_complete: bool = False) -> tuple[Values, Values]:
    """Return the numbers that some stored values stand for, and which of them are missing."""
    marks = markers(variable)
    if marks and (is_complete or is_coordinate(variable)):
        marks = _strays(values, marks)
    absent = is_marked(values, marks) | ~np.isfinite(values)
    if step := _unpacking(variable):
        step._replace(markers=marks).apply(values, values := np.empty(values.shape, step.dtype))
    return values, absent


def _strays(values: Values, marks: tuple[Any, ...]) -> tuple[Any, ...]:
    """A dimension's coordinate has no missing values, though its format may give it a fill value.
    Only one that lies far from all the others shows a record that was never written."""
    others = values[~is_marked(values, marks) & np.isfinite(values)]
    low, high = (float(others.min()), float(others.max())) if others.size else (0.0, 0.0)
    return tuple(mark for mark in marks if mark and not 2 * low - high <= mark <= 2 * high - low)


class Unpack(NamedTuple):
    dtype: DType
    unsigned: bool
    scale: float = 1
    offset: float = 0
    markers: tuple[Any, ...] = ()
    """These stored values become NaN."""

    def apply(self, values: Values, out: Values) -> None:
        with np.errstate(all="ignore"):
            out[...] = values.view(without_sign(values.dtype)) if self.unsigned else values
            if self.dtype.kind == "f":
                out *= self.dtype.type(self.scale)
                out += self.dtype.type(self.offset)
                np.copyto(out, np.nan, where=is_marked(values, self.markers))

    def facts(self) -> Any:
        return ["unpack", dtype_to_json(self.dtype), self.unsigned, *self[2:4], self.markers]


def _unpacking(variable: Variable) -> Unpack | None:
    stored, unsigned = variable.dtype, is_unsigned(variable)
    if not is_packed(variable):
        return Unpack(np.dtype(f"u{stored.itemsize}"), unsigned) if unsigned else None
    dtype = np.result_type(*(number for key in PACKING for number in numbers(variable, key)[:1]))
    dtype = np.promote_types(dtype, "f4" if dtype.kind == "f" else "f8")
    dtype = np.promote_types(dtype, stored) if stored.kind == "f" else dtype
    return Unpack(dtype, unsigned, *factors(variable), markers(variable))


def unpacked(variable: Variable) -> Recoded:
    if (step := _unpacking(variable)) is None:
        return variable, ()
    check_one_packing(variable, "To keep them as they are stored, give --no-unpack.")
    stored = variable.dtype
    changes: dict[str, Any] = dict.fromkeys((*PACKING, "_Unsigned", "missing_value"))
    fill = None
    if marked := [_applied(step, stored, marker) for marker in markers(variable)]:
        changes["_FillValue"], fill = marked[0], marked[0].tobytes()
        if step.dtype.kind != "f" and marked[1:]:
            changes["missing_value"] = np.array(marked[1:])
    plain, sign = step._replace(markers=()), -1 if step.scale < 0 else 1
    if (actual := numbers(variable, "actual_range")) and actual[0].dtype.kind != "f":
        changes["actual_range"] = np.array([_applied(plain, stored, n) for n in actual[::sign]])
    for key in FLAGS if step.dtype.kind == "u" else ():
        if flags := numbers(variable, key):
            changes[key] = np.array([_applied(plain, stored, flag) for flag in flags])
    if not is_of_unpacked(variable, [n for key in VALID for n in numbers(variable, key)]):
        ends = [
            sign * end if abs(end) == inf else _applied(plain, stored, end)
            for end in valid_range(variable)
        ]
        changes |= range_attributes(variable, *ends[::sign])
    return variable.with_attributes(changes).recoded_as(step.dtype, fill), (step,)


def _applied(step: Unpack, stored: DType, number: Any) -> Any:
    step.apply(np.asarray(number).astype(stored), out := np.empty((), step.dtype))
    return out[()]


def range_attributes(variable: Variable, low: Any, high: Any) -> dict[str, Any]:
    """Return the attributes that give a valid range, in the form that `variable` has, if any."""
    changes: dict[str, Any] = dict.fromkeys(VALID)
    if "valid_range" in variable.attributes and -inf < low and high < inf:
        return changes | {"valid_range": np.array([low, high])}
    ends = {"valid_min": low, "valid_max": high}
    return changes | {key: end for key, end in ends.items() if abs(end) != inf}
