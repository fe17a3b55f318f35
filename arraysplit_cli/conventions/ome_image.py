"""Between an array with the attributes of `calibration` and an OME-Zarr image of one level."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arraysplit_cli.conventions import ome_metadata as metadata
from arraysplit_cli.conventions.calibration import (
    COLOURS,
    KEYS,
    NAMES,
    ORDER,
    RANGES,
    SPACE,
    UNITS,
    is_colour,
    letter_of,
    number_in,
    symbol_of,
    texts_in,
)
from arraysplit_cli.conventions.georeference import BAND
from arraysplit_cli.errors import Refusal, UsageError, list_text
from arraysplit_cli.model.bindings import Schema
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Attributes, Contents, Variable, base_of
from arraysplit_cli.model.elements import dtype_text

_LEVEL = "0"
_PRIMARIES = {"red": "FF0000", "green": "00FF00", "blue": "0000FF"}
_CALIBRATION = {key for keys in KEYS.values() for key in keys}
_OF_OTHER_ARRAYS = ("coordinates", "grid_mapping", "ancillary_variables")
_OF_CHANNELS = (NAMES, COLOURS, RANGES, f"{BAND}colorinterp")
_ENDS = re.compile(" ".join([r"-?\d+(\.\d*)?(e[-+]?\d\d?)?"] * 2))


def lack_of_axes(dims: Sequence[str | None], rank: int) -> str | None:
    """Say why these are not the axes of an image of OME, and what would make them so."""
    letters = list(map(letter_of, dims))
    if None not in letters and {"y", "x"} <= set(letters) and len(set(letters)) == rank:
        return None
    named = f"its axes are {','.join(dim or '?' for dim in dims)}" if any(dims) else "it has none"
    example = {2: "y,x", 3: "z,y,x", 4: "c,z,y,x", 5: "t,c,z,y,x"}.get(rank)
    free = [letter for letter in "ztc" if letter not in letters]
    if {"y", "x"} <= set(letters) and 0 < letters.count(None) <= len(free):
        example = ",".join(letter or free.pop(0) for letter in letters)
    way_out = f"Name them, as with --dims {example}, or leave" if example else "Leave"
    fact = f"needs names for an image's axes, which are y, x and any of t, c and z, but {named}"
    return f"{fact}. {way_out} .ome out of the name."


def as_level(wanted: Contents) -> Contents:
    """Return the contents with their one array where an image has its largest level."""
    if wanted.arrays[1:]:
        names = list_text([variable.name for variable in wanted.arrays])
        raise UsageError(f"OME-Zarr is made of one image, not of {names}. Choose with --dataset.")
    (image,) = wanted.arrays
    if problem := lack_of_axes(image.dims, len(image.shape)):
        raise UsageError(f"OME-Zarr {problem}")
    if image.dtype.kind not in "biufc":
        raise Refusal(f"an image holds numbers, and {image.label} {dtype_text(image.dtype)}.")
    # Zarr 2 names the axes only in the group, and OME wants its chunks in folders.
    dims, native = ((), {}) if wanted.version == 2 else (image.dims, image.native)
    attributes = {k: v for k, v in image.attributes.items() if k not in _OF_OTHER_ARRAYS}
    level = replace(image, name=_LEVEL, dims=dims, native=native, attributes=attributes)
    root = {k: v for k, v in wanted.groups.get("", {}).items() if k not in metadata.KEYS}
    unused = [k for k in attributes if k.startswith(BAND) and k not in _OF_CHANNELS]
    lost = [f"attributes ({list_text(unused)})"] if unused else []
    return replace(
        wanted,
        variables=(level,),
        groups={"": root},
        native={"consolidated": False} if wanted.format == "zarr" else wanted.native,
        nests_chunks=True,
        left_out=(*wanted.left_out, *lost),
    )


def with_multiscales(
    dims: Sequence[str | None], shape_of: Callable[[int], Shape], contents: Contents, file: int
) -> Contents:
    """Return one output with its calibration in OME's terms."""
    (level,) = contents.variables
    attributes, letters = level.attributes, list(map(letter_of, dims))
    axes, scale, translation = [], [], []
    for dim, letter in zip(dims, letters, strict=True):
        unit, step, origin = _calibration(attributes, str(letter))
        axes.append({"name": base_of(dim or ""), "type": metadata.type_of_axis(letter)})
        axes[-1] |= {"unit": unit} if unit else {}
        scale.append(step)
        translation.append(origin)
    transforms: list[Any] = [{"type": "scale", "scale": scale}]
    transforms += [{"type": "translation", "translation": translation}] * any(translation)
    datasets = [{"path": _LEVEL, "coordinateTransformations": transforms}]
    root: dict[str, Any] = {"multiscales": [{"version": "0.4", "axes": axes, "datasets": datasets}]}
    if listed := _channels(level, shape_of(file)[letters.index("c")] if "c" in letters else 1):
        root["omero"] = {"version": "0.4", "channels": listed}
    contents = contents.with_attributes("", root)
    contents = contents.with_changes(metadata.in_version(contents.groups, contents.version or 3))
    moved = (key for key in attributes if key in _CALIBRATION or key.startswith(BAND))
    return replace(contents, variables=(level.with_attributes(dict.fromkeys(moved)),))


