"""Reading objects, from buckets and web servers alike, in few requests.

An object's first request brings its size, its version and its first block. Every later answer must
be of that version, so a file that is replaced is never read as a mixture.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from xxhash import xxh3_128_intdigest

from arraysplit_cli.errors import Refusal, SourceChanged, system_refusal
from arraysplit_cli.storage.base import Child, File, Location, Mode, Run, Status, not_found
from arraysplit_cli.storage.overlap import WINDOW_BYTES, run_each
from arraysplit_cli.storage.remote.cache import BLOCK_BYTES, ENTRY_BYTES, cache
from arraysplit_cli.storage.remote.failures import OutOfRange
from arraysplit_cli.storage.remote.retries import request

Version = dict[str, str | None]
"""A service knows one state of an object by this."""

GAP_BYTES = 2**16
"""Fetching a gap of this size takes less than another request would."""
_READ_AHEAD_BYTES = 4 * 2**20
_RUNS_PER_REQUEST = 4096


def status_of(meta: Any) -> Status:
    """A strong ETag alone tells the version, since the mirrors of a file differ in its time."""
    tag = meta["e_tag"] or ""
    is_strong = tag and not tag.startswith("W/")
    modified = 0 if is_strong else int(meta["last_modified"].timestamp()) * 10**9
    return Status("file", meta["size"], modified, tag=tag.strip('"'))


def stamp_of(files: Iterable[tuple[str, Status]]) -> int:
    """Return a hash of these files in whatever order, since not every bucket sorts its lists."""
    return sum(xxh3_128_intdigest(ascii((key, *status)).encode()) for key, status in files)


class RemotePath(Location):
    is_remote = True

    @abstractmethod
    def get(self, **options: Any) -> Any:
        """Return obstore's answer, whose body has yet to be read."""

    @abstractmethod
    def head(self) -> Status | None:
        """Return the status that this object has now, whatever is cached."""

    @abstractmethod
    def files(self) -> Iterator[tuple[str, Status]]:
        """Yield the key and the present status of each file that is known to lie below here."""

    @abstractmethod
    def _is_folder(self) -> bool: ...

    def fetch(self, start: int, stop: int) -> tuple[Status, Any]:
        """Return the object's status, and as much of this range as it has."""
        try:
            return request(str(self), "read", lambda: self._get_range(start, stop))
        except OutOfRange:
            if status := self.head():
                return status, b""
            raise not_found() from None

    def _get_range(self, start: int, stop: int) -> tuple[Status, Any]:
        answer = self.get(range=(start, stop))
        return status_of(answer.meta), answer.bytes()

    def read(self, most: int) -> bytes | None:
        found = self.read_versioned(most)
        return found[0] if found else None

    def read_versioned(self, most: int) -> tuple[bytes, Version] | None:
        """Return this whole object as it is now."""

        def get() -> tuple[bytes, Version]:
            meta = (answer := self.get()).meta
            self._check_size(meta["size"], most)
            return bytes(answer.bytes()), {"e_tag": meta["e_tag"], "version": meta["version"]}

        with suppress(FileNotFoundError):
            return request(str(self), "read", get)
        return None

    def status(self) -> Status | None:
        if status := self._file_status():
            return status
        return Status("folder") if cache().fact(self, "folder", self._is_folder) else None

    def kind(self) -> str | None:
        """What cannot be reached is refused, since it must not pass for absent."""
        return status.kind if (status := self.status()) else None

    def is_file(self) -> bool:
        return self._file_status() is not None

    def _file_status(self) -> Status | None:
        return cache().fact(self, "file", self._first_request)

    def _first_request(self) -> Status | None:
        try:
            status, data = self.fetch(0, BLOCK_BYTES)
        except FileNotFoundError:
            return None
        cache().block(self, status, 0, lambda: data)
        return status

    def open(self, mode: Mode = "read") -> File:
        if mode != "read":
            raise Refusal(f"{self} can only be read, or written whole.")
        if (status := self._file_status()) is None:
            raise not_found()
        return RemoteFile(self, status)

    def read_metadata(self, most: int) -> Any:
        return Location.read(self, most)

    def members(self) -> list[Child]:
        return cache().members(self)


