"""How one dataset is stored."""

import ctypes
from math import prod

import h5py
from h5py import h5d, h5s

from arraysplit_cli.formats.hdf5 import filters, types
from arraysplit_cli.formats.hdf5.library import H5, cached_under_lock, call
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.contents import UNLIMITED, Storage
from arraysplit_cli.model.elements import is_string, string_bytes
from arraysplit_cli.model.layout import DType, Layout


class Dataset:
    dtype: DType
    is_plain: bool

    def __init__(
        self, identifier: H5, previous: "Dataset | None" = None, is_linked: bool = False
    ) -> None:
        """If the `previous` dataset is stored in the same way, its facts are reused for speed."""
        type, creation = identifier.get_type(), identifier.get_create_plist()
        # The library's comparison overlooks the order of fields, and the character set of
        # variable-length text.
        if previous and (previous.dtype.kind in "OV" or type != previous.type):
            previous = None
        if previous and previous._has_storage(creation):
            vars(self).update(vars(previous))
        else:
            self.dtype, self.is_plain = (
                (previous.dtype, previous.is_plain) if previous else _element_of(type)
            )
            self.layout_class: int = creation.get_layout()
            self.chunk: Shape | None = (
                creation.get_chunk() if self.layout_class == h5d.CHUNKED else None
            )
            self.filters = filters.read_filters(creation)
            size = self.dtype.itemsize
            if self.chunk and not self.dtype.hasobject:
                filters.check_filters(self.filters, type.get_size(), prod(self.chunk))
            self.steps = filters.steps_for(self.filters, size) if self.is_plain else None
            """This is None unless the chunks can be decoded and encoded without HDF5."""
        self.id: H5 = identifier
        self.is_linked = is_linked
        """This says whether it lies in another file than the one that it was opened from."""
        self.type: H5 = type
        self.creation: H5 = creation
        self.shape: Shape = identifier.shape or ()

    def _has_storage(self, creation: H5) -> bool:
        """Return whether this dataset is chunked and has these creation properties.

        HDF5's comparison overlooks a chunk's last length, and the option for edge chunks.
        """
        return (
            self.layout.encoding is not None
            and bool(creation.equal(self.creation))
            and creation.get_chunk() == self.chunk
            and not _has_unfiltered_edges(creation)
        )

    @cached_under_lock
    def fill(self) -> bytes | None:
        if self.creation.fill_value_defined() != h5d.FILL_VALUE_USER_DEFINED:
            return None
        if is_string(self.dtype):
            return string_bytes(h5py.Dataset(self.id).fillvalue)
        if self.dtype.hasobject:
            return None
        # h5py's own call fails for array and opaque types.
        element = ctypes.create_string_buffer(self.dtype.itemsize)
        call(
            "H5Pget_fill_value", self.creation, types.memory_type(self.type, self.id.dtype), element
        )
        return element.raw

    @cached_under_lock
    def is_filled(self) -> bool:
        """This says whether absent chunks read as the fill value. If not, h5py shows zeros."""
        return bool(self.creation.get_fill_time() != h5d.FILL_TIME_NEVER)

    @property
    def blank(self) -> bytes:
        return (self.is_filled and self.fill) or bytes(self.dtype.itemsize)

    @cached_under_lock
    def is_flat(self) -> bool:
        # The offset is junk until storage is allocated.
        return (
            self.layout_class == h5d.CONTIGUOUS
            and self.is_plain
            and not self.is_linked
            and not self.creation.get_external_count()
            and self.id.get_storage_size() > 0
        )

    @cached_under_lock
    def layout(self) -> Layout:
        encoding = None
        # The stored form of a variable-length element is an address in its file.
        if self.chunk and not self.dtype.hasobject and not _has_unfiltered_edges(self.creation):
            stored_type = self.dtype if self.is_plain else self.type.copy().encode()
            encoding = ("hdf5", stored_type, tuple(f.identity for f in self.filters), self.blank)
        is_ours = self.is_flat or (encoding and self.steps is not None)
        layout = Layout(self.dtype, "C", self.is_flat, self.chunk, None, encoding)
        return layout._replace(serial="opened" if is_ours else "coded")

    def spaces(self, box: Box) -> tuple[H5, H5]:
        """Return the dataspaces of a box, in memory and in the file."""
        if not self.shape:
            return h5s.ALL, h5s.ALL
        space = self.id.get_space()
        space.select_hyperslab(box.start, box.shape)
        return h5s.create_simple(box.shape), space

    @property
    def storage(self) -> Storage:
        most = self.id.get_space().get_simple_extent_dims(True) or ()
        limits = tuple(
            UNLIMITED if limit == h5s.UNLIMITED else None if limit == n else limit
            for n, limit in zip(self.shape, most, strict=True)
        )
        return Storage(
            chunks=self.chunk,
            compression=filters.compression_of(self.filters),
            limits=limits if any(limits) else None,
            lossy=any(filter.is_lossy for filter in self.filters),
        )


def _element_of(type: H5) -> tuple[DType, bool]:
    types.check_type(type)
    dtype = type.dtype
    return types.element_dtype(dtype), types.is_plain(type, dtype)


def _has_unfiltered_edges(creation: H5) -> bool:
    """Read an option that h5py does not wrap. With it, only HDF5 reads edge chunks right."""
    options = ctypes.c_uint()
    call("H5Pget_chunk_opts", creation, ctypes.byref(options))
    return bool(options.value)
