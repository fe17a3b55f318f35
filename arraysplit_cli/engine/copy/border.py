"""The pads that are not copies of the array: a virtual source around the canvas.

As in `numpy.pad`, axes are padded in order and each sees the pads before it. So a box beyond one
axis is computed from boxes that are inside on that axis and on all later ones. Arithmetic is done
in blocks that depend on the array alone, so no result depends on slabs or workers.
"""

import tempfile
import threading
from collections.abc import Callable
from math import prod

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.box import Box, Shape, cell, halved_to, replaced
from arraysplit_cli.model.elements import copy_elements, from_bytes, new_array, raw_bytes, view_of
from arraysplit_cli.model.layout import DType, Values, axes_inward_out
from arraysplit_cli.model.small_floats import for_arithmetic
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.boundary import STATISTIC_MODES, Fold, reflections

_BLOCK_ELEMENTS = 2**18
_MEDIAN_BYTES = 12 * 2**20
_SPOOL_BYTES = 2**20


class Border:
    def __init__(
        self, plan: Plan, read: Callable[[Box, Values], None], scratch: str | None
    ) -> None:
        assert plan.boundary is not None
        self.plan, self.boundary, self._read_into = plan, plan.boundary, read
        self.dtype, self.mask = plan.dtype.newbyteorder("="), plan.boundary.mask
        # A statistic is as large as a face of the array, and serves every slab of its pad.
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=scratch)  # noqa: SIM115
        self._spool_lock = threading.Lock()
        self._offsets: dict[tuple[int, Box], int] = {}
        self._locks: dict[tuple[int, Box], threading.Lock] = {}

    def close(self) -> None:
        self._spool.close()

    def fill(self, axis: int, box: Box, out: Values) -> None:
        """`box` lies beyond one end of `axis`, and inside on all later axes."""
        mode, after = self.boundary.mode, box.start[axis] >= 0
        if mode == "constant":
            return copy_elements(out, self.boundary.values[axis][after])
        if mode == "continue" and self.boundary.values:
            start = -self.plan.shape[0] if after else self.boundary.widths[0][0]
            listed = box.with_range(0, box.start[0] + start, box.stop[0] + start)
            return copy_elements(out, view_of(self.boundary.values[0][after], listed))
        if mode in STATISTIC_MODES:
            return self._fill_statistic(axis, after, box, out)
        compute = {"linear_ramp": self._ramp, "continue": self._continuation}.get(mode, self._odd)
        for local in Box.of(box.shape).tiles(halved_to(box.shape, _BLOCK_ELEMENTS // 2)):
            with np.errstate(all="ignore"):
                view_of(out, local)[...] = self._stored(
                    compute(axis, after, local.moved_by(box.start))
                )
        return None

    def _read(self, box: Box) -> Values:
        """Under a mask the values are floats, of which the missing ones are NaN."""
        values = new_array(box.shape, self.plan.dtype, self.plan.order)
        self._read_into(box, values)
        return self.mask.floats(values) if self.mask else for_arithmetic(values)

    def _stored(self, values: Values) -> Values:
        if (stored := self.mask.stored(values) if self.mask else values) is None:
            raise Refusal(
                f"the pad passes the range of {self.dtype}, in an array that declares no missing "
                "value. Give --unpack --cast float64, or use another mode."
            )
        return stored

    def _end(self, axis: int, after: bool, box: Box) -> Values:
        index = self.plan.shape[axis] - 1 if after else 0
        return self._read(box.with_range(axis, index, index + 1))

    def _indices(self, axis: int, box: Box) -> Values:
        indices = np.arange(box.start[axis], box.stop[axis], dtype=np.int64)
        return indices.reshape(replaced((1,) * len(box.start), axis, -1))

    def _ramp(self, axis: int, after: bool, box: Box) -> Values:
        """Return `numpy.linspace` from the end value to the edge."""
        width, end = self.boundary.widths[axis][after], self.boundary.values[axis][after]
        if self.mask:  # An end that was typed counts, even where readers would mask it.
            end = end.view(self.mask.meant_dtype)
        wide = np.result_type(self.mask.float_dtype if self.mask else self.dtype, np.float64)
        end = end.astype(wide)
        indices = self._indices(axis, box)
        steps = self.plan.shape[axis] + width - 1 - indices if after else indices + width
        ramp: Values = steps * ((self._end(axis, after, box).astype(wide) - end) / width) + end
        return np.floor(ramp) if self.dtype.kind in "iu" else ramp

    def _continuation(self, axis: int, after: bool, box: Box) -> Values:
        length, exact = self.plan.shape[axis], self.dtype.kind != "f"
        kind = np.int64 if exact else np.float64
        first, last = (self._end(axis, end, box).astype(kind) for end in (False, True))
        step = (last - first) // (length - 1) if exact else (last - first) / (length - 1)
        indices = self._indices(axis, box)
        values: Values = last + (indices - length + 1) * step if after else first + indices * step
        return values.astype(self.dtype)

    def _odd(self, axis: int, after: bool, box: Box) -> Values:
        """Trace each index back through NumPy's reflections, then redo their arithmetic."""
        mode, length = self.boundary.mode, self.plan.shape[axis]
        steps = reflections(mode, length, self.boundary.widths[axis])
        wanted = self._indices(axis, box).ravel()
        # The edges that the steps reflect about are traced too, as further elements.
        indices = np.concatenate([wanted, np.array([edge for edge, _, _ in steps], np.int64)])
        masks = []
        for edge, start, stop in reversed(steps):
            masks.append(mask := (start <= indices) & (indices < stop))
            skew = (mode == "symmetric") * (1 if start > edge else -1)
            indices[mask] = 2 * edge + skew - indices[mask]

        fold = Fold(mode, length, box.start[axis], box.stop[axis])
        block = self._read(box.with_range(axis, *fold.ranges[0]))
        parts = [block.take(fold.positions(fold.start, fold.stop), axis)]
        ends = [self._end(axis, end, box) for end in (False, True)]
        parts += [ends[bool(index)] for index in indices[len(wanted) :]]
        values = np.moveaxis(np.concatenate(parts, axis), axis, 0)
        for number, mask in enumerate(reversed(masks)):
            values[mask] = (
                2 * values[len(wanted) + number : len(wanted) + number + 1] - values[mask]
            )
        return np.moveaxis(values[: len(wanted)], 0, axis)

    def _fill_statistic(self, axis: int, after: bool, box: Box, out: Values) -> None:
        length, count = self.plan.shape[axis], self.boundary.stat_lengths[axis][after]
        start = length - count if after else 0
        # All that this side's statistic is taken over: with the pads of the earlier axes.
        widths = [pair if a < axis else (0, 0) for a, pair in enumerate(self.boundary.widths)]
        stop = tuple(n + pair[1] for n, pair in zip(self.plan.shape, widths, strict=True))
        whole = Box(tuple(-pair[0] for pair in widths), stop).with_range(axis, start, start + count)
        block = self._block_shape(axis, whole)
        # Where a block spans an axis, the grid starts with the pad.
        origin = tuple(
            low if n >= size else 0
            for low, n, size in zip(whole.start, block, whole.shape, strict=True)
        )
        face = box.relative_to(origin).with_range(axis, 0, 1)
        for index in face.cells(block):
            lines = (
                cell(index, block)
                .moved_by(origin)
                .meet(whole)
                .with_range(axis, start, start + count)
            )
            part = lines.with_range(axis, box.start[axis], box.stop[axis]).meet(box)
            taken = part.relative_to(lines.start).with_range(axis, 0, 1)
            statistic = view_of(self._statistic(axis, lines, block[axis]), taken)
            view_of(out, part.relative_to(box.start))[...] = statistic

    def _block_shape(self, axis: int, whole: Box) -> Shape:
        """Return whole chunks, grown in memory order. A median's spans `axis`."""
        # With a map the chunks do not count, as a stage may have come between.
        chunk = None if self.plan.source.maps else self.plan.sources.layouts[0].chunk
        chunk = chunk or (1,) * len(whole.start)
        block, most = tuple(map(min, chunk, whole.shape)), _BLOCK_ELEMENTS
        if self.boundary.mode == "median":
            most = _MEDIAN_BYTES // self.boundary.median_bytes(self.dtype)
            lines = min(most // whole.shape[axis], _BLOCK_ELEMENTS)
            block = replaced(halved_to(replaced(block, axis, 1), lines), axis, whole.shape[axis])
            most = min(most, _BLOCK_ELEMENTS * whole.shape[axis])
        for a in axes_inward_out(len(block), self.plan.order):
            block = replaced(block, a, min(block[a] * max(most // prod(block), 1), whole.shape[a]))
        return block

    def _statistic(self, axis: int, lines: Box, step: int) -> Values:
        key, shape = (axis, lines), replaced(lines.shape, axis, 1)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._offsets:
                with np.errstate(all="ignore"):
                    values = self._stored(self._reduce(axis, lines, step))
                    if self.dtype.kind in "iu" and values.dtype.kind == "f":
                        values = np.round(values)
                    values = np.ascontiguousarray(values, self.dtype)
                with self._spool_lock:
                    self._offsets[key] = self._spool.seek(0, 2)
                    self._spool.write(raw_bytes(values).data)
                return values
        with self._spool_lock:
            self._spool.seek(self._offsets[key])
            return from_bytes(
                self._spool.read(prod(shape) * self.dtype.itemsize), self.dtype, shape
            )

    def _reduce(self, axis: int, lines: Box, step: int) -> Values:
        """Under a mask it leaves out the NaNs, and a line that has nothing else gives NaN."""
        mode, start, stop = self.boundary.mode, lines.start[axis], lines.stop[axis]
        if mode == "median":
            return self._median(axis, self._read(lines))
        extremes = (np.fmin, np.fmax) if self.mask else (np.minimum, np.maximum)
        combine: np.ufunc = np.add if mode == "mean" else extremes[mode == "maximum"]
        result, count = np.empty(0), stop - start
        for low in range(start, stop, step):
            block = self._read(lines.with_range(axis, low, min(low + step, stop)))
            if self.mask and mode == "mean":
                count -= (is_missing := block != block).sum(axis, keepdims=True)
                block[is_missing] = 0
            dtype = _sum_dtype(block.dtype) if mode == "mean" else None
            partial = combine.reduce(block, axis, dtype, keepdims=True)
            result = partial if low == start else combine(result, partial)
        return result / count if mode == "mean" else result

    def _median(self, axis: int, block: Values) -> Values:
        if not self.mask:
            return np.asarray(np.median(block, axis, overwrite_input=True, keepdims=True))
        block.sort(axis)  # NaNs go to the end.
        known = (block == block).sum(axis, keepdims=True)
        middle = (np.take_along_axis(block, n // 2, axis) for n in (known - 1, known))
        return np.asarray(sum(half.astype(_sum_dtype(block.dtype)) / 2 for half in middle))


def _sum_dtype(dtype: DType) -> DType | None:
    return None if dtype.kind == "m" else np.result_type(dtype, np.float64)
