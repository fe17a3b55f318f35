"""An image as an array of chunks, which are its tiles or its strips."""

import threading
from collections.abc import Iterable, Iterator
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.chunked import ChunkRange, Chunks, CodedArray, EncodedChunk, read_chunks
from arraysplit_cli.formats.tiff.coding import FAX, MAY_LOSE, WRITTEN, Coding, SegmentCodec
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.elements import copy_elements, dense, from_bytes
from arraysplit_cli.model.layout import Layout, Values, byte_strides
from arraysplit_cli.storage import File


class SegmentTable(NamedTuple):
    """Where the chunks of an image lie, in row-major order. An absent one has the size 0."""

    offsets: Values
    sizes: Values


class FileEnd:
    """New chunks are added here, in whichever order the threads finish them."""

    def __init__(self, file: File) -> None:
        self._end, self._lock = file.size, threading.Lock()

    def take(self, nbytes: int) -> int:
        with self._lock:
            self._end += nbytes
            return self._end - nbytes


class Segments(Chunks):
    def __init__(self, file: File, grid: Shape, tables: SegmentTable, end: FileEnd | None) -> None:
        self.file, self.tables, self.end, self.is_remote = file, tables, end, file.is_remote
        self._strides = byte_strides(grid, "C", 1)

    def number(self, index: Shape) -> int:
        return sum(map(mul, index, self._strides))

    def name(self, index: Shape) -> str:
        return f"tile or strip {self.number(index):,} of {self.file.path}"

    def _range(self, index: Shape) -> ChunkRange | None:
        size = self.tables.sizes.item(number := self.number(index))
        return ChunkRange(self.tables.offsets.item(number), size) if size else None

    def get_many(self, indices: Iterable[Shape]) -> Iterator[EncodedChunk | None]:
        return read_chunks(self.file, map(self._range, indices))

    def put(self, index: Shape, stored: EncodedChunk | None) -> None:
        if stored is not None and self.end:
            number, size = self.number(index), len(stored.data)
            self.file.write(stored.data, offset := self.end.take(size))
            self.tables.offsets[number], self.tables.sizes[number] = offset, size


class SegmentArray(CodedArray):
    """Unlike a tile, a strip ends with the image. So a chunk's place has a say in its coding."""

    def __init__(
        self,
        file: File,
        shape: Shape,
        layout: Layout,
        tables: SegmentTable,
        end: FileEnd | None = None,
        elide: bool = False,
        **codec_options: Any,
    ) -> None:
        """A new image has the `end` of its file, and leaves blank chunks out if it may `elide`."""
        coding, chunk = layout.encoding, layout.chunk
        assert isinstance(coding, Coding) and chunk
        self._y = y = rows_axis(shape, coding.has_samples)
        whole = y + 2 if coding.is_tiled else y + 1  # From here on, a chunk spans its array.
        chunk = (*chunk[:whole], *shape[whole:])
        self._segments = Segments(file, grid_of(shape, chunk), tables, end)
        self._coding = coding
        self._block = prod(chunk[: y + 1]), chunk[y + 1], prod(chunk[y + 2 :])
        self._codec = SegmentCodec(coding, self._block, **codec_options)
        blank = from_bytes(coding.blank, coding.dtype, ())
        super().__init__(shape, layout._replace(chunk=chunk), self._segments, None, blank, elide)  # type: ignore[arg-type]

    def _rows(self, index: Shape) -> int:
        """Return how many rows of a chunk lie in the image. A deep tile has those of all planes."""
        rows, y = self._block[0], self._y
        return rows if rows > self.chunk[y] else min(rows, self.shape[y] - index[y] * rows)

    def _decode(self, index: Shape, stored: EncodedChunk) -> Values:
        rows, y = self._rows(index), self._y
        try:
            values = self._codec.decode(stored.data, self._segments.number(index), rows)
            if values.size < rows * prod(self._block[1:]):
                raise ValueError("it holds too few values")
            return values.reshape(*self.chunk[:y], -1, *self.chunk[y + 1 :])
        except ImportError as error:
            raise self._lacks_extra() from error
        except NotImplementedError as error:
            raise Refusal(f"{self.chunks.name(index)} cannot be decoded: {error}.") from error
        except Exception as error:  # Every codec has its own error.
            reason = str(error) or type(error).__name__
            raise Refusal(f"{self.chunks.name(index)} is corrupt: {reason}") from error

    def _encoded(self, box: Box, values: Values) -> Iterator[tuple[Shape, EncodedChunk | None]]:
        for index, in_box, in_chunk in self._places(box, box.start):
            part = values[in_box]
            if self._coding.is_tiled and part.shape != self.chunk:
                copy_elements(whole := np.empty(self.chunk, part.dtype), self.blank)
                copy_elements(whole[in_chunk], part)
                part = whole
            part = dense(part).reshape(-1, *self._block[1:])
            try:
                stored = None if self._is_blank(part) else EncodedChunk(self._codec.encode(part))
            except ImportError as error:
                raise self._lacks_extra() from error
            yield index, stored

    def _lacks_extra(self) -> Refusal:
        code = self._coding.compression
        name = (WRITTEN | MAY_LOSE | FAX).get(code, f"the compression {code}")
        subject = "an output" if self._segments.end else self._segments.file.path
        return Refusal(
            f"{subject} is coded with {name}, which needs imagecodecs. Install the extra named "
            "tiff: pip install imagecodecs"
        )


def rows_axis(shape: Shape, has_samples: bool) -> int:
    return len(shape) - (3 if has_samples else 2)


def grid_of(shape: Shape, chunk: Shape) -> Shape:
    return tuple(-(-n // step) for n, step in zip(shape, chunk, strict=True))


def strip_sizes(length: int, rows: int, row_bytes: int, count: int) -> Values:
    """Return the sizes of `count` plain strips of so many `rows`, in planes of this `length`."""
    return np.resize(np.minimum(rows, length - np.arange(0, length, rows)) * row_bytes, count)
