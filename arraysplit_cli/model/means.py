"""Weighted means of blocks that overlap, in the dtype of their elements."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from arraysplit_cli.model.box import Box, Shape, halved_to
from arraysplit_cli.model.elements import view_of
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.masks import Mask, is_marked
from arraysplit_cli.model.small_floats import kind_of

_CACHED_ELEMENTS = 2**15
_BUFFERED_ELEMENTS = 256
"""NumPy copies shorter rows of a view into a buffer before it adds them, and longer ones not."""


class WeightedMean:
    """Missing values are left out, and the mean of equal values is that value, bit for bit."""

    def __init__(self, values: Values, mask: Mask, weighted: Shape) -> None:
        """`values` gets the means, and keeps what it holds where no block lies. Weights vary only
        along the axes on which the shape `weighted` is not 1, and blocks span all the others."""
        self.mask, self.values = mask, values
        self._meant = values.view(mask.meant_dtype)
        wide = sum_dtype(mask.dtype)
        self._sums = np.full(values.shape, -0.0, wide)  # Only this adds nothing to a -0.
        self._totals = np.zeros(weighted, np.finfo(wide).dtype)
        self._differs = None if values.itemsize <= 4 else np.zeros(values.shape, bool)
        """Where sums have no digits to spare, only the elements that have this get their mean."""

    def add(self, place: tuple[slice, ...], block: Values, weights: Sequence[Values]) -> None:
        """Each axis has a weight for each index, or one for all."""
        absent, meant = self.mask.absent(block), block.view(self._meant.dtype)
        if (has_gaps := absent.any()) and self._totals.shape != self._sums.shape:
            self._totals = np.broadcast_to(self._totals, self._sums.shape).copy()
        kept, sums, totals = self._meant[place], self._sums[place], self._totals[place]
        if self._differs is not None:
            self._differs[place] |= (meant != kept) & (totals > 0) & ~absent
        if has_gaps or self._differs is not None:
            np.copyto(kept, meant, where=~absent | (totals == 0) if has_gaps else True)
        with np.errstate(invalid="ignore"):
            np.setbufsize(_BUFFERED_ELEMENTS)  # It lasts as long as the `errstate`.
            factors = reduce(np.multiply.outer, [own.astype(float) for own in weights])
            totals += factors * ~absent if has_gaps else factors
            factors = np.broadcast_to(factors, block.shape)
            for box in Box.of(block.shape).tiles(halved_to(block.shape, _CACHED_ELEMENTS)):
                terms = view_of(meant, box).astype(sums.dtype)
                terms *= view_of(factors, box)
                if has_gaps:
                    terms[view_of(absent, box)] = -0.0
                np.add(own := view_of(sums, box), terms, out=own)

    def finish(self) -> None:
        means, dtype = self._sums, self._meant.dtype
        is_due = self._totals > 0 if self._differs is None else self._differs
        with np.errstate(invalid="ignore"):
            means /= self._totals
            rounded = means if kind_of(dtype) in "fc" else np.rint(means)
            np.copyto(self._meant, rounded, "unsafe", where=True if is_due.all() else is_due)
        if self.mask.markers:  # A mean of valid values must not read as missing.
            hit = is_marked(self.values, self.mask.markers) & is_due
            self._meant[hit] = _next_to(self._meant[hit], means[hit])


def sum_dtype(dtype: DType) -> DType:
    is_long = dtype.kind in "iu" and dtype.itemsize == 8
    return np.promote_types(dtype, np.longdouble if is_long else np.float64)


def _next_to(values: Values, means: Values) -> Any:
    """Return the neighbours of some values, on the side of the means that were rounded to them."""
    if values.dtype.kind == "f":
        return np.nextafter(values, np.where(means < values, -np.inf, np.inf).astype(values.dtype))
    return np.where(means < values, values - 1, values + 1)
