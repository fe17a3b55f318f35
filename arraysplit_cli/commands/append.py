"""`join --append`: a join whose first input is the old output."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from math import prod
from types import SimpleNamespace

from arraysplit_cli import formats
from arraysplit_cli.commands.join import joined
from arraysplit_cli.commands.output_storage import Target, storage_for
from arraysplit_cli.commands.settings import Appended, Report, Settings
from arraysplit_cli.commands.single_output import plan_whole, write_file, write_whole
from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.conventions.cf.coordinates import auxiliaries
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.dataset import Dataset, is_bare
from arraysplit_cli.dataset.concat.appended import (
    as_first_records,
    check_not_added,
    is_packed,
    joined_to,
    unchanged_length,
    with_each_record_once,
)
from arraysplit_cli.dataset.files import describe
from arraysplit_cli.dataset.source import check_sources, with_subset
from arraysplit_cli.engine.commit.folder import archive as commit
from arraysplit_cli.engine.commit.folder.staging import Staging
from arraysplit_cli.engine.commit.scratch import scratch_folder
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Job, Observer, Policy
from arraysplit_cli.engine.run import Outcome
from arraysplit_cli.errors import Refusal, SourceChanged, UsageError, about, list_text
from arraysplit_cli.lazy.take import take
from arraysplit_cli.manifest.recipe import Joining, Recipe, Subset
from arraysplit_cli.model.bindings import Axis
from arraysplit_cli.model.box import Shape, replaced
from arraysplit_cli.model.contents import Contents, no_warning
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.plan import Plan
from arraysplit_cli.storage import is_url

_SMALL_BYTES = 2**20
_ALIKE = {name for name, row in formats.FORMATS.items() if not (row.bare or row.lone)}
"""A file of one of these formats can be joined to any other as it is."""


def append(paths: Sequence[str], settings: Settings, observer: Observer) -> Report:
    if is_url(output := settings.target.name):
        raise UsageError(
            "--append needs a local output, as a bucket cannot swap an archive for its successor "
            "in one step. Keep the archive on a disk, and copy it to the bucket."
        )
    if settings.target.format_for("") == "raw":
        raise UsageError("--append cannot tell what a raw file holds. Choose another --format.")
    if (label := (settings.recipe.joining or Joining()).label) and not label.values:
        raise UsageError(
            "with --append, a file's label must not depend on what else is listed. Give the "
            f"labels, as in --label {label.name}=A,B."
        )
    path = commit.real_name(output)
    commit.check_not_listed(path)
    with ExitStack() as stack:
        staging = None
        if not settings.dry_run:
            staging = stack.enter_context(commit.claimed_archive(path, settings.policy, observer))
        if not (paths := [each for each in paths if not commit.is_same(each, path)]):
            raise UsageError(f"--append needs an input besides {output} itself.")
        if not commit.is_begun(path):
            new = joined(paths, settings, observer)
            if not (recipe := _recipe(new, settings.recipe)).choice.members:
                is_zarr = settings.target.format_for(new.contents.format, path) == "zarr"
                needs_chunks = is_zarr and not (settings.target.chunks or settings.target.shards)
                new = as_first_records(new, recipe, needs_chunks)
            return write_whole(new, settings.writing_to(path), observer)
        old = Dataset.open(path, _choice(settings.recipe.choice), no_warning)
        if old.contents.unread:
            raise Refusal(f"--append would lose {list_text(old.contents.unread)} of {path}.")
        _warn_of_storage(old, settings.target, observer)
        settings = _like(old, settings)
        new = joined(paths, settings, observer)
        present = [each for file, each in enumerate(new.files.paths) if new.files.kind(file)]
        recipe, paths = _recipe(new, settings.recipe), new.files.paths
        if not _is_as_stored(new, old, recipe, settings.recipe):
            folder = stack.enter_context(_folder_for_new(staging, settings))
            own = settings._replace(target=_target(old, new))
            paths = [_write(new, os.path.join(folder, os.path.basename(path)), own, observer)]
            name = "the new input" if present[1:] else new.label
            observer = stack.enter_context(_calling(paths[0], name, observer))
        stack.enter_context(_with_advice_for(path))
        whole = joined_to(old, describe(paths[0]), paths, recipe, observer.warn)
        if paths is new.files.paths:
            whole = replace(whole, listed_parts=new.listed_parts)
        sources = SourceState([path, *present, *new.depends, *old.depends])
        if staging:
            _watch(old, sources)
        report = _continue(old, whole, sources, settings, observer)
        assert report.appended is not None
        return report._replace(appended=report.appended._replace(paths=present))


def _continue(
    old: Dataset, whole: Dataset, sources: SourceState, settings: Settings, observer: Observer
) -> Report:
    """`whole` is the archive and then all the new records."""
    path, is_real = old.label, not settings.dry_run
    driver = Driver(settings.resources, observer, os.path.dirname(path))
    if is_real:  # Records on another grid are better refused for that than for their values.
        check_sources(whole, driver)
    whole = with_subset(whole, (), observer.warn).as_opened()
    joining = settings.recipe.joining or Joining()
    dataset, records = with_each_record_once(whole, joining, driver, compares=is_real)
    if is_real and settings.policy.resume:
        check_not_added(whole, driver)
    job = plan_whole(dataset, settings, observer.warn)
    if not (records.added or records.replaced):
        if is_real and settings.policy.fsync:
            commit.confirm(path)
        job = replace(job, plans=[_after(plan, 0, (*plan.shape, 1)[0]) for plan in job.plans])
        outcome, appended = Outcome(driver.budget(job), already_done=True), Appended(*records)
        return Report(job, outcome, settings.dry_run, dataset.convention, appended=appended)
    job = _with_links(job, old.contents)
    linked = sum(prod(job.linked.get(v.name, [0])) * v.dtype.itemsize for v in job.contents.arrays)
    report = write_file(job, replace(dataset, grid=None), settings, observer, sources)
    return report._replace(appended=Appended(*records, linked))


@contextmanager
def _with_advice_for(archive: str) -> Iterator[None]:
    """A join's advice to leave an array out does not reach the archive."""
    try:
        yield
    except Refusal as error:
        if "--exclude" in str(error):
            error.args = (
                f"{error} With --append, --exclude is only for the new inputs. If {archive} has "
                "that array too, first convert it with the same --exclude.",
            )
        raise


