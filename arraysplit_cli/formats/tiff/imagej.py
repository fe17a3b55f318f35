"""What ImageJ says of a stack, in its description and in a tag of its own."""

import re
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np
import tifffile

from arraysplit_cli.conventions import calibration
from arraysplit_cli.conventions.calibration import COLOURS, KEYS, NAMES, RANGES, rounded
from arraysplit_cli.conventions.georeference import BAND
from arraysplit_cli.formats.tiff.directories import LONG, Tag, Tags
from arraysplit_cli.model.box import Shape

PREFIX = "imagej:"
VERSION = f"{PREFIX}ImageJ"
CODES = (50838, 50839)
_LUTS, _LUT_BYTES = f"{BAND}lut", 3 * 256
_UNIT = "TIFFTAG_RESOLUTIONUNIT"
_OF_SHAPE = {"images", "channels", "slices", "frames", "hyperstack", "order", "SCIFIO"}
_OF_SHAPE |= {"shape", "axes", "rgb", "colormapped", "colormaped"}
_STEPS = {"z": "spacing", "t": "finterval"}
_UNITS = {"x": "unit", "y": "yunit", "z": "zunit", "t": "tunit"}
_WORDS = {"µm": "micron", "µs": "us", "s": "sec", "in": "inch", "Å": "\\u00C5"}
_TEXTS, _BYTES = ("Info", "Labels", "Properties"), ("ROI", "Overlays", "Plot")
_MOST = 2**32 - 1


def _resolution(letter: str) -> str:
    return f"TIFFTAG_{letter.upper()}RESOLUTION"


def attributes(
    stated: Mapping[str, Any], tags: Mapping[str, Any], sizes: Mapping[str, int]
) -> dict[str, Any]:
    """Return changes to the attributes that the `tags` gave. None drops one."""
    rest = {key: value for key, value in stated.items() if key not in _OF_SHAPE}
    found = _calibration(rest, tags, sizes) | _channels(rest, sizes.get("C", 1))
    for key, value in rest.items():
        if key in _BYTES:
            found[PREFIX + key.lower()] = [own.hex() for own in _listed(value)]
        elif key in _TEXTS:
            found[PREFIX + key.lower()] = _listed(value) if key == "Labels" else value
        elif isinstance(value, str | int | float):
            found[PREFIX + key] = str(value).lower() if isinstance(value, bool) else str(value)
    return {VERSION: "1.11a"} | found


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _calibration(
    rest: dict[str, Any], tags: Mapping[str, Any], sizes: Mapping[str, int]
) -> dict[str, Any]:
    """ImageJ leaves out a spacing of 1, and counts an origin in pixels from the first one."""
    found: dict[str, Any] = {}
    has_unit, tagged = "unit" in rest, tags.get(_UNIT, 1)
    usual = str(rest.get("unit", "cm" if tagged == 3 else "pixel"))
    for letter, keys in KEYS.items():
        text = str(rest.pop(_UNITS[letter], "sec" if letter == "t" else usual))
        text = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), text)
        unit = None if text.strip() in ("", "pixel", "pixels") else calibration.symbol_of(text)
        step = None
        if letter in _STEPS:
            is_deep = letter == "z" and "Z" in sizes and has_unit and unit
            step = rest.pop(_STEPS[letter], 1 if is_deep else None)
        elif has_unit or tagged != 2:  # Pixels per inch are meant for a printer.
            pixels, units = tags.get(_resolution(letter), (0, 0))
            step = rounded(units / pixels) if pixels and (unit or units != pixels) else None
            found |= dict.fromkeys((_resolution(letter), _UNIT))
        if isinstance(step, int | float) and 0 < abs(step) < np.inf:
            found |= {keys.step: float(abs(step)), keys.unit: unit}
        if isinstance(origin := rest.pop(f"{letter}origin", None), int | float):
            found[keys.origin] = rounded(0 - origin * found.get(keys.step, 1))
    return found


