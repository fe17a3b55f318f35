"""Filling a job's staged files on this machine's threads, keeping what the journal vouches for."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from arraysplit_cli import formats
from arraysplit_cli.backends.base import Backend
from arraysplit_cli.engine.files import Pool
from arraysplit_cli.engine.job import Job, Lazily
from arraysplit_cli.engine.journal import Checkpoints, Journal
from arraysplit_cli.engine.memory import Budget
from arraysplit_cli.engine.observer import Observer
from arraysplit_cli.engine.staging import Staging, remove
from arraysplit_cli.engine.sweep import Sweep
from arraysplit_cli.engine.threads import Crew
from arraysplit_cli.engine.transfer import Outputs
from arraysplit_cli.errors import naming
from arraysplit_cli.formats.base import Access, Array, Store
from arraysplit_cli.plan.placement import Piece
from arraysplit_cli.plan.ranges import Ranges
from arraysplit_cli.plan.routes import Route

_FILES_A_TICK = 5000


class Tally(NamedTuple):
    routes: Counter[Route]
    device_bytes: int = 0


class StagedFiles(Outputs):
    """Files that any number of writers may share. Progress is counted in tasks."""

    access = Access.SHARED_WRITE

    def __init__(self, job: Job, path: Callable[[int], str]) -> None:
        self.job, self.staged, self.format = job, path, formats.load(job.contents.format)
        count = len(job.names)
        files, shown = job.outputs(Lazily(count, path)), Lazily(count, job.path)
        self.pool = Pool(files, self.access, shown, self._open_new)

    def _open_new(self, file: int) -> Store | None:
        return None

    def lease(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        return self.pool.lease(array, piece)

    def path(self, file: int) -> str:
        return self.job.path(file)

    def create(self, file: int, sparse: bool) -> None:
        with naming(self.path(file), "write"):
            self.format.create(self.staged(file), self.job.contents, self.job.shapes(file), sparse)


class LateFiles(StagedFiles):
    """Each is created as it is first written, which halves the system calls of a small one."""

    def __init__(self, job: Job, path: Callable[[int], str], sparse: bool) -> None:
        super().__init__(job, path)
        self._sparse, self._exists, self._next = sparse, bytearray(len(job.names)), 0

    def _open_new(self, file: int) -> Store | None:
        return None if self._exists[file] else self._create_open(file)

    def _create_open(self, file: int) -> Store:
        store = self.format.create_open(
            self.staged(file), self.job.contents, self.job.shapes(file), self._sparse
        )
        self._exists[file] = True
        return store

    @contextmanager
    def lease_once(self, array: int, piece: Piece) -> Iterator[Array]:
        """Past the pool, whose bookkeeping would take longer than a small part's bytes."""
        with self._create_open(piece.file) as store:
            yield store.array(self.job.contents.variables[array].name)

    def create_some(self, most: int) -> bool:
        """Of those that no task has reached. Whether all exist now."""
        for _ in range(most):
            if (file := self._exists.find(False, self._next)) < 0:
                break
            self.create(file, self._sparse)
            self._exists[file], self._next = True, file
        return False not in self._exists


class SoleFiles(StagedFiles):
    """Files with a sole writer. Each is finished as its last value arrives, and counts whole."""

    access = Access.SOLE_WRITE

    def __init__(
        self,
        job: Job,
        path: Callable[[int], str],
        wants: Callable[[int], bool],
        finished: Callable[[int], None],
    ) -> None:
        super().__init__(job, path)
        self._wants, self._finished = wants, finished
        self._awaited: dict[int, int] = {}
        self._lock = threading.Lock()

    def wants(self, file: int) -> bool:
        return self._wants(file)

    def create(self, file: int, sparse: bool) -> None:
        if self.wants(file):
            remove(self.staged(file))
            super().create(file, sparse)
            self._awaited[file] = self.job.file_bytes(file)
            self.received(file, 0)

    def received(self, file: int, nbytes: int) -> None:
        with self._lock:
            self._awaited[file] -= nbytes
            if self._awaited[file]:
                return
            del self._awaited[file]
        self.pool.close_file(file)
        with naming(self.path(file), "write"):
            self.format.finish(self.staged(file), self.job.contents)
        self._finished(file)


def write_staged(
    job: Job,
    staging: Staging,
    journal: Journal,
    budget: Budget,
    backend: Backend,
    sparse: bool,
    observer: Observer,
) -> Tally:
    sweep = Sweep(job.work, budget.schedules, backend)
    checkpoints = Checkpoints(journal, "files" if job.has_sole_writers else "tasks")
    # Copies, because the journal grows while the workers read these.
    tasks, files = Ranges(journal.tasks.to_json()), Ranges(journal.files.to_json())
    kept = sum(map(job.file_bytes, files)) + job.nbytes * len(tasks) // max(len(sweep.tasks), 1)
    if job.has_sole_writers:
        outputs: StagedFiles = SoleFiles(
            job, staging.staged, lambda n: n not in files, checkpoints.finished
        )
    elif formats.load(job.contents.format).creates_on_open and not tasks:
        outputs = late = LateFiles(job, staging.staged, sparse)
        # A resumed job creates nothing, so that a staged file which was lost cannot pass as new.
        checkpoints.is_ready = lambda: late.create_some(_FILES_A_TICK)
    else:
        outputs = StagedFiles(job, staging.staged)

    with (
        observer.progress("Writing", job.nbytes) as show,
        Pool(job.sources) as sources,
        outputs.pool,
    ):

        def tick() -> None:
            show(kept + sweep.routes.total())
            checkpoints.tick()

        crew = Crew(budget.workers, tick)
        if not tasks and not isinstance(outputs, LateFiles):
            crew.each(len(job.names), lambda file: outputs.create(file, sparse))
        finished = (lambda task: None) if job.has_sole_writers else checkpoints.finished
        sweep.run(crew, sources, outputs, staging.work, tasks, finished)
        if isinstance(outputs, LateFiles):
            outputs.create_some(len(job.names))
    return Tally(sweep.routes, sweep.device_bytes)
