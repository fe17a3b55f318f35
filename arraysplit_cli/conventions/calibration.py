"""The pixel sizes and positions of a microscope's image, as attributes with the names of OME-XML.

Each speaks of an axis by its name, so it holds in any format and in any order of axes.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.model.contents import Attributes, base_of


class AxisKeys(NamedTuple):
    """These attributes calibrate one axis."""

    step: str
    origin: str
    """The first pixel lies here. With neither a step nor a unit, this counts pixels."""
    unit: str


KEYS = {
    **{
        a.lower(): AxisKeys(f"PhysicalSize{a}", f"Position{a}", f"PhysicalSize{a}Unit")
        for a in "XYZ"
    },
    "t": AxisKeys("TimeIncrement", "DeltaT", "TimeIncrementUnit"),
}
NAMES, COLOURS, RANGES = "band:description", "band:color", "band:range"
"""Each channel may have a name, a colour as RRGGBB, and the two ends of its range of display."""
WHOLE_XML = "OME-XML"
"""This is all that an OME-TIFF says of its images, which holds only while they are whole."""

SPACE, ORDER = ("z", "y", "x"), ("t", "c", "z", "y", "x")
_SYNONYMS = {"time": "t", "s": "c", "channel": "c", "channels": "c", "band": "c", "bands": "c"}
_PREFIXES = {"p": "pico", "n": "nano", "µ": "micro", "m": "milli", "c": "centi", "k": "kilo"}
_POWERS = {"p": 1e-12, "n": 1e-9, "µ": 1e-6, "m": 1e-3, "c": 1e-2, "k": 1e3, "": 1.0}


class Unit(NamedTuple):
    name: str
    """OME-Zarr calls it so."""
    size: float
    is_time: bool = False


UNITS = {
    **{
        prefix + symbol: Unit(_PREFIXES.get(prefix, "") + name, power, symbol == "s")
        for symbol, name in (("m", "meter"), ("s", "second"))
        for prefix, power in _POWERS.items()
    },
    "Å": Unit("angstrom", 1e-10),
    "in": Unit("inch", 0.0254),
    "min": Unit("minute", 60, True),
    "h": Unit("hour", 3600, True),
    "d": Unit("day", 86400, True),
}
"""The keys are the symbols of OME-XML."""
_SYMBOLS = {unit.name: symbol for symbol, unit in UNITS.items()}
_SYMBOLS |= {"um": "µm", "\u03bcm": "µm", "micron": "µm", "us": "µs", "sec": "s", "msec": "ms"}
_TOLERANCE = 0.05
"""A stage or a clock misses its place by up to this part of a step."""


def letter_of(dim: str | None) -> str | None:
    """Return which of t, c, z, y and x a dimension is, if its name tells."""
    name = base_of(dim or "").lower()
    return name if name in ORDER else _SYNONYMS.get(name)


def symbol_of(text: str) -> str:
    """Return the symbol of a unit, or the text itself if it names none that is known."""
    word = text.lower().replace("metre", "meter")
    known = _SYMBOLS.get(word) or _SYMBOLS.get(word.removesuffix("s"))
    return text if text in UNITS else known or text


def rounded(number: float) -> float:
    """Three steps of 0.1 are 0.3, and still are after a file has held them as a fraction."""
    return float(f"{number:.12g}")


def is_colour(text: str) -> bool:
    return bool(re.fullmatch("[0-9A-Fa-f]{6}", text))


def number_in(attributes: Attributes, key: str) -> float | None:
    value = np.ravel(attributes.get(key, ""))
    is_number = value.size == 1 and value.dtype.kind in "iuf" and np.isfinite(value[0])
    return float(value[0]) if is_number else None


def texts_in(attributes: Attributes, key: str, count: int) -> list[str]:
    """Return a text for each of so many channels, which is empty where none is known."""
    value = attributes.get(key)
    is_list = isinstance(value, list | np.ndarray) and np.ndim(value) == 1 and len(value) == count
    return list(map(str, value)) if is_list else [""] * count  # type: ignore[arg-type]


def of_places(keys: AxisKeys, places: Sequence[Any], step: float | None) -> dict[str, float | None]:
    """Return the step and the origin of an axis whose indices lie at these places. A `step` that
    was stated holds if they bear it out, or if they say nothing."""
    if any(place is None for place in places):
        return {keys.step: step, keys.origin: None}
    moved, counts = np.array(places, float) - float(places[0]), np.arange(len(places))
    if not moved.any():
        return {keys.step: step, keys.origin: float(places[0])}
    mean = rounded(moved[-1] / counts[-1])
    for guess in filter(None, (step and np.copysign(step, mean), mean)):
        if (abs(moved - guess * counts) <= _TOLERANCE * abs(guess)).all():
            origin = float(places[0]) if guess > 0 else None
            return {keys.step: float(abs(guess)), keys.origin: origin}
    return {keys.step: None, keys.origin: None}
