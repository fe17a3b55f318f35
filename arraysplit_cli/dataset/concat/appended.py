"""An archive with new records: each that it lacks in its place, and each that it holds once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.cf.agreement import is_compared
from arraysplit_cli.conventions.cf.coordinates import (
    counts_time,
    is_coordinate,
    is_duration,
    is_time,
    owning_coordinates,
)
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.dataset import Dataset, attachments, is_bare, updated
from arraysplit_cli.dataset.concat.coordinate_order import ranks_of, stretches_of, warn_of_seams
from arraysplit_cli.dataset.concat.listed import join_listed
from arraysplit_cli.dataset.coordinate_values import (
    coordinate_in,
    netcdf_name,
    number_blocks,
    shown,
)
from arraysplit_cli.dataset.files import describe
from arraysplit_cli.engine.copy.checksums import digest, hashing_plan
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.element_sizes import with_element_sizes
from arraysplit_cli.errors import Refusal, about, list_text
from arraysplit_cli.lazy import LazyArray
from arraysplit_cli.lazy.elementwise import Map
from arraysplit_cli.lazy.stored import Stored
from arraysplit_cli.lazy.take import in_runs, runs_of
from arraysplit_cli.manifest.recipe import Joining, Recipe, Subset
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.box import replaced
from arraysplit_cli.model.contents import Contents, Variable, Warn
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.plan import Plan
from arraysplit_cli.room import check_room

_RECORD_BYTES = 96
"""Matching and ordering one value of the coordinate takes this much memory."""
_LEAST_CHUNK_BYTES = 4096
_CHOOSE = "To replace such records, give --duplicates last. To keep them, --duplicates first."
_ADD_ALL = "To add all the records as they are listed, give --no-sort."


class RecordCounts(NamedTuple):
    """What becomes of the new records."""

    added: int
    skipped: int = 0
    replaced: int = 0


def as_first_records(new: Dataset, recipe: Recipe, needs_chunks: bool) -> Dataset:
    """Refuse to start an archive that could not go on. A small array that is yet to get chunks gets
    some that it can grow into, or else the time would have a file for each day."""
    axes = (recipe.joining or Joining()).axes
    with about(new.label):
        (dimension,) = find_dimensions(new.contents, axes, recipe.choice.copies, each_group=True)
    if (coordinate := _coordinate(replace(new, recipe=recipe), dimension)) and dimension.length:
        _values(new, coordinate, lambda row: "the input")

    def roomy(variable: Variable) -> Variable:
        axis, storage = dimension.axis(variable.name), variable.storage
        if axis is None or storage.chunks or not 0 < variable.nbytes < _LEAST_CHUNK_BYTES:
            return variable
        length = _LEAST_CHUNK_BYTES * variable.shape[axis] // variable.nbytes
        chunks = replaced(variable.shape, axis, length)
        return replace(variable, storage=storage._replace(chunks=chunks))

    return new.with_variables(map(roomy, new.contents.variables)) if needs_chunks else new


def joined_to(
    archive: Dataset, new: Contents, paths: Sequence[str], recipe: Recipe, warn: Warn
) -> Dataset:
    """Return the archive and then the files end to end. The first of those holds `new`."""
    old, casts, unpacks = archive.contents, dict[str, DType](), False
    for path, own in zip(paths, chain([new], map(describe, paths[1:])), strict=True):
        casts |= _casts(archive, own, path, bool(recipe.subset.unpack))
        unpacks |= is_packed(own) or is_packed(old)
    # Either option may give the archive a missing value, so neither is set without need.
    subset = Subset(unpack=unpacks and recipe.subset.unpack, casts=list(casts.items()))
    dataset = join_listed([archive.label, *paths], recipe._replace(subset=subset), warn)
    for name, length in dataset.contents.schema.lengths.items():
        if length < old.schema.lengths.get(name, 0):
            raise Refusal(f"{archive.label} would lose some of its {name}. Give --match union.")
    held = {*old.groups, *archive.variables}
    if lost := [name for name in dataset.contents.unread if name in held]:
        raise Refusal(f"{archive.label} would lose {list_text(lost)}. Give --match union.")
    contents = attachments.of_several_inputs(dataset.contents, renumbers=False)
    if recipe.choice.attributes != "drop":
        contents = _with_attributes_of(old, contents, keeps_extents=False)
    return replace(dataset, contents=contents, recipe=recipe).as_opened()


def is_packed(contents: Contents) -> bool:
    return any(packing.is_packed(v) or packing.is_unsigned(v) for v in contents.arrays)


def _casts(archive: Dataset, new: Contents, path: str, unpacks: bool) -> dict[str, DType]:
    """Numbers get the archive's dtype and missing value, if that changes none of them."""
    old, theirs = archive.contents, {variable.name: variable for variable in new.arrays}
    if len(old.variables) == len(new.variables) == 1:
        theirs = {old.variables[0].name: new.variables[0]}
    owners, casts = owning_coordinates(old), {}
    for ours in (v for v in old.arrays if v.name in theirs and v.name not in old.schema.structure):
        pair = [packing.unpacked(v)[0] if unpacks else v for v in (ours, theirs[ours.name])]
        owner = owners.get(ours.name, ours)
        if ours.dtype == bool and pair[1].attributes.get("dtype") == "bool":
            casts[ours.name] = ours.dtype  # xarray marks the bytes that stand for truths in netCDF.
        if counts_time(owner) or is_duration(owner) or any(v.dtype.kind not in "iuf" for v in pair):
            continue
        marks = [{mark for mark in packing.markers(v) if mark == mark} for v in pair]
        if (dtype := pair[0].dtype) == pair[1].dtype and marks[0] == marks[1]:
            continue
        if np.can_cast(pair[1].dtype, dtype):
            casts[ours.name] = dtype
        elif not packing.is_packed(pair[0]):
            name = f"{theirs[ours.name].name}=" if new.variables[1:] else ""
            unpack = "--unpack " if packing.is_packed(theirs[ours.name]) else ""
            raise Refusal(
                f"{archive.label} holds {ours.label} as {dtype.name}, which may not hold the "
                f"{pair[1].dtype.name} of {path}. Give {unpack}--cast {name}{dtype.name}."
            )
    return casts


