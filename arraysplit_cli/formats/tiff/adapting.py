"""How an array of any shape is laid out as a TIFF: its pages, its bands and its tiles."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from arraysplit_cli.conventions import georeference
from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.formats.codecs import working_bytes
from arraysplit_cli.formats.conversion import name_losses, out_of_netcdf3
from arraysplit_cli.formats.tiff import coding, geo, metadata, microscopy
from arraysplit_cli.formats.tiff.coding import Coding
from arraysplit_cli.formats.tiff.directories import Code
from arraysplit_cli.formats.tiff.own_crs import keys_from
from arraysplit_cli.formats.tiff.segments import rows_axis
from arraysplit_cli.formats.tiff.store import MASK_NAME
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import (
    LONE_NAME,
    Compression,
    Contents,
    LeaveOut,
    Storage,
    Variable,
    ancestors,
)
from arraysplit_cli.model.elements import dtype_text
from arraysplit_cli.model.layout import Layout

_MOST_BANDS = 2**16 - 1
_MOST_LAST_CHANNELS = 16
_CHANNELS = ("c", "s", "band", "bands", "channel", "channels")
_TILE_STEP, _USUAL_STRIP_BYTES, _MOST_STRIP_BYTES = 16, 2**18, 4 * 2**20
_OTHER_FORMAT = "Use --format zarr, hdf5 or npy."


def adapt(wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
    arrays = out_of_netcdf3(wanted).arrays
    if arrays[1:] and not all(array.native_to("tiff") for array in arrays):
        names = list_text([array.name for array in arrays])
        raise Refusal(f"a TIFF is made of one array, not of {names}. Choose one with --dataset.")
    name_losses(wanted, "tiff", leave_out)
    masks = [array for array in arrays[1:] if array.native["is_mask"]]
    variables, count, is_described = [], 0, microscopy.is_wanted(arrays, suffix)
    for array in arrays:
        groups = [wanted.groups.get(group, {}) for group in ancestors(array.name)[::-1] or [""]]
        pairs = (pair for own in (*groups, array.attributes) for pair in own.items())
        attributes = {key: value for key, value in pairs if key not in metadata.OF_OTHER_ARRAYS}
        samples = (microscopy.samples_of if is_described else _plain_samples_of)(array)
        variable = _adapted(
            replace(array, attributes=attributes), samples, array in masks, leave_out
        )
        if is_described:
            variable = microscopy.with_kind(variable, suffix, is_alone=not arrays[1:])
        name = MASK_NAME if array in masks else f"{LONE_NAME}{count or ''}"
        variables.append(replace(variable, name=name if arrays[1:] else ""))
        count += array not in masks
    if len({v.dtype.byteorder for v in variables if v.dtype.itemsize > 1}) > 1:
        raise Refusal("the images of a TIFF have one byte order. Give one --cast for all.")
    return Contents("tiff", tuple(variables))


def _adapted(array: Variable, samples: str | None, is_mask: bool, leave_out: LeaveOut) -> Variable:
    dtype, shape, native = array.dtype, array.shape, array.native_to("tiff")
    if dtype.kind not in "biufc" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
        raise Refusal(f"TIFF has no type for {dtype_text(dtype)[:80]}. {_OTHER_FORMAT}")
    if packing.is_unsigned(array):
        raise Refusal(
            f"{array.label} is marked _Unsigned, which TIFF's readers miss. Give --unpack."
        )
    if len(shape) < 2:
        raise Refusal(
            f"a TIFF has rows and columns, and the output has the shape {shape}. {_OTHER_FORMAT}"
        )
    y = rows_axis(shape, samples == "last")
    bands = {"last": shape[-1], "planes": shape[y - 1], None: 1}[samples]
    if bands > _MOST_BANDS:
        raise Refusal(f"a TIFF has at most {_MOST_BANDS:,} bands, not {bands:,}. {_OTHER_FORMAT}")
    attributes = metadata.storable(array, leave_out) | _place(array, y)
    if not native and samples == "last" and bands in (3, 4) and dtype == "u1":
        attributes.setdefault(metadata.COLOURS, ["red", "green", "blue", ""][:bands])
    array = replace(array, attributes=attributes)
    storage, layout, tile_tags = _storage(array, samples, bands)
    if is_mask and dtype.str[1:] not in ("b1", "u1"):
        raise Refusal(f"{array.name} must stay bool. Cast only the image, with --cast data=DTYPE.")
    is_alike = bands == native.get("bands") and not array.is_retyped
    photometric = native.get("photometric")
    if is_mask:
        photometric = metadata.MASK
    elif photometric == metadata.MASK or not (is_alike or photometric == metadata.MINISWHITE):
        photometric = None
    own = {
        "format": "tiff",
        "order": native.get("order", "<"),
        "samples": samples,
        "strip_bytes": native.get("strip_bytes") or _USUAL_STRIP_BYTES,
        "tile_tags": tile_tags,
        "photometric": photometric,
        "is_mask": is_mask,
        "is_sparse": bool(native.get("is_sparse")),
        "is_described": bool(native.get("is_described")),
        "tags": [
            tag for tag in native.get("tags", []) if is_alike or tag[0] in (Code.XMP, Code.IPTC)
        ],
    }
    return Variable("", shape, layout, storage, array.dims, attributes, native=own)


def _plain_samples_of(array: Variable) -> str | None:
    """Return whether the bands are the "last" axis, or "planes" before the rows, or neither.

    Other axes become pages, of which GDAL shows only the first. So a third axis becomes bands,
    unless it is known as the depth or the time of a microscope.
    """
    shape, native = array.shape, array.native_to("tiff")
    if len(shape) < 3:
        return None
    names = [name.lower() for name in microscopy.axis_names(array)]
    rows, columns = georeference.ROWS_AND_COLUMNS
    if names[-1] in _CHANNELS or {names[-3], names[-2]} <= {*rows, *columns}:
        return "last"
    if not any(names[-3:]) and shape[-1] <= _MOST_LAST_CHANNELS and shape[-1] < min(shape[-3:-1]):
        return "last"
    if native and array.axes is None and any(names) and native["samples"] != "last":
        return "planes" if native["samples"] else None  # A TIFF keeps its pages or its planes.
    if georeference.is_placed(array.attributes) or names[-3] == "s":
        return "planes"
    is_stack = len(shape) > 3 or names[0] in ("t", "z") or shape[0] > _MOST_BANDS
    return None if is_stack else "planes"


def _place(array: Variable, y: int) -> dict[str, Any]:
    """Return the attributes that place the pages, if they must be put in other terms."""
    attributes = array.attributes
    if georeference.is_placed(attributes):
        names = [name.lower() for name in microscopy.axis_names(array)[y : y + 2]]
        for name, own in zip(names, georeference.ROWS_AND_COLUMNS[::-1], strict=True):
            if name in own or (name in _CHANNELS):
                raise Refusal(
                    f"a GeoTIFF needs its rows and then its columns, and would have {names[0]} and "
                    f"{names[1]}. Put them so with --transpose."
                )
    if (keys := geo.keys_of(attributes)) is None and georeference.is_placed(attributes):
        keys = keys_from(attributes[georeference.CRS])
    return geo.with_keys(keys) if keys else {}


def _storage(array: Variable, samples: str | None, bands: int) -> tuple[Storage, Layout, Any]:
    """Tiles that may have lost digits keep their coding only if the engine can move them all."""
    dtype, storage, native = array.dtype, array.storage, array.native_to("tiff")
    bits, code, predictor = native.get("coding", (0, 0, 1))
    is_moved = bool(storage.lossy and native.get("tile_tags") and samples == native["samples"])
    is_moved &= bands == native.get("bands") and not array.is_retyped
    name, level = storage.compression[:2]
    if not is_moved:
        codes = {own: code for code, own in coding.WRITTEN.items()}
        if name not in (codes if native else ("none", "gzip", "zstd")):
            name, level = "gzip", None
        bits, code = 1 if dtype.kind == "b" else 8 * dtype.itemsize, codes[name]
        if name in ("none", "packbits") or dtype.kind in "bc":
            predictor = 1
        elif storage.compression.shuffle or predictor > 2 or (predictor > 1 and array.is_retyped):
            predictor = coding.FLOAT_DIFFERENCES if dtype.kind == "f" else coding.DIFFERENCES
    compression = Compression(name, level if level is None else int(level))
    chunk, is_tiled = _chunk(array, samples == "last")
    if name == "none" and not is_tiled and bits > 1:
        return Storage(), Layout(dtype, flat=True), []
    nodata, tags = metadata.nodata_of(array), native["tile_tags"] if is_moved else []
    blank = np.array(0 if nodata is None else nodata, dtype).tobytes()
    own = Coding(dtype, bits, code, predictor, is_tiled, samples == "last", blank, "")
    steps = filter(None, [coding.step_of(code, compression.level)])
    layout = Layout(
        dtype,
        chunk=chunk,
        encoding=own._replace(facts=ascii(tags)) if is_moved else own,
        codec_bytes=working_bytes(steps, chunk, dtype, encoding=True),
    )
    return Storage("C", chunk, None, compression, lossy=is_moved), layout, tags


def _chunk(array: Variable, has_samples: bool) -> tuple[Shape, bool]:
    """Return a tile or a strip, and whether it is a tile. Each side of one is a multiple of 16."""
    shape, native, y = array.shape, array.native_to("tiff"), rows_axis(array.shape, has_samples)
    (length, width), chunks = shape[y : y + 2], array.storage.chunks
    rows, columns = chunks[y : y + 2] if chunks else (length, width)
    is_tiled = columns not in (width, native.get("strips"))
    if chunks and native and not native["strips"]:
        is_tiled |= not (rows % _TILE_STEP or columns % _TILE_STEP)
    if is_tiled:
        rows, columns = (-(-n // _TILE_STEP) * _TILE_STEP for n in (rows, columns))
    else:
        most = _MOST_STRIP_BYTES // max(prod(shape[y + 1 :]) * array.dtype.itemsize, 1)
        rows, columns = min(rows, length, rows if chunks and columns == width else most), width
    return tuple(max(n, 1) for n in (*[1] * y, rows, columns, *shape[y + 2 :])), is_tiled
