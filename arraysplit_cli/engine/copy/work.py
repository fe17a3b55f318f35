"""Running a batch of units on the threads of this process. Every pass over values comes here."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from typing import Any, NamedTuple

from arraysplit_cli.backends import Backend
from arraysplit_cli.engine.copy import Outputs
from arraysplit_cli.engine.copy.absent import AbsentTasks
from arraysplit_cli.engine.copy.canvas import Canvas
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.engine.copy.transfer import Transfer
from arraysplit_cli.engine.executors.threads import Threads
from arraysplit_cli.engine.job import FileSet
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.routes import Route
from arraysplit_cli.plan.units import Units


class Result(NamedTuple):
    routes: Counter[Route]
    """So many bytes took each route."""
    device_bytes: int
    findings: Any
    unreadable: dict[int, str]
    """In a tolerant pass, this says why each of these sources could not be read."""


class Work(NamedTuple):
    """One pass over some values. It is pickled for the workers of a cluster."""

    units: Units
    sources: FileSet
    make_outputs: Callable[[], Outputs]
    load_backend: Callable[[], Backend]
    scratch: str | None = None
    """The statistics of a large pad, and scattered rows of variable length, are kept here."""
    tolerant: bool = False
    """Whether a source that cannot be read is only noted, so that the others are still seen."""

    def __call__(
        self,
        batch: Ranges,
        thread_count: int,
        show: Callable[[int], None],
        finished: Callable[[range], None],
    ) -> Result:
        """`show` is told how many bytes are done, and `finished` which units."""
        are_files, backend = self.units.are_files, self.load_backend()
        tasks = self.units.tasks_around(batch) if are_files else self.units
        transfers: list[Transfer] = []
        unreadable: dict[int, str] = {}
        turn = threading.Lock()

        def routes() -> Counter[Route]:
            return sum((transfer.routes for transfer in list(transfers)), absent.routes)

        def make_worker() -> Callable[[int], None]:
            transfers.append(transfer := Transfer(outputs, backend.rearranger(), threads.check))

            def run_task(task: int) -> None:
                index, number = tasks.find(task)
                with turn if tasks.plans[index].is_serial else nullcontext():
                    transfer.run(canvases[index], tasks.schedules[index], number)
                if not are_files:
                    finished(range(task, task + 1))

            return run_task

        with (
            OpenFiles(self.sources, unreadable=unreadable if self.tolerant else None) as sources,
            self.make_outputs() as outputs,
            ExitStack() as stack,
        ):
            todo = len(tasks.all if are_files else batch)
            canvases = [
                stack.enter_context(closing(Canvas(plan, sources, self.scratch, own.slab, todo)))
                for plan, own in zip(tasks.plans, tasks.schedules, strict=True)
            ]
            absent = AbsentTasks(self.units, batch, sources, outputs)
            for run in absent.tasks.runs():
                finished(run)
            threads = Threads(thread_count, lambda: show(outputs.progress(routes().total())))
            outputs.begin(batch, threads, finished)
            threads.run(
                tasks.all if are_files else batch - absent.tasks, make_worker, outputs.in_order
            )
        device_bytes = sum(transfer.rearranger.device_bytes for transfer in transfers)
        return Result(routes(), device_bytes, outputs.findings, unreadable)
