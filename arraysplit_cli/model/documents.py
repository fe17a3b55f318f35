"""Checking a JSON document once, where it is read, so that all later code can trust it.

A spec looks like the JSON that it allows.

    object                 anything
    None, bool, str, dict  a value of that type
    float                  a finite number
    range(1, 9), {"C"}     one of these
    [spec]                 a list of any length
    (spec, spec)           a list of this length
    {"a": spec, "b?": ...} an object, in which b may be absent or null. Other keys are ignored
    {str: spec}            an object with any keys
    Either(spec, spec)     one of them
    a function             what it returns true for
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from reprlib import repr as short
from typing import Any, TypeVar

from arraysplit_cli.errors import Refusal

T = TypeVar("T")
COUNT, INTEGER = range(2**63), range(-(2**63), 2**63)
_LISTS = list, tuple
_DAMAGE = (
    *(ArithmeticError, AttributeError, LookupError),
    *(RecursionError, SyntaxError, TypeError, ValueError),
)


class Either:
    def __init__(self, *specs: Any) -> None:
        self.specs = specs


class _Misfit(ValueError):
    place = ""

    def __init__(self, value: Any, lacking: str | None = None) -> None:
        self.value, self.lacking = value, lacking

    def __str__(self) -> str:
        fact = f"lacks {self.lacking!r}" if self.lacking else f"cannot be {short(self.value)}"
        return f"{self.place.lstrip('.') or 'it'} {fact}"


@contextmanager
def reading(opening: str, way_out: str = "") -> Iterator[None]:
    """Refuse the document that is checked and taken apart here, in a message with this opening."""
    try:
        yield
    except _DAMAGE as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:300]
        raise Refusal(f"{opening}: {reason}. {way_out}".rstrip()) from error


def require(condition: object, fault: str) -> None:
    """This is for what a spec cannot say, as that two entries agree."""
    if not condition:
        raise ValueError(fault)


def record(kind: type[T], entry: Mapping[str, Any], **converted: Any) -> T:
    """Return the named tuple whose fields a checked object has under their own names."""
    fields: tuple[str, ...] = kind._fields  # type: ignore[attr-defined]
    return kind(**{key: entry[key] for key in fields if key in entry} | converted)


def check(value: Any, spec: Any, place: str | int | None = None) -> None:
    """Raise a ValueError that names the first entry which the spec does not allow."""
    try:
        _check(value, spec)
    except _Misfit as misfit:
        if place is not None:
            misfit.place = (f"[{place}]" if isinstance(place, int) else f".{place}") + misfit.place
        raise


def _check(value: Any, spec: Any) -> None:
    kind = type(spec)
    if kind is dict and isinstance(value, dict):
        _check_object(value, spec)
    elif kind is list and isinstance(value, _LISTS):
        for number, item in enumerate(value):
            check(item, spec[0], number)
    elif kind is tuple and isinstance(value, _LISTS) and len(value) == len(spec):
        for number, item in enumerate(value):
            check(item, spec[number], number)
    elif kind is Either:
        _check_either(value, spec)
    elif kind in (dict, list, tuple) or not _is_allowed(value, spec):
        raise _Misfit(value)


def _check_object(value: dict[str, Any], spec: dict[Any, Any]) -> None:
    for key, own in spec.items():
        if key is str:
            for name, item in value.items():
                check(item, own, name)
        elif key[-1] == "?":
            if (item := value.get(key[:-1])) is not None:
                check(item, own, key[:-1])
        elif key in value:
            check(value[key], own, key)
        else:
            raise _Misfit(value, key)


def _check_either(value: Any, either: Either) -> None:
    """The last spec explains a failure."""
    for spec in either.specs[:-1]:
        try:
            return _check(value, spec)
        except _Misfit:
            pass
    return _check(value, either.specs[-1])


def _is_allowed(value: Any, spec: Any) -> bool:
    if isinstance(spec, range):
        return type(value) is int and value in spec
    if spec is float:
        return type(value) in (int, float) and math.isfinite(value)
    if isinstance(spec, type):
        return isinstance(value, spec)
    if isinstance(spec, set):
        return isinstance(value, str) and value in spec
    return value is None if spec is None else bool(spec(value))
