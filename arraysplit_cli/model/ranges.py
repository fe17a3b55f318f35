"""A set of integers that is kept as ranges, and so stays small where they come in runs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain


class Ranges:
    def __init__(self, pairs: Iterable[Sequence[int]] = ()) -> None:
        self._bounds: list[int] = []
        """The list holds starts and stops in turn."""
        for start, stop in pairs:
            self.add(start, stop)

    @staticmethod
    def of(numbers: Iterable[int]) -> "Ranges":
        if isinstance(numbers, range) and numbers.step == 1:
            return Ranges([(numbers.start, numbers.stop)])
        ranges, late = Ranges(), []
        bounds = ranges._bounds
        for number in numbers:
            if not bounds or number > bounds[-1]:
                bounds += number, number + 1
            elif number == bounds[-1]:
                bounds[-1] += 1
            elif number < bounds[-2]:  # Putting each in its place would take quadratic time.
                late.append(number)
        return Ranges.of(sorted([*ranges, *late])) if late else ranges

    def add(self, start: int, stop: int) -> None:
        self._set(start, stop, True)

    def _set(self, start: int, stop: int, present: bool) -> None:
        if start < stop:
            first, last = bisect_left(self._bounds, start), bisect_right(self._bounds, stop)
            # An odd place lies inside a run. A bound is needed only where the state changes.
            ends = ((start, first), (stop, last))
            self._bounds[first:last] = [end for end, place in ends if place % 2 != present]

    def runs(self) -> Iterator[range]:
        return map(range, self._bounds[::2], self._bounds[1::2])

    def to_json(self) -> list[list[int]]:
        return [[run.start, run.stop] for run in self.runs()]

    def __sub__(self, other: "Ranges") -> "Ranges":
        rest = Ranges(self.to_json())
        for run in other.runs():
            rest._set(run.start, run.stop, False)
        return rest

    def __and__(self, other: "Ranges") -> "Ranges":
        return self - (self - other)

    def __or__(self, other: "Ranges") -> "Ranges":
        return Ranges([*self.to_json(), *other.to_json()])

    def __contains__(self, number: object) -> bool:
        return isinstance(number, int) and bisect_right(self._bounds, number) % 2 == 1

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.runs())

    def __len__(self) -> int:
        return sum(self._bounds[1::2]) - sum(self._bounds[::2])
