"""The journal, which says what an unfinished job has safely done. docs/manifest.md has its form.

It is lines of JSON: a header, and then records. Each has a checksum, and a record that was cut
short or damaged is ignored.
"""

import errno
import json
import os
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from arraysplit_cli.engine.commit.sync import BackgroundSync, sync_entry, sync_file_system
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.documents import reading, require
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.partition.names import is_plain

VERSION = 3
CHECKPOINT_SECONDS = 3.0

_UNIT_KEYS = re.compile(r"tasks|files|stage \d+\.\d+")


class Record(NamedTuple):
    """Some units that are finished and on the disk."""

    key: str
    """The key says what the units are."""
    units: Ranges
    stored_bytes: int = 0
    """The units took this much space, where that varies."""

    def to_json(self) -> dict[str, Any]:
        return _with_checksum({self.key: self.units.to_json(), "stored_bytes": self.stored_bytes})


def units_of(records: Iterable[Record]) -> Ranges:
    return Ranges(pair for record in records for pair in record.units.to_json())


@dataclass(eq=False, repr=False)
class Journal:
    """The file that says which job a hidden folder belongs to, and what is done of it."""

    path: str
    fingerprint: str
    source_stamp: str
    force: bool
    grids: Sequence[tuple[Shape, ...]]
    """These shapes give the numbers of each plan's tasks their meaning."""
    run: str = ""
    """The staged files lie in a folder of this name."""
    shares: int = 0
    """So many shares do the job, if it is done in shares."""
    is_foreign: bool = False
    """Another release wrote it. It is work in progress and no data, so only `force` is read."""
    records: list[Record] = field(default_factory=list)
    complete: bool = False
    """Whether publishing has begun."""

    @property
    def has_progress(self) -> bool:
        return bool(self.complete or self.records)

    @staticmethod
    def read(path: str) -> "Journal | None":
        if not os.path.exists(path):
            return None
        with open(path, "rb") as file:
            entries = entries_in(file)
        return Journal.parse(path, entries) if entries else None

    @staticmethod
    def parse(path: str, entries: Sequence[dict[str, Any]]) -> "Journal":
        with reading(f"{path} is damaged", "Start again with --force."):
            return _from_json(path, *entries)

    @property
    def header(self) -> dict[str, Any]:
        header = {"version": VERSION, "plan": self.fingerprint, "sources": self.source_stamp}
        header |= {"force": self.force, "grids": self.grids, "run": self.run, "shares": self.shares}
        return _with_checksum(header)

    def write(self) -> None:
        """Write the header and the records, in place of whatever the file said."""
        entries = [self.header, *(record.to_json() for record in self.records)]
        if self.complete:
            entries.append({"complete": True})
        if not os.path.exists(self.path):
            return _append(self.path, *entries)
        with open(draft := f"{self.path}.draft", "w") as file:
            file.write("\n".join(map(json.dumps, entries)))
        sync_entry(draft)
        os.replace(draft, self.path)
        return sync_entry(os.path.dirname(self.path))

    def record(self, record: Record) -> None:
        _append(self.path, record.to_json())
        self.records.append(record)

    def record_complete(self) -> None:
        _append(self.path, {"complete": True})
        self.complete = True


def _with_checksum(entry: dict[str, Any]) -> dict[str, Any]:
    """A changed number would vouch for work that was never done."""
    own = {key: value for key, value in entry.items() if key != "crc32"}
    return own | {"crc32": zlib.crc32(json.dumps(own, sort_keys=True).encode())}


def _append(path: str, *entries: dict[str, Any]) -> None:
    with open(path, "a") as file:
        file.write("".join(f"\n{json.dumps(entry)}" for entry in entries))


def entries_in(lines: Iterable[bytes | bytearray]) -> list[dict[str, Any]]:
    entries = []
    for line in lines:
        with suppress(RecursionError, ValueError):
            entries.append(json.loads(line))
    return [entry for entry in entries if entry and isinstance(entry, dict)]


def _from_json(path: str, header: dict[str, Any], *entries: dict[str, Any]) -> Journal:
    if header["version"] != VERSION:
        return Journal(path, "", "", bool(header.get("force")), [], is_foreign=True)
    require(not header["run"] or is_plain(header["run"]), "its run is no name")
    grids = [
        tuple(map(tuple, (slab, task, grain, *more)))
        for slab, task, grain, *more in header["grids"]
    ]
    records = [
        Record(key, units, entry["stored_bytes"])
        for entry in entries
        if entry == _with_checksum(entry)
        for key in filter(_UNIT_KEYS.fullmatch, entry)
        if (units := Ranges(entry[key]))
    ]
    journal = Journal(
        *(path, header["plan"], header["sources"], header["force"], grids),
        *(header["run"], header["shares"]),
        records=records,
        complete=any(entry.get("complete") for entry in entries),
    )
    require(journal.header["crc32"] == header["crc32"], "its header does not match its checksum")
    return journal


class Progress:
    """It is told which units are finished. This one keeps no journal of them."""

    def __init__(self) -> None:
        self._lock, self._finished = threading.Lock(), Ranges()

    def finished(self, units: range) -> None:
        with self._lock:
            self._finished.add(units.start, units.stop)

    def tick(self) -> None:
        """Journal the finished units if that is due. It is called often, on the main thread."""

    def flush(self) -> None:
        """Journal all that has finished, and wait for it."""

    def _take_finished(self) -> Ranges:
        with self._lock:
            units, self._finished = self._finished, Ranges()
        return units


class Checkpoints(Progress):
    """Every few seconds, it syncs the data and then journals what had finished before the sync."""

    def __init__(
        self, journal: Journal, make_record: Callable[[Ranges], Record], folder: str
    ) -> None:
        """The data lies in `folder`."""
        self.journal, self._make_record, self._folder = journal, make_record, folder
        super().__init__()
        self._syncing = Ranges()
        self._sync: BackgroundSync | None = None
        self._last = time.monotonic()

    def tick(self) -> None:
        if self._sync and (synced := self._sync.outcome()) is not None:
            self._record(synced, self._syncing)
        is_due = time.monotonic() - self._last >= CHECKPOINT_SECONDS
        if is_due and not self._sync and self._finished:
            self._syncing = self._take_finished()
            self._sync = BackgroundSync(self._folder)

    def flush(self) -> None:
        if self._sync:  # The system reports a failed write once, perhaps to that very sync.
            self._record(self._sync.wait(), self._syncing)
        sync_file_system(self._folder)
        self._record(True, self._finished)

    def _record(self, synced: bool, units: Ranges) -> None:
        if not synced:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        if units:
            self.journal.record(self._make_record(units))
        self._sync, self._last = None, time.monotonic()
