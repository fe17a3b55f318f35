"""Whether outputs that have no record of their job are what a job would make."""

import json
from operator import attrgetter

from arraysplit_cli import formats
from arraysplit_cli.commands.outputs import empty_output
from arraysplit_cli.dataset.files import describe
from arraysplit_cli.engine.copy.comparison import as_read
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import Refusal, Unreachable, naming
from arraysplit_cli.manifest.contents import contents_to_json
from arraysplit_cli.model.contents import Contents

_stored_form = attrgetter(
    "layout.order", "layout.chunk", "layout.shard", "layout.encoding", "storage.compression.name"
)


def is_finished(job: Job, driver: Driver) -> bool:
    """Compare the outputs' arrays, storage and values with those of the job."""
    for file in job.files:
        try:
            with naming(path := job.path(file), "read"):
                is_raw = job.contents.format == "raw"
                found = job.describe(file, path) if is_raw else describe(path)
        except Unreachable:
            raise
        except Refusal:
            return False
        if not _has_arrays_of(job, file, found) or not (file or _has_metadata_of(job, found)):
            return False
        if not _has_attachments_of(job, found):
            return False
    return not driver.compare(as_read(job, found), job.sources, job.outputs(job.path))


def _has_arrays_of(job: Job, file: int, found: Contents) -> bool:
    wanted, by_name = job.contents, {variable.name: variable for variable in found.variables}
    if found.format != wanted.format or len(found.arrays) != len(wanted.arrays):
        return False
    for variable, shape in zip(wanted.variables, job.shapes(file), strict=True):
        theirs = by_name.get(variable.name)
        if theirs is None or (theirs.shape, theirs.dtype) != (shape, variable.dtype):
            return False
        if variable.nbytes and _stored_form(theirs) != _stored_form(variable):
            return False
    return True


def _has_attachments_of(job: Job, found: Contents) -> bool:
    ours, theirs = ({a.name: a for a in each.attachments} for each in (job.contents, found))
    if ours.keys() != theirs.keys() or not ours:
        return ours.keys() == theirs.keys()
    from arraysplit_cli.formats.attachments import are_equal

    return all(are_equal(ours[name], theirs[name]) for name in ours)


def _has_metadata_of(job: Job, found: Contents) -> bool:
    if formats.FORMATS[found.format].bare:
        return found.groups == job.contents.groups
    with empty_output(job) as path:
        return _metadata(describe(path)) == _metadata(found)


def _metadata(contents: Contents) -> str:
    """Whether some chunks are absent depends on the values, of which an empty output has none."""
    document = contents_to_json(contents)
    for array in document["arrays"]:
        array["native"] = {k: v for k, v in array["native"].items() if k != "is_sparse"}
    return json.dumps(document)
