"""A prefix in a bucket, as the place that a job writes to.

A run takes the lease, claims its names and deletes any earlier manifest. It then writes under those
names: an object appears only whole, and a store gets its metadata after all its chunks. An earlier
output goes only as its successor comes. The manifest is last.
"""

import json
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import compress

from arraysplit_cli import formats
from arraysplit_cli.engine.commit.bucket.lease import Fence, Lease, outwait_fences, read_state
from arraysplit_cli.engine.commit.bucket.old_stores import OldStores, remove_store
from arraysplit_cli.engine.commit.bucket.outputs import Spool, Writing, remove_spools, upload_memory
from arraysplit_cli.engine.commit.bucket.work import BucketJournal, BucketWork
from arraysplit_cli.engine.commit.destination import Destination, PlanGrids
from arraysplit_cli.engine.commit.fingerprint import fingerprint
from arraysplit_cli.engine.commit.hidden_folder import PREFIX, claims_in, unique_name
from arraysplit_cli.engine.commit.journal import Journal
from arraysplit_cli.engine.commit.shares import not_done, unfinished_shares
from arraysplit_cli.engine.job import Job, anchored
from arraysplit_cli.errors import Refusal, SourceChanged, naming
from arraysplit_cli.manifest.sidecar import is_only_a_sidecar
from arraysplit_cli.model.constants import UnfitValue
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.units import Units
from arraysplit_cli.storage import each, is_url, locate
from arraysplit_cli.storage.overlap import run_each
from arraysplit_cli.storage.remote import bucket
from arraysplit_cli.storage.remote.cache import cache
from arraysplit_cli.storage.remote.draft import complete_stores

_LEASE = "lease"
_OLD_MANIFEST, _OLD_INDEX, _OLD_TAGS = "old-manifest", "old-index", "old-tags"
"""These notes let a run that is given up leave what it had not replaced as it found it."""


