"""Numbering the slabs of a plan as tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

from arraysplit_cli.model.box import Box, Shape, cell
from arraysplit_cli.model.layout import Order, axes_inward_out
from arraysplit_cli.model.tiling import Piece


@dataclass(frozen=True, eq=False, repr=False)
class Schedule:
    """A regular grid of tasks. A task is one slab, or several where it must own a whole shard."""

    extent: Box
    slab: Shape
    task: Shape
    grain: Shape
    """Unchunked outputs are shared out as if these were their chunks, so that a slab's edge does
    not leave a narrow piece to be written row by row."""

    @property
    def grids(self) -> tuple[Shape, ...]:
        """These shapes are all that gives task numbers their meaning."""
        return self.slab, self.task, self.grain

    @cached_property
    def _origin(self) -> Shape:
        # The grid starts at 0, as the source's chunks do, unless one cell spans the axis.
        spans = zip(self.extent.start, self.extent.shape, self.task, strict=True)
        return tuple(start if step >= length else 0 for start, length, step in spans)

    @cached_property
    def _ranges(self) -> list[range]:
        return self.extent.relative_to(self._origin).cell_ranges(self.task)

    @property
    def count(self) -> int:
        return 0 if self.extent.is_empty else prod(map(len, self._ranges))

    def box(self, number: int, order: Order) -> Box:
        """Return the box of a task. They count in memory order, so a flat file is read once."""
        index = [0] * len(self.task)
        for axis in axes_inward_out(len(index), order):
            number, place = divmod(number, len(self._ranges[axis]))
            index[axis] = self._ranges[axis][place]
        return cell(tuple(index), self.task).moved_by(self._origin).meet(self.extent)

    def boxes(self, numbers: range, order: Order) -> Iterator[Box]:
        """Yield a few boxes that together are those of a run of tasks."""
        counts = [len(self._ranges[axis]) for axis in axes_inward_out(len(self.task), order)]
        number = numbers.start
        while number < numbers.stop:
            step, left = 1, numbers.stop - number
            for count in counts:  # The box grows along each axis, until one is not spanned whole.
                taken = min(count - number // step % count, left // step)
                step *= taken
                if taken < count:
                    break
            yield Box.around(self.box(n, order) for n in (number, number + step - 1))
            number += step

    def owned(self, piece: Piece, box: Box) -> Box:
        """Return the part of an output that the tasks of `box` write."""
        return piece.blocks_starting_in(
            box, piece.layout.shard or piece.layout.chunk or self._grain
        )

    @cached_property
    def _grain(self) -> Shape | None:
        return self.grain if max(self.grain, default=1) > 1 else None

    def slabs(self, box: Box) -> Iterator[Box]:
        tiles = box.relative_to(self._origin).tiles(self.slab)
        return (tile.moved_by(self._origin) for tile in tiles)
