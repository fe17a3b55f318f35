"""A join of listed files, which lie as their order or their coordinates say."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from operator import add

from arraysplit_cli.conventions.array_choice import ArrayChoice, matching
from arraysplit_cli.conventions.cf.coordinates import unstacked
from arraysplit_cli.conventions.dimensions import find_dimensions, may_be_short
from arraysplit_cli.errors import UsageError, about
from arraysplit_cli.jobs.join.survey import Survey
from arraysplit_cli.jobs.outputs import with_true_extent
from arraysplit_cli.jobs.probe import warn_of_suspicions
from arraysplit_cli.jobs.settings import Joining, Subset
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.box import replaced
from arraysplit_cli.model.contents import STACK_DIMENSION, Contents, Variable, Warn
from arraysplit_cli.model.tiling import Spans
from arraysplit_cli.partition import Cut, Dimension, Partition
from arraysplit_cli.partition.cuts import check_part_count


def from_files(
    paths: Sequence[str], joining: Joining, choice: ArrayChoice, subset: Subset, warn: Warn
) -> Source:
    """If inputs differ in how they store an array, each is unpacked or cast as `subset` says."""
    check_part_count(len(paths))
    survey = Survey(paths, joining.stack, choice, warn)
    first = survey.contents
    if joining.stack:
        with about(paths[0]):
            places, name = _stacking_axes(first, joining, choice.copies)
        survey.check_shapes([])
        return _stacked(survey.reconciled(subset), places, name, joining)
    if choice.members:
        from arraysplit_cli.jobs.join.members import side_by_side

        return side_by_side(survey, joining, subset)
    if len(paths) == 1 and tuple(joining.axes) in ((), (0,)) and not joining.uses_coordinates:
        # This is a conversion, so nothing has to agree.
        partition = Partition((Cut(None, [0, 0]),), dict.fromkeys(survey.inputs.names, (None,)))
        return Source(paths[0], first, survey.depends, survey.inputs, partition)
    if joining.uses_coordinates:
        from arraysplit_cli.jobs.join.mosaic import by_coordinates

        return by_coordinates(survey.reconciled(subset), joining, choice.copies)
    if first.ties:
        from arraysplit_cli.jobs.join.tied import tied_in_a_row

        return tied_in_a_row(survey, joining, choice.copies, subset)
    with about(paths[0]):
        axes = joining.axes or [0]
        (dimension,) = find_dimensions(first, axes, choice.copies, each_group=True)
    if paths[1:]:
        warn_of_suspicions(Source(paths[0], first), [dimension], False, warn)
    survey.check_shapes([dimension])
    return _in_a_row(survey.reconciled(subset), dimension, axes[0], joining)


def _in_a_row(survey: Survey, dimension: Dimension, axis: object, joining: Joining) -> Source:
    """Arrays of one dimension share their edges. Groups may each have a length of their own."""
    variables = survey.contents.variables
    joined = [(index, place) for index, place in enumerate(dimension.axes) if place is not None]
    are_named = all(variables[index].dim(place) for index, place in joined)
    families: dict[object, list[tuple[int, int]]] = {}
    for index, place in joined:
        key = variables[index].dim(place) if are_named else variables[index].shape[place]
        families.setdefault(key, []).append((index, place))
    lengths: dict[str, int] = {}
    spans: dict[str, tuple[int, Spans]] = {}
    cuts: list[Cut] = []
    for members in sorted(
        families.values(), key=lambda each: -sum(variables[i].nbytes for i, _ in each)
    ):
        edges = [0, *accumulate(survey.lengths(members, axis))]
        cuts.append(Cut(dimension.name, edges))
        for index, place in members:
            variable = variables[index]
            lengths[variable.name] = edges[-1]
            if variable.has_values and (cuts[1:] or may_be_short(variable, place)):
                stops = list(map(add, edges, (shapes[index][place] for shapes in survey.shapes)))
                if cuts[1:] or stops != edges[1:]:
                    spans[variable.name] = place, Spans(edges, edges[:-1], stops)
    changed = {variables[index].name: [place] for index, place in joined if len(survey.shapes) > 1}
    contents = with_true_extent(
        survey.contents, changed, survey.warn, lambda v, _: lengths[v.name], survey.extent
    )
    grown = tuple(
        v if place is None else replace(v, shape=replaced(v.shape, place, lengths[v.name]))
        for v, place in zip(contents.variables, dimension.axes, strict=True)
    )
    axes = {v.name: (place,) for v, place in zip(variables, dimension.axes, strict=True)}
    partition = Partition((cuts[0],), axes)
    return replace(
        survey.source(replace(contents, variables=grown), partition, joining), spans=spans
    )


def _stacked(
    survey: Survey, places: Sequence[int | None], name: str | None, joining: Joining
) -> Source:
    count = len(survey.shapes)

    def stacked(variable: Variable, place: int | None) -> Variable:
        if place is None:
            return variable
        kept = range(len(variable.shape))
        variable = variable.with_axes((*kept[:place], None, *kept[place:]))
        dims = variable.dims or (None,) * len(variable.shape)
        if name or variable.dims:
            variable = replace(
                variable, dims=(*dims[:place], name or STACK_DIMENSION, *dims[place + 1 :])
            )
        return replace(variable, shape=replaced(variable.shape, place, count))

    variables = tuple(map(stacked, survey.contents.variables, places))
    axes = {variable.name: (place,) for variable, place in zip(variables, places, strict=True)}
    changed = {key: [place] for key, (place,) in axes.items() if place is not None and count > 1}
    contents = replace(survey.contents, variables=variables)
    contents = with_true_extent(contents, changed, survey.warn, lambda *_: count, survey.extent)
    partition = Partition((Cut(name, list(range(count + 1))),), axes, squeeze=True)
    return survey.source(contents, partition, joining)


def _stacking_axes(
    first: Contents, joining: Joining, copies: Sequence[str]
) -> tuple[Sequence[int | None], str | None]:
    """Return where each variable gets the new axis, and the name of that dimension."""
    axis = (*joining.axes, 0)[0]
    name, number = (None, axis) if isinstance(axis, int) else (axis, 0)
    if name and (parts := name.rpartition("="))[1]:
        name = parts[0].strip()
        if not name or not parts[2].strip().removeprefix("-").isdecimal():
            raise UsageError(f"--axis {axis} is not NAME=POSITION, such as member=1.")
        number = int(parts[2])
    taken = {dim for v in first.variables for dim in (*v.dims, v.shape and v.name) if dim}
    if name in taken:
        raise UsageError(f"--stack needs a new name, and it has {name} already. Choose another.")
    kept_once = unstacked(first) | matching(first, copies, "--copy")
    places: list[int | None] = []
    for variable in first.variables:
        rank = len(variable.shape) + 1
        if not variable.has_values or variable.name in kept_once:
            places.append(None)
        elif -rank <= number < rank or rank == 1 < len(first.arrays):
            places.append(number % rank)
        else:
            raise UsageError(
                f"there is no axis {number}: stacked, {variable.label} has {rank} axes."
            )
    return places, name
