"""Attributes: read as plain values, written from them, or copied with their exact types."""

import json
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5s, h5t

from arraysplit_cli.formats.hdf5 import references, types
from arraysplit_cli.formats.hdf5.library import H5, decoded, encoded
from arraysplit_cli.formats.hdf5.tree import Tree
from arraysplit_cli.model.contents import Attributes, Warn
from arraysplit_cli.model.layout import DType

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
    may_refer = isinstance(value, np.ndarray | np.void) and references.has_references(value.dtype)
    if may_refer or isinstance(value, h5py.Reference):
        return Foreign()
    if netcdf and np.shape(value) == (1,):  # netCDF has no scalar attributes.
        value = value[0]
    return decoded(bytes(value)) if isinstance(value, bytes) else value


def storable(
    attributes: Attributes, dtype: DType | None, netcdf: bool, owner: str, warn: Warn
) -> dict[str, Any]:
    """Plain values, as h5py can write them."""
    converted = {}
    for key, value in attributes.items():
        if key in ("", *LINKING, *PER_SHAPE):
            warn(f"HDF5 cannot hold the attribute {key!r} of {owner}: the name is reserved.")
            continue
        stored = _storable(value)
        if stored is None or (netcdf and np.ndim(stored) > 1):
            warn(f"HDF5 has no type for the attribute {key} of {owner}: it becomes JSON text.")
            stored = json.dumps(value, default=str)
        elif key == "_FillValue" and dtype is not None:
            stored = _as_element(stored, dtype)
        converted[key] = _for_netcdf(stored) if netcdf and key != "_FillValue" else stored
    return converted


def _as_element(value: Any, dtype: DType) -> Any:
    """netCDF insists that `_FillValue` has the type of its variable."""
    if isinstance(value, str):
        return np.array(encoded(value), dtype) if dtype == "S1" and len(value) < 2 else value
    if dtype.kind not in "iuf" or value.dtype.kind not in "iuf":
        return value
    with np.errstate(all="ignore"):
        element = value.astype(dtype).reshape(-1)
    return element if dtype.kind == "f" or (element == value).all() else value


def _for_netcdf(value: Any) -> Any:
    """It has text of fixed length, and vectors of numbers."""
    if isinstance(value, str):
        return np.array(encoded(value)) if value and value.isascii() else value
    return np.atleast_1d(value.astype(np.int8) if value.dtype.kind == "b" else value)


def _storable(value: Any) -> Any:
    if isinstance(value, str):
        return None if "\0" in value else value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OU":
        return np.asarray(value)
    items = np.array(value, object)
    if any(isinstance(item, str) and "\0" in item for item in items.flat):
        return None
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


def text_forms(node: H5) -> dict[str, Any]:
    """How its text attributes are stored, as JSON, which their plain values do not tell."""
    forms = {}
    for key in map(decoded, node.attrs):
        attribute = h5a.open(node.id, encoded(key))
        if attribute.shape in ((), (1,)) and (form := types.text_form(attribute.get_type())):
            forms[key] = [form, attribute.shape]
    return forms


def write_attributes(node: H5, attributes: Attributes, forms: Mapping[str, Any]) -> None:
    """`forms` is what `text_forms` gave, where the attributes once were in an HDF5 file."""
    for key, value in attributes.items():
        text = np.asarray(encoded(value) if isinstance(value, str) else value)
        if key in forms and text.dtype.kind == "S" and text.size == 1:
            form, shape = forms[key]
            _write_text(node, key, text.item(), types.text_type(form, len(text.item())), shape)
        else:
            node.attrs[encoded(key)] = encoded_text(value) if isinstance(value, str) else value


def _write_text(node: H5, key: str, text: bytes, kind: H5, shape: Sequence[int]) -> None:
    attribute = h5a.create(node.id, encoded(key), kind, h5s.create_simple(tuple(shape)))
    if kind.is_variable_str():
        attribute.write(np.full(shape, text, attribute.dtype), h5t.py_create(attribute.dtype))
    else:
        pad = b" " if kind.get_strpad() == h5t.STR_SPACEPAD else b"\0"
        attribute.write(np.full(shape, text.ljust(kind.get_size(), pad)), kind)


def encoded_text(text: str) -> Any:
    return np.array(encoded(text), h5py.string_dtype())


def copy_attributes(
    source: H5,
    target: H5,
    skipped: Container[str],
    changed: Attributes,
    tree: Tree,
    own_type: Callable[[H5], H5],
) -> None:
    """`changed` has new values for some. `own_type` gives the target's twin of a named type."""
    for key in map(decoded, source.attrs):
        if key in skipped:
            continue
        old = h5a.open(source.id, encoded(key))
        if key in changed:
            _write_like(old, target, key, changed[key])
            continue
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
        values = references.to_paths(values, tree, source.id)
        values = references.from_paths(values, target.file, owner)
        new.write(values, mtype=types.memory_type(file_type, old.dtype, writing=True))


def _write_like(old: H5, target: H5, key: str, value: Any) -> None:
    kind = old.get_type().copy()
    if not isinstance(value, str) or kind.is_variable_str():
        target.attrs.create(key, value, old.shape, old.dtype)
        return
    # The text keeps the room for a terminator that the old one had.
    earlier = np.zeros(old.shape, old.dtype)
    old.read(earlier, mtype=kind)
    kind.set_size(len(encoded(value)) + earlier.tobytes().endswith(b"\0"))
    _write_text(target, key, encoded(value), kind, old.shape)


def text_of(node: H5, key: str) -> str | None:
    value = _value(node, key, netcdf=True) if key in node.attrs else None
    return value if isinstance(value, str) else None


def _has_objects(attribute: H5) -> bool:
    try:
        return bool(attribute.dtype.hasobject)
    except TypeError:
        return False
