"""Coding one tile or strip. Deflate, zstd, LZMA and the predictors need no extra."""

import lzma
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.errors import size_text
from arraysplit_cli.formats.codecs import Deflate, OfNumcodecs, Step, Zstd
from arraysplit_cli.formats.quick_encoders import quickened
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.elements import dense, raw_bytes
from arraysplit_cli.model.layout import DType, Values

NONE, JPEG, DEFLATE, ZSTD = 1, 7, 8, 50000
WRITTEN = {NONE: "none", 5: "lzw", DEFLATE: "gzip", 32773: "packbits", 34925: "lzma", ZSTD: "zstd"}
"""These compressions take plain bytes, and lose nothing."""
SYNONYMS = {32946: DEFLATE, 50013: DEFLATE, 34926: ZSTD}
MAY_LOSE = {JPEG: "jpeg", 34712: "jpeg2000", 34887: "lerc", 50001: "webp", 50002: "jpegxl"}
MAY_LOSE |= {33003: "jpeg2000", 33005: "jpeg2000", 34892: "jpeg", 52546: "jpegxl"}
"""Tiles with these move as they are stored, and are never encoded again."""
FAX = dict.fromkeys((2, 3, 4), "ccitt")
DIFFERENCES, FLOAT_DIFFERENCES = 2, 3


class Coding(NamedTuple):
    """Where two are equal, a stored tile of one is a valid tile of the other."""

    dtype: DType
    bits: int
    compression: int
    predictor: int
    is_tiled: bool
    has_samples: bool
    """Whether the last axis holds the samples of a pixel."""
    blank: bytes
    """A tile that is not stored holds this element."""
    facts: str = ""
    """Only tifffile decodes the tiles if this is given, and it says all that they depend on."""


class _OfImagecodecs(Step):
    def __init__(self, name: str, row_bytes: int) -> None:
        self.name, self.row_bytes = name, row_bytes

    def encode(self, data: Any) -> Any:
        import imagecodecs

        if self.name == "lzw":
            return imagecodecs.lzw_encode(data)
        return imagecodecs.packbits_encode(data.reshape(-1, self.row_bytes), axis=-1)

    def decode(self, data: Any, most: int) -> Any:
        import imagecodecs

        found = getattr(imagecodecs, f"{self.name}_decode")(data, out=most + 1)
        if len(found) > most:
            raise ValueError(f"it would inflate past {size_text(most)}")
        return found


def step_of(compression: int, level: int | None = None, row_bytes: int = 1) -> Step | None:
    name = WRITTEN.get(compression, "none")
    if name == "gzip":
        return Deflate(6 if level is None else level)
    if name == "zstd":
        return Zstd(level or 0)
    if name == "lzma":
        return OfNumcodecs({"id": name, "check": lzma.CHECK_NONE, "preset": 1})
    return None if name == "none" else _OfImagecodecs(name, row_bytes)


class SegmentCodec:
    """It codes blocks with the axes rows, columns and samples. A strip may have fewer rows."""

    def __init__(
        self,
        coding: Coding,
        block: Shape,
        level: int | None = None,
        foreign: Callable[[Any, int], Values] | None = None,
        exact_level: bool = False,
    ) -> None:
        self.coding, self.block, self.foreign = coding, block, foreign
        self.row_bytes = -(-prod(block[1:]) * coding.bits // 8)
        step = step_of(coding.compression, level, self.row_bytes)
        self.step = step if exact_level or step is None else quickened(step)

    def decode(self, data: Any, number: int, rows: int) -> Values:
        """Return the block of this number in its page, of which so many rows are in the image."""
        if self.foreign:
            return self.foreign(data, number)
        dtype, bits, _, predictor = self.coding[:4]
        if self.step:
            data = self.step.decode(data, self.block[0] * self.row_bytes)
        if len(data) < rows * self.row_bytes:
            raise ValueError(f"it holds {len(data):,} bytes, not {rows * self.row_bytes:,}")
        stored = np.frombuffer(data, "u1", rows * self.row_bytes).reshape(rows, -1)
        shape = (rows, *self.block[1:])
        if bits % 8 or bits < 8 * dtype.itemsize:
            return _unpacked(stored, bits, prod(shape[1:])).astype(dtype).reshape(shape)
        if predictor == FLOAT_DIFFERENCES:
            planes = _summed(stored.reshape(rows, -1, shape[2])).reshape(rows, dtype.itemsize, -1)
            values = np.empty((rows, planes.shape[2], dtype.itemsize), "u1")
            for byte in range(dtype.itemsize):
                values[..., byte if dtype.byteorder == ">" else -1 - byte] = planes[:, byte]
            return values.view(dtype).reshape(shape)
        if predictor == DIFFERENCES:
            return _summed(stored.view(_word(dtype)).reshape(shape)).view(dtype)
        return stored.view(dtype).reshape(shape)

    def encode(self, values: Values) -> Any:
        dtype, bits, _, predictor = self.coding[:4]
        values, rows = dense(values), len(values)
        if bits == 1:
            values = np.packbits(values.reshape(rows, -1), axis=1)
        elif predictor == FLOAT_DIFFERENCES:
            planes = values.view("u1").reshape(rows, -1, dtype.itemsize).transpose(0, 2, 1)
            planes = planes if dtype.byteorder == ">" else planes[:, ::-1]
            values = _differences(planes.reshape(rows, -1, values.shape[2]))
        elif predictor == DIFFERENCES:
            values = _differences(values.view(_word(dtype)))
        data = raw_bytes(values)
        return self.step.encode(data) if self.step else data


def _word(dtype: DType) -> DType:
    """The predictor takes any sample as a whole number, even a float."""
    return np.dtype(f"{dtype.str[0]}u{dtype.itemsize}")


def _summed(differences: Values) -> Values:
    sums: Values = np.cumsum(differences, 1, differences.dtype.newbyteorder("="))
    return sums.astype(differences.dtype, copy=False)


def _differences(values: Values) -> Values:
    """One subtraction along all the rows is quicker than one for each."""
    out, samples = np.empty(values.shape, values.dtype), values.shape[2]
    line = values.reshape(-1)
    np.subtract(line[samples:], line[:-samples], out.reshape(-1)[samples:])
    out[:, 0] = values[:, 0]
    return out


def _unpacked(stored: Values, bits: int, count: int) -> Values:
    """Each row holds `count` numbers of so many bits, with the highest bit first."""
    digits = np.unpackbits(stored, axis=1, count=count * bits).reshape(len(stored), count, bits)
    values = digits[..., 0].astype(np.min_scalar_type(2**bits - 1))
    for place in range(1, bits):
        values <<= 1
        values |= digits[..., place]
    return values
