"""Comparing stored pieces, bit for bit, with what some plans would put in them."""

import threading
from collections.abc import Container
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from arraysplit_cli.engine.copy import Outputs
from arraysplit_cli.engine.copy.checksums import canonical, canonical_element
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.engine.job import FileSet, Job
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.contents import Contents
from arraysplit_cli.model.elements import dense, is_dense, new_array, raw_bytes
from arraysplit_cli.model.layout import Order, Values
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.model.tiling import Piece
from arraysplit_cli.plan import Plan


class Fault(NamedTuple):
    """Faults sort in the order of the arrays, and within one array in row-major order."""

    array: int
    position: Shape = ()
    """The element at this index of the stored array differs."""
    error: str = ""
    """If the array could not be read, this says why."""


def as_read(job: Job, found: Contents) -> list[Plan]:
    """Return the job's plans, with the layouts that a finished output has. They may differ, as a
    deflated member of an .npz is flat only while it is written."""
    layouts = {variable.name: variable.layout for variable in found.variables}
    plans = []
    for plan in job.work:
        if layout := layouts.get(job.contents.variables[plan.array].name):
            outputs = replace(plan.outputs, layouts=[layout.with_axes(plan.outputs.dropped)])
            plan = plan._replace(outputs=outputs)
        plans.append(plan)
    return plans


class Comparison(Outputs):
    def __init__(self, stored: FileSet, skipped: Container[int], finds_first: bool) -> None:
        """Unless it `finds_first`, it leaves a file at the first fault that any thread meets."""
        self.stored, self.skipped, self.finds_first = OpenFiles(stored), skipped, finds_first
        self.findings: dict[int, Fault] = {}
        self._lock = threading.Lock()

    def path(self, file: int) -> str:
        return self.stored.files.paths[file]

    def wants(self, file: int) -> bool:
        return file not in self.skipped and (self.finds_first or file not in self.findings)

    def lease(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        return nullcontext(_Comparer(self, array, piece))

    def lease_stored(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        return self.stored.lease(array, piece)

    def note(self, file: int, fault: Fault) -> None:
        with self._lock:
            self.findings[file] = min(fault, self.findings.get(file, fault))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.stored.__exit__(kind, error, traceback)


class _Comparer(Array):
    def __init__(self, comparison: Comparison, array: int, piece: Piece) -> None:
        self.comparison, self.array, self.piece = comparison, array, piece

    def write(self, box: Box, values: Values) -> None:
        comparison, file, order = self.comparison, self.piece.file, _order_of(values)
        if (known := comparison.findings.get(file)) and known < Fault(self.array, box.start):
            return
        found = new_array(values.shape, values.dtype, order)
        try:
            with comparison.stored.lease(self.array, self.piece) as array:
                array.read(box, found)
        except Refusal as refusal:
            comparison.note(file, Fault(self.array, error=str(refusal)))
            return
        if (place := _first_difference(values, found, order)) is not None:
            index = np.unravel_index(place, values.shape)
            comparison.note(file, Fault(self.array, tuple(map(int, np.add(index, box.start)))))


def _order_of(values: Values) -> Order:
    return "F" if is_dense(values, "F") else "C"


def _first_difference(expected: Values, found: Values, order: Order) -> int | None:
    """Return the place in row-major order. Both arrays lie in memory in the given `order`."""
    if expected.dtype.hasobject:
        # Rows of Parquet compare far faster in bulk.
        is_equal = getattr(next(expected.flat, None), "surely_equal", None)
        if is_equal and is_equal(expected, found):
            return None
        pairs = enumerate(zip(expected.flat, found.flat, strict=True))
        return next(
            (i for i, (a, b) in pairs if canonical_element(a) != canonical_element(b)), None
        )
    ours, theirs = dense(expected, order), found
    if _equal(raw_bytes(ours), raw_bytes(theirs)):
        return None
    # Only the padding between fields may differ, which not every format keeps.
    first, second = (np.asarray(canonical(values.ravel())) for values in (ours, theirs))
    unequal = first != second
    return int(unequal.argmax()) // (len(first) // ours.size) if unequal.any() else None


def _equal(first: Values, second: Values) -> bool:
    words = len(first) // 8 * 8
    same = (first[:words].view("u8") == second[:words].view("u8")).all()
    return bool(same) and first[words:].tobytes() == second[words:].tobytes()
