"""An open HDF5 file, which chooses the quickest way to the values of each dataset."""

from collections.abc import Mapping

from h5py import h5d

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import Access, Store
from arraysplit_cli.formats.chunked import CodedArray
from arraysplit_cli.formats.codecs import Pipeline
from arraysplit_cli.formats.flat import FlatArray, flat_bytes
from arraysplit_cli.formats.hdf5.chunks import RawChunks
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.external import has_other_files, value_files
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
from arraysplit_cli.formats.hdf5.library_array import ChunkedLibraryArray, LibraryArray
from arraysplit_cli.formats.hdf5.remote import ChunkFinder, RemoteChunks
from arraysplit_cli.formats.hdf5.tree import Tree
from arraysplit_cli.formats.hdf5.unfiltered import UnfilteredRows, has_unfiltered_rows
from arraysplit_cli.formats.hdf5.writing import OutputStream
from arraysplit_cli.formats.quick_encoders import quickened
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.elements import from_bytes
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import locate

_SMALL_BYTES = 2**18


class Hdf5Store(Store):
    def __init__(
        self, path: str, access: Access, offsets: Mapping[str, int] = {}, exact_levels: bool = False
    ) -> None:
        """The `offsets` of flat datasets spare the library's slow calls, where they are known."""
        self.path, self.access = path, access
        self._offsets, self._exact_levels = offsets, exact_levels
        self._raw = locate(path).open("read" if access is Access.READ else "update")
        self._file: H5 = None
        self._finder = ChunkFinder(self._raw) if self._raw.is_remote else None
        self._output = OutputStream(self._raw) if access is Access.SOLE_WRITE else None
        self._in_use = access is Access.SOLE_WRITE
        self._has_opened_array = False
        self._last: Dataset | None = None

    @property
    def file(self) -> H5:
        if self._file is None:
            if stream := self._output or self._finder:
                self._file = open_stream(stream, write=stream is self._output)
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
            if self._output:
                self._output.flush()
                self._output.check()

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
                return self._through_library(dataset, f"/{name} in {self.path}")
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

    def _through_library(self, dataset: Dataset, where: str) -> Array:
        """Open an array that is not flat, so that HDF5 must at least find its chunks."""
        layout, finder = dataset.layout, self._finder
        chunks = (
            RemoteChunks(dataset, where, finder)
            if finder
            else RawChunks(dataset, where, self._output)
        )
        if layout.encoding is None or dataset.steps is None:
            kind = LibraryArray if layout.encoding is None else ChunkedLibraryArray
            return kind(dataset, chunks, lambda: self.tree)
        if has_unfiltered_rows(dataset) and not finder:
            # Whether addresses count from the end of a user block depends on the version of HDF5.
            is_direct = self.access is Access.READ and not self.file.userblock_size
            file = self._raw if is_direct and not dataset.is_linked else None
            return UnfilteredRows(dataset, chunks, file)
        steps = dataset.steps if self._exact_levels else list(map(quickened, dataset.steps))
        codec = Pipeline(dataset.dtype, chunks.chunk, steps)
        blank = from_bytes(dataset.blank, dataset.dtype, ())
        return CodedArray(dataset.shape, layout, chunks, codec, blank, dataset.is_filled)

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
