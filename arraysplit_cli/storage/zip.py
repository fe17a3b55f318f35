"""Zip archives as a place to read from: any range of a member, without holding it in memory."""

import stat
import struct
import threading
import weakref
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import deflate

from arraysplit_cli.errors import Refusal
from arraysplit_cli.storage.base import Child, File, Location, Mode, Status, not_found

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_END_RECORD = struct.Struct("<4s6xH10x")
_COUNT_IS_IN_ZIP64 = 0xFFFF
_IS_ENCRYPTED, _NAME_IS_UTF8 = 0x1, 0x800
_STEP_BYTES = 2**18
_BOOKMARKS = 128
"""A deflated member keeps this many places to resume from. Each takes some 40 KiB."""


class Archive:
    """An open zip archive. It pickles as its location, and is opened again on the other side."""

    def __init__(self, location: Location) -> None:
        try:
            with location.stream() as stream, zipfile.ZipFile(stream) as archive:
                self._entries, self._comment = archive.infolist(), archive.comment
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise Refusal(f"{location} is a truncated or damaged zip archive: {error}") from error
        # Of entries with one name the last counts, as it does for zipfile.
        self.members = {i.filename: i for i in self._entries if not i.filename.endswith("/")}
        self.location, self.file = location, location.open()
        self.size, self.close = self.file.size, weakref.finalize(self, self.file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self.location,)

    @property
    def root(self) -> "ZipPath":
        return ZipPath(self.location, "", self)

    @cached_property
    def open_recent(self) -> Callable[[str], File]:
        """It is like `open`, but a member that was opened lately keeps its inflater's place."""
        return lru_cache(maxsize=8)(self.open)

    @cached_property
    def folders(self) -> dict[str, dict[str, Child]]:
        """These are the children of each folder that the names of the members imply."""
        folders: dict[str, dict[str, Child]] = {"": {}}
        for name in self.members:
            steps = name.split("/")
            for level, step in enumerate(steps):
                if step not in ("", ".", ".."):
                    is_folder = level + 1 < len(steps)
                    is_link = not is_folder and self.is_link(name)
                    children = folders.setdefault("/".join(steps[:level]), {})
                    children[step] = Child(step, is_folder, is_link)
        return folders

    def check_directory(self) -> None:
        """Refuse damage that would rename or hide a member, as no checksum covers the directory."""
        end_start = max(self.size - len(self._comment) - _END_RECORD.size, 0)
        signature, count = _END_RECORD.unpack(self.file.read(end_start, _END_RECORD.size))
        found = len(self._entries)
        if signature == b"PK\5\6" and count not in (found % 2**16, _COUNT_IS_IN_ZIP64):
            raise Refusal(
                f"{self.file.path} is a damaged zip archive: "
                f"its directory lists {found:,} of {count:,} members."
            )
        for info in self._entries:
            name_start, length, _ = self._local_header(info)
            name = self.file.read(name_start, length)
            encoding = "utf-8" if info.flag_bits & _NAME_IS_UTF8 else "cp437"
            if (local := name.decode(encoding, "replace")) != info.orig_filename:
                raise Refusal(
                    f"{self.file.path} is a damaged zip archive: its directory says "
                    f"{info.orig_filename[:100]!r} where the member says {local[:100]!r}."
                )

    def _local_header(self, info: zipfile.ZipInfo) -> tuple[int, int, int]:
        """Return where a member's local header has its name, and the lengths of name and extras."""
        start = info.header_offset
        if 0 <= start <= self.size - _LOCAL_HEADER.size:
            data = self.file.read(start, _LOCAL_HEADER.size)
            signature, name_length, extra_length = _LOCAL_HEADER.unpack(data)
            if signature == b"PK\3\4":
                return start + _LOCAL_HEADER.size, name_length, extra_length
        raise Refusal(
            f"{self.file.path} is a damaged zip archive: "
            f"{info.filename[:100]!r} is not where its directory says."
        )

    def is_link(self, name: str) -> bool:
        return stat.S_ISLNK(self.members[name].external_attr >> 16)

    def is_stored(self, name: str) -> bool:
        return self.members[name].compress_type == zipfile.ZIP_STORED

    def offset(self, name: str) -> int:
        """Return where a member's data begins, which only its local header tells."""
        return sum(self._local_header(self.members[name]))

    def open(self, name: str) -> File:
        info = self.members[name]
        if info.flag_bits & _IS_ENCRYPTED or info.compress_type not in _METHODS:
            raise Refusal(f"{self.where(name)} is encrypted, or not packed by deflate. Unpack it.")
        return (_Member if self.is_stored(name) else _DeflatedMember)(self, name)

    def check(self, name: str) -> None:
        """Read a whole member, and compare it with its checksum."""
        member, crc = self.open(name), 0
        for block in member.blocks(0, member.size):
            crc = deflate.crc32(block, crc)
        self.compare(name, crc)

    def compare(self, name: str, crc: int) -> None:
        if crc != self.members[name].CRC:
            raise Refusal(f"{self.where(name)} is damaged: its checksum is wrong.")

    def where(self, name: str) -> str:
        return f"{name} in {self.file.path}"


