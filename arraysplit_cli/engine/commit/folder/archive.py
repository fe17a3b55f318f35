"""An output that a join continues. It is claimed before it is read, and is never without a name."""

import errno
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

from arraysplit_cli.engine.commit.destination import PlanGrids
from arraysplit_cli.engine.commit.folder.destination import (
    FolderDestination,
    consolidated_store_around,
)
from arraysplit_cli.engine.commit.folder.staging import SUCCESSOR, Staging
from arraysplit_cli.engine.commit.hidden_folder import Busy
from arraysplit_cli.engine.commit.journal import Journal
from arraysplit_cli.engine.commit.permissions import access_of, make_like, restrict
from arraysplit_cli.engine.commit.read_files import upwards
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.commit.sync import sync_entry, sync_trees, sync_with_names
from arraysplit_cli.engine.executors.threads import Threads
from arraysplit_cli.engine.job import Observer, Policy
from arraysplit_cli.errors import Refusal, list_text, naming
from arraysplit_cli.formats import ZARR_MARKERS, foreign_files, is_store_folder
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage import locate

_WAIT_SECONDS = 0.1
_MOST_RACES = 100
_REMOVALS_AT_ONCE = 16


def real_name(output: str) -> str:
    """To replace a link would leave the archive that it leads to behind. From within a store,
    a relative path would lead elsewhere after the swap."""
    real = os.path.realpath(path := output.rstrip("/"))
    return real if os.path.islink(path) or real in upwards(".") else path


def is_begun(path: str) -> bool:
    with naming(path, "read"):
        if os.path.exists(path):
            return not os.path.isdir(path) or bool(os.listdir(path))
    if os.path.exists(os.path.join(Staging(*os.path.split(path)).path, SUCCESSOR)):
        raise Refusal(f"{path} was being replaced. The next real --append puts it back.")
    return False


def check_not_listed(path: str) -> None:
    if store := consolidated_store_around(path):
        raise Refusal(
            f"{path} lies in {store}, whose consolidated metadata would hide the new records. "
            "Keep it as a store of its own, or --append to the whole store."
        )


def is_same(path: str, archive: str) -> bool:
    with suppress(OSError):
        return os.path.samefile(path, archive)
    return False


@contextmanager
def claimed_archive(path: str, policy: Policy, observer: Observer) -> Iterator[Staging]:
    """Wait for any other job that writes the archive, and clear up after one that was killed."""
    staging = Staging(*os.path.split(path), observer.warn)
    with ExitStack() as stack:
        with naming(path, "write"):
            _wait_for_lock(staging, stack, observer)
            _check_not_half_replaced(staging)
            if os.path.exists(path) and not os.access(path, os.W_OK):
                raise Refusal(f"{path} is write-protected. Allow writing to it, to --append.")
            staging.clear()
        try:
            yield staging
        except BaseException:
            with suppress(OSError):
                staging.discard()
            raise
        with naming(path, "write"):
            staging.remove()
            # A killed call may have published what this one only found in place.
            for folder in [*upwards(staging.folder)][:2] if policy.fsync else ():
                sync_entry(folder)


def _wait_for_lock(staging: Staging, stack: ExitStack, observer: Observer) -> None:
    has_told, races = False, count()
    while True:
        try:
            return stack.enter_context(staging.locked())
        except Busy:
            if not has_told:
                observer.note(f"another arraysplit is writing {staging.shown}, so this one waits.")
            has_told, races = True, count()
            time.sleep(_WAIT_SECONDS)
        except (FileExistsError, FileNotFoundError):  # The other job has just removed the folder.
            if next(races) > _MOST_RACES:
                raise


def _check_not_half_replaced(staging: Staging) -> None:
    with suppress(OSError):
        journal = None if os.path.exists(staging.shown) else Journal.read(staging.journal)
        if journal and journal.complete and journal.force:
            raise Refusal(
                f"a job that replaces {staging.shown} was interrupted. Run it again before you "
                "--append."
            )


def confirm(path: str) -> None:
    """Make an archive that holds the records already as durable as one that just got them."""
    with naming(path, "write"):
        sync_with_names(os.path.dirname(path) or ".", [os.path.basename(path)])