class RemoteFile(File):
    is_remote = True
    block_bytes = WINDOW_BYTES

    def __init__(self, location: RemotePath, status: Status) -> None:
        self.location, self.status, self.path = location, status, str(location)

    @property
    def size(self) -> int:
        return self.status.size

    def read_into(self, buffer: memoryview, offset: int) -> None:
        """The requests are made on the calling thread, which may hold h5py's lock."""
        stop = self._checked_stop(buffer, offset)
        if len(buffer) > BLOCK_BYTES:
            buffer[:] = self._read_ahead(offset, stop)
        elif len(buffer):
            for start in range(offset - offset % BLOCK_BYTES, stop, BLOCK_BYTES):
                low, high = max(start, offset), min(start + BLOCK_BYTES, stop)
                buffer[low - offset : high - offset] = self.block(start)[low - start : high - start]

    def block(self, start: int) -> memoryview:
        fetch = partial(self._fetch, start, min(start + BLOCK_BYTES, self.size))
        return memoryview(cache().block(self.location, self.status, start, fetch))

    def _read_ahead(self, start: int, stop: int) -> memoryview:
        """Each request for reads that follow one another is twice as long as the last."""
        ahead, version = cache().ahead, (self.location, self.status)
        owner, first, data = getattr(ahead, "last", (None, 0, b""))
        if owner != version or not first <= start <= first + len(data):
            data = b""
        if stop > first + len(data) or not data:
            count = max(stop - start, min(2 * len(data), _READ_AHEAD_BYTES))
            first, data = start, self._fetch(start, min(start + count, self.size))
            ahead.last = version, first, data if count <= _READ_AHEAD_BYTES else b""
        return memoryview(data)[start - first : stop - first]

    def read_runs(self, runs: Iterable[Run]) -> None:
        if self.size <= BLOCK_BYTES:
            return super().read_runs(runs)
        for groups in _in_windows(self._merged(runs)):
            run_each(len(groups) > 1, self._fill, groups)
        return None

    def _merged(self, runs: Iterable[Run]) -> Iterator[list[Run]]:
        """Yield the runs in groups, each of which is worth one request."""
        group: list[Run] = []
        end = 0
        for buffer, offset in runs:
            stop = self._checked_stop(buffer, offset)
            is_near = end <= offset <= end + GAP_BYTES and len(group) < _RUNS_PER_REQUEST
            if group and not (is_near and stop - group[0][1] <= WINDOW_BYTES):
                yield group
                group = []
            # A long run is cut up, so that no answer holds more than a window.
            while len(buffer) > 2 * WINDOW_BYTES:
                yield [(buffer[:WINDOW_BYTES], offset)]
                buffer, offset = buffer[WINDOW_BYTES:], offset + WINDOW_BYTES
            if len(buffer):
                group.append((buffer, offset))
                end = stop
        if group:
            yield group

    def _fill(self, group: list[Run]) -> None:
        first = group[0][1]
        data = self._fetch(first, first + _span(group))
        for buffer, offset in group:
            buffer[:] = data[offset - first : offset - first + len(buffer)]

    def _checked_stop(self, buffer: memoryview, offset: int) -> int:
        if offset + len(buffer) > self.size and len(buffer):
            raise self._truncated(max(offset, self.size))
        return offset + len(buffer)

    def _fetch(self, start: int, stop: int) -> memoryview:
        try:
            status, data = self.location.fetch(start, stop)
        except FileNotFoundError as error:
            raise system_refusal(error, self.path, "read") from None
        if status != self.status or len(data) != stop - start:
            raise SourceChanged(f"{self.path} changed while it was read. Run the job again.")
        return memoryview(data)


def _span(group: list[Run]) -> int:
    return group[-1][1] + len(group[-1][0]) - group[0][1]


def _in_windows(groups: Iterable[list[Run]]) -> Iterator[list[list[Run]]]:
    """Yield as many groups at a time as may be in flight together."""
    window: list[list[Run]] = []
    nbytes = 0
    for group in groups:
        if window and nbytes + _span(group) > WINDOW_BYTES:
            yield window
            window, nbytes = [], 0
        window.append(group)
        nbytes += _span(group) + ENTRY_BYTES * len(group)
    if window:
        yield window
