"""CSV and TSV. A row is its bytes as they lie in the file, so no cell is ever rewritten."""

import csv
import io
import re
from array import array
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from arraysplit_cli.errors import Refusal, count_text
from arraysplit_cli.formats.csv.header import SAMPLE_LINES, decoded, find_form, form_of_list, reader
from arraysplit_cli.formats.tables import Form, Table, TableFormat
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.layout import Values
from arraysplit_cli.storage import File, Location, session
from arraysplit_cli.storage.base import Status, Stream


class _Unquoted(Exception):
    """The quotes are not those of CSV. Many writers of TSV take them for plain characters."""


class _Syntax(NamedTuple):
    head: str
    separator: str
    has_quoting: bool


class CsvTable(Table):
    def __init__(self, path: Location, form: Form) -> None:
        self.path = path
        syntax = _Syntax(form["head"], form["separator"], form.get("has_quoting", True))
        self.starts, self.stops, self.syntax, empty = _index(path, path.status(), syntax)
        super().__init__({**form, "has_quoting": self.syntax.has_quoting}, len(self.starts))
        self.left_out = (count_text(empty, "empty row"),) if empty else ()

    @cached_property
    def _data(self) -> bytes:
        with self.path.stream() as stream:
            return stream.read()

    def lengths(self, box: Box) -> Values:
        rows = slice(*box.start, *box.stop)
        return self.stops[rows] - self.starts[rows]

    def take(self, indices: Values) -> Values:
        data, places = self._data, (self.starts[indices].tolist(), self.stops[indices].tolist())
        rows = np.fromiter((data[a:b] for a, b in zip(*places, strict=True)), object, len(indices))
        if not data.endswith((b"\n", b"\r")):
            is_last = self.stops[indices] == len(data)
            end = found[0] if (found := re.search(b"\r\n?|\n", data)) else b"\n"
            rows[is_last] = [row + end for row in rows[is_last]]
        return rows

    def cells(self, column: int) -> Values:
        form, text = self.form, cache(decoded)
        width = len(form["columns"])

        def cells() -> Iterator[str]:
            for row, _, _, line in _rows(self.path, self.syntax):
                if len(row) > width and "".join(row[width:]).strip():
                    raise Refusal(
                        f"line {line:,} of {self.path} has {len(row)} cells, and its header has "
                        f"{width}. Put each cell that holds a {form['separator']!r} in quotes."
                    )
                if row:
                    yield text(row[column]) if column < len(row) else ""

        return np.fromiter(cells(), object)


def _lines(path: Location, start: int = 0) -> Iterator[str]:
    if path.kind() == "other":
        yield from io.TextIOWrapper(io.BytesIO(_piped(path)[start:]), "latin-1", newline="")
        return
    with path.open() as file:
        (stream := io.BufferedReader(Stream(file), file.block_bytes)).seek(start)
        yield from io.TextIOWrapper(stream, "latin-1", newline="")


def _piped(path: Location) -> bytes:
    if (name := str(path)) not in (known := session.current().piped):
        with path.stream() as stream:
            known[name] = stream.read()
    return known[name]


def _rows(path: Location, syntax: _Syntax) -> Iterator[tuple[list[str], int, int, int]]:
    """Yield the cells, the start, the stop and the last line of each row. An empty one has none."""
    head, separator, has_quoting = syntax
    line, start, stop, has_ended = "", len(head), len(head), False

    def counted() -> Iterator[str]:
        nonlocal line, stop, has_ended
        for line in _lines(path, len(head)):
            stop += len(line)
            yield line
        has_ended = True

    above = len(re.findall("\r\n?|\n", head))
    quoting, is_tsv = csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE, separator == "\t"
    records = reader(counted(), separator, quoting=quoting, strict=is_tsv)
    blank, number = f" \t\r\n{separator}", above
    try:
        for cells in records:
            if has_ended:
                raise Refusal(f"{path} has a quote that is never closed, from line {number + 1:,}.")
            number = above + records.line_num
            yield cells if line.strip(blank) else [], start, stop, number
            start = stop
    except csv.Error:
        raise _Unquoted from None


@lru_cache(maxsize=16)
def _index(
    path: Location, status: Status | None, syntax: _Syntax
) -> tuple[Values, Values, _Syntax, int]:
    """Return the starts and stops of the rows, the syntax that fits, and how many are empty."""
    starts, stops, empty = array("q"), array("q"), 0
    try:
        for cells, start, stop, _ in _rows(path, syntax):
            if cells:
                starts.append(start)
                stops.append(stop)
            else:
                empty += 1
    except _Unquoted:
        return _index(path, status, syntax._replace(has_quoting=False))
    return np.frombuffer(starts, np.int64), np.frombuffer(stops, np.int64), syntax, empty


class Csv(TableFormat):
    name = "csv"

    def table(self, path: Location, expected: Form | None, column: str | None = None) -> Table:
        lines = list(islice(_lines(path), SAMPLE_LINES))
        if "\0" in (start := "".join(lines)):
            raise Refusal(f"{path} is UTF-16, or no text at all. Save it as CSV in UTF-8.")
        if not (expected and f"{start}\n".startswith(expected.get("head", "\0"))):
            expected, is_wide = find_form(lines, column)
            if path.name.lower().endswith(".txt") and not (column or is_wide):
                expected = form_of_list(start)
        if not expected["columns"]:
            raise Refusal(f"{path} is empty.")
        return CsvTable(path, expected)

    def packed(self, rows: Values, form: Form) -> bytes:
        return b"".join(rows.tolist())

    def write(self, file: File, form: Form, runs: Iterable[bytearray]) -> None:
        file.write(form["head"].encode("latin-1"), 0)
        for run in runs:
            file.write(run, file.size)


FORMAT = Csv()
