"""Opening the source of a command, and running its recipe on it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from arraysplit_cli import formats, manifest, room
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.errors import Refusal, UsageError, list_text
from arraysplit_cli.manifest.recipe import Recipe
from arraysplit_cli.model.bindings import Axis
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.partition.names import SHARD_NUMBER
from arraysplit_cli.plan import Plan
from arraysplit_cli.storage import is_url, locate
from arraysplit_cli.storage.links import LinkBounds

_ARRAY_BYTES = 11 * 2**10
"""Each array of a source takes up to this much memory to plan and to copy."""
_FEW_ARRAYS = 1000


def open_source(
    paths: Sequence[str], recipe: Recipe, warn: Warn, axes: Sequence[Axis] = ()
) -> Dataset:
    """One file is read as it is, and imports nothing that joins. `axes` are the usual ones."""
    if paths[1:] or names_split(paths):
        from arraysplit_cli.dataset.opening import open_as_one

        dataset = open_as_one(paths, recipe, warn, axes)
    else:
        dataset = Dataset.open(paths[0], recipe.choice, warn)
        dataset = replace(dataset, recipe=recipe._replace(joining=None))
    room.expect(f"copying {dataset.label}", partial(_copying_bytes, dataset))
    if (count := len(dataset.contents.variables)) > _FEW_ARRAYS:
        room.check_room(f"a job on {count:,} arrays", count * _ARRAY_BYTES)
    return dataset


def _copying_bytes(dataset: Dataset) -> int:
    """This is twice what a plain copy needs, since the outputs may have other chunks."""
    from arraysplit_cli.engine.element_sizes import with_element_sizes
    from arraysplit_cli.engine.executors import Capacity
    from arraysplit_cli.engine.memory import Demand

    arrays = ((dataset.arrays[v.name], v) for v in dataset.contents.arrays if 0 not in v.shape)
    plans = [Plan(array, Tiling.single(v.shape, v.layout), direct=False) for array, v in arrays]
    bare = Capacity(resident=0, copies=0, room=0, threads=1, is_remote=False)
    return 2 * Demand(with_element_sizes(plans, dataset.files), bare).least()


def open_one(
    path: str, recipe: Recipe, axes: Sequence[Axis], warn: Warn, are_new: bool = False
) -> Dataset:
    """Return one source after its recipe. An option that names no axis is for `axes`."""
    dataset = open_source([checkpoint_or(path)], recipe.with_rows_as_they_lie(), warn)
    return with_subset(dataset, axes, warn, are_new)


def checkpoint_or(path: str) -> str:
    """Return the index or the one file of the checkpoint that a folder holds, or else `path`."""
    if formats.by_suffix(path.rstrip("/")) or (folder := locate(path)).kind() != "folder":
        return path
    names = []
    with suppress(OSError, Refusal):  # Opening it will say what is wrong.
        for name in (child.name for child in folder.children()):
            if name.endswith(manifest.SUFFIX) or name in formats.ZARR_MARKERS:
                return path
            names += [name] if ".safetensors" in name and not name.startswith(".") else []
    if len(indexes := sorted(filter(formats.is_index, names))) > 1:
        raise UsageError(f"{path} has several indexes: {list_text(indexes)}. Name one.")
    files = indexes or [name for name in names if name.endswith(".safetensors")]
    if len(files) != 1 or SHARD_NUMBER.search(files[0]):
        return path
    found = os.path.join(path, files[0])
    # The user named the folder, so only that bounds the link.
    bounds = LinkBounds.of_cached(os.path.join(path, "-"))
    if not is_url(path) and (problem := bounds.problem([found])):
        raise Refusal(f"{found} {problem}")
    return found


def names_split(paths: Sequence[str]) -> bool:
    """Whether the paths have a manifest among them, or are the folder of one."""
    if len(paths) > 1 or locate(paths[0]).kind() != "folder":
        return any(path.lower().endswith(manifest.SUFFIX) for path in paths)
    from arraysplit_cli.dataset.parts import holds_split

    return not formats.is_store_folder(paths[0]) and holds_split(paths[0])


def names_table(paths: Sequence[str]) -> bool:
    """Whether the paths are a table, or the parts of one."""
    format = formats.format_if_any(paths[0])
    if not format and names_split(paths):
        from arraysplit_cli.dataset.parts import manifest_among

        format = manifest.read(manifest_among(paths) or paths[0]).parts_format
    return bool(format and formats.FORMATS[format].is_table)


def check_sources(dataset: Dataset, driver: Driver) -> None:
    """Refuse joined files that differ from their checksums, or in an array that is kept once."""
    if dataset.grid:
        from arraysplit_cli.dataset.concat.checks import check_inputs

        check_inputs(dataset, driver)


def with_subset(
    dataset: Dataset, axes: Sequence[Axis], warn: Warn, are_new: bool = False
) -> Dataset:
    """Axes that `are_new` count in the order after --transpose, as those of a cut do."""
    if any(dataset.recipe.subset):
        from arraysplit_cli.dataset.subset import subset_of

        dataset = subset_of(dataset, axes, warn, are_new)
    return _without_packing(dataset) if dataset.recipe.choice.is_bare else dataset


def unpacking_before_casts(recipe: Recipe) -> Recipe:
    """A cast is meant for the numbers that an output with no attributes gets."""
    is_due = recipe.choice.is_bare and recipe.subset.casts and recipe.subset.unpack is None
    return recipe._replace(subset=recipe.subset._replace(unpack=True)) if is_due else recipe


def for_format(dataset: Dataset, format: str) -> Dataset:
    """Return the values that a format must hold, so that its readers see what the source's do."""
    if dataset.table_form and format != dataset.contents.format:
        raise UsageError(
            f"a {dataset.contents.format} table holds no array, and keeps its own format. To cut "
            "it with arrays, list them all and give --together."
        )
    if dataset.recipe.joining and dataset.recipe.joining.label:
        from arraysplit_cli.dataset.concat.input_labels import labels_for

        dataset = labels_for(dataset, format)
    if formats.FORMATS[format].bare:
        dataset = _without_packing(dataset)
    # Only HDF5 lets an array end before its dimension.
    if dataset.contents.format == "hdf5" != format and dataset.contents.variables[1:]:
        from arraysplit_cli.dataset.short_records import filled_out

        dataset = filled_out(dataset)
    return dataset


def with_place(dataset: Dataset, format: str) -> Dataset:
    """Return a raster with its place in the terms of a format. It may gain or lose arrays."""
    is_described = any(v.attributes or v.dims for v in dataset.contents.variables)
    if not is_described or dataset.recipe.for_ome:
        return dataset
    from arraysplit_cli.dataset import rasters

    return rasters.in_format(dataset, format)


def _without_packing(dataset: Dataset) -> Dataset:
    has_attributes = any(variable.attributes for variable in dataset.contents.variables)
    if dataset.recipe.subset.unpack is False or not has_attributes:
        return dataset
    from arraysplit_cli.dataset.unpacking import unpacked

    return unpacked(dataset)
