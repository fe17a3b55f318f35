"""Jobs with one output and no manifest: `join` and `pad`."""

import os

from arraysplit_cli.engine.delivery import Delivery
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.jobs import inspect
from arraysplit_cli.jobs.compare import compare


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
        """Nothing beside the output records its job, so its values are compared."""
        job = self.job
        try:
            contents = inspect.describe(job.path(0))
        except Refusal:
            return False
        found = {variable.name: variable for variable in contents.variables}
        wanted = job.contents
        if contents.format != wanted.format or len(contents.arrays) != len(wanted.arrays):
            return False
        for variable, shape in zip(wanted.variables, job.shapes(0), strict=True):
            theirs = found.get(variable.name)
            if theirs is None or (theirs.shape, theirs.dtype) != (shape, variable.dtype):
                return False
            if variable.nbytes and theirs.layout != variable.layout:
                return False
        return not compare(
            job.work, job.sources, job.outputs([job.path(0)]), self.resources, self.observer
        )
