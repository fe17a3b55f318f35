"""An open HDF5 file, and the reading and writing of its datasets."""

from collections.abc import Mapping

import numpy as np
from h5py import h5d, h5t

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import Access, Store
from arraysplit_cli.formats.chunked import ChunkedArray, CodedArray
from arraysplit_cli.formats.codecs import Pipeline
from arraysplit_cli.formats.flat import FlatArray, flat_bytes
from arraysplit_cli.formats.hdf5 import filters, types
from arraysplit_cli.formats.hdf5.chunks import RawChunks
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.external import has_other_files, value_files
from arraysplit_cli.formats.hdf5.lengths import stored_lengths
from arraysplit_cli.formats.hdf5.library import (
    H5,
    LOCK,
    OPEN_FILE_BYTES,
    cached_under_lock,
    dataset_access,
    encoded,
    open_file,
    open_object,
    open_stream,
    translated,
)
from arraysplit_cli.formats.hdf5.tree import (
    Tree,
    has_references,
    paths_to_references,
    references_to_paths,
)
from arraysplit_cli.formats.hdf5.unfiltered import UnfilteredRows, has_unfiltered_rows
from arraysplit_cli.formats.hdf5.writing import OutputStream
from arraysplit_cli.formats.quick_encoders import quickened
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.elements import (
    copy_elements,
    dense,
    from_bytes,
    is_string,
    map_elements,
    opaque,
    string_bytes,
)
from arraysplit_cli.model.layout import Layout, Values
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import File, locate

_SMALL_BYTES = 2**18


class Hdf5Store(Store):
    def __init__(
        self, path: str, access: Access, offsets: Mapping[str, int] = {}, exact_levels: bool = False
    ) -> None:
        """The `offsets` of flat datasets spare the library's slow calls, where they are known."""
        self.path, self.access, self._offsets = path, access, offsets
        self.exact_levels = exact_levels
        self._raw = locate(path).open("read" if access is Access.READ else "update")
        self._file: H5 = None
        self._finder = None
        if self._raw.is_remote:
            from arraysplit_cli.formats.hdf5.remote import ChunkFinder

            self._finder = ChunkFinder(self._raw)
        self.output = OutputStream(self._raw) if access is Access.SOLE_WRITE else None
        self._in_use = access is Access.SOLE_WRITE
        self._has_opened_array = False
        self._last: Dataset | None = None

    @property
    def file(self) -> H5:
        if self._file is None:
            if stream := self.output or self._finder:
                self._file = open_stream(stream, write=stream is self.output)
            else:
                self._file = open_file(self.path, lock=self.access is Access.READ)
        return self._file

    @cached_under_lock
    def tree(self) -> Tree:
        return Tree(self.file)

    @property
    def footprint(self) -> int:
        return super().footprint if self._file is None else OPEN_FILE_BYTES

    def close(self) -> None:
        with self._raw:
            self._close_library()
            if self.output:
                self.output.flush()
                self.output.check()

    def _close_library(self) -> None:
        if self._file is not None:
            with translated(f"cannot close {self.path}"):
                self._file.close()
            self._file = self._last = None

    def array_as(self, name: str, shape: Shape, layout: Layout) -> Array:
        if (offset := self._offsets.get(name)) is None:
            return self.array(name)
        return FlatArray(self._raw, offset, shape, layout)

    def array(self, name: str) -> Array:
        with LOCK, translated(f"cannot open {self.path}"):
            dataset = self._dataset(name)
            if not dataset.is_flat:
                self._in_use = True
                return open_array(dataset, f"/{name} in {self.path}", self)
            array = FlatArray(self._raw, dataset.id.get_offset(), dataset.shape, dataset.layout)
        # A flat array does not need HDF5, and closing the file there lets far more files stay open.
        # A file of many small arrays stays open, since the next one is soon asked for.
        is_one_of_many = (
            self._has_opened_array and flat_bytes(array.shape, array.layout) <= _SMALL_BYTES
        )
        self._has_opened_array = True
        if not self._in_use and not is_one_of_many:
            self._close_library()
        return array

    def chunks_of(self, dataset: Dataset, where: str) -> RawChunks:
        if self._finder:
            return self._finder.chunks_of(dataset, where)
        return RawChunks(dataset, where, self.output)

    def file_of_chunks(self, dataset: Dataset) -> File | None:
        """Return the file in which a dataset's chunks can be read at their listed addresses."""
        # Whether those count from the end of a user block depends on the version of HDF5.
        if self.access is not Access.READ or dataset.is_linked or self.file.userblock_size:
            return None
        return self._raw

    def _dataset(self, name: str) -> Dataset:
        identifier = open_object(self.file.id, name, h5d.open)
        is_linked = identifier.fileno != self.file.id.fileno
        dataset = self._last = Dataset(identifier, self._last, is_linked)
        if dataset.chunk or not has_other_files(dataset.creation):
            return dataset
        try:  # A worker of a cluster may have another working folder or environment.
            access = dataset_access(value_files(dataset.id).prefix)
        except Refusal as refusal:
            raise Refusal(f"{self.path}: {name} {refusal}") from refusal
        dataset.id.close()
        return Dataset(h5d.open(self.file.id, encoded(f"/{name}"), access))


