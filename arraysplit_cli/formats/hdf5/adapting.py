"""Fitting what outputs should hold to HDF5, and predicting how their datasets will be stored."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from h5py import h5d

from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.formats.conversion import (
    groups_above,
    name_losses,
    named,
    out_of_netcdf3,
    with_netcdf_type,
)
from arraysplit_cli.formats.hdf5 import builder, creation, filters, scales, types
from arraysplit_cli.formats.hdf5.attributes import storable
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.library import H5, memory_file, translated
from arraysplit_cli.formats.hdf5.tree import LinkType, Tree
from arraysplit_cli.model.contents import (
    Attributes,
    Compression,
    Contents,
    LeaveOut,
    Storage,
    Variable,
)
from arraysplit_cli.model.layout import Layout

_STORAGE_KEYS = ("filters", "compact", "fill_time")
"""`builder.create_dataset` reads these entries of `Variable.native`."""
_MAX_COMPACT_BYTES = 60_000


def adapt(wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
    template, native = (wanted.template, wanted.native) if wanted.format == "hdf5" else (None, {})
    variables = [named(variable) for variable in out_of_netcdf3(wanted).variables]
    has_netcdf_name = suffix.lower().startswith(".nc")
    netcdf = has_netcdf_name or any(v.native.get("netcdf") for v in variables)
    if netcdf:
        variables = list(map(_for_netcdf, variables))
    order = wanted.native["dimensions"] if wanted.format == "netcdf3" else None
    variables = scales.with_scales(variables, netcdf, order)
    if has_netcdf_name:
        _check_netcdf_filters(variables)

    def stored(plain: Attributes, keys: Collection[str], dtype: Any, owner: str) -> Attributes:
        """The template lends all attributes but those that were rewritten."""
        own = {key: plain[key] for key in plain if template is None or key in keys}
        return {**(plain if template else {}), **storable(own, dtype, netcdf, owner, leave_out)}

    groups = {
        path: stored(plain, wanted.rewritten.get(path, ()), None, f"the group /{path}")
        for path, plain in (groups_above(variables) | dict(wanted.groups)).items()
    }
    variables = [
        replace(v, attributes=stored(v.attributes, v.rewritten, v.dtype, v.name)) for v in variables
    ]
    if template is None:
        name_losses(replace(wanted, variables=()), "hdf5", leave_out)
    with creation.open_template(template, native) as tree, memory_file() as scratch:
        adapted = tuple(map(_StoragePredictor(tree, scratch).adapted, variables))
    return Contents(
        "hdf5", adapted, groups, template=template, native=native, rewritten=wanted.rewritten
    )


def _for_netcdf(variable: Variable) -> Variable:
    """Return the array in a type that netCDF's readers show as it is, or refuse."""
    if variable.native.get("netcdf") and not variable.is_retyped:
        return variable  # A netCDF file holds it already.
    if variable.dtype.str.endswith("f2"):
        raise Refusal(
            f"{variable.name} would be float16, on which netCDF's readers crash. Cast it to "
            "float32, or use --format zarr."
        )
    variable = with_netcdf_type(variable)
    if variable.has_values and not types.is_netcdf(variable.dtype):
        raise Refusal(
            f"netCDF has no type for {variable.name}, which holds {str(variable.dtype)[:80]}. "
            "Use --format zarr, or leave it out with --exclude."
        )
    return variable


def _check_netcdf_filters(variables: Sequence[Variable]) -> None:
    for variable in variables:
        name = variable.storage.compression.name
        is_new = filters.compression_of(filters.recorded(variable)).name != name
        if name in ("lzf", "lz4") and variable.storage.chunks and is_new:
            raise UsageError(
                f"netCDF's own library cannot read {name}. Use --compression gzip, or end the "
                "name in .h5."
            )


class _StoragePredictor:
    """Only HDF5 knows what its filters make of a type, so this creates a dataset in memory for each
    combination of type and settings."""

    def __init__(self, template: Tree | None, scratch: H5) -> None:
        self.template, self.scratch = template, scratch
        self._results: dict[object, tuple[Layout, Storage]] = {}

    def adapted(self, variable: Variable) -> Variable:
        variable = _with_settings(variable)
        original = builder.counterpart(self.template, variable.name, LinkType.DATASET)
        with translated(f"HDF5 cannot store {variable.name}, of type {str(variable.dtype)[:80]}"):
            type = builder.stored_type(variable, original).copy()
            settings = repr([variable.native.get(name) for name in _STORAGE_KEYS])
            key = (type.encode(), variable.role, variable.storage, variable.fill, settings)
            if key not in self._results:
                self._results[key] = self._create_in_memory(variable, type)
        layout, storage = self._results[key]
        return replace(variable, layout=layout, storage=storage)

    def _create_in_memory(self, variable: Variable, type: H5) -> tuple[Layout, Storage]:
        name, shape = str(len(self._results)), variable.shape
        dataset = Dataset(builder.create_dataset(self.scratch, name, variable, shape, type))
        layout = dataset.layout
        # The real dataset will have its space set aside, which makes it flat.
        if variable.has_values and dataset.layout_class == h5d.CONTIGUOUS and dataset.is_plain:
            layout = layout._replace(flat=True, serial="opened")
        return layout, dataset.storage._replace(limits=variable.storage.limits)


def _with_settings(variable: Variable) -> Variable:
    """Return the variable with the type, filters and fill value to ask HDF5 for."""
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
    """Return a compression for chunks of variable-length elements, which hold only addresses.

    HDF5 does not set filters up for those, so it refuses a checksum, and some plugins crash.
    """
    if compression.name in ("none", "gzip", "lzf"):
        return Compression(compression.name, compression.level)
    return Compression("gzip")
