"""Chosen indices of an array, in any order: slices, selections and shuffles."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from arraysplit_cli.lazy import Files, Index, LazyArray
from arraysplit_cli.lazy.rows import Constant
from arraysplit_cli.lazy.transpose import Transposed
from arraysplit_cli.model.box import Shape, replaced
from arraysplit_cli.model.index_map import BLOCK, IndexMap
from arraysplit_cli.model.layout import Layout, Values
from arraysplit_cli.model.tiling import Spans

_INDEX_BYTES = 48
"""Sorting and finding one index takes this much memory."""
_MOST_RUNS = 4096
"""Indices that lie in more runs than this are gathered, and not made into tiles."""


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


def runs_of(indices: Values) -> list[range] | None:
    """Return the runs of neighbours in some indices, unless they are too many to be tiles."""
    bounds = np.flatnonzero(np.diff(indices, prepend=-2, append=-2) != 1)
    if len(bounds) > _MOST_RUNS:
        return None
    return [range(int(indices[a]), int(indices[b - 1]) + 1) for a, b in pairwise(bounds)]


def in_runs(array: LazyArray, axis: int, runs: Sequence[range]) -> LazyArray:
    """Return these runs of an array whose tiles lie along that axis alone. Each piece of a run
    becomes a tile of its own, which is read from the file that has it."""
    tiling, old = array.tiling, array.tiling.spans[axis]
    edges, starts, stops, files = [0], list[int](), list[int](), list[int]()
    for run in runs:
        shift = edges[-1] - run.start
        for tile in old.owning(run.start, run.stop):
            edges.append(min(old.edges[tile + 1], run.stop) + shift)
            starts.append(old.starts[tile] + shift)
            stops.append(old.stops[tile] + shift)
            file = tile * tiling.strides[axis] + tiling.copies[0]
            files.append(tiling.substitutes.get(file, file))
    tiling = replace(
        tiling,
        spans=(*tiling.spans[:axis], Spans(edges, starts, stops), *tiling.spans[axis + 1 :]),
        strides=replaced((0,) * len(array.shape), axis, 1),
        copies=(0,),
        substitutes=dict(enumerate(files)),
    )
    shape = replaced(array.shape, axis, edges[-1])
    return array.with_tiles(tiling=tiling, shape=shape).but(shape=shape)


def with_movable_chunks(array: LazyArray, output: Layout) -> LazyArray:
    """Where each chosen index has its own chunks, as a month's maps often do, those can move to the
    output undecoded."""
    if not (isinstance(array, Take) and array.below.is_plain and len(array.maps) == 1):
        return array
    ((axis, rows),), tiling = array.maps.items(), array.tiling
    forms = {(own.encoding, own.chunk) for own in (output, *tiling.distinct_layouts)}
    if len(forms) > 1 or output.encoding is None or not output.chunk or output.chunk[axis] > 1:
        return array
    is_grid = any(len(spans) > 1 for other, spans in enumerate(tiling.spans) if other != axis)
    if is_grid or len(rows) > BLOCK or not rows.ascends:
        return array
    runs = runs_of(rows.part(0, len(rows)).astype(np.int64))
    return array if runs is None else in_runs(array.below, axis, runs)