class ArchiveDestination(FolderDestination):
    """The command holds the claim, and removes the hidden folder. No earlier run is resumed, as
    the next call may bring other records."""

    @contextmanager
    def claimed(self, plan_grids: PlanGrids) -> Iterator[Journal | None]:
        staging = self.staging
        self.check_obstacles(self.existing())
        with naming(staging.shown, "write"):
            with staging.setting_permissions():
                restrict(staging.path, self.readers(self.existing()))
            (journal := self.new_run(plan_grids(), force=False)).write()
            staging.enter(journal.run)
            yield journal

    def _obstacles(self, names: list[str]) -> list[str | None]:
        if os.path.isdir(path := self.staging.shown) and is_store_folder(path):
            if lost := list(foreign_files(locate(path), self.attached)):
                raise Refusal(f"--append would lose {list_text(lost)} of {path}. Move that out.")
            return [None]
        return list(map(self._obstacle, names))

    def discard(self) -> None:
        return

    def close(self) -> None:
        return

    def publish(self, journal: Journal) -> None:
        staging, syncs = self.staging, self.policy.fsync
        staged, path = staging.staged(0), staging.shown
        if is_begun(path):
            # Links are made last, so nothing can write into one or change its permissions.
            with staging.setting_permissions():
                _copy_permissions(path, staged, path, path)
                self._keep_inputs_private(staged)
            _link(path, staged, self._unchanged_keys())
        else:
            staging.restrict(self.readers(self.existing()))
        if syncs:
            sync_trees(staging.work, [os.path.basename(staged)])
        with staging.publishing():
            staging.swap(os.path.isdir(staged) and is_begun(path), syncs)
        _remove_branches(staging.work)

    def _keep_inputs_private(self, staged: str) -> None:
        """Only the top of a store is narrowed, since its chunks are shared with the old one."""
        if self.readers(()) is None:
            return
        path, before = self.staging.shown, access_of(staged)
        lists = [each for each in self.policy.lists if os.path.exists(each)]
        for source in (each for each in (*self.sources.paths, *lists) if each != path):
            readers = SourceState([source]).readers(self.staging.folder)
            if readers is not None and ("user", os.stat(staged).st_uid) not in readers:
                os.chown(staged, os.geteuid(), -1)
            restrict(staged, readers)
            if before and before != access_of(staged):
                before = ()
                self.driver.observer.warn(
                    f"fewer people may read {source} than {path}, which is now as private."
                )

    def _unchanged_keys(self) -> Iterator[str]:
        for name, shape in self.job.linked.items():
            from arraysplit_cli.formats.zarr.unchanged import keys_within

            yield from keys_within(self.staging.shown, name, shape)


def _remove_branches(root: str) -> None:
    """Zarr 3 has a folder for each row of chunks, and to remove one may wait for the disk."""
    level = [root]
    with suppress(OSError):
        while 0 < len(level) < _REMOVALS_AT_ONCE:
            below = ((folder, child) for folder in level for child in locate(folder).children())
            level = [f"{at}/{own.name}" for at, own in below if own.is_folder and not own.is_link]
        numbers = Ranges([(0, len(level))])
        Threads(_REMOVALS_AT_ONCE).each(numbers, lambda n: locate(level[n]).remove())


def _copy_permissions(old: str, new: str, folder: str, file: str) -> None:
    """What has no `old` counterpart is made like the nearest `folder`, or like its metadata."""
    if not os.path.isdir(new):
        return make_like(old if os.path.exists(old) else file, new)
    if os.path.isdir(old):
        markers = (os.path.join(old, name) for name in ZARR_MARKERS)
        folder, file = old, next(filter(os.path.exists, markers), file)
    for name in os.listdir(new):
        _copy_permissions(os.path.join(old, name), os.path.join(new, name), folder, file)
    return make_like(folder, new)


def _link(old: str, new: str, keys: Iterable[str]) -> None:
    """Give the new store these folders and files of the old one, as hard links where it can."""
    if not os.path.isdir(old):
        return
    with ExitStack() as stack:
        # Only with descriptors does every release of Python follow a symbolic link here.
        source, target = (os.open(path, os.O_RDONLY) for path in (old, new))
        for descriptor in (source, target):
            stack.callback(os.close, descriptor)
        for key in keys:
            if key.endswith("/"):
                _make_folder(f"{old}/{key}", f"{new}/{key}")
                continue
            try:
                os.link(key, key, src_dir_fd=source, dst_dir_fd=target)
            except OSError as error:
                if error.errno == errno.EEXIST:
                    raise
                shutil.copyfile(f"{old}/{key}", f"{new}/{key}")
                make_like(f"{old}/{key}", f"{new}/{key}")


def _make_folder(model: str, path: str) -> None:
    try:
        os.mkdir(path)
    except FileExistsError:
        return
    if access_of(path) != access_of(model):
        make_like(model, path)
