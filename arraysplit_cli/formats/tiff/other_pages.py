"""The pages that belong to no array: overviews, the levels of a pyramid, and thumbnails.

They are one attachment. Its bytes are a TIFF of just those pages, with their tiles as they were.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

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
from arraysplit_cli.formats.tiff.segments import SegmentTable
from arraysplit_cli.formats.tiff.store import TiffStore
from arraysplit_cli.model.contents import Attachment
from arraysplit_cli.storage import File, locate

NAME = "overviews"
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


def of_store(store: TiffStore) -> OtherPages:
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
def opened(attachment: Attachment) -> Iterator[OtherPages]:
    """Its bytes lie in a sidecar, or have yet to be gathered from their TIFF."""
    with locate(attachment.path).open() as file:
        if attachment.offset is None:
            yield of_store(TiffStore(file))
        else:
            pages = (page for page, _ in pages_of(file))
            yield OtherPages(file, [(p, (*p.numbers(_PARENT), None)[0]) for p in pages])
