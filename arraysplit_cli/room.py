"""The memory that a command takes before its slabs are fitted: lists, labels, names and manifests.

Whatever grows with the input asks for room first, so that a refused job stays under its cap too.
Such a refusal comes before the job is known in full. So it advises a cap for all that is expected.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NoReturn, TypeVar

from arraysplit_cli.errors import size_text
from arraysplit_cli.limits import available_memory, resident_memory

T = TypeVar("T")

HEADROOM = 8 * 2**20
"""This is left for the progress bar, the allocator's slack and the lists of a slab's pieces."""
_SLIGHT = 2**21
"""So little lies within the headroom. The fitting of slabs counts it, and gives closer advice."""
_ALLOWANCE = 128 * 2**20
"""Advice adds this for the libraries, open files and slabs that are still to come."""
_STEP = 64


class NoRoom(MemoryError):
    """It is no `Refusal`, since that may be taken for a fault of the file that is being read."""


class _OverCap(NoRoom):
    """A higher --max-memory would help, so it advises one for all that is expected."""

    def __init__(self, need: str) -> None:
        cap, _current.cap = _current.cap, None  # Working out what is expected must not be refused.
        try:
            total = sum(nbytes() for nbytes in _current.expected.values())
        finally:
            _current.cap = cap
        total = max(total + resident_memory(), cap or 0) + _ALLOWANCE
        super().__init__(f"{need} Raise it to {total // 2**20}MiB.")
        self.need = need


@dataclass
class Room:
    cap: int | None = None
    """The user gave this, and nothing is held to it once the command has begun to write."""
    resident: int = 0
    """If several jobs were fitted before any was written, each starts from this figure."""
    largest_file: int = 0
    """The largest source takes this much while it is open, if that is more than is usual."""
    expected: dict[str, Callable[[], int]] = field(default_factory=dict)


_current = Room()


def current() -> Room:
    return _current


def begin() -> None:
    global _current
    _current = Room()


def expect(what: str, nbytes: Callable[[], int]) -> None:
    """Note memory that the job will need later. It is worked out only for a refusal's advice."""
    if _current.cap:
        _current.expected[what] = nbytes


def spare() -> int:
    """Return how much may still be taken. What a task takes was counted when it was fitted."""
    most = available_memory()
    if _current.cap and threading.current_thread() is threading.main_thread():
        most = min(most, _current.cap)
    return max(most - resident_memory() - HEADROOM, _SLIGHT)


def check_room(what: str, nbytes: int, later: int = 0) -> None:
    """Refuse unless `nbytes` more fit now. `later` is what the same thing may need besides."""
    if nbytes > _SLIGHT and nbytes > spare():
        refuse(what, nbytes, later)


def refuse(what: str, nbytes: int, later: int = 0) -> NoReturn:
    needed, cap = resident_memory() + nbytes + HEADROOM, _current.cap
    need = f"{what} needs {size_text(needed)} of memory"
    if needed > (available := available_memory()) or not cap or available < cap:
        raise NoRoom(f"{need}, and this process can have {size_text(available)}.")
    expect(what, lambda: nbytes + later)
    raise _OverCap(f"{need}, and --max-memory is {size_text(cap)}.")


def all_in_room(steps: Mapping[str, Callable[[], T]]) -> dict[str, T]:
    """Take every step even if one lacks room, so that the advice is enough for them all."""
    results, needs = {}, []
    for name, step in steps.items():
        try:
            results[name] = step()
        except _OverCap as error:
            needs.append(error.need)
    if needs:
        raise _OverCap(needs[0])
    return results


def counted(items: Iterable[T], what: str, each: int) -> Iterator[T]:
    """Yield items that take `each` bytes. If they do not fit, the rest is only counted."""
    items = iter(items)
    yield from islice(items, _SLIGHT // each)
    for item in items:
        yield item
        yield from islice(items, most := spare() // each)
        if rest := sum(1 for _ in items):
            refuse(what, rest * each, most * each)


def measured(items: Iterable[T], count: int, what: str) -> Iterator[T]:
    """Yield items whose memory shows only as they are used. As much again is left for planning."""
    start = 0
    for number, item in enumerate(items):
        if number == _STEP:  # The first few also load libraries and fill caches.
            start = resident_memory()
        elif start and not number % _STEP:
            grown = resident_memory() - start
            if grown > _SLIGHT and grown > spare():
                refuse(what, 2 * grown * count // (number - _STEP) - grown)
        yield item
