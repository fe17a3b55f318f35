"""The count matrices of Cell Ranger, and loom files."""

from dataclasses import replace

from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.conventions.interface import Convention, Read
from arraysplit_cli.conventions.sparse import COLUMNS, ROWS, check_matrix, may_hold_shape
from arraysplit_cli.model.bindings import Binding, Dimension, Ragged, Schema
from arraysplit_cli.model.contents import Contents, Warn, ancestors, base_of, child_of, parent_of

_TENX, _LOOM = "a 10x count matrix", "loom"
_BARCODES, _FEATURES, _FILTERED = "barcodes", "features", "filtered_barcodes"
_OF_LOOM = ("matrix", "layers", "attrs", "row_attrs", "col_attrs", "row_graphs", "col_graphs")


def _bind_tenx(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: Read, warn: Warn
) -> Contents | None:
    """The matrix is CSC, with a column for each barcode. Those come first, as users cut them."""
    arrays = chosen.arrays_by_name
    groups = [parent_of(name) for name in arrays if base_of(name) == _BARCODES]
    if groups[1:] and all(child_of(group, "indptr") in arrays for group in groups):
        several = f"it has a matrix for each genome. Choose one, as with --dataset {groups[0]}."
        return replace(chosen, schema=Schema(_TENX, problem=several))
    if len(groups) != 1 or not choice.may_follow(_TENX):
        return None
    names = ("data", "indices", "indptr", "shape", _BARCODES, _FEATURES, "genes", "gene_names")
    data, indices, indptr, shape, barcodes, features, *old = (child_of(groups[0], n) for n in names)
    if not all(name in arrays and arrays[name].shape for name in (data, indices, indptr, shape)):
        return None
    columns = [n for n in arrays if n in old or (parent_of(n) == features and base_of(n)[0] != "_")]
    if not (arrays[barcodes].shape and may_hold_shape(arrays[shape])):
        return None
    if len(lengths := read(shape).tolist()) != 2:
        return None
    check_matrix(matrix := Ragged(data, indptr, (data,), _BARCODES, indices, _FEATURES), arrays)
    labels = next((name for name in columns if base_of(name) in ("id", "genes")), None)
    sets = [name for name in arrays if name.startswith(f"{features}/target_sets/")]
    way_out = f"Use --exclude {features}/target_sets."
    problem = f"{sets[0]} numbers the features. {way_out}" if sets else None
    bindings = {name: Binding(0) for name in columns if arrays[name].shape}
    # A raw matrix marks the barcodes that passed the filter.
    cells = {n: Binding(0) for n in (barcodes, child_of(groups[0], _FILTERED)) if n in arrays}
    schema = Schema(
        _TENX,
        (_BARCODES, _FEATURES),
        {
            _BARCODES: Dimension(_BARCODES, lengths[1], cells, labels=barcodes),
            _FEATURES: Dimension(_FEATURES, lengths[0], bindings, labels=labels, problem=problem),
        },
        ragged=[matrix],
        shape_arrays={shape: (_FEATURES, _BARCODES)},
        auxiliaries=arrays.keys() - {data},
        known={shape, *cells, *columns, *(n for n in arrays if features in ancestors(n))},
    )
    return replace(chosen, schema=schema)


def _bind_loom(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: Read, warn: Warn
) -> Contents | None:
    matrix = next((v for v in whole.arrays if v.name == "matrix" and len(v.shape) == 2), None)
    if not (matrix and {"row_attrs", "col_attrs"} <= whole.groups.keys() and chosen.arrays[1:]):
        return None
    layers = [v.name for v in chosen.arrays if v.name == "matrix" or parent_of(v.name) == "layers"]
    dimensions = {}
    for axis, (name, short) in enumerate(((ROWS, "row"), (COLUMNS, "col"))):
        own = [v.name for v in chosen.arrays if parent_of(v.name) == f"{short}_attrs" and v.shape]
        bindings = dict.fromkeys(layers, Binding(axis)) | dict.fromkeys(own, Binding(0))
        graphs, problem = f"{short}_graphs", None
        if any(v.name.startswith(f"{graphs}/") and v.nbytes for v in chosen.arrays):
            problem = f"{graphs} numbers the {name}. Leave it out with --exclude '{graphs}/*'."
        dimensions[name] = Dimension(name, matrix.shape[axis], bindings, problem=problem)
    names = set(chosen.arrays_by_name)
    known = {name for name in names if name.partition("/")[0] in _OF_LOOM}
    schema = Schema(
        _LOOM, (ROWS, COLUMNS), dimensions, auxiliaries=names.difference(layers), known=known
    )
    return replace(chosen, schema=schema) if choice.may_follow(_LOOM) else None


TENX, LOOM = Convention(_bind_tenx), Convention(_bind_loom)
