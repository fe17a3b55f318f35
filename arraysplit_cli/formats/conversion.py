"""The steps that the formats share when they take over arrays from another format."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.formats import FORMATS
from arraysplit_cli.model.contents import (
    LONE_NAME,
    STACK_DIMENSION,
    Attributes,
    Contents,
    LeaveOut,
    Role,
    Variable,
    ancestors,
    base_of,
    child_of,
    parent_of,
)
from arraysplit_cli.model.elements import dtype_text, marks

NOT_A_COORDINATE = "_nc4_non_coord_"
"""HDF5 has this prefix on a netCDF variable that is named like a dimension but is no coordinate."""


def named(variable: Variable) -> Variable:
    return variable if variable.name else replace(variable, name=LONE_NAME)


def only_array(wanted: Contents, file: str, other_way: str = "") -> Variable:
    """Return the array for a kind of `file` that holds just one."""
    if len(arrays := wanted.arrays) != 1:
        raise Refusal(
            f"{file} holds one array, not {list_text([array.name for array in arrays])}. "
            f"Choose one with --dataset and --exclude{other_way}."
        )
    return arrays[0]


def check_fixed_size(variable: Variable, obstacle: str) -> None:
    if variable.dtype.hasobject:
        raise Refusal(
            f"{variable.label} holds {dtype_text(variable.dtype)} elements of no fixed size, which "
            f"{obstacle}. Use --format hdf5 or zarr."
        )


def check_utf8(variables: Sequence[Variable], format: str) -> None:
    """HDF5 and a folder take any bytes for a name, but this format only text."""
    for name in (variable.name for variable in variables):
        if name.encode(errors="replace").decode() != name:
            raise Refusal(
                f"{format} cannot hold the name {name!r}, which is no UTF-8. Use --format hdf5."
            )


def plainly_named(variables: Sequence[Variable]) -> list[Variable]:
    """Remove the prefix that netCDF hides from the names, for formats that do not need it."""
    taken = {variable.name for variable in variables}

    def renamed(variable: Variable) -> Variable:
        base = base_of(variable.name).removeprefix(NOT_A_COORDINATE)
        name = child_of(parent_of(variable.name), base)
        return variable if name in taken or not base else replace(variable, name=name)

    return list(map(renamed, variables))


def with_stack_dimension(variable: Variable) -> Variable:
    """A stack of netCDF's scalars lies along the same dimension as the other stacked arrays."""
    is_stacked = variable.axes == (None,) and not variable.dims and variable.native.get("netcdf")
    return replace(variable, dims=(STACK_DIMENSION,)) if is_stacked else variable


def out_of_netcdf3(contents: Contents) -> Contents:
    """netCDF-3 is big-endian by no one's choice, so netCDF's own tools convert it to little."""

    def swapped(variable: Variable) -> Variable:
        if variable.dtype.byteorder != ">" or variable.is_retyped:
            return variable
        turned = replace(variable, fill=variable.fill and variable.fill[::-1])
        return turned.with_dtype(np.dtype(variable.dtype.str.replace(">", "<")))

    if contents.format != "netcdf3":
        return contents
    variables = (swapped(with_stack_dimension(variable)) for variable in contents.variables)
    return replace(contents, variables=tuple(variables))


def groups_above(variables: Sequence[Variable]) -> dict[str, Attributes]:
    """Return the groups that the paths of the variables imply, parents first."""
    return {group: {} for variable in variables for group in reversed(ancestors(variable.name))}


def with_netcdf_type(variable: Variable) -> Variable:
    """netCDF has no booleans. xarray stores them as bytes, with an attribute that says so."""
    if variable.dtype.kind != "b":
        return variable
    return variable.with_attributes({"dtype": "bool"}).with_dtype(np.dtype("i1"))


def is_stored_bool(variable: Variable) -> bool:
    mark = variable.attributes.get("dtype")
    return variable.dtype == "i1" and isinstance(mark, str) and mark == "bool"


def name_losses(wanted: Contents, format: str, leave_out: LeaveOut) -> None:
    """Name everything in `wanted` that `format` cannot hold."""
    enums = [array for array in wanted.arrays if marks(array.dtype).get("enum")]
    lost = [f"the names of the enum of {array.label}" for array in enums]
    lost += wanted.extras if wanted.format != format else ()
    lost += [f"the empty dataset {v.name}" for v in wanted.variables if v.role is Role.NULL]
    if FORMATS[format].bare:
        holders = [*wanted.groups.values(), *(v.attributes for v in wanted.variables)]
        if keys := list(dict.fromkeys(key for attributes in holders for key in attributes)):
            lost.append(f"attributes ({list_text(keys)})")
        if dims := list(dict.fromkeys(d for v in wanted.variables for d in v.dims if d)):
            lost.append(f"dimension names ({list_text(dims)})")
        if any(any(variable.fill or b"") for variable in wanted.variables):
            lost.append("the fill value")
    for words in lost:
        leave_out(words)
