"""Lazy arrays that work on the columns of a sparse matrix, whose entries are stored row by row.

A matrix in CSC is the same with its axes swapped. Each node is given `ends`, the offsets of the
rows that lie below it, and reads them in blocks of whole rows.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.lazy import LazyArray
from arraysplit_cli.lazy.rows import RowArray, RowReader, chunk_length
from arraysplit_cli.lazy.runs import Runs, checksum, copy_runs, ends_of, row_blocks, rows_around
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.elements import run_indices
from arraysplit_cli.model.index_map import IndexMap, index_dtype
from arraysplit_cli.model.layout import Values

BLOCK_ENTRIES = 2**16
_ENTRY_BYTES = 64
"""Working on one entry of a block takes this much memory."""


class Keys(NamedTuple):
    """The column of each entry of a matrix, whose rows have the offsets `ends`."""

    array: LazyArray
    ends: Values
    columns: int
    label: str

    def of_rows(self, read: RowReader, first: int, last: int) -> Values:
        keys = read(self.array, int(self.ends[first]), int(self.ends[last]))
        if len(keys) and not 0 <= keys.min() <= keys.max() < self.columns:
            wrong = keys[(keys < 0) | (keys >= self.columns)][0]
            raise Refusal(f"{self.label} is damaged: it has the index {wrong} of {self.columns:,}.")
        return keys


class _ByKeys(RowArray):
    """It is made for the keys of a matrix, and a copy of it serves the values."""

    def __init__(self, keys: Keys) -> None:
        super().__init__(keys.array, int(keys.ends[-1]))
        self.ends, self.keys, self.gives, self.tables = keys.ends, keys, "keys", [keys.ends]
        self.longest = int(np.diff(keys.ends).max(initial=0))

    def over(self, below: LazyArray, gives: str = "values") -> Self:
        other = self.but(gives=gives)
        RowArray.__init__(other, below, self.shape[0])
        return other

    def memory(self, shape: Shape, nbytes: int) -> int:
        block, keys = max(BLOCK_ENTRIES, self.longest), self.keys.array
        of_keys = sum(node.memory((block,), 8 * block) for node in keys.nodes())
        return 2 * nbytes + block * _ENTRY_BYTES + 48 * chunk_length(keys) + of_keys

    def _values(self, read: RowReader, first: int, last: int) -> Values:
        return read(self.below, int(self.ends[first]), int(self.ends[last]))

    def _rows(self, first: int, last: int) -> Values:
        """Return the row of each entry of a block, counted from its first."""
        return np.repeat(np.arange(last - first), np.diff(self.ends[first : last + 1]))


class TakeColumns(_ByKeys):
    """It keeps the entries of chosen columns, under their new numbers and in their new order."""

    def __init__(
        self,
        keys: Keys,
        read: RowReader,
        picks: IndexMap,
        diagonal: tuple[Values, Sequence[int]] | None = None,
        sorts: bool = False,
    ) -> None:
        """With `diagonal`, each row has the number of a part, and keeps only the columns between
        that part's two edges. With `sorts`, the keys are put in order even if the picks ascend."""
        super().__init__(keys)
        ends, self.sorts = keys.ends, sorts or not picks.ascends
        self.picks, self.diagonal = picks, diagonal and (diagonal[0], np.array(diagonal[1]))
        self._order = self._firsts = None
        if not isinstance(picks.indices, range):
            self._order = np.argsort(picks.indices, kind="stable").astype(index_dtype(len(picks)))
            self._firsts = ends_of(np.bincount(picks.indices, minlength=keys.columns))
        self._repeats = self._firsts is not None and np.diff(self._firsts).max(initial=0) > 1
        self.kept, self.dropped = ends, 0
        """These are the offsets of what is kept, and the number of entries off the diagonal."""
        if diagonal or self._repeats or len(picks) != keys.columns:
            lengths = np.zeros(len(ends) - 1, index_dtype(max(self.longest, 1) * len(picks) + 1))
            for first, last in row_blocks(ends, 0, len(lengths), BLOCK_ENTRIES):
                places, _, dropped = self._chosen(keys.of_rows(read, first, last), first, last)
                starts = ends[first : last + 1] - ends[first]
                lengths[first:last] = np.diff(places.searchsorted(starts))
                self.dropped += dropped
            self.kept = ends_of(lengths)
        self.shape = (int(self.kept[-1]),)

    def facts(self) -> Iterator[Any]:
        yield ["columns", self.gives, self.picks.checksum, checksum(self.kept)]

    def rows(self, read: RowReader, start: int, stop: int) -> Values:
        low, high = rows_around(self.kept, start, stop)
        found = []
        for first, last in row_blocks(self.ends, low, high, BLOCK_ENTRIES):
            if self.kept[first] == self.kept[last]:
                continue
            places, new, _ = self._chosen(self.keys.of_rows(read, first, last), first, last)
            if self.gives == "keys":
                new = self._in_order(new, first, last) if self.sorts else new
                found.append(new.astype(self.dtype, copy=False))
                continue
            if self.sorts:
                places = places.take(_sorting(self._ranks_of_rows(first, last) + new))
            found.append(self._values(read, first, last).take(places, 0))
        skipped = start - int(self.kept[low])
        return np.concatenate(found)[skipped : skipped + stop - start]

    def _ranks_of_rows(self, first: int, last: int) -> Values:
        """Return for each kept entry what, added to its key, ranks it among those of all rows."""
        ranks = np.arange(last - first) * len(self.picks)
        dtype = index_dtype(int(ranks[-1]) + len(self.picks))
        return ranks.astype(dtype).repeat(np.diff(self.kept[first : last + 1]))

    def _in_order(self, keys: Values, first: int, last: int) -> Values:
        rows = self._ranks_of_rows(first, last)
        return np.asarray(np.sort(rows + keys) - rows)

    def _chosen(self, keys: Values, first: int, last: int) -> tuple[Values, Values, int]:
        """Return the places of the kept entries, their new keys, and how many the diagonal cost."""
        if isinstance(picks := self.picks.indices, range) and picks == range(len(picks)):
            places = np.flatnonzero(keys < len(picks))
            new = keys.take(places).astype(index_dtype(len(picks)), copy=False)
        elif isinstance(picks, range):
            new, rest = keys.astype(np.int64) - picks.start, np.zeros(1, np.int64)
            if picks.step != 1:
                new, rest = np.divmod(new, picks.step)
            places = np.flatnonzero((new >= 0) & (new < len(picks)) & (rest == 0))
            new = new[places]
        else:
            assert self._firsts is not None and self._order is not None
            firsts = self._firsts[keys].astype(np.int64)
            counts = self._firsts[1:][keys] - firsts
            if self._repeats:
                places, ranks = np.repeat(np.arange(len(keys)), counts), run_indices(firsts, counts)
            else:
                ranks = firsts[places := np.flatnonzero(counts)]
            new = self._order[ranks].astype(np.int64)
        if not self.diagonal:
            return places, new, 0
        parts = self.diagonal[0][first:last][self._rows(first, last)[places]]
        edges = self.diagonal[1]
        within = (new >= edges[parts]) & (new < edges[1:][parts])
        return places[within], (new - edges[parts])[within], len(new) - int(within.sum())


