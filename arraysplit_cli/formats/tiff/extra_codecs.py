"""Decoding the tiles that `coding` cannot, with imagecodecs. None may outgrow its place."""

import struct
from math import prod
from typing import Any

import numpy as np
import tifffile

from arraysplit_cli.formats.tiff import coding
from arraysplit_cli.formats.tiff.directories import LONG, SHORT, Code, Directory, Tag, front_of
from arraysplit_cli.model.layout import DType, Values

_OLD_JPEG, _LERC = 6, 34887
_JPEG = (_OLD_JPEG, coding.JPEG, 33007, 34892)
_SELF_SIZED = (22610, 33003, 33004, 33005, 34712, 34933, 34934, 50001, 50002, 52546)
"""A tile in JPEG XR, JPEG 2000, PNG, WebP or JPEG XL states its own size, as one in JPEG does."""
_FAX_OPTIONS, _LERC_OPTIONS = (Code.FILL_ORDER, 292, 293), 50674
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_TOO_LARGE = "it would inflate beyond its size"


class Decoder:
    """It gives a tile or a strip of the page, as rows, columns and samples."""

    def __init__(self, page: Any, directory: Directory, dtype: DType) -> None:
        self.page, self.directory, self.dtype = page, directory, dtype
        rows = page.tiledepth * page.tilelength if page.is_tiled else page.rowsperstrip
        self.block = (rows, page.tilewidth or page.imagewidth, page.shaped[4])
        # Some writers round the rows of a strip up to their codec's blocks.
        self.most_values = (rows + 16) * prod(self.block[1:])

    def __call__(self, stored: Any, number: int) -> Values:
        import imagecodecs  # noqa: F401  # tifffile would only say that it has no such codec.

        page, data, number = self.page, bytes(stored), number % len(self.page.dataoffsets)
        try:
            values = self._decoded(data, number)
        except Exception as error:
            if page.compression == _OLD_JPEG:
                raise NotImplementedError("the JPEG of TIFF 6.0 is not supported") from error
            if "not supported" in str(error) or "not a known" in str(error):
                raise NotImplementedError(str(error)) from error
            if "buffer is smaller" in str(error):
                raise ValueError(_TOO_LARGE) from error
            raise
        return values.astype(self.dtype, copy=False)

    def _decoded(self, data: bytes, number: int) -> Values:
        page, values = self.page, np.empty(0)
        if page.compression == _LERC:
            return self._of_lerc(data)
        if page.compression in coding.FAX:
            return self._of_fax(data, number)
        if page.compression in _JPEG:
            if _values_in_jpeg((page.jpegheader or b"") + data) > self.most_values:
                raise ValueError(_TOO_LARGE)
        elif page.compression in _SELF_SIZED:
            values = tifffile.TIFF.DECOMPRESSORS[page.compression](data, out=self._room())
        if values.size != prod(self.block):  # tifffile knows how writers cut the last ones short.
            options = {"jpegtables": page.jpegtables, "jpegheader": page.jpegheader}
            values = page.decode(data, number, _fullsize=True, **options)[0]
        return values

    def _room(self) -> Any:
        """A codec that is given this refuses a larger image before it decodes any of it."""
        return bytearray(self.most_values * self.dtype.itemsize)

    def _of_fax(self, data: bytes, number: int) -> Values:
        """tifffile's decoder misreads some faxes, so libtiff is given a TIFF of the one strip."""
        import imagecodecs

        directory, rows = self.directory, self.page.decode(None, number)[2][1]
        sizes = {Code.WIDTH: self.block[1], Code.LENGTH: rows, Code.STRIP_SIZES: len(data)}
        tags = {int(code): Tag(LONG, [n]) for code, n in sizes.items()}
        tags |= directory.tags(_FAX_OPTIONS)
        tags[Code.COMPRESSION] = Tag(SHORT, [self.page.compression])
        tags[Code.PHOTOMETRIC] = tags[Code.STRIP_OFFSETS] = Tag(SHORT, [1])
        # The strip follows the tags, whose size does not depend on its offset.
        tags[Code.STRIP_OFFSETS] = Tag(LONG, [len(front_of(directory.variant, [tags]))])
        values: Values = imagecodecs.tiff_decode(bytes(front_of(directory.variant, [tags])) + data)
        return values

    def _of_lerc(self, data: bytes) -> Values:
        """libtiff stores NaN and transparency as LERC's masks, which tifffile passes over."""
        import imagecodecs

        _, width, samples = self.block
        _, outer, *_ = *self.directory.numbers(_LERC_OPTIONS), 0, 0
        if step := coding.step_of({1: coding.DEFLATE, 2: coding.ZSTD}.get(outer, coding.NONE)):
            data = bytes(step.decode(data, 2 * self.most_values * self.dtype.itemsize + 4096))
        values: Values
        values, masks = imagecodecs.lerc_decode(data, masks=True, out=self._room())
        if masks is not None and masks.ndim == 3:  # Each sample is a plane with its own mask.
            values, masks = np.moveaxis(values, 0, -1), np.moveaxis(masks, 0, -1)
        rows = len(values) if values.ndim > 1 else 1
        values = values.reshape(rows, width, -1).astype(self.dtype)
        valid = np.ones((rows, width, 1), bool) if masks is None else masks.reshape(rows, width, -1)
        if values.shape[2] == samples - 1:
            values = np.concatenate([values, valid * values.dtype.type(255)], axis=2)
        np.copyto(values, np.nan if self.dtype.kind == "f" else 0, where=~valid)
        return values


def _values_in_jpeg(data: bytes) -> int:
    """Return how many values the header of its frame promises."""
    at = 0
    while 0 <= (at := data.find(b"\xff", at)) < len(data) - 9:
        marker, length, _, rows, columns, samples = struct.unpack_from(">BHBHHB", data, at + 1)
        if marker in _JPEG_FRAMES:
            return int(rows * columns * samples)
        is_bare = marker in (0, 1, 0xFF) or 0xD0 <= marker <= 0xD9
        at += 1 if is_bare else 2 + length
    return 0
