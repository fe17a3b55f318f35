"""The header of a netCDF-3 file as a value: where it puts each variable, and its bytes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.layout import DType, Layout, Records, Values

MAGIC = b"CDF"
DIMENSIONS_TAG, VARIABLES_TAG, ATTRIBUTES_TAG = 10, 11, 12
ALIGNMENT = 4
FILL = "_FillValue"
RECORDS = "/records"
"""Among the gaps, this stands for the first record. No variable can have such a name."""

_DEFAULT_FILLS = {
    "i1": -127,
    "S1": b"",
    ">i2": -(2**15) + 1,
    ">i4": -(2**31) + 1,
    ">f4": 15 * 2.0**119,
    ">f8": 15 * 2.0**119,
    "u1": 2**8 - 1,
    ">u2": 2**16 - 1,
    ">u4": 2**32 - 1,
    ">i8": -(2**63) + 2,
    ">u8": 2**64 - 2,
}
DEFAULT_FILLS = {np.dtype(k): np.array(fill, k).tobytes() for k, fill in _DEFAULT_FILLS.items()}
TYPES = list(DEFAULT_FILLS)
"""A header numbers these from 1."""

Stored = Mapping[str, bytes | Values]
"""In a header, an attribute is text, or a vector of big-endian numbers."""


class Variant(NamedTuple):
    title: str
    count_bytes: int
    offset_bytes: int
    types: Sequence[DType]
    most: int
    """This bounds a length, and the bytes of a variable (or of one record of it) but the last."""


VARIANTS = {
    1: Variant("classic", 4, 4, TYPES[:6], 2**31 - 4),
    2: Variant("64-bit offset", 4, 8, TYPES[:6], 2**32 - 4),
    5: Variant("CDF-5", 8, 8, TYPES, 2**63 - 4),
}
"""The keys are the version bytes, oldest first."""


class Entry(NamedTuple):
    """What the header says of one variable."""

    name: str
    dims: tuple[str, ...]
    shape: Shape
    dtype: DType
    attributes: Stored
    is_record: bool
    begin: int = 0

    @property
    def nbytes(self) -> int:
        """This counts the values alone, and of a record variable only one record."""
        return prod(self.shape[1:] if self.is_record else self.shape) * self.dtype.itemsize

    @property
    def room(self) -> int:
        return aligned(self.nbytes)

    @property
    def fill(self) -> bytes:
        own = self.attributes.get(FILL)
        dtype = np.dtype("S1") if isinstance(own, bytes) else getattr(own, "dtype", None)
        if own is None or len(own) != 1 or dtype != self.dtype:
            return DEFAULT_FILLS[self.dtype]
        return own if isinstance(own, bytes) else own.tobytes()

    @property
    def padding(self) -> bytes:
        return (self.fill * ALIGNMENT)[: self.room - self.nbytes]


@dataclass(frozen=True)
class Header:
    version: int
    dims: Mapping[str, int]
    unlimited: str | None
    attributes: Stored
    entries: Sequence[Entry]

    @property
    def variant(self) -> Variant:
        return VARIANTS[self.version]

    @property
    def record_count(self) -> int:
        return 0 if self.unlimited is None else self.dims[self.unlimited]

    @cached_property
    def fixed(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.is_record]

    @cached_property
    def in_records(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.is_record]

    @cached_property
    def record_bytes(self) -> int:
        """The records of a lone variable have no padding."""
        entries = self.in_records
        return entries[0].nbytes if len(entries) == 1 else sum(entry.room for entry in entries)

    @property
    def end(self) -> int:
        """This is the size of the file, with its last padding."""
        if self.in_records:
            return self.in_records[0].begin + self.record_count * self.record_bytes
        return max((entry.begin + entry.room for entry in self.fixed), default=0)

    def placed(self, gaps: Mapping[str, int]) -> "Header":
        """Lay the variables out after the header, with these gaps before those that they name."""
        offset, begins = len(self.encoded()), {}
        for entry in self.fixed:
            begins[entry.name] = offset + gaps.get(entry.name, 0)
            offset = begins[entry.name] + entry.room
        offset += gaps.get(RECORDS, 0)
        for entry in self.in_records:
            begins[entry.name], offset = offset, offset + entry.room
        return replace(self, entries=[e._replace(begin=begins[e.name]) for e in self.entries])

    def encoded(self) -> bytes:
        return b"".join(_Writer(self).pieces())


def layouts_of(entries: Sequence[Entry], is_complete: bool = True) -> list[Layout]:
    """Records that lack their last padding are not complete, and so match no others."""
    members = [(e.name, e.dtype.str, e.shape[1:]) for e in entries if e.is_record]
    key = xxh3_128_digest(ascii((members, is_complete)).encode())
    nbytes = sum(entry.room for entry in entries if entry.is_record)

    def layout(entry: Entry) -> Layout:
        is_interleaved = entry.is_record and len(members) > 1
        records = Records(key, nbytes, prod(entry.shape[1:])) if is_interleaved else None
        return Layout(entry.dtype, flat=True, records=records)

    return list(map(layout, entries))


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


def encoded_text(text: str) -> bytes:
    """Text that is not UTF-8 was decoded with escapes, and gets its bytes back."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogatepass")


def decoded_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


class _Writer:
    def __init__(self, header: Header) -> None:
        self.header, self.variant = header, header.variant

    def pieces(self) -> Iterator[bytes]:
        header, count = self.header, self._count
        yield MAGIC + bytes([header.version]) + count(header.record_count)
        yield self._list(DIMENSIONS_TAG, len(header.dims))
        for name, length in header.dims.items():
            yield self._name(name) + count(0 if name == header.unlimited else length)
        yield from self._attributes(header.attributes)
        yield self._list(VARIABLES_TAG, len(header.entries))
        numbers = {name: count(number) for number, name in enumerate(header.dims)}
        for entry in header.entries:
            yield self._name(entry.name) + count(len(entry.dims))
            yield from (numbers[dim] for dim in entry.dims)
            yield from self._attributes(entry.attributes)
            # A size that its field cannot hold is written as all ones, and readers compute it.
            size = min(entry.room, 256**self.variant.count_bytes - 1)
            yield _type(entry.dtype) + count(size) + entry.begin.to_bytes(self.variant.offset_bytes)

    def _count(self, number: int) -> bytes:
        return number.to_bytes(self.variant.count_bytes)

    def _list(self, tag: int, length: int) -> bytes:
        return (tag if length else 0).to_bytes(4) + self._count(length)

    def _name(self, name: str) -> bytes:
        return self._count(len(data := encoded_text(name))) + _padded(data)

    def _attributes(self, attributes: Stored) -> Iterator[bytes]:
        yield self._list(ATTRIBUTES_TAG, len(attributes))
        for key, value in attributes.items():
            values = np.frombuffer(value, "S1") if isinstance(value, bytes) else value
            yield self._name(key) + _type(values.dtype) + self._count(len(values))
            yield _padded(values.tobytes())


def _type(dtype: DType) -> bytes:
    return (TYPES.index(dtype) + 1).to_bytes(4)


def _padded(data: bytes) -> bytes:
    return data.ljust(aligned(len(data)), b"\0")
