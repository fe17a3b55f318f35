"""Arrays that depend on positions in a dimension, and that are spoiled if the dimension changes."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set

from arraysplit_cli.conventions.cf.coordinates import named_by, text_attribute
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.model.contents import Contents, Variable, Warn, base_of

_CONNECTIVITY = re.compile(r"[a-z]+_(node|edge|face|volume)_connectivity")
"""A mesh names its tables so. The last word but one says what their numbers count."""


def check_dependent_dimensions(
    contents: Contents, changed: Mapping[str, Sequence[int]], warn: Warn
) -> None:
    """By name, the `changed` axes of each array get another extent."""
    touched = ((v, axis) for v in contents.arrays for axis in changed.get(v.name, ()))
    dims = {base_of(dim): v.shape[axis] for v, axis in touched if (dim := v.dim(axis))}
    edges: dict[tuple[str, str], list[str]] = {}
    for variable in contents.arrays:
        if spanned := dims.keys() & text_attribute(variable, "compress").split():
            raise Refusal(
                f"{variable.name} holds positions on the dimension {min(spanned)}, which would "
                f"change. Cut along {base_of(variable.dim(0) or variable.name)} instead."
            )
        for table, indexed in _tables_of(contents, variable):
            if spanned := dims.keys() & indexed:
                warn(
                    f"{table} goes by positions on the dimension {min(spanned)}, and is not "
                    f"rewritten. So {variable.name} will not describe the output's shapes."
                )
        for axis, dim in enumerate(base_of(dim or "") for dim in variable.dims):
            cells = dim.removesuffix("_stag")
            is_kept = axis not in changed.get(variable.name, ())
            if is_kept and cells != dim and dims.get(cells) == variable.shape[axis] - 1:
                edges.setdefault((dim, cells), []).append(variable.name)
    for (dim, cells), names in edges.items():
        warn(
            f"{dim} has the edges of {cells} but stays whole, so {list_text(names, 4)} will not "
            "match the other arrays. --slice both dimensions, or --exclude those."
        )


def _tables_of(contents: Contents, container: Variable) -> Iterator[tuple[str, Set[str]]]:
    """Yield each table of a UGRID mesh or a CF geometry, with the dimensions that it relies on."""

    def dims_of(*keys: str) -> set[str]:
        names = named_by(contents, [container], keys)
        return {base_of(v.dim(0) or "") for v in contents.arrays if v.name in names}

    if text_attribute(container, "cf_role") == "mesh_topology":
        for match in filter(None, map(_CONNECTIVITY.fullmatch, container.attributes)):
            counted = match[1]
            stated = set(text_attribute(container, f"{counted}_dimension").split())
            dims = stated or dims_of(f"{counted}_coordinates", f"{counted}_node_connectivity")
            yield from ((table, dims) for table in named_by(contents, [container], [match[0]]))
    elif text_attribute(container, "geometry_type"):
        dims = dims_of("node_count", "part_node_count", "node_coordinates")
        yield from ((table, dims) for table in named_by(contents, [container], ["node_count"]))
