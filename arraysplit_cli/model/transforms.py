"""Elementwise changes to values, which are made as the sources are read."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from arraysplit_cli.model.box import Box, halved_to
from arraysplit_cli.model.casting import UnfitElement, cast, unfit_at
from arraysplit_cli.model.elements import dtype_to_json, is_dense, opaque, view_of
from arraysplit_cli.model.layout import DType, Values

_BLOCK_ELEMENTS = 2**15


class Step(Protocol):
    """A step is an immutable value."""

    @property
    def dtype(self) -> DType:
        """The results have this dtype."""

    def apply(self, values: Values, out: Values) -> None:
        """Fill `out`, or raise UnfitElement for the first element that has no result."""

    def __hash__(self) -> int: ...

    def facts(self) -> Any:
        """Return JSON that tells this step from any other, for the fingerprint of a job."""


Transform = tuple[Step, ...]


class Cast(NamedTuple):
    dtype: DType
    may_round: bool = False
    """Whether some values may lose digits."""

    def apply(self, values: Values, out: Values) -> None:
        cast(values, out)

    def facts(self) -> Any:
        return ["cast", dtype_to_json(self.dtype)]


class Lookup(NamedTuple):
    """It gives each code of a category its entry in a table. The last is for the code -1."""

    table: tuple[Any, ...]
    dtype: DType

    def apply(self, values: Values, out: Values) -> None:
        if (unknown := (values < -1) | (values >= len(self.table) - 1)).any():
            raise unfit_at(values, unknown, "which is the code of no category")
        out[...] = np.array(self.table, object if self.dtype.hasobject else None)[values]

    def facts(self) -> Any:
        return ["look up", self.table]


def transform(steps: Transform, values: Values, out: Values) -> None:
    """Apply the steps in blocks that fit the cache, so that their temporaries stay small."""
    table = _table(steps, values.dtype, out.dtype) if values.size > _BLOCK_ELEMENTS else None
    if table is not None and is_dense(values, "C") and is_dense(out, "C"):
        codes, results = opaque(values).reshape(-1), opaque(out).reshape(-1)
        for start in range(0, len(codes), _BLOCK_ELEMENTS):
            block = slice(start, start + _BLOCK_ELEMENTS)
            table.take(codes[block], out=results[block], mode="wrap")
        return
    errors = []
    most = _BLOCK_ELEMENTS * 8 // max(values.itemsize, out.itemsize, 8)
    for box in Box.of(values.shape).tiles(halved_to(values.shape, most)):
        try:
            _apply(steps, view_of(values, box), view_of(out, box))
        except UnfitElement as error:
            error.position = tuple(map(sum, zip(error.position, box.start, strict=True)))
            errors.append(error.with_traceback(None))
    if errors:
        raise min(errors, key=lambda error: error.position)


def _apply(steps: Sequence[Step], values: Values, out: Values) -> None:
    for number, step in enumerate(steps, 1):
        is_last = number == len(steps) and step.dtype == out.dtype
        step.apply(values, result := out if is_last else np.empty(values.shape, step.dtype))
        values = result
    if values is not out:  # Inputs of a join may differ in byte order, or in the width of text.
        out[...] = values


@lru_cache(maxsize=8)
def _table(steps: Transform, source: DType, target: DType) -> Values | None:
    """Return the result for each bit pattern of a small integer, as looking up beats arithmetic."""
    if source.kind not in "iu" or source.itemsize > 2 or all(type(s) is Cast for s in steps):
        return None
    patterns = np.arange(256**source.itemsize, dtype=f"u{source.itemsize}").view(source)
    try:
        _apply(steps, patterns, table := np.empty(len(patterns), target))
    except UnfitElement:  # The values that do occur may all fit.
        return None
    return opaque(table)
