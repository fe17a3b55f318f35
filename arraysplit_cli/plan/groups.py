"""Which arrays of a file a job takes, and on which of their axes a dimension lies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from arraysplit_cli.errors import Refusal, UsageError, list_text, suggestion
from arraysplit_cli.plan.contents import (
    COORDINATES,
    UNLIMITED,
    Contents,
    Role,
    Variable,
    ancestors,
    base_of,
    child_of,
    parent_of,
)

Axis = int | str

_BOUNDS = ("bounds", "climatology")
_COMPANIONS = (*_BOUNDS, COORDINATES, "grid_mapping")


class Selection(NamedTuple):
    datasets: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    copies: tuple[str, ...] = ()


class Dimension(NamedTuple):
    name: str | None
    length: int
    axes: tuple[int | None, ...]
    """Where each variable has it; None for those that are copied whole."""


def select(contents: Contents, selection: Selection) -> Contents:
    """Keep the chosen arrays with their coordinates, and the groups that are not left bare."""
    if not selection.datasets and not selection.excludes:
        return contents
    names = {variable.name for variable in contents.variables}
    if selection.datasets:
        chosen = matching(contents, selection.datasets, "--dataset")
        names = _with_coordinates(contents, chosen | matching(contents, selection.copies, "--copy"))
    names -= matching(contents, selection.excludes, "--exclude")
    kept = tuple(variable for variable in contents.variables if variable.name in names)

    def holders(variables: Sequence[Variable]) -> set[str]:
        return {g for v in variables for name in (v.name, *v.aliases) for g in ancestors(name)}

    bare = holders(contents.variables) - holders(kept) - {""}
    groups = {
        path: attributes
        for path, attributes in contents.groups.items()
        if bare.isdisjoint((path, *ancestors(path)))
    }
    return replace(contents, variables=kept, groups=groups)


def matching(contents: Contents, patterns: Sequence[str], option: str) -> set[str]:
    """The arrays that the patterns name: exactly, by glob, or as members of a group."""
    paths = {p: v.name for v in contents.variables for p in (v.name, *v.aliases)}
    found = set()
    for typed in patterns:
        pattern = typed.strip("/")
        matches = {paths[pattern]} if pattern in paths else set()
        matches = matches or {
            name
            for path, name in paths.items()
            if any(p == pattern or fnmatchcase(p, pattern) for p in (path, *ancestors(path)))
        }
        if not matches:
            known = [variable.name for variable in contents.arrays if variable.name]
            has = f"It has {list_text(known)}." if known else "It holds one unnamed array."
            raise UsageError(
                f"{option} {typed} matches no array.{suggestion(pattern, known)} {has}"
            )
        found |= matches
    return found


def is_coordinate(variable: Variable) -> bool:
    if variable.role in (Role.SCALE, Role.DIMENSION):
        return True
    return (
        len(variable.shape) == 1 and base_of(variable.dim(0) or "/") == base_of(variable.name) != ""
    )


def followers(contents: Contents) -> set[str]:
    """Coordinates and bounds: they follow their dimension, and have no say in what an axis is."""
    coordinates = {variable.name for variable in contents.variables if is_coordinate(variable)}
    # With no names on its axes, an array has no dimension to follow.
    nameless = {v.name for v in contents.variables if v.shape and not v.dims}
    return coordinates | (named_by(contents, contents.variables, _COMPANIONS) - nameless)


def coordinates_and_bounds(contents: Contents) -> set[str]:
    coordinates = [variable for variable in contents.arrays if is_coordinate(variable)]
    return {c.name for c in coordinates} | named_by(contents, coordinates, _BOUNDS)


def principals(contents: Contents) -> list[Variable]:
    """The arrays that are not there for the sake of another."""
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
    """The arrays that CF attributes name, looked for from the variable's own group upwards."""
    for key in keys:
        text = variable.attributes.get(key)
        for word in text.split() if isinstance(text, str) else ():
            paths = (child_of(group, word.strip("/:")) for group in ancestors(variable.name))
            if found := next((path for path in paths if path in names), None):
                yield found


def _with_coordinates(contents: Contents, chosen: set[str]) -> set[str]:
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
    """One that is known by its name alone serves its own group and those below."""
    reaches = coordinate.role is not Role.DATA or parent_of(coordinate.name) in ancestors(
        variable.name
    )
    return reaches and coordinate.dim(0) is not None and coordinate.dim(0) in variable.dims


def find_dimensions(
    contents: Contents, axes: Sequence[Axis], copies: Sequence[str]
) -> list[Dimension]:
    copied = matching(contents, copies, "--copy") & {array.name for array in contents.arrays}
    dimensions = [_find_dimension(contents, axis, copied) for axis in axes]
    for variable, *places in zip(contents.variables, *(d.axes for d in dimensions), strict=True):
        taken = [place for place in places if place is not None]
        if len(set(taken)) < len(taken):
            raise UsageError(f"--axis names the same axis of {variable.label} twice.")
    return dimensions


