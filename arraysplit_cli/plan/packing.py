"""The fewest cuts that keep every part under a number of bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan.cuts import check_part_count

_FULL_ENOUGH = 0.75
"""A cut moves back to a chunk edge only if that leaves this much of the part."""


@dataclass(frozen=True)
class Weights:
    """The bytes that lie before each of some indices. Between them they are spread evenly."""

    indices: Values
    totals: Values

    @staticmethod
    def of(edges: Sequence[int], sizes: Sequence[float]) -> "Weights":
        return Weights(np.array(edges, np.float64), np.cumsum([0, *sizes], dtype=np.float64))

    @staticmethod
    def sum(each: Sequence["Weights"]) -> "Weights":
        indices = np.unique(np.concatenate([weights.indices for weights in each]))
        return Weights(indices, np.sum([np.interp(indices, w.indices, w.totals) for w in each], 0))

    def between(self, start: int, stop: int) -> float:
        low, high = np.interp([start, stop], self.indices, self.totals)
        return float(high - low)

    def reach(self, start: int, room: float) -> int:
        """The farthest stop with at most `room` bytes after `start`."""
        goal = float(np.interp(start, self.indices, self.totals)) + room
        after = int(np.searchsorted(self.totals, goal, "right"))
        if after == len(self.totals) or after == 0:
            return int(self.indices[-1]) if after else start
        near = slice(after - 1, after + 1)
        return int(np.interp(goal, self.totals[near], self.indices[near]) + 1e-6)


@dataclass(frozen=True)
class Packing:
    weights: Weights
    room: float
    overlap: int
    chunk: int
    aligned: bool
    """Whether a cut moves back to a chunk edge however much room that wastes."""

    def edges(self, first: int, last: int) -> list[int]:
        """A part gets one index even if that is too much, so that its true size can be told."""
        edges = [first]
        while (start := edges[-1]) < last:
            reach = self.weights.reach(max(start - self.overlap, 0), self.room)
            at_end = reach >= self.weights.indices[-1]
            stop = min(last if at_end else max(reach - self.overlap, start + 1), last)
            edge = stop - stop % self.chunk
            least = 1 if self.aligned else _FULL_ENOUGH * (stop - start)
            edges.append(edge if stop < last and edge - start >= least else stop)
            check_part_count(len(edges) - 1)
        return edges if last > first else [first, last]

    def refined(self, edges: Sequence[int], heavy: Sequence[bool]) -> list[int]:
        """Cut each run of heavy parts anew, into more than it had. The others stay."""
        refined, first = [edges[0]], 0
        for is_heavy, run in groupby(heavy):
            old = edges[first : (first := first + len(list(run))) + 1]
            new = self.edges(old[0], old[-1]) if is_heavy else old
            if is_heavy and len(new) <= len(old):
                new = sorted({*old, *((start + stop) // 2 for start, stop in pairwise(old))})
            refined += new[1:]
        return refined
