"""Whether the inputs of a join mean the same by their values. Nothing is promoted or cast."""

from typing import Any

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.contents import Attributes, Variable, base_of
from arraysplit_cli.model.elements import dtype_text, marks

_PACKING = ("scale_factor", "add_offset")
_MEANING = (*_PACKING, "_FillValue", "missing_value", "_Unsigned", "units", "calendar")
_RANGES = ("valid_min", "valid_max", "valid_range", "actual_range")


class Agreement:
    """Of one array across all inputs."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[str, Any]] = {}

    def add(self, path: str, variable: Variable) -> None:
        dtype, attributes = variable.dtype, variable.attributes
        facts: dict[str, Any] = {"dtype": dtype if not dtype.hasobject else dtype_text(dtype)}
        if names := marks(dtype).get("enum"):
            facts["enum"] = sorted(names.items())
        if variable.dims and all(variable.dims):
            facts["dimensions"] = tuple(base_of(dim or "") for dim in variable.dims)
        # A file with no attributes at all says nothing of units, but it is surely not packed.
        facts |= {
            key: _comparable(attributes.get(key)) for key in (_MEANING if attributes else _PACKING)
        }
        for key, value in facts.items():
            first, theirs = self._first.setdefault(key, (path, value))
            if isinstance(theirs, str) != isinstance(value, str) or theirs != value:
                raise disagreement(first, path, variable, key, theirs, value)


def changed_meaning(part: Attributes, source: Attributes) -> Attributes:
    """Return the packing and units that a part has, and that are not the source's."""
    return {
        key: part[key]
        for key in (*_PACKING, "units", "calendar")
        if key in part
        and not isinstance(source.get(key), dict | list)  # A format may have made text of it.
        and _comparable(part[key]) != _comparable(source.get(key))
    }


def lost_packing(part: Attributes, source: Attributes) -> list[str]:
    return [key for key in _PACKING if key in source and key not in part]


def without_meaning(attributes: Attributes) -> Attributes:
    """Return what still holds when the values have become something else."""
    return {key: v for key, v in attributes.items() if key not in (*_MEANING, *_RANGES)}


def disagreement(
    first: str, second: str, variable: Variable, what: str, ours: object, theirs: object
) -> Refusal:
    of = f" of {variable.name}" if variable.name else ""
    ours, theirs = ("none" if value is None else value for value in (ours, theirs))
    return Refusal(f"{first} and {second} differ in the {what}{of}: {ours} against {theirs}.")


def _comparable(value: Any) -> Any:
    """Return a form of a number that is the same however a format stores it."""
    if value is None or isinstance(value, str):
        return value
    listed = value if isinstance(value, list) else np.ravel(value).tolist()
    items = ["NaN" if item != item else item for item in listed]
    return items[0] if len(items) == 1 else items
