"""Reading, rewriting and comparing the value of an attribute, however its format holds it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from arraysplit_cli.model.contents import Attributes
from arraysplit_cli.model.elements import string_text


def text_in(attributes: Attributes, key: str) -> str:
    """Return "" for an attribute that is absent, or is no text."""
    return value if isinstance(value := attributes.get(key), str) else ""


def numbers_in(value: Any) -> list[Any]:
    """Return the numbers of a value, or none if it holds anything else, or very many."""
    if isinstance(value, np.ndarray | np.generic):
        return np.ravel(value).tolist() if value.dtype.kind in "iuf" and value.size <= 32 else []
    items = value if isinstance(value, list) else [value]
    return items if all(type(item) in (int, float) for item in items) else []


def like(old: Any, numbers: Sequence[Any]) -> Any:
    """Return the numbers in the type and the shape of a value, or in a wider type if need be."""
    if isinstance(old, str):
        return " ".join(map(repr, numbers))
    if not isinstance(old, np.ndarray | np.generic):
        return list(numbers) if isinstance(old, list) else numbers[0]
    exact = np.reshape(numbers, old.shape)
    narrow = exact.astype(old.dtype)
    return (narrow if np.array_equal(narrow, exact) else exact)[()]


def count_like(old: Any, new: int) -> Any:
    """Return a count in the type and the shape of a value, or in the next type that holds it."""
    if isinstance(old, int):
        return new
    return np.full_like(old, new, np.promote_types(old.dtype, np.min_scalar_type(new)))[()]


def are_equal(first: Any, second: Any) -> bool:
    """Numbers are equal if they agree as far as the narrower of their two types can tell."""
    if isinstance(first, str) and isinstance(second, str):
        return first == second
    with suppress(TypeError, ValueError):  # NumPy cannot compare all values.
        ours, theirs = np.ravel(first), np.ravel(second)
        if ours.dtype.names != theirs.dtype.names:
            return False
        are_numbers = ours.dtype.kind in "iuf" and theirs.dtype.kind in "iuf"
        if are_numbers and np.float32 in (ours.dtype, theirs.dtype):
            with np.errstate(over="ignore"):
                ours, theirs = ours.astype("f4"), theirs.astype("f4")
        is_equal = np.array_equal(ours, theirs, equal_nan=are_numbers)
        if is_equal or not ours.dtype.hasobject:
            return is_equal
    return str(first) == str(second)


def comparable(value: Any) -> Any:
    """Return numbers as Python's own, exactly. A list of one is its item, and NaN equals NaN."""
    if value is None or isinstance(value, str):
        return value
    listed = value if isinstance(value, list) else np.ravel(value).tolist()
    items = ["NaN" if item != item else item for item in listed]
    return items[0] if len(items) == 1 else items


def plain_items(value: Any) -> Any:
    """Return `comparable` items. A format may have made JSON of a list, or bytes of its texts."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError):
            value = json.loads(value)
    items = comparable(value)
    items = items if isinstance(items, list) else [items]
    return [string_text(item) if isinstance(item, bytes) else item for item in items]
