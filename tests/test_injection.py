"""Each injected fault reaches the call that it names, and no other."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest

from tests.injection import Fault, failing

CALLS = {
    "copy_file_range": "os.copy_file_range(fd, fd, 1, 0, 8)",
    "fallocate": "os.posix_fallocate(fd, 0, 16)",
    "fcntl": "fcntl.lockf(fd, fcntl.LOCK_EX)",
    "flock": "fcntl.flock(fd, fcntl.LOCK_EX)",
    "fsync": "os.fsync(fd)",
    "ftruncate": "os.ftruncate(fd, 16)",
    "link": "os.link('file', 'other')",
    "lseek": "os.lseek(fd, 0, os.SEEK_DATA)",
    "preadv": "os.preadv(fd, [bytearray(1)], 0)",
    "pwrite": "os.pwrite(fd, b'x', 0)",
    "rename": "os.rename('file', 'file')",
    "sched_getaffinity": "os.sched_getaffinity(0)",
    "splice": "os.splice(fd, os.pipe()[1], 1, 0)",
    "statfs": "os.statvfs('.')",
    "syncfs": "syncfs(fd)",
}
SCRIPT = """
import ctypes, fcntl, os
def syncfs(fd):
    if ctypes.CDLL(None, use_errno=True).syncfs(fd):
        raise OSError(ctypes.get_errno(), "")
fd = os.open("file", os.O_RDWR | os.O_CREAT)
os.write(fd, b"data")
os.lseek(fd, 0, os.SEEK_SET)
for name, call in {calls}.items():
    try:
        eval(call)
    except OSError as error:
        print(name, error.errno)
"""


@pytest.mark.parametrize("name", CALLS)
def test_only_the_chosen_call_fails(name):
    argument = {"lseek": (2, os.SEEK_DATA), "fcntl": (1, fcntl.F_SETLKW)}.get(name)
    # syncfs waits for everything that the disk has yet to write, so it runs only to fail.
    calls = {key: call for key, call in CALLS.items() if key != "syncfs" or key == name}
    command = [sys.executable, "-c", SCRIPT.format(calls=calls)]
    fault = Fault(name, errno.EIO, argument)
    done = subprocess.run(failing(fault, command=command), capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{name} {errno.EIO}\n", "")
