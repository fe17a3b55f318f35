"""What a stored number means: its packing, and the values that mark it as missing."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from math import inf
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.model.casting import UnfitElement, cast, family, rounded_integers, unfit_at
from arraysplit_cli.model.contents import Variable, Warn, no_warning
from arraysplit_cli.model.elements import dtype_to_json, from_bytes, is_string, marks
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.transforms import Cast, Transform

PACKING = ("scale_factor", "add_offset")
MARKERS = ("_FillValue", "missing_value")
VALID = ("valid_min", "valid_max", "valid_range")
_TYPED = (*MARKERS, *VALID, "actual_range", "flag_values", "flag_masks")
"""These attributes hold values of their array, so they are cast with it."""
_NETCDF_FILLS = {"i1": -127, "u1": 255, "i2": -32767, "u2": 65535, "i4": 1 - 2**31}
_NETCDF_FILLS |= {"u4": 2**32 - 1, "i8": 2 - 2**63, "u8": 2**64 - 2}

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


def is_marked(values: Values, marks: tuple[Any, ...]) -> Values:
    marked = np.zeros(values.shape, bool)
    for mark in marks:
        marked |= values != values if mark != mark else values == values.dtype.type(mark)
    return marked


def is_unsigned(variable: Variable) -> bool:
    return (
        variable.dtype.kind == "i" and str(variable.attributes.get("_Unsigned")).lower() == "true"
    )


def is_packed(variable: Variable) -> bool:
    return variable.dtype.kind in "iuf" and any(numbers(variable, key) for key in PACKING)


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


def default_fill(variable: Variable) -> int | None:
    """Return the integer that netCDF takes as missing where no attribute names one."""
    is_netcdf = variable.native.get("netcdf") or variable.native.get("format") == "netcdf3"
    return _NETCDF_FILLS.get(variable.dtype.str[1:]) if is_netcdf else None


def missing_element(variable: Variable) -> Values | None:
    """Return what the array's readers take as missing, if there is such a value."""
    dtype = variable.dtype
    if marked := markers(variable):
        return np.array(marked[0], dtype)
    if dtype.kind in "SU" or is_string(dtype):
        return np.array("", dtype)
    if variable.fill and any(variable.fill) and not dtype.hasobject:
        return from_bytes(variable.fill, dtype, ())
    if dtype.kind in "fcMm":
        return np.array("nan" if dtype.kind in "fc" else "NaT", dtype)
    fill = default_fill(variable)
    return None if fill is None else np.array(fill, dtype)


def decoded(variable: Variable, values: Values) -> tuple[Values, Values]:
    """Return the numbers that some stored values stand for, and which of them are missing."""
    absent = is_marked(values, markers(variable)) | ~np.isfinite(values)
    for step in unpacked(variable)[1]:
        step.apply(values, values := np.empty(values.shape, step.dtype))
    return values, absent


class Unpack(NamedTuple):
    dtype: DType
    unsigned: bool
    scale: float = 1
    offset: float = 0
    markers: tuple[Any, ...] = ()
    """These stored values become NaN."""

    def apply(self, values: Values, out: Values) -> None:
        with np.errstate(all="ignore"):
            out[...] = values.view(values.dtype.str.replace("i", "u")) if self.unsigned else values
            if self.dtype.kind == "f":
                out *= self.dtype.type(self.scale)
                out += self.dtype.type(self.offset)
                np.copyto(out, np.nan, where=is_marked(values, self.markers))

    def facts(self) -> Any:
        return ["unpack", dtype_to_json(self.dtype), self.unsigned, *self[2:4], self.markers]


