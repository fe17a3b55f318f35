"""Attributes: read as plain values, written from them, or copied with their exact types."""

import json
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5ds, h5s, h5t

from arraysplit_cli.formats.hdf5 import types
from arraysplit_cli.formats.hdf5.library import H5, decoded, encoded
from arraysplit_cli.formats.hdf5.tree import (
    Tree,
    has_references,
    paths_to_references,
    references_to_paths,
)
from arraysplit_cli.model.contents import Attributes, LeaveOut
from arraysplit_cli.model.elements import is_string
from arraysplit_cli.model.layout import DType

LINKING = ("DIMENSION_LIST", "REFERENCE_LIST")
"""These hold addresses, and are made anew by attaching the scales."""
PER_SHAPE = ("DIMENSION_LABELS", "_Netcdf4Dimid", "_Netcdf4Coordinates")
OF_SCALES = ("CLASS", "NAME")
_OF_FILES = ("_NCProperties", "_nc3_strict")
_UNSTORABLE = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
"""HDF5's text ends at a NUL, and these surrogates stand for no bytes."""


class Foreign:
    """An attribute's value that no other format can hold."""

    def __str__(self) -> str:
        return "(an HDF5 value)"


def _opened(node: H5) -> Iterator[tuple[str, H5, H5]]:
    """Yield each attribute's name, identifier and checked type."""
    for key in map(decoded, node.attrs):
        attribute = h5a.open(node.id, encoded(key))
        types.check_type(file_type := attribute.get_type())
        yield key, attribute, file_type


