"""The .npy format.

Headers are parsed here, because NumPy's public reader garbles version 3 and accepts impossible
shapes.
"""

import ast
import re
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.errors import Refusal, size_text
from arraysplit_cli.formats.attachments import copy_into
from arraysplit_cli.formats.base import MAX_HEADER_BYTES, Access, FileStore, Format, NewFile, Store
from arraysplit_cli.formats.conversion import check_fixed_size, name_losses, only_array
from arraysplit_cli.formats.flat import FlatArray, flat_bytes
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Attachment, Contents, LeaveOut, Storage, Variable
from arraysplit_cli.model.documents import reading
from arraysplit_cli.model.elements import packed
from arraysplit_cli.model.layout import DType, Layout, Order, has_order
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import AnyPath, File, locate
from arraysplit_cli.storage.base import closed_on_error

_MAGIC = b"\x93NUMPY"
_ALIGNMENT = 64
_GROWTH_DIGITS = 21
_MAX_AXES = 64
_USUAL_BYTES = 128
_MAX_TEXT_BYTES = MAX_HEADER_BYTES // 16
"""This limits a header, because parsing takes some hundred bytes of memory for each of its own."""
_VERSIONS = {1: (2, "latin1"), 2: (4, "latin1"), 3: (4, "utf8")}
"""Each version of the format has its own width of the length field, and its own text encoding."""


class Header(NamedTuple):
    raw: bytes
    descr: str
    """The type is kept as written, because NumPy respells unknown ones, such as bfloat16."""
    shape: Shape
    layout: Layout

    @property
    def end(self) -> int:
        """This header and its array take so many bytes."""
        return len(self.raw) + flat_bytes(self.shape, self.layout)

    def array_in(self, file: File, start: int = 0) -> FlatArray:
        """Return the array that follows this header, which lies at `start`."""
        return FlatArray(file, start + len(self.raw), self.shape, self.layout)


def read_header(data: File) -> Header:
    size, where = data.size, data.path
    head = bytes(data.read(0, min(size, _USUAL_BYTES)))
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
    with reading(f"{where} has a damaged .npy header"):
        return parse_header(head[:length] if length <= len(head) else bytes(data.read(0, length)))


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
    """Respell the types that some NumPy has written and that this NumPy would not read."""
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
    """Return the header that `numpy.save` would write."""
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


class NpyStore(FileStore):
    def __init__(self, file: File, header: Header) -> None:
        self.file, self.header = file, header

    def array(self, name: str) -> Array:
        return self.header.array_in(self.file)


def _opened(file: File) -> Store:
    with closed_on_error(file):
        return NpyStore(file, read_header(file))


class Npy(Format):
    creates_on_open = True

    def describe(self, path: AnyPath) -> Contents:
        with locate(path).open() as file:
            header, size = read_header(file), file.size
        variable = describe_npy("", header, size, file.path)
        if (extra := size - header.end) <= 0 or variable.problem:
            return Contents("npy", (variable,))
        warning = (
            f"{path} has {extra:,} bytes after its array. If several arrays were saved to it, only "
            "the first is worked on."
        )
        trailer = Attachment("trailer", "npy", extra, str(path), header.end)
        return Contents("npy", (variable,), warnings=(warning,), attachments=(trailer,))

    def open(self, path: AnyPath) -> Store:
        return _opened(locate(path).open())

    def open_output(self, new: NewFile, access: Access) -> Store:
        return _opened(new.location.open("update"))

    def adapt(self, wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
        variable = adapt_npy(only_array(wanted, "a .npy file", ", or use --format npz"))
        name_losses(wanted, "npy", leave_out)
        return Contents("npy", (replace(variable, name=""),))

    def create_open(self, new: NewFile, sparse: bool) -> Store:
        header = header_for(new.contents.variables[0], new.shapes[0])
        trailers = new.contents.attachments
        with closed_on_error(new.location.open("create")) as file:
            file.grow(header.end + sum(trailer.size for trailer in trailers), sparse)
            file.write(header.raw, 0)
            for trailer in trailers:
                copy_into(file, header.end, trailer)
        return NpyStore(file, header)


def describe_npy(name: str, header: Header, size: int, where: str) -> Variable:
    layout, problem = header.layout, None
    if layout.dtype.hasobject:
        problem = "holds pickled Python objects, which are never loaded. Save plain values instead."
    elif size < header.end:
        raise Refusal(
            f"{where} is truncated: the shape {header.shape} needs {header.end:,} bytes, "
            f"and there are {size:,}."
        )
    native = {"format": "npy", "header": header.raw.decode("latin1")}
    storage = Storage(layout.order)
    return Variable(name, header.shape, layout, storage, native=native, problem=problem)


def adapt_npy(variable: Variable) -> Variable:
    check_fixed_size(variable, "NumPy's files can only pickle")
    dtype = variable.dtype
    try:
        descr = descr_of(dtype)
    except ValueError:  # The fields are out of order.
        descr = descr_of(dtype := packed(dtype))
    order = variable.storage.order
    native = {"format": "npy", "descr": descr}
    if raw := variable.native_to("npy").get("header"):
        with reading(f"the manifest has a damaged .npy header for {variable.label}"):
            header = parse_header(raw.encode("latin1"))
        if header.layout.dtype == dtype:
            native |= {"descr": header.descr, "header": raw}
    layout = Layout(dtype, order if has_order(variable.shape) else "C", flat=True)
    return Variable(variable.name, variable.shape, layout, Storage(order), native=native)


def header_for(variable: Variable, shape: Shape) -> Header:
    """Return the header of an adapted variable."""
    if "header" in variable.native:
        # The same array gets the same header, whichever NumPy wrote it.
        earlier = parse_header(variable.native["header"].encode("latin1"))
        if (earlier.shape, earlier.layout.order) == (shape, variable.layout.order):
            return earlier
    return _new_header(variable.native["descr"], shape, variable.layout.order)


@lru_cache(maxsize=16)
def _new_header(descr: str, shape: Shape, order: Order) -> Header:
    """Parts may all differ in shape, so only the type is parsed, and that once."""
    layout = parse_header(header_bytes(descr, (), "C")).layout
    layout = layout._replace(order=order if has_order(shape) else "C")
    return Header(header_bytes(descr, shape, order), descr, shape, layout)


FORMAT = Npy()
