"""Ctrl-C and SIGTERM end the process, even while it is stuck in a C library."""

import ctypes
import fcntl
import os
import signal
from contextlib import suppress

_CLEANUP_SECONDS = 30


def handle_signals() -> None:
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, _interrupt)
    with suppress(AttributeError, OSError):  # Only Linux has F_SETSIG.
        _set_alarm_at_signal()


def _interrupt(number: int, frame: object) -> None:
    signal.alarm(_CLEANUP_SECONDS)
    raise KeyboardInterrupt


def _set_alarm_at_signal() -> None:
    """Make a signal set an alarm, which kills the process unless `_interrupt` runs in 3 seconds.

    HDF5 loops for ever on some damaged files while h5py holds the GIL, so no Python code can take
    part. Python's C handler writes to a pipe, and the kernel reports that write with SIGQUIT. Its
    handler is C's `alarm`, which takes the signal's number, 3, for a count of seconds.
    """
    reader, writer = os.pipe()
    fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGQUIT)
    fcntl.fcntl(reader, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
    os.set_blocking(writer, False)
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGQUIT, libc.alarm)
    signal.set_wakeup_fd(writer)
