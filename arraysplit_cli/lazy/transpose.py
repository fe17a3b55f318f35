"""An array with its axes in another order."""

from collections.abc import Iterator
from math import prod
from typing import Any, Self

import numpy as np

from arraysplit_cli.lazy import Files, Index, LazyArray
from arraysplit_cli.lazy.rows import Constant
from arraysplit_cli.model.box import Box, Shape, halved_to, inverse, permuted
from arraysplit_cli.model.elements import copy_elements, new_array, opaque, view_of
from arraysplit_cli.model.layout import Values

_TILE_BYTES = 2**18
"""A tile of this size stays in the cache while it is gone through across its rows."""
_LINE_BYTES, _SHORT_AXIS = 64, 8


class Transposed(LazyArray):
    """It lies on top, and shows the planner the tiles and the maps below it in its own order."""

    below: LazyArray

    def __init__(self, below: LazyArray, axes: Shape) -> None:
        super().__init__(below, permuted(below.shape, axes), below.dtype)
        self.axes, self.tiling = axes, below.tiling.transposed(axes)
        self.maps = {axes.index(axis): map for axis, map in below.maps.items()}

    def read(self, files: Files, index: Index, out: Values) -> None:
        back = inverse(self.axes)
        values = new_array(permuted(out.shape, back), out.dtype, self.below.tiling.layouts[0].order)
        self.below.read(files, permuted(index, back), values)
        _copy_across(out, values.transpose(self.axes))

    def facts(self) -> Iterator[Any]:
        yield ["transpose", self.axes]

    def memory(self, shape: Shape, nbytes: int) -> int:
        return nbytes

    @property
    def scattered_axis(self) -> int | None:
        return None if (axis := self.below.scattered_axis) is None else self.axes.index(axis)

    def in_bands(self, length: int) -> tuple[LazyArray, LazyArray]:
        first, second = self.below.in_bands(length)
        banded = Transposed(first, self.axes)
        maps = {self.axes.index(axis): map for axis, map in second.maps.items()}
        return banded, second.but(below=banded, shape=self.shape, tiling=banded.tiling, maps=maps)

    def with_tiles(self, **changes: Any) -> Self:
        return super().with_tiles(**changes).but(tiling=self.tiling)


def transposed(array: LazyArray, axes: Shape) -> LazyArray:
    """Two transpositions that undo each other leave the tiles to be copied undecoded."""
    if isinstance(array, Constant):
        return Constant(array, array.values.transpose(axes))
    if isinstance(array, Transposed):
        axes, array = permuted(array.axes, axes), array.below
    return array if list(axes) == sorted(axes) else Transposed(array, axes)


def _copy_across(target: Values, source: Values) -> None:
    """NumPy walks along the target's rows, which is slow if they are short or cross long ones."""
    target, source = opaque(target).squeeze(), opaque(source).squeeze()
    if target.ndim < 2 or not target.size or target.dtype.hasobject:
        return copy_elements(target, source)
    ours, theirs = (int(np.argmin(each.strides)) for each in (target, source))
    is_short, most = target.shape[ours] <= _SHORT_AXIS, _TILE_BYTES // target.itemsize
    if ours == theirs or (source.strides[ours] <= _LINE_BYTES and not is_short):
        return copy_elements(target, source)
    target, source = (np.moveaxis(each, (ours, theirs), (-2, -1)) for each in (target, source))
    plane = halved_to(target.shape[-2:], most)
    tile: Shape = plane
    for length in reversed(target.shape[:-2]):
        tile = (min(length, max(most // prod(tile), 1)), *tile)
    # Rows that lie a power of two apart would all compete for one place in the cache.
    spaced = np.empty((*tile[:-1], plane[1] | 1), target.dtype)
    for box in Box.of(target.shape).tiles(tile):
        out, values = view_of(target, box), view_of(source, box)
        if is_short:
            for row in range(box.shape[-2]):
                out[..., row, :] = values[..., row, :]
        elif plane[1] <= _SHORT_AXIS:
            out[...] = values
        else:
            (near := view_of(spaced, Box.of(box.shape)))[...] = values
            out[...] = near
    return None
