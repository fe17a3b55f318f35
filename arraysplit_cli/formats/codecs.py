"""The common codecs of HDF5 and Zarr. They release the GIL, and never inflate past a known size."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import deflate
import numpy as np

from arraysplit_cli.errors import size_text
from arraysplit_cli.formats.chunked import Stored
from arraysplit_cli.plan.box import Shape
from arraysplit_cli.plan.elements import (
    dense,
    from_bytes,
    is_text,
    map_elements,
    raw_bytes,
    string_bytes,
    string_text,
)
from arraysplit_cli.plan.layout import DType, Values

MAX_STRING_CHUNK_BYTES = 2**30
"""The size of a chunk of variable-length strings is not known until it is decoded."""


class Step:
    """From bytes to bytes, in any buffer of single bytes."""

    def encode(self, data: Any) -> Any:
        raise NotImplementedError

    def decode(self, data: Any, most: int) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Deflate(Step):
    level: int
    gzip: bool = False

    def encode(self, data: Any) -> Any:
        level = 6 if self.level < 0 else self.level
        return (deflate.gzip_compress if self.gzip else deflate.zlib_compress)(data, level)

    def decode(self, data: Any, most: int) -> Any:
        return (deflate.gzip_decompress if self.gzip else deflate.zlib_decompress)(data, most)


@dataclass(frozen=True)
class Zstd(Step):
    level: int
    checksum: bool = False

    def encode(self, data: Any) -> Any:
        from numcodecs import zstd

        return zstd.compress(data, self.level, self.checksum)

    def decode(self, data: Any, most: int) -> Any:
        from numcodecs import zstd

        size = self._declared_size(bytes(data[:18]))
        if size is not None:
            return zstd.decompress(data, _buffer(size, most))
        try:  # Written as a stream. Only an attempt tells whether it fits.
            return zstd.decompress(data, np.empty(most, np.uint8))
        except RuntimeError as error:
            if "expected to decompress" not in str(error):
                raise
        return zstd.decompress(data)

    @staticmethod
    def _declared_size(head: bytes) -> int | None:
        """Frame_Content_Size, of RFC 8878."""
        if head[:4] != b"\x28\xb5\x2f\xfd":
            raise ValueError("it is no zstd frame")
        single = head[4] >> 5 & 1
        width = (single, 2, 4, 8)[head[4] >> 6]
        start = 6 - single + (0, 1, 2, 4)[head[4] & 3]
        size = int.from_bytes(head[start : start + width], "little")
        return size + 256 * (width == 2) if width else None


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
        return blosc.decompress(data, _buffer(size, most))


@dataclass(frozen=True)
class Shuffle(Step):
    """One strided copy for each byte of the element: several times faster than a transpose."""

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
    """Four bytes after the data, by the numcodecs codec of this name."""

    name: str

    def encode(self, data: Any) -> Any:
        return self._codec().encode(bytes(data))

    def decode(self, data: Any, most: int) -> Any:
        if len(data) <= 4:
            raise ValueError("it is too short for its checksum")
        return self._codec().decode(bytes(data))

    def _codec(self) -> Any:
        import numcodecs

        return numcodecs.get_codec({"id": self.name})


def _buffer(size: int, most: int) -> Values:
    if size > most:
        raise ValueError(f"it would inflate to {size_text(size)}, past {size_text(most)}")
    return np.empty(size, np.uint8)


class Pipeline:
    """Lays a chunk's axes out in the order `axes`, then applies each step."""

    def __init__(
        self,
        dtype: DType,
        chunk: Shape,
        steps: Sequence[Step],
        axes: Shape | None = None,
    ) -> None:
        self.dtype, self.steps = dtype, steps
        self.axes = tuple(range(len(chunk))) if axes is None else axes
        self.inverse = tuple(map(self.axes.index, range(len(chunk))))
        self.shape = tuple(chunk[axis] for axis in self.axes)
        self.nbytes = prod(chunk) * dtype.itemsize
        # Room for checksums, and for a first compressor that made the chunk larger.
        self.most = self.nbytes + self.nbytes // 64 + 1024

    def encode(self, values: Values) -> Stored:
        data = self._to_bytes(dense(values.transpose(self.axes)))
        for step in self.steps:
            data = step.encode(data)
        return Stored(data)

    def decode(self, stored: Stored) -> Values:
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
    """For variable-length strings, which numcodecs lays out as lengths and bytes."""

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
