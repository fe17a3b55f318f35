"""Files and folders on this machine.

A fast system call is an offer, not a need. Where one is missing or fails, the plain call does the
work, and reports the error if there is a real one.
"""

import ctypes
import errno
import fcntl
import os
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice, repeat
from typing import Any, BinaryIO

from arraysplit_cli.errors import system_refusal
from arraysplit_cli.model.layout import Values
from arraysplit_cli.storage.base import (
    BLOCK_BYTES,
    BrokenLink,
    Child,
    File,
    Location,
    Mode,
    Run,
    Status,
)
from arraysplit_cli.storage.batched_reads import read_batched

_FLAGS = {"read": os.O_RDONLY, "update": os.O_RDWR, "create": os.O_RDWR | os.O_CREAT}
_LEAST_RESERVED_BYTES = 2**18
"""A smaller file is written faster if its space is not reserved."""
_LEAST_SPLICED_BYTES = 2**19
_PAGE_BYTES = 4096
_SAMPLED_PAGES = 64
_RUNS_AT_ONCE = 1024
_SYNC_FILE_RANGE_WRITE = 2
_PUNCH_HOLE = 3
"""These are fallocate's flags FALLOC_FL_PUNCH_HOLE and FALLOC_FL_KEEP_SIZE."""


@dataclass(frozen=True, repr=False)
class LocalPath(Location):
    """A path of this machine, as it was typed."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, key: str) -> "LocalPath":
        return LocalPath(f"{self.text.rstrip('/')}/{key}" if self.text else key) if key else self

    @property
    def path(self) -> str:
        return self.text

    def status(self) -> Status | None:
        try:
            found = os.stat(self.text)
        except FileNotFoundError:
            self._refuse_broken_link()
            return None
        except OSError as error:
            raise system_refusal(error, self.text, "read") from error
        if stat.S_ISREG(found.st_mode):
            return Status("file", found.st_size, found.st_mtime_ns, has_holes(found))
        return Status("folder" if stat.S_ISDIR(found.st_mode) else "other", 0, found.st_mtime_ns)

    def is_cached(self) -> bool:
        # Only Linux has reads that fail where they would wait, and not on every file system.
        with suppress(AttributeError, OSError), LocalFile(self.text) as file:
            # A read that fails has its page fetched, so the next sample must lie elsewhere.
            step = file.size // _SAMPLED_PAGES + 1
            places = range(int.from_bytes(os.urandom(8)) % step, file.size, step)
            return all(os.preadv(file.fd, [bytearray(1)], at, os.RWF_NOWAIT) for at in places)
        return False

    def children(self) -> Iterator[Child]:
        with os.scandir(self.text) as entries:
            yield from (Child(entry.name, entry.is_dir(), entry.is_symlink()) for entry in entries)

    def matches(self) -> list[str]:
        from glob import glob

        return [self.text] if self.kind() else sorted(glob(self.text)) or [self.text]

    def open(self, mode: Mode = "read") -> File:
        try:
            return LocalFile(self.text, mode)
        except FileNotFoundError:
            if mode == "read":
                self._refuse_broken_link()
            raise

    def _refuse_broken_link(self) -> None:
        """Refuse a path that seems absent only because it, or a folder above it, is such a link."""
        path = self.text.rstrip("/")
        while path and not os.access(path, os.F_OK):
            if os.path.islink(path) and not os.path.exists(path):
                raise BrokenLink(
                    f"cannot read {path}: it is a link to {os.readlink(path)}, which is missing. "
                    "Fetch or mount that first."
                )
            path = path.rpartition("/")[0]

    def stream(self) -> BinaryIO:
        return open(self.text, "rb")

    def make_folder(self) -> None:
        os.mkdir(self.text)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(self.text).st_mode):
                import shutil

                shutil.rmtree(self.text)
            else:
                os.unlink(self.text)

    def total_bytes(self) -> int:
        return disk_bytes(self.text)


locate = LocalPath


class LocalFile(File):
    def __init__(self, path: str, mode: Mode = "read") -> None:
        self.path = path
        self.fd = os.open(path, _FLAGS[mode], 0o666)
        self._sparse: bool | None = None
        self._turn = threading.Lock()

    def close(self) -> None:
        os.close(self.fd)

    @property
    def size(self) -> int:
        return os.fstat(self.fd).st_size

    @property
    def is_sparse(self) -> bool:
        if self._sparse is None:
            self._sparse = has_holes(os.fstat(self.fd))
        return self._sparse

    def read_into(self, buffer: memoryview, offset: int) -> None:
        while True:
            try:
                count = os.preadv(self.fd, (buffer,), offset)
            except (AttributeError, OSError):  # Older releases of macOS lack the call.
                count = self._read_plainly(buffer, offset)
            if count == len(buffer):
                return
            if not count:
                raise self._truncated(offset)
            buffer, offset = buffer[count:], offset + count

    def read_runs(self, runs: Iterable[Run]) -> None:
        """No Python runs between the calls, so other threads seldom find its lock taken."""
        runs = iter(runs)
        while batch := list(islice(runs, _RUNS_AT_ONCE)):
            buffers, offsets = zip(*batch, strict=True)
            with suppress(AttributeError, OSError):
                counts = map(os.preadv, repeat(self.fd), zip(buffers), offsets)
                if sum(counts) == sum(map(len, buffers)):
                    continue
            super().read_runs(batch)

    def read_joined(self, data: Values, offsets: Values, sizes: Values) -> None:
        if not read_batched(self.fd, data, offsets, sizes):
            super().read_joined(data, offsets, sizes)

    def _read_plainly(self, buffer: memoryview, offset: int) -> int:
        try:
            data = os.pread(self.fd, min(len(buffer), BLOCK_BYTES), offset)
        except OSError as error:
            raise system_refusal(error, self.path, "read") from error
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any, offset: int) -> None:
        while (count := os.pwrite(self.fd, data, offset)) < len(data):
            data, offset = memoryview(data)[count:], offset + count

    def write_runs(self, runs: Iterable[Run]) -> None:
        """The kernel lets one thread at a time write to a file. If threads took turns for each
        run, all would end late. This way the first is soon free to prepare its next runs."""
        with self._turn:
            super().write_runs(runs)

    def resize(self, size: int) -> None:
        os.ftruncate(self.fd, size)

    def grow(self, size: int, sparse: bool) -> None:
        self._sparse = sparse
        if sparse or not self.allocate(0, size):
            self.resize(size)

    def allocate(self, offset: int, count: int) -> bool:
        if count < _LEAST_RESERVED_BYTES or not (fallocate := _fallocate()):
            return False
        if fallocate(self.fd, 0, offset, count) == 0:
            return True
        if (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(code, os.strerror(code))
        return False

    def release(self, offset: int, count: int) -> None:
        """Give back the space of bytes that nobody will read again, if the system can."""
        if fallocate := _fallocate():
            fallocate(self.fd, _PUNCH_HOLE, offset, count)

    def copy(self, offset: int, source: File, start: int, count: int) -> None:
        if not isinstance(source, LocalFile):
            return super().copy(offset, source, start, count)
        shift = offset - start
        whole = start, start + count
        for low, high in source._data_ranges(*whole) if source.is_sparse else [whole]:
            if high - low >= _LEAST_SPLICED_BYTES and not self._has_shortcut(low, low + shift):
                low += self._splice(low + shift, source, low, high - low)
            while low < high and (copied := self._copy_range(low + shift, source, low, high - low)):
                low += copied
            if low < high:
                super().copy(low + shift, source, low, high - low)
        return None

    def _copy_range(self, offset: int, source: "LocalFile", start: int, count: int) -> int:
        try:
            return os.copy_file_range(source.fd, self.fd, count, start, offset)
        except (AttributeError, OSError):  # Only Linux has the call.
            return 0

    def _has_shortcut(self, start: int, offset: int) -> bool:
        """Whether `copy_file_range` might share whole blocks, or leave the copy to a server."""
        is_aligned = start % _PAGE_BYTES == offset % _PAGE_BYTES == 0
        return is_aligned or not _is_disk(os.fstat(self.fd).st_dev)

    def _splice(self, offset: int, source: "LocalFile", start: int, count: int) -> int:
        """Copy through a large pipe, and return how many bytes that has done. `copy_file_range`
        uses a small one, which makes the page cache take half as long again."""
        done = 0
        with suppress(AttributeError, OSError), ExitStack() as stack:  # Only Linux has the calls.
            for end in (pipe := os.pipe()):
                stack.callback(os.close, end)
            fcntl.fcntl(pipe[1], fcntl.F_SETPIPE_SZ, BLOCK_BYTES)
            while done < count:
                taken = os.splice(source.fd, pipe[1], count - done, start + done)
                if not taken or os.splice(pipe[0], self.fd, taken, None, offset + done) < taken:
                    break
                done += taken
        return done

    def _data_ranges(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Yield the parts of a range that are not known to be holes."""
        while start < stop:
            try:
                data = os.lseek(self.fd, start, os.SEEK_DATA)
                hole = os.lseek(self.fd, data, os.SEEK_HOLE)
            except OSError as error:
                if error.errno == errno.ENXIO and self.size >= stop:
                    return  # Only a hole follows.
                break
            if not start <= data < hole:  # The file system did not understand the request.
                break
            yield data, min(hole, stop)
            start = hole
        yield start, stop


