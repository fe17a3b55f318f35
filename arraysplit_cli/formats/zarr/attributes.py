"""Attributes as JSON, and xarray's conventions for dimension names and `_FillValue`."""

import base64
import struct
from typing import Any

import numpy as np

from arraysplit_cli.formats.zarr.metadata import Metadata
from arraysplit_cli.formats.zarr.types import blank_element, float_to_json
from arraysplit_cli.plan.contents import Attributes, Warn
from arraysplit_cli.plan.layout import DType

DIMENSIONS = "_ARRAY_DIMENSIONS"
FILL = "_FillValue"


def read_conventions(
    metadata: Metadata, stored: Attributes
) -> tuple[tuple[str | None, ...], dict[str, Any]]:
    """The dimension names, and the attributes as netCDF would have them."""
    attributes, dtype = dict(stored), metadata.dtype
    dims = metadata.document.get("dimension_names") or attributes.get(DIMENSIONS) or ()
    if not isinstance(dims, list) or len(dims) != len(metadata.shape):
        return (), attributes
    for_xarray = attributes.pop(DIMENSIONS, None) is not None
    if metadata.version == 2 and for_xarray and metadata.fill is not None:
        if dtype.kind in "iuf":
            attributes.setdefault(FILL, blank_element(metadata.fill, dtype)[()])
    elif dtype.kind == "f" and isinstance(text := attributes.get(FILL), str) and len(text) == 12:
        attributes[FILL] = dtype.type(struct.unpack("<d", base64.b64decode(text))[0])
    return tuple(dim if isinstance(dim, str) else None for dim in dims), attributes


def fill_attribute(attributes: Attributes, dtype: DType) -> Any:
    """`_FillValue` as a 0-d array of `dtype`, if it is one such number."""
    value = np.asarray(attributes.get(FILL, ()), object)
    if (
        dtype.kind in "iuf"
        and value.size == 1
        and isinstance(value.item(), int | float | np.number)
    ):
        with np.errstate(all="ignore"):
            element = np.array(value.item()).astype(dtype)
        return element if dtype.kind == "f" or element == value.item() else None
    return None


def encoded_fill(element: Any) -> Any:
    """As xarray stores it in Zarr 3."""
    if element.dtype.kind == "f":
        return base64.b64encode(struct.pack("<d", float(element))).decode()
    return element.item()


def to_json(attributes: Attributes, owner: str, warn: Warn) -> dict[str, Any]:
    converted = {}
    for key, value in attributes.items():
        try:
            converted[key] = _json_value(value)
        except (TypeError, UnicodeDecodeError):
            warn(f"Zarr cannot hold the attribute {key} of {owner}.")
            continue
        numbers = np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None
        if numbers is not None and numbers.dtype.kind == "f" and not np.isfinite(numbers).all():
            warn(f"JSON has no NaN or infinity: the attribute {key} of {owner} becomes text.")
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
