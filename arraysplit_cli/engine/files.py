"""The files of one side of a job, and how the engine asks them for pieces."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from arraysplit_cli.formats.base import Array
from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan.placement import Piece


class Kind(NamedTuple):
    format: str
    names: tuple[str, ...]
    """What such a file calls each array of the job."""


class FileSet(NamedTuple):
    paths: Sequence[str]
    kinds: Sequence[Kind | None]
    """One for all, or one a file; None for a file that is missing."""
    fills: Mapping[int, Values] = {}
    """By array, what missing files read as."""

    def kind(self, file: int) -> Kind | None:
        return self.kinds[file if len(self.kinds) > 1 else 0]

    @property
    def missing(self) -> set[int]:
        return {file for file, kind in enumerate(self.kinds) if kind is None}


class Arrays(Protocol):
    """Where the engine finds pieces: in files, or in something that only looks at values."""

    def lease(self, array: int, piece: Piece) -> AbstractContextManager[Array]: ...


class Outputs(Arrays):
    """Where a job's values go."""

    def path(self, file: int) -> str:
        raise NotImplementedError

    def lease_once(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        """For the one write that fills a whole piece."""
        return self.lease(array, piece)

    def wants(self, file: int) -> bool:
        return True

    def received(self, file: int, nbytes: int) -> None:
        """Called after each write, once its lease has ended."""


def anchored(path: str) -> str:
    """Not `abspath`, which would take `link/..` for nothing."""
    return os.path.join(os.getcwd(), path)


def anchored_files(files: FileSet) -> FileSet:
    return files._replace(paths=list(map(anchored, files.paths)))


class Lazily(Sequence[str]):
    """A million paths, made as they are asked for."""

    def __init__(self, count: int, path: Callable[[int], str]) -> None:
        self.size, self.path = count, path

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        return self.path(range(self.size)[index])
