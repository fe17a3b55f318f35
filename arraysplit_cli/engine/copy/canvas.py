"""Reading any box of the canvas, or of the pad around it, as the inputs of a slab."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import product

import numpy as np

from arraysplit_cli.backends import Input, Slab
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.elements import convert, copy_elements, view_of
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.tiling import Piece
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.boundary import Fold
from arraysplit_cli.plan.routes import has_moves


class Canvas:
    """All threads that work on a plan share its canvas."""

    def __init__(
        self, plan: Plan, sources: OpenFiles, scratch: str | None, unreadable: dict[int, str] | None
    ) -> None:
        """With `unreadable`, a source that cannot be read is noted there, and reads as blank."""
        self.plan, self.sources, self.box = plan, sources, Box.of(plan.shape)
        self.unreadable = unreadable
        self.border = None
        self.picker: Callable[[Box, Values], None] | None = None
        if plan.views:
            from arraysplit_cli.engine.copy.viewing import Viewer

            self.picker = Viewer(plan, lambda below: Canvas(below, sources, None, unreadable)).fill
        elif plan.is_picked:
            from arraysplit_cli.engine.copy.picking import Picker

            self.picker = Picker(plan, sources).fill
        if plan.boundary and not plan.boundary.folds:
            from arraysplit_cli.engine.copy.border import Border

            self.border = Border(plan, self.read, scratch)

    @cached_property
    def has_moves(self) -> bool:
        return has_moves(self.plan)

    def slab(self, region: Box, outputs: Sequence[Box]) -> Slab:
        plan, folds, shape = self.plan, None, region.shape
        if self.border or region.meet(self.box) == region:
            inputs = list(self._inputs(region, (0,) * len(shape)))
        else:
            assert plan.boundary is not None
            folds = [
                Fold(plan.boundary.mode, *axis) for axis in zip(plan.shape, *region, strict=True)
            ]
            shape = tuple(sum(stop - start for start, stop in fold.ranges) for fold in folds)
            inputs = list(self._folded_inputs(folds))
        local = [box.relative_to(region.start) for box in outputs]
        return Slab(plan.dtype, plan.order, shape, inputs, folds, local)

    def read(self, box: Box, out: Values) -> None:
        for place, fill in self._inputs(box, (0,) * out.ndim):
            fill(view_of(out, place))

    @cached_property
    def is_one_flat_array(self) -> bool:
        plan = self.plan
        if plan.is_picked or self.unreadable is not None or max(map(len, plan.sources.spans)) > 1:
            return False
        (piece,) = plan.sources.owning(self.box)
        is_as_stored = piece.layout.dtype == plan.dtype and piece.box == self.box
        return piece.layout.flat and is_as_stored and not piece.dropped

    def read_runs(self, box: Box, starts: Values, stops: Values, out: Values) -> None:
        """Read runs of the first axis end to end. The canvas must be one flat array."""
        (piece,) = self.plan.sources.owning(box)
        with self.sources.lease(self.plan.name or self.plan.array, piece) as array:
            array.read_runs(box, 0, starts, stops, out)

    def close(self) -> None:
        if self.border:
            self.border.close()

    def _inputs(self, box: Box, offset: Shape) -> Iterator[Input]:
        """Yield what fills `box`, for a block in which it lies at `offset`."""

        def placed(part: Box) -> Box:
            return part.relative_to(box.start).moved_by(offset)

        if self.picker and not (inside := box.meet(self.box)).is_empty:
            yield Input(placed(inside), partial(self.picker, inside))
        elif not box.meet(self.box).is_empty:
            for piece in self.plan.sources.owning(box):
                if not (part := piece.core.meet(box)).is_empty:
                    yield Input(placed(part), partial(self._read_piece, piece, part))
        if self.border:
            for axis, part in box.outside(self.box):
                yield Input(placed(part), partial(self.border.fill, axis, part))

    def _folded_inputs(self, folds: Sequence[Fold]) -> Iterator[Input]:
        def laid_out(fold: Fold) -> list[tuple[int, int, int]]:
            (start, stop), *rest = fold.ranges
            return [(start, stop, 0), *((low, high, stop - start) for low, high in rest)]

        for ranges in product(*map(laid_out, folds)):
            start, stop, offset = zip(*ranges, strict=True)
            yield from self._inputs(Box(start, stop), offset)

    def _read_piece(self, piece: Piece, box: Box, out: Values) -> None:
        out = out.squeeze(piece.dropped)
        same = piece.layout.dtype == out.dtype
        stored = out if same else np.empty(out.shape, piece.layout.dtype)
        try:
            with self.sources.lease(self.plan.name or self.plan.array, piece) as array:
                array.read(piece.local(box), stored)
        except Refusal as refusal:
            if self.unreadable is None:
                raise
            self.unreadable.setdefault(piece.file, str(refusal))
            stored[...] = "" if stored.dtype.kind == "O" else np.zeros((), stored.dtype)
        if not same:
            copy_elements(out, convert(stored, out.dtype))
