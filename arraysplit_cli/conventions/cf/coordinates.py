"""The arrays that are there for the sake of another: coordinates, bounds and the like."""

import posixpath
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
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
_CONTAINERS = ("grid_mapping", "geometry", "mesh", "quantization", "coordinate_interpolation")
"""These name a scalar that is there for its attributes."""
_OF_GEOMETRIES = ("node_coordinates", "node_count", "part_node_count", "interior_ring", "nodes")
_OF_TIE_POINTS = ("tie_point_mapping", "interpolation_parameters", "bounds_tie_points")
_OF_MESHES = (
    *(f"{place}_coordinates" for place in ("edge", "face", "volume")),
    *(f"{place}_node_connectivity" for place in ("edge", "face", "volume", "boundary")),
    *(f"{pair}_connectivity" for pair in ("face_edge", "face_face", "edge_face")),
    *(f"volume_{place}_connectivity" for place in ("edge", "face", "volume")),
    *("volume_shape_type", "location_index_set"),
)
_COMPANIONS = frozenset(
    (*_BOUNDS, COORDINATES, *_CONTAINERS, *_OF_GEOMETRIES, *_OF_TIE_POINTS, *_OF_MESHES)
)
_LINKED = _COMPANIONS | {"formula_terms", "cell_measures", "ancillary_variables"}
"""These attributes name arrays without which their own is not complete."""
_OF_DIMENSIONS = ("compress", "dimensions")
"""These name dimensions that their array lacks, and whose coordinates it needs."""
_DURATIONS = re.compile(
    r"(?i:(week|day|hour|minute|(milli|micro|nano)?second|sec|hr)s?)|min|[dh]|[mun]?s"
)
_WRF_DATE_LENGTH = 19


def is_coordinate(variable: Variable) -> bool:
    if variable.role in (Role.SCALE, Role.DIMENSION):
        return True
    return len(variable.shape) == 1 and variable.dim_name(0) == base_of(variable.name) != ""


def auxiliaries(contents: Contents) -> set[str]:
    """Return the coordinates and bounds, which have no say in what an axis is."""
    coordinates = {variable.name for variable in contents.variables if is_coordinate(variable)}
    named = named_by(contents, contents.variables, _COMPANIONS) | _listed_by_groups(contents)
    return coordinates.union(_with_dimensions(contents, named), contents.schema.auxiliaries)


def _with_dimensions(contents: Contents, names: set[str]) -> set[str]:
    """With no names on its axes, an array has no dimension to follow."""
    return {name for name in names if (own := contents.by_name[name]).dims or not own.shape}


def _listed_by_groups(contents: Contents) -> set[str]:
    """xarray names in an attribute of the group the coordinates that no array names."""
    texts = ((group, own.get(COORDINATES)) for group, own in contents.groups.items())
    listed = {child_of(g, n) for g, text in texts if isinstance(text, str) for n in text.split()}
    return {name for name in listed if name in contents.by_name}


def dependents(contents: Contents) -> set[str]:
    """Return the auxiliaries, and the other arrays that one names as a part of itself."""
    linked = _with_dimensions(contents, named_by(contents, contents.variables, _LINKED))
    return auxiliaries(contents) | linked | {v.name for v in contents.variables if is_text_time(v)}


def broken_references(whole: Contents, kept: Contents) -> list[str]:
    """Return the attributes that name an array of `whole` which `kept` lacks."""
    return [
        f"{variable.name}:{key}"
        for variable in kept.variables
        for key in variable.attributes
        if key in _LINKED and not named_by(whole, [variable], [key]) <= kept.by_name.keys()
    ]


def bounds_of(variable: Variable, names: Container[str]) -> list[str]:
    return list(_named_by(variable, _BOUNDS, names))


def cell_bounds(variable: Variable, variables: Mapping[str, Variable]) -> Variable | None:
    """Return the two ends of each cell. Those of a climatology span years, and are no cell's."""
    named = map(variables.__getitem__, _named_by(variable, ["bounds"], variables))
    return next((v for v in named if v.has_values and v.shape == (*variable.shape[:1], 2)), None)


def coordinate_of(contents: Contents, dimension: Dimension) -> Variable | None:
    """Return the coordinate of a dimension, or its time."""
    along = [variable for variable in contents.arrays if dimension.axis(variable.name) == 0]
    own = [variable for variable in along if is_coordinate(variable) and len(variable.shape) == 1]
    return next(iter(own or best_times(along)), None)


def coordinates_and_bounds(contents: Contents) -> set[str]:
    coordinates = [variable for variable in contents.arrays if is_coordinate(variable)]
    return {c.name for c in coordinates} | named_by(contents, coordinates, _BOUNDS)


def owning_coordinates(contents: Contents) -> dict[str, Variable]:
    """Return each coordinate, also an auxiliary one, by its own name and by that of its bounds."""
    named = named_by(contents, contents.variables, [COORDINATES])
    found = [v for v in contents.arrays if is_coordinate(v) or is_text_time(v) or v.name in named]
    bounds = {name: c for c in found for name in bounds_of(c, contents.by_name)}
    return bounds | {coordinate.name: coordinate for coordinate in found}


