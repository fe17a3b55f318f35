"""The order of listed files: that of their coordinate, or else as listed, unless by a shell."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import is_time, text_attribute
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.listed import join_listed
from arraysplit_cli.dataset.concat.stretches import Stretch, joined_coordinates
from arraysplit_cli.errors import Refusal, UsageError, count_text
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.contents import Variable, Warn
from arraysplit_cli.partition.names import by_number

_EVEN, _WIDE = 1.2, 1.5
"""Steps count as even within the first factor, as months do. A gap passes the second."""
GAP = "That is a gap: is a file missing?"
_AS_LISTED = "To join them as they are listed, give --no-sort."

Seam = tuple[Stretch, Stretch]


def join_in_order(
    paths: Sequence[str], recipe: Recipe, is_dealt: bool, warn: Warn
) -> tuple[Dataset, bool]:
    """Return the files as one, and whether their rows were moved though no option asked for that.
    If the rows were dealt out, no coordinate may undo it."""
    joining = recipe.joining or Joining()
    paths = sorted(paths, key=by_number) if joining.sort else list(paths)
    places = {path: place for place, path in enumerate(paths)}

    def as_one(paths: Sequence[str], **changes: Any) -> Dataset:
        return join_listed(paths, recipe._replace(joining=joining._replace(**changes)), warn)

    def placed(by_coords: bool) -> tuple[Dataset, bool]:
        axes = joining.axes or ([] if joining.by_coords or not paths[1:] else [0])
        dataset, is_moved = as_one(paths, by_coords=by_coords, axes=axes), False
        for coordinate, stretches in joined_coordinates(dataset) if paths[1:] else ():
            warn_of_seams(coordinate, stretches, warn)
            is_moved |= any(places[a.path] > places[b.path] for a, b in pairwise(stretches))
        return dataset, is_moved and by_coords and not joining.by_coords

    if joining.blend and paths[1:]:  # Only coordinates tell how listed files overlap.
        joining = joining._replace(by_coords=True)
    if not paths[1:] or joining.by_coords:
        return placed(joining.by_coords)
    listed = as_one(paths, duplicates=None)
    coordinate, stretches = next(iter(()) if is_dealt else joined_coordinates(listed), (None, []))
    falls = _direction(coordinate, stretches) if coordinate else None
    sorts = joining.sort is None and falls is not None
    if joining.sort is None and falls is None:
        _check_names(paths)
    if joining.duplicates:
        return placed(sorts)
    if coordinate and _must_merge(listed, coordinate, stretches, falls, joining):
        return placed(True)
    stretches = _sorted(stretches, bool(falls)) if sorts else stretches
    ordered = _paths_of(stretches, paths)
    if joining.trim and ordered != paths:  # Other sides face a neighbour now.
        return join_in_order(ordered, recipe, is_dealt, warn)[0], True
    warn_of_seams(coordinate, stretches, warn)
    return (listed, False) if ordered == paths else (as_one(ordered), True)


def _direction(coordinate: Variable, stretches: Sequence[Stretch]) -> bool | None:
    """Return whether a coordinate falls in all files, or None if it gives them no order."""
    rises, falls = any(each.rises for each in stretches), any(each.falls for each in stretches)
    if not _has_order(coordinate) or len(stretches) < 2 or not all(each.ends for each in stretches):
        return None
    if rises and falls:  # A record out of place within one file says nothing against their order.
        return False if is_time(coordinate) else None
    if rises or falls:
        return falls
    # Files of one value each may be listed downwards, as levels are, but time goes forward.
    return not is_time(coordinate) and all(a.last > b.first for a, b in pairwise(stretches))


def _has_order(coordinate: Variable) -> bool:
    return coordinate.dtype.kind in "iufMm" or is_time(coordinate)


def _sorted(stretches: Sequence[Stretch], falls: bool) -> list[Stretch]:
    return sorted(stretches, key=lambda each: each.ends, reverse=falls)


def _paths_of(stretches: Sequence[Stretch], paths: list[str]) -> list[str]:
    """Files that give the coordinate nothing keep their places."""
    files, places = iter(stretches), {each.file for each in stretches}
    return [next(files).path if file in places else path for file, path in enumerate(paths)]


def _must_merge(
    listed: Dataset,
    coordinate: Variable,
    stretches: Sequence[Stretch],
    falls: bool | None,
    joining: Joining,
) -> bool:
    """Return whether the files reach into each other, or refuse them if that cannot be mended."""
    if joining.sort is False:
        return False
    _check_distinct(coordinate.name, stretches, joining.stack)
    is_loose = not all(each.is_strict for each in stretches)
    for before, after in () if falls is None else pairwise(_sorted(stretches, falls)):
        low, high = (after.ends[1], before.ends[0]) if falls else (before.ends[1], after.ends[0])
        # Where values repeat within a file, as the times of events do, they may at a seam too.
        if (low > high) if is_loose else (low >= high or _are_one(low, high, before, joining)):
            fact = f"{before.path} and {after.path} overlap in {coordinate.name}."
            if is_loose or joining.stack or listed.contents.schema:
                raise Refusal(f"{fact} {_AS_LISTED}")
            if joining.sort:
                advice = "To merge them, give --by-coords, or --duplicates to drop the repeats."
                raise Refusal(f"{fact} {advice} {_AS_LISTED}")
            return True
    return False


def _check_distinct(name: str, stretches: Sequence[Stretch], is_stacked: bool) -> None:
    firsts: dict[int, Stretch] = {}
    for stretch in stretches:
        if (first := firsts.setdefault(stretch.digest, stretch)) is not stretch:
            advice = (
                f" If they share {name}, join them on another --axis, or along a new one with "
                "--stack. If they hold the same records, choose with --duplicates first or last."
            )
            fact = f"{first.path} and {stretch.path} have the same {name}."
            raise Refusal(f"{fact}{'' if is_stacked else advice} {_AS_LISTED}")


def _are_one(low: Any, high: Any, before: Stretch, joining: Joining) -> bool:
    """Whether two values differ only by rounding, or within the tolerance and by no real step."""
    if not isinstance(low, np.floating):
        return False
    size, step = max(abs(low), abs(high)), abs(before.last - before.tail[0]) or np.inf
    return bool(high - low <= min(max(4 * np.spacing(size), joining.tolerance * size), step / 100))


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


def _check_names(paths: Sequence[str]) -> None:
    """Refuse numbered names that a shell has sorted as text: 1, 10, 2 or 10, 1, 2."""
    for _, run in groupby(starmap(_step_between, pairwise(paths)), lambda step: step is None):
        steps = list(filter(None, run))
        if all(step.falls for step in steps) and not all(step.is_as_text for step in steps):
            continue  # They count down on purpose.
        for step in (step for step in steps if step.falls and step.is_as_text):
            unless = ", unless those are decimal places" if step.follows_point else ""
            raise UsageError(
                f"{step.paths[0]} comes before {step.paths[1]}, as a shell sorts names. To order "
                f"them by their numbers, give --sort{unless}. {_AS_LISTED}"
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


def warn_of_seams(coordinate: Variable | None, stretches: Sequence[Stretch], warn: Warn) -> None:
    """Warn where a coordinate has a gap, or turns round in an order that the user asked for."""
    if coordinate is None or _direction(coordinate, stretches) is None:
        return
    from arraysplit_cli.dataset.coordinate_values import shown

    seams, has_ties = list(pairwise(stretches)), any(each.has_ties for each in stretches)
    spans = [(each.first, each.last) for each in stretches] + [(a.last, b.first) for a, b in seams]
    rises = next((first < last for first, last in spans if first != last), True)
    odd = [(a, b) for a, b in seams if not (a.last < b.first if rises else a.last > b.first)]
    odd = [(a, b) for a, b in odd if not (has_ties and a.last == b.first)]
    remark = "It repeats or turns round there, as the files are not ordered by it."
    if not odd:
        odd, remark = _gaps(seams), GAP
    for before, after in odd[:1]:
        units = text_attribute(coordinate, "units")
        low, high = (n if units else shown(coordinate, n) for n in (before.last, after.first))
        more = f", and so at {count_text(len(odd) - 1, 'more seam')}" if odd[1:] else ""
        warn(
            f"{coordinate.name}{f' ({units})' if units else ''} goes from {low} in {before.path} "
            f"to {high} in {after.path}{more}. {remark}"
        )


def _gaps(seams: Sequence[Seam]) -> list[Seam]:
    """Return the seams that are much wider than the steps around them, if those are even."""

    def width(first: Any, second: Any) -> float:
        return abs(float(first.astype("f8")) - float(second.astype("f8")))

    widths = [width(before.last, after.first) for before, after in seams]
    gaps, usual = [], sorted(widths or [0])[max(len(widths) - 1, 0) // 2]
    for (before, after), own in zip(seams, widths, strict=True):
        ends = (end for each in (before, after) for end in (each.head, each.tail))
        steps = [width(end[0], end[-1]) for end in ends if end[0] != end[-1]]
        steps = steps or [usual]  # Inputs of one value each have only their seams to go by.
        if max(steps) <= _EVEN * min(steps) and own > _WIDE * max(steps):
            gaps.append((before, after))
    return gaps
