"""What lies beyond the canvas: the rules of `numpy.pad`."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.masks import Mask
from arraysplit_cli.model.small_floats import is_small_float

FOLDING_MODES = ("edge", "wrap", "reflect", "symmetric")
STATISTIC_MODES = ("minimum", "maximum", "mean", "median")
Pair = tuple[int, int]


class Boundary(NamedTuple):
    """A pad of one array. Every tuple has a (before, after) pair for each axis."""

    mode: str
    """This is a mode of `numpy.pad`, or `continue`, which extends a coordinate."""
    widths: tuple[Pair, ...]
    values: tuple[tuple[Values, Values], ...] = ()
    """These are the constants, the ends of the ramps, or the pads of an uneven coordinate."""
    stat_lengths: tuple[Pair, ...] = ()
    odd: bool = False
    mask: Mask | None = None
    """A pad that computes leaves out the values that this marks as missing."""

    def median_bytes(self, dtype: DType) -> int:
        """A median takes so much for each element of a line, with the flags that find NaNs."""
        widened = 4 * is_small_float(dtype)
        return dtype.itemsize + (self.mask.float_dtype.itemsize + 4 if self.mask else 1 + widened)

    @property
    def folds(self) -> bool:
        """Whether every padded element is a copy of one inside."""
        return self.mode in FOLDING_MODES and not self.odd


@dataclass(frozen=True, eq=False, repr=False)
class Fold:
    """The canvas indices `start:stop` of one axis, folded back into `0:length`.

    Only `ranges` of the source are read, and laid end to end in a block. `positions` says where
    in that block each index finds its element.
    """

    mode: str
    length: int
    start: int
    stop: int

    @property
    def period(self) -> int:
        if self.mode == "wrap":
            return self.length
        return 2 * self.length if self.mode == "symmetric" else max(2 * self.length - 2, 1)

    def folded(self, indices: Values) -> Values:
        """For length 3, -2:5 folds to 2 1 0 1 2 1 0 (reflect) or 1 0 0 1 2 2 1 (symmetric)."""
        if self.mode == "edge":
            return np.asarray(np.clip(indices, 0, self.length - 1))
        phase = indices % self.period
        mirror = self.period - (self.mode == "symmetric")
        return np.where(phase < self.length, phase, mirror - phase)

    @cached_property
    def ranges(self) -> tuple[Pair, ...]:
        """One range of the source is needed, or two where a wrap passes the seam."""
        start, stop, length = self.start, self.stop, self.length
        if start >= 0 and stop <= length:
            return ((start, stop),)
        if self.mode != "edge" and stop - start >= self.period:
            return ((0, length),)
        first, last = self.folded(np.array([start, stop - 1])).tolist()
        if self.mode == "wrap" and last < first:
            return ((0, last + 1), (first, length))
        reached = [first, last]
        if self.mode in ("reflect", "symmetric"):
            reached += [
                end for end in (0, length - 1) if (end - start) % self.period < stop - start
            ]
        return ((min(reached), max(reached) + 1),)

    def positions(self, start: int, stop: int) -> Values:
        """Return the places in the block of the canvas indices `start:stop`."""
        folded = self.folded(np.arange(start, stop, dtype=np.int64))
        if len(self.ranges) == 1:
            return folded - self.ranges[0][0]
        (_, head), (tail, _) = self.ranges
        return np.where(folded < head, folded, folded - tail + head)


def reflections(mode: str, length: int, widths: Pair) -> list[tuple[int, int, int]]:
    """Return the steps in which NumPy reflects a wide pad, as (edge, start, stop): `start:stop` is
    filled by reflecting about the element at `edge`. Odd reflection rounds after each."""
    steps: list[tuple[int, int, int]] = []
    low, high, end = 0, length, length + widths[1]
    period = length - (mode == "reflect")
    while length > 1 and (low > -widths[0] or high < end):
        reach = (high - low - (mode == "reflect")) // period * period
        steps.append((low, max(low - reach, -widths[0]), low))
        steps.append((high - 1, high, min(high + reach, end)))
        low, high = steps[-2][1], steps[-1][2]
    return [step for step in steps if step[1] < step[2]]