def _sorting(ranks: Values) -> Values:
    """Return a stable `argsort`, by the faster sorting of numbers that end in their places."""
    bits = len(ranks).bit_length()
    if int(ranks.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(ranks, kind="stable")
    packed = np.left_shift(ranks, bits, dtype=np.int64)
    packed |= np.arange(len(ranks))
    packed.sort()
    packed &= 2**bits - 1
    return np.asarray(packed)


class ColumnParts(_ByKeys):
    """It sorts each block of rows by the part that its columns go to. A part is then one run in
    each block, so a job in stages reads the matrix once, however many parts there are."""

    def __init__(self, keys: Keys, row_edges: Sequence[int], column_edges: Sequence[int]) -> None:
        super().__init__(keys)
        self.edges, self.count = np.array(column_edges), len(column_edges) - 1
        self.tops: list[int] = [0]
        """The blocks of each part of the rows begin at these numbers."""
        edges = [0]
        # The table has a number for each block and part, so many parts get larger blocks.
        self.longest = max(
            self.longest, entries := min(max(BLOCK_ENTRIES, 256 * self.count), 2**19)
        )
        for first, last in pairwise(row_edges):
            blocks = row_blocks(self.ends, first, last, entries, max(4 * entries // self.count, 1))
            edges += [stop for _, stop in blocks] or [last]
            self.tops.append(len(edges) - 1)
        self.blocks = np.array(edges)

    @property
    def table_cells(self) -> int:
        return (len(self.blocks) - 1) * self.count

    def count_entries(self, read: RowReader) -> None:
        """Fill the table. This reads all keys."""
        self.counts = np.zeros((len(self.blocks) - 1, self.count), np.int64)
        for block, (first, last) in enumerate(pairwise(self.blocks.tolist())):
            parts = self._parts(self.keys.of_rows(read, first, last))
            self.counts[block] = np.bincount(parts, minlength=self.count)
        self.before = np.cumsum(self.counts, 0) - self.counts
        for top, bottom in pairwise(self.tops):
            self.before[top:bottom] -= self.before[top].copy()

    def entry_runs(self, tiles: Sequence[tuple[int, int]]) -> tuple[Runs, list[int]]:
        """Return the runs that put these tiles end to end, and the number of entries in each."""
        return self._runs(tiles, self.counts, self.counts)

    def offset_runs(self, tiles: Sequence[tuple[int, int]]) -> tuple[Runs, list[int]]:
        """Each block has one more offset than rows, which only a tile's last block keeps."""
        sizes = np.repeat(np.diff(self.blocks)[:, None] + 1, self.count, 1)
        used = sizes - 1
        used[np.array(self.tops[1:]) - 1] += 1
        return self._runs(tiles, sizes, used)

    def _runs(
        self, tiles: Sequence[tuple[int, int]], sizes: Values, used: Values
    ) -> tuple[Runs, list[int]]:
        starts = (np.cumsum(sizes) - sizes.ravel()).reshape(sizes.shape)
        cells = [(slice(self.tops[i], self.tops[i + 1]), j) for i, j in tiles]
        runs = (np.concatenate([table[cell] for cell in cells]) for table in (starts, used))
        return Runs(next(runs), next(runs)), [int(used[cell].sum()) for cell in cells]

    def facts(self) -> Iterator[Any]:
        yield ["column parts", self.gives, checksum(self.edges, self.counts.ravel())]

    def rows(self, read: RowReader, start: int, stop: int) -> Values:
        if self.gives == "offsets":
            ends = (self.blocks + np.arange(len(self.blocks))) * self.count
        else:
            ends = self.ends[self.blocks]
        low, high = rows_around(ends, start, stop)
        found = list(self._sorted(read, range(low, high)))
        skipped = start - int(ends[low])
        return np.concatenate(found)[skipped : skipped + stop - start]

    def _sorted(self, read: RowReader, blocks: range) -> Iterator[Values]:
        for block in blocks:
            first, last = self.blocks[block : block + 2].tolist()
            parts = self._parts(keys := self.keys.of_rows(read, first, last))
            if self.gives == "offsets":
                width = last - first + 1
                cells = parts.astype(np.int64) * width + self._rows(first, last) + 1
                lengths = np.bincount(cells, minlength=self.count * width).reshape(-1, width)
                yield (lengths.cumsum(1) + self.before[block, :, None]).ravel().astype(self.dtype)
                continue
            order = np.argsort(parts, kind="stable")
            if self.gives == "keys":
                firsts = np.repeat(self.edges[:-1], self.counts[block])
                yield keys[order] - firsts.astype(keys.dtype)
            else:
                yield self._values(read, first, last)[order]

    def _parts(self, keys: Values) -> Values:
        dtype = np.min_scalar_type(self.count)
        if self.keys.columns > 2 * len(keys):
            return self.edges[1:].searchsorted(keys, "right").astype(dtype)
        # Looking up is ten times faster than searching, where the table is small.
        return np.repeat(np.arange(self.count, dtype=dtype), np.diff(self.edges)).take(keys)


class Block(NamedTuple):
    """One of the inputs that lie side by side."""

    offsets: int
    """The offset of its first row lies here, among those of all inputs end to end."""
    entries: int
    """Its entries begin here, among those of all inputs end to end."""


class Interleaved(RowArray):
    """It makes one row of the same row of several inputs, which hold different columns."""

    def __init__(
        self,
        below: LazyArray,
        ends: Values,
        offsets: LazyArray,
        row_edges: Sequence[int],
        grid: Sequence[Sequence[Block]],
    ) -> None:
        """Between two `row_edges` lie the inputs of one list of the `grid`."""
        super().__init__(below, int(ends[-1]))
        self.ends, self.offsets, self.row_edges, self.grid = ends, offsets, row_edges, grid
        self.longest = int(np.diff(ends).max(initial=0))

    def memory(self, shape: Shape, nbytes: int) -> int:
        return (
            2 * nbytes + 4 * self.longest * self.dtype.itemsize + 2 * BLOCK_ENTRIES * _ENTRY_BYTES
        )

    def facts(self) -> Iterator[Any]:
        yield ["interleaved", checksum(self.ends)]

    def rows(self, read: RowReader, start: int, stop: int) -> Values:
        low, high = rows_around(self.ends, start, stop)
        origin = int(self.ends[low])
        out = read.empty(self, int(self.ends[high]) - origin)
        for inputs, (top, bottom) in zip(self.grid, pairwise(self.row_edges), strict=True):
            for first, last in row_blocks(self.ends, max(low, top), min(high, bottom), len(out)):
                places = self.ends[first:last].astype(np.int64) - origin
                for block in inputs:
                    at = block.offsets + first - top
                    offsets = read(self.offsets, at, at + last - first + 1)
                    begin, end = int(offsets[0]), int(offsets[-1])
                    values = read(self.below, block.entries + begin, block.entries + end)
                    copy_runs(
                        values, offsets[:-1] - begin, lengths := np.diff(offsets), out, places
                    )
                    places += lengths
        return out[start - origin : stop - origin]
