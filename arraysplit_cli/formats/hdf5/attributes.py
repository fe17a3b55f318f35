"""Attributes: read as plain values, written from them, or copied with their exact types."""

import json
from collections.abc import Callable, Container
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5s

from arraysplit_cli.formats.hdf5 import references, types
from arraysplit_cli.formats.hdf5.library import H5, decoded, encoded
from arraysplit_cli.formats.hdf5.tree import Tree
from arraysplit_cli.plan.contents import Attributes, Warn
from arraysplit_cli.plan.layout import DType

LINKING = ("DIMENSION_LIST", "REFERENCE_LIST")
"""Hold addresses, and are made anew by attaching the scales."""
PER_SHAPE = ("DIMENSION_LABELS", "_Netcdf4Dimid", "_Netcdf4Coordinates")
OF_SCALES = ("CLASS", "NAME")
_OF_FILES = ("_NCProperties", "_nc3_strict")


class Foreign:
    """An attribute's value that no other format can hold."""

    def __str__(self) -> str:
        return "(an HDF5 value)"


def read_attributes(node: H5, is_scale: bool, netcdf: bool) -> dict[str, Any]:
    hidden = (*LINKING, *PER_SHAPE, *_OF_FILES, *(OF_SCALES if is_scale else ()))
    return {decoded(key): _value(node, key, netcdf) for key in node.attrs if key not in hidden}


def _value(node: H5, key: str, netcdf: bool) -> Any:
    try:
        value = node.attrs[key]
    except (OSError, TypeError):  # NumPy has no such type.
        return Foreign()
    if isinstance(value, h5py.Empty):
        return "" if value.dtype.kind == "S" else Foreign()
    if isinstance(value, h5py.Reference) or references.has_references(node.attrs.get_id(key).dtype):
        return Foreign()
    if netcdf and np.shape(value) == (1,):  # netCDF has no scalar attributes.
        value = value[0]
    return decoded(bytes(value)) if isinstance(value, bytes) else value


def storable(attributes: Attributes, dtype: DType | None, owner: str, warn: Warn) -> dict[str, Any]:
    """Plain values, as h5py can write them."""
    converted = {}
    for key, value in attributes.items():
        if (stored := _storable(value)) is None:
            warn(f"HDF5 has no type for the attribute {key} of {owner}: it becomes JSON text.")
            stored = json.dumps(value, default=str)
        elif key == "_FillValue" and dtype and dtype.kind in "iuf" and not isinstance(stored, str):
            stored = stored.astype(dtype).reshape(-1)  # netCDF insists.
        converted[key] = stored
    return converted


def _storable(value: Any) -> Any:
    if isinstance(value, str):
        return None if "\0" in value else value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OU":
        return np.asarray(value)
    items = np.array(value, object)
    kinds = {type(item) for item in items.flat}
    if kinds == {str}:
        return items.astype(h5py.string_dtype())
    if kinds <= {int, float} or kinds == {bool}:
        numbers = np.array(value)
        exact = (
            numbers.dtype.kind != "O"
            and (numbers.astype(object) == items)[numbers == numbers].all()
        )
        return numbers if exact else None
    return None


def write_attributes(node: H5, attributes: Attributes) -> None:
    for key, value in attributes.items():
        node.attrs[encoded(key)] = encoded_text(value) if isinstance(value, str) else value


def encoded_text(text: str) -> Any:
    return np.array(encoded(text), h5py.string_dtype())


def copy_attributes(
    source: H5, target: H5, skipped: Container[str], tree: Tree, own_type: Callable[[H5], H5]
) -> None:
    """`own_type` gives the target file's twin of a named type."""
    for key in map(decoded, source.attrs):
        if key in skipped:
            continue
        old = h5a.open(source.id, encoded(key))
        file_type, space = old.get_type(), old.get_space()
        new = h5a.create(target.id, encoded(key), own_type(file_type), space)
        if space.get_simple_extent_type() == h5s.NULL:
            continue
        if not _has_objects(old):
            raw = np.empty(old.shape, f"V{file_type.get_size()}")
            old.read(raw, mtype=file_type)
            new.write(raw, mtype=file_type)
            continue
        values = np.zeros(old.shape, types.element_dtype(old.dtype))
        old.read(values, mtype=types.memory_type(file_type, old.dtype))
        owner = f"the attribute {key} of {source.name}"
        values = references.from_paths(references.to_paths(values, tree), target.file, owner)
        new.write(values, mtype=types.memory_type(file_type, old.dtype, writing=True))


def _has_objects(attribute: H5) -> bool:
    try:
        return bool(attribute.dtype.hasobject)
    except TypeError:
        return False
