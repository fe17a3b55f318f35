"""The life of a job: check, stage, write, publish. It may be killed at any point of it."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

from arraysplit_cli import backends
from arraysplit_cli.engine.files import Lazily
from arraysplit_cli.engine.flush import sync_tree
from arraysplit_cli.engine.job import Job
from arraysplit_cli.engine.journal import Journal
from arraysplit_cli.engine.memory import Budget, Resources, fit
from arraysplit_cli.engine.observer import Observer
from arraysplit_cli.engine.paths import unique_name
from arraysplit_cli.engine.pool import footprint
from arraysplit_cli.engine.roster import Roster, ShareState
from arraysplit_cli.engine.sources import SourceState
from arraysplit_cli.engine.staging import Staging
from arraysplit_cli.engine.sweep import Tally
from arraysplit_cli.engine.threads import Crew
from arraysplit_cli.engine.writing import write_staged
from arraysplit_cli.errors import Refusal, SystemRefusal, about, count_text, naming, size_text
from arraysplit_cli.formats.detection import is_only_a_store
from arraysplit_cli.plan.schedule import Schedule


class Policy(NamedTuple):
    force: bool = False
    resume: bool = False
    fsync: bool = False
    share: tuple[int, int] | None = None
    """(K, N): do only the K-th of N shares."""


class Outcome(NamedTuple):
    budget: Budget
    tally: Tally
    resumed: bool = False
    already_done: bool = False
    share: ShareState | None = None
    cluster_workers: int = 0


class Delivery:
    """Each command says how to recognise its finished output, and what its manifest is."""

    def __init__(self, job: Job, resources: Resources, policy: Policy, observer: Observer) -> None:
        self.job, self.resources, self.policy, self.observer = job, resources, policy, observer
        self.staging = Staging(job.folder, job.all_names[-1])
        self.backend = backends.load("cpu")
        """Until the job runs: a dry run needs no device."""

    def is_finished(self) -> bool:
        """Whether the outputs, which all exist, are what this job would make."""
        raise NotImplementedError

    def earlier_outputs(self) -> set[str]:
        """What an earlier job of the same name published."""
        return set()

    def check_unclaimed(self, names: list[str]) -> None:
        """Refuse to replace existing files that belong to some other job."""

    def before_writing(self) -> None:
        """A last check of the sources, which may read their values."""

    def seal(self, path: str) -> None:
        """Check the staged files, and write the manifest, if there is one, to `path`."""

    @cached_property
    def sources(self) -> SourceState:
        files = self.job.sources
        present = [path for number, path in enumerate(files.paths) if files.kind(number)]
        return SourceState([*present, *self.job.depends])

    def budget(self, journal: Journal | None = None) -> Budget:
        job = self.job
        held = footprint(job.sources, job.outputs(Lazily(len(job.names), job.path)))
        schedules = None
        if journal:
            grids = zip(job.work, journal.grids, strict=True)
            schedules = [Schedule(plan.outputs.extent, *grid) for plan, grid in grids]
        with about(job.sources.paths[0] if len(job.sources.paths) == 1 else job.path(0)):
            budget = fit(job.work, self.resources, self.backend, held, schedules)
        if budget.note:
            self.observer.note(budget.note)
        return budget

    def existing(self) -> list[str]:
        folder = self.staging.folder
        present = set(os.listdir(folder)) if os.path.exists(folder) else set()
        return [name for name in self.job.all_names if name in present]

    def prepare(self) -> None:
        if not self.resources.scheduler:  # Else the workers have the device.
            self.backend = backends.load(self.resources.backend, self.resources.device)
        for note in self.backend.notes(self.job.work):
            self.observer.note(note)
        self.sources.check_outside(self.staging.folder)

    def run(self) -> Outcome:
        self.prepare()
        with self._connected(), naming(self.staging.folder, "write to"):
            if not self.staging.exists() and (outcome := self._if_finished()):
                return outcome
            with self.staging.locked():
                journal = self._resumable()
                try:
                    with naming(self.staging.shown, "write"):
                        return self._run_locked(journal)
                except Exception as error:
                    self._abandon(error)
                    raise

    @contextmanager
    def _connected(self) -> Iterator[None]:
        """To the cluster, if there is one: for the writing, and for the passes of the hooks."""
        if not (resources := self.resources).scheduler:
            yield
            return
        from arraysplit_cli.engine.cluster import connected

        with connected(resources, self.job, self.observer) as cluster:
            self.resources = resources._replace(cluster=cluster)
            try:
                yield
            finally:
                self.resources = resources

    def _if_finished(self) -> Outcome | None:
        """Also refuses existing output that may not be replaced."""
        existing = self.existing()
        if self.policy.resume and len(existing) == len(self.job.all_names) and self.is_finished():
            return Outcome(self.budget(), Tally(Counter()), already_done=True)
        self.check_replaceable(existing, self.policy.force)
        return None

    def _resumable(self) -> Journal | None:
        """The journal to go on with. Refuses, touching nothing, rather than lose work."""
        policy, output = self.policy, self.staging.shown
        if policy.force and not policy.resume:
            return None
        if not policy.force and (roster := Roster.read(self.staging.path)):
            roster.check_published(output, ", or start again with --force")
        journal = Journal.read(self.staging.journal)
        if journal is None:
            return None
        same = (journal.plan, journal.sources) == (self.job.fingerprint, self.sources.stamp)
        if same and policy.resume:
            return journal
        if policy.force or not (policy.resume or journal.has_progress):
            return None
        if not policy.resume:
            raise Refusal(f"a job writing {output} was interrupted. Use --resume or --force.")
        changed = "options" if journal.sources == self.sources.stamp else "source"
        raise Refusal(f"cannot resume {output}: the {changed} changed. Start again with --force.")

    def _run_locked(self, journal: Journal | None) -> Outcome:
        staging = self.staging
        force = self.policy.force or bool(journal and journal.force)
        resumed = bool(journal and journal.has_progress)
        if journal is None and (outcome := self._if_finished()):
            staging.remove()
            return outcome
        budget = self.budget(journal if resumed else None)
        if journal is None or not resumed:
            staging.clear()
            journal = self.new_run(budget, force)
            journal.begin()
        staging.enter(journal.run)

        tally = Tally(Counter()) if journal.complete else self._write(journal, budget)
        self.publish(journal, force, budget.workers)
        staging.remove()
        if self.policy.fsync:
            staging.sync()
        cluster = self.resources.cluster
        return Outcome(budget, tally, resumed, cluster_workers=len(cluster.used) if cluster else 0)

    def new_run(self, budget: Budget, force: bool) -> Journal:
        """Makes the run's folder. Its journal is not yet on the disk."""
        self._check_space()
        self.before_writing()
        os.mkdir(os.path.join(self.staging.path, run := unique_name()))
        grids = [schedule.grids for schedule in budget.schedules]
        plan, sources = self.job.fingerprint, self.sources.stamp
        return Journal(self.staging.journal, plan, sources, force, grids, run)

    def _write(self, journal: Journal, budget: Budget) -> Tally:
        job, staging = self.job, self.staging
        staging.drop_attempts()
        if self.resources.cluster:
            from arraysplit_cli.engine.dispatch import write_on_cluster

            return write_on_cluster(job, staging, journal, budget, self.resources, self.observer)
        return write_staged(
            job, staging, journal, budget, self.backend, self.sources.sparse, self.observer
        )

    def publish(self, journal: Journal, force: bool, workers: int) -> None:
        """Seal the staged files and give them their names, or go on with that after a kill."""
        staging, names = self.staging, self.job.all_names
        if not journal.complete:
            self.seal(staging.staged(len(self.job.names)))
            self.sources.check_unchanged()

        def sync(number: int) -> None:
            if os.path.exists(staging.staged(number)):
                sync_tree(staging.staged(number))

        if self.policy.fsync:
            Crew(workers).each(len(names), sync)
        with staging.publishing():
            # Once more, as another job may have taken the names meanwhile.
            claims = staging.claims()
            self.check_replaceable([n for n in self.existing() if n not in claims], force)
            claims |= self.earlier_outputs() if force else set()
            surplus = [name for name in claims.difference(names) if not self._obstacle(name)]
            staging.claim([*names, *surplus])
            journal.record(complete=True)
            staging.publish(names, surplus)

    def check_replaceable(self, existing: list[str], force: bool) -> None:
        for name in existing:
            if obstacle := self._obstacle(name):
                raise Refusal(
                    f"{os.path.join(self.job.folder, name)} {obstacle}. Choose another output."
                )
        if existing and not force:
            more = f", with {count_text(len(existing) - 1, 'other output')}" * (len(existing) > 1)
            stale = ", but is incomplete or not what this job makes" * self.policy.resume
            path = os.path.join(self.job.folder, existing[-1])
            raise Refusal(f"{path} already exists{more}{stale}. Use --force to replace it.")
        if existing:
            self.check_unclaimed(existing)

    def _obstacle(self, name: str) -> str | None:
        path = os.path.join(self.job.folder, name)
        if not os.path.exists(path):
            return None
        if source := self.sources.endangered_by(path):
            return f"would replace the source {source}"
        if os.path.isdir(path):
            return None if is_only_a_store(path) else "is a folder that holds other files"
        return None if os.path.isfile(path) else "is a pipe or a device"

    def _check_space(self) -> None:
        flat = sum(plan.nbytes for plan in self.job.work if plan.outputs.layouts[0].flat)
        free = shutil.disk_usage(self.staging.path).free
        if flat > free and not self.sources.sparse:
            raise SystemRefusal(
                f"no space in {self.staging.folder}: the output needs {size_text(flat)}, "
                f"and the disk has {size_text(free)} free."
            )

    def _abandon(self, error: Exception) -> None:
        with suppress(OSError, Refusal):
            journal = Journal.read(self.staging.journal)
            if journal and journal.has_progress:
                error.add_note(f"Finished work is kept in {self.staging.path}, for --resume.")
            else:
                self.staging.discard()
