"""The attributes that say where a raster lies. They hold whatever its values and bands are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraysplit_cli.conventions.attribute_values import numbers_in
from arraysplit_cli.model.contents import Attributes

TRANSFORM = "spatial:transform"
"""As in rasterio, x and then y each have a column's step, a row's, and the origin."""
GDAL_TRANSFORM = "GeoTransform"
REGISTRATION = "spatial:registration"
"""If this is "node", positions count from the middle of the first pixel, and not its corner."""
GCPS = "geotiff:gcps"
"""Each ground control point is six numbers: its column, its row, 0, and its x, y and z."""
RPC = "geotiff:rpc"
"""These are the 92 numbers of a satellite's rational polynomials, in the order of their tag."""
CRS = "crs"
"""This is text such as EPSG:32633, or WKT, or else OWN_CRS and the keys that define it."""
OWN_CRS = "GeoTIFF:"
GEO_KEYS = "geotiff:keys"
"""This JSON has all the keys with which a GeoTIFF states that CRS."""

OF_PLACE = (TRANSFORM, REGISTRATION, GCPS, RPC, CRS, GEO_KEYS)
BAND = "band:"
"""An attribute with this prefix speaks of no place. It lists a text, or "", for each band."""
BAND_PACKING = {f"{BAND}scale": "scale_factor", f"{BAND}offset": "add_offset"}
"""These stand for the attributes of CF where the bands differ in them."""
ROWS_AND_COLUMNS = (("y", "lat", "latitude"), ("x", "lon", "longitude"))


def is_placed(attributes: Attributes) -> bool:
    return any(key in attributes for key in (TRANSFORM, GCPS, RPC))


def from_corner(transform: Sequence[float], attributes: Attributes) -> list[float]:
    """Return a transform that counts from the corner of the first pixel."""
    a, b, x, d, e, y = map(float, transform[:6])
    half = 0.5 if attributes.get(REGISTRATION) == "node" else 0
    return [a, b, x - half * (a + b), d, e, y - half * (d + e)]


def transform_in(attributes: Attributes) -> list[float] | None:
    """Return the transform from the corner, if there is one."""
    numbers = np.ravel(attributes.get(TRANSFORM, ()))
    is_affine = numbers.dtype.kind in "iuf" and len(numbers) in (6, 9)
    return from_corner(numbers.tolist(), attributes) if is_affine else None


def affine_in(value: Any) -> list[float]:
    """Return the numbers of a transform, which GDAL writes as text."""
    try:
        return list(map(float, value.split())) if isinstance(value, str) else numbers_in(value)
    except ValueError:
        return []


def from_gdal(numbers: Sequence[float]) -> list[float]:
    """GDAL's GeoTransform has each origin before its steps."""
    return [numbers[n] for n in (1, 2, 0, 4, 5, 3)]


def to_gdal(transform: Sequence[float]) -> list[float]:
    return [transform[n] for n in (2, 0, 1, 5, 3, 4)]
