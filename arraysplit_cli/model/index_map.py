"""Which index of the source each index of the canvas shows, on one axis."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from arraysplit_cli.model.elements import run_indices
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.room import check_room

BLOCK = 2**16
"""Indices are worked on this many at a time, so that NumPy's 64-bit temporaries stay small."""
_SORTING_BYTES = 16


class Spread(NamedTuple):
    """How the indices of a map lie in the source, as far as that sets the cost of reading them."""

    extent: int
    """This is the distance from the lowest index to the highest, both included."""
    step: float
    """Each index lies this much further on than the last, on average."""
    breaks: float
    """This share of the indices does not lie next to the one before."""
    most_runs: float = float("inf")
    """However many neighbouring indices are read at once, they lie in at most so many runs."""
    is_scattered: bool = False
    """Whether the indices go back and forth, so that a pass would come by each place many times."""

    def span(self, count: int) -> float:
        return min(self.extent, count * self.step)

    def runs(self, count: int) -> float:
        return min(1 + count * self.breaks, self.most_runs)

    def read(self, count: int, unit: float) -> float:
        """Return how many indices are read to get `count`, if each read takes whole units."""
        if unit <= 1:
            return count
        return min(self.span(count) + unit - 1, count + self.runs(count) * (unit - 1), self.extent)


