"""OME-Zarr: pyramids whose levels are cut each at its own scale, with their labels."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import product
from math import ceil, floor, isclose, log2

import numpy as np

from arraysplit_cli.conventions import ome_metadata as metadata
from arraysplit_cli.conventions.array_choice import ArrayChoice, with_only
from arraysplit_cli.conventions.interface import Change, Convention
from arraysplit_cli.conventions.ome_image import as_plain
from arraysplit_cli.conventions.ome_metadata import NAME, Level
from arraysplit_cli.errors import Refusal, UsageError, list_text
from arraysplit_cli.model.bindings import Binding, Dimension, Schema
from arraysplit_cli.model.contents import (
    Attributes,
    Contents,
    Groups,
    Variable,
    Warn,
    base_of,
    parent_of,
)
from arraysplit_cli.model.documents import reading
from arraysplit_cli.model.layout import Values

_PLACES = {"time": 0, "space": 2}
_WAY_OUT = "To join them all the same, give --attributes first."


def _update(contents: Contents, change: Change) -> Contents:
    if contents.schema.convention != NAME:
        return contents
    contents = _without_regions(contents, change)
    if not (change.held or change.orders):
        return contents
    edited = metadata.editable(contents.groups)
    for level in (own for own in metadata.levels(edited) if own.path in change.orders):
        metadata.transpose(level, change.orders[level.path])
        places = [_PLACES.get(str(level.kind(axis)), 1) for axis in range(len(level.names))]
        if places != sorted(places):
            raise UsageError(
                "OME-Zarr has time first, then channels and then space, so --transpose can only "
                f"reorder space. To take one level out, give --dataset {level.path} and "
                "--format npy."
            )
    dimensions = [change.before.schema.dimensions[name] for name in change.held]
    if change.inputs:
        _join(edited, change, *dimensions)
    for dimension in () if change.inputs else dimensions:
        _move(edited, dimension, change.held[str(dimension.name)])
    for attributes, name in product(edited.values(), change.held if change.squeezes else ()):
        metadata.drop_axis(attributes, name)
    return contents.with_changes(metadata.changes(contents.groups, edited))


def _without_regions(contents: Contents, change: Change) -> Contents:
    """A table of regions is true only of the whole image, so a split keeps it in its sidecar."""
    levels = metadata.levels(change.before.groups) if change.dimensions else ()
    axes = ((level, d.axis(level.path)) for level in levels for d in change.dimensions)
    is_moved = any(axis is not None and level.kind(axis) == "space" for level, axis in axes)
    tables = [g for g, own in contents.groups.items() if _lists_regions(g, own)] if is_moved else []
    if not tables or change.choice.earlier is not None:
        return contents
    holders = tuple(f"{parent_of(table)}/" for table in tables)
    if change.is_uniform:
        raise Refusal(
            f"{tables[0]} gives regions of the whole image, which would no longer be true. "
            f"Leave it out with --exclude {tables[0]}."
        )
    return replace(
        contents,
        variables=tuple(v for v in contents.variables if not v.name.startswith(holders)),
        groups={g: own for g, own in contents.groups.items() if not f"{g}/".startswith(holders)},
    )


def _lists_regions(group: str, attributes: Attributes) -> bool:
    names = str(attributes.get("type")), base_of(group).lower()
    return base_of(parent_of(group)) == "tables" and any("roi_table" in name for name in names)


def _move(edited: metadata.Editable, dimension: Dimension, indices: range | Values) -> None:
    for level in metadata.levels(edited):
        if binding := dimension.bindings.get(level.path):
            level.move(binding.axis, indices, binding.scale or Fraction(1))
    for group, attributes in edited.items():
        first = next(metadata.levels({group: attributes}), None)
        if first and (axis := dimension.axis(first.path)) is not None:
            name, length = str(dimension.name), dimension.length
            metadata.cut_display(attributes, name, first.kind(axis), indices, length)


def _join(edited: metadata.Editable, change: Change, dimension: Dimension) -> None:
    """Make the first input's attributes true of all, or refuse inputs that do not fit."""
    levels = list(metadata.levels(edited))
    is_excused = bool(change.choice.attributes) or change.choice.earlier is not None
    if (apart := _inputs_apart(levels, change.inputs, dimension)) and not is_excused:
        raise Refusal(
            f"by its translation, {list_text(apart, 4)} does not lie where the inputs before it "
            f"end on {dimension.name}. {_WAY_OUT}"
        )
    paths, axis = [path for path, _ in change.inputs], dimension.axis(levels[0].path)
    for group in edited:
        lists = [metadata.channels(each.groups.get(group, {})) for _, each in change.inputs]
        if axis is not None and levels[0].kind(axis) == "channel":
            if any(lists) and not all(lists):
                raise Refusal("only some of the inputs describe their channels, under omero.")
            metadata.channels(edited[group])[:] = [channel for own in lists for channel in own]
        elif lists[0] and not is_excused:
            labels = [[channel.get("label") for channel in own] for own in lists]
            for path, own in zip(paths, labels, strict=True):
                if own and own != labels[0]:
                    raise Refusal(
                        f"{paths[0]} has the channels {labels[0]}, and {path} has {own}. {_WAY_OUT}"
                    )
    for level in levels:
        level.drop_zero_translation()


