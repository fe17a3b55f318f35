"""CSV and TSV. A row is its bytes as they lie in the file, so no cell is ever rewritten."""

import csv
import io
import re
from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, lru_cache, partial
from itertools import chain, compress
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from arraysplit_cli import room
from arraysplit_cli.errors import Refusal, count_text, size_text
from arraysplit_cli.formats.csv.header import SAMPLE_LINES, decoded, find_form, form_of_list, reader
from arraysplit_cli.formats.tables import Form, Table, TableFormat
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.lines import first_lines, short_lines
from arraysplit_cli.storage import File, Location, session
from arraysplit_cli.storage.base import Status, Stream

_LONG_ROW_BYTES, _MOST_ROW_BYTES = 2**20, 2**26
_INDEX_BYTES, _SIFTING_BYTES = 10, 17
"""Finding the rows takes so much memory for each, and so much more if some of them are empty."""


class _Syntax(NamedTuple):
    head: str
    separator: str
    has_quoting: bool

    def reader(self, lines: Iterable[str]) -> Any:
        quoting = csv.QUOTE_MINIMAL if self.has_quoting else csv.QUOTE_NONE
        return reader(lines, self.separator, quoting=quoting, strict=self.separator == "\t")

    @property
    def lines_above(self) -> int:
        return len(re.findall("\r\n?|\n", self.head))


class CsvTable(Table):
    def __init__(self, path: Location, form: Form) -> None:
        self.path = path
        syntax = _Syntax(form["head"], form["separator"], form.get("has_quoting", True))
        self.syntax, self.starts, self.stops, self.is_row = _index(path, path.status(), syntax)
        super().__init__({**form, "has_quoting": self.syntax.has_quoting}, len(self.starts))
        empty = len(self.is_row) - len(self.starts)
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

    def cells(self, column: int) -> Iterator[str]:
        width, text, syntax = len(self.form["columns"]), lru_cache(1024)(decoded), self.syntax

        def cells(records: Any) -> Iterator[str]:
            for row in compress(records, self.is_row):
                if len(row) > width and "".join(row[width:]).strip():
                    raise Refusal(
                        f"line {syntax.lines_above + records.line_num:,} of {self.path} has "
                        f"{len(row)} cells, and its header has {width}. Put each cell that holds "
                        f"a {syntax.separator!r} in quotes."
                    )
                yield row[column] if column < len(row) else ""

        with _lines(self.path, len(syntax.head)) as lines:
            yield from map(text, cells(syntax.reader(lines)))


@contextmanager
def _lines(path: Location, start: int = 0) -> Iterator[Iterator[str]]:
    with ExitStack() as stack:
        stream: BinaryIO
        if path.kind() == "other":
            stream = io.BytesIO(_piped(path))
        else:
            file = stack.enter_context(path.open())
            stream = io.BufferedReader(Stream(file), file.block_bytes)
        stream.seek(start)
        yield short_lines(
            io.TextIOWrapper(stream, "latin-1", newline=""), str(path), _MOST_ROW_BYTES
        )


def _piped(path: Location) -> bytes:
    if (name := str(path)) not in (known := session.current().piped):
        with path.stream() as stream:
            blocks = iter(partial(stream.read, 2**20), b"")
            known[name] = b"".join(room.counted(blocks, f"the table in {path}", 2**21))
    return known[name]


@lru_cache(maxsize=16)
def _index(
    path: Location, status: Status | None, syntax: _Syntax
) -> tuple[_Syntax, Values, Values, bytearray]:
    """Return the syntax that fits, the starts and stops of the rows, and which records are rows.
    The others are empty. A file is known by its `status` too, in case it changes."""
    edges, is_row = array("q", [stop := len(syntax.head)]), bytearray()
    line, has_ended, blank = "", False, f" \t\r\n{syntax.separator}"

    def counted(lines: Iterable[str]) -> Iterator[str]:
        nonlocal line, stop, has_ended
        for line in room.counted(lines, f"finding the rows of {path}", _INDEX_BYTES):
            stop += len(line)
            if (size := stop - edges[-1]) > _LONG_ROW_BYTES:  # The reader gathers what is quoted.
                if size > _MOST_ROW_BYTES:
                    first, most = syntax.lines_above + done + 1, size_text(_MOST_ROW_BYTES)
                    raise Refusal(
                        f"{path} has a row of over {most}, which is the limit, or a quote that is "
                        f"never closed, from line {first:,}."
                    )
                if size // _LONG_ROW_BYTES > (size - len(line)) // _LONG_ROW_BYTES:
                    room.check_room(f"a row of {path}", 8 * size, 8 * _MOST_ROW_BYTES)
            yield line
        has_ended = True

    with _lines(path, stop) as lines:
        records, done = syntax.reader(counted(lines)), 0
        try:
            for _ in records:
                if has_ended:
                    first = syntax.lines_above + done + 1
                    raise Refusal(f"{path} has a quote that is never closed, from line {first:,}.")
                edges.append(stop)
                is_row.append(line.strip(blank) != "")
                done = records.line_num
        except csv.Error:  # Many writers of TSV take quotes for plain characters.
            return _index(path, status, syntax._replace(has_quoting=False))
    places = np.frombuffer(edges, np.int64)
    room.check_room(f"finding the rows of {path}", (0 in is_row) * len(is_row) * _SIFTING_BYTES)
    rows = slice(None) if all(is_row) else np.frombuffer(is_row, bool)
    return syntax, places[:-1][rows], places[1:][rows], is_row


class Csv(TableFormat):
    name = "csv"

    def table(self, path: Location, expected: Form | None, column: str | None = None) -> Table:
        with _lines(path) as file:
            lines = first_lines(file, SAMPLE_LINES)
        if "\0" in (start := "".join(lines)):
            raise Refusal(
                f"{path} is no plain text. It may be UTF-16, a workbook, or compressed. Save it as "
                'CSV in UTF-8, which Excel calls "CSV UTF-8".'
            )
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
        file.write_blocks(chain([form["head"].encode("latin-1")], runs), 0)


FORMAT = Csv()
