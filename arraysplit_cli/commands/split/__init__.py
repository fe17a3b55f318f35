"""`split`: from the sources and the rule that were named to the splits that are run."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

from arraysplit_cli import room
from arraysplit_cli.commands.outputs import for_target
from arraysplit_cli.commands.settings import Report
from arraysplit_cli.commands.split.planning import Split, plan_splits
from arraysplit_cli.commands.split.publishing import check_destination_of, write_together
from arraysplit_cli.commands.split.split_options import Rules, SplitOptions, Uncut
from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.files import choose
from arraysplit_cli.dataset.source import names_split, names_table, open_source, with_subset
from arraysplit_cli.engine.driver import Driver, Need, check_in_turn
from arraysplit_cli.engine.job import Observer
from arraysplit_cli.errors import NoSuchAxes, Refusal, UsageError, about
from arraysplit_cli.formats import FORMATS
from arraysplit_cli.limits import release_free_memory
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.bindings import Axis, Dimension
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.partition import VARIABLE
from arraysplit_cli.partition.cuts import Indices, Size
from arraysplit_cli.storage import locate, resolved

if TYPE_CHECKING:
    from arraysplit_cli.commands.split.max_bytes import CappedSplit

_NAME_BYTES = 300


Group = Sequence[Sequence[str] | Dataset]
"""These sources get the same rows and cuts. Each is a file, a manifest or files taken as one."""


def split(groups: Sequence[Group], options: SplitOptions, observer: Observer) -> Iterator[Report]:
    lists = options.settings.recipe.subset.take, options.rules.labels, *options.rows[1:]
    for path in filter(None, lists) if sum(map(len, groups)) > 1 else ():
        if locate(str(path)).kind() == "other":
            raise UsageError(f"{path} is a pipe, which several sources cannot share. Save it.")
    if len(groups) > 1:
        # All are checked before any is written, and planned again to keep the memory flat.
        _check_all((_planned(group, options, observer)[0] for group in groups), options, observer)
    for group in groups:
        planned, capped = _planned(group, options, observer)
        if len(group) > 1:
            _check_all([planned], options, observer)
        reports = capped.run() if capped else write_together(planned, observer)
        yield from sorted(reports, key=lambda each: FORMATS[each.job.contents.format].is_table)
        del planned, capped, reports


def _planned(
    group: Group, options: SplitOptions, observer: Observer
) -> "tuple[list[Split], CappedSplit | None]":
    room.current().expected.clear()
    release_free_memory()
    sources, rules = _sources(group, options, observer.warn), options.rules
    _check_lengths(sources)
    dataset, choice = sources[0][0], options.settings.recipe.choice
    if dataset.table_form and not (rules.labels or any(options.rows[1:])):
        from arraysplit_cli.dataset.columns import warn_of_doubtful_header

        warn_of_doubtful_header(dataset, observer.warn)
    if dataset.contents.is_checkpoint and dataset.contents.schema.members and not choice.members:
        from arraysplit_cli.commands.split.checkpoints import by_bytes

        rules = rules._replace(per_axis=[by_bytes(dataset, rule) for rule in rules.per_axis])
    if rules.period:
        from arraysplit_cli.commands.split import periods

        dataset, (dimension,) = sources[0]
        with about(dataset.label):
            starts = periods.find(dataset, dimension, rules.period, rules.needs_bounds)
        rules = rules._replace(per_axis=[Indices(tuple(starts.values())[1:])])
        options = options._replace(naming=options.naming._replace(periods=list(starts)))
    if sources[0][1][0].name == VARIABLE and not sources[0][1][0].bindings:
        from arraysplit_cli.commands.split.variables import names_in

        rules = Rules([Size(1)])
        naming = options.naming._replace(variables=names_in(dataset))
        options = options._replace(rules=rules, naming=naming)
    if options.rows.seed is not None or any((*options.rows[1:], rules.labels)):
        from arraysplit_cli.commands.split.labels import row_order_of

        options = options._replace(
            row_order=(order := row_order_of(sources, options, observer.warn))
        )
        if order.by:
            rules = rules._replace(
                per_axis=[Indices(tuple(accumulate(order.by.counts[:-1].tolist())))]
            )
    if len(group) > 1:
        options = _as_private_as_their_labels([dataset for dataset, _ in sources], options)
    if rules.max_bytes is None:
        return plan_splits(sources, options, rules.per_axis, observer.warn), None
    from arraysplit_cli.commands.split.max_bytes import CappedSplit

    capped = CappedSplit(sources, options, rules.max_bytes, observer)
    return capped.first_attempt, capped


def _sources(group: Group, options: SplitOptions, warn: Warn) -> list[Uncut]:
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


def _as_private_as_their_labels(datasets: Sequence[Dataset], options: SplitOptions) -> SplitOptions:
    """The labels or times of one source show in the names and the rows of all the parts."""
    settings, rules = options.settings, options.rules
    names = [name.strip("/") for name in (rules.labels, *options.rows[1:]) if name]

    def may_lend(dataset: Dataset) -> bool:
        contents, is_whole = dataset.contents, settings.recipe.choice.is_everything
        held = {*contents.groups, *(n for v in contents.arrays for n in (v.name, *v.aliases))}
        if dataset.table_form:
            return bool(names or settings.recipe.subset.selects)
        return any(name in held or not is_whole for name in names)

    lenders = [*datasets[: bool(rules.period)], *filter(may_lend, datasets)]
    lists = [*settings.policy.lists, *(path for dataset in lenders for path in dataset.all_paths)]
    return options._replace(
        settings=settings._replace(policy=settings.policy._replace(lists=lists))
    )


def _check_lengths(sources: Sequence[Uncut]) -> None:
    lengths = [" x ".join(f"{d.length:,}" for d in dimensions) for _, dimensions in sources]
    for (dataset, _), own in zip(sources, lengths, strict=True):
        if own != lengths[0]:
            raise Refusal(
                f"--together needs equal lengths, but {sources[0][0].label} has {lengths[0]} and "
                f"{dataset.label} has {own}."
            )


def _check_all(groups: Iterable[list[Split]], options: SplitOptions, observer: Observer) -> None:
    """Refuse now what would stop one split after another has been written."""
    resources, may_stage = options.settings.resources, not options.settings.policy.share
    is_capped = resources.max_memory and not (resources.scheduler or room.current().resident)
    needs: list[list[Need]] = []

    def splits() -> Iterator[Split]:
        for group in groups:
            if is_capped:
                drivers = ((Driver(resources, observer, own.job.folder), own.job) for own in group)
                needs.append([driver.need(job, may_stage) for driver, job in drivers])
            yield from group

    _check_apart(splits(), observer)
    if needs:
        check_in_turn(needs, resources.max_memory or 0)


def _check_apart(splits: Iterator[Split], observer: Observer) -> None:
    """Refuse splits that would write the same file, or one that is in the way or is read."""
    owners: dict[str, str] = {}
    read: dict[str, str] = {}
    obstacles: list[Refusal] = []
    for each in splits:
        try:
            check_destination_of(each, observer)
        except Refusal as refusal:  # A clash among the splits themselves is the better message.
            obstacles = obstacles or [refusal]
        label, folder = each.dataset.label, resolved(each.job.folder)
        read[resolved(label)] = label
        if files := each.options.settings.policy.read:
            files.add(each.dataset.all_paths)
        count = len(each.job.all_names)
        room.check_room(f"checking the names of {len(owners) + count:,} parts", count * _NAME_BYTES)
        for name in each.job.all_names:
            if (key := os.path.join(folder, name)) in owners:
                raise UsageError(
                    f"{owners[key]} and {label} would both write "
                    f"{os.path.join(each.job.folder, name)}. Each source needs a stem of its own, "
                    "and --name needs {stem}."
                )
            owners[key] = label
    for path in read.keys() & owners.keys():
        raise Refusal(f"a part of {owners[path]} would replace the source {read[path]}. See -o.")
    if obstacles:
        raise obstacles[0]
