"""The life of a job: claim, write, review, publish. It may be killed at any point."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from arraysplit_cli.engine.commit.destination import Destination
from arraysplit_cli.engine.commit.folder.destination import FolderDestination
from arraysplit_cli.engine.commit.folder.share_records import ShareRecords
from arraysplit_cli.engine.commit.folder.work import StagedWork
from arraysplit_cli.engine.commit.journal import Journal, Progress
from arraysplit_cli.engine.commit.output_files import Assignment
from arraysplit_cli.engine.commit.shares import Share
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.commit.work import OutputWork
from arraysplit_cli.engine.copy.open_files import check_whole
from arraysplit_cli.engine.copy.work import Result
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.first_unfit import naming_first_unfit
from arraysplit_cli.engine.job import Hooks, Job, LazyPaths, Policy
from arraysplit_cli.engine.memory import Budget
from arraysplit_cli.errors import Refusal, SystemRefusal, naming
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.routes import Route, survey
from arraysplit_cli.plan.units import Units
from arraysplit_cli.storage import is_url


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


def _destination(
    job: Job, sources: SourceState, hooks: Hooks, policy: Policy, driver: Driver
) -> Destination:
    if policy.append:
        from arraysplit_cli.engine.commit.folder.archive import ArchiveDestination

        return ArchiveDestination(job, sources, hooks, policy, driver)
    if not is_url(job.folder):
        return FolderDestination(job, sources, hooks, policy, driver)
    from arraysplit_cli.engine.commit.bucket.destination import BucketDestination

    return BucketDestination(job, sources, hooks, policy, driver)


def _share(destination: Destination, number: int, count: int) -> Share:
    if isinstance(destination, FolderDestination):
        from arraysplit_cli.engine.commit.folder.share import FolderShare

        return FolderShare(destination, number, count)
    from arraysplit_cli.engine.commit.bucket.share import BucketShare

    return BucketShare(destination, number, count)


def check_shares(hidden: str, shown: str) -> None:
    """Refuse if this hidden folder is that of shares which have not published their split."""
    remedy = f", or give it up by deleting {hidden}"
    if is_url(hidden):
        from arraysplit_cli.engine.commit.bucket import destination

        destination.check_shares(hidden, shown, remedy)
    elif records := ShareRecords.read(hidden):
        records.check_published(shown, remedy)


def check_destination(
    job: Job, sources: SourceState, hooks: Hooks, policy: Policy, driver: Driver
) -> None:
    """Refuse a job whose outputs are in the way, without touching anything."""
    if not (policy.resume or policy.share):
        destination = _destination(job, sources, hooks, policy, driver)
        destination.check_replaceable(destination.existing(), policy.force)


def run_job(
    job: Job, sources: SourceState, hooks: Hooks, policy: Policy, driver: Driver, dry_run: bool
) -> Outcome:
    destination = _destination(job, sources, hooks, policy, driver)
    if dry_run:
        if not (policy.force or policy.resume or policy.append) and (old := destination.existing()):
            ways = f"--force{', --append' if destination.could_append else ''} or --resume"
            driver.observer.warn(f"{old[-1]} exists, so a real run needs {ways}.")
        budget = _Run(destination, driver).new_budget
        return Outcome(budget, sum(map(survey, budget.plans), Counter()))
    destination.check_outside_sources()
    if temp_dir := driver.resources.temp_dir:
        destination.check_temp_dir(temp_dir)
    with (
        naming_first_unfit(job),
        driver.started(job),
        naming(destination.hidden.folder, "write to"),
    ):
        run = _Run(destination, driver)
        outcome = run.as_share(*policy.share) if policy.share else run.whole()
        outcome.cluster_workers = 0 if outcome.already_done else len(driver.executor.used)
    return outcome


class _Run:
    def __init__(self, destination: Destination, driver: Driver) -> None:
        self.destination, self.driver = destination, driver
        self.job = destination.job
        self._bytes_done = 0
        self._checkpoints: list[Progress] = []

    @cached_property
    def new_budget(self) -> Budget:
        return self.driver.budget(self.job, may_stage=not self.destination.policy.share)

    def whole(self) -> Outcome:
        """Do all of the job, or all that an earlier run left."""
        with self.destination.claimed(lambda: self.new_budget.grids) as journal:
            self.destination.hooks.check_sources()
            if journal is None:
                self.destination.confirm()
                return Outcome(self.new_budget, already_done=True)
            outcome = self._adopt(journal)
            outcome.resumed = journal.has_progress or self.destination.is_mending
            self._finish(journal, outcome)
            if outcome.better_cuts:
                self.destination.discard()
                return outcome
            self.destination.close()
        return outcome

    def as_share(self, number: int, count: int) -> Outcome:
        share = _share(self.destination, number, count)
        try:
            if not share.is_finished():
                with share.claimed(lambda: self.new_budget.grids) as terms:
                    if not share.is_finished():
                        return self._do_share(share, terms)
        except (OSError, Refusal):
            # A twin of this share may have finished the job, and taken the files away.
            if not share.is_finished():
                raise
        share.clear_leftovers()
        self.destination.confirm()
        state = ShareState(share.number, share.count)
        return Outcome(self.new_budget, already_done=True, share=state)

    def _do_share(self, share: Share, terms: Journal) -> Outcome:
        """Write one stretch of the units. The last share then finishes the job as a whole."""
        outcome, published = self._adopt(terms), False
        units = self._units(self.job, outcome.budget)
        stretch = units.stretch(share.number, share.count)
        nbytes = units.bytes_of(stretch)
        if is_due := share.number in share.missing():
            with share.writing(), self.driver.observer.progress("Writing", nbytes) as show:
                work, assignment = share.assign(units, stretch)
                outcome.resumed = work.journal.has_progress
                outcome.add(self._write(work, assignment, outcome.budget, show))
                self._checkpoints.pop().flush()
        missing = share.missing()
        # Only a share that is run again takes over from a publisher, which may have been killed.
        if not missing and share.become_publisher(from_publisher=not is_due):
            with share.publishing():
                self._finish(share.merged_journal(), outcome)
                published = True
        outcome.share = ShareState(share.number, share.count, nbytes, is_due, published, missing)
        return outcome

    def _adopt(self, journal: Journal) -> Outcome:
        """Number the work as the journal does, since another process may have begun it."""
        is_new = "new_budget" in vars(self) and self.new_budget.grids == journal.grids
        return Outcome(self.new_budget if is_new else self.driver.budget(self.job, journal.grids))

    def _units(self, job: Job, budget: Budget) -> Units:
        file_sizes = list(map(job.file_bytes, job.files)) if job.has_sole_writers else []
        return Units(job.writing, budget.schedules, file_sizes)

    def _finish(self, journal: Journal, outcome: Outcome) -> None:
        """Write whatever is not yet soundly staged, and publish."""
        job, destination, budget = self.job, self.destination, outcome.budget
        hooks, published = destination.hooks, destination.published(journal)
        arrays = [plan.source.number for plan in job.work]
        check_whole(job.sources, arrays, all(plan.reads_all for plan in job.work))
        nbytes = budget.temporary_bytes + sum(plan.nbytes for plan in job.writing)
        with self.driver.observer.progress("Writing", nbytes) as show:
            last = self._run_stages(journal, budget, show)
            work = destination.work(last, self._units(last, budget), journal)
            assignment = work.assign_rest(published, destination.sources.sparse)
            with destination.writing_back():
                outcome.add(self._write(work, assignment, budget, show))
        paths = LazyPaths(len(job.names), work.current_paths())
        if not assignment.skipped:  # Otherwise the outputs passed their review in an earlier run.
            try:
                outcome.better_cuts = hooks.review(paths)
            except Refusal as refusal:
                if not isinstance(refusal, SystemRefusal):  # These are not worth resuming.
                    destination.discard()
                raise
        if not outcome.better_cuts:
            numbers = range(len(job.names), len(job.all_names))
            hooks.write_manifest(list(map(destination.record_path, numbers)), paths)
            destination.check_sources()
            destination.publish(journal)

    def _run_stages(self, journal: Journal, budget: Budget, show: Callable[[int], None]) -> Job:
        """Fill any intermediates, and return the job that makes the outputs from them."""
        if not budget.temporary_bytes:
            return self.job
        from arraysplit_cli.engine.stages import chain_of, units_of_stage

        folder = self.destination.temporary_folder()
        chain = chain_of(self.job.sources, budget, folder)
        self.destination.prepare_stages(chain.stages, folder, is_new=not journal.has_progress)
        for job in chain.stages:
            work = self._stage_work(job, units_of_stage(job), journal)
            self._write(work, work.assign_rest(Ranges(), False), budget, show)
        last = {plan.array: plan for plan in chain.plans}
        plans = [last.get(plan.array, plan) for plan in self.job.plans]
        return replace(self.job, plans=plans, sources=chain.sources)

    def _stage_work(self, job: Job, units: Units, journal: Journal) -> OutputWork:
        if is_url(job.folder):
            from arraysplit_cli.engine.commit.bucket.work import BucketStage

            return BucketStage(job, units, journal, self.driver)
        return StagedWork(job, units, journal, self.driver)

    def _write(
        self, work: OutputWork, assignment: Assignment, budget: Budget, show: Callable[[int], None]
    ) -> list[Result]:
        """Write some units, and journal them as they become safe."""
        self._checkpoints.append(own := work.progress())
        earlier = self._bytes_done + work.units.bytes_of(assignment.kept)
        self._bytes_done = earlier + work.units.bytes_of(assignment.todo)

        def tick(nbytes: int) -> None:
            show(earlier + nbytes)
            for checkpoints in self._checkpoints:  # An earlier stage's end is journalled now.
                checkpoints.tick()

        return self.driver.write(
            work.job, work.units, assignment, budget.workers, tick, own.finished
        )
