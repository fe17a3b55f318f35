"""Arrays that are stored as encoded chunks on a regular grid: chunked HDF5, and Zarr."""

from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import Array
from arraysplit_cli.plan.box import Box, Shape, cell
from arraysplit_cli.plan.elements import copy_elements, dense, raw_bytes, view_of
from arraysplit_cli.plan.layout import Layout, Values


class Stored(NamedTuple):
    data: Any
    skipped: int = 0
    """Bit i is set if step i of the encoding was left out for this chunk."""


class Chunks(Protocol):
    def get(self, index: Shape) -> Stored | None: ...

    def put(self, index: Shape, stored: Stored | None) -> None:
        """Called once for every chunk. None leaves it absent."""

    def name(self, index: Shape) -> str: ...


class Codec(Protocol):
    def decode(self, stored: Stored) -> Values: ...

    def encode(self, values: Values) -> Stored: ...


class ChunkedArray(Array):
    """Moves chunks as they are stored."""

    def __init__(self, shape: Shape, layout: Layout, chunks: Chunks) -> None:
        assert layout.chunk is not None
        self.shape, self.layout, self.chunk, self.chunks = shape, layout, layout.chunk, chunks

    def move(self, box: Box, source: "ChunkedArray", source_box: Box) -> None:
        for ours, theirs in zip(box.cells(self.chunk), source_box.cells(source.chunk), strict=True):
            self.chunks.put(ours, source.chunks.get(theirs))


class CodedArray(ChunkedArray):
    """Decodes and encodes them too, on the calling thread and outside any library's lock."""

    def __init__(
        self, shape: Shape, layout: Layout, chunks: Chunks, codec: Codec, blank: Values, elide: bool
    ) -> None:
        """`blank` is what an absent chunk reads as. With `elide`, chunks of it stay absent."""
        super().__init__(shape, layout, chunks)
        self.codec, self.blank = codec, blank
        self.elide = elide and not layout.dtype.hasobject

    def read(self, box: Box, out: Values) -> None:
        for index in box.cells(self.chunk):
            whole = cell(index, self.chunk)
            part = whole.meet(box)
            target = view_of(out, part.relative_to(box.start))
            if (stored := self.chunks.get(index)) is None:
                copy_elements(target, self.blank)
            else:
                copy_elements(
                    target, view_of(self._decode(index, stored), part.relative_to(whole.start))
                )

    def _decode(self, index: Shape, stored: Stored) -> Values:
        try:
            return self.codec.decode(stored)
        except Exception as error:  # Every codec has its own.
            reason = str(error) or type(error).__name__
            raise Refusal(f"{self.chunks.name(index)} is corrupt: {reason}") from error

    def write(self, box: Box, values: Values) -> None:
        for index in box.cells(self.chunk):
            part = view_of(values, cell(index, self.chunk).meet(box).relative_to(box.start))
            if part.shape == self.chunk:
                whole = dense(part)
            else:
                whole = np.empty(self.chunk, self.layout.dtype)
                copy_elements(whole, self.blank)
                copy_elements(view_of(whole, Box.of(part.shape)), part)
            self.chunks.put(index, None if self._is_blank(whole) else self.codec.encode(whole))

    @cached_property
    def _blank_bytes(self) -> bytes:
        return raw_bytes(self.blank).tobytes()

    def _is_blank(self, whole: Values) -> bool:
        """Bit for bit: a NaN with another payload, or -0, is not the fill value."""
        if not self.elide:
            return False
        data, size = raw_bytes(whole), whole.itemsize
        if not data[:size].tobytes() == data[-size:].tobytes() == self._blank_bytes:
            return False
        return bool((data[size:] == data[:-size]).all())
