"""What a page says of its values and its bands, as attributes, and back. GDAL sets the terms."""

import json
import re
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import numpy as np

from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.georeference import BAND, OF_PLACE
from arraysplit_cli.formats.tiff.coding import JPEG
from arraysplit_cli.formats.tiff.directories import RATIONAL, SHORT, Code, Directory, Tag, Tags
from arraysplit_cli.model.contents import LeaveOut, Variable
from arraysplit_cli.model.elements import is_string, string_text
from arraysplit_cli.model.layout import DType

COLOURS, COLORMAP, FILL = "band:colorinterp", "colormap", "_FillValue"
DESCRIPTION = "TIFFTAG_IMAGEDESCRIPTION"
OF_TIFFFILE = "tifffile:metadata"
"""This JSON text has what tifffile was given to write beside the shape."""
_UNFIT_NODATA = "TIFFTAG_GDAL_NODATA"
_TEXTS = {269: "DOCUMENTNAME", 271: "MAKE", 272: "MODEL", 285: "PAGENAME", 305: "SOFTWARE"}
_TEXTS |= {306: "DATETIME", 315: "ARTIST", 316: "HOSTCOMPUTER", 33432: "COPYRIGHT"}
_TEXTS = {code: f"TIFFTAG_{name}" for code, name in _TEXTS.items()}
_NUMBERS = {
    274: ("TIFFTAG_ORIENTATION", SHORT),
    282: ("TIFFTAG_XRESOLUTION", RATIONAL),
    283: ("TIFFTAG_YRESOLUTION", RATIONAL),
    296: ("TIFFTAG_RESOLUTIONUNIT", SHORT),
}
CODES = (*_TEXTS, *_NUMBERS, Code.GDAL_METADATA, Code.GDAL_NODATA, Code.COLORMAP)
_ROLES = ("description", "scale", "offset", "unittype", "colorinterp")
_SHARED: dict[str, tuple[str, Any]] = {
    "scale": ("scale_factor", np.float64(1)),
    "offset": ("add_offset", np.float64(0)),
    "unittype": ("units", ""),
}
"""What all bands have alike gets the name that CF gives it, unless it has the usual value."""
OF_OTHER_ARRAYS = ("grid_mapping", "coordinates", "ancillary_variables")
_TYPED = {*packing.PACKING, *packing.MARKERS, *packing.VALID, *OF_PLACE, *OF_OTHER_ARRAYS, COLORMAP}
"""A text of GDAL's with such a name would mislead, so it is read as that of the unnamed domain."""
_ESCAPES = (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ('"', "&quot;"))
_NOT_IN_XML = "[\0-\x08\x0b-\x1f\ud800-\udfff]"
MINISWHITE, MINISBLACK, RGB, PALETTE, MASK, _CMYK, YCBCR = range(7)
_LAB = (8, 9, 10)
_COLORMAP_LENGTHS = [3 * 2**bits for bits in range(1, 17)]
_RGB, _ALPHA = ["red", "green", "blue"], 2


def read(page: Directory, dtype: DType, bands: int) -> dict[str, Any]:
    found: dict[str, Any] = {name: page.text(c) for c, name in _TEXTS.items() if c in page.entries}
    for code, (name, type) in _NUMBERS.items():
        if code in page.entries and page.entries[code][:2] == (type, 1 + (type == RATIONAL)):
            found[name] = page.numbers(code) if type == RATIONAL else page.numbers(code)[0]
    photometric, extras = page.numbers(Code.PHOTOMETRIC), page.numbers(Code.EXTRA_SAMPLES)
    if Code.COLORMAP in page.entries:
        found[COLORMAP] = page.tag(Code.COLORMAP).values.astype("u2")
    is_jpeg = page.numbers(Code.COMPRESSION) == [JPEG]  # Its decoder turns YCbCr into RGB.
    is_rgb = photometric == [RGB] or (photometric == [YCBCR] and is_jpeg)
    colours = [*(_RGB if is_rgb and bands >= 3 else []), *[""] * bands][:bands]
    for band, extra in zip(range(bands - 1, 0, -1), extras[::-1], strict=False):
        colours[band] = {1: "premultiplied alpha", _ALPHA: "alpha"}.get(extra, colours[band])
    found |= {COLOURS: colours} if any(colours) else {}
    if xml := page.text(Code.GDAL_METADATA):
        _read_items(xml, bands, found)
    if text := page.text(Code.GDAL_NODATA).strip():
        element = element_in(text, dtype)
        found |= {_UNFIT_NODATA: text} if element is None else {FILL: element}
    return found


