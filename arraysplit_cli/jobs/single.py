"""Jobs with one output and no manifest: `join` and `pad`."""

import json
import os
from dataclasses import replace
from operator import attrgetter

from arraysplit_cli import formats
from arraysplit_cli.engine.delivery import Delivery
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.jobs import inspect
from arraysplit_cli.jobs.compare import compare
from arraysplit_cli.jobs.probe import skeleton
from arraysplit_cli.manifest.contents import to_json
from arraysplit_cli.model.contents import Contents

_stored_form = attrgetter(
    "layout.order", "layout.chunk", "layout.shard", "layout.encoding", "storage.compression.name"
)


def output_place(output: str) -> tuple[str, str]:
    """The folder and the name."""
    folder, name = os.path.split(output.rstrip("/"))
    if name in ("", ".", ".."):
        raise UsageError(f"-o {output} must name the file to write, not its folder.")
    if name.lower().endswith(".zip") or "://" in output:
        raise UsageError(f"-o {output}: zipped stores and URLs cannot be written.")
    return folder, name


class SingleDelivery(Delivery):
    def is_finished(self) -> bool:
        """Nothing beside the output records its job, so its metadata and values are compared."""
        job = self.job
        try:
            found = inspect.describe(job.path(0))
        except Refusal:
            return False
        if not _has_arrays_of(job, found) or not _has_metadata_of(job, found):
            return False
        outputs = job.outputs([job.path(0)])
        layouts = {variable.name: variable.layout for variable in found.variables}
        # As they are read: a deflated member is flat only while it is written.
        stored = [layouts[variable.name] for variable in job.contents.variables]
        plans = [
            plan._replace(outputs=replace(plan.outputs, layouts=[stored[plan.array]]))
            for plan in job.work
        ]
        return not compare(plans, job.sources, outputs, self.resources, self.observer)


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
    with skeleton(job) as path:
        return json.dumps(to_json(inspect.describe(path))) == json.dumps(to_json(found))
