"""Taking a ragged array or a sparse matrix from its inputs to its outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, product
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.offset_forms import ends_in
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.errors import Refusal
from arraysplit_cli.lazy import LazyArray
from arraysplit_cli.lazy.elementwise import Map
from arraysplit_cli.lazy.rows import RowReader
from arraysplit_cli.lazy.runs import Offsets, Runs, TakeRuns, ends_of
from arraysplit_cli.lazy.sparse import Block, ColumnParts, Interleaved, Keys, TakeColumns
from arraysplit_cli.lazy.stored import stored_in
from arraysplit_cli.lazy.take import take
from arraysplit_cli.model.bindings import COUNTS, STARTS, Ragged
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.model.index_map import BLOCK, IndexMap, index_dtype
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.tiling import Spans, grid_index
from arraysplit_cli.partition import OwnCuts
from arraysplit_cli.room import check_room

_ROW_BYTES, _PICKED_ROW_BYTES, _COLUMN_BYTES, _CELL_BYTES = 8, 64, 24, 80
"""Planning takes so much for each row, picked row, picked-from column, and block of each part."""


class Shift(NamedTuple):
    """It moves the keys of one input to where its columns lie in a join."""

    amount: int
    dtype: DType

    def apply(self, values: Values, out: Values) -> None:
        out[...] = values
        out += self.amount

    def facts(self) -> Any:
        return ["shift", self.amount]


def cut_ragged(
    dataset: Dataset, ragged: Ragged, cuts: Mapping[str, Spans], kind: "type[Matrix]"
) -> tuple[Dataset, dict[str, OwnCuts], int]:
    """Return the dataset with its arrays as the parts have them, where each is cut, and how many
    entries are lost because their row and their column go to different parts."""
    names, grid = set(ragged.dimensions), dataset.grid
    rows, columns = (_rows_of(dataset, name, cuts) for name in (ragged.rows, ragged.columns))
    is_joined = grid is not None and ragged.offsets in grid.own
    if not (is_joined or names & cuts.keys()) and rows is columns is None:
        return dataset, {}, 0
    row_spans = cuts.get(ragged.rows) or Spans.whole(dataset.contents.schema.lengths[ragged.rows])
    is_diagonal = ragged.rows == ragged.columns
    column_spans = None if is_diagonal else cuts.get(ragged.columns or "")
    with OpenFiles(dataset.files) as files:
        matrix = kind(dataset, ragged, is_joined, partial(RowReader, files))
        if column_spans is None or len(column_spans) == 1:
            matrix.pick(
                rows, columns, row_spans.edges if is_diagonal and len(row_spans) > 1 else None
            )
            entries, offsets = matrix.cut_rows(row_spans)
        else:
            if list(row_spans.lengths) != np.diff(row_spans.edges).tolist():
                raise Refusal(
                    f"--stride or --overlap cannot go with a grid, as {ragged.label} is sparse."
                )
            matrix.pick_rows(rows)
            matrix.pick(None, columns, None)
            is_transposed = list(cuts) == [ragged.columns, ragged.rows]
            entries, offsets = matrix.cut_tiles(row_spans, column_spans, is_transposed)
    arrays, changed, own = {**matrix.entries, ragged.offsets: matrix.offsets}, {}, {}
    for variable in dataset.contents.variables:
        if name := stands_for(dataset.contents, ragged, variable):
            spans = offsets if name == ragged.offsets else entries
            array = arrays.get(variable.name, dataset.arrays[variable.name])
            array = array.but(shape=(spans.edges[-1] + spans.left_out, *variable.shape[1:]))
            changed[variable.name] = (
                replace(variable, shape=array.shape).with_dtype(array.dtype),
                array,
            )
            own[variable.name] = _own_cuts(spans, names, cuts)
    return dataset.with_arrays(changed), own if names & cuts.keys() else {}, matrix.dropped


def stands_for(contents: Contents, ragged: Ragged, variable: Variable) -> str | None:
    """Return the array of `ragged` that a variable is, or whose dimension it is."""
    names = ragged.offsets, *ragged.entries
    if variable.name in names:
        return variable.name
    if variable.has_values or not variable.shape or not variable.dim(0):
        return None
    return next(
        (v.name for v in contents.arrays if v.name in names and v.dim(0) == variable.dim(0)), None
    )


def wide_enough(dtype: DType, largest: int) -> DType:
    """Positions keep their dtype if it holds them. scipy and pandas want signed ones."""
    while np.iinfo(dtype).max < largest:
        dtype = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")
    return dtype


def _rows_of(dataset: Dataset, name: str | None, cuts: Mapping[str, Spans]) -> IndexMap | None:
    """Return the stored indices that a dimension shows, without those that the cuts leave out."""
    rows = dataset.rows_of(dataset.contents.schema.dimensions[name], True) if name else None
    if name and name in cuts and cuts[name].left_out:
        held = IndexMap(range(cuts[name].stops[-1]))
        return held if rows is None else rows.then(held)
    return rows


def _own_cuts(spans: Spans, names: set[str], cuts: Mapping[str, Spans]) -> OwnCuts:
    if names >= cuts.keys():
        return OwnCuts([spans], (0,))
    each = [spans if name in names else cut for name, cut in cuts.items()]
    return OwnCuts(each, tuple(0 if name in names else None for name in cuts))


class Matrix:
    """A ragged array begins as its inputs hold it, and each step wraps its arrays in others."""

    def __init__(
        self, dataset: Dataset, ragged: Ragged, is_joined: bool, reader: Callable[..., RowReader]
    ) -> None:
        self.ragged, self.reader, self.dropped = ragged, reader, 0
        self.entries = {name: dataset.arrays[name] for name in ragged.entries}
        self.offsets = dataset.arrays[ragged.offsets]
        self.columns = dataset.stored.contents.schema.lengths.get(ragged.columns or "", 0)
        grid = dataset.grid.cuts if dataset.grid and is_joined else ()
        cuts = {str(cut.name): cut.spans for cut in grid}
        if ragged.keys and ragged.columns:
            keys, most = self.entries[ragged.keys], dataset.contents.schema.lengths[ragged.columns]
            dtype = wide_enough(keys.dtype, max(self.columns, most) - 1)
            self.entries[ragged.keys] = stored = stored_in(keys).but(dtype=dtype)
            if ragged.columns in cuts:
                axis, edges = list(cuts).index(ragged.columns), cuts[ragged.columns].edges
                places = (grid_index(n, [*cuts.values()]) for n in range(len(dataset.files.paths)))
                shifts = [(Shift(edges[place[axis]], dtype),) for place in places]
                self.entries[ragged.keys] = Map(stored, shifts, dtype)
        self.ends = self._read_offsets(dataset.stored, cuts)
        """These are the offsets of the rows, as the steps so far make them."""

    def _read_offsets(self, stored: Dataset, cuts: Mapping[str, Spans]) -> Values:
        """Return the offsets of the inputs as one, and join their entries if they lie abreast."""
        ragged, paths = self.ragged, stored.files.paths
        rows = cuts.get(ragged.rows) or Spans.whole(stored.contents.schema.lengths[ragged.rows])
        self._check_room(rows.edges[-1] * _ROW_BYTES)
        offsets = stored_in(self.offsets).but(dtype=np.dtype(np.int64))
        read = self.reader(list(map(range, offsets.shape[1:])))
        sizes = {name: array.tiling.spans[0] for name, array in self.entries.items()}
        spans, entries = offsets.tiling.spans[0], sizes[ragged.entries[0]]
        ends = np.zeros(
            rows.edges[-1] + 1, index_dtype(stored.arrays[ragged.entries[0]].shape[0] + 1)
        )
        ends[0] = entries.edges[0]  # The first rows may be in no part's core.
        grid: list[list[Block]] = [[] for _ in range(len(rows))]
        joined = [name for name in cuts if name in ragged.dimensions]
        places = product(*(range(len(cuts[name])) for name in joined))
        for number, (place, file) in enumerate(zip(places, offsets.tiling.files(), strict=True)):
            i = dict(zip(joined, place, strict=True)).get(ragged.rows, 0)
            grid[i].append(block := Block(spans.edges[number], entries.edges[number]))
            where = f"{paths[file]}: {ragged.offsets}" if len(paths) > 1 else ragged.offsets
            if (count := spans.lengths[number] - (ragged.form == STARTS)) != rows.lengths[i]:
                raise Refusal(f"{where} has offsets for {count:,} rows, not {rows.lengths[i]:,}.")
            totals = {name: own.lengths[number] for name, own in sizes.items()}
            for first, lengths in _row_lengths(
                partial(read, offsets), block.offsets, count, totals, where, ragged.form
            ):
                first += rows.starts[i]
                low, high = max(first, rows.edges[i]), min(first + len(lengths), rows.edges[i + 1])
                if low < high:
                    ends[low + 1 : high + 1] += lengths[low - first : high - first].astype(
                        ends.dtype
                    )
        np.cumsum(ends, out=ends)
        if len(grid[0]) > 1:
            self._wrap(lambda below: Interleaved(below, ends, offsets, rows.edges, grid))
        return ends

    def pick_rows(self, rows: IndexMap | None) -> None:
        if rows is None:
            return
        if (window := rows.window) is not None:
            ends = self.ends[window.start : window.start + len(window) + 1]
            self._take(Runs(ends[:1], ends[-1:] - ends[:1]))
            self.ends = ends - ends[0]
            return
        self._check_room(len(rows) * _PICKED_ROW_BYTES)
        indices = np.asarray(rows.indices)
        lengths = self.ends[1:][indices] - (starts := self.ends[indices])
        self._take(Runs(starts, lengths))
        self.ends = ends_of(lengths)

    def pick(
        self, rows: IndexMap | None, columns: IndexMap | None, edges: Sequence[int] | None
    ) -> None:
        """With `edges`, only the entries whose row and column lie between the same two are kept."""
        if columns is not None and columns.window == range(self.columns):
            columns = None
        if columns is None and edges is None:
            return self.pick_rows(rows)
        # The columns are picked while the rows ascend, as their keys are read beside the values.
        ranks = None if rows is None or rows.ascends else rows.sorting()
        self.pick_rows(rows if rows is None or ranks is None else rows.then(ranks))
        diagonal = None
        if edges is not None:
            numbers = np.arange(len(edges) - 1, dtype=np.min_scalar_type(len(edges)))
            parts = numbers.repeat(np.diff(edges))
            diagonal = parts if ranks is None else parts[ranks.indices], edges
        columns = IndexMap(range(self.columns)) if columns is None else columns
        self._check_room(0 if isinstance(columns.indices, range) else self.columns * _COLUMN_BYTES)
        self._take_columns(TakeColumns(self._keys(), self.reader(), columns, diagonal))
        return self.pick_rows(None if ranks is None else ranks.sorting())

    def _take_columns(self, keys: TakeColumns) -> None:
        self._wrap(lambda below: keys if below is keys.below else keys.over(below))
        self.ends, self.columns, self.dropped = keys.kept, len(keys.picks), keys.dropped

    def cut_rows(self, rows: Spans) -> tuple[Spans, Spans]:
        """Return the spans of the entries and of the offsets."""
        offsets = Offsets(self.offsets, self.ends, rows, self.ragged.form)
        edges, starts, stops = (
            self.ends[list(n)].tolist() for n in (rows.edges, rows.starts, rows.stops)
        )
        entries = Spans(edges, starts, stops, int(self.ends[-1]) - edges[-1])
        largest = 0 if self.ragged.form == COUNTS else max(entries.lengths)
        self.offsets = offsets.but(dtype=wide_enough(offsets.dtype, largest))
        return entries, Spans.between(offsets.edges.tolist())

    def cut_tiles(self, rows: Spans, columns: Spans, is_transposed: bool) -> tuple[Spans, Spans]:
        parts = ColumnParts(self._keys(), rows.edges, columns.edges)
        self._check_room(parts.table_cells * _CELL_BYTES)
        parts.count_entries(self.reader())
        tiles = list(product(range(len(rows)), range(len(columns))))
        tiles.sort(key=lambda tile: tile[::-1] if is_transposed else tile)
        (entries, sizes), (offsets, lengths) = parts.entry_runs(tiles), parts.offset_runs(tiles)
        self._wrap(
            lambda below: TakeRuns(parts if below is parts.below else parts.over(below), entries)
        )
        wide = self.offsets.but(dtype=wide_enough(self.offsets.dtype, max(sizes)))
        self.offsets = TakeRuns(parts.over(wide, "offsets"), offsets)
        return Spans.between([0, *accumulate(sizes)]), Spans.between([0, *accumulate(lengths)])

    def _wrap(self, wrapper: Callable[[LazyArray], LazyArray]) -> None:
        self.entries = {name: wrapper(array) for name, array in self.entries.items()}

    def _take(self, runs: Runs) -> None:
        """A single run of stored entries is a plain range, and so keeps the direct routes."""
        is_range, start = len(runs.starts) < 2, int(runs.starts[:1].sum())
        window = IndexMap(range(start, start + int(runs.ends[-1])))
        self._wrap(
            lambda a: take(a, 0, window) if is_range and not a.is_by_rows else TakeRuns(a, runs)
        )

    def _keys(self) -> Keys:
        name = str(self.ragged.keys)
        return Keys(self.entries[name], self.ends, self.columns, name)

    def _check_room(self, nbytes: int) -> None:
        check_room(f"keeping track of the rows of {self.ragged.label}", nbytes, 2 * nbytes)


def _row_lengths(
    read: Callable[[int, int], Values],
    start: int,
    count: int,
    totals: Mapping[str, int],
    where: str,
    form: str,
) -> Iterator[tuple[int, Values]]:
    """Yield the lengths of an input's rows, in blocks with the number of their first."""
    end = 0
    for first in range(0, max(count, 1), BLOCK):
        offsets = read(start + first, start + min(first + BLOCK, count) + (form == STARTS))
        if form != STARTS:
            if (ends := ends_in(offsets, form, end) if count else np.empty(0, int)) is None:
                raise Refusal(f"{where} has intervals that do not lie end to end from 0.")
            offsets = np.append(end, ends)
        end = offsets[-1]
        if not first and offsets[0]:
            raise Refusal(f"{where} begins with {offsets[0]}. Offsets must begin with 0.")
        if ((lengths := np.diff(offsets)) < 0).any():
            raise Refusal(
                f"{where} falls after entry {first + (lengths < 0).argmax()}. Offsets must not."
            )
        for name, total in totals.items():
            if offsets[-1] > total or (first + BLOCK >= count and offsets[-1] < total):
                raise Refusal(
                    f"{where} reaches {offsets[-1]:,}, and {name} has the length {total:,}. "
                    "Offsets hold the start of each row and then the end of the last, or else "
                    "the end, the length or both ends of each."
                )
        yield first, lengths
