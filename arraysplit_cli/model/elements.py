"""Elements as opaque bytes, so that byte order, struct padding and NaN payloads survive."""

import sys
from collections.abc import Mapping
from functools import cache
from math import prod
from typing import Any

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.layout import DType, Order, Values
from arraysplit_cli.model.small_floats import dtype_named, is_small_float

TEXT = np.dtype(object, metadata={"vlen": str})
"""This dtype is marked as h5py marks strings. An element is `str` or UTF-8 `bytes`."""
BYTE_STRINGS = np.dtype(object, metadata={"vlen": bytes})

_KEPT_MARKS = ("enum", "h5py_encoding", "h5py_opaque", "array", "table")
"""These entries of a dtype's metadata are kept in its JSON."""
_SHORT_ROW_BYTES = 256
_STRING_OVERHEAD = 48
_LINE_BYTES, _PAGE_BYTES = 64, 4096


def marks(dtype: DType) -> Mapping[str, Any]:
    """Return what h5py notes on a dtype, such as an enum's names."""
    return dict(dtype.metadata or ())


def is_text(dtype: DType) -> bool:
    return marks(dtype).get("vlen") is str


def is_string(dtype: DType) -> bool:
    """Whether the elements are text or bytes of variable length."""
    return is_text(dtype) or marks(dtype).get("vlen") is bytes


def rows_dtype(form: Mapping[str, Any]) -> DType:
    """Return the dtype of the rows of a table, whose format describes them in `form`."""
    return np.dtype(object, metadata={"table": form})


def table_form(dtype: DType) -> Mapping[str, Any]:
    """The form is empty for the elements of an array."""
    form: Mapping[str, Any] = marks(dtype).get("table", {})
    return form


def is_same_dtype(first: DType, second: DType) -> bool:
    """NumPy takes the rows of all tables for one dtype, whatever their columns."""
    return first == second and table_form(first).get("heading") == table_form(second).get("heading")


def view_of(values: Values, box: Box) -> Values:
    index: Any = box.slices
    return values[index]  # type: ignore[no-any-return]


@cache
def _word(nbytes: int) -> DType:
    return np.dtype(f"u{nbytes}" if nbytes in (1, 2, 4, 8) else f"V{nbytes}")


def opaque(values: Values) -> Values:
    return values if values.dtype.hasobject else values.view(_word(values.itemsize))


def is_dense(values: Values, order: Order) -> bool:
    return values.flags.f_contiguous if order == "F" else values.flags.c_contiguous


def raw_bytes(dense: Values) -> Values:
    """Return the memory of a contiguous array, in either order, as a vector of bytes."""
    return opaque(dense).ravel("K").view(np.uint8)


def from_bytes(data: Any, dtype: DType, shape: Shape, order: Order = "C") -> Values:
    return np.ndarray(shape, dtype, buffer=data, order=order)


def new_array(shape: Shape, dtype: DType, order: Order = "C") -> Values:
    """Return `numpy.empty`, but starting on a cache line, as values do in a .npy file. AMD's
    processors copy ten times more slowly to a place that lies 1 to 31 bytes further into its
    page."""
    nbytes = prod(shape) * dtype.itemsize
    if dtype.hasobject or nbytes < _PAGE_BYTES:
        return np.empty(shape, dtype, order)
    memory = np.empty(nbytes + _LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _LINE_BYTES, order=order)


def copy_elements(target: Values, source: Values) -> None:
    """Copy as `target[...] = source` does, but bit for bit."""
    target, source = opaque(target), opaque(source)
    if target.shape == source.shape and not target.dtype.hasobject:
        if target.ndim > 1 and target.strides[0] < target.strides[-1]:
            target, source = target.T, source.T
        # NumPy's inner loop is slow to start, so a short row is moved as one element.
        while (
            target.ndim > 1
            and target.strides[-1] == source.strides[-1] == target.itemsize
            and 0 < (row := target.shape[-1] * target.itemsize) <= _SHORT_ROW_BYTES
        ):
            target, source = target.view(_word(row))[..., 0], source.view(_word(row))[..., 0]
    target[...] = source