def _with_attributes_of(model: Contents, contents: Contents, keeps_extents: bool) -> Contents:
    """Put back the attributes that the contents have lost, but for those that are now false."""
    if is_bare(model):
        return contents
    from arraysplit_cli.conventions.attributes import by_owner, statements, with_edits

    held, own = by_owner(contents), {*model.schema.own_keys, *model.schema.marks}
    stale = () if keeps_extents else {found.address for found in statements(model)}
    edits = {
        (owner, key): value
        for owner, attributes in by_owner(model).items()
        if owner in held
        for key, value in attributes.items()
        if key not in held[owner] and key not in own and (owner, key) not in stale
        if owner.startswith("/") or not is_compared(key)
    }
    return with_edits(contents, edits)


def with_each_record_once(
    joined: Dataset, joining: Joining, driver: Driver, compares: bool
) -> tuple[Dataset, RecordCounts]:
    """`joined` is an archive and then its new files. Unless it `compares`, repeats are equal."""
    assert joined.grid is not None
    (dimension,) = joined.joined_dimensions()
    edges, length = joined.grid.cuts[0].edges, dimension.length
    if (coordinate := _coordinate(joined, dimension)) is None or not length:
        return joined, RecordCounts(length - edges[1])
    check_room(f"--append to {length:,} records", length * _RECORD_BYTES)
    values = _values(joined, coordinate, partial(_path_of, joined))
    ranks = ranks_of([values[: edges[1]], values[edges[1] :]], False, joining)
    held, again = _repeats(ranks, edges[1])
    is_last = joining.duplicates == "last"
    if len(held) and joining.duplicates != "first" and compares:
        differing = _differing(joined, dimension, coordinate, held, again, driver)
        # Where the coordinate repeats, as the time of events does, these may be other records.
        has_ties = any(len(np.unique(own)) < len(own) for own in np.split(ranks, edges[1:2]))
        has_ties |= not (_is_own(coordinate, dimension) or "time" in str(dimension.name).lower())
        if differing and has_ties and joining.sort is False and not is_last:
            if not _ends_in_new_rows(joined, driver):
                return joined, RecordCounts(length - edges[1])
            order = np.arange(edges[1])
            return _reordered(joined, dimension, order, False), RecordCounts(0, length - edges[1])
        if differing and not is_last:
            name, row = differing
            raise Refusal(
                f"{joined.label} holds {netcdf_name(coordinate)} = "
                f"{shown(coordinate, values[row])} already, and {_path_of(joined, row)} has other "
                f"values of {name} there. {_ADD_ALL if has_ties else _CHOOSE}"
            )
        is_last = bool(differing)
    order = np.delete(np.arange(length), again)
    if is_last:
        order[held] = again
    if joining.sort is not False and values.dtype.kind in "iufm":
        # One value has no direction. Levels may be listed downwards, but time goes forward.
        leading = edges[1] if edges[1] > 1 or is_time(coordinate) else len(order)
        order = order[_sorting(ranks[order], leading)]
    if len(order) > edges[1]:
        stretches = stretches_of(joined, coordinate, IndexMap(order), iter([values[order]]))
        warn_of_seams(coordinate, list(stretches), driver.observer.warn)
    added, repeated = len(order) - edges[1], len(held)
    records = RecordCounts(added, 0, repeated) if is_last else RecordCounts(added, repeated)
    return _reordered(joined, dimension, order, is_last), records


