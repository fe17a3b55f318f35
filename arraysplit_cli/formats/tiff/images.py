"""The images of a TIFF that exists. tifffile tells their shapes, and which pages each has."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import tifffile

from arraysplit_cli import room
from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import Store
from arraysplit_cli.formats.flat import FlatArray
from arraysplit_cli.formats.tiff import coding, metadata, microscopy
from arraysplit_cli.formats.tiff.coding import Coding
from arraysplit_cli.formats.tiff.directories import Code, Directory, damaged, pages_of
from arraysplit_cli.formats.tiff.extra_codecs import Decoder
from arraysplit_cli.formats.tiff.segments import SegmentArray, Tables, grid_of
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import LONE_NAME
from arraysplit_cli.model.layout import Layout, Values
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import File
from arraysplit_cli.storage.base import Stream

MASK_NAME = "mask"
OF_TILES = (Code.PHOTOMETRIC, Code.FILL_ORDER, Code.EXTRA_SAMPLES, 347, 529, 530, 531, 532, 50674)
"""A lossy tile is decoded by these tags: its colours, JPEG's tables and LERC's parameters."""
_PAGE_BYTES, _TILE_BYTES = 1024, 128
"""An open file holds so much memory for each page, and for each tile or strip."""
_STRIP_BYTES = 2**18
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


class Image:
    """A series of pages. Its last axes are the rows, the columns and perhaps a pixel's samples."""

    def __init__(self, file: File, series: Any, directory: Directory) -> None:
        self.file, self.series, self.directory = file, series, directory
        self.page = page = series.keyframe
        shorts = page.samplesperpixel, page.photometric, page.compression, page.predictor
        longs = *page.shaped, page.tilewidth, page.tilelength, page.tiledepth, page.rowsperstrip
        if not all(isinstance(n, int) and n >= 0 for n in shorts + longs) or max(shorts) >= 2**16:
            raise damaged(file, "a tag that describes its pixels has an impossible value")
        if page.dtype is None or 0 in page.shaped:
            kind = f"{page.bitspersample} bits in the sample format {int(page.sampleformat)}"
            raise Refusal(f"{file.path} has samples of {kind}, or none, which is not supported.")
        self.dtype = np.dtype(directory.form.order + page.dtype.char)
        self.attributes = metadata.read(directory, self.dtype, page.samplesperpixel)
        self.shape, self.axes, self.dims = microscopy.axes_of(series, self.attributes)
        if prod(self.shape) // prod(page.shaped) > file.size:
            raise damaged(file, "it is too small for the image that it describes")
        plane = tuple(page.shaped[2:])
        self.has_samples = plane[2] > 1 or (self.shape[-3:] == plane and self.axes[-1] != "X")
        if self.shape[-3 if self.has_samples else -2 :] != plane[: 2 + self.has_samples]:
            # A description may give any shape of the right size. The pages then keep their own.
            count = prod(self.shape) // prod(page.shape)
            self.shape, self.axes = (count, *page.shape), "Q" + page.axes
            self.shape, self.axes = self.shape[count == 1 :], self.axes[count == 1 :]
            self.has_samples, self.dims = plane[2] > 1, ()
        self.compression = coding.SYNONYMS.get(page.compression, int(page.compression))
        self.predictor = int(page.predictor)

    @cached_property
    def pages(self) -> list[Any]:
        self.page.parent.pages.useframes = True  # A frame has only the places of its tiles.
        self.page.parent.pages.set_keyframe(self.page.treeindex[0])
        pages = list(self.series)
        if any(page is None for page in pages):
            raise damaged(self.file, "it lacks some of the planes that its description lists")
        return pages

    @cached_property
    def is_ours(self) -> bool:
        """Whether the tiles can be decoded without tifffile."""
        page, size = self.page, self.dtype.itemsize
        is_whole = page.bitspersample == 8 * size
        is_packed = page.sampleformat == 1 and isinstance(page.bitspersample, int)
        predictors = (1, 2, 3) if is_whole and size <= 8 else (1,)
        return (
            self.compression in coding.WRITTEN
            and (is_whole or (is_packed and page.bitspersample != 24))
            and self.predictor in predictors
            and page.fillorder == 1
            and not page.is_subsampled
        )

    @cached_property
    def stored(self) -> tuple[Layout, Tables]:
        page, shape, y = self.page, self.shape, len(self.shape) - 2 - self.has_samples
        block = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, None)
        chunk = [*[1] * y, block[0] or shape[y], block[1] or shape[y + 1], *shape[y + 2 :]]
        if page.is_tiled and page.tiledepth > 1 and y:
            chunk[y - 1] = page.tiledepth
        is_plain = self.is_ours and self.compression == self.predictor == 1 and not page.is_tiled
        row_bytes = -(-prod(shape[y + 1 :]) * page.bitspersample // 8) if is_plain else 0
        offsets, sizes = self._tables(grid_of(shape, tuple(chunk)), y, chunk[y], row_bytes)
        if is_plain and sizes.all():
            if page.bitspersample == 8 * self.dtype.itemsize and (
                np.array_equal(offsets[1:], (offsets + sizes)[:-1])
            ):
                return Layout(self.dtype, flat=True), Tables(offsets[:1], sizes[:1])
            if chunk[y] * row_bytes > 2 * _STRIP_BYTES:  # Any of their rows can be read alone.
                old, most = chunk[y], max(_STRIP_BYTES // row_bytes, 1)
                chunk[y] = next(n for n in range(most, 0, -1) if old % n == 0 or old == shape[y])
                by_plane = offsets.reshape(prod(shape[:y]), -1)
                offsets, sizes = _shorter_strips(by_plane, shape[y], old, chunk[y], row_bytes)
        blank = np.array(self.attributes.get(metadata.FILL, 0), self.dtype).tobytes()
        bits = page.bitspersample if isinstance(page.bitspersample, int) else 0
        facts = "" if self.is_ours else ascii(self.tile_tags)
        own = (self.dtype, bits, self.compression, self.predictor, page.is_tiled, self.has_samples)
        layout = Layout(self.dtype, chunk=tuple(chunk), encoding=Coding(*own, blank, facts))
        return layout, Tables(offsets, sizes)

    @property
    def tile_tags(self) -> list[list[Any]]:
        tags = ((c, self.directory.tag(c)) for c in OF_TILES if c in self.directory.entries)
        return [[int(code), tag.type, tag.values.tolist()] for code, tag in tags]

    def _tables(self, grid: Shape, y: int, rows: int, row_bytes: int) -> Tables:
        """`row_bytes` is given if the strips are not compressed, so that their sizes are known."""
        series, count, file = self.series, prod(grid), self.file
        # ImageJ gives a long stack only its first page.
        if row_bytes and series.is_truncated and series.dataoffset is not None:
            sizes = _strip_sizes(self.shape[y], rows, row_bytes, count, file)
            return self._checked(series.dataoffset + np.cumsum(sizes) - sizes, sizes)
        each = count // len(self.pages)
        if any(min(len(p.dataoffsets), len(p.databytecounts)) < each for p in self.pages) or (
            each * len(self.pages) != count
        ):
            raise damaged(file, f"it lists fewer than the {count:,} tiles or strips of its image")
        offsets = np.array([page.dataoffsets[:each] for page in self.pages], "u8").ravel()
        sizes = np.array([page.databytecounts[:each] for page in self.pages], "u8").ravel()
        offsets, sizes = (np.minimum(own, 2**61).astype("i8") for own in (offsets, sizes))
        if row_bytes:
            needed = _strip_sizes(self.shape[y], rows, row_bytes, count, file)
            # libtiff mends the size of a lone strip too, which old writers got wrong.
            sizes = needed if each == 1 else np.minimum(sizes, needed)
            if ((sizes < needed) & (sizes > 0) & (offsets > 0)).any():
                raise damaged(file, "a strip is too short for its rows")
        return self._checked(offsets, np.where(offsets > 0, sizes, 0))

    def _checked(self, offsets: Values, sizes: Values) -> Tables:
        if (end := int(np.max((offsets + sizes) * (sizes > 0)))) > self.file.size:
            fact = f"a tile or strip would end at byte {end:,} of its {self.file.size:,}"
            raise damaged(self.file, fact)
        return Tables(offsets, sizes)

    def array(self) -> Array:
        layout, tables = self.stored
        if layout.flat:
            return FlatArray(self.file, int(tables.offsets[0]), self.shape, layout)
        foreign = None if self.is_ours else Decoder(self.page, self.directory, self.dtype)
        return SegmentArray(self.file, self.shape, layout, tables, foreign=foreign)


def _shorter_strips(offsets: Values, length: int, old: int, rows: int, row_bytes: int) -> Tables:
    """Return strips of so many `rows`, within those of `old` rows that each plane has."""
    starts = np.arange(0, length, rows)
    offsets = (offsets[:, starts // old] + starts % old * row_bytes).ravel()
    return Tables(offsets, np.resize(np.minimum(rows, length - starts) * row_bytes, len(offsets)))


def _strip_sizes(length: int, rows: int, row_bytes: int, count: int, file: File) -> Values:
    if count > file.size or rows * row_bytes > 2**61:
        raise damaged(file, "it is too small for the image that it describes")
    return np.resize(np.minimum(rows, length - np.arange(0, length, rows)) * row_bytes, count)


def _tile_count(page: Directory) -> int:
    """A damaged count is left to the reading of the tag, so it is bounded by the file's size."""
    entries = filter(None, map(page.entries.get, (Code.STRIP_OFFSETS, Code.TILE_OFFSETS)))
    return min(sum(count for _, count, _ in entries), page.file.size // 4)


class TiffStore(Store):
    def __init__(self, file: File) -> None:
        self.file = file
        self._other: TiffStore | None = None
        try:
            with parsing(file):
                # tifffile may never leave a loop of pages, so they are followed here first.
                self._first = next(pages := pages_of(file))[0]
                self.parents: dict[int, int | None] = {self._first.offset: None}
                """By its offset, a page hangs below the one of this number, or is in the chain."""
                what, tiles = f"reading the pages of {file.path}", _tile_count(self._first)
                for page, parent in room.counted(pages, what, 2 * _PAGE_BYTES):
                    self.parents[page.offset], tiles = parent, tiles + _tile_count(page)
                nbytes = len(self.parents) * _PAGE_BYTES + tiles * _TILE_BYTES
                room.check_room(what, nbytes, 3 * nbytes)
                self.ome = microscopy.document_of(self._first, file.path)
                if self.ome and self.ome.most_planes(self._first) > max(file.size, 2**20):
                    raise damaged(file, "it is too small for the image that it describes")
                own = self.ome.for_tifffile() if self.ome else {}
                self.tiff = tifffile.TiffFile(
                    Stream(file), name="image.tif", _multifile=False, **own
                )
                self.images = self._images()
                self._bytes = sum(
                    _TILE_BYTES * len(i.stored[1].sizes) for i in self.images.values()
                )
        except BaseException:
            file.close()
            raise

    def add_mask(self, other: "TiffStore") -> None:
        """Take the image of another file as the mask, if it is one for all bands."""
        self._other, (image, *_), (mask, *_) = other, self.images.values(), other.images.values()
        if mask.shape == image.page.shaped[2:4] and mask.dtype.str[1:] in ("b1", "u1"):
            mask.attributes.clear()
            self.images = {LONE_NAME: image, MASK_NAME: mask}

    def directory(self, offset: int) -> Directory:
        first = self._first
        return first if offset == first.offset else Directory(self.file, first.form, offset)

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
        return 16384 + _PAGE_BYTES * len(self.parents) + self._bytes

    def array(self, name: str) -> Array:
        return self.images[name].array()

    def close(self) -> None:
        for cyclic in (*self.tiff.series, self.tiff.pages, self.tiff):  # This frees the pages now.
            getattr(cyclic, "__dict__", {}).clear()
        self.file.close()
        if self._other:
            self._other.close()