def _calibration(attributes: Attributes, letter: str) -> tuple[str | None, float, float]:
    """Return an axis's unit, scale and translation. One whose step is unknown counts pixels."""
    if not (keys := KEYS.get(letter)):
        return None, 1.0, 0.0
    step, origin = number_in(attributes, keys.step), number_in(attributes, keys.origin) or 0.0
    symbol = str(attributes.get(keys.unit, ""))
    if step is None:
        return None, 1.0, 0.0 if symbol else origin
    unit = UNITS.get(symbol_of(symbol))
    return unit.name if unit and unit.is_time == (letter == "t") else None, step, origin


def _channels(level: Variable, count: int) -> list[dict[str, Any]]:
    """Each must have a colour and a range. White and the dtype's range change no picture."""
    names, colours, ranges, kinds = (texts_in(level.attributes, k, count) for k in _OF_CHANNELS)
    if not any((*names, *colours, *ranges, *kinds)):
        return []
    limits = np.iinfo(level.dtype) if level.dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (0, 1)
    found = []
    for name, colour, ends, kind in zip(names, colours, ranges, kinds, strict=True):
        start, end = map(float, ends.split()) if _ENDS.fullmatch(ends) else (low, high)
        window = {"min": min(low, start), "max": max(high, end), "start": start, "end": end}
        colour = colour if is_colour(colour) else _PRIMARIES.get(kind, "FFFFFF")
        label = {"label": name or kind} if name or kind else {}
        found.append(label | {"color": colour, "window": window})
    return found


def as_plain(contents: Contents) -> Contents:
    """Return the levels of images as arrays that have their axes and calibration themselves."""
    levels = {level.path: level for level in metadata.levels(contents.groups)}

    def plain(variable: Variable) -> Variable:
        level = levels.get(variable.name)
        if level is None or len(level.names) != len(variable.shape):
            return variable
        found: dict[str, Any] = {}
        for axis, (name, unit) in enumerate(zip(level.names, level.units, strict=True)):
            step = (level.scale[axis] if level.scale else 1) * level.transforms[0][axis]
            origin = float(level.positions(axis, 1)[0])
            if (keys := KEYS.get(str(letter_of(name)))) and (unit or step != 1 or origin):
                found |= {keys.step: float(step) if unit or step != 1 else None}
                found |= {keys.origin: origin, keys.unit: unit and symbol_of(unit)}
        listed = metadata.channels(contents.groups[level.group])
        windows = (channel.get("window") or {} for channel in listed)
        for key, texts in (
            (NAMES, [str(channel.get("label") or "") for channel in listed]),
            (COLOURS, [str(channel.get("color") or "") for channel in listed]),
            (RANGES, [f"{own.get('start', '')} {own.get('end', '')}".strip() for own in windows]),
        ):
            found |= {key: texts} if any(texts) else {}
        return replace(variable.with_attributes(found), dims=level.names)

    changes = {g: dict.fromkeys(own.keys() & metadata.KEYS) for g, own in contents.groups.items()}
    variables = tuple(map(plain, contents.variables))
    return replace(contents, variables=variables, schema=Schema()).with_changes(changes)


def in_order(dims: Sequence[str | None], format: str, is_chosen: bool) -> tuple[int, ...]:
    """Return the order of axes for OME in a format. Axes that it does not know come first, as a
    split may yet drop them. An order that `is_chosen` changes only as far as it must."""
    letters = list(map(letter_of, dims))
    if format == "tiff":  # Its pages may lie in any order, and a pixel may have several samples.
        has_samples = letters[-1:] == ["c"]
        ranks = [{"y": 1, "x": 2}.get(str(letter), 0) for letter in letters]
        ranks[-1:] = [3] if has_samples else ranks[-1:]
    else:  # Its axes of space may lie in any order, but viewers expect the usual one.
        letters = ["z" if is_chosen and letter in SPACE else letter for letter in letters]
        ranks = [ORDER.index(letter) if letter else -1 for letter in letters]
    return tuple(sorted(range(len(dims)), key=ranks.__getitem__))
