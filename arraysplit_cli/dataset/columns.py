"""The columns of a table: finding one by its name, reading its labels, and selecting by it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from unicodedata import normalize

import numpy as np

from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.text_labels import labels_of_texts, number_in
from arraysplit_cli.engine.job import FileSet
from arraysplit_cli.errors import Refusal, UsageError, list_text, suggestion
from arraysplit_cli.formats.tables import column_key
from arraysplit_cli.manifest.recipe import Mask, Pick
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.contents import Warn, base_of
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.selections import items_of, name_and_field
from arraysplit_cli.partition.row_order import Labels
from arraysplit_cli.room import check_room

_ISO_TIME = re.compile(
    r"(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?)\d*(Z|[-+][\d:]+)?"
)
_LOCAL_DATE = re.compile(r"\d+[-/.]\w+[-/.]\d+\b.*")
_NO_UTF8 = re.compile("[\udc80-\udcff]")
_TYPED_BYTES, _ROW_BYTES = 400, 12
"""Selecting takes so much memory for each distinct cell, and for each row."""
_SAVE = "Save it as CSV in UTF-8."


def find_column(table: Dataset, typed: str) -> int | None:
    """Return the number of a column. The letter case matters only where names differ in no more."""
    names, key = list(enumerate(table.table_form["columns"])), column_key(typed)
    found = [n for n, name in names if name == typed]
    found = found or [n for n, name in names if key and column_key(name) == key]
    if found[1:]:
        places = " and ".join(str(n + 1) for n in found)
        raise Refusal(f"the columns {places} of {table.label} are all {typed}. Rename the others.")
    return next(iter(found), None)


def column_number(table: Dataset, typed: str) -> int:
    if (number := find_column(table, typed)) is None:
        close = suggestion(typed, table.table_form["columns"])
        raise UsageError(f"there is no column {typed}.{close} {columns_text(table)}")
    return number


def columns_text(table: Dataset) -> str:
    form = table.table_form
    listed = list_text([name for name in form["columns"] if name], 30)
    if not form.get("has_header", True):
        return f"{table.label} seems to have no header, so its columns are {listed}."
    problem = f" Its header is not UTF-8. {_SAVE}" if _NO_UTF8.search(listed) else ""
    return f"{table.label} has the columns {listed}.{problem}"


def rows_text(table: Dataset, wanted: int) -> str:
    """Say why a table of text may have another number of rows than is `wanted`."""
    form, surplus = table.table_form, table.variables[""].shape[0] - wanted
    if "has_header" not in form:
        return ""
    causes = []
    if form["has_header"] == (surplus < 0):
        causes.append(_first_row_text(table))
    elif form["has_header"]:
        causes.append(f"Its header is taken to be {form['heading'][:60]!r}.")
    if surplus > 0:
        causes.append("Delete any total or note below the rows, and any second line of the header.")
    elif table.contents.left_out:
        causes.append(
            f'{table.contents.left_out[0]} went uncounted. Write "" in one that is to count.'
        )
    return " " + " ".join(causes)


def _first_row_text(table: Dataset) -> str:
    form = table.table_form
    if form["has_header"]:
        return (
            f"The header of {table.label} is taken to be {form['heading'][:60]!r}. If that is a "
            "row, put the names of the columns above it."
        )
    mend = "put '# ' before it" if form.get("has_quoting") else "end the file's name in .csv"
    return f"The first line of {table.label} is taken to be a row. If it is a header, {mend}."


def warn_of_doubtful_header(table: Dataset, warn: Warn) -> None:
    """This is for a table that has no array beside it, whose length would check the guess."""
    if table.table_form.get("is_doubtful") and not table.parts:
        warn("t" + _first_row_text(table)[1:])


def check_members(table: Dataset, members: Sequence[str]) -> None:
    """Rows go with members by their place, so a column of their names must agree with that."""
    names = list(map(base_of, members))
    for number, column in enumerate(table.table_form["columns"] if names else ()):
        cells = []
        with suppress(Refusal):  # A column of Parquet may hold no text.
            labels = labels_in_column(table, number)
            cells = list(map(base_of, labels.values[labels.codes]))
        if cells != names and sorted(cells) == sorted(names):
            raise Refusal(
                f"{column} of {table.label} lists the members in another order than theirs, which "
                f"is {list_text(names)}. Sort its rows so."
            )


def labels_in_column(table: Dataset, number: int) -> Labels:
    def cells() -> Iterator[str]:
        # The same lazy array is read from the files' cells in the place of their rows.
        kinds = [kind and kind._replace(names=(str(number),)) for kind in table.files.kinds]
        for block in replace(table, files=FileSet(table.files.paths, kinds)).blocks(""):
            yield from block.tolist()

    return labels_of_texts(cells(), table.label)


def selected_column(table: Dataset, name: str) -> tuple[str, str | None]:
    """Return the column that --select names, and any field of its dates, as in `date.month`."""
    return (name, None) if find_column(table, name) is not None else name_and_field(name)


def rows_selected(table: Dataset, name: str, text: str, is_nearest: bool) -> Mask:
    """Return the rows that `--select name=text` keeps."""
    from arraysplit_cli.dataset.select import matching_values

    name, field = selected_column(table, name)
    labels = labels_in_column(table, column_number(table, name))
    is_known = np.ones(len(labels.values), bool)
    if labels.unlabelled is not None:
        is_known[labels.codes[labels.unlabelled]] = False
    nbytes = len(labels.values) * _TYPED_BYTES + len(labels.codes) * _ROW_BYTES
    check_room(f"--select {name} on {table.label}", nbytes)
    values = _typed(labels.values[is_known].tolist(), f"{name} of {table.label}", text)
    found = matching_values(table, name, values, normalize("NFC", text), field, is_nearest)
    kept = np.isin(labels.codes, np.flatnonzero(is_known)[found.indices])
    return kept, partial(rows_text, table)


def picked_by_column(dataset: Dataset, dimension: Dimension, name: str, text: str) -> Pick | None:
    """Return the rows that a column selects, unless the name is that of another dimension."""
    dims = {base_of(dim) for variable in dataset.contents.variables for dim in variable.dims if dim}
    if name in dims - {dimension.name}:
        return None
    known = (subset := dataset.recipe.subset).masks.get((name, text))
    mask, causes = known or rows_selected(dataset.opened, name, text, subset.is_nearest)
    length, earlier = dataset.rows_since_opened(dimension)
    if len(mask) != length:
        raise Refusal(
            f"it has {length:,} rows, and the table that has {name} has {len(mask):,}."
            + causes(length)
        )
    kept = mask if earlier is None else mask[earlier.part(0, len(earlier))]
    if not kept.any():
        raise Refusal(f"--select {name}={text} selects none of the rows that are left.")
    return Pick(dimension, IndexMap(np.flatnonzero(kept)))


def _typed(cells: list[str], where: str, text: str) -> Values:
    """Return distinct cells as the truths, times or numbers that all of them are, or as text."""
    ends = [end for item in items_of(text) if item[1:] for end in item if end]
    numbers = list(map(number_in, cells))
    if {cell.lower() for cell in cells} <= {"true", "false"}:
        return np.array([cell.lower() == "true" for cell in cells], bool)
    if all(times := list(map(_ISO_TIME.fullmatch, cells))):
        try:
            return np.array([time[1] for time in times if time], "M8[us]")
        except ValueError as error:
            raise Refusal(f"{where} has a wrong date: {error}.") from None
    unsure = [cell for cell in cells if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell)]
    is_unsure = bool(unsure) and len(unsure) == sum("," in cell for cell in cells)
    is_code = not ends and any(re.match(r"0\d", cell) for cell in cells)  # 007 is not 7.
    if None not in numbers and not (is_code or is_unsure):
        is_whole = all(re.fullmatch(r"[-+]?\d{1,18}", cell) for cell in cells)
        if ends or is_whole or not all(map(str.isdigit, cells)):  # A float would round a long key.
            return np.array(numbers, object).astype(np.int64 if is_whole else float)
    if ends and all(number_in(end) is not None for end in ends) and any(numbers):
        odd = (cell for cell, number in zip(cells, numbers, strict=True) if number is None)
        raise Refusal(
            f"{where} holds {next(odd, ''.join(unsure[:1]))!r}, which is no plain number, so "
            "--select can take no range of it. Write its numbers as in 1234.5."
        )
    if ends and all(map(_LOCAL_DATE.fullmatch, cells)):
        raise Refusal(
            f"{where} holds {cells[0]!r}, whose day and month could be in either order, so "
            "--select can take no range of it. Write its dates as in 2021-03-31."
        )
    if not text.isascii() and any(map(_NO_UTF8.search, cells)):
        raise Refusal(f"{where} is not UTF-8, so {text} cannot be found in it. {_SAVE}")
    return np.array(cells, object)
