"""What a pad means for each array: coordinates go on, and a missing value stays missing."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.cf.coordinates import coordinates_and_bounds
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.constants import UnfitValue
from arraysplit_cli.model.contents import Contents, Variable, Warn
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.plan.boundary import Boundary, Pair
from arraysplit_cli.plan.padding import Padding


def with_padded_attributes(
    contents: Contents, dimensions: Sequence[Dimension], padding: Padding, warn: Warn
) -> Contents:
    coordinates = coordinates_and_bounds(contents)

    def padded(variable: Variable) -> Variable:
        if not any(variable.name in dimension.bindings for dimension in dimensions):
            return variable
        if variable.name in coordinates:  # It goes on past its range, where readers would mask it.
            if keys := [key for key in packing.VALID if key in variable.attributes]:
                warn(
                    f"the pad may pass the {list_text(keys)} of {variable.name}, which is left out."
                )
            return variable.with_attributes(dict.fromkeys(keys))
        # Not every reader knows a fill value that no attribute names.
        is_marked = padding.mode == "fill" and variable.dims and variable.dtype.kind in "iuf"
        missing = packing.missing_element(variable) if is_marked else None
        if missing is None or missing != missing or packing.markers(variable):
            return variable
        return replace(
            variable.with_attributes({"_FillValue": missing[()]}), fill=missing.tobytes()
        )

    return replace(contents, variables=tuple(map(padded, contents.variables)))


def boundaries(
    dataset: Dataset, padding: Padding, warn: Warn
) -> Callable[[Variable, Tiling, Sequence[int | None]], Boundary | None]:
    """Return what finds an array's boundary, from its outputs and the axes that were named."""
    coordinates, regions = coordinates_and_bounds(dataset.contents), dataset.contents.schema.regions
    repeats = padding.mode in ("edge", "reflect", "symmetric", "wrap") and not padding.odd

    def boundary(
        variable: Variable, outputs: Tiling, axes: Sequence[int | None]
    ) -> Boundary | None:
        extent = zip(variable.shape, *outputs.extent, strict=True)
        widths = tuple((-start, max(stop - length, 0)) for length, start, stop in extent)
        if not variable.has_values or not any(map(any, widths)):
            return None
        if variable.name not in coordinates:
            own = Padding() if variable.name in regions and not repeats else padding
            return _data_boundary(own, variable, widths, axes, warn)
        if _can_continue(dataset, variable, widths):
            return Boundary("continue", widths)
        uneven = f"the coordinate {variable.name} is not evenly spaced"
        try:
            found = _data_boundary(padding, variable, widths, axes, warn)
        except UnfitValue:  # It was meant for the data.
            warn(f"{uneven}, and cannot hold {padding.value or 'a gap'}, so it is padded with 0.")
            own = Padding() if padding.mode == "fill" else padding._replace(value=None)
            return own.boundary(variable, widths, axes)
        warn(f"{uneven}, so it is padded like data.")
        return found

    return boundary


def _data_boundary(
    padding: Padding,
    variable: Variable,
    widths: Sequence[Pair],
    axes: Sequence[int | None],
    warn: Warn,
) -> Boundary:
    if padding.mode == "fill":
        if (missing := packing.missing_element(variable)) is None:
            raise UnfitValue(
                f"{variable.label} has no missing value to pad with. Use the mode constant "
                "with a --value."
            )
        return Boundary("constant", tuple(widths), ((missing, missing),) * len(widths))
    marks = [mark for mark in packing.markers(variable) if mark == mark]
    is_zero = padding.mode in ("constant", "empty") and padding.value is None
    if is_zero and packing.is_packed(variable) and 0 not in marks:
        reading = packing.decoded(variable, np.zeros((), variable.dtype))[0]
        warn(
            f"{variable.label} is packed, so its pad of zeros reads as {reading}. "
            "To pad it with its missing value, use the mode fill."
        )
    fact = f"the pad of {variable.label} is computed from its stored numbers"
    if padding.computes and marks:
        warn(f"{fact}, so a missing value counts as {marks[0]:g}.")
    if padding.computes and packing.is_unsigned(variable):
        warn(f"{fact}, which are signed in spite of _Unsigned.")
    return padding.boundary(variable, widths, axes)


def _can_continue(dataset: Dataset, variable: Variable, widths: Sequence[Pair]) -> bool:
    dtype, (length, *_) = variable.dtype, variable.shape
    if not dataset.paths or dtype.kind not in "iufM" or length < 2 or any(map(any, widths[1:])):
        return False
    kind = np.float64 if dtype.kind == "f" else np.int64
    last, low, high, largest = None, None, None, 0.0
    for block in dataset.blocks(variable.name):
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
