"""`join --label`: recording from which input each index of the joined axis comes."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arraysplit_cli import formats
from arraysplit_cli.conventions.anndata import declaring
from arraysplit_cli.conventions.cf.coordinates import data_variables
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.anndata.unique_names import warn_of_repeats, with_unique_names
from arraysplit_cli.dataset.ragged import wide_enough
from arraysplit_cli.errors import Refusal, UsageError, count_text
from arraysplit_cli.formats.conversion import NOT_A_COORDINATE
from arraysplit_cli.lazy import Files, Index, LazyArray
from arraysplit_cli.lazy.rows import Constant
from arraysplit_cli.lazy.stored import Stored
from arraysplit_cli.lazy.take import take
from arraysplit_cli.manifest.recipe import Joining, Label
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.contents import (
    COORDINATES,
    LONE_NAME,
    UNLIMITED,
    Contents,
    Storage,
    Variable,
    Warn,
    base_of,
    child_of,
    parent_of,
)
from arraysplit_cli.model.elements import TEXT
from arraysplit_cli.model.layout import Layout, Values
from arraysplit_cli.model.tiling import Piece, Tiling
from arraysplit_cli.model.transforms import Transform, transform

_BREAKS = re.compile(r"([/_\s-]|(?<!\d)\.|\.(?!\d))")
"""These part the words of a path. The point of a decimal number does not."""
_UNNAMED = "the joined axis"
_CHUNK, _WIDTH = 256, 64
"""Rows of characters have a multiple of this width, so that files with other labels still join."""


class _ByFile(Stored):
    """Every element of a tile is the value of its file, which is never opened."""

    def __init__(self, values: Values, tiling: Tiling) -> None:
        super().__init__((tiling.spans[0].edges[-1],), values.dtype, tiling)
        self.values, self.is_plain = values, False

    def read_tile(
        self, files: Files, piece: Piece, index: Index, out: Values, steps: Transform = ()
    ) -> None:
        transform(steps, np.broadcast_to(self.values[piece.file], out.shape), out)

    def facts(self) -> Iterator[Any]:
        yield ["labels", self.values.tolist()]


def with_named_stack(joining: Joining) -> Joining:
    """A new axis that has no name takes that of its labels."""
    axis = (*joining.axes, 0)[0]
    if not (joining.label and joining.stack and isinstance(axis, int)):
        return joining
    return joining._replace(axes=[f"{joining.label.name}={axis}"])


def with_labels(dataset: Dataset, listed: Sequence[str], label: Label, warn: Warn) -> Dataset:
    """The labels are for the files as they were `listed`, which may now lie in another order."""
    texts = label.values or differing_parts(listed)
    if len(texts) != len(listed):
        raise UsageError(
            f"--label has {count_text(len(texts), 'value')}, for "
            f"{count_text(len(listed), 'input')}. Give one for each, in the order of the list."
        )
    dimension, *others = dataset.joined_dimensions()
    if others or dataset.recipe.choice.is_ome:
        what = "a mosaic. Join its rows first" if others else "OME's images"
        raise UsageError(f"--label cannot go with {what}.")
    by_path: dict[str, list[str]] = {}
    for path, text in reversed(list(zip(listed, texts, strict=True))):
        by_path.setdefault(path, []).append(text)
    texts = [by_path[path].pop() for path in dataset.files.paths]
    if dataset.contents.schema:
        return _with_column(dataset, dimension, label, texts, warn).as_opened()
    return _with_array(dataset, dimension, label.name, _typed(texts)).as_opened()


def differing_parts(paths: Sequence[str]) -> list[str]:
    """Return each file's name without the words that all have at its start and at its end. The
    folders count only where the names are not enough."""
    stems = [os.path.splitext(path.rstrip("/"))[0] for path in paths]
    names = list(map(os.path.basename, stems))
    words = [_BREAKS.split(own) for own in (names if len(set(names)) == len(set(stems)) else stems)]
    if len(set(stems)) == 1:
        return names
    for end, rest in ((0, slice(2, None)), (-1, slice(-2))):
        while min(map(len, words)) > 1 and len({own[end] for own in words}) == 1:
            words = [own[rest] for own in words]
    return ["".join(own) for own in words]


def _typed(texts: Sequence[str]) -> Values:
    """Labels are numbers only if all are written as numbers are, so 01 and 1.10 stay text."""
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text, re.ASCII) for text in texts):
        numbers = np.array(list(map(int, texts)))
        return numbers.astype(wide_enough(np.dtype(np.int32), abs(numbers).max()))
    is_decimal = re.compile(r"-?(0|[1-9]\d{0,6})(\.(0|\d{0,7}[1-9]))?", re.ASCII).fullmatch
    if all(map(is_decimal, texts)) and len(set(map(float, texts))) == len(set(texts)):
        return np.array(list(map(float, texts)))
    return np.array(texts)


def _along(dataset: Dataset, dimension: Dimension, values: Values) -> LazyArray:
    """Return the value of its file for each index of the joined dimension."""
    assert dataset.grid is not None
    (cut,) = dataset.grid.cuts
    array = _ByFile(values, Tiling.grid((cut.length,), [cut.spans], (0,), [Layout(values.dtype)]))
    rows = dataset.rows_of(dimension, since_stored=True)
    return array if rows is None else take(array, 0, rows)


def _added(dataset: Dataset, variable: Variable, array: LazyArray, axis: int | None) -> Dataset:
    dataset = dataset.with_variables([*dataset.contents.variables, variable])
    assert dataset.grid is not None
    grid = replace(dataset.grid, axes={**dataset.grid.axes, variable.name: (axis,)})
    return replace(dataset, arrays={**dataset.arrays, variable.name: array}, grid=grid)


def _check_new(dataset: Dataset, name: str, dims: Sequence[str | None] = ()) -> None:
    if name in dataset.variables or name in dataset.contents.groups or name in dims:
        raise Refusal(f"{dataset.label} has {name} already. Give --label another name.")


def _with_array(dataset: Dataset, dimension: Dimension, name: str, values: Values) -> Dataset:
    array = _along(dataset, dimension, values)
    main = next(v for v in data_variables(dataset.contents) if v.name in dimension.bindings)
    dim = main.dim(axis := dimension.bindings[main.name].axis)
    if not main.name:  # It will have a neighbour.
        dataset = replace(dataset.renamed("", LONE_NAME), base=dataset.base)
    name = child_of(group := parent_of(dim or ""), name)
    is_coordinate = name == dim and dataset.grid is not None and dataset.grid.squeeze
    dims = [own for variable in dataset.contents.variables for own in variable.dims]
    _check_new(dataset, name, () if is_coordinate else dims)
    grows = main.storage.limits and main.storage.limits[axis] == UNLIMITED
    storage = Storage(chunks=(_CHUNK,), limits=(UNLIMITED,)) if grows else Storage()
    variable = Variable(name, array.shape, Layout(array.dtype), storage, (dim,) if dim else ())
    dataset = _added(dataset, variable, array, 0)
    contents = replace(dataset.contents, groups={"": {}, **dataset.contents.groups})
    contents = replace(contents, schema=contents.schema._replace(auxiliaries={name}))
    if dim and not is_coordinate:
        # xarray lists such a coordinate here. CDO would warn of it in an array's own attribute.
        listed = f"{contents.groups[group].get(COORDINATES, '')} {base_of(name)}".strip()
        contents = contents.with_attributes(group, {COORDINATES: listed})
    return replace(dataset, contents=contents if dim else _tied(contents, dimension, name))


def _tied(contents: Contents, dimension: Dimension, labels: str) -> Contents:
    """An axis with no name gets one for a while, by which the labels follow its picks."""
    axes = {name or LONE_NAME: own.axis for name, own in dimension.bindings.items()} | {labels: 0}

    def named(variable: Variable) -> Variable:
        if (axis := axes.get(variable.name)) is None:
            return variable
        dims = (_UNNAMED if a == axis else variable.dim(a) for a in range(len(variable.shape)))
        return replace(variable, dims=tuple(dims))

    return replace(contents, variables=tuple(map(named, contents.variables)))


def _untied(variable: Variable) -> Variable:
    dims = tuple(None if dim == _UNNAMED else dim for dim in variable.dims)
    return replace(variable, dims=dims if any(dims) else ())


def _with_column(
    dataset: Dataset, dimension: Dimension, label: Label, texts: Sequence[str], warn: Warn
) -> Dataset:
    table = str(dimension.name)
    if table not in dataset.contents.groups or not dimension.labels:
        raise UsageError(f"--label needs {table} as a table. Save the inputs with a newer anndata.")
    _check_new(dataset, column := child_of(table, label.name))
    numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    dtype = wide_enough(np.dtype(np.int8), len(numbers))
    array = _along(dataset, dimension, np.array([numbers[text] for text in texts], dtype))
    contents, codes, categories = declaring.with_column(
        dataset.contents, column, dtype, len(numbers)
    )
    dataset = _added(replace(dataset, contents=contents), codes, array, 0)
    values = np.array(list(numbers), TEXT)
    dataset = _added(dataset, categories, Constant(dataset.arrays[dimension.labels], values), None)
    dataset = with_unique_names(dataset, dimension, texts, label.archive)
    warn_of_repeats(dataset, dimension, warn)
    return dataset


def labels_for(dataset: Dataset, format: str) -> Dataset:
    """Return the dataset with its labels in the form that a format's readers know."""
    if formats.FORMATS[format].lone:
        raise UsageError(
            f"{format} holds one array, and so has no place for --label. Use --format npz, hdf5 or "
            "zarr."
        )
    dataset = dataset.with_variables(map(_untied, dataset.contents.variables))
    schema = dataset.contents.schema
    variable = None if schema else dataset.variables.get(min(schema.auxiliaries, default="/"))
    if variable is None or variable.dtype.kind != "U":
        return dataset
    name, dim = variable.name, variable.dim(0)
    is_netcdf = dim and all(all(own.dims) for own in dataset.contents.arrays)
    if format == "safetensors":
        raise UsageError("safetensors holds no text. Give --label numbers, or use --format npz.")
    if format == "zarr":
        return dataset.with_arrays({name: (variable.with_dtype(TEXT), dataset.arrays[name])})
    if format != "netcdf3" and not (format == "hdf5" and is_netcdf):
        return dataset
    # CDO cannot open a file that has strings as a coordinate, and netCDF-3 has none.
    texts = np.char.encode(dataset.values(name), "utf-8")
    texts = texts.astype(f"S{-(-texts.itemsize // _WIDTH) * _WIDTH}")
    values = texts.view("S1").reshape(len(texts), texts.itemsize)
    storage = variable.storage
    variable = Variable(
        child_of(parent_of(name), NOT_A_COORDINATE + base_of(name)) if name == dim else name,
        values.shape,
        Layout(values.dtype),
        Storage(chunks=(_CHUNK, texts.itemsize), limits=(UNLIMITED, None))
        if storage.limits
        else storage,
        (dim, f"{name}_length"),
    ).with_attributes({"_Encoding": "utf-8"})
    return dataset.with_arrays({name: (variable, Constant(dataset.arrays[name], values))})
