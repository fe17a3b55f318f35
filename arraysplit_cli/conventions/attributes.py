"""The attributes in which the inputs of a join differ, and that nothing reconciles."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from arraysplit_cli.conventions.cf.agreement import is_compared
from arraysplit_cli.conventions.cf.extent import is_range_or_grid
from arraysplit_cli.model.contents import Attributes, Contents, Variable

_MADE, _WHEN = "(creat|modif|produc|issu|process)", "(date|time)"
_OF_ONE_FILE = re.compile(
    rf"_.*|NROWS|NCO|CD[IO]|(uu)?id|file_?name|.*history.*|(last_)?(created|modified)(_at|_on)?"
    rf"|{_WHEN}_?{_MADE}.*|.*{_MADE}[a-z]*_?{_WHEN}.*",
    re.IGNORECASE,
)
"""These say how and when a file was made, so they are expected to differ."""


class DifferingAttributes:
    def __init__(self, first: Contents) -> None:
        self._first = _by_owner(first, first.variables, first.variables)
        self._variables = first.variables
        self._handled = (*first.schema.own_keys, *first.schema.marks)
        self._found: dict[tuple[str, str], None] = {}

    def add(self, contents: Contents, found: Sequence[Variable]) -> None:
        """`found` are an input's counterparts of the first one's variables."""
        for owner, theirs in _by_owner(contents, self._variables, found).items():
            ours = self._first.get(owner, {})
            for key, value in theirs.items():
                if key in ours and _are_equal(ours[key], value):
                    continue
                is_of_array = ours and not owner.startswith("/")
                is_reconciled = key in self._handled or (is_of_array and is_compared(key))
                if not (is_reconciled or is_range_or_grid(key) or _OF_ONE_FILE.fullmatch(key)):
                    self._found[owner, key] = None

    def kept_in(self, joined: Contents) -> list[str]:
        """Return those that are still as in the first input, for a join sets some counts anew."""
        final = _by_owner(joined, joined.variables, joined.variables)
        return [
            f"{owner}:{key}".lstrip("/:")
            for owner, key in self._found
            if final.get(owner, {}).get(key) is self._first.get(owner, {}).get(key)
        ]


def _by_owner(
    contents: Contents, named: Sequence[Variable], variables: Sequence[Variable]
) -> dict[str, Attributes]:
    """A group's name begins with a slash, since a lone array and the root have no other."""
    groups = {f"/{path}": attributes for path, attributes in contents.groups.items()}
    return groups | {a.name: b.attributes for a, b in zip(named, variables, strict=True)}


def _are_equal(first: Any, second: Any) -> bool:
    """Numbers are equal however a format stores them."""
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
