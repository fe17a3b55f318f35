"""Times that go by months or years of their calendar, and how they go on."""

from collections.abc import Sequence
from datetime import timedelta
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from arraysplit_cli.conventions.cf.times import Clock, Date, month_start


class Monthly(NamedTuple):
    """Dates that keep their distance from the start, the middle or the end of their period."""

    last: Date
    months: int
    """Each date lies so many months after the one before."""
    place: int
    """The dates keep to the start for 0, the middle for 1, and the end for 2."""
    spread: timedelta = timedelta()
    """Their distances from that place differ by so much."""

    def anchor(self, date: Date, later: int = 0) -> Date:
        length = abs(self.months) if self.place == 1 else 1
        first = later - length // 2
        start, stop = month_start(date, first), month_start(date, first + length)
        return start + (stop - start) * self.place / 2

    def numbers(self, clock: Clock, count: int) -> list[Fraction]:
        """Return the times that follow the last."""
        offset, anchor = self.last - self.anchor(self.last), partial(self.anchor, self.last)
        return [clock.number(anchor(self.months * n) + offset) for n in range(1, count + 1)]


def monthly(dates: Sequence[Date], months: int = 0) -> Monthly | None:
    """Return the rule that the dates follow to within a day. One date needs to be told its step."""
    steps = {months_between(*pair) for pair in pairwise(dates)} or {months}
    if len(steps) > 1 or not (step := steps.pop()):
        return None

    def fit(place: int) -> tuple[timedelta, timedelta, Monthly]:
        rule = Monthly(dates[-1], step, place)
        offsets = [date - rule.anchor(date) for date in dates]
        spread = max(offsets) - min(offsets)
        return spread, abs(offsets[-1]), rule._replace(spread=spread)

    *_, best = min(map(fit, range(3)), key=lambda found: found[:2])
    return best if best.spread <= timedelta(days=1) else None


def months_between(first: Date, second: Date) -> int:
    return int((second.year - first.year) * 12 + second.month - first.month)
