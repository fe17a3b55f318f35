"""The rules that cut one axis. Each gives *edges*: part i is `edges[i]:edges[i + 1]`."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.room import check_room

if TYPE_CHECKING:
    from fractions import Fraction

MAX_PARTS = 1_000_000
_PART_BYTES = 260
"""Planning takes so much memory for each part."""


class Rule(Protocol):
    def edges(self, length: int) -> list[int]: ...


class Sections(NamedTuple):
    """It cuts as `numpy.array_split` does, so 10 in 3 gives 4, 3, 3. `exact` is `numpy.split`."""

    parts: int
    exact: bool = False

    def edges(self, length: int) -> list[int]:
        if self.parts < 1:
            raise UsageError(f"--sections must be at least 1, not {self.parts}.")
        check_part_count(self.parts)
        each, longer = divmod(length, self.parts)
        if longer and self.exact:
            raise Refusal(
                f"a length of {length} does not divide into {self.parts} equal parts "
                f"({longer} left over). Drop --exact to make the first parts one longer."
            )
        return [i * each + min(i, longer) for i in range(self.parts + 1)]


class Size(NamedTuple):
    """It cuts as `torch.split` does, so 5 by 2 gives 2, 2, 1."""

    size: int
    exact: bool = False

    def edges(self, length: int) -> list[int]:
        if self.size < 1:
            raise UsageError(f"--size must be at least 1, not {self.size}.")
        if length % self.size and self.exact:
            raise Refusal(
                f"a length of {length} is no multiple of {self.size} "
                f"({length % self.size} left over). Drop --exact to allow a shorter last part."
            )
        check_part_count(-(-length // self.size))
        return [0, *range(self.size, length, self.size), length]


class Windows(NamedTuple):
    """Windows of one size begin at every stride, until one reaches the end."""

    size: int
    stride: int

    def edges(self, length: int, step: int = 1, drop_last: bool = False) -> list[int]:
        """Return the edges of the cores, which are multiples of `step` if the windows are.

        A seam lies in the middle of an overlap, as a model is worst at the edge of its window.
        A gap counts to the core before it. Of 10, windows of 4 at every 2 give 0, 3, 5, 7, 10.
        """
        size, stride = self
        if drop_last and 0 < length < size:
            raise Refusal(
                f"--drop-last leaves nothing, as the length {length} is less than that of one part."
            )
        last = (length - size) // stride if drop_last else -((size - length) // stride)
        last = max(min(last, (length - 1) // stride), 0)
        check_part_count(last + 1)
        margin = max(size - stride, 0) // 2 // step * step
        seams = range(stride + margin, last * stride + margin + 1, stride)
        return [0, *seams, min(last * stride + size, length)]


class Indices(NamedTuple):
    """It cuts before these indices, as NumPy takes them, so 2, -1 on 10 gives 2, 7, 1."""

    indices: tuple[int, ...]

    def edges(self, length: int) -> list[int]:
        cuts = [max(i + length, 0) if i < 0 else min(i, length) for i in self.indices]
        for number, (first, second) in enumerate(pairwise(cuts)):
            if second < first:
                raise Refusal(
                    f"--indices must not decrease, but on a length of {length}, "
                    f"{self.indices[number]} (cut at {first}) comes before "
                    f"{self.indices[number + 1]} (cut at {second}). That would duplicate elements."
                )
        return [0, *cuts, length]


class Lengths(NamedTuple):
    """The parts have these lengths, and one -1 takes the rest: 3, -1, 2 on 10 gives 3, 5, 2."""

    lengths: tuple[int, ...]

    def edges(self, length: int) -> list[int]:
        if not self.lengths or min(self.lengths) < -1 or self.lengths.count(-1) > 1:
            raise UsageError("--lengths takes lengths of 0 or more, and at most one -1.")
        given = sum(n for n in self.lengths if n != -1)
        if given > length or (given < length and -1 not in self.lengths):
            hint = " Give -1 for a part that takes the rest." if given < length else ""
            raise Refusal(f"--lengths add up to {given}, but the length is {length}.{hint}")
        return [0, *accumulate(length - given if n == -1 else n for n in self.lengths)]


class Fractions(NamedTuple):
    """Each part is within one element of its share, as the largest remainders are rounded up."""

    shares: "tuple[Fraction, ...]"

    def edges(self, length: int) -> list[int]:
        total = sum(self.shares)
        # The slack admits thirds that a program printed as 0.3333333.
        if any(share < 0 for share in self.shares) or not -1 <= (total - 1) * 10**6 <= 1:
            raise UsageError(
                f"--fractions must be 0 or more and add up to 1; these add up to {float(total):g}. "
                "Write them as 0.8,0.2 or 80%,20% or 1/3,2/3."
            )
        exact = [share / total * length for share in self.shares]
        lengths = [int(share) for share in exact]
        by_remainder = sorted(range(len(exact)), key=lambda i: lengths[i] - exact[i])
        for i in by_remainder[: length - sum(lengths)]:
            lengths[i] += 1
        return [0, *accumulate(lengths)]


def even_edges(sizes: Sequence[int], parts: int) -> list[int]:
    """Return edges that give each part some of these items, and about the same size of them.

    An item that is larger than a share counts as one share, so 1, 9, 1, 1 in 3 gives 0, 1, 2, 4.
    """
    share = sum(sizes) / parts
    for left, size in zip(range(parts - 1, 0, -1), sorted(sizes, reverse=True), strict=False):
        share -= max(size - share, 0) / left
    totals, edges = np.cumsum([0, *np.minimum(sizes, share)]), [0]
    middles = (totals[:-1] + totals[1:]) / 2
    for left in range(parts, 1, -1):
        goal = totals[edges[-1]] + (totals[-1] - totals[edges[-1]]) / left
        nearest = int(np.searchsorted(middles, goal, "right"))
        edges.append(min(max(nearest, edges[-1] + 1), len(sizes) - left + 1))
    return [*edges, len(sizes)]


def equal_sections(length: int, parts: int, reach: tuple[int, int]) -> tuple[list[int], int]:
    """Return edges with so many equal cores, around each of which `reach` more elements lie, and
    their size. 10 in 3 gives 0, 3, 6, 9, 10, and with a reach of (1, 0) it gives 0, 1, 4, 7, 10."""
    size = max((length - sum(reach)) // parts, 0)
    if not size:
        raise Refusal(
            f"--drop-last leaves nothing, as a length of {length} makes no {parts} equal parts."
        )
    return sorted({0, *range(reach[0], reach[0] + parts * size + 1, size), length}), size


def aligned(edges: Sequence[int], chunk: int, start: int = 0) -> list[int]:
    """Move each cut to the nearest chunk edge. The ends of the axis count as such.

    The axis begins at `start` of the chunked array.
    """
    length = edges[-1]

    def nearest(cut: int) -> int:
        below = cut - (start + cut) % chunk
        below, above = max(below, 0), min(below + chunk, length)
        return below if cut - below < above - cut else above

    return [0, *map(nearest, edges[1:-1]), length]


def check_part_count(count: int) -> None:
    if count > MAX_PARTS:
        raise Refusal(f"that makes {count:,} parts; the limit is {MAX_PARTS:,}. Use larger parts.")
    check_room(f"planning {count:,} parts", count * _PART_BYTES, count * _PART_BYTES)
