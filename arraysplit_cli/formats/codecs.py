"""The codecs that formats share. They release the GIL, and never inflate past a known size."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import deflate
import numpy as np

from arraysplit_cli.errors import size_text
from arraysplit_cli.formats.chunked import EncodedChunk
from arraysplit_cli.model.box import Shape, inverse, permuted
from arraysplit_cli.model.elements import (
    dense,
    from_bytes,
    is_text,
    map_elements,
    raw_bytes,
    string_bytes,
    string_text,
)
from arraysplit_cli.model.layout import DType, Values

MAX_STRING_CHUNK_BYTES = 2**30
"""A chunk of variable-length strings may decode to this much, as its size is not known before."""
_ZSTD_FRAME = 0xFD2FB528
_ZSTD_SKIPPABLE_FRAMES = range(0x184D2A50, 0x184D2A60)
_BLOSC_SNAPPY = 2
MIB = 2**20
_ZSTD_TABLES_MIB = (
    1, 1, 1, 1, 2, 3, 3, 5, 5, 10, 20, 20, 40, 32, 48, 64, 32, 48, 48, 80, 160, 320, 720,
)  # fmt: skip
"""The most that zstd's match tables take at each level, from `clevels.h` in its source."""
_LZMA_DICTIONARIES_MIB = (1, 1, 2, 4, 4, 8, 8, 16, 32, 64)
"""lzma uses a dictionary of at most this size at each preset."""
_STRING_BYTES = 256
"""A variable-length string counts as this long where a codec's memory is estimated."""


class Step:
    """One step of an encoding. It turns any buffer of single bytes into another."""

    def encode(self, data: Any) -> Any:
        raise NotImplementedError

    def decode(self, data: Any, most: int) -> Any:
        raise NotImplementedError

    def working_bytes(self, nbytes: int, encoding: bool) -> int:
        """Return the memory that coding `nbytes` takes, besides the input and the result."""
        return 0


def working_bytes(steps: Iterable[Step], chunk: Shape, dtype: DType, encoding: bool) -> int:
    """Return `Layout.codec_bytes` for chunks that pass through these steps, one after another."""
    nbytes = prod(chunk) * (_STRING_BYTES if dtype.hasobject else dtype.itemsize)
    return max((step.working_bytes(nbytes, encoding) for step in steps), default=0)


@dataclass(frozen=True)
class Deflate(Step):
    level: int
    gzip: bool = False

    def encode(self, data: Any) -> Any:
        level = 6 if self.level < 0 else min(self.level, 12)
        return (deflate.gzip_compress if self.gzip else deflate.zlib_compress)(data, level)

    def decode(self, data: Any, most: int) -> Any:
        if not self.gzip:
            return deflate.zlib_decompress(data, most)
        # libdeflate stops after the first member, which nearly always fills the chunk.
        first = deflate.gzip_decompress(data, most)
        if _with_slack(len(first)) >= most:
            return first
        # A member ends with its size, and the next one begins with gzip's signature.
        if (len(first) % 2**32).to_bytes(4, "little") + b"\x1f\x8b" not in bytes(data):
            return first
        return _inflate_streams(lambda: zlib.decompressobj(16 + zlib.MAX_WBITS), data, most)

    def working_bytes(self, nbytes: int, encoding: bool) -> int:
        return 9 * MIB if encoding and self.level > 9 else MIB


@dataclass(frozen=True)
class Zstd(Step):
    level: int
    checksum: bool = False

    def encode(self, data: Any) -> Any:
        from numcodecs import zstd

        return zstd.compress(data, self.level, self.checksum)

    def decode(self, data: Any, most: int) -> Any:
        from numcodecs import zstd

        size = _declared_zstd_size(memoryview(data))
        if size is not None:
            return zstd.decompress(data, _buffer(size, most))
        try:  # The chunk was written as a stream, so only an attempt tells whether it fits.
            return zstd.decompress(data, np.empty(most, np.uint8))
        except RuntimeError as error:
            if "expected to decompress" not in str(error):
                raise
        return zstd.decompress(data)

    def working_bytes(self, nbytes: int, encoding: bool) -> int:
        """zstd shrinks its tables to 16 bytes for each byte of a window that holds the chunk."""
        window = 2 ** (nbytes - 1).bit_length()
        tables = min(_ZSTD_TABLES_MIB[min(max(self.level, 0), 22)] * MIB, 17 * window)
        return MIB + tables if encoding else MIB


