"""The order of listed files, and the signs that it is not the one that the user means."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import (
    coordinate_of,
    is_time,
    text_attribute,
)
from arraysplit_cli.errors import Refusal, count_text
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.contents import Variable, Warn
from arraysplit_cli.plan.names import by_number
from arraysplit_cli.plan.placement import Tiling

_EVEN, _GAP = 1.2, 1.5
"""Steps count as even within the first factor, as months do. A gap passes the second."""


def check_order(paths: Sequence[str], warn: Warn) -> None:
    """A shell sorts 1, 10, 2. Locales differ on what comes between, so only that step is sought."""
    for first, second in pairwise(paths):
        ours, theirs = by_number(first), by_number(second)
        if ours > theirs and first < second and [t for _, t in ours] == [t for _, t in theirs]:
            warn(f"{first} comes before {second}, as a shell sorts names. --sort orders by number.")
            return


def check_coordinates(source: Source, warn: Warn) -> None:
    """Warn where a joined coordinate has a gap, repeats or turns round between two inputs."""
    division = source.division
    for dimension in source.joined_dimensions():
        coordinate = coordinate_of(source.contents, dimension.axes)
        assert division is not None
        if coordinate and not division.squeeze and coordinate.name not in source.spans:
            # This is only advice, and chunks that cannot be decoded can still be moved.
            with suppress(Refusal):
                if coordinate.dtype.kind in "iufM" or is_time(coordinate):
                    _check_seams(coordinate, _stretches(source, coordinate), warn)


class _Stretch(NamedTuple):
    """The first two values that one input gives to a coordinate, and its last two."""

    path: str
    first: Any
    second: Any
    before_last: Any
    last: Any


def _stretches(source: Source, coordinate: Variable) -> list[_Stretch]:
    from arraysplit_cli.jobs.coordinates import values_at

    plan = source.plan(coordinate.name, Tiling.single(coordinate.shape, coordinate.layout))
    edges = origins = np.array(sorted(set(plan.sources.spans[0].edges)))
    if rows := plan.maps.get(0):
        owners = np.searchsorted(edges, rows.indices, "right")
        edges = np.flatnonzero(np.diff(owners, prepend=-1, append=-1))
        origins = np.asarray(rows.indices)[edges[:-1]]
    if len(edges) < 3:
        return []
    firsts, lasts = edges[:-1], edges[1:] - 1
    places = [firsts, np.minimum(firsts + 1, lasts), np.maximum(lasts - 1, firsts), lasts]
    values = values_at(source, coordinate, np.stack(places, 1).ravel().tolist()).reshape(-1, 4)
    paths, whole = source.files(()).paths, Box.of(coordinate.shape)
    pieces = (plan.sources.owning(whole.with_range(0, i, i + 1)) for i in origins.tolist())
    return [
        _Stretch(paths[next(iter(p)).file], *own) for own, p in zip(values, pieces, strict=False)
    ]


def _check_seams(coordinate: Variable, stretches: Sequence[_Stretch], warn: Warn) -> None:
    """A coordinate may run backwards throughout, as the times of ice cores do."""
    from arraysplit_cli.jobs.coordinates import shown

    seams = list(pairwise(stretches))
    spans = [(each.first, each.last) for each in stretches] + [(a.last, b.first) for a, b in seams]
    rises = next((first < last for first, last in spans if first != last), True)
    odd = [(a, b) for a, b in seams if not (a.last < b.first if rises else a.last > b.first)]
    advice = "Check the files' order, and whether they overlap. See --by-coords and --duplicates."
    if not odd:
        odd, advice = _gaps(seams), "That is a gap: is a file missing?"
    for before, after in odd[:1]:
        units = text_attribute(coordinate, "units")
        low, high = (n if units else shown(coordinate, n) for n in (before.last, after.first))
        more = f", and so at {count_text(len(odd) - 1, 'more seam')}" if odd[1:] else ""
        warn(
            f"{coordinate.name}{f' ({units})' if units else ''} goes from {low} in {before.path} "
            f"to {high} in {after.path}{more}. {advice}"
        )


def _gaps(seams: Sequence[tuple[_Stretch, _Stretch]]) -> list[tuple[_Stretch, _Stretch]]:
    """Return the seams that are much wider than the steps around them, if those are even."""
    widths = [abs(float(after.first) - float(before.last)) for before, after in seams]
    gaps, usual = [], sorted(widths or [0])[max(len(widths) - 1, 0) // 2]
    for (before, after), width in zip(seams, widths, strict=True):
        pairs = (pair for each in (before, after) for pair in (each[1:3], each[3:]))
        steps = [abs(float(a) - float(b)) for a, b in pairs if a != b]
        steps = steps or [usual]  # Inputs of one value each have only their seams to go by.
        if max(steps) <= _EVEN * min(steps) and width > _GAP * max(steps):
            gaps.append((before, after))
    return gaps
