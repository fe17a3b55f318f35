"""Views that put stretches of an array in another order, or that compute one from a table."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from arraysplit_cli.model.elements import dense, opaque, raw_bytes, run_indices
from arraysplit_cli.model.index_map import BLOCK, index_dtype
from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan import Reading, View
from arraysplit_cli.plan.slabs import SEEK_BYTES

_SHORT_RUN = 48
"""Shorter runs are copied faster by a list of all their indices than one by one."""


class Runs(View):
    """Run i of the canvas lies at `ends[i]:ends[i + 1]`, and comes from `starts[i]` onwards."""

    def __init__(self, starts: Values, lengths: Values, is_costly: bool = False) -> None:
        """If what lies below `is_costly`, a read from it takes longer than its length suggests."""
        starts, lengths = starts[lengths > 0], lengths[lengths > 0]
        is_first = np.append(True, starts[1:] != starts[:-1] + lengths[:-1])[: len(starts)]
        self.starts, self.is_costly = starts[is_first], is_costly
        self.ends = ends_of(lengths)[np.append(is_first, True)]
        self._banded: WeakValueDictionary[tuple[int, int], Runs] = WeakValueDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_banded"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _banded=WeakValueDictionary())

    @property
    def nbytes(self) -> int:
        return int(self.starts.nbytes + self.ends.nbytes)

    @cached_property
    def is_scattered(self) -> bool:  # type: ignore[override]
        return bool((self.starts[1:] < self.starts[:-1]).any())

    def has_long_runs(self, row_bytes: int) -> bool:
        return not self.is_costly and int(self.ends[-1]) * row_bytes > len(self.starts) * SEEK_BYTES

    def memory(self, count: int, row_bytes: int) -> int:
        runs = min(2 * count * len(self.starts) // max(int(self.ends[-1]), 1), count)
        return 2 * count * row_bytes + 80 * runs + 24 * min(count, _SHORT_RUN * BLOCK // 8)

    def facts(self) -> Any:
        return ["runs", checksum(self.starts, self.ends)]

    def read(self, reading: Reading, start: int, stop: int) -> Values:
        first, last = rows_around(self.ends, start, stop)
        ends = self.ends[first : last + 1].astype(np.int64)
        starts = self.starts[first:last].astype(np.int64)
        starts[0] += start - ends[0]
        ends = ends.clip(start, stop) - start
        if len(starts) == 1:
            return reading.below(int(starts[0]), int(starts[0]) + stop - start)
        order = np.argsort(starts, kind="stable")
        starts, places, lengths = starts[order], ends[order], np.diff(ends)[order]
        out = np.empty((stop - start, *reading.row_shape), reading.dtype)
        gap = max(
            reading.chunk_length, SEEK_BYTES // 4 // max(prod(out.shape[1:]) * out.itemsize, 1)
        )
        edges = _read_together(starts, lengths, gap, max(len(out), gap))
        lows, highs = starts[edges[:-1]], np.maximum.reduceat(starts + lengths, edges[:-1])
        ends = np.cumsum(highs - lows)
        if reading.in_runs and ends[-1] <= len(out) + len(out) // 8:
            shifts = np.repeat(highs - ends, np.diff(edges))
            copy_runs(reading.in_runs(lows, highs), starts - shifts, lengths, out, places)
            return out
        for low, high in pairwise(edges):
            own, begin = slice(low, high), int(starts[low])
            values = reading.below(begin, int((starts[own] + lengths[own]).max()))
            copy_runs(values, starts[own] - begin, lengths[own], out, places[own])
        return out

    def in_bands(self, length: int) -> "tuple[Runs, Runs]":
        """Return two views that do this one's work in turn, as `IndexMap.in_bands` does."""
        first, second = (self._banded.get((length, step)) for step in (0, 1))
        if first is None or second is None:
            starts, lengths, bands = self._cut_at_bands(length)
            order = np.argsort(bands, kind="stable")
            places = np.empty(len(order), self.ends.dtype)
            places[order] = ends_of(lengths[order])[:-1]
            first, second = Runs(starts[order], lengths[order]), Runs(places, lengths)
            first.is_scattered = second.is_scattered = False
            self._banded.update({(length, 0): first, (length, 1): second})
        return first, second

    def _cut_at_bands(self, length: int) -> tuple[Values, Values, Values]:
        """Return the starts, lengths and bands of the runs, cut where they pass into another."""
        lengths, order = np.diff(self.ends), np.argsort(self.starts, kind="stable")
        ranks = np.empty_like(lengths)
        ranks[order] = ends_of(lengths[order])[:-1]
        del order
        # A band ends within at most one run, which is found among the runs in ascending order.
        crossing = np.flatnonzero(ranks // length != (ranks + lengths - 1) // length)
        cuts = [
            (run, rank - int(ranks[run]))
            for run in crossing.tolist()
            for rank in range(
                int(ranks[run]) // length * length, int(ranks[run] + lengths[run]), length
            )
            if rank > ranks[run]
        ]
        runs, into = np.array(cuts, np.int64).reshape(-1, 2).T
        starts, ranks, ends = (
            np.insert(values, runs + 1, values[runs] + into.astype(values.dtype))
            for values in (self.starts, ranks, self.ends)
        )
        bands = (ranks // length).astype(np.min_scalar_type(int(self.ends[-1]) // length))
        return starts, np.diff(ends), bands


class Offsets(View):
    """The offsets of several parts end to end, each of which counts from its own first row."""

    def __init__(self, ends: Values, starts: Sequence[int], stops: Sequence[int]) -> None:
        """Part i has the rows `starts[i]:stops[i]` of those that `ends` describes."""
        self.ends, self.firsts = ends, np.array(starts, np.int64)
        self.edges = np.append(0, np.cumsum(np.array(stops) - self.firsts + 1))

    @property
    def nbytes(self) -> int:
        return self.ends.nbytes

    def memory(self, count: int, row_bytes: int) -> int:
        return 40 * count

    def facts(self) -> Any:
        return ["offsets", checksum(self.ends, self.firsts, self.edges)]

    def read(self, reading: Reading, start: int, stop: int) -> Values:
        places = np.arange(start, stop)
        parts = np.searchsorted(self.edges, places, "right") - 1
        firsts = self.firsts[parts]
        offsets: Values = self.ends[firsts + places - self.edges[parts]] - self.ends[firsts]
        return offsets


class Constant(View):
    """A small array that the planning made."""

    def __init__(self, values: Values) -> None:
        self.values = values

    def facts(self) -> Any:
        return ["constant", xxhash.xxh3_128_hexdigest(ascii(self.values.tolist()).encode())]

    def read(self, reading: Reading, start: int, stop: int) -> Values:
        return self.values[start:stop]


def ends_of(lengths: Values) -> Values:
    """Return the offsets of rows of these lengths, in few bytes."""
    ends = np.zeros(len(lengths) + 1, index_dtype(int(lengths.sum(dtype=np.int64)) + 1))
    ends[1:] = lengths
    return np.cumsum(ends, out=ends)


def rows_around(ends: Values, start: int, stop: int) -> tuple[int, int]:
    """Return the first row that holds some of these entries, and the one after the last."""
    low, high = ends.dtype.type(start), ends.dtype.type(stop)  # Otherwise `ends` is converted.
    return int(ends.searchsorted(low, "right")) - 1, int(ends.searchsorted(high))


def row_blocks(
    ends: Values, first: int, last: int, entries: int, rows: int = BLOCK
) -> Iterator[tuple[int, int]]:
    """Cut some rows into blocks of at most so many entries and rows, or else of one row."""
    while first < last:
        near = ends[first : min(first + rows, last) + 1]
        reach = ends.dtype.type(min(int(near[0]) + entries, int(near[-1])))
        count = max(int(near.searchsorted(reach, "right")) - 1, 1)
        yield first, (first := first + count)


def copy_runs(values: Values, starts: Values, lengths: Values, out: Values, places: Values) -> None:
    """`out` must be contiguous, in C order."""
    values, out = opaque(dense(values)), opaque(out)
    # A memoryview keeps the GIL, which takes longer to hand over than a short run takes to copy.
    source: Any
    target: Any
    source, target, size = (
        (values, out, 1)
        if out.dtype.hasobject
        else (raw_bytes(values).data, raw_bytes(out).data, out[:1].nbytes)
    )
    for low in range(0, len(starts), BLOCK // 8):
        own = slice(low, low + BLOCK // 8)
        if lengths[own].sum() < _SHORT_RUN * len(lengths[own]):
            indices = run_indices(starts[own], lengths[own])
            out[run_indices(places[own], lengths[own])] = values[indices]
            continue
        runs = (
            (size * table[own].astype(np.int64)).tolist() for table in (starts, lengths, places)
        )
        for start, length, place in zip(*runs, strict=True):
            target[place : place + length] = source[start : start + length]


def checksum(*tables: Values) -> str:
    digest = xxhash.xxh3_128()
    for table in tables:
        for start in range(0, len(table), BLOCK):
            digest.update(table[start : start + BLOCK].astype("<i8").data)
    return digest.hexdigest()


def _read_together(starts: Values, lengths: Values, gap: int, most: int) -> list[int]:
    """Return the edges of the groups of ascending runs that are worth one read each."""
    reach = np.maximum.accumulate(starts + lengths)
    breaks = (np.flatnonzero(starts[1:] - reach[:-1] > gap) + 1).tolist()
    edges = [0]
    for stop in (*breaks, len(starts)):
        while reach[stop - 1] - starts[edges[-1]] > most and stop - edges[-1] > 1:
            edges.append(
                max(int(reach.searchsorted(starts[edges[-1]] + most, "right")), edges[-1] + 1)
            )
        edges.append(stop)
    return edges
