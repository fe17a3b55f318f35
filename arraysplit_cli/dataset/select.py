"""--select: the indices of a dimension at which a coordinate or a column has some values."""

import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import is_text_time, is_time
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.dataset import Dataset, longitudes
from arraysplit_cli.dataset.coordinate_values import (
    column_array,
    coordinate_in,
    in_memory,
    number_blocks,
    summary_of,
)
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.manifest.recipe import Pick, Wrap
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.index_map import BLOCK, IndexMap
from arraysplit_cli.model.layout import Values

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def selected(dataset: Dataset, name: str, text: str) -> tuple[Pick, Wrap | None]:
    """`name` is that of a dimension, or of any array with one axis."""
    schema, path = dataset.contents.schema, column_array(dataset, name.strip("/"))
    column, along = dataset.variables.get(path), schema.dimensions_of(path)
    is_column = column and (len(column.shape) == 1 or is_text_time(column))
    if schema and "/" in path and not column:
        raise UsageError(f"--select needs {path}, which the file lacks or the job leaves out.")
    if column and column.has_values and not (is_column or schema):
        raise Refusal(
            f"{name} has the shape {column.shape}, and no one axis to select on. Use --slice."
        )
    copies = dataset.recipe.choice.copies
    if (
        not (column and column.has_values and is_column)
        or name in schema.axes
        or (schema and not along)
    ):
        (dimension,) = find_dimensions(dataset.contents, [name], copies)
        if (coordinate := coordinate_in(dataset, dimension)) is None:
            raise Refusal(f"the dimension {name} has no coordinate to select by. Use --slice.")
        found, wrap = _matching(*coordinate, text)
        return Pick(dimension, found), wrap
    (dimension,) = find_dimensions(dataset.contents, along[:1] or [column.dim(0) or 0], copies)
    found, wrap = _matching(dataset, dataset.variables[schema.categories.get(path, path)], text)
    if path not in schema.categories and path not in schema.masks:
        return Pick(dimension, found), wrap
    rows = np.asarray(found.indices)
    if path in schema.categories:
        rows = np.flatnonzero(np.isin(dataset.values(path), rows))
    else:
        rows = rows[~dataset.values(schema.masks[path])[rows]]
    if not len(rows):
        raise Refusal(f"--select {name}={text} selects nothing.")
    return Pick(dimension, IndexMap(rows)), None


def matching_values(table: Dataset, name: str, values: Values, text: str) -> IndexMap:
    """Return which of the distinct values of a table's column lie within `text`."""
    return _matching(*in_memory(table, name, values), text)[0]


def _matching(dataset: Dataset, variable: Variable, text: str) -> tuple[IndexMap, Wrap | None]:
    """Return the indices at which a coordinate lies within `text`, such as 30..60 or 2021-03."""
    ends = [end.strip() for end in text.split("..", 1)]
    if len(ends) == 1 and re.fullmatch(rf"({_NUMBER})?\s*:\s*({_NUMBER})?", text.strip()):
        ends = [end.strip() for end in text.split(":")]
    blocks, within, bounds = number_blocks(dataset, variable), _within, None
    if is_time(variable):
        from arraysplit_cli.dataset.dates import date_blocks, dating_bounds

        blocks, within = date_blocks(dataset, variable), _times_within
        bounds = dating_bounds(dataset, variable)
    elif longitudes.goes_round(variable) and all(re.fullmatch(_NUMBER, end) for end in ends):
        within = _longitudes_within
    found = []
    for number, (values, absent) in enumerate(blocks):
        known = np.flatnonzero(~absent)
        found.append(known[within(variable, values[known], ends)] + number * BLOCK)
    if not len(indices := np.concatenate([np.empty(0, int), *found])):
        whole = summary_of(dataset, variable)
        has = f"runs from {whole.first} to {whole.last}" if whole else "is empty"
        if bounds:
            has += (
                f". Records count by the middle of {bounds.name}, unless you give --no-use-bounds"
            )
        raise Refusal(f"--select {variable.name}={text} selects nothing: it {has}.")
    wrap = None
    if within is _longitudes_within:
        indices, wrap = longitudes.in_rising_order(
            dataset, variable, indices, list(map(float, ends))
        )
    first, last = int(indices[0]), int(indices[-1])
    for step in (1, -1):
        if (last - first) * step == len(indices) - 1 and (np.diff(indices) == step).all():
            return IndexMap(range(first, last + step, step)), wrap
    return IndexMap(indices), wrap


