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
from arraysplit_cli.engine.commit.staging import staged_in
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import list_text
from arraysplit_cli.model.contents import Warn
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


class BucketWork:
    """The unpublished outputs of a job in a bucket. It is an `OutputWork`."""

    def __init__(
        self,
        job: Job,
        units: Units,
        spool: Spool,
        warn: Warn,
        forget_cached: Callable[[], None],
        old: OldStores,
        is_alone: bool,
    ) -> None:
        """If it `is_alone`, only this process writes."""
        self._forget_cached, self._old, self._is_alone = forget_cached, old, is_alone
        self.job, self.units, self._spool, self._warn = job, units, spool, warn
        self.format = formats.load(job.contents.format)
        self.key = "files" if units.are_files else "tasks"
        self._is_folder = formats.FORMATS[job.contents.format].is_folder
        self._skipped = Ranges()
        self.checkpoints: BucketCheckpoints | None = None

    def assign_rest(self, journal: Journal, published: Ranges, sparse: bool) -> Assignment:
        return self.assign(self.units.all, journal, published)

    def assign(self, wanted: Ranges, journal: Journal, published: Ranges) -> Assignment:
        assert isinstance(journal, BucketJournal)
        units, self._skipped = self.units, published
        kept = units_of(record for record in journal.records if record.key == self.key)
        files = list(units.files_of(kept) - published)
        are_whole = each(True, partial(self._is_whole, journal), files)
        if damaged := Ranges.of(f for f, ok in zip(files, are_whole, strict=True) if not ok):
            names = list_text([self.job.names[file] for file in damaged], 4)
            self._warn(f"the work on {names} was lost or damaged, so it is done again.")
            kept = Ranges.of(n for n in kept if not units.files_of(Ranges.of([n])) & damaged)
            others = [record for record in journal.records if record.key != self.key]
            journal.records = [*others, Record(self.key, kept)]
            journal.evidence = {f: e for f, e in journal.evidence.items() if f not in damaged}
        todo = wanted - kept - (published if units.are_files else Ranges())
        self._old.spare(units.files_of(kept) | published)
        opener = partial(self._spool.writing.outputs, old=self._old if self._is_alone else None)
        assignment = Assignment("", todo, kept, Ranges(), published, True, opener=opener)
        return assignment._replace(starting=self._make_way)

    def _make_way(self, batch: range) -> None:
        """A worker deletes nothing, since another, or a twin of its batch, may have written."""
        self._old.remove_all(self.units.files_of(Ranges([(batch.start, batch.stop)])))

    def _is_whole(self, journal: BucketJournal, file: int) -> bool:
        seen = journal.evidence.get(file)
        if not seen:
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

    def record(self, journal: BucketJournal, units: Ranges) -> None:
        files = list(self.units.files_of(units) - self._skipped)
        for file, seen in zip(files, each(True, self._evidence, files), strict=True):
            journal.evidence[file] = [seen] if seen is not None else []
        journal.record(Record(self.key, units))

    def progress(self, journal: Journal, assignment: Assignment) -> "BucketCheckpoints":
        assert isinstance(journal, BucketJournal)
        self.checkpoints = BucketCheckpoints(partial(self.record, journal))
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


class BucketStage:
    """An intermediate in a bucket. It needs no journal, as its pieces show what is there."""

    def __init__(self, job: Job, units: Units) -> None:
        self.job, self.units = job, units

    def assign_rest(self, journal: Journal, published: Ranges, sparse: bool) -> Assignment:
        folder, none = self.job.folder, Ranges()
        if PieceFile(bucket.locate(staged_in(folder, 0))).is_complete:
            return Assignment(folder, none, self.units.all, none, none, False)
        return Assignment(folder, self.units.all, none, self.job.files, none, False)

    def progress(self, journal: Journal, assignment: Assignment) -> Progress:
        return Progress()

    def current_paths(self) -> Callable[[int], AnyPath]:
        return partial(staged_in, self.job.folder)
