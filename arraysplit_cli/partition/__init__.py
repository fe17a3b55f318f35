"""How the arrays of a file are divided among parts. A split makes one, and a join undoes it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

from arraysplit_cli.errors import Refusal, count_text
from arraysplit_cli.model.bindings import Binding, Dimension
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.contents import Contents, Role, Variable, base_of
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.model.tiling import Spans, Tiling, grid_index
from arraysplit_cli.partition.cuts import Windows, check_part_count

VARIABLE = "variable"
"""Under --by variable, the cut falls on a dimension of this name, which no array has."""


@dataclass(frozen=True, eq=False, repr=False)
class Cut:
    """Where one axis is cut."""

    name: str | None
    edges: Sequence[int]
    overlap: tuple[int, int] = (0, 0)
    """Each part holds so many elements before its core, and so many after it."""
    padded_core: int | None = None
    """If parts are padded, every core is brought to this length."""
    left_out: int = 0
    """So many elements at the end are in no part's core, as are those before the first edge."""
    keeps_margins: bool = True
    """Whether the end parts also own what they hold of that, so that a join gives it back."""
    windows: Windows | None = None
    """If the parts are windows, these say what they hold in the place of `overlap`."""
    held: tuple[Sequence[int], Sequence[int]] | None = None
    """Listed files that coordinates have placed have these starts and stops."""
    only: Sequence[int] | None = None
    """If this is given, only the parts of these rising numbers exist."""

    @property
    def length(self) -> int:
        return self.edges[-1] + self.left_out

    @property
    def changes(self) -> bool:
        """Whether some part has another extent on this axis than the whole."""
        return set(self.spans.lengths) != {self.length} or bool(self.spans.starts[0])

    @property
    def owned(self) -> range:
        return range(self.spans.edges[0], self.spans.edges[-1])

    @property
    def overlaps(self) -> bool:
        return any(self.overlap) or bool(self.windows and self.windows.stride < self.windows.size)

    @property
    def skipped(self) -> int:
        """So many elements lie in the gaps between parts."""
        if not (self.windows or self.only):
            return 0
        ends = zip(self.spans.edges[1:], self.spans.stops, strict=True)
        return sum(max(edge - stop, 0) for edge, stop in ends)

    @cached_property
    def spans(self) -> Spans:
        if self.only:
            return replace(self, only=None).spans.only(self.only)
        if self.held:
            return Spans(self.edges, *self.held)
        if self.windows:
            size, stride = self.windows
            starts = range(0, (len(self.edges) - 1) * stride, stride)
            end = self.length if self.padded_core is None else starts[-1] + size
            return Spans(self.edges, starts, [min(n + size, end) for n in starts], self.left_out)
        spans = Spans.overlapping(self.edges, self.overlap, self.padded_core, self.left_out)
        if not (self.keeps_margins and (self.edges[0] or self.left_out)):
            return spans
        first, last = max(spans.starts[0], 0), min(spans.stops[-1], self.length)
        return replace(spans, edges=[first, *self.edges[1:-1], last], left_out=self.length - last)


class OwnCuts(NamedTuple):
    """How an array lies in the parts, if it does not simply follow the cuts."""

    spans: Sequence[Spans] = ()
    """These take the place of the cuts, and number the parts in the same order."""
    axes: tuple[int | None, ...] = ()
    dropped: tuple[int, ...] = ()
    is_diagonal: bool = False
    """Whether the second axis is cut with the first, so that a part holds a square."""
    homes: Sequence[int] | None = None
    """Only these parts hold the array, each of them whole. There may be none."""


