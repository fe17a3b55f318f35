"""The open files of a reader, each of which is checked whenever it is used."""

import os
from contextlib import AbstractContextManager

from arraysplit_cli.conventions.cf.agreement import Agreement
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.model.tiling import Piece
from arraysplit_cli.storage import is_url, locate

_MOST_OPEN = 256

Version = tuple[int, int, str]


def versions_of(dataset: Dataset) -> dict[int, Version]:
    """Return the versions of the local files. A request for each remote one would take too long."""
    paths = enumerate(dataset.files.paths)
    return {file: _version(path) for file, path in paths if not is_url(path)}


class CheckedFiles(OpenFiles):
    def __init__(self, dataset: Dataset, versions: dict[int, Version]) -> None:
        super().__init__(dataset.files)
        # A program may have many readers, which share its limit of open files.
        self._most, self._versions = min(self._most // 2, _MOST_OPEN), dict(versions)
        # Parts that are not alike were all described when they were opened.
        parts = dataset.parts
        differ = parts and (parts.manifest.convention or parts.manifest.partition.is_by_variable)
        self._parts = None if dataset.contents.schema or differ else parts
        self._checked: set[int] = set()
        self._agreements: dict[str, Agreement] = {}

    def lease(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        version = _version(path := self.files.paths[piece.file])
        if self._versions.setdefault(piece.file, version) != version:
            raise Refusal(f"{path} changed since it was opened. Open it again.")
        if self._parts and piece.file not in self._checked and piece.file < len(self._parts):
            if not self._checked:
                self._check_part(self._parts.first_with_values() or 0)
            self._check_part(piece.file)
        return super().lease(array, piece)

    def _check_part(self, number: int) -> None:
        """Hold a part against the manifest, and against the part that stood for all."""
        assert self._parts is not None
        contents, found = self._parts.describe(number, self._parts.variables)
        if loss := self._parts.lost_chunks(number, contents):
            raise Refusal(loss)
        for name, variable in found.items():
            self._agreements.setdefault(name, Agreement()).add(self.files.paths[number], variable)
        self._checked.add(number)

    def close_in(self, pid: int) -> None:
        if os.getpid() == pid:
            self.__exit__(None, None, None)


def _version(path: str) -> Version:
    if (status := locate(path).status()) is None:
        raise Refusal(f"{path} is missing.")
    return status.size, status.mtime_ns, status.tag