def _channels(rest: dict[str, Any], count: int) -> dict[str, Any]:
    found: dict[str, Any] = {}
    labels, luts = _listed(rest.get("Labels", [])), _listed(rest.pop("LUTs", []))
    if labels[1:] and labels == labels[:count] * (len(labels) // count):
        found[NAMES] = rest.pop("Labels")[:count]
    if len(luts) == count and all(lut.size == _LUT_BYTES for lut in luts):
        found[_LUTS] = [lut.tobytes().hex() for lut in luts]
        found[COLOURS] = [lut[:, -1].tobytes().hex().upper() for lut in luts]
    if len(ends := np.ravel(rest.pop("Ranges", ()))) == 2 * count:
        found[RANGES] = [f"{low} {high}" for low, high in ends.reshape(-1, 2).tolist()]
    return found


def description(
    shape: Shape, axes: str, attributes: dict[str, Any], order: str
) -> tuple[str, Tags]:
    """Return it with ImageJ's own tags. What they hold is taken out of the `attributes`."""
    sizes = dict(zip(axes, shape, strict=True))
    stated = _new_calibration(attributes, sizes)
    binary = _new_channels(attributes, sizes.get("C", 1))
    pages = prod(n for axis, n in sizes.items() if axis not in "YXS")
    for key in [key for key in attributes if key.startswith(PREFIX)]:
        name, value = key.removeprefix(PREFIX), attributes.pop(key)
        if name in map(str.lower, _BYTES):
            with suppress(TypeError, ValueError):
                binary[name] = list(map(bytes.fromhex, value))
        elif name in map(str.lower, _TEXTS):
            binary[name] = value if isinstance(value, str | dict) else list(map(str, value))
        elif name not in _OF_SHAPE:
            stated[name] = value == "true" if name == "loop" else str(value).replace("\n", " ")
    if "labels" in binary and len(binary["labels"]) < pages:
        binary["labels"] = binary["labels"] * (pages // max(len(binary["labels"]), 1))
    tags = {
        code: Tag(type, np.frombuffer(data, f"{order}u4" if type == LONG else "u1"))
        for code, type, _, data, _ in tifffile.imagej_metadata_tag(binary, order)
    }
    return tifffile.imagej_description(shape, axes, rgb=sizes.get("S") == 3, **stated), tags


def _new_calibration(attributes: dict[str, Any], sizes: Mapping[str, int]) -> dict[str, Any]:
    stated: dict[str, Any] = {}
    for letter, keys in KEYS.items():
        step, origin = (calibration.number_in(attributes, key) for key in keys[:2])
        unit = calibration.symbol_of(str(attributes.get(keys.unit, ""))) if step else ""
        if origin is not None and letter != "t" and (step or keys.unit not in attributes):
            stated[f"{letter}origin"] = 0 - origin / (step or 1)
            del attributes[keys.origin]
        word, usual = _WORDS.get(unit, unit) or "pixel", stated.get("unit", "pixel")
        if word != ("sec" if letter == "t" else usual) and (
            step or (letter in "yz" and letter.upper() in sizes)
        ):
            stated[_UNITS[letter]] = word
        if not step:
            continue
        if letter in _STEPS:
            stated[_STEPS[letter]] = step
        else:
            size = Fraction(step).limit_denominator(max(int(_MOST / max(step, 1)), 1))
            attributes |= {_resolution(letter): [size.denominator, size.numerator], _UNIT: 1}
        del attributes[keys.step]
        attributes.pop(keys.unit, None)
    return stated


def _new_channels(attributes: dict[str, Any], count: int) -> dict[str, Any]:
    """ImageJ reads these only of a stack that has several channels."""
    found: dict[str, Any] = {}
    names, luts, ends = (calibration.texts_in(attributes, k, count) for k in (NAMES, _LUTS, RANGES))
    if any(names):
        found["labels"] = names
    with suppress(ValueError):
        if count > 1 and all(len(lut) == 2 * _LUT_BYTES for lut in luts):
            found["luts"] = [np.frombuffer(bytes.fromhex(lut), "u1") for lut in luts]
            del attributes[_LUTS]
        if count > 1 and len(numbers := " ".join(ends).split()) == 2 * count:
            found["ranges"] = list(map(float, numbers))
            del attributes[RANGES]
    return found
