"""Checkpoints: finding one in a folder, merging its shards, and dealing its tensors out whole."""

from collections.abc import Sequence
from dataclasses import replace

from arraysplit_cli import formats
from arraysplit_cli.conventions.array_choice import ArrayChoice, is_named
from arraysplit_cli.conventions.members import EVERY_TENSOR, MEMBER_FILES
from arraysplit_cli.dataset import Dataset, DatasetReader
from arraysplit_cli.dataset.concat import side_by_side
from arraysplit_cli.dataset.files import choose, describe
from arraysplit_cli.formats.safetensors.index import as_one, with_index_metadata
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.bindings import Binding, Dimension, Schema
from arraysplit_cli.model.contents import Contents, Warn, no_warning
from arraysplit_cli.partition import Partition
from arraysplit_cli.partition.names import SHARD_NUMBER, by_number


def are_shards(paths: Sequence[str], recipe: Recipe) -> bool:
    """Whether listed files hold different tensors, and not the pieces of the same ones."""
    joining = recipe.joining or Joining()
    if joining.stack or joining.renumber or recipe.choice.members not in (None, EVERY_TENSOR):
        return False
    first, second = (describe(path) for path in paths[:2])
    if not (first.is_checkpoint and second.is_checkpoint):
        return False
    if joining.axes and len(first.variables) == len(second.variables) == 1:
        return False  # Lone arrays are joined whatever their names.
    ours, theirs = ({v.name for v in _chosen(c, recipe.choice).variables} for c in (first, second))
    return ours.isdisjoint(theirs)


def _chosen(shard: Contents, choice: ArrayChoice) -> Contents:
    """A pattern need not match in every shard."""
    wanted = (*choice.datasets, *choice.copies)
    kept = (v for v in shard.variables if not choice.datasets or is_named(v.name, wanted))
    return replace(shard, variables=tuple(v for v in kept if not is_named(v.name, choice.excludes)))


def merge_shards(paths: Sequence[str], recipe: Recipe, warn: Warn) -> Dataset:
    choice = recipe.choice._replace(members=None)
    shards = [(path, describe(path)) for path in formats.fetched_ahead(paths)]
    wanted = as_one([(path, _chosen(shard, choice)) for path, shard in shards])
    # The choice is made of all tensors, so that it names what it misses and leaves behind.
    others = {v.name: v for _, shard in shards for v in shard.variables}
    others |= {variable.name: variable for variable in wanted.variables}
    ordered = sorted(others.values(), key=lambda variable: by_number(variable.name))
    contents = choose(paths[0], replace(wanted, variables=tuple(ordered)), choice, warn)
    if choice.is_everything:
        _warn_of_unlisted(paths, warn)
    names = {variable.name for variable in contents.variables}
    files = ((p, own, {v.name: v for v in own.variables if v.name in names}) for p, own in shards)
    return replace(side_by_side(contents, files), recipe=recipe._replace(choice=choice))


def _warn_of_unlisted(paths: Sequence[str], warn: Warn) -> None:
    found = [match for path in paths if (match := SHARD_NUMBER.search(path))]
    if len(totals := {int(match[2]) for match in found}) == 1 and len(paths) < min(totals):
        warn(f"only {len(paths):,} of {min(totals):,} shards are listed, so tensors are missing.")


def as_one_checkpoint(dataset: Dataset, choice: ArrayChoice) -> Dataset:
    """Return the parts of a split as if they were one file, whose tensors have axes again."""
    contents = with_index_metadata(dataset.contents)
    if contents.schema.members:
        contents = replace(contents, schema=Schema())
    choice = dataset.recipe.choice._replace(members=choice.members)
    return replace(dataset, contents=contents, recipe=dataset.recipe._replace(choice=choice))


def each_cropped(dataset: Dataset, partition: Partition, number: int) -> Dataset:
    """Return what the parts hold on one cut axis, where each tensor had cuts of its own."""
    families: dict[tuple[int, range], dict[str, Binding]] = {}
    for name, binding in partition.dimension(number).bindings.items():
        if name in dataset.variables:
            edges = partition.own.get(name, partition).spans[number].edges
            length = dataset.variables[name].shape[binding.axis]
            families.setdefault((length, range(edges[0], edges[-1])), {})[name] = binding
    for (length, window), bindings in families.items():
        dataset = dataset.cropped(Dimension(None, length, bindings), window)
    return dataset


def with_tensors_as_members(dataset: Dataset, pattern: str | None) -> Dataset:
    choice = dataset.recipe.choice._replace(members=pattern or EVERY_TENSOR)
    plain = replace(dataset.contents, schema=Schema())
    contents = MEMBER_FILES.bind(plain, plain, choice, DatasetReader(dataset), no_warning)
    assert contents is not None
    return replace(dataset, contents=contents, recipe=dataset.recipe._replace(choice=choice))
