"""Splitting a checkpoint: into shards of whole tensors with an index, or through every tensor."""

import os
from collections.abc import Sequence
from dataclasses import replace

from arraysplit_cli.commands.split.split_options import SplitOptions
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.checkpoints import with_tensors_as_members
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import Refusal, UsageError, about, count_text
from arraysplit_cli.formats import FORMATS
from arraysplit_cli.formats.safetensors.index import index_bytes, without_index_metadata
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.partition import OwnCuts, Partition, cuts, names
from arraysplit_cli.storage import locate, resolved


def dealt_whole(dataset: Dataset, options: SplitOptions, is_alone: bool) -> Dataset:
    """Such a file may hold samples as well as weights, so what is meant for rows is refused."""
    choice, subset = dataset.recipe.choice, dataset.recipe.subset
    rules, cutting, rows = options.rules, options.cutting, options.rows
    for_rows = {
        "--shuffle": rows.seed is not None,
        "--stratify": rows.stratify,
        "--group-by": rows.group_by,
        "--by": rules.period or rules.labels,
        "--fractions": any(isinstance(rule, cuts.Fractions) for rule in rules.per_axis),
        "--slice": subset.slices,
        "--select": subset.selects,
        "--take": subset.take,
        "--together": not is_alone,
        "--copy": choice.copies,
        "--drop-last": cutting.drop_last,
        "--overlap": any(map(any, cutting.overlaps)),
        "--stride": cutting.strides,
    }
    never = {"--pad": cutting.padding, "--squeeze": cutting.squeeze}
    fact = f"{dataset.label}: a split of safetensors deals out whole tensors"
    for option, is_given in (never if choice.members else for_rows | never).items():
        if is_given:
            raise UsageError(f"{fact}, and {option} works on rows. To cut those, give --axis 0.")
    count = len(dataset.contents.arrays)
    for rule in () if choice.members else rules.per_axis:
        edges = rule.edges(count)
        if len(set(edges)) < len(edges) or (isinstance(rule, cuts.Size) and rule.size > count):
            raise UsageError(
                f"{fact}, and has only {count_text(count, 'tensor')}. To cut through them, give "
                "--axis 0."
            )
    with about(dataset.label):
        return with_tensors_as_members(dataset, choice.members)


def by_bytes(dataset: Dataset, rule: cuts.Rule) -> cuts.Rule:
    """Whoever asks for so many shards wants them of one size, and not with as many tensors each."""
    if not isinstance(rule, cuts.Sections) or rule.exact:
        return rule
    sizes = [dataset.variables[name].nbytes + 1 for name in dataset.contents.schema.members]
    return cuts.Indices(tuple(cuts.even_edges(sizes, rule.parts)[1:-1]))


def cuts_each_by_itself(options: SplitOptions) -> bool:
    """Whether the rule suits tensors of any length, as ranks that share each of them need."""
    rules, cutting = options.rules.per_axis, options.cutting
    is_plain = not (cutting.padding or cutting.squeeze or cutting.drop_last or cutting.align)
    is_plain &= not any(map(any, cutting.overlaps)) and options.rows == (None, None, None)
    return bool(rules) and all(isinstance(rule, cuts.Sections) for rule in rules) and is_plain


def with_own_cuts(
    partition: Partition, dataset: Dataset, dimensions: Sequence[Dimension], options: SplitOptions
) -> Partition:
    """A tensor that is shorter than the longest is cut by the same rule, at its own places."""
    own = {}
    for tensor in dataset.contents.arrays:
        axes = partition.axes[tensor.name]
        pairs = zip(dimensions, axes, strict=True)
        lengths = [d.length if axis is None else tensor.shape[axis] for d, axis in pairs]
        if lengths != [dimension.length for dimension in dimensions]:
            with about(tensor.name):
                edges = [r.edges(n) for r, n in zip(options.rules.per_axis, lengths, strict=True)]
            if options.cutting.no_empty and any(len(set(each)) < len(each) for each in edges):
                raise UsageError(
                    f"{tensor.name} would be empty in a part, which --no-empty refuses."
                )
            each = (
                replace(cut, edges=e).spans for cut, e in zip(partition.cuts, edges, strict=True)
            )
            own[tensor.name] = OwnCuts(list(each), axes)
    return replace(partition, own=own)


def with_index(job: Job, stem: str) -> Job:
    """An index can name only one file for each tensor."""
    if job.holdings is None or sum(map(len, job.holdings)) != len(job.plans):
        return job
    name = stem + FORMATS[job.contents.format].suffixes[0]
    rival, read = os.path.join(job.folder, name), map(resolved, job.sources.paths)
    if name not in job.names and locate(rival).kind() and resolved(rival) not in read:
        raise Refusal(
            f"loaders would take {rival} and not the new shards. Delete it, or choose another "
            "folder with -o."
        )
    return replace(job, contents=without_index_metadata(job.contents), index=names.of_index(stem))


def index_of(job: Job) -> bytes:
    variables = job.contents.variables
    homes = {variables[n].name: job.names[file] for file in job.files for n in job.arrays_in(file)}
    return index_bytes(job.contents, homes)