def read_attributes(node: H5, netcdf: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the plain values of a node's attributes, and how those that are text are stored."""
    values, forms = {}, {}
    hidden = (*LINKING, *PER_SHAPE, *_OF_FILES, *(OF_SCALES if is_scale(node) else ()))
    for key, attribute, file_type in _opened(node):
        if (form := types.text_form(file_type)) and attribute.shape in ((), (1,)):
            forms[key] = [form, attribute.shape]
        if key not in hidden:
            values[key] = _value(attribute, netcdf)
    return values, forms


def is_scale(node: H5) -> bool:
    """CLASS is read first, as HDF5 2.0's test frees memory twice on another text of its length."""
    is_marked = isinstance(node, h5py.Dataset) and text_of(node, "CLASS") == "DIMENSION_SCALE"
    return is_marked and h5ds.is_scale(node.id)


def _value(attribute: H5, netcdf: bool) -> Any:
    """Read what h5py's `attrs` would, with fewer copies of a long text."""
    try:
        dtype, shape = attribute.dtype, attribute.shape
        if shape is None or has_references(dtype):
            return "" if dtype.kind == "S" else Foreign()
        values = np.zeros(shape, dtype)
        attribute.read(values, mtype=h5t.py_create(dtype))
    except (OSError, TypeError) as error:
        if isinstance(error, OSError) and "conversion" not in str(error):
            raise
        return Foreign()  # NumPy has no such type.
    # netCDF has no scalar attributes, and stores one value as a vector.
    if not values.shape or (netcdf and values.shape == (1,)):
        is_text = values.dtype.kind == "S" or is_string(values.dtype)
        return decoded(values.item()) if is_text else values.flat[0]
    if is_string(values.dtype):
        values.flat[:] = np.array(list(map(decoded, values.flat)), object)
    return values


def storable(
    attributes: Attributes, dtype: DType | None, netcdf: bool, owner: str, leave_out: LeaveOut
) -> dict[str, Any]:
    """Convert plain values to ones that h5py can write."""
    converted = {}
    for key, value in attributes.items():
        if key in ("", *LINKING, *PER_SHAPE) or _UNSTORABLE.search(key):
            leave_out(f"the attribute {key!r} of {owner}")
            continue
        stored = _storable(value)
        if stored is None or (netcdf and not isinstance(stored, str) and stored.ndim > 1):
            leave_out(f"the type of the attribute {key} of {owner}, which becomes JSON text")
            stored = json.dumps(value, default=str)
        elif key == "_FillValue" and dtype is not None:
            stored = _as_element(stored, dtype)
        converted[key] = _for_netcdf(stored) if netcdf and key != "_FillValue" else stored
    return converted


def _as_element(value: Any, dtype: DType) -> Any:
    """Convert a `_FillValue` to the type of its variable, on which netCDF insists."""
    if isinstance(value, str):
        return np.array(encoded(value), dtype) if dtype == "S1" and len(value) < 2 else value
    if dtype.kind not in "iuf" or value.dtype.kind not in "iuf":
        return value
    with np.errstate(all="ignore"):
        element = value.astype(dtype).reshape(-1)
    return element if dtype.kind == "f" or (element == value).all() else value


def _for_netcdf(value: Any) -> Any:
    """Convert a value to what netCDF has: text of fixed length, or a vector of numbers."""
    if isinstance(value, str):
        return np.array(encoded(value)) if value and value.isascii() else value
    return np.atleast_1d(value.astype(np.int8) if value.dtype.kind == "b" else value)


def _storable(value: Any) -> Any:
    if isinstance(value, str):
        return None if _UNSTORABLE.search(value) else value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OU":
        return np.asarray(value)
    items = np.array(value, object)
    if any(isinstance(item, str) and _UNSTORABLE.search(item) for item in items.flat):
        return None
    classes = {type(item) for item in items.flat}
    if classes == {str}:
        return items.astype(h5py.string_dtype())
    if classes <= {int, float} or classes == {bool}:
        numbers = np.array(value)
        exact = (
            numbers.dtype.kind != "O"
            and (numbers.astype(object) == items)[numbers == numbers].all()
        )
        return numbers if exact else None
    return None


def write_attributes(node: H5, attributes: Attributes, forms: Mapping[str, Any]) -> None:
    """`forms` is what `read_attributes` gave, where the attributes once were in an HDF5 file."""
    for key, value in attributes.items():
        is_text = isinstance(value, str)
        if key in forms and (is_text or (value.dtype.kind == "S" and value.size == 1)):
            (form, shape), text = forms[key], encoded(value) if is_text else value.item()
            _write_text(node, key, text, types.text_type(form, len(text)), shape)
        elif is_text:
            node.attrs[encoded(key)] = np.array(encoded(value), h5py.string_dtype())
        else:
            node.attrs[encoded(key)] = value


def _write_text(node: H5, key: str, text: bytes, file_type: H5, shape: Sequence[int]) -> None:
    attribute = h5a.create(node.id, encoded(key), file_type, h5s.create_simple(tuple(shape)))
    if file_type.is_variable_str():
        attribute.write(np.full(shape, text, attribute.dtype), h5t.py_create(attribute.dtype))
    else:
        pad = b" " if file_type.get_strpad() == h5t.STR_SPACEPAD else b"\0"
        attribute.write(np.full(shape, text.ljust(file_type.get_size(), pad)), file_type)


def copy_attributes(
    source: H5,
    target: H5,
    skipped: Container[str],
    changed: Attributes,
    tree: Tree,
    own_type: Callable[[H5], H5],
    reached: Callable[[str], None],
) -> None:
    """`changed` has new values for some. `own_type` gives the target's copy of a named type, and
    `reached` is told each name before its turn."""
    for key, old, file_type in _opened(source):
        reached(key)
        if key in skipped:
            continue
        if key in changed:
            _write_like(old, target, key, changed[key])
            continue
        space, values, memory_type = old.get_space(), None, file_type
        if old.shape is not None and not _has_objects(old):
            values = np.empty(old.shape, f"V{file_type.get_size()}")
            old.read(values, mtype=file_type)
        elif old.shape is not None:
            values = np.zeros(old.shape, types.element_dtype(old.dtype))
            old.read(values, mtype=types.memory_type(file_type, old.dtype))
            owner = f"the attribute {key} of {source.name}"
            values = references_to_paths(values, tree, source.id)
            values = paths_to_references(values, target.file, owner)
            memory_type = types.memory_type(file_type, old.dtype, writing=True)
        old.close()  # An open attribute holds a copy of its value.
        new = h5a.create(target.id, encoded(key), own_type(file_type), space)
        if values is not None:
            new.write(values, mtype=memory_type)
        new.close()


def _write_like(old: H5, target: H5, key: str, value: Any) -> None:
    file_type = old.get_type().copy()
    if not isinstance(value, str) or file_type.is_variable_str():
        target.attrs.create(key, value, old.shape, old.dtype)
        return
    # The text keeps the room for a terminator that the old one had.
    earlier = np.zeros(old.shape, old.dtype)
    old.read(earlier, mtype=file_type)
    file_type.set_size(len(encoded(value)) + earlier.tobytes().endswith(b"\0"))
    _write_text(target, key, encoded(value), file_type, old.shape)


def text_of(node: H5, key: str) -> str | None:
    if not h5a.exists(node.id, encoded(key)):
        return None
    types.check_type((attribute := h5a.open(node.id, encoded(key))).get_type())
    value = _value(attribute, netcdf=True)
    return value if isinstance(value, str) else None


def _has_objects(attribute: H5) -> bool:
    try:
        return bool(attribute.dtype.hasobject)
    except TypeError:
        return False
