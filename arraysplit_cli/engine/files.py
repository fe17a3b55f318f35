"""The files of one side of a job, and how few of them are open at once."""

import resource
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

from arraysplit_cli import formats
from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.formats.base import Access, Array, Store
from arraysplit_cli.plan.box import Box
from arraysplit_cli.plan.elements import copy_elements
from arraysplit_cli.plan.layout import Values
from arraysplit_cli.plan.placement import Piece

_MAX_OPEN_BYTES = 16 * 2**20
_MAX_OPEN_FILES = 2048
_KEPT_ARRAYS = 4


class Kind(NamedTuple):
    format: str
    names: tuple[str, ...]
    """What such a file calls each array of the job."""


@dataclass(frozen=True)
class FileSet:
    paths: Sequence[str]
    kinds: Sequence[Kind | None]
    """One for all, or one a file; None for a file that is missing."""
    fills: Mapping[int, Values] = field(default_factory=dict)
    """By array, what missing files read as."""

    def kind(self, file: int) -> Kind | None:
        return self.kinds[file if len(self.kinds) > 1 else 0]

    @property
    def footprint(self) -> int:
        """The most memory that a pool of these holds."""
        names = {kind.format for kind in self.kinds if kind}
        each = max((formats.load(name).footprint for name in names), default=0)
        return min(each * len(self.paths), each * _MAX_OPEN_FILES, _MAX_OPEN_BYTES)


class Arrays(Protocol):
    """Where the engine finds pieces: in files, or in something that only looks at values."""

    def lease(self, array: int, piece: Piece) -> AbstractContextManager[Array]: ...


class Pool:
    """Opens files on demand. When it is full it closes the one used last, because a sweep over
    more files than fit would never find the one used first still open."""

    def __init__(
        self, files: FileSet, access: Access = Access.READ, shown: Sequence[str] = ()
    ) -> None:
        """`shown` are the names for messages, if `files` are staged under others."""
        self.files, self.access, self.shown = files, access, shown or files.paths
        # Two pools share the limit, and a file may take two descriptors.
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = _MAX_OPEN_FILES if limit < 0 else min((limit - 16) // 6, _MAX_OPEN_FILES)
        self._lock = threading.Lock()
        self._open: dict[int, _OpenFile] = {}
        self._idle: dict[int, None] = {}
        self._bytes = 0

    def lease(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        kind = self.files.kind(piece.file)
        if kind is None:
            return nullcontext(_Constant(self.files.fills[array]))
        return _Lease(self, piece, kind.format, kind.names[array])

    def acquire(self, file: int) -> "_OpenFile":
        with self._lock:
            if file not in self._open:
                while self._idle and (
                    len(self._open) >= self._most or self._bytes >= _MAX_OPEN_BYTES
                ):
                    self._close(next(reversed(self._idle)))
                self._open[file] = _OpenFile()
            self._idle.pop(file, None)
            entry = self._open[file]
            entry.users += 1
            return entry

    def release(self, file: int, entry: "_OpenFile") -> None:
        with self._lock:
            footprint = entry.store.footprint if entry.store else 0
            self._bytes += footprint - entry.footprint
            entry.footprint = footprint
            entry.users -= 1
            if not entry.users:
                self._idle[file] = None

    def close_file(self, file: int) -> None:
        with self._lock:
            if file in self._idle:
                self._close(file)

    def close(self) -> None:
        for file in list(self._idle):
            self.close_file(file)

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        elif isinstance(error, Exception):  # After an interrupt, workers may still be in a library.
            for file in list(self._idle):
                with suppress(Refusal):
                    self.close_file(file)

    def _close(self, file: int) -> None:
        del self._idle[file]
        entry = self._open.pop(file)
        self._bytes -= entry.footprint
        if entry.store:
            with naming(self.shown[file], "close" if self.access is Access.READ else "write"):
                entry.store.close()


class _OpenFile:
    def __init__(self) -> None:
        self.store: Store | None = None
        self.users = self.footprint = 0
        self.lock = threading.Lock()
        # An array is the same object for as long as anyone has it leased.
        self.arrays: WeakValueDictionary[str, Array] = WeakValueDictionary()
        self.kept: deque[Array] = deque(maxlen=_KEPT_ARRAYS)


class _Lease:
    def __init__(self, pool: Pool, piece: Piece, format: str, name: str) -> None:
        self.pool, self.piece, self.format, self.name = pool, piece, format, name

    def __enter__(self) -> Array:
        entry = self.entry = self.pool.acquire(self.piece.file)
        try:
            with entry.lock:
                self.array = entry.arrays.get(self.name) or self._open(entry)
        except BaseException:
            self.__exit__()
            raise
        return self.array

    def __exit__(self, *error: object) -> None:
        self.pool.release(self.piece.file, self.entry)

    def _open(self, entry: _OpenFile) -> Array:
        pool, piece = self.pool, self.piece
        with naming(pool.shown[piece.file], "open"):
            entry.store = entry.store or formats.load(self.format).open(
                pool.files.paths[piece.file], pool.access
            )
            array = entry.store.array(self.name)
        found, planned = array.layout, piece.layout
        if (array.shape, found.dtype, found.flat, found.encoding) != (
            piece.local(piece.box).shape, planned.dtype, planned.flat, planned.encoding,
        ):  # fmt: skip
            raise Refusal(f"{pool.shown[piece.file]} changed while it was in use.")
        entry.arrays[self.name] = array
        entry.kept.append(array)
        return array


class _Constant(Array):
    def __init__(self, element: Values) -> None:
        self.element = element

    def read(self, box: Box, out: Values) -> None:
        copy_elements(out, self.element)
