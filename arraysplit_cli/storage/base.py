"""What every kind of place offers: locations that name things, and files that are open."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import SEEK_CUR, SEEK_END, BufferedReader, RawIOBase
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Literal, NamedTuple, Self

from arraysplit_cli.errors import Refusal, SystemRefusal, system_refusal

if TYPE_CHECKING:  # --help must not wait for NumPy.
    from arraysplit_cli.model.layout import Values

BLOCK_BYTES = 2**20
"""Bytes that pass through memory on their way are handled in blocks of this size."""
_BUFFER_BYTES = 2**16

Mode = Literal["read", "update", "create"]
"""The last two allow writing. "create" makes a missing file, and never empties an existing one."""
Run = tuple[memoryview, int]
"""A run is some bytes in memory, and their offset in a file."""


class NoListing(Refusal):
    """The place cannot tell what a folder holds."""


class BrokenLink(SystemRefusal):
    """A link's target is missing. Such data is elsewhere, so it must never count as absent."""


def not_found() -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))


class Status(NamedTuple):
    kind: Literal["file", "folder", "other"]
    size: int = 0
    mtime_ns: int = 0
    is_sparse: bool = False
    """Whether most of the file is holes."""
    tag: str = ""
    """Where the place has such a text, it changes whenever the content does."""


class Child(NamedTuple):
    name: str
    is_folder: bool
    is_link: bool = False


class File(ABC):
    """An open file, which threads may use at once. No call does only a part of its work."""

    path: str
    """The name that messages give it."""
    is_remote: ClassVar[bool] = False
    """Whether each call waits for a network, so that few and overlapping calls pay."""
    block_bytes: ClassVar[int] = BLOCK_BYTES
    """A long range is best read in blocks of this size."""

    @property
    def is_sparse(self) -> bool:
        """Whether most of the file is holes, so that zeros need not be written to it."""
        return False

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def read_into(self, buffer: memoryview, offset: int) -> None:
        """Fill `buffer` with the bytes at `offset`, or refuse if the file ends before that."""

    def read(self, offset: int, count: int) -> bytearray:
        data = bytearray(count)
        self.read_into(memoryview(data), offset)
        return data

    def read_runs(self, runs: Iterable[Run]) -> None:
        """Fill many buffers. A remote file merges those that follow each other closely."""
        for buffer, offset in runs:
            self.read_into(buffer, offset)

    def blocks(self, start: int, stop: int) -> Iterator[bytearray]:
        """Read a long range, a block at a time."""
        for offset in range(start, stop, self.block_bytes):
            yield self.read(offset, min(self.block_bytes, stop - offset))

    def read_joined(self, data: "Values", offsets: "Values", sizes: "Values") -> None:
        """Fill a vector of bytes with runs of these offsets and sizes, end to end."""
        ends = sizes.cumsum().tolist()
        buffers = map(data.data.__getitem__, map(slice, [0, *ends], ends))
        self.read_runs(zip(buffers, offsets.tolist(), strict=True))

    def write(self, data: Any, offset: int) -> None:
        """Write `data`, which is any buffer of single bytes."""
        raise NotImplementedError

    def write_runs(self, runs: Iterable[Run]) -> None:
        for data, offset in runs:
            self.write(data, offset)

    def write_blocks(self, blocks: Iterable[Any], offset: int) -> None:
        """Write these buffers end to end."""
        for block in blocks:
            self.write(block, offset)
            offset += len(block)

    def resize(self, size: int) -> None:
        """Cut the file to `size`, or extend it with zeros."""
        raise NotImplementedError

    def grow(self, size: int, sparse: bool) -> None:
        """Extend the file with zeros. Unless it is to be `sparse`, its space may be reserved."""
        self.resize(size)

    def allocate(self, offset: int, count: int) -> bool:
        """Set space aside for a range, and return whether that was done. It makes long writes
        faster, and finds a full disk before them."""
        return False

    def copy(self, offset: int, source: "File", start: int, count: int) -> None:
        """Copy `count` bytes of `source` from `start` into a range that holds zeros so far."""
        self.write_blocks(source.blocks(start, start + count), offset)

    def close(self) -> None:
        return

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _truncated(self, offset: int) -> Refusal:
        return Refusal(f"{self.path} ends before byte {offset:,}: it is truncated, or it shrank.")


class Stream(RawIOBase):
    """An open file as a file object of Python's, for the libraries that want one."""

    def __init__(self, file: File) -> None:
        self.file, self._place = file, 0

    def readable(self) -> bool:
        return True

    seekable = writable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        origin = self.file.size if whence == SEEK_END else self._place if whence == SEEK_CUR else 0
        place = origin + offset
        if place < 0:
            raise OSError("a place before the start of the file was asked for")
        self._place = place
        return place

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(self.file.size - self._place, 0)]
        self.file.read_into(view, self._place)
        self._place += len(view)
        return len(view)

    def write(self, data: Any) -> int:
        self.file.write(data, self._place)
        self._place += len(data)
        return len(data)


