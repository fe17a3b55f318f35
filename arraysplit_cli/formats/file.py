"""Positioned reads, writes and kernel copies that finish or fail: none returns a short count."""

import errno
import os
from collections.abc import Iterator
from typing import Any, Protocol

from arraysplit_cli.errors import Refusal, system_refusal

_BOUNCE_BYTES = 2**20
_RESERVED_BYTES = 2**18
"""A smaller file is written faster without."""
_NO_KERNEL_COPY = (errno.EXDEV, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL, errno.EPERM)


class Readable(Protocol):
    def read_into(self, buffer: memoryview, offset: int) -> None: ...


def read_bytes(source: Readable, offset: int, count: int) -> bytearray:
    data = bytearray(count)
    source.read_into(memoryview(data), offset)
    return data


class File:
    def __init__(self, path: str, flags: int = os.O_RDONLY) -> None:
        self.path = path
        self.fd = os.open(path, flags, 0o666)
        self._known: os.stat_result | None = None
        self._sparse: bool | None = None

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self.fd)

    @property
    def size(self) -> int:
        return self._status().st_size

    @property
    def is_sparse(self) -> bool:
        if self._sparse is None:
            self._sparse = has_holes(self._status())
        return self._sparse

    def _status(self) -> os.stat_result:
        self._known = self._known or os.fstat(self.fd)
        return self._known

    def read_into(self, buffer: memoryview, offset: int) -> None:
        try:
            while (count := os.preadv(self.fd, (buffer,), offset)) < len(buffer):
                if not count:
                    raise self._ended(offset)
                buffer, offset = buffer[count:], offset + count
        except OSError as error:
            raise system_refusal(error, self.path, "read") from error

    def write(self, data: Any, offset: int) -> None:
        """`data` is any buffer of single bytes."""
        while (count := os.pwrite(self.fd, data, offset)) < len(data):
            data, offset = memoryview(data)[count:], offset + count

    def grow(self, size: int, sparse: bool) -> None:
        """Reserving the space makes long writes faster, and finds a full disk before any."""
        self._sparse = sparse
        if not sparse and size >= _RESERVED_BYTES and hasattr(os, "posix_fallocate"):
            try:
                return os.posix_fallocate(self.fd, 0, size)
            except OSError as error:
                if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                    raise
        return os.ftruncate(self.fd, size)

    def copy(self, offset: int, source: "File", start: int, count: int) -> None:
        """Copy into a range that holds zeros, so that the source's holes can be passed over."""
        for low, high in source._data_ranges(start, start + count):
            while low < high:
                low += self._copy_some(offset + low - start, source, low, high - low)

    def _copy_some(self, offset: int, source: "File", start: int, count: int) -> int:
        if hasattr(os, "copy_file_range"):
            try:
                if copied := os.copy_file_range(source.fd, self.fd, count, start, offset):
                    return copied
            except OSError as error:
                if error.errno not in _NO_KERNEL_COPY:
                    raise
        data = read_bytes(source, start, min(count, _BOUNCE_BYTES))
        self.write(data, offset)
        return len(data)

    def _data_ranges(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        if not self.is_sparse:
            yield start, stop
            return
        while start < stop:
            try:
                start = os.lseek(self.fd, start, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                if (size := os.fstat(self.fd).st_size) < stop:
                    raise self._ended(size) from None
                return
            if start < stop:
                yield start, (start := min(os.lseek(self.fd, start, os.SEEK_HOLE), stop))

    def _ended(self, offset: int) -> Refusal:
        return Refusal(f"{self.path} ends before byte {offset:,}: it is truncated, or it shrank.")


def has_holes(status: os.stat_result) -> bool:
    """Whether most of a file is holes."""
    return status.st_size - _BOUNCE_BYTES > 2 * 512 * status.st_blocks


def disk_bytes(path: str) -> int:
    if not os.path.isdir(path):
        return os.path.getsize(path)
    return sum(
        os.lstat(os.path.join(f, name)).st_size for f, _, names in os.walk(path) for name in names
    )
