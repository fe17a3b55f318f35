"""The lazy array that `open` returns, which takes NumPy's indices."""

from collections.abc import Iterator, Mapping
from math import prod
from operator import index as as_integer
from typing import Any

import numpy as np

from arraysplit_cli.model.contents import LONE_NAME, Variable
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.reading.reader import Reader, dtype_of

_BLOCK_BYTES = 2**22


class Array:
    """It reads only what an index touches. Threads may share it, and it may be pickled."""

    def __init__(self, reader: Reader, variable: Variable) -> None:
        self._reader, self._name = reader, variable.name
        self.shape: tuple[int, ...] = variable.shape
        self.dtype: DType = dtype_of(reader.contents, variable)
        self.dims: tuple[str | None, ...] = variable.dims or (None,) * len(variable.shape)
        self.attrs: Mapping[str, Any] = dict(variable.attributes)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """Read at integers, slices and at most one list or mask, as NumPy would index."""
        wanted, rest = _parsed(key if isinstance(key, tuple) else (key,), self.shape)
        return self._reader.read(self._name, wanted)[rest]

    def __iter__(self) -> Iterator[Any]:
        rows = max(_BLOCK_BYTES // max(prod(self.shape[1:]) * self.dtype.itemsize, 1), 1)
        return (row for start in range(0, len(self), rows) for row in self[start : start + rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Values:
        if copy is False:
            raise ValueError("the values must be read, which makes a copy")
        return np.asarray(self[...], dtype)

    def __repr__(self) -> str:
        return f"<arraysplit array {self._name or LONE_NAME} {self.shape} {self.dtype}>"


def arrays_of(reader: Reader) -> dict[str, Array]:
    return {variable.name: Array(reader, variable) for variable in reader.contents.arrays}


def _parsed(key: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[list[range | Values], Any]:
    """Return the indices to read on each axis, and what NumPy must then do with the result."""
    spare = len(shape) - sum(item is not None and item is not ... for item in key)
    if spare < 0:
        raise IndexError(f"too many indices for the shape {shape}")
    if (ellipses := sum(item is ... for item in key)) > 1:
        raise IndexError("an index can only have a single ellipsis")
    wanted: list[range | Values] = []
    rest: list[Any] = []
    for item in key:
        if item is None or item is ...:
            wanted += map(range, shape[len(wanted) :][: spare if item is ... else 0])
            rest.append(item)
        elif isinstance(item, slice):
            wanted.append(range(shape[len(wanted)])[item])
            rest.append(slice(None))
        elif _is_in_bounds(item, shape[len(wanted)]):  # A data loader asks so for every row.
            wanted.append(range(index := int(item) % shape[len(wanted)], index + 1))
            rest.append(0)
        else:
            indices = _indices(item, shape[len(wanted)], len(wanted))
            wanted.append(
                indices.ravel() if indices.ndim else range(int(indices), int(indices) + 1)
            )
            rest.append(np.arange(indices.size).reshape(indices.shape) if indices.ndim else 0)
    lists = [place for place, item in enumerate(rest) if isinstance(item, np.ndarray)]
    if lists[1:]:
        raise IndexError("only one axis can take a list. Index the result again for another")
    # A list by itself has done its work. Beside an integer, it may make NumPy reorder the axes.
    if lists and rest[lists[0]].ndim == 1 and not any(type(item) is int for item in rest):
        rest[lists[0]] = slice(None)
    return wanted + ([] if ellipses else list(map(range, shape[len(wanted) :]))), tuple(rest)


def _is_in_bounds(item: Any, length: int) -> bool:
    return (type(item) is int or isinstance(item, np.integer)) and -length <= int(item) < length


def _indices(item: Any, length: int, axis: int) -> Values:
    """Return an integer, a list or a mask as indices that count from the start."""
    indices = np.asarray(item)
    if indices.dtype == bool:
        if indices.shape != (length,):
            raise IndexError(
                f"a mask of the shape {indices.shape} does not fit the length {length}"
            )
        return np.flatnonzero(indices)
    if indices.size and indices.dtype.kind not in "iu":
        raise IndexError("an index must be an integer, a slice, or a list of integers or truths")
    for end in map(as_integer, (indices.min(), indices.max()) if indices.size else ()):
        if not -length <= end < length:
            raise IndexError(f"index {end} is out of bounds for axis {axis} with size {length}")
    indices = indices.astype(np.int64)
    return np.where(indices < 0, indices + length, indices)
