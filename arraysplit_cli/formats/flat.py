"""Arrays that lie in one run of bytes: .npy, members of .npz, and contiguous HDF5."""

from collections.abc import Iterable, Iterator
from itertools import chain, count
from math import prod
from operator import mul

import numpy as np

from arraysplit_cli.model.box import Box, Shape, grid_points, replaced
from arraysplit_cli.model.elements import (
    copy_elements,
    dense,
    is_dense,
    new_array,
    raw_bytes,
    run_indices,
    view_of,
)
from arraysplit_cli.model.layout import Layout, Values, axes_inward_out, byte_strides, run_length
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import File
from arraysplit_cli.storage.base import Run

_GAP_BYTES = 4096
"""Reading through a gap this small is cheaper than a system call, and the disk reads it anyway."""
_SHORT_ROW_BYTES, _SHORT_RUN = 2**15, 16
"""Parts of such rows, in such runs, take less time to read than Python takes to find each run."""


class SerialArray(Array):
    """A flat array that can only be read, because its bytes may have to be inflated first."""

    def __init__(self, file: File, offset: int, shape: Shape, layout: Layout) -> None:
        self.file, self.offset, self.shape, self.layout = file, offset, shape, layout
        self._strides = byte_strides(shape, layout.order, layout.dtype.itemsize)

    @property
    def _axes(self) -> range:
        return axes_inward_out(len(self.shape), self.layout.order)

    def read(self, box: Box, out: Values) -> None:
        wide = self._without_small_gaps(box)
        if wide == box and is_dense(out, self.layout.order):
            return self.file.read_runs(self._runs(box, raw_bytes(out)))
        for tile in wide.tiles(self._sieve_shape(wide)):
            if not (wanted := tile.meet(box)).is_empty:
                sieve = new_array(tile.shape, out.dtype, self.layout.order)
                self.file.read_runs(self._runs(tile, raw_bytes(sieve)))
                copy_elements(
                    view_of(out, wanted.relative_to(box.start)),
                    view_of(sieve, wanted.relative_to(tile.start)),
                )
        return None

    def read_runs(self, box: Box, axis: int, starts: Values, stops: Values, out: Values) -> None:
        if axis != self._axes[-1]:
            return super().read_runs(box, axis, starts, stops, out)
        stride, row = self._strides[axis], box.with_range(axis, 0, 1)
        starts, lengths = starts.astype(np.int64), (stops - starts).astype(np.int64)
        if out.nbytes == out.shape[axis] * stride and is_dense(out, self.layout.order):
            offsets = self.offset + stride * starts
            return self.file.read_joined(raw_bytes(out), offsets, stride * lengths)
        if self._span(row) > _SHORT_ROW_BYTES or out.shape[axis] > _SHORT_RUN * len(starts):
            return super().read_runs(box, axis, starts, stops, out)
        return self._read_rows(row, axis, run_indices(starts, lengths), out)

    def _read_rows(self, row: Box, axis: int, indices: Values, out: Values) -> None:
        """Read `row` at each index of `axis` in one call, together with any gaps in it."""
        span, whole = self._span(row), Box.of(out.shape)
        strides = replaced(self._strides, axis, span)
        for low in range(0, len(indices), step := self.file.block_bytes // span):
            offsets = self._first(row) + self._strides[axis] * indices[low : low + step]
            sieve = new_array((len(offsets) * span,), np.dtype("u1"))
            self.file.read_joined(sieve, offsets, np.full(len(offsets), span))
            target = view_of(out, whole.with_range(axis, low, low + len(offsets)))
            copy_elements(target, np.ndarray(target.shape, out.dtype, sieve, strides=strides))

    def _span(self, box: Box) -> int:
        """Return the bytes from the first element of a box to the end of its last."""
        lengths = zip(box.shape, self._strides, strict=True)
        return sum((n - 1) * stride for n, stride in lengths) + self.layout.dtype.itemsize

    def _runs(self, box: Box, data: Values) -> Iterator[Run]:
        """Yield each run of `data`, the bytes of `box`, with its place in the file."""
        run = self._run(box.shape)
        buffer, step = data.data, run * self.layout.dtype.itemsize
        for start, offset in zip(count(0, step), self._offsets(box, run)):
            yield buffer[start : start + step], offset

    def _run(self, shape: Shape) -> int:
        return run_length(shape, self.shape, self.layout.order)

    def _first(self, box: Box) -> int:
        """Return where the first element of a box lies in the file."""
        return self.offset + sum(map(mul, box.start, self._strides))

    def _offsets(self, box: Box, run: int) -> Iterable[int]:
        """Return where each run of `run` elements of a box begins, in the order of the file."""
        first, shape = self._first(box), box.shape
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
        shape, room = list(self.shape), self.file.block_bytes // self.layout.dtype.itemsize
        for axis in self._axes:
            if room < box.shape[axis]:
                shape[axis] = max(room, 1)
            room //= box.shape[axis]
        return tuple(shape)


class FlatArray(SerialArray):
    def write(self, box: Box, values: Values) -> None:
        data = raw_bytes(dense(values, self.layout.order))
        # A sparse file holds zeros already.
        if not self.file.is_sparse or data[:256].any() or data.any():
            self.file.write_runs(self._runs(box, data))

    def move(self, box: Box, source: "FlatArray", source_box: Box) -> None:
        shape, size = box.shape, self.layout.dtype.itemsize
        if source.file.is_remote:  # No kernel can copy from there, so all runs are fetched at once.
            data = new_array((prod(shape) * size,), np.dtype("u1"))
            source.file.read_runs(source._runs(source_box, data))
            return self.file.write_runs(self._runs(box, data))
        if (run := min(self._run(shape), source._run(source_box.shape))) == prod(shape):
            target, origin = self._first(box), source._first(source_box)
            return self.file.copy(target, source.file, origin, run * size)
        targets = self._offsets(box, run)
        origins = source._offsets(source_box, run)
        for target, origin in zip(targets, origins, strict=True):
            self.file.copy(target, source.file, origin, run * size)
        return None


def flat_bytes(shape: Shape, layout: Layout) -> int:
    return prod(shape) * layout.dtype.itemsize
