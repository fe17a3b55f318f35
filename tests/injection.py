"""Run the command in a child process in which chosen system calls fail.

    spawn_failing("split in.npy -n 2", Fault("fallocate", errno.EOPNOTSUPP))
    spawn_failing("split in.npy -n 2", Fault("lseek", errno.EINVAL, argument=(2, os.SEEK_DATA)))

A seccomp filter makes the kernel give the error, so C libraries, threads and the child's own
children meet it too. The test is skipped where no such filter can be set.
"""

import platform
import struct
import subprocess
import sys
from functools import cache
from typing import NamedTuple

import pytest

from tests.forks import fork
from tests.support import COMMAND

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
"""Each machine's column in `_CALLS`, and its AUDIT_ARCH number."""
_CALLS = {
    "copy_file_range": ([326], [285]),
    "fallocate": ([285], [47]),
    "fcntl": ([72], [25]),
    "flock": ([73], [32]),
    "fsync": ([74, 75], [82, 83]),
    "ftruncate": ([77], [46]),
    "io_getevents": ([208], [4]),
    "io_setup": ([206], [0]),
    "io_submit": ([209], [2]),
    "link": ([86, 265], [37]),
    "lseek": ([8], [62]),
    "preadv": ([295, 327], [69, 286]),
    "pwrite": ([18], [68]),
    "rename": ([82, 264, 316], [38, 276]),
    "sched_getaffinity": ([204], [123]),
    "splice": ([275], [76]),
    "statfs": ([137, 138], [43, 44]),
    "syncfs": ([306], [267]),
}
"""A name covers the call's variants too, such as fdatasync, preadv2 and fstatfs."""
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_SET_FILTER = """
import ctypes, os, struct, sys
NO_NEW_PRIVS, SET_SECCOMP, MODE_FILTER = 38, 22, 2
prctl = ctypes.CDLL(None, use_errno=True).prctl
prctl.argtypes = [ctypes.c_int] + [ctypes.c_ulong] * 4
code = ctypes.create_string_buffer({code!r})
program = ctypes.create_string_buffer(struct.pack("HP", len(code) // 8, ctypes.addressof(code)))
if prctl(NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(
    SET_SECCOMP, MODE_FILTER, ctypes.addressof(program), 0, 0
):
    sys.exit("cannot set a seccomp filter: " + os.strerror(ctypes.get_errno()))
"""


class Fault(NamedTuple):
    call: str
    errno: int
    """With 0, the call does nothing and reports success."""
    argument: tuple[int, int] | None = None
    """If given, the call fails only when the argument at this position has this 32-bit value."""


def spawn_failing(line, *faults, limits=None):
    """Run a command line as `tests.forks.fork` does, with these faults."""
    _skip_without_filters()
    return fork(line, limits=limits, prelude=_setting(faults))


def failing(*faults, command=COMMAND):
    """Return the arguments that start `command` with these faults, under the same process id."""
    _skip_without_filters()
    return _launch(faults, command)


def _skip_without_filters():
    if not _can_filter():
        pytest.skip("system calls cannot be made to fail here")


@cache
def _can_filter():
    if sys.platform != "linux" or platform.machine() not in _ARCHITECTURES:
        return False
    return subprocess.run(_launch([], ["true"]), capture_output=True).returncode == 0


def _launch(faults, command):
    launcher = f"{_setting(faults)}os.execvp(sys.argv[1], sys.argv[1:])"
    return [sys.executable, "-S", "-c", launcher, *command]


def _setting(faults):
    """Return Python code that sets the filter."""
    code = b"".join(struct.pack("HBBI", *instruction) for instruction in _filter(faults))
    return _SET_FILTER.format(code=code)


def _filter(faults):
    """Yield BPF instructions as (operation, skip if true, skip if false, operand)."""
    column, architecture = _ARCHITECTURES[platform.machine()]
    yield _LOAD, 0, 0, _ARCHITECTURE_OFFSET
    yield _JUMP_IF_EQUAL, 1, 0, architecture
    yield _RETURN, 0, 0, _ALLOW
    for call, error, argument in faults:
        for number in _CALLS[call][column]:
            yield _LOAD, 0, 0, _NUMBER_OFFSET
            yield _JUMP_IF_EQUAL, 0, 3 if argument else 1, number
            if argument:
                yield _LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * argument[0]
                yield _JUMP_IF_EQUAL, 0, 1, argument[1]
            yield _RETURN, 0, 0, _FAIL | error
    yield _RETURN, 0, 0, _ALLOW
