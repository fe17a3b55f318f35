"""Attributes as JSON, and xarray's conventions for dimension names and `_FillValue`."""

import base64
import struct
from contextlib import suppress
from typing import Any

import numpy as np

from arraysplit_cli.formats.zarr.metadata import Metadata
from arraysplit_cli.formats.zarr.types import blank_element, float_to_json
from arraysplit_cli.model.contents import Attributes, LeaveOut
from arraysplit_cli.model.layout import DType

DIMENSIONS = "_ARRAY_DIMENSIONS"
FILL = "_FillValue"
SCALAR_DIMENSION = "_scalar_"
"""netCDF-C stores a scalar with one axis of this name."""


def read_conventions(
    metadata: Metadata, stored: Attributes
) -> tuple[tuple[str | None, ...], dict[str, Any]]:
    """Return an array's dimension names, and its attributes as netCDF would have them."""
    attributes, dtype = dict(stored), metadata.dtype
    dims = metadata.document.get("dimension_names") or attributes.get(DIMENSIONS)
    if dims == [SCALAR_DIMENSION] and not metadata.shape:
        dims = []
    if not isinstance(dims, list) or len(dims) != len(metadata.shape):
        return (), attributes
    for_xarray = attributes.pop(DIMENSIONS, None) is not None
    if metadata.version == 2 and for_xarray and metadata.fill is not None:
        if dtype.kind in "iuf":
            attributes.setdefault(FILL, blank_element(metadata.fill, dtype)[()])
        elif dtype == "S1":
            attributes.setdefault(FILL, metadata.fill.decode(errors="surrogateescape"))
    elif dtype.kind == "f" and isinstance(text := attributes.get(FILL), str):
        with suppress(ValueError, struct.error):  # Such text was not written by xarray.
            data = base64.b64decode(text, validate=True)
            attributes[FILL] = dtype.type(struct.unpack("<d", data)[0])
    return tuple(dim if isinstance(dim, str) else None for dim in dims), attributes


def fill_attribute(attributes: Attributes, dtype: DType) -> Any:
    """Return `_FillValue` as a 0-d array of `dtype`, or None unless it is one such element."""
    value = np.asarray(attributes.get(FILL, ()), object)
    item = value.item() if value.size == 1 else None
    if dtype == "S1" and isinstance(item, str) and len(item) < 2:
        return np.array(item.encode(errors="surrogateescape"), dtype)
    if dtype.kind not in "iuf" or not isinstance(item, int | float | np.number):
        return None
    with np.errstate(all="ignore"):
        element = np.array(item).astype(dtype)
    return element if dtype.kind == "f" or element == item else None


def encoded_fill(element: Any) -> Any:
    """Return a `_FillValue` in the form that xarray gives it in Zarr 3."""
    if element.dtype.kind == "f":
        return base64.b64encode(struct.pack("<d", float(element))).decode()
    return element.item()


def to_json(attributes: Attributes, owner: str, leave_out: LeaveOut) -> dict[str, Any]:
    converted = {}
    for key, value in attributes.items():
        try:
            converted[key] = _json_value(value)
        except (TypeError, UnicodeDecodeError):
            leave_out(f"the attribute {key} of {owner}")
            continue
        numbers = np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None
        if numbers is None or numbers.dtype.kind != "f" or np.isfinite(numbers).all():
            continue
        if key == "missing_value" and np.isnan(numbers).all():
            # As text it would be taken for a second marker, and NaN is missing without it.
            del converted[key]
            leave_out(f"the attribute {key} of {owner}")
        else:
            leave_out(
                f"the type of the attribute {key} of {owner}, as JSON has only finite numbers"
            )
    return converted


def _json_value(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if not isinstance(value, np.ndarray | np.generic):
        if value is None or isinstance(value, str | int | float | list | dict):
            return value
        raise TypeError
    if value.ndim:
        return [_json_value(item) for item in np.asarray(value)]
    if value.dtype.kind == "f":
        return float_to_json(float(value.item()))
    if value.dtype.kind in "biuSUO":
        return _json_value(value.item())
    raise TypeError
