"""Many reads of one file in one system call, during which other threads may run Python.

This is Linux's `io_submit`. For an ordinary file it does the reads at once and in turn, so it is
only a loop of `pread` in the kernel. Unlike a memory map, it makes no page resident, and reports
a file that has shrunk. Unlike io_uring, containers allow it.
"""

import ctypes
import errno
import os
import sys

import numpy as np

from arraysplit_cli.model.layout import Values

_CALLS = {"x86_64": (206, 209, 208), "aarch64": (0, 2, 4)}
"""These are the numbers of io_setup, io_submit and io_getevents, for which glibc has no names."""
_REQUEST = np.dtype(
    {
        "names": ["fd", "address", "size", "offset"],
        "formats": ["u4", "u8", "u8", "i8"],
        "offsets": [20, 24, 32, 40],
        "itemsize": 64,
    }
)
"""This is `struct iocb`. Zeros in its other fields ask for a plain read."""
_EVENT = np.dtype([("data", "u8"), ("request", "u8"), ("result", "i8"), ("unused", "i8")])
_BATCH = 256
_FIRST_READS = 2**14
"""A process that has used the calls takes 30 ms longer to end, so its first reads do without."""

_numbers = _CALLS.get(os.uname().machine) if (sys.platform, np.intp) == ("linux", np.int64) else ()
_libc = ctypes.CDLL(None, use_errno=True)
_idle_contexts: list[int] = []
_reads = 0
os.register_at_fork(after_in_child=_idle_contexts.clear)


def read_batched(fd: int, data: Values, offsets: Values, sizes: Values) -> bool:
    """Do `File.read_joined`, and return whether all was read. If not, plain reads can tell why."""
    global _numbers, _reads
    if (sizes < 0).any() or sizes.sum() != data.nbytes:
        return False  # The kernel would write wherever it is told to.
    _reads += len(offsets)
    if not _numbers or _reads < _FIRST_READS or (context := _take_context(_numbers[0])) is None:
        return False
    _, submit, get_events = _numbers
    requests, events = np.zeros(_BATCH, _REQUEST), np.empty(_BATCH, _EVENT)
    requests["fd"] = fd
    pointers = requests.ctypes.data + requests.itemsize * np.arange(_BATCH)
    addresses = data.ctypes.data + sizes.cumsum() - sizes
    listed, results, nbytes = pointers.ctypes.data, events.ctypes.data, 0
    for start in range(0, len(offsets), _BATCH):
        count = len(batch := requests[: len(offsets) - start])
        for field, values in (("address", addresses), ("size", sizes), ("offset", offsets)):
            batch[field] = values[start : start + count]
        pending = _call(submit, context, count, listed)
        while pending > 0:
            if (done := _call(get_events, context, pending, pending, results, 0)) >= 0:
                pending, nbytes = pending - done, nbytes + int(events["result"][:done].sum())
            elif ctypes.get_errno() != errno.EINTR:
                _numbers = None  # The queue is stuck, and the system has only so many.
                return False
    _idle_contexts.append(context)
    return nbytes == data.nbytes


def _take_context(setup: int) -> int | None:
    """Return a queue that no other thread uses, unless the system gives none."""
    try:
        return _idle_contexts.pop()
    except IndexError:
        context = ctypes.c_ulong(0)
        return None if _call(setup, _BATCH, ctypes.addressof(context)) else context.value


def _call(*arguments: int) -> int:
    return int(_libc.syscall(*map(ctypes.c_long, arguments)))
