"""Journalling finished work, once it is known to be on the disk."""

import errno
import os
import threading
import time
from collections.abc import Callable

from arraysplit_cli.engine.flush import BackgroundSync
from arraysplit_cli.engine.job import Job
from arraysplit_cli.engine.journal import Journal
from arraysplit_cli.model.ranges import Ranges

CHECKPOINT_SECONDS = 3.0


class Checkpoints:
    """Every few seconds, syncs the data and then journals what had finished before the sync."""

    def __init__(self, journal: Journal, job: Job) -> None:
        self.journal = journal
        self.key = "files" if job.has_sole_writers else "tasks"
        self.kept = Ranges((journal.files if job.has_sole_writers else journal.tasks).to_json())
        """What earlier runs finished: a copy, as the journal grows while the workers read this."""
        self.is_ready: Callable[[], bool] = lambda: True
        """Asked when a checkpoint is due. It may do a little of what must come first."""
        self._lock = threading.Lock()
        self._finished, self._syncing = Ranges(), Ranges()
        self._sync: BackgroundSync | None = None
        self._last = time.monotonic()

    def finished(self, number: int, count: int = 1) -> None:
        with self._lock:
            self._finished.add(number, number + count)

    def tick(self) -> None:
        if self._sync and (synced := self._sync.outcome()) is not None:
            if not synced:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            self.journal.record(**{self.key: self._syncing.to_json()})
            self._sync, self._last = None, time.monotonic()
        is_due = time.monotonic() - self._last >= CHECKPOINT_SECONDS
        if is_due and not self._sync and self._finished and self.is_ready():
            with self._lock:
                self._syncing, self._finished = self._finished, Ranges()
            self._sync = BackgroundSync(self.journal.path)
