"""Adapting arrays to HDF5, and creating files of them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from h5py import h5d

from arraysplit_cli.formats.base import Access, Format, Store, named, warn_of_losses
from arraysplit_cli.formats.file import File, read_bytes
from arraysplit_cli.formats.hdf5 import builder, filters, types
from arraysplit_cli.formats.hdf5.attributes import storable
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.library import (
    H5,
    METADATA_CACHE_BYTES,
    create_file,
    memory_file,
    open_file,
    translated,
)
from arraysplit_cli.formats.hdf5.scales import invent_scales
from arraysplit_cli.formats.hdf5.store import Hdf5Store
from arraysplit_cli.formats.hdf5.tree import Kind, Tree
from arraysplit_cli.plan.box import Shape
from arraysplit_cli.plan.contents import Attributes, Contents, Role, Variable, Warn, ancestors
from arraysplit_cli.plan.layout import Layout

_MAX_COMPACT_BYTES = 60_000


class Hdf5(Format):
    footprint = METADATA_CACHE_BYTES

    def open(self, path: str, access: Access = Access.READ) -> Store:
        return Hdf5Store(path, access)

    def adapt(self, wanted: Contents, suffix: str, warn: Warn) -> Contents:
        template = wanted.template if wanted.format == "hdf5" else None
        variables = [named(variable) for variable in wanted.variables]
        if not any(variable.native_to("hdf5") for variable in variables):
            entries = invent_scales(variables, netcdf=suffix.lower().startswith(".nc"))
            variables = list(map(_with_scales, variables, entries))
        groups: dict[str, Attributes] = {
            g: {} for v in variables for g in reversed(ancestors(v.name))
        }
        groups |= wanted.groups
        if template is None:
            groups = {g: storable(a, None, f"the group /{g}", warn) for g, a in groups.items()}
            variables = [
                replace(v, attributes=storable(v.attributes, v.dtype, v.name, warn))
                for v in variables
            ]
            warn_of_losses(replace(wanted, variables=()), "hdf5", warn, bare=False)
        with _template(template) as tree, memory_file() as scratch:
            adapted = [_tried_out(v, tree, scratch, str(i)) for i, v in enumerate(variables)]
        return Contents("hdf5", tuple(adapted), groups, template=template)

    def create(self, path: str, contents: Contents, shapes: Sequence[Shape], sparse: bool) -> None:
        with _template(contents.template) as tree, translated("cannot create an HDF5 file"):
            with create_file(path, builder.file_creation(tree)) as file:
                builder.Builder(file, contents, shapes, tree).build()
            block_bytes = tree.file.userblock_size if tree else 0
        with File(path, os.O_WRONLY) as raw:
            raw.grow(raw.size, sparse)
            if block_bytes and contents.template:
                with File(contents.template) as original:
                    raw.write(read_bytes(original, 0, block_bytes), 0)

    def needs_sole_writer(self, contents: Contents) -> bool:
        return any(array.nbytes and not array.layout.flat for array in contents.arrays)


@contextmanager
def _template(path: str | None) -> Iterator[Tree | None]:
    if path is None:
        yield None
        return
    with translated(f"cannot read {path}"):
        tree = Tree(open_file(path))
    with tree.file:
        yield tree


def _with_scales(variable: Variable, entries: dict[str, Any]) -> Variable:
    native = {"format": "hdf5", "invented": True} | entries
    return replace(
        variable, native=native, axes=None, role=Role.SCALE if "scale" in native else Role.DATA
    )


def _tried_out(variable: Variable, template: Tree | None, scratch: H5, name: str) -> Variable:
    """Create the dataset in memory: only the library knows what its filters make of it."""
    dtype = types.stored_dtype(variable.dtype)
    native = dict(variable.native_to("hdf5"), format="hdf5")
    native["filters"] = _filters(variable) if variable.storage.chunks else []
    native["compact"] = native.get("compact") and variable.nbytes <= _MAX_COMPACT_BYTES
    if native.get("fill_time") == h5d.FILL_TIME_NEVER and variable.layout.chunk is None:
        del native["fill_time"]  # It was only a way to skip filling a contiguous dataset.
    fill = variable.fill if dtype == variable.dtype and dtype.kind not in "Mm" else None
    if variable.native.get("invented") and not any(fill or b""):
        fill = None
    variable = replace(variable, layout=Layout(dtype), native=native, fill=fill)
    like = builder.counterpart(template, variable.name, Kind.DATASET)
    with translated(f"HDF5 cannot store {variable.name}, of type {dtype}"):
        type = builder.stored_type(variable, like).copy()
        dataset = Dataset(builder.create_dataset(scratch, name, variable, variable.shape, type))
        flat = variable.has_values and dataset.kind == h5d.CONTIGUOUS and dataset.is_plain
        storage = replace(dataset.storage, limits=variable.storage.limits)
        return replace(variable, layout=replace(dataset.layout, flat=flat), storage=storage)


def _filters(variable: Variable) -> list[filters.Filter]:
    storage = variable.storage
    listed = variable.native_to("hdf5").get("filters", [])
    earlier = [filters.Filter(id, flags, tuple(values)) for id, flags, values in listed]
    if filters.compression_of(earlier) != storage.compression:
        return filters.filters_for(storage.compression)
    same_chunks = storage.chunks == variable.layout.chunk
    kept = [
        f for f in earlier if not f.is_lossy or (storage.lossy and same_chunks and f.can_be_set)
    ]
    if kept != earlier and filters.compression_of(kept).name == "none":
        return filters.filters_for(replace(storage.compression, name="gzip", shuffle=True))
    return kept
