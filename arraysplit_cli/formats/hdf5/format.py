"""Adapting arrays to HDF5, and creating files of them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from h5py import h5d

from arraysplit_cli.errors import list_text
from arraysplit_cli.formats.base import Access, Format, Store, named, warn_of_losses
from arraysplit_cli.formats.file import File, read_bytes
from arraysplit_cli.formats.hdf5 import builder, filters, types
from arraysplit_cli.formats.hdf5.attributes import storable
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.library import (
    H5,
    LOCK,
    METADATA_CACHE_BYTES,
    create_file,
    memory_file,
    open_file,
    translated,
)
from arraysplit_cli.formats.hdf5.scales import invent_scales, refitted
from arraysplit_cli.formats.hdf5.store import Hdf5Store
from arraysplit_cli.formats.hdf5.tree import Kind, Tree
from arraysplit_cli.plan.box import Shape
from arraysplit_cli.plan.contents import (
    Attributes,
    Compression,
    Contents,
    Variable,
    Warn,
    ancestors,
)
from arraysplit_cli.plan.layout import Layout

_MAX_COMPACT_BYTES = 60_000
_MAX_SKELETONS, _MAX_SKELETON_BYTES = 3, 2**20
_SKELETONS: WeakKeyDictionary[Contents, dict[tuple[Shape, ...], bytearray]] = WeakKeyDictionary()


class Hdf5(Format):
    footprint = METADATA_CACHE_BYTES

    def open(self, path: str, access: Access = Access.READ) -> Store:
        return Hdf5Store(path, access)

    def adapt(self, wanted: Contents, suffix: str, warn: Warn) -> Contents:
        template = wanted.template if wanted.format == "hdf5" else None
        variables = [named(variable) for variable in wanted.variables]
        netcdf = suffix.lower().startswith(".nc") or any(v.native.get("netcdf") for v in variables)
        if any(variable.native_to("hdf5") for variable in variables):
            variables = list(map(refitted, variables))
        else:
            variables = invent_scales(variables, netcdf)
            if netcdf:
                _warn_of_foreign_types(variables, warn)
        groups: dict[str, Attributes] = {
            g: {} for v in variables for g in reversed(ancestors(v.name))
        }
        groups |= wanted.groups
        if template is None:
            groups = {
                g: storable(a, None, netcdf, f"the group /{g}", warn) for g, a in groups.items()
            }
            variables = [
                replace(v, attributes=storable(v.attributes, v.dtype, netcdf, v.name, warn))
                for v in variables
            ]
            warn_of_losses(replace(wanted, variables=()), "hdf5", warn, bare=False)
        with _template(template) as tree, memory_file() as scratch:
            adapted = [_tried_out(v, tree, scratch, str(i)) for i, v in enumerate(variables)]
        native = wanted.native if wanted.format == "hdf5" else {}
        return Contents("hdf5", tuple(adapted), groups, template=template, native=native)

    def create(self, path: str, contents: Contents, shapes: Sequence[Shape], sparse: bool) -> None:
        # Before their values, parts of one shape are the same file, and copying beats building.
        with LOCK:
            skeletons = _SKELETONS.setdefault(contents, {})
            if (skeleton := skeletons.get(key := tuple(shapes))) is None:
                _build(path, contents, shapes)
            with File(path, os.O_RDWR | os.O_CREAT) as raw:
                if skeleton is not None:
                    return raw.write(skeleton, 0)
                raw.grow(raw.size, sparse)
                if raw.size <= _MAX_SKELETON_BYTES and len(skeletons) < _MAX_SKELETONS:
                    skeletons[key] = read_bytes(raw, 0, raw.size)
        return None

    def needs_sole_writer(self, contents: Contents) -> bool:
        return any(array.nbytes and not array.layout.flat for array in contents.arrays)


def _build(path: str, contents: Contents, shapes: Sequence[Shape]) -> None:
    with _template(contents.template) as tree, translated("cannot create an HDF5 file"):
        with create_file(path, builder.file_creation(tree)) as file:
            builder.Builder(file, contents, shapes, tree).build()
        block_bytes = tree.file.userblock_size if tree else 0
    if block_bytes and contents.template:
        with File(path, os.O_WRONLY) as raw, File(contents.template) as original:
            raw.write(read_bytes(original, 0, block_bytes), 0)


@contextmanager
def _template(path: str | None) -> Iterator[Tree | None]:
    if path is None:
        yield None
        return
    with translated(f"cannot read {path}"):
        tree = Tree(open_file(path))
    with tree.file:
        yield tree


def _warn_of_foreign_types(variables: Sequence[Variable], warn: Warn) -> None:
    if foreign := [f"{v.name} ({v.dtype})" for v in variables if not types.is_netcdf(v.dtype)]:
        warn(f"netCDF has no type for {list_text(foreign)}: only HDF5's own readers may show it.")


def _tried_out(variable: Variable, template: Tree | None, scratch: H5, name: str) -> Variable:
    """Create the dataset in memory: only the library knows what its filters make of it."""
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
    variable = replace(variable, layout=Layout(dtype), native=native, fill=fill)
    like = builder.counterpart(template, variable.name, Kind.DATASET)
    with translated(f"HDF5 cannot store {variable.name}, of type {str(dtype)[:80]}"):
        type = builder.stored_type(variable, like).copy()
        dataset = Dataset(builder.create_dataset(scratch, name, variable, variable.shape, type))
        flat = variable.has_values and dataset.kind == h5d.CONTIGUOUS and dataset.is_plain
        storage = replace(dataset.storage, limits=variable.storage.limits)
        return replace(variable, layout=replace(dataset.layout, flat=flat), storage=storage)


def _filters(variable: Variable) -> list[filters.Filter]:
    storage = variable.storage
    listed = variable.native_to("hdf5").get("filters", [])
    earlier = [filters.Filter(id, flags, tuple(values)) for id, flags, values in listed]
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
        return filters.filters_for(replace(storage.compression, name="gzip", shuffle=True))
    return kept


def _for_addresses(compression: Compression) -> Compression:
    """Chunks of variable-length elements hold only addresses. The library does not set filters up
    for them, so it refuses a checksum, and some plugins crash."""
    if compression.name in ("none", "gzip", "lzf"):
        return Compression(compression.name, compression.level)
    return Compression("gzip")
