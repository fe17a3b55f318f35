"""An output in a bucket, as a format sees it while it is being made."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from arraysplit_cli.storage.base import Child, File, Location, Mode, Status
from arraysplit_cli.storage.overlap import run_each
from arraysplit_cli.storage.remote.bucket import BucketPath
from arraysplit_cli.storage.remote.upload import Upload, UploadMemory


@dataclass(frozen=True, repr=False)
class Draft(Location):
    """What is written whole goes straight to `target`. What is opened for writing lies in the local
    `spool` until it is completed. So a store has its chunks in the bucket long before its metadata,
    without which nobody takes it for a store."""

    target: BucketPath
    spool: Location
    memory: UploadMemory = field(compare=False)
    check: Callable[[], None] = field(compare=False)
    """It is called before anything appears, and raises if the job may no longer write."""
    upload: Upload | None = field(default=None, compare=False)
    """With this, the draft is one file that is sent while it is written."""

    is_remote = True

    def __str__(self) -> str:
        return str(self.target)

    def __truediv__(self, key: str) -> "Draft":
        return replace(self, target=self.target / key, spool=self.spool / key)

    def status(self) -> Status | None:
        return self.spool.status() or self.target.status()

    def read_metadata(self, most: int) -> Any:
        return self.spool.read(most)

    def read(self, most: int) -> Any:
        return self.spool.read(most) or self.target.read(most)

    def children(self) -> Iterator[Child]:
        return self.spool.children()

    def walk(self, follows_links: bool = True) -> Iterator[Child]:
        """Only what has reached the bucket counts."""
        return self.target.walk()

    def total_bytes(self) -> int:
        """This is the size of a store that is not yet published."""
        return self.spool.total_bytes() + self.target.total_bytes()

    def open(self, mode: Mode = "read") -> File:
        if mode == "read":
            return (self.spool if self.spool.kind() else self.target).open()
        return self.upload or self.spool.open(mode)

    def make_folder(self) -> None:
        self.spool.make_folder()

    def write(self, data: Any) -> None:
        self.target.write(data, self.check)

    def can_copy(self, source: Location) -> bool:
        return self.target.can_copy(source)

    def copy_from(self, source: Location) -> None:
        self.target.copy_from(source, self.check)

    def spooled(self) -> Upload:
        """Return the upload of a file that lies whole in the spool."""
        return Upload.of_file(self.target, self.spool, self.memory)

    def complete(self) -> None:
        upload = self.spooled()
        upload.reserve()
        upload.finish(self.check)


def complete_stores(drafts: list[Draft], markers: tuple[str, ...]) -> None:
    """Send all that these stores hold in their spools. A file that `markers` names makes its folder
    an array or a group, so it follows everything else in that folder and below."""

    def rank(entry: tuple[Draft, str]) -> tuple[bool, int]:
        *above, name = entry[1].split("/")
        return (True, -len(above)) if name in markers else (False, 0)

    entries = []
    for draft in drafts:
        with suppress(FileNotFoundError):
            entries += [(draft, key) for key, is_folder, _ in draft.spool.walk() if not is_folder]
    for _, together in groupby(sorted(entries, key=rank), rank):
        run_each(True, lambda entry: (entry[0] / entry[1]).complete(), together)
