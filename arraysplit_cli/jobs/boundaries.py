"""The boundary of each array of a padded file: coordinates are continued, not padded."""

from collections.abc import Sequence

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.jobs.probe import read_blocks
from arraysplit_cli.plan.boundary import Boundary, Pair
from arraysplit_cli.plan.box import replaced
from arraysplit_cli.plan.contents import Contents, Variable, Warn
from arraysplit_cli.plan.groups import coordinates_and_bounds
from arraysplit_cli.plan.padding import Padding
from arraysplit_cli.plan.placement import Tiling

_BLOCK = 2**16


class Boundaries:
    def __init__(
        self, path: str | None, contents: Contents, padding: Padding | None, warn: Warn
    ) -> None:
        self.path, self.contents, self.padding, self.warn = path, contents, padding, warn
        self.coordinates = coordinates_and_bounds(contents) if padding else set()

    def around(
        self, variable: Variable, outputs: Tiling, axes: Sequence[int | None]
    ) -> Boundary | None:
        """None if the outputs do not overhang. `axes` are those that options are listed for."""
        extent = zip(variable.shape, *outputs.extent, strict=True)
        widths = tuple((-start, stop - length) for length, start, stop in extent)
        if self.padding is None or not variable.has_values or not any(map(any, widths)):
            return None
        if variable.name in self.coordinates:
            if self._can_continue(variable, widths):
                return Boundary("continue", widths)
            self.warn(
                f"the coordinate {variable.name} is not evenly spaced, so it is padded like data."
            )
        return self.padding.boundary(variable, widths, axes)

    def _can_continue(self, variable: Variable, widths: Sequence[Pair]) -> bool:
        dtype, (length, *_) = variable.dtype, variable.shape
        if self.path is None or dtype.kind not in "iufM" or length < 2 or any(map(any, widths[1:])):
            return False
        blocks = read_blocks(
            self.path, self.contents, variable, replaced(variable.shape, 0, _BLOCK)
        )
        kind = np.float64 if dtype.kind == "f" else np.int64
        last, low, high, largest = None, None, None, 0.0
        for block in blocks:
            values = (
                block.astype(kind) if last is None else np.concatenate([last, block.astype(kind)])
            )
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
