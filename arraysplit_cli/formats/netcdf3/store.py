"""An open file. A fixed variable is a flat array, and record variables are interleaved."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import count

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import SMALL_FOOTPRINT, Access, FileStore
from arraysplit_cli.formats.flat import FlatArray
from arraysplit_cli.formats.netcdf3.header import Entry, layouts_of
from arraysplit_cli.formats.netcdf3.parsing import read_header
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.elements import copy_elements, dense, new_array, raw_bytes, view_of
from arraysplit_cli.model.layout import RECORD_BYTE, Layout, Values
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import File
from arraysplit_cli.storage.base import closed_on_error

NARROW_BYTES = 4096
"""Passing through a record of this size is cheaper than a system call for one part of it."""
_BLOCK_BYTES = 2**19
_ENTRY_BYTES = 1024
"""An open file holds about this much for each variable."""


class Netcdf3Store(FileStore):
    def __init__(self, file: File, access: Access) -> None:
        self.file = file
        with closed_on_error(file):
            header = read_header(file).header
        self._record_bytes = header.record_bytes
        self._variables = {
            entry.name: (entry._replace(attributes={}), layout, entry.padding)
            for entry, layout in zip(header.entries, layouts_of(header.entries), strict=True)
        }
        self._records = header.in_records[0].begin if header.in_records else 0, header.record_count
        self._lock = threading.Lock() if access is Access.SOLE_WRITE else None

    @property
    def footprint(self) -> int:
        return SMALL_FOOTPRINT + _ENTRY_BYTES * len(self._variables)

    def array(self, name: str) -> Array:
        if name not in self._variables:
            raise Refusal(f"{self.file.path} changed while it was in use.")
        entry, layout, padding = self._variables[name]
        if layout.records is None:
            return FlatArray(self.file, entry.begin, entry.shape, layout)
        if self._record_bytes > NARROW_BYTES:
            return RecordArray(self.file, entry, layout, padding)
        return NarrowRecordArray(self.file, entry, layout, padding, self._lock)

    def array_as(self, name: str, shape: Shape, layout: Layout) -> Array:
        if layout.dtype != RECORD_BYTE:
            return self.array(name)
        begin, records = self._records
        return FlatArray(self.file, begin, (records, self._record_bytes), layout)


class RecordArray(FlatArray):
    """Whoever writes the last element of a record writes the padding after it too."""

    def __init__(self, file: File, entry: Entry, layout: Layout, padding: bytes) -> None:
        super().__init__(file, entry.begin, entry.shape, layout)
        assert layout.records is not None
        self._strides = layout.records.nbytes, *self._strides[1:]
        self._longest_run = layout.records.run
        self._nbytes, self._padding = entry.nbytes, padding

    def write(self, box: Box, values: Values) -> None:
        if not (self._is_padded(box) and box.shape[1:] == self.shape[1:]):
            super().write(box, values)
            return self._pad(box)
        # A whole record and its padding take one call.
        padded = np.empty((len(values), self._nbytes + len(self._padding)), np.uint8)
        padded[:, : self._nbytes] = raw_bytes(dense(values)).reshape(len(values), -1)
        padded[:, self._nbytes :] = np.frombuffer(self._padding, np.uint8)
        offsets = count(self.offset + box.start[0] * self._strides[0], self._strides[0])
        return self.file.write_runs(zip((row.data for row in padded), offsets, strict=False))

    def move(self, box: Box, source: FlatArray, source_box: Box) -> None:
        super().move(box, source, source_box)
        self._pad(box)

    def _run(self, shape: Shape) -> int:
        return min(super()._run(shape), self._longest_run)

    def _is_padded(self, box: Box) -> bool:
        return any(self._padding) and box.stop[1:] == self.shape[1:]

    def _pad(self, box: Box) -> None:
        if self._is_padded(box):
            first = self.offset + self._nbytes
            for record in range(box.start[0], box.stop[0]):
                self.file.write(self._padding, first + record * self._strides[0])


class NarrowRecordArray(RecordArray):
    """Many records pass through memory at once, with the other variables' bytes between ours.

    To write so is to write those bytes back. It takes the file's one `lock`, and so is done
    only where no other process writes.
    """

    def __init__(
        self,
        file: File,
        entry: Entry,
        layout: Layout,
        padding: bytes,
        lock: AbstractContextManager[object] | None,
    ) -> None:
        super().__init__(file, entry, layout, padding)
        self._lock = lock

    def read(self, box: Box, out: Values) -> None:
        for tile in self._tiles(box):
            _, values = self._read_block(tile, self._nbytes)
            copy_elements(view_of(out, tile.relative_to(box.start)), values)

    def write(self, box: Box, values: Values) -> None:
        if self._lock is None:
            return super().write(box, values)
        padding, step = np.frombuffer(self._padding, np.uint8), self._strides[0]
        for tile in self._tiles(box):
            with self._lock:
                block, ours = self._read_block(tile, self._nbytes + len(padding))
                copy_elements(ours, view_of(values, tile.relative_to(box.start)))
                for place, byte in enumerate(padding, self._nbytes):
                    block[place::step] = byte
                self.file.write(block.data, self.offset + tile.start[0] * step)
        return None

    def move(self, box: Box, source: FlatArray, source_box: Box) -> None:
        with self._lock or nullcontext():
            super().move(box, source, source_box)

    def _tiles(self, box: Box) -> Iterator[Box]:
        return box.tiles((_BLOCK_BYTES // self._strides[0], *self.shape[1:]))

    def _read_block(self, tile: Box, last_bytes: int) -> tuple[Values, Values]:
        """Return the bytes that span the records of `tile`, and a view of the tile in them."""
        records, step = tile.shape[0], self._strides[0]
        block = new_array(((records - 1) * step + last_bytes,), np.dtype(np.uint8))
        self.file.read_into(block.data, self.offset + tile.start[0] * step)
        shape = (records, *self.shape[1:])
        values: Values = np.ndarray(shape, self.layout.dtype, block, strides=self._strides)
        return block, view_of(values, tile.with_range(0, 0, records))
