"""A join of listed files, which lie as their order or their coordinates say."""

from collections.abc import Sequence
from dataclasses import replace

from arraysplit_cli.conventions.array_choice import matching
from arraysplit_cli.conventions.cf.coordinates import unstacked
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.end_to_end import end_to_end
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.errors import UsageError, about
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.bindings import Axis, Binding, Dimension
from arraysplit_cli.model.contents import STACK_DIMENSION, Contents, Variable, Warn
from arraysplit_cli.partition import Partition
from arraysplit_cli.partition.cuts import check_part_count


def join_listed(paths: Sequence[str], recipe: Recipe, warn: Warn) -> Dataset:
    """If inputs differ in how they store an array, each is unpacked or cast as the recipe says."""
    check_part_count(len(paths))
    options = "blend", "trim", "match", "label"
    needs = (*(f"--{n}" for n in options if getattr(recipe.joining, n, None)), *recipe.choice.needs)
    survey = Survey(paths, recipe._replace(choice=recipe.choice._replace(needs=needs)), warn)
    first, joining = survey.contents, survey.joining
    if joining.match and not first.schema:
        raise UsageError(
            "--match is for AnnData, in the inputs and in the output. To place files by their "
            "coordinates, see --by-coords."
        )
    if joining.stack:
        return _stack(survey)
    if recipe.choice.members:
        from arraysplit_cli.dataset.concat.member_files import join_members

        return join_members(survey)
    if joining.uses_coordinates:
        from arraysplit_cli.dataset.concat.mosaic import join_by_coordinates

        return join_by_coordinates(survey)
    if len(paths) == 1 and tuple(joining.axes) in ((), (0,)) and not joining.label:
        return survey.concat(first, Partition.of(first))  # Nothing has to agree.
    axes = joining.axes or [0]
    with about(paths[0]):
        (dimension,) = find_dimensions(first, axes, recipe.choice.copies, each_group=True)
    change = survey.change([dimension])
    if not first.schema:
        return survey.with_true_attributes(_join_plain(survey, change, axes[0]), change)
    from arraysplit_cli.dataset.concat.declared import join_declared

    return join_declared(survey, change)


def _join_plain(survey: Survey, change: Change, axis: Axis) -> Dataset:
    (dimension,) = change.dimensions
    survey.check_shapes([dimension])
    survey.reconcile()
    families = [(own, survey.lengths(own, axis)) for own in _families(survey.first, dimension)]
    if not survey.first.variables[1:]:  # Nothing lies beside a lone array.
        return end_to_end(survey, families)
    from arraysplit_cli.dataset.concat.copies import check_shared_edges
    from arraysplit_cli.dataset.concat.joined_scalars import joined_scalars
    from arraysplit_cli.dataset.scalars import with_scalars

    scalars = joined_scalars(survey, change)
    dataset = end_to_end(survey, families, list(scalars))
    check_shared_edges(dataset, dimension)
    for name, value in scalars.items():
        dataset = with_scalars(dataset, name, value)
    return dataset


def _families(contents: Contents, dimension: Dimension) -> list[Dimension]:
    """Groups may each have a length of their own on a dimension. The largest data comes first."""
    bound = [(v, own) for v in contents.variables if (own := dimension.bindings.get(v.name))]
    are_named = all(variable.dim(own.axis) for variable, own in bound)
    # Tensors of several lengths were each cut by itself, so those of one may differ in other files.
    are_apart = contents.is_checkpoint and len({v.shape[b.axis] for v, b in bound}) > 1
    families: dict[object, list[tuple[Variable, Binding]]] = {}
    for variable, own in bound:
        key = variable.dim(own.axis) if are_named else variable.shape[own.axis]
        key = variable.name if are_apart else key
        families.setdefault(key, []).append((variable, own))
    ordered = sorted(
        families.values(), key=lambda own: (own[0][1].is_staggered, -sum(v.nbytes for v, _ in own))
    )
    return [dimension._replace(bindings={v.name: own for v, own in each}) for each in ordered]


def _stack(survey: Survey) -> Dataset:
    """Each input gets a new axis of the length 1, on which they are then joined."""
    with about(survey.paths[0]):
        places, name = _stacking_axes(survey.contents, survey.joining, survey.recipe.choice.copies)
    survey.check_shapes([])
    survey.reconcile()

    def expanded(variable: Variable) -> Variable:
        if (place := places.get(variable.name)) is None:
            return variable
        kept = range(len(variable.shape))
        variable = variable.with_axes((*kept[:place], None, *kept[place:]))
        dims = variable.dims or (None,) * len(variable.shape)
        named = (*dims[:place], name or STACK_DIMENSION, *dims[place + 1 :])
        return replace(variable, dims=named) if name or variable.dims else variable

    survey.contents = replace(
        survey.contents, variables=tuple(map(expanded, survey.contents.variables))
    )
    dimension = Dimension(name, 1, {array: Binding(place) for array, place in places.items()})
    dataset = end_to_end(survey, [(dimension, [1] * len(survey.paths))])
    return survey.with_true_attributes(dataset, Change(survey.contents, [dimension], survey.warn))


def _stacking_axes(
    first: Contents, joining: Joining, copies: Sequence[str]
) -> tuple[dict[str, int], str | None]:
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
    places = {}
    for variable in (v for v in first.arrays if v.name not in kept_once):
        rank = len(variable.shape) + 1
        places[variable.name] = number % rank
        if not (-rank <= number < rank or rank == 1 < len(first.arrays)):
            raise UsageError(
                f"there is no axis {number}: stacked, {variable.label} has {rank} axes."
            )
    return places, name
