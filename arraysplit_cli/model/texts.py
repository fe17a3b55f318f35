"""Holding many texts of which few may be distinct."""

from array import array
from collections.abc import Iterable
from itertools import islice
from sys import getsizeof

import numpy as np

from arraysplit_cli import room
from arraysplit_cli.model.index_map import BLOCK
from arraysplit_cli.model.layout import Values

_ROW_BYTES, _TEXT_BYTES = 14, 170
"""Numbering and sorting take so much for each row, and for each distinct text besides itself."""
_LATER_BYTES = 600
"""All that a job goes on to do with a distinct text takes at most so much, and two copies of it."""
_SAMPLED = 256


class _Full(Exception):
    pass


class _Numbers(dict[str, int]):
    """It numbers texts as they come, for as long as they fit."""

    def __init__(self) -> None:
        self.nbytes, self.most = 0, room.spare()

    def __missing__(self, text: str) -> int:
        self.take(getsizeof(text) + _TEXT_BYTES)
        return self.setdefault(text, len(self))

    def take(self, nbytes: int) -> None:
        self.nbytes += nbytes
        if self.nbytes > self.most:
            raise _Full


def numbered(texts: Iterable[str], what: str) -> tuple[list[str], Values]:
    """Return the distinct texts in the order in which they came, and the number of each text."""
    texts, numbers, codes = iter(texts), _Numbers(), array("I")
    try:
        while block := array("I", map(numbers.__getitem__, islice(texts, BLOCK))):
            numbers.take(len(block) * _ROW_BYTES)
            codes += block
    except _Full:
        sample = {hash(text): getsizeof(text) for text in numbers if not hash(text) % _SAMPLED}
        nbytes, rows = numbers.nbytes, len(codes) + BLOCK
        del codes[:]
        numbers.clear()
        # A sample by hash tells how many are distinct, in a fraction of their memory.
        for text in texts:
            rows += 1
            if not (key := hash(text)) % _SAMPLED:
                sample[key] = getsizeof(text)
        count, size = len(sample) * _SAMPLED, sum(sample.values()) * _SAMPLED
        nbytes = max(nbytes, rows * _ROW_BYTES + count * _TEXT_BYTES + size)
        room.refuse(what, nbytes, count * _LATER_BYTES + 2 * size)
    return list(numbers), np.frombuffer(codes, np.uint32)
