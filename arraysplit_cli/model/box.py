"""Half-open boxes of array indices."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import prod
from operator import add, ge, sub
from typing import NamedTuple, TypeVar

T = TypeVar("T")
Shape = tuple[int, ...]
_SHORT_RANGE = 4096
_new = tuple.__new__
"""It makes a box without the Python call of a named tuple, which counts for small parts."""


class Box(NamedTuple):
    """The indices `start[a] <= i < stop[a]` on every axis `a`. A 0-d box holds one element."""

    start: Shape
    stop: Shape

    @staticmethod
    def of(shape: Shape) -> "Box":
        return Box((0,) * len(shape), shape)

    @staticmethod
    def around(boxes: Iterable["Box"]) -> "Box":
        starts, stops = zip(*boxes, strict=True)
        return Box(
            tuple(map(min, zip(*starts, strict=True))), tuple(map(max, zip(*stops, strict=True)))
        )

    @property
    def shape(self) -> Shape:
        return tuple(map(sub, self.stop, self.start))

    @property
    def is_empty(self) -> bool:
        return any(map(ge, self.start, self.stop))

    @property
    def size(self) -> int:
        return 0 if self.is_empty else prod(map(sub, self.stop, self.start))

    @property
    def slices(self) -> tuple[object, ...]:
        """This is a NumPy index. The ellipsis makes it a view of a 0-d array too."""
        return (*map(slice, self.start, self.stop), ...)

    def rows(self, rows: slice) -> "Box":
        """Return a stretch of the first axis, if there is one."""
        own = range(*self.start[:1], *self.stop[:1])[rows] if self.start else None
        return (
            self if own is None else Box((own.start, *self.start[1:]), (own.stop, *self.stop[1:]))
        )

    def meet(self, other: "Box") -> "Box":
        """Return the intersection. Where there is none, only `is_empty` and `size` mean
        anything."""
        start, stop = map(max, self.start, other.start), map(min, self.stop, other.stop)
        return _new(Box, (tuple(start), tuple(stop)))

    def relative_to(self, origin: Shape) -> "Box":
        return _new(Box, (tuple(map(sub, self.start, origin)), tuple(map(sub, self.stop, origin))))

    def moved_by(self, offset: Shape) -> "Box":
        return Box(tuple(map(add, self.start, offset)), tuple(map(add, self.stop, offset)))

    def with_range(self, axis: int, start: int, stop: int) -> "Box":
        return Box(replaced(self.start, axis, start), replaced(self.stop, axis, stop))

    def outside(self, inner: "Box") -> Iterator[tuple[int, "Box"]]:
        """Cover what lies outside `inner` with disjoint boxes, each with the axis that it leaves.

        The last axis takes the corners, as it does in `numpy.pad`.
        """
        rest = self
        for axis in reversed(range(len(self.start))):
            start, stop = rest.start[axis], rest.stop[axis]
            low, high = inner.start[axis], inner.stop[axis]
            if start < low:
                yield axis, rest.with_range(axis, start, min(stop, low))
            if stop > high:
                yield axis, rest.with_range(axis, max(start, high), stop)
            rest = rest.with_range(axis, max(start, low), min(stop, high))
            if rest.is_empty:
                return

    def cell_ranges(self, step: Shape) -> list[range]:
        """Return the numbers of the cells that this box meets on each axis of a grid from 0."""
        return [
            range(start // length, -(-stop // length) if stop > start else start // length)
            for start, stop, length in zip(self.start, self.stop, step, strict=True)
        ]

    def cells(self, step: Shape) -> Iterator[Shape]:
        return grid_points(self.cell_ranges(step))

    def tiles(self, step: Shape) -> Iterator["Box"]:
        """Yield this box, cut along a grid that starts at 0, in row-major order."""
        return (cell(index, step).meet(self) for index in self.cells(step))


def grid_points(ranges: list[range]) -> Iterator[Shape]:
    """Return `itertools.product`, without its copy of each range: a range may be billions long."""
    if not ranges or max(map(len, ranges)) <= _SHORT_RANGE:
        return product(*ranges)
    return ((*outer, last) for outer in grid_points(ranges[:-1]) for last in ranges[-1])


def cell(index: Shape, step: Shape) -> Box:
    start = tuple([i * length for i, length in zip(index, step, strict=True)])
    return Box(start, tuple(map(add, start, step)))


def replaced(shape: Shape, axis: int, value: int) -> Shape:
    return (*shape[:axis], value, *shape[axis + 1 :])


def resized(shape: Shape, axes: Iterable[int | None], lengths: Iterable[int]) -> Shape:
    """Return a shape whose axes have these lengths. An axis that is None is passed over."""
    new = dict(zip(axes, lengths, strict=True))
    return tuple([new.get(axis, n) for axis, n in enumerate(shape)])


def without(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple([n for axis, n in enumerate(shape) if axis not in axes]) if axes else shape


def with_ones(shape: Shape, axes: tuple[int, ...]) -> Shape:
    """Return the inverse of `without`: `with_ones((5, 6), (1,)) == (5, 1, 6)`."""
    lengths = iter(shape)
    return tuple([1 if axis in axes else next(lengths) for axis in range(len(shape) + len(axes))])


def permuted(items: Sequence[T], axes: Shape) -> tuple[T, ...]:
    """Return an item for each axis in the order that `numpy.transpose` would give."""
    return tuple([items[axis] for axis in axes])


def inverse(axes: Shape) -> Shape:
    """Return the order that undoes another: 0, 3, 1, 2 gives 0, 2, 3, 1."""
    return tuple(map(axes.index, range(len(axes))))


def halved_to(shape: Shape, most: int) -> Shape:
    """Halve the longest axis until at most `most` elements remain."""
    lengths = [max(n, 1) for n in shape]
    while prod(lengths) > max(most, 1):
        axis = lengths.index(max(lengths))
        lengths[axis] = -(-lengths[axis] // 2)
    return tuple(lengths)
