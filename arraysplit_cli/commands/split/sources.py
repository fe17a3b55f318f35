"""Opening the sources of a split, and finding the dimensions to cut in them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from arraysplit_cli.commands.outputs import for_target
from arraysplit_cli.commands.split.split_options import SplitOptions, Uncut
from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.files import choose
from arraysplit_cli.dataset.source import names_split, names_table, open_source, with_subset
from arraysplit_cli.errors import NoSuchAxes, UsageError, about
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.bindings import Axis, Dimension
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.partition import VARIABLE

Group = Sequence[Sequence[str] | Dataset]
"""These sources get the same rows and cuts. Each is a file, a manifest or files taken as one."""


def open_group(group: Group, options: SplitOptions, warn: Warn) -> list[Uncut]:
    listed = (paths for paths in group if group[1:] and not isinstance(paths, Dataset))
    if not (tables := list(filter(names_table, listed))):
        return _each_opened(group, options, warn)
    from arraysplit_cli.commands.split.tables import with_tables

    arrays = [paths for paths in group if paths not in tables]
    return with_tables(
        tables, bool(arrays), partial(_each_opened, arrays or tables[:1]), options, warn
    )


def _each_opened(group: Group, options: SplitOptions, warn: Warn) -> list[Uncut]:
    """--dims and --transpose are for the sources that have such axes, and not for their labels."""
    recipe, sources, misfits = options.settings.recipe, [], []
    plain = recipe._replace(
        choice=recipe.choice._replace(dims=()), subset=recipe.subset._replace(transpose=())
    )
    for paths in group:
        try:
            sources.append(_opened(paths, recipe, options, warn, not group[1:]))
        except NoSuchAxes as misfit:
            misfits.append(misfit)
            if len(misfits) == len(group):
                raise misfits[0] from None
            sources.append(_opened(paths, plain, options, warn, False))
    return sources


def _opened(
    paths: Sequence[str] | Dataset,
    recipe: Recipe,
    options: SplitOptions,
    warn: Warn,
    is_alone: bool,
) -> Uncut:
    axes = options.cutting.axes
    if isinstance(paths, Dataset):
        contents = choose(paths.label, paths.contents, ArrayChoice(dims=recipe.choice.dims), warn)
        dataset = replace(paths, contents=contents, recipe=recipe._replace(joining=None))
    else:
        joining = recipe.joining or Joining()
        recipe = recipe._replace(joining=joining._replace(axes=(), unshuffles=False))
        usual = axes
        if paths[1:] and not names_split(paths):
            recipe, usual, axes = _way_of_joining(paths, recipe, options, warn)
        dataset = open_source(paths, recipe, warn, usual)
    if (typed := options.rules.labels or "").lower() == VARIABLE:
        from arraysplit_cli.commands.split import variables

        if variables.names_no_labels(dataset, typed):
            variables.check(dataset, options, is_alone)
            dataset = with_subset(dataset, axes, warn, are_new=True)
            dataset = for_target(dataset, (), options.settings.target)[0]
            return dataset, [Dimension(VARIABLE, len(variables.names_in(dataset)))]
    is_uneven = False
    if dataset.contents.is_checkpoint:
        from arraysplit_cli.commands.split.checkpoints import cuts_each_by_itself, dealt_whole

        is_uneven = is_alone and cuts_each_by_itself(options)
        if not (options.cutting.axes or recipe.choice.offsets):
            dataset = dealt_whole(dataset, options, is_alone)
    axes = axes or _usual_axes(dataset, options)
    dataset = with_subset(dataset, axes, warn, are_new=True)
    with about(dataset.label):
        dimensions = find_dimensions(dataset.contents, axes, recipe.choice.copies, is_uneven)
    return for_target(dataset, dimensions, options.settings.target)


def _way_of_joining(
    paths: Sequence[str], recipe: Recipe, options: SplitOptions, warn: Warn
) -> tuple[Recipe, Sequence[Axis], Sequence[Axis]]:
    """Return the recipe for listed files, and the axes to cut: as the files have them, and as the
    rule counts them."""
    from arraysplit_cli.dataset.opening import lists_shards, stacked_by_names
    from arraysplit_cli.dataset.transpose import axis_before

    recipe, typed = stacked_by_names(paths, recipe), options.cutting.axes
    joining, axes, own = recipe.joining or Joining(), typed, typed
    if joining.stack or lists_shards(paths, recipe._replace(joining=joining._replace(axes=typed))):
        return recipe, (), typed
    if not typed or recipe.subset.transpose:
        first = open_source(paths[:1], recipe, warn)
        axes = typed or _usual_axes(first, options)
        with about(first.label):
            own = [axis_before(first, axes[0])]
    if typed and not joining.by_coords:  # A mosaic need not be joined along the axis that is cut.
        recipe = recipe._replace(joining=joining._replace(axes=own[:1]))
    return recipe, own, axes


def _usual_axes(dataset: Dataset, options: SplitOptions) -> Sequence[Axis]:
    """With no --axis, a period cuts time and every other rule cuts the first axis."""
    if not options.rules.period:
        return [0]
    if dataset.table_form:
        period = options.rules.period
        raise UsageError(f"{dataset.label} is a table. For its column, give --by /{period}.")
    from arraysplit_cli.commands.split import periods

    with about(dataset.label):
        return [periods.time_dimension(dataset.contents)]
