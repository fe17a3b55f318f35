"""The hidden folder in which outputs are made, and the renames that publish them."""

import errno
import fcntl
import json
import os
import shutil
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import filterfalse

from arraysplit_cli.engine.flush import sync_entry
from arraysplit_cli.engine.paths import remove, revoke, unique_name, upwards
from arraysplit_cli.errors import Refusal
from arraysplit_cli.plan.names import is_plain

PREFIX = ".arraysplit-"
STAGED = ".partial"
SHARES = "shares"
_ATTEMPT = ".attempt"
_NO_LOCKS = (errno.EBADF, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
"""How some network file systems answer."""


class Staging:
    """Nothing in it has an output's name or suffix, so no pattern finds a half-written file."""

    def __init__(self, folder: str, key: str) -> None:
        """Jobs with the same `key`, the name that they publish last, exclude each other."""
        self.folder, self.shown = folder or ".", os.path.join(folder, key)
        self.path = os.path.join(self.folder, f"{PREFIX}{zlib.crc32(os.fsencode(key)):08x}")
        self.journal = os.path.join(self.path, "journal")
        self.shares = os.path.join(self.path, SHARES)
        self.work = self.path
        """Where the staged files lie."""
        self._made: list[str] = []

    def enter(self, run: str) -> None:
        """Each run stages in a folder with a name of its own. So a writer on another machine that
        outlives its run, and that no lock may hold off, finds none of a later run's files."""
        self.work = os.path.join(self.path, run)

    def staged(self, number: int) -> str:
        return staged_in(self.work, number)

    def drop_attempts(self, owner: str = "") -> None:
        for name in os.listdir(self.work):
            if name.startswith(owner) and name.endswith(_ATTEMPT):
                revoke(os.path.join(self.work, name))

    def exists(self) -> bool:
        return os.path.isdir(self.path)

    @contextmanager
    def locked(self, shared: bool = False) -> Iterator[None]:
        """The lock dies with its process, so a killed job leaves none behind."""
        self._made = list(filterfalse(os.path.exists, upwards(self.folder)))
        os.makedirs(self.path, exist_ok=True)
        with open(lock := os.path.join(self.path, "lock"), "a+") as file:
            kind = fcntl.LOCK_NB | (fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            # If the file is no longer there, its last holder has just finished.
            if not _lock(file.fileno(), kind) or not _is_at(file.fileno(), lock):
                raise Refusal(f"another arraysplit is writing {self.shown}. Let it finish first.")
            yield

    def clear(self) -> None:
        """The journal goes first, so that it never speaks of files that are gone."""
        remove(self.journal)
        remove(self.shares)
        for name in set(os.listdir(self.path)) - {"lock", "claims"}:
            revoke(os.path.join(self.path, name))
        self.work = self.path

    def discard(self) -> None:
        """After a failure: leave things as they were, but remember what is ours."""
        self.clear()
        if not self.claims():
            self.remove()
            with suppress(OSError):
                for place in self._made:
                    os.rmdir(place)

    def remove(self) -> None:
        self.clear()
        shutil.rmtree(self.path, ignore_errors=True)

    def claims(self) -> set[str]:
        """The names that an interrupted publication was giving or taking."""
        with suppress(FileNotFoundError), open(os.path.join(self.path, "claims")) as file:
            return set(filter(is_plain, json.load(file)))
        return set()

    def claim(self, names: Collection[str]) -> None:
        with open(draft := os.path.join(self.work, "claims.draft"), "w") as file:
            file.write(json.dumps(list(names)))
        os.replace(draft, os.path.join(self.path, "claims"))

    @contextmanager
    def publishing(self) -> Iterator[None]:
        """Excludes every other job that publishes into the folder."""
        fd = os.open(self.folder, os.O_RDONLY)
        try:
            _lock(fd, fcntl.LOCK_EX)
            yield
        finally:
            os.close(fd)

    def publish(self, names: Sequence[str], surplus: Collection[str]) -> None:
        """May be repeated after a kill. The last name is gone first and given last, so a manifest
        never stands beside parts that it does not describe."""
        staged, present = set(os.listdir(self.work)), set(os.listdir(self.folder))
        pending = [(n, name) for n, name in enumerate(names) if f"{n}{STAGED}" in staged]
        if len(names) > 1 and pending and names[-1] in present:
            self._retire(names[-1])
            present.remove(names[-1])
        for name in present.intersection(surplus):
            self._retire(name)
        for number, name in pending:
            final = f"{self.folder}/{name}"
            if name in present and (os.path.isdir(final) or os.path.isdir(self.staged(number))):
                self._retire(name)  # Only a file can replace a file in one step.
            os.rename(self.staged(number), final)

    def sync(self) -> None:
        for folder in (self.folder, *map(os.path.dirname, self._made)):
            sync_entry(folder)

    def _retire(self, name: str) -> None:
        os.rename(os.path.join(self.folder, name), f"{self.work}/{unique_name()}.old")


def staged_in(folder: str, number: int) -> str:
    return f"{folder}/{number}{STAGED}"


def new_attempt(work: str, owner: str = "") -> str:
    """A folder for files that one process must have to itself. It never makes `work` again."""
    os.mkdir(path := os.path.join(work, f"{owner}{unique_name()}{_ATTEMPT}"))
    return path


def _lock(fd: int, flags: int) -> bool:
    try:
        fcntl.flock(fd, flags)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    return True


def _is_at(fd: int, path: str) -> bool:
    return os.path.exists(path) and os.path.samestat(os.fstat(fd), os.stat(path))
