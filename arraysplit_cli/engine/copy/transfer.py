"""One task: it fills the outputs' parts of a slab, by the fastest route that is exact."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import groupby, islice
from math import prod
from operator import attrgetter
from typing import NamedTuple

from arraysplit_cli.backends import Rearranger
from arraysplit_cli.engine.copy import Outputs
from arraysplit_cli.engine.copy.canvas import Canvas
from arraysplit_cli.errors import SystemRefusal, system_refusal
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.elements import convert
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.model.tiling import Piece
from arraysplit_cli.plan.routes import Route, divide
from arraysplit_cli.plan.schedule import Schedule
from arraysplit_cli.plan.slabs import MAX_OBJECTS

Target = tuple[Piece, Box]
"""A target is a box of an output that is to be filled."""


class _Move(NamedTuple):
    """A direct move. Its boxes count as their stored arrays do."""

    route: Route
    source: Piece
    origin: Box
    output: Piece
    place: Box
    is_whole: bool
    nbytes: int


class _Steps(NamedTuple):
    """What fills some targets. It is found from the plan's form alone."""

    moves: Sequence[_Move]
    rest: Sequence[Target]
    """These go through the backend."""


_GOLDEN_RATIO = 1.618033988749895
"""Its multiples spread evenly, whatever the step between them."""
_MOST_PREPARED = 64


class Transfer:
    """Each thread has one. Tasks are idempotent, and may run in any order."""

    def __init__(self, outputs: Outputs, rearranger: Rearranger, check: Callable[[], None]) -> None:
        """`check` raises if the work is to stop."""
        self.outputs, self.rearranger, self.check = outputs, rearranger, check
        self.routes = Counter(dict.fromkeys(Route, 0))
        self._prepared: dict[Schedule, _Steps] = {}
        """Small plans of one form share a schedule of one task, and so its steps too."""

    def run(self, canvas: Canvas, schedule: Schedule, number: int) -> None:
        if steps := self._prepared.get(schedule):
            self._take(canvas, steps)
            return
        plan, count = canvas.plan, 0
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
                self._take(canvas, steps := _steps(canvas, targets))
            count += len(batch)
        is_kept = schedule.count == 1 and len(self._prepared) < _MOST_PREPARED
        if steps and is_kept and count + len(steps.moves) <= _MOST_PREPARED:
            self._prepared[schedule] = steps

    def _fill_shards(self, canvas: Canvas, schedule: Schedule, targets: Sequence[Target]) -> None:
        with ExitStack() as held:  # A shard grows over several slabs, so its array must stay open.
            for piece, _ in targets:
                held.enter_context(self.outputs.lease(canvas.plan.array, piece))
            for slab in schedule.slabs(Box.around(box for _, box in targets)):
                parts = [
                    (p, p.blocks_starting_in(slab, p.layout.chunk).meet(box)) for p, box in targets
                ]
                self._take(canvas, _steps(canvas, _filled(parts)))

    def _take(self, canvas: Canvas, steps: _Steps) -> None:
        self.check()
        wants = self.outputs.wants  # An output may have been finished since the steps were found.
        moves = (move for move in steps.moves if wants(move.output.file))
        for source, own in groupby(moves, attrgetter("source")):
            with canvas.sources.lease(canvas.plan.source.number, source) as stored:
                for move in own:
                    self._move(canvas.plan.array, stored, move)
        targets = [target for target in steps.rest if wants(target[0].file)]
        if not targets:
            return
        # What was moved may leave far less than the box around the rest.
        region = Box.around(box for _, box in targets)
        if region.size <= 2 * sum([prod(box.shape) for _, box in targets]):
            self._copy_values(canvas, region, targets)
        else:
            for target in targets:
                self._copy_values(canvas, target[1], [target])

    def _move(self, number: int, stored: Array, move: _Move) -> None:
        output = move.output
        try:
            with self._lease(number, output, move.is_whole) as array:
                array.move(move.place, stored, move.origin)
        except OSError as error:
            raise self._failure(output, error) from error
        self.routes[move.route] += move.nbytes
        self.outputs.received(output.file, move.nbytes)

    def _copy_values(self, canvas: Canvas, region: Box, targets: Sequence[Target]) -> None:
        plan, boxes = canvas.plan, [box for _, box in targets]
        itemsize = plan.itemsize

        def count(elements: int) -> None:
            self.routes[Route.VALUES] += elements * itemsize

        parts = self.rearranger.rearrange(canvas.slab(region, boxes))
        for (piece, box), values in zip(targets, parts, strict=True):
            values = convert(values.squeeze(piece.dropped), piece.layout.dtype)
            try:
                with self._lease(plan.array, piece, box == piece.box) as array:
                    array.write_counting(piece.local(box), values, count)
            except OSError as error:
                raise self._failure(piece, error) from error
            self.outputs.received(piece.file, values.size * itemsize)

    def _lease(self, array: int, piece: Piece, is_whole: bool) -> AbstractContextManager[Array]:
        return (self.outputs.lease_once if is_whole else self.outputs.lease)(array, piece)

    def _failure(self, piece: Piece, error: OSError) -> SystemRefusal:
        return system_refusal(error, self.outputs.path(piece.file), "write")


def _steps(canvas: Canvas, targets: Sequence[Target]) -> _Steps:
    if not canvas.has_moves:
        return _Steps((), targets)
    plan, moves, rest = canvas.plan, [], []
    for piece, target in targets:
        direct, left = divide(plan, piece, target)
        for route, source, box in direct:
            origin, place, nbytes = source.local(box), piece.local(box), box.size * plan.itemsize
            moves.append(_Move(route, source, origin, piece, place, box == piece.box, nbytes))
        rest += [(piece, box) for box in left]
    return _Steps(moves, rest)


def _filled(targets: Sequence[Target]) -> list[Target]:
    return [target for target in targets if not target[1].is_empty]
