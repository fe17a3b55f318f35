"""Whether the inputs of a join, or a copy and its source, mean the same by their values."""

import re
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from arraysplit_cli.conventions.attribute_values import comparable, plain_items
from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.cf.packing import MARKERS, PACKING, VALID
from arraysplit_cli.conventions.cf.units import plain_units
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.casting import family
from arraysplit_cli.model.contents import STACK_DIMENSION, Attributes, Role, Variable, base_of
from arraysplit_cli.model.elements import dtype_text, is_string, map_elements, marks, string_bytes
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.small_floats import for_arithmetic

_FLAGS = (*packing.FLAGS, "flag_meanings")
_MEANING = (*PACKING, "_Unsigned", *MARKERS, "calendar", "units")
_STATED = ("positive", "cell_methods")
"""These must agree among the inputs that have them."""
_MAPPING = "grid_mapping_name"
_UNPACK = " Give --unpack to store the values that they stand for."
_ADVICE = dict.fromkeys((*PACKING, "_Unsigned"), _UNPACK)
_ADVICE |= dict.fromkeys(MARKERS, " Give --unpack or --cast, and they get one missing value.")


def is_compared(key: str) -> bool:
    """Whether a join reconciles or refuses arrays that differ in this attribute."""
    return key in (*_MEANING, *VALID, *_STATED)


def form_of(variable: Variable) -> Hashable:
    """Return all that says how an input stores an array. Inputs with one form need no change."""
    attributes, dtype = variable.attributes, variable.dtype
    keys = (*_MEANING, *VALID, *_FLAGS, *_stated(attributes)) if attributes else ()
    facts = (repr(comparable(attributes.get(key))) for key in keys)
    return dtype, repr(marks(dtype)), *_field_facts(dtype), variable.dims, *facts


def _stated(attributes: Attributes) -> list[str]:
    """All that a grid mapping says defines its projection, but for its extent and its texts."""
    keys = [key for key in _STATED if key in attributes]
    if _MAPPING in attributes:
        keys += (k for k, v in attributes.items() if k == _MAPPING or not isinstance(v, str))
    return keys


class Agreement:
    """What must be equal in all inputs of one array."""

    def __init__(self, advises: bool = False) -> None:
        """Only a join of listed files `advises` the options that reconcile its inputs."""
        self._first: dict[str, tuple[str, Any, Any]] = {}
        self._advises = advises

    def add(self, path: str, variable: Variable) -> None:
        dtype, attributes = variable.dtype, variable.attributes
        # A file with no attributes at all says nothing of units, but it is surely not packed.
        keys = (*_MEANING, *_FLAGS, *_stated(attributes)) if attributes else PACKING
        if not attributes and self._advises and variable.native.get("format") not in ("npy", "raw"):
            keys += MARKERS
        facts: dict[str, Any] = {key: comparable(attributes.get(key)) for key in keys}
        # Packing is compared before the dtype, since its way out settles both.
        facts = {key: facts[key] for key in PACKING} | {"dtype": _dtype_fact(dtype)} | facts
        if names := marks(dtype).get("enum"):
            facts["enum"] = sorted(names.items())
        facts |= _field_facts(dtype)
        if variable.dims and all(variable.dims):
            facts["dimensions"] = tuple(base_of(dim or "") for dim in variable.dims)
        for key, value in facts.items():
            meaning = _meaning(key, value, variable)
            first, shown, theirs = self._first.setdefault(key, (path, value, meaning))
            if isinstance(theirs, str) != isinstance(meaning, str) or theirs != meaning:
                error = disagreement(first, path, variable, key, shown, value)
                raise Refusal(f"{error}{self._advice(key, shown, variable)}")

    def _advice(self, key: str, first: Any, variable: Variable) -> str:
        if not self._advises:
            return ""
        if isinstance(first, np.dtype) and family(first) == family(variable.dtype) == "numbers":
            name = f"{variable.name}=" if variable.name else ""
            both = (for_arithmetic(np.empty(0, own)) for own in (first, variable.dtype))
            return f" Give --cast {name}{np.result_type(*both)}."
        return _ADVICE.get(key, "")


def _dtype_fact(dtype: DType) -> Any:
    return dtype_text(dtype) if dtype.hasobject else dtype


