"""Where stored arrays lie on the canvas, the one logical array of a job."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate, chain, pairwise, product
from math import ceil
from operator import mul
from typing import TYPE_CHECKING, NamedTuple

from arraysplit_cli.model.box import Box, Shape, permuted, without
from arraysplit_cli.model.layout import Layout

if TYPE_CHECKING:
    from fractions import Fraction


@dataclass(frozen=True, eq=False, repr=False)
class Spans:
    """The pieces along one axis. Piece i holds `starts[i]:stops[i]`, and owns its core,
    `edges[i]:edges[i + 1]`. Cores tile the axis; what is held may overlap and overhang."""

    edges: Sequence[int]
    starts: Sequence[int]
    stops: Sequence[int]
    left_out: int = 0
    """The axis goes on for so many elements after the last core."""

    @staticmethod
    def between(edges: Sequence[int]) -> "Spans":
        return Spans(edges, edges[:-1], edges[1:])

    @staticmethod
    @lru_cache(maxsize=256)
    def whole(length: int, before: int = 0, after: int = 0) -> "Spans":
        return Spans([0, length], [-before], [length + after])

    @staticmethod
    def overlapping(
        edges: Sequence[int], overlap: tuple[int, int], padded_core: int | None, left_out: int
    ) -> "Spans":
        """Extend each core before and after: up to the array's ends, or to one length if padded."""
        (before, after), length = overlap, edges[-1] + left_out
        if padded_core is not None:
            starts = [edge - before for edge in edges[:-1]]
            return Spans(
                edges, starts, [start + before + padded_core + after for start in starts], left_out
            )
        if not (before or after):
            return Spans(edges, edges[:-1], edges[1:], left_out)
        starts = [max(edge - before, 0) for edge in edges[:-1]]
        return Spans(edges, starts, [min(edge + after, length) for edge in edges[1:]], left_out)

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def lengths(self) -> list[int]:
        return [stop - start for start, stop in zip(self.starts, self.stops, strict=True)]

    @cached_property
    def has_gaps(self) -> bool:
        """Whether some piece ends before its core does."""
        return any(
            a < b > stop for (a, b), stop in zip(pairwise(self.edges), self.stops, strict=True)
        )

    def clipped(self, length: int) -> "Spans":
        """Return the same cuts, for an array that ends before its dimension does."""
        if length == self.edges[-1] + self.left_out:
            return self
        return self._mapped(lambda n: min(n, length))

    def scaled(self, factor: "Fraction", own_length: int) -> "Spans":
        """Return the same cuts, for an array each of whose elements covers `factor` indices."""
        length = self.edges[-1] + self.left_out
        spans = self._mapped(lambda n: own_length if n == length else ceil(n / factor))
        return replace(spans, left_out=own_length - spans.edges[-1])

    def staggered(self, surplus: int) -> "Spans":
        """Return the same cuts, for the edges of the cells. Where there is one edge more, two
        pieces share one. Where there is one fewer, the first piece lacks it, as in ROMS."""
        length = self.edges[-1] + self.left_out
        if surplus < 0:
            spans = self._mapped(lambda n: n - (n > 0))
        else:
            edges = [*self.edges[:-1], self.edges[-1] + 1]
            spans = Spans(edges, self.starts, [stop + 1 for stop in self.stops])
        return replace(spans, left_out=length + surplus - spans.edges[-1])

    def only(self, numbers: Sequence[int]) -> "Spans":
        """Return some of the pieces. Each also owns what it holds of a neighbour that is gone."""
        starts, stops = ([own[n] for n in numbers] for own in (self.starts, self.stops))
        sides = zip(numbers, starts, [0, *stops], strict=False)
        edges = [min(self.edges[n], max(start, before)) for n, start, before in sides]
        length = self.edges[-1] + self.left_out
        return Spans([*edges, end := min(stops[-1], length)], starts, stops, length - end)

    def moved_by(self, offset: int) -> "Spans":
        return self._mapped(lambda n: n + offset)

    def _mapped(self, move: Callable[[int], int]) -> "Spans":
        edges, starts, stops = (list(map(move, ns)) for ns in (self.edges, self.starts, self.stops))
        return Spans(edges, starts, stops)

    def within(self, window: range) -> "Spans":
        """Return the same pieces, on a canvas that shows only this window."""
        moved = self.moved_by(-window.start)
        return replace(moved, edges=[min(max(edge, 0), len(window)) for edge in moved.edges])

    def holding(self, start: int, stop: int) -> range:
        return range(bisect_right(self.stops, start), bisect_left(self.starts, stop))

    def owning(self, start: int, stop: int) -> range:
        first = max(bisect_right(self.edges, start) - 1, 0)
        return range(first, min(bisect_left(self.edges, stop), len(self)))


