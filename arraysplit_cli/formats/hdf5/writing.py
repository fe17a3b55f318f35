"""The stream through which HDF5 writes an output, so that large chunks need not pass its lock."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from arraysplit_cli.formats.hdf5.library import LOCK
from arraysplit_cli.storage.base import File, Stream

_GATHERED_BYTES = 2**16
"""Small writes that follow each other are gathered up to this size."""


class OutputStream(Stream):
    """HDF5 crashes on some failed writes, so it is told of none. What could not be written stays
    in memory, where HDF5 can read it back, and `check` raises the error. HDF5 seeks before each
    call, so a write does not move the stream's place."""

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._error: OSError | None = None
        self._unwritten: list[tuple[int, bytearray]] = []
        self._end = -1
        """The last of the unwritten runs ends at this offset."""
        self._lent = range(0)
        """These are the addresses of the buffer whose writes are deferred."""
        self._deferred: list[list[int]] = []
        """Each has a start and a stop in that buffer, and what makes those offsets in the file."""

    def check(self) -> None:
        if self._error:
            raise self._error

    @contextmanager
    def deferring(self, data: Any) -> Iterator[None]:
        """Hold `LOCK`, and only note where HDF5 would write parts of `data`. They are written once
        the lock is released, and neighbours in one call."""
        with LOCK:
            self._lent = range(first := _address(data), first + len(data))
            try:
                yield
            finally:
                self._lent = range(0)
                deferred, self._deferred = self._deferred, []
            self.flush()  # HDF5 may have given the place of an earlier write to a chunk.
        self.check()
        for start, stop, shift in deferred:
            self.file.allocate(start + shift, stop - start)
            self.file.write(memoryview(data)[start:stop], start + shift)

    def write(self, data: Any) -> int:
        place, count = self._place, len(data)
        if self._lent and (address := _address(data)) in self._lent:
            start = address - self._lent.start
            if self._deferred and self._deferred[-1][1:] == [start, place - start]:
                self._deferred[-1][1] += count
            else:
                self._deferred.append([start, start + count, place - start])
        elif place == self._end and len(self._unwritten[-1][1]) + count <= _GATHERED_BYTES:
            self._unwritten[-1][1].extend(data)
            self._end += count
        else:
            self.flush()
            if count < _GATHERED_BYTES or not self._attempt(self.file.write, data, place):
                self._unwritten.append((place, bytearray(data)))
                self._end = place + count
        return count

    def flush(self) -> None:
        if all(self._attempt(self.file.write, data, offset) for offset, data in self._unwritten):
            self._unwritten, self._end = [], -1

    def truncate(self, size: Any = None) -> int:
        self.flush()
        self._attempt(self.file.resize, size)
        return int(size)

    def _attempt(self, function: Callable[..., None], *arguments: Any) -> bool:
        """Call `function` unless an earlier call has failed, and return whether it succeeded."""
        try:
            if not self._error:
                function(*arguments)
        except OSError as error:
            self._error = error.with_traceback(None)  # Its frames point into HDF5's own memory.
        return not self._error

    def readinto(self, buffer: Any) -> int:
        """What lies beyond the end of the file reads as zeros, as HDF5 expects."""
        view, start = memoryview(buffer).cast("B"), self._place
        count = super().readinto(view)
        view[count:] = bytes(len(view) - count)
        for offset, data in self._unwritten:
            low, high = max(offset, start), min(offset + len(data), start + len(view))
            if low < high:
                view[low - start : high - start] = data[low - offset : high - offset]
        return len(view)

    def close(self) -> None:
        """Nothing is flushed, since Python may call this long after the file was closed."""


def _address(data: Any) -> int:
    return int(np.frombuffer(data, np.uint8).__array_interface__["data"][0])
