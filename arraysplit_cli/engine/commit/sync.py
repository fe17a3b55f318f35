"""Getting data onto the disk."""

import errno
import fcntl
import os
import sys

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
    """Sync one file, or one folder's list of names."""
    fd = os.open(path, os.O_RDONLY)
    try:
        try:
            # On macOS, fsync stops at the drive's cache.
            fcntl.fcntl(fd, getattr(fcntl, "F_FULLFSYNC"))  # noqa: B009
        except (AttributeError, OSError):
            os.fsync(fd)
    except OSError as error:
        # Many file systems cannot sync a folder, and answer in many ways.
        if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT) or not os.path.isdir(path):
            raise
    finally:
        os.close(fd)


def sync_tree(path: str) -> None:
    if os.path.isdir(path):
        for name in os.listdir(path):
            sync_tree(os.path.join(path, name))
    sync_entry(path)