def data_variables(contents: Contents) -> list[Variable]:
    """Return the arrays that are not there for the sake of another."""
    silent, named = auxiliaries(contents), named_by(contents, contents.variables, _COMPANIONS)
    data = [variable for variable in contents.arrays if variable.name not in silent]
    return data or [v for v in contents.arrays if v.name not in named] or contents.arrays


def fields(contents: Contents) -> list[Variable]:
    """Return the data variables that mean something by themselves. As in CDO, those include quality
    flags and a surface pressure, but neither the cells' areas nor the coefficients of levels."""
    data, variables = data_variables(contents), contents.by_name
    silent = named_by(contents, contents.arrays, ["cell_measures"])
    for levels in contents.arrays:
        terms = _named_by(levels, ["formula_terms"], variables)
        silent.update(name for name in terms if _lies_within(variables[name], levels))
    own = [v for v in data if not (v.name in silent or is_text_time(v) or is_container(v))]
    return own or data


def is_container(variable: Variable) -> bool:
    """Whether a scalar is there for its attributes, which describe a grid."""
    is_topology = text_attribute(variable, "cf_role").endswith("_topology")
    is_mapping = not variable.attributes.keys().isdisjoint(("grid_mapping_name", "crs_wkt"))
    return not variable.shape and (is_topology or is_mapping)


def unstacked(contents: Contents) -> set[str]:
    """What a stack keeps once. Scalar coordinates and their bounds vary along the new axis."""
    scalars = [variable for variable in contents.arrays if not variable.shape]
    varying = {scalar.name for scalar in scalars} | named_by(contents, scalars, _BOUNDS)
    return auxiliaries(contents) - varying | named_by(contents, contents.arrays, _CONTAINERS)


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


def named_by(contents: Contents, variables: Sequence[Variable], keys: Container[str]) -> set[str]:
    """Return the arrays that these attributes of these variables name."""
    return {name for v in variables for name in _named_by(v, keys, contents.by_name)}


def _named_by(variable: Variable, keys: Container[str], names: Container[str]) -> Iterator[str]:
    for key in filter(keys.__contains__, variable.attributes):
        text = text_attribute(variable, key)
        # In "a: p0 b: ps" the words with a colon are roles. Beside a container they are arrays.
        for word in (text if key in _CONTAINERS else re.sub(r"\S+:", "", text)).split():
            if found := _found(word.strip(":"), variable, names):
                yield found


def _found(reference: str, variable: Variable, names: Container[str]) -> str | None:
    """A path counts from the root or from the array's group. A name is also sought above that."""
    groups = ancestors(variable.name)
    paths = [posixpath.normpath(posixpath.join("/", group, reference))[1:] for group in groups]
    # A group that was made the root of a file keeps the paths that it had.
    paths += (child_of(group, reference.strip("/")) for group in groups)
    return next((path for path in paths if path in names), None)


def with_coordinates(contents: Contents, chosen: set[str]) -> set[str]:
    return companions(contents)(chosen)


def companions(contents: Contents) -> Callable[[set[str]], set[str]]:
    """Return what adds to some arrays all that they refer to, and their coordinates."""
    variables, listed = contents.by_name, _listed_by_groups(contents)
    coordinates = [v for v in contents.variables if is_coordinate(v) or is_text_time(v)]
    of_dimensions = {coordinate.name for coordinate in coordinates}

    def with_them(chosen: set[str]) -> set[str]:
        kept, pending = set(chosen), list(chosen)
        while pending:
            variable = variables[pending.pop()]
            found = set(_named_by(variable, _LINKED, variables))
            found |= of_dimensions.intersection(_named_by(variable, _OF_DIMENSIONS, variables))
            found.update(c.name for c in coordinates if _is_coordinate_of(c, variable))
            found.update(name for name in listed if _lies_within(variables[name], variable))
            pending += found - kept
            kept |= found
        return kept

    return with_them


def _lies_within(coordinate: Variable, variable: Variable) -> bool:
    return len(coordinate.dims) == len(coordinate.shape) and {*coordinate.dims} <= {*variable.dims}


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


def is_duration(variable: Variable) -> bool:
    """Whether an array counts units of time of a fixed length, and from no epoch."""
    units = text_attribute(variable, "units")
    return bool(units and variable.dtype.kind in "iuf" and _DURATIONS.fullmatch(units))


def is_text_in_rows(variable: Variable) -> bool:
    """netCDF's classic model holds each text as a row of characters."""
    return variable.dtype == "S1" and len(variable.shape) == 2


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
    return _is_in_degrees(variable, ("lat", "latitude"), "n(orth)?")


def is_longitude(variable: Variable) -> bool:
    return _is_in_degrees(variable, ("lon", "longitude"), "e(ast)?")


def _is_in_degrees(variable: Variable, names: Container[str], direction: str) -> bool:
    has_units = re.fullmatch(f"degrees?_?{direction}", text_attribute(variable, "units"), re.I)
    return bool(has_units) or base_of(variable.name).lower() in names
