"""Writing a dataset into one file with no manifest, as `join`, `convert` and `pad` do."""

import os
from dataclasses import replace

from arraysplit_cli.commands.finished import is_finished
from arraysplit_cli.commands.outputs import Laid, as_one_file, plan_job
from arraysplit_cli.commands.settings import Report, Settings
from arraysplit_cli.commands.suffixes import check_suffix
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.source import check_sources, for_format, with_place
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Hooks, Job, Observer
from arraysplit_cli.engine.run import run_job
from arraysplit_cli.errors import Refusal, UsageError, about, list_text
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage import is_url


def write_whole(dataset: Dataset, settings: Settings, observer: Observer) -> Report:
    return write_file(plan_whole(dataset, settings, observer.warn), dataset, settings, observer)


def plan_whole(dataset: Dataset, settings: Settings, warn: Warn) -> Job:
    return plan_file(as_one_file(dataset), dataset.change((), warn), settings, settings.target.name)


def plan_file(laid: Laid, change: Change, settings: Settings, subject: str) -> Job:
    """A refusal is said to be about the file `subject`."""
    target = settings.target
    folder, name = os.path.split(output := target.name)
    if name in ("", ".", "..") or (is_url(output) and not is_url(folder)):
        raise UsageError(f"-o {output or '/'} must name the file to write, not its folder.")
    if name.lower().endswith(".zip"):
        raise UsageError(f"-o {output}: zipped stores cannot be written.")
    format = target.format_for(laid.dataset.contents.format)
    with about(subject):
        dataset = with_place(for_format(laid.dataset, format), format)
        dataset = _with_attachments_for(dataset, format, is_padded=laid.padding is not None)
        laid = laid._replace(
            dataset=dataset, partition=laid.partition.with_arrays_of(dataset.contents)
        )
        attached = dataset.contents.attachments
        check_suffix(name, format, bool(target.format), dataset, change.warn, bool(attached))
        job = plan_job(laid, change, settings, format, os.path.splitext(name)[1], folder, [name])
    if not attached:
        return job
    salt = ascii([attachment.name for attachment in attached])
    return replace(job, contents=replace(job.contents, attachments=attached), salt=salt)


def _with_attachments_for(dataset: Dataset, format: str, is_padded: bool) -> Dataset:
    """Refuse to lose data for which the format has no place."""
    contents, choice = dataset.contents, dataset.recipe.choice
    is_chosen = choice.datasets or choice.excludes
    if contents.format == "npz" != format and contents.extras and not is_chosen:
        raise Refusal(
            f"{format} has no place for {list_text(contents.extras, 3)}. To take only the arrays, "
            "give --dataset '*'."
        )
    if not contents.attachments:
        return dataset
    from arraysplit_cli.dataset import attachments

    is_changed = attachments.changes_arrays(dataset.recipe) or is_padded
    contents = attachments.still_true(contents, is_changed)
    if lost := [each for each in contents.attachments if each.format != format and each.is_data]:
        fact = f"{format} has no place for {list_text([each.label for each in lost], 3)}"
        raise attachments.refusal(lost, fact, f", or else keep it with --format {lost[0].format}")
    contents = attachments.keeping(contents, lambda each: each.format == format)
    return replace(dataset, contents=contents)


def write_file(
    job: Job,
    dataset: Dataset,
    settings: Settings,
    observer: Observer,
    sources: SourceState | None = None,
) -> Report:
    sources = sources or SourceState.of(job)
    driver = Driver(settings.resources, observer, job.folder)
    hooks = Hooks(
        lambda: Ranges() if is_finished(job, driver) else None,
        check_sources=lambda: check_sources(dataset, driver),
    )
    outcome = run_job(job, sources, hooks, settings.policy, driver, settings.dry_run)
    return Report(job, outcome, settings.dry_run, dataset.convention)
