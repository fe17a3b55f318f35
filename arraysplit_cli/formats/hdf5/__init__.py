"""HDF5, and so netCDF-4 and MATLAB 7.3.

h5py runs one call at a time, so values avoid it where they can: contiguous data is a flat file,
and chunks with common filters are fetched raw and decoded on the calling thread.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from arraysplit_cli.errors import Refusal, UsageError, list_text
from arraysplit_cli.formats.base import Access, Format, Store
from arraysplit_cli.formats.conversion import groups_above, named, out_of_netcdf3, warn_of_losses
from arraysplit_cli.formats.hdf5 import builder, creation, filters, types
from arraysplit_cli.formats.hdf5.attributes import storable
from arraysplit_cli.formats.hdf5.description import describe
from arraysplit_cli.formats.hdf5.library import (
    METADATA_CACHE_BYTES,
    memory_file,
    open_file,
    translated,
)
from arraysplit_cli.formats.hdf5.scales import (
    with_current_axes,
    with_dimension_ids,
    with_new_scales,
)
from arraysplit_cli.formats.hdf5.store import Hdf5Store
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Attributes, Contents, Variable, Warn
from arraysplit_cli.storage import AnyPath, is_url, locate


class Hdf5(Format):
    footprint = METADATA_CACHE_BYTES

    def open(self, path: AnyPath, access: Access = Access.READ) -> Store:
        return Hdf5Store(_name(path), access)

    def describe(self, path: AnyPath) -> Contents:
        path = _name(path)
        with translated(f"cannot read {path}"), open_file(path) as file:
            return describe(path, file)

    def adapt(self, wanted: Contents, suffix: str, warn: Warn) -> Contents:
        template = wanted.template if wanted.format == "hdf5" else None
        variables = [named(variable) for variable in out_of_netcdf3(wanted).variables]
        netcdf = suffix.lower().startswith(".nc") or any(v.native.get("netcdf") for v in variables)
        if any(variable.native_to("hdf5") for variable in variables):
            variables = list(map(with_current_axes, variables))
            _warn_of_foreign_types([v for v in variables if netcdf and v.is_retyped], warn)
        else:
            variables = with_new_scales(variables, netcdf)
            if wanted.format == "netcdf3":
                variables = with_dimension_ids(variables, wanted.native["dimensions"])
            if netcdf:
                _warn_of_foreign_types(variables, warn)
        if suffix.lower().startswith(".nc"):
            _check_netcdf_filters(variables)
        groups = groups_above(variables) | dict(wanted.groups)

        def stored(plain: Attributes, keys: Collection[str], dtype: Any, owner: str) -> Attributes:
            """The template lends all attributes but those that were rewritten."""
            own = {key: plain[key] for key in plain if template is None or key in keys}
            return {**(plain if template else {}), **storable(own, dtype, netcdf, owner, warn)}

        groups = {
            g: stored(a, wanted.rewritten.get(g, ()), None, f"the group /{g}")
            for g, a in groups.items()
        }
        variables = [
            replace(v, attributes=stored(v.attributes, v.rewritten, v.dtype, v.name))
            for v in variables
        ]
        if template is None:
            warn_of_losses(replace(wanted, variables=()), "hdf5", warn)
        native = wanted.native if wanted.format == "hdf5" else {}
        with creation.open_template(template, native) as tree, memory_file() as scratch:
            adapted = list(map(builder.StoragePredictor(tree, scratch).adapted, variables))
        return Contents(
            "hdf5",
            tuple(adapted),
            groups,
            template=template,
            native=native,
            rewritten=wanted.rewritten,
        )

    def create(
        self, path: AnyPath, contents: Contents, shapes: Sequence[Shape], sparse: bool
    ) -> None:
        creation.create(locate(path), contents, tuple(shapes), sparse)

    def open_output(
        self, path: AnyPath, contents: Contents, shapes: Sequence[Shape], access: Access
    ) -> Store:
        return Hdf5Store(_name(path), access, creation.known_offsets(locate(path), contents))

    def needs_sole_writer(self, contents: Contents) -> bool:
        return any(array.nbytes and not array.layout.flat for array in contents.arrays)


FORMAT = Hdf5()


def _name(path: AnyPath) -> str:
    return str(path) if is_url(path) else locate(path).path


def _warn_of_foreign_types(variables: Sequence[Variable], warn: Warn) -> None:
    for half in (v for v in variables if v.is_retyped and v.dtype.str.endswith("f2")):
        raise Refusal(
            f"{half.name} would be float16, on which netCDF's readers crash. Cast it to float32, "
            "or use --format zarr."
        )
    if foreign := [f"{v.name} ({v.dtype})" for v in variables if not types.is_netcdf(v.dtype)]:
        warn(f"netCDF has no type for {list_text(foreign)}: only HDF5's own readers may show it.")


def _check_netcdf_filters(variables: Sequence[Variable]) -> None:
    for variable in variables:
        name = variable.storage.compression.name
        is_new = filters.compression_of(filters.recorded(variable)).name != name
        if name in ("lzf", "lz4") and variable.storage.chunks and is_new:
            raise UsageError(
                f"netCDF's own library cannot read {name}. Use --compression gzip, or end the "
                "name in .h5."
            )
