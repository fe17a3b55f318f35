"""Keeping true the attributes that describe how far an array or a file reaches."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import (
    is_latitude,
    is_longitude,
    is_time,
    named_by,
    text_attribute,
)
from arraysplit_cli.conventions.cf.positions import check_dependent_dimensions
from arraysplit_cli.conventions.interface import Change, Convention
from arraysplit_cli.errors import list_text
from arraysplit_cli.model.contents import Attributes, Contents, Variable, base_of, number_like

_OF_ARRAYS = ("actual_range", "actual_min", "actual_max")
_OF_FILES = re.compile(
    r"(?P<time>time_coverage_(?:start|end|duration))|geospatial_(?P<place>lat|lon|vertical)_(?:min|max)"
    r"|(?P<both>geospatial_bounds|GRIB_(?:N[xy]|numberOfPoints|\w+GridPointInDegrees))"
    r"|(?P<map>GeoTransform|(?:WEST-EAST|SOUTH-NORTH)_(?:GRID_DIMENSION|PATCH_END_\w+))|tracking_id"
)
_ROWS = "samples|rows|records|examples|items|frames|obs|observations|entries|images|steps|times"
_COUNT = rf"(n|nb|num|number_of|total)_?({_ROWS}|{{0}}s?)|({_ROWS}|sample|row|{{0}})_?count|count"


def is_extent(key: str, value: Any) -> bool:
    """Whether a split may have dropped such an attribute from its parts."""
    is_count = _is_count(value) and re.fullmatch(_COUNT.format(r"\w+"), key, re.IGNORECASE)
    return bool(is_range_or_grid(key) or is_count)


def is_range_or_grid(key: str) -> bool:
    return bool(key in _OF_ARRAYS or _OF_FILES.fullmatch(key))


def names_count(key: str, dimension: str | None) -> bool:
    """Whether a name says that its value counts rows, or the indices of this dimension."""
    return bool(re.fullmatch(_COUNT.format(re.escape(dimension or "row")), key, re.IGNORECASE))


def _update(contents: Contents, change: Change) -> Contents:
    """Leave out the attributes that the change makes false, unless their new values are known."""
    before, warn = change.before, change.warn
    changed = {
        variable.name: axes
        for variable in (before.arrays if change.dimensions else ())
        if (axes := [a for d in change.dimensions if (a := d.axis(variable.name)) is not None])
    }
    if not (touched := [(v, axis) for v in before.arrays for axis in changed.get(v.name, ())]):
        return contents
    check_dependent_dimensions(before, changed, warn)
    shapes = {variable.name: variable.shape for variable in contents.variables}
    bounds = named_by(before, before.arrays, ["bounds"])
    kinds = {kind for v, axis in touched for kind in _kinds(v, axis, v.name in bounds)}
    counts = {
        (base_of(v.dim(a) or ""), v.shape[a]): shapes[v.name][a] if change.is_uniform else None
        for v, a in touched
    }
    dropped: list[str] = []

    def changes(owner: str, attributes: Attributes, is_touched: bool) -> dict[str, Any]:
        found = {}
        for key, value in attributes.items():
            if match := _OF_FILES.fullmatch(key):
                is_stale = not match.lastgroup or (match["place"] or match.lastgroup) in kinds
            else:
                is_stale = is_touched and key in _OF_ARRAYS
            if is_stale:
                found[key] = change.joined_extent(owner, key)
            elif is_touched and _is_count(value) and key != "NROWS":
                for (dim, length), new in counts.items():
                    if np.ravel(value)[0] == length != new and names_count(key, dim):
                        found[key] = new if new is None else number_like(value, new)
        dropped.extend(f"{owner}:{key}".lstrip("/:") for key, new in found.items() if new is None)
        return found

    variables = tuple(
        v.with_attributes(changes(v.name, v.attributes, bool(changed.get(v.name))))
        for v in contents.variables
    )
    for path, attributes in contents.groups.items():
        contents = contents.with_attributes(path, changes(f"/{path}", attributes, True))
    if dropped:
        warn(f"these attributes would no longer be true, and are left out: {list_text(dropped)}.")
    return replace(contents, variables=variables)


def _is_count(value: Any) -> bool:
    is_number = isinstance(value, int | np.integer | np.ndarray)
    return is_number and np.size(value) == 1 and np.asarray(value).dtype.kind in "iu"


def _kinds(variable: Variable, axis: int, is_bounds: bool) -> Iterator[str]:
    """Yield the kinds of extent that change with this axis."""
    if is_time(variable) or base_of(variable.dim(axis) or "").lower() == "time":
        yield "time"
    if is_latitude(variable):
        yield from ("lat", "both")
    if is_longitude(variable):
        yield from ("lon", "both")
    if "positive" in variable.attributes or text_attribute(variable, "axis") == "Z":
        yield "vertical"
    if len(variable.shape) > 1 and axis >= len(variable.shape) - 2 and not is_bounds:
        yield "map"


class JoinedExtent:
    """The extent of a join, which is the widest that its inputs give, if all of them give one."""

    def __init__(self) -> None:
        self._inputs = 0
        self._found: dict[tuple[str, str], tuple[int, Any]] = {}

    def add(self, contents: Contents, names: Sequence[str], variables: Sequence[Variable]) -> None:
        """The first input has these `names` for the `variables`."""
        self._inputs += 1
        owners = [(f"/{path}", attributes) for path, attributes in contents.groups.items()]
        owners += zip(names, (variable.attributes for variable in variables), strict=True)
        for owner, attributes in owners:
            for key, value in attributes.items():
                if is_range_or_grid(key):
                    count, known = self._found.get((owner, key), (0, value))
                    with suppress(TypeError, ValueError):
                        self._found[owner, key] = count + 1, _widest(key, known, value)

    def forget(self, owner: str) -> None:
        """Forget an array's range, since its inputs give it in different terms."""
        for key in _OF_ARRAYS:
            self._found.pop((owner, key), None)

    def value(self, owner: str, key: str) -> Any:
        count, value = self._found.get((owner, key), (0, None))
        return value if count == self._inputs else None


def _widest(key: str, first: Any, second: Any) -> Any:
    if key == "actual_range" and np.shape(first) == np.shape(second) == (2,):
        ends = [min(*first, *second), max(*first, *second)]
        return ends if isinstance(first, list) else np.array(ends)
    if isinstance(first, str):
        # Dates sort as text if they begin with the year, and have their digits in the same places.
        forms = {re.sub(r"\d", "0", text) for text in (first, second)}
        if not (key.startswith("time") and len(forms) == 1 and forms.pop().startswith("0000")):
            raise ValueError
    if key.endswith(("min", "start", "max", "end")):
        return (min if key.endswith(("min", "start")) else max)(first, second)
    raise ValueError


CF = Convention(update=_update)
