"""The folder that a job writes to: what may be replaced there, claiming it, and publishing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from arraysplit_cli.engine.commit.fingerprint import fingerprint
from arraysplit_cli.engine.commit.journal import Journal
from arraysplit_cli.engine.commit.share_records import ShareRecords
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.commit.staging import Staging, check_space, staged_files, unique_name
from arraysplit_cli.engine.commit.sync import sync_tree
from arraysplit_cli.engine.executors.threads import Threads
from arraysplit_cli.engine.job import Hooks, Job, Policy
from arraysplit_cli.engine.memory import Grids
from arraysplit_cli.errors import Refusal, UsageError, count_text, naming
from arraysplit_cli.formats import is_only_a_store
from arraysplit_cli.model.constants import UnfitValue
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.model.ranges import Ranges


class Destination:
    def __init__(
        self, job: Job, sources: SourceState, hooks: Hooks, policy: Policy, warn: Warn
    ) -> None:
        self.job, self.sources, self.hooks, self.policy = job, sources, hooks, policy
        self.staging = Staging(job.folder, job.all_names[-1], warn)
        self.missing: Ranges | None = None
        """If this very job published here before, these of its outputs are gone."""

    def existing(self) -> list[str]:
        folder = self.staging.folder
        present = set(os.listdir(folder)) if os.path.exists(folder) else set()
        return [name for name in self.job.all_names if name in present]

    def check_temp_dir(self, folder: str) -> None:
        """Refuse a temporary folder that is, or lies within, a source or an output."""
        first = os.path.relpath(os.path.realpath(folder), os.path.realpath(self.staging.folder))
        if self.sources.holding(folder) or first.split("/")[0] in self.job.all_names:
            raise UsageError(
                f"--temp-dir {folder} lies within a source or an output. Choose another."
            )

    def is_finished(self) -> bool:
        """Find out whether the outputs exist, and are what this job would make."""
        self.missing = self.hooks.find_missing() if os.path.exists(self.staging.shown) else None
        return self.missing is not None and not self.missing

    def freshen(self) -> None:
        """Make finished outputs newer than their sources, or Make would run the job for ever."""
        with suppress(OSError):
            if os.stat(self.staging.shown).st_mtime_ns < self.sources.modified_ns:
                for name in self.job.all_names:
                    os.utime(os.path.join(self.job.folder, name))

    @property
    def is_mending(self) -> bool:
        """Whether the job goes on with its own published outputs, some of which are gone."""
        return self.policy.resume and self.missing is not None

    def published(self, journal: Journal) -> Ranges:
        """Return the outputs that this job published before, and that stay as they are."""
        is_forced = self.policy.force or journal.force
        return Ranges() if self.missing is None or is_forced else self.job.files - self.missing

    @contextmanager
    def claimed(self, plan_grids: Callable[[], Grids]) -> Iterator[Journal | None]:
        """Lock out other jobs, and give the journal to go on with, or None if all is done."""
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
        """Return the journal to go on with. Refuse, touching nothing, rather than lose work."""
        policy, output = self.policy, self.staging.shown
        if policy.force and not policy.resume:
            return None
        if not policy.force and (shares := ShareRecords.read(self.staging.path)):
            shares.check_published(output, ", or start again with --force")
        journal = Journal.read(self.staging.journal)
        if journal is None:
            return None
        changed = self.what_changed(journal)
        if policy.resume and not changed:
            return journal
        if policy.force or not (policy.resume or journal.has_progress):
            return None
        if not policy.resume:
            raise Refusal(f"a job writing {output} was interrupted. Use --resume or --force.")
        raise Refusal(f"cannot resume {output}: the {changed} changed. Start again with --force.")

    def what_changed(self, journal: Journal) -> str | None:
        """Return "source" or "options" if the journal is that of another job."""
        if not self.sources.has_stamp(journal.source_stamp):
            return "source"
        return None if journal.fingerprint == fingerprint(self.job, journal.version) else "options"

    def _begin(self, journal: Journal | None, plan_grids: Callable[[], Grids]) -> Journal | None:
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

    def check_replaceable(self, existing: list[str], force: bool) -> set[str]:
        """Refuse, or return all names of the earlier job whose outputs are to be replaced."""
        for name in existing:
            if obstacle := self._obstacle(name):
                path = os.path.join(self.job.folder, name)
                raise Refusal(f"{path} {obstacle}. Choose another output.")
        if existing and not (force or self.is_mending):
            fact = f"{os.path.join(self.job.folder, existing[-1])} already exists"
            if len(existing) > 1:
                fact += f", with {count_text(len(existing) - 1, 'other output')}"
            if self.policy.resume:
                fact += ", but is incomplete or not what this job makes"
            raise Refusal(f"{fact}. Use --force to replace it.")
        return self.hooks.check_replacing(existing) if existing else set()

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
