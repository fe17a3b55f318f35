"""The outputs of a job while they are written to a bucket, under their final names."""

import glob
import os
import shutil
import tempfile
import threading
from concurrent.futures import Future
from dataclasses import replace
from math import prod
from typing import NamedTuple

from arraysplit_cli import formats
from arraysplit_cli.engine.commit.bucket.lease import Fence
from arraysplit_cli.engine.commit.bucket.old_stores import OldStores
from arraysplit_cli.engine.commit.output_files import Assignment, SharedFiles, SoleWriterFiles
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.copy import Outputs
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import naming
from arraysplit_cli.formats.base import Store
from arraysplit_cli.storage import locate
from arraysplit_cli.storage.overlap import MOST_IN_FLIGHT, pool
from arraysplit_cli.storage.remote import bucket
from arraysplit_cli.storage.remote.draft import Draft
from arraysplit_cli.storage.remote.upload import Upload, UploadMemory, memory_for

_SPOOL = ".arraysplit.spool-"
_ABORT_SECONDS = 2


def upload_memory(job: Job, cap: int | None) -> tuple[int, int]:
    """Return the memory that the job's uploads may take, and the size of the largest."""
    if not formats.FORMATS[job.contents.format].is_folder:
        largest = max(map(job.file_bytes, job.files))
        return memory_for(largest, job.nbytes, cap), largest
    shards = (
        prod(layout.shard) * plan.itemsize
        for plan in job.work
        for layout in plan.outputs.distinct_layouts
        if layout.shard
    )
    largest = max(shards, default=0)
    return memory_for(largest, job.nbytes if largest else 0, cap), largest


class Writing(NamedTuple):
    """What a process needs to write for a run. It is pickled for the workers of a cluster."""

    run: str
    fence: Fence
    temp_dir: str | None
    memory: tuple[int, int]
    sources: SourceState | None
    """No manifest follows a lone output, so these are checked before that appears."""

    def outputs(self, job: Job, assignment: Assignment, old: OldStores | None = None) -> Outputs:
        if formats.FORMATS[job.contents.format].is_folder:
            return _Stores(job, assignment, Spool(job, self), old)
        return _Objects(job, assignment, Spool(job, self))

    def check(self) -> None:
        if self.sources:
            self.sources.check_unchanged()
        self.fence()


def remove_spools(run: str, temp_dir: str | None) -> None:
    """Remove what killed processes of a run have left on this machine."""
    pattern = os.path.join(glob.escape(temp_dir or tempfile.gettempdir()), f"{_SPOOL}{run}-*")
    for folder in glob.glob(pattern):
        shutil.rmtree(folder, ignore_errors=True)


class Spool:
    """A local folder in which one process keeps what it cannot send yet."""

    def __init__(self, job: Job, writing: Writing) -> None:
        self.job, self.writing, self.memory = job, writing, UploadMemory(*writing.memory)
        self.parent = writing.temp_dir or tempfile.gettempdir()
        with naming(self.parent, "write to"):
            os.makedirs(self.parent, exist_ok=True)
            self.folder = tempfile.mkdtemp(prefix=f"{_SPOOL}{writing.run}-", dir=self.parent)

    def draft(self, name: str, local: str) -> Draft:
        target = bucket.locate(self.job.folder) / name
        return Draft(target, locate(self.folder) / local, self.memory, self.writing.fence)

    def store(self, file: int) -> Draft:
        """Return an output that is a folder. Each process makes its own copy of the metadata."""
        job = self.job
        if not (draft := self.draft(job.names[file], f"store-{file}")).spool.kind():
            with naming(self.parent, "write to"):
                formats.load(job.contents.format).create(job.new_file(file, draft), sparse=True)
        return draft

    def shown(self, file: int) -> str:
        return f"{self.job.path(file)}, by way of {self.parent} (see --temp-dir)"

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class _Stores(SharedFiles):
    """The chunks of these stores go straight to the bucket. The publisher sends the metadata."""

    def __init__(
        self, job: Job, assignment: Assignment, spool: Spool, old: OldStores | None
    ) -> None:
        super().__init__(job, assignment)
        self._spool, self._old = spool, old

    def path(self, file: int) -> str:
        return self._spool.shown(file)

    def _open(self, file: int) -> Store:
        if self._old:
            self._old.remove(file)
        new = self.job.new_file(file, self._spool.store(file))
        return self.format.open_output(new, self.access)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        self._spool.remove()


class _Objects(SoleWriterFiles):
    """Each is one object, which is sent while it is written if its format only ever adds bytes."""

    in_order = True

    def __init__(self, job: Job, assignment: Assignment, spool: Spool) -> None:
        self._spool = spool
        super().__init__(job, assignment._replace(folder=spool.folder, sparse=True), False)
        self._uploads: dict[int, Upload] = {}
        self._sending: set[Future[None]] = set()
        self._free_senders = threading.Semaphore(MOST_IN_FLIGHT // 2)
        self._errors: list[BaseException] = []

    def path(self, file: int) -> str:
        return self._spool.shown(file)

    def create(self, file: int) -> None:
        if not (self.format.creates_on_open and self._awaited[file]):
            super().create(file)

    def _open(self, file: int) -> Store:
        if not self.format.creates_on_open:
            return super()._open(file)
        draft = self._draft(file)
        upload = self._uploads.setdefault(file, Upload(draft.target, draft.spool, draft.memory))
        new = self.job.new_file(file, replace(draft, upload=upload))
        return self.format.create_open(new, sparse=False)

    def _draft(self, file: int) -> Draft:
        local = os.path.relpath(self.staged(file), self._spool.folder)
        return self._spool.draft(self.job.names[file], local)

    def _hand_in(self, file: int) -> None:
        """The rest is sent on another thread, so that this one can go on to the next file."""
        if self._errors:
            raise self._errors[0]
        upload = self._uploads.pop(file, None) or self._draft(file).spooled()
        self._free_senders.acquire()
        upload.reserve()
        self._sending.add(future := pool().submit(self._send, file, upload))
        future.add_done_callback(self._sending.discard)

    def _send(self, file: int, upload: Upload) -> None:
        try:
            with naming(self.path(file), "write"):
                upload.finish(self._spool.writing.check)
            self._finished(range(file, file + 1))
        except BaseException as error:
            self._errors.append(error)
        finally:
            self._free_senders.release()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        is_interrupted = error is not None and not isinstance(error, Exception)
        (ending := threading.Thread(target=self._end_uploads, daemon=True)).start()
        try:
            ending.join(_ABORT_SECONDS if is_interrupted else None)
        finally:
            self._spool.remove()
        if self._errors and not error:
            raise self._errors[0]

    def _end_uploads(self) -> None:
        for upload in list(self._uploads.values()):
            upload.abort()
        for future in list(self._sending):
            future.result()
