"""Attributes: between the header's form and plain values, and from the values of other formats."""

import json
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from arraysplit_cli.formats.netcdf3.header import (
    FILL,
    TYPES,
    VARIANTS,
    Stored,
    decoded_text,
    encoded_text,
)
from arraysplit_cli.model.contents import Attributes, LeaveOut
from arraysplit_cli.model.layout import DType, Values

_NAME = re.compile(r"(?:\w|[^\0-\x7f])[^\0-\x1f/\x7f]*(?<! )")
_MAX_NAME_BYTES = 256
_OF_VALUES = (FILL, "missing_value", "valid_min", "valid_max", "valid_range", "flag_values")
"""These attributes should have the type of their variable."""
_CLASSIC_NUMBERS = np.dtype(">i4"), np.dtype(">f8")


def is_name(name: str) -> bool:
    """Whether netCDF's own library would give this name to something new."""
    data = name.encode(errors="replace")
    is_text = data.decode() == name and unicodedata.is_normalized("NFC", name)
    return is_text and len(data) <= _MAX_NAME_BYTES and bool(_NAME.fullmatch(name))


def plain(stored: Stored) -> dict[str, Any]:
    """Text loses the zeros at its end, and one number is a scalar."""

    def value(item: bytes | Values) -> Any:
        if isinstance(item, bytes):
            return decoded_text(item.rstrip(b"\0"))
        numbers = item.astype(item.dtype.newbyteorder("="))
        return numbers[0] if len(numbers) == 1 else numbers

    return {key: value(item) for key, item in stored.items()}


def terminators(stored: Stored) -> dict[str, int]:
    """Return how many zeros each text ends in, where it has any."""
    texts = {key: item for key, item in stored.items() if isinstance(item, bytes)}
    return {k: len(t) - len(t.rstrip(b"\0")) for k, t in texts.items() if t.endswith(b"\0")}


def as_stored(attributes: Attributes, zeros: Mapping[str, int]) -> Stored:
    """Undo `plain` for `storable` values. `zeros` is what `terminators` gave."""

    def item(key: str, value: Any) -> bytes | Values:
        if isinstance(value, str):
            text = encoded_text(value) + bytes(zeros.get(key, 0))
            return text or (b"\0" if key == FILL else b"")
        return np.ravel(value).astype(value.dtype.newbyteorder(">"))

    return {key: item(key, value) for key, value in attributes.items()}


def types_of(attributes: Attributes) -> dict[str, DType]:
    """Return the stored types of the `storable` attributes that hold numbers."""
    return {k: v.dtype.newbyteorder(">") for k, v in attributes.items() if not isinstance(v, str)}


class Conversion:
    """It turns any attributes into text and NumPy values of the types that netCDF-3 has."""

    def __init__(self, is_foreign: bool, has_all_types: bool, leave_out: LeaveOut) -> None:
        """A file's own names and types stay, even where the specification forbids them. Unless the
        file `has_all_types` anyway, an attribute takes a classic type if one holds it exactly."""
        self.is_foreign, self.leave_out = is_foreign, leave_out
        self.types = TYPES if has_all_types else VARIANTS[1].types

    def storable(self, attributes: Attributes, dtype: DType | None, owner: str) -> dict[str, Any]:
        converted = {}
        for key, value in attributes.items():
            if self.is_foreign and not is_name(key):
                self.leave_out(f"the attribute {key!r} of {owner}")
            elif (new := self._value(key, value, dtype, owner)) is not None:
                converted[key] = new
        return converted

    def _value(self, key: str, value: Any, dtype: DType | None, owner: str) -> Any:
        is_typed = isinstance(value, np.ndarray | np.generic)
        if not (is_typed or value is None or isinstance(value, str | int | float | list | dict)):
            self.leave_out(f"the attribute {key} of {owner}")
            return None
        text, numbers = _text(value), _numbers(value)
        is_element = (key == FILL and self.is_foreign) or (key in _OF_VALUES and not is_typed)
        if dtype is not None and is_element:
            element = text if dtype.kind == "S" else _as_type(numbers, dtype, key == FILL)
            items = encoded_text(element) if isinstance(element, str) else element
            if items is not None and (key != FILL or len(items) <= 1):
                return element
            if key == FILL and self.is_foreign:
                self.leave_out(f"the attribute {FILL} of {owner}")
                return None
        if text is not None:
            return text
        if numbers is not None and (new := self._typed(numbers, is_typed)) is not None:
            return new
        self.leave_out(f"the type of the attribute {key} of {owner}, which becomes JSON text")
        return json.dumps(value.tolist() if is_typed else value, default=_json_text)

    def _typed(self, numbers: Values, is_typed: bool) -> Values | None:
        """Return the numbers in the first type that holds them exactly."""
        own = numbers.dtype.newbyteorder(">")
        nearest = {"b": np.dtype("i1"), "f": np.dtype(">f4" if own.itemsize < 4 else ">f8")}
        choices = [own] if is_typed and own in self.types else []
        if own.kind in nearest:
            choices.append(nearest[own.kind])
        choices += _CLASSIC_NUMBERS
        if own in TYPES:
            choices.append(own)
        found = (_as_type(numbers, dtype) for dtype in choices)
        return next((values for values in found if values is not None), None)


def _text(value: Any) -> str | None:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        return decoded_text(value)
    return str(value) if isinstance(value, str) else None


def _numbers(value: Any) -> Values | None:
    """Return a value as a vector of numbers, if it is one exactly."""
    if not isinstance(value, np.ndarray | np.generic):
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, int | float) for item in items):
            return None
        value = np.array(items)
        if not _are_equal(value.tolist(), items):
            return None
    return np.ravel(value) if value.dtype.kind in "biuf" and value.ndim < 2 else None


def _as_type(numbers: Values | None, dtype: DType, may_round: bool = False) -> Values | None:
    if numbers is None:
        return None
    with np.errstate(all="ignore"):
        new = numbers.astype(dtype.newbyteorder("="))
    if np.can_cast(numbers.dtype, dtype, "equiv") or (may_round and dtype.kind == "f"):
        return new
    return new if _are_equal(new.tolist(), numbers.tolist()) else None


def _are_equal(first: list[float], second: list[float]) -> bool:
    """Python compares integers with floats exactly, and NumPy does not. A NaN equals a NaN."""
    return all(a == b or (a != a and b != b) for a, b in zip(first, second, strict=True))


def _json_text(value: Any) -> str:
    return decoded_text(value) if isinstance(value, bytes) else str(value)
