"""Where the arrays that a convention binds are cut, given the cuts of their dimensions."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions.attributes import with_ragged_rows
from arraysplit_cli.conventions.dimensions import check_multiples
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.member_lists import cut_members
from arraysplit_cli.dataset.scalars import cut_scalars
from arraysplit_cli.errors import UsageError, count_text
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.tiling import Spans, grid_index
from arraysplit_cli.partition import OwnCuts, Partition

_BLOCK = 2**19


def cut_declared(
    dataset: Dataset, partition: Partition
) -> tuple[Dataset, Partition, dict[str, int]]:
    """Return the dataset with each ragged array as those of all parts end to end, the cuts of
    each array, and how many pairs of each matrix are lost because they cross a cut."""
    schema = dataset.contents.schema
    if schema.members:
        dataset, own = cut_members(dataset, partition)
        return dataset, replace(partition, own=own), {}
    dataset, own = cut_scalars(dataset, partition)
    if not schema:
        own = {**partition.own, **own, **_staggered(dataset, partition)}
        return dataset, replace(partition, own=own), {}
    from arraysplit_cli.dataset.ragged import Matrix, cut_ragged
    from arraysplit_cli.dataset.unused_categories import without_unused_categories

    dataset = without_unused_categories(dataset)
    cuts = {str(cut.name): cut.spans for cut in partition.cuts}
    dimensions = [schema.dimensions[name] for name in cuts]
    for dimension, cut in zip(dimensions, partition.cuts, strict=True):
        spans = cut.spans
        if cut.windows:
            advice = f"Give a --size and a --stride that are multiples of {dimension.step}"
            check_multiples(dimension, [*spans.starts, *spans.stops], "a window's edge", advice)
        check_multiples(dimension, spans.edges, "a cut", "--align picks such cuts")
        advice = f"Give an --overlap that is a multiple of {dimension.step}"
        check_multiples(dimension, [*spans.starts, *spans.stops], "an overlap", advice)
    dropped: dict[str, int] = {}
    for variable in dataset.contents.arrays:
        name = variable.name
        if scaled := _scaled(variable, dimensions, partition):
            own[name] = scaled
        for dimension in (
            d for d in dimensions if name in d.bindings and d.bindings[name].is_square
        ):
            _check_no_overlap(name, spans := cuts[str(dimension.name)])
            own[name] = OwnCuts(partition.spans, partition.axes[name], is_diagonal=True)
            dropped[name] = _count_off_diagonal(dataset, variable, spans)
    before = dataset.contents
    for ragged in () if schema.problem else schema.ragged:
        if ragged.columns in cuts:
            _check_no_overlap(ragged.label, cuts[ragged.columns])
        kind = Matrix
        if dataset.matches.keys() & ragged.dimensions:
            from arraysplit_cli.dataset.concat.anndata.matched_sparse import MatchedMatrix

            kind = MatchedMatrix
        dataset, more, dropped[ragged.label] = cut_ragged(dataset, ragged, cuts, kind)
        own |= more
    if schema.ragged:
        is_picked = any(dataset.rows_of(d, True) is not None for d in schema.dimensions.values())
        dataset = replace(dataset, contents=with_ragged_rows(dataset.contents, before, is_picked))
    for name, names in schema.shape_arrays.items():
        values = np.ravel(
            [_lengths(schema.lengths, names, cuts, n) for n in range(partition.count)]
        )
        dtype = np.promote_types(
            dataset.variables[name].dtype, np.min_scalar_type(-values.max() - 1)
        )
        dataset = dataset.with_values(name, values.astype(dtype))
        own[name] = OwnCuts([Spans.between(range(0, len(values) + 1, len(names)))], (0,))
    return dataset, replace(partition, own=own), {label: n for label, n in dropped.items() if n}


def dropped_pairs_text(dropped: Mapping[str, int], tense: str) -> str:
    each = ", ".join(f"{count_text(count, 'pair')} of {label}" for label, count in dropped.items())
    return f"pairs that cross a cut {tense} dropped: {each}."


def _scaled(
    variable: Variable, dimensions: list[Dimension], partition: Partition
) -> OwnCuts | None:
    """Return the cuts of an array at another scale, or None if it simply follows the partition."""
    name, axes = variable.name, partition.axes[variable.name]
    bindings = [dimension.bindings.get(name) for dimension in dimensions]
    spare = [d.spare_axes[name] for d in dimensions if partition.squeeze and name in d.spare_axes]
    if not (spare or any(own and own.scale for own in bindings)):
        return None
    spans = [
        cut.scaled(own.scale, variable.shape[own.axis]) if own and own.scale else cut
        for cut, own in zip(partition.spans, bindings, strict=True)
    ]
    return OwnCuts(spans, axes, tuple(sorted([*partition.dropped(variable), *spare])))


def _staggered(dataset: Dataset, partition: Partition) -> dict[str, OwnCuts]:
    cuts, own = [Dimension(cut.name, cut.length) for cut in partition.cuts], {}
    for name in (variable.name for variable in dataset.contents.variables if variable.dims):
        pairs = zip(axes := partition.axes[name], cuts, strict=True)
        more = [axis is not None and dataset.surplus(name, axis, cut) for axis, cut in pairs]
        if any(more):
            spans = [s.staggered(n) if n else s for s, n in zip(partition.spans, more, strict=True)]
            own[name] = OwnCuts(spans, axes, partition.dropped(dataset.variables[name]))
    return own


def _lengths(
    whole: Mapping[str, int], names: tuple[str, ...], cuts: Mapping[str, Spans], file: int
) -> list[int]:
    places = dict(zip(cuts, grid_index(file, list(cuts.values())), strict=True))
    return [cuts[n].lengths[places[n]] if n in cuts else whole[n] for n in names]


def _check_no_overlap(label: str, spans: Spans) -> None:
    if list(spans.starts) != list(spans.edges[:-1]) or list(spans.stops) != list(spans.edges[1:]):
        raise UsageError(
            f"--stride or --overlap cannot go with {label}, which is not stored in rows of this "
            "axis alone. Leave out the one or the other."
        )


def _count_off_diagonal(dataset: Dataset, variable: Variable, spans: Spans) -> int:
    if len(spans) == 1:
        return 0
    count, end = 0, spans.edges[-1]
    for box, values in dataset.boxes(variable.name, _BLOCK):
        places = (np.arange(box.start[axis], min(box.stop[axis], end)) for axis in (0, 1))
        rows, columns = (np.searchsorted(spans.edges, each, "right") for each in places)
        crossing = values[: len(rows), : len(columns)][rows[:, None] != columns]
        count += int(np.count_nonzero(crossing))
    return count
