"""The life of a job: claim, write, review, publish. It may be killed at any point."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from arraysplit_cli.engine.commit.destination import Destination, Grids
from arraysplit_cli.engine.commit.journal import Checkpoints, Journal
from arraysplit_cli.engine.commit.output_files import Assignment
from arraysplit_cli.engine.commit.share import Share
from arraysplit_cli.engine.commit.share_records import ShareRecords
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.commit.staged_work import StagedWork
from arraysplit_cli.engine.copy.open_files import check_whole
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Hooks, Job, Policy
from arraysplit_cli.engine.memory import Budget
from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.plan.routes import Route, survey
from arraysplit_cli.plan.units import Units


@dataclass(frozen=True)
class ShareState:
    number: int
    count: int
    nbytes: int = 0
    written: bool = False
    """Whether this process wrote the share, and not an earlier one."""
    published: bool = False
    """Whether this process published the job."""
    missing: Sequence[int] = ()


@dataclass
class Outcome:
    budget: Budget
    routes: Counter[Route] = field(default_factory=Counter)
    """So many bytes took each route in this process."""
    device_bytes: int = 0
    resumed: bool = False
    already_done: bool = False
    share: ShareState | None = None
    cluster_workers: int = 0
    better_cuts: list[int] | None = None
    """If the review rejected the outputs, nothing was published, and it proposes these."""


def run_job(
    job: Job, sources: SourceState, hooks: Hooks, policy: Policy, driver: Driver, dry_run: bool
) -> Outcome:
    destination = Destination(job, sources, hooks, policy, driver.observer.warn)
    if dry_run:
        if not (policy.force or policy.resume) and (existing := destination.existing()):
            driver.observer.warn(f"{existing[-1]} exists, so a real run needs --force or --resume.")
        return Outcome(driver.budget(job), sum(map(survey, job.work), Counter()))
    sources.check_outside(destination.staging.folder)
    with driver.started(job), naming(destination.staging.folder, "write to"):
        run = _Run(destination, driver)
        outcome = run.as_share(Share(destination, *policy.share)) if policy.share else run.whole()
        outcome.cluster_workers = 0 if outcome.already_done else len(driver.executor.used)
    return outcome


class _Run:
    def __init__(self, destination: Destination, driver: Driver) -> None:
        self.destination, self.driver = destination, driver
        self.job, self.staging = destination.job, destination.staging
        self._new_budget: Budget | None = None

    def whole(self) -> Outcome:
        """Do all of the job, or all that an earlier run left."""
        with self.destination.claimed(self._plan_grids) as journal:
            self.destination.hooks.check_sources()
            if journal is None:
                self.destination.freshen()
                return Outcome(self.driver.budget(self.job), already_done=True)
            work, outcome = self._adopt(journal)
            outcome.resumed = journal.has_progress or self.destination.is_mending
            self._finish(work, journal, outcome)
            if outcome.better_cuts:
                self.staging.discard()
                return outcome
            self.staging.remove()
        if self.destination.policy.fsync:
            self.staging.sync()
        return outcome

    def as_share(self, share: Share) -> Outcome:
        try:
            if not share.is_finished():
                with share.claimed(self._plan_grids) as records:
                    if not share.is_finished():
                        return self._do_share(share, records)
        except (OSError, Refusal):
            # A twin of this share may have finished the job, and taken the files away.
            if not share.is_finished():
                raise
        share.clear_leftovers()
        state = ShareState(share.number, share.count)
        return Outcome(self.driver.budget(self.job), already_done=True, share=state)

    def _do_share(self, share: Share, records: ShareRecords) -> Outcome:
        """Write one stretch of the units. The last share then finishes the job as a whole."""
        work, outcome = self._adopt(records.terms)
        stretch, published = work.units.stretch(share.number, share.count), False
        if is_due := share.number in records.missing():
            with share.writing(records):
                journal = records.journal_of(share.number)
                outcome.resumed = journal.has_progress
                assignment = work.assign_share(stretch, journal, records.finished(work.units))
                self._write(work, journal, assignment, outcome).flush()
        missing = records.missing()
        # Only a share that is run again takes over from a publisher, which may have been killed.
        if not missing and (folder := records.take(from_publisher=not is_due)):
            self.staging.enter(folder)
            with share.publishing(records):
                self._finish(work, records.merged_journal(self.staging.work, work.units), outcome)
                published = True
                records.dissolve()
                if self.destination.policy.fsync:
                    self.staging.sync()
        nbytes = work.units.bytes_of(stretch)
        outcome.share = ShareState(share.number, share.count, nbytes, is_due, published, missing)
        return outcome

    def _plan_grids(self) -> Grids:
        self._new_budget = self.driver.budget(self.job)
        return self._new_budget.grids

    def _adopt(self, journal: Journal) -> tuple[StagedWork, Outcome]:
        """Number the work as the journal does, since another process may have begun it."""
        job, budget = self.job, self._new_budget
        if budget is None or budget.grids != journal.grids:
            budget = self.driver.budget(job, journal.grids)
        file_sizes = list(map(job.file_bytes, job.files)) if job.has_sole_writers else []
        units = Units(job.work, budget.schedules, file_sizes)
        work = StagedWork(self.destination, units, self.driver.compare, self.driver.observer.warn)
        return work, Outcome(budget)

    def _finish(self, work: StagedWork, journal: Journal, outcome: Outcome) -> None:
        """Write whatever is not yet soundly staged, and publish."""
        job, hooks = self.job, self.destination.hooks
        check_whole(job.sources)
        assignment = work.assign_rest(journal)
        self._write(work, journal, assignment, outcome)
        paths = job.outputs(work.current_paths()).paths
        if not assignment.skipped:  # Otherwise the outputs passed their review in an earlier run.
            try:
                outcome.better_cuts = hooks.review(paths)
            except Refusal:
                self.staging.clear()  # These outputs are not worth resuming.
                raise
        if not outcome.better_cuts:
            hooks.write_manifest(self.staging.staged(len(job.names)), paths)
            self.destination.sources.check_unchanged()
            self.destination.publish(journal, outcome.budget.workers)

    def _write(
        self, work: StagedWork, journal: Journal, assignment: Assignment, outcome: Outcome
    ) -> Checkpoints:
        checkpoints = Checkpoints(journal, work.make_record, assignment.folder)
        threads = outcome.budget.workers
        for result in self.driver.write(self.job, work.units, threads, assignment, checkpoints):
            outcome.routes += result.routes
            outcome.device_bytes += result.device_bytes
        return checkpoints
