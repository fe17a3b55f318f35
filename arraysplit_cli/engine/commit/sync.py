"""Getting data onto the disk."""

import errno
import fcntl
import os
import sys

_SYNC_FILE_SYSTEM = """
import ctypes, os, sys
if sys.platform == "linux":
    sys.exit(ctypes.CDLL(None).syncfs(os.open(sys.argv[1], os.O_RDONLY)) != 0)
os.sync()
"""


class BackgroundSync:
    """Syncs a file system in a child process. A thread inside such a call could not be
    interrupted, and would keep the job from ending."""

    def __init__(self, path: str) -> None:
        import subprocess

        command, null = [sys.executable, "-ISc", _SYNC_FILE_SYSTEM, path], subprocess.DEVNULL
        self._child = subprocess.Popen(
            command, stdin=null, stdout=null, stderr=null, start_new_session=True
        )

    def outcome(self) -> bool | None:
        """None while it runs."""
        status = self._child.poll()
        return None if status is None else status == 0

    def wait(self) -> bool:
        return self._child.wait() == 0


def sync_file_system(path: str) -> None:
    """All that this machine has written to the file system of `path`."""
    if not BackgroundSync(path).wait():
        raise OSError(errno.EIO, os.strerror(errno.EIO))


def sync_entry(path: str) -> None:
    """One file, or one folder's list of names."""
    fd = os.open(path, os.O_RDONLY)
    try:
        if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync stops at the drive's cache.
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
        else:
            os.fsync(fd)
    finally:
        os.close(fd)


def sync_tree(path: str) -> None:
    if os.path.isdir(path):
        for name in os.listdir(path):
            sync_tree(os.path.join(path, name))
    sync_entry(path)
