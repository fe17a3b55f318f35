"""Reading the lists that users give: labels, indices and masks, as arrays or as lines of text."""

import io
import re
import shlex
from array import array
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from itertools import chain
from math import prod

import numpy as np

from arraysplit_cli import formats, room
from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.conventions.cf.coordinates import data_variables
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.columns import check_members, column_number, labels_in_column, rows_text
from arraysplit_cli.dataset.text_labels import coded, labels_of_texts, number_in, plain_number
from arraysplit_cli.errors import Refusal, list_text, naming
from arraysplit_cli.formats.csv.header import SAMPLE_LINES, find_form
from arraysplit_cli.formats.tables import TableFormat
from arraysplit_cli.model.contents import Variable, no_warning
from arraysplit_cli.model.elements import dtype_text, is_string, string_bytes
from arraysplit_cli.model.index_map import BLOCK
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.lines import first_lines, short_lines
from arraysplit_cli.partition.row_order import Labels
from arraysplit_cli.storage import locate

_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_TABLES = ".csv", ".tsv"
_KEEP = "surrogateescape"
_TRUTHS = {"true": 1, "false": 0}
_INDEX_BYTES, _DISTINCT_BYTES = 24, 18
"""Reading and checking an index takes so much memory, and so does sorting out a numeric label."""
_BLOCK_BYTES, _OBJECT_BYTES, _COPIES = 2**19, 128, 4


def labels_in_file(
    path: str, column: str | None, lengths: Sequence[int], members: Sequence[str]
) -> tuple[Labels, str]:
    """Return the labels, and what to tell a user if their number is not among the `lengths`."""
    if dataset := _array_file(path, column):
        return labels_in_array(dataset, data_variables(dataset.contents)[0], path), ""
    is_parquet = formats.format_if_any(path) == "parquet"
    if not (column or is_parquet):
        labels, heading = _listed_labels(path, lengths)
        if not heading:
            is_longer = len(labels.codes) - 1 in lengths
            return (
                labels,
                " If its first line is a heading, or its last a total, delete that." * is_longer,
            )
        is_unfit = len(labels.codes) not in lengths or _count_texts(labels) == 1
        if not (is_unfit and path.lower().endswith(_TABLES)):
            return labels, f" If its first line is a heading, give {path}:{heading}."
        column = heading
    format = formats.load("parquet" if is_parquet else "csv")
    assert isinstance(format, TableFormat)
    with naming(path, "read"):
        table = Dataset.of_file(path, format.contents_of(format.table(locate(path), None, column)))
    if not column and table.table_form["columns"][1:]:
        raise _which_column(path, table.table_form["columns"])
    labels = labels_in_column(table, column_number(table, column) if column else 0)
    check_members(table, members)
    return labels, "" if len(labels.codes) in lengths else rows_text(table, lengths[0])


def _listed_labels(path: str, lengths: Container[int]) -> tuple[Labels, str | None]:
    """Return one label for each line, and the first of them if that could be a heading."""
    blanks: list[int] = []
    lines = (line for _, line in _lines(path, blanks, lambda start: _refuse_table(path, start)))
    labels = labels_of_texts(map(_cell, lines), path)
    is_single, first = labels.counts == 1, labels.codes[:1]
    heading = labels.values[first[0]] if is_single[first].any() else "0"
    if number_in(heading) is not None or re.search("[,;\t|]", heading):
        return labels, None
    # With a heading and one empty cell, the count is right and the labels are in the wrong rows.
    is_doubted = blanks and len(labels.codes) in lengths and not is_single.all()
    if is_doubted and (
        blanks[0] <= len(labels.codes) or 1 in (_count_texts(labels), is_single.sum())
    ):
        raise Refusal(
            f"line {blanks[0]} of {path} is blank, and {heading!r} is only in its first line. If "
            "that is a heading, fill in the missing label. If not, remove the blank line."
        )
    return labels, heading


def _count_texts(labels: Labels) -> int:
    return sum(number_in(value) is None for value in labels.values)


def _refuse_table(path: str, start: list[str]) -> None:
    """Its whole rows would be the labels, so that one patient's could land in several parts."""
    form, is_wide = find_form([text.encode(errors=_KEEP).decode("latin-1") for text in start])
    if is_wide or (form["columns"][1:] and path.lower().endswith(_TABLES)):
        raise _which_column(path, form["columns"], " If each line is one label, put it in quotes.")


def _which_column(path: str, columns: Sequence[str], more: str = "") -> Refusal:
    names = [name for name in columns if name]
    return Refusal(
        f"{path} is a table with the columns {list_text(names, 30)}. Name its column of labels, as "
        f"in {shlex.quote(f'{path}:{names[-1]}')}.{more}"
    )


