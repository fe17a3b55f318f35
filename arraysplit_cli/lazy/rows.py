"""Arrays that are computed in stretches of their first axis, as ragged ones are."""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from arraysplit_cli.lazy import Files, Index, LazyArray
from arraysplit_cli.lazy.stored import Stored
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.elements import copy_elements
from arraysplit_cli.model.layout import DType, Layout, Values
from arraysplit_cli.model.tiling import Tiling

_last = threading.local()
"""A thread keeps the reader of its last array alone, as a reader holds what it last read."""


class RowArray(LazyArray):
    below: LazyArray
    is_by_rows = True

    def __init__(self, below: LazyArray, length: int, dtype: DType | None = None) -> None:
        super().__init__(below, (length, *below.shape[1:]), dtype or below.dtype)

    def rows(self, read: "RowReader", start: int, stop: int) -> Values:
        """Return a stretch that is not empty."""
        raise NotImplementedError

    def has_long_runs(self, row_bytes: int) -> bool:
        """Whether a scattered array can be read at random, and so needs no stages."""
        return False

    def read(self, files: Files, index: Index, out: Values) -> None:
        rows, *inner = index
        assert isinstance(rows, range)
        if getattr(_last, "key", None) != (key := (self, files, inner)):
            _last.key, _last.read = key, RowReader(files, inner)
        copy_elements(out, _last.read(self, rows.start, rows.stop).astype(out.dtype, copy=False))


class Constant(RowArray):
    """A small array that planning made, in the place of one that is stored."""

    def __init__(self, replaced: LazyArray, values: Values) -> None:
        tiling = Tiling.single(values.shape, Layout(values.dtype))
        LazyArray.__init__(
            self,
            Stored(values.shape, values.dtype, tiling, replaced.number),
            values.shape,
            values.dtype,
        )
        self.values, self.is_by_rows = values, bool(values.shape)

    def read(self, files: Files, index: Index, out: Values) -> None:
        copy_elements(out, np.array(self.values[np.ix_(*index)], out.dtype))

    def facts(self) -> Iterator[Any]:
        yield ["constant", xxhash.xxh3_128_hexdigest(ascii(self.values.tolist()).encode())]

    def rows(self, read: "RowReader", start: int, stop: int) -> Values:
        return self.values[start:stop]


class RowReader:
    """It reads stretches of any arrays, with one index on their other axes.

    Row arrays read on in small steps, and a little backwards. That must not decode a chunk each
    time, nor make an inflater start again, so the last stretch of each stored array is kept.
    """

    def __init__(self, files: Files, inner: Index = ()) -> None:
        self.files, self.inner, self.row_shape = files, inner, tuple(map(len, inner))
        self._kept: dict[LazyArray, tuple[int, Values]] = {}

    def __call__(self, array: LazyArray, start: int, stop: int) -> Values:
        if start == stop:
            return self.empty(array, 0)
        if isinstance(array, RowArray):
            return array.rows(self, start, stop)
        first, values = self._kept.get(array) or (-1, self.empty(array, 0))
        if not first <= start <= stop <= (end := first + len(values)):
            goes_on = first <= start <= end
            kept = values[start - first :] if goes_on else values[:0]
            ahead = min(end + 2 * chunk_length(array), array.shape[0]) if goes_on else 0
            first, values = start, self.empty(array, max(stop, ahead) - start)
            values[: len(kept)] = kept
            rest = range(start + len(kept), start + len(values))
            array.read(self.files, [rest, *self.inner], values[len(kept) :])
            self._kept[array] = first, values
        return values[start - first : stop - first]

    def empty(self, array: LazyArray, length: int) -> Values:
        return np.empty((length, *self.row_shape), array.dtype)

    def runs(self, array: LazyArray, starts: Values, stops: Values) -> Values | None:
        """Read many stretches end to end in one call, if the array is one flat file as it lies."""
        if not array.is_plain or max(map(len, array.tiling.spans)) > 1:
            return None
        (piece,) = array.tiling.owning(whole := Box.of(array.shape))
        is_as_stored = piece.layout.dtype == array.dtype and piece.box == whole
        if not (piece.layout.flat and is_as_stored) or piece.dropped:
            return None
        box = Box((0, *(i[0] for i in self.inner)), (0, *(i[-1] + 1 for i in self.inner)))
        values = self.empty(array, int((stops - starts).sum()))
        with self.files.lease(array.number, piece) as stored:
            stored.read_runs(box, 0, starts, stops, values)
        return values


def chunk_length(array: LazyArray) -> int:
    return (array.tiling.layouts[0].chunk or (0,))[0]
