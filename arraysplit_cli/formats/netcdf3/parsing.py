"""Reading a header, and holding what it says against itself and against the file's size."""

from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from arraysplit_cli.errors import Refusal, count_text, size_text
from arraysplit_cli.formats.base import MAX_HEADER_BYTES
from arraysplit_cli.formats.netcdf3.header import (
    ATTRIBUTES_TAG,
    DIMENSIONS_TAG,
    MAGIC,
    RECORDS,
    VARIABLES_TAG,
    VARIANTS,
    Entry,
    Header,
    Stored,
    aligned,
    decoded_text,
)
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.storage import File

_FIRST_READ_BYTES = 8192
_MAX_RANK = 1024
"""This is the limit of netCDF's own library."""
_LEAST_ITEM_BYTES = 12
"""No dimension, attribute or variable takes less of a header."""


class Parsed(NamedTuple):
    header: Header
    gaps: dict[str, int]
    """So many unused bytes lie before these variables, and before the records."""
    surplus: int
    """So many bytes follow the values. It is negative where their last padding is missing."""


def read_header(file: File) -> Parsed:
    return _Parser(file).parse()


class _Parser:
    def __init__(self, file: File) -> None:
        self.file, self.size = file, file.size
        self.data, self.place = bytearray(), 0
        magic = self._take(4)
        if magic[:3] != MAGIC or magic[3] not in VARIANTS:
            raise self._damaged(f"it begins {magic!r}")
        self.version, self.variant = magic[3], VARIANTS[magic[3]]
        self.stated_sizes: dict[str, int] = {}

    def parse(self) -> Parsed:
        count = self._count()
        is_streamed = count == 256**self.variant.count_bytes - 1
        dims: dict[str, int] = {}
        for _ in self._list(DIMENSIONS_TAG, "dimension"):
            name = self._name(dims, "dimension")
            dims[name] = self._count()
        if len(marked := [name for name, length in dims.items() if not length]) > 1:
            raise self._damaged(f"both {marked[0][:80]!r} and {marked[1][:80]!r} are unlimited")
        unlimited = next(iter(marked), None)
        attributes, names = self._attributes(), list(dims)
        entries = [
            self._entry(names, dims, unlimited) for _ in self._list(VARIABLES_TAG, "variable")
        ]
        header = Header(self.version, dims, unlimited, attributes, entries)
        if unlimited is not None:
            count = self._counted(header) if is_streamed else count
            header = _with_records(header, unlimited, count)
        if (longest := max(header.dims.values(), default=0)) >= 2**63:
            raise self._damaged(f"a dimension has the length {longest:,}")
        self._check_sizes(header)
        return Parsed(header, self._gaps(header), self._surplus(header))

    def _take(self, nbytes: int) -> bytes:
        stop = self.place + nbytes
        if stop > len(self.data):
            self._check_room(nbytes, "its header")
            end = min(max(stop, 2 * len(self.data), _FIRST_READ_BYTES), self.size, MAX_HEADER_BYTES)
            self.data += self.file.read(len(self.data), end - len(self.data))
        start, self.place = self.place, stop
        return bytes(self.data[start:stop])

    def _check_room(self, nbytes: int, what: str) -> None:
        if (stop := self.place + nbytes) > self.size:
            raise Refusal(
                f"{self.file.path} is truncated or damaged: {what} needs {stop:,} bytes or more, "
                f"and there are {self.size:,}."
            )
        if stop > MAX_HEADER_BYTES:
            raise Refusal(
                f"{self.file.path} claims a netCDF-3 header of {size_text(stop)} or more; the "
                f"limit is {size_text(MAX_HEADER_BYTES)}."
            )

    def _number(self, nbytes: int) -> int:
        return int.from_bytes(self._take(nbytes))

    def _count(self) -> int:
        return self._number(self.variant.count_bytes)

    def _padded(self, nbytes: int) -> bytes:
        return self._take(aligned(nbytes))[:nbytes]

    def _list(self, tag: int, noun: str) -> range:
        found, length = self._number(4), self._count()
        if found != tag and (found or length):
            raise self._damaged(f"the list of {noun}s before byte {self.place:,} has the wrong tag")
        self._check_room(length * _LEAST_ITEM_BYTES, f"a header with {count_text(length, noun)}")
        return range(length)

    def _name(self, taken: Container[str], noun: str) -> str:
        # Old writers counted the NUL that ends a name in C.
        if not (name := decoded_text(self._padded(self._count()).rstrip(b"\0"))):
            raise self._damaged(f"the {noun} before byte {self.place:,} has no name")
        if name in taken:
            raise self._damaged(f"two {noun}s are called {name[:80]!r}")
        return name

    def _type(self, owner: str) -> DType:
        if not 1 <= (number := self._number(4)) <= len(self.variant.types):
            raise self._damaged(
                f"{owner[:80]!r} has the type {number}, which no {self.variant.title} file has"
            )
        return self.variant.types[number - 1]

    def _attributes(self) -> Stored:
        attributes: dict[str, bytes | Values] = {}
        for _ in self._list(ATTRIBUTES_TAG, "attribute"):
            dtype = self._type(key := self._name(attributes, "attribute"))
            data = self._padded(self._count() * dtype.itemsize)
            attributes[key] = data if dtype.kind == "S" else np.frombuffer(data, dtype)
        return attributes

    def _entry(self, names: list[str], lengths: dict[str, int], unlimited: str | None) -> Entry:
        name = self._name(self.stated_sizes, "variable")
        label = repr(name[:80])
        if (rank := self._count()) > _MAX_RANK:
            raise self._damaged(f"{label} has {rank:,} dimensions")
        numbers = [self._count() for _ in range(rank)]
        if (highest := max(numbers, default=-1)) >= len(names):
            raise self._damaged(f"{label} has dimension {highest:,}, of {len(names):,}")
        dims = tuple(names[number] for number in numbers)
        if unlimited in dims[1:]:
            raise self._damaged(f"the unlimited dimension is not the first of {label}")
        attributes, dtype = self._attributes(), self._type(name)
        self.stated_sizes[name] = self._count()
        shape, begin = tuple(lengths[dim] for dim in dims), self._number(self.variant.offset_bytes)
        return Entry(name, dims, shape, dtype, attributes, unlimited in dims, begin)

    def _counted(self, header: Header) -> int:
        """Count the records of a streamed file. One that has begun counts, and must be whole."""
        if not header.in_records:
            return 0
        return max(-((header.in_records[0].begin - self.size) // header.record_bytes), 0)

    def _check_sizes(self, header: Header) -> None:
        """The stated size is redundant, which lets it show a wrong length or type."""
        for entry in header.entries:
            label, stated = repr(entry.name[:80]), self.stated_sizes[entry.name]
            if entry.room >= 2**63:
                raise self._damaged(f"{label} would take 2^63 bytes or more")
            # Writers differ on a lone record variable, on no records, and on sizes that overflow.
            is_free = entry.is_record and (len(header.in_records) == 1 or not header.record_count)
            overflows = entry.room >= 2 ** (8 * self.variant.count_bytes - 1)
            if not (is_free or overflows or stated in (entry.room, entry.nbytes)):
                raise self._damaged(
                    f"{label} is said to take {stated:,} bytes, and its shape and type make "
                    f"{entry.room:,}"
                )

    def _gaps(self, header: Header) -> dict[str, int]:
        gaps, offset = {}, self.place
        entries = [*header.fixed, *header.in_records[: None if header.record_count else 1]]
        for number, entry in enumerate(entries):
            gap = entry.begin - offset
            if gap < 0 or (gap and number > len(header.fixed)):
                raise self._damaged(
                    f"{entry.name[:80]!r} begins at byte {entry.begin:,}, and what lies before "
                    f"it ends at {offset:,}"
                )
            if gap:
                gaps[RECORDS if entry.is_record else entry.name] = gap
            offset = entry.begin + entry.room
        return gaps

    def _surplus(self, header: Header) -> int:
        """netCDF's own library would read what is missing as zeros, with no error."""
        ends = [entry.begin + entry.nbytes for entry in header.fixed]
        if count := header.record_count:
            before = (count - 1) * header.record_bytes
            ends += [before + entry.begin + entry.nbytes for entry in header.in_records]
        if (needed := max(ends, default=0)) > self.size:
            what = "its variables"
            if count and header.in_records:
                what += f" and {count_text(count, 'record')}"
            raise Refusal(
                f"{self.file.path} is truncated: {what} need {needed:,} bytes, and there are "
                f"{self.size:,}."
            )
        return self.size - max(header.end, self.place)

    def _damaged(self, why: str) -> Refusal:
        return Refusal(f"{self.file.path} has a damaged netCDF-3 header: {why}.")


def _with_records(header: Header, unlimited: str, count: int) -> Header:
    entries = [
        e._replace(shape=(count, *e.shape[1:])) if e.is_record else e for e in header.entries
    ]
    return replace(header, dims={**header.dims, unlimited: count}, entries=entries)
