"""EXIF, GPS and private tags. Nobody can tell whether they hold of a part, so they are an
attachment. Its bytes are a TIFF whose one page has just those tags."""

from collections.abc import Iterable
from contextlib import suppress

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.tiff import geo, imagej, metadata
from arraysplit_cli.formats.tiff.directories import (
    LONG,
    Code,
    Directory,
    Tag,
    Tags,
    Variant,
    front_of,
    pages_of,
)
from arraysplit_cli.formats.tiff.images import OF_TILES
from arraysplit_cli.formats.tiff.store import TiffStore
from arraysplit_cli.model.contents import Attachment
from arraysplit_cli.storage import locate

NAME = "tags"
COPIED = (301, 318, 319, 332, 333, 334, 700, 33723, 34377, 34675, 50908, 50909)
"""These tags hold of any part of an image: its colour profile and inks, XMP, IPTC and the like."""
_OF_STORAGE = (*range(254, 260), 273, *range(277, 282), 284, 292, 293, 297, 317, *range(322, 326))
_OF_STORAGE += (330, 339, 340, 341, 513, 514, 32997, 32998, 34736, 34737, Code.DESCRIPTION)
KNOWN = {*COPIED, *_OF_STORAGE, *OF_TILES, *geo.CODES, *metadata.CODES, *imagej.CODES}
_DIRECTORIES = (34665, 34853, 40965)
"""These point to the tags of EXIF, of GPS, and of EXIF's interoperability."""
_OFFSET_TYPES = (LONG, 13, 16, 18)
_MOST_BYTES = 2**20
_USUAL_KINDS = ("generic", "uniform", "shaped", "ome", "imagej")
"""In any other kind of series, a maker's private tags say how the pages lie."""


def _movable(page: Directory, codes: Iterable[int], depth: int = 0) -> Tags:
    """Return those of these tags that mean the same in another file. A private number of four or
    eight bytes may be an offset, and a damaged tag harms no pixel, so both are passed over."""
    tags, room = Tags(), _MOST_BYTES
    for code in sorted(codes):
        type, count, _ = page.entries[code]
        with suppress(Refusal):
            if code in _DIRECTORIES:
                if depth < 2 and count == 1 and type in _OFFSET_TYPES:
                    below = Directory(page.file, page.variant, page.numbers(code)[0])
                    tags[code] = Tag(LONG, _movable(below, below.entries, depth + 1))
            elif count <= room and (depth or type not in _OFFSET_TYPES):
                tags[code], room = page.tag(code), room - count
    return tags


def of_store(store: TiffStore) -> Tags:
    image = next(iter(store.images.values()))
    codes = image.directory.entries.keys() - KNOWN
    is_usual = image.series.kind in _USUAL_KINDS
    return _movable(image.directory, codes if is_usual else codes.intersection(_DIRECTORIES))


def read(attachment: Attachment) -> Tags:
    """Its bytes lie in a sidecar, or have yet to be gathered from their TIFF."""
    with locate(attachment.path).open() as file:
        if attachment.offset is None:
            return of_store(TiffStore(file))
        page, _ = next(pages_of(file))
        return _movable(page, page.entries)


def as_bytes(tags: Tags) -> bytearray:
    return front_of(Variant("<", True), [tags])
