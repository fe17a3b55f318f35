"""The arrays that are there for the sake of another: coordinates, bounds and the like."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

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


def is_coordinate(variable: Variable) -> bool:
    if variable.role in (Role.SCALE, Role.DIMENSION):
        return True
    return (
        len(variable.shape) == 1 and base_of(variable.dim(0) or "/") == base_of(variable.name) != ""
    )


def followers(contents: Contents) -> set[str]:
    """Return the coordinates and bounds, which have no say in what an axis is."""
    coordinates = {variable.name for variable in contents.variables if is_coordinate(variable)}
    # With no names on its axes, an array has no dimension to follow.
    nameless = {v.name for v in contents.variables if v.shape and not v.dims}
    return coordinates | (named_by(contents, contents.variables, _COMPANIONS) - nameless)


def coordinates_and_bounds(contents: Contents) -> set[str]:
    coordinates = [variable for variable in contents.arrays if is_coordinate(variable)]
    return {c.name for c in coordinates} | named_by(contents, coordinates, _BOUNDS)


def principals(contents: Contents) -> list[Variable]:
    """Return the arrays that are not there for the sake of another."""
    silent, named = followers(contents), named_by(contents, contents.variables, _COMPANIONS)
    data = [variable for variable in contents.arrays if variable.name not in silent]
    return data or [v for v in contents.arrays if v.name not in named] or contents.arrays


def unstacked(contents: Contents) -> set[str]:
    """What a stack keeps once. Scalar coordinates and their bounds vary along the new axis."""
    scalars = [variable for variable in contents.arrays if not variable.shape]
    varying = {scalar.name for scalar in scalars} | named_by(contents, scalars, _BOUNDS)
    return followers(contents) - varying | named_by(contents, contents.arrays, ["grid_mapping"])


def with_scalar_coordinates(contents: Contents) -> Contents:
    """A coordinate that lost its axis stays one only if the arrays that had the axis name it."""
    scalars = {
        v.dropped_dims[0]
        for v in contents.arrays
        if not v.shape and list(map(base_of, v.dropped_dims)) == [base_of(v.name)]
    }
    silent = followers(contents) if scalars else set()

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


def _named_by(variable: Variable, keys: Sequence[str], names: set[str]) -> Iterator[str]:
    """Return the arrays that CF attributes name, looked for from the variable's own group
    upwards."""
    for key in keys:
        for word in text_attribute(variable, key).split():
            paths = (child_of(group, word.strip("/:")) for group in ancestors(variable.name))
            if found := next((path for path in paths if path in names), None):
                yield found


def with_coordinates(contents: Contents, chosen: set[str]) -> set[str]:
    variables = {variable.name: variable for variable in contents.variables}
    names = set(variables)
    coordinates = [variable for variable in contents.variables if is_coordinate(variable)]
    kept, pending = set(chosen), list(chosen)
    while pending:
        variable = variables[pending.pop()]
        found = set(_named_by(variable, _COMPANIONS, names))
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


def is_time(variable: Variable) -> bool:
    counts = variable.dtype.kind in "iuf" and " since " in text_attribute(variable, "units").lower()
    return len(variable.shape) == 1 and (counts or variable.dtype.kind == "M")
