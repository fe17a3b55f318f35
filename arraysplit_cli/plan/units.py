"""The units in which a job's work is shared out and journalled: its tasks, or its whole files."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from arraysplit_cli.model.box import Box
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.model.tiling import Piece, Tiling
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.schedule import Schedule


class Workload:
    """Numbered units of work, in groups whose units count as equally large."""

    def __init__(self, counts: Iterable[int], sizes: Iterable[int]) -> None:
        """Each group has a number of units, and a size, which is the bytes of them all."""
        self._firsts, self._offsets = [0, *accumulate(counts)], [0, *accumulate(sizes)]
        self.count, self.nbytes = self._firsts[-1], self._offsets[-1]

    @property
    def all(self) -> Ranges:
        return Ranges([(0, self.count)])

    def stretch(self, number: int, count: int) -> Ranges:
        """Return one of `count` runs that tile the units, with about equal numbers of bytes."""
        return Ranges([(self._edge(number, count), self._edge(number + 1, count))])

    def batches(self, count: int, wanted: Ranges) -> Iterator[range]:
        """Yield the `wanted` units in runs, each of which lies in one of `count` stretches."""
        for number in range(count):
            yield from (self.stretch(number, count) & wanted).runs()

    def bytes_of(self, units: Ranges) -> int:
        return sum(self._bytes_before(r.stop) - self._bytes_before(r.start) for r in units.runs())

    def _edge(self, number: int, count: int) -> int:
        if number in (0, count) or not self.nbytes:
            return self.count * number // count
        offset = self.nbytes * number // count
        group = bisect_right(self._offsets, offset) - 1
        units, size = self._group(group)
        return self._firsts[group] + ((offset - self._offsets[group]) * units + size // 2) // size

    def _bytes_before(self, unit: int) -> int:
        if unit >= self.count:
            return self.nbytes
        group = bisect_right(self._firsts, unit) - 1
        units, size = self._group(group)
        return self._offsets[group] + (unit - self._firsts[group]) * size // units

    def _group(self, group: int) -> tuple[int, int]:
        firsts, offsets = self._firsts, self._offsets
        return firsts[group + 1] - firsts[group], offsets[group + 1] - offsets[group]


class Units(Workload):
    """The work of some plans. Tasks are numbered through all plans, one plan after another."""

    def __init__(
        self, plans: Sequence[Plan], schedules: Sequence[Schedule], file_sizes: Sequence[int] = ()
    ) -> None:
        """With `file_sizes` the units are output files, as each must be written by one process."""
        self.plans, self.schedules, self.are_files = plans, schedules, bool(file_sizes)
        counts = [1] * len(file_sizes) or [schedule.count for schedule in schedules]
        super().__init__(counts, file_sizes or [plan.nbytes for plan in plans])

    def find(self, task: int) -> tuple[int, int]:
        """Return the index of a task's plan, and the task's number within that plan."""
        index = bisect_right(self._firsts, task) - 1
        return index, task - self._firsts[index]

    def tasks_around(self, files: Ranges) -> "Units":
        """Return new tasks that visit only the slabs near these output files."""
        plans = dict(zip(self.schedules, self.plans, strict=True))  # Plans of one form share one.
        near = {s: replace(s, extent=_around(plan.outputs, files)) for s, plan in plans.items()}
        return Units(self.plans, [near[schedule] for schedule in self.schedules])

    def files_of(self, units: Ranges) -> Ranges:
        """Return the output files in which these units write."""
        if self.are_files:
            return units
        return Ranges.of(piece.file for _, piece, _ in self.regions(units))

    def regions(self, tasks: Ranges) -> Iterator[tuple[Plan, Piece, Box]]:
        """Yield each box of an output that these tasks write."""
        for run in tasks.runs():
            for index in range(self.find(run.start)[0], self.find(run[-1])[0] + 1):
                plan = self.plans[index]
                schedule = self.schedules[index]
                first = self._firsts[index]
                numbers = range(max(run.start - first, 0), min(run.stop - first, schedule.count))
                for box in schedule.boxes(numbers, plan.order):
                    for piece in plan.outputs.holding(box):
                        if not (owned := schedule.owned(piece, box)).is_empty:
                            yield plan, piece, owned


def _around(tiling: Tiling, files: Ranges) -> Box:
    start, stop = [], []
    for spans, step in zip(tiling.spans, tiling.strides, strict=True):
        places = [file // step % len(spans) for file in files] if step else [0]
        start.append(spans.starts[min(places)])
        stop.append(spans.stops[max(places)])
    return Box(tuple(start), tuple(stop))
