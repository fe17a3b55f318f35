"""Jobs with one output and no manifest: `join` and `pad`."""

import os
from collections.abc import Callable

from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Hooks, Job
from arraysplit_cli.engine.run import run_job
from arraysplit_cli.errors import UsageError
from arraysplit_cli.jobs.finished import is_finished
from arraysplit_cli.jobs.settings import Report, Settings
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage import is_url


def output_place(output: str) -> tuple[str, str]:
    """Return the output's folder and its name."""
    folder, name = os.path.split(output.rstrip("/"))
    if name in ("", ".", "..") or (is_url(output) and not is_url(folder)):
        raise UsageError(f"-o {output} must name the file to write, not its folder.")
    if name.lower().endswith(".zip"):
        raise UsageError(f"-o {output}: zipped stores cannot be written.")
    return folder, name


def write_single_output(
    job: Job, settings: Settings, driver: Driver, check_sources: Callable[[], None] = lambda: None
) -> Report:
    hooks = Hooks(
        lambda: Ranges() if is_finished(job, driver) else None, check_sources=check_sources
    )
    outcome = run_job(job, SourceState.of(job), hooks, settings.policy, driver, settings.dry_run)
    return Report(job, outcome, settings.dry_run)
