"""From what was asked of a split to its job: one source and many outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from arraysplit_cli import manifest
from arraysplit_cli.conventions.dimensions import chunk_length
from arraysplit_cli.engine.copy.checksums import hashing_plan
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import Refusal, about, count_text
from arraysplit_cli.jobs import storage
from arraysplit_cli.jobs.outputs import plan_outputs
from arraysplit_cli.jobs.probe import warn_of_suspicions
from arraysplit_cli.jobs.source_plans import SourcePlanner
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.jobs.split.part_names import (
    bare_names,
    check_folder_name,
    format_and_suffix,
    stem_and_suffix,
)
from arraysplit_cli.jobs.split.request import SplitRequest
from arraysplit_cli.model.box import without
from arraysplit_cli.model.contents import Contents, Variable, Warn
from arraysplit_cli.partition import Cut, Dimension, Partition, cuts, largest_shape, names
from arraysplit_cli.plan import Plan

if TYPE_CHECKING:
    from arraysplit_cli.model.index_map import IndexMap


class Split(NamedTuple):
    request: SplitRequest
    source: Source
    """This is the request's source, with its rows in the order of the parts."""
    partition: Partition
    job: Job
    order: "IndexMap | None"
    """If the rows were dealt out, this says which of the request's rows each one is."""
    lists: "Sequence[IndexMap]"
    """The job's sidecar holds these."""
    dropped_pairs: Mapping[str, int] = {}


def plan_splits(
    requests: Sequence[SplitRequest], rules: Sequence[cuts.Rule], warn: Warn, salt: str = ""
) -> list[Split]:
    """There is a rule for each axis, and all sources get the same rows and cuts."""
    each = [request.dimensions() for request in requests]
    with about(requests[0].source.label):
        shared, order = _cuts(requests, each, rules, warn)
    splits = []
    for request, dimensions in zip(requests, each, strict=True):
        source, tied, rows = request.source, None, dimensions[0]
        with about(source.label):
            changed = [d for d, cut in zip(dimensions, shared, strict=True) if _changes(cut)]
            warn_of_suspicions(source, changed, True, warn)
            if order is not None:
                source = source.picked(rows, order)
                # Members that no part gets are gone, and their arrays with them.
                axes = dict(zip(request.source.variables, rows.axes, strict=True))
                dimensions = [rows._replace(axes=tuple(map(axes.get, source.variables)))]
            own = [replace(cut, name=d.name) for cut, d in zip(shared, dimensions, strict=True)]
            partition = _divide(source.contents, request, dimensions, own, warn)
        lists = _lists_of_rows(request.source, source, rows, order)
        bare = bare_names(request, source, dimensions, partition)
        if source.contents.ties:
            from arraysplit_cli.jobs.tied import cut_tied, dropped_pairs_text

            with about(source.label):
                source, partition, _ = tied = cut_tied(
                    source, partition, request.settings.resources
                )
            if tied.dropped_pairs:
                warn(dropped_pairs_text(tied.dropped_pairs, "are"))
        job = _job(request, source, partition, bare, len(lists), warn)
        if tied:
            with about(source.label):
                job = tied.applied_to(job)
        job = replace(job, salt=f"{salt}checksum={request.checksum}")
        if request.checksum:  # They are taken from the source, so they also vouch for the copy.
            job = replace(job, hashing=[hashing_plan(plan, len(job.names)) for plan in job.work])
        splits.append(
            Split(request, source, partition, job, order, lists, tied.dropped_pairs if tied else {})
        )
    return splits


def _changes(cut: Cut) -> bool:
    return set(cut.spans.lengths) != {cut.length} or bool(cut.spans.starts[0])


def _cuts(
    requests: Sequence[SplitRequest],
    dimensions: Sequence[Sequence[Dimension]],
    rules: Sequence[cuts.Rule],
    warn: Warn,
) -> "tuple[list[Cut], IndexMap | None]":
    """Return the cut of each axis, and the order of the rows if they are dealt out."""
    cutting, dealing = requests[0].cutting, requests[0].dealing
    found, order = [], None
    for number, (rule, overlap) in enumerate(zip(rules, cutting.overlaps, strict=True)):
        dimension, size = dimensions[0][number], rule.size if isinstance(rule, cuts.Size) else 0
        edges: Sequence[int] = rule.edges(dimension.length)
        reach = (0, 0) if cutting.padding else overlap
        if cutting.drop_last and isinstance(rule, cuts.Sections):
            edges, size = cuts.equal_sections(dimension.length, rule.parts, reach)
        if (
            isinstance(rule, cuts.Size)
            and size > 1
            and len(rules) == dimension.length == 1
            and dimension.name
        ):
            warn(f"{dimension.name} has the length 1, so there is one part. See --axis.")
        if cutting.align:
            edges = _aligned(edges, requests, [each[number] for each in dimensions], warn)
        if dealing:
            order, edges = dealing.deal(edges)
        if cutting.drop_last and dimension.length:
            edges = _without_short_parts(edges, rule, size, reach, cutting.align)
            order = order and type(order)(order.indices[: edges[-1]])
        longest = max(stop - start for start, stop in pairwise(edges))
        core = max(longest, 0 if cutting.align else size) if cutting.padding else None
        found.append(
            Cut(None, edges, overlap, core, 0 if dealing else dimension.length - edges[-1])
        )
    return found, order


