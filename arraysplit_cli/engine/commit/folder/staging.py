"""The hidden folder in which outputs are made, and the renames that publish them."""

import ctypes
import errno
import fcntl
import json
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import filterfalse

from arraysplit_cli.engine.commit.hidden_folder import Busy, HiddenFolder, claims_in
from arraysplit_cli.engine.commit.journal import VERSION
from arraysplit_cli.engine.commit.permissions import Readers, restrict, restrict_tree
from arraysplit_cli.engine.commit.read_files import upwards
from arraysplit_cli.engine.commit.staged_files import (
    STAGED,
    move_away,
    revoke,
    staged_in,
    staged_names,
)
from arraysplit_cli.engine.commit.sync import sync_entry
from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats import has_only_own_files, is_index, is_store_folder
from arraysplit_cli.model.contents import Warn, no_warning
from arraysplit_cli.storage import is_url, locate

SHARES = f"shares-{VERSION}"
"""The shares of another release have terms of another name, and so are simply passed over."""
SUCCESSOR = "successor"
"""Where two folders cannot swap their names, a finished archive waits so while the old one goes."""
_AT_FDCWD, _EXCHANGE = -100, 2
"""Linux calls the flag RENAME_EXCHANGE, and macOS RENAME_SWAP."""


class Staging(HiddenFolder):
    """Nothing in it has an output's name or suffix, so no pattern finds a half-written file."""

    def __init__(self, folder: str, key: str, warn: Warn = no_warning) -> None:
        super().__init__(folder, key)
        self.journal = os.path.join(self.path, "journal")
        self.shares = os.path.join(self.path, SHARES)
        self.work = self.path
        """The staged files lie in this folder."""
        self._warn, self._discarded = warn, False
        self._made: list[str] = []

    def enter(self, run: str) -> None:
        """Each run stages in a folder with a name of its own. So a writer on another machine that
        outlives its run, and that no lock may hold off, finds none of a later run's files."""
        self.work = os.path.join(self.path, run)

    def staged(self, number: int) -> str:
        return staged_in(self.work, number)

    @contextmanager
    def locked(
        self, shared: bool = False, readers: Readers = None, hides_names: bool = False
    ) -> Iterator[None]:
        """The lock dies with its process, so a killed job leaves none behind. Only the `readers`
        may enter, and if it `hides_names`, that holds for a new folder of outputs too."""
        self._made = list(filterfalse(os.path.exists, upwards(self.folder)))
        os.makedirs(self.path, exist_ok=True)
        try:
            with self.setting_permissions():
                restrict(self.path, readers)
                restrict(self.folder, readers if hides_names and self._made else None)
            with open(lock := os.path.join(self.path, "lock"), "a+") as file:
                kind = fcntl.LOCK_NB | (fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
                # If the file is no longer there, its last holder has just finished.
                if not self._lock(file.fileno(), kind) or not _is_at(file.fileno(), lock):
                    raise Busy(self.shown)
                self._settle_successor()
                yield
        finally:
            # NFS keeps a deleted file in its folder while it is open, so only now can that go.
            with suppress(OSError):
                os.rmdir(self.path)
            with suppress(OSError):
                for place in self._made if self._discarded else ():
                    os.rmdir(place)

    def _settle_successor(self) -> None:
        """An append that stopped once the old archive had begun to go is finished, and any other
        is given up."""
        if not os.path.exists(successor := os.path.join(self.path, SUCCESSOR)):
            return None
        if is_store_folder(self.shown):
            return revoke(successor)
        if os.path.lexists(self.shown):
            if not has_only_own_files(locate(self.shown)):
                raise Refusal(f"{self.shown} is in the way of the archive {successor}. Move it.")
            locate(self.shown).remove()
        os.rename(successor, self.shown)
        return sync_entry(self.folder)

    def restrict(self, readers: Readers) -> None:
        """Leave only these readers their rights to the staged files."""
        with self.setting_permissions():
            for name in staged_names(self.work) if readers is not None else ():
                restrict_tree(os.path.join(self.work, name), readers)

    @contextmanager
    def setting_permissions(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOSYS, errno.ENOTSUP):
                raise
            self._warn(
                f"permissions cannot be set in {self.folder} ({error.strerror}), so the outputs "
                "may be less private than their sources."
            )

    def _lock(self, fd: int, flags: int) -> bool:
        try:
            fcntl.flock(fd, flags)
        except BlockingIOError:
            return False
        except OSError as error:
            self._warn(
                f"{self.folder} has no file locks ({error.strerror}), so nothing keeps a second "
                "job off the same outputs."
            )
        return True

    def clear(self) -> None:
        """The journal goes first, so that it never speaks of files that are gone."""
        self._settle_successor()
        locate(self.journal).remove()
        locate(self.shares).remove()
        if is_url(temporary := self.noted_temporary_folder() or ""):
            locate(temporary).remove()
        elif temporary:
            revoke(temporary)
        for name in set(os.listdir(self.path)) - {"lock", "claims"}:
            revoke(os.path.join(self.path, name))
        self.work = self.path

    def discard(self) -> None:
        """Leave things as they were before the job, but remember which names it has taken."""
        self.clear()
        if not claims_in(self.path):
            self.remove()
            self._discarded = True

    def remove(self) -> None:
        self.clear()
        shutil.rmtree(self.path, ignore_errors=True)

    def claim(self, names: Collection[str]) -> None:
        """Note the names that are about to be given or taken."""
        with open(draft := os.path.join(self.work, "claims.draft"), "w") as file:
            file.write(json.dumps(list(names)))
        os.replace(draft, os.path.join(self.path, "claims"))

    @contextmanager
    def publishing(self) -> Iterator[None]:
        """Exclude every other job that publishes into the folder."""
        fd = os.open(self.folder, os.O_RDONLY)
        try:
            with suppress(OSError):  # NFS locks no folders.
                fcntl.flock(fd, fcntl.LOCK_EX)
            yield
        finally:
            os.close(fd)

    def publish(self, names: Sequence[str], surplus: Collection[str], syncs: bool) -> None:
        """Rename the staged files, which may be repeated after a kill. The last name is gone first
        and given last, so a manifest never stands beside parts that it does not describe, and
        nor does an index. If it `syncs`, that holds after a power cut too."""

        def sync(folder: str = self.folder) -> None:
            if syncs:
                sync_entry(folder)

        staged, present = set(os.listdir(self.work)), set(os.listdir(self.folder))
        pending = [(n, name) for n, name in enumerate(names) if f"{n}{STAGED}" in staged]
        lists = [names[-1], *filter(is_index, [*(name for _, name in pending), *surplus])]
        for name in filter(present.__contains__, lists) if len(names) > 1 and pending else ():
            self._retire(name)
            present.remove(name)
            sync()
        for name in present.intersection(surplus):
            self._retire(name)
        for number, name in pending:
            final = f"{self.folder}/{name}"
            if name in present and (os.path.isdir(final) or os.path.isdir(self.staged(number))):
                self._retire(name)  # Only a file can replace a file in one step.
            if number and name in lists:
                sync()
            os.rename(self.staged(number), final)
        for folder in (self.folder, *map(os.path.dirname, self._made)):
            sync(folder)

    def swap(self, is_over_folder: bool, syncs: bool) -> None:
        """Publish a lone output, so that it or the one that it replaces can always be found. A
        rename does that, unless it `is_over_folder`."""
        staged, successor = self.staged(0), os.path.join(self.path, SUCCESSOR)
        if not is_over_folder:
            os.rename(staged, self.shown)
        elif not _exchange(staged, self.shown):
            os.rename(staged, successor)
            for folder in (self.path, self.folder) if syncs else ():
                sync_entry(folder)
            self._retire(os.path.basename(self.shown))
            os.rename(successor, self.shown)
        if syncs:  # Only then may the old output be deleted.
            sync_entry(self.folder)

    def _retire(self, name: str) -> None:
        move_away(os.path.join(self.folder, name), self.work)


def _exchange(first: str, second: str) -> bool:
    """Swap two names in one step, or return False where the system cannot."""
    libc, paths = ctypes.CDLL(None), (os.fsencode(first), os.fsencode(second))
    if call := getattr(libc, "renameat2", None):
        return not call(_AT_FDCWD, paths[0], _AT_FDCWD, paths[1], _EXCHANGE)
    call = getattr(libc, "renamex_np", None)
    return bool(call and not call(*paths, _EXCHANGE))


def _is_at(fd: int, path: str) -> bool:
    return os.path.exists(path) and os.path.samestat(os.fstat(fd), os.stat(path))
