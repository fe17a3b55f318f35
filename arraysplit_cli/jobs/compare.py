"""Comparing stored pieces, bit for bit, with what some plans would put in them."""

from collections.abc import Container, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from arraysplit_cli.engine.files import FileSet, Outputs, anchored_files
from arraysplit_cli.engine.memory import Resources
from arraysplit_cli.engine.observer import Observer
from arraysplit_cli.engine.pool import Pool, footprint
from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import Array
from arraysplit_cli.jobs.looking import Feed, canonical, canonical_element, findings
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.elements import dense, is_dense, new_array, raw_bytes
from arraysplit_cli.model.layout import Order, Values
from arraysplit_cli.plan.placement import Piece
from arraysplit_cli.plan.plan import Plan


class Fault(NamedTuple):
    array: int
    position: Shape | None = None
    """Of an element that differs, in the stored array."""
    error: str | None = None
    """Why it could not be read."""


def compare(
    plans: Sequence[Plan],
    sources: FileSet,
    stored: FileSet,
    resources: Resources,
    observer: Observer,
    skipped: Container[int] = (),
) -> dict[int, Fault]:
    """A fault for each file that has one."""
    held = footprint(sources, stored)
    examine = partial(_faults, anchored_files(stored) if resources.cluster else stored, skipped)
    faults: dict[int, Fault] = {}
    for found in findings("Comparing", plans, sources, examine, held, resources, observer):
        faults = found | faults
    return faults


def _faults(stored: FileSet, skipped: Container[int], feed: Feed) -> dict[int, Fault]:
    with Pool(stored) as found:
        feed(comparison := _Comparison(found, skipped))
    return comparison.faults


class _Comparison(Outputs):
    def __init__(self, pool: Pool, skipped: Container[int]) -> None:
        self.pool, self.skipped = pool, skipped
        self.faults: dict[int, Fault] = {}

    def path(self, file: int) -> str:
        return self.pool.files.paths[file]

    def wants(self, file: int) -> bool:
        return file not in self.skipped and file not in self.faults

    def lease(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        return nullcontext(_Comparer(self, array, piece))


class _Comparer(Array):
    def __init__(self, comparison: _Comparison, array: int, piece: Piece) -> None:
        self.comparison, self.array, self.piece = comparison, array, piece

    def write(self, box: Box, values: Values) -> None:
        faults, order = self.comparison.faults, _order_of(values)
        found = new_array(values.shape, values.dtype, order)
        try:
            with self.comparison.pool.lease(self.array, self.piece) as array:
                array.read(box, found)
        except Refusal as refusal:
            faults.setdefault(self.piece.file, Fault(self.array, error=str(refusal)))
            return
        if (place := _first_difference(values, found, order)) is not None:
            index = np.unravel_index(place, values.shape, order)
            faults.setdefault(
                self.piece.file, Fault(self.array, tuple(map(int, np.add(index, box.start))))
            )


def _order_of(values: Values) -> Order:
    return "F" if is_dense(values, "F") else "C"


def _first_difference(expected: Values, found: Values, order: Order) -> int | None:
    if expected.dtype.hasobject:
        pairs = enumerate(zip(expected.ravel(order), found.ravel(order), strict=True))
        return next(
            (i for i, (a, b) in pairs if canonical_element(a) != canonical_element(b)), None
        )
    ours, theirs = dense(expected, order), found
    if _equal(raw_bytes(ours), raw_bytes(theirs)):
        return None
    # Only the padding between fields may differ, which not every format keeps.
    first, second = (np.asarray(canonical(values.ravel(order))) for values in (ours, theirs))
    unequal = first != second
    return int(unequal.argmax()) // (len(first) // ours.size) if unequal.any() else None


def _equal(first: Values, second: Values) -> bool:
    words = len(first) // 8 * 8
    same = (first[:words].view("u8") == second[:words].view("u8")).all()
    return bool(same) and first[words:].tobytes() == second[words:].tobytes()
