"""Data types and fill values, between NumPy and Zarr's JSON."""

import base64
import math
from typing import Any

import numpy as np

from arraysplit_cli.model.elements import BYTE_STRINGS, TEXT, from_bytes, is_text, raw_bytes
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.small_floats import SMALL_FLOATS, dtype_named, is_small_float, kind_of

_NUMBERS = {
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "complex64", "complex128",
}  # fmt: skip
_SIZED = {"U": "fixed_length_utf32", "S": "null_terminated_bytes", "V": "raw_bytes"}
_TIMES = {"M": "numpy.datetime64", "m": "numpy.timedelta64"}
_STRINGS = {"string": TEXT, "variable_length_bytes": BYTE_STRINGS, "bytes": BYTE_STRINGS}


def dtype_from_v2(text: Any) -> DType:
    if isinstance(text, str):
        return dtype_named(text)
    return np.dtype(
        [(name, dtype_from_v2(kind), *map(tuple, shape)) for name, kind, *shape in text]
    )


def dtype_to_v2(dtype: DType) -> Any:
    if dtype.names is None:
        return dtype.str
    return [[name, dtype_to_v2(dtype[name])] for name in dtype.names]


def dtype_from_v3(entry: Any) -> DType:
    """Return the little-endian dtype for a data type. The `bytes` codec may change that order."""
    name, settings = named_entry(entry)
    if name in _NUMBERS:
        return np.dtype(name).newbyteorder("<")
    if name in SMALL_FLOATS:
        return dtype_named(name)
    if name in _STRINGS:
        return _STRINGS[name]
    if name[:1] == "r" and name[1:].isdigit():
        return np.dtype(f"V{int(name[1:]) // 8}")
    for kind, known in _SIZED.items():
        if name == known:
            return np.dtype(f"<{kind}{settings['length_bytes'] // (4 if kind == 'U' else 1)}")
    for kind, known in _TIMES.items():
        if name == known:
            unit = f"[{settings['scale_factor']}{settings['unit']}]"
            return np.dtype(f"<{kind}8{'' if settings['unit'] == 'generic' else unit}")
    if name in ("structured", "struct"):
        fields = [
            (f["name"], f["data_type"]) if isinstance(f, dict) else f for f in settings["fields"]
        ]
        return np.dtype([(field, dtype_from_v3(kind)) for field, kind in fields])
    raise ValueError(f"the data type {name} is not known")


def dtype_to_v3(dtype: DType) -> Any:
    if dtype.kind == "O":
        return "string" if is_text(dtype) else "variable_length_bytes"
    if dtype.names is not None:
        # zarr 3.1 reads only this spelling, and later releases still do.
        fields = [[name, dtype_to_v3(dtype[name])] for name in dtype.names]
        return {"name": "structured", "configuration": {"fields": fields}}
    if kind_of(dtype) in _SIZED:
        return {"name": _SIZED[dtype.kind], "configuration": {"length_bytes": dtype.itemsize}}
    if dtype.kind in _TIMES:
        unit, scale = np.datetime_data(dtype)
        return {"name": _TIMES[dtype.kind], "configuration": {"unit": unit, "scale_factor": scale}}
    return dtype.name


def obstacle(dtype: DType, version: int) -> str | None:
    """Return why the zarr library could not read `dtype` back right, or None if it can. Small
    floats are an extension of Zarr 3, which tensorstore reads."""
    if is_small_float(dtype):
        return "Zarr 2 has no such type; try --zarr-format 3" if version == 2 else None
    if dtype.names is None:
        return None if dtype.kind in "OUSVMm" or dtype.name in _NUMBERS else "Zarr has no such type"
    for field in (dtype[name] for name in dtype.names):
        if field.subdtype or field.hasobject:
            return "Zarr has no fields that are arrays or of variable length"
        if version == 2 and field.names is not None:
            return "Zarr 2 cannot be read with nested fields; try --zarr-format 3"
        if version == 3 and field.names is None and field.str[0] == ">":
            return "Zarr 3 misreads big-endian fields; try --zarr-format 2"
        if reason := obstacle(field, version):
            return reason
    return None


def named_entry(entry: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(entry, str):
        return entry, {}
    return entry["name"], entry.get("configuration") or {}


def fill_from_json(value: Any, dtype: DType) -> bytes | None:
    if value is None:
        return None
    if is_small_float(dtype) and not str(value).startswith("0x"):
        return np.array(float(value)).astype(dtype).tobytes()
    if dtype.kind == "O":
        if is_text(dtype):
            return str(value).encode()
        return bytes(value) if isinstance(value, list) else base64.b64decode(value or "")
    if kind_of(dtype) in "SV" and isinstance(value, str):
        return base64.b64decode(value).ljust(dtype.itemsize, b"\0")[: dtype.itemsize]
    if dtype.kind == "V" and isinstance(value, list):
        return bytes(value)
    if isinstance(value, dict):
        return b"".join(fill_from_json(value[n], dtype[n]) or b"" for n in dtype.names or ())
    if dtype.kind == "c":
        half = np.dtype(f"{dtype.str[0]}f{dtype.itemsize // 2}")
        parts = value if isinstance(value, list) else [value, 0]
        return b"".join(fill_from_json(part, half) or b"" for part in parts)
    if kind_of(dtype) == "f" and isinstance(value, str) and value.startswith("0x"):
        return int(value, 16).to_bytes(dtype.itemsize, "big" if dtype.str[0] == ">" else "little")
    if dtype.kind in "SV" and value == 0:
        return bytes(dtype.itemsize)
    with np.errstate(over="ignore"):
        return np.array(float(value) if dtype.kind == "f" else value, dtype).tobytes()


def fill_to_json(fill: bytes | None, dtype: DType) -> Any:
    element = blank_element(fill, dtype)
    if dtype.kind == "O" and not is_text(dtype):
        return base64.b64encode(element.item()).decode()
    if kind_of(dtype) in "SV":
        data = raw_bytes(element).tobytes()
        return base64.b64encode(data.rstrip(b"\0") if dtype.kind == "S" else data).decode()
    if dtype.kind == "c":
        return [float_to_json(float(part)) for part in (element.real, element.imag)]
    if kind_of(dtype) == "f":
        return float_to_json(float(element))
    return element.astype(np.int64).item() if dtype.kind in _TIMES else element.item()


def float_to_json(number: float) -> float | str:
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def blank_element(fill: bytes | None, dtype: DType) -> Values:
    """Return the element that an absent chunk holds, as a 0-d array."""
    if dtype.kind == "O":
        text = is_text(dtype)
        return np.array((fill or b"").decode(errors="replace") if text else fill or b"", object)
    return from_bytes(fill or bytes(dtype.itemsize), dtype, ())
