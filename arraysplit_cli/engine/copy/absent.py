"""Finding the tasks that have nothing to do, so that a sparse array costs what it stores."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

from arraysplit_cli.engine.copy import Outputs
from arraysplit_cli.engine.copy.checksums import canonical
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.model.tiling import Piece
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.routes import Route, divide
from arraysplit_cli.plan.units import Units

_LEAST_RUN = 16
"""Until a gap is found, no shorter run is looked at, so an array without gaps pays little."""


class AbsentTasks:
    """The tasks whose sources store no chunk, and whose outputs read the same without any."""

    def __init__(self, units: Units, batch: Ranges, sources: OpenFiles, outputs: Outputs) -> None:
        self._units, self._sources, self._outputs = units, sources, outputs
        self.tasks = Ranges()
        self.routes: Counter[Route] = Counter()
        """So many of their bytes would have taken each route."""
        if not units.are_files:  # A sole writer finishes a file as its last value arrives.
            for run in (batch & Ranges(self._chunked_plans())).runs():
                self._search(run)

    def _chunked_plans(self) -> Iterator[tuple[int, int]]:
        ends = accumulate(schedule.count for schedule in self._units.schedules)
        for plan, schedule, end in zip(self._units.plans, self._units.schedules, ends, strict=True):
            is_chunked = plan.sources.layouts[0].chunk and plan.outputs.layouts[0].chunk
            if is_chunked and plan.source.is_plain and not plan.dtype.hasobject:
                yield end - schedule.count, end

    def _search(self, run: range) -> None:
        if len(run) < _LEAST_RUN and not self.routes:
            return
        if (routes := self._routes_if_absent(run)) is not None:
            self.tasks.add(run.start, run.stop)
            self.routes += routes
        elif half := len(run) // 2:
            self._search(run[:half])
            self._search(run[half:])

    def _routes_if_absent(self, run: range) -> Counter[Route] | None:
        routes: Counter[Route] = Counter()
        for plan, piece, box in self._units.regions(Ranges.of(run)):
            if self._outputs.wants(piece.file):
                if not self._is_absent(plan, piece, box):
                    return None
                moves, rest = divide(plan, piece, box) if plan.direct else ([], [box])
                for move in moves:
                    routes[move.route] += move.box.size * plan.itemsize
                for part in rest:
                    routes[Route.VALUES] += part.size * plan.itemsize
        return routes

    def _is_absent(self, plan: Plan, piece: Piece, box: Box) -> bool:
        if box.meet(Box.of(plan.shape)) != box:
            return False
        blanks = set()
        with suppress(OSError, Refusal):  # The task itself will say what is wrong.
            for source in plan.sources.owning(box):
                with self._sources.lease(plan.source.number, source) as array:
                    if not array.is_absent(source.local(source.core.meet(box))):
                        return False
                    blanks.add(_blank(array))
            with self._outputs.lease_stored(plan.array, piece) as array:
                return array.is_absent(piece.local(box)) and blanks == {_blank(array)}
        return False


def _blank(array: Array) -> tuple[object, ...]:
    return array.blank.dtype, bytes(canonical(array.blank)), array.elide
