"""Reading the values of a coordinate, to name parts by them and to sum them up."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import (
    coordinate_of,
    is_text_in_rows,
    is_text_time,
    is_time,
)
from arraysplit_cli.conventions.cf.packing import decoded
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.formats.conversion import NOT_A_COORDINATE
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.contents import Contents, Variable, base_of, child_of, parent_of
from arraysplit_cli.model.elements import map_elements, string_text
from arraysplit_cli.model.index_map import BLOCK
from arraysplit_cli.model.layout import Layout, Values


def number_blocks(dataset: Dataset, variable: Variable) -> Iterator[tuple[Values, Values]]:
    """Yield the numbers or texts that a coordinate stands for, and which of them are missing."""
    for values in dataset.blocks(variable.name):
        if variable.dtype.kind == "M" or is_text_time(variable):
            from arraysplit_cli.conventions.cf.times import numbers_of

            yield numbers_of(variable, values)
        elif variable.dtype.kind in "iuf":
            yield decoded(variable, values)
        else:
            if is_text_in_rows(variable):
                values = values.view(f"S{values.shape[1]}")[:, 0]
            is_text = variable.dtype.kind in "SO"
            texts = map_elements(string_text, values.astype(object)) if is_text else values
            yield texts, np.zeros(len(values), bool)


def values_at(dataset: Dataset, variable: Variable, indices: Sequence[int]) -> Values:
    found, places = [], np.array(indices)
    order = np.argsort(places)
    for number, (values, _) in enumerate(number_blocks(dataset, variable)):
        low, high = places[order].searchsorted([number * BLOCK, (number + 1) * BLOCK])
        found.append(values[places[order[low:high]] - number * BLOCK])
    return np.concatenate(found)[np.argsort(order)]


def shown(variable: Variable, value: Any, separator: str = ":") -> Any:
    """Return a value of a coordinate as people write it, which for a time is its date."""
    if not is_time(variable):
        return value
    from arraysplit_cli.conventions.cf.times import clock_of, date_text

    return date_text(clock_of(variable).date(value), separator)


class Summary(NamedTuple):
    first: Any
    last: Any
    step: Any
    """This is None unless the values are evenly spaced."""


def summary_of(dataset: Dataset, variable: Variable) -> Summary | None:
    ends: list[Values] = []
    steps: list[Any] = []
    for values, absent in number_blocks(dataset, variable):
        if len(values := values[~absent]):
            values = np.concatenate([*ends[1:], values])
            ends = [ends[0] if ends else values[:1], values[-1:]]
            if values.dtype.kind in "iuf" and len(values) > 1:
                differences = np.diff(values.astype("f8" if values.dtype.kind == "f" else "i8"))
                steps += [differences.min(), differences.max()]
    if not ends:
        return None
    (first,), (last,) = ends
    step: Any = None
    noise = 4 * np.spacing(max(abs(first), abs(last))) if ends[0].dtype.kind == "f" else 0
    if steps and max(steps) - min(steps) <= noise:
        mean = (float(last) - float(first)) / (variable.shape[0] - 1)
        step = float(f"{mean:.6g}") if noise else int(steps[0])
    if step is not None and is_time(variable):
        from arraysplit_cli.conventions.cf.times import clock_of

        step = clock_of(variable).duration_text(step)
    return Summary(shown(variable, first), shown(variable, last), step)


def coordinate_in(dataset: Dataset, dimension: Dimension) -> tuple[Dataset, Variable] | None:
    """Return a dimension's coordinate, with a dataset that holds it."""
    contents, name = dataset.contents, str(dimension.name)
    if contents.schema:
        from arraysplit_cli.conventions.registry import declared_coordinate

        if (values := declared_coordinate(contents, dimension)) is not None:
            return in_memory(dataset, name, values)
    coordinate = dataset.variables.get(dimension.labels or "/") or _in_rows(contents, dimension)
    coordinate = coordinate or coordinate_of(contents, dimension)
    if not coordinate and contents.format == "tiff":
        from arraysplit_cli.dataset.rasters import centres_of

        if (centres := centres_of(dataset.opened.contents.arrays[0], dimension.name)) is not None:
            rows = dataset.rows_of(dimension)
            return in_memory(dataset, name, centres if rows is None else centres[rows.indices])
    return (dataset, coordinate) if coordinate else None


def _in_rows(contents: Contents, dimension: Dimension) -> Variable | None:
    along = (v for v in contents.arrays if is_text_in_rows(v) and dimension.axis(v.name) == 0)
    return next((v for v in along if netcdf_name(v) == base_of(v.dim(0) or "/")), None)


def netcdf_name(variable: Variable) -> str:
    """In HDF5, rows of characters that are named as their dimension have a prefix."""
    return base_of(variable.name).removeprefix(NOT_A_COORDINATE)


def in_memory(dataset: Dataset, name: str, values: Values) -> tuple[Dataset, Variable]:
    """Return values that were worked out from a dataset, as an array of a dataset of their own."""
    variable = Variable(name, values.shape, Layout(values.dtype))
    alone = Dataset.of_file(dataset.label, Contents(dataset.contents.format, (variable,)))
    return replace(alone.with_values(name, values), base=None), variable


def column_array(dataset: Dataset, path: str) -> str:
    """A convention's column may be a group, in which one array has an element for each row."""
    names = (child_of(path, "codes"), child_of(path, "values")) if dataset.contents.schema else ()
    in_rows = child_of(parent_of(path), NOT_A_COORDINATE + base_of(path))
    if in_rows in dataset.variables and is_text_in_rows(dataset.variables[in_rows]):
        return in_rows
    return next((name for name in names if name in dataset.variables), path)
