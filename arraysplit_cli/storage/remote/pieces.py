"""A file that many machines write at once, kept in a bucket as one object for each write."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.storage.base import File, Run, Status
from arraysplit_cli.storage.overlap import WINDOW_BYTES, run_each
from arraysplit_cli.storage.remote.objects import RemotePath

_SIZE = "size"


class PieceFile(File):
    """Each object is named by its offset. A range that is written again must be the same range,
    and only the first piece may be read before all are written."""

    is_remote = True
    block_bytes = WINDOW_BYTES

    def __init__(self, folder: RemotePath) -> None:
        self.folder, self.path = folder, str(folder)

    def _piece(self, offset: int) -> RemotePath:
        piece = self.folder / f"{offset:020}"
        assert isinstance(piece, RemotePath)
        return piece

    @property
    def size(self) -> int:
        return int((self.folder / _SIZE).read_metadata(32) or 0)

    def resize(self, size: int) -> None:
        (self.folder / _SIZE).write(b"%d" % size)

    def write(self, data: Any, offset: int) -> None:
        if len(data):
            self._piece(offset).write(bytes(data))

    def write_runs(self, runs: Iterable[Run]) -> None:
        run_each(True, lambda run: self.write(*run), runs)

    @cached_property
    def _bounds(self) -> "tuple[array[int], array[int]]":
        """These are the starts and the stops of the pieces, in order."""
        starts, stops = array("q"), array("q")
        for name, status in self.folder.files():
            if name != _SIZE:
                starts.append(int(name))
                stops.append(int(name) + status.size)
        for bounds in starts, stops:  # Not every bucket sorts its lists.
            np.frombuffer(bounds, np.int64).sort()
        return starts, stops

    @property
    def is_complete(self) -> bool:
        starts, stops = self._bounds
        return bool(starts) and array("q", [0]) + stops == starts + array("q", [self.size])

    def read_into(self, buffer: memoryview, offset: int) -> None:
        first: Status | None = self._piece(0).status()
        if first and offset + len(buffer) <= first.size:
            return self._piece(0).open().read_into(buffer, offset)
        return self.read_runs([(buffer, offset)])

    def read_runs(self, runs: Iterable[Run]) -> None:
        run_each(True, self._fill, (part for run in runs for part in self._in_pieces(*run)))

    def _in_pieces(self, buffer: memoryview, offset: int) -> Iterator[tuple[int, memoryview, int]]:
        starts, stops = self._bounds
        while len(buffer):
            number = bisect_right(starts, offset) - 1
            if number < 0 or offset >= stops[number]:
                raise self._lost()
            count = min(len(buffer), stops[number] - offset)
            yield starts[number], buffer[:count], offset - starts[number]
            buffer, offset = buffer[count:], offset + count

    def _fill(self, part: tuple[int, memoryview, int]) -> None:
        start, buffer, offset = part
        try:
            buffer[:] = memoryview(self._piece(start).fetch(offset, offset + len(buffer))[1])
        except (FileNotFoundError, ValueError):
            raise self._lost() from None

    def _lost(self) -> Refusal:
        return Refusal(f"some of {self.path} was deleted while it was in use. Run the job again.")
