"""How an array lies in its file, as far as the planner needs to know."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from arraysplit_cli.model.box import Shape, permuted, with_ones

Order = Literal["C", "F"]
DType = np.dtype[Any]
Values = np.ndarray[Any, DType]


RECORD_BYTE = np.dtype("V1")
"""An interleaved array that is opened with this dtype is all of the records, one in each row."""


class Records(NamedTuple):
    """How an array takes turns with others: a record holds one index of each one's first axis."""

    key: Hashable
    """Where two are equal, a record of one file is a valid record of the other."""
    nbytes: int
    run: int
    """This array has so many elements in each record."""


class Layout(NamedTuple):
    dtype: DType
    order: Order = "C"
    flat: bool = False
    """The elements lie in one run of the file, exactly as they do in memory."""
    chunk: Shape | None = None
    """A chunk of this shape is decoded and encoded as a whole."""
    shard: Shape | None = None
    """A block of chunks of this shape must be written by one task."""
    encoding: Hashable = None
    """Where two are equal and not None, a stored chunk of one is a valid chunk of the other."""
    serial: Literal["opened", "coded"] | None = None
    """A library's one lock is held only to open the array, or to pass every value too."""
    codec_bytes: int = 0
    """The memory that the codecs take for one chunk, besides the chunk itself. It is what they need
    to decode an existing array, and to encode one that is yet to be written."""
    records: Records | None = None
    """A flat array that has this lies in one run for each record, and not in one for all."""
    axes: Shape | None = None
    """If this is given, the stored array is seen transposed so. `order` is still its own."""

    def transposed(self, axes: Shape) -> "Layout":
        chunk, shard = (own and permuted(own, axes) for own in (self.chunk, self.shard))
        return self._replace(chunk=chunk, shard=shard, axes=axes)

    def inward_out(self, ndim: int) -> Sequence[int]:
        """Return the axes as they are seen, from the one that varies fastest in the file."""
        stored = axes_inward_out(ndim, self.order)
        return stored if self.axes is None else list(map(self.axes.index, stored))

    def with_axes(self, axes: tuple[int, ...]) -> "Layout":
        """Return the same storage, seen with new axes of length 1."""
        if not axes or self.chunk is None:
            return self
        shard = None if self.shard is None else with_ones(self.shard, axes)
        return self._replace(chunk=with_ones(self.chunk, axes), shard=shard)


def axes_inward_out(ndim: int, order: Order) -> range:
    """Return the axes, from the one that varies fastest in memory to the slowest."""
    return range(ndim) if order == "F" else range(ndim - 1, -1, -1)


def has_order(shape: Shape) -> bool:
    """Whether C and Fortran order differ for this shape."""
    return 0 not in shape and sum(n > 1 for n in shape) > 1


@lru_cache(maxsize=64)
def byte_strides(shape: Shape, order: Order, itemsize: int) -> Shape:
    """Return the strides of a flat array. Thousands of parts may have one shape."""
    strides, stride = [0] * len(shape), itemsize
    for axis in axes_inward_out(len(shape), order):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


@lru_cache(maxsize=64)
def run_length(part: Shape, whole: Shape, order: Order) -> int:
    """Return how many elements of a box lie in a row in a flat array.

    A (2, 3, 4) box of a C-order (9, 5, 4) array has runs of 12.
    """
    run = 1
    for axis in axes_inward_out(len(part), order):
        run *= part[axis]
        if part[axis] != whole[axis]:
            break
    return run
