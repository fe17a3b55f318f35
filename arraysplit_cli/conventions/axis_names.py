"""The names of each array's axes, and giving them with --dims."""

from collections.abc import Container, Sequence
from dataclasses import replace

from arraysplit_cli.conventions import ome_metadata
from arraysplit_cli.conventions.cf.coordinates import data_variables, is_coordinate
from arraysplit_cli.errors import NoSuchAxes, UsageError
from arraysplit_cli.model.contents import Contents, Variable, parent_of


def names_of_axes(contents: Contents) -> dict[str, tuple[str | None, ...]]:
    """Every array has an entry for each of its axes."""
    is_pyramid = contents.schema.convention == ome_metadata.NAME and not contents.schema.problem
    declared = ome_metadata.axis_names(contents.groups) if is_pyramid else {}
    return {
        v.name: declared.get(v.name) or tuple(v.dim_name(a) or None for a in range(len(v.shape)))
        for v in contents.arrays
    }


def with_names(
    contents: Contents, dims: tuple[str, ...], among: Container[str] | None = None
) -> Contents:
    """Name the axes of the data that has so many, or only of that `among` some arrays."""
    data = [v for v in data_variables(contents) if among is None or v.name in among]
    if not (fitting := [variable for variable in data if len(variable.shape) == len(dims)]):
        largest = max(data or contents.arrays, key=lambda variable: variable.nbytes)
        raise NoSuchAxes(
            f"--dims has {len(dims)} names, and {largest.label} has the shape {largest.shape}."
        )
    names, firsts = names_of_axes(contents), dict[str, Variable]()
    for variable in fitting:
        _check_renaming(variable, names[variable.name], dims, contents)
        if (first := firsts.setdefault(parent_of(variable.name), variable)).shape != variable.shape:
            raise UsageError(
                f"--dims fits {first.name} and {variable.name}, whose shapes {first.shape} and "
                f"{variable.shape} differ. Choose one with --dataset."
            )

    def named(variable: Variable) -> Variable:
        """With `axes`, a format knows that what it once wrote of them no longer holds."""
        if variable not in fitting or names[variable.name] == dims:
            return variable
        return replace(variable, dims=dims, axes=variable.axes or tuple(range(len(dims))))

    return replace(contents, variables=tuple(map(named, contents.variables)))


def _check_renaming(
    variable: Variable, own: Sequence[str | None], dims: tuple[str, ...], contents: Contents
) -> None:
    """A file's own names may be wrong, as ImageJ's often are. They stay if others use them."""
    if not (changed := [a for a, b in zip(own, dims, strict=True) if a and a != b]):
        return
    fact = f"the axes of {variable.label} are called {','.join(name or '?' for name in own)}"
    if not set(changed).isdisjoint(dims):
        raise UsageError(f"{fact}, and --dims moves none. To reorder them, use --transpose.")
    if contents.schema or contents.variables[1:] or is_coordinate(variable):
        raise UsageError(f"{fact}, and other things in the file go by those names. Drop --dims.")


def new_axis(contents: Contents, dims: Sequence[str]) -> int | None:
    """If there is one name more than axes, return the first that is not of the inputs' own."""
    data = data_variables(contents)
    ranks = [len(variable.shape) for variable in data]
    if len(dims) in ranks or len(dims) - 1 not in ranks:
        return None
    own = {"y", "x", *names_of_axes(contents)[data[ranks.index(len(dims) - 1)].name]}
    return next((axis for axis, name in enumerate(dims) if name not in own), 0)
