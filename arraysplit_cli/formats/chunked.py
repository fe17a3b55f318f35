"""Arrays that are stored as encoded chunks on a regular grid: chunked HDF5, and Zarr."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import product, tee
from math import prod
from operator import add, floordiv, itemgetter, sub
from typing import Any, NamedTuple, Protocol

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.box import Box, Shape, cell
from arraysplit_cli.model.elements import copy_elements, dense, raw_bytes
from arraysplit_cli.model.layout import Layout, Values
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import File

_TINY_BYTES = 4096
"""A chunk of this size takes less time to code than a lock takes to pass to another thread."""


class EncodedChunk(NamedTuple):
    data: Any
    skipped: int = 0
    """Bit i is set if step i of the encoding was left out for this chunk."""


class Chunks:
    """The stored chunks of an array. Remote ones overlap their requests in the calls for many."""

    lock: AbstractContextManager[Any] = nullcontext()
    """Each call takes this lock. Holding it over many short calls spares threads the handovers."""
    is_remote = False

    def name(self, index: Shape) -> str:
        raise NotImplementedError

    def get(self, index: Shape) -> EncodedChunk | None:
        raise NotImplementedError

    def put(self, index: Shape, stored: EncodedChunk | None) -> None:
        """Store a chunk, or with None leave it absent. A shard is given each of its chunks once."""
        raise NotImplementedError

    def get_many(self, indices: Iterable[Shape]) -> Iterator[EncodedChunk | None]:
        return map(self.get, indices)

    def put_many(self, chunks: Iterable[tuple[Shape, EncodedChunk | None]]) -> None:
        for index, stored in chunks:
            self.put(index, stored)

    def copy(self, source: "Chunks", ours: Iterable[Shape], theirs: Iterable[Shape]) -> None:
        # A lock must not be held while other threads fetch for us.
        with nullcontext() if source.is_remote else self.lock:
            self.put_many(zip(ours, source.get_many(theirs), strict=True))


class ChunkRange(NamedTuple):
    """Where a stored chunk lies in a file."""

    offset: int
    nbytes: int
    skipped: int = 0


def read_chunks(file: File, ranges: Iterable[ChunkRange | None]) -> Iterator[EncodedChunk | None]:
    """Yield the chunks in these ranges. They are read many at a time, in the order of the file."""
    found: list[EncodedChunk | None] = []
    runs: list[tuple[memoryview, int]] = []
    nbytes = 0
    for each in ranges:
        found.append(each and EncodedChunk(data := bytearray(each.nbytes), each.skipped))
        if each:
            runs.append((memoryview(data), each.offset))
            nbytes += each.nbytes
        if nbytes >= file.block_bytes:
            file.read_runs(sorted(runs, key=itemgetter(1)))
            yield from found
            found, runs, nbytes = [], [], 0
    file.read_runs(sorted(runs, key=itemgetter(1)))
    yield from found


class Codec(Protocol):
    def decode(self, stored: EncodedChunk) -> Values: ...

    def encode(self, values: Values) -> EncodedChunk: ...


class ChunkedArray(Array):
    """A chunked array whose chunks can be moved as they are stored, without being decoded."""

    def __init__(self, shape: Shape, layout: Layout, chunks: Chunks) -> None:
        assert layout.chunk is not None
        self.shape, self.layout, self.chunk, self.chunks = shape, layout, layout.chunk, chunks

    def sparse_chunks(self, box: Box) -> Collection[Shape] | None:
        """Return the chunks that may be stored in `box`, or None unless most are known absent."""
        return None

    def move(self, box: Box, source: "ChunkedArray", source_box: Box) -> None:
        ours, theirs = box.cells(self.chunk), source_box.cells(source.chunk)
        if (few := source.sparse_chunks(source_box)) is None:
            return self.chunks.copy(source.chunks, ours, theirs)
        if self.layout.shard:  # A shard must be told of its absent chunks too.
            pairs = zip(ours, theirs, strict=True)
            self.chunks.put_many((index, None) for index, origin in pairs if origin not in few)
        shift = list(map(floordiv, map(sub, box.start, source_box.start), self.chunk))
        return self.chunks.copy(source.chunks, (tuple(map(add, at, shift)) for at in few), few)


class CodedArray(ChunkedArray):
    """A chunked array that also codes its chunks, on the calling thread and outside any lock."""

    def __init__(
        self, shape: Shape, layout: Layout, chunks: Chunks, codec: Codec, blank: Values, elide: bool
    ) -> None:
        """An absent chunk reads as `blank`. With `elide`, a chunk of only that is not stored."""
        super().__init__(shape, layout, chunks)
        self.codec, self.blank = codec, blank
        self.elide = elide and not layout.dtype.hasobject
        self._blank_bytes = raw_bytes(blank).tobytes() if self.elide else b""
        is_tiny = prod(self.chunk) * layout.dtype.itemsize <= _TINY_BYTES
        self._lock = chunks.lock if is_tiny else nullcontext()

    def _places(self, box: Box, origin: Shape) -> Iterator[tuple[Shape, Any, Any]]:
        """Yield each chunk that `box` meets, and where they overlap: as counted from `origin`, and
        in the chunk."""
        per_axis, ranges = [], box.cell_ranges(self.chunk)
        for low, high, zero, n, cells in zip(*box, origin, self.chunk, ranges, strict=True):
            ends = [(i, max(i * n, low), min(i * n + n, high)) for i in cells]
            per_axis.append(
                [(i, slice(a - zero, b - zero), slice(a - i * n, b - i * n)) for i, a, b in ends]
            )
        for places in product(*per_axis):
            index, in_box, in_chunk = zip(*places, strict=True) if places else [()] * 3
            yield index, (*in_box, ...), (*in_chunk, ...)

    def read(self, box: Box, out: Values) -> None:
        if (few := self.sparse_chunks(box)) is None:
            return self._read_places(self._places(box, box.start), out)
        copy_elements(out, self.blank)
        parts = (cell(index, self.chunk).meet(box) for index in few)
        return self._read_places((p for part in parts for p in self._places(part, box.start)), out)

    def _read_places(self, places: Iterable[tuple[Shape, Any, Any]], out: Values) -> None:
        places, ahead = tee(places)
        chunks = self.chunks.get_many(map(itemgetter(0), ahead))
        with self._lock:
            for (index, in_box, in_chunk), stored in zip(places, chunks, strict=True):
                values = self.blank if stored is None else self._decode(index, stored)[in_chunk]
                copy_elements(out[in_box], values)

    def _decode(self, index: Shape, stored: EncodedChunk) -> Values:
        try:
            return self.codec.decode(stored)
        except NotImplementedError as error:
            raise Refusal(
                f"{self.chunks.name(index)} uses {error}, which is not supported. "
                "Only split --align to the same format can move such chunks, undecoded."
            ) from error
        except Exception as error:  # Every codec has its own error.
            reason = str(error) or type(error).__name__
            raise Refusal(f"{self.chunks.name(index)} is corrupt: {reason}") from error

    def write(self, box: Box, values: Values) -> None:
        with self._lock:
            self.chunks.put_many(self._encoded(box, values))

    def write_counting(self, box: Box, values: Values, count: Callable[[int], None]) -> None:
        def counted() -> Iterator[tuple[Shape, EncodedChunk | None]]:
            left, size = values.size, prod(self.chunk)
            for chunk in self._encoded(box, values):
                yield chunk
                count(step := min(size, left))  # A chunk at the array's end has fewer.
                left -= step

        with self._lock:
            self.chunks.put_many(counted())

    def _encoded(self, box: Box, values: Values) -> Iterator[tuple[Shape, EncodedChunk | None]]:
        for index, in_box, in_chunk in self._places(box, box.start):
            if (part := values[in_box]).shape == self.chunk:
                whole = dense(part)
            else:
                whole = np.empty(self.chunk, self.layout.dtype)
                copy_elements(whole, self.blank)
                copy_elements(whole[in_chunk], part)
            yield index, None if self._is_blank(whole) else self._encode(index, whole)

    def _encode(self, index: Shape, whole: Values) -> EncodedChunk:
        try:
            return self.codec.encode(whole)
        except (MemoryError, Refusal):
            raise
        except Exception as error:  # A codec may check its settings only now.
            raise Refusal(
                f"{self.chunks.name(index)} cannot be encoded as its source was: {error}. "
                "Choose another --compression."
            ) from error

    def _is_blank(self, whole: Values) -> bool:
        """Compare a chunk with the fill value bit for bit, so that -0 and NaN's payload count."""
        if not self.elide:
            return False
        data, size = raw_bytes(whole), whole.itemsize
        if not data[:size].tobytes() == data[-size:].tobytes() == self._blank_bytes:
            return False
        return bool((data[size:] == data[:-size]).all())