@cache
def _is_disk(device: int) -> bool:
    """Whether Linux knows a file system's device as a disk of this machine."""
    return os.path.exists(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}")


@cache
def _fallocate() -> Any:
    """Return Linux's fallocate, or None.

    `os.posix_fallocate` is no substitute. Where the file system lacks the call, glibc rewrites
    a byte of each block, which undoes what other threads write meanwhile.
    """
    if sys.platform != "linux":
        return None
    libc = ctypes.CDLL(None, use_errno=True)
    if call := getattr(libc, "fallocate64", None) or getattr(libc, "fallocate", None):
        call.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64
    return call


def start_write_back(path: str) -> None:
    """Begin to write a file's changed pages to the disk, and do not wait. Only Linux can."""
    if sync_file_range := _sync_file_range():
        with suppress(OSError), LocalFile(path) as file:
            sync_file_range(file.fd, 0, 0, _SYNC_FILE_RANGE_WRITE)


@cache
def _sync_file_range() -> Any:
    if call := getattr(ctypes.CDLL(None), "sync_file_range", None):
        call.argtypes = ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint
    return call


def has_holes(status: os.stat_result) -> bool:
    """Whether most of a file is holes."""
    return status.st_size - BLOCK_BYTES > 2 * 512 * status.st_blocks


def disk_bytes(path: str) -> int:
    if not os.path.isdir(path):
        return os.path.getsize(path)
    return sum(
        os.lstat(os.path.join(f, name)).st_size for f, _, names in os.walk(path) for name in names
    )
