"""Shares in a bucket. The lease holds their terms, and has a holder only while the first share
clears the place and while the last one publishes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from arraysplit_cli.engine.commit.bucket.destination import BucketDestination, missing_shares
from arraysplit_cli.engine.commit.bucket.lease import State, Superseded
from arraysplit_cli.engine.commit.destination import PlanGrids
from arraysplit_cli.engine.commit.hidden_folder import Busy
from arraysplit_cli.engine.commit.journal import Journal
from arraysplit_cli.engine.commit.output_files import Assignment
from arraysplit_cli.engine.commit.shares import RUN_SHARE_AGAIN, Share, done_mark
from arraysplit_cli.engine.commit.work import OutputWork
from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.units import Units


class BucketShare(Share):
    destination: BucketDestination

    @contextmanager
    def claimed(self, plan_grids: PlanGrids) -> Iterator[Journal]:
        destination, lease = self.destination, self.destination.lease
        lease.read()
        while lease.acquire(lambda state: not state.has_shares, lambda state: not state.terms):
            # A share that was slow to propose may have been overtaken by another.
            with suppress(Superseded), destination.holding():
                self._propose(plan_grids)
                break
        if not lease.state.has_shares:  # The other shares have finished the job meanwhile.
            raise Superseded(destination.hidden.shown)
        self._journal = destination.enter(f"{self.number}.journal")
        try:
            self.check_terms(self._journal)
            with naming(destination.hidden.shown, "write"):
                yield self._journal
        finally:
            destination.leave()

    def _propose(self, plan_grids: PlanGrids) -> None:
        destination = self.destination
        if destination.lease.state.is_ours and not self.policy.force:
            raise self.interrupted_whole()
        if destination.is_finished():
            destination.close()
        else:
            destination.new_run(plan_grids, was_begun=True, shares=self.count)

    def missing(self) -> list[int]:
        missing = missing_shares(self.destination.notes, self._journal)
        is_over = self.destination.lease.read().run != self._journal.run
        # A publisher removes the marks of all shares, which then seem to be missing.
        if is_over or (missing and self.is_finished()):
            raise Superseded(self.destination.hidden.shown)
        return missing

    def assign(self, units: Units, stretch: Ranges) -> tuple[OutputWork, Assignment]:
        journal = self._journal
        work = self.destination.work(self.destination.job, units, journal)
        journal.load([journal.path])
        return work, work.assign(stretch, journal.kept)

    @contextmanager
    def writing(self) -> Iterator[None]:
        destination, journal = self.destination, self._journal
        try:
            yield
            destination.sources.check_unchanged()
            # An empty object could be the mark of a folder, which takes a request to tell.
            (destination.notes / journal.run / done_mark(self.number)).write(b"done", journal.check)
        except Refusal as error:
            if not isinstance(error, Superseded):
                error.add_note(RUN_SHARE_AGAIN)
            raise

    def become_publisher(self, from_publisher: bool) -> bool:
        def is_wanted(state: State) -> bool:
            return state.run == self._journal.run and (from_publisher or not state.holder)

        with suppress(Busy):
            return self.destination.lease.acquire(is_wanted)
        return False

    @contextmanager
    def publishing(self) -> Iterator[None]:
        with self.destination.holding():
            yield
            self.destination.close()

    def merged_journal(self) -> Journal:
        return self.destination.resumed()

    def clear_leftovers(self) -> None:
        destination, lease = self.destination, self.destination.lease
        destination.existing()
        with suppress(Refusal):
            lease.read()
            if destination.was_begun and lease.acquire(self._is_over):
                with destination.holding():
                    destination.close()

    def _is_over(self, state: State) -> bool:
        if state.terms is None:
            return not state.holder
        terms = Journal.parse(str(self.destination.lease.location), [state.terms])
        return not self.difference(terms)