def element_in(text: str, dtype: DType) -> Any:
    with suppress(ValueError, OverflowError), np.errstate(all="ignore"):
        number = int(text) if text.lstrip("-").isdecimal() else float(text.replace(",", "."))
        if dtype.kind == "f":
            most = float(np.finfo(dtype).max)  # That is often rounded up as it is written.
            is_most = 0 < abs(number) / most - 1 < 1e-6
            return dtype.type(np.copysign(most, number) if is_most else number)
        if dtype.kind in "iu" and number == int(number):
            return dtype.type(int(number))
    return None


def _read_items(xml: str, bands: int, found: dict[str, Any]) -> None:
    items, apart = [], set()
    with suppress(ElementTree.ParseError):  # GDAL ignores such a tag too.
        items = ElementTree.fromstring(xml).findall("Item")
    for item in items:
        name, domain, text = item.get("name", ""), item.get("domain"), item.text or ""
        for plain, escaped in _ESCAPES[::-1]:  # GDAL escapes a value twice.
            text = text.replace(escaped, plain)
        if domain == "IMAGE_STRUCTURE" or not name:
            continue
        name, band = f"{domain}::{name}" if domain else name, item.get("sample", "")
        if band.isdecimal() and int(band) < bands:
            name = role if (role := item.get("role", "")) in _ROLES else name
            if name != "colorinterp" or not found.get(COLOURS, [""] * bands)[int(band)]:
                own = found.setdefault(BAND + name, [""] * bands)
                own[int(band)] = text.lower() if name == "colorinterp" else text
            apart |= {name} if item.get("own") else set()
        elif item.get("type") == "json":
            with suppress(ValueError):
                found[name] = json.loads(text)
        elif not band:
            found[f"::{name}" if name in _TYPED or name.startswith(BAND) else name] = text
    for role, (key, usual) in _SHARED.items():
        if len(texts := set(found.get(BAND + role, ()))) == 1 and role not in apart:
            with suppress(ValueError):
                if (value := type(usual)(texts.pop())) != usual:
                    found[key] = value
                del found[BAND + role]


def storable(variable: Variable, leave_out: LeaveOut) -> dict[str, Any]:
    """Return the attributes as JSON values, but for the colour map."""
    kept: dict[str, Any] = {}
    for key, value in variable.attributes.items():
        is_typed = isinstance(value, np.ndarray | np.generic)
        if key == COLORMAP and np.ndim(value) == 1 and len(value) in _COLORMAP_LENGTHS:
            if variable.dtype.str[1:] in ("b1", "u1", "u2"):
                kept[key] = np.asarray(value, "u2")
        elif variable.is_retyped and key.startswith(f"{BAND}STATISTICS_"):
            pass
        elif is_typed and (value.dtype.kind in "biufSU" or is_string(value.dtype)):
            kept[key] = json.loads(json.dumps(value.tolist(), default=string_text))
        elif not is_typed and isinstance(value, str | int | float | list | dict):
            kept[key] = value
        if key not in kept:
            leave_out(f"the attribute {key} of {variable.label}")
    return kept


def nodata_of(variable: Variable) -> Any:
    return (*packing.markers(variable), None)[0]


