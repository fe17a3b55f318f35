"""What a stored number means: its packing, and the values that mark it as missing."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from math import ceil, floor, inf
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import is_coordinate
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.casting import UnfitElement, cast, family, rounded_integers, unfit_at
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.elements import dtype_to_json, from_bytes, is_string
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.masks import Mask, is_marked, is_within, without_sign
from arraysplit_cli.model.small_floats import can_cast, for_arithmetic, is_small_float, kind_of
from arraysplit_cli.model.transforms import Cast, Transform

PACKING = ("scale_factor", "add_offset")
MARKERS = ("_FillValue", "missing_value")
VALID = ("valid_min", "valid_max", "valid_range")
_FLAGS = ("flag_values", "flag_masks")
_TYPED = (*MARKERS, *VALID, "actual_range", *_FLAGS)
"""These attributes hold values of their array, so they are cast with it."""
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
    scale, offset = (numbers(variable, key) for key in PACKING)
    return float((*scale, 1)[0]), float((*offset, 0)[0])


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
    if _is_of_unpacked(variable, [end]):
        scale, offset = (
            (*numbers(variable, key), n)[0] for key, n in zip(PACKING, (1, 0), strict=True)
        )
        return float((end - offset) / scale)
    return int(end) % 256**variable.dtype.itemsize if is_unsigned(variable) else end.item()  # type: ignore[no-any-return]


def _is_of_unpacked(variable: Variable, ends: Sequence[Any]) -> bool:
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
    if factors(variable)[0] < 0 and _is_of_unpacked(variable, [e for e in ends if abs(e) != inf]):
        return (-inf if high == inf else high), (inf if low == -inf else low)
    return low, high


def _is_netcdf(variable: Variable) -> bool:
    return bool(variable.native.get("netcdf") or variable.native.get("format") == "netcdf3")


def default_fill(variable: Variable) -> int | None:
    """Return the integer that netCDF takes as missing where no attribute names one."""
    return NETCDF_FILLS.get(variable.dtype.str[1:]) if _is_netcdf(variable) else None


def mask_of(variable: Variable) -> Mask:
    """Return all by which a reader tells the missing ones among an array's numbers."""
    marks, dtype = markers(variable), variable.dtype
    if not (marks or is_packed(variable) or is_unsigned(variable)):
        is_wide_float = dtype.kind == "f" and dtype.itemsize > 2 and _is_netcdf(variable)
        marks = (np.nan, _FLOAT_FILL) if is_wide_float else _undeclared_fill(variable)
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
    for key in _FLAGS if step.dtype.kind == "u" else ():
        if flags := numbers(variable, key):
            changes[key] = np.array([_applied(plain, stored, flag) for flag in flags])
    if not _is_of_unpacked(variable, [n for key in VALID for n in numbers(variable, key)]):
        ends = [
            sign * end if abs(end) == inf else _applied(plain, stored, end)
            for end in valid_range(variable)
        ]
        changes |= range_attributes(variable, *ends[::sign])
    return _with(variable, step.dtype, changes, fill), (step,)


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


class CastChecks(Enum):
    """What --cast refuses, besides a value that the dtype cannot hold at all."""

    NONE = auto()
    """Release 0.2 checked no more, and its splits must still verify."""
    DECLARED = auto()
    """It refuses to round an integer, or to give a valid value a declared missing value."""
    ALL = auto()
    """The output may be read as netCDF, which has a missing value where none is declared."""


class CheckedCast(NamedTuple):
    """A cast that keeps every integer the number that it was, and every valid value valid."""

    dtype: DType
    may_round: bool
    markers: tuple[Any, ...]
    new_markers: tuple[Any, ...]
    ranges: tuple[tuple[Any, Any], ...] = ()
    """If rounding may carry a value across an end of the valid range, these are the two ranges."""

    def apply(self, values: Values, out: Values) -> None:
        cast(values, out)
        if self.ranges:
            before, after = map(is_within, map(for_arithmetic, (values, out)), self.ranges)
            why = "would round across an end of its valid range. Cast to a wider dtype"
            self._refuse(values, before != after, why)
        if values.dtype.kind in "iu" and kind_of(out.dtype) in "fc":
            why = "would round. Cast to a wider dtype, or only other arrays with --cast NAME=DTYPE"
            self._refuse(values, rounded_integers(values, out), why)
        if self.new_markers:
            why = "would turn into the missing value. Cast to a wider dtype"
            self._refuse(values, is_marked(out, self.new_markers), why)

    def _refuse(self, values: Values, changed: Values | None, why: str) -> None:
        has_any = changed is not None and changed.any()
        if has_any and (bad := changed & ~is_marked(values, self.markers)).any():
            raise unfit_at(values, bad, f"which {self.dtype} {why}")

    def facts(self) -> Any:
        return Cast(self.dtype).facts()


