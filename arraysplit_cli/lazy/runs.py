"""Stretches of an array in another order, and the offsets of rows: how ragged arrays are cut."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from arraysplit_cli.lazy import SEEK_BYTES, LazyArray
from arraysplit_cli.lazy.rows import RowArray, RowReader, chunk_length
from arraysplit_cli.model.bindings import COUNTS, INTERVALS, STARTS
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.elements import dense, opaque, raw_bytes, run_indices
from arraysplit_cli.model.index_map import BLOCK, index_dtype
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.tiling import Spans

_SHORT_RUN = 48
"""Shorter runs are copied faster by a list of all their indices than one by one."""


class Runs:
    """Run i of the result lies at `ends[i]:ends[i + 1]`, and comes from `starts[i]` onwards."""

    def __init__(self, starts: Values, lengths: Values) -> None:
        starts, lengths = starts[lengths > 0], lengths[lengths > 0]
        is_first = np.append(True, starts[1:] != starts[:-1] + lengths[:-1])[: len(starts)]
        self.starts = starts[is_first]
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
    def is_scattered(self) -> bool:
        return bool((self.starts[1:] < self.starts[:-1]).any())

    def in_bands(self, length: int) -> "tuple[Runs, Runs]":
        """Return two tables that do this one's work in turn, as `IndexMap.in_bands` does."""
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


class TakeRuns(RowArray):
    def __init__(self, below: LazyArray, runs: Runs) -> None:
        super().__init__(below, int(runs.ends[-1]))
        self.runs, self.tables = runs, [runs]

    @property
    def scattered_axis(self) -> int | None:
        return 0 if self.runs.is_scattered else None

    def in_bands(self, length: int) -> tuple[LazyArray, LazyArray]:
        first, second = self.runs.in_bands(length)
        return (banded := TakeRuns(self.below, first)), TakeRuns(banded, second)

    def has_long_runs(self, row_bytes: int) -> bool:
        are_long = self.shape[0] * row_bytes > len(self.runs.starts) * SEEK_BYTES
        return are_long and not self.below.is_by_rows

    def memory(self, shape: Shape, nbytes: int) -> int:
        runs = min(2 * shape[0] * len(self.runs.starts) // max(self.shape[0], 1), shape[0])
        return 2 * nbytes + 80 * runs + 24 * min(shape[0], _SHORT_RUN * BLOCK // 8)

    def facts(self) -> Iterator[Any]:
        yield ["runs", checksum(self.runs.starts, self.runs.ends)]

    def rows(self, read: RowReader, start: int, stop: int) -> Values:
        first, last = rows_around(self.runs.ends, start, stop)
        ends = self.runs.ends[first : last + 1].astype(np.int64)
        starts = self.runs.starts[first:last].astype(np.int64)
        starts[0] += start - ends[0]
        ends = ends.clip(start, stop) - start
        if len(starts) == 1:
            return read(self.below, int(starts[0]), int(starts[0]) + stop - start)
        order = np.argsort(starts, kind="stable")
        starts, places, lengths = starts[order], ends[order], np.diff(ends)[order]
        out = read.empty(self, stop - start)
        gap = max(chunk_length(self), SEEK_BYTES // 4 // max(out[0:1].nbytes, 1))
        edges = _read_together(starts, lengths, gap, max(len(out), gap))
        lows, highs = starts[edges[:-1]], np.maximum.reduceat(starts + lengths, edges[:-1])
        ends = np.cumsum(highs - lows)
        is_dense = ends[-1] <= len(out) + len(out) // 8
        if is_dense and (values := read.runs(self.below, lows, highs)) is not None:
            shifts = np.repeat(highs - ends, np.diff(edges))
            copy_runs(values, starts - shifts, lengths, out, places)
            return out
        for low, high in pairwise(edges):
            own, begin = slice(low, high), int(starts[low])
            values = read(self.below, begin, int((starts[own] + lengths[own]).max()))
            copy_runs(values, starts[own] - begin, lengths[own], out, places[own])
        return out


class Offsets(RowArray):
    """The offsets of several parts end to end, each of which counts from its own first row."""

    def __init__(self, replaced: LazyArray, ends: Values, rows: Spans, form: str) -> None:
        """Each part holds one span of the rows that `ends` describes."""
        self.ends, self.firsts, self.tables = ends, np.array(rows.starts, np.int64), [ends]
        self.form = form
        self.edges = np.append(0, np.cumsum(np.array(rows.stops) - self.firsts + (form == STARTS)))
        super().__init__(replaced, int(self.edges[-1]))

    def memory(self, shape: Shape, nbytes: int) -> int:
        return 40 * shape[0]

    def facts(self) -> Iterator[Any]:
        yield ["offsets", self.form, checksum(self.ends, self.firsts, self.edges)]

    def rows(self, read: RowReader, start: int, stop: int) -> Values:
        places = np.arange(start, stop)
        parts = np.searchsorted(self.edges, places, "right") - 1
        firsts = self.firsts[parts]
        rows, base = firsts + places - self.edges[parts], self.ends[firsts]
        starts: Values = self.ends[rows] - base
        if self.form == STARTS:
            return starts
        stops: Values = self.ends[rows + 1] - base
        if self.form == INTERVALS:
            return np.stack([starts, stops], 1)[:, list(read.inner[0])]
        return stops - starts if self.form == COUNTS else stops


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
