"""From what was asked of a split to its job: one source and many outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from arraysplit_cli import manifest
from arraysplit_cli.commands.outputs import Laid, lay_out, plan_job
from arraysplit_cli.commands.split.part_names import (
    bare_names,
    check_folder_name,
    format_and_suffix,
    stem_and_suffix,
)
from arraysplit_cli.commands.split.split_options import Cutting, SplitOptions, Uncut
from arraysplit_cli.conventions.dimensions import chunk_length
from arraysplit_cli.dataset import Dataset, is_bare
from arraysplit_cli.dataset.source import for_format, with_place
from arraysplit_cli.engine.copy.checksums import hashing_plan
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import Refusal, UsageError, about, count_text, list_text
from arraysplit_cli.formats import FORMATS
from arraysplit_cli.manifest.sidecar import SIDECAR_SUFFIX
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.partition import Cut, Partition, cuts, names

if TYPE_CHECKING:
    from arraysplit_cli.commands.split.sidecar import Leftovers
    from arraysplit_cli.partition.row_order import Labels


class Split(NamedTuple):
    options: SplitOptions
    dataset: Dataset
    """Its rows lie in the order of the parts."""
    laid: Laid
    job: Job
    order: IndexMap | None
    """If the rows were dealt out, this says which of the chosen rows each one is."""
    lists: Sequence[IndexMap]
    """The job's sidecar holds these, and the leftovers."""
    leftovers: "Leftovers | None"

    @property
    def partition(self) -> Partition:
        return self.laid.partition


def plan_splits(
    sources: Sequence[Uncut],
    options: SplitOptions,
    rules: Sequence[cuts.Rule],
    warn: Warn,
    salt: str = "",
) -> list[Split]:
    """There is a rule for each axis, and all sources get the same rows and cuts."""
    with about(sources[0][0].label):
        shared, order = _cuts(sources, options, rules, warn)
    pairs = [(source, options) for source in sources]
    if sources[-1][0].table_form and not sources[0][0].table_form:
        from arraysplit_cli.commands.split.tables import rising_in_parts, without_storage

        if order is not None and sources[0][0].contents.schema.members:
            order = rising_in_parts(order, shared[0].edges)
        pairs = [
            (own, without_storage(options) if own[0].table_form else options) for own in sources
        ]
        # A table needs most memory, so it must not be refused only once the arrays are written.
        pairs.sort(key=lambda pair: not pair[0][0].table_form)
    if not options.naming.only:
        return [_plan(*pair, shared, order, warn, salt) for pair in pairs]
    from arraysplit_cli.commands.split.only import all_names, chosen_parts, only_parts

    each = [all_names(*pair, shared, order) for pair in pairs]
    numbers = chosen_parts(each[[pair[0] for pair in pairs].index(sources[0])], options)
    shared, order = only_parts(sources, shared, order, numbers)
    return [
        _plan(*pair, shared, order, warn, salt, {n: own[n] for n in numbers})
        for pair, own in zip(pairs, each, strict=True)
    ]