def dense(values: Values, order: Order = "C") -> Values:
    """Return `values` itself if it is contiguous in `order`, else a copy that is."""
    if is_dense(values, order):
        return values
    copy = new_array(values.shape, values.dtype, order)
    copy_elements(copy, values)
    return copy


def run_indices(starts: Values, lengths: Values) -> Values:
    """Return all indices of some runs: 5, 6, 0 for the starts 5, 0 and the lengths 2, 1."""
    ends = np.cumsum(lengths)
    indices: Values = np.repeat(starts - ends + lengths, lengths)
    indices += np.arange(len(indices))
    return indices


def string_bytes(element: str | bytes) -> bytes:
    return element.encode("utf-8", "surrogatepass") if isinstance(element, str) else element


def string_text(element: str | bytes) -> str:
    try:
        return element if isinstance(element, str) else element.decode()
    except UnicodeDecodeError:
        raise Refusal(f"the string {element[:40]!r} is not UTF-8, as the output needs.") from None


def map_elements(function: Any, values: Values) -> Values:
    result = np.empty(values.shape, values.dtype)
    np.frompyfunc(function, 1, 1)(values, out=result)
    return result


def object_bytes(element: object) -> int:
    """Return the memory of variable-length values, which is more than a file needs for them."""
    if not isinstance(element, np.ndarray | np.void):
        return sys.getsizeof(element)
    if is_string(element.dtype):
        return sum(map(len, np.ravel(element).tolist())) + _STRING_OVERHEAD * element.size
    if not element.dtype.hasobject:
        return _STRING_OVERHEAD + element.nbytes
    return sum(
        map(object_bytes, element.flat if isinstance(element, np.ndarray) else element.item())
    )


def convert(values: Values, dtype: DType) -> Values:
    """Convert between the forms in which formats hold the same values: fixed or variable-length
    text, and structs with or without padding."""
    if values.dtype == dtype:
        return values
    if values.dtype.hasobject:
        values = map_elements(string_text, values)
        longest = max(map(len, values.flat), default=0)
        if longest > dtype.itemsize // 4:
            raise Refusal(f"a string of {longest} characters does not fit the dtype {dtype}.")
    # `numpy.zeros_like` clears only the fields of a struct, and leaves stray memory between them.
    converted = np.zeros(values.shape, dtype, "F" if values.flags.fnc else "C")
    converted[...] = values
    return converted


def packed(dtype: DType) -> DType:
    """Return `dtype` with no padding between fields."""
    if dtype.subdtype:
        return np.dtype((packed(dtype.subdtype[0]), dtype.subdtype[1]))
    if dtype.names is None:
        return dtype
    return np.dtype([(name, packed(dtype[name])) for name in dtype.names])


def dtype_text(dtype: DType) -> str:
    """Return a name for messages and reports, which NumPy understands where it has the type."""
    if is_string(dtype):
        return "string"
    if form := table_form(dtype):
        return f"table rows of {form['heading']}"
    if dtype.kind == "O":
        element = marks(dtype).get("vlen")
        return (
            "reference" if element is None else f"variable-length {dtype_text(np.dtype(element))}"
        )
    return str(dtype)


def dtype_to_json(dtype: DType) -> Any:
    if is_string(dtype):
        return "string" if is_text(dtype) else "bytes"
    if is_small_float(dtype):
        return dtype.name
    entry: dict[str, Any] = {"type": dtype.str}
    if dtype.subdtype:
        entry = {"type": dtype_to_json(dtype.subdtype[0]), "shape": dtype.subdtype[1]}
    elif dtype.names is not None and dtype.fields is not None:
        fields: list[Any] = [(name, *dtype.fields[name]) for name in dtype.names]
        listed = [[name, dtype_to_json(kind), *rest] for name, kind, *rest in fields]
        entry = {"fields": listed, "itemsize": dtype.itemsize}
    if kept := {key: value for key, value in marks(dtype).items() if key in _KEPT_MARKS}:
        entry["metadata"] = kept
    return dtype.str if entry.keys() == {"type"} else entry


def dtype_from_json(entry: Any) -> DType:
    if isinstance(entry, str):
        return {"string": TEXT, "bytes": BYTE_STRINGS}.get(entry) or dtype_named(entry)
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
