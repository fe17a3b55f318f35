"""Cutting numbered work into stretches of about equal size, for shares and for batches."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby

from arraysplit_cli.engine.job import Job
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.plan import Plan
from arraysplit_cli.plan.schedule import Schedule


class Workload:
    """Units of work, which are tasks or whole files, in groups whose units count as equal."""

    def __init__(self, counts: Iterable[int], sizes: Iterable[int]) -> None:
        """For each group, its units and the bytes of them all."""
        self._firsts, self._offsets = [0, *accumulate(counts)], [0, *accumulate(sizes)]
        self.count, self.nbytes = self._firsts[-1], self._offsets[-1]

    @staticmethod
    def of_tasks(plans: Sequence[Plan], schedules: Sequence[Schedule]) -> "Workload":
        return Workload((schedule.count for schedule in schedules), (p.nbytes for p in plans))

    @staticmethod
    def of_job(job: Job, schedules: Sequence[Schedule]) -> "Workload":
        if job.has_sole_writers:
            return Workload([1] * len(job.names), map(job.file_bytes, range(len(job.names))))
        return Workload.of_tasks(job.work, schedules)

    def stretch(self, number: int, count: int) -> range:
        """One of `count` stretches that tile the units. Each ends within a unit of its due."""
        return range(self._edge(number, count), self._edge(number + 1, count))

    def batches(self, count: int, skipped: Ranges) -> Iterator[range]:
        """`count` stretches, less what is `skipped`."""
        for number in range(count):
            stretch = self.stretch(number, count)
            for is_skipped, group in groupby(stretch, skipped.__contains__):
                if not is_skipped:
                    units = list(group)
                    yield range(units[0], units[-1] + 1)

    def bytes_of(self, units: range) -> int:
        return self._bytes_before(units.stop) - self._bytes_before(units.start)

    def bytes_among(self, units: Ranges) -> int:
        return sum(self.bytes_of(range(*pair)) for pair in units.to_json())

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
