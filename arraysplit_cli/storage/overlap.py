"""Keeping many requests in flight, since each spends nearly all its time waiting."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")

MOST_IN_FLIGHT = 64
"""A pool makes at most so many overlapping calls, and one caller half as many."""
WINDOW_BYTES = 8 * 2**20
"""The calls that one caller has under way hold about this much, or else there is only one."""
_LEVELS = 2
"""A call may overlap calls of its own. Those go to a second pool, since a thread that waited for
its own pool could wait for ever."""


class _Thread(threading.local):
    level = 0


_this_thread = _Thread()


def each(
    is_remote: bool, function: Callable[[T], R], items: Iterable[T], item_bytes: int = 1
) -> Iterator[R]:
    """Return `map(function, items)`, whose calls overlap if they wait for a remote place.

    The items are drawn on the caller's thread. The caller must not hold h5py's lock, which the
    garbage collector may need on any thread.
    """
    window = min(WINDOW_BYTES // max(item_bytes, 1), MOST_IN_FLIGHT // 2) if is_remote else 1
    if window < 2 or _this_thread.level == _LEVELS:
        return map(function, items)
    return _overlapped(function, items, window)


def _overlapped(function: Callable[[T], R], items: Iterable[T], window: int) -> Iterator[R]:
    from concurrent.futures import wait

    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool().submit(copy_context().run, function, item))
            if len(pending) >= window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except Exception:  # Nothing may still be writing while a failed job is cleared away.
        wait([future for future in pending if not future.cancel()])
        raise
    finally:
        for future in pending:
            future.cancel()


def run_each(
    is_remote: bool, function: Callable[[T], object], items: Iterable[T], item_bytes: int = 1
) -> None:
    deque(each(is_remote, function, items, item_bytes), maxlen=0)


def pool() -> "ThreadPoolExecutor":
    """Return the pool that the calling thread may wait for."""
    return _pool_of(_this_thread.level + 1)


@cache
def _pool_of(level: int) -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(MOST_IN_FLIGHT, "request", setattr, (_this_thread, "level", level))
