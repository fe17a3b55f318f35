"""--transpose: which order each array gets, and the dataset after that."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from arraysplit_cli.conventions.axis_names import names_of_axes
from arraysplit_cli.conventions.cf.coordinates import data_variables
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.dataset import Dataset, updated
from arraysplit_cli.errors import NoSuchAxes, UsageError, list_text, suggestion
from arraysplit_cli.lazy import transpose
from arraysplit_cli.model.bindings import Axis, Dimension
from arraysplit_cli.model.box import Shape, inverse, permuted
from arraysplit_cli.model.contents import UNLIMITED, Contents, Role, Variable

Orders = Mapping[str, Shape]
"""For each array whose axes move, this has what `numpy.transpose` takes."""


def orders_of(contents: Contents, axes: Sequence[Axis]) -> Orders:
    """Numbers are for the data that has so many axes. Other arrays follow the largest by their
    names, which change places only with each other."""
    names, orders = names_of_axes(contents), dict[str, Shape]()
    wanted = [axis for axis in axes if isinstance(axis, str)]
    known = list(dict.fromkeys(name for own in names.values() for name in own if name))
    for name in (name for name in wanted if name not in known):
        has = f"It has {list_text(known)}." if known else "Give numbers, or name them with --dims."
        raise NoSuchAxes(
            f"--transpose names {name}, which is no dimension.{suggestion(name, known)} {has}"
        )
    if not wanted:
        for matrix in (each for each in contents.schema.ragged if each.columns and len(axes) == 2):
            raise UsageError(
                f"--transpose cannot turn {matrix.label}, which is sparse. To take out a dense "
                "array, give --dataset NAME and --format npy."
            )
        data = sorted(data_variables(contents), key=lambda variable: -variable.nbytes)
        if not (fitting := [variable for variable in data if len(variable.shape) == len(axes)]):
            raise NoSuchAxes(
                f"--transpose has {len(axes)} axes, and {data[0].label} has the shape "
                f"{data[0].shape}."
            )
        order = tuple(int(axis) % len(axes) for axis in axes)
        # The last axis of netCDF's characters makes a text of them.
        orders = {v.name: order for v in fitting if v.dtype != "S1" or v is fitting[0]}
        wanted = [name for name in permuted(names[fitting[0].name], order) if name]
    # netCDF knows a coordinate by its first axis.
    for variable in (variable for variable in contents.arrays if variable.role is Role.DATA):
        orders.setdefault(variable.name, _by_names(names[variable.name], wanted))
    return {name: order for name, order in orders.items() if list(order) != sorted(order)}


def _by_names(own: Sequence[str | None], wanted: Sequence[str]) -> Shape:
    """Of time, y, x, the names x, y give 0, 2, 1."""
    places = [axis for axis, name in enumerate(own) if name in wanted]
    moved = dict(zip(places, sorted(places, key=lambda a: wanted.index(str(own[a]))), strict=True))
    return tuple(moved.get(axis, axis) for axis in range(len(own)))


def undoing(orders: Orders) -> Orders:
    return {name: inverse(order) for name, order in orders.items()}


def moved(dimension: Dimension, orders: Orders) -> Dimension:
    """Return a dimension with the places that it has once the arrays are transposed."""

    def place(name: str, axis: int) -> int:
        return orders[name].index(axis) if name in orders else axis

    bindings = {n: own._replace(axis=place(n, own.axis)) for n, own in dimension.bindings.items()}
    spare = {name: place(name, axis) for name, axis in dimension.spare_axes.items()}
    return dimension._replace(bindings=bindings, spare_axes=spare)


def axis_before(dataset: Dataset, axis: Axis) -> Axis:
    """Return what an axis is called in a dataset that its recipe has yet to transpose."""
    if isinstance(axis, str) or not (typed := dataset.recipe.subset.transpose):
        return axis
    orders, copies = orders_of(dataset.contents, typed), dataset.recipe.choice.copies
    (dimension,) = find_dimensions(transposed(dataset, orders).contents, [axis], copies)
    places = (orders[name][own.axis] for name, own in dimension.bindings.items() if name in orders)
    return dimension.name or next(places, axis)


def transposed(dataset: Dataset, orders: Orders) -> Dataset:
    """Return the dataset as if it had been transposed when it was opened, so that its recipe can
    count all its picks in the new order."""
    if not orders:
        return dataset
    opened = replace(_transposed(dataset.opened, orders), base=dataset.opened)
    return replace(_transposed(dataset, orders), base=opened)


def for_readers(
    dataset: Dataset, dimensions: Sequence[Dimension], orders: Orders
) -> tuple[Dataset, list[Dimension]]:
    """Transpose unasked, as the readers of a format need it. The dimensions to cut follow."""
    dataset = transposed(dataset, orders)
    dataset = replace(dataset, recipe=dataset.recipe._replace(for_readers=orders))
    return dataset, [moved(dimension, orders) for dimension in dimensions]


def _transposed(dataset: Dataset, orders: Orders) -> Dataset:
    before, recipe, grid = dataset.contents, dataset.recipe, dataset.grid
    _check_convention(before, orders)
    held = {name: order for name, order in orders.items() if name in dataset.variables}
    variables = [_variable(v, held[v.name]) if v.name in held else v for v in before.variables]
    dimensions = {name: moved(own, held) for name, own in before.schema.dimensions.items()}
    contents = replace(
        before,
        variables=tuple(
            _with_one_record_axis(variables) if before.format == "netcdf3" else variables
        ),
        schema=before.schema._replace(dimensions=dimensions),
    )
    arrays = {name: transpose.transposed(dataset.arrays[name], own) for name, own in held.items()}
    earlier = recipe.orders
    both = {n: permuted(earlier[n], own) if n in earlier else own for n, own in held.items()}
    picks = [pick._replace(dimension=moved(pick.dimension, held)) for pick in recipe.picks]
    if grid:
        each = ((name, grid.axes[name], own) for name, own in held.items() if name in grid.axes)
        axes = {n: tuple(None if a is None else own.index(a) for a in cut) for n, cut, own in each}
        grid = replace(grid, axes={**grid.axes, **axes})
    return replace(
        dataset,
        contents=updated(contents, Change(before, orders=held)),
        arrays={**dataset.arrays, **arrays},
        recipe=recipe._replace(picks=picks, orders={**earlier, **both}),
        grid=grid,
    )


def _variable(variable: Variable, order: Shape) -> Variable:
    """Whoever transposes a file wants its bytes in the new order, and no mark that says so."""
    variable = variable.with_axes(order)
    layout = variable.layout
    if len(layout.chunk or order) != len(order):  # A stack has the layout of one of its files.
        layout = layout._replace(chunk=None, shard=None, encoding=None)
    layout = layout.transposed(order)._replace(order="C", axes=None)
    return replace(variable, layout=layout, storage=variable.storage._replace(order="C"))


def _with_one_record_axis(variables: Sequence[Variable]) -> Sequence[Variable]:
    """In netCDF-3, a dimension that is not always the first cannot be unlimited."""
    if any(UNLIMITED in (variable.storage.limits or ())[1:] for variable in variables):
        return [replace(v, storage=v.storage._replace(limits=None)) for v in variables]
    return variables


def _check_convention(contents: Contents, orders: Orders) -> None:
    """Unless a convention allows it, the axes that it binds must stay where they are."""
    if not (schema := contents.schema) or "--transpose" in schema.allows:
        return
    from arraysplit_cli.conventions.registry import ONE_ARRAY

    ragged = {name for each in schema.ragged for name in (each.offsets, *each.entries)}
    are_moved = (moved(own, orders) != own for own in schema.dimensions.values())
    if schema.problem or any(are_moved) or not ragged.isdisjoint(orders):
        raise UsageError(f"--transpose cannot go with {schema.convention}. {ONE_ARRAY}")
