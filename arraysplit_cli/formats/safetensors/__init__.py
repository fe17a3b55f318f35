"""safetensors: named tensors, each in one run of bytes. An index reads as one file of them all."""

import json
import os
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.formats import is_index
from arraysplit_cli.formats.base import Access, Format, NewFile, Store
from arraysplit_cli.formats.conversion import check_utf8, name_losses, named, plainly_named
from arraysplit_cli.formats.flat import FlatArray
from arraysplit_cli.formats.safetensors import header
from arraysplit_cli.formats.safetensors.header import Header, new_header, read_header
from arraysplit_cli.formats.safetensors.index import Index, described, read_index
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Contents, LeaveOut, Variable
from arraysplit_cli.model.elements import dtype_text, string_text
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.model.small_floats import kind_of
from arraysplit_cli.partition.names import by_number
from arraysplit_cli.storage import AnyPath, File, each, is_url, locate
from arraysplit_cli.storage.base import closed_on_error

_OPEN_SHARDS = 8
_TENSOR_BYTES = 400
"""An open file holds about this much memory for each of its tensors."""
_NUMBER_BYTES = 16
"""No number in a header is longer, with its comma."""


class TensorFile(Store):
    def __init__(self, file: File, header: Header) -> None:
        self.file, self.header, self._close = file, header, weakref.finalize(self, file.close)

    @property
    def footprint(self) -> int:
        return _TENSOR_BYTES * len(self.header.tensors)

    def array(self, name: str) -> Array:
        if (tensor := self.header.tensors.get(name)) is None:
            raise Refusal(f"{self.file.path} changed while it was in use.")
        return _OpenTensor(self, tensor)

    def close(self) -> None:
        self._close()


class _OpenTensor(FlatArray):
    def __init__(self, store: TensorFile, tensor: header.Tensor) -> None:
        super().__init__(store.file, tensor.offset, tensor.shape, Layout(tensor.dtype, flat=True))
        self._store = store  # Its file stays open for as long as it is in use.


class _Shards(Store):
    """An index may list a thousand shards, so only the last few stay open."""

    def __init__(self, index: Index) -> None:
        self.index, self._shard = index, lru_cache(_OPEN_SHARDS)(_open_file)

    @property
    def footprint(self) -> int:
        return 2 * _TENSOR_BYTES * len(self.index.homes)

    def array(self, name: str) -> Array:
        if name not in self.index.homes:
            raise Refusal(f"{self.index.path} changed while it was in use.")
        return self._shard(self.index.homes[name]).array(name)

    def close(self) -> None:
        self._shard.cache_clear()


def _open_file(path: str) -> TensorFile:
    with naming(path, "read"), closed_on_error(locate(path).open()) as file:
        return TensorFile(file, read_header(file))


def _describe_file(path: str) -> Contents:
    with _open_file(path) as store:
        tensors, metadata = store.header
    variables = tuple(
        Variable(name, own.shape, Layout(own.dtype, flat=True), problem=own.problem)
        for name, own in sorted(tensors.items(), key=lambda pair: by_number(pair[0]))
    )
    return Contents("safetensors", variables, {} if metadata is None else {"": metadata})


class Safetensors(Format):
    footprint = 2**20

    def describe(self, path: AnyPath) -> Contents:
        if not is_index(os.path.basename(path := str(path))):
            return _describe_file(path)
        shards = (index := read_index(path)).shards
        found = each(is_url(path), _describe_file, shards)
        return described(index, list(zip(shards, found, strict=True)))

    def open(self, path: AnyPath) -> Store:
        if is_index(os.path.basename(path := str(path))):
            return _Shards(read_index(path))
        return _open_file(path)

    def open_output(self, new: NewFile, access: Access) -> Store:
        return TensorFile(new.location.open("update"), _header_of(new.contents, new.shapes)[1])

    def adapt(self, wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
        is_own = wanted.format == "safetensors"
        arrays = wanted.arrays if is_own else map(named, plainly_named(wanted.arrays))
        is_alone = len(wanted.arrays) == 1
        variables = tuple(_as_tensor(array, is_alone) for array in arrays)
        check_utf8(variables, "safetensors")
        texts = {key: _as_text(value) for key, value in wanted.groups.get("", {}).items()}
        metadata = {key: text for key, text in texts.items() if text is not None}
        lost = {**wanted.groups, "": {key: None for key in texts if key not in metadata}}
        name_losses(replace(wanted, groups=lost), "safetensors", leave_out)
        groups = {"": metadata} if metadata or (is_own and wanted.groups) else {}
        contents = Contents(
            "safetensors", variables, groups, native=wanted.native if is_own else {}
        )
        if len(_header_of(contents, [v.shape for v in variables])[0]) > header.MAX_JSON_BYTES:
            raise Refusal("the header would pass the 100 MB that safetensors allows.")
        return contents

    def padding(self, variable: Variable, axis: int) -> tuple[int, int]:
        """The header grows with the digits of a length and of two offsets."""
        return 0, 3 * _NUMBER_BYTES

    def entry_bytes(self, variable: Variable) -> int:
        alone, _, _ = new_header([(variable.name, variable.dtype, variable.shape)], None)
        return len(alone) + 2 * _NUMBER_BYTES

    def create(self, new: NewFile, sparse: bool) -> None:
        raw, _, size = _header_of(new.contents, new.shapes)
        with new.location.open("create") as file:
            file.grow(size, sparse)
            file.write(raw, 0)


FORMAT = Safetensors()


def _header_of(contents: Contents, shapes: Sequence[Shape]) -> tuple[bytes, Header, int]:
    pairs = zip(contents.variables, shapes, strict=True)
    return new_header([(v.name, v.dtype, shape) for v, shape in pairs], contents.groups.get(""))


def _as_tensor(array: Variable, is_alone: bool) -> Variable:
    name, code = array.name, header.code_of(array.dtype)
    if name == header.METADATA or (code == "F4" and not array.shape):
        raise Refusal(f"safetensors cannot hold {name}. Leave it out with --exclude {name}.")
    places = [axis for axis in array.axes or () if axis is not None]
    if code == "F4" and places and places[-1] != max(places):
        raise Refusal(
            f"{name} holds pairs of 4-bit floats on its last axis, which --transpose cannot move. "
            f"Leave it out with --exclude {name}."
        )
    if code is None:
        nearest = {"f": "float32" if array.dtype.itemsize < 4 else "float64", "c": "complex64"}
        cast = nearest.get(kind_of(array.dtype))
        leaving = "" if is_alone else f"Leave it out with --exclude {name}, or use"
        advice = f"Give --cast {cast}, or use" if cast else leaving or "Use"
        raise Refusal(
            f"{name} holds {dtype_text(array.dtype)[:80]}, for which safetensors has no type. "
            f"{advice} --format zarr."
        )
    return Variable(name, array.shape, Layout(header.dtype_of(code), flat=True))


def _as_text(value: Any) -> str | None:
    """The metadata holds only text, so other values become JSON, if they can."""
    plain = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    try:
        if isinstance(plain, str | bytes):
            return string_text(plain)
        return json.dumps(plain, default=bytes.decode)
    except (Refusal, TypeError, ValueError):
        return None
