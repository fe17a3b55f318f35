"""Dimension scales, which are also netCDF-4's dimensions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from h5py import h5ds

from arraysplit_cli.formats.hdf5.library import H5, decoded, encoded
from arraysplit_cli.formats.hdf5.tree import Tree
from arraysplit_cli.plan.contents import Role, Variable, ancestors, base_of, child_of

PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable."


def read_scales(node: H5, tree: Tree) -> dict[str, Any]:
    """What ties a dataset to its dimensions, as entries of `Variable.native`."""
    attributes, native = node.attrs, {}
    if "CLASS" in attributes and h5ds.is_scale(node.id):
        native["scale"] = decoded(h5ds.get_scale_name(node.id) or b"")
    per_axis: dict[str, Any] = {}
    if "DIMENSION_LIST" in attributes:
        listed = (map(tree.referent, axis) for axis in attributes["DIMENSION_LIST"])
        per_axis["scales"] = [[path for path in paths if path] for paths in listed]
    if "DIMENSION_LABELS" in attributes:
        per_axis["labels"] = [decoded(label) for label in attributes["DIMENSION_LABELS"]]
    if "_Netcdf4Coordinates" in attributes:
        per_axis["dimension_ids"] = np.ravel(attributes["_Netcdf4Coordinates"]).tolist()
    if "_Netcdf4Dimid" in attributes:
        native["dimension_id"] = np.asarray(attributes["_Netcdf4Dimid"]).item()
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


def invent_scales(variables: list[Variable], netcdf: bool) -> list[dict[str, Any]]:
    """For arrays from another format, the entries that `read_scales` would give."""
    names = {variable.name for variable in variables}
    coordinates = {v.name for v in variables if len(v.shape) == 1 and v.dim(0) == base_of(v.name)}

    def scale_for(variable: Variable, dim: str | None) -> list[str]:
        """A path that is not among the variables is made as a placeholder."""
        paths = [child_of(group, base_of(dim)) for group in ancestors(variable.name) if dim]
        return [path for path in paths if path in coordinates][:1] or [
            p for p in paths[:1] if p not in names
        ]

    entries: list[dict[str, Any]] = []
    for variable in variables:
        scales = [scale_for(variable, dim) for dim in variable.dims]
        if variable.name in coordinates:
            entries.append({"scale": base_of(variable.name)})
        elif (netcdf or coordinates) and scales and all(scales):
            entries.append({"scales": scales})
        else:
            entries.append(
                {"labels": [dim or "" for dim in variable.dims]} if variable.dims else {}
            )
    return entries


def write_marks(node: H5, variable: Variable) -> None:
    """The attributes that `read_scales` read, for the axes that the dataset has now."""
    native = variable.native
    if "scale" in native and variable.role in (Role.SCALE, Role.DIMENSION):
        h5ds.set_scale(node.id, encoded(native["scale"]))
        if "dimension_id" in native:
            node.attrs["_Netcdf4Dimid"] = np.int32(native["dimension_id"])
    if "dimension_ids" in native and variable.axes is None:
        node.attrs["_Netcdf4Coordinates"] = np.array(native["dimension_ids"], np.int32)
    if "labels" in native:
        for axis, label in enumerate(variable.per_axis(native["labels"], "")):
            if label:
                h5ds.set_label(node.id, axis, encoded(label))
