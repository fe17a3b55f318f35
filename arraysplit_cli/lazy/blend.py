"""Tiles that overlap, as their weighted mean."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np

from arraysplit_cli.lazy import Files, Index
from arraysplit_cli.lazy.stored import Stored
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.casting import UnfitElement
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.masks import Mask
from arraysplit_cli.model.means import WeightedMean, sum_dtype
from arraysplit_cli.model.tiling import Spans
from arraysplit_cli.model.transforms import Transform, transform

_WEIGHT = 2.0**-40
"""Weights are whole multiples of this, so that sums of integers are exact and none overflows."""


class Blend(Stored):
    """It takes the place of the stored tiles, so that what lies above it sees only the means."""

    def __init__(
        self, tiles: Stored, transforms: Sequence[Transform], mask: Mask, fades: bool, trim: int
    ) -> None:
        """Each file's values go through its transform first, and `mask` is of the results. A tile
        has no say within `trim` of an edge that lies inside its neighbour, except in its core."""
        super().__init__(tiles.shape, mask.dtype, tiles.tiling, tiles.number)
        self.transforms, self.mask, self.fades, self.trim = transforms, mask, fades, trim
        self.fill, self.is_plain = tiles.fill, False
        self._margins = [_margins(spans, trim) for spans in tiles.tiling.spans]

    def read(
        self, files: Files, index: Index, out: Values, transforms: Sequence[Transform] = ()
    ) -> None:
        rising = [own if isinstance(own, range) else np.unique(own) for own in index]
        is_direct = not transforms and out.dtype == self.mask.dtype
        is_direct &= all(isinstance(own, range) for own in index)
        means = out if is_direct else np.zeros(tuple(map(len, rising)), self.mask.dtype)
        is_held = self._blend(files, rising, means)
        for axis, own in enumerate(index):
            if not isinstance(own, range):
                places = np.searchsorted(rising[axis], own)
                means, is_held = means.take(places, axis), is_held.take(places, axis, mode="clip")
        try:
            if not is_direct:
                transform(transforms[0] if transforms else (), means, out)
        except UnfitElement as error:
            position = tuple(int(own[i]) for own, i in zip(index, error.position, strict=True))
            named = UnfitElement(f"the blended element {position} {error}")
            named.position = position
            raise named from None
        if not is_held.all():
            np.copyto(out, 0 if self.fill is None else self.fill, "unsafe", where=~is_held)

    def _blend(self, files: Files, rising: Index, out: Values) -> Values:
        """Return where some file has the values. That is of the length 1 on axes with no cuts."""
        tiling = self.tiling
        each = zip(tiling.spans, out.shape, strict=True)
        is_held = np.zeros([n if len(spans) > 1 else 1 for spans, n in each], bool)
        mean = WeightedMean(out, self.mask, is_held.shape)
        for shares in product(*map(self._shares, range(len(rising)), rising)):
            numbers, local, place, weights = zip(*shares, strict=True)
            if files.find(self.number, (piece := tiling.piece(numbers, tiling.copies[0])).file):
                block = np.empty(tuple(map(len, local)), self.mask.dtype)
                steps = self.transforms[piece.file] if self.transforms else ()
                self.read_tile(files, piece, local, block, steps)
                mean.add(place, block, [weights[0] * _WEIGHT, *weights[1:]])
                is_held[place] = True
        mean.finish()
        return is_held

    def _shares(
        self, axis: int, rising: range | Values
    ) -> Iterator[tuple[int, range | Values, slice, Values]]:
        """Yield each tile that has some of the indices, with those as it counts, their places and
        their weights. A weight that fades is the distance from the nearest inner edge."""
        spans, is_run = self.tiling.spans[axis], isinstance(rising, range)
        indices = np.arange(rising[0], rising[-1] + 1) if is_run else np.asarray(rising, np.int64)
        for i in spans.holding(int(indices[0]), int(indices[-1]) + 1):
            start, (before, after) = spans.starts[i], self._margins[axis][i]
            low, high = start + (before or 0), spans.stops[i] - (after or 0)
            if len(held := indices[(place := slice(*indices.searchsorted([low, high])))]):
                sides = (held - low + 1, before), (high - held, after)
                ramps = [ramp for ramp, margin in sides if margin is not None]
                weights = reduce(np.minimum, ramps) if ramps and self.fades else np.ones(1)
                run = range(held[0] - start, held[-1] - start + 1)
                yield i, run if is_run else held - start, place, weights

    def facts(self) -> Iterator[Any]:
        yield ["blend", self.fades, self.trim, ascii(self.mask[1:])]
        yield from (["transform", *(step.facts() for step in steps)] for steps in self.transforms)

    def memory(self, shape: Shape, nbytes: int) -> int:
        """Sums and weights are held of the box and of one tile, with masks and indices."""
        each = 4 * sum_dtype(self.mask.dtype).itemsize + 2 * self.mask.dtype.itemsize + 4
        return prod(shape) * each + 40 * sum(shape)


def _margins(spans: Spans, trim: int) -> list[tuple[int | None, int | None]]:
    """Return what each tile loses on its two sides, with None where no neighbour overlaps it."""
    befores, afters = list[int | None]([None]), list[int | None]()
    for start, edge, stop in zip(spans.starts[1:], spans.edges[1:], spans.stops, strict=False):
        befores.append(min(trim, edge - start) if start < stop else None)
        afters.append(min(trim, stop - edge) if start < stop else None)
    return list(zip(befores, [*afters, None], strict=True))
