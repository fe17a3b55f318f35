"""Listed files that are the parts of a split, whose manifest lies beside them."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from arraysplit_cli import manifest
from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.dataset.files import describe
from arraysplit_cli.dataset.parts import Parts, manifests_in
from arraysplit_cli.errors import Refusal, Unreachable, UsageError, count_text, list_text
from arraysplit_cli.formats import FORMATS
from arraysplit_cli.manifest.recipe import Joining
from arraysplit_cli.model.bindings import Axis
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.partition import Cut
from arraysplit_cli.storage import locate


def splits_of(paths: Sequence[str]) -> list[tuple[Parts, Collection[int]]]:
    """Return the splits that some of these files are parts of, with the numbers of those."""
    by_folder: dict[str, list[str]] = {}
    for path in paths:
        by_folder.setdefault(os.path.dirname(path.rstrip("/")), []).append(path)
    found = list[tuple[Parts, Collection[int]]]()
    for folder, listed in by_folder.items():
        for parts in _splits_in(folder, _name(min(listed))):
            # There may be a million, so the usual list of all in their order makes no set.
            pairs = zip(listed, parts.manifest.parts, strict=False)
            if len(listed) == len(parts) and all(_name(p) == part.path for p, part in pairs):
                found.append((parts, range(len(parts))))
                break
            names = set(map(_name, listed))
            if own := {n for n, part in enumerate(parts.manifest.parts) if part.path in names}:
                found.append((parts, own))
                names.difference_update(parts.file_names[number] for number in own)
                if not (listed := [path for path in listed if _name(path) in names]):
                    break
    return found


def _name(path: str) -> str:
    return os.path.basename(path.rstrip("/"))


def _splits_in(folder: str, name: str) -> Iterator[Parts]:
    """The manifest with the stem of this name comes first. One that is damaged says nothing."""
    manifests = []
    with suppress(OSError, Refusal):  # Not everyone who may read files may list their folder.
        manifests = list(map(_name, manifests_in(folder or ".")))
    manifests.sort(key=lambda own: not name.startswith(own.removesuffix(manifest.SUFFIX)))
    for own in manifests:
        try:
            yield Parts(os.path.join(folder, own))
        except Unreachable:
            raise
        except Refusal:
            continue


def warn_of_lost_parts(parts: Parts, listed: Collection[int], warn: Warn) -> None:
    """A pattern passes over a part that is gone. One that is there was left out on purpose, and
    then so were any before the first listed part and after the last."""
    if len(listed) == len(parts):
        return
    present = {child.name for child in locate(parts.folder or ".").children()}
    unlisted = [number for number in range(len(parts)) if number not in listed]
    lost = [number for number in unlisted if parts.file_names[number] not in present]
    if lost != unlisted:
        lost = list(filter(range(min(listed), max(listed)).__contains__, lost))
    if lost:
        warn(
            f"{parts.path} has {count_text(len(lost), 'part')} that cannot be found: "
            f"{list_text([parts.file_names[n] for n in lost], 4)}. Only the others are joined."
        )


def in_their_order(
    splits: Sequence[tuple[Parts, Collection[int]]], paths: Sequence[str]
) -> list[str]:
    """A shell lists all the parts of a split by their names, as test, train and val."""
    names = list(map(_name, paths))
    # Many locales pass over letter case and punctuation.
    as_text = sorted(names), sorted(names, key=lambda name: re.sub(r"[\W_]", "", name.casefold()))
    if len(splits) != 1 or names not in as_text:
        return list(paths)
    by_name, own = dict(zip(names, paths, strict=True)), splits[0][0].manifest.parts
    is_all = len(own) == len(paths) == len(splits[0][1])
    return [by_name[part.path] for part in own] if is_all else list(paths)


def as_they_were_cut(
    splits: Sequence[tuple[Parts, Collection[int]]], joining: Joining, choice: ArrayChoice
) -> tuple[Joining, ArrayChoice]:
    """Return the options under which the parts are joined along the axis that was cut."""
    ways = [_way_of(parts, min(numbers), joining, choice) for parts, numbers in splits]
    for (parts, _), (other, _) in zip(splits, ways, strict=True):
        if (other.axes, other.stack) != (ways[0][0].axes, ways[0][0].stack):
            raise UsageError(
                f"the splits of {splits[0][0].path} and {parts.path} cut different axes. Choose "
                "one with --axis."
            )
    return ways[0]


def _way_of(
    parts: Parts, first: int, joining: Joining, choice: ArrayChoice
) -> tuple[Joining, ArrayChoice]:
    partition, earlier = parts.manifest.partition, parts.manifest.recipe.choice
    if partition.is_by_variable:
        if FORMATS[parts.manifest.parts_format].lone:
            raise UsageError(
                f"only {parts.path} knows which variable each of its parts is. Give the folder "
                f"{parts.folder or '.'} in their place."
            )
        return joining._replace(merges=True), choice
    several = [n for n, cut in enumerate(partition.cuts) if len(cut.spans) > 1] or [0]
    is_grid = several[1:] or (partition.squeeze and partition.cuts[1:])
    is_trimmed = all(
        cut.overlap == (joining.trim,) * 2 and cut.padded_core is None for cut in partition.cuts
    )
    margins = filter(None, () if is_trimmed else map(_margins, partition.cuts))
    if fact := "are a grid" if is_grid else next(margins, None):
        raise _needs_its_manifest(parts, fact)
    if earlier.members:
        return joining, choice._replace(members=earlier.members)
    choice = choice._replace(offsets=choice.offsets or earlier.offsets)
    cut, stored = partition.cuts[several[0]], parts.manifest.stored
    places = {v.name: partition.axes[v.name][several[0]] for v in parts.variables if v.has_values}
    numbers = {place for place in places.values() if place is not None}
    held = describe(parts.path_of(first), choice.raw).arrays
    axis: Axis | None = min(numbers) if len(numbers) == 1 else None
    names = {stored[name].name for name, place in places.items() if place is not None}
    are_named = [bool(cut.name and any(v.dims)) for v in held if v.name in names]
    if partition.squeeze:
        # Only coordinates have the axis elsewhere, and those are scalars now.
        axis = max(numbers)
        axis = f"{cut.name}={axis}" if cut.name and any(v.dims for v in held) else axis
    elif (parts.manifest.convention and held[1:]) or (
        any(are_named) and (all(are_named) or axis is None)
    ):
        axis = cut.name
    if axis is None:
        raise _needs_its_manifest(parts, "have the cut on another axis of each array")
    if choice.is_everything and not parts.manifest.convention and held[1:]:
        copied = {stored[name].name for name, place in places.items() if place is None}
        choice = choice._replace(copies=tuple(v.name for v in held if v.name in copied))
    return joining._replace(axes=[axis], stack=partition.squeeze), choice


def _margins(cut: Cut) -> str | None:
    spans = replace(cut, only=None).spans
    if (list(spans.starts), list(spans.stops)) == (list(cut.edges[:-1]), list(cut.edges[1:])):
        return None
    return "overlap" if cut.overlaps else "have gaps" if cut.skipped else "are padded"


def _needs_its_manifest(parts: Parts, fact: str) -> UsageError:
    return UsageError(
        f"the parts of {parts.path} {fact}, so end to end they are not its source. To undo the "
        f"split, give the folder {parts.folder or '.'} in their place. To join them as they are, "
        "give --axis."
    )
