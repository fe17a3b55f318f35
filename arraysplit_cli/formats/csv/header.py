"""Finding the separator and the header of a table of text, in its first lines.

Lines are Latin-1 here, so that a character is a byte in any encoding. Only cells are decoded.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import median_high
from typing import Any, NamedTuple

from arraysplit_cli.formats.tables import MISSING, Form, column_key

SAMPLE_LINES = 200
_TITLE_LINES = 20
_BOM = "\xef\xbb\xbf"
_NUMPY_MARK = "# "
"""`numpy.savetxt` puts this before a header."""
_SEPARATORS = "\t;,|"
"""Of two that fit equally well the first wins, since it is less likely to occur within cells."""
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
_WHOLE, _YEAR = re.compile(r"-?\d+"), re.compile(r"(19|20)\d\d")
_BARE_CELL = rf'(?:{_NUMBER.pattern}|"[^"]*"|NA|nan|TRUE|FALSE)'
_SPACED = re.compile(rf"#.*|{_BARE_CELL}(?: +{_BARE_CELL})+")
"""NumPy and R separate cells by spaces. Among plain words, a space separates nothing."""

csv.field_size_limit(2**31 - 1)


class _Row(NamedTuple):
    cells: list[str]
    lines: range

    @property
    def extent(self) -> int:
        """A spreadsheet fills every row up with empty cells, which do not count."""
        return max((n for n, cell in enumerate(self.cells, 1) if cell), default=0)

    @property
    def has_numbers(self) -> bool:
        return any(map(_NUMBER.fullmatch, self.cells))


def reader(lines: Iterable[str], separator: str, **options: Any) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **options)


def decoded(cell: str) -> str:
    """Bytes that are no UTF-8 stay distinct, so the labels of any code page do too."""
    return cell.encode("latin-1").decode(errors="surrogateescape").strip()


def find_form(lines: Sequence[str], column: str | None = None) -> tuple[Form, bool]:
    """Return the form of a table, and whether all these lines below its titles have several cells.

    Its "head" is all that lies above the rows, which each part repeats. It "is_doubtful" if its
    cells do not show where the rows begin.
    """
    plain = [line.removeprefix(_BOM) for line in lines[:1]] + list(lines[1:])
    if told := re.fullmatch(r'"?sep=([^"\s]|\t)"?[\t;,\s]*', "".join(plain[:1]), re.IGNORECASE):
        plain[0] = ""  # Excel reads its separator from such a line.
    texts = list(filter(None, map(str.strip, plain)))
    is_spaced = texts[1:] and " " in texts[0] and all(map(_SPACED.fullmatch, texts[1:]))
    separators = told[1] if told else _SEPARATORS + " " * bool(is_spaced)
    readings = (_reading(plain, each, column) for each in separators)
    score, separator, header, below = max(readings, key=lambda reading: reading[0])
    is_wide = all(row.cells[1:] for row in (header, *below))
    is_wide &= header.lines.start <= min(_TITLE_LINES, len(below))
    is_told = score[0] or "".join(plain[header.lines.start :]).startswith(_NUMPY_MARK)
    has_header, is_sure = (True, True) if is_told else _has_names(header, below)
    if not has_header:
        is_sure &= not "".join(plain[: header.lines.start]).strip()
        numbers = list(map(str, range(len(header.cells))))
        header = _Row(numbers, range(bool(told)))  # What seemed to be titles may be short rows.
    if head := "".join(lines[: header.lines.stop]):
        head += "" if head.endswith(("\n", "\r")) else "\n"
    return {
        "columns": header.cells,
        "heading": separator.join(header.cells[: header.extent]),
        "has_header": has_header,
        "is_doubtful": not is_sure,
        "separator": separator,
        "head": head or _BOM * "".join(lines[:1]).startswith(_BOM),
    }, is_wide


def form_of_list(start: str) -> Form:
    """Return the form of plain text with one entry on each line, which begins so."""
    form = {"columns": ["0"], "heading": "0", "separator": "\t", "has_quoting": False}
    return form | {"has_header": False, "head": _BOM * start.startswith(_BOM)}


def _reading(
    lines: Sequence[str], separator: str, column: str | None
) -> tuple[tuple[float, ...], str, _Row, list[_Row]]:
    """Return how well a separator fits, and the header and rows that the table has with it."""
    rows = [row for row in _rows(lines, separator) if row.extent] or [_Row([], range(0))]
    width = median_high(len(row.cells) for row in rows[len(rows) // 2 :])
    place = _header_among(rows) if width > 1 else 0
    key = column_key(column or "")
    is_name = key and not _NUMBER.fullmatch(key)  # A number may be in any row.
    holders = [n for n, row in enumerate(rows) if is_name and key in map(column_key, row.cells)]
    if holders and place not in holders:
        place = holders[0]
    header, below = rows[place], rows[place + 1 :]
    # R writes no cell of the header above the names of the rows.
    is_like_r = below and (separator == "\t" or lines[below[0].lines.start].startswith('"'))
    if is_like_r and {len(row.cells) for row in below} == {len(header.cells) + 1}:
        is_shifted = any(row.cells[-1] for row in below)
        header = header._replace(cells=[""] * is_shifted + header.cells)
    score = (
        place in holders,
        place in holders and all(row.extent <= len(header.cells) for row in below),
        width > 1,
        sum(len(row.cells) == width for row in rows) / len(rows),
    )
    return score, separator, header, below


def _rows(lines: Sequence[str], separator: str) -> Iterator[_Row]:
    records, start = reader(lines, separator), 0
    for cells in records:
        if separator == " " and cells[:1] == ["#"]:
            del cells[0]
        yield _Row(list(map(decoded, cells)), range(start, start := records.line_num))


def _header_among(rows: Sequence[_Row]) -> int:
    """The header is the first row that is as wide as the data, so titles may stand above it."""
    extents = [row.extent for row in rows]
    width = max(median_high(extents[len(rows) // 2 :]), min(max(extents), 2))
    place = next(n for n, extent in enumerate(extents) if extent >= width)
    # If that row has numbers and lies right below some names, those leave a column unnamed.
    is_below = place and rows[place - 1].lines.stop == rows[place].lines.start
    if is_below and extents[place - 1] > 1 and rows[place].has_numbers:
        return place - 1
    # A title may be as wide by chance. It is a comment or stands apart, and has names below it.
    first, *rest = rows[place : place + 3]
    if rest[1:] and rest[0].extent >= width and rest[1].has_numbers > rest[0].has_numbers:
        return place + (first.cells[0].startswith("#") or first.lines.stop < rest[0].lines.start)
    return place


def _has_names(first: _Row, below: Sequence[_Row]) -> tuple[bool, bool]:
    """Return whether the first row is a header, and whether that is sure. A cell is a name if it is
    unlike those below it. Where no column tells, the row is a header, as it is for pandas."""
    numeric, votes = list[list[str]](), set[bool]()
    is_numbered = first.cells == list(map(str, range(len(first.cells))))
    # Tables that were put end to end repeat their header, but in one column so may any label.
    others = [row.cells for row in below if row.cells != first.cells or not first.cells[1:]]
    for n, name in enumerate(first.cells):
        cells = [row[n] for row in others if n < len(row) and not MISSING.fullmatch(row[n])]
        if not (n or name) and len(set(cells)) == len(others):
            return True, True  # pandas and R leave the index unnamed.
        if is_numbered and cells and not any(map(_WHOLE.fullmatch, cells)):
            # pandas numbers the columns of an array, but a short row may also be 0 and 1.
            return True, bool(first.cells[2:]) or not _NUMBER.fullmatch(cells[0])
        if MISSING.fullmatch(name) or not cells:
            continue
        if all(map(_NUMBER.fullmatch, cells)):
            if not _NUMBER.fullmatch(name):
                return True, True
            numeric.append([name, *cells])
        elif 2 * len(looks := set(map(_look, cells))) <= len(cells):
            votes.add(_look(name) not in looks)
    if numeric and _are_names(*zip(*numeric, strict=False)):
        return True, votes == {True} or is_numbered
    if is_numbered and first.cells[2:]:
        return True, bool(first.cells[4:])
    if numeric:
        return False, not (is_numbered or True in votes)
    return False not in votes, len(votes) == 1


def _look(cell: str) -> str:
    """Dates, or the names of numbered files, look alike."""
    return re.sub(r"\d+", "0", cell)


def _are_names(first: Sequence[str], *rows: Sequence[str]) -> bool:
    """Columns may be named by years or wavelengths."""
    if first[2:] and rows[2:]:
        return _rises(first) and not any(map(_rises, rows))
    cells = [cell for row in rows for cell in row]
    looks = (look for look in (_YEAR, _WHOLE) if all(map(look.fullmatch, first)))
    return _rises(first) and any(not any(map(look.fullmatch, cells)) for look in looks)


def _rises(numbers: Sequence[str]) -> bool:
    return all(a < b for a, b in pairwise(float(text.replace(",", ".")) for text in numbers))
