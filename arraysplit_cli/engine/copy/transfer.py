"""One task: it fills the outputs' parts of a slab, by the fastest route that is exact."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import islice
from math import prod

from arraysplit_cli.backends import Rearranger
from arraysplit_cli.engine.copy import Outputs
from arraysplit_cli.engine.copy.canvas import Canvas
from arraysplit_cli.errors import SystemRefusal, system_refusal
from arraysplit_cli.formats.base import Array
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.elements import convert
from arraysplit_cli.plan.placement import Piece
from arraysplit_cli.plan.routes import Route, divide
from arraysplit_cli.plan.slabs import MAX_OBJECTS, Schedule

Target = tuple[Piece, Box]
"""A target is a box of an output that is to be filled."""
_GOLDEN_RATIO = 1.618033988749895
"""Its multiples spread evenly, whatever the step between them."""


class Transfer:
    """Each thread has one. Tasks are idempotent, and may run in any order."""

    def __init__(self, outputs: Outputs, rearranger: Rearranger, check: Callable[[], None]) -> None:
        """`check` raises if the work is to stop."""
        self.outputs, self.rearranger, self.check = outputs, rearranger, check
        self.routes = Counter(dict.fromkeys(Route, 0))

    def run(self, canvas: Canvas, schedule: Schedule, number: int) -> None:
        plan = canvas.plan
        task = schedule.box(number, plan.order)
        pieces = (piece for piece in plan.outputs.holding(task) if self.outputs.wants(piece.file))
        while batch := list(islice(pieces, MAX_OBJECTS)):
            targets = _filled([(piece, schedule.owned(piece, task)) for piece in batch])
            # Threads that went through the files in one order would queue for each file's lock.
            first = int(number * _GOLDEN_RATIO % 1 * len(targets))
            targets = targets[first:] + targets[:first]
            if any(piece.layout.shard for piece, _ in targets):
                self._fill_shards(canvas, schedule, targets)
            else:
                self._fill(canvas, targets)

    def _fill_shards(self, canvas: Canvas, schedule: Schedule, targets: Sequence[Target]) -> None:
        with ExitStack() as held:  # A shard grows over several slabs, so its array must stay open.
            for piece, _ in targets:
                held.enter_context(self.outputs.lease(canvas.plan.array, piece))
            for slab in schedule.slabs(Box.around(box for _, box in targets)):
                parts = [
                    (p, p.blocks_starting_in(slab, p.layout.chunk).meet(box)) for p, box in targets
                ]
                self._fill(canvas, _filled(parts))

    def _fill(self, canvas: Canvas, targets: Sequence[Target]) -> None:
        self.check()
        if canvas.has_moves:
            targets = [
                (piece, rest) for piece, box in targets for rest in self._move(canvas, piece, box)
            ]
        if not targets:
            return
        # What was moved may leave far less than the box around the rest.
        region = Box.around(box for _, box in targets)
        if region.size <= 2 * sum([prod(box.shape) for _, box in targets]):
            self._copy_values(canvas, region, targets)
        else:
            for target in targets:
                self._copy_values(canvas, target[1], [target])

    def _move(self, canvas: Canvas, piece: Piece, box: Box) -> list[Box]:
        """Move what can be moved, and return the rest."""
        plan = canvas.plan
        moves, rest = divide(plan, piece, box)
        for route, source, moved in moves:
            try:
                with (
                    canvas.sources.lease(plan.array, source) as stored,
                    self._lease(plan.array, piece, moved) as array,
                ):
                    array.move(piece.local(moved), stored, source.local(moved))
            except OSError as error:
                raise self._failure(piece, error) from error
            self._count(route, piece, prod(moved.shape) * plan.itemsize)
        return rest

    def _copy_values(self, canvas: Canvas, region: Box, targets: Sequence[Target]) -> None:
        plan, boxes = canvas.plan, [box for _, box in targets]
        parts = self.rearranger.rearrange(canvas.slab(region, boxes))
        for (piece, box), values in zip(targets, parts, strict=True):
            values = convert(values.squeeze(piece.dropped), piece.layout.dtype)
            try:
                with self._lease(plan.array, piece, box) as array:
                    array.write(piece.local(box), values)
            except OSError as error:
                raise self._failure(piece, error) from error
            self._count(Route.VALUES, piece, values.size * plan.itemsize)

    def _lease(self, array: int, piece: Piece, box: Box) -> AbstractContextManager[Array]:
        return (self.outputs.lease_once if box == piece.box else self.outputs.lease)(array, piece)

    def _count(self, route: Route, piece: Piece, nbytes: int) -> None:
        self.routes[route] += nbytes
        self.outputs.received(piece.file, nbytes)

    def _failure(self, piece: Piece, error: OSError) -> SystemRefusal:
        return system_refusal(error, self.outputs.path(piece.file), "write")


def _filled(targets: Sequence[Target]) -> list[Target]:
    return [target for target in targets if not target[1].is_empty]