@dataclass(frozen=True, eq=False, repr=False)
class Partition:
    """The cuts of a split, and the axes of each array on which they fall."""

    cuts: tuple[Cut, ...]
    axes: Mapping[str, tuple[int | None, ...]]
    """For each variable, each cut falls on this axis, or on None if the variable is copied."""
    squeeze: bool = False
    own: Mapping[str, OwnCuts] = field(default_factory=dict)

    @staticmethod
    def of(
        contents: Contents,
        dimensions: Sequence[Dimension] = (),
        cuts: Sequence[Cut] = (),
        squeeze: bool = False,
    ) -> "Partition":
        """With no cuts, there is one part."""
        axes = {v.name: tuple([d.axis(v.name) for d in dimensions]) for v in contents.variables}
        partition = Partition(tuple(cuts), axes, squeeze)
        check_part_count(partition.count)
        return partition

    def with_arrays_of(self, contents: Contents) -> "Partition":
        """An array that was added since follows the cuts by the names of its axes."""
        added = {
            v.name: tuple(v.dims.index(c.name) if c.name in v.dims else None for c in self.cuts)
            for v in contents.variables
            if v.name not in self.axes
        }
        return replace(self, axes={**self.axes, **added}) if added else self

    @property
    def spans(self) -> list[Spans]:
        return [cut.spans for cut in self.cuts]

    @property
    def count(self) -> int:
        return prod(len(cut.only) if cut.only else len(cut.edges) - 1 for cut in self.cuts)

    def dimension(self, number: int) -> Dimension:
        """Return the dimension on which a cut falls."""
        cut, axes = self.cuts[number], ((name, own[number]) for name, own in self.axes.items())
        return Dimension(cut.name, cut.length, {n: Binding(a) for n, a in axes if a is not None})

    def tiling(self, variable: Variable, layouts: Sequence[Layout]) -> Tiling:
        shape, dropped = variable.shape, self.dropped(variable)
        if (own := self.own.get(variable.name)) is None:
            return Tiling.grid(shape, self.spans, self.axes[variable.name], layouts, dropped)
        tiling = Tiling.grid(shape, own.spans, own.axes, layouts, dropped)
        if own.is_diagonal:
            spans, strides = (
                (each[0], each[0], *each[2:]) for each in (tiling.spans, tiling.strides)
            )
            return replace(tiling, spans=spans, strides=strides, is_diagonal=True)  # type: ignore[arg-type]
        return replace(tiling, copies=homes) if (homes := self.homes(variable.name)) else tiling

    def dropped(self, variable: Variable) -> tuple[int, ...]:
        if own := self.own.get(variable.name):
            return own.dropped
        axes = self.axes[variable.name] if self.squeeze else ()
        return tuple(sorted(axis for axis in axes if axis is not None))

    def homes(self, name: str) -> Sequence[int] | None:
        """Return the parts that hold an array whole, unless all hold some of it."""
        return own.homes if (own := self.own.get(name)) else None

    @cached_property
    def is_by_variable(self) -> bool:
        is_named = [cut.name for cut in self.cuts] == [VARIABLE]
        return is_named and any(own.homes is not None for own in self.own.values())

    def is_in_parts(self, variable: Variable) -> bool:
        """A bare dimension vanishes with its axis."""
        vanishes = variable.role is Role.DIMENSION and self.dropped(variable)
        return not vanishes and self.homes(variable.name) != []

    def held(self) -> tuple[Iterator[Shape], Iterator[Shape]]:
        """Return the start of each part on the cut axes, and its stop."""
        return product(*(s.starts for s in self.spans)), product(*(s.stops for s in self.spans))

    def bounds(self, part: int) -> tuple[Box, Box]:
        """Return what a part holds and what it owns, on the cut axes."""
        places = list(zip(self.spans, grid_index(part, self.spans), strict=True))
        start, stop, low, high = zip(
            *[(s.starts[i], s.stops[i], s.edges[i], s.edges[i + 1]) for s, i in places], strict=True
        )
        return Box(start, stop), Box(low, tuple(map(min, high, stop)))

    def count_empty(self) -> int:
        each = (cut.spans.edges if cut.only else cut.edges for cut in self.cuts)
        return self.count - prod(sum(a < b for a, b in pairwise(edges)) for edges in each)

    def check(self, contents: Contents) -> None:
        for number, cut in enumerate(self.cuts):
            if self.squeeze and set(cut.spans.lengths) != {1}:
                part, length = next((i, n) for i, n in enumerate(cut.spans.lengths) if n != 1)
                raise Refusal(
                    f"--squeeze needs parts of length 1, but part {part} has length {length}. "
                    + ("Use --size 1." if cut.edges[-1] else "The axis is empty.")
                )
            if (self.squeeze or cut.padded_core is not None) and not contents.schema:
                for variable in contents.arrays:
                    if (axis := self.axes[variable.name][number]) is None:
                        continue
                    if base_of(dim := variable.dim(axis) or "") in ("", cut.name):
                        check_complete(variable, axis, cut.length)
                    elif self.squeeze and variable.shape[axis] != cut.length:
                        raise Refusal(
                            f"{dim} is staggered against {cut.name}, so --squeeze cannot drop it. "
                            f"Leave out its arrays, as with --exclude {variable.name}."
                        )


def check_complete(variable: Variable, axis: int | None, length: int) -> None:
    if axis is not None and variable.shape[axis] != length:
        raise Refusal(
            f"{variable.label} has only {count_text(variable.shape[axis], 'record')} of {length} "
            f"on its unlimited dimension. Leave it out with --exclude {variable.name}."
        )


def largest_shape(tiling: Tiling) -> Shape:
    return tuple(max(axis.lengths) for axis in tiling.spans)
