"""The .npy header. NumPy's public reader garbles version 3 and accepts impossible shapes."""

import ast
import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.errors import Refusal, size_text
from arraysplit_cli.formats.base import MAX_HEADER_BYTES
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.layout import DType, Layout, Order, has_order
from arraysplit_cli.storage import File

_MAGIC = b"\x93NUMPY"
_ALIGNMENT = 64
_GROWTH_DIGITS = 21
_MAX_AXES = 64
_USUAL_BYTES = 128
_MAX_TEXT_BYTES = MAX_HEADER_BYTES // 16
"""Parsing takes some hundred bytes of memory for each byte of text."""
_VERSIONS = {1: (2, "latin1"), 2: (4, "latin1"), 3: (4, "utf8")}
"""Bytes of the length field, and the encoding."""


class Header(NamedTuple):
    raw: bytes
    descr: str
    """As written, because NumPy respells types that it does not know, such as bfloat16."""
    shape: Shape
    layout: Layout


def read_header(data: File, offset: int, size: int, where: str) -> Header:
    """The header of the `size` bytes at `offset`, checked against that size."""
    head = bytes(data.read(offset, min(size, _USUAL_BYTES)))
    if len(head) < 12 or not head.startswith(_MAGIC):
        raise Refusal(f"{where} is truncated or damaged: it has no .npy header.")
    if head[6] not in _VERSIONS:
        raise Refusal(f"{where} has .npy version {head[6]}.{head[7]}; only 1 to 3 are known.")
    width = _VERSIONS[head[6]][0]
    length = 8 + width + int.from_bytes(head[8 : 8 + width], "little")
    if length > size:
        raise Refusal(f"{where} is truncated: its header needs {length:,} bytes of {size:,}.")
    if length > _MAX_TEXT_BYTES:
        raise Refusal(
            f"{where} has a header of {size_text(length)}; "
            f"the limit is {size_text(_MAX_TEXT_BYTES)}."
        )
    try:
        return parse_header(
            head[:length] if length <= len(head) else bytes(data.read(offset, length))
        )
    except (ArithmeticError, LookupError, RecursionError, SyntaxError, TypeError, ValueError) as e:
        raise Refusal(f"{where} has a damaged .npy header: {str(e)[:200]}") from e


@lru_cache(maxsize=16)
def parse_header(raw: bytes) -> Header:
    width, encoding = _VERSIONS[raw[6]]
    # Python 2 wrote lengths as 2L. The pattern passes over strings, which may hold that too.
    text = re.sub(
        r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|(?<=\d)L""",
        lambda match: match[1] or "",
        raw[8 + width :].decode(encoding),
    )
    fields = ast.literal_eval(text.strip())
    if not isinstance(fields, dict) or fields.keys() != {"descr", "fortran_order", "shape"}:
        raise ValueError("it must have descr, fortran_order and shape")
    shape, fortran = fields["shape"], fields["fortran_order"]
    if type(shape) is not tuple or not all(type(n) is int and 0 <= n < 2**63 for n in shape):
        raise ValueError(f"{shape!r} is no shape")
    if len(shape) > _MAX_AXES:
        raise ValueError(f"it has {len(shape)} axes")
    if type(fortran) is not bool:
        raise ValueError(f"fortran_order is {fortran!r}")
    order: Order = "F" if fortran and has_order(shape) else "C"
    return Header(
        raw, repr(fields["descr"]), shape, Layout(_dtype(fields["descr"]), order, flat=True)
    )


def _dtype(descr: Any) -> DType:
    dtype: DType = np.lib.format.descr_to_dtype(_respelled(descr))
    if dtype.subdtype:
        raise ValueError(f"{descr!r} is no element type")
    return dtype


def _respelled(descr: Any) -> Any:
    """Types that were written by a NumPy, and that this one would not read."""
    if isinstance(descr, str):
        descr = re.sub(r"^([<>|]?)a(\d+)$", r"\1S\2", descr)
        return re.sub(r"^[<>|]?O\d*$", "|O", re.sub(r"^[<>|]f1$", "|V1", descr))
    return [(name, _respelled(kind), *shape) for name, kind, *shape in descr]


def descr_of(dtype: DType) -> str:
    return repr(_without_metadata(dtype.descr) if dtype.names is not None else dtype.str)


def _without_metadata(descr: Any) -> Any:
    if isinstance(descr, list):
        return [(name, _without_metadata(kind), *shape) for name, kind, *shape in descr]
    return descr[0] if isinstance(descr, tuple) else descr


@lru_cache(maxsize=16)
def header_bytes(descr: str, shape: Shape, order: Order) -> bytes:
    """What `numpy.save` writes."""
    fortran = order == "F" and has_order(shape)
    text = f"{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}"
    if shape:
        text += " " * (_GROWTH_DIGITS - len(str(shape[-1 if fortran else 0])))
    for version, (width, encoding) in _VERSIONS.items():
        if encoding == "utf8" or max(text) <= "\xff":
            body = text.encode(encoding)
            body += b" " * (_ALIGNMENT - (9 + width + len(body)) % _ALIGNMENT) + b"\n"
            if len(body) < 256**width:
                return _MAGIC + bytes([version, 0]) + len(body).to_bytes(width, "little") + body
    raise Refusal("the dtype is too long for a .npy header.")
