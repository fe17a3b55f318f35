"""Jobs with one output and no manifest: `join` and `pad`."""

import json
import os
from collections.abc import Callable
from functools import partial
from operator import attrgetter

from arraysplit_cli import formats
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.copy.comparison import as_read
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Hooks, Job
from arraysplit_cli.engine.run import run_job
from arraysplit_cli.errors import Refusal, Unreachable, UsageError, naming
from arraysplit_cli.jobs import sources
from arraysplit_cli.jobs.probe import empty_output
from arraysplit_cli.jobs.settings import Report, Settings
from arraysplit_cli.manifest.contents import to_json
from arraysplit_cli.model.contents import Contents
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage import is_url

_stored_form = attrgetter(
    "layout.order", "layout.chunk", "layout.shard", "layout.encoding", "storage.compression.name"
)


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
    hooks = Hooks(partial(_find_missing, job, driver), check_sources=check_sources)
    outcome = run_job(job, SourceState.of(job), hooks, settings.policy, driver, settings.dry_run)
    return Report(job, outcome, settings.dry_run)


def _find_missing(job: Job, driver: Driver) -> Ranges | None:
    """Nothing beside the output records its job, so its metadata and values are compared."""
    try:
        with naming(job.path(0), "read"):
            is_raw = job.contents.format == "raw"
            found = job.describe(0, job.path(0)) if is_raw else sources.describe(job.path(0))
    except Unreachable:
        raise
    except Refusal:
        return None
    if not _has_arrays_of(job, found) or not _has_metadata_of(job, found):
        return None
    faults = driver.compare(as_read(job, found), job.sources, job.outputs(job.path))
    return None if faults else Ranges()


def _has_arrays_of(job: Job, found: Contents) -> bool:
    wanted, by_name = job.contents, {variable.name: variable for variable in found.variables}
    if found.format != wanted.format or len(found.arrays) != len(wanted.arrays):
        return False
    for variable, shape in zip(wanted.variables, job.shapes(0), strict=True):
        theirs = by_name.get(variable.name)
        if theirs is None or (theirs.shape, theirs.dtype) != (shape, variable.dtype):
            return False
        if variable.nbytes and _stored_form(theirs) != _stored_form(variable):
            return False
    return True


def _has_metadata_of(job: Job, found: Contents) -> bool:
    if formats.FORMATS[found.format].bare:
        return True
    with empty_output(job) as path:
        return json.dumps(to_json(sources.describe(path))) == json.dumps(to_json(found))
