"""What the shares of a job know of each other. docs/manifest.md describes these files.

Every agreement rests on a link or a rename, which one process wins on any shared file system.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from arraysplit_cli.engine.commit.folder.staging import SHARES
from arraysplit_cli.engine.commit.hidden_folder import unique_name
from arraysplit_cli.engine.commit.journal import Journal, Record, units_of
from arraysplit_cli.engine.commit.shares import done_mark, not_done, unfinished_shares
from arraysplit_cli.engine.commit.staged_files import STAGED, install, revoke
from arraysplit_cli.engine.commit.sync import sync_entry
from arraysplit_cli.model.ranges import Ranges


class ShareRecords:
    def __init__(self, staging: str, terms: Journal) -> None:
        """`terms` are the plan, sources and grids that the first share set for all."""
        self.staging, self.terms = staging, terms
        self.work = os.path.join(staging, terms.run)

    @staticmethod
    def read(staging: str) -> "ShareRecords | None":
        with suppress(FileNotFoundError):
            if terms := Journal.read(os.path.join(staging, SHARES)):
                return ShareRecords(staging, terms)
        return None

    @staticmethod
    def propose(staging: str, terms: Journal) -> bool:
        """Offer these terms to all shares, and return whether they came first."""
        work = os.path.join(staging, terms.run)
        (draft := replace(terms, path=os.path.join(work, SHARES))).write()
        sync_entry(draft.path)
        if not (first := install(draft.path, os.path.join(staging, SHARES))):
            revoke(work)
        return first

    def journal_of(self, share: int) -> Journal:
        return self._begun(os.path.join(self.work, f"{share}.journal"), ())

    def merged_journal(self, folder: str) -> Journal:
        """Return the publisher's journal, which begins with the records of all shares."""
        return self._begun(os.path.join(folder, "journal"), self._records(folder))

    def _begun(self, path: str, records: Iterable[Record]) -> Journal:
        """Return the journal at `path`, which is begun with these records if need be."""
        if not (journal := Journal.read(path)):
            (journal := replace(self.terms, path=path, records=list(records))).write()
        return journal

    def finished(self) -> Ranges:
        """Return the units that any share has finished so far."""
        return units_of(self._records(self.work))

    def _records(self, folder: str) -> Iterator[Record]:
        for share in range(self.terms.shares):
            if journal := Journal.read(os.path.join(folder, f"{share}.journal")):
                yield from journal.records

    def mark_done(self, share: int) -> None:
        open(os.path.join(self.work, done_mark(share)), "a").close()

    def missing(self) -> list[int]:
        try:
            names = set(os.listdir(self.work))
        except FileNotFoundError:  # A publisher has taken it, so all shares were done.
            return []
        return not_done(self.terms.shares, names)

    def folder(self) -> str | None:
        """Return where the staged files are now."""
        with suppress(FileNotFoundError):
            for name in os.listdir(self.staging):
                if name.startswith(self.terms.run):
                    return os.path.join(self.staging, name)
        return None

    def take(self, from_publisher: bool) -> str | None:
        """Become the publisher, by renaming the folder of staged files. Each step of publishing
        names that folder, so one from whom it is taken can do no more, dead or alive."""
        name = f"{self.terms.run}.{unique_name()}"
        folder = self.folder() if from_publisher else None
        try:
            os.rename(folder or self.work, os.path.join(self.staging, name))
        except FileNotFoundError:
            return None
        return name

    def check_published(self, shown: str, other_remedy: str) -> None:
        if missing := self.missing():
            raise unfinished_shares(shown, self.terms.shares, missing, other_remedy)
        with suppress(FileNotFoundError):
            if (folder := self.folder()) and any(n.endswith(STAGED) for n in os.listdir(folder)):
                raise unfinished_shares(shown, self.terms.shares, [], other_remedy)

    def dissolve(self) -> None:
        """The terms go last, so that a share which runs after a kill knows what to clear away."""
        with suppress(FileNotFoundError):
            for name in sorted(os.listdir(self.staging), key=lambda name: name == SHARES):
                revoke(os.path.join(self.staging, name))
        with suppress(OSError):
            os.rmdir(self.staging)
