"""Which objects an array has stored, found by listing its folders instead of asking for each."""

import re
import threading
import weakref
from array import array
from collections.abc import Iterator
from itertools import islice
from math import prod
from operator import lt

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.zarr.metadata import Metadata
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.layout import Values
from arraysplit_cli.storage import Location
from arraysplit_cli.storage.base import Status

_NAMES_PER_REQUEST = 4
"""Listing this many names takes as long as asking for one object that is absent."""
_REMOTE_NAMES_PER_REQUEST = 32
"""A page has a thousand names, but pages follow each other while other requests overlap."""
_LEAST_REQUESTS = 32
_BLOCK = 256
_FREE_BLOCKS = [None] * 2048
"""A listing takes one of these for each `_BLOCK` objects after its first, and returns them when it
is dropped. So however many arrays are open, their listings fit in 4 MiB."""


def walk(folder: Location, metadata: Metadata) -> Iterator[tuple[str, bool, Shape | None]]:
    """Yield each key below an array, whether it is a folder, and the index that it stands for."""
    pattern = re.compile(metadata.key_pattern)
    for key, is_folder, _ in folder.walk():
        found = pattern.fullmatch(key)
        yield key, is_folder, tuple(map(int, found.groups())) if found else None


class Listing:
    """Lists an array once it is known to have gaps, and only as far as that has paid for itself.

    So an array without gaps is never listed, and a small job does not list a large array.
    """

    def __init__(self, folder: Location, metadata: Metadata) -> None:
        self.folder, self.metadata = folder, metadata
        self.has_gaps = folder.is_remote
        """Gaps are assumed of a remote array, since to look for one takes as long as a page."""
        self._numbers: Values | None = None
        """The sorted row-major numbers of the stored objects."""
        self._requests, self._next_attempt = 0, float(_LEAST_REQUESTS)
        self._lock = threading.Lock()

    def few_in(self, box: Box) -> list[Shape] | None:
        """Return the stored objects that `box` meets, if they are known to be under half of all."""
        cells = box.cell_ranges(self.metadata.grid)
        count = prod(map(len, cells))
        if not self.has_gaps and count >= _LEAST_REQUESTS:
            self._has(tuple(axis[len(axis) // 2] for axis in cells))
        if not self.has_gaps or not count or (numbers := self._listed(count)) is None:
            return None
        corners = [axis[0] for axis in cells], [axis[-1] for axis in cells]
        first, last = map(self.metadata.number, corners)
        numbers = numbers[numbers.searchsorted(first) : numbers.searchsorted(last, "right")]
        if not len(numbers):
            return []
        if len(numbers) > _BLOCK * count:  # Asking for each is faster than sifting these.
            return None
        indices = np.stack(np.unravel_index(numbers, self.metadata.counts), axis=1)
        indices = indices[((corners[0] <= indices) & (indices <= corners[1])).all(axis=1)]
        return list(map(tuple, indices.tolist())) if 2 * len(indices) < count else None

    def has_none_in(self, box: Box) -> bool:
        if self.folder.is_remote:  # Asking for objects in turn would take longer than the tasks.
            return self.few_in(box) == []
        cells = box.cells(self.metadata.grid)
        # Unless a gap is known, the first object either settles the question or shows one.
        if not self.has_gaps and any(map(self._has, islice(cells, 1))):
            return False
        few = self.few_in(box)
        return not any(map(self._has, cells)) if few is None else not few

    def bytes_in(self, box: Box) -> int:
        """Return the size of the stored objects that `box` meets."""
        total, may_list = 0, True
        for status in map(self._status, box.cells(self.metadata.grid)):
            if status:
                total += status.size
            elif may_list:
                if (few := self.few_in(box)) is not None:
                    return sum(found.size for found in map(self._status, few) if found)
                may_list = False
        return total

    def _has(self, index: Shape) -> bool:
        return self._status(index) is not None

    def _status(self, index: Shape) -> Status | None:
        if (status := (self.folder / self.metadata.key(index)).status()) is None:
            self.has_gaps = True
        return status

    def _listed(self, requests: int) -> Values | None:
        with self._lock:
            self._requests += requests
            if self._numbers is None and self._requests >= self._next_attempt:
                self._next_attempt = 4 * self._requests
                rate = _REMOTE_NAMES_PER_REQUEST if self.folder.is_remote else _NAMES_PER_REQUEST
                try:
                    self._numbers = self._list(rate * self._requests)
                except (IndexError, OSError, OverflowError, Refusal):
                    # Asking for each object still works, or says what is wrong with it.
                    self._next_attempt = np.inf
            return self._numbers

    def _list(self, most_names: int) -> Values | None:
        """Return None if there are over `most_names`. Raise IndexError if memory is short."""
        counts, numbers = self.metadata.counts, array("q")
        if not counts or prod(counts) >= 2**63:
            raise OverflowError
        names = walk(self.folder, self.metadata)
        for key, is_folder, index in islice(names, min(most_names, 2**62)):
            if index is not None and all(map(lt, index, counts)):
                numbers.append(self.metadata.number(index))
                if len(numbers) > _BLOCK * (len(_FREE_BLOCKS) + 1):
                    raise IndexError
            elif index is None and not is_folder and re.fullmatch(r"(c|\d+)(/\d+)*", key):
                raise Refusal(f"{key} should be a folder, and may be a broken link.")
        if next(names, None):
            return None
        for _ in range(len(numbers) // _BLOCK):
            weakref.finalize(self, _FREE_BLOCKS.append, _FREE_BLOCKS.pop())
        listed = np.frombuffer(numbers, np.int64)
        listed.sort()
        return listed
