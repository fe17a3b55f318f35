"""Staggered grids, whose winds and currents lie on the edges of the cells."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set

from arraysplit_cli.conventions.cf.coordinates import is_coordinate, text_attribute
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.contents import Contents, Variable, base_of, child_of, parent_of
from arraysplit_cli.model.layout import Values

_NAMED = (r"(.+)_stag", r"\1"), (r"(xi|eta)_(?:u|v|psi|vert)", r"\1_rho"), ("s_w", "s_rho")
"""WRF and ROMS name a sibling so, and its cells so."""
_SGRID_PAIR = re.compile(r"(\S+):\s*(\S+)\s*\(padding")


def siblings_of(
    contents: Contents, lengths: Mapping[str, int], dims: Set[str], length: int
) -> set[str]:
    """Return the dimensions that are cut with these, and refuse one that is itself such."""
    found = set()
    for sibling, cells in _pairs(contents.variables, lengths):
        if {sibling, cells} <= lengths.keys() and abs(lengths[sibling] - lengths[cells]) <= 1:
            if sibling in dims:
                raise Refusal(
                    f"{base_of(sibling)} is staggered against {base_of(cells)}, and follows it. "
                    f"Name {base_of(cells)} alone, or choose arrays with --dataset."
                )
            if cells in dims and lengths[cells] == length:
                found.add(sibling)
    return found


def staggered_dims(contents: Contents) -> set[str]:
    """Return the dimensions that follow those of their cells."""
    dims = {dim for variable in contents.arrays for dim in variable.dims if dim}
    return {sibling for sibling, cells in _pairs(contents.variables, dims) if cells in dims}


def _pairs(variables: Sequence[Variable], dims: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each staggered dimension with that of its cells."""
    for dim in dims:
        for pattern, cells in _NAMED:
            if found := re.fullmatch(pattern, base_of(dim)):
                yield dim, child_of(parent_of(dim), found.expand(cells))
    for variable in (variable for variable in variables if variable.attributes):
        group = parent_of(variable.name)
        if text_attribute(variable, "cf_role") == "grid_topology":
            yield from ((child_of(group, a), child_of(group, b)) for a, b in _sgrid(variable))
        if "c_grid_axis_shift" in variable.attributes and is_coordinate(variable):
            axis = text_attribute(variable, "axis")
            yield from (
                (str(variable.dim(0)), str(other.dim(0)))
                for other in variables
                if is_coordinate(other) and axis and text_attribute(other, "axis") == axis
                if "c_grid_axis_shift" not in other.attributes
            )


def _sgrid(grid: Variable) -> Iterator[tuple[str, str]]:
    """SGRID relates the faces to the nodes, and the edges to those too."""
    texts = {
        key: text_attribute(grid, key) for key in grid.attributes if key.endswith("dimensions")
    }
    main = " ".join(texts.get(f"{kind}_dimensions", "") for kind in ("face", "vertical", "volume"))
    cells = {node: face for face, node in _SGRID_PAIR.findall(main)}
    yield from cells.items()
    for other, node in _SGRID_PAIR.findall(" ".join(texts.values())):
        yield from [(other, cells[node])] if cells.get(node, other) != other else ()


def staggered_rows(
    contents: Contents, dim: str | None, cells: range | Values, surplus: int
) -> range:
    """Return the edges around these cells, or those between them if there is one fewer."""
    if not isinstance(cells, range) or (len(cells) > 1 and abs(cells.step) != 1):
        names = ",".join(variable.name for variable in contents.arrays if dim in variable.dims)
        raise Refusal(
            f"{dim} is staggered, so only neighbouring cells can be chosen. Leave out its arrays "
            f"with --exclude {names}."
        )
    ends = (*cells[:1], *cells[-1:])
    edges = range(min(ends), max(ends) + 1 + surplus) if ends else range(0)
    return edges[:: -1 if cells.step < 0 else 1]
