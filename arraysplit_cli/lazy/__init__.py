"""Lazy arrays. Each wraps an array and is one, and reads nothing until it is asked for values.

A tree has one order, so the planner need not optimise it. `Stored` tiles or their `Blend` lie at
the bottom, under at most one `Map`, and that under one `Take` or any number of `RowArray`s. One
`Transposed` may lie on top.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.model.tiling import Piece, Tiling

if TYPE_CHECKING:
    from arraysplit_cli.model.index_map import IndexMap

CALL_BYTES = 16 * 1024
"""A system call from Python costs as much as copying this."""
SEEK_BYTES = 64 * 1024
"""Shorter runs are not worth reading at random."""

Index = Sequence[range | Values]
"""Each axis has a plain range, or indices in any order. They combine as in `numpy.ix_`."""


class Files(Protocol):
    """The open files from which lazy arrays read."""

    unreadable: dict[int, str] | None
    """If this is given, a file that cannot be read is noted here, and reads as zeros."""

    def lease(self, array: int, piece: Piece) -> AbstractContextManager[Array]: ...

    def find(self, array: int, file: int) -> tuple[str, str] | None:
        """Return a file's path and its name for an array, or None if the file is missing."""


class LazyArray:
    shape: Shape
    dtype: DType
    tiling: Tiling
    """The stored tiles at the bottom of the tree lie so."""
    number: int
    """They have this number among the arrays of their files."""
    below: "LazyArray | None" = None
    maps: Mapping[int, "IndexMap"] = {}
    """On these axes, the array shows chosen indices of the tiles."""
    is_plain = False
    """Whether the array is only its tiles side by side, which can then be moved undecoded."""
    is_by_rows = False
    """Whether it is computed in stretches of its first axis."""
    converts = False
    """Whether the stored values go through a transform, which may refuse some."""
    tables: Sequence[Any] = ()
    """The indices that this node holds in memory, each with its `nbytes`."""

    def __init__(self, below: "LazyArray", shape: Shape, dtype: DType) -> None:
        self.below, self.shape, self.dtype = below, shape, dtype
        self.tiling, self.number, self.converts = below.tiling, below.number, below.converts

    def read(self, files: Files, index: Index, out: Values) -> None:
        raise NotImplementedError

    def read_box(self, files: Files, box: Box) -> Values:
        self.read(files, index_of(box), values := np.empty(box.shape, self.dtype))
        return values

    def facts(self) -> Iterator[Any]:
        """Yield JSON that tells this node from any other, for the fingerprint of a job."""
        return iter(())

    def memory(self, shape: Shape, nbytes: int) -> int:
        """Return what this node needs to read a box of this shape and size, besides the box."""
        return 0

    @property
    def scattered_axis(self) -> int | None:
        """On this axis, neighbouring indices come from all over the array below."""
        return None

    def in_bands(self, length: int) -> "tuple[LazyArray, LazyArray]":
        """Factor a scattered array into two that read in order. The second reads the first."""
        raise NotImplementedError

    def nodes(self) -> Iterator["LazyArray"]:
        """Yield this node, and then those below it."""
        yield self
        yield from self.below.nodes() if self.below else ()

    def but(self, **changes: Any) -> Self:
        vars(other := copy(self)).update(changes)
        return other

    def with_tiles(self, **changes: Any) -> Self:
        """Return the same tree, with these changes to the stored tiles at its bottom."""
        if self.below is None:
            return self.but(**changes)
        below = self.below.with_tiles(**changes)
        return self.but(below=below, tiling=below.tiling, number=below.number)


def index_of(box: Box) -> list[range]:
    return list(map(range, *box))
