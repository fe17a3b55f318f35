"""One image of a TIFF that exists: its shape, and where its tiles or strips lie."""

from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.flat import FlatArray
from arraysplit_cli.formats.tiff import coding, metadata, microscopy
from arraysplit_cli.formats.tiff.coding import Coding
from arraysplit_cli.formats.tiff.directories import Code, Directory, damaged, too_small
from arraysplit_cli.formats.tiff.extra_codecs import Decoder
from arraysplit_cli.formats.tiff.segments import SegmentArray, SegmentTable, grid_of, strip_sizes
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.layout import Layout, Values
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import File

OF_TILES = (Code.PHOTOMETRIC, Code.FILL_ORDER, Code.EXTRA_SAMPLES, 347, 529, 530, 531, 532, 50674)
"""A lossy tile is decoded by these tags: its colours, JPEG's tables and LERC's parameters."""
_STRIP_BYTES = 2**18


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
        self.dtype = np.dtype(directory.variant.order + page.dtype.char)
        self.attributes = metadata.read(directory, self.dtype, page.samplesperpixel)
        self.shape, self.axes, self.dims = microscopy.axes_of(series, self.attributes)
        if prod(self.shape) // prod(page.shaped) > file.size:
            raise too_small(file)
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
    def is_decoded_here(self) -> bool:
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
    def stored(self) -> tuple[Layout, SegmentTable]:
        page, shape, y = self.page, self.shape, len(self.shape) - 2 - self.has_samples
        block = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, None)
        chunk = [*[1] * y, block[0] or shape[y], block[1] or shape[y + 1], *shape[y + 2 :]]
        if page.is_tiled and page.tiledepth > 1 and y:
            chunk[y - 1] = page.tiledepth
        is_plain = (
            self.is_decoded_here and self.compression == self.predictor == 1 and not page.is_tiled
        )
        row_bytes = -(-prod(shape[y + 1 :]) * page.bitspersample // 8) if is_plain else 0
        offsets, sizes = self._tables(grid_of(shape, tuple(chunk)), y, chunk[y], row_bytes)
        if is_plain and sizes.all():
            if page.bitspersample == 8 * self.dtype.itemsize and (
                np.array_equal(offsets[1:], (offsets + sizes)[:-1])
            ):
                return Layout(self.dtype, flat=True), SegmentTable(offsets[:1], sizes[:1])
            if chunk[y] * row_bytes > 2 * _STRIP_BYTES:  # Any of their rows can be read alone.
                old, most = chunk[y], max(_STRIP_BYTES // row_bytes, 1)
                chunk[y] = next(n for n in range(most, 0, -1) if old % n == 0 or old == shape[y])
                by_plane = offsets.reshape(prod(shape[:y]), -1)
                offsets, sizes = _shorter_strips(by_plane, shape[y], old, chunk[y], row_bytes)
        blank = np.array(self.attributes.get(metadata.FILL, 0), self.dtype).tobytes()
        bits = page.bitspersample if isinstance(page.bitspersample, int) else 0
        facts = "" if self.is_decoded_here else ascii(self.tile_tags)
        own = (self.dtype, bits, self.compression, self.predictor, page.is_tiled, self.has_samples)
        layout = Layout(self.dtype, chunk=tuple(chunk), encoding=Coding(*own, blank, facts))
        return layout, SegmentTable(offsets, sizes)

    @property
    def tile_tags(self) -> list[list[Any]]:
        tags = self.directory.tags(OF_TILES)
        return [[code, tag.type, tag.values.tolist()] for code, tag in tags.items()]

    def _tables(self, grid: Shape, y: int, rows: int, row_bytes: int) -> SegmentTable:
        """`row_bytes` is given if the strips are not compressed, so that their sizes are known."""
        series, count, file = self.series, prod(grid), self.file
        if row_bytes and (count > file.size or rows * row_bytes > 2**61):
            raise too_small(file)
        # ImageJ gives a long stack only its first page.
        if row_bytes and series.is_truncated and series.dataoffset is not None:
            sizes = strip_sizes(self.shape[y], rows, row_bytes, count)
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
            needed = strip_sizes(self.shape[y], rows, row_bytes, count)
            # libtiff mends the size of a lone strip too, which old writers got wrong.
            sizes = needed if each == 1 else np.minimum(sizes, needed)
            if ((sizes < needed) & (sizes > 0) & (offsets > 0)).any():
                raise damaged(file, "a strip is too short for its rows")
        return self._checked(offsets, np.where(offsets > 0, sizes, 0))

    def _checked(self, offsets: Values, sizes: Values) -> SegmentTable:
        if (end := int(np.max((offsets + sizes) * (sizes > 0)))) > self.file.size:
            fact = f"a tile or strip would end at byte {end:,} of its {self.file.size:,}"
            raise damaged(self.file, fact)
        return SegmentTable(offsets, sizes)

    def array(self) -> Array:
        layout, tables = self.stored
        if layout.flat:
            return FlatArray(self.file, int(tables.offsets[0]), self.shape, layout)
        foreign = None if self.is_decoded_here else Decoder(self.page, self.directory, self.dtype)
        return SegmentArray(self.file, self.shape, layout, tables, foreign=foreign)


def _shorter_strips(
    offsets: Values, length: int, old: int, rows: int, row_bytes: int
) -> SegmentTable:
    """Return strips of so many `rows`, within those of `old` rows that each plane has."""
    starts = np.arange(0, length, rows)
    offsets = (offsets[:, starts // old] + starts % old * row_bytes).ravel()
    return SegmentTable(offsets, strip_sizes(length, rows, row_bytes, len(offsets)))
