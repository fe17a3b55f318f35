"""The metadata of a new array, which is the source's own where that still fits."""

from dataclasses import replace
from typing import Any

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.zarr import nczarr, types
from arraysplit_cli.formats.zarr.attributes import (
    DIMENSIONS,
    FILL,
    encoded_fill,
    fill_attribute,
    to_json,
)
from arraysplit_cli.formats.zarr.codecs import BLOSC_SHUFFLES
from arraysplit_cli.formats.zarr.metadata import Document, Metadata
from arraysplit_cli.model.contents import Compression, LeaveOut, Variable, base_of
from arraysplit_cli.model.documents import reading
from arraysplit_cli.model.elements import TEXT, dtype_text, is_string, is_text, packed
from arraysplit_cli.model.layout import DType

_LITTLE = {"name": "bytes", "configuration": {"endian": "little"}}


def new_array(
    variable: Variable, version: int, in_group: bool, separator: str, leave_out: LeaveOut
) -> Variable:
    """A new array of Zarr 2 has the `separator` in the names of its chunks."""
    native = variable.native_to("zarr")
    with reading(f"the manifest has damaged Zarr metadata for {variable.label}"):
        earlier = Metadata(native["document"]) if native else None
    # Zarr 2 holds names in xarray's way alone, which has a say in the fill value too.
    gains_names = version == 2 and variable.axes is not None and any(variable.dims)
    gains_names &= DIMENSIONS not in native.get("conventions", ())
    if earlier and (earlier.version != version or earlier.dtype != variable.dtype or gains_names):
        earlier = None
    dtype = earlier.dtype if earlier else _stored_dtype(variable, version, leave_out)
    document = (
        dict(earlier.document) if earlier else _new_document(variable, dtype, version, separator)
    )
    document.pop(nczarr.PLANNED_CHUNKS, None)
    if version == 2 and not earlier:
        variable = _without_checksum(variable, leave_out)
    _set_storage(document, variable, dtype, earlier)

    dims = [dim and base_of(dim) for dim in variable.dims]
    attributes = dict(variable.attributes)
    conventions = dict(native["conventions"]) if earlier else {}
    if earlier:
        attributes.pop(FILL, None)
    elif any(dims) or (in_group and not variable.shape):
        fill = fill_attribute(attributes, dtype)
        if version == 2:
            # xarray masks whatever equals a Zarr 2 fill value, so only `_FillValue` may be one.
            conventions[DIMENSIONS] = dims
            document["fill_value"] = None
            if fill is not None:
                del attributes[FILL]
                document["fill_value"] = types.fill_to_json(fill.tobytes(), dtype)
        elif attributes.pop(FILL, None) is not None:
            if fill is not None and dtype.kind in "iuf":
                conventions[FILL] = encoded_fill(fill)
            else:
                leave_out(f"the attribute {FILL} of {variable.label}")
    if DIMENSIONS in conventions:
        conventions[DIMENSIONS] = [
            (variable.dim(axis) and dims[axis]) or f"dim_{axis}"
            for axis in range(len(variable.shape))
        ]
    if version == 3 and (any(dims) or document.get("dimension_names")):
        document["dimension_names"] = dims or [None] * len(variable.shape)

    metadata = Metadata(document)
    codec_bytes = metadata.codec_bytes(encoding=True)
    return replace(
        variable,
        layout=nczarr.planned_layout(metadata)._replace(codec_bytes=codec_bytes),
        storage=metadata.storage,
        attributes=to_json(attributes, variable.label, leave_out) | conventions,
        native={"format": "zarr", "document": document},
    )


def _stored_dtype(variable: Variable, version: int, leave_out: LeaveOut) -> DType:
    dtype = variable.dtype
    if is_string(dtype):
        return dtype if variable.native_to("zarr") else TEXT
    reason = (
        "only strings can vary in length" if dtype.kind == "O" else types.obstacle(dtype, version)
    )
    if reason:
        fact = f"{variable.label} of type {dtype_text(dtype)} cannot be stored: {reason}."
        way_out = f" Leave it out with --exclude {variable.name}." if "/" in variable.name else ""
        raise Refusal(fact + way_out)
    if packed(dtype).itemsize != dtype.itemsize:
        leave_out(f"the padding between the fields of {variable.label}")
    return packed(dtype)


def _without_checksum(variable: Variable, leave_out: LeaveOut) -> Variable:
    """Drop a checksum, which in Zarr 2 is a filter. tensorstore opens no array that has filters."""
    compression = variable.storage.compression
    if not compression.checksum:
        return variable
    if compression.name not in ("gzip", "bzip2"):  # These have a checksum of their own.
        leave_out(f"the checksums of {variable.label}, which not every reader of Zarr 2 has")
    storage = variable.storage._replace(compression=compression._replace(checksum=False))
    return replace(variable, storage=storage)


