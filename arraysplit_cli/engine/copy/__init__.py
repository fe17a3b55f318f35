"""The copy engine: running tasks, each of which takes one slab from the sources to the outputs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Self

from arraysplit_cli.engine.executors.threads import Threads
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.model.tiling import Piece


class Outputs:
    """Where the values of one batch go: into files, or into something that only looks at them."""

    findings: Any = None
    """This is what the outputs learned from the values. It is sent back to the driver."""
    in_order = False
    """Whether the tasks should begin in their order, and not far apart."""

    def lease(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        raise NotImplementedError

    def lease_once(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        """Lease a piece for the one write that fills all of it."""
        return self.lease(array, piece)

    def lease_stored(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        """Lease the array that a piece's values are written to or compared with."""
        return self.lease(array, piece)

    def path(self, file: int) -> str:
        raise NotImplementedError

    def wants(self, file: int) -> bool:
        return True

    def begin(self, files: Ranges, threads: Threads, finished: Callable[[range], None]) -> None:
        """Where the units are whole files, create those of the batch, and report each one's end."""

    def received(self, file: int, nbytes: int) -> None:
        """Take note of a write, whose lease has ended."""

    def progress(self, written: int) -> int:
        """Return how many bytes are done, once the tasks have written so many."""
        return written

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        return
