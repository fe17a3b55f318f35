"""Running the tasks of some plans on this machine's threads."""

import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack, closing, nullcontext
from itertools import accumulate
from typing import NamedTuple

from arraysplit_cli.backends.base import Backend
from arraysplit_cli.engine.canvas import Canvas
from arraysplit_cli.engine.files import Arrays, Outputs
from arraysplit_cli.engine.threads import Crew, Work
from arraysplit_cli.engine.transfer import Transfer
from arraysplit_cli.plan.plan import Plan
from arraysplit_cli.plan.routes import Route
from arraysplit_cli.plan.schedule import Schedule


class Tally(NamedTuple):
    routes: Counter[Route]
    device_bytes: int = 0


class Sweep:
    """Tasks are numbered through all plans, one plan after another."""

    def __init__(
        self, plans: Sequence[Plan], schedules: Sequence[Schedule], backend: Backend
    ) -> None:
        self.plans, self.schedules, self.backend = plans, schedules, backend
        self._firsts = [0, *accumulate(schedule.count for schedule in schedules)]
        self._workers: list[Transfer] = []

    @property
    def tasks(self) -> range:
        return range(self._firsts[-1])

    @property
    def routes(self) -> Counter[Route]:
        """The bytes that have taken each route so far."""
        return sum((worker.routes for worker in list(self._workers)), Counter())

    @property
    def tally(self) -> Tally:
        return Tally(self.routes, sum(worker.rearranger.device_bytes for worker in self._workers))

    def run(
        self,
        crew: Crew,
        sources: Arrays,
        outputs: Outputs,
        scratch: str | None = None,
        skipped: Container[int] = (),
        finished: Callable[[int], None] = lambda task: None,
        only: range | None = None,
    ) -> None:
        turn = threading.Lock()

        def make_worker() -> Work:
            transfer = Transfer(outputs, self.backend.rearranger(), crew.check)
            self._workers.append(transfer)

            def work(task: int) -> None:
                if task not in skipped:
                    index = bisect_right(self._firsts, task) - 1
                    number = task - self._firsts[index]
                    with turn if self.plans[index].is_serial else nullcontext():
                        transfer.run(canvases[index], self.schedules[index], number)
                    finished(task)

            return work

        with ExitStack() as stack:
            canvases = [
                stack.enter_context(closing(Canvas(p, sources, scratch))) for p in self.plans
            ]
            crew.run(self.tasks if only is None else only, make_worker)
