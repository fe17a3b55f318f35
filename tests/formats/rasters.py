"""Making GeoTIFFs with rasterio, and asking it what one holds."""

import warnings

import numpy as np
import rasterio
from rasterio.transform import Affine

PLACE = Affine(10.1, 0, 500000.3, 0, -10.1, 4100000.7)
TILED = {"tiled": True, "blockxsize": 16, "blockysize": 16}


def pixels(shape=(3, 40, 56), dtype="u2"):
    return (np.random.default_rng(0).random(shape) * 99 + 1).astype(dtype)


def opened(path, *mode, **profile):
    with warnings.catch_warnings(action="ignore"):
        return rasterio.open(path, *mode, **profile)


def save_raster(path, values, edit=lambda file: None, **options):
    count, height, width = values.shape
    profile = {"driver": "GTiff", "crs": "EPSG:32633", "transform": PLACE} | options
    sizes = {"count": count, "height": height, "width": width, "dtype": values.dtype}
    with opened(path, "w", **sizes, **profile) as file:
        file.write(values)
        edit(file)


def seen(path):
    """All that a user of rasterio would notice."""
    with opened(path) as file:
        is_mapped = file.colorinterp[0].name == "palette"
        return {
            "values": file.read().tobytes(),
            "masks": file.read_masks().tobytes(),
            "profile": {**file.profile, "nodata": repr(file.nodata)},
            "bands": (file.descriptions, file.scales, file.offsets, file.units, file.colorinterp),
            "tags": [file.tags(band) for band in range(file.count + 1)],
            "predictor": file.tags(ns="IMAGE_STRUCTURE").get("PREDICTOR"),
            "colormap": is_mapped and file.colormap(1),
            "points": ([(p.row, p.col, p.x, p.y) for p in file.gcps[0]], file.gcps[1]),
            "rpcs": file.rpcs and file.rpcs.to_dict(),
            "overviews": [
                file.read(1, out_shape=(file.height // n, file.width // n)).tobytes()
                for n in file.overviews(1)
            ],
        }