class BucketDestination(Destination):
    def __post_init__(self) -> None:
        super().__post_init__()
        job, driver = self.job, self.driver
        self.folder, self.notes = bucket.locate(job.folder), bucket.locate(self.hidden.path)
        self.lease = Lease(self.notes / _LEASE, self.hidden.shown, driver.observer.note)
        self.journal: BucketJournal | None = None
        temp_dir = driver.resources.temp_dir
        self._spool_dir = anchored(temp_dir) if temp_dir and not is_url(temp_dir) else None
        self._is_store = formats.FORMATS[job.contents.format].is_folder
        self._is_lone = not (job.manifest or self._is_store)
        """Whether the job makes one object, which is published by being written."""
        self._files: set[str] = set()
        self._folders: set[str] = set()
        self._claims: set[str] = set()
        """An unfinished run has taken these names, so that whatever has them is its own."""
        self._spool: Spool | None = None
        self._work: BucketWork | None = None

    def existing(self) -> list[str]:
        self._files, self._folders = set(), set()
        with suppress(FileNotFoundError):
            for child in self.folder.children():
                (self._folders if child.is_folder else self._files).add(child.name)
        return [name for name in self.job.all_names if self._exists(name)]

    def _exists(self, name: str) -> bool:
        return name in self._files or name in self._folders

    def _obstacle(self, name: str) -> str | None:
        is_ours = formats.has_only_own_files if name in self._claims else formats.is_only_a_store
        path = self.folder / name
        if name in self._folders and not (is_only_a_sidecar(path) or is_ours(path, self.attached)):
            return "is a folder that holds other files" if self._has_files(name) else None
        return None

    def is_finished(self) -> bool:
        self._forget_cached_outputs()
        return super().is_finished()

    def _forget_cached_outputs(self) -> None:
        """Other machines may have written. The sources stay held to their known versions."""
        for location in cache().locations():
            if not self.read.holding(str(location)):
                cache().forget(location)

    def published(self, journal: Journal) -> Ranges:
        assert isinstance(journal, BucketJournal)
        return journal.kept

    @property
    def was_begun(self) -> bool:
        """Whether the last listing showed the job's hidden folder."""
        return self.notes.name in self._folders

    @contextmanager
    def claimed(self, plan_grids: PlanGrids) -> Iterator[Journal | None]:
        existing = self.existing()
        if was_begun := self.was_begun:
            self.lease.read()
        elif self.policy.resume and self.is_finished():
            yield None
            return
        else:
            self._check_names(existing)
        self.lease.acquire()
        with self.holding():
            was_begun |= bool(self.lease.state.terms)
            yield self._begin(plan_grids) if was_begun else self.new_run(plan_grids)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Whatever happens, the lease is given up and the spool is removed."""
        try:
            with naming(self.hidden.shown, "write"):
                yield
        except BaseException as error:
            with suppress(OSError, Refusal):
                self._abandon(error)
            raise
        finally:
            self.lease.release()
            self.leave()

    def _begin(self, plan_grids: PlanGrids) -> BucketJournal | None:
        policy, terms = self.policy, self.lease.state.terms
        earlier, resumes = None, False
        if terms and (policy.resume or not policy.force):
            # With --force, a job starts again where its terms cannot be read.
            with suppress(Refusal) if policy.force else nullcontext():
                earlier = BucketJournal.of_terms(str(self.lease.location), terms, self.lease.check)
        if earlier:
            if earlier.shares and not policy.force:
                missing = missing_shares(self.notes, earlier)
                remedy = ", or start again with --force"
                raise unfinished_shares(self.hidden.shown, earlier.shares, missing, remedy)
            resumes = self.may_resume(earlier, has_progress=True) and not earlier.is_foreign
        if policy.resume and self.is_finished() and (resumes or not self.lease.state.is_ours):
            self.close()
            return None
        return self.resumed() if resumes else self.new_run(plan_grids, was_begun=True)

    def resumed(self) -> BucketJournal:
        """Go on with the run of the lease, and with all that anyone has journalled of it."""
        journal = self.enter("journal")
        remove_spools(journal.run, self._spool_dir)
        self._claims = claims_in(self.hidden.path)
        self.existing()
        names = (name for name, _ in (self.notes / journal.run).files())
        journal.load([f"{self.notes / journal.run}/{n}" for n in names if n.endswith("journal")])
        return journal

    def enter(self, name: str) -> BucketJournal:
        """Take part in the run of the lease, with a journal of this name."""
        self.leave()
        terms, run = self.lease.state.terms, self.lease.state.run
        assert terms and run
        self._fence = Fence(self.lease.location, run, self.hidden.shown, is_fresh=True)
        check = self.lease.check if self.lease.is_held else self._fence
        self.journal = BucketJournal.of_terms(str(self.notes / run / name), terms, check)
        return self.journal

    def leave(self) -> None:
        if self._spool:
            self._spool.remove()
        self.journal = self._spool = self._work = None

    @property
    def spool(self) -> Spool:
        if self._spool is None:
            assert self.journal is not None
            job = self.job
            memory = upload_memory(job, self.driver.resources.max_memory)
            sources = self.sources.anchored() if self._is_lone else None
            writing = Writing(self.journal.run, self._fence, self._spool_dir, memory, sources)
            self._spool = Spool(job, writing)
        return self._spool

    def new_run(
        self, plan_grids: PlanGrids, was_begun: bool = False, shares: int = 0
    ) -> BucketJournal:
        """Claim the job's names, and put the terms of a new run in the lease."""
        job, lease = self.job, self.lease
        if was_begun:
            self._claims = claims_in(self.hidden.path)
            self._check_names(self.existing())
        stamp, force = self.sources.stamp, self.policy.force
        journal = BucketJournal("", fingerprint(job), stamp, force, plan_grids(), unique_name())
        journal.shares, journal.kept = shares, Destination.published(self, journal)
        if earlier := lease.state.run:
            lease.update(terms=None)
            outwait_fences()
            remove_spools(earlier, self._spool_dir)
            self._remove_notes(but=("claims", _OLD_MANIFEST, _OLD_INDEX, _OLD_TAGS))
        self.hooks.before_writing()
        names = {name for file, name in enumerate(job.names) if file not in journal.kept}
        self._claim(names if journal.kept else set(job.all_names))
        self._make_way(shares, was_begun)
        lease.update(terms=journal.terms)
        return self.enter("journal")

    def _claim(self, names: set[str]) -> None:
        """Of two jobs that want one name, the later sees the other's claim, or its outputs."""
        earlier, claims = self._claims, self._claims | names
        steps: list[Callable[[], None]]
        steps = [self.lease.check_conditions, partial(self._write_claims, claims)]
        try:
            run_each(True, lambda step: step(), steps)
            replaced = self._check_names(self.existing())
        except Refusal:
            self._write_claims(earlier)
            raise
        if more := set(self._removable(list(filter(self._exists, replaced)))):
            self._write_claims(claims := claims | more)
        self._claims = claims

    def _write_claims(self, names: Collection[str]) -> None:
        self._write_note("claims", sorted(names))

    def _write_note(self, name: str, note: object) -> None:
        (self.notes / name).write(json.dumps(note).encode(), self.lease.check)

    def _check_names(self, existing: list[str]) -> set[str]:
        """Refuse what is in the way, or return the names of the job that is to be replaced."""
        others = sorted(n for n in self._folders if n.startswith(PREFIX) and n != self.notes.name)
        paths = [str(self.folder / name) for name in others]
        for path, claims in zip(paths, each(True, claims_in, paths), strict=True):
            if taken := claims.intersection(self.job.all_names):
                raise Refusal(
                    f"another job is writing {self.folder / min(taken)}, or was interrupted there. "
                    f"Let it finish, choose other names, or give it up by deleting {path}."
                )
        self.check_obstacles(sorted(filter(self._exists, self._claims)))
        names = [name for name in existing if name not in self._claims]
        if not self.policy.force:
            names = list(compress(names, each(True, self._has_files, names)))
        return self.check_replaceable(names, self.policy.force)

    def _has_files(self, name: str) -> bool:
        """SeaweedFS and Azure go on listing a folder whose files are gone."""
        return name in self._files or any((self.folder / name).files())

    def _make_way(self, shares: int, was_begun: bool) -> None:
        """Set the old manifest aside, and delete what no output can replace as it is written."""
        job, taken = self.job, self._claims.intersection(self.job.names)
        old = self._claims & self._files
        if job.manifest and old and not (was_begun and (self.notes / _OLD_TAGS).is_file()):
            tags = self.folder.tags()
            self._write_note(_OLD_TAGS, {name: tags[name] for name in old & tags.keys()})
            if job.manifest in old:
                (self.notes / _OLD_MANIFEST).copy_from(self.folder / job.manifest, self.lease.check)
            for name in filter(formats.is_index, old):
                (self.notes / _OLD_INDEX).copy_from(self.folder / name, self.lease.check)
        self._remove({job.manifest or ""} & old)
        self._remove(set(filter(formats.is_index, old)) if job.manifest else set())
        if self._is_store:  # Later on, a share could delete what another, or its twin, wrote.
            self._remove(taken if shares else taken & self._files)
        else:
            self._remove(taken & self._folders)

    def _remove(self, names: set[str]) -> None:
        files, folders = names & self._files, names & self._folders
        self.folder.remove_keys(files, self.lease.check)
        stores = [self.folder / name for name in sorted(folders)]
        run_each(True, partial(remove_store, check=self.lease.check), stores, 2**20)
        self._files, self._folders = self._files - files, self._folders - folders

    def _earlier_outputs(self) -> set[str]:
        """Return the claimed names that still have what they had before the run, and whole."""
        whole = {name for name in self._claims & self._folders if self._is_whole_folder(name)}
        if self._is_lone:  # The new object replaces the old in one step.
            return self._claims & self._files
        with suppress(FileNotFoundError):
            before = self.hidden.read_note(_OLD_TAGS)
            whole |= {name for name, _ in self.folder.tags().items() & before.items()}
        return whole

    def _is_whole_folder(self, name: str) -> bool:
        return is_only_a_sidecar(self.folder / name) or formats.is_store_folder(self.folder / name)

    def _remove_notes(self, but: Collection[str] = ()) -> None:
        keys = [key for key, _ in self.notes.files() if key not in (_LEASE, *but)]
        if "temporary" in keys and (temporary := self.hidden.noted_temporary_folder()):
            locate(temporary).remove()
        self.notes.remove_keys(keys, self.lease.check)

    def work(self, job: Job, units: Units, journal: Journal) -> BucketWork:
        assert isinstance(journal, BucketJournal)
        taken = self._claims & self._folders if self._is_store and not journal.shares else ()
        stores = {n: self.folder / name for n, name in enumerate(job.names) if name in taken}
        old, forget = OldStores(stores, self.lease.check), self._forget_cached_outputs
        self._work = BucketWork(job, units, journal, self.driver, self.spool, old, forget)
        return self._work

    def temporary_folder(self) -> str:
        return self.hidden.temporary_folder(self.driver.temp_dir)

    def record_path(self, number: int) -> str:
        return os.path.join(self.spool.folder, f"record-{number}")

    def check_sources(self) -> None:
        if not self._is_lone:  # Its writer checked them before the object appeared.
            super().check_sources()

    def publish(self, journal: Journal) -> None:
        job, spool = self.job, self.spool
        self.lease.check()
        if journal.force and job.manifest:  # From here on, new outputs could pass for old ones.
            self.notes.remove_keys([_OLD_MANIFEST], self.lease.check)
        if self._is_store:
            stores = list(map(spool.store, job.files - self.published(journal)))
            complete_stores(stores, formats.ZARR_MARKERS)
        self._remove({*self._removable(self._claims), *self._claims & {job.sidecar or ""}})
        for number, name in enumerate(job.all_names[len(job.names) :], len(job.names)):
            self.lease.check()
            draft = spool.draft(name, os.path.basename(self.record_path(number)))
            if name == job.sidecar:
                complete_stores([draft], ())
            else:
                draft.complete()

    def discard(self) -> None:
        self.lease.update(terms=None)
        self.existing()
        self._forget_cached_outputs()
        earlier = self._earlier_outputs()
        self._remove(self._claims - earlier)
        with suppress(FileNotFoundError):  # An index comes back only if all its shards are left.
            gone = self.hidden.read_note(_OLD_TAGS).keys() - earlier - {self.job.manifest}
            if len(gone) == 1 and formats.is_index(index := gone.pop()):
                (self.folder / index).copy_from(self.notes / _OLD_INDEX, self.lease.check)
        # Without its manifest, what is left of a split could be neither joined nor replaced.
        if earlier and (manifest := self.job.manifest):
            with suppress(FileNotFoundError):
                (self.folder / manifest).copy_from(self.notes / _OLD_MANIFEST, self.lease.check)
        self.close()

    def close(self) -> None:
        if run := self.lease.state.run:  # Once the lease is gone, nothing names the run's spools.
            remove_spools(run, self._spool_dir)
        self._remove_notes()
        self.lease.delete()

    def _abandon(self, error: BaseException) -> None:
        """Keep the finished work of a run that can go on, and leave nothing of one that cannot."""
        journal = self.journal
        if not self.lease.is_held or (journal and journal.shares):
            return
        if journal is None:
            if not (self.lease.state.terms or self._claims or claims_in(self.hidden.path)):
                self.close()
            return
        if not isinstance(error, Exception):  # After an interrupt, a thread may still be writing.
            return
        can_finish = not isinstance(error, SourceChanged | UnfitValue)
        if can_finish and self._work and self._work.checkpoints:
            self._work.checkpoints.flush()
        if journal.has_progress and can_finish:
            error.add_note(f"Finished work is kept in {self.folder}, for --resume.")
        else:
            self.discard()


def missing_shares(notes: bucket.BucketPath, terms: Journal) -> list[int]:
    return not_done(terms.shares, {name for name, _ in (notes / terms.run).files()})


def check_shares(hidden: str, shown: str, other_remedy: str) -> None:
    """Refuse if this hidden folder is that of shares which have not published their split."""
    notes = bucket.locate(hidden)
    if (state := read_state(notes / _LEASE)[0]).has_shares and state.terms:
        terms = Journal.parse(hidden, [state.terms])
        raise unfinished_shares(shown, terms.shares, missing_shares(notes, terms), other_remedy)
