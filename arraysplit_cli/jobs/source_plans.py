"""The plans of the jobs that read one source: `split`, `pad` and `verify`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import coordinates_and_bounds
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.jobs.outputs import with_true_extent
from arraysplit_cli.jobs.probe import source_blocks
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.box import replaced
from arraysplit_cli.model.constants import UnfitValue
from arraysplit_cli.model.contents import Contents, Variable, Warn
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.boundary import Boundary, Pair
from arraysplit_cli.plan.padding import Padding


class SourcePlanner:
    def __init__(self, source: Source, padding: Padding | None, warn: Warn) -> None:
        self.source, self.padding, self.warn = source, padding, warn
        self.variables = source.variables
        self._coordinates = coordinates_and_bounds(source.contents) if padding else set()

    def plan(self, name: str, outputs: Tiling, axes: Sequence[int | None]) -> Plan:
        """`axes` are those that the padding's options are listed for."""
        boundary = self._boundary(self.variables[name], outputs, axes)
        return self.source.plan(name, outputs)._replace(boundary=boundary)

    def with_true_metadata(self, changed: Mapping[str, Sequence[int]], *lengths: Any) -> Contents:
        """Return the source's contents, for outputs in which these axes get another extent."""
        contents = with_true_extent(self.source.contents, changed, self.warn, *lengths)
        padded = {name for name in self._coordinates if changed.get(name)}

        def without_valid_range(variable: Variable) -> Variable:
            """A coordinate is continued past its range, where readers would mask it."""
            keys = [
                k for k in ("valid_min", "valid_max", "valid_range") if k in variable.attributes
            ]
            if variable.name not in padded or not keys:
                return variable
            self.warn(
                f"the pad may pass the {list_text(keys)} of {variable.name}, which is left out."
            )
            return variable.with_attributes(dict.fromkeys(keys))

        def with_mark(variable: Variable) -> Variable:
            """Not every reader knows a fill value that no attribute names."""
            from arraysplit_cli.conventions.cf import packing

            is_padded = changed.get(variable.name) and variable.name not in padded
            if not (
                is_padded and variable.dims and variable.dtype.kind in "iuf"
            ) or packing.markers(variable):
                return variable
            if (missing := packing.missing_element(variable)) is None or missing != missing:
                return variable
            marked = variable.with_attributes({"_FillValue": missing[()]})
            return replace(marked, fill=missing.tobytes())

        variables = tuple(map(without_valid_range, contents.variables))
        if self.padding and self.padding.mode == "fill":
            variables = tuple(map(with_mark, variables))
        return replace(contents, variables=variables)

    def _boundary(
        self, variable: Variable, outputs: Tiling, axes: Sequence[int | None]
    ) -> Boundary | None:
        extent = zip(variable.shape, *outputs.extent, strict=True)
        widths = tuple((-start, max(stop - length, 0)) for length, start, stop in extent)
        if self.padding is None or not variable.has_values or not any(map(any, widths)):
            return None
        if variable.name not in self._coordinates:
            return self._data_boundary(self.padding, variable, widths, axes)
        if can_continue(self.source, variable, widths):
            return Boundary("continue", widths)
        uneven = f"the coordinate {variable.name} is not evenly spaced"
        try:
            boundary = self._data_boundary(self.padding, variable, widths, axes)
        except UnfitValue:  # It was meant for the data.
            value = self.padding.value or "a gap"
            self.warn(f"{uneven}, and cannot hold {value}, so it is padded with 0.")
            padding = (
                Padding() if self.padding.mode == "fill" else self.padding._replace(value=None)
            )
            return padding.boundary(variable, widths, axes)
        self.warn(f"{uneven}, so it is padded like data.")
        return boundary

    def _data_boundary(
        self,
        padding: Padding,
        variable: Variable,
        widths: Sequence[Pair],
        axes: Sequence[int | None],
    ) -> Boundary:
        ties = self.source.contents.ties
        repeats = padding.mode in ("edge", "reflect", "symmetric", "wrap") and not padding.odd
        if ties and variable.name in ties.regions and not repeats:
            padding = Padding()
        is_zero = padding.mode in ("constant", "empty") and padding.value is None
        if padding.mode == "fill" or (is_zero and variable.attributes):
            from arraysplit_cli.conventions.cf import packing

            if padding.mode == "fill":
                if (missing := packing.missing_element(variable)) is None:
                    raise UnfitValue(
                        f"{variable.label} has no missing value to pad with. Use the mode constant "
                        "with a --value."
                    )
                return Boundary("constant", tuple(widths), ((missing, missing),) * len(widths))
            if packing.is_packed(variable) and 0 not in packing.markers(variable):
                reading = packing.decoded(variable, np.zeros((), variable.dtype))[0]
                self.warn(
                    f"{variable.label} is packed, so its pad of zeros reads as {reading}. "
                    "To pad it with its missing value, use the mode fill."
                )
        if variable.attributes and padding.computes:
            self._warn_of_stored_numbers(variable)
        return padding.boundary(variable, widths, axes)

    def _warn_of_stored_numbers(self, variable: Variable) -> None:
        from arraysplit_cli.conventions.cf import packing

        fact = f"the pad of {variable.label} is computed from its stored numbers"
        if marks := [mark for mark in packing.markers(variable) if mark == mark]:
            self.warn(f"{fact}, so a missing value counts as {marks[0]:g}.")
        if packing.is_unsigned(variable):
            self.warn(f"{fact}, which are signed in spite of _Unsigned.")


_BLOCK = 2**16


def can_continue(source: Source, variable: Variable, widths: Sequence[Pair]) -> bool:
    dtype, (length, *_) = variable.dtype, variable.shape
    if source.path is None or dtype.kind not in "iufM" or length < 2 or any(map(any, widths[1:])):
        return False
    shape = replaced(variable.shape, 0, _BLOCK)
    blocks = source_blocks(source, variable.name, shape)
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
