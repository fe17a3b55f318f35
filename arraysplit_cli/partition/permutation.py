"""`numpy.random.RandomState(seed).permutation`, in half the time and half the memory.

NumPy goes from the last row to the first, and swaps each with a random one that is not after it.
It has promised never to change that. Here thousands of those swaps are done at once, so that the
processor need not wait for one row's memory before it asks for the next.
"""

from math import isqrt

import numpy as np

from arraysplit_cli.model.index_map import index_dtype
from arraysplit_cli.model.layout import Values

_FEW_ROWS = 2**20
"""So many rows lie in the processor's cache, where NumPy's own loop is the quicker."""


def permutation(count: int, seed: int) -> Values:
    random, rows = np.random.RandomState(seed), np.arange(count, dtype=index_dtype(count))
    while _FEW_ROWS < count < 2**32:
        partners = _draw_partners(random, count - 1)
        _swap(rows[:count], partners)
        count -= len(partners)
    random.shuffle(rows[:count])
    return rows


def _draw_partners(random: np.random.RandomState, last: int) -> Values:
    """Return the partners of the rows from `last` downwards.

    NumPy draws as many bits as the row's number has, and draws again if they exceed it.
    """
    mask = 2 ** last.bit_length() - 1
    # So few draws seldom meet each other, and never reach a row with fewer bits.
    count = min(8 * isqrt(last), last - mask // 2)
    drawn = random.randint(0, 2**32, count, np.uint32) & mask
    is_kept = drawn <= last - count
    # Whether a draw close to `last` is kept depends on how many were kept before it.
    close = np.flatnonzero((drawn <= last) ^ is_kept)
    kept_before = np.flatnonzero(is_kept).searchsorted(close)
    for place, before in zip(close.tolist(), kept_before.tolist(), strict=True):
        if drawn[place] <= last - before:
            is_kept[place], last = True, last - 1
    return np.asarray(drawn.take(np.flatnonzero(is_kept)), np.intp)


def _swap(rows: Values, partners: Values) -> None:
    """Swap the last row with the first partner, the one before it with the second, and so on."""
    last, steps = len(rows) - 1, np.arange(len(partners), dtype=rows.dtype)
    tail = rows[::-1][: len(partners)]
    ours, theirs = tail.copy(), rows.take(partners)
    # Of the swaps that share a partner, only one finds its own mark there.
    rows[partners] = steps
    marks = rows.take(partners)
    shared, in_tail = np.flatnonzero(marks != steps), np.flatnonzero(partners > last - len(steps))
    meeting = np.concatenate([shared, marks[shared], in_tail, last - partners[in_tail]])
    rows[partners], tail[:] = ours, theirs
    # The few swaps that meet in a row are undone, and done in their order.
    rows[partners[meeting]], tail[meeting] = theirs[meeting], ours[meeting]
    view = rows.data
    for step in sorted(set(meeting.tolist())):
        row, partner = last - step, partners.item(step)
        view[row], view[partner] = view[partner], view[row]
