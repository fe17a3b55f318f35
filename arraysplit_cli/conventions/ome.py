"""OME-Zarr: pyramids whose levels are cut each at its own scale, with their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, floor, isclose, log2

import numpy as np

from arraysplit_cli.conventions import ome_metadata as metadata
from arraysplit_cli.conventions.array_choice import ArrayChoice, with_only
from arraysplit_cli.conventions.ome_metadata import Level
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.model.contents import Contents, Variable, Warn, base_of, parent_of
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.ties import Groups, Held, TiedInput, Ties


@dataclass(frozen=True, eq=False, repr=False)
class OmeAttributes(Ties):
    """What holds for any file that may have OME's attributes."""

    def zarr_attributes(self, groups: Groups, version: int) -> Groups:
        return metadata.in_version(groups, version)

    def axis_names(self, groups: Groups) -> dict[str, tuple[str, ...]]:
        return {level.path: level.names for level in metadata.levels(groups)}


@dataclass(frozen=True, eq=False, repr=False)
class Pyramids(OmeAttributes):
    def part_attributes(self, groups: Groups, held: Held, dropped: Sequence[str] = ()) -> Groups:
        edited = metadata.editable(groups)
        for level in metadata.levels(edited):
            for name, indices in held.items():
                if (axis := self.axes.get(name, {}).get(level.path)) is not None:
                    level.move(axis, indices, self.factors[name].get(level.path, Fraction(1)))
        for group, attributes in edited.items():
            first = next(metadata.levels({group: attributes}), None)
            for name, indices in held.items():
                if first and (axis := self.axes.get(name, {}).get(first.path)) is not None:
                    kind = first.kind(axis)
                    metadata.cut_display(attributes, name, kind, indices, self.lengths[name])
            for name in dropped:
                metadata.drop_axis(attributes, name)
        return metadata.changes(groups, edited)

    def joined_attributes(self, inputs: Sequence[TiedInput], dimension: str, warn: Warn) -> Groups:
        first, edited = inputs[0], metadata.editable(inputs[0].groups)
        ours = {level.path: level for level in metadata.levels(edited)}
        main, length, apart = next(iter(ours.values())), 0, []
        axis = self.axes[dimension].get(main.path)
        for each in inputs:
            for theirs in metadata.levels(each.groups):
                level = ours.get(theirs.path, theirs)
                for what in ("names", "units", "scale"):
                    if getattr(level, what) != getattr(theirs, what):
                        raise Refusal(
                            f"{first.path} and {each.path} differ in the {what} of the axes of "
                            f"{level.path}: {getattr(level, what)} and {getattr(theirs, what)}."
                        )
                if level is main and not _goes_on(main, theirs, axis, length):
                    apart.append(each.path)
            length += each.ties.lengths[dimension]
            if length % self.step(dimension) and each is not inputs[-1]:
                raise Refusal(
                    f"{each.path} ends at {dimension} = {length:,}, which is no multiple of "
                    f"{self.step(dimension)}, so its smaller levels would not meet the next "
                    f"input's. Join the largest level alone, with --dataset {main.path}."
                )
        if apart:
            warn(f"{list_text(apart, 4)} will lie elsewhere than its translation says.")
        is_channel = axis is not None and main.kind(axis) == "channel"
        for group in edited:
            lists = [metadata.channels(each.groups.get(group, {})) for each in inputs]
            labels = [[channel.get("label") for channel in own] for own in lists]
            if is_channel and any(lists) and not all(lists):
                raise Refusal("only some of the inputs describe their channels, under omero.")
            if is_channel:
                metadata.channels(edited[group])[:] = [channel for own in lists for channel in own]
            elif odd := [
                each.path for each, own in zip(inputs, labels, strict=True) if own != labels[0]
            ]:
                warn(f"{odd[0]} has other channels than {first.path}, whose names are kept.")
        for level in ours.values():
            level.drop_zero_translation()
        return metadata.changes(first.groups, edited)

    def coordinates(self, groups: Groups, dimension: str) -> Values | None:
        level = next(each for each in metadata.levels(groups) if each.path in self.axes[dimension])
        axis = self.axes[dimension][level.path]
        labels = [channel.get("label") for channel in metadata.channels(groups[level.group])]
        if level.kind(axis) == "channel":
            is_named = len(labels) == self.lengths[dimension] and all(labels)
            return np.array(labels, str) if is_named else np.arange(self.lengths[dimension])
        return level.positions(axis, self.lengths[dimension])


def recognise(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: object, warn: Warn
) -> Contents | None:
    if not any(map(metadata.is_ome, whole.groups.values())):
        return None
    ties: Ties = OmeAttributes("OME-Zarr", own_keys=metadata.KEYS, marks=metadata.KEYS)
    try:
        if chosen is not whole:
            chosen = _with_true_lists(whole, chosen, warn)
        if not (levels := list(metadata.levels(chosen.groups))):
            if any(metadata.levels(whole.groups)):
                warn("no level of a pyramid is chosen, so the output is no OME-Zarr.")
            return chosen
        ties = _pyramids(levels, {v.name: v for v in chosen.arrays}, chosen.groups)
    except Refusal as refusal:
        ties = replace(ties, problem=str(refusal))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        ties = Ties(
            "OME-Zarr", marks=metadata.KEYS, problem=f"its OME metadata is damaged: {reason}."
        )
    return replace(chosen, ties=ties)


