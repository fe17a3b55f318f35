"""A join of listed files, which lie as their order and their shapes say."""

from collections.abc import Sequence
from dataclasses import replace

from arraysplit_cli.errors import Refusal, UsageError, about, list_text
from arraysplit_cli.jobs import sources
from arraysplit_cli.jobs.agreement import Agreement, disagreement
from arraysplit_cli.jobs.sources import Inputs, Source
from arraysplit_cli.model.box import replaced
from arraysplit_cli.model.contents import LONE_NAME, STACK_DIMENSION, Contents, Variable, Warn
from arraysplit_cli.model.layout import has_order
from arraysplit_cli.plan.coordinates import unstacked
from arraysplit_cli.plan.cuts import check_part_count
from arraysplit_cli.plan.dimensions import Axis, find_dimensions
from arraysplit_cli.plan.division import Cut, Division
from arraysplit_cli.plan.selection import Selection, matching
from arraysplit_cli.plan.ties import check_independent


def from_files(
    paths: Sequence[str], axis: Axis, stack: bool, selection: Selection, warn: Warn
) -> Source:
    check_part_count(len(paths))
    first = _describe(paths[0], selection, warn)
    with about(paths[0]):
        if len(paths) > 1 or stack:
            check_independent(first, selection)
        places, name = _joining_axes(first, axis, stack, len(paths), selection.copies)
    inputs = Inputs([variable.name for variable in first.variables])
    agreements = [Agreement() for _ in first.variables]
    orders: dict[int, Variable] = {}
    edges = [0]
    depends: list[str] = []
    for number, path in enumerate(paths):
        contents = _describe(path, selection, warn) if number else first
        found = _counterparts(paths[0], first, path, contents, warn)
        lengths = {1} if stack else set()
        for index, (ours, theirs, place) in enumerate(
            zip(first.variables, found, places, strict=True)
        ):
            if not ours.has_values:
                continue
            expected = ours.shape
            if place is not None and not stack and len(theirs.shape) == len(expected):
                lengths.add(theirs.shape[place])
                expected = replaced(expected, place, theirs.shape[place])
            if theirs.shape != expected:
                raise disagreement(paths[0], path, ours, "shape", ours.shape, theirs.shape)
            agreements[index].add(path, theirs)
            if has_order(theirs.shape):
                orders.setdefault(index, theirs)
        if len(lengths) > 1:
            raise Refusal(
                f"{path}: its arrays disagree on the length of axis {axis}: {sorted(lengths)}."
            )
        edges.append(edges[-1] + max(lengths, default=0))
        inputs.add(path, contents.format, found)
        depends += contents.depends

    def joined(index: int, variable: Variable, place: int | None) -> Variable:
        order = orders.get(index, variable).storage.order
        variable = replace(variable, storage=variable.storage._replace(order=order))
        if place is None:
            return variable
        if stack:
            kept = range(len(variable.shape))
            variable = variable.with_axes((*kept[:place], None, *kept[place:]))
            dims = variable.dims or (None,) * len(variable.shape)
            if name or variable.dims:
                variable = replace(
                    variable, dims=(*dims[:place], name or STACK_DIMENSION, *dims[place + 1 :])
                )
        return replace(variable, shape=replaced(variable.shape, place, edges[-1]))

    variables = tuple(map(joined, range(len(places)), first.variables, places))
    axes = {variable.name: (place,) for variable, place in zip(variables, places, strict=True)}
    division = Division((Cut(name, edges),), axes, squeeze=stack)
    return Source(paths[0], replace(first, variables=variables), depends, inputs, division)


def _describe(path: str, selection: Selection, warn: Warn) -> Contents:
    contents = sources.describe(path, selection.raw)
    is_lone = len(contents.variables) == 1 and not contents.variables[0].name
    return sources.choose(path, contents, Selection() if is_lone else selection, warn)


def _joining_axes(
    first: Contents, axis: Axis, stack: bool, count: int, copies: Sequence[str]
) -> tuple[Sequence[int | None], str | None]:
    """Return where each variable is joined, and the name of that dimension."""
    if not stack:
        if count == 1 and axis == 0:  # A conversion: nothing has to agree.
            return [None] * len(first.variables), None
        (dimension,) = find_dimensions(first, [axis], copies)
        return dimension.axes, dimension.name
    taken = {dim for v in first.variables for dim in (*v.dims, v.shape and v.name) if dim}
    if isinstance(axis, str) and axis in taken:
        raise UsageError(f"--stack needs a new name, and it has {axis} already. Choose another.")
    kept_once = unstacked(first) | matching(first, copies, "--copy")
    number = 0 if isinstance(axis, str) else axis
    places: list[int | None] = []
    for variable in first.variables:
        rank = len(variable.shape) + 1
        if not variable.has_values or variable.name in kept_once:
            places.append(None)
        elif -rank <= number < rank or rank == 1 < len(first.arrays):
            places.append(number % rank)
        else:
            raise UsageError(f"there is no axis {axis}: stacked, {variable.label} has {rank} axes.")
    return places, axis if isinstance(axis, str) else None


def _counterparts(
    first_path: str, first: Contents, path: str, contents: Contents, warn: Warn
) -> list[Variable]:
    """Lone arrays match whatever their names; others must have the same."""
    if len(first.variables) == len(contents.variables) == 1:
        ours, theirs = first.variables[0].name, contents.variables[0].name
        if ours != theirs and {ours, theirs}.isdisjoint(("", LONE_NAME)):
            warn(f"an array called {theirs} is joined to {ours} of {first_path}, under that name.")
        return list(contents.variables)
    by_name = {variable.name: variable for variable in contents.variables}
    if odd := {v.name for v in first.arrays} ^ {v.name for v in contents.arrays}:
        raise Refusal(
            f"of {first_path} and {path}, only one has {list_text(sorted(odd))}. "
            "Choose with --dataset or --exclude."
        )
    return [by_name.get(variable.name, variable) for variable in first.variables]
