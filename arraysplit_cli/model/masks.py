"""Which stored numbers are missing, and computing with the others alone."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.model.layout import DType, Values


def is_marked(values: Values, marks: tuple[Any, ...]) -> Values:
    marked = np.zeros(values.shape, bool)
    for mark in marks:
        marked |= values != values if mark != mark else values == values.dtype.type(mark)
    return marked


def is_within(values: Values, ends: tuple[Any, Any]) -> Values:
    return np.asarray((ends[0] <= values) & (values <= ends[1]))


def without_sign(dtype: DType) -> DType:
    return np.dtype(dtype.str.replace("i", "u"))


class Mask(NamedTuple):
    """How the stored numbers of an array are to be read."""

    dtype: DType
    markers: tuple[Any, ...] = ()
    valid: tuple[Any, Any] = (-inf, inf)
    unsigned: bool = False
    """Whether signed integers stand for the unsigned ones of the same bits."""

    @property
    def meant_dtype(self) -> DType:
        return without_sign(self.dtype) if self.unsigned else self.dtype

    @property
    def float_dtype(self) -> DType:
        """These floats hold every number of the array."""
        if self.dtype.kind == "f":
            return self.dtype.newbyteorder("=")
        return np.dtype(np.float64 if self.dtype.itemsize < 8 else np.longdouble)

    @property
    def blank(self) -> Values | None:
        """This element reads as missing."""
        if self.markers or self.dtype.kind == "f":
            return np.array((*self.markers, np.nan)[0], self.dtype)
        limits = np.iinfo(self.meant_dtype)
        ends = np.array([limits.max, limits.min], self.meant_dtype)
        outside = ends[~is_within(ends, self.valid)].view(self.dtype)
        return outside[:1].reshape(()) if len(outside) else None

    def absent(self, values: Values) -> Values:
        absent = np.asarray(values != values)
        if self.markers:
            absent |= is_marked(values, self.markers)
        if self.valid != (-inf, inf):
            absent |= ~is_within(self.meant(values), self.valid)
        return absent

    def meant(self, values: Values) -> Values:
        return values.view(without_sign(values.dtype)) if self.unsigned else values

    def floats(self, values: Values) -> Values:
        """Return the numbers, with NaN for the missing ones."""
        floats = self.meant(values).astype(self.float_dtype)
        floats[self.absent(values)] = np.nan
        return floats

    def stored(self, floats: Values) -> Values | None:
        """Undo `floats`. What does not fit is missing, and with no way to say so this is None."""
        absent = np.isnan(floats)
        if self.dtype.kind != "f":
            floats, limits = np.round(floats), np.iinfo(self.meant_dtype)
            absent = ~is_within(floats, (limits.min, limits.max))
        values = np.where(absent, 0, floats).astype(self.meant_dtype).view(self.dtype)
        if absent.any():
            if (blank := self.blank) is None:
                return None
            values[absent] = blank
        return values