def tags_of(variable: Variable, bands: int, photometric: int | None) -> Tags:
    """`photometric` is given if the colours are none that the attributes can tell."""
    rest = {key: value for key, value in variable.attributes.items() if key not in OF_PLACE}
    tags: Tags = {
        code: Tag.of_text(rest.pop(name))
        for code, name in _TEXTS.items()
        if isinstance(rest.get(name), str)
    }
    for code, (name, type) in _NUMBERS.items():
        numbers = np.ravel(rest.get(name, ""))
        if numbers.dtype.kind == "i" and len(numbers) == 1 + (type == RATIONAL):
            tags[code] = Tag(type, numbers // (1 + int(numbers.max()) // 2**32))
            del rest[name]
    nodata, unfit = nodata_of(variable), rest.pop(_UNFIT_NODATA, None)
    if nodata is not None or unfit:
        tags[Code.GDAL_NODATA] = Tag.of_text(str(unfit if nodata is None else nodata))
    for key in (FILL, DESCRIPTION, OF_TIFFFILE):
        rest.pop(key, None)
    each = {key[len(BAND) :]: rest.pop(key) for key in list(rest) if key.startswith(BAND)}
    each = {key: own for key, own in each.items() if isinstance(own, list) and len(own) == bands}
    tags |= _colour_tags(variable.dtype, bands, photometric, each, rest.get(COLORMAP))
    rest = {key: value for key, value in rest.items() if not isinstance(value, np.ndarray)}
    if items := _items(rest, each, bands):
        tags[Code.GDAL_METADATA] = Tag.of_text(f"<GDALMetadata>\n{''.join(items)}</GDALMetadata>")
    return tags


def _colour_tags(
    dtype: DType, bands: int, photometric: int | None, each: dict[str, Any], colormap: Any
) -> Tags:
    """The colours that these tags tell are taken out of `each`."""
    colours, tags = list(each.get("colorinterp", [""] * bands)), Tags()
    if photometric is None and colours[:3] == _RGB:
        photometric = RGB
    if isinstance(colormap, np.ndarray) and photometric in (None, MINISBLACK):
        table = np.zeros((3, 2 if dtype.kind == "b" else 256**dtype.itemsize), "u2")
        given = colormap.reshape(3, -1)[:, : table.shape[1]]
        table[:, : given.shape[1]] = given
        photometric, tags[Code.COLORMAP] = PALETTE, Tag(SHORT, table.ravel())
    photometric = MINISBLACK if photometric is None else photometric
    own = 4 if photometric == _CMYK else 3 if photometric in (RGB, YCBCR, *_LAB) else 1
    tags[Code.PHOTOMETRIC] = Tag(SHORT, [photometric])
    extras = [{"premultiplied alpha": 1, "alpha": _ALPHA}.get(name, 0) for name in colours[own:]]
    if extras:
        tags[Code.EXTRA_SAMPLES] = Tag(SHORT, extras)
    told = [photometric in (RGB, YCBCR)] * own + extras
    colours = ["" if is_told else name for name, is_told in zip(colours, told, strict=False)]
    each["colorinterp"] = [name.removeprefix("premultiplied ").capitalize() for name in colours]
    return tags


def _items(rest: dict[str, Any], each: dict[str, list[Any]], bands: int) -> list[str]:
    """GDAL passes over the marks "type" and "own", which let these be read as they were."""
    items, marks = [], {role: ' own="1"' for role in _SHARED if role in each}
    for role, (key, usual) in _SHARED.items():
        values = np.ravel(rest.get(key, usual)).tolist()
        is_one = len(values) == 1 and isinstance(values[0], str) == isinstance(usual, str)
        if is_one and values != [usual] and role not in each:
            each[role] = values * bands
            del rest[key]
    for key, value in rest.items():
        is_text = isinstance(value, str) and value and not re.search(_NOT_IN_XML, value)
        if is_text and key not in _TYPED:
            items.append(_item(key, value, ""))
        else:
            items.append(_item(key, json.dumps(value), ' type="json"'))
    for key, texts in each.items():
        role = f' role="{key}"{marks.get(key, "")}' if key in _ROLES else ""
        name = key.upper() if role else key
        numbered = ((band, str(text)) for band, text in enumerate(texts) if text != "")
        items += (_item(name, text, f' sample="{band}"{role}') for band, text in numbered)
    return items


def _item(key: str, text: str, more: str) -> str:
    domain, _, name = (_escaped(word) for word in key.rpartition("::"))
    more += f' domain="{domain}"' if domain else ""
    return f'  <Item name="{name}"{more}>{_escaped(_escaped(text))}</Item>\n'


def _escaped(text: str) -> str:
    for plain, escaped in _ESCAPES:
        text = text.replace(plain, escaped)
    return text
