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
    Form,
    NewPage,
    Tag,
    Tags,
    damaged,
    front_of,
    pages_of,
)
from arraysplit_cli.formats.tiff.images import TiffStore
from arraysplit_cli.formats.tiff.segments import Tables
from arraysplit_cli.model.contents import Attachment
from arraysplit_cli.storage import File, locate

NAME = "overviews"
_PARENT = 65431
"""In the attachment, this tag has the number of the page below which a page belongs."""
_POINTERS = (Code.CHILDREN, 400, 513, 514, 519, 520, 521, 34665, 34853, 40965, _PARENT)


class OtherPages(NamedTuple):
    file: File
    pages: Sequence[tuple[Directory, int | None]]

    def _tables(self, page: Directory) -> Tables:
        offsets, sizes = (np.array(page.numbers(code), "u8") for code in page.tables)
        if (
            len(offsets) != len(sizes)
            or (np.maximum(offsets, offsets + sizes) > self.file.size).any()
        ):
            raise damaged(self.file, "a tile or strip of its overviews lies outside it")
        return Tables(offsets, np.where(offsets > 0, sizes, 0))

    @property
    def nbytes(self) -> int:
        return sum(int(self._tables(page).sizes.sum()) for page, _ in self.pages)

    def placed(self, form: Form, start: int) -> Iterator[NewPage]:
        """Yield the pages as they are once their `blocks` lie at `start`."""
        for page, parent in self.pages:
            tags = {code: page.tag(code) for code in page.entries if code not in _POINTERS}
            if len(sizes := self._tables(page).sizes):
                offsets = np.where(sizes > 0, start + np.cumsum(sizes) - sizes, 0)
                tags |= dict(zip(page.tables, map(form.table, (offsets, sizes)), strict=True))
            start += int(sizes.sum())
            yield NewPage(tags, parent)

    def blocks(self) -> Iterator[bytearray]:
        step = self.file.block_bytes
        for page, _ in self.pages:
            runs: list[list[int]] = []
            for offset, size in zip(*(own.tolist() for own in self._tables(page)), strict=True):
                if runs and runs[-1][1] == offset:
                    runs[-1][1] += size
                else:
                    runs.append([offset, offset + size])
            for start, stop in runs:
                yield from (
                    self.file.read(n, min(step, stop - n)) for n in range(start, stop, step)
                )

    def front(self) -> bytearray:
        """Return what comes before the `blocks` in the attachment."""
        form = Form(self.pages[0][0].form.order, True)

        def chained(start: int) -> list[Tags]:
            return [
                tags if parent is None else {**tags, _PARENT: Tag(LONG, [parent])}
                for tags, parent in self.placed(form, start)
            ]

        return front_of(form, chained(len(front_of(form, chained(0)))))


def _of_store(store: TiffStore) -> OtherPages:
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


def attachments_of(store: TiffStore, path: str) -> tuple[Attachment, ...]:
    if not (others := _of_store(store)).pages:
        return ()
    size = len(others.front()) + others.nbytes
    return (Attachment(NAME, "tiff", size, path, describes_arrays=True, is_data=False),)


@contextmanager
def opened(attachment: Attachment) -> Iterator[OtherPages]:
    """Its bytes lie in a sidecar, or have yet to be gathered from their TIFF."""
    with locate(attachment.path).open() as file:
        if attachment.offset is None:
            yield _of_store(TiffStore(file))
        else:
            pages = (page for page, _ in pages_of(file))
            yield OtherPages(file, [(p, (*p.numbers(_PARENT), None)[0]) for p in pages])


def blocks(attachment: Attachment) -> Iterator[bytearray]:
    with opened(attachment) as others:
        yield others.front()
        yield from others.blocks()
