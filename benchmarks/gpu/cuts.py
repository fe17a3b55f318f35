"""The cuts that are measured. Each divides the columns of a 2-d array, so none is a plain copy."""

from typing import NamedTuple

import numpy as np


class Cut(NamedTuple):
    name: str
    dtype: str
    columns: int
    parts: int

    def shape(self, mib: int) -> tuple[int, int]:
        return max(mib * 2**20 // (self.columns * np.dtype(self.dtype).itemsize), 4), self.columns

    def __str__(self) -> str:
        return f"{self.name}: {self.columns:,} {self.dtype} columns in {self.parts:,} parts"


WIDE = Cut("wide", "float32", 32_768, 8)
NARROW = Cut("narrow", "float32", 4, 4)
MANY = Cut("many", "float32", 8192, 1024)
ALL = [
    WIDE,
    Cut("wide", "float32", 32_769 * 3, 3),  # Odd rows, which allow only 4-byte words.
    Cut("wide", "uint8", 32_769 * 3, 3),
    NARROW,
    Cut("narrow", "uint8", 3, 3),
    MANY,
    Cut("many", "float32", 1024, 1024),
]
