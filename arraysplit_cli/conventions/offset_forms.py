"""Telling by its values in what way an array divides an axis into rows."""

import re
from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from arraysplit_cli.conventions.interface import Read
from arraysplit_cli.errors import Refusal, UsageError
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
    if not _has_positions(variable, may_be_pairs=True):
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


def likeliest_form(
    offsets: Variable, values: Variable, rest: Sequence[Variable], read: Read
) -> str:
    """The lengths of the `rest` hint at the number of rows. If no form fits, it is taken for the
    usual one, and the job says what is wrong with it."""
    total, named = values.shape[0], form_by_name(offsets)
    if offsets.shape == (0,):
        return named or ENDS
    forms = forms_by_its_ends(offsets, read, total)
    if STARTS in forms and "sample_dimension" not in offsets.attributes:
        lengths = {variable.shape[0] for variable in rest}
        is_one_each = offsets.shape[0] in lengths or offsets.name.endswith("ends")
        if offsets.shape[0] - 1 in lengths or not is_one_each:
            return STARTS
    if COUNTS in forms and not has_form(offsets, read, total, COUNTS):
        forms.remove(COUNTS)
    if ENDS in forms and COUNTS in forms and not named:
        raise UsageError(
            f"{offsets.name} may hold the end of each row or its length. Say which, as in "
            f"--offsets ends={offsets.name}:{values.name} or counts={offsets.name}:{values.name}."
        )
    forms = [form for form in forms if form != STARTS]
    return str(named) if named in forms else (*forms, INTERVALS if offsets.shape[1:] else STARTS)[0]


def check_positions(variable: Variable, what: str) -> None:
    if not _has_positions(variable, may_be_pairs=what == "offsets"):
        raise Refusal(
            f"{variable.name} holds {variable.dtype} in the shape {variable.shape}. As {what}, it "
            "must hold whole numbers on one axis."
        )


def _has_positions(variable: Variable, may_be_pairs: bool) -> bool:
    fits = len(variable.shape) == 1 or (may_be_pairs and variable.shape[1:] == (2,))
    return fits and variable.dtype.kind in "iu"
