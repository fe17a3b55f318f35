"""Opening what a user names as one dataset: a file, the parts of a split, or a list of files."""

from collections.abc import Sequence
from dataclasses import replace

from arraysplit_cli import formats, manifest
from arraysplit_cli.conventions.axis_names import new_axis, with_names
from arraysplit_cli.conventions.cf.packing import is_packed, markers
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat import listed_parts
from arraysplit_cli.dataset.concat.from_parts import join_parts
from arraysplit_cli.dataset.concat.order import join_in_order
from arraysplit_cli.dataset.files import choose, describe
from arraysplit_cli.dataset.parts import Parts, manifest_among
from arraysplit_cli.errors import Refusal, SystemRefusal, UsageError, about
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.manifest.sidecar import LIST_NAMES
from arraysplit_cli.model.bindings import Axis
from arraysplit_cli.model.contents import Warn, no_warning
from arraysplit_cli.storage import locate

_REORDERED = (
    "the inputs are joined in another order than they are listed, and {path} may follow either. If "
    "it follows the list, give --no-sort. If not, list the inputs in its order, or give "
    "--by-coords."
)
_DEALT = (
    "were dealt out, and {path} may follow their first order or their present one. For the first, "
    "join the parts and split that file. For the present one, list the parts with --concat."
)


def open_as_one(
    paths: Sequence[str], recipe: Recipe, warn: Warn, usual_axes: Sequence[Axis] = ()
) -> Dataset:
    """`paths` are a manifest, its folder, or a list of files. Those are joined on the first of the
    `usual_axes`, unless the recipe or the split that made them says otherwise."""
    if path := manifest_among(paths):
        return _open_split(path, recipe, warn)
    if recipe.joining and recipe.joining.predictions is not None:
        raise UsageError("--from takes its places from a manifest. Give that, or its folder.")
    paths = _without_lists_of_rows(paths, warn)
    return _open_listed(paths, stacked_by_names(paths, recipe), warn, usual_axes)


def _open_split(path: str, recipe: Recipe, warn: Warn) -> Dataset:
    choice, joining = recipe.choice, recipe.joining or Joining()
    if joining.merges or joining.label or joining.match:
        raise UsageError("--merge, --label and --match are for listed files, not a manifest.")
    _check_has_checksums([parts := Parts(path)], joining)
    if joining.predictions is not None:
        from arraysplit_cli.dataset.concat.predictions import join_predictions

        unnamed = recipe._replace(choice=choice._replace(dims=()))
        return _named(join_predictions(parts, unnamed, warn), choice.dims)
    dataset = _named(join_parts(parts, recipe, warn), choice.dims)
    if dataset.contents.is_checkpoint:
        from arraysplit_cli.dataset.checkpoints import as_one_checkpoint

        dataset = as_one_checkpoint(dataset, choice)
    if parts.is_dealt and not joining.unshuffles:
        return replace(dataset, order_doubt=f"the rows of {path} {_DEALT}")
    return dataset


def _open_listed(
    paths: Sequence[str], recipe: Recipe, warn: Warn, usual_axes: Sequence[Axis]
) -> Dataset:
    choice, joining = recipe.choice, recipe.joining or Joining()
    ways = joining.axes, joining.stack, joining.by_coords, joining.blend, joining.merges
    is_told = any(ways) or choice.members
    is_settled = is_told and joining.check is False and joining.sort is not None
    is_needed = joining.check or (paths[1:] and not is_settled)
    splits = listed_parts.splits_of(paths) if is_needed else []
    if joining.check and sum(len(numbers) for _, numbers in splits) < len(set(paths)):
        raise UsageError("--check needs a manifest, which holds the checksums.")
    _check_has_checksums([parts for parts, _ in splits], joining)
    if lists_shards(paths, recipe):
        from arraysplit_cli.dataset.checkpoints import merge_shards

        return replace(merge_shards(paths, recipe, warn), listed_parts=splits)
    for parts, numbers in splits if paths[1:] else ():
        listed_parts.warn_of_lost_parts(parts, numbers, warn)
    if splits and paths[1:] and not is_told:
        joining, choice = listed_parts.as_they_were_cut(splits, joining, choice)
    elif not is_told:
        joining = joining._replace(axes=usual_axes[:1])
    listing = listed_parts.in_their_order(splits, paths) if joining.sort is None else paths
    if joining.label:
        from arraysplit_cli.dataset.concat import input_labels

        joining = input_labels.with_named_stack(joining)
    recipe = recipe._replace(choice=choice, joining=joining)
    is_dealt = any(parts.is_dealt for parts, _ in splits)
    try:
        dataset, is_moved = _joined(listing, recipe, is_dealt, warn)
    except Refusal as refusal:
        if splits and not is_told:
            refusal.add_note(f"They were joined as {splits[0][0].path} cut them. See --axis.")
        raise
    if joining.label:
        dataset = input_labels.with_labels(dataset, paths, joining.label, warn)
    doubt = _REORDERED if is_moved or list(listing) != list(paths) else None
    dataset = replace(dataset, listed_parts=splits, order_doubt=doubt)
    if dataset.contents.attachments:
        from arraysplit_cli.dataset import attachments

        contents = attachments.chosen(dataset.contents, choice, has_all_arrays=True)
        if paths[1:] or joining.stack:
            contents = attachments.of_several_inputs(contents, joining.renumber)
        dataset = replace(dataset, contents=contents)
    if recipe.subset.take:
        dataset.check_list(recipe.subset.take)
    return dataset


