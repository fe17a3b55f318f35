"""What --cast makes of an array. Each value stays missing, or valid, if it was so before."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from math import ceil, floor, inf
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.array_choice import matching
from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.cf.coordinates import (
    counts_time,
    data_variables,
    dependents,
    text_attribute,
)
from arraysplit_cli.conventions.cf.packing import (
    FLAGS,
    MARKERS,
    VALID,
    Recoded,
    is_packed,
    is_unsigned,
    markers,
    numbers,
)
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.model.casting import cast, exactly, family, rounded_integers, unfit_at
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.model.elements import dtype_text, from_bytes, is_string
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.masks import is_marked, is_within
from arraysplit_cli.model.small_floats import can_cast, for_arithmetic, is_small_float, kind_of
from arraysplit_cli.model.transforms import Cast

_TYPED = (*MARKERS, *VALID, "actual_range", *FLAGS)
"""These attributes hold values of their array, so they are cast with it."""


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
        if self.markers and is_small_float(self.dtype):
            # Rounding would merge a marker with its neighbours, so what is missing becomes NaN.
            absent = is_marked(values, self.markers)
            self._replace(markers=()).apply(np.where(absent, 1, values), out)
            out[absent] = np.nan
            return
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
        return Cast(self.dtype).facts() + ([self.markers] if is_small_float(self.dtype) else [])


def cast_dtypes(contents: Contents, casts: Sequence[tuple[str | None, DType]]) -> dict[str, DType]:
    """Return the dtype that each array gets. A cast that names it wins over one for all data."""
    dtypes: dict[str, DType] = {}
    for pattern, dtype in sorted(casts, key=lambda entry: entry[0] is not None):
        chosen = _data(contents, dtype) if pattern is None else _named(contents, pattern, dtype)
        others = [variable for variable in chosen if family(variable.dtype) != family(dtype)]
        if others and (pattern is not None or others == chosen):
            raise UsageError(
                f"{others[0].label} holds {dtype_text(others[0].dtype)}, which cannot be cast to "
                f"{dtype}. A cast keeps numbers as numbers, text as text and times as times."
            )
        dtypes |= {v.name: dtype for v in chosen if family(v.dtype) == family(dtype)}
    for matrix in contents.schema.ragged:
        own = dtypes.get(matrix.values[0]) if matrix.keys else None
        if own is not None and kind_of(own) == "f" and own.itemsize < 4:
            raise UsageError(
                f"{matrix.label} is sparse, and scipy cannot read {own.name}. Cast it to float32."
            )
    return dtypes


def _named(contents: Contents, pattern: str, dtype: DType) -> list[Variable]:
    """An array of positions is cast only by its own name, and only to whole numbers."""
    names = matching(contents, [pattern], "--cast")
    is_meant = dtype.kind in "iu" and names == {pattern.strip("/")}
    if contents.schema and not is_meant and not (names := names - contents.schema.structure):
        raise UsageError(f"{pattern} holds positions, so it must keep whole numbers.")
    return [variable for variable in contents.arrays if variable.name in names]


def _data(contents: Contents, dtype: DType) -> list[Variable]:
    """A bare --cast spares times, durations, and a mask that another array names."""
    data, named = data_variables(contents), dependents(contents)

    def is_spared(variable: Variable) -> bool:
        is_mask = variable.dtype.kind == "b" or bool(variable.native.get("is_mask"))
        is_span = text_attribute(variable, "dtype").startswith("timedelta")  # xarray marks it so.
        return counts_time(variable) or is_span or (is_mask and variable.name in named)

    data = [variable for variable in data if not is_spared(variable)] or data
    if not contents.is_checkpoint:
        return data
    # A checkpoint's integers are positions, counts or quantized weights.
    if floats := [tensor for tensor in data if kind_of(tensor.dtype) == "f"]:
        return floats
    raise UsageError(
        "a bare --cast converts the floats of safetensors, and there are none. To convert other "
        f"tensors, name them, as in --cast '*={dtype}'."
    )


def casted(variable: Variable, dtype: DType, checks: CastChecks) -> Recoded:
    """Return the array as --cast makes it."""
    if (earlier := variable.dtype) == dtype:
        return variable, ()
    if is_small_float(dtype):
        return _as_small_float(variable, dtype)
    result = retyped(variable, dtype)
    if checks is not CastChecks.NONE and earlier.kind in "iuf" and dtype.kind in "iuf":
        result = result.with_attributes(_cast_masks(variable, dtype) | _cast_flags(variable, dtype))
    narrows = earlier.kind in "iuf" and dtype.kind in "bf" and not can_cast(earlier, dtype)
    ranges = _valid_ranges(variable, result) if narrows else ()
    default = packing.undeclared_fill(variable)
    if default and family(dtype) == "numbers":
        # The new dtype has another default, so records that were never written need a mark.
        element = exactly(np.array(default[0]), dtype)
        if element is not None and element.item() == default[0]:
            result = result.with_attributes({"_FillValue": element[()]})
            result = replace(result, fill=element.tobytes())
    may_round = dtype.kind in "fc" and not can_cast(earlier, dtype)
    is_integer = earlier.kind in "iu"
    implied = packing.undeclared_fill(result) if checks is CastChecks.ALL else ()
    new = tuple(marker for marker in (*markers(result), *implied) if marker == marker)
    if checks is CastChecks.NONE or not (new or ranges or (is_integer and dtype.kind in "fc")):
        return result, (Cast(dtype, may_round),)
    old = *markers(variable), *(own for own in default if own in new)
    return result, (CheckedCast(dtype, may_round and not is_integer, old, new, ranges),)


def _as_small_float(variable: Variable, dtype: DType) -> Recoded:
    """No attribute can have such a type, so those that hold values keep their own."""
    if is_packed(variable) or is_unsigned(variable):
        raise Refusal(f"{variable.label} is packed, so a cast to {dtype} needs --unpack before it.")
    earlier, marks = variable.dtype, packing.mask_of(variable).markers
    fill = np.array(np.nan, dtype).tobytes() if marks else retyped(variable, dtype).fill
    may_round = earlier.kind not in "iu" and not can_cast(earlier, dtype)
    step = CheckedCast(dtype, may_round, marks, (), _valid_ranges(variable, variable))
    unmarked = variable.with_attributes(dict.fromkeys((*MARKERS, "actual_range")))
    return unmarked.recoded_as(dtype, fill), (step,)


def _valid_ranges(before: Variable, after: Variable) -> tuple[tuple[Any, Any], ...]:
    """As doubles, the ends are not rounded to the dtype of what they are compared with."""
    ranges = [packing.stored_range(variable) for variable in (before, after)]
    if ranges[0] == (-inf, inf):
        return ()
    return tuple((np.float64(low), np.float64(high)) for low, high in ranges)


def retyped(variable: Variable, dtype: DType) -> Variable:
    """Return the array in another dtype, with the attributes that must share its dtype."""
    if variable.dtype == dtype:
        return variable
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
    return variable.with_attributes(changes).recoded_as(dtype, fill)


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
    if packing.is_of_unpacked(variable, given) and dtype.kind != "f":
        return changes | {key: variable.attributes.get(key) for key in VALID}
    if not given:
        return changes
    low, high = packing.stored_range(variable)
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
        for key, value in packing.range_attributes(variable, *ends).items()
    }


def _cast_flags(variable: Variable, dtype: DType) -> dict[str, Any]:
    changes = {}
    for key in (key for key in FLAGS if numbers(variable, key)):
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