def labels_in_array(dataset: Dataset, variable: Variable, where: str) -> Labels:
    blocks = partial(_column, dataset, variable, where)
    if variable.dtype == "S1" and len(variable.shape) == 2 and variable.shape[1]:
        # netCDF stores a text as a row of characters.
        texts = _blocks(dataset, variable, where)
        joined = (row.tobytes().rstrip(b"\0 ") for block in texts for row in block)
        return coded((text.decode(errors=_KEEP) for text in joined), where)
    if is_string(variable.dtype) or variable.dtype.kind in "SU":
        items = (item for block in blocks() for item in block.tolist())
        return coded((string_bytes(text).decode(errors=_KEEP) for text in items), where)
    if variable.dtype.kind not in "biufMm":
        raise Refusal(f"{where} holds {dtype_text(variable.dtype)}. Labels are numbers or text.")
    what, rows = f"reading the labels in {where}", max(variable.shape, default=0)

    def merged(found: list[Values]) -> Values:
        each = 3 * variable.dtype.itemsize + _DISTINCT_BYTES
        room.check_room(what, sum(map(len, found)) * each, rows * each)
        return _distinct(np.concatenate(found))

    # The distinct values of the blocks are merged whenever they have doubled.
    found: list[Values] = [np.empty(0, variable.dtype)]
    for block in blocks():
        found.append(_distinct(block))
        if sum(map(len, found)) > 2 * len(found[0]):
            found = [merged(found)]
    values, done = merged(found), 0
    room.check_room(what, rows * (np.min_scalar_type(len(values)).itemsize + 1))
    codes = np.empty(rows, np.min_scalar_type(len(values)))
    for block in blocks():
        codes[done : (done := done + len(block))] = np.searchsorted(values, block)
    is_nan = values != values
    return Labels(values, codes, is_nan[codes] if is_nan.any() else None)


def _distinct(values: Values) -> Values:
    """Asking for the counts makes NumPy sort. It would hash, which is slow for many values."""
    return np.unique(values, return_counts=True)[0]


def indices_in_file(path: str) -> Values:
    """Return whole numbers or a mask."""
    what = f"reading the indices in {path}"
    if dataset := _array_file(path):
        variable = data_variables(dataset.contents)[0]
        if variable.dtype.kind not in "biuf":
            raise Refusal(f"{path} holds {dtype_text(variable.dtype)}, and no indices or mask.")
        room.check_room(what, max(variable.shape, default=0) * _INDEX_BYTES)
        indices = np.concatenate([np.empty(0, variable.dtype), *_column(dataset, variable, path)])
        if indices.dtype.kind == "f" and (odd := indices != np.floor(indices)).any():
            raise Refusal(f"{path}: entry {odd.argmax()} is {indices[odd][0]}, and no index.")
        return indices
    if formats.format_if_any(path) == "parquet":
        raise Refusal(f"{path} is a Parquet table. Save its indices as a .npy or as text.")
    numbers, truths = array("q"), 0
    for number, line in room.counted(_lines(path, []), what, _INDEX_BYTES):
        if line.startswith("#"):
            continue
        try:
            if truths or line.lower() in _TRUTHS:
                numbers.append(_TRUTHS[line.lower()])
                truths += 1
            else:
                numbers.append(int(plain_number(line).removesuffix(".0")))
        except (KeyError, OverflowError, ValueError):
            raise Refusal(
                f"{path}: line {number} is {line[:40]!r}. Each line must hold one whole number, "
                "or each true or false."
            ) from None
    if not numbers:
        raise Refusal(f"{path} lists no indices.")
    if 0 < truths < len(numbers):
        raise Refusal(f"{path} has both numbers and true or false. Use one kind.")
    return np.array(numbers, bool) if truths else np.frombuffer(numbers, np.int64)


def _array_file(path: str, name: str | None = None) -> Dataset | None:
    """Return the file as a dataset of one array, or None if it is to be read as text."""
    if not formats.is_known(path):
        return None
    dataset = Dataset.open(path, ArrayChoice((name,) if name else ()), no_warning)
    if len(arrays := data_variables(dataset.contents)) > 1:
        names = list_text([variable.name for variable in arrays])
        raise Refusal(f"{path} holds several arrays: {names}. Save the list by itself.")
    return dataset


def _column(dataset: Dataset, variable: Variable, where: str) -> Iterator[Values]:
    if not variable.shape or any(length != 1 for length in variable.shape[1:]):
        raise Refusal(f"{where} has the shape {variable.shape}, and must have one axis.")
    return (values.ravel() for values in _blocks(dataset, variable, where))


def _blocks(dataset: Dataset, variable: Variable, where: str) -> Iterator[Values]:
    """Yield whole rows, and no fewer than a chunk has, since that is decoded whole."""
    row_bytes = _OBJECT_BYTES if variable.dtype.hasobject else variable.dtype.itemsize
    row_bytes = max(row_bytes * prod(variable.shape[1:]), 1)
    rows = max(min(BLOCK, _BLOCK_BYTES // row_bytes), *(variable.layout.chunk or (1,))[:1], 1)
    room.check_room(f"reading {where}", _COPIES * min(rows, variable.shape[0]) * row_bytes)
    return dataset.blocks(variable.name, (rows, *(max(n, 1) for n in variable.shape[1:])))


def _lines(
    path: str, blanks: list[int], check_start: Callable[[list[str]], None] = lambda start: None
) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, with their numbers and without the spaces around them.
    The number of the first blank one that follows any text is put in `blanks`."""
    text_began = False
    with (
        naming(path, "read"),
        io.TextIOWrapper(locate(path).stream(), "utf-8-sig", _KEEP) as file,
    ):
        lines = short_lines(file, path)
        if "\0" in "".join(start := first_lines(lines, SAMPLE_LINES)):
            raise Refusal(
                f"{path} is neither an array file nor UTF-8 text. Save it as one of those."
            )
        check_start(start)
        for number, line in enumerate(chain(start, lines), 1):
            if text := line.strip():
                text_began = True
                yield number, text
            elif text_began and not blanks:
                blanks.append(number)


def _cell(line: str) -> str:
    return line[1:-1].replace('""', '"') if _QUOTED.fullmatch(line) else line
