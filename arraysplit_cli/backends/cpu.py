"""Rearranging slabs with NumPy, in buffers that are reused."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from arraysplit_cli.backends import Backend, Rearranger, Slab
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.elements import (
    copy_elements,
    from_bytes,
    is_dense,
    new_array,
    opaque,
    view_of,
)
from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.boundary import Fold

_MAX_INDICES = 2**15
"""Indices are listed this many at a time, as their 8 bytes may be far more than an element's."""


class CpuBackend:
    workers, copies, room = 1, 0, 0

    def notes(self, plans: Sequence[Plan]) -> Iterator[str]:
        return iter(())

    def rearranger(self) -> Rearranger:
        return CpuRearranger()


def open_backend(device: int) -> Backend:
    return CpuBackend()


class CpuRearranger:
    device_bytes = 0

    def __init__(self) -> None:
        self._buffers: dict[str, Values] = {}

    def rearrange(self, slab: Slab) -> Iterator[Values]:
        values = self._array("block", slab, slab.shape)
        for box, fill in slab.inputs:
            target = view_of(values, box)
            if is_dense(target, slab.order):
                fill(target)
            else:
                fill(scratch := self._array("scratch", slab, box.shape))
                copy_elements(target, scratch)
        if slab.folds is not None:
            shape = tuple(fold.stop - fold.start for fold in slab.folds)
            block, values = values, self._array("padded", slab, shape)
            _pad(opaque(values), opaque(block), slab.folds)
        for box in slab.outputs:
            part = view_of(values, box)
            if not is_dense(part, slab.order):
                copy_elements(scratch := self._array("scratch", slab, box.shape), part)
                part = scratch
            yield part

    def _array(self, purpose: str, slab: Slab, shape: Shape) -> Values:
        if slab.dtype.hasobject:
            return np.empty(shape, slab.dtype, slab.order)
        nbytes = prod(shape) * slab.dtype.itemsize
        if len(self._buffers.get(purpose, ())) < nbytes:
            self._buffers.pop(purpose, None)  # Free it before its successor is made.
            self._buffers[purpose] = new_array((nbytes,), np.dtype(np.uint8))
        return from_bytes(self._buffers[purpose], slab.dtype, shape, slab.order)


def _pad(padded: Values, block: Values, folds: Sequence[Fold]) -> None:
    for zones in product(*map(_zones, folds)):
        part = block[
            tuple(taken if isinstance(taken, slice) else slice(None) for _, taken in zones)
        ]
        picks = [(axis, taken()) for axis, (_, taken) in enumerate(zones) if callable(taken)]
        # The pick that shrinks the block most comes first, so that no step is larger than it.
        for axis, indices in sorted(picks, key=lambda pick: len(pick[1]) / part.shape[pick[0]]):
            part = part[(slice(None),) * axis + (indices,)]
        copy_elements(padded[tuple(place for place, _ in zones)], part)


def _zones(fold: Fold) -> list[tuple[slice, Any]]:
    """Return the stretches of an axis, each with a slice of the block or a function for indices."""
    zones: list[tuple[slice, Any]] = []
    low, high = max(fold.start, 0), min(fold.stop, fold.length)
    if low < high:
        first = int(fold.positions(low, low + 1)[0])
        zones.append((slice(low - fold.start, high - fold.start), slice(first, first + high - low)))
    for start, stop in ((fold.start, min(fold.stop, 0)), (max(fold.start, fold.length), fold.stop)):
        for low in range(start, stop, _MAX_INDICES):
            high = min(low + _MAX_INDICES, stop)
            zones.append(
                (slice(low - fold.start, high - fold.start), partial(fold.positions, low, high))
            )
    return zones
