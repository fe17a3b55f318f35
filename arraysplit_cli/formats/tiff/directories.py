"""A TIFF's header and its directories of tags, as they are stored.

tifffile says what the pages mean, but it goes on past damage and cannot write tags unchanged.
"""

import itertools
import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.storage import File

ASCII, SHORT, LONG, RATIONAL, DOUBLE, LONG8 = 2, 3, 4, 5, 12, 16
_TYPES = {1: "u1", 2: "u1", 3: "u2", 4: "u4", 5: "u4", 6: "i1", 7: "u1", 8: "i2", 9: "i4"}
_TYPES |= {10: "i4", 11: "f4", 12: "f8", 13: "u4", 16: "u8", 17: "i8", 18: "u8"}
_FRACTIONS = (5, 10)
_MOST_TAGS = 4096


class Code(IntEnum):
    KIND = 254
    WIDTH = 256
    LENGTH = 257
    BITS = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    FILL_ORDER = 266
    DESCRIPTION = 270
    STRIP_OFFSETS = 273
    SAMPLES = 277
    STRIP_ROWS = 278
    STRIP_SIZES = 279
    PLANAR = 284
    PREDICTOR = 317
    COLORMAP = 320
    TILE_WIDTH = 322
    TILE_LENGTH = 323
    TILE_OFFSETS = 324
    TILE_SIZES = 325
    CHILDREN = 330
    EXTRA_SAMPLES = 338
    SAMPLE_FORMAT = 339
    JPEG_TABLES = 347
    XMP = 700
    PIXEL_SCALE = 33550
    IPTC = 33723
    TIEPOINTS = 33922
    MATRIX = 34264
    GEO_KEYS = 34735
    GEO_DOUBLES = 34736
    GEO_TEXTS = 34737
    GDAL_METADATA = 42112
    GDAL_NODATA = 42113
    RPC = 50844


STRIP_TABLES = Code.STRIP_OFFSETS, Code.STRIP_SIZES
TILE_TABLES = Code.TILE_OFFSETS, Code.TILE_SIZES


class Tag(NamedTuple):
    type: int
    values: Any
    """These are numbers, of which a fraction has two, or the bytes of a text, or a directory."""

    @staticmethod
    def of_text(text: str) -> "Tag":
        return Tag(ASCII, np.frombuffer(text.encode(errors="surrogateescape") + b"\0", "u1"))


Tags = dict[int, Tag]


class Variant(NamedTuple):
    """The byte order of a file, and whether it is a BigTIFF."""

    order: str
    is_big: bool

    @property
    def pointer(self) -> str:
        return "Q" if self.is_big else "I"

    @property
    def pointer_bytes(self) -> int:
        return 8 if self.is_big else 4

    @property
    def counter(self) -> struct.Struct:
        return struct.Struct(self.order + ("Q" if self.is_big else "H"))

    @property
    def entry(self) -> struct.Struct:
        return struct.Struct(f"{self.order}HH{2 * self.pointer}")

    def table(self, values: Any) -> Tag:
        return Tag(LONG8 if self.is_big else LONG, values)


def damaged(file: File, fact: str) -> Refusal:
    return Refusal(f"{file.path} is truncated or damaged: {fact}.")


def too_small(file: File) -> Refusal:
    return damaged(file, "it is too small for the image that it describes")


def _read(file: File, offset: int, count: int, what: str) -> bytearray:
    try:
        if offset + count <= 2**62 and (count < 2**16 or offset + count <= file.size):
            return file.read(offset, count)
    except Refusal:
        if offset + count <= file.size:
            raise
    raise damaged(file, f"{what} would end at byte {offset + count:,} of its {file.size:,}")