class SmallFloatCast(NamedTuple):
    """Rounding would merge a marker with its neighbours, so what is missing becomes NaN."""

    checked: CheckedCast

    @property
    def dtype(self) -> DType:
        return self.checked.dtype

    @property
    def may_round(self) -> bool:
        return self.checked.may_round

    def apply(self, values: Values, out: Values) -> None:
        if not self.checked.markers:
            return self.checked.apply(values, out)
        absent = is_marked(values, self.checked.markers)
        self.checked._replace(markers=()).apply(np.where(absent, 1, values), out)
        out[absent] = np.nan
        return None

    def facts(self) -> Any:
        return [*self.checked.facts(), self.checked.markers]


def _as_small_float(variable: Variable, dtype: DType) -> Recoded:
    """No attribute can have such a type, so those that hold values keep their own."""
    if is_packed(variable) or is_unsigned(variable):
        raise Refusal(f"{variable.label} is packed, so a cast to {dtype} needs --unpack before it.")
    earlier, marks, ends = variable.dtype, mask_of(variable).markers, stored_range(variable)
    fill = np.array(np.nan, dtype).tobytes() if marks else retyped(variable, dtype)[0].fill
    ranges = () if ends == (-inf, inf) else ((np.float64(ends[0]), np.float64(ends[1])),) * 2
    may_round = earlier.kind not in "iu" and not can_cast(earlier, dtype)
    step = SmallFloatCast(CheckedCast(dtype, may_round, marks, (), ranges))
    return _with(variable, dtype, dict.fromkeys((*MARKERS, "actual_range")), fill), (step,)


def casted(variable: Variable, dtype: DType, checks: CastChecks) -> Recoded:
    """Return the array as --cast makes it."""
    if (earlier := variable.dtype) == dtype:
        return variable, ()
    if is_small_float(dtype):
        return _as_small_float(variable, dtype)
    result = retyped(variable, dtype)[0]
    if checks is not CastChecks.NONE and earlier.kind in "iuf" and dtype.kind in "iuf":
        result = result.with_attributes(_cast_masks(variable, dtype) | _cast_flags(variable, dtype))
    ranges: tuple[tuple[Any, Any], ...] = ()
    narrows = earlier.kind in "iuf" and dtype.kind in "bf" and not can_cast(earlier, dtype)
    if narrows and stored_range(variable) != (-inf, inf):
        # As doubles, the ends are not rounded to the dtype of what they are compared with.
        ranges = tuple(
            (np.float64(a), np.float64(b)) for a, b in map(stored_range, (variable, result))
        )
    default = _undeclared_fill(variable)
    if default and family(dtype) == "numbers":
        # The new dtype has another default, so records that were never written need a mark.
        element = exactly(np.array(default[0]), dtype)
        if element is not None and element.item() == default[0]:
            result = _with(result, dtype, {"_FillValue": element[()]}, element.tobytes())
    may_round = dtype.kind in "fc" and not can_cast(earlier, dtype)
    is_integer = earlier.kind in "iu"
    new = (*markers(result), *(_undeclared_fill(result) if checks is CastChecks.ALL else ()))
    new = tuple(marker for marker in new if marker == marker)
    if checks is CastChecks.NONE or not (new or ranges or (is_integer and dtype.kind in "fc")):
        return result, (Cast(dtype, may_round),)
    old = *markers(variable), *(own for own in default if own in new)
    return result, (CheckedCast(dtype, may_round and not is_integer, old, new, ranges),)


def _cast_masks(variable: Variable, dtype: DType) -> dict[str, Any]:
    """Return attributes that mask in the new dtype what was masked in the old one.

    A mark that the dtype cannot hold is left out, since an element that has it fails the job.
    """
    changes: dict[str, Any] = {}
    for key in (key for key in MARKERS if numbers(variable, key)):
        own = markers(replace(variable, attributes={key: variable.attributes[key]}))
        held = (exactly(np.array(mark, variable.dtype), dtype.newbyteorder("=")) for mark in own)
        changes[key] = _like(variable.attributes[key], [mark for mark in held if mark is not None])
    given = [number for key in VALID for number in numbers(variable, key)]
    if _is_of_unpacked(variable, given) and dtype.kind != "f":
        return changes | {key: variable.attributes.get(key) for key in VALID}
    if not given:
        return changes
    low, high = stored_range(variable)
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    least, most = (np.asarray(end).item() for end in (limits.min, limits.max))
    if low > most or high < least:
        raise Refusal(f"{dtype} holds no valid value of {variable.label}. Cast to a wider dtype.")
    ends: list[Any] = [-inf, inf]
    for side, (end, whole) in enumerate(((low, ceil), (high, floor))):
        if abs(end) < inf:
            end = min(max(end, least), most)
            ends[side] = dtype.type(end if dtype.kind == "f" else whole(end))
    return changes | {
        key: value if value is None else _like(variable.attributes.get(key, value), np.ravel(value))
        for key, value in range_attributes(variable, *ends).items()
    }


