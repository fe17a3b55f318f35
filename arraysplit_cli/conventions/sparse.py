"""The sparse matrices that scipy saves, and what those of all conventions share."""

from collections.abc import Mapping
from dataclasses import replace

from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.conventions.interface import Convention, Read
from arraysplit_cli.conventions.offset_forms import check_positions
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.model.bindings import Dimension, Ragged, Schema
from arraysplit_cli.model.contents import Contents, Variable, Warn
from arraysplit_cli.model.elements import string_text
from arraysplit_cli.partition.cuts import MAX_PARTS

ROWS, COLUMNS = "rows", "columns"


def check_matrix(matrix: Ragged, variables: Mapping[str, Variable]) -> None:
    assert matrix.keys is not None
    check_positions(variables[matrix.offsets], "offsets")
    check_positions(keys := variables[matrix.keys], "indices")
    if (data := variables[matrix.values[0]]).shape != keys.shape:
        raise Refusal(f"{data.name} has the shape {data.shape}, and {keys.name} {keys.shape}.")


def may_hold_shape(variable: Variable) -> bool:
    """Whether an array may be the shape of a matrix, or those of all its parts end to end."""
    is_small = len(variable.shape) == 1 and variable.shape[0] <= 2 * MAX_PARTS
    return is_small and variable.dtype.kind in "iu"


def _bind(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: Read, warn: Warn
) -> Contents | None:
    name, variables = "a sparse matrix", chosen.arrays_by_name
    if not variables.keys() >= {"data", "format", "shape"} or variables["format"].shape:
        return None
    if variables["format"].dtype.kind not in "SUO" or not may_hold_shape(variables["shape"]):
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


SCIPY_SPARSE = Convention(_bind)
