"""The rule of --max-bytes, which cuts parts that are as long as their size allows."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from arraysplit_cli.model.layout import Values
from arraysplit_cli.partition.cuts import check_part_count

_FULL_ENOUGH = 0.75
"""A cut moves back to a chunk edge only if that leaves this much of the part."""


class Weights(NamedTuple):
    """So many bytes lie before each of some indices. Between them they are spread evenly."""

    indices: Values
    totals: Values

    @staticmethod
    def of(edges: Sequence[int], sizes: Sequence[float]) -> "Weights":
        return Weights(np.array(edges, np.float64), np.cumsum([0, *sizes], dtype=np.float64))

    @staticmethod
    def sum(each: Sequence["Weights"]) -> "Weights":
        indices = np.unique(np.concatenate([weights.indices for weights in each]))
        return Weights(indices, np.sum([np.interp(indices, w.indices, w.totals) for w in each], 0))

    def padded(self, before: int, after: int) -> "Weights":
        """Return the weights with a pad of average weight beyond each end."""
        each, width = self.totals[-1] / max(self.indices[-1], 1), max(before, 1)
        indices = np.array([-width, *self.indices, self.indices[-1] + after])
        totals = [-width * each, *self.totals, self.totals[-1] + after * each]
        return Weights(indices, np.array(totals))

    def between(self, start: int, stop: int) -> float:
        low, high = np.interp([start, stop], self.indices, self.totals)
        return float(high - low)

    def reach(self, start: int, room: float) -> int:
        """Return the farthest stop with at most `room` bytes after `start`."""
        goal = float(np.interp(start, self.indices, self.totals)) + room
        after = int(np.searchsorted(self.totals, goal, "right"))
        if after == len(self.totals) or after == 0:
            return int(self.indices[-1]) if after else start
        near = slice(after - 1, after + 1)
        return int(np.interp(goal, self.totals[near], self.indices[near]) + 1e-6)


class Packing(NamedTuple):
    """It cuts parts that are as long as --max-bytes allows."""

    limits: Sequence[tuple[Weights, float]]
    """Each file that is cut has its weights, and the bytes that one of its parts has room for."""
    overlap: tuple[int, int]
    chunk: int
    aligned: bool
    """Whether a cut moves back to a chunk edge however much room that wastes."""
    step: int = 1
    """Every cut is a multiple of this."""

    def edges(self, first: int, last: int) -> list[int]:
        """A part gets one index even if that is too much, so that its true size can be told."""
        edges, (before, after) = [first], self.overlap
        while (start := edges[-1]) < last:
            reach = min(weights.reach(start - before, room) for weights, room in self.limits)
            if reach >= self.limits[0][0].indices[-1]:  # No overlap follows the end of the axis.
                stop = last
            else:
                stop = min(max((reach - after) // self.step * self.step, start + self.step), last)
            edge = stop - stop % self.chunk
            least = 1 if self.aligned else _FULL_ENOUGH * (stop - start)
            edges.append(edge if stop < last and edge - start >= least else stop)
            check_part_count(len(edges) - 1)
        return edges if last > first else [first, last]

    def refined(self, edges: Sequence[int], heavy: Sequence[bool]) -> list[int]:
        """Cut each run of heavy parts anew, into more than it had. The others stay."""
        refined, first = [edges[0]], 0
        for is_heavy, run in groupby(heavy):
            last = first + len(list(run))
            old, first = edges[first : last + 1], last
            new = self.edges(old[0], old[-1]) if is_heavy else old
            if is_heavy and len(new) <= len(old):
                middles = ((start + stop + self.step - 1) // 2 for start, stop in pairwise(old))
                new = sorted({*old, *(middle - middle % self.step for middle in middles)})
            refined += new[1:]
        return refined
