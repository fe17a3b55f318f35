"""The views that take a ragged array or a sparse matrix from its inputs to its outputs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, product
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.engine.copy.canvas import Canvas
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.engine.copy.viewing import Read, reader
from arraysplit_cli.engine.job import Resources
from arraysplit_cli.engine.memory import check_room
from arraysplit_cli.errors import Refusal
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.model.index_map import BLOCK, IndexMap, index_dtype
from arraysplit_cli.model.layout import DType, Layout, Values
from arraysplit_cli.model.ties import Ragged
from arraysplit_cli.model.tiling import Spans, Tiling, grid_index
from arraysplit_cli.model.transforms import Transform
from arraysplit_cli.partition import OwnCuts
from arraysplit_cli.plan import Plan, View
from arraysplit_cli.plan.runs import Offsets, Runs, ends_of
from arraysplit_cli.plan.sparse import Block, ColumnParts, Interleaved, Keys, PickedColumns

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
    source: Source, ragged: Ragged, cuts: Mapping[str, Spans], resources: Resources
) -> tuple[Source, dict[str, OwnCuts], int]:
    """Return the source with its arrays as the parts have them, where each is cut, and how many
    entries are lost because their row and their column go to different parts."""
    names, partition = {ragged.rows, ragged.columns}, source.stored.partition
    is_joined = partition is not None and ragged.offsets in partition.own
    is_picked = any(source.all_picks_on(name) is not None for name in names)
    if not (is_joined or is_picked or names & cuts.keys()):
        return source, {}, 0
    matrix = _Matrix(source, ragged, resources)
    rows, columns = (_picks(source, name, cuts) for name in (ragged.rows, ragged.columns))
    row_spans = cuts.get(ragged.rows) or Spans.whole(matrix.lengths[ragged.rows])
    is_diagonal = ragged.rows == ragged.columns
    column_spans = None if is_diagonal else cuts.get(ragged.columns or "")
    if column_spans is None or len(column_spans) == 1:
        matrix.pick(rows, columns, row_spans.edges if is_diagonal and len(row_spans) > 1 else None)
        entries, offsets = matrix.cut_rows(row_spans)
    else:
        if list(row_spans.lengths) != np.diff(row_spans.edges).tolist():
            raise Refusal(f"--overlap cannot go with a grid, as {ragged.label} is sparse.")
        matrix.pick_rows(rows)
        matrix.pick(None, columns, None)
        is_transposed = list(cuts) == [ragged.columns, ragged.rows]
        entries, offsets = matrix.cut_tiles(row_spans, column_spans, is_transposed)
    source, own = matrix.source_for(entries, offsets), {}
    for variable in source.contents.variables:
        if (name := stands_for(source.contents, ragged, variable)) and names & cuts.keys():
            spans = offsets if name == ragged.offsets else entries
            own[variable.name] = _own_cuts(spans, names, cuts)
    return source, own, matrix.dropped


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


def _picks(source: Source, name: str | None, cuts: Mapping[str, Spans]) -> IndexMap | None:
    """What the cuts leave out counts as not picked."""
    rows = source.all_picks_on(name)
    if name and name in cuts and cuts[name].left_out:
        held = IndexMap(range(cuts[name].stops[-1]))
        return held if rows is None else rows.then(held)
    return rows


def _own_cuts(spans: Spans, names: set[str | None], cuts: Mapping[str, Spans]) -> OwnCuts:
    if names >= cuts.keys():
        return OwnCuts([spans], (0,))
    each = [spans if name in names else cut for name, cut in cuts.items()]
    return OwnCuts(each, tuple(0 if name in names else None for name in cuts))


class _Matrix:
    """A ragged array begins as its inputs hold it, and each step lays another view over it."""

    def __init__(self, source: Source, ragged: Ragged, resources: Resources) -> None:
        self.source, self.ragged, self.resources = source, ragged, resources
        stored = source.stored
        assert source.contents.ties and stored.contents.ties
        self.lengths, self.dropped = source.contents.ties.lengths, 0
        self.columns = stored.contents.ties.lengths.get(ragged.columns or "", 0)
        self.key_dtype = np.dtype(np.int64)
        if ragged.keys and ragged.columns:
            most = max(self.columns, self.lengths[ragged.columns])
            self.key_dtype = wide_enough(source.variables[ragged.keys].dtype, most - 1)
        self.shifts: list[Transform] = []
        self.of_values: list[View] = []
        self.of_keys: list[View] = []
        self.of_offsets: list[View] = []
        self.ends = self._read_offsets(stored)
        """These are the offsets of the rows, as the views so far make them."""

    def _read_offsets(self, stored: Source) -> Values:
        """Return the offsets of the inputs as one, and add the views that join their entries."""
        ragged, ties, partition = self.ragged, stored.contents.ties, stored.partition
        assert ties is not None
        cuts = {}
        if partition and ragged.offsets in partition.own:
            cuts = {cut.name: cut.spans for cut in partition.cuts}
        rows = cuts.get(ragged.rows) or Spans.whole(ties.lengths[ragged.rows])
        self._check_room(rows.edges[-1] * _ROW_BYTES)
        plan, entries = self._stored_plan(ragged.offsets), self._stored_plan(ragged.entries[0])
        ends = np.zeros(rows.edges[-1] + 1, index_dtype(entries.shape[0] + 1))
        ends[0] = entries.sources.spans[0].edges[0]  # The first rows may be in no part's core.
        sizes = [self._stored_plan(name).sources.spans[0].lengths for name in ragged.entries]
        grid: list[list[Block]] = [[] for _ in range(len(rows))]
        joined = [name for name in cuts if name in (ragged.rows, ragged.columns)]
        places = product(*(range(len(cuts[name])) for name in joined))
        paths, spans = stored.files(()).paths, plan.sources.spans[0]
        with self._reading(plan) as read:
            for number, (place, file) in enumerate(zip(places, plan.sources.files(), strict=True)):
                i = dict(zip(joined, place, strict=True)).get(ragged.rows, 0)
                block = Block(spans.edges[number], entries.sources.spans[0].edges[number])
                where = f"{paths[file]}: {ragged.offsets}" if len(paths) > 1 else ragged.offsets
                if (count := spans.lengths[number] - 1) != rows.lengths[i]:
                    raise Refusal(
                        f"{where} has offsets for {count:,} rows, not {rows.lengths[i]:,}."
                    )
                totals = {
                    name: own[number] for name, own in zip(ragged.entries, sizes, strict=True)
                }
                for first, lengths in _row_lengths(read, block.offsets, count, totals, where):
                    first += rows.starts[i]
                    low = max(first, rows.edges[i])
                    high = min(first + len(lengths), rows.edges[i + 1])
                    if low < high:
                        owned = lengths[low - first : high - first]
                        ends[low + 1 : high + 1] += owned.astype(ends.dtype)
                grid[i].append(block)
        np.cumsum(ends, out=ends)
        if len(grid[0]) > 1:
            self._add(Interleaved(ends, plan, rows.edges, grid))
        if ragged.columns in cuts:
            axis, edges = list(cuts).index(ragged.columns), cuts[ragged.columns].edges
            places_of = (grid_index(file, list(cuts.values())) for file in range(len(paths)))
            self.shifts = [(Shift(edges[place[axis]], self.key_dtype),) for place in places_of]
        return ends

    def pick_rows(self, rows: IndexMap | None) -> None:
        if rows is None:
            return
        if (window := rows.window) is not None:
            ends = self.ends[window.start : window.start + len(window) + 1]
            self._add(Runs(ends[:1], ends[-1:] - ends[:1]))
            self.ends = ends - ends[0]
            return
        self._check_room(len(rows) * _PICKED_ROW_BYTES)
        indices = np.asarray(rows.indices)
        lengths = self.ends[1:][indices] - (starts := self.ends[indices])
        self._add(Runs(starts, lengths, is_costly=bool(self.of_values)))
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
        with self._reading((keys := self._keys()).plan) as read:
            view = PickedColumns(self.ends, keys, read, columns, diagonal)
        self.of_values.append(view)
        self.of_keys.append(view.giving("keys"))
        self.ends, self.columns, self.dropped = view.kept, len(columns), view.dropped
        return self.pick_rows(None if ranks is None else ranks.sorting())

    def cut_rows(self, rows: Spans) -> tuple[Spans, Spans]:
        """Return the spans of the entries and of the offsets."""
        self.of_offsets = [offsets := Offsets(self.ends, rows.starts, rows.stops)]
        edges, starts, stops = (
            self.ends[list(n)].tolist() for n in (rows.edges, rows.starts, rows.stops)
        )
        entries = Spans(edges, starts, stops, int(self.ends[-1]) - edges[-1])
        return entries, Spans.between(offsets.edges.tolist())

    def cut_tiles(self, rows: Spans, columns: Spans, is_transposed: bool) -> tuple[Spans, Spans]:
        parts = ColumnParts(self.ends, keys := self._keys(), rows.edges, columns.edges)
        self._check_room(parts.table_cells * _CELL_BYTES)
        with self._reading(keys.plan) as read:
            parts.count_entries(read)
        tiles = list(product(range(len(rows)), range(len(columns))))
        tiles.sort(key=lambda tile: tile[::-1] if is_transposed else tile)
        (entries, sizes), (offsets, lengths) = parts.entry_runs(tiles), parts.offset_runs(tiles)
        self.of_values += [parts, entries]
        self.of_keys += [parts.giving("keys"), entries]
        self.of_offsets = [parts.giving("offsets"), offsets]
        return Spans.between([0, *accumulate(sizes)]), Spans.between([0, *accumulate(lengths)])

    def source_for(self, entries: Spans, offsets: Spans) -> Source:
        source, ragged = self.source, self.ragged
        # A plain stretch needs no view, and so keeps the direct routes.
        window = None
        runs = self.of_values[0] if len(self.of_values) == 1 else None
        if isinstance(runs, Runs) and len(runs.starts) < 2:
            start = int(runs.starts.sum())
            window = IndexMap(range(start, start + int(runs.ends[-1])))
        for variable in source.contents.variables:
            if (name := stands_for(source.contents, ragged, variable)) is None:
                continue
            spans = offsets if name == ragged.offsets else entries
            length = spans.edges[-1] + spans.left_out
            variable = replace(variable, shape=(length, *variable.shape[1:]))
            views = self.of_keys if name == ragged.keys else self.of_values
            if window is not None:
                views = []
            if variable.name == ragged.offsets:
                variable = variable.with_dtype(wide_enough(variable.dtype, max(entries.lengths)))
                views = self.of_offsets
            elif variable.name == ragged.keys:
                variable = variable.with_dtype(self.key_dtype)
                source = replace(source, transforms={**source.transforms, name: self.shifts})
            source = source.with_views(variable, views)
            if window is not None and name != ragged.offsets:
                source = replace(source, picks={**source.picks, variable.name: {0: window}})
        return source

    def _add(self, view: View) -> None:
        self.of_values.append(view)
        self.of_keys.append(view)

    def _keys(self) -> Keys:
        assert self.ragged.keys is not None
        plan = self._stored_plan(self.ragged.keys)
        plan = plan._replace(dtype=self.key_dtype, transforms=self.shifts, views=list(self.of_keys))
        return Keys(plan._replace(shape=(int(self.ends[-1]),)), self.columns, self.ragged.keys)

    def _stored_plan(self, name: str) -> Plan:
        variable = self.source.stored.variables[name]
        plan = self.source.stored.plan(name, Tiling.single(variable.shape, Layout(variable.dtype)))
        return plan._replace(name=name, transforms=(), dtype=np.dtype(np.int64))

    @contextmanager
    def _reading(self, plan: Plan) -> Iterator[Read]:
        with OpenFiles(self.source.files(())) as files:
            yield reader(plan, lambda stored: Canvas(stored, files, None, None))

    def _check_room(self, nbytes: int) -> None:
        check_room(f"keeping track of the rows of {self.ragged.label}", nbytes, self.resources)


def _row_lengths(
    read: Read, start: int, count: int, totals: Mapping[str, int], where: str
) -> Iterator[tuple[int, Values]]:
    """Yield the lengths of an input's rows, in blocks with the number of their first."""
    for first in range(0, max(count, 1), BLOCK):
        offsets = read(start + first, start + min(first + BLOCK, count) + 1)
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
                    "Offsets hold the start of each row, and then the end of the last."
                )
        yield first, lengths
