"""Scattered rows of variable length, which have no place in a flat intermediate.

Each slab of them would read all of the source. So the source is read once and in order, into a
temporary file that has no name, and a slab takes its rows from there.
"""

import os
import pickle
import tempfile
import threading
from functools import partial
from math import prod

import numpy as np

from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.errors import naming
from arraysplit_cli.lazy import Index
from arraysplit_cli.model.box import Shape, replaced
from arraysplit_cli.model.elements import table_form
from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan import Plan

ROW_BYTES = 24
"""The order and the places of the rows take so much memory for each, while the file is filled."""
_FEW_SLABS = 3
_PLACE = np.dtype(("i8", 2))
_FILLING = threading.Lock()
"""One file is filled at a time, so that its memory counts only once."""


def may_spill(plan: Plan) -> bool:
    """A table is in memory already."""
    is_loose = plan.dtype.hasobject and not table_form(plan.dtype)
    return is_loose and plan.source.scattered_axis in plan.source.maps


def is_worth_spilling(plan: Plan, slab: Shape, tasks: int) -> bool:
    """Rows that are too wide for a slab are read in few calls as they are."""
    if not may_spill(plan) or (axis := plan.source.scattered_axis) is None:
        return False
    slabs = min(tasks, -(-plan.shape[axis] // slab[axis]))
    return slabs > _FEW_SLABS and prod(slab) >= slab[axis] * prod(plan.shape) // plan.shape[axis]


class Spill:
    def __init__(self, plan: Plan, slab: Shape, sources: OpenFiles, folder: str | None) -> None:
        self.source, self.sources, self.folder = plan.source, sources, folder
        self.axis = plan.source.scattered_axis or 0
        self.step = slab[self.axis]
        self._naming = partial(naming, folder or tempfile.gettempdir(), "use a temporary file in")
        with self._naming():
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._table: int | None = None
        """Here the file lists the size and the offset of each row, in the order of the canvas."""

    def close(self) -> None:
        self._file.close()

    def read(self, index: Index, out: Values) -> None:
        """`index` has a range on each axis."""
        with _FILLING:
            if self._table is None:
                self._table = self._fill()
        rows, pread = np.moveaxis(out, self.axis, 0), partial(os.pread, self._file.fileno())
        rest = tuple(slice(own[0], own[-1] + 1) for a, own in enumerate(index) if a != self.axis)
        first = self._table + int(index[self.axis][0]) * _PLACE.itemsize
        with self._naming():
            places = np.frombuffer(pread(len(rows) * _PLACE.itemsize, first), _PLACE)
            # These are this process's own pickles, in a file that no other can open.
            for number, row in enumerate(map(pickle.loads, map(pread, *places.T.tolist()))):
                rows[number] = row[rest] if rest else row

    def _fill(self) -> int:
        source, axis, file = self.source, self.axis, self._file
        order = source.maps[axis].sorting()
        places, index = np.empty(len(order), _PLACE), list[range | Values](map(range, source.shape))
        for start in range(0, len(order), self.step):
            index[axis] = own = order.part(start, start + self.step)
            values = np.empty(replaced(source.shape, axis, len(own)), source.dtype)
            source.read(self.sources, index, values)
            offset, rows = file.tell(), map(pickle.dumps, np.moveaxis(values, axis, 0))
            with self._naming():
                sizes = np.fromiter(map(file.write, rows), np.int64, len(own))
            places[own] = np.column_stack([sizes, offset + sizes.cumsum() - sizes])
        with self._naming():
            table = file.tell()
            file.write(places.data)
            file.flush()
        return table
