"""Getting data onto the disk."""

import errno
import fcntl
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice

from arraysplit_cli.engine.executors.threads import Threads
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage.local import start_write_back

_MOST_ENTRIES = 64
"""Up to so many files and folders are synced singly, which waits for no other program's data."""
_SYNCS_AT_ONCE = 16
"""Syncs that wait at the same time share one commit of the file system's journal."""
_WRITE_BACK_SECONDS = 0.03
_FILE_SYSTEM_SECONDS = 0.2
"""Syncing a whole file system starts a process, so that is done less often."""
_NOT_OFFERED = errno.EBADF, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EROFS
_SYNC_FILE_SYSTEM = """
import ctypes, errno, os, sys
if sys.platform == "linux":
    if ctypes.CDLL(None, use_errno=True).syncfs(os.open(sys.argv[1], os.O_RDONLY)) == 0:
        sys.exit(0)
    if ctypes.get_errno() in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
        sys.exit(1)
os.sync()
for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        try:
            with open(os.path.join(folder, name), "rb") as file:
                os.fsync(file)
        except FileNotFoundError:
            pass
"""
"""Where syncfs is not to be had, sync does the work, and fsync tells whether a write failed."""


class BackgroundSync:
    """It syncs a folder's file system in a child process. A thread inside such a call could not be
    interrupted, and would keep the job from ending."""

    def __init__(self, path: str) -> None:
        import subprocess

        command, null = [sys.executable, "-ISc", _SYNC_FILE_SYSTEM, path], subprocess.DEVNULL
        self._child = subprocess.Popen(
            command, stdin=null, stdout=null, stderr=null, start_new_session=True
        )

    def outcome(self) -> bool | None:
        """Return whether the sync succeeded, or None while it runs."""
        status = self._child.poll()
        return None if status is None else status == 0

    def wait(self) -> bool:
        return self._child.wait() == 0


def sync_file_system(path: str) -> None:
    """Sync all that this machine has written to the file system of `path`."""
    if not BackgroundSync(path).wait():
        raise OSError(errno.EIO, os.strerror(errno.EIO))


def sync_entry(path: str) -> None:
    """Sync one file, or one folder's list of names, where the file system offers that."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            # On macOS, fsync stops at the drive's cache.
            fcntl.fcntl(fd, getattr(fcntl, "F_FULLFSYNC"))  # noqa: B009
        except (AttributeError, OSError):
            os.fsync(fd)
        finally:
            os.close(fd)
    except OSError as error:
        # Many file systems cannot sync a folder, and answer in many ways.
        has_failed = error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT)
        if has_failed or not (error.errno in _NOT_OFFERED or os.path.isdir(path)):
            raise


def sync_trees(folder: str, names: Iterable[str]) -> None:
    """Sync these entries of a folder, with all that lies below them."""
    if (paths := _few_entries(folder, names)) is None:
        sync_file_system(folder)
    else:
        Threads(_SYNCS_AT_ONCE).each(Ranges([(0, len(paths))]), lambda n: sync_entry(paths[n]))


def sync_with_names(folder: str, names: Iterable[str]) -> None:
    """Sync outputs that have their names already, and which may have been made without a sync."""
    sync_trees(folder, names)
    sync_entry(folder)
    sync_entry(os.path.dirname(os.path.realpath(folder)))


@contextmanager
def writing_back(folder: str, skipped: str) -> Iterator[None]:
    """Keep the disk busy with what is written in a folder, apart from its entry `skipped`, so that
    the sync at the end has little left to wait for."""
    is_over, failures = threading.Event(), []

    def write_back() -> None:
        while not is_over.wait(_WRITE_BACK_SECONDS):
            try:
                with suppress(FileNotFoundError), os.scandir(folder) as entries:
                    paths = _few_entries(folder, (e.name for e in entries if e.name != skipped))
                    for path in paths or ():
                        start_write_back(path)
                    if paths is None and not is_over.wait(_FILE_SYSTEM_SECONDS):
                        sync_file_system(folder)
            except OSError as error:
                # The system reports a failed write once, so the last sync would not see it.
                failures.extend([error] if error.errno == errno.EIO else [])

    (thread := threading.Thread(target=write_back, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
    thread.join()
    if failures:
        raise failures[0]


def _few_entries(folder: str, names: Iterable[str]) -> list[str] | None:
    """Return the paths of these entries and of all below them, or None if they are many."""
    trees = (_tree(os.path.join(folder, name)) for name in names)
    paths = list(islice(chain.from_iterable(trees), _MOST_ENTRIES + 1))
    return paths if len(paths) <= _MOST_ENTRIES else None


def _tree(path: str) -> Iterator[str]:
    """A broken link or a pipe holds nothing to sync."""
    if os.path.isfile(path):
        yield path
    elif os.path.isdir(path):
        yield path
        with os.scandir(path) as entries:
            for entry in entries:
                yield from _tree(entry.path)
