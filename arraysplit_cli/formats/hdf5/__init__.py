"""HDF5, and so netCDF-4 and MATLAB 7.3.

h5py runs one call at a time, so values avoid it where they can: contiguous data is a flat file,
and chunks with common filters are fetched raw and decoded on the calling thread.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.formats.base import Access, Format, NewFile, Store
from arraysplit_cli.formats.conversion import (
    groups_above,
    name_losses,
    named,
    out_of_netcdf3,
    with_netcdf_type,
)
from arraysplit_cli.formats.hdf5 import builder, creation, filters, types
from arraysplit_cli.formats.hdf5.attributes import storable
from arraysplit_cli.formats.hdf5.description import describe
from arraysplit_cli.formats.hdf5.library import OPEN_FILE_BYTES, memory_file, open_file, translated
from arraysplit_cli.formats.hdf5.scales import (
    with_current_scales,
    with_dimension_ids,
    with_new_scales,
)
from arraysplit_cli.formats.hdf5.store import Hdf5Store
from arraysplit_cli.model.contents import Attributes, Contents, LeaveOut, Variable, no_warning
from arraysplit_cli.storage import AnyPath, is_url, locate


class Hdf5(Format):
    footprint = OPEN_FILE_BYTES

    def open(self, path: AnyPath) -> Store:
        return Hdf5Store(_name(path), Access.READ)

    def describe(self, path: AnyPath) -> Contents:
        path = _name(path)
        with translated(f"cannot read {path}"), open_file(path) as file:
            return describe(path, file)

    def adapt(self, wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
        template = wanted.template if wanted.format == "hdf5" else None
        variables = [named(variable) for variable in out_of_netcdf3(wanted).variables]
        netcdf = suffix.lower().startswith(".nc") or any(v.native.get("netcdf") for v in variables)
        if netcdf:  # What a netCDF file holds already stays as it is.
            variables = [
                v if v.native.get("netcdf") and not v.is_retyped else _for_netcdf(v)
                for v in variables
            ]
        # To netCDF, axes that were newly named are dimensions only if they get scales.
        is_named = netcdf and any(v.axes is not None and any(v.dims) for v in variables)
        lacks_scales = is_named and not any(
            v.native.keys() & {"scale", "scales"} for v in variables
        )
        if any(variable.native_to("hdf5") for variable in variables) and not lacks_scales:
            variables = with_current_scales(variables, netcdf)
        else:
            variables = with_new_scales(variables, netcdf)
            if wanted.format == "netcdf3":
                variables = with_dimension_ids(variables, wanted.native["dimensions"])
        if suffix.lower().startswith(".nc"):
            _check_netcdf_filters(variables)
        groups = groups_above(variables) | dict(wanted.groups)

        def stored(plain: Attributes, keys: Collection[str], dtype: Any, owner: str) -> Attributes:
            """The template lends all attributes but those that were rewritten."""
            own = {key: plain[key] for key in plain if template is None or key in keys}
            return {**(plain if template else {}), **storable(own, dtype, netcdf, owner, leave_out)}

        groups = {
            g: stored(a, wanted.rewritten.get(g, ()), None, f"the group /{g}")
            for g, a in groups.items()
        }
        variables = [
            replace(v, attributes=stored(v.attributes, v.rewritten, v.dtype, v.name))
            for v in variables
        ]
        if template is None:
            name_losses(replace(wanted, variables=()), "hdf5", leave_out)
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

    def create(self, new: NewFile, sparse: bool) -> None:
        creation.create(new.location, new.contents, tuple(new.shapes), sparse)

    def create_skeleton(self, path: AnyPath, contents: Contents) -> None:
        """Only a flat dataset has its space set aside before it is written."""
        variables = (replace(variable, is_retyped=False) for variable in contents.variables)
        adapted = self.adapt(replace(contents, variables=tuple(variables)), "", no_warning)
        hollow = tuple(replace(v, layout=v.layout._replace(flat=False)) for v in adapted.variables)
        shapes = [variable.shape for variable in hollow]
        self.create(NewFile(locate(path), replace(adapted, variables=hollow), shapes), True)

    def open_output(self, new: NewFile, access: Access) -> Store:
        offsets = creation.known_offsets(new.location, new.contents)
        return Hdf5Store(_name(new.location), access, offsets, new.contents.exact_levels)

    def needs_sole_writer(self, contents: Contents) -> bool:
        return any(array.nbytes and not array.layout.flat for array in contents.arrays)


FORMAT = Hdf5()


def _name(path: AnyPath) -> str:
    return str(path) if is_url(path) else locate(path).path


def _for_netcdf(variable: Variable) -> Variable:
    """Return the array in a type that netCDF's readers show as it is, or refuse."""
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