def _plan(
    source: Uncut,
    options: SplitOptions,
    shared: Sequence[Cut],
    order: IndexMap | None,
    warn: Warn,
    salt: str,
    only: Mapping[int, str] = {},
) -> Split:
    """If the cuts are those of `only` some parts, these have their numbers and names."""
    (chosen, dimensions), settings = source, options.settings
    if labels := options.naming.variables:
        from arraysplit_cli.commands.split import variables

        labels = [labels[number] for number in only] or labels
        chosen = variables.with_only_these(chosen, labels) if only else chosen
    if chosen.contents.attachments:
        from arraysplit_cli.commands.split.sidecar import with_attachments_to_keep

        chosen = with_attachments_to_keep(chosen, is_partial=bool(only))
    with about(chosen.label):
        dataset = chosen if order is None else chosen.take(dimensions[0], order)
        own = [replace(cut, name=d.name) for cut, d in zip(shared, dimensions, strict=True)]
        partition = Partition.of(dataset.contents, dimensions, own, options.cutting.squeeze)
        if dataset.contents.is_checkpoint and not (dataset.contents.schema or labels):
            from arraysplit_cli.commands.split.checkpoints import with_own_cuts

            partition = with_own_cuts(partition, dataset, dimensions, options)
        _check(partition, dataset, options, warn)
    lists = _lists_of_rows(chosen, dataset, dimensions[0], order)
    stem = stem_and_suffix(dataset)[0]
    bare = list(only.values()) or bare_names(dataset, options, dimensions, partition)
    format, suffix = format_and_suffix(dataset, options, bare[0], warn)
    folder, by = options.naming.folder, options.row_order and options.row_order.by
    if folder and not settings.target.format:
        check_folder_name(folder, format)
    parts = names.with_suffix(
        bare, suffix, [by.values[n] for n in only or range(len(bare))] if by else labels
    )
    pairs = () if labels else zip(dimensions, own, strict=True)
    change = chosen.change([d for d, cut in pairs if cut.changes or order is not None], warn)
    indices = [] if order is None else [order.indices]
    change = change._replace(is_uniform=False, indices=indices)
    with about(dataset.label):
        dataset = for_format(dataset, format)
        if order is None or format == "tiff" or dimensions[0].name not in ("y", "x"):
            dataset = with_place(dataset, format)
            partition = partition.with_arrays_of(dataset.contents)
        if any(variable.packed for variable in dataset.contents.variables):
            from arraysplit_cli.dataset.unpacking import check_reversible

            check_reversible(dataset)
        partition = variables.dealt(partition, dataset, labels, format) if labels else partition
        laid = lay_out(dataset, partition, options.cutting.padding)
        job = plan_job(laid, change, settings, format, suffix, folder or f"{stem}-parts", parts)
        job = job if is_bare(dataset.contents) else _with_own_contents(job, laid)
        if labels:
            job = replace(job, own_metadata=[variables.OwnGroups(job.contents), *job.own_metadata])
            job = _with_holdings(job, partition)
    if FORMATS[format].has_index and not only:  # Some shards must not pass for a whole model.
        from arraysplit_cli.commands.split.checkpoints import with_index

        job = with_index(job, stem)
    leftovers = _leftovers(laid, job)
    crossing = (
        f"{count_text(count, 'pair')} of {label} across the cuts, which only the sidecar holds"
        for label, count in laid.dropped_pairs.items()
    )
    job = replace(
        job,
        left_out=[*job.left_out, *crossing],
        manifest=stem + manifest.SUFFIX,
        sidecar=stem + SIDECAR_SUFFIX if lists or leftovers else None,
        salt=f"{salt}checksum={options.checksum}",
        # The checksums are taken from the source, so they also vouch for the copy.
        hashing=[hashing_plan(plan, len(parts)) for plan in job.work] if options.checksum else (),
    )
    return Split(options, dataset, laid, job, order, lists, leftovers)


def _leftovers(laid: Laid, job: Job) -> "Leftovers | None":
    contents = laid.dataset.contents
    is_converted = job.contents.format != contents.format
    if not (
        contents.attachments
        or laid.dropped_pairs
        or contents.schema.members
        or laid.partition.is_by_variable
        or (is_converted and contents.template)
        or not {variable.name for variable in contents.arrays}.issubset(job.source_names)
    ):
        return None
    from arraysplit_cli.commands.split.sidecar import leftovers_of

    return leftovers if any(leftovers := leftovers_of(laid, job)) else None


def _with_own_contents(job: Job, laid: Laid) -> Job:
    """Return the job, with the arrays and attributes that a convention gives each of its parts."""
    from arraysplit_cli.conventions.part_attributes import PartAttributes, differ_by_part

    if not differ_by_part(laid.dataset.contents):
        return job
    stored = dict(zip(job.source_names, (v.name for v in job.contents.variables), strict=True))
    own = PartAttributes(laid.dataset.contents, laid.partition, stored)
    job = replace(job, own_metadata=[own.of_part, *job.own_metadata])
    if laid.dataset.contents.schema.members:
        if job.contents.format == "netcdf3":
            raise UsageError("--members cannot write netCDF-3. Use --format hdf5.")
        job = _with_holdings(job, laid.partition)
    for file in (0, len(job.names) - 1):  # The attributes may refuse, and must do so now.
        job.contents_of(file)
    return job


def _with_holdings(job: Job, partition: Partition) -> Job:
    holdings: list[list[int]] = [[] for _ in job.names]
    for array, homes in enumerate(map(partition.homes, job.source_names)):
        for file in range(len(holdings)) if homes is None else homes:
            holdings[file].append(array)
    return replace(job, holdings=holdings)