def _declared_zstd_size(data: memoryview) -> int | None:
    """Add up the sizes that zstd's frames state (RFC 8878), or return None if one states none."""

    def number(start: int, width: int) -> int:
        if start + width > len(data):
            raise ValueError("it ends early")
        return int.from_bytes(data[start : start + width], "little")

    total = position = 0
    while position < len(data):
        if (magic := number(position, 4)) in _ZSTD_SKIPPABLE_FRAMES:
            position += 8 + number(position + 4, 4)
            continue
        if magic != _ZSTD_FRAME:
            raise ValueError("it is no zstd frame")
        flags = number(position + 4, 1)
        single_segment = flags >> 5 & 1
        if not (width := (single_segment, 2, 4, 8)[flags >> 6]):
            return None
        position += 6 - single_segment + (0, 1, 2, 4)[flags & 3]
        total += number(position, width) + (256 if width == 2 else 0)
        position += width
        is_last = False
        while not is_last:
            block = number(position, 3)
            is_last, is_run = bool(block & 1), block >> 1 & 3 == 1
            position += 3 + (1 if is_run else block >> 3)
        position += 4 if flags & 4 else 0  # The frame may end with a checksum.
    return total


@dataclass(frozen=True)
class Blosc(Step):
    name: str
    level: int
    shuffle: int
    itemsize: int
    block: int = 0

    def encode(self, data: Any) -> Any:
        from numcodecs import blosc

        name = self.name.encode()
        return blosc.compress(data, name, self.level, self.shuffle, self.block, self.itemsize)

    def decode(self, data: Any, most: int) -> Any:
        from numcodecs import blosc

        size, _, stored = np.frombuffer(data, "<u4", 3, 4).tolist()
        if stored > len(data):  # Blosc trusts this, and would read past the end.
            raise ValueError(f"it has {len(data)} of its {stored} bytes")
        try:
            return blosc.decompress(data, _buffer(size, most))
        except RuntimeError:
            if data[2] >> 5 == _BLOSC_SNAPPY and "snappy" not in blosc.list_compressors():
                raise NotImplementedError("Blosc with snappy") from None
            raise

    def working_bytes(self, nbytes: int, encoding: bool) -> int:
        """Blosc codes one block at a time. Left to itself, it chooses blocks of at most 1 MiB."""
        block = min(self.block or MIB, nbytes)
        if encoding and self.name == "zstd":
            level = 2 * self.level - 1 if self.level < 8 else 22
            return 2 * block + Zstd(level).working_bytes(block, encoding)
        return 2 * block


@dataclass(frozen=True)
class OfNumcodecs(Step):
    """numcodecs' bz2, lzma or lz4, which on its own would inflate a chunk to any size."""

    settings: dict[str, Any]

    def encode(self, data: Any) -> Any:
        return self._codec().encode(data)

    def decode(self, data: Any, most: int) -> Any:
        if self.settings["id"] != "lz4":
            return _inflate_streams(self._inflater, data, most)
        if int.from_bytes(data[:4], "little") > most:
            raise ValueError(f"it would inflate past {size_text(most)}")
        return self._codec().decode(data)

    def working_bytes(self, nbytes: int, encoding: bool) -> int:
        """Python's bz2 and lzma collect their result in pieces, so it is there twice."""
        if self.settings["id"] == "bz2":
            return nbytes + (8 if encoding else 4) * MIB
        if self.settings["id"] == "lz4":
            return 0
        dictionary = _lzma_dictionary_bytes(self.settings)
        used = min(nbytes, dictionary)
        return nbytes + 2 * MIB + (2 * dictionary + 10 * used if encoding else used)

    def _codec(self) -> Any:
        import numcodecs

        return numcodecs.get_codec(self.settings)

    def _inflater(self) -> Any:
        import bz2
        import lzma

        if self.settings["id"] == "bz2":
            return bz2.BZ2Decompressor()
        format = self.settings.get("format", lzma.FORMAT_XZ)
        filters = self.settings.get("filters") if format == lzma.FORMAT_RAW else None
        return lzma.LZMADecompressor(format, filters=filters)


def _lzma_dictionary_bytes(settings: dict[str, Any]) -> int:
    """The last filter compresses, if there are filters. A preset's high bits are flags."""
    settings = (settings.get("filters") or [settings])[-1]
    preset = min(int(settings.get("preset", 6)) % 32, 9)
    return int(settings.get("dict_size") or _LZMA_DICTIONARIES_MIB[preset] * MIB)


@dataclass(frozen=True)
class Shuffle(Step):
    """Groups bytes by their place in the element. Strided copies beat a transpose at that."""

    itemsize: int

    def encode(self, data: Any) -> Any:
        return self._regroup(data, shuffle=True)

    def decode(self, data: Any, most: int) -> Any:
        return self._regroup(data, shuffle=False)

    def _regroup(self, data: Any, shuffle: bool) -> Values:
        source = np.frombuffer(data, np.uint8)
        target = np.empty_like(source)
        count = len(source) // self.itemsize
        end = count * self.itemsize
        for byte in range(self.itemsize):
            plane = slice(byte * count, (byte + 1) * count)
            strided = slice(byte, end, self.itemsize)
            target[plane if shuffle else strided] = source[strided if shuffle else plane]
        target[end:] = source[end:]
        return target


