"""Placing the inputs of a join by their coordinates, on one axis or on several."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, islice, product
from typing import NamedTuple

import numpy as np

from arraysplit_cli.conventions.cf.agreement import are_close
from arraysplit_cli.conventions.cf.coordinates import coordinate_of, is_coordinate, is_text_time
from arraysplit_cli.conventions.cf.packing import decoded
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.conventions.staggered import staggered_dims
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.blending import with_overlaps
from arraysplit_cli.dataset.concat.coordinate_order import ranks_of
from arraysplit_cli.dataset.concat.raster_tiles import raster_tiles
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.errors import Refusal, UsageError, about
from arraysplit_cli.manifest.recipe import Joining
from arraysplit_cli.model.bindings import Axis, Dimension
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.model.layout import Layout, Values
from arraysplit_cli.partition import Cut, Partition
from arraysplit_cli.partition.cuts import check_part_count


class _Strip(NamedTuple):
    """The inputs that have the same coordinates on one axis."""

    values: Values
    inputs: list[int]


def join_by_coordinates(survey: Survey) -> Dataset:
    survey.reconcile()
    contents, paths, joining = survey.contents, survey.paths, survey.joining
    read = dict(tiles := raster_tiles(survey))
    with about(paths[0]):
        candidates = _candidates(survey) if joining.by_coords and not joining.axes else []
        read |= _read(survey, candidates)
        axes = list(tiles) if tiles else joining.axes
        axes = axes or _varying_axes(candidates, read, joining.tolerance) or [0]
        dimensions = find_dimensions(contents, axes, survey.recipe.choice.copies)
        coordinates = [
            Variable(str(a), (0,), Layout(np.dtype(int))) if tiles else _coordinate(survey, d, a)
            for d, a in zip(dimensions, axes, strict=True)
        ]
    survey.check_shapes(dimensions)
    for dimension, axis in zip(dimensions, axes, strict=True):
        _check_complete(survey, dimension, axis)
    read |= _read(survey, [c for c in coordinates if c.name not in read])
    strips, picks, cuts = [], list[IndexMap | None](), []
    for dimension, coordinate in zip(dimensions, coordinates, strict=True):
        tolerance = 0 if tiles else joining.tolerance if len(axes) > 1 else None
        found = _strips(read[coordinate.name], tolerance)
        descends = _descends(found)
        if joining.by_coords or tiles:
            empty = [strip for strip in found if not len(strip.values)]
            found = [strip for strip in found if len(strip.values)]
            found = empty + sorted(found, key=lambda s: s.values[0], reverse=descends)
        strips.append(found := _with_gaps(found) if tiles else found)
        ranks = ranks_of([strip.values for strip in found], descends, joining)
        if joining.blend or joining.trim:
            picks.append(None)
            cuts.append(_overlapping(dimension, found, ranks, paths))
        else:
            picks.append(_order(found, coordinate, ranks, joining, paths))
            cuts.append(Cut(dimension.name, [0, *accumulate(len(own.values) for own in found)]))
    cells = _cells(strips, joining, paths)
    is_picked = any(picks)
    if None in cells:
        _check_holes(strips, cells, coordinates, is_picked, survey)
    if None in cells or is_picked:
        survey.lost_ranges.update(survey.numbers)

    partition = Partition.of(contents, dimensions, cuts)
    dataset = with_overlaps(survey.tiled(partition, cells), joining)
    is_shorter = any(rows and len(rows) < cut.length for rows, cut in zip(picks, cuts, strict=True))
    if is_shorter or len(set(cells) - {None}) < len(paths):
        unread = (*dataset.contents.unread, "the records that --duplicates dropped")
        dataset = dataset.with_contents(unread=unread)
    for number, rows in enumerate(picks):
        dataset = dataset.take(partition.dimension(number), rows) if rows else dataset
    change = survey.change(dimensions)
    return survey.with_true_attributes(dataset, change, [] if is_picked else cells)


def _candidates(survey: Survey) -> list[Variable]:
    staggered = staggered_dims(survey.contents)
    return [
        variable
        for variable in survey.contents.arrays
        if (is_coordinate(variable) and len(variable.shape) == 1) or is_text_time(variable)
        if variable.dim(0) not in (None, *staggered)
    ]


def _varying_axes(
    candidates: Sequence[Variable], read: Mapping[str, list[Values]], tolerance: float
) -> list[Axis]:
    return [
        dim
        for variable in candidates
        if (dim := variable.dim(0)) and len(_strips(read[variable.name], tolerance)) > 1
    ]


def _coordinate(survey: Survey, dimension: Dimension, axis: Axis) -> Variable:
    if (found := coordinate_of(survey.contents, dimension)) is None and survey.joining.blend:
        raise UsageError(
            f"axis {axis} has no coordinate to tell --blend how the inputs overlap. Give the "
            "folder of their split, with --from if they lie elsewhere."
        )
    if found is None:
        raise UsageError(
            f"axis {axis} has no coordinate, which --by-coords and --duplicates need. "
            "To order the files by their names, use --sort."
        )
    return found


def _check_complete(survey: Survey, dimension: Dimension, axis: Axis) -> None:
    each = dimension.bindings.items()
    cells = dimension._replace(bindings={n: own for n, own in each if not own.is_staggered})
    lengths = survey.lengths(cells, axis)
    for name in (v.name for v in survey.contents.arrays if v.name in dimension.bindings):
        own = survey.lengths_of(name, dimension.bindings[name].axis)
        if name not in cells.bindings and own != lengths:
            raise Refusal(
                f"{name} is staggered against {dimension.name}, so it cannot be placed by "
                f"coordinates. Join along that alone, with --axis {dimension.name} in the place "
                f"of --by-coords and --duplicates, or use --exclude {name}."
            )
        for path in (
            p for p, n, length in zip(survey.paths, own, lengths, strict=True) if n < length
        ):
            raise Refusal(
                f"{path}: {name} ends before its dimension does, so it cannot be placed by "
                f"coordinates. List the files in order, or use --exclude {name}."
            )


def _read(survey: Survey, coordinates: Sequence[Variable]) -> dict[str, list[Values]]:
    """Return each coordinate's values in each input. Those that are equal are held once."""
    read: dict[str, list[Values]] = {coordinate.name: [] for coordinate in coordinates}
    shared: dict[object, Values] = {}
    indices = [survey.numbers[coordinate.name] for coordinate in coordinates]
    for number in range(len(survey.shapes)) if coordinates else ():
        with survey.opened(number) as blocks:
            for coordinate, index in zip(coordinates, indices, strict=True):
                values = _values(coordinate, blocks(index), survey.paths[number])
                read[coordinate.name].append(shared.setdefault((index, _key(values)), values))
    return read


