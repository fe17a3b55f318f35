"""Slabs made from arrays, and what NumPy says that their outputs are."""

from functools import partial
from itertools import pairwise, product

import numpy as np

from arraysplit_cli.backends import Input, Slab
from arraysplit_cli.model.box import Box
from arraysplit_cli.plan.boundary import Fold


def grid(*edges):
    """The boxes between these edges of each axis, in row-major order."""
    return [
        Box(tuple(low for low, _ in spans), tuple(high for _, high in spans))
        for spans in product(*map(pairwise, edges))
    ]


def as_bytes(values):
    """So that NumPy copies a struct's padding too."""
    return values.view(f"V{values.itemsize}")


def _fill(values, out):
    assert (out.shape, out.dtype) == (values.shape, values.dtype)
    as_bytes(out)[...] = as_bytes(values)


def slab_of(block, inputs=None, outputs=None, order="C", folds=None):
    shape = tuple(fold.stop - fold.start for fold in folds) if folds else block.shape
    fills = [Input(b, partial(_fill, block[b.slices])) for b in inputs or [Box.of(block.shape)]]
    return Slab(block.dtype, order, block.shape, fills, folds, outputs or [Box.of(shape)])


def folded(canvas, mode, window):
    """The folds, the block and the slab for a `window` that may overhang the canvas."""
    folds = [Fold(mode, *axis) for axis in zip(canvas.shape, *window, strict=True)]
    widths = [(max(-fold.start, 0), max(fold.stop - fold.length, 0)) for fold in folds]
    numbers = np.pad(np.arange(canvas.size).reshape(canvas.shape), widths, mode)
    numbers = numbers[window.moved_by(tuple(before for before, _ in widths)).slices]
    kept = [np.concatenate([np.arange(*span) for span in fold.ranges]) for fold in folds]
    block, slab = as_bytes(canvas)[np.ix_(*kept)], as_bytes(canvas).ravel()[numbers]
    return folds, block.view(canvas.dtype), slab.view(canvas.dtype)


def check(rearranger, slab, expected):
    """Each output is looked at before the next is asked for, as the contract demands."""
    for box, part in zip(slab.outputs, rearranger.rearrange(slab), strict=True):
        assert (part.shape, part.dtype) == (box.shape, slab.dtype)
        assert part.flags[f"{slab.order}_CONTIGUOUS"]
        # In older NumPy, `tobytes` takes at most 32 axes unless the array is contiguous.
        same = as_bytes(part).ravel().tobytes() == as_bytes(expected)[box.slices].ravel().tobytes()
        assert same, f"wrong values in {box}"