def _cuts(
    sources: Sequence[Uncut], options: SplitOptions, rules: Sequence[cuts.Rule], warn: Warn
) -> tuple[list[Cut], IndexMap | None]:
    """Return the cut of each axis, and the order of the rows if they are dealt out."""
    cutting, dealing = options.cutting, options.row_order
    found, order = [], None
    for number, (rule, overlap) in enumerate(zip(rules, cutting.overlaps, strict=True)):
        dimension, size = sources[0][1][number], rule.size if isinstance(rule, cuts.Size) else 0
        if isinstance(rule, cuts.Size) and cutting.strides and cutting.strides[number] != size:
            windows = cuts.Windows(size, cutting.strides[number])
            found.append(_windows(windows, dimension, cutting, rule.exact))
            continue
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
            edges = _aligned(edges, sources, number, bool(dealing), warn)
        if dealing:
            order, edges = dealing.deal(asked := edges)
            if dealing.groups:
                _warn_of_shares(asked, edges, dealing.groups, warn)
        if cutting.drop_last and dimension.length:
            edges = _without_short_parts(edges, rule, size, reach, cutting.align)
            order = order and type(order)(order.indices[: edges[-1]])
        longest = max(stop - start for start, stop in pairwise(edges))
        core = max(longest, 0 if cutting.align else size) if cutting.padding else None
        found.append(
            Cut(None, edges, overlap, core, 0 if dealing else dimension.length - edges[-1])
        )
    return found, order


def _warn_of_shares(
    asked: Sequence[int], edges: Sequence[int], groups: "Labels", warn: Warn
) -> None:
    """A part is far off by half its share, or by a tenth of all. Empty ones have their warning."""
    wanted, found = np.diff(asked) / max(asked[-1], 1), np.diff(edges) / max(edges[-1], 1)
    if found.all() and (abs(found - wanted) > np.clip(wanted / 2, 0.01, 0.1)).any():
        shares, goals = (list_text([f"{100 * n:.3g}%" for n in own]) for own in (found, wanted))
        warn(
            f"--group-by gives the parts {shares} of the rows, and not {goals}. The largest of the "
            f"{len(groups.values):,} groups has {groups.counts.max():,} of {edges[-1]:,} rows."
        )


def _windows(windows: cuts.Windows, dimension: Dimension, cutting: Cutting, is_exact: bool) -> Cut:
    edges = windows.edges(dimension.length, dimension.step, cutting.drop_last)
    length, last = dimension.length, (len(edges) - 2) * windows.stride
    if is_exact and length and last + windows.size > length:
        raise Refusal(
            f"the last window holds only {length - last} of {windows.size}. Drop --exact to allow "
            "a shorter last part."
        )
    padded = windows.size if cutting.padding else None
    return Cut(None, edges, padded_core=padded, left_out=length - edges[-1], windows=windows)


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
    edges: Sequence[int], sources: Sequence[Uncut], number: int, is_dealt: bool, warn: Warn
) -> Sequence[int]:
    files = [(dataset.contents, dimensions[number]) for dataset, dimensions in sources]
    if not (chunk := chunk_length(files, len(edges) - 1)):
        warn("--align does nothing here: the source has no chunks.")
        return edges
    rows = sources[0][0].rows_of(files[0][1])
    window = None if rows is None or is_dealt else rows.window
    return cuts.aligned(edges, chunk, window.start if window else 0)


def _check(partition: Partition, dataset: Dataset, options: SplitOptions, warn: Warn) -> None:
    partition.check(dataset.contents)
    if empty := partition.count_empty():
        cutting, lengths = options.cutting, " x ".join(str(cut.length) for cut in partition.cuts)
        aligned = ", after --align" if cutting.align else ""
        share = f"{empty:,} of {partition.count:,} parts"
        why = f"(the length to cut is {lengths}{aligned})"
        if options.row_order and (groups := options.row_order.groups):
            why = f"(the rows lie in {count_text(len(groups.values), 'group')})"
        if cutting.no_empty:
            raise Refusal(f"{share} would be empty {why}, and --no-empty refuses that.")
        warn(f"{share} will be empty {why}.")


def _lists_of_rows(
    chosen: Dataset, dealt: Dataset, dimension: Dimension, order: IndexMap | None
) -> list[IndexMap]:
    """Return the source's rows, unless they are a slice, and the order if they do not tell it."""
    if (rows := dealt.rows_of(dimension)) is None or isinstance(rows.indices, range):
        return []
    earlier = chosen.rows_of(dimension)
    return [rows] if order is None or earlier is None or earlier.ascends else [rows, order]
