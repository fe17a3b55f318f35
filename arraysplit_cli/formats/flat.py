"""Arrays that lie in one run of bytes: .npy, members of .npz, and contiguous HDF5."""

from collections.abc import Iterable, Iterator
from itertools import chain, count
from math import prod
from operator import mul

import numpy as np

from arraysplit_cli.formats.base import Array
from arraysplit_cli.model.box import Box, Shape, grid_points
from arraysplit_cli.model.elements import (
    copy_elements,
    dense,
    is_dense,
    new_array,
    raw_bytes,
    view_of,
)
from arraysplit_cli.model.layout import Layout, Values, axes_inward_out, run_length
from arraysplit_cli.storage import File
from arraysplit_cli.storage.base import Run

_GAP_BYTES = 4096
"""Reading through a gap this small is cheaper than a system call, and the disk reads it anyway."""


class SerialArray(Array):
    """A flat array that can only be read, because its bytes may have to be inflated first."""

    def __init__(self, data: File, offset: int, shape: Shape, layout: Layout) -> None:
        self.data, self.offset, self.shape, self.layout = data, offset, shape, layout
        self._axes = axes_inward_out(len(shape), layout.order)
        self._strides = [0] * len(shape)
        stride = layout.dtype.itemsize
        for axis in self._axes:
            self._strides[axis], stride = stride, stride * shape[axis]

    def read(self, box: Box, out: Values) -> None:
        wide = self._without_small_gaps(box)
        if wide == box and is_dense(out, self.layout.order):
            return self.data.read_runs(self._runs(box, raw_bytes(out)))
        for tile in wide.tiles(self._sieve_shape(wide)):
            if not (wanted := tile.meet(box)).is_empty:
                sieve = new_array(tile.shape, out.dtype, self.layout.order)
                self.data.read_runs(self._runs(tile, raw_bytes(sieve)))
                copy_elements(
                    view_of(out, wanted.relative_to(box.start)),
                    view_of(sieve, wanted.relative_to(tile.start)),
                )
        return None

    def read_runs(self, box: Box, axis: int, runs: Iterable[tuple[int, int]], out: Values) -> None:
        stride, is_outermost = self._strides[axis], axis == self._axes[-1]
        has_whole_rows = is_outermost and out.nbytes == out.shape[axis] * stride
        if not (has_whole_rows and is_dense(out, self.layout.order)):
            return super().read_runs(box, axis, runs, out)
        buffer, done = raw_bytes(out).data, 0
        return self.data.read_runs(
            (buffer[done : (done := done + (stop - start) * stride)], self.offset + start * stride)
            for start, stop in runs
        )

    def _runs(self, box: Box, data: Values) -> Iterator[Run]:
        """Yield each run of `data`, the bytes of `box`, with its place in the file."""
        run = self._run(shape := box.shape)
        buffer, step = data.data, run * self.layout.dtype.itemsize
        for start, offset in zip(count(0, step), self._offsets(box.start, shape, run)):
            yield buffer[start : start + step], offset

    def _run(self, shape: Shape) -> int:
        return run_length(shape, self.shape, self.layout.order)

    def _offsets(self, start: Shape, shape: Shape, run: int) -> Iterable[int]:
        """Return where each run of `run` elements of a box begins, in the order of the file."""
        first = self.offset + sum(map(mul, start, self._strides))
        if prod(shape) == run:
            return (first,)
        steps, covered = [], 1
        for axis in self._axes:
            if (covered := covered * shape[axis]) > run and shape[axis] > 1:
                steps.append(range(0, shape[axis] * self._strides[axis], self._strides[axis]))
        inner, *outer = steps
        rows = (first + sum(point) for point in grid_points(outer[::-1]))
        return chain.from_iterable(range(row, row + inner.stop, inner.step) for row in rows)

    def _without_small_gaps(self, box: Box) -> Box:
        if self._run(shape := box.shape) == prod(shape):
            return box
        gap = 0
        for axis in self._axes[:-1]:
            gap += (self.shape[axis] - shape[axis]) * self._strides[axis]
            if gap > _GAP_BYTES:
                break
            box = box.with_range(axis, 0, self.shape[axis])
        return box

    def _sieve_shape(self, box: Box) -> Shape:
        shape, room = list(self.shape), self.data.block_bytes // self.layout.dtype.itemsize
        for axis in self._axes:
            if room < box.shape[axis]:
                shape[axis] = max(room, 1)
            room //= box.shape[axis]
        return tuple(shape)


class FlatArray(SerialArray):
    def __init__(self, file: File, offset: int, shape: Shape, layout: Layout) -> None:
        super().__init__(file, offset, shape, layout)
        self.file = file

    def write(self, box: Box, values: Values) -> None:
        data = raw_bytes(dense(values, self.layout.order))
        # A sparse file holds zeros already.
        if not self.file.is_sparse or data[:256].any() or data.any():
            self.file.write_runs(self._runs(box, data))

    def move(self, box: Box, source: "FlatArray", source_box: Box) -> None:
        shape, their_shape = box.shape, source_box.shape
        run, size = min(self._run(shape), source._run(their_shape)), self.layout.dtype.itemsize
        if source.file.is_remote:  # No kernel can copy from there, so all runs are fetched at once.
            data = new_array((prod(shape) * size,), np.dtype("u1"))
            source.file.read_runs(source._runs(source_box, data))
            return self.file.write_runs(self._runs(box, data))
        targets = self._offsets(box.start, shape, run)
        origins = source._offsets(source_box.start, their_shape, run)
        for target, origin in zip(targets, origins, strict=True):
            self.file.copy(target, source.file, origin, run * size)
        return None


def flat_bytes(shape: Shape, layout: Layout) -> int:
    return prod(shape) * layout.dtype.itemsize