def _inputs_apart(
    levels: Sequence[Level], inputs: Sequence[tuple[str, Contents]], dimension: Dimension
) -> list[str]:
    """Return the inputs that lie elsewhere than a join puts them, and refuse unlike pyramids."""
    ours, name = {level.path: level for level in levels}, str(dimension.name)
    main, length, apart = ours[levels[0].path], 0, []
    for number, (path, contents) in enumerate(inputs, 1):
        for theirs in metadata.levels(contents.groups):
            level = ours.get(theirs.path, theirs)
            for what in ("names", "units", "scale", "transforms"):
                if getattr(level, what) != getattr(theirs, what):
                    raise Refusal(
                        f"{inputs[0][0]} and {path} differ in the {what} of the axes of "
                        f"{level.path}: {getattr(level, what)} and {getattr(theirs, what)}."
                    )
            if level is main and not _goes_on(main, theirs, dimension.axis(main.path), length):
                apart.append(path)
        length += contents.schema.lengths[name]
        if length % dimension.step and number < len(inputs):
            raise Refusal(
                f"{path} ends at {name} = {length:,}, which is no multiple of "
                f"{dimension.step}, so its smaller levels would not meet the next "
                f"input's. Join the largest level alone, with --dataset {main.path}."
            )
    return apart


def in_zarr(contents: Contents, version: int) -> Contents:
    """Return an image as this version of Zarr holds it. Only version 3 names an array's axes."""
    is_sound = set(metadata.KEYS) <= set(contents.schema.own_keys)
    if version == contents.version or not (
        is_sound and (names := metadata.axis_names(contents.groups))
    ):
        return contents

    def named(variable: Variable) -> Variable:
        dims = variable.per_axis(list[str | None](names[variable.name]), None)
        return replace(variable, dims=tuple(dims) if version == 3 else ())

    variables = tuple(named(v) if v.name in names else v for v in contents.variables)
    contents = contents.with_changes(metadata.in_version(contents.groups, version))
    return replace(contents, variables=variables, nests_chunks=True)


def _coordinate(contents: Contents, dimension: Dimension) -> Values | None:
    if contents.schema.convention != NAME:
        return None
    level = next(own for own in metadata.levels(contents.groups) if own.path in dimension.bindings)
    axis = dimension.bindings[level.path].axis
    labels = [channel.get("label") for channel in metadata.channels(contents.groups[level.group])]
    if level.kind(axis) == "channel":
        is_named = len(labels) == dimension.length and all(labels)
        return np.array(labels, str) if is_named else np.arange(dimension.length)
    return level.positions(axis, dimension.length)


