"""An open source, from which any thread or process can read."""

import os
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from arraysplit_cli.commands.outputs import as_one_file
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.source import check_sources, checkpoint_or, names_split, open_source
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Resources, anchored
from arraysplit_cli.errors import Refusal
from arraysplit_cli.lazy import Index, LazyArray
from arraysplit_cli.manifest.recipe import Joining, Recipe, Subset
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.model.elements import convert, is_text, map_elements, string_text
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.reading import forks
from arraysplit_cli.reading.checked_files import CheckedFiles, versions_of
from arraysplit_cli.storage import locate, session

Path = str | os.PathLike[str]


class Reader:
    """It holds no open file until it reads, and opens its own in each process."""

    def __init__(self, source: Path | Sequence[Path]) -> None:
        paths = [source] if isinstance(source, str | os.PathLike) else source
        typed = [os.fspath(path) for path in paths]
        if not typed:
            raise ValueError("the list of files is empty")
        self._token = os.urandom(8)
        self._is_remote = any("://" in path for path in typed)
        opening = forks.in_new_process if self._is_remote and forks.is_cut_off() else _call
        self._dataset: Dataset
        self._dataset, self._addresses, messages = opening(_open, typed)
        with _as_os_errors():
            self._versions = versions_of(self._dataset)
        self._files: dict[int, CheckedFiles] = {}
        for message in messages:
            warnings.warn(message, stacklevel=3)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_files": {}}

    @property
    def contents(self) -> Contents:
        return self._dataset.contents

    def read(self, name: str, index: Index) -> Values:
        """Return the elements at every combination of the indices. A range may have any step."""
        if self._is_remote and forks.is_cut_off():
            values: Values = forks.call_on_copy(self._token, self, "read", name, index)
            return values
        array, variable = self._dataset.arrays[name], self._dataset.variables[name]
        index = [
            np.arange(own.start, own.stop, own.step)
            if isinstance(own, range) and own.step != 1
            else own
            for own in index
        ]
        out = np.empty(tuple(map(len, index)), array.dtype)
        try:  # A data loader comes here for every row, and would notice `_as_os_errors`.
            with session.with_addresses(self._addresses) if self._is_remote else nullcontext():
                if out.size:
                    _read(array, self._open_files(), index, out)
        except Refusal as refusal:
            raise OSError(str(refusal)) from refusal
        if is_text(out.dtype):
            return map_elements(string_text, out)
        return convert(out, dtype_of(self.contents, variable))

    def _open_files(self) -> CheckedFiles:
        """A child must not share its parent's files, whose locks a thread may have held."""
        if (pid := os.getpid()) not in self._files:
            files = self._files.setdefault(pid, CheckedFiles(self._dataset, self._versions))
            weakref.finalize(self, files.close_in, pid)
        return self._files[pid]


def dtype_of(contents: Contents, variable: Variable) -> DType:
    """netCDF-3 is big-endian by no one's choice, and its own readers give the machine's order."""
    return variable.dtype.newbyteorder("=") if contents.format == "netcdf3" else variable.dtype


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise OSError(str(refusal)) from refusal


class _Warnings(dict[str, None]):
    """It collects the warnings of a job that has no terminal."""

    def warn(self, message: str) -> None:
        self[message] = None

    def note(self, message: str) -> None:
        return

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        return nullcontext(lambda done: None)


def _open(typed: Sequence[str]) -> tuple[Dataset, dict[str, str], list[str]]:
    """Return the dataset, the web addresses that have secrets as they were typed, and warnings."""
    observer = _Warnings()
    addresses: dict[str, str] = {}
    if any("://" in path for path in typed):  # What is known of URLs may be out of date by now.
        session.begin(session.Session())
    with _as_os_errors(), session.with_addresses(addresses):
        names = list(map(session.public_name, typed))
        found = (locate(name).matches() if "*" in name else [name] for name in names)
        paths = [anchored(checkpoint_or(path)) for each in found for path in each]
        recipe = Recipe(joining=Joining(check=False, trusts_parts=True)).with_rows_as_they_lie()
        if names_split(paths):  # What a split unpacked is read as its parts hold it.
            recipe = recipe._replace(subset=Subset(unpack=True))
        dataset = open_source(paths, recipe, observer.warn)
        if dataset.table_form:
            raise Refusal(f"{dataset.label} is a table, and no array. Open it with pandas.")
        if not dataset.parts:  # The arrays that a split copied into each part are equal.
            check_sources(dataset, Driver(Resources(), observer, "."))
        dataset = as_one_file(dataset).dataset
    return dataset, addresses, list(observer)


def _read(array: LazyArray, files: CheckedFiles, index: Index, out: Values) -> None:
    """An array that is computed by rows takes only plain ranges, so a list is read in runs."""
    if not array.is_by_rows or all(isinstance(own, range) for own in index):
        return array.read(files, index, out)
    rows, inner, done = np.asarray(index[0]), [range(n) for n in array.shape[1:]], 0
    for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
        block = np.empty((len(run), *array.shape[1:]), array.dtype)
        array.read(files, [range(run[0], run[-1] + 1), *inner], block)
        out[done : (done := done + len(run))] = block[
            np.ix_(np.arange(len(run)), *map(np.asarray, index[1:]))
        ]
    return None
