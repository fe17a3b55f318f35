"""Numbered jobs on threads, while the main thread stays free for signals and progress."""

import os
import threading
from collections.abc import Callable

_TICK_SECONDS = 0.1

Work = Callable[[int], None]


class _Stopped(Exception):
    pass


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Crew:
    def __init__(self, workers: int, tick: Callable[[], None] = lambda: None) -> None:
        self.workers, self.tick = workers, tick
        self._stopping = False

    def check(self) -> None:
        """For long tasks to call: raises once another has failed."""
        if self._stopping:
            raise _Stopped

    def each(self, count: int, work: Work) -> None:
        self.run(range(count), lambda: work)

    def run(self, numbers: range, make_worker: Callable[[], Work]) -> None:
        """Each thread has its own stretch of `numbers`, so that threads seldom write to one file,
        which the kernel would serialise. When that is done it helps with the others."""
        count = min(self.workers, len(numbers))
        bounds = [len(numbers) * i // max(count, 1) for i in range(count + 1)]
        lanes = [iter(numbers[bounds[i] : bounds[i + 1]]) for i in range(count)]
        errors: list[BaseException] = []
        lock = threading.Lock()

        def take(lane: int) -> int | None:
            with lock:
                return next(lanes[lane % count], None)

        def serve(first: int) -> None:
            try:
                work = make_worker()
                for lane in range(first, first + count):
                    while (number := take(lane)) is not None:
                        self.check()
                        work(number)
            except BaseException as error:
                errors.append(error)
                self._stopping = True

        # Daemons: an interrupted process ends without waiting for a slow chunk.
        threads = [threading.Thread(target=serve, args=(i,), daemon=True) for i in range(count)]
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
