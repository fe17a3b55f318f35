"""Describing a TIFF: its images as arrays, and its tags as their attributes."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tifffile import TIFF

from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.formats.tiff import attachments, coding, geo, metadata, microscopy
from arraysplit_cli.formats.tiff.directories import Code, Directory
from arraysplit_cli.formats.tiff.images import Image
from arraysplit_cli.formats.tiff.store import MASK_NAME, TiffStore
from arraysplit_cli.model.contents import LONE_NAME, Compression, Contents, Storage, Variable
from arraysplit_cli.model.layout import Values

_SHARED = (
    *(Code.WIDTH, Code.LENGTH, Code.BITS, Code.SAMPLES, Code.SAMPLE_FORMAT, Code.PLANAR),
    *(Code.STRIP_ROWS, Code.TILE_WIDTH, Code.TILE_LENGTH, Code.COMPRESSION, Code.PREDICTOR),
    *(Code.JPEG_TABLES, Code.GDAL_NODATA, *geo.CODES),
)
"""The pages of one array must agree in these."""
_OF_SHAPE = ("shape", "axes", "dims", "description", "truncated")


def describe(store: TiffStore, path: str) -> Contents:
    variables, unread = list[Variable](), list[str]()
    attached = attachments.other_tags(store)
    for name, image in store.images.items():
        variable = _variable(name, image, MASK_NAME in store.images)
        variables.append(microscopy.described(variable, image, store.ome, not variables))
        later = (page.offset for page in image.pages[1:] if page.offset in store.parents)
        unread += _unread(image, map(store.directory, later), () if variables[1:] else attached)
    if store.ome and store.ome.lies_elsewhere:
        unread.append("the OME-XML that another file holds")
    extras = attachments.of_store(store, attached, path)
    is_share = bool(store.ome and store.ome.is_share)
    return Contents(
        "tiff", tuple(variables), is_share=is_share, attachments=extras, unread=tuple(unread)
    )


def _variable(name: str, image: Image, has_mask: bool) -> Variable:
    page, directory, (layout, tables) = image.page, image.directory, image.stored
    attributes = geo.read(directory) | image.attributes
    dims = image.dims or microscopy.dims_of(image.axes)
    text, kind = directory.text(Code.DESCRIPTION), image.series.kind
    if page.is_shaped:
        shaped = _json_in(page.shaped_description)
        text = shaped.get("description", "") if text == page.shaped_description else text
        if more := {key: value for key, value in shaped.items() if key not in _OF_SHAPE}:
            attributes[metadata.OF_TIFFFILE] = json.dumps(more)
        if isinstance(own := shaped.get("dims"), list) and len(own) == len(dims):
            dims = tuple(dim if isinstance(dim, str) else None for dim in own)
    if text and not (page.is_ome or page.is_imagej):
        attributes[metadata.DESCRIPTION] = text
    if has_mask and name == LONE_NAME:
        attributes["ancillary_variables"] = MASK_NAME
    names = coding.WRITTEN | coding.MAY_LOSE
    compression = names.get(image.compression) or getattr(page.compression, "name", "unknown")
    is_plain = compression == "none" and not page.is_tiled
    is_lossy = image.compression in coding.MAY_LOSE
    storage = Storage(
        "C", None if is_plain else layout.chunk, None, Compression(compression.lower())
    )
    # The attributes tell these kinds of colour, and JPEG's own are among the tags of its tiles.
    is_told = page.photometric in (metadata.MINISBLACK, metadata.RGB, metadata.PALETTE)
    is_told |= page.compression == coding.JPEG
    copied = directory.tags(attachments.COPIED_TAGS).items()
    native = {
        "format": "tiff",
        "order": directory.variant.order,
        "samples": "last" if image.has_samples else "planes" if page.shaped[0] > 1 else None,
        "bands": page.samplesperpixel,
        "strips": None if page.is_tiled else page.imagewidth,
        "strip_bytes": page.rowsperstrip * page.imagewidth * page.shaped[4] * layout.dtype.itemsize,
        "coding": [page.bitspersample, image.compression, image.predictor],
        "tile_tags": image.tile_tags if is_lossy else [],
        "photometric": None if is_told else int(page.photometric),
        "is_mask": name == MASK_NAME,
        "is_sparse": not tables.sizes.all(),
        "is_described": kind not in ("generic", "uniform"),
        "tags": [[code, tag.type, _compact(tag.values)] for code, tag in copied],
    }
    return Variable(
        name, image.shape, layout, storage._replace(lossy=is_lossy), dims, attributes, native=native
    )


def _compact(values: Values) -> Any:
    return values.tobytes().hex() if values.itemsize == 1 else values.tolist()


def _json_in(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        return found if isinstance(found := json.loads(text), dict) else {}
    return {}


def _unread(image: Image, later: Iterable[Directory], attached: Iterable[int]) -> Iterator[str]:
    """Name the tags that no output gets, and refuse pages that do not make one array."""
    first, odd = image.directory, set[int]()
    watched = (*_SHARED, Code.DESCRIPTION, *metadata.CODES)
    ours = {code: first.numbers(code) for code in watched} if image.pages[1:] else {}
    for page in later:
        odd.update(c for c in page.entries if c in ours and page.numbers(c) != ours[c])
    if clash := odd.intersection(_SHARED):
        what = "place" if clash & set(geo.CODES) else f"tag {min(clash)}"
        raise Refusal(
            f"the pages of {image.file.path} differ in their {what}, so they are no array."
        )
    if odd:
        yield f"the tags of later pages ({_listed(odd)})"
    if unknown := first.entries.keys() - attachments.KNOWN_TAGS - set(attached):
        yield f"TIFF tags ({_listed(unknown)})"


def _listed(codes: set[int]) -> str:
    return list_text([TIFF.TAGS.get(code, str(code)) for code in sorted(codes)])
