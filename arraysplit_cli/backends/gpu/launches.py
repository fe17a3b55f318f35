"""What each kernel of kernels.cu is told. It is pure arithmetic, and needs no device."""

from collections.abc import Sequence
from itertools import accumulate, groupby
from math import gcd, prod
from typing import Literal, NamedTuple

import numpy as np

from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.layout import Order, Values
from arraysplit_cli.plan.boundary import Fold

WORDS = (1, 2, 4, 8, 16)
KERNELS = tuple(f"{kind}_{word}" for kind in ("scatter", "gather", "pad") for word in WORDS)
THREADS = 256
_DEPTH = 8
"""This number and THREADS must equal those in kernels.cu."""
MAX_BLOCKS = 2**20
"""If there are more tiles than this, each block strides over several."""
ALIGNMENT = 32
"""Each packed part starts on a sector of the card's memory."""
_TILE_BYTES = 16 * 1024
"""A tile of this size is enough work to repay a block's binary search."""
_GROUP_ROW_BYTES = 512
_MAX_GROUP = 32

Direction = Literal["scatter", "gather"]


class Launch(NamedTuple):
    """The kernel's arguments are the source, the target, `table` on the device, and `scalars`."""

    kernel: str
    blocks: int
    table: Values
    scalars: tuple[int, ...]


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def packing(boxes: Sequence[Box], itemsize: int) -> list[int]:
    """Return the byte at which each box starts if they are laid end to end, and then the total."""
    return [0, *accumulate(aligned(box.size * itemsize) for box in boxes)]


def divisor(n: int) -> tuple[int, int]:
    """Return (magic, shift) such that `i // n == (2 * i * magic >> 64) >> shift` for i < 2**63."""
    shift = (n - 1).bit_length()
    return -(-(1 << (63 + shift)) // n), shift


def move_parts(
    kind: Direction,
    shape: Shape,
    itemsize: int,
    order: Order,
    boxes: Sequence[Box],
    places: Sequence[int],
) -> Launch:
    """Plan the copy between a slab of `shape` and its non-empty `boxes`, packed at `places`."""
    origins, sizes, spans, gaps = _geometry(shape, itemsize, order, boxes)
    runs = np.where(gaps > 0, sizes[:, None] // spans, 1).max(1, initial=1)
    group = _group_size(len(boxes), int(sizes.sum() // runs.sum()))
    # The word is the largest power of two that divides all of these.
    measures = np.concatenate([origins, sizes, gaps.ravel(), spans[gaps > 0]])
    word = gcd(WORDS[-1], int(np.bitwise_or.reduce(measures)))

    rows = np.empty((len(boxes), 1 + gaps.shape[1], 3), np.uint64)
    rows[:, 0] = np.stack([np.array(places), sizes, origins], 1) // word
    rows[:, 1:, :2] = _divisors(np.maximum(spans // word, 1))
    rows[:, 1:, 2] = gaps // word
    in_slab_order = np.argsort(origins)  # This makes a group's parts neighbours.

    lanes = THREADS // group
    tile_words = lanes * max(_DEPTH, _TILE_BYTES // (THREADS * word))
    longest = np.maximum.reduceat(sizes[in_slab_order] // word, np.arange(0, len(boxes), group))
    cuts = np.cumsum(np.append(0, -(-longest // tile_words))).astype(np.uint64)
    tiles = int(cuts[-1])
    table = np.concatenate([cuts[:-1], rows[in_slab_order].ravel()])
    scalars = (tiles, len(longest), len(boxes), gaps.shape[1], lanes.bit_length() - 1, tile_words)
    return Launch(f"{kind}_{word}", min(tiles, MAX_BLOCKS), table, scalars)


def _geometry(
    shape: Shape, itemsize: int, order: Order, boxes: Sequence[Box]
) -> tuple[Values, Values, Values, Values]:
    """Return terms that put byte i of box b at `origins[b] + i + sum(i // spans[b] * gaps[b])`.

    Columns 2:5 of a (100, 8) slab of bytes have origin 2, one span of 3 and one gap of 5. An axis
    that interrupts no box has no column, which is how contiguous runs merge.
    """
    innermost_first = slice(None, None, 1 if order == "F" else -1)
    corners = np.array(boxes, np.int64).reshape(len(boxes), 2, len(shape))[..., innermost_first]
    starts, lengths = corners[:, 0], corners[:, 1] - corners[:, 0]
    whole = np.array(shape[innermost_first], np.int64)
    strides = itemsize * whole.cumprod() // whole
    sizes, spans = itemsize * lengths.prod(1), itemsize * lengths.cumprod(1)
    gaps = np.where(spans < sizes[:, None], (whole - lengths) * strides, 0)
    interrupting = gaps.any(0)
    return starts @ strides, sizes, spans[:, interrupting], gaps[:, interrupting]


def _group_size(parts: int, mean_row_bytes: int) -> int:
    """Return how many parts share a block. It is a power of two, and larger for narrow parts."""
    group = 1
    while group < min(parts, _MAX_GROUP) and 2 * group * mean_row_bytes <= _GROUP_ROW_BYTES:
        group *= 2
    return group


def _divisors(spans: Values) -> Values:
    distinct = sorted(set(spans.ravel().tolist()))
    pairs = np.array([divisor(n) for n in distinct], np.uint64).reshape(-1, 2)
    return pairs[np.searchsorted(distinct, spans)]


def overhangs(fold: Fold) -> bool:
    return fold.start < 0 or fold.stop > fold.length


def pad(folds: Sequence[Fold], itemsize: int, order: Order) -> Launch:
    """Plan the copy from the block to the padded slab. At least one fold must overhang."""
    axes = _merged(folds if order == "F" else folds[::-1])
    if not overhangs(axes[0]):
        itemsize *= axes.pop(0).length
    word = gcd(WORDS[-1], itemsize)
    span = stride = itemsize // word
    rows = []
    for fold in axes:
        rows.append(_fold_row(fold, span, stride))
        span *= fold.stop - fold.start
        stride *= sum(stop - start for start, stop in fold.ranges)
    table = np.array([n % 2**64 for row in reversed(rows) for n in row], np.uint64)
    blocks = min(-(-span // (THREADS * _DEPTH)), MAX_BLOCKS)
    return Launch(f"pad_{word}", blocks, table, (len(rows), span))


def _merged(folds: Sequence[Fold]) -> list[Fold]:
    """Merge neighbouring axes that are not padded, since they act as one."""
    merged: list[Fold] = []
    for padded, run in groupby(folds, overhangs):
        if padded:
            merged += run
        else:
            length = prod(fold.stop - fold.start for fold in run)
            merged.append(Fold("edge", length, 0, length))
    return merged


def _fold_row(fold: Fold, span: int, stride: int) -> tuple[int, ...]:
    """Return the fields of `struct Fold` in kernels.cu."""
    (low, high), *rest = fold.ranges
    seam, skipped = (high, rest[0][0] - high) if rest else (0, low)
    return (
        *(*divisor(span), span, stride),
        *(fold.start, fold.length, min(fold.stop, fold.length)),
        *(0 if fold.mode == "edge" else fold.period, *divisor(fold.period)),
        *(fold.start % fold.period, fold.period - (fold.mode == "symmetric")),
        *(seam, skipped),
    )
