"""Reading the canvas of a plan that has views, each of which reads from the one below it."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from arraysplit_cli.model.box import Box
from arraysplit_cli.model.elements import copy_elements
from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan import Plan, Reading

Read = Callable[[int, int], Values]
_last = threading.local()
"""A thread keeps the readers of its last plan alone, as they hold what they last read."""


class Opened(Protocol):
    """This is the canvas of a plan that has no views."""

    @property
    def is_one_flat_array(self) -> bool: ...

    def read(self, box: Box, out: Values) -> None: ...

    def read_runs(self, box: Box, starts: Values, stops: Values, out: Values) -> None: ...


class Viewer:
    def __init__(self, plan: Plan, open_plan: Callable[[Plan], Opened]) -> None:
        self.plan, self.open_plan = plan, open_plan

    def fill(self, box: Box, out: Values) -> None:
        key = self, box.start[1:], box.stop[1:]
        if getattr(_last, "key", None) != key:
            _last.key, _last.read = key, reader(self.plan, self.open_plan, box)
        values = _last.read(box.start[0], box.stop[0])
        copy_elements(out, values.astype(out.dtype, copy=False))


def reader(plan: Plan, open_plan: Callable[[Plan], Opened], box: Box | None = None) -> Read:
    """Return what reads a stretch of a plan's first axis, and `box` on its other axes."""
    box, others = box or Box.of(plan.shape), dict[int, Read]()

    def read_other(other: Plan) -> Read:
        if id(other) not in others:
            others[id(other)] = reader(other, open_plan)
        return others[id(other)]

    stored = _Stored(plan.without_views(), open_plan, box)
    read: Read = stored.read
    in_runs = stored.read_runs if stored.canvas.is_one_flat_array else None
    for view in plan.views:
        reading = Reading(read, read_other, plan.dtype, box.shape[1:], stored.chunk_length, in_runs)
        read, in_runs = partial(_read_view, view.read, reading), None
    return read


def _read_view(
    read: Callable[[Reading, int, int], Values], reading: Reading, start: int, stop: int
) -> Values:
    if start == stop:
        return np.empty((0, *reading.row_shape), reading.dtype)
    return read(reading, start, stop)


class _Stored:
    """Views read on in small steps, and a little backwards. That must not decode a chunk each
    time, nor make an inflater start again."""

    def __init__(self, plan: Plan, open_plan: Callable[[Plan], Opened], box: Box) -> None:
        self.plan, self.box, self.canvas = plan, box, open_plan(plan)
        self.chunk_length = (plan.sources.layouts[0].chunk or (0,))[0]
        self._start, self._values = -1, np.empty((0, *box.shape[1:]), plan.dtype)

    def read(self, start: int, stop: int) -> Values:
        end = self._start + len(self._values)
        if not self._start <= start <= stop <= end:
            goes_on = self._start <= start <= end
            kept = self._values[start - self._start :] if goes_on else self._values[:0]
            reach = max(
                stop, min(end + 2 * self.chunk_length, self.plan.shape[0]) if goes_on else 0
            )
            values = np.empty((reach - start, *kept.shape[1:]), self.plan.dtype)
            values[: len(kept)] = kept
            self.canvas.read(self.box.with_range(0, start + len(kept), reach), values[len(kept) :])
            self._start, self._values = start, values
        return self._values[start - self._start : stop - self._start]

    def read_runs(self, starts: Values, stops: Values) -> Values:
        values = np.empty((int((stops - starts).sum()), *self.box.shape[1:]), self.plan.dtype)
        self.canvas.read_runs(self.box, starts, stops, values)
        return values
