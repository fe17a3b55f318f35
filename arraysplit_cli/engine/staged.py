"""The outputs of a job while they are written: who creates each file, and who finishes it."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from arraysplit_cli import formats
from arraysplit_cli.engine.files import Lazily, Outputs
from arraysplit_cli.engine.job import Job
from arraysplit_cli.engine.paths import install, remove
from arraysplit_cli.engine.pool import Pool
from arraysplit_cli.engine.staging import staged_in
from arraysplit_cli.errors import naming
from arraysplit_cli.formats.base import Access, Array, Store
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.placement import Piece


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


class FilesOnDemand(StagedFiles):
    """Shared files that nobody has created beforehand. The first process to need one does."""

    def __init__(self, job: Job, path: Callable[[int], str], attempt: str) -> None:
        super().__init__(job, path)
        self._drafts = StagedFiles(job, partial(staged_in, attempt))
        self._known, self._lock = Ranges(), threading.Lock()

    def lease(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        self.ensure(piece.file)
        return super().lease(array, piece)

    def ensure(self, file: int) -> None:
        with self._lock:
            if file not in self._known and not os.path.exists(self.staged(file)):
                # Sparse, as every rival would reserve the whole file's space.
                self._drafts.create(file, sparse=True)
                with naming(self.path(file), "write"):
                    install(self._drafts.staged(file), self.staged(file))
            self._known.add(file, file + 1)
