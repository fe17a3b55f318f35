"""The files that a command reads, none of which it may ever replace or remove."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from arraysplit_cli.storage import is_url, resolved


class ReadFiles:
    """All jobs of a command share this, since one of them may write where another reads."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._pending = list(paths)
        """Nothing is looked at before the first question, which a dry run never asks."""
        self._known: dict[object, str] = {}
        """The keys are resolved URLs, and the devices and inodes of local files."""
        self._unplaced: list[str] = []
        self._within: dict[str, str] = {}
        """The keys are the folders that hold these files, at any depth."""

    def add(self, paths: Iterable[str]) -> None:
        self._pending += paths

    def holding(self, path: str) -> str | None:
        """Return the file or store that `path` is or lies within."""
        self._look_at_pending()
        return next(filter(None, map(self._known.get, map(_identity, upwards(path)))), None)

    def endangered_by(self, path: str) -> str | None:
        """Return what the existing `path` is, lies within or contains."""
        if found := self.holding(path):
            return found
        if not (is_url(path) or os.path.isdir(path)):
            return None
        real = cache(resolved)
        for read in self._unplaced:
            # A link is endangered both where it lies and where it leads.
            for folder in (os.path.dirname(resolved(read)), real(os.path.dirname(read))):
                if folder not in self._within:
                    self._within |= dict.fromkeys(upwards(folder), read)
        self._unplaced = []
        return self._within.get(resolved(path))

    def _look_at_pending(self) -> None:
        for path in self._pending:
            if identity := _identity(path):
                self._known.setdefault(identity, path)
        self._unplaced += self._pending
        self._pending = []


def _identity(path: str) -> object:
    if is_url(path):
        return resolved(path)
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def upwards(path: str) -> Iterator[str]:
    """Yield where `path` really is or would be, and each folder above that."""
    below, path = "", resolved(path)
    while path != below and not path.endswith(":"):
        yield path
        below, path = path, os.path.dirname(path)
