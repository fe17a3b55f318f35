"""--select: the indices of a dimension at which a coordinate or a column has some values."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import best_times, is_text_in_rows, is_time
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.coordinate_values import (
    column_array,
    coordinate_in,
    in_memory,
    number_blocks,
    shown,
)
from arraysplit_cli.dataset.select import longitudes
from arraysplit_cli.dataset.select.comparisons import offsets_from, within_any, wraps
from arraysplit_cli.errors import Refusal, UsageError, list_text, suggestion
from arraysplit_cli.manifest.recipe import Pick, Wrap
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.contents import Variable, base_of
from arraysplit_cli.model.index_map import BLOCK, IndexMap
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.selections import Ends, items_of, name_and_field


def selected(dataset: Dataset, name: str, text: str) -> tuple[Pick, Wrap | None]:
    """`name` is that of a dimension or of any array with one axis, or a field of a time."""
    name, field = _name_and_field(dataset, name)
    schema, path = dataset.contents.schema, column_array(dataset, name.strip("/"))
    column, along = dataset.variables.get(path), schema.dimensions_of(path)
    is_column = column and (len(column.shape) == 1 or is_text_in_rows(column))
    if schema and "/" in path and not column:
        raise UsageError(f"--select needs {path}, which the file lacks or the job leaves out.")
    if column and column.has_values and not (is_column or schema):
        raise Refusal(
            f"{name} has the shape {column.shape}, and no one axis to select on. Use --slice."
        )
    copies, is_nearest = dataset.recipe.choice.copies, dataset.recipe.subset.is_nearest
    if (
        not (column and column.has_values and is_column)
        or name in schema.axes
        or (schema and not along)
    ):
        (dimension,) = find_dimensions(dataset.contents, [name], copies)
        if (coordinate := coordinate_in(dataset, dimension)) is None:
            raise Refusal(f"the dimension {name} has no coordinate to select by. Use --slice.")
        found, wrap = _Column(*coordinate, name).matching(text, field, is_nearest)
        return Pick(dimension, found), wrap
    (dimension,) = find_dimensions(dataset.contents, along[:1] or [column.dim(0) or 0], copies)
    values = dataset.variables[schema.categories.get(path, path)]
    found, wrap = _Column(dataset, values, name).matching(text, field, is_nearest)
    if path not in schema.categories:
        return Pick(dimension, found), wrap
    if not len(rows := np.flatnonzero(np.isin(dataset.values(path), found.indices))):
        raise Refusal(f"--select {name}={text} selects nothing: no row that is left has that.")
    return Pick(dimension, IndexMap(rows)), None


def lies_along(dataset: Dataset, name: str, dimensions: Sequence[Dimension]) -> bool:
    """Whether the values that `name` selects by vary along one of these dimensions."""
    name = _name_and_field(dataset, name)[0]
    path = column_array(dataset, name.strip("/"))
    return any(own.name == name or own.axis(path) is not None for own in dimensions)


def matching_values(
    table: Dataset, name: str, values: Values, text: str, field: str | None, is_nearest: bool
) -> IndexMap:
    """Return which of the distinct values of a table's column lie within `text`."""
    return _Column(*in_memory(table, name, values), name).matching(text, field, is_nearest)[0]


def _name_and_field(dataset: Dataset, typed: str) -> tuple[str, str | None]:
    """An array that is named `time.month` wins. `time.` also stands for a file's only time."""
    name, field = name_and_field(typed)
    contents = dataset.contents
    if not field or column_array(dataset, typed.strip("/")) in dataset.variables:
        return typed, None
    known = {base_of(n) for v in contents.variables for n in (v.name, *v.dims) if n}
    times = best_times(contents.arrays) if name == "time" and name not in known else []
    return times[0].name if len(times) == 1 else name, field


