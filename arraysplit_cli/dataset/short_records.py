"""Filling out the arrays that end before their unlimited dimension, as netCDF's readers do."""

from dataclasses import replace

from arraysplit_cli.conventions.cf.packing import missing_element
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.lazy import LazyArray
from arraysplit_cli.lazy.stored import Stored
from arraysplit_cli.lazy.transpose import Transposed
from arraysplit_cli.model.box import Shape, inverse, permuted
from arraysplit_cli.model.contents import UNLIMITED, Variable
from arraysplit_cli.model.elements import from_bytes
from arraysplit_cli.model.layout import Values


def filled_out(dataset: Dataset) -> Dataset:
    lengths: dict[str | None, int] = {}
    for variable in dataset.contents.arrays:
        for axis in _record_axes(variable):
            dim = variable.dim(axis)
            lengths[dim] = max(lengths.get(dim, 0), variable.shape[axis])
    changed = {}
    for variable in dataset.contents.arrays:
        axes = _record_axes(variable)
        each = enumerate(variable.shape)
        shape = tuple(lengths[variable.dim(axis)] if axis in axes else n for axis, n in each)
        if shape != variable.shape and not dataset.arrays[variable.name].is_by_rows:
            array = _extended(dataset.arrays[variable.name], shape, _fill(variable))
            changed[variable.name] = replace(variable, shape=shape), array
    return dataset.with_arrays(changed) if changed else dataset


def _record_axes(variable: Variable) -> list[int]:
    limits = enumerate(variable.storage.limits or ())
    return [axis for axis, limit in limits if limit == UNLIMITED and variable.dim(axis)]


def _fill(variable: Variable) -> Values | None:
    if variable.fill and not variable.dtype.hasobject:
        return from_bytes(variable.fill, variable.dtype, ())
    return missing_element(variable)


def _extended(array: LazyArray, shape: Shape, fill: Values | None) -> LazyArray:
    """The last tile on each axis that grows now owns more than it holds."""
    if isinstance(array, Transposed):
        below = _extended(array.below, permuted(shape, inverse(array.axes)), fill)
        return Transposed(below, array.axes)
    if array.below is not None:
        sizes = zip(shape, array.shape, array.below.shape, strict=True)
        below = _extended(array.below, tuple(own + new - old for new, old, own in sizes), fill)
        return array.but(below=below, tiling=below.tiling, shape=shape)
    spans = tuple(
        own if new == old else replace(own, edges=[*own.edges[:-1], new])
        for own, new, old in zip(array.tiling.spans, shape, array.shape, strict=True)
    )
    stored = Stored(shape, array.dtype, replace(array.tiling, spans=spans), array.number)
    return stored.but(fill=fill)