@dataclass(frozen=True)
class ZipPath(Location):
    """A member of an archive, or a folder that the names of its members imply."""

    home: Location
    key: str
    archive: Archive = field(compare=False, repr=False)

    def __str__(self) -> str:
        return str(self.home / self.key)

    def __truediv__(self, key: str) -> "ZipPath":
        return ZipPath(self.home, "/".join(filter(None, (self.key, key))), self.archive)

    def status(self) -> Status | None:
        info = self.archive.members.get(self.key)
        if info is None and self.key not in self.archive.folders:
            return None
        # A member's own time has steps of two seconds, and so could hide a change.
        mtime = home.mtime_ns if (home := self.home.status()) else 0
        return Status("file", info.file_size, mtime) if info else Status("folder", 0, mtime)

    def children(self) -> Iterator[Child]:
        if self.key not in self.archive.folders:
            raise not_found()
        return iter(self.archive.folders[self.key].values())

    def open(self, mode: Mode = "read") -> File:
        if mode != "read":
            raise Refusal(f"{self} can only be read.")
        if self.key not in self.archive.members:
            raise not_found()
        return self.archive.open_recent(self.key)

    def read(self, most: int) -> bytes | bytearray | None:
        if (data := super().read(most)) is not None:
            self.archive.compare(self.key, deflate.crc32(data))
        return data


class _Member(File):
    """A member that lies in the archive as it is."""

    def __init__(self, archive: Archive, name: str) -> None:
        self.archive, self.name, self.path = archive, name, archive.where(name)
        self.start, self.info = archive.offset(name), archive.members[name]

    @property
    def size(self) -> int:
        return self.info.file_size

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if offset + len(buffer) > self.size:
            raise self._truncated(self.size)
        self._fill(buffer, offset)

    def _fill(self, buffer: memoryview, offset: int) -> None:
        self.archive.file.read_into(buffer, self.start + offset)


@dataclass
class _Cursor:
    state: Any
    consumed: int = 0
    position: int = 0
    crc: int = 0

    def copy(self) -> "_Cursor":
        return replace(self, state=self.state.copy())


class _DeflatedMember(_Member):
    """A deflated member. Each thread reads on from where it stopped, or from a bookmark."""

    def __init__(self, archive: Archive, name: str) -> None:
        super().__init__(archive, name)
        self.spacing = max(self.info.file_size // _BOOKMARKS, 4 * _STEP_BYTES)
        self.bookmarks = [_Cursor(zlib.decompressobj(-zlib.MAX_WBITS))]
        self.lock = threading.Lock()
        self.cursors: dict[int, _Cursor] = {}

    def _fill(self, buffer: memoryview, offset: int) -> None:
        with self.lock:
            after = bisect_right(self.bookmarks, offset, key=lambda mark: mark.position)
            mark = self.bookmarks[after - 1]
            cursor = self.cursors.get(threading.get_ident())
            if cursor is None or not mark.position <= cursor.position <= offset:
                cursor = self.cursors[threading.get_ident()] = mark.copy()
        while cursor.position < offset:
            self._advance(cursor, offset - cursor.position)
        while len(buffer):
            data = self._advance(cursor, len(buffer))
            buffer[: len(data)] = data
            buffer = buffer[len(data) :]

    def _advance(self, cursor: _Cursor, most: int) -> bytes:
        most = min(most, _STEP_BYTES)
        count = min(most + 1024, self.info.compress_size - cursor.consumed)
        packed = self.archive.file.read(self.start + cursor.consumed, count)
        try:
            data: bytes = cursor.state.decompress(packed, most)
        except zlib.error as error:
            raise Refusal(f"{self.path} is damaged: {error}") from error
        if not data and (not count or cursor.state.eof):
            raise Refusal(f"{self.path} ends after {cursor.position:,} bytes.")
        cursor.consumed += count - len(cursor.state.unconsumed_tail)
        cursor.position += len(data)
        cursor.crc = deflate.crc32(data, cursor.crc)
        if cursor.position == self.info.file_size:
            self.archive.compare(self.name, cursor.crc)
        with self.lock:
            if cursor.position >= self.bookmarks[-1].position + self.spacing:
                self.bookmarks.append(cursor.copy())
        return data
