"""The executor that uses this process's threads. The main thread stays free for signals."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from itertools import islice

from arraysplit_cli import room
from arraysplit_cli.backends import Backend
from arraysplit_cli.engine.executors import BatchFunction, Capacity, T
from arraysplit_cli.limits import resident_memory, usable_cores
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.units import Workload

_TICK_SECONDS = 0.1

Step = Callable[[int], None]


class _Stopped(Exception):
    pass


class ThisProcess:
    """It does all units as one batch."""

    is_remote = False

    def __init__(self) -> None:
        self.used: set[str] = set()
        self._resident = 0

    def capacity(self, backend: Backend) -> Capacity:
        threads = max(usable_cores(), backend.workers)
        # Memory is measured once, as a later pass reuses what the allocator kept of an earlier one.
        self._resident = self._resident or room.current().resident or resident_memory()
        return Capacity(self._resident, backend.copies, backend.room, threads, is_remote=False)

    def map(
        self,
        work: BatchFunction[T],
        workload: Workload,
        wanted: Ranges,
        threads: int,
        show: Callable[[int], None],
        finished: Callable[[range], None],
        paths: Sequence[str],
        starting: Callable[[range], None],
    ) -> Iterator[T]:
        if wanted:
            yield work(wanted, threads, show, finished)


class Threads:
    def __init__(self, workers: int, tick: Callable[[], None] = lambda: None) -> None:
        self.workers, self.tick = workers, tick
        self._stopping = False

    def check(self) -> None:
        """Raise if another thread has failed. A long step calls this now and then."""
        if self._stopping:
            raise _Stopped

    def each(self, numbers: Ranges, step: Step) -> None:
        self.run(numbers, lambda: step)

    def run(self, numbers: Ranges, make_worker: Callable[[], Step], in_order: bool = False) -> None:
        """Each thread has its own stretch of `numbers`, so that threads seldom write to one file,
        which the kernel would serialise. When that is done it helps with the others. To begin
        the steps `in_order`, all threads share one stretch."""
        workers = min(self.workers, len(numbers))
        count = 1 if in_order else workers
        bounds = [len(numbers) * i // max(count, 1) for i in range(count + 1)]
        lanes = [islice(numbers, bounds[i], bounds[i + 1]) for i in range(count)]
        errors: list[BaseException] = []
        lock = threading.Lock()

        def take(lane: int) -> int | None:
            with lock:
                return next(lanes[lane % count], None)

        def serve(first: int) -> None:
            try:
                step = make_worker()
                for lane in range(first, first + count):
                    while (number := take(lane)) is not None:
                        self.check()
                        step(number)
            except BaseException as error:
                errors.append(error)
                self._stopping = True

        # They are daemons, so that an interrupted process need not wait for a slow chunk.
        threads = [
            threading.Thread(target=copy_context().run, args=(serve, i), daemon=True)
            for i in range(workers)
        ]
        try:
            self.tick()
            for thread in threads:
                thread.start()
            for thread in threads:
                while thread.is_alive():
                    thread.join(_TICK_SECONDS)
                    self.tick()
        except BaseException as error:
            self._stopping = True
            if isinstance(error, Exception):
                for thread in filter(threading.Thread.is_alive, threads):
                    thread.join()
            raise
        if errors:
            raise errors[0]
