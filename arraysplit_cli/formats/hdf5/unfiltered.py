"""Chunks that have no filters and hold whole rows, and so can be moved many at a time."""

from array import array
from math import prod

import numpy as np

from arraysplit_cli.formats.chunked import CodedArray
from arraysplit_cli.formats.codecs import Pipeline
from arraysplit_cli.formats.hdf5.chunks import RawChunks
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.library import H5, LOCK, cached_under_lock, translated
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.elements import dense, from_bytes, is_dense, opaque, raw_bytes
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage.base import File

_LEAST_CHUNK_BYTES, _MOST_CHUNKS = 2**14, 2**16
"""Reading without HDF5 lets threads overlap, but takes a list of the chunks and a call for each."""


def has_unfiltered_rows(dataset: Dataset) -> bool:
    return not dataset.filters and (dataset.chunk or ())[1:] == dataset.shape[1:]


class UnfilteredRows(CodedArray):
    """HDF5 has no chunk cache here, so whole rows pass straight between the file and a slab."""

    chunks: RawChunks

    def __init__(self, dataset: Dataset, chunks: RawChunks, file: File | None) -> None:
        """If `file` is given, the chunks lie in it at the addresses that HDF5 lists."""
        codec = Pipeline(dataset.dtype, chunks.chunk, [])
        blank = from_bytes(dataset.blank, dataset.dtype, ())
        super().__init__(dataset.shape, dataset.layout, chunks, codec, blank, dataset.is_filled)
        self.dataset, self._file = dataset, file
        self._count = -(-self.shape[0] // self.chunk[0])
        self._row_bytes = prod(self.chunk[1:]) * dataset.dtype.itemsize

    @cached_under_lock
    def _has_all_chunks(self) -> bool:
        """HDF5 may leave the place of an absent chunk untouched."""
        return bool(self.dataset.id.get_num_chunks() == self._count)

    @cached_under_lock
    def _addresses(self) -> Values | None:
        """Each chunk lies at its address. There are none unless HDF5's list is just as expected,
        since it lists some files wrongly."""
        length, nbytes = self.chunk[0], self.chunk[0] * self._row_bytes
        if nbytes < _LEAST_CHUNK_BYTES or self._count > _MOST_CHUNKS:
            return None
        addresses = array("q")

        def note(chunk: H5) -> bool | None:
            row, *others = chunk.chunk_offset
            if row != len(addresses) * length or any(others) or chunk.size != nbytes:
                return True  # This ends the listing.
            addresses.append(chunk.byte_offset)
            return None

        self.dataset.id.chunk_iter(note)
        return np.array(addresses) if len(addresses) == self._count else None

    def read(self, box: Box, out: Values) -> None:
        if box.shape[1:] != self.shape[1:] or not is_dense(out, "C"):
            return super().read(box, out)
        with translated(f"cannot read {box.start} to {box.stop} of {self.chunks.where}"):
            if self._file and self._addresses is not None:
                return self._file.read_joined(raw_bytes(out), *self._runs(self._addresses, box))
            if self._has_all_chunks:
                with LOCK:
                    self.dataset.id.read(*self.dataset.spaces(box), opaque(out), self.dataset.type)
                return None
        return super().read(box, out)

    def _runs(self, addresses: Values, box: Box) -> tuple[Values, Values]:
        """Return the offsets and the sizes of the runs of the file that hold the rows of `box`."""
        length, cells = self.chunk[0], box.cell_ranges(self.chunk)[0]
        edges = (np.arange(cells.start, cells.stop + 1) * length).clip(box.start[0], box.stop[0])
        offsets = addresses[cells.start : cells.stop] + edges[:-1] % length * self._row_bytes
        # Chunks that follow each other in the file are read in one call.
        shifts = offsets - edges[:-1] * self._row_bytes
        firsts = np.flatnonzero(np.diff(shifts, prepend=shifts[0] - 1))
        return offsets[firsts], np.diff(edges[firsts], append=edges[-1]) * self._row_bytes

    write_counting = Array.write_counting

    def write(self, box: Box, values: Values) -> None:
        """A chunk that may be blank, or that the array ends in, takes the usual way."""
        values, length, first = dense(values), self.chunk[0], box.start[0]
        data, size = raw_bytes(values), values.itemsize
        count, nbytes = len(values) // length, length * self._row_bytes
        whole = data[: count * nbytes].reshape(count, nbytes)
        ends = whole[:, :size], whole[:, -size:]
        is_direct = np.logical_or(*((end != raw_bytes(self.blank)).any(axis=1) for end in ends))
        put, others = self.dataset.id.write_direct_chunk, box.start[1:]
        with translated("cannot write a chunk"), self.chunks.output.deferring(data):
            for number in np.flatnonzero(is_direct).tolist():
                put((first + number * length, *others), whole[number])
        for number in [*np.flatnonzero(~is_direct).tolist(), count]:
            start = number * length
            if len(rows := values[start : start + length]):
                super().write(box.with_range(0, first + start, first + start + len(rows)), rows)
