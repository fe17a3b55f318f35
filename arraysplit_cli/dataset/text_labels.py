"""Labels that are given as text, in a list, a table or an array."""

import re
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from itertools import pairwise
from sys import getsizeof
from typing import Any
from unicodedata import normalize

import numpy as np

from arraysplit_cli.formats.tables import MISSING
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.texts import numbered
from arraysplit_cli.partition.row_order import Labels
from arraysplit_cli.room import check_room

_SAVETXT = re.compile(r"-?\d\.\d{18}e[+-]\d\d")
"""`numpy.savetxt` writes every number so, unless it is told otherwise."""
_CODE = re.compile(r"[-+]?(0\d.*|\d+,\d{3}|\d+\.\d*[1-9]0+)")
"""Such a text equals no other, since 007 is not 7, 1,000 need not be 1, nor 1.10 be 1.1."""
_NO_NUMBER = Decimal("inf"), "missing"
_INVISIBLE = " \u200b\ufeff"
_KEY_BYTES, _NUMBER_BYTES = 90, 280
"""Sorting takes so much for each distinct text, and for each that is sorted as a number."""


def labels_of_texts(texts: Iterable[str], where: str) -> Labels:
    """Spellings of one text are one label. If all are numbers or all are truths, so are 1 and 1.0
    or True and TRUE, and numbers sort as such."""
    written = coded(texts, where)
    what = f"sorting the labels in {where}"
    copied = (text for text in written.values if not text.isascii() or text != text.strip())
    check_room(what, len(written.values) * _KEY_BYTES + sum(map(getsizeof, copied)))
    names = [plain_number(normalize("NFC", text).strip(_INVISIBLE)) for text in written.values]
    keys: list[Any] = names
    is_missing = [name in ("", "#N/A", "<NA>") for name in names]
    if all(number_in(name) is not None for name in names):
        check_room(what, len(names) * _NUMBER_BYTES, len(names) * _NUMBER_BYTES)
        keys = list(map(_number_key, names))
        is_missing = [key == _NO_NUMBER for key in keys]
    elif all(name.lower() in ("true", "false") or MISSING.fullmatch(name) for name in names):
        keys = [name.lower() for name in names]
        is_missing = [key not in ("true", "false") for key in keys]
    labels = _by_keys(names, written.codes, keys)
    if not any(is_missing):
        return labels
    return replace(labels, unlabelled=np.array(is_missing)[written.codes])


def _number_key(text: str) -> tuple[Decimal, str]:
    number = number_in(text) or Decimal()
    if number.is_nan():
        return _NO_NUMBER
    return number, text if _CODE.fullmatch(text) else ""


def number_in(text: str) -> Decimal | None:
    """A number may have a decimal comma, and a missing one is NaN."""
    try:
        return None if "_" in text else Decimal(text.replace(",", "."))
    except InvalidOperation:
        return Decimal("NaN") if MISSING.fullmatch(text) else None


def plain_number(text: str) -> str:
    return repr(float(text)).removesuffix(".0") if _SAVETXT.fullmatch(text) else text


def coded(texts: Iterable[str], where: str) -> Labels:
    names, codes = numbered(texts, f"reading the labels in {where}")
    return _by_keys(names, codes, names)


def _by_keys(names: list[str], codes: Values, keys: list[Any]) -> Labels:
    """Return labels in the order of their keys. Those of one key are one, with the first's name."""
    order = np.array(sorted(range(len(keys)), key=keys.__getitem__), int)
    is_new = np.ones(len(order), bool)
    is_new[1:] = [keys[a] != keys[b] for a, b in pairwise(order)]
    ranks = np.empty(len(order), np.min_scalar_type(len(order)))
    ranks[order] = is_new.cumsum() - 1
    return Labels(np.array(names, object)[order[is_new]], ranks[codes])
