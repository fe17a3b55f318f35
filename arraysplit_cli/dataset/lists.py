"""Reading the lists that users give: labels, indices and masks, as arrays or as lines of text."""

import io
import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from functools import partial
from itertools import count

import numpy as np

from arraysplit_cli import formats
from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.conventions.cf.coordinates import data_variables
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import Refusal, list_text, naming
from arraysplit_cli.model.contents import Variable, no_warning
from arraysplit_cli.model.elements import dtype_text, is_string, string_bytes
from arraysplit_cli.model.index_map import BLOCK
from arraysplit_cli.model.layout import Values
from arraysplit_cli.partition.row_order import Labels
from arraysplit_cli.storage import locate

_SAVETXT = re.compile(r"-?\d\.\d{18}e[+-]\d\d")
"""`numpy.savetxt` writes every number so, unless it is told otherwise."""
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_SEPARATORS = {",": "a comma", ";": "a semicolon", "\t": "a tab", "|": "a bar"}
_TRUTHS = {"true": 1, "false": 0}


def labels_in_file(path: str) -> Labels:
    if dataset := _array_file(path):
        return labels_in_array(dataset, data_variables(dataset.contents)[0], path)
    blanks: list[int] = []
    cells = _cells(path, _lines(path, blanks))
    labels = _coded(map(_plain_number, cells))
    numbers = [_number(value or "NaN") for value in labels.values]
    # With a heading and one empty cell, the count is right and the labels are in the wrong rows.
    if blanks and len(labels.values) < len(labels.codes) and numbers[labels.codes[0]] is None:
        is_single, is_inside = labels.counts == 1, blanks[0] <= len(labels.codes)
        stands_out = numbers.count(None) == 1 or is_single.sum() == 1
        if is_single[labels.codes[0]] and (is_inside or stands_out):
            raise Refusal(
                f"line {blanks[0]} of {path} is blank, and {labels.values[labels.codes[0]]!r} is "
                "only in its first line. If that is a heading, remove it and fill in the missing "
                "label. If not, remove the blank line."
            )
    if None in numbers:
        is_missing = labels.values == ""
        return replace(labels, unlabelled=is_missing[labels.codes] if is_missing.any() else None)
    is_nan = np.array([number is not None and number.is_nan() for number in numbers], bool)
    unlabelled = is_nan[labels.codes] if is_nan.any() else None
    order = sorted(range(len(numbers)), key=lambda code: 0 if is_nan[code] else numbers[code] or 0)
    return replace(_in_order(labels, order), unlabelled=unlabelled)


def labels_in_array(dataset: Dataset, variable: Variable, where: str) -> Labels:
    blocks = partial(_column, dataset, variable, where)
    if variable.dtype == "S1" and len(variable.shape) == 2 and variable.shape[1]:
        # netCDF stores a text as a row of characters.
        rows = dataset.blocks(variable.name)
        joined = (row.tobytes().rstrip(b"\0 ") for block in rows for row in block)
        return _coded(text.decode(errors="surrogateescape") for text in joined)
    if is_string(variable.dtype) or variable.dtype.kind in "SU":
        texts = (item for block in blocks() for item in block.tolist())
        return _coded(string_bytes(text).decode(errors="surrogateescape") for text in texts)
    if variable.dtype.kind not in "biufMm":
        raise Refusal(f"{where} holds {dtype_text(variable.dtype)}. Labels are numbers or text.")
    # The distinct values of the blocks are merged whenever they have doubled.
    found: list[Values] = [np.empty(0, variable.dtype)]
    for block in blocks():
        found.append(_distinct(block))
        if sum(map(len, found)) > 2 * len(found[0]):
            found = [_distinct(np.concatenate(found))]
    values = _distinct(np.concatenate(found))
    codes = np.empty(variable.shape[0], np.min_scalar_type(len(values)))
    for start, block in zip(count(0, BLOCK), blocks()):
        codes[start : start + BLOCK] = np.searchsorted(values, block)
    is_nan = values != values
    return Labels(values, codes, is_nan[codes] if is_nan.any() else None)


def _distinct(values: Values) -> Values:
    """Asking for the counts makes NumPy sort. It would hash, which is slow for many values."""
    return np.unique(values, return_counts=True)[0]


