"""Chunks that have no filters and hold whole rows. HDF5 moves many of them in one call."""

from itertools import groupby
from math import prod

import numpy as np

from arraysplit_cli.formats.chunked import CodedArray
from arraysplit_cli.formats.codecs import Pipeline
from arraysplit_cli.formats.hdf5.chunks import RawChunks
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.library import LOCK, cached_under_lock, translated
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.elements import dense, from_bytes, is_dense, opaque, raw_bytes
from arraysplit_cli.model.layout import Values


def has_unfiltered_rows(dataset: Dataset) -> bool:
    return not dataset.filters and (dataset.chunk or ())[1:] == dataset.shape[1:]


class UnfilteredRows(CodedArray):
    """HDF5 has no chunk cache here, so whole rows pass straight between the file and a slab."""

    def __init__(self, dataset: Dataset, chunks: RawChunks) -> None:
        codec = Pipeline(dataset.dtype, chunks.chunk, [])
        blank = from_bytes(dataset.blank, dataset.dtype, ())
        super().__init__(dataset.shape, dataset.layout, chunks, codec, blank, dataset.is_filled)
        self.dataset, self.where = dataset, chunks.where

    @cached_under_lock
    def _has_all_chunks(self) -> bool:
        """HDF5 may leave the place of an absent chunk untouched."""
        return bool(self.dataset.id.get_num_chunks() == -(-self.shape[0] // self.chunk[0]))

    def read(self, box: Box, out: Values) -> None:
        with translated(f"cannot read {box.start} to {box.stop} of {self.where}"):
            if box.shape[1:] == self.shape[1:] and is_dense(out, "C") and self._has_all_chunks:
                with LOCK:
                    self.dataset.id.read(*self.dataset.spaces(box), opaque(out), self.dataset.type)
                return
        super().read(box, out)

    def write(self, box: Box, values: Values) -> None:
        """A chunk that may be blank, or that the array ends in, takes the usual way."""
        values, length, first = dense(values), self.chunk[0], box.start[0]
        count, size = len(values) // length, values.itemsize
        whole = raw_bytes(values[: count * length]).reshape(count, prod(self.chunk) * size)
        ends = whole[:, :size], whole[:, -size:]
        is_direct = np.logical_or(*((end != raw_bytes(self.blank)).any(axis=1) for end in ends))
        start = 0
        for direct, run in groupby([*is_direct.tolist(), False]):
            stop = min(start + length * len(list(run)), len(values))
            part, rows = box.with_range(0, first + start, first + stop), values[start:stop]
            if direct:
                with LOCK, translated("cannot write a chunk"):
                    self.dataset.id.write(
                        *self.dataset.spaces(part), opaque(rows), self.dataset.type
                    )
            elif start < stop:
                super().write(part, rows)
            start = stop