def _watch(old: Dataset, sources: SourceState) -> None:
    """Make sure that the job notices whatever another program adds to the archive. No task would
    open an array that is only linked, and it may have grown before its stamp is taken."""
    if sources.stamp and old.contents.format == "zarr":
        with formats.load("zarr").open(old.label) as store:
            if any(store.array(v.name).shape != v.shape for v in old.contents.arrays):
                raise SourceChanged(
                    f"{old.label} changed while it was read, so nothing was published."
                )


def _like(old: Dataset, settings: Settings) -> Settings:
    """The archive has the say in the storage, and is unpacked only if the user asks for that."""
    format, recipe = old.contents.format, settings.recipe
    is_plain = format in _ALIKE and not (is_packed(old.contents) or is_bare(old.contents))
    if is_plain and recipe.subset.unpack is None:
        recipe = recipe._replace(subset=recipe.subset._replace(unpack=True))
    joining = recipe.joining or Joining()
    label = joining.label and joining.label._replace(archive=old.label)
    recipe = recipe._replace(joining=joining._replace(label=label, may_have_gaps=True))
    return settings._replace(recipe=recipe, target=_target(old, old))


def _target(old: Dataset, source: Dataset) -> Target:
    """To name a format where that is not needed would let netCDF-3 change its variant."""
    is_implied = Target().format_for(source.contents.format, old.label) == old.contents.format
    return Target(None if is_implied else old.contents.format, name=old.label)


def _choice(asked: ArrayChoice) -> ArrayChoice:
    """The options that choose or describe arrays are for the new records alone."""
    return asked._replace(datasets=(), excludes=(), raw=None, needs=(), reorders=False, dims=())


def _recipe(new: Dataset, asked: Recipe) -> Recipe:
    """Return the options that are for the archive too. All others have shaped the new records."""
    joining, choice = asked.joining or Joining(), asked.choice
    known = (new.parts.manifest.recipe if new.parts else new.recipe).choice  # A split may tell.
    choice = choice._replace(offsets=known.offsets, members=known.members)
    is_stack = joining.stack or (new.recipe.joining or joining).stack
    axes = (new.recipe.joining or joining).axes if is_stack else joining.axes
    axis: Axis = axes[0] if len(axes) == 1 else 0
    if is_stack and isinstance(axis, str):
        axis = axis.partition("=")[0].strip()
    if new.recipe.orders:
        with about(new.label):
            (dimension,) = find_dimensions(new.stored.contents, [axis], choice.copies)
        name, order = next(iter(new.recipe.orders.items()))
        place = dimension.axis(name)
        is_named = new.contents.variables[1:] and dimension.name
        axis = str(dimension.name) if is_named or place is None else order.index(place)
    own = _choice(choice)._replace(
        needs=("--stack",) if is_stack and not new.contents.schema else ()
    )
    kept = Joining(
        () if choice.members else [axis],
        tolerance=joining.tolerance,
        renumber=joining.renumber,
        match=joining.match,
    )
    return Recipe(own, kept, subset=Subset(unpack=asked.subset.unpack))


