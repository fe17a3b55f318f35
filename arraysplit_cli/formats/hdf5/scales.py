"""Dimension scales, which are also netCDF-4's dimensions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from h5py import HardLink, h5ds

from arraysplit_cli.formats.conversion import NOT_A_COORDINATE
from arraysplit_cli.formats.hdf5.attributes import is_scale, text_of
from arraysplit_cli.formats.hdf5.library import H5, decoded, encoded
from arraysplit_cli.formats.hdf5.tree import Tree, dereferenced
from arraysplit_cli.model.contents import (
    STACK_DIMENSION,
    Role,
    Variable,
    ancestors,
    base_of,
    child_of,
    parent_of,
)

PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable."
_ID, _IDS = "_Netcdf4Dimid", "_Netcdf4Coordinates"
NEW_AXES = "new_axes"
"""In `Variable.native`, this says that what the template has for each axis no longer holds."""


def read_scales(node: H5, tree: Tree) -> dict[str, Any]:
    """Return what ties a dataset to its dimensions, as entries of `Variable.native`."""
    attributes, native = node.attrs, {}
    if is_scale(node):
        native["scale"] = text_of(node, "NAME") or ""
    per_axis: dict[str, Any] = {}
    if "DIMENSION_LIST" in attributes:
        listed = ([dereferenced(r, node.id) for r in axis] for axis in attributes["DIMENSION_LIST"])
        per_axis["scales"] = [
            [path for scale in scales if scale is not None and (path := tree.path_of(scale))]
            for scales in listed
        ]
    if "DIMENSION_LABELS" in attributes:
        labels = attributes["DIMENSION_LABELS"]
        per_axis["labels"] = [decoded(label) for label in labels if isinstance(label, bytes | str)]
    is_here = not tree.holder_of(node.id)  # Each file numbers its dimensions in its own way.
    if is_here and _IDS in attributes:
        per_axis["dimension_ids"] = np.ravel(attributes[_IDS]).tolist()
    if is_here and _ID in attributes:
        native["dimension_id"] = np.asarray(attributes[_ID]).item()
    return native | {key: items for key, items in per_axis.items() if len(items) == node.ndim}


def role_of(native: Mapping[str, Any]) -> Role:
    if "scale" not in native:
        return Role.DATA
    return Role.DIMENSION if native["scale"].startswith(PLACEHOLDER) else Role.SCALE


def with_dimension_names(variables: list[Variable]) -> list[Variable]:
    """Scales that share an axis are one dimension, named by its label or else by the first."""
    names: dict[str, str] = {}

    def name_of(variable: Variable, axis: int) -> str | None:
        native = variable.native
        scales = native["scales"][axis] if "scales" in native else []
        if "scale" in native and axis == 0:
            scales = [variable.name]
        elif not scales and "dimension_ids" in native:
            scales = by_id.get(native["dimension_ids"][axis], [])
        label = native["labels"][axis] if "labels" in native else None
        name = next((names[s] for s in scales if s in names), label or next(iter(scales), None))
        for scale in scales:
            names.setdefault(scale, name or scale)
        return name

    by_id = {v.native.get("dimension_id"): [v.name] for v in variables if "scale" in v.native}
    dims = {
        variable: tuple(name_of(variable, axis) for axis in range(len(variable.shape)))
        for variable in sorted(variables, key=lambda variable: "scale" in variable.native)
    }
    return [replace(v, dims=dims[v]) if any(dims[v]) else v for v in variables]


def with_scales(
    variables: list[Variable], netcdf: bool, order: Sequence[str] | None
) -> list[Variable]:
    """Give each variable the entries of `read_scales` that fit its dimensions in an output. New
    dimensions are numbered in this `order`, if there is one."""
    # To netCDF, axes that were newly named are dimensions only if they get scales.
    is_named = netcdf and any(v.axes is not None and any(v.dims) for v in variables)
    lacks_scales = is_named and not any(map(_has_scales, variables))
    if lacks_scales or not any(variable.native_to("hdf5") for variable in variables):
        variables = _with_new_scales(variables, netcdf)
        return variables if order is None else _with_dimension_ids(variables, order)
    # Arrays that come from elsewhere are tied to the dimensions of those that HDF5 held.
    foreign = {v for v in variables if any(v.dims) and not v.native_to("hdf5")}
    tied = _with_new_scales(variables, netcdf) if foreign else variables
    pairs = zip(variables, tied, strict=True)
    return [new if old in foreign else _with_current_axes(old) for old, new in pairs]


def _has_scales(variable: Variable) -> bool:
    return "scale" in variable.native or "scales" in variable.native


def _with_new_scales(variables: list[Variable], netcdf: bool) -> list[Variable]:
    """Give arrays from another format the entries that `read_scales` would."""
    coordinates = {v.name: v.shape[0] for v in variables if v.dims == (base_of(v.name),)}
    uses_scales = netcdf or bool(coordinates)

    def scale_for(variable: Variable, dim: str, length: int) -> str:
        """Return the path of a dimension's coordinate, or of the placeholder to make for it."""
        paths = [child_of(group, base_of(dim)) for group in ancestors(variable.name)]
        return next((path for path in paths if coordinates.get(path) == length), paths[0])

    def entries(variable: Variable) -> dict[str, Any]:
        if variable.name in coordinates:
            return {"scale": base_of(variable.name)}
        if not any(variable.dims):
            return {}
        dims = [dim or "" for dim in variable.dims]
        if not uses_scales or not all(dims):
            return {"labels": dims}
        axes = zip(dims, variable.shape, strict=True)
        return {"scales": [[scale_for(variable, dim, length)] for dim, length in axes]}

    found = list(map(entries, variables))
    placeholders = {p for e in found for (p,) in e.get("scales", ())} - coordinates.keys()

    def with_entries(variable: Variable, entries: dict[str, Any]) -> Variable:
        name = variable.name
        if name in placeholders:
            name = child_of(parent_of(name), NOT_A_COORDINATE + base_of(name))
        own = {k: v for k, v in variable.native_to("hdf5").items() if k != "labels"}
        native = {"format": "hdf5", "invented": True, "netcdf": netcdf} | entries
        native = own | native | {NEW_AXES: True} if own else native
        role = Role.SCALE if "scale" in entries else Role.DATA
        role = Role.NULL if variable.role is Role.NULL else role
        return replace(variable, name=name, native=native, axes=None, role=role)

    return list(map(with_entries, variables, found))


