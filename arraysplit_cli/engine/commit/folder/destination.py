"""A local folder, as the place that a job writes to: it is locked, and published by renames."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import takewhile

from arraysplit_cli.engine.commit.destination import Destination, PlanGrids
from arraysplit_cli.engine.commit.fingerprint import fingerprint
from arraysplit_cli.engine.commit.folder.share_records import ShareRecords
from arraysplit_cli.engine.commit.folder.staging import Staging
from arraysplit_cli.engine.commit.folder.work import StagedWork
from arraysplit_cli.engine.commit.hidden_folder import claims_in, unique_name
from arraysplit_cli.engine.commit.journal import Journal
from arraysplit_cli.engine.commit.permissions import Readers, common, readers_of
from arraysplit_cli.engine.commit.read_files import upwards
from arraysplit_cli.engine.commit.scratch import check_space, prepare_stages
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.commit.staged_files import staged_names
from arraysplit_cli.engine.commit.sync import sync_trees, sync_with_names, writing_back
from arraysplit_cli.engine.job import Job
from arraysplit_cli.engine.memory import Grids
from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.formats import is_only_a_store, is_store_folder
from arraysplit_cli.manifest.sidecar import is_only_a_sidecar
from arraysplit_cli.model.constants import UnfitValue
from arraysplit_cli.plan.units import Units
from arraysplit_cli.storage import locate

_STAGES = "stages"


def consolidated_store_around(path: str) -> str | None:
    """Readers trust such a store's list of its members, and no one step can replace both."""
    for store in takewhile(is_store_folder, filter(os.path.isdir, [*upwards(path)][1:])):
        from arraysplit_cli.formats.zarr.store import ZarrStore

        with naming(store, "read"), ZarrStore(locate(store)) as opened:
            if opened.is_consolidated():
                return store
    return None


class FolderDestination(Destination):
    def __post_init__(self) -> None:
        super().__post_init__()
        job, warn = self.job, self.driver.observer.warn
        self.hidden = self.staging = Staging(job.folder, job.all_names[-1], warn)

    def existing(self) -> list[str]:
        folder = self.staging.folder
        present = set(os.listdir(folder)) if os.path.exists(folder) else set()
        return [name for name in self.job.all_names if name in present]

    def readers(self, replaced: Iterable[str]) -> Readers:
        """Return who may read the outputs, which take the place of what has these names."""
        folder = self.staging.folder
        lists = [path for path in self.policy.lists if locate(path).kind() in ("file", "folder")]
        each = [self.sources.readers(folder), SourceState(lists).readers(folder)]
        for path in (os.path.join(folder, name) for name in replaced):
            with suppress(OSError):
                each.append(readers_of(path, os.stat(path)))
        return common(each)

    def locked(self, shared: bool = False) -> AbstractContextManager[None]:
        """The names of a split's parts may tell its labels, so a new folder is private too."""
        return self.staging.locked(shared, self.readers(self.existing()), bool(self.job.manifest))

    def confirm(self) -> None:
        names = self.existing()
        # Unless the outputs are newer than their sources, Make would run the job for ever.
        with suppress(OSError):
            if os.stat(self.staging.shown).st_mtime_ns < self.sources.modified_ns:
                for name in names:
                    os.utime(os.path.join(self.job.folder, name))
        if self.policy.fsync:
            sync_with_names(self.staging.folder, names)

    def writing_back(self) -> AbstractContextManager[None]:
        is_wanted = self.policy.fsync and not self.driver.executor.is_remote
        return writing_back(self.staging.work, _STAGES) if is_wanted else nullcontext()

    @contextmanager
    def claimed(self, plan_grids: PlanGrids) -> Iterator[Journal | None]:
        staging = self.staging
        if not staging.exists() and self._check_outputs():
            yield None
            return
        with self.locked():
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

    def check_replaceable(self, existing: list[str], force: bool) -> set[str]:
        path = os.path.join(self.job.folder, existing[0]) if existing else ""
        if os.path.isdir(path) and (store := consolidated_store_around(path)):
            raise Refusal(
                f"{path} lies in {store}, whose consolidated metadata would go on describing what "
                "is there now. Remove it, write it again, and then run zarr.consolidate_metadata."
            )
        return super().check_replaceable(existing, force)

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

    def work(self, job: Job, units: Units, journal: Journal) -> StagedWork:
        return StagedWork(job, units, journal, self.driver, self.staging.work)

    def temporary_folder(self) -> str:
        if parent := self.driver.resources.temp_dir:
            return self.staging.temporary_folder(parent)
        return self.staging.noted_temporary_folder() or os.path.join(self.staging.work, _STAGES)

    def prepare_stages(self, stages: Sequence[Job], folder: str, is_new: bool) -> None:
        outputs = self.known_bytes if is_new else 0
        prepare_stages(stages, folder, self.driver.temp_dir, outputs, self.staging.work)

    def record_path(self, number: int) -> str:
        return self.staging.staged(number)

    def discard(self) -> None:
        self.staging.discard()

    def close(self) -> None:
        self.staging.remove()

    def publish(self, journal: Journal) -> None:
        """Give the staged files their names, or go on with that after a kill."""
        staging, names, existing = self.staging, self.job.all_names, self.existing()
        staging.restrict(self.readers({*existing, *self._claims(existing, journal)}))
        if self.policy.fsync:
            sync_trees(staging.work, staged_names(staging.work))
        with staging.publishing():
            # The names are checked once more, as another job may have taken them meanwhile.
            surplus = self._removable(self._claims(self.existing(), journal))
            staging.claim([*names, *surplus])
            journal.record_complete()
            staging.publish(names, surplus, self.policy.fsync)

    def _claims(self, existing: list[str], journal: Journal) -> set[str]:
        """Refuse what is in the way, or return the names of the job that is to be replaced."""
        claims, force = claims_in(self.staging.path), self.policy.force or journal.force
        self.check_obstacles([name for name in existing if name in claims])
        return claims | self.check_replaceable([n for n in existing if n not in claims], force)

    def _obstacle(self, name: str) -> str | None:
        path = os.path.join(self.job.folder, name)
        if not os.path.exists(path):
            return None
        if os.path.isdir(path):
            is_ours = is_only_a_sidecar(path) or is_only_a_store(path, self.attached)
            return None if is_ours else "is a folder that holds other files"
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
