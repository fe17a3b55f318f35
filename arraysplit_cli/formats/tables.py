"""What the formats of tables share. A table is a lone array, whose elements are its rows.

So a table is cut, shuffled, compared and joined as any array is. All that its rows have in common,
such as the names of the columns, is its *form*, which their dtype carries into the manifest.
"""

import re
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any
from unicodedata import normalize

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import Access, Count, FileStore, Format, NewFile, Store, no_count
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.contents import Contents, LeaveOut, Storage, Variable
from arraysplit_cli.model.elements import TEXT, rows_dtype, table_form
from arraysplit_cli.model.layout import DType, Layout, Values
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.model.texts import numbered
from arraysplit_cli.storage import AnyPath, File, Location, locate

Form = Mapping[str, Any]
"""This JSON has the names of the "columns", and a "heading" that is equal where rows can be mixed.
The rest is the format's own."""

MISSING = re.compile(r"|nan?|#?n/a|<na>|null", re.IGNORECASE)
"""R, Excel, pandas and databases write a missing number so. Among texts, NA may be Namibia."""

_FRAME = struct.Struct("<QQ")
"""An unfinished table is runs of rows in any order. Each begins with its first row and its size."""


class _InMemory(Array):
    is_in_memory = True

    def read(self, box: Box, out: Values) -> None:
        out[...] = self.take(np.arange(*box.start, *box.stop))


class _Column(_InMemory):
    def __init__(self, cells: Iterable[str], what: str) -> None:
        texts, self.codes = numbered(cells, what)
        self.texts = np.array(texts, object)
        self.shape, self.layout = self.codes.shape, Layout(TEXT)

    def take(self, indices: Values) -> Values:
        return self.texts[self.codes[indices]]


class Table(_InMemory, ABC):
    """An open table, which is loaded when a row is first read."""

    path: Location
    storage = Storage()
    left_out: tuple[str, ...] = ()

    def __init__(self, form: Form, length: int) -> None:
        self.form, self.shape = form, (length,)
        self.layout = Layout(rows_dtype(form), serial="coded")

    def array(self, name: str) -> Array:
        """The rows have no name. The number of a column gives its cells as text."""
        if not name:
            return self
        return _Column(self.cells(int(name)), f"reading a column of {self.path}")

    @abstractmethod
    def cells(self, column: int) -> Iterable[str]:
        """A missing value is an empty text."""


class _Source(Store):
    """A few rows cannot tell their form as a whole table does, so a part is told its own."""

    def __init__(self, format: "TableFormat", path: Location) -> None:
        self.format, self.path = format, path

    def array(self, name: str) -> Array:
        return self.format.table(self.path, None).array(name)

    def array_as(self, name: str, shape: Shape, layout: Layout) -> Array:
        return self.format.table(self.path, table_form(layout.dtype)).array(name)


class _Unfinished(Array):
    def __init__(self, format: "TableFormat", file: File, layout: Layout, shape: Shape) -> None:
        self.format, self.file, self.layout, self.shape = format, file, layout, shape
        self.lock = threading.Lock()

    def write(self, box: Box, values: Values) -> None:
        run = self.format.packed(values, table_form(self.layout.dtype))
        with self.lock:
            self.file.write(_FRAME.pack(*box.start, len(run)), end := self.file.size)
            self.file.write(run, end + _FRAME.size)


class TableFormat(Format):
    name: str

    @abstractmethod
    def table(self, path: Location, expected: Form | None, column: str | None = None) -> Table:
        """The table has the `expected` form if it can. A `column` helps to find its header."""

    @abstractmethod
    def packed(self, rows: Values, form: Form) -> Any:
        """Return some rows as a buffer of bytes, for `write`."""

    @abstractmethod
    def write(self, file: File, form: Form, runs: Iterable[bytearray]) -> None: ...

    def describe(self, path: AnyPath) -> Contents:
        return self.contents_of(self.table(locate(path), None))

    def describe_as(self, path: AnyPath, shape: Shape, dtype: DType) -> Contents:
        return self.contents_of(self.table(locate(path), table_form(dtype)))

    def contents_of(self, table: Table) -> Contents:
        rows = Variable("", table.shape, table.layout, table.storage)
        return Contents(self.name, (rows,), left_out=table.left_out)

    def open(self, path: AnyPath) -> Store:
        return _Source(self, locate(path))

    def open_output(self, new: NewFile, access: Access) -> Store:
        file, ((rows, shape),) = new.location.open("update"), new.shaped
        return FileStore(file, {rows.name: _Unfinished(self, file, rows.layout, shape)})

    def adapt(self, wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
        (rows,) = wanted.variables
        if len(rows.shape) != 1:
            raise Refusal("a table has only its rows as an axis, so it cannot gain or lose one.")
        return Contents(self.name, (replace(rows, layout=Layout(rows.dtype, serial="coded")),))

    def create(self, new: NewFile, sparse: bool) -> None:
        new.location.write(b"")

    def needs_sole_writer(self, contents: Contents) -> bool:
        return True

    def finish(self, new: NewFile, count: Count = no_count) -> None:
        with new.location.open("update") as file:
            runs, offset, size = {}, 0, file.size
            while offset < size:
                first, nbytes = _FRAME.unpack(file.read(offset, _FRAME.size))
                runs[first] = file.read(offset + _FRAME.size, nbytes)
                offset += _FRAME.size + nbytes
            file.resize(0)
            form = table_form(new.contents.variables[0].dtype)
            self.write(file, form, map(runs.pop, sorted(runs)))


def column_key(name: str) -> str:
    """Return what all spellings of a column's name share. NumPy puts a # before a header."""
    return " ".join(normalize("NFKC", name).casefold().lstrip("#").split())