def _field_facts(dtype: DType, above: str = "") -> Iterator[tuple[str, str]]:
    """Yield what h5py marks on the fields of a struct, as equal dtypes may differ in that."""
    if isinstance(element := marks(dtype).get("vlen"), np.dtype):
        yield from _field_facts(element, above)
    for name in dtype.names or ():
        field, path = dtype[name].base, above + name
        if names := marks(field).get("enum"):
            yield f"enum in the field {path}", str(sorted(names.items()))
        if field.kind == "O":
            yield f"field {path}", dtype_text(field)
        yield from _field_facts(field, f"{path}/")


def _meaning(key: str, value: Any, variable: Variable) -> Any:
    """Return a form of an attribute that is the same for all spellings of it."""
    if key == "calendar" and (value is None or isinstance(value, str)):
        from arraysplit_cli.conventions.cf.times import calendar_of

        return calendar_of(variable) if value else "standard"
    if key == "units" and isinstance(value, str):
        if " since " not in value.lower():
            return plain_units(value)
        from arraysplit_cli.conventions.cf.rebasing import clock_or_none

        return f"{clock.unit} {clock.epoch}" if (clock := clock_or_none(variable)) else value
    if key in MARKERS and variable.dtype.kind in "iuf":
        # Either attribute marks a value, and NaN is missing with no mark too.
        return {marker for marker in packing.markers(variable) if marker == marker}
    if key in ("flag_meanings", *_STATED) and isinstance(value, str):
        return " ".join(re.sub(r"\(.*?\)", "", value).lower().split())
    return value.lower() if key == "_Unsigned" and isinstance(value, str) else value


def are_close(first: Values, second: Values, tolerance: float) -> Values:
    """Compare elements relatively. Near zero, floats may differ by the rounding of the largest."""
    first, second = for_arithmetic(first), for_arithmetic(second)
    if is_string(first.dtype):  # One format gives text, and another its bytes.
        first, second = (map_elements(string_bytes, own) for own in (first, second))
    if first.dtype.kind not in "iuf" or not tolerance:
        return np.asarray((first == second) | ((first != first) & (second != second)))
    largest = abs(first[np.isfinite(first)]).max(initial=0)
    noise = 4 * np.spacing(largest) if first.dtype.kind == "f" else 0
    return np.isclose(second, first, tolerance, noise, equal_nan=True)


def changed_meaning(part: Attributes, source: Attributes) -> Attributes:
    """Return the packing and units that a part has, and that are not the source's."""
    return {
        key: part[key]
        for key in (*PACKING, "units", "calendar")
        if key in part
        and not isinstance(source.get(key), dict | list)  # A format may have made text of it.
        and comparable(part[key]) != comparable(source.get(key))
    }


def differing_meaning(found: Variable, expected: Variable, is_padded: bool = False) -> str | None:
    """Return the first thing that makes a copy's numbers read otherwise than they should."""
    ours, theirs = expected.attributes, found.attributes
    for key in (*PACKING, "_Unsigned", "units", "calendar", *_FLAGS, *_stated(ours)):
        is_plain = not isinstance(ours.get(key), dict) and not isinstance(theirs.get(key), dict)
        if is_plain and plain_items(ours.get(key)) != plain_items(theirs.get(key)):
            return key
    marked, wanted = ({m for m in packing.markers(v) if m == m} for v in (found, expected))
    # A pad may bring a missing value, and take the valid range off a coordinate.
    if marked != wanted and (wanted or not is_padded):
        return "missing value"
    if packing.valid_range(found) != packing.valid_range(expected) and not is_padded:
        return "valid range"
    # A scale may take the name of its axis from a label on another array, which is compared there.
    for axis, name in enumerate(() if found.role is expected.role is Role.SCALE else expected.dims):
        if name not in (None, STACK_DIMENSION) and base_of(name) != found.dim_name(axis):
            return f"name of axis {axis}"
    return None


def without_meaning(attributes: Attributes) -> Attributes:
    """Return what still holds when the values have become something else."""
    return {k: v for k, v in attributes.items() if k not in (*_MEANING, *VALID, "actual_range")}


def disagreement(
    first: str, second: str, variable: Variable, what: str, ours: object, theirs: object
) -> Refusal:
    of = f" of {variable.name}" if variable.name else ""
    ours, theirs = ("none" if value is None else value for value in (ours, theirs))
    return Refusal(f"{first} and {second} differ in the {what}{of}: {ours} against {theirs}.")
