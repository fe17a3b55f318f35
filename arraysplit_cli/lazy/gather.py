"""Reading chosen indices of a stored array, in few reads and in bounded memory."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from arraysplit_cli.lazy import CALL_BYTES, SEEK_BYTES, Index
from arraysplit_cli.model.box import Box, replaced
from arraysplit_cli.model.elements import copy_elements, is_dense, new_array, opaque
from arraysplit_cli.model.layout import Values, axes_inward_out
from arraysplit_cli.model.open_array import Array

_LEAST_ROOM_BYTES = 2**18


def gather(array: Array, picks: Index, out: Values) -> None:
    """Fill `out` with the elements at every combination of the picks, as `numpy.ix_` does."""
    if all(isinstance(pick, range) for pick in picks):
        return array.read(_box(picks), out)
    if array.is_in_memory:
        return np.copyto(out, array.take(np.asarray(picks[0])))
    least = 1 if out.dtype.hasobject else _LEAST_ROOM_BYTES // max(out.itemsize, 1)
    return _Gathering(array, max(out.size, prod(array.layout.chunk or ()), least)).fill(picks, out)


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """Return the NumPy index that applies `index` to one axis."""
    return (slice(None),) * axis + (index,)


class _Gathering:
    def __init__(self, array: Array, room: int) -> None:
        """No buffer holds more than `room` elements."""
        self.array, self.layout, self.room = array, array.layout, room
        self.chunk = array.layout.chunk or (1,) * len(array.shape)
        self.axes = axes_inward_out(len(array.shape), array.layout.order)[::-1]

    def fill(self, picks: Index, out: Values) -> None:
        axis = next((a for a in self.axes if not isinstance(picks[a], range)), None)
        if axis is None:
            return self.array.read(_box(picks), out)
        indices = np.asarray(picks[axis])
        row = out.size // len(indices)
        is_outermost = self.layout.flat and axis == self.axes[0]
        if is_outermost and row * out.itemsize >= SEEK_BYTES:
            return self._read_runs(picks, axis, indices, indices + 1, out)
        low, high = indices.min(keepdims=True), indices.max(keepdims=True) + 1
        # No gap in so full a stretch is worth a second read, so it need not be sorted to find one.
        if (span := int(high[0] - low[0])) <= len(indices) and span * row <= self.room:
            return self._take_from_runs(picks, axis, low, high, out)
        starts, stops = self._runs(indices, axis)
        # Where few rows would share a read, each is read straight into its place.
        if is_outermost and 2 * len(starts) > len(indices):
            return self._read_runs(picks, axis, indices, indices + 1, out)
        ends = np.cumsum(stops - starts)
        if int(ends[-1]) * row > self.room:
            for part_picks, index in self._parts(picks, axis, row, stops, stops - ends):
                if is_view := isinstance(index[-1], slice):
                    part = out[index]
                else:
                    part = self._new(replaced(out.shape, axis, len(index[-1])))
                self.fill(part_picks, part)
                if not is_view:
                    opaque(out)[index] = opaque(part)
            return None
        return self._take_from_runs(picks, axis, starts, stops, out)

    def _take_from_runs(
        self, picks: Index, axis: int, starts: Values, stops: Values, out: Values
    ) -> None:
        ends, indices = np.cumsum(stops - starts), np.asarray(picks[axis])
        runs = self._new(replaced(out.shape, axis, int(ends[-1])))
        self._read_runs(picks, axis, starts, stops, runs)
        places = indices - _of_run(stops - ends, starts, stops, indices)
        _take(opaque(runs), places, axis, opaque(out))

    def _new(self, shape: tuple[int, ...]) -> Values:
        return new_array(shape, self.layout.dtype, self.layout.order)

    def _runs(self, indices: Values, axis: int) -> tuple[Values, Values]:
        """Return the starts and stops of the reads. A gap is read through if it is less than a
        chunk, or costs less than a call."""
        inner = self.axes[self.axes.index(axis) + 1 :]
        step, length = prod(self.array.shape[a] for a in inner), self.array.shape[axis]
        stride = step * self.layout.dtype.itemsize
        reach = self.chunk[axis] if self.layout.chunk else 1 + CALL_BYTES // max(stride, 1)
        firsts, lasts = _clusters(indices, reach)
        breaks = np.flatnonzero(firsts[1:] - lasts[:-1] > reach)
        starts, stops = firsts[np.append(0, breaks + 1)], lasts[np.append(breaks, -1)] + 1
        # Whole lines follow each other in a flat file, and so are read in one piece.
        has_lines = self.layout.flat and axis != self.axes[0] and length * step <= self.room
        is_nearly_all = starts[0] + length - stops[0] < min(reach, length // 8)
        if has_lines and is_nearly_all and len(starts) == 1:
            starts[0], stops[0] = 0, length
        return starts, stops

    def _read_runs(
        self, picks: Index, axis: int, starts: Values, stops: Values, out: Values
    ) -> None:
        """Read these runs of one axis into `out`, end to end."""
        picks = list(picks)
        picks[axis] = range(1)
        if all(isinstance(pick, range) for pick in picks):
            return self.array.read_runs(_box(picks), axis, starts, stops, out)
        done = 0
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            picks[axis] = range(start, stop)
            self.fill(picks, out[along(axis, slice(done, done := done + stop - start))])
        return None

    def _parts(
        self, picks: Index, axis: int, row: int, stops: Values, shifts: Values
    ) -> Iterator[tuple[Index, tuple[Any, ...]]]:
        """Cut a read that is too large. Yield the picks of each part, and its index in `out`."""

        def with_pick(axis: int, pick: range | Values) -> Index:
            return [*picks[:axis], pick, *picks[axis + 1 :]]

        # Halving another axis reads nothing twice, where `axis` cuts through lines or chunks.
        if self.layout.chunk:
            others = self.axes if self.chunk[axis] * row > self.room else range(0)
        else:
            others = self.axes[: self.axes.index(axis)]
        for other in others:
            pick, n = picks[other], self.chunk[other]
            if isinstance(pick, range) and (first := pick[0] // n) < (last := pick[-1] // n):
                middle = (first + last + 1) // 2 * n - pick.start
                for half in (slice(0, middle), slice(middle, None)):
                    yield with_pick(other, pick[half]), along(other, half)
                return
        indices, n, most = np.asarray(picks[axis]), self.chunk[axis], max(self.room // row, 1)
        order = None if _ascends(indices) else np.argsort(indices)
        ascending = indices if order is None else indices[order]
        places, done = ascending - shifts[np.searchsorted(stops, ascending, "right")], 0
        while done < len(indices):
            end = int(np.searchsorted(places, places[done] + most))
            if end < len(indices) and (edge := ascending[end] // n * n) > ascending[done]:
                end = int(np.searchsorted(ascending, edge))  # A chunk is decoded in one part only.
            index = slice(done, end) if order is None else order[done:end]
            yield with_pick(axis, ascending[done:end]), along(axis, index)
            done = end


def _box(picks: Sequence[Any]) -> Box:
    return Box(tuple(pick.start for pick in picks), tuple(pick.stop for pick in picks))


def _ascends(indices: Values) -> bool:
    return bool((indices[:-1] <= indices[1:]).all())


def _clusters(indices: Values, reach: int) -> tuple[Values, Values]:
    """Return, in order, the first and last of each group of indices that has no gap over `reach`.
    Neighbouring groups may be as close as that too."""
    if _ascends(indices):
        return indices, indices
    low, high, bits = indices.min(), indices.max(), reach.bit_length() - 1
    if (count := ((high - low) >> bits) + 1) > len(indices):
        return (ascending := np.sort(indices)), ascending
    # Where there are few stretches of that length, going through the indices beats sorting them.
    stretches = (indices - low) >> bits
    np.minimum.at(firsts := np.full(count, high), stretches, indices)
    np.maximum.at(lasts := np.full(count, low), stretches, indices)
    return firsts[firsts <= lasts], lasts[firsts <= lasts]


def _of_run(entries: Values, starts: Values, stops: Values, indices: Values) -> Values:
    """Return the entry of the run that holds each index."""
    if len(stops) == 1:
        return entries
    # No stretch of the least gap's length meets two runs, and a table beats a search.
    bits = int((starts[1:] - stops[:-1]).min()).bit_length() - 1
    if stops[-1] >> bits > len(indices):
        return entries[stops.searchsorted(indices, "right")]
    firsts = np.arange(0, stops[-1], 2**bits)
    return entries[stops.searchsorted(firsts, "right")].take(indices >> bits)


def _take(values: Values, places: Values, axis: int, out: Values) -> None:
    step = int(places[1] - places[0]) if len(places) > 1 else 0
    is_even = step and places[-1] - places[0] == step * (len(places) - 1)
    if is_even and (np.diff(places) == step).all():
        copy_elements(
            out, values[along(axis, slice(places[0], None, step))][along(axis, slice(len(places)))]
        )
        return
    if not is_dense(values, "C"):
        values, out, axis = values.T, out.T, values.ndim - 1 - axis
    if is_dense(out, "C"):
        values.take(places, axis, out, mode="clip")  # Any other mode fills a copy first.
    else:
        copy_elements(out, values.take(places, axis))