def _named(dataset: Dataset, dims: tuple[str, ...]) -> Dataset:
    """The names are for the whole of a split, whose parts may lack an axis."""
    if not dims:
        return dataset
    recipe = dataset.recipe._replace(choice=dataset.recipe.choice._replace(dims=dims))
    with about(dataset.label):
        contents = with_names(dataset.contents, dims)
    return replace(dataset, contents=contents, recipe=recipe).as_opened()


def stacked_by_names(paths: Sequence[str], recipe: Recipe) -> Recipe:
    """Where --dims has one name more than the listed files have axes, it names that of a stack."""
    choice, joining, dims = recipe.choice, recipe.joining or Joining(), recipe.choice.dims
    is_placed = joining.uses_coordinates or joining.blend or joining.merges
    if not (dims and (paths[1:] or joining.stack)) or is_placed:
        return recipe
    first = choose(paths[0], describe(paths[0], choice.raw), choice._replace(dims=()), no_warning)
    if (place := new_axis(first, dims)) is None:
        return recipe
    places = {name: n for n, name in enumerate(dims)} | {f"{d}={n}": n for n, d in enumerate(dims)}
    for axis in joining.axes[:1]:
        if axis not in (*places, *range(-len(dims), len(dims))):
            raise UsageError(f"--axis {axis} is none of the --dims {','.join(dims)}.")
        place = places[axis] if isinstance(axis, str) else axis % len(dims)
    own, needs = (*dims[:place], *dims[place + 1 :]), (*choice.needs, "--stack")
    return recipe._replace(
        choice=choice._replace(dims=own, needs=needs),
        joining=joining._replace(axes=[f"{dims[place]}={place}"], stack=True),
    )


def lists_shards(paths: Sequence[str], recipe: Recipe) -> bool:
    is_told = recipe.joining and (recipe.joining.merges or recipe.joining.label)
    if not paths[1:] or is_told or formats.by_suffix(paths[0]) != "safetensors":
        return False
    from arraysplit_cli.dataset.checkpoints import are_shards

    return are_shards(paths, recipe)


def _joined(
    paths: Sequence[str], recipe: Recipe, is_dealt: bool, warn: Warn
) -> tuple[Dataset, bool]:
    """Inputs that are packed in different ways can still be joined for a format that unpacks."""
    if recipe.joining and recipe.joining.merges:
        from arraysplit_cli.dataset.concat.merged_files import merge_files

        return merge_files(paths, recipe, warn), False
    try:
        return join_in_order(paths, recipe, is_dealt, warn)
    except Refusal as refusal:
        is_open = recipe.choice.is_bare and recipe.subset.unpack is None
        if not is_open or isinstance(refusal, SystemRefusal) or not _has_packing(paths[0], recipe):
            raise
    unpacking = recipe._replace(subset=recipe.subset._replace(unpack=True))
    return join_in_order(paths, unpacking, is_dealt, warn)


def _has_packing(path: str, recipe: Recipe) -> bool:
    return any(is_packed(v) or markers(v) for v in describe(path, recipe.choice.raw).arrays)


def _check_has_checksums(splits: Sequence[Parts], joining: Joining) -> None:
    for parts in splits if joining.check else ():
        if not parts.has_checksums:
            raise Refusal(
                f"{parts.path} has no checksums for --check: the split was made without --checksum."
            )


def _without_lists_of_rows(paths: Sequence[str], warn: Warn) -> list[str]:
    """A shell's `parts/*.npy` also finds the lists that lie beside a manifest of version 2."""
    kept, endings = [], tuple(f".{name}" for name in LIST_NAMES)
    for path in paths:
        stem, found = path.rsplit(".", 2)[0], path.endswith(endings)
        if found and len(paths) > 1 and locate(stem + manifest.SUFFIX).kind():
            warn(f"{path} is a split's list of rows, and no part, so it is left out.")
        else:
            kept.append(path)
    return kept or list(paths)
