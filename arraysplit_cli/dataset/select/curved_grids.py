"""--select by coordinates that tell a place only together, as on a curved grid."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import (
    is_latitude,
    is_time,
    owning_coordinates,
    text_attribute,
)
from arraysplit_cli.conventions.cf.packing import decoded
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.select.comparisons import offsets_from, within_any
from arraysplit_cli.dataset.select.longitudes import goes_round
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.contents import UNLIMITED, Variable, base_of
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.selections import items_of

Selects = Sequence[tuple[str, str]]
_BLOCK = 2**17


def sorted_out(dataset: Dataset, selects: Selects) -> tuple[Selects, list[Selects]]:
    """Return the selections that work by themselves, and the others by their cells."""
    by_cells: dict[Any, list[tuple[str, str]]] = {}
    for name, text in selects:
        variable = dataset.variables.get(name.strip("/"))
        if variable and variable.has_values and variable.dtype.kind in "iuf":
            is_position = _is_northing(variable) or _is_easting(variable)
            is_point = dataset.recipe.subset.is_nearest and set(map(len, items_of(text))) == {1}
            is_point &= is_position or _is_projected(variable)
            is_curved = _is_curved(dataset, variable, is_position)
            if is_curved or (is_point and len(variable.shape) == 1):
                by_cells.setdefault((variable.shape, variable.dims), []).append((name, text))
    places: list[Selects] = [own for (shape, _), own in by_cells.items() if shape[1:] or own[1:]]
    return [pair for pair in selects if not any(pair in own for own in places)], places


def _is_northing(variable: Variable) -> bool:
    return is_latitude(variable) or text_attribute(variable, "standard_name") == "latitude"


def _is_easting(variable: Variable) -> bool:
    is_named = text_attribute(variable, "standard_name") == "longitude"
    return goes_round(variable) or (is_named and _is_in_radians(variable))


def _is_in_radians(variable: Variable) -> bool:
    return text_attribute(variable, "units").lower().startswith("rad")


def _is_projected(variable: Variable) -> bool:
    is_named = base_of(variable.name).lower() in ("x", "y", "easting", "northing")
    return is_named or text_attribute(variable, "standard_name").startswith("projection_")


def _is_single(text: str) -> bool:
    return list(map(len, items_of(text))) == [1]


def _is_curved(dataset: Dataset, variable: Variable, is_position: bool) -> bool:
    """WRF repeats its coordinates for each time."""
    if len(variable.shape) not in (2, 3) or dataset.contents.schema:
        return False
    owner = owning_coordinates(dataset.contents).get(variable.name)
    if not (owner.name == variable.name if owner else is_position):
        return False
    first, limits = variable.dim(0) or "", variable.storage.limits
    times = {v.dim(0) for v in dataset.contents.arrays if is_time(v)}
    is_timed = first in times or base_of(first).lower() == "time" or variable.shape[0] == 1
    return len(variable.shape) == 2 or is_timed or bool(limits and limits[0] == UNLIMITED)


def box_around(dataset: Dataset, place: Selects) -> Dataset:
    """Return the smallest box that holds every cell that meets all these selections at any time."""
    cells = _Cells(dataset, place)
    box, is_point = cells.box(), all(_is_single(text) for _, text in place)
    if dataset.recipe.subset.is_nearest:
        if not is_point and any(len(ends) == 1 for items in cells.items for ends in items):
            each = " and ".join(name for name, _ in place)
            raise UsageError(
                f"{each} tell a place together, of which --nearest finds one. Give one value each."
            )
        if is_point and (nearest := cells.nearest()):
            box = Box(nearest[0], tuple(index + 1 for index in nearest[0]))
    if box is None:
        raise cells.refusal(is_point)
    first = cells.variables[0]
    axes = range(len(first.shape))[-2:]
    # With no names, maps have their grid last, and lists have their stations first.
    names = [first.dim(axis) or (axis - len(first.shape) if axes[1:] else 0) for axis in axes]
    for name, axis in zip(names, axes, strict=True):
        (dimension,) = find_dimensions(dataset.contents, [name], dataset.recipe.choice.copies)
        if dimension.axis(first.name) != axis:
            raise Refusal(f"{first.name} would be copied whole, so --select cannot go by it.")
        dataset = dataset.take(dimension, IndexMap(range(box.start[axis], box.stop[axis])))
    return dataset


class _Cells:
    def __init__(self, dataset: Dataset, place: Selects) -> None:
        self.dataset, self.place = dataset, place
        self.variables = [dataset.variables[name.strip("/")] for name, _ in place]
        self.items = [items_of(text) for _, text in place]

    def _blocks(self) -> Iterator[tuple[Box, Values, list[Values]]]:
        """Yield each block, the flat indices of its cells that have a place, and their values."""
        for blocks in zip(
            *(self.dataset.boxes(v.name, _BLOCK) for v in self.variables), strict=True
        ):
            (box, *_), stored = zip(*blocks, strict=True)
            pairs = list(map(decoded, self.variables, map(np.ravel, stored)))
            if len(known := np.flatnonzero(~np.any([absent for _, absent in pairs], 0))):
                yield box, known, [values[known] for values, _ in pairs]

    def box(self) -> Box | None:
        corners, before, within = [], list[Values](), np.empty(0, bool)
        for box, known, values in self._blocks():
            # A grid that does not move has the same values at every time.
            if not (before and all(map(np.array_equal, values, before))):
                each = map(within_any, self.variables, values, self.items)
                within, before = np.asarray(np.all([found for found, _ in each], 0)), values
            if within.any():
                indices = np.transpose(np.unravel_index(known[within], box.shape)) + box.start
                corners += [indices.min(0), indices.max(0)]
        if not corners:
            return None
        return Box(tuple(np.min(corners, 0).tolist()), tuple((np.max(corners, 0) + 1).tolist()))

    def nearest(self) -> tuple[tuple[int, ...], list[Any]] | None:
        """Return the index of the nearest cell, and its coordinates."""
        best = []
        for box, known, values in self._blocks():
            at = int((distances := self._distances(values)).argmin())
            index = np.add(np.unravel_index(known[at], box.shape), box.start)
            best.append((distances[at], tuple(index.tolist()), [own[at] for own in values]))
        return min(best)[1:] if best else None

    def _distances(self, values: Sequence[Values]) -> Values:
        """These rise with the distance, which for a latitude and a longitude is on the sphere."""
        typed = [items[0][0] for items in self.items]
        offsets = list(map(offsets_from, self.variables, values, typed))
        kinds = [(_is_northing(variable), _is_easting(variable)) for variable in self.variables]
        if sorted(kinds) != [(False, True), (True, False)]:
            return np.asarray(np.sum(np.square(offsets), 0))
        latitude = self.variables[north := kinds.index((True, False))]
        unit, pole = ("radians", np.pi / 2) if _is_in_radians(latitude) else ("degrees", 90)
        if abs(float(typed[north])) > pole:
            raise Refusal(
                f"{latitude.name}={typed[north]} lies beyond the pole, as it counts in {unit}."
            )
        scale = np.pi / 2 / pole
        halves = np.sin(np.multiply(offsets, scale / 2)) ** 2
        width = np.cos(values[north].astype("f8") * scale) * np.cos(float(typed[north]) * scale)
        return np.asarray(halves[north] + width * halves[1 - north])

    def refusal(self, is_point: bool) -> Refusal:
        typed = ",".join(f"{name}={text}" for name, text in self.place)
        ends = [[(own.min(), own.max()) for own in values] for _, _, values in self._blocks()]
        extents = [
            f"{variable.name} runs from {np.min(own)!s} to {np.max(own)!s}"
            for variable, own in zip(self.variables, zip(*ends, strict=True), strict=False)
        ]
        advice = ""
        if is_point and (nearest := self.nearest()):
            pairs = zip(self.variables, nearest[1], strict=True)
            cell = ",".join(f"{variable.name}={value!s}" for variable, value in pairs)
            advice = f" The nearest is {cell}, which --nearest takes."
        held = ", and ".join(extents) or "no cell has a place"
        return Refusal(f"--select {typed} selects nothing: {held}.{advice}")
