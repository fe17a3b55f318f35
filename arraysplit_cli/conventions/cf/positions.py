"""The arrays that CF and its kin declare to go by positions on a dimension."""

import re
from collections.abc import Iterator, Set

from arraysplit_cli.conventions.cf.coordinates import named_by, text_attribute
from arraysplit_cli.conventions.interface import Change, Convention
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.contents import Contents, Variable, base_of

_CONNECTIVITY = re.compile(r"[a-z]+_(node|edge|face|volume)_connectivity")
"""A mesh names its tables so. The last word but one says what their numbers count."""
_NAMING_DIMENSIONS = ("compress", "instance_dimension", "sample_dimension", "aggregated_dimensions")
_RAYS = ("sweep_start_ray_index", "sweep_end_ray_index")


def _check(contents: Contents, change: Change) -> Contents:
    """Positions cannot be rewritten, so a change of their dimension is refused."""
    before, names = change.before, {dimension.name for dimension in change.dimensions}
    declared = {ragged.offsets for ragged in before.schema.ragged}
    for variable in before.arrays if names - {None} and change.choice.earlier is None else ():
        for table, dims, way_out in _tables_of(before, variable):
            if (spanned := dims & names) and table not in declared:
                raise Refusal(
                    f"{table} goes by positions on the dimension {min(spanned)}, which would "
                    f"change. {way_out or f'Choose another --axis, or --exclude {table}.'}"
                )
    return contents


def _tables_of(contents: Contents, variable: Variable) -> Iterator[tuple[str, Set[str], str]]:
    """Yield the arrays that this one declares, with their dimensions and any way out."""

    def named(*keys: str) -> list[Variable]:
        names = named_by(contents, [variable], keys)
        return [array for array in contents.arrays if array.name in names and array.shape]

    def dims_of(*keys: str) -> set[str]:
        return {array.dim_name(0) for array in named(*keys)}

    for key in filter(variable.attributes.__contains__, _NAMING_DIMENSIONS):
        own = variable.dim_name(0) if variable.shape and key != "sample_dimension" else ""
        yield variable.name, set(text_attribute(variable, key).split()), own and f"Cut along {own}."
    if base_of(variable.name) in _RAYS:
        yield variable.name, {"time"}, "Leave out the sweeps' rays with --exclude 'sweep_*_index'."
    if "elem_type" in variable.attributes and re.fullmatch(r"connect\d+", variable.name):
        yield variable.name, {"num_nodes", "num_elem", variable.dim(0) or ""}, ""  # Exodus.
    # Each entry names a full dimension, the array of its tie points, and their own dimensions.
    for entry in re.split(r"\s+(?=\S+:)", text_attribute(variable, "tie_point_mapping")):
        if len(words := entry.replace(":", " ").split()) > 2:
            yield words[1], {words[0], *words[2:]}, "Subsampled coordinates are not supported."
    if text_attribute(variable, "cf_role") == "mesh_topology":
        for match in filter(None, map(_CONNECTIVITY.fullmatch, variable.attributes)):
            stated = set(text_attribute(variable, f"{match[1]}_dimension").split())
            dims = stated or dims_of(f"{match[1]}_coordinates", f"{match[1]}_node_connectivity")
            yield from ((table.name, dims, "") for table in named(match[0]))
    elif text_attribute(variable, "geometry_type"):
        nodes, parts = ",".join(v.name for v in named("node_coordinates")), named("part_node_count")
        for table in named("node_count"):
            way_out = f"To deal out whole shapes, give --offsets counts={table.name}:{nodes}."
            dims = dims_of("node_count", "node_coordinates")
            yield table.name, dims, "" if parts else way_out
        for table in parts:
            yield table.name, dims_of("node_count", "part_node_count", "node_coordinates"), ""


POSITIONS = Convention(update=_check)