def _coordinate(dataset: Dataset, dimension: Dimension) -> Variable | None:
    """The members of an ensemble share their time, which says nothing of their axis."""
    if dataset.contents.schema.members or dimension.labels:
        return None
    holder, found = coordinate_in(dataset, dimension) or (dataset, None)
    if found is None or found.dtype.kind == "V" or holder is not dataset:
        return None
    has_neighbours = dataset.contents.variables[1:] and not _is_stack(dataset)
    return found if _is_own(found, dimension) or has_neighbours else None


def _is_own(coordinate: Variable, dimension: Dimension) -> bool:
    return is_coordinate(coordinate) or netcdf_name(coordinate) == dimension.name


def _is_stack(dataset: Dataset) -> bool:
    return "--stack" in dataset.recipe.choice.needs


def _values(dataset: Dataset, coordinate: Variable, path_of: Callable[[int], str]) -> Values:
    values, absent = map(np.concatenate, zip(*number_blocks(dataset, coordinate), strict=True))
    if absent.any():
        raise Refusal(
            f"{path_of(int(absent.argmax()))} has a record with no value of "
            f"{coordinate.name}, so --append cannot tell which records are new."
        )
    return np.asarray(values)


def _path_of(dataset: Dataset, row: int) -> str:
    assert dataset.grid is not None
    return dataset.files.paths[dataset.grid.cuts[0].spans.owning(row, row + 1)[0]]


def _repeats(ranks: Values, count: int) -> tuple[Values, Values]:
    """Return the rows among the first `count` that come again later, and those later rows. Where
    a value repeats on both sides, as the time of events may, its occurrences pair up in turn."""

    def keys(own: Values) -> Values:
        order, turns = np.argsort(own, kind="stable"), np.empty(len(own), np.int64)
        turns[order] = np.arange(len(own)) - np.searchsorted(own[order], own[order])
        return np.asarray(own * np.int64(len(ranks)) + turns)

    _, held, again = np.intersect1d(keys(ranks[:count]), keys(ranks[count:]), True, True)
    return np.sort(held), again[np.argsort(held)] + count


def _sorting(ranks: Values, count: int) -> Values:
    """Return the order that keeps the direction of the first `count` ranks, if they have one."""
    steps = np.diff(ranks[:count])
    rises, falls = (steps > 0).any(), (steps < 0).any()
    if rises and falls:
        return np.arange(len(ranks))
    return np.argsort(-ranks if falls else ranks, kind="stable")