def _longitudes_within(variable: Variable, values: Values, ends: Sequence[str]) -> Values:
    slack = float(_slack(values, ends)) if values.dtype.kind == "f" else 0
    return longitudes.in_box(values, *longitudes.eastwards(float(ends[0]), float(ends[-1])), slack)


def _within(variable: Variable, values: Values, ends: Sequence[str]) -> Values:
    if values.dtype.kind in "OU":
        return _texts_within(values, ends)
    if values.dtype.kind == "b":
        ends = [{"true": "1", "false": "0"}.get(end.lower(), end) for end in ends]
    elif values.dtype.kind not in "iuf":
        raise Refusal(f"--select cannot go by the {values.dtype} of {variable.name}. Use --slice.")
    if not all(re.fullmatch(f"({_NUMBER})?", end) for end in ends):
        if values.dtype.kind == "b":
            raise UsageError(f"{variable.name} holds truths. Select true or false.")
        raise UsageError(f"{variable.name} holds numbers. Select them as in 500 or 30..60.")
    # The float32 nearest to 0.1 is what a user means by 0.1.
    is_float = values.dtype.kind == "f"
    with np.errstate(over="ignore"):
        bounds: list[Any] = [e and (values.dtype.type(e) if is_float else _exact(e)) for e in ends]
    low, high = sorted(bounds[:1] + bounds[-1:]) if all(ends) else (bounds[0], bounds[-1])
    slack = _slack(values, [end for end in ends if end]) if is_float else 0
    within = np.ones(len(values), bool)
    if ends[0]:
        within &= values >= (low - slack if slack else low)
    if ends[-1]:
        within &= values <= (high + slack if slack else high)
    return within


def _slack(values: Values, ends: Sequence[str]) -> Any:
    """Return by how much a grid may miss a round value. It may have been summed up step by step,
    or stored as float32 once. But that is far less than its step, and than the last typed digit."""
    largest = abs(values).max(initial=0)
    decimals = max((-int(Decimal(end).as_tuple().exponent) for end in ends), default=0)
    drift = min(2**-23 * largest, 1e-3 * 0.1 ** max(decimals, 0))
    steps = np.diff(np.sort(values))
    return min(max(4 * np.spacing(largest), drift), steps[steps != 0].min(initial=np.inf) / 100)


def _texts_within(values: Values, ends: Sequence[str]) -> Values:
    """Clusters and stations are often numbered as text, so 10 must come after 9."""
    if len(ends) == 1:
        return np.asarray(values == ends[0])

    def key(text: str) -> list[Any]:
        is_number = re.fullmatch(_NUMBER, text)
        pieces = ["", text, ""] if is_number else re.split(r"(\d+(?:\.\d+)?)", text)
        return [Decimal(piece) if place % 2 else piece for place, piece in enumerate(pieces)]

    low, high = sorted(map(key, ends)) if all(ends) else map(key, ends)
    keys = map(key, values.tolist())
    return np.array([(not ends[0] or low <= k) and (not ends[1] or k <= high) for k in keys], bool)


def _exact(text: str) -> int | float:
    return int(number) if (number := Fraction(text)).denominator == 1 else float(number)


def _times_within(variable: Variable, values: Values, ends: Sequence[str]) -> Values:
    from arraysplit_cli.conventions.cf.times import clock_of, noise_of

    periods = [clock_of(variable).period(end) if end else None for end in (ends[0], ends[-1])]
    if periods[0] and periods[1]:
        periods = [min(periods[0], periods[1]), max(periods[0], periods[1], key=lambda p: p[1])]
    # A float that falls just short of a period's edge is meant to lie on it.
    is_float = values.dtype.kind == "f"
    values = values.astype("f8") + noise_of(values) if is_float else values
    within = np.ones(len(values), bool)
    for side, period in enumerate(periods):
        if period:
            edge = float(period[side]) if is_float else -(-period[side] // 1)
            within &= values < edge if side else values >= edge
    return within
