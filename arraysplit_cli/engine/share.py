"""One of N shares of a job, with no coordinator. The share that finishes last publishes."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from arraysplit_cli.engine.checkpoints import Checkpoints
from arraysplit_cli.engine.delivery import Delivery, Outcome
from arraysplit_cli.engine.flush import sync_entry, sync_file_system
from arraysplit_cli.engine.journal import Journal
from arraysplit_cli.engine.memory import Budget
from arraysplit_cli.engine.paths import remove, revoke
from arraysplit_cli.engine.portion import Portion
from arraysplit_cli.engine.roster import Roster, ShareState
from arraysplit_cli.engine.staged import FilesOnDemand
from arraysplit_cli.engine.staging import new_attempt, staged_in
from arraysplit_cli.engine.sweep import Tally
from arraysplit_cli.engine.threads import Crew
from arraysplit_cli.engine.workload import Workload
from arraysplit_cli.errors import Refusal, naming


class Share:
    def __init__(self, delivery: Delivery, number: int, count: int) -> None:
        self.delivery, self.number, self.count = delivery, number, count
        self.job, self.staging, self.policy = delivery.job, delivery.staging, delivery.policy

    def run(self) -> Outcome:
        self.delivery.prepare()
        with naming(self.staging.folder, "write to"):
            try:
                if not self._is_finished() and (outcome := self._take_part()):
                    return outcome
            except (OSError, Refusal):
                # A twin of this share may have finished the job, and taken the files away.
                if not self._is_finished():
                    raise
            self._clear_leftovers()
        share = ShareState(self.number, self.count)
        return Outcome(self.delivery.budget(), Tally(Counter()), already_done=True, share=share)

    def _is_finished(self) -> bool:
        """Even --force leaves a finished job alone: a share that is run once more looks just like
        the first of a new round, for which the others would never come."""
        with suppress(Refusal):
            everything = len(self.delivery.existing()) == len(self.job.all_names)
            return everything and self.delivery.is_finished()
        return False

    def _clear_leftovers(self) -> None:
        """Those of a publisher that was killed as it cleared up."""
        staging = self.staging
        if roster := Roster.read(staging.path):
            if not self._difference(roster.terms):
                roster.dissolve()
        elif staging.exists() and not os.path.exists(staging.journal):
            with suppress(OSError, Refusal), staging.locked():
                staging.remove()

    def _take_part(self) -> Outcome | None:
        delivery, staging = self.delivery, self.staging
        existing = delivery.existing()  # Listed first: a publisher may be adding to them.
        roster = Roster.read(staging.path)
        if roster is None:
            delivery.check_replaceable(existing, self.policy.force)
        budget = delivery.budget() if roster is None else None
        with staging.locked(shared=True):
            if budget:
                self._propose(budget)
            roster = self._agreed()
            if self._is_finished():
                return None
            with naming(staging.shown, "write"):
                return self._do(roster)

    def _propose(self, budget: Budget) -> None:
        staging, force = self.staging, self.policy.force
        earlier = None
        with suppress(*[Refusal] * force, FileNotFoundError):
            earlier = Journal.read(staging.journal)
        if earlier and earlier.has_progress and not force:
            raise Refusal(
                f"a job writing {staging.shown} without --task was interrupted. "
                "Finish it with --resume and no --task, or use --force."
            )
        terms = replace(self.delivery.new_run(budget, force), shares=self.count)
        if Roster.propose(staging.path, terms):
            remove(staging.journal)
            if earlier and earlier.run:
                revoke(os.path.join(staging.path, earlier.run))

    def _agreed(self) -> Roster:
        """Not even --force overrules the terms, since the other shares may be running."""
        staging = self.staging
        afresh = f"To start again, delete {staging.path} while no share runs."
        roster = Roster.read(staging.path)
        if roster and (difference := self._difference(roster.terms)):
            raise Refusal(f"the shares of {staging.shown} were begun with {difference}. {afresh}")
        # Asked twice, since a listing can miss a folder that is being renamed.
        if roster is None or not (roster.folder() or roster.folder()):
            raise Refusal(f"the work of the shares of {staging.shown} is gone. {afresh}")
        return roster

    def _difference(self, terms: Journal) -> str | None:
        if terms.sources != self.delivery.sources.stamp:
            return "another source, or it has changed since"
        if terms.plan != self.job.fingerprint:
            return "other options"
        if terms.shares != self.count:
            return f"--task K/{terms.shares}, not K/{self.count}"
        return None

    def _do(self, roster: Roster) -> Outcome:
        budget = self.delivery.budget(roster.terms)
        workload = Workload.of_job(self.job, budget.schedules)
        nbytes = workload.bytes_of(workload.stretch(self.number, self.count))
        tally, resumed = Tally(Counter()), False
        if due := self.number in roster.missing():
            try:
                with naming(self.staging.shown, "write"):
                    tally, resumed = self._write(roster, budget, workload)
            except Refusal as error:
                if self.number in roster.missing():
                    error.add_note("Finished work is kept. Run this share again to go on.")
                    raise
                if not roster.folder():
                    raise
        missing = roster.missing()
        # Only a share that is run again takes over from a publisher, which may have been killed.
        folder = roster.work if due else roster.folder()
        published = not missing and folder is not None and self._publish(roster, folder, budget)
        share = ShareState(self.number, self.count, nbytes, due, published, missing)
        return Outcome(budget, tally, resumed, share=share)

    def _write(self, roster: Roster, budget: Budget, workload: Workload) -> tuple[Tally, bool]:
        job, staging, delivery = self.job, self.staging, self.delivery
        staging.enter(roster.terms.run)
        staging.drop_attempts(owner := f"{self.number}-")
        attempt = new_attempt(staging.work, owner)
        journal = roster.journal(os.path.join(staging.work, f"{self.number}.journal"))
        checkpoints = Checkpoints(journal, job)
        skipped = checkpoints.kept
        units, kept = workload.stretch(self.number, self.count), workload.bytes_among(skipped)

        def finished(unit: int) -> None:
            if job.has_sole_writers:
                _hand_in(staged_in(attempt, unit), staging.staged(unit))
            checkpoints.finished(unit)

        with delivery.observer.progress("Writing", workload.bytes_of(units)) as show:

            def tick(nbytes: int) -> None:
                show(kept + nbytes)
                checkpoints.tick()

            portion = Portion(
                job,
                budget.schedules,
                delivery.backend,
                budget.workers,
                tick,
                units,
                skipped,
                finished,
            )
            if job.has_sole_writers:
                tally = portion.write_files(attempt)
            else:
                outputs = FilesOnDemand(job, staging.staged, attempt)
                tally = portion.write_tasks(outputs, attempt)
                # No task meets an empty file.
                files = Workload([len(job.names)], [0]).stretch(self.number, self.count)
                Crew(1).run(files, lambda: outputs.ensure)
        sync_file_system(staging.work)
        delivery.sources.check_unchanged()
        roster.mark_done(self.number)
        return tally, bool(skipped)

    def _publish(self, roster: Roster, folder: str, budget: Budget) -> bool:
        staging = self.staging
        if not (taken := roster.take(folder)):
            return False
        staging.enter(taken)
        try:
            journal = roster.journal(os.path.join(staging.work, "journal"))
            self.delivery.publish(journal, journal.force or self.policy.force, budget.workers)
        except (OSError, Refusal):
            if os.path.exists(staging.work) or not roster.folder():
                raise
            return False  # Another share has taken over.
        roster.dissolve()
        if self.policy.fsync:
            staging.sync()
        return True


def _hand_in(draft: str, path: str) -> None:
    """A twin may have handed the file in and vouched for it, so only a synced one replaces it."""
    if os.path.exists(path):
        sync_entry(draft)
    os.replace(draft, path)
