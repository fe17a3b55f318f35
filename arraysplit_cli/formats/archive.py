"""Reading any range of a zip archive's members, without holding one in memory."""

import struct
import threading
import zipfile
import zlib
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Any

import deflate

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.file import File, Readable, read_bytes

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_END_RECORD = struct.Struct("<4s6xH10x")
_COUNT_IS_IN_ZIP64 = 0xFFFF
_NAME_IS_UTF8 = 0x800
_STEP_BYTES = 2**18
_BOOKMARKS = 128
"""Each holds an inflater's state, some 40 KiB."""


class Archive:
    def __init__(self, path: str) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                self._entries, self._comment = archive.infolist(), archive.comment
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise Refusal(f"{path} is a truncated or damaged zip archive: {error}") from error
        # Of entries with one name the last counts, as it does for zipfile.
        self.members = {i.filename: i for i in self._entries if not i.filename.endswith("/")}
        self.file = File(path)

    def close(self) -> None:
        self.file.close()

    def check_directory(self) -> None:
        """No checksum covers the directory, where damage would rename or hide a member."""
        end_start = max(self.file.size - len(self._comment) - _END_RECORD.size, 0)
        signature, count = _END_RECORD.unpack(read_bytes(self.file, end_start, _END_RECORD.size))
        found = len(self._entries)
        if signature == b"PK\5\6" and count not in (found % 2**16, _COUNT_IS_IN_ZIP64):
            raise Refusal(
                f"{self.file.path} is a damaged zip archive: "
                f"its directory lists {found:,} of {count:,} members."
            )
        for info in self._entries:
            name_start, length, _ = self._local_header(info)
            name = read_bytes(self.file, name_start, length)
            encoding = "utf-8" if info.flag_bits & _NAME_IS_UTF8 else "cp437"
            if (local := name.decode(encoding, "replace")) != info.orig_filename:
                raise Refusal(
                    f"{self.file.path} is a damaged zip archive: its directory says "
                    f"{info.orig_filename[:100]!r} where the member says {local[:100]!r}."
                )

    def _local_header(self, info: zipfile.ZipInfo) -> tuple[int, int, int]:
        """Where the name in front of a member begins, its length, and that of the extra field."""
        start = info.header_offset
        if 0 <= start <= self.file.size - _LOCAL_HEADER.size:
            data = read_bytes(self.file, start, _LOCAL_HEADER.size)
            signature, name_length, extra_length = _LOCAL_HEADER.unpack(data)
            if signature == b"PK\3\4":
                return start + _LOCAL_HEADER.size, name_length, extra_length
        raise Refusal(
            f"{self.file.path} is a damaged zip archive: "
            f"{info.filename[:100]!r} is not where its directory says."
        )

    def is_stored(self, name: str) -> bool:
        return self.members[name].compress_type == zipfile.ZIP_STORED

    def offset(self, name: str) -> int:
        """Where the data begins. Only the local header tells: its extra field is its own."""
        return sum(self._local_header(self.members[name]))

    def open(self, name: str) -> tuple[Readable, int]:
        """Something that holds the member, and the offset at which it does."""
        info = self.members[name]
        if info.flag_bits & 1 or info.compress_type not in _METHODS:
            raise Refusal(f"{self.where(name)} is encrypted, or not packed by deflate. Unpack it.")
        if self.is_stored(name):
            return self.file, self.offset(name)
        return _Inflater(self, name), 0

    def check(self, name: str) -> None:
        """Read a whole member, and compare it with its checksum."""
        source, start = self.open(name)
        size, crc = self.members[name].file_size, 0
        for offset in range(0, size, _STEP_BYTES):
            data = read_bytes(source, start + offset, min(_STEP_BYTES, size - offset))
            crc = deflate.crc32(data, crc)
        self.compare(name, crc)

    def compare(self, name: str, crc: int) -> None:
        if crc != self.members[name].CRC:
            raise Refusal(f"{self.where(name)} is damaged: its checksum is wrong.")

    def where(self, name: str) -> str:
        return f"{name} in {self.file.path}"


@dataclass
class _Cursor:
    state: Any
    consumed: int = 0
    position: int = 0
    crc: int = 0

    def copy(self) -> "_Cursor":
        return replace(self, state=self.state.copy())


class _Inflater:
    """Each thread reads forward from where it stopped, or from the last bookmark before."""

    def __init__(self, archive: Archive, name: str) -> None:
        self.archive, self.name = archive, name
        self.start, self.info = archive.offset(name), archive.members[name]
        self.spacing = max(self.info.file_size // _BOOKMARKS, 4 * _STEP_BYTES)
        self.bookmarks = [_Cursor(zlib.decompressobj(-zlib.MAX_WBITS))]
        self.lock = threading.Lock()
        self.cursors: dict[int, _Cursor] = {}

    def read_into(self, buffer: memoryview, offset: int) -> None:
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
        packed = read_bytes(self.archive.file, self.start + cursor.consumed, count)
        try:
            data: bytes = cursor.state.decompress(packed, most)
        except zlib.error as error:
            raise Refusal(f"{self.archive.where(self.name)} is damaged: {error}") from error
        if not data and (not count or cursor.state.eof):
            raise Refusal(f"{self.archive.where(self.name)} ends after {cursor.position:,} bytes.")
        cursor.consumed += count - len(cursor.state.unconsumed_tail)
        cursor.position += len(data)
        cursor.crc = deflate.crc32(data, cursor.crc)
        if cursor.position == self.info.file_size:
            self.archive.compare(self.name, cursor.crc)
        with self.lock:
            if cursor.position >= self.bookmarks[-1].position + self.spacing:
                self.bookmarks.append(cursor.copy())
        return data
