"""The options of "Which array": --slice, --select, --take, --shuffle, --unpack, --cast and
--transpose."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.dataset import Dataset, updated
from arraysplit_cli.dataset.cast import unpack_and_cast
from arraysplit_cli.dataset.transpose import moved, orders_of, transposed, undoing
from arraysplit_cli.errors import Refusal, UsageError, about
from arraysplit_cli.model.bindings import Axis, Dimension
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.model.index_map import IndexMap, index_dtype
from arraysplit_cli.storage import locate


def subset_of(opened: Dataset, axes: Sequence[Axis], warn: Warn, are_new: bool) -> Dataset:
    """An option that names no axis is for `axes`, or else for those on which the files lie. Axes
    that `are_new` count in the order after --transpose."""
    dataset, subset, copies = opened, opened.recipe.subset, opened.recipe.choice.copies
    with about(dataset.label):
        orders = orders_of(dataset.contents, subset.transpose) if subset.transpose else {}

    def usual_dimensions(dataset: Dataset) -> list[Dimension]:
        joined = [] if axes else dataset.joined_dimensions()
        seen = orders if are_new else {}
        found = joined or find_dimensions(transposed(dataset, seen).contents, axes or (0,), copies)
        return joined or [moved(dimension, undoing(seen)) for dimension in found]

    def taken(dimension: Dimension, rows: IndexMap) -> Dataset:
        if dimension.length and not len(rows):
            warn(f"none of the {dimension.length:,} indices of {dataset.label} is chosen.")
        return dataset.take(dimension, rows)

    with about(dataset.label):
        unnamed = sum(axis is None for axis, _ in subset.slices)
        usual = usual_dimensions(dataset) if unnamed else []
        if unnamed != len(usual):
            raise UsageError(
                f"--slice has {unnamed} slices without an axis, and {len(usual)} would be cut. "
                "Name the axis of each, as in --slice 0=10:20,1=::2."
            )
        for axis, part in subset.slices:
            (dimension,) = (
                [usual.pop(0)]
                if axis is None
                else find_dimensions(dataset.contents, [axis], copies)
            )
            if dataset.rows_of(dimension) is not None:
                raise UsageError("--slice names the same axis twice.")
            dataset = taken(dimension, IndexMap(range(dimension.length)[part]))
        if subset.selects:
            from arraysplit_cli.dataset.select.longitudes import wrapped

            dataset = _selected(dataset, usual_dimensions)
            opened = wrapped(
                opened, dataset.recipe.wraps
            )  # Extents are worked out from its values.
        dimensions = usual_dimensions(dataset) if subset.take else []
    if dimensions[1:]:
        raise UsageError("--take picks on one axis, so it cannot go with a grid.")
    rows = [_listed_rows(str(subset.take), dataset.label, d.length) for d in dimensions]
    with about(dataset.label):
        dataset = taken(dimensions[0], rows[0]) if rows else dataset
        if subset.shuffle:
            from arraysplit_cli.partition.row_order import RowOrder

            if dataset.table_form:
                from arraysplit_cli.dataset.columns import warn_of_doubtful_header

                warn_of_doubtful_header(dataset, warn)
            dimension, *others = usual_dimensions(dataset)
            if others or dataset.contents.schema.members:
                raise UsageError("--shuffle reorders one --axis, and neither a grid nor --members.")
            dataset = dataset.take(dimension, RowOrder(subset.seed).deal([0, dimension.length])[0])
        picks = [p for p in dataset.recipe.picks if p.rows.window != range(p.dimension.length)]
        change = opened.change([pick.dimension for pick in picks], warn)
        change = change._replace(indices=[own.indices for _, own in picks])
        dataset = replace(dataset, contents=updated(dataset.contents, change))
        return transposed(unpack_and_cast(dataset), orders)


def _selected(dataset: Dataset, usual_dimensions: Callable[[Dataset], list[Dimension]]) -> Dataset:
    """A column of a table selects on the first of the usual dimensions."""
    from arraysplit_cli.dataset.select import curved_grids, longitudes, selected

    subset = dataset.recipe.subset
    selects, joint = curved_grids.sorted_out(dataset, subset.selects)
    for name, text in selects:
        if (name, text) in subset.masks or dataset.table_form:
            from arraysplit_cli.dataset.columns import picked_by_column

            if by_column := picked_by_column(dataset, usual_dimensions(dataset)[0], name, text):
                dataset = dataset.take(*by_column)
                continue
        pick, wrap = selected(dataset, name, text)
        dataset = dataset.take(*pick)
        if wrap:
            recipe = dataset.recipe._replace(wraps=[*dataset.recipe.wraps, wrap])
            dataset = longitudes.wrapped(replace(dataset, recipe=recipe), [wrap])
    return reduce(curved_grids.box_around, joint, dataset)


def _listed_rows(path: str, label: str, length: int) -> IndexMap:
    from arraysplit_cli.dataset.lists import indices_in_file

    words = re.split(r"[,\s]+", path.strip("[]() ,"))
    if all(re.fullmatch(r"-?\d{1,18}", word) for word in words) and not locate(path).kind():
        indices = np.array(list(map(int, words)))
    elif re.fullmatch(r"[-\d]*:[-\d:]*", path) and not locate(path).kind():
        raise UsageError(f"--take has indices or a file. For a range, give --slice {path}.")
    else:
        indices = indices_in_file(path)
    if indices.dtype == bool:
        if len(indices) != length:
            raise Refusal(
                f"the mask {path} has {len(indices):,} entries, for {length:,} in {label}."
            )
        indices = np.flatnonzero(indices)
    elif len(indices) == length > 2 and 0 <= indices.min() <= indices.max() <= 1:
        raise Refusal(
            f"{path} has a 0 or 1 for each row, which may be a mask or indices. Write a mask as "
            f"true and false, or save it as bool. Write indices as {-length} and {1 - length}."
        )
    if (outside := (indices < -length) | (indices >= length)).any():
        entry = int(outside.argmax())
        raise Refusal(
            f"{path}: entry {entry} is {indices[entry]}, which is out of range for the length "
            f"{length:,} of {label}."
        )
    wide = indices.astype(np.int64)
    return IndexMap(np.add(wide, length, wide, where=wide < 0).astype(index_dtype(length)))
