"""A reference is an address in one file. Between files it travels as a path."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np
from h5py import h5r, h5s

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.hdf5.library import H5, encoded, node_at
from arraysplit_cli.formats.hdf5.tree import Tree, dereferenced
from arraysplit_cli.model.elements import is_string
from arraysplit_cli.model.layout import DType, Values


@dataclass(frozen=True)
class Referent:
    path: str | None
    is_region: bool
    selection: Any = None
    """Of a region, in a form that does not depend on the file's version."""
    space: bytes = field(default=b"", repr=False, compare=False)


def has_references(dtype: DType) -> bool:
    if not dtype.hasobject or is_string(dtype):
        return False
    if dtype.base.names is not None:
        return any(has_references(dtype.base[name]) for name in dtype.base.names)
    element = h5py.check_vlen_dtype(dtype.base)
    return has_references(element) if isinstance(element, np.dtype) else element is None


def to_paths(values: Values, tree: Tree, owner: H5) -> Values:
    """`owner` is the identifier of the object from which the values were read."""

    def to_path(reference: H5) -> Referent:
        is_region = isinstance(reference, h5py.RegionReference)
        target = dereferenced(reference, owner)
        path = None if target is None else tree.path_of(target)
        if path is None and target is not None and (holder := tree.holder_of(target)):
            raise Refusal(
                f"an array in {holder} refers to an object there that no link of "
                f"{tree.file.filename} leads to. Leave that array out with --exclude."
            )
        if path is None or not is_region:
            return Referent(path, is_region)
        space = h5r.get_region(reference, owner)
        bounds = space.get_select_bounds(), space.get_select_npoints()
        return Referent(path, True, (space.shape, *bounds), space.encode())

    return _mapped(values, to_path)


def from_paths(values: Values, file: H5, owner: str) -> Values:
    def from_path(referent: Referent) -> H5:
        if referent.path is None:
            return h5py.RegionReference() if referent.is_region else h5py.Reference()
        name = encoded(f"/{referent.path}")
        if name not in file:
            raise Refusal(
                f"{owner} refers to /{referent.path}, which is left out. "
                f"Keep it with --copy {referent.path}, or leave out what refers to it."
            )
        if not referent.is_region:
            return h5r.create(file.id, name, h5r.OBJECT)
        if node_at(file, referent.path).shape != referent.selection[0]:
            raise Refusal(
                f"{owner} refers to a region of /{referent.path}, whose shape changes. "
                f"Use --copy {referent.path}, or --exclude what refers to it."
            )
        return h5r.create(file.id, name, h5r.DATASET_REGION, h5s.decode(referent.space))

    return _mapped(values, from_path)


def _mapped(values: Values, function: Callable[[Any], Any]) -> Values:
    if not has_references(values.dtype):
        return values
    result = values.copy()
    if values.dtype.names is not None:
        for name in values.dtype.names:
            result[name] = _mapped(values[name], function)
        return result
    for index, element in np.ndenumerate(values):
        nested = isinstance(element, np.ndarray)
        result[index] = _mapped(element, function) if nested else function(element)
    return result