def _without_short_parts(
    edges: Sequence[int], rule: cuts.Rule, size: int, reach: tuple[int, int], is_aligned: bool
) -> Sequence[int]:
    """A window holds a core of `size`, and `reach` elements before and after it."""
    length, (before, after) = edges[-1], reach
    if is_aligned:  # The cores differ in any case, so only what the rule left over counts as short.
        edges, size = edges[:-1] if length % size else edges, 0
    cores = [
        (a, b) for a, b in pairwise(edges) if b - a >= size and before <= a <= b <= length - after
    ]
    if not cores:
        raise Refusal(
            f"--drop-last leaves nothing, as the length {length} is less than that of one part"
            + (", with its --overlap." if any(reach) else ".")
        )
    cores = cores[: rule.parts] if isinstance(rule, cuts.Sections) else cores
    return [cores[0][0], *(stop for _, stop in cores)]


def _aligned(
    edges: Sequence[int],
    requests: Sequence[SplitRequest],
    dimensions: Sequence[Dimension],
    warn: Warn,
) -> Sequence[int]:
    files = [(r.source.contents, d) for r, d in zip(requests, dimensions, strict=True)]
    if not (chunk := chunk_length(files, len(edges) - 1)):
        warn("--align does nothing here: the source has no chunks.")
        return edges
    rows = requests[0].source.picks_on(dimensions[0])
    window = None if rows is None or requests[0].dealing else rows.window
    return cuts.aligned(edges, chunk, window.start if window else 0)


def _divide(
    contents: Contents,
    request: SplitRequest,
    dimensions: Sequence[Dimension],
    each: Sequence[Cut],
    warn: Warn,
) -> Partition:
    cutting = request.cutting
    partition = Partition.of(contents, dimensions, each, cutting.squeeze)
    partition.check(contents)
    if empty := partition.count_empty():
        lengths = " x ".join(str(dimension.length) for dimension in dimensions)
        aligned = ", after --align" if cutting.align else ""
        share = f"{empty:,} of {partition.count:,} parts"
        why = f"(the length to cut is {lengths}{aligned})"
        if request.dealing and (groups := request.dealing.groups):
            why = f"(the rows lie in {count_text(len(groups.values), 'group')})"
        if cutting.no_empty:
            raise Refusal(f"{share} would be empty {why}, and --no-empty refuses that.")
        warn(f"{share} will be empty {why}.")
    return partition


def _lists_of_rows(
    chosen: Source, dealt: Source, dimension: Dimension, order: "IndexMap | None"
) -> "list[IndexMap]":
    """Return the source's rows, unless they are a slice, and the order if they do not tell it."""
    if (rows := dealt.picks_on(dimension)) is None or isinstance(rows.indices, range):
        return []
    earlier = chosen.picks_on(dimension)
    return [rows] if order is None or earlier is None or earlier.ascends else [rows, order]


def _job(
    request: SplitRequest,
    source: Source,
    partition: Partition,
    bare: Sequence[str],
    lists: int,
    warn: Warn,
) -> Job:
    naming, settings = request.naming, request.settings
    target = settings.target
    stem = stem_and_suffix(request)[0]
    format, suffix = format_and_suffix(request, source, bare[0], warn)
    planner = SourcePlanner(source, request.cutting.padding, warn)

    def as_part(variable: Variable) -> Variable:
        part = storage.resized(
            variable, largest_shape(partition.tiling(variable, [variable.layout]))
        )
        return part.with_axes(without(tuple(range(len(part.shape))), partition.dropped(variable)))

    def make_plan(part: Variable, stored: Variable) -> Plan:
        outputs = partition.tiling(planner.variables[part.name], [stored.layout])
        return planner.plan(part.name, outputs, partition.axes[part.name])

    is_cut = list(map(_changes, partition.cuts))
    changed = {
        name: [axis for axis, cut in zip(axes, is_cut, strict=True) if cut and axis is not None]
        for name, axes in partition.axes.items()
    }
    with about(source.label):
        wanted = planner.with_true_metadata(changed)
        parts_of = map(as_part, filter(partition.is_in_parts, wanted.variables))
        wanted = replace(wanted, variables=tuple(parts_of))
        design = plan_outputs(wanted, settings, format, suffix, make_plan, warn)
    folder = f"{stem}-parts" if naming.folder is None else naming.folder
    if naming.folder and not target.format:
        check_folder_name(naming.folder, format)
    by = request.dealing and request.dealing.by
    parts = names.with_suffix(bare, suffix, list(by.values) if by else ())
    return design.job(
        source.files(design.names),
        folder,
        parts,
        manifest=stem + manifest.SUFFIX,
        sidecar=stem + manifest.SIDECAR_SUFFIX if lists else None,
        depends=source.depends,
    )
