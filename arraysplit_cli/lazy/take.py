"""Chosen indices of an array, in any order: slices, selections and shuffles."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from arraysplit_cli.lazy import Files, Index, LazyArray
from arraysplit_cli.lazy.rows import Constant
from arraysplit_cli.lazy.transpose import Transposed
from arraysplit_cli.model.box import Shape, replaced
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.model.layout import Values

_INDEX_BYTES = 48
"""Sorting and finding one index takes this much memory."""


class Take(LazyArray):
    below: LazyArray

    def __init__(self, below: LazyArray, maps: Mapping[int, IndexMap]) -> None:
        shape = tuple(len(maps[a]) if a in maps else n for a, n in enumerate(below.shape))
        super().__init__(below, shape, below.dtype)
        self.maps, self.tables = maps, list(maps.values())

    def read(self, files: Files, index: Index, out: Values) -> None:
        maps = self.maps
        self.below.read(
            files, [maps[a].at(i) if a in maps else i for a, i in enumerate(index)], out
        )

    def facts(self) -> Iterator[Any]:
        for axis, map in sorted(self.maps.items()):
            is_range = isinstance(indices := map.indices, range)
            yield ["map", axis, [int(indices[0]), int(indices[-1])] if is_range else map.checksum]

    def memory(self, shape: Shape, nbytes: int) -> int:
        """Each map reads runs into one buffer, and may order them in another."""
        return sum(2 * nbytes + shape[axis] * _INDEX_BYTES for axis in self.maps)

    @property
    def scattered_axis(self) -> int | None:
        return next((axis for axis, map in self.maps.items() if map.spread.is_scattered), None)

    def in_bands(self, length: int) -> tuple[LazyArray, LazyArray]:
        axis = self.scattered_axis
        assert axis is not None
        first, second = self.maps[axis].in_bands(length)
        return (banded := Take(self.below, {**self.maps, axis: first})), Take(
            banded, {axis: second}
        )


def take(array: LazyArray, axis: int, rows: IndexMap) -> LazyArray:
    """A plain range only moves the tiles, so that they can still be copied undecoded."""
    if isinstance(array, Constant):
        return Constant(array, array.values.take(rows.part(0, len(rows)), axis))
    if isinstance(array, Transposed):
        return Transposed(take(array.below, array.axes[axis], rows), array.axes)
    maps = dict(array.maps)
    if isinstance(array, Take):
        array = array.below
    maps[axis] = maps[axis].then(rows) if axis in maps else rows
    if (window := maps[axis].window) is not None:
        del maps[axis]
        spans, shape = list(array.tiling.spans), replaced(array.shape, axis, len(window))
        spans[axis] = spans[axis].within(window)
        tiling = replace(array.tiling, spans=tuple(spans))
        array = array.with_tiles(tiling=tiling, shape=shape).but(shape=shape)
    return Take(array, maps) if maps else array
