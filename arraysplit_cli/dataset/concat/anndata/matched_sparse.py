"""The sparse matrices of a join whose inputs have different names on an axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from arraysplit_cli.conventions.cf.agreement import are_close
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.anndata.matching import differing
from arraysplit_cli.dataset.ragged import Matrix, wide_enough
from arraysplit_cli.lazy.elementwise import Map
from arraysplit_cli.lazy.matched import Match
from arraysplit_cli.lazy.rows import Constant
from arraysplit_cli.lazy.runs import Runs, checksum, ends_of
from arraysplit_cli.lazy.sparse import TakeColumns
from arraysplit_cli.lazy.stored import stored_in
from arraysplit_cli.model.casting import unfit_at
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.tiling import Spans

_RUN_BYTES, _ENTRY_BYTES = 64, 96
"""Planning takes so much for each row of each input, and for each entry that is kept once."""


@dataclass(frozen=True, eq=False)
class Renumber:
    """It gives the keys of one input their places among the columns of all."""

    places: Values
    dtype: DType

    def apply(self, values: Values, out: Values) -> None:
        if values.size and not 0 <= values.min() <= values.max() < len(self.places):
            raise unfit_at(values, (values < 0) | (values >= len(self.places)), "which is no index")
        self.places.astype(out.dtype, copy=False).take(values, out=out, mode="clip")

    def facts(self) -> Any:
        return ["renumber", checksum(self.places)]


class MatchedMatrix(Matrix):
    """It begins as the rows of all inputs end to end, whichever axis they are joined on."""

    def _read_offsets(self, stored: Dataset, cuts: Mapping[str, Spans]) -> Values:
        ragged, count, lengths = (
            self.ragged,
            len(stored.files.paths),
            stored.contents.schema.lengths,
        )
        self._stored = stored
        self._rows, self._columns = (
            None if name in cuts else stored.matches.get(name) or _as_it_is(lengths[name], count)
            for name in ragged.dimensions
        )
        if self._rows:
            spans = Spans.between([0, *accumulate(map(len, self._rows.places))])
            cuts = {ragged.rows: spans}
        return super()._read_offsets(stored, cuts)

    def pick(
        self, rows: IndexMap | None, columns: IndexMap | None, edges: Sequence[int] | None
    ) -> None:
        if self._columns:
            self._renumber(self._columns)
        if self._rows and self._columns:
            self._keep_once(self._rows, self._columns)
        elif self._columns:
            self._keep_sorted(self._columns)
        elif self._rows:
            # The columns are picked while the rows lie as stored. Afterwards that would read at
            # random, so keys that a reordering mixes between the inputs stay unsorted.
            super().pick(None, columns, None)
            return self._gather(self._rows, rows)
        return super().pick(rows, columns, edges)

    def _renumber(self, match: Match) -> None:
        keys = self.entries[name := str(self.ragged.keys)]
        dtype = wide_enough(keys.dtype, match.length)
        steps = [(Renumber(own, dtype),) for own in match.places]
        self.entries[name] = Map(stored_in(keys), steps, dtype)

    def _keep_sorted(self, match: Match) -> None:
        """Where no column is lost or passes another, the values are copied as they are stored."""
        kept = [own[own < match.length] for own in match.places]
        drops = sum(map(len, kept)) < sum(map(len, match.places))
        sorts = any((np.diff(own) < 0).any() for own in kept)
        if drops or sorts:
            keys = self._keys()._replace(columns=match.length + drops)
            self._take_columns(
                TakeColumns(keys, self.reader(), IndexMap(range(match.length)), None, sorts)
            )

    def _gather(self, match: Match, rows: IndexMap | None) -> None:
        """Make one row of the rows that the inputs have for a name."""
        wanted = np.arange(match.length) if rows is None else np.asarray(rows.indices)
        self._check_room(len(wanted) * len(match.origins) * _RUN_BYTES)
        origins = np.stack([own[wanted] for own in match.origins], 1)
        indices = origins.clip(0) + np.array([0, *accumulate(map(len, match.places[:-1]))])
        starts = self.ends[indices]
        lengths = (self.ends[indices + (origins >= 0)] - starts).astype(np.int64)
        self._take(Runs(starts.ravel(), lengths.ravel()))
        self.ends = ends_of(lengths.sum(1))

    def _keep_once(self, rows: Match, columns: Match) -> None:
        """Hold the entries of all inputs, which must agree wherever two have a row and a column."""
        self._check_room(int(self.ends[-1]) * _ENTRY_BYTES)
        (name,), key_name, read = self.ragged.values, str(self.ragged.keys), self.reader()
        values, keys = (read(self.entries[n], 0, int(self.ends[-1])) for n in (name, key_name))
        files = np.arange(len(rows.places)).repeat(list(map(len, rows.places)))
        files, places = (own.repeat(np.diff(self.ends)) for own in (files, np.hstack(rows.places)))
        is_kept = (places < rows.length) & (keys < columns.length) & (values != 0)
        values, keys, files, places = (own[is_kept] for own in (values, keys, files, places))
        cells = places.astype(np.int64) * columns.length + keys
        _, firsts, ranks = np.unique(cells, return_index=True, return_inverse=True)
        joining = self._stored.recipe.joining
        is_odd = ~are_close(values[firsts][ranks], values, joining.tolerance if joining else 0)
        places, keys = places[firsts], keys[firsts]
        for file, origins in enumerate(zip(rows.origins, columns.origins, strict=True)):
            due = np.count_nonzero((origins[0][places] >= 0) & (origins[1][keys] >= 0))
            if is_odd[own := files == file].any() or due != np.count_nonzero(own):
                raise differing(self._stored, {self.ragged.label: max(file, 1)})
        self.entries = {
            name: Constant(self.entries[name], values[firsts]),
            key_name: Constant(self.entries[key_name], keys),
        }
        self.ends = ends_of(np.bincount(places, minlength=rows.length))


def _as_it_is(length: int, count: int) -> Match:
    return Match(length, same := [np.arange(length)] * count, same)