def open_array(dataset: Dataset, where: str, store: Hdf5Store) -> Array:
    layout = dataset.layout
    if dataset.chunk and layout.encoding and dataset.steps is not None:
        chunks = store.chunks_of(dataset, where)
        if has_unfiltered_rows(dataset) and not chunks.is_remote:
            return UnfilteredRows(dataset, chunks, store.file_of_chunks(dataset))
        steps = dataset.steps if store.exact_levels else list(map(quickened, dataset.steps))
        codec = Pipeline(dataset.dtype, dataset.chunk, steps)
        blank = from_bytes(dataset.blank, dataset.dtype, ())
        return CodedArray(dataset.shape, layout, chunks, codec, blank, dataset.is_filled)
    array = LibraryArray(dataset, where, store)
    return array if layout.encoding is None else _ChunkedLibraryArray(array)


class LibraryArray(Array):
    """An array that h5py decodes and encodes, one call at a time."""

    def __init__(self, dataset: Dataset, where: str, store: Hdf5Store) -> None:
        self.dataset, self.where, self.store = dataset, where, store
        self.shape, self.layout = dataset.shape, dataset.layout
        self.chunks = store.chunks_of(dataset, where)
        self.missing = [f.id for f in dataset.filters if not filters.is_available(f.id)]

    def read(self, box: Box, out: Values) -> None:
        self._check_filters()
        # The buffer starts as zeros, because HDF5 may leave the place of an absent chunk untouched.
        values = np.zeros(box.shape, self.layout.dtype)
        with LOCK, translated(f"cannot read {box.start} to {box.stop} of {self.where}"):
            for index in box.cells(self.chunks.chunk) if self.dataset.chunk else ():
                self.chunks.locate(index)
            self.dataset.id.read(
                *self.dataset.spaces(box), opaque(values), self._memory_type(False)
            )
            if has_references(values.dtype):
                values = references_to_paths(values, self.store.tree, self.dataset.id)
        copy_elements(out, values)

    def lengths(self, box: Box) -> Values | None:
        with translated(f"cannot read {self.where}"):
            return stored_lengths(self.dataset, self.chunks, box)

    def write(self, box: Box, values: Values) -> None:
        self._check_filters()
        self._check_precision(values)
        dtype, name = self.layout.dtype, self.where.partition(" in ")[0]
        with LOCK, translated(f"cannot write {name}"):
            if is_string(dtype) and str in set(map(type, values.flat)):
                values = map_elements(string_bytes, values)
            elif has_references(dtype):
                values = paths_to_references(values, self.store.file, name)
            values = opaque(dense(values))
            self.dataset.id.write(*self.dataset.spaces(box), values, self._memory_type(True))
        assert self.store.output is not None
        self.store.output.check()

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


class _ChunkedLibraryArray(ChunkedArray):
    """An array that h5py decodes, and whose chunks can also move undecoded."""

    def __init__(self, array: LibraryArray) -> None:
        super().__init__(array.shape, array.layout, array.chunks)
        self.array = array

    def read(self, box: Box, out: Values) -> None:
        self.array.read(box, out)

    def write(self, box: Box, values: Values) -> None:
        self.array.write(box, values)
