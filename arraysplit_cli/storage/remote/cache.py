"""What a command has learned of remote objects, kept so that it need not ask again."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

from arraysplit_cli.storage import session
from arraysplit_cli.storage.base import Child, Location, Status

T = TypeVar("T")

BLOCK_BYTES = 2**16
"""Small reads, such as those of HDF5's metadata, go through cached blocks of this size."""
ENTRY_BYTES = 512
"""Keeping anything takes about this much, beside its bytes."""
_KEPT_BYTES = 4 * 2**20
"""Each kind of entry may take a small multiple or fraction of this."""
_SMALL_BYTES = 2**11
_MOST_MEMBERS = 64


class Cache:
    """It keeps what was used last. It has no lock, which could deadlock with h5py's."""

    def __init__(self) -> None:
        self._facts: OrderedDict[Any, Any] = OrderedDict()
        self._members: OrderedDict[Any, Any] = OrderedDict()
        self._blocks: OrderedDict[Any, Any] = OrderedDict()
        self._small_files: OrderedDict[Any, Any] = OrderedDict()
        self.ahead = threading.local()
        """Each thread keeps what it has read ahead of the one file that it reads in order."""

    def fact(self, location: Location, name: str, find: Callable[[], T]) -> T:
        return _kept(self._facts, (location, name), find, _KEPT_BYTES // ENTRY_BYTES)

    def members(self, folder: Location) -> list[Child]:
        """Return what a folder holds. A long list is not kept."""
        key, most = (folder, "members"), _KEPT_BYTES // 4 // ENTRY_BYTES
        found = _kept(self._members, key, lambda: list(folder.children()), most)
        if len(found) > _MOST_MEMBERS:
            self._members.pop(key, None)
        return found

    def block(
        self, location: Location, status: Status, start: int, fetch: Callable[[], Any]
    ) -> bytes:
        kept, most = self._blocks, 2 * _KEPT_BYTES // BLOCK_BYTES
        if status.size <= _SMALL_BYTES:  # A large group has thousands of these.
            kept, most = self._small_files, _KEPT_BYTES // _SMALL_BYTES
        return _kept(kept, (location, status, start), lambda: bytes(fetch()), most)

    def forget(self, location: Location) -> None:
        """Blocks stay, since their keys name the version that they are of."""
        for name in ("file", "folder"):
            self._facts.pop((location, name), None)
        self._members.pop((location, "members"), None)

    def locations(self) -> set[Location]:
        """Return the places of which something is known."""
        return {location for location, _ in (*self._facts.copy(), *self._members.copy())}


def _kept(entries: OrderedDict[Any, Any], key: Hashable, make: Callable[[], T], most: int) -> T:
    value: T
    try:
        entries.move_to_end(key)
        value = entries[key]
    except KeyError:
        value = entries[key] = make()
        with suppress(KeyError):
            while len(entries) > most:
                entries.popitem(last=False)
    return value


def cache() -> Cache:
    return _cache_of(session.current())


@lru_cache(maxsize=1)
def _cache_of(owner: session.Session) -> Cache:
    return Cache()