class IndexMap:
    def __init__(self, indices: range | Values, spread: Spread | None = None) -> None:
        self.indices, self._spread = indices, spread
        self._derived: WeakValueDictionary[Any, IndexMap] = WeakValueDictionary()
        """Arrays that share this map share those that are made of it, as each may be large."""

    @staticmethod
    def of_permutation(indices: Values) -> "IndexMap":
        """The caller knows that each index below their count occurs, which saves finding out."""
        (result := IndexMap(indices))._is_permutation = True
        return result

    def __reduce__(self) -> Any:
        return IndexMap, (self.indices, self._spread)

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def window(self) -> range | None:
        """A plain range needs no map, since the sources can be moved along the canvas."""
        indices = self.indices
        if not len(indices):
            return range(0)
        if isinstance(indices, range) and (indices.step == 1 or len(indices) == 1):
            return range(indices.start, indices.start + 1 if len(indices) == 1 else indices.stop)
        return None

    @property
    def nbytes(self) -> int:
        return 0 if isinstance(self.indices, range) else self.indices.nbytes

    def part(self, start: int, stop: int) -> Values:
        part = self.indices[start:stop]
        if isinstance(part, range):
            return np.arange(part.start, part.stop, part.step)
        return part.astype(np.int64)

    def at(self, places: range | Values) -> Values:
        if isinstance(places, range):
            return self.part(places.start, places.stop)
        return self._then(IndexMap(places)).part(0, len(places))

    def blocks(self) -> Iterator[Values]:
        return (self.part(start, start + BLOCK) for start in range(0, len(self), BLOCK))

    def then(self, other: "IndexMap") -> "IndexMap":
        """Return the map of `array[self][other]`."""
        if (both := self._derived.get(other)) is None:
            both = self._derived[other] = self._then(other)
        return both

    def _then(self, other: "IndexMap") -> "IndexMap":
        ours, theirs = self.indices, other.indices
        if isinstance(theirs, range):
            stop = None if theirs.stop < 0 else theirs.stop
            return IndexMap(ours[theirs.start : stop : theirs.step] if theirs else ours[:0])
        if not isinstance(ours, range):
            return IndexMap(ours[theirs])
        picked = np.empty(len(theirs), index_dtype(max(ours.start, ours.stop)))
        for number, block in enumerate(other.blocks()):
            picked[number * BLOCK : number * BLOCK + BLOCK] = ours.start + ours.step * block
        return IndexMap(picked)

    def ascending(self) -> "IndexMap":
        if isinstance(indices := self.indices, range):
            return IndexMap(indices if indices.step > 0 else indices[::-1])
        return IndexMap(np.sort(indices))

    def sorting(self) -> "IndexMap":
        """Return the map that sorts these indices, as a stable `numpy.argsort` does."""
        result = np.empty(len(self), index_dtype(len(self) + 1))
        if self._is_permutation:  # It needs no sort, nor the memory of one.
            for number, block in enumerate(self.blocks()):
                result[block] = np.arange(len(block)) + number * BLOCK
        else:
            check_room(f"sorting {len(self):,} rows", len(self) * _SORTING_BYTES)
            result[:] = np.argsort(self.indices, kind="stable")
        return IndexMap(result)

    @cached_property
    def _is_permutation(self) -> bool:
        seen = np.zeros(len(self), bool)
        for block in self.blocks():
            if block.max() >= len(self):
                return False
            seen[block] = True
        return bool(seen.all())

    @cached_property
    def checksum(self) -> str:
        """This is the XXH3-128 of the indices, as little-endian integers of 64 bits."""
        digest = xxhash.xxh3_128()
        for block in self.blocks():
            digest.update(block.astype("<i8").data)
        return digest.hexdigest()

    @cached_property
    def ascends(self) -> bool:
        if isinstance(indices := self.indices, range):
            return indices.step > 0
        return bool((indices[:-1] <= indices[1:]).all())

    @property
    def spread(self) -> Spread:
        if self._spread is None:
            self._spread = self._measured()
        return self._spread

    def _measured(self) -> Spread:
        if isinstance(indices := self.indices, range):
            step = abs(indices.step)
            return Spread(abs(indices[-1] - indices[0]) + 1, step, float(step > 1))
        way = breaks = 0.0
        for start in range(0, len(self), BLOCK):
            steps = abs(np.diff(self.part(start, start + BLOCK + 1)))
            way, breaks = way + steps.sum(dtype=float), breaks + np.count_nonzero(steps > 1)
        net = int(indices[-1]) - int(indices[0])
        forward, backward = (way + net) / 2, (way - net) / 2
        extent, travel = int(indices.max()) - int(indices.min()) + 1, max(forward, backward, 1)
        turns = bool(forward and backward)
        return Spread(extent, travel / len(self), breaks / len(self), is_scattered=turns)

    @property
    def sorted_spread(self) -> Spread:
        """The same indices would have this spread in ascending order."""
        step = self.spread.extent / len(self)
        return Spread(self.spread.extent, step, min(max(step - 1, 0), self.spread.breaks))

    def in_bands(self, length: int) -> "tuple[IndexMap, IndexMap]":
        """Return two maps that do this one's work in turn, and neither of which reads at random.

        The first goes through the source in bands of `length` of the wanted indices, and puts each
        band in the order of the canvas. Any stretch of the canvas is then one run in each band.
        For 5, 0, 3, 1, 4, 2 and bands of 3, the maps are 0, 1, 2, 5, 3, 4 and 3, 0, 4, 1, 5, 2.
        """
        first, second = (self._derived.get((length, step)) for step in (0, 1))
        if first is None or second is None:
            indices = np.asarray(self.indices)
            # A band begins where its first index does, as an index may be wanted several times.
            starts: Values = np.arange(length, len(self), length)
            if not (is_even := self._is_permutation):
                bounds = (ascending := np.sort(indices))[starts]
                starts = ascending.searchsorted(bounds)
                del ascending

            def band_of(rows: slice) -> Values:
                if is_even:  # Dividing is ten times faster than searching.
                    return np.asarray(indices[rows] // min(length, len(self)))
                return np.searchsorted(bounds, indices[rows], "right")

            places = sorted_places(np.diff([0, *starts, len(self)]), band_of)
            spread = self.spread._replace(most_runs=len(starts) + 1, is_scattered=False)
            first = IndexMap(placed(indices, places), self.sorted_spread)
            second = IndexMap(places, spread._replace(extent=len(self), step=len(self)))
            self._derived.update({(length, 0): first, (length, 1): second})
        return first, second


def index_dtype(length: int) -> DType:
    return np.dtype(np.uint32 if length < 2**32 else np.int64)


def sorted_places(totals: Values, key: Callable[[slice], Values]) -> Values:
    """Return where a stable sort by their keys would put some items, of which `totals[k]` have
    the key k. This is a counting sort, because `numpy.argsort` takes four times the memory."""
    count, kinds = int(totals.sum()), len(totals)
    free, places = totals.cumsum() - totals, np.empty(count, index_dtype(count))
    step = max(BLOCK, kinds)  # Each stretch goes through all kinds.
    for start in range(0, count, step):
        keys = key(rows := slice(start, start + step)).astype(np.min_scalar_type(kinds))
        order, counts = np.argsort(keys, kind="stable"), np.bincount(keys, minlength=kinds)
        places[rows][order] = run_indices(free, counts).astype(places.dtype)
        free += counts
    return places


def placed(items: Values, places: Values) -> Values:
    """Return the items, each at its place."""
    result = np.empty_like(items)
    for start in range(0, len(items), BLOCK):
        result[places[start : start + BLOCK].astype(np.intp)] = items[start : start + BLOCK]
    return result
