"""A set of integers that is kept as ranges, and so stays small where they come in runs."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence


class Ranges:
    def __init__(self, pairs: Iterable[Sequence[int]] = ()) -> None:
        self._bounds: list[int] = []
        """Starts and stops in turn."""
        for start, stop in pairs:
            self.add(start, stop)

    @staticmethod
    def of(numbers: Iterable[int]) -> "Ranges":
        return Ranges((number, number + 1) for number in numbers)

    def add(self, start: int, stop: int) -> None:
        if start < stop:
            first, last = bisect_right(self._bounds, start - 1), bisect_right(self._bounds, stop)
            self._bounds[first:last] = [start] * (first % 2 == 0) + [stop] * (last % 2 == 0)

    def to_json(self) -> list[list[int]]:
        return [self._bounds[i : i + 2] for i in range(0, len(self._bounds), 2)]

    def __contains__(self, number: object) -> bool:
        return isinstance(number, int) and bisect_right(self._bounds, number) % 2 == 1

    def __iter__(self) -> Iterator[int]:
        return (number for start, stop in self.to_json() for number in range(start, stop))

    def __len__(self) -> int:
        return sum(self._bounds[1::2]) - sum(self._bounds[::2])
