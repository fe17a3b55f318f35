"""Ragged arrays that --offsets describes, and scipy's sparse matrices."""

from dataclasses import replace

from arraysplit_cli.conventions.array_choice import ArrayChoice, matching
from arraysplit_cli.conventions.interface import Convention, Read
from arraysplit_cli.errors import Refusal, UsageError, list_text
from arraysplit_cli.model.bindings import Binding, Dimension, Ragged, Schema
from arraysplit_cli.model.contents import Contents, Variable, Warn, base_of
from arraysplit_cli.model.elements import string_text
from arraysplit_cli.partition.cuts import MAX_PARTS

ROWS, COLUMNS = "rows", "columns"


def _bind_offsets(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: object, warn: Warn
) -> Contents | None:
    if not choice.offsets:
        return None
    variables = {variable.name: variable for variable in chosen.variables}
    pairs: dict[str, list[str]] = {}
    for typed, pattern in choice.offsets:
        if len(found := matching(whole, [typed], "--offsets")) > 1:
            raise UsageError(f"--offsets {typed} must name one array, and matches {len(found)}.")
        offsets, values = found.pop(), matching(whole, [pattern], "--offsets") & variables.keys()
        if values - {offsets} and offsets not in variables:
            raise UsageError(f"{min(values)} needs {offsets}, so choose both or neither.")
        if values == {offsets} and typed == pattern:
            raise UsageError(f"--offsets {typed}:{pattern} names the same array twice.")
        if offsets in variables:
            pairs.setdefault(offsets, []).extend(sorted(values - {offsets}))
    if not (pairs := {offsets: values for offsets, values in pairs.items() if values}):
        raise UsageError("--offsets names no pair of arrays that the job keeps.")
    tied = [name for offsets, values in pairs.items() for name in (offsets, *values)]
    if twice := [name for name in tied if tied.count(name) > 1]:
        raise UsageError(
            f"--offsets names {twice[0]} twice. Offsets into offsets are not supported."
        )
    copied = matching(chosen, choice.copies, "--copy")
    if clash := copied.intersection(tied):
        raise UsageError(f"{min(clash)} is named by --offsets, so it cannot go with --copy.")
    for name in pairs:
        check_positions(variables[name], "offsets")
    for name in (name for name in tied if not variables[name].shape):
        raise Refusal(f"{name} has no axis, so --offsets cannot point into it.")
    # All arrays on the dimension of the values are as ragged as they are.
    for own in pairs.values():
        dims = {variables[name].dim(0) for name in own} - {None}
        own += [
            v.name for v in chosen.arrays if v.name not in tied and v.shape and v.dim(0) in dims
        ]
    left = {name for offsets, values in pairs.items() for name in (offsets, *values)} | copied
    plain = [v for v in chosen.arrays if v.shape and v.name not in left]
    length = variables[next(iter(pairs))].shape[0] - 1
    length = length if choice.row_count is None else choice.row_count
    named = [dim for v in plain if v.shape[0] == length and (dim := v.dim(0))]
    name = base_of(named[0]) if named else ROWS
    axes = {v.name: 0 for v in plain if not (named and v.dims)}
    axes |= {
        v.name: v.dims.index(named[0]) for v in chosen.variables if named and named[0] in v.dims
    }
    schema = Schema(
        "a ragged array",
        (name,),
        {name: Dimension(name, length, {array: Binding(axis) for array, axis in axes.items()})},
        ragged=[Ragged(own[0], offsets, tuple(own), name) for offsets, own in pairs.items()],
        auxiliaries=set(pairs),
    )
    return replace(chosen, schema=schema)


def _bind_scipy(
    whole: Contents,
    chosen: Contents,
    choice: ArrayChoice,
    read: Read,
    warn: Warn,
) -> Contents | None:
    variables = {variable.name: variable for variable in chosen.arrays}
    if not variables.keys() >= {"data", "format", "shape"} or variables["format"].shape:
        return None
    name, lengths = "a sparse matrix", variables["shape"]
    is_small = len(lengths.shape) == 1 and lengths.shape[0] <= 2 * MAX_PARTS
    if (
        variables["format"].dtype.kind not in "SUO"
        or lengths.dtype.kind not in "iu"
        or not is_small
    ):
        return None
    form, shape = string_text(read("format").item()), read("shape").tolist()
    if form not in ("csr", "csc") or len(shape) != 2:
        problem = (
            f"it is a sparse matrix of the form {form} and the shape {tuple(shape)}. Only CSR and "
            "CSC with two axes can be cut or joined, so save it after .tocsr()."
        )
        return replace(chosen, schema=Schema(name, problem=problem))
    if lacking := {"indices", "indptr"} - variables.keys():
        raise Refusal(f"the sparse matrix lacks {list_text(sorted(lacking))}. Choose all or one.")
    dimensions = ROWS, COLUMNS
    rows, columns = dimensions if form == "csr" else dimensions[::-1]
    matrix = Ragged("the matrix", "indptr", ("data",), rows, "indices", columns)
    check_matrix(matrix, variables)
    schema = Schema(
        name,
        dimensions,
        {own: Dimension(own, n) for own, n in zip(dimensions, shape, strict=True)},
        ragged=[matrix],
        shape_arrays={"shape": dimensions},
        auxiliaries=variables.keys() - {"data"},
    )
    return replace(chosen, schema=schema)


def check_matrix(matrix: Ragged, variables: dict[str, Variable]) -> None:
    assert matrix.keys is not None
    check_positions(variables[matrix.offsets], "offsets")
    check_positions(keys := variables[matrix.keys], "indices")
    if (data := variables[matrix.values[0]]).shape != keys.shape:
        raise Refusal(f"{data.name} has the shape {data.shape}, and {keys.name} {keys.shape}.")


def check_positions(variable: Variable, what: str) -> None:
    is_empty = what == "offsets" and variable.shape == (0,)
    if variable.dtype.kind not in "iu" or len(variable.shape) != 1 or is_empty:
        raise Refusal(
            f"{variable.name} holds {variable.dtype} in the shape {variable.shape}. As {what}, it "
            "must hold whole numbers on one axis."
        )


RAGGED_ARRAYS, SCIPY_SPARSE = Convention(_bind_offsets), Convention(_bind_scipy)
