"""Folders for intermediates, and whether the disk has room for what a job will write."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from arraysplit_cli.engine.commit.hidden_folder import TEMPORARY, unique_name
from arraysplit_cli.engine.commit.staged_files import staged_files
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import Refusal, SystemRefusal, naming, size_text
from arraysplit_cli.storage import is_url, locate


@contextmanager
def scratch_folder(parent: str) -> Iterator[str]:
    """Give a hidden folder for the intermediates of a pass that only reads, and remove it after."""
    path = os.path.join(parent, f"{TEMPORARY}{unique_name()}")
    try:
        if not is_url(path):
            os.makedirs(path, 0o700)
    except OSError as error:
        raise SystemRefusal(
            f"the chunks cross, which takes a temporary file, and {parent} cannot hold one: "
            f"{error.strerror}. Give --temp-dir."
        ) from error
    try:
        yield path
    finally:
        with suppress(OSError, Refusal):
            locate(path).remove()


def prepare_stages(
    jobs: Sequence[Job], folder: str, shown: str, output_bytes: int = 0, output: str = ""
) -> None:
    """Make the folders of these stages, and refuse unless the disk has room for what they lack."""
    if is_url(folder):
        return
    with naming(shown, "write to"):
        for job in jobs:
            os.makedirs(job.folder, exist_ok=True)
        needed = sum(job.nbytes for job in jobs if not staged_files(job.folder))
        what = "the intermediate"
        if needed and output_bytes and os.stat(folder).st_dev == os.stat(output).st_dev:
            needed, what = needed + output_bytes, "the output with its intermediate"
    check_space(folder, shown, what, needed, " Give another --temp-dir.")


def check_space(folder: str, shown: str, what: str, needed: int, advice: str = "") -> None:
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return
    if needed > usage.free and usage.total:  # Some file systems, such as ramfs, report no size.
        raise SystemRefusal(
            f"no space in {shown}: {what} needs {size_text(needed)}, "
            f"and the disk has {size_text(usage.free)} free.{advice}"
        )
