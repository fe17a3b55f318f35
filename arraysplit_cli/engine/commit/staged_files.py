"""The names of staged files, and the steps that are safe while other processes use them too."""

import errno
import os
import shutil
from contextlib import suppress

from arraysplit_cli.engine.commit.hidden_folder import unique_name
from arraysplit_cli.formats import ZARR_MARKERS
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage import locate

STAGED = ".partial"
_ATTEMPT = ".attempt"


def staged_in(folder: str, number: int) -> str:
    return f"{folder}/{number}{STAGED}"


def staged_names(folder: str) -> list[str]:
    return [name for name in os.listdir(folder) if name.endswith(STAGED)]


def staged_files(folder: str) -> Ranges:
    names = (name.removesuffix(STAGED) for name in os.listdir(folder))
    return Ranges.of(sorted(int(name) for name in names if name.isdecimal()))


def keep_only(folder: str, files: Ranges) -> None:
    """Remove the other staged files, and whatever attempts at files were left."""
    for file in staged_files(folder) - files:
        revoke(staged_in(folder, file))
    for name in os.listdir(folder):
        if name.endswith(_ATTEMPT):
            revoke(os.path.join(folder, name))


def new_attempt(work: str) -> str:
    """Make a folder for files that one process must have to itself. It never makes `work` again."""
    os.mkdir(path := os.path.join(work, f"{unique_name()}{_ATTEMPT}"))
    return path


def revoke(path: str) -> None:
    """Remove what others may still be writing in, or removing. They lose all of it at once."""
    with suppress(FileNotFoundError):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(move_away(path, os.path.dirname(path)), ignore_errors=True)
        else:
            os.unlink(path)


def move_away(path: str, folder: str) -> str:
    """Take a name away in one step, and return the path in `folder` that is left to remove."""
    try:
        os.rename(path, old := os.path.join(folder, f"{unique_name()}.old"))
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # Overlayfs cannot rename a folder of its lower layer. The metadata goes first, since a
        # store that had lost only some chunks would still open.
        for place, _, names in os.walk(path):
            for name in set(names).intersection(ZARR_MARKERS):
                os.unlink(os.path.join(place, name))
        locate(path).remove()
    return old


def install(draft: str, path: str) -> bool:
    """Give a file, or a folder that is not empty, a name that nothing has yet. Of all who try at
    once, on whichever machines, one succeeds. The draft is gone either way."""
    try:
        (os.rename if os.path.isdir(draft) else os.link)(draft, path)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
            raise
        return False
    finally:
        locate(draft).remove()
    return True
