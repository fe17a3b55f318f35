"""An open TIFF. tifffile tells which images it has, and which pages belong to each."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import tifffile

from arraysplit_cli import room
from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import Store
from arraysplit_cli.formats.tiff import microscopy
from arraysplit_cli.formats.tiff.directories import Code, Directory, damaged, pages_of, too_small
from arraysplit_cli.formats.tiff.images import Image
from arraysplit_cli.model.contents import LONE_NAME
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import AnyPath, File, is_url, locate
from arraysplit_cli.storage.base import Stream, closed_on_error

MASK_NAME = "mask"
_PAGE_BYTES, _TILE_BYTES = 1024, 128
"""An open file holds so much memory for each page, and for each tile or strip."""
_SIDE_IMAGES = ("Thumbnail", "Label", "Macro", "Overview", "Map")
"""Scanners of slides add such pictures."""

# It logs what it then mends or passes over, and what would change a value is refused here.
logging.getLogger("tifffile").disabled = True


@contextmanager
def parsing(file: File) -> Iterator[None]:
    try:
        yield
    except (Refusal, MemoryError, OSError):
        raise
    except Exception as error:  # tifffile has no error of its own for most damage.
        raise damaged(file, str(error) or "its tags contradict each other") from error


def _tile_count(page: Directory) -> int:
    """A damaged count is left to the reading of the tag, so it is bounded by the file's size."""
    entries = filter(None, map(page.entries.get, (Code.STRIP_OFFSETS, Code.TILE_OFFSETS)))
    return min(sum(count for _, count, _ in entries), page.file.size // 4)


class TiffStore(Store):
    def __init__(self, file: File) -> None:
        self.file = file
        self._mask_file: TiffStore | None = None
        self.parents: dict[int, int | None] = {}
        """By its offset, a page hangs below the one of this number, or is in the chain."""
        with closed_on_error(file), parsing(file):
            self._follow_pages()
            self.ome = microscopy.document_of(self._first, file.path)
            if self.ome and self.ome.most_planes(self._first) > max(file.size, 2**20):
                raise too_small(file)
            own = self.ome.for_tifffile() if self.ome else {}
            self.tiff = tifffile.TiffFile(Stream(file), name="image.tif", _multifile=False, **own)
            self.images = self._images()
            self._tiles = sum(len(image.stored[1].sizes) for image in self.images.values())

    def _follow_pages(self) -> None:
        """tifffile may never leave a loop of pages, so they are followed here first."""
        self._first, _ = next(pages := pages_of(self.file))
        self.parents[self._first.offset] = None
        what, tiles = f"reading the pages of {self.file.path}", _tile_count(self._first)
        for page, parent in room.counted(pages, what, 2 * _PAGE_BYTES):
            self.parents[page.offset], tiles = parent, tiles + _tile_count(page)
        nbytes = len(self.parents) * _PAGE_BYTES + tiles * _TILE_BYTES
        room.check_room(what, nbytes, 3 * nbytes)

    def add_mask(self, other: "TiffStore") -> None:
        """Take the image of another file as the mask, if it is one for all bands."""
        self._mask_file = other
        (image, *_), (mask, *_) = self.images.values(), other.images.values()
        if mask.shape == image.page.shaped[2:4] and mask.dtype.str[1:] in ("b1", "u1"):
            mask.attributes.clear()
            self.images = {LONE_NAME: image, MASK_NAME: mask}

    def directory(self, offset: int) -> Directory:
        first = self._first
        return first if offset == first.offset else Directory(self.file, first.variant, offset)

    def _images(self) -> dict[str, Image]:
        """The first mask belongs to the first image. A smaller copy is no array of its own."""
        if not (every := self.tiff.series):
            raise damaged(self.file, "it has no image")
        whole = [s for s in every if not s.keyframe.is_reduced and s.name not in _SIDE_IMAGES]
        chosen = [series for series in whole if not series.keyframe.is_mask] or every[:1]
        names = [f"{LONE_NAME}{number or ''}" for number in range(len(chosen))]
        size = chosen[0].keyframe.shaped[2:4]
        masks = [s for s in whole if s not in chosen and tuple(s.shape) == size][:1]
        named = zip(
            [*names, MASK_NAME] if chosen[1:] or masks else [""], chosen + masks, strict=False
        )
        return {name: Image(self.file, s, self.directory(s.keyframe.offset)) for name, s in named}

    @property
    def footprint(self) -> int:
        return 16384 + _PAGE_BYTES * len(self.parents) + _TILE_BYTES * self._tiles

    def array(self, name: str) -> Array:
        return self.images[name].array()

    def close(self) -> None:
        for cyclic in (*self.tiff.series, self.tiff.pages, self.tiff):  # This frees the pages now.
            getattr(cyclic, "__dict__", {}).clear()
        self.file.close()
        if self._mask_file:
            self._mask_file.close()


def open_with_mask(path: AnyPath) -> TiffStore:
    store = TiffStore(locate(path).open())
    with closed_on_error(store.file):
        if has_mask_file(str(path)) and list(store.images) == [""]:
            store.add_mask(TiffStore(locate(f"{path}.msk").open()))
    return store


def has_mask_file(path: str) -> bool:
    return not is_url(path) and bool(locate(f"{path}.msk").kind())
