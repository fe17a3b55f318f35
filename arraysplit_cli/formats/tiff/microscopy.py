"""OME-TIFF and ImageJ's TIFF, which describe the axes of their pages and the size of a pixel."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from arraysplit_cli.conventions import calibration
from arraysplit_cli.conventions.georeference import BAND
from arraysplit_cli.conventions.ome_image import lack_of_axes
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.formats.tiff import imagej, metadata, ome_xml
from arraysplit_cli.formats.tiff.directories import Code, Directory, Tag, Tags, damaged
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Variable, base_of
from arraysplit_cli.model.elements import dtype_text

OME, IMAGEJ = "ome", "imagej"
_NOTE = "arraysplit::image"
"""This item of GDAL's has what neither description can say, such as an axis of the length 1."""
_MODULO = {"angle": "A", "phase": "P", "tile": "R", "lifetime": "H", "lambda": "E", "other": "Q"}
"""OME folds such further axes into its own."""
_PLAIN_NAMES = {letter: letter.lower() for letter in "TZCYX"}
_NAMES = _PLAIN_NAMES | {letter: name for name, letter in _MODULO.items()}
_IMAGEJ_BYTES = 2**32 - 2**28


def document_of(page: Directory, path: str) -> ome_xml.Document | None:
    """tifffile reads the pages as they lie if their XML is damaged."""
    text = page.text(Code.DESCRIPTION)
    try:
        return ome_xml.Document(text, path) if text[-10:].strip().endswith("OME>") else None
    except SyntaxError:
        return None


class Axes(NamedTuple):
    shape: Shape
    letters: str
    dims: tuple[str | None, ...] = ()


def axes_of(series: Any, attributes: dict[str, Any]) -> Axes:
    """Return the axes of a series, with those of the length 1 that tifffile leaves out. The
    `attributes` get what the note has for them."""
    shape, letters = tuple(map(int, series.shape)), series.axes
    note = attributes.pop(_NOTE, None)
    if series.kind not in (OME, IMAGEJ):
        return Axes(shape, letters)
    if series.kind == IMAGEJ and "Z" not in letters:  # It takes any plain stack for slices.
        letters = letters.replace("I", "Z")
    if isinstance(note, dict) and _is_sound(note, letters):
        sizes = dict(zip(letters, shape, strict=True))
        attributes |= {key: own for key, own in note.items() if key.startswith(BAND)}
        return Axes(tuple(sizes.get(a, 1) for a in note["axes"]), note["axes"], tuple(note["dims"]))
    return Axes(shape, letters, dims_of(letters, _NAMES))


def _is_sound(note: dict[str, Any], letters: str) -> bool:
    axes, dims = note.get("axes"), note.get("dims")
    return (
        isinstance(axes, str)
        and isinstance(dims, list)
        and len(set(axes)) == len(axes) == len(dims)
        and all(isinstance(dim, str) for dim in dims)
        and "".join(axis for axis in axes if axis in letters) == letters
    )


def dims_of(letters: str, names: Mapping[str, str] = _PLAIN_NAMES) -> tuple[str | None, ...]:
    """The samples of a pixel are its channels, unless the pages have channels too."""
    names = {**names, "S": "s" if "C" in letters else "c"}
    return tuple(names.get(letter) if letters.count(letter) == 1 else None for letter in letters)


def axis_names(array: Variable) -> list[str]:
    """An axis that has no name gets an empty one."""
    return [base_of(array.dim(axis) or "") for axis in range(len(array.shape))]


def described(
    variable: Variable, image: Any, document: ome_xml.Document | None, is_first: bool
) -> Variable:
    """Return the variable of an image with what its description says."""
    if (kind := image.series.kind) == IMAGEJ:
        sizes = dict(zip(image.axes, image.shape, strict=True))
        found = imagej.attributes(image.series.parent.imagej_metadata, variable.attributes, sizes)
    elif kind == OME and document:
        try:
            found = document.attributes(image.pages[0].index, is_first)
        except (ArithmeticError, ValueError) as error:
            raise damaged(image.file, f"its OME-XML has a wrong number ({error})") from error
    else:
        return variable
    attributes = variable.with_attributes(found).attributes
    native = {**variable.native, "microscopy": kind}
    return replace(variable, attributes=attributes, native=native)


