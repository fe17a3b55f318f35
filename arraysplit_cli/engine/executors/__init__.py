"""Executors map work over numbered units. They know nothing of arrays, journals or publishing."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

from arraysplit_cli.backends import Backend
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.units import Workload

T = TypeVar("T")

BatchFunction = Callable[[Ranges, int, Callable[[int], None], Callable[[range], None]], T]
"""It does some units on so many threads, and reports the bytes and the units that are done."""


class Capacity(NamedTuple):
    """What each of an executor's processes brings to a job."""

    resident: int
    """The process takes this much memory before it begins."""
    copies: int
    """Its backend adds so many buffers of a slab's size to each thread."""
    room: int
    """If the user names no cap, at least this much memory is left for slabs."""
    threads: int
    is_remote: bool


class Executor(Protocol):
    is_remote: bool
    """Whether the work is pickled, and runs in processes with another working folder."""
    used: set[str]
    """These remote workers have finished a batch."""

    def capacity(self, backend: Backend) -> Capacity: ...

    def map(
        self,
        work: BatchFunction[T],
        workload: Workload,
        wanted: Ranges,
        threads: int,
        show: Callable[[int], None],
        finished: Callable[[range], None],
        paths: Sequence[str],
        starting: Callable[[range], None],
    ) -> Iterator[T]:
        """Do the `wanted` units in batches, and yield the result of each batch once.

        `show` is called on the main thread every so often. Every process must see the `paths`.
        `starting` is called once for each batch that goes to another process, before it does.
        """
