"""Translating a CRS that has no code, between GeoTIFF's keys and WKT. Only GDAL knows how."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from arraysplit_cli.conventions.georeference import GEO_KEYS, TRANSFORM
from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.tiff import geo
from arraysplit_cli.formats.tiff.directories import LONG, Code, Tag, Variant, front_of, pages_of
from arraysplit_cli.model.contents import Attributes, Variable
from arraysplit_cli.storage import File


class _Bytes(File):
    path = "a CRS"

    def __init__(self, data: bytes) -> None:
        self.data = data

    @property
    def size(self) -> int:
        return len(self.data)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        buffer[:] = self.data[offset : offset + len(buffer)]


@contextmanager
def _in_memory(crs: str, data: bytes | None = None) -> Iterator[Any]:
    try:
        from rasterio.io import MemoryFile
    except ImportError as error:
        raise Refusal(
            "a CRS that has no EPSG code, or only that, needs rasterio to pass between GeoTIFF and "
            "other formats: pip install rasterio"
        ) from error
    try:
        with warnings.catch_warnings(action="ignore"), MemoryFile(data) as file:
            yield file
    except Exception as error:  # GDAL has many errors.
        raise Refusal(f"the CRS {crs[:80]} cannot be translated: {error}") from error


def keys_from(crs: str) -> geo.Keys:
    with _in_memory(crs) as file:
        file.open(driver="GTiff", width=1, height=1, count=1, dtype="uint8", crs=crs).close()
        found = geo.read(next(pages_of(_Bytes(file.read())))[0])
        if GEO_KEYS not in found:
            raise ValueError("GeoTIFF has no keys for it. Use --format zarr or hdf5.")
        return geo.keys_of(found) or {}


def wkt_from(crs: str, attributes: Attributes) -> str:
    codes = (Code.WIDTH, Code.LENGTH, Code.STRIP_OFFSETS, Code.STRIP_SIZES)
    tags = {int(code): Tag(LONG, [1]) for code in codes}
    tags |= geo.tags_of({**attributes, TRANSFORM: [1, 0, 0, 0, -1, 0]})
    data = bytes(front_of(Variant("<", False), [tags]))
    with _in_memory(crs, data) as file, file.open() as raster:
        return str(raster.crs.to_wkt()) if raster.crs else ""


def wkt_from_cf(mapping: Variable) -> str:
    way_out = f"To write no CRS, give --exclude {mapping.name}."
    try:
        from pyproj import CRS
    except ImportError as error:
        raise Refusal(
            f"{mapping.name} has no WKT, so it needs: pip install pyproj. {way_out}"
        ) from error
    plain = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in mapping.attributes.items()}
    try:
        return str(CRS.from_cf(plain).to_wkt())
    except Exception as error:  # A missing parameter is a KeyError.
        raise Refusal(f"{mapping.name} states no known CRS: {error}. {way_out}") from error