def is_wanted(arrays: Sequence[Variable], suffix: str) -> bool:
    """Whether the output describes itself as a microscope's. Its name may demand that."""
    is_demanded = _demands_ome(suffix)
    for array in arrays:
        if not _letters(array, samples_of(array)):
            problem = lack_of_axes(array.dims, len(array.shape))
            fact = problem or "has y and then x last. Give --transpose, or a --name without .ome."
            if is_demanded:
                raise UsageError(f"OME-TIFF {fact}")
            return False
        if array.dtype.str[1:] not in ome_xml.DTYPES or array.native_to("tiff").get("is_mask"):
            if is_demanded:
                raise Refusal(
                    f"OME-TIFF has no place for {array.label}, of {dtype_text(array.dtype)}. Give "
                    "another --cast or --dataset, or a name without .ome."
                )
            return False
    keys = {imagej.VERSION, calibration.WHOLE_XML, *(own.step for own in calibration.KEYS.values())}
    return is_demanded or any(
        array.native_to("tiff").get("microscopy") or keys & array.attributes.keys()
        for array in arrays
    )


def samples_of(array: Variable) -> str | None:
    """Channels get a page each, unless they come last or are the colours of a picture."""
    if len(names := axis_names(array)) < 3:
        return None
    if calibration.letter_of(names[-1]) == "c":
        return "last"
    colours = calibration.texts_in(array.attributes, metadata.COLOURS, array.shape[-3])
    is_rgb = calibration.letter_of(names[-3]) == "c" and colours[:3] == ["red", "green", "blue"]
    return "planes" if is_rgb or names[-3] == "s" else None


def _letters(array: Variable, samples: str | None) -> str | None:
    """Return tifffile's letters for the axes, if a description can hold them."""
    names = axis_names(array)
    letters = [_MODULO.get(name) or (calibration.letter_of(name) or "?").upper() for name in names]
    if samples:
        letters[-1 if samples == "last" else -3] = "S"
    text = "".join(letters)
    return text if re.fullmatch(r"\w*YXS?", text) and len(set(text)) == len(text) else None


def with_kind(image: Variable, suffix: str, is_alone: bool) -> Variable:
    """An adapted stack stays ImageJ's if its name allows that, and if ImageJ can read it."""
    samples = image.native["samples"]
    is_imagej = (
        imagej.VERSION in image.attributes
        and is_alone
        and not _demands_ome(suffix)
        and re.fullmatch("T?Z?C?YXS?", str(_letters(image, samples)))
        and image.dtype.str[1:] in (("u1",) if samples else ("u1", "u2", "i2", "f4"))
        and (not samples or image.shape[-1] == 3)
        and image.nbytes < _IMAGEJ_BYTES
        and image.storage.compression.name in ("none", "gzip", "lzw", "packbits")
        and not getattr(image.layout.encoding, "is_tiled", False)
    )
    return replace(image, native={**image.native, "microscopy": IMAGEJ if is_imagej else OME})


def _demands_ome(suffix: str) -> bool:
    return suffix.lower().startswith(".ome.")


def first_page(
    variables: Sequence[Variable], shapes: Sequence[Shape], order: str
) -> tuple[Sequence[Variable], Tags]:
    """Return the images of an output without what its first page says, and the tags of that."""
    if "microscopy" not in variables[0].native:
        return variables, {}
    images = list(map(_ome_image, variables, shapes))
    if variables[0].native["microscopy"] == IMAGEJ:
        (image,) = images
        text, tags = imagej.description(image.shape, image.axes, image.attributes, order)
    else:
        text, tags = ome_xml.description(images), {}
    noted = [
        replace(v, attributes=_noted(v, image)) for v, image in zip(variables, images, strict=True)
    ]
    return noted, {**tags, Code.DESCRIPTION: Tag.of_text(text)}


def _ome_image(variable: Variable, shape: Shape) -> ome_xml.OmeImage:
    letters = str(_letters(variable, samples := variable.native["samples"]))
    sizes = dict(zip(letters, shape, strict=True))
    bands, rows, columns = sizes.pop("S", 1), sizes.pop("Y"), sizes.pop("X")
    planes, last = (bands, 1) if samples == "planes" else (1, bands)
    stored = prod(sizes.values()), planes, 1, rows, columns, last
    return ome_xml.OmeImage(variable.dtype, shape, letters, stored, dict(variable.attributes))


def _noted(variable: Variable, image: ome_xml.OmeImage) -> dict[str, Any]:
    """GDAL has a list for the samples of a pixel, and none for channels that are pages."""
    rest, dims = image.attributes, tuple(axis_names(variable))
    keys = [key for key in rest if key.startswith(BAND) and "S" not in image.axes]
    note = {key: rest.pop(key) for key in keys}
    if note or 1 in image.shape or dims != dims_of(image.axes, _NAMES):
        rest[_NOTE] = {"axes": image.axes, "dims": dims, **note}
    return rest