def unpacked(variable: Variable) -> Recoded:
    stored, unsigned = variable.dtype, is_unsigned(variable)
    if is_packed(variable):
        scale, offset = (numbers(variable, key)[:1] for key in PACKING)
        dtype = np.result_type(*scale, *offset)
        dtype = np.promote_types(dtype, "f4" if dtype.kind == "f" else "f8")
        factors = float((*scale, 1)[0]), float((*offset, 0)[0])
        dtype = np.promote_types(dtype, stored) if stored.kind == "f" else dtype
        step = Unpack(dtype, unsigned, *factors, markers(variable))
    elif unsigned:
        step = Unpack(np.dtype(f"u{stored.itemsize}"), unsigned)
    else:
        return variable, ()

    changes: dict[str, Any] = dict.fromkeys((*PACKING, "_Unsigned", "missing_value"))
    fill = None
    if marked := [_applied(step, stored, marker) for marker in markers(variable)]:
        changes["_FillValue"], fill = marked[0], marked[0].tobytes()
        if step.dtype.kind != "f" and marked[1:]:
            changes["missing_value"] = np.array(marked[1:])
    plain, sign = step._replace(markers=()), -1 if step.scale < 0 else 1
    if (actual := numbers(variable, "actual_range")) and actual[0].dtype.kind != "f":
        changes["actual_range"] = np.array([_applied(plain, stored, n) for n in actual[::sign]])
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

    def apply(self, values: Values, out: Values) -> None:
        cast(values, out)
        if values.dtype.kind in "iu" and out.dtype.kind in "fc":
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


def casted(variable: Variable, dtype: DType, checks: CastChecks, warn: Warn) -> Recoded:
    """Return the array as --cast makes it."""
    if (earlier := variable.dtype) == dtype:
        return variable, ()
    result = retyped(variable, dtype, warn)[0]
    default = _undeclared_fill(variable)
    if default and family(dtype) == "numbers":
        # The new dtype has another default, so records that were never written need a mark.
        element = exactly(np.array(default[0]), dtype)
        if element is not None and element.item() == default[0]:
            result = _with(result, dtype, {"_FillValue": element[()]}, element.tobytes())
    may_round = dtype.kind in "fc" and not np.can_cast(earlier, dtype)
    is_integer = earlier.kind in "iu"
    new = (*markers(result), *(_undeclared_fill(result) if checks is CastChecks.ALL else ()))
    new = tuple(marker for marker in new if marker == marker)
    if checks is CastChecks.NONE or not (new or (is_integer and dtype.kind in "fc")):
        return result, (Cast(dtype, may_round),)
    old = *markers(variable), *(own for own in default if own in new)
    return result, (CheckedCast(dtype, may_round and not is_integer, old, new),)


def _undeclared_fill(variable: Variable) -> tuple[int, ...]:
    """netCDF's readers take no byte as missing by default."""
    fill = default_fill(variable) if variable.dtype.itemsize > 1 else None
    return (fill,) if fill and "_FillValue" not in variable.attributes else ()


def retyped(variable: Variable, dtype: DType, warn: Warn = no_warning) -> Recoded:
    """Return the array in another dtype, with the attributes that must share its dtype."""
    if variable.dtype == dtype:
        return variable, ()
    if is_unsigned(variable):
        raise Refusal(f"{variable.label} is marked _Unsigned, so a cast needs --unpack before it.")
    changes: dict[str, Any] = {}
    fill, lost = None, []
    if marks(variable.dtype).get("enum"):
        lost.append("the names of its enum")
    for key in (key for key in _TYPED if numbers(variable, key) and family(dtype) == "numbers"):
        value = variable.attributes[key]
        if key == "actual_range" and is_packed(variable):
            continue
        values = exactly(np.asarray(value), dtype.newbyteorder("="))
        is_typed = isinstance(value, np.ndarray | np.generic)
        changes[key] = values if values is None else values[()] if is_typed else values.tolist()
        lost += [f"its {key} of {value}"] if values is None else []
    if variable.fill is not None and any(variable.fill):
        is_text = is_string(variable.dtype)
        earlier = (
            np.array(variable.fill) if is_text else from_bytes(variable.fill, variable.dtype, ())
        )
        if (element := exactly(earlier, dtype)) is not None:
            fill = element.tobytes()
        else:
            lost.append(f"its fill value of {earlier}")
    if lost:
        warn(f"as {dtype}, {variable.label} loses {list_text(lost)}.")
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
            own = values.view(values.dtype.str.replace("i", "u")) if self.unsigned else values
            invalid = ~_within(own, self.valid) & _within(own, self.new_valid) & ~absent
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


def _within(values: Values, ends: tuple[Any, Any]) -> Values:
    return np.asarray((ends[0] <= values) & (values <= ends[1]))
