"""One task: fill the outputs' share of a slab, by the fastest route that is exact."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import islice
from math import prod

from arraysplit_cli.backends.base import Rearranger
from arraysplit_cli.engine.canvas import Canvas
from arraysplit_cli.engine.files import Outputs
from arraysplit_cli.errors import SystemRefusal, system_refusal
from arraysplit_cli.formats.base import Array
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.elements import convert
from arraysplit_cli.plan.placement import Piece
from arraysplit_cli.plan.routes import Route, divide
from arraysplit_cli.plan.schedule import Schedule
from arraysplit_cli.plan.slabs import MAX_OBJECTS

Share = tuple[Piece, Box]
_GOLDEN_RATIO = 1.618033988749895
"""Its multiples spread evenly, whatever the step between them."""


class Transfer:
    """One worker. Tasks are idempotent, and may run in any order."""

    def __init__(self, outputs: Outputs, rearranger: Rearranger, check: Callable[[], None]) -> None:
        """`check` raises if the work is to stop."""
        self.outputs, self.rearranger, self.check = outputs, rearranger, check
        self.routes = Counter(dict.fromkeys(Route, 0))

    def run(self, canvas: Canvas, schedule: Schedule, number: int) -> None:
        plan = canvas.plan
        task = schedule.box(number, plan.order)
        pieces = (piece for piece in plan.outputs.holding(task) if self.outputs.wants(piece.file))
        grain = schedule.grain if max(schedule.grain, default=1) > 1 else None
        while batch := list(islice(pieces, MAX_OBJECTS)):
            units = [piece.layout.shard or piece.layout.chunk or grain for piece in batch]
            shares = _filled(
                [(p, p.units_starting_in(task, unit)) for p, unit in zip(batch, units, strict=True)]
            )
            # Threads that went through the files in one order would queue for each file's lock.
            first = int(number * _GOLDEN_RATIO % 1 * len(shares))
            shares = shares[first:] + shares[:first]
            if any(piece.layout.shard for piece, _ in shares):
                self._fill_shards(canvas, schedule, shares)
            else:
                self._fill(canvas, shares)

    def _fill_shards(self, canvas: Canvas, schedule: Schedule, shares: Sequence[Share]) -> None:
        with ExitStack() as held:  # A shard grows over several slabs, so its array must stay open.
            for piece, _ in shares:
                held.enter_context(self.outputs.lease(canvas.plan.array, piece))
            for slab in schedule.slabs(Box.around(box for _, box in shares)):
                parts = [
                    (p, p.units_starting_in(slab, p.layout.chunk).meet(box)) for p, box in shares
                ]
                self._fill(canvas, _filled(parts))

    def _fill(self, canvas: Canvas, shares: Sequence[Share]) -> None:
        self.check()
        if canvas.has_moves:
            shares = [
                (piece, rest) for piece, box in shares for rest in self._move(canvas, piece, box)
            ]
        if not shares:
            return
        # What was moved may leave far less than the box around the rest.
        region = Box.around(box for _, box in shares)
        if region.size <= 2 * sum([prod(box.shape) for _, box in shares]):
            self._copy_values(canvas, region, shares)
        else:
            for share in shares:
                self._copy_values(canvas, share[1], [share])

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
            self._count(route, piece, prod(moved.shape) * plan.dtype.itemsize)
        return rest

    def _copy_values(self, canvas: Canvas, region: Box, shares: Sequence[Share]) -> None:
        plan, boxes = canvas.plan, [box for _, box in shares]
        parts = self.rearranger.rearrange(canvas.slab(region, boxes))
        for (piece, box), values in zip(shares, parts, strict=True):
            values = convert(values.squeeze(piece.dropped), piece.layout.dtype)
            try:
                with self._lease(plan.array, piece, box) as array:
                    array.write(piece.local(box), values)
            except OSError as error:
                raise self._failure(piece, error) from error
            self._count(Route.VALUES, piece, values.size * plan.dtype.itemsize)

    def _lease(self, array: int, piece: Piece, box: Box) -> AbstractContextManager[Array]:
        return (self.outputs.lease_once if box == piece.box else self.outputs.lease)(array, piece)

    def _count(self, route: Route, piece: Piece, nbytes: int) -> None:
        self.routes[route] += nbytes
        self.outputs.received(piece.file, nbytes)

    def _failure(self, piece: Piece, error: OSError) -> SystemRefusal:
        return system_refusal(error, self.outputs.path(piece.file), "write")


def _filled(shares: Sequence[Share]) -> list[Share]:
    return [share for share in shares if not share[1].is_empty]