def indices_in_file(path: str, check_room: Callable[[int], None]) -> Values:
    """Return whole numbers or a mask. `check_room` is told how many."""
    if dataset := _array_file(path):
        variable = data_variables(dataset.contents)[0]
        if variable.dtype.kind not in "biuf":
            raise Refusal(f"{path} holds {dtype_text(variable.dtype)}, and no indices or mask.")
        check_room(max(variable.shape, default=0))
        indices = np.concatenate([np.empty(0, variable.dtype), *_column(dataset, variable, path)])
        if indices.dtype.kind == "f" and (odd := indices != np.floor(indices)).any():
            raise Refusal(f"{path}: entry {odd.argmax()} is {indices[odd][0]}, and no index.")
        return indices
    numbers, truths = array("q"), 0
    for number, line in _lines(path, []):
        if line.startswith("#"):
            continue
        try:
            if truths or line.lower() in _TRUTHS:
                numbers.append(_TRUTHS[line.lower()])
                truths += 1
            else:
                numbers.append(int(_plain_number(line).removesuffix(".0")))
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


def _array_file(path: str) -> Dataset | None:
    """Return the file as a dataset of one array, or None if it is to be read as text."""
    if not formats.is_known(path):
        return None
    dataset = Dataset.open(path, ArrayChoice(), no_warning)
    if len(arrays := data_variables(dataset.contents)) > 1:
        names = list_text([variable.name for variable in arrays])
        raise Refusal(f"{path} holds several arrays: {names}. Save the list by itself.")
    return dataset


def _column(dataset: Dataset, variable: Variable, where: str) -> Iterator[Values]:
    if not variable.shape or any(length != 1 for length in variable.shape[1:]):
        raise Refusal(f"{where} has the shape {variable.shape}, and must have one axis.")
    return (values.ravel() for values in dataset.blocks(variable.name))


def _lines(path: str, blanks: list[int]) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, with their numbers and without the spaces around them.
    The number of the first blank one that follows any text is put in `blanks`."""
    text_began = False
    with naming(path, "read"), io.TextIOWrapper(locate(path).stream(), "utf-8-sig") as file:
        try:
            for number, line in enumerate(file, 1):
                if "\0" in line:
                    raise UnicodeError
                if text := line.strip():
                    text_began = True
                    yield number, text
                elif text_began and not blanks:
                    blanks.append(number)
        except UnicodeError:
            raise Refusal(
                f"{path} is neither an array file nor UTF-8 text. Save it as one of those."
            ) from None


def _cells(path: str, lines: Iterable[tuple[int, str]]) -> Iterator[str]:
    """Yield the one cell of each line, without the quotes of CSV. Refuse a table, whose whole rows
    would be the labels, so that one patient's could land in several parts."""
    separators: set[str] | None = None
    for _, line in lines:
        is_quoted = _QUOTED.fullmatch(line)
        if separators is None or separators:
            bare = _QUOTED.sub("", line)
            separators = {s for s in separators or _SEPARATORS if s in bare}
        yield line[1:-1].replace('""', '"') if is_quoted else line
    if separators:
        raise Refusal(
            f"{path} is a table: each line has {_SEPARATORS[min(separators)]}. Save its column of "
            "labels by itself, with no heading. If each line is one label, put it in quotes."
        )


def _plain_number(text: str) -> str:
    return repr(float(text)).removesuffix(".0") if _SAVETXT.fullmatch(text) else text


def _number(text: str) -> Decimal | None:
    try:
        return Decimal(text)
    except InvalidOperation:
        return None


def _coded(texts: Iterable[str]) -> Labels:
    known: dict[str, int] = {}
    codes = np.fromiter((known.setdefault(text, len(known)) for text in texts), np.uint32)
    return _in_order(
        Labels(np.array(list(known), object), codes), [known[text] for text in sorted(known)]
    )


def _in_order(labels: Labels, order: list[int]) -> Labels:
    """Return the labels with their values in this order. Their old codes are overwritten."""
    ranks = np.argsort(order).astype(np.min_scalar_type(len(order)))
    for start in range(0, len(labels.codes), BLOCK):
        labels.codes[start : start + BLOCK] = ranks[labels.codes[start : start + BLOCK]]
    return Labels(labels.values[np.array(order, int)], labels.codes.astype(ranks.dtype))
