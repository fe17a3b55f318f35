"""Reading any box of the canvas, or of the pad around it, as the inputs of a slab."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import product

from arraysplit_cli.backends import Input, Slab
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.lazy import index_of
from arraysplit_cli.lazy.stored import Stored
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.elements import view_of
from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.boundary import Fold
from arraysplit_cli.plan.routes import has_moves


class Canvas:
    """All threads that work on a plan share its canvas."""

    def __init__(
        self, plan: Plan, sources: OpenFiles, scratch: str | None, slab: Shape, tasks: int
    ) -> None:
        self.plan, self.sources, self.box = plan, sources, Box.of(plan.shape)
        self.border = self.spill = None
        if plan.dtype.hasobject:
            from arraysplit_cli.engine.copy.spill import Spill, is_worth_spilling

            if is_worth_spilling(plan, slab, tasks):
                self.spill = Spill(plan, slab, sources, scratch)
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

    def close(self) -> None:
        if self.border:
            self.border.close()
        if self.spill:
            self.spill.close()

    def _inputs(self, box: Box, offset: Shape) -> Iterator[Input]:
        """Yield what fills `box`, for a block in which it lies at `offset`."""

        def placed(part: Box) -> Box:
            return part.relative_to(box.start).moved_by(offset)

        source, inside = self.plan.source, box.meet(self.box)
        if isinstance(source, Stored) and source.is_plain:
            # Each tile is an input of its own, which the backend can read into a dense buffer.
            for piece in () if inside.is_empty else source.tiling.owning(box):
                if not (part := piece.core.meet(box)).is_empty:
                    index = index_of(part.relative_to(piece.box.start))
                    yield Input(placed(part), partial(source.read_tile, self.sources, piece, index))
        elif not inside.is_empty:
            read = self.spill.read if self.spill else partial(source.read, self.sources)
            yield Input(placed(inside), partial(read, index_of(inside)))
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
