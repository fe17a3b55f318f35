"""Shares in a local folder. They agree through the files of `share_records.py`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from arraysplit_cli.engine.commit.destination import PlanGrids
from arraysplit_cli.engine.commit.folder.destination import FolderDestination
from arraysplit_cli.engine.commit.folder.share_records import ShareRecords
from arraysplit_cli.engine.commit.journal import Journal
from arraysplit_cli.engine.commit.output_files import Assignment
from arraysplit_cli.engine.commit.shares import RUN_SHARE_AGAIN, Share
from arraysplit_cli.engine.commit.staged_files import revoke
from arraysplit_cli.engine.commit.work import OutputWork
from arraysplit_cli.engine.memory import Grids
from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.units import Units
from arraysplit_cli.storage import locate


class FolderShare(Share):
    destination: FolderDestination

    def __init__(self, destination: FolderDestination, number: int, count: int) -> None:
        super().__init__(destination, number, count)
        self.staging = destination.staging

    @contextmanager
    def claimed(self, plan_grids: PlanGrids) -> Iterator[Journal]:
        existing = self.destination.existing()  # A publisher may be adding to these.
        grids = None
        if ShareRecords.read(self.staging.path) is None:
            self.destination.check_replaceable(existing, self.policy.force)
            grids = plan_grids()
        with self.destination.locked(shared=True):
            if grids is not None:
                self._propose(grids)
            self._records = self._agreed()
            self.staging.enter(self._records.terms.run)
            with naming(self.staging.shown, "write"):
                yield self._records.terms

    def _propose(self, grids: Grids) -> None:
        staging, force = self.staging, self.policy.force
        earlier = None
        with suppress(FileNotFoundError, Refusal) if force else suppress(FileNotFoundError):
            earlier = Journal.read(staging.journal)
        if earlier and earlier.has_progress and not force:
            raise self.interrupted_whole()
        journal = self.destination.new_run(grids, force or self.destination.is_mending)
        if ShareRecords.propose(staging.path, replace(journal, shares=self.count)):
            locate(staging.journal).remove()
            if earlier and earlier.run:
                revoke(os.path.join(staging.path, earlier.run))

    def _agreed(self) -> ShareRecords:
        staging = self.staging
        if records := ShareRecords.read(staging.path):
            self.check_terms(records.terms)
        # The folder is sought twice, since a listing can miss one that is being renamed.
        if records is None or not (records.folder() or records.folder()):
            raise Refusal(f"the work of the shares of {staging.shown} is gone. {self.afresh}")
        return records

    def missing(self) -> list[int]:
        return self._records.missing()

    def assign(self, units: Units, stretch: Ranges) -> tuple[OutputWork, Assignment]:
        journal = self._records.journal_of(self.number)
        work = self.destination.work(self.destination.job, units, journal)
        return work, work.assign_share(stretch, self._records.finished())

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A failure is ignored if another process has done the same share meanwhile."""
        records = self._records
        try:
            with naming(self.staging.shown, "write"):
                yield
                self.destination.sources.check_unchanged()
                records.mark_done(self.number)
        except Refusal as error:
            if self.number in records.missing():
                error.add_note(RUN_SHARE_AGAIN)
                raise
            if not records.folder():
                raise

    def become_publisher(self, from_publisher: bool) -> bool:
        if folder := self._records.take(from_publisher):
            self.staging.enter(folder)
        return bool(folder)

    def merged_journal(self) -> Journal:
        return self._records.merged_journal(self.staging.work)

    @contextmanager
    def publishing(self) -> Iterator[None]:
        """A failure is ignored if another share has taken the staged files over meanwhile."""
        records = self._records
        try:
            yield
            records.dissolve()
        except (OSError, Refusal):
            if os.path.exists(self.staging.work) or not records.folder():
                raise

    def clear_leftovers(self) -> None:
        staging = self.staging
        if records := ShareRecords.read(staging.path):
            if not self.difference(records.terms):
                records.dissolve()
        elif staging.exists() and not os.path.exists(staging.journal):
            with suppress(OSError, Refusal), staging.locked():
                staging.remove()