def _find_dimension(contents: Contents, axis: Axis, copied: set[str]) -> Dimension:
    free = [v for v in contents.variables if v.name not in copied and v.role is not Role.NULL]
    if not any(variable.shape for variable in free if variable.has_values):
        but = " but those of --copy" * bool(copied)
        raise Refusal(
            f"there is nothing to cut: no array{but} has an axis. To join such, use --stack."
        )
    if isinstance(axis, str):
        places, dims = {}, _dims_called(axis, free)
    else:
        places = _votes(axis, free, followers(contents))
        dims = {dim for variable, place in places.items() if (dim := variable.dim(place))}
        if len({base_of(dim) for dim in dims}) > 1:
            raise _disagreement(f"the name of axis {axis}", places)
    for variable in free:
        named = [place for place, dim in enumerate(variable.dims) if dim in dims]
        if len(named) > 1:
            raise Refusal(
                f"{variable.label} has the dimension {variable.dims[named[0]]} twice, so a cut "
                f"would lose some of it. Use --exclude {variable.name}."
            )
        if named and places.setdefault(variable, named[0]) != named[0]:
            raise _disagreement(f"where the dimension {min(dims)} lies", places)
    length = max(v.shape[place] for v, place in places.items() if v.has_values or len(places) == 1)
    if any(v.shape[p] != length and not _may_be_short(v, p) for v, p in places.items()):
        raise _disagreement(f"the length of axis {axis}", places)
    _check_copies([v for v in contents.variables if v.name in copied], dims, length)
    name = base_of(min(dims)) if dims else None
    return Dimension(name, length, tuple(places.get(v) for v in contents.variables))


def _check_copies(copies: Sequence[Variable], dims: set[str], length: int) -> None:
    """Readers trust a dimension to have one length, and fill in or fail where it has two."""
    for variable in copies:
        for axis, dim in enumerate(variable.dims):
            if dim in dims and (variable.shape[axis] == length or _may_be_short(variable, axis)):
                raise Refusal(
                    f"{variable.name} has the dimension {dim}, whose length changes, so a whole "
                    f"copy would not fit beside the other arrays. Drop --copy for it, or use "
                    f"--exclude {variable.name}."
                )


def _votes(axis: int, free: Sequence[Variable], silent: set[str]) -> dict[Variable, int]:
    arrays = [variable for variable in free if variable.has_values]
    voters = [v for v in arrays if v.name not in silent and v.shape] or arrays
    places = {v: axis % len(v.shape) for v in voters if -len(v.shape) <= axis < len(v.shape)}
    if not places:
        widest = max((variable.shape for variable in voters), key=len)
        raise UsageError(
            f"there is no axis {axis}: the shape {widest} has axes 0 to {len(widest) - 1}, "
            f"or {-len(widest)} to -1."
        )
    return places


def _dims_called(name: str, free: Sequence[Variable]) -> set[str]:
    """Groups may each have a dimension of this name. They count as one if their lengths agree."""
    lengths: dict[str, int] = {}
    for variable in free:
        for dim, length in zip(variable.dims, variable.shape, strict=False):
            if dim and variable.has_values:
                lengths[dim] = max(length, lengths.get(dim, 0))
    exact = {name.strip("/")} & lengths.keys()
    alike = {dim for dim in lengths if base_of(dim) == name}
    if not exact and not alike:
        known = sorted(lengths)
        has = f"It has {list_text(known)}." if known else "Its axes have no names; give a number."
        raise UsageError(f"there is no dimension {name}.{suggestion(name, known)} {has}")
    return alike if len({lengths[dim] for dim in alike}) == 1 or not exact else exact


def _may_be_short(variable: Variable, axis: int) -> bool:
    """On an unlimited dimension, an array ends where its last record was written."""
    limits = variable.storage.limits
    return bool(limits and limits[axis] == UNLIMITED and variable.dim(axis))


def _disagreement(about: str, places: dict[Variable, int]) -> Refusal:
    kinds: dict[str, list[str]] = {}
    for variable, place in places.items():
        if variable.has_values:
            kind = f"{variable.dim(place)}=" if variable.dim(place) else ""
            kinds.setdefault(f"{kind}{variable.shape[place]}", []).append(variable.label)
    listing = [f"{kind} ({list_text(names, 3)})" for kind, names in kinds.items()]
    return Refusal(
        f"the arrays disagree on {about}: {list_text(listing, 6)}. "
        "Settle it with --axis NAME, --dataset, --exclude or --copy."
    )
