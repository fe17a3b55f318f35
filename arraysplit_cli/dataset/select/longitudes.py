"""Boxes of longitude, which may reach across the seam of a grid."""

import re
from collections.abc import Sequence
from math import floor

import numpy as np

from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.cf.coordinates import (
    bounds_of,
    is_coordinate,
    is_latitude,
    is_longitude,
    text_attribute,
)
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import Refusal
from arraysplit_cli.manifest.recipe import Wrap
from arraysplit_cli.model.casting import exactly
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.layout import Values

_TURN = 360


def goes_round(variable: Variable) -> bool:
    units = text_attribute(variable, "units")
    is_named = is_longitude(variable) or text_attribute(variable, "standard_name") == "longitude"
    return is_named and variable.dtype.kind in "iuf" and bool(re.match("deg|°|$", units, re.I))


def _eastwards(west: float, east: float) -> tuple[float, float]:
    """Return a box whose east is not less than its west. Ends a turn apart mean the globe."""
    return west, east if east >= west else west + ((east - west) % _TURN or _TURN)


def in_box(values: Values, west: float, east: float, slack: float) -> Values:
    west, east = _eastwards(west, east)
    return np.asarray((values.astype("f8") - (west - slack)) % _TURN <= east - west + 2 * slack)


def in_rising_order(
    dataset: Dataset, variable: Variable, rows: Values, ends: Sequence[float]
) -> tuple[Values, Wrap | None]:
    """Order the chosen `rows` of a grid from west to east, and say how their values must move.

    As in CDO, a box that does not cross the seam keeps its longitudes, and one that does begins
    between -180 and 180.
    """
    if not _is_of_grid(dataset, variable):
        return rows, None
    whole, (west, east) = _degrees(dataset, variable), _eastwards(ends[0], ends[-1])
    values, grid = whole[rows], np.unique(whole[whole == whole])
    spacing = np.diff(grid)
    slack = min(spacing.min(initial=1) / 100, 1e-3)
    turns = np.floor((values - west + slack) / _TURN)
    is_inside = west - slack <= values.min() and values.max() <= east + slack
    if is_inside or (turns == turns[0]).all():
        order = np.argsort(values, kind="stable")
        rises = (np.diff(order) > 0).all() and not (np.diff(whole[:2]) < 0).any()
        return rows[order], None if rises else Wrap(variable.name, None)
    is_regional = _TURN - (grid[-1] - grid[0]) > 1.5 * spacing.max()
    if is_regional and ends[0] > ends[-1] and east - west > _TURN / 2:
        raise Refusal(
            f"{variable.name}={ends[0]:g}..{ends[-1]:g} runs east around the globe, and would join "
            f"the two edges of this regional grid. For what lies between, give "
            f"{ends[-1]:g}..{ends[0]:g}."
        )
    moved = values - _TURN * turns
    order = np.lexsort((abs(turns), np.round(moved / slack)))
    # A grid may repeat its first meridian at its end.
    order = order[np.diff(moved[order], prepend=-np.inf) > slack]
    first = float(moved[order[0]])
    return rows[order], Wrap(
        variable.name, first - _TURN * floor(first / _TURN + 0.5) - float(slack)
    )


def _is_of_grid(dataset: Dataset, variable: Variable) -> bool:
    """Stations and the cells of a mesh keep their order, and the longitudes that they have."""
    if is_coordinate(variable) or not variable.dims:
        return is_coordinate(variable)
    beside = (
        v for v in dataset.contents.arrays if (v.shape, v.dims) == (variable.shape, variable.dims)
    )
    return not any(map(is_latitude, beside)) and bool(
        (np.diff(_degrees(dataset, variable)) > 0).all()
    )


def _degrees(dataset: Dataset, variable: Variable) -> Values:
    values, absent = packing.decoded(variable, dataset.values(variable.name))
    return np.where(absent, np.nan, values.astype("f8"))


def wrapped(dataset: Dataset, wraps: Sequence[Wrap]) -> Dataset:
    """Move longitudes and their bounds. A row moves by itself, so picks may come later."""
    for name, west in wraps:
        if (coordinate := dataset.variables.get(name)) is None:
            continue
        degrees = _degrees(dataset, coordinate)
        turns = np.nan_to_num(0 * degrees if west is None else -((degrees - west) // _TURN))
        for own in (name, *bounds_of(coordinate, dataset.variables.keys())):
            variable = dataset.variables[own]
            if variable.shape[:1] == coordinate.shape and variable.dtype.kind in "iuf":
                dataset = dataset.with_values(own, _turned(dataset, variable, turns))
                # Readers would mask the longitudes that left their range.
                variable = dataset.variables[own].with_attributes(dict.fromkeys(packing.VALID))
                dataset = dataset.with_arrays({own: (variable, dataset.arrays[own])})
    return dataset


def _turned(dataset: Dataset, variable: Variable, turns: Values) -> Values:
    values, scale = dataset.values(variable.name), packing.factors(variable)[0]
    moved = values + (turns * _TURN / scale).reshape(-1, *[1] * (values.ndim - 1))
    if variable.shape[1:] == (2,) and scale > 0:  # The bounds of a cell run as its coordinate does.
        moved.sort(1)
    if variable.dtype.kind != "f":
        moved = np.where(abs(moved - np.round(moved)) < 0.01, np.round(moved), moved)
    if packing.is_unsigned(variable) or (stored := exactly(moved, variable.dtype)) is None:
        raise Refusal(
            f"{variable.name} cannot hold its longitudes on the other side of the grid's seam. "
            f"Convert the file with --unpack --cast {variable.name}=float64 first, or use --slice."
        )
    return stored
