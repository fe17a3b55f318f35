"""What is done of a job in a bucket: its journal, and holding that against the objects.

An object is whole or absent, so no value has to be compared. The journal keeps each output's
version, or the list of its chunks, by which a later run notices what was deleted or replaced.
"""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from arraysplit_cli import formats
from arraysplit_cli.engine.commit import journal as journals
from arraysplit_cli.engine.commit.bucket.old_stores import OldStores
from arraysplit_cli.engine.commit.bucket.outputs import Spool
from arraysplit_cli.engine.commit.journal import Journal, Progress, Record, units_of
from arraysplit_cli.engine.commit.output_files import Assignment
from arraysplit_cli.engine.commit.staged_files import staged_in
from arraysplit_cli.engine.commit.work import OutputWork
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Job
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.units import Units
from arraysplit_cli.storage import AnyPath, each, locate
from arraysplit_cli.storage.remote import bucket
from arraysplit_cli.storage.remote.pieces import PieceFile

_MAX_BYTES = 2**30
_CHECKPOINT_SHARE = 1 / 6
"""Checkpoints of a large store list many chunks, so they are spaced to take this much time."""


@dataclass(eq=False, repr=False)
class BucketJournal(Journal):
    """It is one object, which is written anew each time, with one record for each kind of unit."""

    evidence: dict[int, list[Any]] = field(default_factory=dict)
    """For each output, this is what each journal saw of it in the bucket."""
    kept: Ranges = field(default_factory=Ranges)
    """These outputs were published before the run began, and stay as they are."""
    check: Callable[[], None] = lambda: None

    @staticmethod
    def of_terms(path: str, terms: dict[str, Any], check: Callable[[], None]) -> "BucketJournal":
        header = vars(Journal.parse(path, [terms]))
        return BucketJournal(**header, kept=Ranges(terms.get("kept", ())), check=check)

    @property
    def terms(self) -> dict[str, Any]:
        return self.header | {"kept": self.kept.to_json()}

    def load(self, paths: Sequence[str]) -> None:
        """Take up the records of these journals of the same run."""
        for path, text in zip(paths, each(True, _read, paths), strict=True):
            if text:
                entries = journals.entries_in(text.splitlines())
                for record in Journal.parse(path, entries).records:
                    self._merge(record)
                for entry in entries:
                    for file, seen in entry.get("evidence", {}).items():
                        self.evidence.setdefault(int(file), []).extend(seen)

    def write(self) -> None:
        entries = [self.terms, *(r.to_json() for r in self.records), {"evidence": self.evidence}]
        bucket.locate(self.path).write("\n".join(map(json.dumps, entries)).encode(), self.check)

    def record(self, record: Record) -> None:
        self._merge(record)
        self.write()

    def _merge(self, record: Record) -> None:
        same = [record, *(r for r in self.records if r.key == record.key)]
        merged = Record(record.key, units_of(same), sum(r.stored_bytes for r in same))
        self.records = [*(r for r in self.records if r.key != record.key), merged]


def _read(path: str) -> bytes | bytearray | None:
    return locate(path).read(_MAX_BYTES)


class BucketWork(OutputWork):
    journal: BucketJournal

    def __init__(
        self,
        job: Job,
        units: Units,
        journal: BucketJournal,
        driver: Driver,
        spool: Spool,
        old: OldStores,
        forget_cached: Callable[[], None],
    ) -> None:
        super().__init__(job, units, journal, driver)
        self._spool, self._old, self._forget_cached = spool, old, forget_cached
        self._is_folder = formats.FORMATS[job.contents.format].is_folder
        self.checkpoints: BucketCheckpoints | None = None

    def assign_rest(self, published: Ranges, sparse: bool) -> Assignment:
        return self.assign(self.units.all, published)

    def assign(self, wanted: Ranges, published: Ranges) -> Assignment:
        units, journal, self._skipped = self.units, self.journal, published
        kept = units_of(self._records)
        files = list(units.files_of(kept) - published)
        are_whole = each(True, self._is_whole, files)
        if damaged := Ranges.of(f for f, ok in zip(files, are_whole, strict=True) if not ok):
            kept = Ranges.of(n for n in kept if not units.files_of(Ranges.of([n])) & damaged)
            self._give_up(damaged, [Record(self.key, kept)])
            journal.evidence = {f: e for f, e in journal.evidence.items() if f not in damaged}
        todo = wanted - kept - (published if units.are_files else Ranges())
        self._old.spare(units.files_of(kept) | published)
        old = None if self.driver.executor.is_remote else self._old
        opener = partial(self._spool.writing.outputs, old=old)
        assignment = Assignment("", todo, kept, Ranges(), published, True, opener=opener)
        return assignment._replace(starting=self._make_way)

    def _make_way(self, batch: range) -> None:
        """A worker deletes nothing, since another, or a twin of its batch, may have written."""
        self._old.remove_all(self.units.files_of(Ranges([(batch.start, batch.stop)])))

    def _is_whole(self, file: int) -> bool:
        if not (seen := self.journal.evidence.get(file)):
            return False
        if not self._is_folder:
            return self._evidence(file) in seen
        store = self._spool.store(file)
        return not any(loss for taken in seen for loss in self.format.losses(store, taken))

    def _evidence(self, file: int) -> Any:
        if self._is_folder:
            self._old.remove(file)
            return self.format.inventory(self._spool.store(file))
        status = bucket.locate(self.job.path(file)).head()
        return status and status.tag

    def _record(self, units: Ranges) -> None:
        files = list(self.units.files_of(units) - self._skipped)
        for file, seen in zip(files, each(True, self._evidence, files), strict=True):
            self.journal.evidence[file] = [seen] if seen is not None else []
        self.journal.record(Record(self.key, units))

    def progress(self) -> "BucketCheckpoints":
        self.checkpoints = BucketCheckpoints(self._record)
        return self.checkpoints

    def current_paths(self) -> Callable[[int], AnyPath]:
        self._old.remove_all(self.job.files)  # No task meets an empty output.
        if self.checkpoints:
            self.checkpoints.end()
        self._forget_cached()
        drafts = self.job.files - self._skipped if self._is_folder else Ranges()
        return lambda file: self._spool.store(file) if file in drafts else self.job.path(file)


class BucketCheckpoints(Progress):
    """What the bucket has confirmed is safe, so there is nothing to sync first."""

    def __init__(self, record: Callable[[Ranges], None]) -> None:
        super().__init__()
        self._record = record
        self._due = self._first_due = time.monotonic() + journals.CHECKPOINT_SECONDS

    def tick(self) -> None:
        if (began := time.monotonic()) >= self._due and self._finished:
            self.flush()
            pause = (time.monotonic() - began) / _CHECKPOINT_SHARE
            self._due = began + max(journals.CHECKPOINT_SECONDS, pause)

    def flush(self) -> None:
        if units := self._take_finished():
            self._record(units)

    def end(self) -> None:
        """Journal the last units, unless the job was so short that doing it again costs little."""
        if time.monotonic() >= self._first_due:
            self.flush()


class BucketStage(OutputWork):
    """An intermediate in a bucket. It needs no journal, as its pieces show what is there."""

    def assign_rest(self, published: Ranges, sparse: bool) -> Assignment:
        folder, none = self.job.folder, Ranges()
        if PieceFile(bucket.locate(staged_in(folder, 0))).is_complete:
            return Assignment(folder, none, self.units.all, none, none, False)
        return Assignment(folder, self.units.all, none, self.job.files, none, False)
