"""Sending one file to a bucket, where it appears whole or not at all."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import obstore

from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage.base import BLOCK_BYTES, File, Location
from arraysplit_cli.storage.local import LocalFile
from arraysplit_cli.storage.remote.bucket import BucketPath
from arraysplit_cli.storage.remote.failures import translated

PART_BYTES = 8 * 2**20
_MOST_PARTS = 10_000
_USUAL_ROOM = 12 * PART_BYTES


def _part_bytes(size: int) -> int:
    return max(PART_BYTES, -(-size // _MOST_PARTS))


def memory_for(largest: int, total: int, cap: int | None) -> int:
    """Return the memory to set aside for uploading files of these sizes, under a user's cap."""
    wanted = max(cap // 4 if cap else _USUAL_ROOM, 4 * _part_bytes(largest))
    return min(wanted, 2 * total + 4 * BLOCK_BYTES)


class UploadMemory:
    """The memory that the uploads of a process share.

    A stream keeps its share until other threads have written the rest of its file. So streams
    leave enough free for one finished file, whose upload waits for nobody.
    """

    def __init__(self, nbytes: int, largest: int) -> None:
        part = _part_bytes(largest)
        self._largest_share = min(max(nbytes // 3 // part, 2) * part, nbytes)
        self._free, self._free_for_streams = nbytes, nbytes - self._largest_share
        self._changed = threading.Condition()

    def share_for(self, size: int) -> int:
        return min(size, self._largest_share)

    def take(self, share: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._free >= share)
            self._free -= share

    def take_for_stream(self, share: int) -> bool:
        with self._changed:
            if is_free := share <= min(self._free, self._free_for_streams):
                self._free -= share
                self._free_for_streams -= share
            return is_free

    def end_stream(self, share: int) -> None:
        with self._changed:
            self._free_for_streams += share

    def give_back(self, share: int) -> None:
        with self._changed:
            self._free += share
            self._changed.notify_all()


class Upload(File):
    """A file that is being sent. Bytes that come in order go at once, and the rest wait in `spool`,
    each at its own offset. So a file that lies there whole can be sent too.

    A byte that is written twice must have the same value.
    """

    def __init__(self, target: BucketPath, spool: Location, memory: UploadMemory) -> None:
        self.target, self.spool, self.path, self._memory = target, spool, str(target), memory
        self._size = self._sent = self._share = 0
        self._waiting = Ranges()
        self._writer: Any = None
        self._lock = threading.Lock()

    @staticmethod
    def of_file(target: BucketPath, spool: Location, memory: UploadMemory) -> "Upload":
        upload = Upload(target, spool, memory)
        upload.resize(spool.total_bytes())
        upload._waiting.add(0, upload.size)
        return upload

    @property
    def size(self) -> int:
        return self._size

    def resize(self, size: int) -> None:
        self._size = size

    def read_into(self, buffer: memoryview, offset: int) -> None:
        raise NotImplementedError("What was sent cannot be read back.")

    def write(self, data: Any, offset: int) -> None:
        # Writers wait here while the network is behind, so that the spool does not run ahead.
        with self._lock:
            data, offset = memoryview(data)[max(self._sent - offset, 0) :], max(offset, self._sent)
            if self._writer is not None and offset == self._sent:
                self._send(data)
            elif len(data):
                with self.spool.open("create") as file:
                    file.write(data, offset)
                self._waiting.add(offset, offset + len(data))
            if self._writer is not None or self._begins_stream():
                self._send_waiting()

    def _begins_stream(self) -> bool:
        share, has_begun = self._memory.share_for(self.size), 0 in self._waiting
        if self.size > PART_BYTES and has_begun and self._memory.take_for_stream(share):
            self._open(share)
        return self._writer is not None

    def _open(self, share: int) -> None:
        part, target = _part_bytes(self.size), self.target
        self._share, in_flight = share, -(-share // part)
        if share < self.size:  # One part is being filled while others are sent.
            in_flight -= 1
        with translated(self.path, "write"):
            store = target.store(part, in_parts=True)
            self._writer = obstore.open_writer(
                store, target.key, buffer_size=part, max_concurrency=max(in_flight, 1)
            )

    def _send(self, data: Any) -> None:
        with translated(self.path, "write"):
            for start in range(0, len(data), BLOCK_BYTES):
                # The writer keeps the buffer that it is given, and a slab's is used again.
                self._writer.write(bytes(data[start : start + BLOCK_BYTES]))
        self._sent += len(data)

    def _send_waiting(self) -> None:
        self._waiting -= Ranges([(0, self._sent)])
        if self._sent in self._waiting:
            run = next(self._waiting.runs())
            with LocalFile(self.spool.path, "update") as file:
                for block in file.blocks(run.start, run.stop):
                    self._send(memoryview(block))
                file.release(run.start, len(run))

    def reserve(self) -> None:
        """Say that all is written, and wait for the memory that sending the rest takes."""
        if self._writer is None:
            self._memory.take(share := self._memory.share_for(self.size))
            self._share = share
            if self.size > PART_BYTES:
                self._open(share)
        else:
            self._memory.end_stream(self._share)

    def finish(self, check: Callable[[], None]) -> None:
        """Send the rest. The object appears unless `check` raises."""
        try:
            if self._writer is None:
                return self.target.write(self._whole(), check)
            self._send_waiting()
            if self._sent != self.size:
                raise RuntimeError(f"only {self._sent:,} of {self.size:,} bytes were written")
            check()
            with translated(self.path, "write"):
                writer, self._writer = self._writer, None
                writer.close()
            self.target.forget()
        finally:
            self.abort()

    def _whole(self) -> bytes | bytearray:
        """A file of one part is sent by one request, which can be repeated whatever befalls it."""
        if len(self._waiting) != self.size:
            raise RuntimeError(f"only {len(self._waiting):,} of {self.size:,} bytes were written")
        return self.spool.read(self.size) or b""

    def abort(self) -> None:
        """Give up whatever is unfinished, so that the service keeps no parts of it."""
        writer, self._writer = self._writer, None
        if writer is not None:
            with suppress(Refusal), translated(self.path, "write"):
                writer.__exit__(Refusal, Refusal(), None)
        self._memory.give_back(self._share)
        self._share = 0
        self.spool.remove()