class Piece(NamedTuple):
    """One stored array, in the coordinates of the canvas."""

    file: int
    box: Box
    core: Box
    layout: Layout
    dropped: tuple[int, ...]
    """The stored array lacks these axes of the canvas."""

    def local(self, box: Box) -> Box:
        """Return `box`, as the stored array counts."""
        local = box.relative_to(self.box.start)
        if self.dropped:
            return Box(without(local.start, self.dropped), without(local.stop, self.dropped))
        return local

    def blocks_starting_in(self, box: Box, unit: Shape | None) -> Box:
        """Return the whole blocks of this piece whose first element lies in `box`.

        Boxes that tile the canvas thus share out the blocks, and no block has two writers.
        """
        box = box.meet(self.box)
        if unit is None or box == self.box or box.is_empty:
            return box
        start, stop = [], []
        for low, high, n, origin, end in zip(*box, unit, *self.box, strict=True):
            start.append(min(low + (origin - low) % n, end))
            stop.append(min(high + (origin - high) % n, end))
        return Box(tuple(start), tuple(stop))


@dataclass(frozen=True, eq=False, repr=False)
class Tiling:
    """One side of a job: a grid of pieces, solved per axis and never listed."""

    spans: tuple[Spans, ...]
    strides: Shape
    """A piece's file is its grid index times these."""
    layouts: Sequence[Layout]
    """There is one layout for all files or one for each, with the dropped axes put back."""
    dropped: tuple[int, ...] = ()
    copies: Sequence[int] = (0,)
    """An array that lacks a cut axis has each piece in several files, at these offsets."""
    substitutes: Mapping[int, int] = field(default_factory=dict)
    """The piece of each of these missing files is read from another file that has a copy."""
    is_diagonal: bool = False
    """If so, the first two axes share their spans, and only pieces with one index on both exist."""
    is_continued: bool = False
    """If so, what the one piece holds before the canvas is left alone, and no pad."""

    @staticmethod
    def single(shape: Shape, layout: Layout) -> "Tiling":
        return Tiling(tuple(map(Spans.whole, shape)), (0,) * len(shape), [layout])

    @staticmethod
    def grid(
        shape: Shape,
        cuts: Sequence[Spans],
        axes: Sequence[int | None],
        layouts: Sequence[Layout],
        dropped: tuple[int, ...] = (),
    ) -> "Tiling":
        """Cut `axes[k]` by `cuts[k]`; None where this array has no such axis."""
        spans, strides, copies = list(map(Spans.whole, shape)), [0] * len(shape), [0]
        stride = 1
        for cut, axis in reversed(list(zip(cuts, axes, strict=True))):
            if axis is None:
                copies = [i * stride + offset for i in range(len(cut)) for offset in copies]
            else:
                spans[axis], strides[axis] = cut.clipped(shape[axis]), stride
            stride *= len(cut)
        distinct = {id(layout): layout for layout in layouts}
        lifted = {key: layout.with_axes(dropped) for key, layout in distinct.items()}
        each = [lifted[id(layout)] for layout in layouts] if len(lifted) > 1 else [*lifted.values()]
        return Tiling(tuple(spans), tuple(strides), each, dropped, copies)

    @cached_property
    def extent(self) -> Box:
        return Box(
            tuple(0 if self.is_continued else axis.starts[0] for axis in self.spans),
            tuple(axis.stops[-1] for axis in self.spans),
        )

    @property
    def form(self) -> Hashable:
        """Tilings of equal forms have the same pieces. Spans are equal only if they are shared."""
        (layout, *others), copies = self.layouts[:2], self.copies[:2]
        # Equal dtypes may differ in their marks, and in those of their fields.
        if others or copies[1:] or self.substitutes or layout.dtype.metadata or layout.dtype.names:
            return self
        return self.spans, self.strides, layout, self.dropped, *copies, self.is_diagonal

    @cached_property
    def distinct_layouts(self) -> list[Layout]:
        return list({id(layout): layout for layout in self.layouts}.values())

    def piece(self, index: Shape, copy: int = 0) -> Piece:
        return next(self._pieces([range(i, i + 1) for i in index], (copy,)))

    def holding(self, box: Box) -> Iterator[Piece]:
        """Return the pieces that hold some of `box`, in every copy."""
        return self._pieces(map(Spans.holding, self.spans, box.start, box.stop), self.copies)

    def owning(self, box: Box) -> Iterable[Piece]:
        """Return the pieces whose cores meet `box`, in the first copy. A lone piece is always
        given."""
        ranges = map(Spans.owning, self.spans, box.start, box.stop)
        return self._lone or self._pieces(ranges, self.copies[:1])

    @cached_property
    def _lone(self) -> list[Piece]:
        if any(len(axis) > 1 for axis in self.spans):
            return []
        return list(self._pieces([range(1)] * len(self.spans), self.copies[:1]))

    def _pieces(self, ranges: Iterable[range], copies: Sequence[int]) -> Iterator[Piece]:
        if not self.is_diagonal:
            return self._grid_pieces(ranges, copies)
        first, second, *rest = ranges
        both = range(max(first.start, second.start), min(first.stop, second.stop))
        return chain.from_iterable(
            self._grid_pieces([range(i, i + 1)] * 2 + rest, copies) for i in both
        )

    def _grid_pieces(self, ranges: Iterable[range], copies: Sequence[int]) -> Iterator[Piece]:
        per_axis = [
            [(s.starts[i], s.stops[i], s.edges[i], s.edges[i + 1], i * stride) for i in places]
            for s, stride, places in zip(self.spans, self.strides, ranges, strict=True)
        ]
        for bounds in product(*per_axis):
            start, stop, low, high, offsets = zip(*bounds, strict=True) if bounds else [()] * 5
            box, core, first = Box(start, stop), Box(low, high), sum(offsets[self.is_diagonal :])
            for copy in copies:
                file = self.substitutes.get(first + copy, first + copy)
                layout = self.layouts[file if len(self.layouts) > 1 else 0]
                yield Piece(file, box, core, layout, self.dropped)

    def side_by_side(self) -> "Tiling":
        """Return the pieces on a canvas of their own, on which each owns all that it holds."""
        return replace(
            self, spans=tuple(Spans.between([0, *accumulate(s.lengths)]) for s in self.spans)
        )

    def transposed(self, axes: Shape) -> "Tiling":
        seen = {id(layout): layout.transposed(axes) for layout in self.distinct_layouts}
        return replace(
            self,
            spans=permuted(self.spans, axes),
            strides=permuted(self.strides, axes),
            layouts=[seen[id(layout)] for layout in self.layouts],
            dropped=tuple(sorted(map(axes.index, self.dropped))),
        )

    def lacks_pieces(self, missing: Set[int]) -> bool:
        """Whether some piece lies only in missing files."""
        files = (file + self.copies[0] for file in self.files()) if missing else ()
        return any(self.substitutes.get(file, file) in missing for file in files)

    def present_first(self, missing: Set[int]) -> "Tiling":
        """An array that was copied into several files is read from those that are there."""
        substitutes = {}
        for file in self.files() if missing and self.copies[1:] else ():
            present = (file + copy for copy in self.copies if file + copy not in missing)
            if file + self.copies[0] in missing:
                substitutes[file + self.copies[0]] = next(present, file + self.copies[0])
        return replace(self, substitutes=substitutes) if substitutes else self

    def files(self) -> Iterator[int]:
        """Yield the numbers of the files that hold one copy, without that copy's offset."""
        for index in product(*(range(len(axis)) for axis in self.spans[self.is_diagonal :])):
            yield sum(map(mul, index, self.strides[self.is_diagonal :]))

    def stored_shape(self, file: int) -> Shape:
        grid = zip(self.spans, self.strides, strict=True)
        shape = tuple(
            [axis.lengths[file // step % len(axis) if step else 0] for axis, step in grid]
        )
        return without(shape, self.dropped)

    def stored_lengths(self) -> list[list[int]]:
        """Return the lengths of the pieces along each axis that the stored arrays have."""
        return [spans.lengths for axis, spans in enumerate(self.spans) if axis not in self.dropped]

    @cached_property
    def size(self) -> int:
        """All pieces together hold this many elements."""
        if self.is_continued:
            return self.extent.size
        size = len(self.copies)
        if self.is_diagonal:
            size *= sum(length**2 for length in self.spans[0].lengths)
        for axis in self.spans[2 if self.is_diagonal else 0 :]:
            size *= sum(axis.lengths)
        return size


def grid_index(file: int, cuts: Sequence[Spans]) -> Shape:
    """Return a file's place in the row-major grid of parts."""
    index = []
    for cut in reversed(cuts):
        file, place = divmod(file, len(cut))
        index.append(place)
    return tuple(reversed(index))
