"""From what was asked of a split to its job: one source and many outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from arraysplit_cli import manifest
from arraysplit_cli.commands.outputs import Laid, lay_out, plan_job
from arraysplit_cli.commands.split.edges import find_cuts
from arraysplit_cli.commands.split.part_names import (
    bare_names,
    check_folder_name,
    format_and_suffix,
    stem_and_suffix,
)
from arraysplit_cli.commands.split.split_options import SplitOptions, Uncut
from arraysplit_cli.dataset import Dataset, is_bare
from arraysplit_cli.dataset.source import for_format, with_place
from arraysplit_cli.engine.copy.checksums import hashing_plan
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import Refusal, UsageError, about, count_text
from arraysplit_cli.formats import FORMATS
from arraysplit_cli.manifest.sidecar import SIDECAR_SUFFIX
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.partition import Cut, Partition, cuts, names

if TYPE_CHECKING:
    from arraysplit_cli.commands.split.sidecar import Leftovers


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
        shared, order = find_cuts(sources, options, rules, warn)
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
    if len(labels := options.naming.labels) and only:
        labels = [labels[number] for number in only]
    if by_variable := options.rules.by_variable:
        from arraysplit_cli.commands.split import variables

        chosen = variables.with_only_these(chosen, labels) if only else chosen
    if chosen.contents.attachments:
        from arraysplit_cli.commands.split.sidecar import with_attachments_to_keep

        chosen = with_attachments_to_keep(chosen, is_partial=bool(only))
    with about(chosen.label):
        dataset = chosen if order is None else chosen.take(dimensions[0], order)
        own = [replace(cut, name=d.name) for cut, d in zip(shared, dimensions, strict=True)]
        partition = Partition.of(dataset.contents, dimensions, own, options.cutting.squeeze)
        if dataset.contents.is_checkpoint and not (dataset.contents.schema or by_variable):
            from arraysplit_cli.commands.split.checkpoints import with_own_cuts

            partition = with_own_cuts(partition, dataset, dimensions, options)
        _check(partition, dataset, options, warn)
    lists = _lists_of_rows(chosen, dataset, dimensions[0], order)
    stem = stem_and_suffix(dataset)[0]
    bare = list(only.values()) or bare_names(dataset, options, dimensions, partition)
    format, suffix = format_and_suffix(dataset, options, bare[0], warn)
    if (folder := options.naming.folder) and not settings.target.format:
        check_folder_name(folder, format)
    parts = names.with_suffix(bare, suffix, labels)
    pairs = () if by_variable else zip(dimensions, own, strict=True)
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
        if by_variable:
            partition = variables.dealt(partition, dataset, labels, format)
        laid = lay_out(dataset, partition, options.cutting.padding)
        job = plan_job(laid, change, settings, format, suffix, folder or f"{stem}-parts", parts)
        job = job if is_bare(dataset.contents) else _with_own_contents(job, laid)
        if by_variable:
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