@contextmanager
def closed_on_error(file: File) -> Iterator[File]:
    """Guard a file until it has an owner that closes it."""
    try:
        yield file
    except BaseException:
        file.close()
        raise


class Location(ABC):
    """The name of a file or folder, which need not exist. `str` gives its name for messages.

    Locations are immutable, hashable and picklable. `status` and `read` answer None for what is
    absent and refuse other failures; the other methods raise OSError as the system does.
    """

    is_remote: ClassVar[bool] = False
    """Whether each call waits for a network, so that few and overlapping calls pay."""

    @abstractmethod
    def __truediv__(self, key: str) -> "Location":
        """Return the location of `key` in this folder. A key may hold slashes, or be empty."""

    @property
    def name(self) -> str:
        return str(self).rstrip("/").rpartition("/")[2]

    def public_name(self) -> str:
        """Return the name without any secret that a user typed in it, or refuse a malformed one."""
        return str(self)

    @property
    def path(self) -> str:
        """The path on this machine, for the libraries that need one and for publishing."""
        raise Refusal(f"{self} is not a file on this machine.")

    @abstractmethod
    def status(self) -> Status | None: ...

    def kind(self) -> str | None:
        """Return the kind of what lies here, or None if it is absent or cannot be reached."""
        with suppress(SystemRefusal):
            return status.kind if (status := self.status()) else None
        return None

    def is_file(self) -> bool:
        return bool((status := self.status()) and status.kind == "file")

    def is_cached(self) -> bool:
        """Whether the system seems to hold all of this file in memory, so that no read waits."""
        return False

    @abstractmethod
    def children(self) -> Iterator[Child]:
        """Yield what this folder holds, in no particular order."""

    def members(self) -> list[Child]:
        """Do `children`, for a folder that stays as it is and will be asked for again."""
        return list(self.children())

    def matches(self) -> list[str]:
        """Return the paths that a pattern stands for, where no shell could have expanded it."""
        return [str(self)]

    def walk(self, follows_links: bool = True) -> Iterator[Child]:
        """Yield all that lies below this folder, named by its key. A folder precedes its own."""
        pending = [""]
        while pending:
            parent = pending.pop()
            for name, is_folder, is_link in (self / parent).children():
                key = f"{parent}/{name}" if parent else name
                if is_folder and (follows_links or not is_link):
                    pending.append(key)
                yield Child(key, is_folder, is_link)

    @abstractmethod
    def open(self, mode: Mode = "read") -> File: ...

    def open_shared(self, mode: Mode = "read") -> File:
        """Open a temporary file that many processes write at once. It can be read only so."""
        return self.open(mode)

    def write(self, data: Any) -> None:
        """Make this a file of just `data`. It is not emptied first, so a twin does no harm."""
        with self.open("create") as file:
            file.write(data, 0)
            if file.size > len(data):
                file.resize(len(data))

    def complete(self) -> None:
        """Say that this file, which was opened and written in parts, has all its bytes."""
        return

    def can_copy(self, source: "Location") -> bool:
        """Whether the place itself can copy `source` here, so that no byte has to travel."""
        return False

    def copy_from(self, source: "Location") -> None:
        """Make such a copy, or raise FileNotFoundError if `source` is absent."""
        raise NotImplementedError

    def stream(self) -> BinaryIO:
        """Open this file, or this pipe, as a file object of Python's."""
        return BufferedReader(Stream(self.open()), _BUFFER_BYTES)

    def make_folder(self) -> None:
        """Make this folder in one that exists. It is an error if it exists already."""
        raise Refusal(f"{self} can only be read.")

    def remove(self) -> None:
        """Remove this file, or this folder with all that it holds, if it exists."""
        raise Refusal(f"{self} can only be read.")

    def total_bytes(self) -> int:
        """Return the size of this file, or of all files below this folder."""
        if (status := self.status()) and status.kind == "file":
            return status.size
        return sum((self / child.name).total_bytes() for child in self.children())

    def read_metadata(self, most: int) -> bytes | bytearray | None:
        """Do `read`, for a small file that stays as it is and will be asked for again."""
        return self.read(most)

    def read(self, most: int) -> bytes | bytearray | None:
        """Return this whole file. One of more than `most` bytes is refused."""
        try:
            with self.open() as file:
                self._check_size(size := file.size, most)
                return file.read(0, size)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise system_refusal(error, str(self), "read") from error

    def _check_size(self, size: int, most: int) -> None:
        if size > most:
            raise Refusal(f"{self} has {size:,} bytes, where {most:,} is the most.")
