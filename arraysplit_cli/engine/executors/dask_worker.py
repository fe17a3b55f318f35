"""What runs inside a Dask worker."""

import errno
import io
import os
import pickle
import stat
import threading
import time
import zlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, cast

import numpy as np

from arraysplit_cli import backends, formats
from arraysplit_cli.engine.executors import BatchFunction
from arraysplit_cli.errors import Refusal, SystemRefusal
from arraysplit_cli.limits import resident_memory
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage import is_url, locate, session

Identity = tuple[int, int | str] | None

_REPORT_SECONDS = 0.5
_PATIENCE_SECONDS = 2.0
"""A network file system may take a moment to show what another machine has just made."""
_BATCH_LOCK = threading.Lock()
"""A worker does one batch at a time, so that its memory is that of a local run."""


def _identity(path: str) -> Identity:
    """Return what tells a file from another of its name on a worker's own disk."""
    if is_url(path):
        if (found := locate(path).status()) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return None if found.kind == "folder" else (found.size, found.mtime_ns or found.tag)
    status = os.stat(path)
    return None if stat.S_ISDIR(status.st_mode) else (status.st_size, int(status.st_mtime))


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """NumPy unpickles into the native byte order, and the engine copies elements as bytes."""
        if isinstance(item, np.ndarray) and not item.dtype.isnative:
            return np.asarray, (item.astype(item.dtype.newbyteorder("=")), item.dtype)
        return NotImplemented


def pack(work: BatchFunction[Any], paths: Iterable[str]) -> bytes:
    """Return the work as bytes, with the `paths` that a worker must see as the client does."""
    identities = {path: _identity(path) for path in paths}
    _Pickler(packed := io.BytesIO()).dump((work, identities, session.current()))
    return zlib.compress(packed.getbuffer(), 1)


def load_libraries(format_names: Iterable[str], backend: str, device: int) -> tuple[int, int]:
    """Load the job's libraries, and return the worker's memory and its backend's `copies`."""
    for name in format_names:
        formats.load(name)
    copies = backends.load(backend, device).copies
    return resident_memory(), copies


def run_batch(packed: bytes, topic: str, start: int, stop: int, threads: int) -> bytes:
    from distributed import get_worker

    worker, reported = get_worker(), time.monotonic()
    task = worker.state.tasks.get(worker.get_current_task())

    def show(nbytes: int) -> None:
        nonlocal reported
        if task is None or task.state == "cancelled":
            raise SystemRefusal("its client has gone.")
        if time.monotonic() - reported >= _REPORT_SECONDS:
            reported = time.monotonic()
            worker.log_event(topic, (start, nbytes))

    with _BATCH_LOCK:
        show(0)
        # The client hears of the units when the whole batch is done and synced.
        work, batch = _unpack(packed), Ranges([(start, stop)])
        return pickle.dumps(work(batch, threads, show, lambda units: None))


@lru_cache(maxsize=1)
def _unpack(packed: bytes) -> BatchFunction[Any]:
    work, identities, theirs = pickle.loads(zlib.decompress(packed))
    session.begin(theirs)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while problem := _unseen(identities):
        if time.monotonic() > deadline:
            raise Refusal(problem)
        time.sleep(_PATIENCE_SECONDS / 10)
    return cast(BatchFunction[Any], work)


def _unseen(identities: Mapping[str, Identity]) -> str | None:
    remedy = (
        "Every worker needs the sources and the output's folder under the client's paths. "
        "Without a shared folder, give URLs, for --temp-dir too."
    )
    for path, expected in identities.items():
        try:
            if _identity(path) != expected:
                return f"it sees another file at {path} than the client did. {remedy}"
        except OSError as error:
            return f"it cannot see {path}: {error.strerror}. {remedy}"
    return None