def _key(values: Values) -> object:
    return tuple(values) if values.dtype.hasobject else values.tobytes()


def _values(coordinate: Variable, blocks: Iterable[Values], path: str) -> Values:
    values = np.concatenate([np.empty((0, *coordinate.shape[1:]), coordinate.dtype), *blocks])
    if is_text_time(coordinate):  # Such dates sort as text.
        return values.view(f"S{values.shape[1]}")[:, 0].astype(str)
    absent = values != values
    if values.dtype.kind in "iuf":
        values, absent = decoded(coordinate, values)
    if absent.any():
        raise Refusal(f"{path}: {coordinate.name} has no value at index {absent.argmax()}.")
    return values


def _strips(inputs: Sequence[Values], tolerance: float | None) -> list[_Strip]:
    """With no `tolerance`, not even one of 0, each input is a strip of its own."""
    strips: list[_Strip] = []
    exact: dict[object, _Strip] = {}
    for number, values in enumerate(inputs):
        key = number if tolerance is None else _key(values)
        if key not in exact:
            alike = (s for s in strips if tolerance and s.values.shape == values.shape)
            close = (s for s in alike if are_close(s.values, values, tolerance or 0).all())
            exact[key] = next(close, None) or _Strip(values, [])
            strips += [] if exact[key].inputs else [exact[key]]
        exact[key].inputs.append(number)
    return strips


def _with_gaps(strips: Sequence[_Strip]) -> list[_Strip]:
    """The pixels between two strips of tiles are a strip too, which no input has."""
    filled, end = [], 0
    for strip in strips:
        if (start := strip.values[0]) > end:
            filled.append(_Strip(np.arange(end, start), []))
        filled.append(strip)
        end = max(end, strip.values[-1] + 1)
    return filled


