"""The datasets whose values only HDF5 can code: those with rare filters or types, for example."""

import os
from collections.abc import Callable
from math import prod

import h5py
import numpy as np
from h5py import h5d, h5f, h5i, h5t

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.chunked import ChunkedArray, Chunks, CodedArray
from arraysplit_cli.formats.codecs import Pipeline
from arraysplit_cli.formats.flat import SerialArray
from arraysplit_cli.formats.hdf5 import filters, types
from arraysplit_cli.formats.hdf5.chunks import RawChunks
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.library import H5, LOCK, decoded, translated
from arraysplit_cli.formats.hdf5.tree import (
    Tree,
    has_references,
    paths_to_references,
    references_to_paths,
)
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.elements import (
    copy_elements,
    dense,
    is_string,
    map_elements,
    marks,
    opaque,
    string_bytes,
)
from arraysplit_cli.model.layout import Layout, Values
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import locate

_LEAST_CHUNK = 16
"""With fewer elements in a chunk, finding their lengths would take longer than copying them."""


class LibraryArray(Array):
    """An array that h5py decodes and encodes, one call at a time."""

    def __init__(self, dataset: Dataset, chunks: RawChunks, tree: Callable[[], Tree]) -> None:
        """`tree` gives the links of the file, which only references need."""
        self.dataset, self.chunks, self.where, self._tree = dataset, chunks, chunks.where, tree
        self.shape, self.layout, self.chunk = dataset.shape, dataset.layout, chunks.chunk
        self.missing = [f.id for f in dataset.filters if not filters.is_available(f.id)]

    def read(self, box: Box, out: Values) -> None:
        self._check_filters()
        # The buffer starts as zeros, because HDF5 may leave the place of an absent chunk untouched.
        values = np.zeros(box.shape, self.layout.dtype)
        with LOCK, translated(f"cannot read {box.start} to {box.stop} of {self.where}"):
            for index in box.cells(self.chunk) if self.chunk else ():
                self.chunks.locate(index)
            self.dataset.id.read(
                *self.dataset.spaces(box), opaque(values), self._memory_type(False)
            )
            if has_references(values.dtype):
                values = references_to_paths(values, self._tree(), self.dataset.id)
        copy_elements(out, values)

    def lengths(self, box: Box) -> Values | None:
        with translated(f"cannot read {self.where}"):
            return _stored_lengths(self.dataset, self.chunks, box)

    def write(self, box: Box, values: Values) -> None:
        self._check_filters()
        self._check_precision(values)
        dtype, name = self.layout.dtype, decoded(h5i.get_name(self.dataset.id))
        with LOCK, translated(f"cannot write {name}"):
            if is_string(dtype) and str in set(map(type, values.flat)):
                values = map_elements(string_bytes, values)
            elif has_references(dtype):
                values = paths_to_references(values, h5py.Dataset(self.dataset.id).file, name)
            values = opaque(dense(values))
            self.dataset.id.write(*self.dataset.spaces(box), values, self._memory_type(True))
        self.chunks.output.check()

    def _memory_type(self, writing: bool) -> H5:
        return types.memory_type(self.dataset.type, self.dataset.id.dtype, writing)

    def _check_filters(self) -> None:
        if self.missing:
            raise Refusal(
                f"{self.where} needs HDF5 filter {self.missing[0]}, which is not installed. Point "
                "HDF5_PLUGIN_PATH at it. Only a split into HDF5 with --align can do without it."
            )

    def _check_precision(self, values: Values) -> None:
        """Refuse integers that do not fit the stored precision, which HDF5 would silently clip."""
        file_type = self.dataset.type
        if file_type.get_class() == h5t.INTEGER and not self.dataset.is_plain:
            bits = file_type.get_precision() - (file_type.get_sign() != h5t.SGN_NONE)
            if not -(2**bits) <= int(values.min()) <= int(values.max()) < 2**bits:
                raise Refusal(f"a value does not fit a {file_type.get_precision()}-bit integer.")


class ChunkedLibraryArray(LibraryArray, ChunkedArray):
    """Such an array whose chunks can also move undecoded."""

    chunks: RawChunks


def _stored_lengths(dataset: Dataset, chunks: Chunks, box: Box) -> Values | None:
    """Return the bytes of each element in `box`, or None if only reading the values would tell.

    A dataset stores the length of each variable-length element beside its address.
    """
    item = np.dtype("u1" if is_string(dataset.dtype) else marks(dataset.dtype).get("vlen", "O"))
    if item.hasobject:
        return None
    with LOCK:
        address_bytes = h5i.get_file_id(dataset.id).get_create_plist().get_sizes()[0]
        is_contiguous = dataset.creation.get_layout() == h5d.CONTIGUOUS
        offset = (
            dataset.id.get_offset() if is_contiguous and dataset.id.get_storage_size() else None
        )
        path = h5f.get_name(dataset.id)
    record = np.dtype([("length", "<u4"), ("address", f"V{address_bytes + 4}")])
    records, chunk = np.empty(box.shape, record), dataset.chunk
    steps = filters.steps_for(dataset.filters, record.itemsize)
    if offset is not None and not dataset.creation.get_external_count():
        with locate(os.fsdecode(path)).open() as file:
            SerialArray(file, offset, dataset.shape, Layout(record)).read(box, records)
    elif chunk and prod(chunk) >= _LEAST_CHUNK and steps is not None:
        layout, codec = Layout(record, chunk=chunk), Pipeline(record, chunk, steps)
        blank = np.zeros((), record)
        CodedArray(dataset.shape, layout, chunks, codec, blank, False).read(box, records)
    else:
        return None
    return np.asarray(records["length"].astype("i8") * item.itemsize)
