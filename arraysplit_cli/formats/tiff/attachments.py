"""What a TIFF holds besides its arrays. Each attachment has a TIFF of its own for its bytes.

The overviews are all pages that belong to no array, such as the levels of a pyramid and thumbnails.
The tags are those of EXIF and GPS and private ones, of which nobody can tell whether they hold of a
part. An attachment lies in a sidecar, or has no offset and is yet to be gathered from its source.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.tiff import geo, imagej, metadata
from arraysplit_cli.formats.tiff.directories import (
    LONG,
    Code,
    Directory,
    NewPage,
    Tag,
    Tags,
    Variant,
    damaged,
    front_of,
    pages_of,
)
from arraysplit_cli.formats.tiff.images import OF_TILES
from arraysplit_cli.formats.tiff.segments import SegmentTable
from arraysplit_cli.formats.tiff.store import TiffStore
from arraysplit_cli.model.contents import Attachment
from arraysplit_cli.storage import File, locate

OVERVIEWS, TAGS = "overviews", "tags"
COPIED_TAGS = (301, 318, 319, 332, 333, 334, 700, 33723, 34377, 34675, 50908, 50909)
"""These tags hold of any part of an image: its colour profile and inks, XMP, IPTC and the like."""
_OF_STORAGE = (*range(254, 260), 273, *range(277, 282), 284, 292, 293, 297, 317, *range(322, 326))
_OF_STORAGE += (330, 339, 340, 341, 513, 514, 32997, 32998, 34736, 34737, Code.DESCRIPTION)
KNOWN_TAGS = {*COPIED_TAGS, *_OF_STORAGE, *OF_TILES, *geo.CODES, *metadata.CODES, *imagej.CODES}
_DIRECTORIES = (34665, 34853, 40965)
"""These point to the tags of EXIF, of GPS, and of EXIF's interoperability."""
_OFFSET_TYPES = (LONG, 13, 16, 18)
_MOST_BYTES = 2**20
_USUAL_KINDS = ("generic", "uniform", "shaped", "ome", "imagej")
"""In any other kind of series, a maker's private tags say how the pages lie."""
_PARENT = 65431
"""In the attachment, this tag has the number of the page below which a page belongs."""
_POINTERS = (Code.CHILDREN, 400, 513, 514, 519, 520, 521, 34665, 34853, 40965, _PARENT)


class OtherPages(NamedTuple):
    file: File
    pages: Sequence[tuple[Directory, int | None]]

    def _tables(self, page: Directory) -> SegmentTable:
        offsets, sizes = (np.array(page.numbers(code), "u8") for code in page.tables)
        size = self.file.size
        if len(offsets) != len(sizes) or (np.maximum(offsets, offsets + sizes) > size).any():
            raise damaged(self.file, "a tile or strip of its overviews lies outside it")
        return SegmentTable(offsets, np.where(offsets > 0, sizes, 0))

    @property
    def nbytes(self) -> int:
        return sum(int(self._tables(page).sizes.sum()) for page, _ in self.pages)

    def placed(self, variant: Variant, start: int) -> Iterator[NewPage]:
        """Yield the pages as they are once their `blocks` lie at `start`."""
        for page, parent in self.pages:
            tags = page.tags(page.entries.keys() - _POINTERS)
            if len(sizes := self._tables(page).sizes):
                offsets = np.where(sizes > 0, start + np.cumsum(sizes) - sizes, 0)
                tags |= dict(zip(page.tables, map(variant.table, (offsets, sizes)), strict=True))
            start += int(sizes.sum())
            yield NewPage(tags, parent)

    def blocks(self) -> Iterator[bytearray]:
        for page, _ in self.pages:
            runs: list[list[int]] = []
            for offset, size in zip(*(own.tolist() for own in self._tables(page)), strict=True):
                if runs and runs[-1][1] == offset:
                    runs[-1][1] += size
                else:
                    runs.append([offset, offset + size])
            for start, stop in runs:
                yield from self.file.blocks(start, stop)

    def front(self) -> bytearray:
        """Return what comes before the `blocks` in the attachment."""
        variant = Variant(self.pages[0][0].variant.order, True)

        def chained(start: int) -> list[Tags]:
            return [
                tags if parent is None else {**tags, _PARENT: Tag(LONG, [parent])}
                for tags, parent in self.placed(variant, start)
            ]

        return front_of(variant, chained(len(front_of(variant, chained(0)))))


def _other_pages(store: TiffStore) -> OtherPages:
    """An output has the pages of its arrays first, so a parent gets its number among those."""
    # The pages of a mask that lies in another file have no offsets here.
    pages = ((image, page) for image in store.images.values() for page in image.pages)
    held = [page.offset if image.file is store.file else 0 for image, page in pages]
    chain = [offset for offset, parent in store.parents.items() if parent is None]
    numbers = {offset: number for number, offset in enumerate(held)}
    others = [(store.directory(at), n) for at, n in store.parents.items() if at not in numbers]
    for page, parent in others:
        if parent is None:
            numbers[page.offset] = len(numbers)
    return OtherPages(store.file, [(p, n if n is None else numbers[chain[n]]) for p, n in others])


@contextmanager
def opened_pages(attachment: Attachment) -> Iterator[OtherPages]:
    with locate(attachment.path).open() as file:
        if attachment.offset is None:
            yield _other_pages(TiffStore(file))
        else:
            pages = (page for page, _ in pages_of(file))
            yield OtherPages(file, [(p, (*p.numbers(_PARENT), None)[0]) for p in pages])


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


def other_tags(store: TiffStore) -> Tags:
    image = next(iter(store.images.values()))
    codes = image.directory.entries.keys() - KNOWN_TAGS
    is_usual = image.series.kind in _USUAL_KINDS
    return _movable(image.directory, codes if is_usual else codes.intersection(_DIRECTORIES))


def read_tags(attachment: Attachment) -> Tags:
    with locate(attachment.path).open() as file:
        if attachment.offset is None:
            return other_tags(TiffStore(file))
        page, _ = next(pages_of(file))
        return _movable(page, page.entries)


def _tag_bytes(tags: Tags) -> bytearray:
    return front_of(Variant("<", True), [tags])


def of_store(store: TiffStore, tags: Tags, path: str) -> tuple[Attachment, ...]:
    sizes = {}
    if (others := _other_pages(store)).pages:
        sizes[OVERVIEWS] = len(others.front()) + others.nbytes
    if tags:
        sizes[TAGS] = len(_tag_bytes(tags))
    return tuple(
        Attachment(name, "tiff", size, path, describes_arrays=True, is_data=False)
        for name, size in sizes.items()
    )


def blocks(attachment: Attachment) -> Iterator[bytearray]:
    if attachment.name == TAGS:
        yield _tag_bytes(read_tags(attachment))
    else:
        with opened_pages(attachment) as others:
            yield others.front()
            yield from others.blocks()
