"""The place that a job writes to, and the rules that hold in every kind: what may be replaced, and
what may be resumed. `folder/` and `bucket/` each have their own way to claim and to publish."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property

from arraysplit_cli.engine.commit.fingerprint import fingerprint
from arraysplit_cli.engine.commit.hidden_folder import HiddenFolder
from arraysplit_cli.engine.commit.journal import Journal
from arraysplit_cli.engine.commit.read_files import ReadFiles
from arraysplit_cli.engine.commit.scratch import prepare_stages
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.commit.work import OutputWork
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Hooks, Job, Policy
from arraysplit_cli.engine.memory import Grids
from arraysplit_cli.errors import Refusal, SourceChanged, UsageError, count_text
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.units import Units
from arraysplit_cli.storage import each, is_url, locate, resolved

PlanGrids = Callable[[], Grids]


@dataclass(eq=False, repr=False)
class Destination(ABC):
    job: Job
    sources: SourceState
    hooks: Hooks
    policy: Policy
    driver: Driver

    def __post_init__(self) -> None:
        self.hidden = HiddenFolder(self.job.folder, self.job.all_names[-1])
        self.missing: Ranges | None = None
        """If this very job published here before, these of its outputs are gone."""
        self._is_outdated = False
        """Whether the outputs are known to be those of the sources as they once were."""

    @cached_property
    def read(self) -> ReadFiles:
        read = self.policy.read or ReadFiles()
        read.add([*self.sources.paths, *self.sources.links])
        return read

    @cached_property
    def attached(self) -> set[str]:
        return {attachment.name for attachment in self.job.contents.attachments}

    @abstractmethod
    def existing(self) -> list[str]:
        """Return those of the job's names that are taken."""

    @abstractmethod
    def _obstacle(self, name: str) -> str | None:
        """Say why what has this name is not of a kind that may be replaced."""

    @abstractmethod
    def claimed(self, plan_grids: PlanGrids) -> AbstractContextManager[Journal | None]:
        """Lock out other jobs, and give the journal to go on with, or None if all is done."""

    @abstractmethod
    def work(self, job: Job, units: Units, journal: Journal) -> OutputWork:
        """`job` is the destination's own, perhaps reading from intermediates."""

    @abstractmethod
    def temporary_folder(self) -> str:
        """Return the folder for intermediates: that of an earlier run, or else a new one."""

    def prepare_stages(self, stages: Sequence[Job], folder: str, is_new: bool) -> None:
        prepare_stages(stages, folder, self.driver.temp_dir)

    @abstractmethod
    def record_path(self, number: int) -> str:
        """Return where the manifest, or its sidecar, waits to be published."""

    def check_sources(self) -> None:
        """Refuse to publish if a source has changed since the job began."""
        self.sources.check_unchanged()

    @abstractmethod
    def publish(self, journal: Journal) -> None: ...

    @abstractmethod
    def discard(self) -> None:
        """Give up all that the run has written."""

    @abstractmethod
    def close(self) -> None:
        """Remove the hidden folder of a job that is published."""

    def writing_back(self) -> AbstractContextManager[None]:
        """Send the outputs on their way to the disk while they are written."""
        return nullcontext()

    def confirm(self) -> None:
        """Make outputs that were finished already as durable and as recent as new ones."""
        return

    def check_outside_sources(self) -> None:
        if source := self.read.holding(folder := self.hidden.folder):
            raise Refusal(f"{folder} lies within the source {source}. Choose another output.")

    def check_temp_dir(self, folder: str) -> None:
        """Refuse a temporary folder that is, or lies within, a source or an output."""
        first = os.path.relpath(resolved(folder), resolved(self.hidden.folder))
        if self.read.holding(folder) or first.split("/")[0] in self.job.all_names:
            raise UsageError(
                f"--temp-dir {folder} lies within a source or an output. Choose another."
            )

    def is_finished(self) -> bool:
        """Find out whether the outputs exist, and are what this job would make."""
        try:
            self.missing = self.hooks.find_missing() if locate(self.hidden.shown).kind() else None
        except SourceChanged:
            self.missing, self._is_outdated = None, True
        return self.missing is not None and not self.missing

    @property
    def is_mending(self) -> bool:
        """Whether the job goes on with its own published outputs, some of which are gone."""
        return self.policy.resume and self.missing is not None

    @property
    def could_append(self) -> bool:
        is_local = not is_url(self.job.folder)
        return self.policy.append is not None and is_local and self.job.contents.format != "raw"

    def published(self, journal: Journal) -> Ranges:
        """Return the outputs that this job published before, and that stay as they are."""
        is_forced = self.policy.force or journal.force
        return Ranges() if self.missing is None or is_forced else self.job.files - self.missing

    def may_resume(self, journal: Journal, has_progress: bool) -> bool:
        """Whether to go on with an earlier run. Refuse, touching nothing, rather than lose work."""
        policy, output, changed = self.policy, self.hidden.shown, self.what_changed(journal)
        if journal.is_foreign:  # It vouches for no work, so going on with it begins the job anew.
            self.driver.observer.note(f"another release began {output}, so the job starts again.")
            return policy.resume
        if policy.resume and not changed:
            return True
        if policy.force or not (policy.resume or has_progress):
            return False
        if not policy.resume:
            raise Refusal(f"a job writing {output} was interrupted. Use --resume or --force.")
        raise Refusal(f"cannot resume {output}: the {changed} changed. Start again with --force.")

    def what_changed(self, journal: Journal) -> str | None:
        """Return "source" or "options" if the journal is that of another job."""
        if self.sources.stamp != journal.source_stamp:
            return "source"
        return None if journal.fingerprint == fingerprint(self.job) else "options"

    def check_replaceable(self, existing: list[str], force: bool) -> set[str]:
        """Refuse, or return all names of the earlier job whose outputs are to be replaced."""
        self.check_obstacles(existing)
        if existing and not (force or self.is_mending):
            fact = f"{os.path.join(self.job.folder, existing[-1])} already exists"
            if len(existing) > 1:
                fact += f", with {count_text(len(existing) - 1, 'other output')}"
            if self._is_outdated:
                fact += ", but its source has changed since, or was touched or copied"
            elif self.policy.resume:
                fact += ", but is incomplete or not what this job makes"
            other_way = ", or --append to add to it" if self.could_append else ""
            raise Refusal(f"{fact}. Use --force to replace it{other_way}.")
        return self.hooks.check_replacing(existing) if existing else set()

    def _obstacles(self, names: list[str]) -> list[str | None]:
        """Say for each name why what has it may not be replaced or removed."""
        paths = (os.path.join(self.job.folder, name) for name in names)
        read = [self.read.endangered_by(path) for path in paths]
        own = each(is_url(self.job.folder), self._obstacle, names)
        return [
            f"would replace the source {source}" if source else obstacle
            for source, obstacle in zip(read, own, strict=True)
        ]

    def _removable(self, names: Collection[str]) -> list[str]:
        """Return those of an earlier job's names that this one neither uses nor must spare."""
        surplus = sorted(set(names).difference(self.job.all_names))
        return [n for n, why in zip(surplus, self._obstacles(surplus), strict=True) if not why]

    def check_obstacles(self, names: list[str]) -> None:
        obstacles = self._obstacles(names)
        for name, obstacle in zip(names, obstacles, strict=True):
            if obstacle:
                path = os.path.join(self.job.folder, name)
                may_append = self.could_append and obstacle == f"would replace the source {path}"
                other_way = ", or give --append to add the others to it" if may_append else ""
                raise Refusal(f"{path} {obstacle}. Choose another output{other_way}.")
