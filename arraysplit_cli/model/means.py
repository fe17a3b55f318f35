"""Weighted means of blocks that overlap, in the dtype of their elements."""

from typing import Any

import numpy as np

from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.masks import Mask, is_marked


class WeightedMean:
    """Missing values are left out, and the mean of equal values is that value, bit for bit."""

    def __init__(self, values: Values, mask: Mask, weighted: Shape) -> None:
        """`values` gets the means, and keeps what it holds where no block lies. Weights vary only
        along the axes on which the shape `weighted` is not 1, and blocks span all the others."""
        self.mask, self.values = mask, values
        self._meant = values.view(mask.meant_dtype)
        wide = sum_dtype(mask.dtype)
        self._sums = -np.zeros(values.shape, wide)  # Only a negative zero adds nothing to one.
        self._totals = np.zeros(weighted, np.finfo(wide).dtype)
        self._differs = None if values.itemsize <= 4 else np.zeros(values.shape, bool)
        """Where sums have no digits to spare, only the elements that have this get their mean."""

    def add(self, place: tuple[slice, ...], block: Values, weights: Values) -> None:
        absent, meant, kept = self.mask.absent(block), block.view(self._meant.dtype), self._meant
        if (has_gaps := absent.any()) and self._totals.shape != kept.shape:
            self._totals = np.broadcast_to(self._totals, kept.shape).copy()
        totals = self._totals[place]
        if self._differs is not None:
            self._differs[place] |= (meant != kept[place]) & (totals > 0) & ~absent
        np.copyto(kept[place], meant, where=~absent | (totals == 0) if has_gaps else True)
        with np.errstate(invalid="ignore"):
            terms = np.multiply(meant, weights, dtype=self._sums.dtype)
            if has_gaps:
                terms[absent], weights = -0.0, weights * ~absent
            self._sums[place] += terms
        totals += weights

    def finish(self) -> None:
        means, dtype = self._sums, self._meant.dtype
        is_due = self._totals > 0 if self._differs is None else self._differs
        with np.errstate(invalid="ignore"):
            means /= self._totals
            rounded = means if dtype.kind in "fc" else np.rint(means)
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
