"""The arrays that are there for the sake of another: coordinates, bounds and the like."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.contents import (
    COORDINATES,
    Contents,
    Role,
    Variable,
    ancestors,
    base_of,
    child_of,
    parent_of,
)

_BOUNDS = ("bounds", "climatology")
_COMPANIONS = (*_BOUNDS, COORDINATES, "grid_mapping")
_LINKED = (*_COMPANIONS, "formula_terms", "cell_measures", "ancillary_variables")
"""These attributes name arrays without which their own is not complete."""
_WRF_DATE_LENGTH = 19


def is_coordinate(variable: Variable) -> bool:
    if variable.role in (Role.SCALE, Role.DIMENSION):
        return True
    return (
        len(variable.shape) == 1 and base_of(variable.dim(0) or "/") == base_of(variable.name) != ""
    )


def auxiliaries(contents: Contents) -> set[str]:
    """Return the coordinates and bounds, which have no say in what an axis is."""
    coordinates = {variable.name for variable in contents.variables if is_coordinate(variable)}
    # With no names on its axes, an array has no dimension to follow.
    nameless = {v.name for v in contents.variables if v.shape and not v.dims}
    named = named_by(contents, contents.variables, _COMPANIONS) - nameless
    return coordinates.union(named, contents.schema.auxiliaries)


def dependents(contents: Contents) -> set[str]:
    """Return the auxiliaries, and the other arrays that one names as a part of itself."""
    nameless = {v.name for v in contents.variables if v.shape and not v.dims}
    linked = named_by(contents, contents.variables, _LINKED) - nameless
    return auxiliaries(contents) | linked | {v.name for v in contents.variables if is_text_time(v)}


def broken_references(whole: Contents, kept: Contents) -> list[str]:
    """Return the attributes that name an array of `whole` which `kept` lacks."""
    names, present = ({variable.name for variable in each.variables} for each in (whole, kept))
    return [
        f"{variable.name}:{key}"
        for variable in kept.variables
        for key in _LINKED
        if not present.issuperset(_named_by(variable, [key], names))
    ]


def bounds_of(variable: Variable, names: Set[str]) -> list[str]:
    return list(_named_by(variable, _BOUNDS, names))


def coordinate_of(contents: Contents, dimension: Dimension) -> Variable | None:
    """Return the coordinate of a dimension, or its time."""
    along = [variable for variable in contents.arrays if dimension.axis(variable.name) == 0]
    own = [variable for variable in along if is_coordinate(variable) and len(variable.shape) == 1]
    return next(iter(own or best_times(along)), None)


def coordinates_and_bounds(contents: Contents) -> set[str]:
    coordinates = [variable for variable in contents.arrays if is_coordinate(variable)]
    return {c.name for c in coordinates} | named_by(contents, coordinates, _BOUNDS)


def data_variables(contents: Contents) -> list[Variable]:
    """Return the arrays that are not there for the sake of another."""
    silent, named = auxiliaries(contents), named_by(contents, contents.variables, _COMPANIONS)
    data = [variable for variable in contents.arrays if variable.name not in silent]
    return data or [v for v in contents.arrays if v.name not in named] or contents.arrays


def unstacked(contents: Contents) -> set[str]:
    """What a stack keeps once. Scalar coordinates and their bounds vary along the new axis."""
    scalars = [variable for variable in contents.arrays if not variable.shape]
    varying = {scalar.name for scalar in scalars} | named_by(contents, scalars, _BOUNDS)
    return auxiliaries(contents) - varying | named_by(contents, contents.arrays, ["grid_mapping"])


def with_scalar_coordinates(contents: Contents) -> Contents:
    """A coordinate that lost its axis stays one only if the arrays that had the axis name it."""
    scalars = {
        v.dropped_dims[0]
        for v in contents.arrays
        if not v.shape and list(map(base_of, v.dropped_dims)) == [base_of(v.name)]
    }
    silent = auxiliaries(contents) if scalars else set()

    def naming_them(variable: Variable) -> Variable:
        text = variable.attributes.get(COORDINATES, "")
        if variable.name in silent or not isinstance(text, str):
            return variable
        lost = [base_of(dim) for dim in variable.dropped_dims if dim in scalars]
        new = [name for name in lost if name not in (*text.split(), base_of(variable.name))]
        listed = {COORDINATES: " ".join([*text.split(), *new])}
        return replace(variable, attributes={**variable.attributes, **listed}) if new else variable

    return replace(contents, variables=tuple(map(naming_them, contents.variables)))


def named_by(contents: Contents, variables: Sequence[Variable], keys: Sequence[str]) -> set[str]:
    names = {variable.name for variable in contents.variables}
    return {name for variable in variables for name in _named_by(variable, keys, names)}


def _named_by(variable: Variable, keys: Sequence[str], names: Set[str]) -> Iterator[str]:
    """Return the arrays that CF attributes name, looked for from the variable's own group
    upwards."""
    for key in filter(variable.attributes.__contains__, keys):
        text = text_attribute(variable, key)
        # In "a: p0 b: ps" the words with a colon are roles, but a grid mapping is named by one.
        for word in (text if key == "grid_mapping" else re.sub(r"\S+:", "", text)).split():
            paths = (child_of(group, word.strip("/:")) for group in ancestors(variable.name))
            if found := next((path for path in paths if path in names), None):
                yield found


def with_coordinates(contents: Contents, chosen: set[str]) -> set[str]:
    variables = {variable.name: variable for variable in contents.variables}
    names = set(variables)
    coordinates = [v for v in contents.variables if is_coordinate(v) or is_text_time(v)]
    kept, pending = set(chosen), list(chosen)
    while pending:
        variable = variables[pending.pop()]
        found = set(_named_by(variable, _LINKED, names))
        found.update(c.name for c in coordinates if _is_coordinate_of(c, variable))
        pending += found - kept
        kept |= found
    return kept


def _is_coordinate_of(coordinate: Variable, variable: Variable) -> bool:
    """A coordinate that is known by its name alone serves its own group and those below."""
    is_above = parent_of(coordinate.name) in ancestors(variable.name)
    reaches = coordinate.role is not Role.DATA or is_above
    return reaches and coordinate.dim(0) is not None and coordinate.dim(0) in variable.dims


def text_attribute(variable: Variable, key: str) -> str:
    value = variable.attributes.get(key)
    return value.strip() if isinstance(value, str) else ""


def counts_time(variable: Variable) -> bool:
    """Whether an array of any shape holds numbers since an epoch."""
    return variable.dtype.kind in "iuf" and " since " in text_attribute(variable, "units").lower()


def is_text_time(variable: Variable) -> bool:
    """WRF writes each date as a row of characters."""
    is_named = base_of(variable.name) == "Times" and variable.dtype == "S1"
    return is_named and variable.shape[1:] == (_WRF_DATE_LENGTH,)


def is_time(variable: Variable) -> bool:
    is_column = len(variable.shape) == 1 and (counts_time(variable) or variable.dtype.kind == "M")
    return is_column or is_text_time(variable)


def best_times(variables: Sequence[Variable]) -> list[Variable]:
    """Narrow the arrays to times, then to coordinates, and then to those marked as time."""
    times = [variable for variable in variables if is_time(variable)]
    times = [v for v in times if is_coordinate(v) or is_text_time(v)] or times
    marked = [
        v
        for v in times
        if text_attribute(v, "axis") == "T" or text_attribute(v, "standard_name") == "time"
    ]
    return marked or times


def is_latitude(variable: Variable) -> bool:
    is_named = base_of(variable.name).lower() in ("lat", "latitude")
    return is_named or bool(
        re.fullmatch(r"degrees?_?n(orth)?", text_attribute(variable, "units"), re.I)
    )


def is_longitude(variable: Variable) -> bool:
    is_named = base_of(variable.name).lower() in ("lon", "longitude")
    return is_named or bool(
        re.fullmatch(r"degrees?_?e(ast)?", text_attribute(variable, "units"), re.I)
    )
