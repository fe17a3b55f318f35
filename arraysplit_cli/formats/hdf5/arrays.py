"""Reading and writing datasets that are not flat."""

from math import prod
from operator import mul
from typing import Protocol

import numpy as np
from h5py import h5s, h5t

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import Array
from arraysplit_cli.formats.chunked import ChunkedArray, CodedArray, EncodedChunk
from arraysplit_cli.formats.codecs import Pipeline
from arraysplit_cli.formats.hdf5 import filters, references, types
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.library import (
    H5,
    LOCK,
    chunk_sizer,
    translated,
)
from arraysplit_cli.formats.hdf5.tree import Tree
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.elements import (
    copy_elements,
    dense,
    from_bytes,
    is_string,
    map_elements,
    object_bytes,
    opaque,
    string_bytes,
)
from arraysplit_cli.model.layout import Values

_FILTER_HEADER_BYTES = 2**16


class Home(Protocol):
    """The file that a dataset lies in."""

    @property
    def file(self) -> H5: ...

    @property
    def tree(self) -> Tree: ...

    def reserve(self, nbytes: int) -> None: ...


def open_array(dataset: Dataset, where: str, home: Home) -> Array:
    layout = dataset.layout
    if dataset.chunk and layout.encoding and dataset.steps is not None:
        codec = Pipeline(dataset.dtype, dataset.chunk, dataset.steps)
        blank = from_bytes(dataset.blank, dataset.dtype, ())
        return CodedArray(
            dataset.shape, layout, RawChunks(dataset, where), codec, blank, dataset.is_filled
        )
    array = LibraryArray(dataset, where, home)
    return array if layout.encoding is None else _MovableLibraryArray(array)


class RawChunks:
    """Found by coordinate: the library's listings of chunks are wrong for some files."""

    lock = LOCK

    def __init__(self, dataset: Dataset, where: str) -> None:
        self.id, self.chunk, self.where = dataset.id, dataset.chunk or (), where
        # No filter makes a chunk much larger, and a stored address is at most two pointers long.
        self._most = 3 * prod(self.chunk) * dataset.type.get_size() + _FILTER_HEADER_BYTES
        self._has_index: bool | None = None
        self._size_at = chunk_sizer(dataset.id)
        self._least = 5 if dataset.filters and dataset.filters[-1].id == filters.FLETCHER32 else 1

    def name(self, index: Shape) -> str:
        return f"the chunk at {self._origin(index)} of {self.where}"

    def _origin(self, index: Shape) -> Shape:
        return tuple(map(mul, index, self.chunk))

    def locate(self, index: Shape) -> Shape | None:
        """Return a chunk's origin, or None if it is known to be absent. Takes `LOCK` for granted.

        An impossible stored size is refused, since HDF5 would allocate and decode by it.
        """
        if self._has_index is None:
            self._has_index = bool(self.id.get_num_chunks())
        if not self._has_index:  # HDF5 would report a junk size for every chunk.
            return None
        size = self._size_at(origin := self._origin(index))
        if size is not None and not self._least <= size <= self._most:
            raise Refusal(f"{self.name(index)} is corrupt: it is said to take {size:,} bytes.")
        return origin

    def get(self, index: Shape) -> EncodedChunk | None:
        try:
            with LOCK:
                if (origin := self.locate(index)) is None:
                    return None
                skipped, data = self.id.read_direct_chunk(origin)
        except Exception as error:
            if "not allocated" in str(error):
                return None
            with translated(f"cannot read {self.name(index)}"):
                raise
        return EncodedChunk(data, skipped)

    def put(self, index: Shape, stored: EncodedChunk | None) -> None:
        try:
            if stored is not None:
                with LOCK:
                    self.id.write_direct_chunk(self._origin(index), stored.data, stored.skipped)
        except Exception:
            with translated("cannot write a chunk"):
                raise


class LibraryArray(Array):
    """Whatever h5py can read and write, one call at a time."""

    def __init__(self, dataset: Dataset, where: str, home: Home) -> None:
        self.dataset, self.where, self.home = dataset, where, home
        self.shape, self.layout = dataset.shape, dataset.layout
        self.chunks = RawChunks(dataset, where)
        self.missing = [f.id for f in dataset.filters if not filters.is_available(f.id)]

    def read(self, box: Box, out: Values) -> None:
        self._check_filters()
        # Zeros, because the library may leave the place of an absent chunk untouched.
        values = np.zeros(box.shape, self.layout.dtype)
        with LOCK, translated(f"cannot read {box.start} to {box.stop} of {self.where}"):
            for index in box.cells(self.chunks.chunk) if self.dataset.chunk else ():
                self.chunks.locate(index)
            self.dataset.id.read(*self._spaces(box), opaque(values), self._memory_type(False))
            if references.has_references(values.dtype):
                values = references.to_paths(values, self.home.tree, self.dataset.id)
        copy_elements(out, values)

    def write(self, box: Box, values: Values) -> None:
        self._check_filters()
        self._check_precision(values)
        dtype, name = self.layout.dtype, self.where.partition(" in ")[0]
        with LOCK, translated(f"cannot write {name}"):
            if is_string(dtype) and str in set(map(type, values.flat)):
                values = map_elements(string_bytes, values)
            elif references.has_references(dtype):
                values = references.from_paths(values, self.home.file, name)
            if dtype.hasobject:
                self.home.reserve(2 * (values.nbytes + object_bytes(values)))
            values = opaque(dense(values))
            self.dataset.id.write(*self._spaces(box), values, self._memory_type(True))

    def _memory_type(self, writing: bool) -> H5:
        return types.memory_type(self.dataset.type, self.dataset.id.dtype, writing)

    def _spaces(self, box: Box) -> tuple[H5, H5]:
        if not self.shape:
            return h5s.ALL, h5s.ALL
        space = self.dataset.id.get_space()
        space.select_hyperslab(box.start, box.shape)
        return h5s.create_simple(box.shape), space

    def _check_filters(self) -> None:
        if self.missing:
            raise Refusal(
                f"{self.where} needs HDF5 filter {self.missing[0]}, which is not installed. Point "
                "HDF5_PLUGIN_PATH at it, or use --align, which moves chunks without decoding them."
            )

    def _check_precision(self, values: Values) -> None:
        """The library would clip without a word."""
        stored = self.dataset.type
        if stored.get_class() == h5t.INTEGER and not self.dataset.is_plain:
            bits = stored.get_precision() - (stored.get_sign() != h5t.SGN_NONE)
            if not -(2**bits) <= int(values.min()) <= int(values.max()) < 2**bits:
                raise Refusal(f"a value does not fit a {stored.get_precision()}-bit integer.")


class _MovableLibraryArray(ChunkedArray):
    def __init__(self, array: LibraryArray) -> None:
        super().__init__(array.shape, array.layout, array.chunks)
        self.array = array

    def read(self, box: Box, out: Values) -> None:
        self.array.read(box, out)

    def write(self, box: Box, values: Values) -> None:
        self.array.write(box, values)
