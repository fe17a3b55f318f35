"""Opening the source of a command, and running its recipe on it."""

from collections.abc import Sequence
from dataclasses import replace

from arraysplit_cli import formats, manifest
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Resources
from arraysplit_cli.manifest.recipe import Recipe
from arraysplit_cli.model.bindings import Axis
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.storage import locate


def open_source(
    paths: Sequence[str],
    recipe: Recipe,
    resources: Resources,
    warn: Warn,
    axes: Sequence[Axis] = (),
) -> Dataset:
    """One file is read as it is, and imports nothing that joins. `axes` are the usual ones."""
    if paths[1:] or names_split(paths):
        from arraysplit_cli.dataset.opening import open_as_one

        return open_as_one(paths, recipe, resources, warn, axes)
    return replace(
        Dataset.open(paths[0], recipe.choice, warn), recipe=recipe._replace(joining=None)
    )


def open_one(
    path: str, recipe: Recipe, axes: Sequence[Axis], resources: Resources, warn: Warn
) -> Dataset:
    """Return one source after its recipe. An option that names no axis is for `axes`."""
    dataset = open_source([path], recipe.with_rows_as_they_lie(), resources, warn)
    return with_subset(dataset, axes, resources, warn)


def names_split(paths: Sequence[str]) -> bool:
    """Whether the paths have a manifest among them, or are the folder of one."""
    if len(paths) > 1 or locate(paths[0]).kind() != "folder":
        return any(path.lower().endswith(manifest.SUFFIX) for path in paths)
    from arraysplit_cli.dataset.parts import holds_split

    return not formats.is_store_folder(paths[0]) and holds_split(paths[0])


def check_sources(dataset: Dataset, driver: Driver) -> None:
    """Refuse joined files that differ from their checksums, or in an array that is kept once."""
    if dataset.grid:
        from arraysplit_cli.dataset.concat.checks import check_inputs

        check_inputs(dataset, driver)


def with_subset(
    dataset: Dataset, axes: Sequence[Axis], resources: Resources, warn: Warn
) -> Dataset:
    if not any(dataset.recipe.subset):
        return dataset
    from arraysplit_cli.dataset.subset import subset_of

    return subset_of(dataset, axes, resources, warn)
