"""How a new dataset will be stored. Only the library knows what its filters make of a type, so
each kind of dataset is first created in memory."""

from dataclasses import replace

import numpy as np
from h5py import h5d

from arraysplit_cli.formats.hdf5 import builder, filters, types
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.library import H5, translated
from arraysplit_cli.formats.hdf5.tree import Kind, Tree
from arraysplit_cli.model.contents import Compression, Storage, Variable
from arraysplit_cli.model.layout import Layout

_MAX_COMPACT_BYTES = 60_000


class Trials:
    def __init__(self, template: Tree | None, scratch: H5) -> None:
        self.template, self.scratch = template, scratch
        self._results: dict[object, tuple[Layout, Storage]] = {}

    def adapted(self, variable: Variable) -> Variable:
        variable = _as_asked(variable)
        like = builder.counterpart(self.template, variable.name, Kind.DATASET)
        with translated(f"HDF5 cannot store {variable.name}, of type {str(variable.dtype)[:80]}"):
            type = builder.stored_type(variable, like).copy()
            settings = repr([variable.native.get(key) for key in builder.STORAGE_KEYS])
            kind = (type.encode(), variable.role, variable.storage, variable.fill, settings)
            if kind not in self._results:
                self._results[kind] = self._tried(variable, type)
        layout, storage = self._results[kind]
        return replace(variable, layout=layout, storage=storage)

    def _tried(self, variable: Variable, type: H5) -> tuple[Layout, Storage]:
        name, shape = str(len(self._results)), variable.shape
        dataset = Dataset(builder.create_dataset(self.scratch, name, variable, shape, type))
        layout = dataset.layout
        # This one has no space set aside, as the real one will.
        if variable.has_values and dataset.kind == h5d.CONTIGUOUS and dataset.is_plain:
            layout = layout._replace(flat=True, serial="opened")
        return layout, dataset.storage._replace(limits=variable.storage.limits)


def _as_asked(variable: Variable) -> Variable:
    """With the type, filters and fill value to ask the library for."""
    dtype = types.stored_dtype(variable.dtype)
    native = dict(variable.native_to("hdf5"), format="hdf5")
    native["filters"] = _filters(variable) if variable.storage.chunks else []
    native["compact"] = native.get("compact") and variable.nbytes <= _MAX_COMPACT_BYTES
    if native.get("fill_time") == h5d.FILL_TIME_NEVER and variable.layout.chunk is None:
        del native["fill_time"]  # It was only a way to skip filling a contiguous dataset.
    fill = variable.fill if dtype == variable.dtype and dtype.kind not in "Mm" else None
    if variable.native.get("invented"):
        # netCDF fills appended records with the dataset's fill value, and masks the attribute's.
        marked = variable.attributes.get("_FillValue")
        is_element = isinstance(marked, np.ndarray) and (marked.dtype, marked.size) == (dtype, 1)
        fill = np.asarray(marked).tobytes() if is_element else fill if any(fill or b"") else None
    return replace(variable, layout=Layout(dtype), native=native, fill=fill)


def _filters(variable: Variable) -> list[filters.Filter]:
    storage, earlier = variable.storage, filters.recorded(variable)
    # A filter may be set up for one type alone, and corrupt another.
    same_type = variable.native.get("filtered") == variable.dtype.str
    if not same_type or filters.compression_of(earlier) != storage.compression:
        varies = types.stored_dtype(variable.dtype).hasobject
        return filters.filters_for(
            _for_addresses(storage.compression) if varies else storage.compression
        )
    same_chunks = storage.chunks == variable.layout.chunk
    kept = [
        f for f in earlier if not f.is_lossy or (storage.lossy and same_chunks and f.can_be_set)
    ]
    if kept != earlier and filters.compression_of(kept).name == "none":
        return filters.filters_for(storage.compression._replace(name="gzip", shuffle=True))
    return kept


def _for_addresses(compression: Compression) -> Compression:
    """Chunks of variable-length elements hold only addresses. The library does not set filters up
    for them, so it refuses a checksum, and some plugins crash."""
    if compression.name in ("none", "gzip", "lzf"):
        return Compression(compression.name, compression.level)
    return Compression("gzip")
