"""A file's description as JSON: what a join needs to bring its storage back."""

import json
from typing import Any

import numpy as np

from arraysplit_cli.model.contents import Attributes, Compression, Contents, Role, Storage, Variable
from arraysplit_cli.model.elements import (
    BYTE_STRINGS,
    TEXT,
    from_bytes,
    is_string,
    is_text,
    marks,
    string_text,
)
from arraysplit_cli.model.layout import DType, Layout

_MARKS = ("enum", "h5py_encoding", "h5py_opaque", "array")
"""These entries of a dtype's metadata are kept."""


def to_json(contents: Contents) -> dict[str, Any]:
    arrays = [
        {
            "name": variable.name,
            "shape": variable.shape,
            "dtype": dtype_to_json(variable.dtype),
            "role": variable.role,
            "dims": variable.dims,
            "fill": None if variable.fill is None else variable.fill.hex(),
            "storage": storage_to_json(variable.storage),
            "attributes": _attributes_to_json(variable.attributes),
            "native": variable.native,
        }
        for variable in contents.variables
    ]
    groups = [[path, _attributes_to_json(plain)] for path, plain in contents.groups.items()]
    head = {"format": contents.format, "version": contents.version, "native": contents.native}
    return head | {"groups": groups, "arrays": arrays}


def storage_to_json(storage: Storage) -> dict[str, Any]:
    codec = storage.compression
    compression = {"name": codec.name, "level": codec.level}
    return {
        "order": storage.order,
        "chunks": storage.chunks,
        "shards": storage.shards,
        "compression": compression | {"shuffle": codec.shuffle, "checksum": codec.checksum},
        "limits": storage.limits,
        "lossy": storage.lossy,
    }


def _storage_from_json(entry: dict[str, Any]) -> Storage:
    codec = entry["compression"]
    compression = Compression(codec["name"], codec["level"], codec["shuffle"], codec["checksum"])
    chunks, shards, limits = (
        None if entry[key] is None else tuple(entry[key]) for key in ("chunks", "shards", "limits")
    )
    return Storage(entry["order"], chunks, shards, compression, limits, entry["lossy"])


def from_json(document: dict[str, Any]) -> Contents:
    return Contents(
        document["format"],
        tuple(map(_variable, document["arrays"])),
        {path: _attributes_from_json(entries) for path, entries in document["groups"]},
        document["version"],
        native=document["native"],
    )


def _variable(entry: dict[str, Any]) -> Variable:
    storage = _storage_from_json(entry["storage"])
    return Variable(
        entry["name"],
        tuple(entry["shape"]),
        Layout(dtype_from_json(entry["dtype"]), storage.order, chunk=storage.chunks),
        storage,
        tuple(entry["dims"]),
        _attributes_from_json(entry["attributes"]),
        None if entry["fill"] is None else bytes.fromhex(entry["fill"]),
        Role(entry["role"]),
        native=entry["native"],
    )


def dtype_to_json(dtype: DType) -> Any:
    if is_string(dtype):
        return "string" if is_text(dtype) else "bytes"
    entry: dict[str, Any] = {"type": dtype.str}
    if dtype.subdtype:
        entry = {"type": dtype_to_json(dtype.subdtype[0]), "shape": dtype.subdtype[1]}
    elif dtype.names is not None and dtype.fields is not None:
        fields: list[Any] = [(name, *dtype.fields[name]) for name in dtype.names]
        listed = [[name, dtype_to_json(kind), *rest] for name, kind, *rest in fields]
        entry = {"fields": listed, "itemsize": dtype.itemsize}
    if kept := {key: value for key, value in marks(dtype).items() if key in _MARKS}:
        entry["metadata"] = kept
    return dtype.str if entry.keys() == {"type"} else entry


def dtype_from_json(entry: Any) -> DType:
    if isinstance(entry, str):
        return {"string": TEXT, "bytes": BYTE_STRINGS}.get(entry) or np.dtype(entry)
    if "shape" in entry:
        return np.dtype((dtype_from_json(entry["type"]), tuple(entry["shape"])))
    kind: Any = entry.get("type") or {
        "names": [field[0] for field in entry["fields"]],
        "formats": [dtype_from_json(field[1]) for field in entry["fields"]],
        "offsets": [field[2] for field in entry["fields"]],
        "titles": [field[3] if len(field) > 3 else None for field in entry["fields"]],
        "itemsize": entry["itemsize"],
    }
    dtype: DType = (
        np.dtype(kind, metadata=entry["metadata"]) if "metadata" in entry else np.dtype(kind)
    )
    return dtype


def _attributes_to_json(attributes: Attributes) -> list[Any]:
    """A list keeps their order, and JSON text keeps a NaN out of the manifest's own JSON."""
    entries = []
    for key, value in attributes.items():
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            typed = {
                "dtype": dtype_to_json(value.dtype),
                "shape": value.shape,
                "hex": value.tobytes().hex(),
            }
            entries.append({"name": key} | typed)
        elif isinstance(value, np.ndarray) and is_string(value.dtype):
            entries.append({"name": key, "json": json.dumps(value.tolist(), default=string_text)})
        elif value is None or isinstance(value, str | int | float | list | dict):
            entries.append({"name": key, "json": json.dumps(value)})
    return entries


def _attributes_from_json(entries: list[Any]) -> dict[str, Any]:
    def value(entry: Any) -> Any:
        if "json" in entry:
            return json.loads(entry["json"])
        data = bytearray.fromhex(entry["hex"])
        return from_bytes(data, dtype_from_json(entry["dtype"]), tuple(entry["shape"]))[()]

    return {entry["name"]: value(entry) for entry in entries}