def _differing(
    dataset: Dataset,
    dimension: Dimension,
    coordinate: Variable,
    held: Values,
    again: Values,
    driver: Driver,
) -> tuple[str, int] | None:
    """Return an array in which two sets of rows differ, and a row of the second where they do."""

    def unequal(rows: slice) -> list[str]:
        first, second = (_digests(dataset, dimension, own[rows], driver) for own in (held, again))
        return [name for name in first if first[name] != second[name] and name != coordinate.name]

    low, high = 0, len(held)
    if not unequal(slice(low, high)):
        return None
    while (middle := (low + high) // 2) > low:
        low, high = (low, middle) if unequal(slice(low, middle)) else (middle, high)
    return unequal(slice(low, high))[0], int(again[low])


def check_not_added(joined: Dataset, driver: Driver) -> None:
    """With no coordinate, only the user knows whether an interrupted call had added its rows."""
    (dimension,) = joined.joined_dimensions()
    if not _coordinate(joined, dimension) and _ends_in_new_rows(joined, driver):
        raise Refusal(
            f"{joined.label} ends in the same rows, and has no coordinate to tell whether they are "
            "these. To add them again, leave out --resume."
        )


def _ends_in_new_rows(joined: Dataset, driver: Driver) -> bool:
    assert joined.grid is not None
    (dimension,), (_, old, *_) = joined.joined_dimensions(), joined.grid.cuts[0].edges
    if not 0 < (count := dimension.length - old) <= old:
        return False
    last, new = np.arange(old - count, old), np.arange(old, old + count)
    return _digests(joined, dimension, last, driver) == _digests(joined, dimension, new, driver)


def _digests(
    dataset: Dataset, dimension: Dimension, rows: Values, driver: Driver
) -> dict[str, str]:
    """Hash some rows of each array that lies along a dimension."""
    taken = _taken(dataset, dimension, rows)
    if taken.contents.schema.ragged:
        from arraysplit_cli.dataset.cut import cut_declared
        from arraysplit_cli.partition import Partition

        taken = cut_declared(taken, Partition.of(taken.contents))[0]
    names = [v.name for v in taken.contents.arrays if v.nbytes]
    names = [name for name in names if taken.arrays[name] is not dataset.arrays[name]]
    plans = []
    for number, array in enumerate(map(taken.arrays.__getitem__, names)):
        outputs = Tiling.single(array.shape, array.tiling.layouts[0])
        plans.append(hashing_plan(Plan(array, outputs, array=number), 1))
    sums = driver.hash(with_element_sizes(plans, dataset.files), dataset.files)[0]
    return {name: digest(sums, number, 0) for number, name in enumerate(names)}


def _reordered(joined: Dataset, dimension: Dimension, order: Values, replaces: bool) -> Dataset:
    if np.array_equal(order, np.arange(dimension.length)):
        return joined
    dataset, before = _taken(joined, dimension, order), joined.contents
    contents = updated(dataset.contents, Change(before, [dimension], indices=[order]))
    # The records span what they spanned, unless some have got other values.
    return replace(dataset, contents=_with_attributes_of(before, contents, not replaces))


def _taken(dataset: Dataset, dimension: Dimension, order: Values) -> Dataset:
    """Do `Dataset.take`, but keep the size of the chunks, and the direct routes of long runs."""
    runs = runs_of(order)
    rows = IndexMap(runs[0] if runs and not runs[1:] else order)
    taken, changed = dataset.take(dimension, rows), {}
    for name in filter(dimension.bindings.__contains__, taken.variables):
        array, old = taken.arrays[name], dataset.arrays[name]
        is_simple = list(array.maps.values()) == [rows] and isinstance(old, Stored | Map)
        if is_simple and runs and not old.tiling.spans[0].has_gaps:
            array = in_runs(old, dimension.bindings[name].axis, runs)
        storage = dataset.variables[name].storage
        changed[name] = replace(taken.variables[name], storage=storage), array
    return taken.with_arrays(changed)


def unchanged_length(array: LazyArray, axis: int) -> int:
    """Return how far along an axis a joined array is the archive's own, just as that stores it."""
    stored = array.below if isinstance(array, Map) and not array.transforms[0] else array
    if not isinstance(stored, Stored) or not stored.is_plain:
        return 0
    first = stored.tiling.piece((0,) * len(stored.shape))
    if first.file or any(first.box.start) or first.layout.dtype != array.dtype:
        return 0
    return first.core.stop[axis] if first.core.stop else 1
