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
from arraysplit_cli.model.documents import record
from arraysplit_cli.model.elements import (
    dtype_from_json,
    dtype_to_json,
    from_bytes,
    is_string,
    string_text,
)
from arraysplit_cli.model.layout import DType, Layout


def contents_to_json(contents: Contents, parts_format: str | None = None) -> dict[str, Any]:
    """Large attributes are left out if the parts have the source's format, and so hold them."""

    def listed(attributes: Attributes) -> list[Any]:
        large = large_attributes(attributes) if parts_format == contents.format else {}
        left_out = large.keys() - {WHOLE_XML}  # No part has that.
        return attributes_to_json({k: v for k, v in attributes.items() if k not in left_out})

    return {
        "format": contents.format,
        "version": contents.version,
        "native": contents.native,
        "groups": [[path, listed(own)] for path, own in contents.groups.items()],
        "arrays": [_variable_to_json(v, listed(v.attributes)) for v in contents.variables],
    }


def _variable_to_json(variable: Variable, attributes: list[Any]) -> dict[str, Any]:
    entry = {
        "name": variable.name,
        "shape": variable.shape,
        "dtype": dtype_to_json(variable.dtype),
        "role": variable.role,
        "dims": variable.dims,
        "fill": None if variable.fill is None else variable.fill.hex(),
        "storage": storage_to_json(variable.storage),
        "attributes": attributes,
        "native": variable.native,
    }
    if variable.axes is not None:
        entry["native_axes"] = variable.axes
    if packed := variable.packed:
        entry["packed"] = {
            "dtype": dtype_to_json(packed.dtype),
            "attributes": attributes_to_json(packed.attributes),
            "fill": None if packed.fill is None else packed.fill.hex(),
        }
    return entry


def storage_to_json(storage: Storage) -> dict[str, Any]:
    return storage._asdict() | {"compression": storage.compression._asdict()}


def contents_from_json(document: dict[str, Any]) -> Contents:
    return Contents(
        document["format"],
        tuple(map(_variable_from_json, document["arrays"])),
        {path: _attributes_from_json(entries) for path, entries in document["groups"]},
        document["version"],
        native=document["native"],
    )


def _variable_from_json(entry: dict[str, Any]) -> Variable:
    own, (dtype, attributes, fill) = entry["storage"], _typed_from_json(entry)
    shapes = {
        key: tuple(own[key]) for key in ("chunks", "shards", "limits") if own[key] is not None
    }
    storage = record(Storage, own, compression=record(Compression, own["compression"]), **shapes)
    return Variable(
        entry["name"],
        tuple(entry["shape"]),
        Layout(dtype, storage.order, chunk=storage.chunks),
        storage,
        tuple(entry["dims"]),
        attributes,
        fill,
        Role(entry["role"]),
        native=entry["native"],
        axes=tuple(entry["native_axes"]) if "native_axes" in entry else None,
        packed=Packed(*_typed_from_json(entry["packed"])) if "packed" in entry else None,
    )


def _typed_from_json(entry: dict[str, Any]) -> tuple[DType, Attributes, bytes | None]:
    fill = None if entry["fill"] is None else bytes.fromhex(entry["fill"])
    return dtype_from_json(entry["dtype"]), _attributes_from_json(entry["attributes"]), fill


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
            dtype, data = dtype_to_json(value.dtype), value.tobytes().hex()
            entries.append({"name": key, "dtype": dtype, "shape": value.shape, "hex": data})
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
