"""A local folder, as the place that a job writes to: it is locked, and published by renames."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from arraysplit_cli.engine.commit.destination import Destination, PlanGrids
from arraysplit_cli.engine.commit.fingerprint import fingerprint
from arraysplit_cli.engine.commit.hidden_folder import unique_name
from arraysplit_cli.engine.commit.journal import Journal
from arraysplit_cli.engine.commit.share_records import ShareRecords
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.commit.staged_work import StagedWork
from arraysplit_cli.engine.commit.staging import Staging, check_space, prepare_stages, staged_files
from arraysplit_cli.engine.commit.sync import sync_tree
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.executors.threads import Threads
from arraysplit_cli.engine.job import Hooks, Job, Policy
from arraysplit_cli.engine.memory import Grids
from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.formats import is_only_a_store
from arraysplit_cli.model.constants import UnfitValue
from arraysplit_cli.plan.units import Units


class FolderDestination(Destination):
    def __init__(
        self, job: Job, sources: SourceState, hooks: Hooks, policy: Policy, driver: Driver
    ) -> None:
        super().__init__(job, sources, hooks, policy, driver)
        self.hidden = self.staging = Staging(job.folder, job.all_names[-1], driver.observer.warn)

    def existing(self) -> list[str]:
        folder = self.staging.folder
        present = set(os.listdir(folder)) if os.path.exists(folder) else set()
        return [name for name in self.job.all_names if name in present]

    def freshen(self) -> None:
        """Make finished outputs newer than their sources, or Make would run the job for ever."""
        with suppress(OSError):
            if os.stat(self.staging.shown).st_mtime_ns < self.sources.modified_ns:
                for name in self.job.all_names:
                    os.utime(os.path.join(self.job.folder, name))

    @contextmanager
    def claimed(self, plan_grids: PlanGrids) -> Iterator[Journal | None]:
        staging = self.staging
        if not staging.exists() and self._check_outputs():
            yield None
            return
        with staging.locked():
            journal = self._resumable()
            try:
                with naming(staging.shown, "write"):
                    yield self._begin(journal, plan_grids)
            except Exception as error:
                self._abandon(error)
                raise

    def _check_outputs(self) -> bool:
        """Return whether --resume has nothing to do. Refuse outputs that may not be replaced."""
        if self.policy.resume and self.is_finished():
            return True
        self.check_replaceable(self.existing(), self.policy.force)
        return False

    def _resumable(self) -> Journal | None:
        policy, output = self.policy, self.staging.shown
        if policy.force and not policy.resume:
            return None
        if not policy.force and (shares := ShareRecords.read(self.staging.path)):
            shares.check_published(output, ", or start again with --force")
        journal = None
        # With --force, a job starts again where its journal cannot be read.
        with suppress(Refusal) if policy.force else nullcontext():
            journal = Journal.read(self.staging.journal)
        return journal if journal and self.may_resume(journal, journal.has_progress) else None

    def _begin(self, journal: Journal | None, plan_grids: PlanGrids) -> Journal | None:
        force = self.policy.force or bool(journal and journal.force)
        if journal is None:
            is_finished = self._check_outputs()
        else:
            is_finished = not (force or journal.complete) and self.is_finished()
        if is_finished:
            self.staging.remove()
            return None
        if journal is None or not journal.has_progress:
            grids = plan_grids()
            self.staging.clear()
            (journal := self.new_run(grids, force)).write()
        self.staging.enter(journal.run)
        return journal

    def new_run(self, grids: Grids, force: bool) -> Journal:
        """Make the folder of a new run, and return its journal, which is not yet on the disk."""
        check_space(self.staging.path, self.staging.folder, "the output", self.known_bytes)
        self.hooks.before_writing()
        os.mkdir(os.path.join(self.staging.path, run := unique_name()))
        stamp = self.sources.stamp
        return Journal(self.staging.journal, fingerprint(self.job), stamp, force, grids, run)

    def work(self, job: Job, units: Units) -> StagedWork:
        driver = self.driver
        return StagedWork(job, units, self.staging.work, driver.compare, driver.observer.warn)

    def temporary_folder(self) -> str:
        if parent := self.driver.resources.temp_dir:
            return self.staging.temporary_folder(parent)
        return self.staging.noted_temporary_folder() or os.path.join(self.staging.work, "stages")

    def prepare_stages(self, stages: Sequence[Job], folder: str, is_new: bool) -> None:
        outputs = self.known_bytes if is_new else 0
        prepare_stages(stages, folder, self.driver.temp_dir, outputs, self.staging.work)

    def record_path(self, number: int) -> str:
        return self.staging.staged(number)

    def discard(self) -> None:
        self.staging.discard()

    def close(self) -> None:
        self.staging.remove()

    def sync(self) -> None:
        self.staging.sync()

    def publish(self, journal: Journal, threads: int) -> None:
        """Give the staged files their names, or go on with that after a kill."""
        staging, names = self.staging, self.job.all_names
        if self.policy.fsync:
            Threads(threads).each(
                staged_files(staging.work), lambda n: sync_tree(staging.staged(n))
            )
        with staging.publishing():
            # The names are checked once more, as another job may have taken them meanwhile.
            claims, force = staging.claims(), self.policy.force or journal.force
            claims |= self.check_replaceable([n for n in self.existing() if n not in claims], force)
            surplus = [name for name in claims.difference(names) if not self._obstacle(name)]
            staging.claim([*names, *surplus])
            journal.record_complete()
            staging.publish(names, surplus)

    def _obstacle(self, name: str) -> str | None:
        path = os.path.join(self.job.folder, name)
        if not os.path.exists(path):
            return None
        if source := self.sources.endangered_by(path):
            return f"would replace the source {source}"
        if os.path.isdir(path):
            return None if is_only_a_store(path) else "is a folder that holds other files"
        return None if os.path.isfile(path) else "is a pipe or a device"

    @property
    def known_bytes(self) -> int:
        """The outputs will surely take this much more space."""
        if self.sources.sparse or self.is_mending:
            return 0
        return sum(plan.nbytes for plan in self.job.work if plan.outputs.layouts[0].flat)

    def _abandon(self, error: Exception) -> None:
        with suppress(OSError, Refusal):
            journal = Journal.read(self.staging.journal)
            # A job that has met a value which it cannot store will never finish.
            if journal and journal.has_progress and not isinstance(error, UnfitValue):
                error.add_note(f"Finished work is kept in {self.staging.path}, for --resume.")
            else:
                self.staging.discard()
