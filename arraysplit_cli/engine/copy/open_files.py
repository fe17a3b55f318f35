"""Opening the files of one side of a job on demand, and only so many at once."""

import fcntl
import os
import resource
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from operator import attrgetter

from arraysplit_cli import formats, room
from arraysplit_cli.engine.job import FileSet
from arraysplit_cli.errors import Refusal, naming, system_refusal
from arraysplit_cli.formats.base import Access, Store
from arraysplit_cli.limits import usable_cores
from arraysplit_cli.model.box import without
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.model.tiling import Piece

_MAX_OPEN_FILES = 2048
_KEPT_ARRAYS = 4
_stored_form = attrgetter("dtype", "flat", "encoding")


def most_open_files() -> int:
    """Return the most files that one side keeps open, which is also the most threads. Two sides
    share the system's limit, and a file may take two descriptors."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MAX_OPEN_FILES if limit < 0 else min((limit - 16) // 6, _MAX_OPEN_FILES)


def _most_bytes(each: int) -> int:
    """Return the memory for the open files of one side, in a format whose files take `each`."""
    return 16 * max(each, 2**20)


def footprint(*sides: FileSet) -> int:
    """Return the most memory that the open files of these sides hold."""
    # Files are closed only between two reads, so each thread may have a large one of its own.
    total = room.current().largest_file * min(len(sides[0].paths), usable_cores())
    for files in sides:
        names = {kind.format for kind in files.kinds if kind}
        each = max((formats.load(name).footprint for name in names), default=0)
        total += min(each * len(files.paths), each * _MAX_OPEN_FILES, _most_bytes(each))
    return total


def check_whole(files: FileSet, arrays: Sequence[int] = (), reads_all: bool = True) -> None:
    """Check what no single task can, such as the checksum of a whole member of an .npz.
    That is done for the arrays of these numbers, or else for all."""
    names = cache(lambda kind: [kind.names[array] for array in arrays] or kind.names)
    for file, path in enumerate(files.paths):
        if kind := files.kind(file):
            with naming(path, "read"):
                formats.load(kind.format).check_whole(path, names(kind), reads_all)


def _make_room_for(descriptors: int) -> None:
    """Once there are threads, Linux stalls for 10 ms whenever their table has to double."""
    with suppress(OSError), open(os.devnull, "rb", buffering=0) as null:
        os.close(fcntl.fcntl(null, fcntl.F_DUPFD, null.fileno() + descriptors))


class OpenFiles:
    """Opens files on demand. When it is full it closes the one used last, because a pass over
    more files than fit would never find the one used first still open."""

    def __init__(
        self,
        files: FileSet,
        access: Access = Access.READ,
        shown: Sequence[str] = (),
        opener: Callable[[int], Store] | None = None,
        unreadable: dict[int, str] | None = None,
    ) -> None:
        """`shown` are the names for messages, if `files` are staged under others. Outputs
        are opened by their `opener`."""
        self._opener, self.unreadable = opener, unreadable
        self.files, self.access, self.shown = files, access, shown or files.paths
        self._most = most_open_files()
        _make_room_for(min(len(files.paths), self._most))
        self._lock = threading.Lock()
        self._open: dict[int, _OpenFile] = {}
        self._idle: dict[int, None] = {}
        self._bytes, self._most_bytes = 0, _most_bytes(0)

    def find(self, array: int, file: int) -> tuple[str, str] | None:
        return (self.shown[file], kind.names[array]) if (kind := self.files.kind(file)) else None

    def lease(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        if (kind := self.files.kind(piece.file)) is None:
            raise Refusal(f"{self.shown[piece.file]} is missing.")
        return _Lease(self, piece, kind.format, kind.names[array])

    def open_store(self, file: int, format: str) -> Store:
        self._most_bytes = max(self._most_bytes, _most_bytes(formats.load(format).footprint))
        if self._opener:
            return self._opener(file)
        return formats.load(format).open(self.files.paths[file])

    def acquire(self, file: int, name: str) -> "_OpenFile":
        evicted = []
        with self._lock:
            if (entry := self._open.get(file)) is None:
                while self._idle and (
                    len(self._open) >= self._most or self._bytes >= self._most_bytes
                ):
                    evicted.append(self._detach(next(reversed(self._idle))))
                    if self.access is Access.SOLE_WRITE:  # It closes before anyone can reopen it.
                        self._close(evicted.pop())
                entry = self._open[file] = _OpenFile(file)
            self._idle.pop(file, None)
            entry.leased.append(name)
        for old in evicted:
            self._close(old)
        return entry

    def release(self, entry: "_OpenFile", name: str) -> None:
        held = entry.store.footprint if entry.store else 0
        with self._lock:
            self._bytes += held - entry.footprint
            entry.footprint = held
            entry.leased.remove(name)
            if not entry.leased:
                self._idle[entry.file] = None

    def close_file(self, file: int) -> None:
        with self._lock:
            if file in self._idle:
                self._close(self._detach(file))

    def __enter__(self) -> "OpenFiles":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # After an interrupt, a worker may still be inside a library.
        if error is None or isinstance(error, Exception):
            for file in list(self._idle):
                with suppress(Refusal) if error else nullcontext():
                    self.close_file(file)

    def _detach(self, file: int) -> "_OpenFile":
        del self._idle[file]
        entry = self._open.pop(file)
        self._bytes -= entry.footprint
        return entry

    def _close(self, entry: "_OpenFile") -> None:
        try:
            if entry.store:
                entry.store.close()
        except OSError as error:
            action = "close" if self.access is Access.READ else "write"
            raise system_refusal(error, self.shown[entry.file], action) from error


class _OpenFile:
    def __init__(self, file: int) -> None:
        self.file, self.footprint, self.lock = file, 0, threading.Lock()
        self.store: Store | None = None
        self.arrays: dict[str, Array] = {}
        self.leased: list[str] = []
        """An array stays the same object for as long as anyone has it."""


class _Lease:
    def __init__(self, owner: OpenFiles, piece: Piece, format: str, name: str) -> None:
        self.owner, self.piece, self.format, self.name = owner, piece, format, name

    def __enter__(self) -> Array:
        entry = self.entry = self.owner.acquire(self.piece.file, self.name)
        try:
            with entry.lock:
                return entry.arrays.get(self.name) or self._open(entry)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *error: object) -> None:
        self.owner.release(self.entry, self.name)

    def _open(self, entry: _OpenFile) -> Array:
        owner, piece = self.owner, self.piece
        shape = without(piece.box.shape, piece.dropped)
        try:
            entry.store = entry.store or owner.open_store(piece.file, self.format)
            array = entry.store.array_as(self.name, shape, piece.layout)
        except OSError as error:
            action = "read" if owner.access is Access.READ else "write"
            raise system_refusal(error, owner.shown[piece.file], action) from error
        if array.shape != shape or _stored_form(array.layout) != _stored_form(piece.layout):
            raise Refusal(f"{owner.shown[piece.file]} changed while it was in use.")
        if len(entry.arrays) >= _KEPT_ARRAYS:
            entry.arrays = {
                name: kept for name, kept in entry.arrays.items() if name in entry.leased
            }
        entry.arrays[self.name] = array
        return array
