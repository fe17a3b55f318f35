"""Jobs on files whose arrays are tied: where each array is cut, given the dimensions' cuts."""

from bisect import insort
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from arraysplit_cli.conventions.members import owners
from arraysplit_cli.conventions.picking import PartMetadata, check_multiples
from arraysplit_cli.engine.job import Job, Resources
from arraysplit_cli.errors import UsageError, count_text
from arraysplit_cli.jobs.probe import source_blocks
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.jobs.tied.ragged import cut_ragged
from arraysplit_cli.model.box import Box, halved_to
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.model.ties import Ties
from arraysplit_cli.model.tiling import Spans, grid_index
from arraysplit_cli.partition import Dimension, OwnCuts, Partition
from arraysplit_cli.plan.runs import Constant

_BLOCK = 2**19


class TiedCut(NamedTuple):
    source: Source
    """Each ragged array of this source is those of all parts, end to end."""
    partition: Partition
    dropped_pairs: Mapping[str, int]
    """Each of these matrices loses so many entries, whose row and column go to different parts."""

    def applied_to(self, job: Job) -> Job:
        """Return the job, with the arrays and attributes that each of its parts has."""
        contents, partition = self.source.contents, self.partition
        assert contents.ties is not None
        metadata = PartMetadata(contents.ties, contents.groups, partition.cuts, partition.squeeze)
        job = replace(job, own_metadata=metadata.of_part)
        if contents.ties.members:
            if job.contents.format == "netcdf3":
                raise UsageError("--members cannot write netCDF-3. Use --format hdf5.")
            homes = list(map(partition.home, job.source_names))
            holdings = [[n for n, home in enumerate(homes) if home is None] for _ in job.names]
            for array, home in enumerate(homes):
                if home is not None:
                    insort(holdings[home], array)
            job = replace(job, holdings=holdings)
        for file in (0, len(job.names) - 1):  # The metadata may refuse, and must do so now.
            job.contents_of(file)
        return job


def as_one_file(source: Source, resources: Resources) -> Source:
    """Return the arrays as a single output holds them."""
    if (ties := source.contents.ties) is None or ties.problem:
        return source
    return cut_tied(source, Partition((), dict.fromkeys(source.variables, ())), resources).source


def cut_tied(source: Source, partition: Partition, resources: Resources) -> TiedCut:
    ties = source.contents.ties
    assert ties is not None
    if ties.members and partition.cuts:
        return _cut_members(source, partition)
    cuts = {str(cut.name): cut.spans for cut in partition.cuts}
    for name, spans in cuts.items():
        advice = "--align picks such cuts"
        check_multiples(ties, name, spans.edges, "a cut", advice)
        advice = f"Give an --overlap that is a multiple of {ties.step(name)}"
        check_multiples(ties, name, [*spans.starts, *spans.stops], "an overlap", advice)
    own, dropped = dict[str, OwnCuts](), dict[str, int]()
    for variable in source.contents.arrays:
        axes = partition.axes[variable.name]
        if scaled := _scaled(ties, variable, partition):
            own[variable.name] = scaled
        elif variable.name in ties.squares and set(axes) - {None}:
            spans = partition.spans[axes.index(0)]
            _check_no_overlap(variable.name, spans)
            own[variable.name] = OwnCuts(partition.spans, axes, is_diagonal=True)
            dropped[variable.name] = _count_off_diagonal(source, variable, spans)
    source = source.with_variables({})
    for ragged in ties.ragged:
        if ragged.columns in cuts:
            _check_no_overlap(ragged.label, cuts[ragged.columns])
        source, more, dropped[ragged.label] = cut_ragged(source, ragged, cuts, resources)
        own |= more
    for name, dimensions in ties.shape_arrays.items():
        shapes = [_lengths(ties, dimensions, cuts, file) for file in range(partition.count)]
        values = np.array(shapes).ravel()
        signed = np.min_scalar_type(-values.max() - 1)
        dtype = np.promote_types(source.variables[name].dtype, signed)
        variable = replace(source.variables[name], shape=values.shape).with_dtype(dtype)
        source = source.with_views(variable, [Constant(values)])
        own[name] = OwnCuts([Spans.between(range(0, len(values) + 1, len(dimensions)))], (0,))
    lost = {label: count for label, count in dropped.items() if count}
    return TiedCut(source, replace(partition, own=own), lost)


def dropped_pairs_text(dropped: Mapping[str, int], tense: str) -> str:
    each = ", ".join(f"{count_text(count, 'pair')} of {label}" for label, count in dropped.items())
    return f"pairs that cross a cut {tense} dropped: {each}."


def _scaled(ties: Ties, variable: Variable, partition: Partition) -> OwnCuts | None:
    """Return the cuts of an array at another scale, or None if it simply follows the partition."""
    name, axes = variable.name, partition.axes[variable.name]
    names = [str(cut.name) for cut in partition.cuts]
    factors = [ties.factors.get(dimension, {}).get(name) for dimension in names]
    spare = [ties.spare_axes.get(dimension, {}).get(name) for dimension in names]
    if not any(factors) and not (partition.squeeze and set(spare) - {None}):
        return None
    spans = [
        own if factor is None or axis is None else own.scaled(factor, variable.shape[axis])
        for own, factor, axis in zip(partition.spans, factors, axes, strict=True)
    ]
    dropped = sorted(axis for axis in (*axes, *spare) if axis is not None and partition.squeeze)
    return OwnCuts(spans, axes, tuple(dropped))


def _lengths(ties: Ties, names: tuple[str, ...], cuts: Mapping[str, Spans], file: int) -> list[int]:
    places = dict(zip(cuts, grid_index(file, list(cuts.values())), strict=True))
    return [cuts[n].lengths[places[n]] if n in cuts else ties.lengths[n] for n in names]


def _check_no_overlap(label: str, spans: Spans) -> None:
    if list(spans.starts) != list(spans.edges[:-1]) or list(spans.stops) != list(spans.edges[1:]):
        raise UsageError(
            f"--overlap cannot go with {label}, which is not stored in rows of this axis alone. "
            "Leave out the one or the other."
        )


def _count_off_diagonal(source: Source, variable: Variable, spans: Spans) -> int:
    if len(spans) == 1:
        return 0
    block, count, end = halved_to(variable.shape, _BLOCK), 0, spans.edges[-1]
    blocks = source_blocks(source, variable.name, block)
    for box, values in zip(Box.of(variable.shape).tiles(block), blocks, strict=True):
        places = (np.arange(box.start[axis], min(box.stop[axis], end)) for axis in (0, 1))
        rows, columns = (np.searchsorted(spans.edges, each, "right") for each in places)
        crossing = values[: len(rows), : len(columns)][rows[:, None] != columns]
        count += int(np.count_nonzero(crossing))
    return count


def _cut_members(source: Source, partition: Partition) -> TiedCut:
    (cut,) = partition.cuts
    if any(cut.overlap):
        raise UsageError("--overlap and --members exclude each other.")
    dimension = Dimension(cut.name, cut.length, (None,) * len(source.contents.variables))
    source = source.picked(dimension, IndexMap(range(cut.edges[-1])))
    members = source.contents.ties.members if source.contents.ties else ()
    parts = np.searchsorted(cut.edges, range(len(members)), "right") - 1
    homes = {
        member: OwnCuts(home=part) for member, part in zip(members, parts.tolist(), strict=True)
    }
    own = {name: homes[member] for name, member in owners(members, list(source.variables)).items()}
    return TiedCut(source, replace(partition, own=own), {})
