"""Labels that are given as text, in a list, a table or an array."""

import re
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from functools import partial
from unicodedata import normalize

import numpy as np

from arraysplit_cli.model.index_map import BLOCK
from arraysplit_cli.partition.row_order import Labels

_NO_NUMBER = re.compile(r"|na|#?n/a|<na>|null", re.IGNORECASE)
"""R, Excel, pandas and databases write a missing number so. Among texts, NA may be Namibia."""


def labels_of_texts(texts: Iterable[str]) -> Labels:
    """They sort as numbers if all are such. Texts that differ only in their Unicode are one."""
    labels = coded(map(partial(normalize, "NFC"), texts))
    if any(number_in(value) is None for value in labels.values):
        is_missing = labels.values == ""
    else:
        numbers = [number_in(value) or Decimal() for value in labels.values]
        is_missing = np.array([number.is_nan() for number in numbers], bool)
        order = sorted(range(len(numbers)), key=lambda n: 0 if is_missing[n] else numbers[n])
        labels, is_missing = _in_order(labels, order), is_missing[order]
    return replace(labels, unlabelled=is_missing[labels.codes] if is_missing.any() else None)


def number_in(text: str) -> Decimal | None:
    """A number may have a decimal comma, and a missing one is NaN."""
    try:
        return None if "_" in text else Decimal(text.replace(",", "."))
    except InvalidOperation:
        return Decimal("NaN") if _NO_NUMBER.fullmatch(text) else None


def coded(texts: Iterable[str]) -> Labels:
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