def _cast_flags(variable: Variable, dtype: DType) -> dict[str, Any]:
    changes = {}
    for key in (key for key in _FLAGS if numbers(variable, key)):
        flags = np.array(numbers(variable, key))
        held = exactly(flags, dtype.newbyteorder("="))
        if held is None or (flags.dtype.kind != "f" and held.tolist() != flags.tolist()):
            raise Refusal(
                f"{dtype} cannot hold the {key} of {variable.label}. Cast to a wider dtype, or "
                "only other arrays with --cast NAME=DTYPE."
            )
        changes[key] = _like(variable.attributes[key], held)
    return changes


def _like(old: Any, items: Any) -> Any:
    """Return numbers in the form of an attribute: one or several, and typed or as JSON."""
    if not len(items):
        return None
    values = np.array(items).reshape(-1 if np.ndim(old) else ())
    return values[()] if isinstance(old, np.ndarray | np.generic) else values.tolist()


def _undeclared_fill(variable: Variable) -> tuple[int, ...]:
    """netCDF's readers take no byte as missing by default."""
    fill = default_fill(variable) if variable.dtype.itemsize > 1 else None
    return (fill,) if fill and "_FillValue" not in variable.attributes else ()


def retyped(variable: Variable, dtype: DType) -> Recoded:
    """Return the array in another dtype, with the attributes that must share its dtype."""
    if variable.dtype == dtype:
        return variable, ()
    if is_unsigned(variable):
        raise Refusal(f"{variable.label} is marked _Unsigned, so a cast needs --unpack before it.")
    changes: dict[str, Any] = {}
    fill = None
    for key in (key for key in _TYPED if numbers(variable, key) and family(dtype) == "numbers"):
        value = variable.attributes[key]
        if key == "actual_range" and is_packed(variable):
            continue
        values = exactly(np.asarray(value), dtype.newbyteorder("="))
        is_typed = isinstance(value, np.ndarray | np.generic)
        changes[key] = values if values is None else values[()] if is_typed else values.tolist()
    if variable.fill is not None and any(variable.fill):
        is_text = is_string(variable.dtype)
        earlier = (
            np.array(variable.fill) if is_text else from_bytes(variable.fill, variable.dtype, ())
        )
        if (element := exactly(earlier, dtype)) is not None:
            fill = element.tobytes()
    return _with(variable, dtype, changes, fill), (Cast(dtype),)


def exactly(values: Values, dtype: DType) -> Values | None:
    """Return the values in another dtype, or None if a cast would refuse them."""
    try:
        cast(values, result := np.empty(values.shape, dtype))
    except UnfitElement:
        return None
    return result


def _with(
    variable: Variable, dtype: DType, changes: dict[str, Any], fill: bytes | None
) -> Variable:
    storage = variable.storage._replace(lossy=False)
    return replace(
        variable.with_attributes(changes), storage=storage, fill=fill, is_retyped=True
    ).with_dtype(dtype)


class Refill(NamedTuple):
    """Gives one input of a join the missing value and the valid range of the whole."""

    dtype: DType
    markers: tuple[Any, ...]
    valid: tuple[Any, Any]
    new_markers: tuple[Any, ...]
    new_valid: tuple[Any, Any]
    may_mask: bool
    """Whether a value that only the input's own range marks as invalid may become missing."""
    unsigned: bool = False

    def apply(self, values: Values, out: Values) -> None:
        absent, out[...] = is_marked(values, self.markers), values
        if self.valid != self.new_valid:
            own = values.view(without_sign(values.dtype)) if self.unsigned else values
            invalid = ~is_within(own, self.valid) & is_within(own, self.new_valid) & ~absent
            has_mark = self.new_markers or self.dtype.kind == "f"
            if invalid.any() and not (self.may_mask and has_mark):
                why = "which its own valid_range, valid_min or valid_max masks, and that of the "
                why += "joined inputs would not. Store such values as missing with --unpack"
                raise unfit_at(values, invalid, why if has_mark else f"{why} --cast float64")
            absent |= invalid
        if (taken := is_marked(values, self.new_markers) & ~absent & (values == values)).any():
            why = "which is the _FillValue of another input. List this input first, and give "
            why += "--by-coords if they have a coordinate, or else join fewer"
            raise unfit_at(values, taken, why)
        if absent.any() and (self.new_markers != self.markers or self.valid != self.new_valid):
            np.copyto(out, self.dtype.type((*self.new_markers, np.nan)[0]), where=absent)

    def facts(self) -> Any:
        ranges = [list(map(float, ends)) for ends in (self.valid, self.new_valid)]
        return ["refill", self.markers, self.new_markers, ranges, self.may_mask]
