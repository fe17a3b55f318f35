"""The order of listed files: that of their coordinate, or else as listed, unless by a shell."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.coordinate_order import (
    Stretch,
    are_one,
    direction_of,
    joined_coordinates,
    warn_of_seams,
)
from arraysplit_cli.dataset.concat.listed import join_listed
from arraysplit_cli.dataset.concat.numbered_names import AS_LISTED, check_numbering
from arraysplit_cli.errors import Refusal
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.contents import Variable, Warn
from arraysplit_cli.partition.names import by_number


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
            warn_of_seams(coordinate, stretches, warn, joining.may_have_gaps)
            is_moved |= any(places[a.path] > places[b.path] for a, b in pairwise(stretches))
        return dataset, is_moved and by_coords and not joining.by_coords

    if joining.blend and paths[1:]:  # Only coordinates tell how listed files overlap.
        joining = joining._replace(by_coords=True)
    if not paths[1:] or joining.by_coords:
        return placed(joining.by_coords)
    listed = as_one(paths, duplicates=None)
    coordinate, stretches = next(iter(()) if is_dealt else joined_coordinates(listed), (None, []))
    falls = direction_of(coordinate, stretches) if coordinate else None
    sorts = joining.sort is None and falls is not None
    if joining.sort is None and falls is None:
        check_numbering(paths)
    if joining.duplicates:
        return placed(sorts)
    if coordinate and _must_merge(listed, coordinate, stretches, falls, joining):
        return placed(True)
    stretches = _sorted(stretches, bool(falls)) if sorts else stretches
    ordered = _paths_of(stretches, paths)
    if joining.trim and ordered != paths:  # Other sides face a neighbour now.
        return join_in_order(ordered, recipe, is_dealt, warn)[0], True
    warn_of_seams(coordinate, stretches, warn, joining.may_have_gaps)
    return (listed, False) if ordered == paths else (as_one(ordered), True)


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
        step = abs(before.last - before.tail[0]) if isinstance(low, np.floating) else None
        meet = low == high or (step is not None and are_one(low, high, step or np.inf, joining))
        if low > high or (meet and not is_loose):
            fact = f"{before.path} and {after.path} overlap in {coordinate.name}."
            if is_loose or joining.stack or listed.contents.schema:
                raise Refusal(f"{fact} {AS_LISTED}")
            if joining.sort:
                advice = "To merge them, give --by-coords, or --duplicates to drop the repeats."
                raise Refusal(f"{fact} {advice} {AS_LISTED}")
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
            raise Refusal(f"{fact}{'' if is_stacked else advice} {AS_LISTED}")