def _with_dimension_ids(variables: list[Variable], order: Sequence[str]) -> list[Variable]:
    """Number the dimensions of new scales, so that netCDF lists them in this order."""
    used = dict.fromkeys(dim for variable in variables for dim in variable.dims)
    listed = dict.fromkeys(dim for dim in (*order, *used) if dim in used)
    numbers = {dim: number for number, dim in enumerate(listed)}

    def numbered(variable: Variable) -> Variable:
        if not _has_scales(variable):
            return variable
        ids = [numbers[dim] for dim in variable.dims]
        own = {"dimension_id": ids[0]} if "scale" in variable.native else {}
        return replace(variable, native={**variable.native, "dimension_ids": ids, **own})

    return list(map(numbered, variables))


def in_one_file(variables: Sequence[Variable], first: Sequence[Variable]) -> list[Variable]:
    """Each file numbers its dimensions in its own way, so all take the numbers of the `first`."""
    numbers = {v.dim(0): v.native["dimension_id"] for v in first if "dimension_id" in v.native}
    free, lent = count(max(numbers.values(), default=-1) + 1), set(first)

    def number(dim: str | None) -> int:
        return int(numbers[dim] if dim in numbers else numbers.setdefault(dim, next(free)))

    def renumbered(variable: Variable) -> Variable:
        if variable in lent or not (native := dict(variable.native_to("hdf5"))):
            return variable
        if "dimension_id" in native:
            native["dimension_id"] = number(variable.dim(0))
        if "dimension_ids" in native:
            native["dimension_ids"] = list(map(number, variable.dims))
        return replace(variable, native=native | {NEW_AXES: True})

    return list(map(renumbered, variables))


def _with_current_axes(variable: Variable) -> Variable:
    """Return the variable with the entries of `read_scales` for the axes that it has now."""
    if variable.axes is None:
        return variable
    native, role = {**variable.native, NEW_AXES: True}, variable.role
    added = [axis for axis, earlier in enumerate(variable.axes) if earlier is None]
    new = (variable.dim(added[0]) if added else None) or STACK_DIMENSION
    if role is Role.DATA:
        native.pop("scale", None)
        native.pop("dimension_id", None)
    if (ids := native.pop("dimension_ids", None)) and variable.shape and not added:
        native["dimension_ids"] = variable.per_axis(ids, None)
    if "labels" in native:
        native["labels"] = variable.per_axis(native["labels"], "")
    if "scales" in native:
        native["scales"] = variable.per_axis(native["scales"], [new])
    elif variable.axes == (None,) and variable.name == new:
        native["scale"], role = new, Role.SCALE
    elif variable.axes == (None,) and native.get("netcdf"):
        native["scales"] = [[new]]
    elif any(variable.dims) and "scale" not in native:
        native["labels"] = [dim or "" for dim in variable.dims]
    return replace(variable, native=native, role=role, axes=None)


def needs_placeholder(variable: Variable, path: str) -> bool:
    """netCDF cannot read a variable unless all its axes have a dimension."""
    is_new = variable.native.get("invented") or path == STACK_DIMENSION
    return bool(is_new or variable.native.get("netcdf"))


def placeholder_name(length: int) -> str:
    return f"{PLACEHOLDER}{length:10d}"


def write_scale_attributes(node: H5, native: Mapping[str, Any]) -> None:
    """Write the attributes that `read_scales` read."""
    if "dimension_ids" in native:
        node.attrs[_IDS] = np.array(native["dimension_ids"], np.int32)
    if "scale" in native:
        h5ds.set_scale(node.id, encoded(native["scale"]))
    if "dimension_id" in native:
        node.attrs[_ID] = np.int32(native["dimension_id"])
    for axis, label in enumerate(native.get("labels", ())):
        if label:
            h5ds.set_label(node.id, axis, encoded(label))


def number_classic_dimensions(file: H5, variables: Sequence[Variable]) -> None:
    """Readers of netCDF's classic model, which has no groups, cannot open a file unless its
    dimensions count from 0 with no gap. So all are numbered anew, in case one was lost."""
    if "_nc3_strict" not in file.attrs:
        return
    nodes = {
        name: file[name] for name in file if isinstance(file.get(name, getlink=True), HardLink)
    }
    numbered = (name for name, node in nodes.items() if is_scale(node) and _ID in node.attrs)
    order = sorted(numbered, key=lambda name: np.asarray(nodes[name].attrs[_ID]).item())
    dims = {name: [name] for name in order} | {v.name: v.dims for v in variables if v.dims}
    for name, own in dims.items():
        if all(dim in order for dim in own):
            ids, attributes = [order.index(dim) for dim in own], nodes[name].attrs
            for key, value in (_ID, ids[0]), (_IDS, ids):
                if key in attributes and not np.array_equal(attributes[key], value):
                    attributes.modify(key, value)
