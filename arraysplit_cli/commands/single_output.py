"""Writing a dataset into one file with no manifest, as `join`, `convert` and `pad` do."""

import os
from dataclasses import replace

from arraysplit_cli.commands.finished import is_finished
from arraysplit_cli.commands.outputs import Laid, plan_job
from arraysplit_cli.commands.settings import Report, Settings
from arraysplit_cli.commands.suffixes import check_suffix
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.source import check_sources, for_format, with_place
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Hooks, Job, Observer
from arraysplit_cli.engine.run import run_job
from arraysplit_cli.errors import UsageError, about
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage import is_url


def plan_file(laid: Laid, change: Change, output: str, settings: Settings, subject: str) -> Job:
    """A refusal is said to be about the file `subject`."""
    folder, name = os.path.split(output.rstrip("/"))
    if name in ("", ".", "..") or (is_url(output) and not is_url(folder)):
        raise UsageError(f"-o {output} must name the file to write, not its folder.")
    if name.lower().endswith(".zip"):
        raise UsageError(f"-o {output}: zipped stores cannot be written.")
    format = settings.target.format_for(name, laid.dataset.contents.format)
    with about(subject):
        dataset = with_place(for_format(laid.dataset, format), format)
        partition = laid.partition.with_arrays_of(dataset.contents)
        laid = laid._replace(dataset=dataset, partition=partition)
        contents, choice = laid.dataset.contents, laid.dataset.recipe.choice
        if contents.attachments or contents.extras:
            from arraysplit_cli.commands import carrying

            carrying.check_other_members(contents, bool(choice.datasets or choice.excludes), format)
            laid = carrying.with_carried_attachments(laid, format)
        attached = laid.dataset.contents.attachments
        is_typed = bool(settings.target.format)
        check_suffix(name, format, is_typed, laid.dataset, change.warn, has_header=bool(attached))
        job = plan_job(laid, change, settings, format, os.path.splitext(name)[1], folder, [name])
    if not attached:
        return job
    salt = ascii([attachment.name for attachment in attached])
    return replace(job, contents=replace(job.contents, attachments=attached), salt=salt)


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