def _is_as_stored(new: Dataset, archive: Dataset, recipe: Recipe, asked: Recipe) -> bool:
    """Whether the new records are just their files, end to end along the archive's axis."""
    choice, joining, kept = asked.choice, asked.joining or Joining(), recipe.joining or Joining()
    if new.parts or choice.datasets or choice.excludes or choice.dims or choice.raw:
        return False
    if any(asked.subset._replace(unpack=None, ignores_bounds=False)) or joining.stack:
        return False
    both = {new.contents.format, archive.contents.format}
    if len(both) > 1 and (not both <= _ALIKE or choice.is_ome):
        return False
    if not new.files.paths[1:]:
        joining = joining._replace(duplicates=None)
    elif any(array.maps for array in new.arrays.values()):
        return False
    elif not recipe.choice.members:
        (dimension,) = find_dimensions(new.contents, kept.axes, choice.copies, each_group=True)
        if [own.meets(dimension) for own in new.joined_dimensions()] != [True]:
            return False
    unordered = joining._replace(axes=kept.axes, sort=None, by_coords=False, may_have_gaps=False)
    return unordered._replace(check=None, outputs=()) == kept


def _folder_for_new(staging: Staging | None, settings: Settings) -> AbstractContextManager[str]:
    parent = settings.resources.temp_dir
    if staging is None:
        import tempfile

        return scratch_folder(parent or tempfile.gettempdir())
    return scratch_folder(staging.temporary_folder(parent) if parent else staging.path)


def _write(new: Dataset, path: str, settings: Settings, observer: Observer) -> str:
    """Make a file of the new records. For a dry run, it lacks the values of the large arrays."""
    own = settings.writing_to(path)._replace(policy=Policy(fsync=False), dry_run=False)
    with _calling(path, settings.target.name, observer) as observer:
        job = plan_whole(new, own, observer.warn)
        if settings.dry_run:
            needed = auxiliaries(new.contents) | new.contents.schema.structure
            plans = [
                _after(plan, 0, plan.shape[0])
                if plan.nbytes > _SMALL_BYTES and name not in needed and not plan.dtype.hasobject
                else plan
                for plan, name in zip(job.plans, job.source_names, strict=True)
            ]
            job, new = replace(job, plans=plans), replace(new, grid=None)
            own = own._replace(resources=own.resources._replace(backend="cpu", scheduler=None))
        write_file(job, new, own, observer)
    return path


def _warn_of_storage(archive: Dataset, target: Target, observer: Observer) -> None:
    """A cron job gives the options of its first call to all the later ones."""
    contents = archive.contents
    own, silent = target._replace(format=None, zarr_format=None), auxiliaries(contents)
    is_other = target.format not in (None, contents.format)
    is_other |= contents.format == "zarr" and target.zarr_format not in (None, contents.version)
    for variable in contents.arrays if formats.FORMATS[contents.format].chunked else ():
        old = variable.storage
        new = storage_for(variable, own, contents.format, variable.name in silent)
        is_other |= isinstance(own.chunks, tuple | dict) and new.chunks != old.chunks
        is_other |= isinstance(own.shards, tuple | dict) and new.shards != old.shards
    if is_other:
        observer.warn(
            f"{archive.label} keeps its format and its chunks, as the options for those apply only "
            "to a new archive. To store it otherwise, convert it."
        )


def _with_links(job: Job, old: Contents) -> Job:
    """Leave out of a job the objects of a store that it would only copy to the same keys."""
    if old.format != "zarr":
        return job
    from arraysplit_cli.formats.zarr.unchanged import shared_grid

    plans, linked = list(job.plans), dict[str, Shape]()
    before = {variable.name: variable for variable in old.arrays}
    for number, (plan, variable) in enumerate(zip(job.plans, job.contents.variables, strict=True)):
        if not (plan.shape and plan.nbytes and (was := before.get(variable.name))):
            continue
        axis = max(range(len(plan.shape)), key=plan.sources.strides.__getitem__)
        length = unchanged_length(plan.source, axis)
        if (grid := shared_grid(was, variable)) is None:
            continue
        if not length == was.shape[axis] == plan.shape[axis]:
            length -= length % grid[axis]
        if length:
            plans[number] = _after(plan, axis, length)
            linked[variable.name] = replaced(plan.shape, axis, length)
    return replace(job, plans=plans, linked=linked)


def _after(plan: Plan, axis: int, start: int) -> Plan:
    """Return a plan that writes its output only from an index on."""
    if not plan.shape:
        return plan
    rest, spans = range(start, plan.shape[axis]), list(plan.outputs.spans)
    spans[axis] = spans[axis].within(rest)
    outputs = replace(plan.outputs, spans=tuple(spans), is_continued=True)
    source = take(plan.source, axis, IndexMap(rest)) if rest else plan.source
    return plan._replace(source=source, outputs=outputs)


@contextmanager
def _calling(path: str, name: str, observer: Observer) -> Iterator[Observer]:
    """Call a temporary file by a name that the user knows, in warnings, notes and refusals."""
    try:
        yield SimpleNamespace(
            warn=lambda message: observer.warn(message.replace(path, name)),
            note=lambda message: observer.note(message.replace(path, name)),
            progress=observer.progress,
        )
    except Refusal as error:
        error.args = (str(error).replace(path, name),)
        raise
