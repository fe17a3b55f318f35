"""The numbers that go into a format with no attributes, and the way back from them.

Packed values are unpacked and missing floats become NaN. A join undoes both bit for bit: an array
with several missing values gives each a NaN of its own payload.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.cf.coordinates import is_coordinate
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.cast import recoded
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.casting import unfit_at
from arraysplit_cli.model.contents import Packed, Variable
from arraysplit_cli.model.elements import dtype_to_json
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.masks import is_marked

_PAYLOAD = 0x150
"""The payloads follow this number, which fits the NaN of every float."""


class _Unpack(NamedTuple):
    dtype: DType
    stored: DType
    is_unsigned: bool
    scale: float
    offset: float
    markers: tuple[Any, ...]
    """Each becomes a NaN. None stands for the plain NaN that a stored float may hold."""

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def counted(self) -> DType:
        """The stored numbers count as this dtype."""
        return np.dtype(self.stored.str.replace("i", "u") if self.is_unsigned else self.stored)

    @property
    def is_reversible(self) -> bool:
        if self.stored.kind == "f" or self.dtype.kind != "f":
            return not self.is_scaled
        largest = 256**self.stored.itemsize * abs(self.scale) + abs(self.offset)
        return bool(largest * np.finfo(self.dtype).eps < 0.45 * abs(self.scale))

    def apply(self, values: Values, out: Values) -> None:
        values = values.astype(self.stored, copy=False)
        with np.errstate(all="ignore"):
            out[...] = values.view(self.counted)
            if self.is_scaled:
                out *= self.dtype.type(self.scale)
                out += self.dtype.type(self.offset)
        for number, marker in enumerate(self.markers):
            found = _is_nan(values, 0) if marker is None else values == self.stored.type(marker)
            np.copyto(out, _nan(self.dtype, number), where=found)

    def facts(self) -> Any:
        return ["unpack reversibly", dtype_to_json(self.dtype), *self[2:]]


class _Pack(NamedTuple):
    """The parts may have been edited, so a value is rounded, and refused if it does not fit."""

    inverse: _Unpack

    @property
    def dtype(self) -> DType:
        return self.inverse.stored

    def apply(self, values: Values, out: Values) -> None:
        step, numbers = self.inverse, values
        with np.errstate(all="ignore"):
            if step.is_scaled or (values.dtype.kind == "f" and out.dtype.kind != "f"):
                numbers = np.rint((values.astype("f8") - step.offset) / step.scale)
            out.view(step.counted)[...] = numbers
        if values.dtype.kind == "f" and out.dtype.kind != "f":
            absent = np.isnan(values) if step.markers else np.zeros(values.shape, bool)
            unfit = (out.view(step.counted) != numbers) | is_marked(out, step.markers)
            if (unfit := unfit & ~absent).any():
                why = "which its source's packing cannot hold. To keep it, give --unpack"
                raise unfit_at(values, unfit, why)
            np.copyto(out, out.dtype.type((*step.markers, 0)[0]), where=absent)
        for number, marker in enumerate(step.markers):
            element = _nan(out.dtype, 0) if marker is None else out.dtype.type(marker)
            np.copyto(out, element, where=_is_nan(values, number))

    def facts(self) -> Any:
        return ["pack", self.inverse.facts()]


def _bits(values: Values) -> Values:
    return values.view(values.dtype.str.replace("f", "u"))


def _nan(dtype: DType, number: int) -> Values:
    nan = np.array(np.nan, dtype)
    _bits(nan)[...] |= number and _PAYLOAD + number
    return nan


def _is_nan(values: Values, number: int) -> Values:
    return np.asarray(_bits(values) == _bits(_nan(values.dtype, number)))


def _unpacked(variable: Variable) -> tuple[Variable, _Unpack] | None:
    stored = variable.dtype
    if stored.kind not in "iuf" or stored.itemsize > 8:
        return None
    markers = [m if m == m else None for m in packing.markers(variable)]
    markers.sort(key=lambda marker: marker is not None)  # A NaN that is a marker stays as it is.
    markers = list(dict.fromkeys([*markers, None] if stored.kind == "f" else markers))
    if not (packing.is_packed(variable) or packing.is_unsigned(variable)):
        if stored.kind != "f" or not markers[1:] or is_coordinate(variable):
            return None
        nan = _nan(stored, 0)
        plain = variable.with_attributes({"_FillValue": nan[()], "missing_value": None})
        return replace(plain, fill=nan.tobytes()), _Unpack(stored, stored, False, 1, 0, (*markers,))
    scale, offset = packing.factors(variable)

    def with_step(source: Variable) -> tuple[Variable, _Unpack]:
        plain = packing.unpacked(source)[0]
        masked = tuple(markers) if plain.dtype.kind == "f" else ()
        unsigned = packing.is_unsigned(variable)
        return plain, _Unpack(plain.dtype, stored, unsigned, scale, offset, masked)

    plain, step = with_step(variable)
    if step.is_reversible or stored.kind == "f":
        return plain, step
    # In a float of the attributes' own width, neighbouring integers would become one number.
    return with_step(variable.with_attributes({"scale_factor": np.float64(scale)}))


def unpacked(dataset: Dataset) -> Dataset:
    changed = {}
    for variable in dataset.contents.arrays:
        if not variable.packed and (found := _unpacked(variable)):
            plain, step = found
            packed = Packed(variable.dtype, variable.attributes, variable.fill)
            changed[variable.name] = replace(plain, packed=packed), (step,)
    return recoded(dataset, changed) if changed else dataset


def as_packed(variable: Variable) -> Variable:
    if variable.packed is None:
        return variable
    dtype, attributes, fill = variable.packed
    return replace(variable, attributes=attributes, fill=fill, packed=None).with_dtype(dtype)


def _step_that_made(variable: Variable) -> _Unpack:
    found = _unpacked(as_packed(variable))
    if found is None:
        raise Refusal(f"the manifest's record of how {variable.label} was packed is damaged.")
    return found[1]


def packed_again(dataset: Dataset) -> Dataset:
    packed = (variable for variable in dataset.contents.arrays if variable.packed)
    return recoded(dataset, {v.name: (as_packed(v), (_Pack(_step_that_made(v)),)) for v in packed})


def check_reversible(dataset: Dataset) -> None:
    for variable in dataset.contents.arrays:
        if variable.packed and not _step_that_made(variable).is_reversible:
            raise Refusal(
                f"unpacking {variable.label} rounds it, so a join could not give it back. Give "
                "--unpack for the numbers that it stands for, or --no-unpack for the stored ones."
            )
