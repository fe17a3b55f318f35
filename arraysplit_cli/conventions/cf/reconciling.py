"""Giving the inputs of a join one dtype and one missing value, where that changes no number."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.cf.casts import retyped
from arraysplit_cli.conventions.cf.packing import MARKERS, Recoded
from arraysplit_cli.model.casting import exactly, unfit_at
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.elements import TEXT, is_text
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.masks import Mask, is_marked, is_within


class Refill(NamedTuple):
    """It gives one input of a join the missing value and the valid range of the whole."""

    old: Mask
    new: Mask
    may_mask: bool
    """Whether a value that only the input's own range marks as invalid may become missing."""

    @property
    def dtype(self) -> DType:
        return self.new.dtype

    def apply(self, values: Values, out: Values) -> None:
        old, new = self.old, self.new
        absent, out[...] = is_marked(values, old.markers), values
        if old.valid != new.valid:
            meant = new.meant(values)
            invalid = ~is_within(meant, old.valid) & is_within(meant, new.valid) & ~absent
            has_mark = new.markers or self.dtype.kind == "f"
            if invalid.any() and not (self.may_mask and has_mark):
                why = "which its own valid_range, valid_min or valid_max masks, and that of the "
                why += "joined inputs would not. Store such values as missing with --unpack"
                raise unfit_at(values, invalid, why if has_mark else f"{why} --cast float64")
            absent |= invalid
        if (taken := is_marked(values, new.markers) & ~absent & (values == values)).any():
            why = "which is the _FillValue of another input. List this input first, and give "
            why += "--by-coords if they have a coordinate, or else join fewer"
            raise unfit_at(values, taken, why)
        if absent.any() and new != old:
            np.copyto(out, self.dtype.type((*new.markers, np.nan)[0]), where=absent)

    def facts(self) -> Any:
        ranges = [list(map(float, mask.valid)) for mask in (self.old, self.new)]
        return ["refill", self.old.markers, self.new.markers, ranges, self.may_mask]


def widened(variables: Sequence[Variable], unpacks: bool, swaps: bool) -> list[Variable]:
    """Give text the widest width. Unpacked floats widen too, and with `swaps` byte orders agree."""
    dtypes = [variable.dtype for variable in variables]
    first, kinds = dtypes[0], {dtype.kind for dtype in dtypes}
    if kinds in ({"S"}, {"U"}) or (unpacks and kinds == {"f"}):
        common = max(dtypes, key=lambda dtype: dtype.itemsize)
    elif kinds == {"U", "O"} and all(own.kind == "U" or is_text(own) for own in dtypes):
        # xarray stores text with a fixed width in Zarr, and with none in netCDF.
        return [
            v if is_text(v.dtype) else replace(v, fill=None).with_dtype(TEXT) for v in variables
        ]
    elif swaps and len({dtype.newbyteorder("<") for dtype in dtypes}) == 1:
        common = first
    else:
        return list(variables)

    def widen(variable: Variable) -> Variable:
        if common.kind not in "SU":
            return retyped(variable, common)
        fill = variable.fill and variable.fill.ljust(common.itemsize, b"\0")
        return replace(variable, fill=fill).with_dtype(common)

    return [v if v.dtype == common else widen(v) for v in variables]


def with_one_mask(variables: Sequence[Variable], refills: bool) -> list[Recoded]:
    """Give all the widest valid range, and with `refills` the first missing value that there is."""
    first = variables[0]
    if first.dtype.kind not in "iuf" or any(v.dtype != first.dtype for v in variables):
        return [(variable, ()) for variable in variables]
    ranges, unsigned = list(map(packing.valid_range, variables)), packing.is_unsigned(first)

    def mask(markers: tuple[Any, ...], ends: tuple[Any, Any]) -> Mask:
        low, high = sorted(packing.stored_end(first, end) for end in ends)
        return Mask(first.dtype, markers, (low, high), unsigned)

    by_value = partial(packing.stored_end, first) if unsigned else float
    valid = min((r[0] for r in ranges), key=by_value), max((r[1] for r in ranges), key=by_value)
    marked = next((v for v in variables if packing.markers(v)), first)
    typed = {key: _as_elements(marked, key) for key in MARKERS}
    recoded: list[Recoded] = []
    for variable, own in zip(variables, ranges, strict=True):
        changes = {} if len(set(ranges)) == 1 else packing.range_attributes(first, *valid)
        old = new = packing.markers(variable)
        if refills:
            changes |= typed
            variable, new = replace(variable, fill=marked.fill), packing.markers(marked)
        is_same = own == valid and repr(old) == repr(new)
        steps = () if is_same else (Refill(mask(old, own), mask(new, valid), refills),)
        recoded.append((variable.with_attributes(changes), steps))
    return recoded


def _as_elements(variable: Variable, key: str) -> Any:
    """Readers compare a mark with the elements as it stands, so it must have their dtype."""
    value, dtype = variable.attributes.get(key), variable.dtype.newbyteorder("=")
    if not packing.numbers(variable, key) or np.asarray(value).dtype == dtype:
        return value
    typed = exactly(np.asarray(value), dtype)
    return value if typed is None else typed[()]