def _bind(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: object, warn: Warn
) -> Contents | None:
    if not any(map(metadata.is_ome, whole.groups.values())):
        return None
    schema = Schema(NAME, marks=metadata.KEYS)
    try:
        with reading("its OME metadata is damaged"):
            metadata.check_groups(whole.groups)
        schema = schema._replace(own_keys=metadata.KEYS)
        is_one = choice.is_tiff or (choice.is_ome and "--stack" in choice.needs)
        if is_one and (image := _largest_level(chosen)):
            return image
        if chosen is not whole:
            chosen = _with_true_lists(whole, chosen, warn)
        if not (levels := list(metadata.levels(chosen.groups))):
            if any(metadata.levels(whole.groups)):
                warn("no level of a pyramid is chosen, so the output is no OME-Zarr.")
            return chosen
        schema = _pyramids(levels, chosen)
    except Refusal as refusal:
        schema = schema._replace(problem=str(refusal))
    return replace(chosen, schema=schema)


def _largest_level(chosen: Contents) -> Contents | None:
    """If the arrays are levels of one pyramid, return the largest as a plain image."""
    names = chosen.arrays_by_name
    levels = [level for level in metadata.levels(chosen.groups) if level.path in names]
    if len(levels) < len(names) or len({id(level.pyramid) for level in levels}) != 1:
        return None
    image = as_plain(with_only(chosen, {levels[0].path}))
    return replace(image, unread=(*image.unread, *(level.path for level in levels[1:])))


def _with_true_lists(whole: Contents, chosen: Contents, warn: Warn) -> Contents:
    """Labels must have the levels of their image, so those that the image loses go too."""
    names, paths = set(chosen.by_name), dict[str, list[str]]()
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


def _pyramids(levels: Sequence[Level], contents: Contents) -> Schema:
    levels, arrays = sorted(levels, key=_is_label), contents.arrays_by_name
    lengths: dict[str, int] = {}
    bindings: dict[str, dict[str, Binding]] = {}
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
            if _is_label(level) and full == 1 and (wanted > 1 or level.kind(axis) == "channel"):
                spare.setdefault(name, {})[level.path] = axis
                continue
            factor = _factor(top, level, axis, full, length)
            if full != wanted:
                unfit[name] = _other_length(top, levels[0], name, contents.groups)
            elif factor is None:
                unfit[name] = (
                    f"the length of {level.path} on {name} does not follow from its scale. Leave "
                    f"that level out with --exclude {level.path}, or choose one with --dataset."
                )
            scale = None if factor == 1 else factor
            bindings.setdefault(name, {})[level.path] = Binding(axis, scale)
    labels = {level.path for level in levels if _is_label(level) and not _is_label(levels[0])}
    dimensions = {
        name: Dimension(name, n, bindings.get(name, {}), spare.get(name, {}), None, unfit.get(name))
        for name, n in lengths.items()
    }
    return Schema(
        NAME,
        levels[0].names,
        dimensions,
        auxiliaries=labels,
        regions=labels,
        known={level.path for level in levels},
        own_keys=metadata.KEYS,
        marks=metadata.KEYS,
        allows={"pad", "--pad", "--squeeze", "--transpose"},
    )


def _factor(top: Level, level: Level, axis: int, full: int, length: int) -> Fraction | None:
    """Return how many elements of the largest level one of this level covers."""
    if level is top:
        return Fraction(1)
    if not level.scale or not top.scale or not top.scale[axis] > 0 < level.scale[axis]:
        return None
    if not 2**-64 < (ratio := level.scale[axis] / top.scale[axis]) < 2**64:
        return None
    simple = Fraction(ratio).limit_denominator(16)
    guesses = [simple] if isclose(simple, ratio, rel_tol=1e-6) else []
    # Some writers take the scale from the shapes, and so make 2.007 of a factor of 2.
    is_of_shapes = length and isclose(ratio, full / length, rel_tol=1e-6)
    if is_of_shapes and ratio > 1 and simple.denominator > 1:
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
    """Whether an input lies where a join puts it, within a hundredth of a pixel. Images that all
    lie alike have no true place."""
    expected, scale = list(first.translation), first.scale or [0.0] * len(first.names)
    if axis is not None:
        expected[axis] += length * scale[axis]
    is_there = all(
        isclose(expected[n], found, abs_tol=abs(scale[n]) / 100) or first.kind(n) == "channel"
        for n, found in enumerate(later.translation)
    )
    return is_there or later.translation == first.translation


OME_ZARR = Convention(_bind, _update, coordinate=_coordinate)
