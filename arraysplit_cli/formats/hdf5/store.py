"""An open HDF5 file."""

from h5py import h5d

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import Access, Array, Store
from arraysplit_cli.formats.flat import FlatArray, flat_bytes
from arraysplit_cli.formats.hdf5.arrays import open_array
from arraysplit_cli.formats.hdf5.borrowed import has_other_files, value_files
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.library import (
    H5,
    LOCK,
    METADATA_CACHE_BYTES,
    cached_under_lock,
    dataset_access,
    encoded,
    open_file,
    open_object,
    translated,
)
from arraysplit_cli.formats.hdf5.tree import Tree
from arraysplit_cli.storage import locate

_SMALL_BYTES = 2**18


class Hdf5Store(Store):
    def __init__(self, path: str, access: Access) -> None:
        self.path, self.access = path, access
        self._raw = locate(path).open("read" if access is Access.READ else "update")
        self._file: H5 = None
        self._in_use = access is Access.SOLE_WRITE
        self._reserved = self._has_served = False
        self._last: Dataset | None = None

    @property
    def file(self) -> H5:
        if self._file is None:
            write, lock = self.access is Access.SOLE_WRITE, self.access is Access.READ
            self._file = open_file(self.path, write, lock)
        return self._file

    @cached_under_lock
    def tree(self) -> Tree:
        return Tree(self.file)

    @property
    def footprint(self) -> int:
        return super().footprint if self._file is None else METADATA_CACHE_BYTES

    def reserve(self, nbytes: int) -> None:
        """The library crashes if the disk fills up while it writes variable-length elements."""
        self._reserved = True
        self._raw.grow(self.file.id.get_filesize() + nbytes + METADATA_CACHE_BYTES, sparse=False)

    def close(self) -> None:
        with self._raw:
            used = None
            if self._reserved:
                with translated(f"cannot close {self.path}"):
                    self.file.flush()
                    used = self.file.id.get_filesize()
            self._close_library()
            if used is not None and self._raw.size > used:
                self._raw.resize(used)

    def _close_library(self) -> None:
        if self._file is not None:
            with translated(f"cannot close {self.path}"):
                self._file.close()
            self._file = self._last = None

    def array(self, name: str) -> Array:
        with LOCK, translated(f"cannot open {self.path}"):
            dataset = self._dataset(name)
            if not dataset.is_flat:
                self._in_use = True
                return open_array(dataset, f"/{name} in {self.path}", self)
            array = FlatArray(self._raw, dataset.id.get_offset(), dataset.shape, dataset.layout)
        # A flat array needs the library no more, and closing it lets far more files stay open.
        # But among many small arrays, the next is soon asked for.
        is_one_of_many = self._has_served and flat_bytes(array.shape, array.layout) <= _SMALL_BYTES
        self._has_served = True
        if not self._in_use and not is_one_of_many:
            self._close_library()
        return array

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