def _with_true_lists(whole: Contents, chosen: Contents, warn: Warn) -> Contents:
    """Labels must have the levels of their image, so those that the image loses go too."""
    names, paths = {variable.name for variable in chosen.variables}, dict[str, list[str]]()
    for level in metadata.levels(whole.groups):
        paths.setdefault(level.group, []).append(level.path)
    spare, lacking = [], []
    for group, own in paths.items():
        image = paths.get(parent_of(parent_of(group)), ())
        if _holds_labels(group) and len(own) == len(image) and names & {*own} and names & {*image}:
            pairs = list(zip(own, image, strict=True))
            spare += [label for label, level in pairs if label in names and level not in names]
            lacking += [label for label, level in pairs if label not in names and level in names]
    if spare:
        warn(f"{list_text(spare, 4)} is left out too, as the image lacks that level.")
        chosen = with_only(whole, names := names.difference(spare))
    if lacking:
        warn(f"without {list_text(lacking, 4)}, the labels lack a level that readers expect.")
    chosen = chosen.with_changes(metadata.pruned(chosen.groups, names))
    first = next(metadata.levels(chosen.groups), None)
    if first and "" in paths and not metadata.is_ome(chosen.groups[""]):
        warn(f"the image itself is left out, so readers must open {first.group} in the output.")
    return chosen


def _pyramids(levels: Sequence[Level], arrays: dict[str, Variable], groups: Groups) -> Pyramids:
    levels = sorted(levels, key=_is_label)
    lengths: dict[str, int] = {}
    axes: dict[str, dict[str, int]] = {}
    factors: dict[str, dict[str, Fraction]] = {}
    spare: dict[str, dict[str, int]] = {}
    unfit: dict[str, str] = {}
    largest: dict[int, Level] = {}
    for level in levels:
        if level.path not in arrays or len(arrays[level.path].shape) != len(level.names):
            raise Refusal(f"its OME metadata lists {level.path}, and it has no such array.")
        top = largest.setdefault(id(level.pyramid), level)
        for axis, name in enumerate(level.names):
            length, full = arrays[level.path].shape[axis], arrays[top.path].shape[axis]
            wanted = lengths.setdefault(name, full)
            factors.setdefault(name, {})
            if _is_label(level) and full == 1 and (wanted > 1 or level.kind(axis) == "channel"):
                spare.setdefault(name, {})[level.path] = axis
                continue
            axes.setdefault(name, {})[level.path] = axis
            factor = _factor(top, level, axis, full, length)
            if full != wanted:
                unfit[name] = _other_length(top, levels[0], name, groups)
            elif factor is None:
                unfit[name] = (
                    f"the length of {level.path} on {name} does not follow from its scale. Leave "
                    f"that level out with --exclude {level.path}, or choose one with --dataset."
                )
            elif factor != 1:
                factors[name][level.path] = factor
    labels = {level.path for level in levels if _is_label(level) and not _is_label(levels[0])}
    return Pyramids(
        "OME-Zarr",
        levels[0].names,
        lengths,
        {name: axes.get(name, {}) for name in lengths},
        factors,
        spare_axes=spare,
        auxiliaries=labels,
        regions=labels,
        known={level.path for level in levels},
        own_keys=metadata.KEYS,
        marks=metadata.KEYS,
        allows={"pad", "--pad", "--squeeze"},
        unfit=unfit,
    )


def _factor(top: Level, level: Level, axis: int, full: int, length: int) -> Fraction | None:
    """Return how many elements of the largest level one of this level covers."""
    if level is top:
        return Fraction(1)
    if not level.scale or not top.scale or not top.scale[axis] > 0 < level.scale[axis]:
        return None
    ratio = level.scale[axis] / top.scale[axis]
    simple = Fraction(ratio).limit_denominator(16)
    # Some writers take the scale from the shapes, and so make 2.007 of a factor of 2.
    guesses = [simple] if isclose(simple, ratio, rel_tol=1e-6) else []
    if (
        length
        and ratio > 1
        and isclose(ratio, full / length, rel_tol=1e-6)
        and simple.denominator > 1
    ):
        guesses[:0] = Fraction(2 ** round(log2(ratio))), Fraction(round(ratio))
    return next((f for f in guesses if floor(full / f) <= length <= max(ceil(full / f), 1)), None)


def _is_label(level: Level) -> bool:
    return _holds_labels(level.group)


def _holds_labels(group: str) -> bool:
    return base_of(parent_of(group)) == "labels"


def _other_length(image: Level, first: Level, name: str, groups: Groups) -> str:
    fact = f"{image.path} and {first.path} differ in their length on {name}"
    if _is_label(image):
        return f"{fact}. Leave the labels out with --exclude {image.group}."
    if any(metadata.fields(attributes).get("plate") for attributes in groups.values()):
        return f"{fact}. Deal out the wells with --members '*/*'."
    return f"{fact}. Choose one image with --dataset {first.group or first.path}."


def _goes_on(first: Level, later: Level, axis: int | None, length: int) -> bool:
    """Whether an input lies where a join puts it. Images that all lie alike have no true place."""
    expected = list(first.translation)
    if axis is not None and first.scale:
        expected[axis] += length * first.scale[axis]
    pairs = enumerate(zip(expected, later.translation, strict=True))
    is_there = all(isclose(a, b, abs_tol=1e-9) or first.kind(n) == "channel" for n, (a, b) in pairs)
    return is_there or later.translation == first.translation
