"""Taking part in a job as one of N shares, with no coordinator. The last to finish publishes."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from arraysplit_cli.engine.commit.destination import Destination
from arraysplit_cli.engine.commit.journal import Journal
from arraysplit_cli.engine.commit.share_records import ShareRecords
from arraysplit_cli.engine.commit.staging import remove, revoke
from arraysplit_cli.engine.memory import Grids
from arraysplit_cli.errors import Refusal, naming


class Share:
    def __init__(self, destination: Destination, number: int, count: int) -> None:
        self.destination, self.number, self.count = destination, number, count
        self.staging, self.policy = destination.staging, destination.policy

    def is_finished(self) -> bool:
        """Even --force leaves a finished job alone. A share that is run once more looks just like
        the first of a new round, for which the others would never come."""
        with suppress(Refusal):
            return self.destination.is_finished()
        return False

    @contextmanager
    def claimed(self, plan_grids: Callable[[], Grids]) -> Iterator[ShareRecords]:
        """Lock out jobs that are no shares, and agree on the terms with the other shares."""
        existing = self.destination.existing()  # A publisher may be adding to these.
        grids = None
        if ShareRecords.read(self.staging.path) is None:
            self.destination.check_replaceable(existing, self.policy.force)
            grids = plan_grids()
        with self.staging.locked(shared=True):
            if grids is not None:
                self._propose(grids)
            records = self._agreed()
            self.staging.enter(records.terms.run)
            with naming(self.staging.shown, "write"):
                yield records

    def _propose(self, grids: Grids) -> None:
        staging, force = self.staging, self.policy.force
        earlier = None
        with suppress(FileNotFoundError, Refusal) if force else suppress(FileNotFoundError):
            earlier = Journal.read(staging.journal)
        if earlier and earlier.has_progress and not force:
            raise Refusal(
                f"a job writing {staging.shown} without --task was interrupted. "
                "Finish it with --resume and no --task, or use --force."
            )
        journal = self.destination.new_run(grids, force or self.destination.is_mending)
        if ShareRecords.propose(staging.path, replace(journal, shares=self.count)):
            remove(staging.journal)
            if earlier and earlier.run:
                revoke(os.path.join(staging.path, earlier.run))

    def _agreed(self) -> ShareRecords:
        """Not even --force overrules the terms, since the other shares may be running."""
        staging = self.staging
        afresh = f"To start again, delete {staging.path} while no share runs."
        records = ShareRecords.read(staging.path)
        if records and (difference := self._difference(records.terms)):
            raise Refusal(f"the shares of {staging.shown} were begun with {difference}. {afresh}")
        # The folder is sought twice, since a listing can miss one that is being renamed.
        if records is None or not (records.folder() or records.folder()):
            raise Refusal(f"the work of the shares of {staging.shown} is gone. {afresh}")
        return records

    def _difference(self, terms: Journal) -> str | None:
        if changed := self.destination.what_changed(terms):
            return (
                "another source, or it has changed since"
                if changed == "source"
                else "other options"
            )
        if terms.shares != self.count:
            return f"--task K/{terms.shares}, not K/{self.count}"
        return None

    @contextmanager
    def writing(self, records: ShareRecords) -> Iterator[None]:
        """Mark the share as done at the end. A failure is none if a twin did it meanwhile."""
        try:
            with naming(self.staging.shown, "write"):
                yield
                self.destination.sources.check_unchanged()
                records.mark_done(self.number)
        except Refusal as error:
            if self.number in records.missing():
                error.add_note("Finished work is kept. Run this share again to go on.")
                raise
            if not records.folder():
                raise

    @contextmanager
    def publishing(self, records: ShareRecords) -> Iterator[None]:
        """A failure is none if another share has taken the staged files over meanwhile."""
        try:
            yield
        except (OSError, Refusal):
            if os.path.exists(self.staging.work) or not records.folder():
                raise

    def clear_leftovers(self) -> None:
        """Remove what a publisher left that was killed as it cleared up."""
        staging = self.staging
        if records := ShareRecords.read(staging.path):
            if not self._difference(records.terms):
                records.dissolve()
        elif staging.exists() and not os.path.exists(staging.journal):
            with suppress(OSError, Refusal), staging.locked():
                staging.remove()
