"""`split`: from the sources and the rule that were named to the splits that are run."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from arraysplit_cli import room
from arraysplit_cli.commands.settings import Report
from arraysplit_cli.commands.split.planning import Split, plan_splits
from arraysplit_cli.commands.split.publishing import check_destination_of, write_together
from arraysplit_cli.commands.split.sources import Group, open_group
from arraysplit_cli.commands.split.split_options import Rules, SplitOptions, Uncut
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.engine.driver import Driver, Need, check_in_turn
from arraysplit_cli.engine.job import Observer
from arraysplit_cli.errors import Refusal, UsageError, about
from arraysplit_cli.formats import FORMATS
from arraysplit_cli.limits import release_free_memory
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.partition import VARIABLE
from arraysplit_cli.partition.cuts import Indices, Size
from arraysplit_cli.storage import locate, resolved

if TYPE_CHECKING:
    from arraysplit_cli.commands.split.max_bytes import CappedSplit

_NAME_BYTES = 300


def split(groups: Sequence[Group], options: SplitOptions, observer: Observer) -> Iterator[Report]:
    lists = options.settings.recipe.subset.take, *options.label_names.values()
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
    sources = open_group(group, options, observer.warn)
    _check_lengths(sources)
    options = _with_rule_applied(sources, options, observer.warn)
    rules = options.rules
    if len(group) > 1:
        options = _as_private_as_their_labels([dataset for dataset, _ in sources], options)
    if rules.max_bytes is None:
        return plan_splits(sources, options, rules.per_axis, observer.warn), None
    from arraysplit_cli.commands.split.max_bytes import CappedSplit

    capped = CappedSplit(sources, options, rules.max_bytes, observer)
    return capped.first_attempt, capped


def _with_rule_applied(sources: Sequence[Uncut], options: SplitOptions, warn: Warn) -> SplitOptions:
    """Return the options with the cuts, names and order of rows that the sources' values tell."""
    (dataset, (dimension, *_)), rules, naming = sources[0], options.rules, options.naming
    if dataset.table_form and not options.label_names:
        from arraysplit_cli.dataset.columns import warn_of_doubtful_header

        warn_of_doubtful_header(dataset, warn)
    if dimension.name == VARIABLE and not dimension.bindings:
        from arraysplit_cli.commands.split.variables import names_in

        naming = naming._replace(labels=names_in(dataset))
        return options._replace(rules=Rules([Size(1)], by_variable=True), naming=naming)
    per_axis, order = rules.per_axis, None
    has_tensors = dataset.contents.is_checkpoint and dataset.contents.schema.members
    if has_tensors and not options.settings.recipe.choice.members:
        from arraysplit_cli.commands.split.checkpoints import by_bytes

        per_axis = [by_bytes(dataset, rule) for rule in per_axis]
    if rules.period:
        from arraysplit_cli.commands.split import periods

        with about(dataset.label):
            starts = periods.find(dataset, dimension, rules.period, rules.needs_bounds)
        per_axis = [Indices(tuple(starts.values())[1:])]
        naming = naming._replace(periods=list(starts))
    if options.rows.seed is not None or options.label_names:
        from arraysplit_cli.commands.split.labels import row_order_of

        if by := (order := row_order_of(sources, options, warn)).by:
            per_axis = [Indices(tuple(accumulate(by.counts[:-1].tolist())))]
            naming = naming._replace(labels=by.values)
    return options._replace(rules=rules._replace(per_axis=per_axis), naming=naming, row_order=order)


def _as_private_as_their_labels(datasets: Sequence[Dataset], options: SplitOptions) -> SplitOptions:
    """The labels or times of one source show in the names and the rows of all the parts."""
    settings, rules = options.settings, options.rules
    names = [name.strip("/") for name in options.label_names.values()]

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
