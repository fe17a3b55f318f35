"""The order of listed files, and the signs that it is not the one that the user means."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from arraysplit_cli.errors import Refusal
from arraysplit_cli.jobs.probe import read_blocks
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.contents import Variable, Warn
from arraysplit_cli.plan.coordinates import is_coordinate, is_time, text_attribute

_BLOCK = 2**16


def by_number(path: str) -> list[tuple[int, str]]:
    """Return a sort key that puts part-2 before part-10."""
    return [(int(t), "") if t.isdecimal() else (-1, t) for t in re.split(r"(\d+)", path)]


def check_order(paths: Sequence[str], warn: Warn) -> None:
    """A shell sorts 1, 10, 2. Locales differ on what comes between, so only that step is sought."""
    for first, second in pairwise(paths):
        ours, theirs = by_number(first), by_number(second)
        if ours > theirs and first < second and [t for _, t in ours] == [t for _, t in theirs]:
            warn(f"{first} comes before {second}, as a shell sorts names. --sort orders by number.")
            return


def check_times(source: Source, warn: Warn) -> None:
    """Warn where a time coordinate repeats or turns round between two inputs."""
    assert source.division is not None
    for time in source.contents.arrays:
        is_joined = source.division.axes[time.name] == (0,) and not source.division.squeeze
        if is_joined and is_time(time) and is_coordinate(time):
            # This is only advice, and chunks that cannot be decoded can still be moved.
            with suppress(Refusal):
                if step := _odd_step(list(_ends(source, time))):
                    units = text_attribute(time, "units")
                    warn(
                        f"{time.name}{f' ({units})' if units else ''} goes {step}. "
                        "Check the files' order, and whether they overlap."
                    )


class _Ends(NamedTuple):
    path: str
    first: Any
    last: Any


def _odd_step(ends: Sequence[_Ends]) -> str | None:
    """A time axis may run backwards throughout, as those of ice cores do."""
    seams = list(pairwise(ends))
    steps = [(file.first, file.last) for file in ends] + [(a.last, b.first) for a, b in seams]
    rises = next((first < last for first, last in steps if first != last), True)
    for before, after in seams:
        if not (before.last < after.first if rises else before.last > after.first):
            return f"from {before.last} in {before.path} to {after.first} in {after.path}"
    return None


def _ends(source: Source, time: Variable) -> Iterator[_Ends]:
    files = source.files([time.name])
    for path, kind in zip(files.paths, files.kinds, strict=True):
        assert kind is not None
        blocks = read_blocks(path, kind.format, kind.names[0], (_BLOCK,))
        if ends := [(block[0], block[-1]) for block in blocks]:
            yield _Ends(path, ends[0][0], ends[-1][1])
