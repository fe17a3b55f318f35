"""The header of a safetensors file: its length in 8 bytes, and JSON that places each tensor."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.errors import Refusal, size_text
from arraysplit_cli.formats.base import MAX_DEPTH
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.documents import reading
from arraysplit_cli.model.layout import DType
from arraysplit_cli.model.small_floats import dtype_named, is_small_float
from arraysplit_cli.storage import File

METADATA = "__metadata__"
MAX_JSON_BYTES = 10**8
"""The safetensors library reads no longer header."""
_LENGTH_BYTES = 8
_MAX_AXES = 64
_PAIRS = np.dtype([("float4_e2m1fn_x2", "u1")])
"""As in PyTorch, two 4-bit floats that follow each other on the last axis are one element."""
_TYPES = {
    "BOOL": "|b1", "F4": "", "U8": "|u1", "I8": "|i1", "F8_E5M2": "float8_e5m2",
    "F8_E4M3": "float8_e4m3fn", "F8_E8M0": "float8_e8m0fnu", "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz", "I16": "<i2", "U16": "<u2", "F16": "<f2", "BF16": "bfloat16",
    "I32": "<i4", "U32": "<u4", "F32": "<f4", "C64": "<c8", "F64": "<f8", "I64": "<i8",
    "U64": "<u8",
}  # fmt: skip
"""The library stores tensors from the last of these types to the first, which aligns each."""
_CODES = {name: code for code, name in _TYPES.items()}
_RANKS = {code: -place for place, code in enumerate(_TYPES)}


class Tensor(NamedTuple):
    dtype: DType
    shape: Shape
    offset: int = 0
    """Its values begin here in the file."""
    problem: str | None = None


class Header(NamedTuple):
    tensors: Mapping[str, Tensor]
    metadata: Mapping[str, str] | None


def code_of(dtype: DType) -> str | None:
    """Return the format's name for a type, whichever byte order that has."""
    if dtype == _PAIRS:
        return "F4"
    return _CODES.get(dtype.name if is_small_float(dtype) else dtype.newbyteorder("<").str)


def dtype_of(code: str) -> DType:
    return _PAIRS if code == "F4" else dtype_named(_TYPES[code])


def read_header(file: File) -> Header:
    """Nothing is read or allocated by a number that has not been held against the file's size."""
    path, size = file.path, file.size
    head = bytes(file.read(0, min(size, 32)))
    if head.startswith(b"version https://git-lfs"):
        raise Refusal(f"{path} is only a pointer of Git LFS. Fetch the file with 'git lfs pull'.")
    if not head[_LENGTH_BYTES:].lstrip().startswith(b"{"):
        raise Refusal(f"{path} has no safetensors header: it begins {head[:16]!r}.")
    length = int.from_bytes(head[:_LENGTH_BYTES], "little")
    if (start := _LENGTH_BYTES + length) > size:
        raise Refusal(f"{path} is truncated: its header needs {start:,} bytes of {size:,}.")
    if length > MAX_JSON_BYTES:
        limit = size_text(MAX_JSON_BYTES)
        raise Refusal(f"{path} has a header of {size_text(length)}; the limit is {limit}.")
    with reading(f"{path} has a damaged header"):
        entries = parse_json(file.read(_LENGTH_BYTES, length))
        metadata = entries.pop(METADATA, None)
        if not (metadata is None or is_text_map(metadata)):
            raise ValueError(f"its {METADATA} holds something else than text")
        tensors = {name: _tensor(name, entry, start) for name, entry in entries.items()}
        end = start + _end_of(entries)
    if end > size:
        raise Refusal(f"{path} is truncated: its tensors need {end:,} bytes of {size:,}.")
    if end < size:
        raise Refusal(f"{path} is damaged: {size - end:,} bytes follow its last tensor.")
    return Header(tensors, metadata)


def parse_json(text: bytes | bytearray) -> Any:
    """Readers differ on which of two equal keys counts, so neither does."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entries := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"it has the key {key!r} twice")
        return entries

    return json.loads(text.decode(), object_pairs_hook=unique)


def is_text_map(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(item, str) for item in value.values())


def _are_counts(value: Any) -> bool:
    return isinstance(value, list) and all(type(n) is int and 0 <= n < 2**63 for n in value)


def _tensor(name: str, entry: Any, start: int) -> Tensor:
    if not (isinstance(entry, dict) and isinstance(code := entry.get("dtype"), str)):
        raise ValueError(f"{name!r} has no dtype")
    if not _are_counts(shape := entry.get("shape", "")) or len(shape) > _MAX_AXES:
        raise ValueError(f"{name!r} has no valid shape")
    if (
        not _are_counts(ends := entry.get("data_offsets", ""))
        or len(ends) != 2
        or ends[0] > ends[1]
    ):
        raise ValueError(f"{name!r} has no valid data_offsets")
    if name.count("/") > MAX_DEPTH:
        raise ValueError(f"a name has more than {MAX_DEPTH} slashes")
    name.encode()  # JSON can spell half of a character, which is no text.
    size, offset = ends[1] - ends[0], start + ends[0]
    if code not in _TYPES or (code == "F4" and (shape or [1])[-1] % 2):
        problem = f"has the dtype {code[:40]!r}, which arraysplit cannot address."
        return Tensor(np.dtype("V1"), (size,), offset, problem)
    dtype, held = dtype_of(code), (*shape[:-1], shape[-1] // 2) if code == "F4" else tuple(shape)
    if prod(held) * dtype.itemsize != size or prod(filter(None, held)) * dtype.itemsize >= 2**63:
        raise ValueError(f"{name!r} has {size:,} bytes, which do not fit {shape} of {code}")
    return Tensor(dtype, held, offset)


def _end_of(entries: Mapping[str, Any]) -> int:
    """The tensors must lie end to end."""
    end, before = 0, None
    for (start, stop), name in sorted((own["data_offsets"], n) for n, own in entries.items()):
        if start < end:
            raise ValueError(f"{before!r} and {name!r} overlap")
        if start > end:
            raise ValueError(f"{start - end:,} bytes before {name!r} belong to no tensor")
        end, before = stop, name
    return end


def new_header(
    tensors: Sequence[tuple[str, DType, Shape]], metadata: Mapping[str, str] | None
) -> tuple[bytes, Header, int]:
    """Return the header that the safetensors library would write, what it says, and the size of
    its file."""
    entries: dict[str, Any] = {} if metadata is None else {METADATA: metadata}
    coded = sorted(
        ((str(code_of(dtype)), name, dtype, shape) for name, dtype, shape in tensors),
        key=lambda each: (_RANKS[each[0]], each[1]),
    )
    end = 0
    for code, name, dtype, shape in coded:
        ends = end, (end := end + prod(shape) * dtype.itemsize)
        shape = (*shape[:-1], 2 * shape[-1]) if code == "F4" else shape
        entries[name] = {"dtype": code, "shape": shape, "data_offsets": ends}
    text = to_json(entries)
    text += b" " * (-len(text) % _LENGTH_BYTES)
    raw = len(text).to_bytes(_LENGTH_BYTES, "little") + text
    placed = {
        name: Tensor(dtype, shape, len(raw) + entries[name]["data_offsets"][0])
        for name, dtype, shape in tensors
    }
    return raw, Header(placed, metadata), len(raw) + end


def to_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