def _descends(strips: Sequence[_Strip]) -> bool:
    """The first strip that runs one way only tells the direction."""
    for values, _ in strips:
        falls, rises = (values[1:] < values[:-1]).any(), (values[1:] > values[:-1]).any()
        if falls != rises:
            return bool(falls)
    return False


def _overlapping(
    dimension: Dimension, strips: Sequence[_Strip], ranks: Values, paths: Sequence[str]
) -> Cut:
    """Each seam lies in the middle of what its two strips share."""
    starts, stops = list[int](), list[int]()
    ends = list(accumulate(len(strip.values) for strip in strips))
    for strip, own in zip(strips, np.split(ranks, ends[:-1]), strict=True):
        start = int(own[0]) if len(own) else 0
        if (np.diff(own) != 1).any() or start + len(own) < (stops or [0])[-1]:
            raise Refusal(
                f"on {dimension.label}, {paths[strip.inputs[0]]} lies within another input or on "
                "another grid, so they are no tiles that --blend or --trim could join."
            )
        starts.append(start)
        stops.append(start + len(own))
    seams = [(start + stop) // 2 for start, stop in zip(starts[1:], stops, strict=False)]
    return Cut(dimension.name, [0, *seams, stops[-1]], held=(starts, stops))


def _order(
    strips: Sequence[_Strip],
    coordinate: Variable,
    ranks: Values,
    joining: Joining,
    paths: Sequence[str],
) -> IndexMap | None:
    """Return the indices to keep of the strips end to end, or None if those are all, in order."""
    values = np.concatenate([strip.values for strip in strips])
    lengths, takes_last = [len(strip.values) for strip in strips], joining.duplicates == "last"
    owners = np.repeat([(strip.inputs or [0])[-takes_last] for strip in strips], lengths)
    turns = (-1 if takes_last else 1) * np.array([np.arange(len(values)), owners])
    order = np.lexsort((*turns, ranks))
    repeats = np.flatnonzero(np.diff(ranks[order]) == 0) + 1
    if len(repeats) and not joining.duplicates:
        first, second = (paths[owners[order[repeats[0] - back]]] for back in (1, 0))
        raise Refusal(
            f"{first} and {second} both have {coordinate.name} = {values[order[repeats[0]]]}, and "
            f"{len(repeats):,} in all repeat. Choose with --duplicates first or last. For "
            "tiles, drop their halos with --trim K, or give --blend mean. If the "
            f"files should share {coordinate.name}, name the axis to join with --axis. To keep "
            "the repeats, join them as listed with --no-sort."
        )
    order = np.delete(order, repeats)
    if not joining.by_coords:
        order.sort()
    return None if np.array_equal(order, np.arange(len(values))) else IndexMap(order)


def _cells(
    strips: Sequence[Sequence[_Strip]], joining: Joining, paths: Sequence[str]
) -> list[int | None]:
    """Return the input in each cell of the grid, in row-major order."""
    check_part_count(int(np.prod([len(each) for each in strips], dtype=object)))
    places = [{n: i for i, strip in enumerate(each) for n in strip.inputs} for each in strips]
    found: dict[tuple[int, ...], int] = {}
    for number, path in enumerate(paths):
        cell = tuple(place[number] for place in places)
        if cell in found and not joining.duplicates:
            raise Refusal(
                f"{paths[found[cell]]} and {path} have the same coordinates. "
                "Choose with --duplicates first or last."
            )
        if cell not in found or joining.duplicates == "last":
            found[cell] = number
    return list(map(found.get, product(*(range(len(each)) for each in strips))))


def _check_holes(
    strips: Sequence[Sequence[_Strip]],
    cells: Sequence[int | None],
    coordinates: Sequence[Variable],
    overlaps: bool,
    survey: Survey,
) -> None:
    hole = next(islice(product(*strips), cells.index(None), None))
    where = ", ".join(
        f"{coordinate.name}={'..'.join(map(str, [*strip.values[:1], *strip.values[-1:]]))}"
        for coordinate, strip in zip(coordinates, hole, strict=True)
    )
    fact = f"no input covers {where}; {cells.count(None):,} of {len(cells):,} tiles are missing"
    if overlaps:
        raise Refusal(
            f"{fact}, and others overlap. Join each row of tiles first, or see --tolerance."
        )
    if not survey.joining.fills_parts:
        raise Refusal(f"{fact}. Use join --fill-missing VALUE to join anyway.")
    survey.warn(f"{fact}, and are filled in.")
