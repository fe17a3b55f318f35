"""What an unfinished job has safely done. Progress is never inferred from the data.

The journal is lines of JSON: a header, then records. A line that was cut short is ignored.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.names import is_plain

VERSION = 1


@dataclass
class Journal:
    path: str
    plan: str
    sources: str
    force: bool
    grids: Sequence[tuple[Shape, ...]]
    """Of each plan's schedule."""
    run: str = ""
    """The name of the folder that holds the staged files."""
    shares: int = 0
    """How many do the job, if it is done in shares."""
    tasks: Ranges = field(default_factory=Ranges)
    """Finished. If there are any, every output has been created."""
    files: Ranges = field(default_factory=Ranges)
    """Finished, of those that have a sole writer."""
    complete: bool = False
    """Only publishing is left."""

    @property
    def has_progress(self) -> bool:
        return bool(self.complete or self.tasks or self.files)

    @staticmethod
    def read(path: str) -> "Journal | None":
        if not os.path.exists(path):
            return None
        with open(path, "rb") as file:
            entries = [entry for line in file if (entry := _parsed(line))]
        if not entries:
            return None
        try:
            header = entries[0]
            if header["version"] != VERSION:
                raise Refusal(f"{path} is from a newer arraysplit. Use that, or --force.")
            grids = [
                (tuple(slab), tuple(task), tuple(grain)) for slab, task, grain in header["grids"]
            ]
            journal = Journal(path, header["plan"], header["sources"], header["force"], grids)
            journal.run, journal.shares = header["run"], int(header["shares"])
            if journal.run and not is_plain(journal.run):
                raise ValueError(journal.run)
            for record in entries[1:]:
                journal._apply(record)
        except (LookupError, TypeError, ValueError):
            raise Refusal(f"{path} is damaged. Start again with --force.") from None
        return journal

    def begin(self) -> None:
        header = {"version": VERSION, "plan": self.plan, "sources": self.sources}
        header |= {"force": self.force, "grids": self.grids}
        self._append(header | {"run": self.run, "shares": self.shares})

    def record(self, **record: Any) -> None:
        self._append(record)
        self._apply(record)

    def _append(self, entry: dict[str, Any]) -> None:
        with open(self.path, "a") as file:
            file.write(f"\n{json.dumps(entry)}")

    def _apply(self, record: dict[str, Any]) -> None:
        self.complete |= bool(record.get("complete"))
        for key, done in (("tasks", self.tasks), ("files", self.files)):
            for start, stop in record.get(key, ()):
                done.add(start, stop)


def _parsed(line: bytes) -> Any:
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    return entry if isinstance(entry, dict) else None
