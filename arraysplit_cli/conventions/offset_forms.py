"""Telling by its values in what way an array divides an axis into rows."""

import re
from collections.abc import Iterator
from math import prod

import numpy as np

from arraysplit_cli.conventions.interface import Read
from arraysplit_cli.model.bindings import COUNTS, ENDS, INTERVALS, STARTS
from arraysplit_cli.model.contents import Variable, base_of
from arraysplit_cli.model.layout import Values

_FIRST_SLAB, _LARGEST_SLAB = 2**10, 2**20
_NAMES = {
    ENDS: re.compile(r"ends?$|stops?$|index$|offset|cumul", re.IGNORECASE),
    COUNTS: re.compile(r"count|size|len|^n(um)?_|^n$|^nobs", re.IGNORECASE),
}


def slabs(variable: Variable, read: Read) -> Iterator[Values]:
    """The first are small, since they rule out most arrays."""
    start, size = 0, _FIRST_SLAB
    while start < variable.shape[0]:
        rows = max(size // max(prod(variable.shape[1:]), 1), 1)
        yield read(variable.name, slice(start, start := start + rows))
        size = min(32 * size, _LARGEST_SLAB)


def forms_by_its_ends(variable: Variable, read: Read, total: int) -> list[str]:
    """Return the forms that an array may have, if it is to divide `total` elements."""
    if (
        variable.dtype.kind not in "iu"
        or variable.shape[1:] not in ((), (2,))
        or not variable.shape
    ):
        return []
    last = read(variable.name, slice(-1, None)).ravel().tolist()
    if variable.shape[1:]:
        return [INTERVALS] if last[1:] == [total] else []
    if last != [total]:
        return [COUNTS]
    return [ENDS, COUNTS] if read(variable.name, slice(1)).any() else [STARTS, ENDS, COUNTS]


def has_form(variable: Variable, read: Read, total: int, form: str) -> bool:
    """This reads on only until a value rules the form out."""
    end = 0
    for slab in slabs(variable, read):
        if not slab.size or slab.min() < 0 or slab.max() > total:
            return False
        ends = ends_in(slab.astype(np.int64), form, end)
        if ends is None or (np.diff(ends, prepend=end) < 0).any() or (end := ends[-1]) > total:
            return False
    return bool(end == total)


def ends_in(values: Values, form: str, start: int) -> Values | None:
    """Return where some rows end that begin at `start`, or None if they leave gaps."""
    if form == INTERVALS:
        return (
            values[:, 1] if np.array_equal(values[:, 0], np.append(start, values[:-1, 1])) else None
        )
    return start + np.cumsum(values) if form == COUNTS else values


def form_by_name(variable: Variable) -> str | None:
    if "sample_dimension" in variable.attributes:
        return COUNTS
    return next((form for form, own in _NAMES.items() if own.search(base_of(variable.name))), None)