@dataclass(frozen=True)
class Checksum(Step):
    """Appends four bytes to the data. `name` is "crc32c" or "fletcher32"."""

    name: str

    def encode(self, data: Any) -> Any:
        if self.name == "crc32c":
            import google_crc32c

            data = bytes(data)
            return data + int(google_crc32c.value(data)).to_bytes(4, "little")
        from numcodecs import Fletcher32

        return Fletcher32().encode(bytes(data))

    def decode(self, data: Any, most: int) -> Any:
        if len(data) <= 4:
            raise ValueError("it is too short for its checksum")
        body, stored = bytes(memoryview(data)[:-4]), bytes(data[-4:])
        right = bytes(self.encode(body)[-4:])
        # HDF5 before 1.6.3 swapped the bytes in each half, and HDF5 still accepts that.
        swapped = right[1::-1] + right[:1:-1]
        if stored != right and (self.name, stored) != ("fletcher32", swapped):
            raise ValueError(f"its {self.name} checksum is wrong")
        return body


def _inflate_streams(new_inflater: Callable[[], Any], data: Any, most: int) -> bytes:
    """Decode streams that follow one another, as gzip, bzip2 and xz allow.

    Bytes after them that are no stream are ignored, as those formats' own tools ignore them.
    """
    pieces: list[bytes] = []
    room = most
    while len(data):
        inflater = new_inflater()
        try:
            piece = inflater.decompress(data, room + 1)
        except Exception:  # Each library has its own error.
            if pieces:
                break
            raise
        if (room := room - len(piece)) < 0:
            raise ValueError(f"it would inflate past {size_text(most)}")
        if not inflater.eof:
            if pieces and not piece:
                break
            raise ValueError("it ends early")
        pieces.append(piece)
        data = inflater.unused_data.lstrip(b"\0")  # Zeros may pad a stream.
    return b"".join(pieces)


def _with_slack(nbytes: int) -> int:
    """A chunk needs room for checksums, and for a first compressor that made it larger."""
    return nbytes + nbytes // 64 + 1024


def _buffer(size: int, most: int) -> Values:
    if size > most:
        raise ValueError(f"it would inflate to {size_text(size)}, past {size_text(most)}")
    return np.empty(size, np.uint8)


class Pipeline:
    """Lays a chunk's axes out in the order `axes`, then applies each step."""

    def __init__(
        self, dtype: DType, chunk: Shape, steps: Sequence[Step], axes: Shape | None = None
    ) -> None:
        self.dtype, self.steps = dtype, steps
        self.axes = tuple(range(len(chunk))) if axes is None else axes
        self.inverse = inverse(self.axes)
        self.shape = permuted(chunk, self.axes)
        self.nbytes = prod(chunk) * dtype.itemsize
        self.most = _with_slack(self.nbytes)

    def encode(self, values: Values) -> EncodedChunk:
        data = self._to_bytes(dense(values.transpose(self.axes)))
        for step in self.steps:
            data = step.encode(data)
        return EncodedChunk(data)

    def decode(self, stored: EncodedChunk) -> Values:
        data = stored.data
        for number, step in reversed(list(enumerate(self.steps))):
            if not stored.skipped >> number & 1:
                data = step.decode(data, self.most)
        return self._from_bytes(data).transpose(self.inverse)

    def _to_bytes(self, values: Values) -> Any:
        return raw_bytes(values)

    def _from_bytes(self, data: Any) -> Values:
        if len(data) != self.nbytes:
            raise ValueError(f"it holds {len(data):,} bytes, not {self.nbytes:,}")
        return from_bytes(data, self.dtype, self.shape)


class StringPipeline(Pipeline):
    """A pipeline for variable-length strings, which numcodecs lays out as lengths and bytes."""

    def __init__(self, dtype: DType, chunk: Shape, steps: Sequence[Step], axes: Shape) -> None:
        import numcodecs

        super().__init__(dtype, chunk, steps, axes)
        self.most = MAX_STRING_CHUNK_BYTES
        self.text = is_text(dtype)
        self.layout = numcodecs.VLenUTF8() if self.text else numcodecs.VLenBytes()

    def _to_bytes(self, values: Values) -> Any:
        strings = map_elements(string_text if self.text else string_bytes, values)
        return self.layout.encode(strings.ravel())

    def _from_bytes(self, data: Any) -> Values:
        if (count := int.from_bytes(data[:4], "little")) != prod(self.shape):
            raise ValueError(f"it holds {count:,} strings, not {prod(self.shape):,}")
        strings: Values = self.layout.decode(data)
        return strings.reshape(self.shape)
