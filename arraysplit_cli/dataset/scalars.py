"""Arrays of one number that say where their neighbours begin, or how long they are."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arraysplit_cli.conventions.attribute_values import like
from arraysplit_cli.conventions.attributes import Statement, moves_of, scalar_statements
from arraysplit_cli.conventions.attributes.edits import STILL, AxisChange
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.conventions.part_attributes import PartMoves
from arraysplit_cli.dataset import Dataset, DatasetReader
from arraysplit_cli.dataset.member_lists import with_lists_in_order
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.box import resized
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.tiling import Spans
from arraysplit_cli.partition import OwnCuts, Partition


def cut_scalars(dataset: Dataset, partition: Partition) -> tuple[Dataset, dict[str, OwnCuts]]:
    """Return the dataset in which each scalar that changes has an element for each part."""
    opened, picks, own = dataset.opened, dataset.recipe.picks, dict[str, OwnCuts]()
    change = Change(
        opened.contents, [p.dimension for p in picks], indices=[p.rows.indices for p in picks]
    )
    with (read := DatasetReader(opened)).kept_open():
        scalars = list(scalar_statements(opened.contents, read))
    for variable, found in scalars:
        if (name := variable.name) not in dataset.variables:
            continue
        was_joined = opened.arrays[name] is not (stored := dataset.stored.arrays[name])
        if dataset.recipe.choice.earlier is not None and name not in partition.own:
            # An earlier release copied it.
            dataset = dataset.with_arrays({name: (variable, stored)} if was_joined else {})
            continue
        picked = found.moves(moves_of(dataset.contents, change))
        parts = PartMoves(dataset.contents, partition)
        if not (picked or was_joined or parts.are_cut(found)):
            continue
        values = [_after(found, picked, parts.of(found, file)) for file in range(partition.count)]
        if None in values:
            raise Refusal(
                f"{name} and its rate can only describe evenly spaced, ascending rows. Keep the "
                f"order, or leave it out with --exclude {name}."
            )
        dataset = with_scalars(dataset, name, values if partition.cuts else values[0])
        if partition.cuts:
            own[name] = OwnCuts([Spans.between(range(len(values) + 1))], (0,), (0,))
    return dataset, own


def _after(
    found: Statement, first: Sequence[AxisChange] | None, then: Sequence[AxisChange] | None
) -> Any:
    if first and then:
        return found.after([a.then(b) for a, b in zip(first, then, strict=True)])
    return found.after(first or then or [STILL])


def with_scalars(dataset: Dataset, name: str, values: Any) -> Dataset:
    """Floats keep their dtype, and integers get a wider one if they must."""
    form = np.zeros(np.shape(values), dataset.variables[name].dtype)
    new = (
        np.asarray(values, form.dtype)
        if form.dtype.kind == "f"
        else like(form, np.ravel(values).tolist())
    )
    return dataset.with_values(name, np.asarray(new))


def with_whole_scalars(dataset: Dataset) -> Dataset:
    """Return the joined parts of a split, with the small arrays of the whole and not of each."""
    partition = dataset.grid
    assert partition is not None
    dataset = with_lists_in_order(dataset)
    each = [(v, own) for v in dataset.contents.arrays if (own := partition.own.get(v.name))]
    names = [v.name for v, own in each if own.axes == own.dropped == (0,) and len(v.shape) == 1]
    if not (names := [name for name in names if set(partition.axes[name]) == {None}]):
        return dataset
    file = min(set(range(partition.count)) - dataset.files.missing)
    held = partition.bounds(file)[0]
    arrays = dataset.contents.arrays
    shapes = {v.name: resized(v.shape, partition.axes[v.name], held.shape) for v in arrays}
    shapes = {name: shape for name, shape in shapes.items() if shape} | dict.fromkeys(names, ())
    part = [replace(v, shape=shapes[v.name]) for v in arrays if v.name in shapes]

    def move_of(name: str, axis: int) -> AxisChange | None:
        """This leads from that part back to all that the parts own."""
        for cut, own, start, length in zip(
            partition.cuts, partition.axes[name], held.start, held.shape, strict=True
        ):
            if own == axis:
                return AxisChange(
                    length, len(cut.owned), range(cut.owned.start - start, cut.owned.stop - start)
                )
        return None

    values = {name: dataset.values(name, slice(file, file + 1))[0] for name in names}
    contents = replace(dataset.contents, variables=tuple(part))
    for variable, found in scalar_statements(contents, lambda name: _uncast(values[name])):
        values[variable.name] = found.after(found.moves(move_of) or [STILL])
    for name, value in values.items():
        dataset = with_scalars(dataset, name, value)
    return dataset


def _uncast(value: Any) -> Values:
    """A count that the split cast to floats is a count still."""
    return np.asarray(int(value) if float(value).is_integer() else value)
