"""How the bytes of tied arrays are spread along the dimension of a split."""

import numpy as np

from arraysplit_cli.jobs.probe import source_blocks
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.index_map import BLOCK
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.ties import Ragged
from arraysplit_cli.partition.cuts import Weights


class TiedWeights:
    def __init__(self, source: Source, dimension: str) -> None:
        """`source` has its arrays as one part holds them."""
        assert source.contents.ties is not None
        self.source, self.ties, self.dimension = source, source.contents.ties, dimension
        self.length = self.ties.lengths[dimension]
        self._places = {member: place for place, member in enumerate(self.ties.members)}
        self._counts: dict[str, Values] = {}

    def of(self, name: str, nbytes: float, axis: int | None) -> Weights | None:
        """Return None for an array that every part holds whole."""
        if member := self._member(name):
            place = self._places[member]
            return Weights.of([place, place + 1], [nbytes])
        for ragged in self.ties.ragged:
            if name in ragged.entries and self.dimension in (ragged.rows, ragged.columns):
                if ragged.label not in self._counts:
                    self._counts[ragged.label] = self._entries_before(ragged)
                ends = self._counts[ragged.label]
                return Weights(np.arange(self.length + 1.0), ends * (nbytes / max(ends[-1], 1)))
            if name == ragged.offsets and self.dimension == ragged.rows:
                axis = 0
        return None if axis is None else Weights.of([0, self.length], [nbytes])

    def _member(self, name: str) -> str | None:
        depth = self.ties.members[0].count("/") + 1 if self.ties.members else 0
        return top if (top := "/".join(name.split("/")[:depth])) in self._places else None

    def _entries_before(self, ragged: Ragged) -> Values:
        """Return how many entries lie before each index of the dimension, and before its end."""
        if self.dimension == ragged.rows:
            offsets = source_blocks(self.source, ragged.offsets, (4 * BLOCK,))
            return np.concatenate(list(offsets)).astype(np.float64)
        assert ragged.keys is not None
        counts = np.zeros(self.length + 1)
        for keys in source_blocks(self.source, ragged.keys, (4 * BLOCK,)):
            np.add.at(counts[1:], keys.clip(0, self.length - 1), 1)
        return counts.cumsum()
