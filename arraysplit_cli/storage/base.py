"""What every kind of place offers: locations that name things, and files that are open."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any, BinaryIO, Literal, NamedTuple, Self

from arraysplit_cli.errors import Refusal, SystemRefusal, system_refusal

BLOCK_BYTES = 2**20
"""Bytes that pass through memory on their way are handled in blocks of this size."""

Mode = Literal["read", "update", "create"]
"""The last two allow writing. "create" makes a missing file, and never empties an existing one."""


class BrokenLink(SystemRefusal):
    """A link's target is missing. Such data is elsewhere, so it must never count as absent."""


class Status(NamedTuple):
    kind: Literal["file", "folder", "other"]
    size: int = 0
    mtime_ns: int = 0
    is_sparse: bool = False
    """Whether most of the file is holes."""


class Child(NamedTuple):
    name: str
    is_folder: bool
    is_link: bool = False


class File(ABC):
    """An open file, which threads may use at once. No call does only a part of its work."""

    path: str
    """The name that messages give it."""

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

    def write(self, data: Any, offset: int) -> None:
        """Write `data`, which is any buffer of single bytes."""
        raise NotImplementedError

    def resize(self, size: int) -> None:
        """Cut the file to `size`, or extend it with zeros."""
        raise NotImplementedError

    def grow(self, size: int, sparse: bool) -> None:
        """Extend the file with zeros. Unless it is to be `sparse`, its space may be reserved."""
        self.resize(size)

    def copy(self, offset: int, source: "File", start: int, count: int) -> None:
        """Copy `count` bytes of `source` from `start` into a range that holds zeros so far."""
        for done in range(0, count, BLOCK_BYTES):
            self.write(source.read(start + done, min(count - done, BLOCK_BYTES)), offset + done)

    def close(self) -> None:
        return

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _truncated(self, offset: int) -> Refusal:
        return Refusal(f"{self.path} ends before byte {offset:,}: it is truncated, or it shrank.")


class Location(ABC):
    """The name of a file or folder, which need not exist. `str` gives its name for messages.

    Locations are immutable, hashable and picklable. `status` and `read` answer None for what is
    absent and refuse other failures; the other methods raise OSError as the system does.
    """

    @abstractmethod
    def __truediv__(self, key: str) -> "Location":
        """Return the location of `key` in this folder. A key may hold slashes, or be empty."""

    @property
    def name(self) -> str:
        return str(self).rstrip("/").rpartition("/")[2]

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

    @abstractmethod
    def children(self) -> Iterator[Child]:
        """Yield what this folder holds, in no particular order."""

    @abstractmethod
    def open(self, mode: Mode = "read") -> File: ...

    def stream(self) -> BinaryIO:
        """Open this file, or this pipe, to be read once from its start."""
        with self.open() as file:
            return BytesIO(file.read(0, file.size))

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

    def read(self, most: int) -> bytearray | None:
        """Return this whole file. One of more than `most` bytes is refused."""
        try:
            with self.open() as file:
                if (size := file.size) > most:
                    raise Refusal(f"{self} has {size:,} bytes, where {most:,} is the most.")
                return file.read(0, size)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise system_refusal(error, str(self), "read") from error
