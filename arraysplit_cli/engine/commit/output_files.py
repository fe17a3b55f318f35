"""The outputs of a job while they are written: who creates each file, and who finishes it."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NamedTuple

from arraysplit_cli import formats
from arraysplit_cli.engine.commit.staged_files import install, new_attempt, staged_in
from arraysplit_cli.engine.commit.sync import sync_entry, sync_file_system
from arraysplit_cli.engine.copy import Outputs
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.engine.executors.threads import Threads
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import naming
from arraysplit_cli.formats.base import Access, NewFile, Store
from arraysplit_cli.model.box import Shape, without
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.model.tiling import Piece
from arraysplit_cli.plan.units import Units
from arraysplit_cli.storage import is_url, locate


class Assignment(NamedTuple):
    """What one process has to write."""

    folder: str
    """The staged files lie in this folder."""
    todo: Ranges
    kept: Ranges
    """These units belong to the process too, but an earlier run finished them."""
    new: Ranges
    """These files have to be created."""
    skipped: Ranges
    """These files are left alone, even by the tasks that meet them."""
    sparse: bool
    has_rivals: bool = False
    """Whether other processes may be creating the same files."""
    opener: "Callable[[Job, Assignment], Outputs] | None" = None
    """Outputs that are not staged in a folder are opened by this."""
    starting: Callable[[range], None] | None = None
    """The client of a cluster calls this before it first gives these units to a worker."""


def prepare_outputs(
    job: Job, units: Units, assignment: Assignment, threads: int, remote: bool
) -> Callable[[], Outputs]:
    """Create the files that must exist before any task, and return what opens them for a batch."""
    if assignment.opener:
        return partial(assignment.opener, job, assignment)
    is_alone = not (remote or assignment.has_rivals)
    # Several processes would each reserve the space of a whole file.
    assignment = assignment._replace(sparse=assignment.sparse or not is_alone)
    if units.are_files:
        return partial(SoleWriterFiles, job, assignment, remote)
    if is_alone and assignment.todo and formats.load(job.contents.format).creates_on_open:
        return partial(LateFiles, job, assignment)
    files = SharedFiles(job, assignment)
    create = files.create
    if assignment.has_rivals:
        drafts = SharedFiles(job, assignment._replace(folder=new_attempt(assignment.folder)))
        create = partial(_create_first, files, drafts)
    Threads(threads).each(assignment.new, create)
    return partial(SharedFiles, job, assignment, remote and not is_url(assignment.folder))


def _create_first(files: "SharedFiles", drafts: "SharedFiles", file: int) -> None:
    """Create a file unless a rival does so first."""
    if not os.path.exists(files.staged(file)):
        drafts.create(file)
        with naming(files.path(file), "write"):
            install(drafts.staged(file), files.staged(file))


class SharedFiles(Outputs):
    """Files that any number of processes may write at once, each in boxes of its own."""

    access = Access.SHARED_WRITE

    def __init__(self, job: Job, assignment: Assignment, syncs: bool = False) -> None:
        """A remote batch `syncs` at its end, since the client's sync does not reach its machine."""
        self.job, self.assignment = job, assignment
        self.synced_folder = assignment.folder if syncs else None
        self.format = formats.load(job.contents.format)
        self.staged = partial(staged_in, assignment.folder)
        shown = job.outputs(job.path).paths
        self.open_files = OpenFiles(job.outputs(self.staged), self.access, shown, self._open)

    def _open(self, file: int) -> Store:
        return self.format.open_output(self._new(file), self.access)

    def _new(self, file: int) -> NewFile:
        return self.job.new_file(file, self.staged(file))

    def lease(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        return self.open_files.lease(array, piece)

    def path(self, file: int) -> str:
        return self.job.path(file)

    def wants(self, file: int) -> bool:
        return file not in self.assignment.skipped

    def create(self, file: int) -> None:
        with naming(self.path(file), "write"):
            self.format.create(self._new(file), self.assignment.sparse)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.open_files.__exit__(kind, error, traceback)
        if self.synced_folder and not error:
            with naming(self.job.folder, "write to"):
                sync_file_system(self.synced_folder)


class LateFiles(SharedFiles):
    """Each file is created as it is first written, which halves the system calls of a small one."""

    def __init__(self, job: Job, assignment: Assignment) -> None:
        super().__init__(job, assignment)
        self._created = bytearray(len(job.names))

    def _open(self, file: int) -> Store:
        is_new = not self._created[file] and file in self.assignment.new
        return self._create_open(file, self.job.shapes(file)) if is_new else super()._open(file)

    def _create_open(self, file: int, shapes: list[Shape]) -> Store:
        new = NewFile(locate(self.staged(file)), self.job.contents_of(file), shapes)
        store = self.format.create_open(new, self.assignment.sparse)
        self._created[file] = True
        return store

    @contextmanager
    def lease_once(self, array: int, piece: Piece) -> Iterator[Array]:
        # Keeping the file among the open ones would take longer than writing a small part.
        shape = without(piece.box.shape, piece.dropped)
        with self._create_open(piece.file, [shape]) as store:
            yield store.array_as(self.job.contents.variables[array].name, shape, piece.layout)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        for file in () if error else self.assignment.new:
            if not self._created[file]:  # No task meets an empty file.
                self.create(file)


class SoleWriterFiles(SharedFiles):
    """Files that one process must write whole.

    They are made in a folder of the batch's own, and each is handed in as its last value arrives.
    So two processes that were given the same file never write into each other's.
    """

    access = Access.SOLE_WRITE

    def __init__(self, job: Job, assignment: Assignment, syncs: bool) -> None:
        with naming(job.folder, "write to"):
            attempt = new_attempt(assignment.folder)
        super().__init__(job, assignment._replace(folder=attempt))
        self.synced_folder = assignment.folder if syncs else None
        self._handed_in = partial(staged_in, assignment.folder)
        self._awaited: dict[int, int] = {}
        self._is_packed, self._packed_bytes = self.format.compresses_at_finish(job.contents), 0
        self._lock = threading.Lock()

    def begin(self, files: Ranges, threads: Threads, finished: Callable[[range], None]) -> None:
        self._finished = finished
        self._awaited = {file: self.job.file_bytes(file) for file in files}
        threads.each(files, self.create)

    def wants(self, file: int) -> bool:
        return file in self._awaited

    def create(self, file: int) -> None:
        super().create(file)
        self.received(file, 0)

    def received(self, file: int, nbytes: int) -> None:
        with self._lock:
            self._awaited[file] -= nbytes
            if self._awaited[file]:
                return
            del self._awaited[file]
        self.open_files.close_file(file)
        with naming(self.path(file), "write"):
            self.format.finish(self._new(file), self._count_packed)
            self._hand_in(file)

    def _count_packed(self, nbytes: int) -> None:
        with self._lock:
            self._packed_bytes += nbytes

    def progress(self, written: int) -> int:
        return self._packed_bytes if self._is_packed else written

    def _hand_in(self, file: int) -> None:
        # A twin may have journalled the file already, so only a synced one may replace it.
        if os.path.exists(self._handed_in(file)):
            sync_entry(self.staged(file))
        os.replace(self.staged(file), self._handed_in(file))
        self._finished(range(file, file + 1))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        assert error or not self._awaited, "the tasks left an output unfinished"
