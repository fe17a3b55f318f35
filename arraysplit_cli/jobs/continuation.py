"""Whether a coordinate is evenly spaced, so that a pad can continue it."""

from collections.abc import Sequence

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.jobs.inspect import Source
from arraysplit_cli.jobs.probe import read_blocks
from arraysplit_cli.model.box import replaced
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.plan.boundary import Pair

_BLOCK = 2**16


def can_continue(source: Source, variable: Variable, widths: Sequence[Pair]) -> bool:
    dtype, (length, *_) = variable.dtype, variable.shape
    if source.path is None or dtype.kind not in "iufM" or length < 2 or any(map(any, widths[1:])):
        return False
    shape = replaced(variable.shape, 0, _BLOCK)
    blocks = read_blocks(source.path, source.contents.format, variable.name, shape)
    kind = np.float64 if dtype.kind == "f" else np.int64
    last, low, high, largest = None, None, None, 0.0
    for block in blocks:
        values = block.astype(kind) if last is None else np.concatenate([last, block.astype(kind)])
        steps = np.diff(values, axis=0)
        low = steps.min(0) if low is None else np.minimum(low, steps.min(0))
        high = steps.max(0) if high is None else np.maximum(high, steps.max(0))
        last, largest = values[-1:], max(largest, float(np.abs(values).max()))
    assert low is not None and high is not None and last is not None
    slack = 4 * float(np.finfo(dtype).eps) * largest if dtype.kind == "f" else 0
    if not (np.all(high - low <= slack) and np.all(low != 0)):
        return False
    if dtype.kind in "iu":
        ends = [
            last.astype(object) + n * low.astype(object)
            for n in (widths[0][1], 1 - length - widths[0][0])
        ]
        if not np.iinfo(dtype).min <= np.min(ends) <= np.max(ends) <= np.iinfo(dtype).max:
            raise Refusal(
                f"continuing the coordinate {variable.name} would pass the range of {dtype}. "
                f"Leave it out with --exclude {variable.name}."
            )
    return True
