"""The XML of an OME-TIFF: what it says of each image, and making it true of an output."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from math import isfinite, prod
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import tifffile

from arraysplit_cli.conventions import calibration
from arraysplit_cli.conventions.calibration import COLOURS, KEYS, NAMES, UNITS, WHOLE_XML, rounded
from arraysplit_cli.conventions.georeference import BAND
from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.tiff.directories import Code, Directory
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.layout import DType

DTYPES = ("b1", "i1", "i2", "i4", "u1", "u2", "u4", "f4", "f8", "c8", "c16")
_NAME = "OME:Name"
_OF_CHANNELS = {"Name": NAMES} | {
    name: BAND + name
    for name in (
        *("AcquisitionMode", "ContrastMethod", "Fluor", "IlluminationType", "NDFilter"),
        *(
            quantity + unit
            for quantity in ("EmissionWavelength", "ExcitationWavelength", "PinholeSize")
            for unit in ("", "Unit")
        ),
    )
}
_NO_UNITS = ("pixel", "reference frame")
_TIFF_DATA = re.compile(r"(?:<(\w+:|)TiffData\b[^>]*?(?:/>|>.*?</\1TiffData>)\s*)+", re.DOTALL)
_PIXELS = re.compile(r"<(?:\w+:)?Pixels\s[^>]*>")
_OWN_UUID = re.compile(r"(<(?:\w+:)?OME\b[^>]*?)\sUUID=\S[^\"']*.")


class Document:
    """The XML of one file, without the planes that other files hold."""

    def __init__(self, text: str, path: str) -> None:
        self.text, self.root = text, ElementTree.fromstring(text)
        self.is_share = False
        """Whether other files hold more of its images."""
        uuids = {own.text for own in self.root.iterfind(".//{*}TiffData/{*}UUID")}
        self.has_uuids, self.has_other_files = bool(uuids), len(uuids) > 1
        for image in self.root.findall("{*}Image") if uuids else ():
            self._keep_own_planes(image, path)
        self._by_page = {
            int(data.get("IFD", 0)): image
            for image in self.root.iterfind("{*}Image")
            for data in image.iterfind("{*}Pixels/{*}TiffData")
        }

    def for_tifffile(self) -> dict[str, Any]:
        """tifffile would look for the other files, and go by Micro-Manager's own index first."""
        xml = ElementTree.tostring(self.root, "unicode") if self.has_uuids else None
        return {"omexml": xml, "is_mmstack": False} if self._by_page else {}

    def most_planes(self, page: Directory) -> int:
        """Return how many such pages the largest image would take. tifffile lists them all."""
        area = prod(page.numbers(Code.WIDTH)[:1] + page.numbers(Code.LENGTH)[:1]) or 1
        counts = [0]
        for pixels in set(map(_pixels, self._by_page.values())):
            x, y, *others = (_number(pixels, f"Size{axis}") or 1 for axis in "XYZCT")
            counts.append(int(max(x * y / area, 1) * prod(others)))
            for data in pixels.iterfind("{*}TiffData"):
                counts += (int(_number(data, key) or 0) for key in ("PlaneCount", "NumPlanes"))
        return max(counts)

    @property
    def lies_elsewhere(self) -> bool:
        return self.root.find("{*}BinaryOnly") is not None

    def _is_own(self, uuid: Element | None, path: str) -> bool:
        if uuid is None or not self.has_other_files:
            return True
        if own := self.root.get("UUID"):
            return uuid.text == own
        return uuid.get("FileName", "").lower() == path.rpartition("/")[2].lower()

    def _keep_own_planes(self, image: Element, path: str) -> None:
        pixels = _pixels(image)
        every = pixels.findall("{*}TiffData")
        own = [data for data in every if self._is_own(data.find("{*}UUID"), path)]
        pixels[:] = [*(child for child in pixels if not child.tag.endswith("TiffData")), *own]
        for data in own:
            data[:] = []
        if not own or len(own) == len(every):
            return
        self.is_share, order = True, pixels.attrib["DimensionOrder"][2:]
        samples = _samples(pixels)
        sizes = [int(pixels.attrib[f"Size{a}"]) // (samples if a == "C" else 1) for a in order]
        numbers: list[int] = []
        for data in own:
            first = np.ravel_multi_index(
                [int(data.get(f"First{a}", 0)) for a in order], sizes, order="F"
            )
            count = int(data.get("PlaneCount") or data.get("NumPlanes") or 1)
            numbers += range(first, first + min(count, 2**24))
        held = dict(zip(order, map(np.unique, np.unravel_index(numbers, sizes, "F")), strict=True))
        if np.prod([len(each) for each in held.values()]) != len(numbers) or any(
            len(set(np.diff(each))) > 1 for each in held.values()
        ):
            raise Refusal(
                f"{path} holds scattered planes of an image whose others lie in other files. "
                "Make one file of them first, as with bfconvert."
            )
        _renumber(pixels, {axis: each.tolist() for axis, each in held.items()})

    def attributes(self, page: int, is_first: bool) -> dict[str, Any]:
        """Return what is said of the image that begins on this page."""
        if (image := self._by_page.get(page)) is None:
            return {}
        pixels = _pixels(image)
        found = _calibration(pixels) | (_channels(pixels) if _samples(pixels) == 1 else {})
        found[_NAME] = None if re.fullmatch(r"Image:?\d*", name := image.get("Name", "")) else name
        if is_first and not self.has_other_files:
            found[WHOLE_XML] = _TIFF_DATA.sub(r"<\1TiffData/>", _OWN_UUID.sub(r"\1", self.text, 1))
        return {key: value for key, value in found.items() if value not in (None, "")}


def _pixels(image: Element) -> Element:
    return next(image.iterfind("{*}Pixels"), Element("Pixels"))


def _samples(pixels: Element) -> int:
    channels = pixels.iterfind("{*}Channel")
    return next((int(channel.get("SamplesPerPixel", 1)) for channel in channels), 1)


def _renumber(pixels: Element, held: dict[str, list[int]]) -> None:
    """Make an image of only these indices of its axes."""
    places = {axis: {index: n for n, index in enumerate(own)} for axis, own in held.items()}
    channels = pixels.findall("{*}Channel")
    gone = {channel for index, channel in enumerate(channels) if index not in places["C"]}
    for axis, own in held.items():
        pixels.set(f"Size{axis}", str(len(own) * (_samples(pixels) if axis == "C" else 1)))
        if axis != "C" and own[1:] and (step := _number(pixels, key := KEYS[axis.lower()].step)):
            pixels.set(key, str(step * (own[1] - own[0])))
        for tag, name in (("{*}TiffData", f"First{axis}"), ("{*}Plane", f"The{axis}")):
            for child in pixels.iterfind(tag):
                place = places[axis].get(int(child.get(name, 0)))
                child.set(name, str(place))
                gone |= {child} if place is None else set()
    pixels[:] = [child for child in pixels if child not in gone]


def _number(element: Element, name: str) -> float | None:
    with suppress(ValueError):
        return number if isfinite(number := float(element.get(name, ""))) else None
    return None


def _calibration(pixels: Element) -> dict[str, Any]:
    """A position holds only if all planes bear it out, in a known unit."""
    found: dict[str, Any] = {}
    planes = pixels.findall("{*}Plane")
    for letter, keys in KEYS.items():
        step, usual = _number(pixels, keys.step), "s" if letter == "t" else "µm"
        step = step if step and step > 0 else None
        # The planes of one frame are taken one after the other, so the first tells its time.
        own = [p for p in planes if letter != "t" or p.get("TheZ") == p.get("TheC") == "0"]
        units = [p.get(f"{keys.origin}Unit", "s" if letter == "t" else "") for p in own]
        unit = pixels.get(keys.unit, usual) if step else next(iter(units), "")
        unit, count = calibration.symbol_of(unit), int(pixels.get(f"Size{letter.upper()}", 1))
        places: dict[int, set[float | None]] = {}
        for plane, theirs in zip(own, map(calibration.symbol_of, units), strict=True):
            place, is_known = _number(plane, keys.origin), {unit, theirs} <= UNITS.keys()
            if place is not None and is_known and unit != theirs:
                place = rounded(place * UNITS[theirs].size / UNITS[unit].size)
            index = int(plane.get(f"The{letter.upper()}", 0)) if letter in "zt" else 0
            places.setdefault(index, set()).add(place if is_known else None)
        origin = None
        if len(places) == (count if letter in "zt" else 1) == sum(map(len, places.values())):
            told = calibration.of_places(keys, [places[n].pop() for n in sorted(places)], step)
            step = step or told[keys.step]
            origin = told[keys.origin] if told[keys.step] == step else None
        if step or origin is not None:
            found |= {keys.step: step, keys.origin: origin}
            found[keys.unit] = None if unit in _NO_UNITS else unit
    return found


def _channels(pixels: Element) -> dict[str, Any]:
    channels = pixels.findall("{*}Channel")
    found = {key: [own.get(name, "") for own in channels] for name, key in _OF_CHANNELS.items()}
    colours = (_number(channel, "Color") for channel in channels)
    found[COLOURS] = ["" if rgba is None else f"{int(rgba) % 2**32 >> 8:06X}" for rgba in colours]
    is_whole = str(len(channels)) == pixels.get("SizeC")
    return {key: texts for key, texts in found.items() if is_whole and any(texts)}


class OmeImage(NamedTuple):
    """An image of an output, in the terms of tifffile's writer of the XML."""

    dtype: DType
    shape: Shape
    axes: str
    stored: tuple[int, ...]
    """tifffile counts the pages, their planes, a depth of 1, the rows, columns and samples."""
    attributes: dict[str, Any]
    """Those that the XML holds are taken out."""


def description(images: Sequence[OmeImage]) -> str:
    """It has no UUID, which a lone file needs not, so that a job always gives the same bytes."""
    xml, earlier = tifffile.OmeXml(UUID="0", Creator="arraysplit"), None
    for image in images:
        earlier = image.attributes.pop(WHOLE_XML, earlier)
        xml.addimage(image.dtype, image.shape, image.stored, axes=image.axes, **_metadata(image))
    new = _OWN_UUID.sub(r"\1", xml.tostring(declaration=True), 1)
    return (isinstance(earlier, str) and _renewed(earlier, new)) or new


def _metadata(image: OmeImage) -> dict[str, Any]:
    attributes, sizes = image.attributes, dict(zip(image.axes, image.shape, strict=True))
    found: dict[str, Any] = {"Name": str(attributes.pop(_NAME))} if _NAME in attributes else {}
    pages = [axis for axis in image.axes if axis not in "YXS"]
    indices = [
        dict(zip(pages, own, strict=True)) for own in product(*(range(sizes[a]) for a in pages))
    ]
    planes: list[dict[str, Any]] = [{} for _ in indices]
    for letter, keys in KEYS.items():
        step, origin = (calibration.number_in(attributes, key) for key in keys[:2])
        unit = calibration.symbol_of(str(attributes.get(keys.unit, "")))
        is_known = unit in UNITS and UNITS[unit].is_time == (letter == "t")
        if step and step > 0 and (is_known or not (unit or letter == "t")):
            found |= {keys.step: step, keys.unit: unit or "pixel"}
            del attributes[keys.step]
        axis = letter.upper() if letter in "zt" else ""
        if origin is not None and is_known and (step or sizes.get(axis, 1) == 1):
            del attributes[keys.origin]
            for plane, index in zip(planes, indices, strict=True):
                if letter != "t" or not any(n for own, n in index.items() if own != axis):
                    number = index.get(axis, 0)
                    plane[keys.origin] = (
                        rounded(origin + number * (step or 0)) if number else origin
                    )
                    plane[f"{keys.origin}Unit"] = unit
        if is_known and not attributes.keys() & keys[:2]:
            attributes.pop(keys.unit)
    channels = list(_new_channels(attributes, sizes.get("C", 1))) if "S" not in sizes else []
    return found | {"Plane": planes if any(planes) else "", "Channel": channels}


def _new_channels(attributes: dict[str, Any], count: int) -> Iterator[dict[str, Any]]:
    names = _OF_CHANNELS | {"Color": COLOURS}
    texts = {name: calibration.texts_in(attributes, key, count) for name, key in names.items()}
    for key in names.values():
        attributes.pop(key, None)
    for index in range(count):
        channel: dict[str, Any] = {name: own[index] for name, own in texts.items() if own[index]}
        if calibration.is_colour(colour := channel.pop("Color", "")):
            channel["Color"] = int.from_bytes(bytes.fromhex(f"{colour}FF"), "big", signed=True)
        yield channel


def _renewed(earlier: str, new: str) -> str | None:
    """Return a source's own XML with the pages of the new file, if it is of the same images."""
    with suppress(ElementTree.ParseError, ValueError):
        olds, news = (
            ElementTree.fromstring(x).findall("{*}Image/{*}Pixels") for x in (earlier, new)
        )
        if len(olds) != len(news) or any(map(_differ, olds, news)):
            return None
        tags, pages = iter(news), (match[0] for match in _TIFF_DATA.finditer(new))
        if len(_PIXELS.findall(earlier)) == len(_TIFF_DATA.findall(earlier)) == len(news):
            text = _PIXELS.sub(lambda match: _like(match[0], next(tags)), earlier)
            return _TIFF_DATA.sub(lambda match: f"<{match[1]}{next(pages)[1:]}", text)
    return None


def _differ(old: Element, new: Element) -> bool:
    are_sized = all(old.get(f"Size{axis}") == new.get(f"Size{axis}") for axis in "XYZCT")
    return not are_sized or _samples(old) != _samples(new)


def _like(tag: str, new: Element) -> str:
    """Return the opening tag of some pixels, which are now stored as others are."""
    if new.attrib["Type"] not in re.findall(r"""Type=["'](.*?)["']""", tag):
        tag = re.sub(r"""\sSignificantBits=["']\d*["']""", "", tag)
    longer = [axis for axis in new.attrib["DimensionOrder"][2:] if new.get(f"Size{axis}") != "1"]
    is_in_order = re.search(rf"""DimensionOrder=["']XY\w*{r"[A-Z]*".join(longer)}""", tag)
    for name in ("Type", "Interleaved", *(() if is_in_order else ["DimensionOrder"])):
        tag = re.sub(rf"""(?<=\s{name}=["'])[\w-]*""", new.get(name, "false"), tag)
    return tag
