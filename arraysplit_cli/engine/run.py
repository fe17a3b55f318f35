"""The life of a job: claim, write, review, publish. It may be killed at any point."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from arraysplit_cli.engine.commit.destination import Destination
from arraysplit_cli.engine.commit.journal import Checkpoints, Journal
from arraysplit_cli.engine.commit.output_files import Assignment
from arraysplit_cli.engine.commit.share_records import ShareRecords
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.commit.staged_work import StagedWork
from arraysplit_cli.engine.commit.staging import prepare_stages
from arraysplit_cli.engine.copy.open_files import OpenFiles, check_whole
from arraysplit_cli.engine.copy.work import Result
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Hooks, Job, Policy
from arraysplit_cli.engine.memory import Budget
from arraysplit_cli.errors import Refusal, SystemRefusal, naming
from arraysplit_cli.model.constants import UnfitValue
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.routes import Route, survey
from arraysplit_cli.plan.units import Units

if TYPE_CHECKING:
    from arraysplit_cli.engine.commit.share import Share

_NO_STAGES_IN_SHARES = (
    "The job would fit in two stages, but --task cannot run those, as shares never wait for each "
    "other. Leave out --task, or use --scheduler in its place."
)


class ShareState(NamedTuple):
    number: int
    shares: int
    nbytes: int = 0
    written: bool = False
    """Whether this process wrote the share, and not an earlier one."""
    published: bool = False
    """Whether this process published the job."""
    missing: Sequence[int] = ()


@dataclass(eq=False, repr=False)
class Outcome:
    """What one process did of a job."""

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

    def add(self, results: Sequence[Result]) -> None:
        for result in results:
            self.routes += result.routes
            self.device_bytes += result.device_bytes


def check_destination(job: Job, sources: SourceState, hooks: Hooks, policy: Policy) -> None:
    """Refuse a job whose outputs are in the way, without touching anything."""
    if not (policy.resume or policy.share):
        destination = Destination(job, sources, hooks, policy, lambda message: None)
        destination.check_replaceable(destination.existing(), policy.force)


def run_job(
    job: Job, sources: SourceState, hooks: Hooks, policy: Policy, driver: Driver, dry_run: bool
) -> Outcome:
    destination = Destination(job, sources, hooks, policy, driver.observer.warn)
    if dry_run:
        if not (policy.force or policy.resume) and (existing := destination.existing()):
            driver.observer.warn(f"{existing[-1]} exists, so a real run needs --force or --resume.")
        budget = _Run(destination, driver).new_budget
        return Outcome(budget, sum(map(survey, budget.plans), Counter()))
    sources.check_outside(destination.staging.folder)
    if temp_dir := driver.resources.temp_dir:
        destination.check_temp_dir(temp_dir)
    with (
        _naming_first_unfit(job),
        driver.started(job),
        naming(destination.staging.folder, "write to"),
    ):
        run = _Run(destination, driver)
        outcome = run.as_share(*policy.share) if policy.share else run.whole()
        outcome.cluster_workers = 0 if outcome.already_done else len(driver.executor.used)
    return outcome


@contextmanager
def _naming_first_unfit(job: Job) -> Iterator[None]:
    """A thread may meet any element that a transform refuses, so the first is then searched for."""
    try:
        yield
    except UnfitValue as met:
        from arraysplit_cli.engine.copy.picking import first_unfit

        with OpenFiles(job.sources) as files:
            firsts = (first_unfit(plan, files) for plan in job.work if plan.transforms)
            raise next(filter(None, firsts), met) from None


class _Run:
    def __init__(self, destination: Destination, driver: Driver) -> None:
        self.destination, self.driver = destination, driver
        self.job, self.staging = destination.job, destination.staging
        self._bytes_done = 0
        self._checkpoints: list[Checkpoints] = []

    @cached_property
    def new_budget(self) -> Budget:
        no_stages = _NO_STAGES_IN_SHARES if self.destination.policy.share else None
        return self.driver.budget(self.job, no_stages=no_stages)

    def whole(self) -> Outcome:
        """Do all of the job, or all that an earlier run left."""
        with self.destination.claimed(lambda: self.new_budget.grids) as journal:
            self.destination.hooks.check_sources()
            if journal is None:
                self.destination.freshen()
                return Outcome(self.new_budget, already_done=True)
            outcome = self._adopt(journal)
            outcome.resumed = journal.has_progress or self.destination.is_mending
            self._finish(journal, outcome)
            if outcome.better_cuts:
                self.staging.discard()
                return outcome
            self.staging.remove()
        if self.destination.policy.fsync:
            self.staging.sync()
        return outcome

    def as_share(self, number: int, count: int) -> Outcome:
        from arraysplit_cli.engine.commit.share import Share

        share = Share(self.destination, number, count)
        try:
            if not share.is_finished():
                with share.claimed(lambda: self.new_budget.grids) as records:
                    if not share.is_finished():
                        return self._do_share(share, records)
        except (OSError, Refusal):
            # A twin of this share may have finished the job, and taken the files away.
            if not share.is_finished():
                raise
        share.clear_leftovers()
        state = ShareState(share.number, share.count)
        return Outcome(self.new_budget, already_done=True, share=state)

    def _do_share(self, share: "Share", records: ShareRecords) -> Outcome:
        """Write one stretch of the units. The last share then finishes the job as a whole."""
        outcome, published = self._adopt(records.terms), False
        work = self._staged_work(self.job, outcome.budget)
        stretch = work.units.stretch(share.number, share.count)
        nbytes = work.units.bytes_of(stretch)
        if is_due := share.number in records.missing():
            with share.writing(records), self.driver.observer.progress("Writing", nbytes) as show:
                journal = records.journal_of(share.number)
                outcome.resumed = journal.has_progress
                assignment = work.assign_share(stretch, journal, records.finished(work.units))
                outcome.add(self._write(work, journal, assignment, outcome.budget, show))
                self._checkpoints.pop().flush()
        missing = records.missing()
        # Only a share that is run again takes over from a publisher, which may have been killed.
        if not missing and (folder := records.take(from_publisher=not is_due)):
            self.staging.enter(folder)
            with share.publishing(records):
                self._finish(records.merged_journal(self.staging.work, work.units), outcome)
                published = True
                records.dissolve()
                if self.destination.policy.fsync:
                    self.staging.sync()
        outcome.share = ShareState(share.number, share.count, nbytes, is_due, published, missing)
        return outcome

    def _adopt(self, journal: Journal) -> Outcome:
        """Number the work as the journal does, since another process may have begun it."""
        is_new = "new_budget" in vars(self) and self.new_budget.grids == journal.grids
        return Outcome(self.new_budget if is_new else self.driver.budget(self.job, journal.grids))

    def _staged_work(self, job: Job, budget: Budget) -> StagedWork:
        file_sizes = list(map(job.file_bytes, job.files)) if job.has_sole_writers else []
        units, driver = Units(job.writing, budget.schedules, file_sizes), self.driver
        return StagedWork(job, units, self.staging.work, driver.compare, driver.observer.warn)

    def _finish(self, journal: Journal, outcome: Outcome) -> None:
        """Write whatever is not yet soundly staged, and publish."""
        job, destination, budget = self.job, self.destination, outcome.budget
        hooks, published = destination.hooks, destination.published(journal)
        check_whole(job.sources, all(plan.reads_all for plan in job.work))
        nbytes = budget.temporary_bytes + sum(plan.nbytes for plan in job.writing)
        with self.driver.observer.progress("Writing", nbytes) as show:
            work = self._staged_work(self._run_stages(journal, budget, show), budget)
            assignment = work.assign_rest(journal, published, destination.sources.sparse)
            outcome.add(self._write(work, journal, assignment, budget, show))
        paths = job.outputs(work.current_paths()).paths
        if not assignment.skipped:  # Otherwise the outputs passed their review in an earlier run.
            try:
                outcome.better_cuts = hooks.review(paths)
            except Refusal as refusal:
                if not isinstance(refusal, SystemRefusal):  # These are not worth resuming.
                    self.staging.clear()
                raise
        if not outcome.better_cuts:
            numbers = range(len(job.names), len(job.all_names))
            hooks.write_manifest(list(map(self.staging.staged, numbers)), paths)
            self.destination.sources.check_unchanged()
            self.destination.publish(journal, outcome.budget.workers)

    def _run_stages(self, journal: Journal, budget: Budget, show: Callable[[int], None]) -> Job:
        """Fill any intermediates, and return the job that makes the outputs from them."""
        if not budget.temporary_bytes:
            return self.job
        from arraysplit_cli.engine.stages import chain_of, units_of_stage

        driver, staging = self.driver, self.staging
        folder = staging.temporary_folder(driver.resources.temp_dir)
        chain = chain_of(self.job.sources, budget, folder)
        outputs = 0 if journal.has_progress else self.destination.known_bytes
        prepare_stages(chain.stages, folder, driver.temp_dir, outputs, staging.work)
        for job in chain.stages:
            units, (key,) = units_of_stage(job), job.names
            work = StagedWork(job, units, job.folder, driver.compare, driver.observer.warn, key)
            self._write(work, journal, work.assign_rest(journal, Ranges(), False), budget, show)
        last = {plan.array: plan for plan in chain.plans}
        plans = [last.get(plan.array, plan) for plan in self.job.plans]
        return replace(self.job, plans=plans, sources=chain.sources)

    def _write(
        self,
        work: StagedWork,
        journal: Journal,
        assignment: Assignment,
        budget: Budget,
        show: Callable[[int], None],
    ) -> list[Result]:
        """Write some units, and journal them as they reach the disk."""
        self._checkpoints.append(own := Checkpoints(journal, work.make_record, assignment.folder))
        earlier = self._bytes_done + work.units.bytes_of(assignment.kept)
        self._bytes_done = earlier + work.units.bytes_of(assignment.todo)

        def tick(nbytes: int) -> None:
            show(earlier + nbytes)
            for checkpoints in self._checkpoints:  # An earlier stage's end is journalled now.
                checkpoints.tick()

        return self.driver.write(
            work.job, work.units, assignment, budget.workers, tick, own.finished
        )