def _new_document(variable: Variable, dtype: DType, version: int, separator: str) -> Document:
    fill = variable.fill if dtype == variable.dtype else None
    if version == 2:
        return {
            "zarr_format": 2,
            "dtype": types.dtype_to_v2(dtype),
            "fill_value": None if fill is None else types.fill_to_json(fill, dtype),
            "dimension_separator": separator,
        }
    return {
        "zarr_format": 3,
        "node_type": "array",
        "data_type": types.dtype_to_v3(dtype),
        "fill_value": types.fill_to_json(fill, dtype),
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
    }


def _set_storage(
    document: Document, variable: Variable, dtype: DType, earlier: Metadata | None
) -> None:
    storage, version = variable.storage, document["zarr_format"]
    chunks = list(storage.chunks or ())
    document["shape"] = list(variable.shape)
    codecs = _kept_codecs(variable, earlier) if earlier else None
    if codecs is None:
        codecs = _layout_codecs(variable, dtype, version)
        codecs += _compressors(storage.compression, dtype, version)
    if version == 2:
        if not earlier or codecs != earlier.codecs:
            compressed = storage.compression.name != "none"
            document["filters"] = (codecs[:-1] if compressed else codecs) or None
            document["compressor"] = codecs[-1] if compressed else None
        return document.update(chunks=chunks, order=storage.order)
    if storage.shards:
        sharding = (earlier and earlier.sharding) or {
            "index_codecs": [_LITTLE, {"name": "crc32c"}],
            "index_location": "end",
        }
        sharding = sharding | {"chunk_shape": chunks, "codecs": codecs}
        codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    grid = {"name": "regular", "configuration": {"chunk_shape": list(storage.shards or chunks)}}
    return document.update(chunk_grid=grid, codecs=codecs)


def _kept_codecs(variable: Variable, earlier: Metadata) -> list[Any] | None:
    storage = variable.storage
    if (storage.compression, storage.order) != (earlier.storage.compression, earlier.storage.order):
        return None
    names = [name for name, _ in earlier.entries]
    if variable.axes is not None and "transpose" in names:
        return None
    if "sharding_indexed" in names and (storage.chunks != earlier.chunk or variable.axes):
        return None
    if not storage.lossy and earlier.storage.lossy:
        return None
    return list(earlier.codecs)


def _layout_codecs(variable: Variable, dtype: DType, version: int) -> list[Any]:
    strings = "vlen-utf8" if is_text(dtype) else "vlen-bytes"
    if version == 2:
        return [{"id": strings}] if dtype.hasobject else []
    codecs: list[Any] = []
    if variable.storage.order == "F" and len(variable.shape) > 1:
        order = list(reversed(range(len(variable.shape))))
        codecs.append({"name": "transpose", "configuration": {"order": order}})
    if dtype.hasobject:
        return [*codecs, {"name": strings, "configuration": {}}]
    endian = "big" if dtype.str[0] == ">" else "little"
    return [*codecs, {"name": "bytes", "configuration": {"endian": endian}}]


def _portable_level(compression: Compression) -> int | None:
    """Return the nearest level that both zarr and tensorstore accept."""
    if compression.level is None:
        return None
    level = int(compression.level)  # A manifest may hold it as text, as netCDF-C wrote it.
    if compression.name == "gzip" and level < 0:
        return 6  # This is zlib's default, which -1 stands for.
    lowest, highest = (-(2**17), 22) if compression.name == "zstd" else (0, 9)
    return min(max(level, lowest), highest)


def _compressors(compression: Compression, dtype: DType, version: int) -> list[Any]:
    """Return codecs that other implementations read too. So only Blosc may shuffle."""
    name, _, inner = compression.name.partition("-")
    level = _portable_level(compression)
    settings: dict[str, Any]
    if name in ("lz4", "lzf", "bitshuffle", "blosc2") and (name, version) != ("lz4", 2):
        name, inner, level = "blosc", "lz4", None
    if name == "none":
        settings = {}
    elif name == "blosc":
        shuffle = int(compression.shuffle)
        settings = {
            "cname": inner if inner in ("blosclz", "lz4hc", "zlib", "zstd") else "lz4",
            "clevel": 5 if level is None else level,
            "shuffle": shuffle if version == 2 else BLOSC_SHUFFLES[shuffle],
            "blocksize": 0,
        } | ({"typesize": 1 if dtype.hasobject else dtype.itemsize} if version == 3 else {})
    elif name == "gzip":
        settings = {"level": 4 if level is None else level}
    elif name == "lz4":
        settings = {"acceleration": 1}
    elif name == "bzip2":
        name, settings = "bz2" if version == 2 else "numcodecs.bz2", {"level": level or 9}
    else:
        name, settings = "zstd", {"level": level if name == "zstd" and level else 0}
        settings |= {"checksum": False} if version == 3 else {}
    codec = {"id": name, **settings} if version == 2 else {"name": name, "configuration": settings}
    codecs = [] if name == "none" else [codec]
    if compression.checksum:
        return [{"id": "fletcher32"}, *codecs] if version == 2 else [*codecs, {"name": "crc32c"}]
    return codecs