class _Column:
    """The values of one coordinate, which are read in blocks as often as they are needed."""

    def __init__(self, dataset: Dataset, variable: Variable, name: str) -> None:
        self.dataset, self.variable, self.name = dataset, variable, name

    def matching(
        self, text: str, field: str | None, is_nearest: bool
    ) -> tuple[IndexMap, Wrap | None]:
        """Return the indices that meet `text`, such as 30..60 or 500,850, in their own order."""
        if field:
            return _as_map(self._in_field(field, text)), None
        items, wrap = items_of(text), None
        indices, lacking = self._within(items)
        is_box = not (items[1:] or lacking) and wraps(self.variable, items[0])
        if is_nearest:
            nearest = {ends: self._nearest(ends[0]) for ends in lacking}
            values = [value for value in nearest.values() if value is not None]
            lacking = [ends for ends, value in nearest.items() if value is None]
            more = [rows[np.isin(own, values)] for rows, own in self._blocks()] if values else []
            indices = np.unique(np.concatenate([indices, *more])) if more else indices
        opened = self.dataset.opened
        if len(indices) and lacking and self.variable.name in opened.variables:
            # A list may name what an earlier selection took away, but nothing that never was.
            whole = _Column(opened, opened.variables[self.variable.name], self.name)
            lacking = whole._within(lacking)[1]
        if lacking or not len(indices):
            raise self._refusal(text, lacking[0][0] if lacking else None, bool(items[1:]))
        if is_box:
            ends = list(map(float, items[0]))
            indices, wrap = longitudes.in_rising_order(self.dataset, self.variable, indices, ends)
        return _as_map(indices), wrap

    def _blocks(self) -> Iterator[tuple[Values, Values]]:
        """Yield the indices that have values, and those values."""
        dataset, variable = self.dataset, self.variable
        blocks, mask = number_blocks(dataset, variable), dataset.contents.schema.masks
        if is_time(variable):
            from arraysplit_cli.dataset.dates import date_blocks

            blocks = date_blocks(dataset, variable)
        for number, (values, absent) in enumerate(blocks):
            start = number * BLOCK
            if variable.name in mask:
                absent = absent | dataset.values(mask[variable.name], slice(start, start + BLOCK))
            known = np.flatnonzero(~absent)
            yield known + start, values[known]

    def _within(self, items: Sequence[Ends]) -> tuple[Values, list[Ends]]:
        """Return the indices that meet the items, and the single values that none has."""
        found, met = [np.empty(0, int)], set[Ends]()
        for rows, values in self._blocks():
            within, own = within_any(self.variable, values, items)
            found.append(rows[within])
            met |= own
        return np.concatenate(found), [ends for ends in items if not (ends[1:] or ends in met)]

    def _nearest(self, typed: str) -> Any:
        """Of two that are equally near, this returns the higher, as xarray does."""
        best = []
        for _, values in self._blocks():
            if len(values) and values.dtype.kind in "iuf":
                offsets = offsets_from(self.variable, values, typed)
                # All are equally far from a huge number, and then the end on its side is meant.
                index = np.lexsort((values * np.sign(offsets), -offsets, abs(offsets)))[0]
                best.append((abs(offsets[index]), -offsets[index], values[index]))
        return min(best)[2] if best else None

    def _in_field(self, field: str, text: str) -> Values:
        if not is_time(self.variable):
            raise Refusal(
                f"{self.name} holds no dates, so it has no {field}. A time has units such as "
                "'days since 2000-01-01', or is written as 2021-03-31 in a table."
            )
        from arraysplit_cli.dataset.select.date_fields import field_of, wanted

        found, held, numbers = [np.empty(0, int)], set[int](), wanted(field, text)
        for rows, values in self._blocks():
            found.append(rows[np.isin(own := field_of(self.variable, values, field), numbers)])
            held.update(np.unique(own).tolist())
        if len(indices := np.concatenate(found)):
            return indices
        listed = list_text(list(map(str, sorted(held))), 24) or "none"
        raise Refusal(
            f"--select {self.name}.{field}={text} selects nothing: {self._extent()}, and its "
            f"{'hours' if field == 'hour' else 'months'} are {listed}.{self._dating()}"
        )

    def _refusal(self, text: str, lacking: str | None, is_list: bool) -> Refusal:
        fact = f"{self.name}={text} selects nothing"
        if is_list and lacking is not None:
            fact = f"finds no {lacking!r} in {self.name}"
        advice = ""
        if lacking is not None and (nearest := self._nearest(lacking)) is not None:
            advice = f" The nearest is {shown(self.variable, nearest)!s}, which --nearest takes."
        elif lacking is not None:
            advice = suggestion(lacking, self._texts())
            if is_list and any("," in own for own in self._texts()):
                advice += f""" Quote a value that has a comma, as in '{self.name}="A, B"'."""
        return Refusal(f"--select {fact}: {self._extent()}.{advice}{self._dating()}")

    def _texts(self) -> list[str]:
        """Return the first block's distinct values, unless they are numbers."""
        values = next(self._blocks(), (None, np.empty(0)))[1]
        return [] if values.dtype.kind in "iuf" else list(dict.fromkeys(map(str, values.tolist())))

    def _extent(self) -> str:
        before = self.dataset.opened.variables.get(self.variable.name, self.variable)
        it = "it" if before.shape == self.variable.shape else "what is left of it"
        if texts := self._texts():
            return f"{it} has {list_text(texts)}"
        ends = [(own.min(), own.max(), own[0], own[-1]) for _, own in self._blocks() if len(own)]
        if not ends:
            return f"{it} is empty"
        low, high = min(own[0] for own in ends), max(own[1] for own in ends)
        first, last = (high, low) if (ends[0][2], ends[-1][3]) == (high, low) else (low, high)
        return f"{it} runs from {shown(self.variable, first)!s} to {shown(self.variable, last)!s}"

    def _dating(self) -> str:
        if not is_time(self.variable):
            return ""
        from arraysplit_cli.dataset.dates import dating_bounds

        if not (bounds := dating_bounds(self.dataset, self.variable)):
            return ""
        return f" Records count by the middle of {bounds.name}, unless you give --no-use-bounds."


def _as_map(indices: Values) -> IndexMap:
    first, last = int(indices[0]), int(indices[-1])
    for step in (1, -1):
        if (last - first) * step == len(indices) - 1 and (np.diff(indices) == step).all():
            return IndexMap(range(first, last + step, step))
    return IndexMap(indices)
