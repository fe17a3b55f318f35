"""A hash of each part's values that does not depend on how they are read.

A part is cut into blocks by its shape and dtype alone. Each block is hashed with its number as the
seed, and the hashes are added, so they may come in any order. docs/manifest.md has the definition.
"""

import threading
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import numpy as np
from xxhash import xxh3_128_intdigest

from arraysplit_cli.engine.copy import Outputs
from arraysplit_cli.model.box import Box, Shape, cell, halved_to, with_ones
from arraysplit_cli.model.elements import convert, dense, packed, raw_bytes, string_bytes, view_of
from arraysplit_cli.model.layout import DType, Layout, Values
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.model.tiling import Piece
from arraysplit_cli.plan import Plan

_BLOCK_BYTES = 2**17
_OBJECT_BYTES = 128
"""An element of variable length counts as this many bytes."""

Sums = Counter[tuple[int, int]]
"""The hashes are added up for each array and file."""


def block_shape(shape: Shape, dtype: DType) -> Shape:
    return halved_to(shape, _BLOCK_BYTES // (_OBJECT_BYTES if dtype.hasobject else dtype.itemsize))


def hashing_plan(plan: Plan, files: int) -> Plan:
    """Return a plan whose outputs have the hash's blocks as their chunks."""
    outputs = plan.outputs

    @cache
    def layout(shape: Shape) -> Layout:
        return Layout(plan.dtype, chunk=with_ones(block_shape(shape, plan.dtype), outputs.dropped))

    layouts = [layout(outputs.stored_shape(n)) for n in range(files if any(outputs.strides) else 1)]
    return plan._replace(outputs=replace(outputs, layouts=layouts), direct=False)


class Checksums(Outputs):
    def __init__(self, skipped: Container[int] = ()) -> None:
        self.skipped = skipped
        self.findings: Sums = Counter()
        self._lock = threading.Lock()

    def wants(self, file: int) -> bool:
        return file not in self.skipped

    @contextmanager
    def lease(self, array: int, piece: Piece) -> Iterator[Array]:
        yield (hasher := _Hasher(piece.local(piece.box).shape))
        with self._lock:
            self.findings[array, piece.file] += hasher.total


def digest(sums: Sums, array: int, file: int) -> str:
    return f"{sums[array, file] % 2**128:032x}"


class _Hasher(Array):
    def __init__(self, shape: Shape) -> None:
        self.shape, self.total = shape, 0

    def write(self, box: Box, values: Values) -> None:
        block = block_shape(self.shape, values.dtype)
        counts = list(map(len, Box.of(self.shape).cell_ranges(block)))
        for index in box.cells(block):
            number = 0
            for place, count in zip(index, counts, strict=True):
                number = number * count + place
            part = view_of(values, cell(index, block).meet(box).relative_to(box.start))
            self.total += xxh3_128_intdigest(canonical(part), number)


def canonical(values: Values) -> memoryview:
    """Return bytes that depend on the values alone: little-endian, row-major, without padding."""
    if values.dtype.hasobject:
        return memoryview(b"".join(map(canonical_element, values.flat)))
    return raw_bytes(dense(convert(values, packed(values.dtype).newbyteorder("<")))).data


def canonical_element(element: object) -> bytes:
    if isinstance(element, str | bytes):
        data = string_bytes(element)
    elif isinstance(element, np.void) and element.dtype.hasobject:
        data = b"".join(canonical_element(element[name]) for name in element.dtype.names or ())
    elif isinstance(element, np.ndarray | np.generic):
        data = bytes(canonical(np.asarray(element)))
    elif hasattr(element, "__bytes__"):
        data = element.__bytes__()
    else:
        data = repr(element).encode()
    return len(data).to_bytes(8, "little") + data
