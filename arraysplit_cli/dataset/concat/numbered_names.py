"""Telling a list that a shell has sorted as text from one that a user has put in order."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise, starmap
from typing import NamedTuple

from arraysplit_cli.errors import UsageError

AS_LISTED = "To join them as they are listed, give --no-sort."


class _Step(NamedTuple):
    """Two names that follow each other, and the digits in which they first differ."""

    paths: tuple[str, str]
    first: str
    second: str
    follows_point: bool

    @property
    def falls(self) -> bool:
        return int(self.first) > int(self.second)

    @property
    def is_as_text(self) -> bool:
        """Locales differ on whether 1 comes before 10, by what follows the digits."""
        return self.first < self.second or self.first.startswith(self.second)


def check_numbering(paths: Sequence[str]) -> None:
    """Refuse numbered names that a shell has sorted as text: 1, 10, 2 or 10, 1, 2."""
    for _, run in groupby(starmap(_step_between, pairwise(paths)), lambda step: step is None):
        steps = list(filter(None, run))
        if all(step.falls for step in steps) and not all(step.is_as_text for step in steps):
            continue  # They count down on purpose.
        for step in (step for step in steps if step.falls and step.is_as_text):
            unless = ", unless those are decimal places" if step.follows_point else ""
            raise UsageError(
                f"{step.paths[0]} comes before {step.paths[1]}, as a shell sorts names. To order "
                f"them by their numbers, give --sort{unless}. {AS_LISTED}"
            )


def _step_between(first: str, second: str) -> _Step | None:
    """Return None unless the names first differ in a number."""
    ours, theirs = re.split(r"(\d+)", first), re.split(r"(\d+)", second)
    for place, (a, b) in enumerate(zip(ours, theirs, strict=False)):
        if a != b:
            if not place % 2:
                return None
            # Hashes have one length, and their digits are no numbers.
            is_hash = len(a) != len(b) and len(first) == len(second)
            is_hash &= ours[place + 1][:1].isalpha() or theirs[place + 1][:1].isalpha()
            follows_point = place > 1 and ours[place - 1] == "."
            return None if is_hash else _Step((first, second), a, b, follows_point)
    return None