class Directory:
    """The tags of one page. Their values are read when they are asked for."""

    def __init__(self, file: File, variant: Variant, offset: int) -> None:
        self.file, self.variant, self.offset = file, variant, offset
        counter, entry, width = variant.counter, variant.entry, variant.pointer_bytes
        (count,) = counter.unpack(_read(file, offset, counter.size, "a page's tags"))
        if count > _MOST_TAGS or offset < 8:
            raise damaged(file, f"no page's tags lie at byte {offset:,}")
        self._start = offset + counter.size
        self._block = _read(file, self._start, count * entry.size + width, "a page's tags")
        (self.next,) = struct.unpack(variant.order + variant.pointer, self._block[-width:])
        self.entries: dict[int, tuple[int, int, int]] = {}
        """Each tag has a type, a count of numbers, and the place of those in the file."""
        for number, (code, type, n, place) in enumerate(entry.iter_unpack(self._block[:-width])):
            if type in _TYPES:
                n *= 2 if type in _FRACTIONS else 1
                if n * int(_TYPES[type][1]) <= width:
                    place = self._start + (number + 1) * entry.size - width
                self.entries.setdefault(code, (type, n, place))

    def tag(self, code: int) -> Tag:
        type, count, place = self.entries[code]
        nbytes, inside = count * int(_TYPES[type][1]), place - self._start
        if nbytes <= self.variant.pointer_bytes:
            data = self._block[inside : inside + nbytes]
        else:
            data = _read(self.file, place, nbytes, f"the tag {code}")
        return Tag(type, np.frombuffer(data, self.variant.order + _TYPES[type]))

    def tags(self, codes: Iterable[int]) -> Tags:
        """Return those of these tags that the page has."""
        return {int(code): self.tag(code) for code in codes if code in self.entries}

    def numbers(self, code: int) -> list[Any]:
        return self.tag(code).values.tolist() if code in self.entries else []

    def raw(self, code: int) -> bytes:
        return self.tag(code).values.tobytes() if code in self.entries else b""

    def text(self, code: int) -> str:
        data = self.raw(code).rstrip(b"\0")
        try:
            return data.decode()
        except UnicodeDecodeError:
            return data.decode("latin-1")

    @property
    def tables(self) -> tuple[Code, Code]:
        """These tags hold the offsets and the sizes of the page's tiles or strips."""
        return TILE_TABLES if Code.TILE_OFFSETS in self.entries else STRIP_TABLES


def pages_of(file: File) -> Iterator[tuple[Directory, int | None]]:
    """Yield each page. One that hangs below another comes with the number of that in the chain."""
    head = _read(file, 0, 8, "its header")
    variant = Variant("<" if head[:2] == b"II" else ">", b"+" in head[2:4])
    width, seen = variant.pointer_bytes, set[int]()

    def chain(offset: int) -> Iterator[Directory]:
        own = set()
        while offset and (offset not in seen or offset in own):
            if offset in own:
                raise damaged(file, f"its pages form a loop at byte {offset:,}")
            own.add(offset)
            seen.add(offset)
            yield (page := Directory(file, variant, offset))
            offset = page.next

    (first,) = struct.unpack(
        variant.order + variant.pointer, _read(file, width, width, "its header")
    )
    if not first:
        raise damaged(file, "it has no page")
    for number, page in enumerate(chain(first)):
        yield page, None
        offsets = page.numbers(Code.CHILDREN)
        for child in (child for offset in offsets for child in chain(int(offset))):
            yield child, number
            offsets += child.numbers(Code.CHILDREN)


class NewPage(NamedTuple):
    tags: Tags
    parent: int | None = None


def front_of(variant: Variant, chain: Iterable[Tags], others: Iterable[NewPage] = ()) -> bytearray:
    """Return the header and all the directories. No number in a tag has a say in their size."""
    width, entry, pointer = (
        variant.pointer_bytes,
        variant.entry,
        struct.Struct(variant.order + variant.pointer),
    )
    mark = b"II" if variant.order == "<" else b"MM"
    version = (43, 8, 0) if variant.is_big else (42,)
    front = bytearray(
        mark + struct.pack(f"{variant.order}{len(version)}H", *version) + bytes(width)
    )
    children: dict[int | None, list[Tags]] = {}
    for page in others:
        children.setdefault(page.parent, []).append(page.tags)

    def append(tags: Tags, link: int) -> tuple[int, int]:
        """Point to a new directory from `link`. Return where it has its own, and its children's."""
        pointer.pack_into(front, link, len(front))
        front.extend(variant.counter.pack(len(tags)))
        at, below = len(front), 0
        front.extend(bytes(len(tags) * entry.size + width))
        for code, (type, values) in sorted(tags.items()):
            if is_directory := isinstance(inner := values, dict):
                type, values = variant.table([0])
            numbers = np.asarray(values, variant.order + _TYPES[type])
            count, data = numbers.size // (2 if type in _FRACTIONS else 1), numbers.tobytes()
            entry.pack_into(front, at, code, type, count, len(front) * (len(data) > width))
            at += entry.size
            place = len(front) if len(data) > width else at - width
            front[place : place + len(data)] = data
            front.extend(bytes(len(front) % 2))
            if is_directory:
                append(inner, place)
            below = place if code == Code.CHILDREN else below
        return at, below

    link = width
    for number, tags in enumerate(itertools.chain(chain, children.get(None, ()))):
        if own := children.get(number, []):
            tags = {**tags, Code.CHILDREN: variant.table([0] * len(own))}
        link, below = append(tags, link)
        for place, child in enumerate(own):
            append(child, below + place * width)
    return front
