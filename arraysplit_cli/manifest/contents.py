"""A file's description as JSON: what a join needs to bring its storage back."""

import json
from typing import Any

import numpy as np

from arraysplit_cli.conventions.calibration import WHOLE_XML
from arraysplit_cli.model.contents import (
    Attributes,
    Compression,
    Contents,
    Packed,
    Role,
    Storage,
    Variable,
    large_attributes,
)
from arraysplit_cli.model.elements import (
    dtype_from_json,
    dtype_to_json,
    from_bytes,
    is_string,
    string_text,
)
from arraysplit_cli.model.layout import Layout


def to_json(contents: Contents, parts_format: str | None = None) -> dict[str, Any]:
    """Large attributes are left out if the parts have the source's format, and so hold them."""

    def listed(attributes: Attributes) -> list[Any]:
        large = large_attributes(attributes) if parts_format == contents.format else {}
        left_out = large.keys() - {WHOLE_XML}  # No part has that.
        return attributes_to_json({k: v for k, v in attributes.items() if k not in left_out})

    arrays = [
        {
            "name": variable.name,
            "shape": variable.shape,
            "dtype": dtype_to_json(variable.dtype),
            "role": variable.role,
            "dims": variable.dims,
            "fill": None if variable.fill is None else variable.fill.hex(),
            "storage": storage_to_json(variable.storage),
            "attributes": listed(variable.attributes),
            "native": variable.native,
        }
        | ({"native_axes": variable.axes} if variable.axes is not None else {})
        | ({"packed": _packed_to_json(variable.packed)} if variable.packed else {})
        for variable in contents.variables
    ]
    groups = [[path, listed(plain)] for path, plain in contents.groups.items()]
    head = {"format": contents.format, "version": contents.version, "native": contents.native}
    return head | {"groups": groups, "arrays": arrays}


def _packed_to_json(packed: Packed) -> dict[str, Any]:
    return {
        "dtype": dtype_to_json(packed.dtype),
        "attributes": attributes_to_json(packed.attributes),
        "fill": None if packed.fill is None else packed.fill.hex(),
    }


def _packed_from_json(entry: dict[str, Any]) -> Packed:
    fill = None if entry["fill"] is None else bytes.fromhex(entry["fill"])
    return Packed(dtype_from_json(entry["dtype"]), _attributes_from_json(entry["attributes"]), fill)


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
        axes=tuple(entry["native_axes"]) if "native_axes" in entry else None,
        packed=_packed_from_json(entry["packed"]) if "packed" in entry else None,
    )


def is_recordable(value: Any) -> bool:
    """Whether a manifest can hold an attribute's value."""
    if isinstance(value, np.ndarray | np.generic):
        return not value.dtype.hasobject or is_string(value.dtype)
    return value is None or isinstance(value, str | int | float | list | dict)


def attributes_to_json(attributes: Attributes) -> list[Any]:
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
        elif is_recordable(value):
            entries.append({"name": key, "json": json.dumps(value)})
    return entries


def _attributes_from_json(entries: list[Any]) -> dict[str, Any]:
    def value(entry: Any) -> Any:
        if "json" in entry:
            return json.loads(entry["json"])
        data = bytearray.fromhex(entry["hex"])
        return from_bytes(data, dtype_from_json(entry["dtype"]), tuple(entry["shape"]))[()]

    return {entry["name"]: value(entry) for entry in entries}
