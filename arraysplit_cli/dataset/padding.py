"""What a pad means for each array: coordinates go on, and a missing value stays missing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.cf.coordinates import (
    coordinates_and_bounds,
    counts_time,
    owning_coordinates,
)
from arraysplit_cli.conventions.cf.typed_values import (
    gap_in,
    means_missing,
    stored_element,
    with_gaps,
    with_missing_value,
)
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.constants import UnfitValue
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.masks import Mask
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.plan.boundary import Boundary, Pair
from arraysplit_cli.plan.padding import Padding

_BLOCK = 2**20
_OPPOSITE = {"minimum": "maximum", "maximum": "minimum"}


def padded_contents(
    dataset: Dataset, dimensions: Sequence[Dimension], padding: Padding
) -> Contents:
    """Return the contents with the attributes that let readers understand the pad."""
    contents, coordinates = dataset.contents, owning_coordinates(dataset.contents)
    left_out: list[str] = []

    def padded(variable: Variable) -> Variable:
        name = variable.name
        axes = {axis for each in dimensions if (axis := each.axis(name)) is not None}
        if not (variable.has_values and axes):
            return variable
        if name in coordinates:  # It may go on past its range, where readers would mask it.
            from arraysplit_cli.dataset.continuation import goes_on

            keys = [key for key in packing.VALID if key in variable.attributes]
            left_out.extend(f"{name}:{key}" for key in keys)
            variable = variable.with_attributes(dict.fromkeys(keys))
            is_known = goes_on(dataset, variable, coordinates[name], axes)
            return variable if is_known else with_gaps(variable)
        is_region = name in contents.schema.regions
        return variable if is_region else _declared(variable, _for_array(padding, variable))

    variables = tuple(map(padded, contents.variables))
    return replace(contents, variables=variables, left_out=(*contents.left_out, *left_out))


def boundaries(
    dataset: Dataset, padding: Padding
) -> Callable[[Variable, Tiling, Sequence[int | None]], Boundary | None]:
    """Return what finds an array's boundary, from its outputs and the axes that were named."""
    contents = dataset.contents
    own, coordinates = coordinates_and_bounds(contents), owning_coordinates(contents)
    repeats = padding.mode in ("edge", "reflect", "symmetric", "wrap") and not padding.odd
    check_unused = cache(partial(_check_unused, dataset))

    def boundary(
        variable: Variable, outputs: Tiling, axes: Sequence[int | None]
    ) -> Boundary | None:
        extent, name = zip(variable.shape, *outputs.extent, strict=True), variable.name
        widths = tuple((-start, max(stop - length, 0)) for length, start, stop in extent)
        if not variable.has_values or not any(map(any, widths)):
            return None
        if name in contents.schema.regions and not repeats:
            return Padding().boundary(variable, widths, axes)
        if padding.is_literal:
            return _literal_boundary(dataset, padding, variable, widths, axes, name in own)
        if name in coordinates:
            from arraysplit_cli.dataset.continuation import continuation, goes_on

            padded = {axis for axis, pair in enumerate(widths) if any(pair)}
            if goes_on(dataset, variable, coordinates[name], padded):
                return continuation(dataset, variable, coordinates[name], widths)
            return _constant(gap_in(with_gaps(variable)), widths)
        # Unpacked floats have NaN for the pad that their packing would have had.
        stored = dataset.opened.variables.get(name, variable)
        is_unpacked = padding.mode == "empty" and variable.dtype.kind == "f"
        meant = _for_array(
            padding, stored if is_unpacked and packing.is_packed(stored) else variable
        )
        declared = _declared(variable, meant)
        if declared is not variable and (
            packing.is_packed(variable) or packing.is_unsigned(variable)
        ):
            check_unused(name, *packing.markers(declared))
        return _data_boundary(meant, declared, widths, axes)

    return boundary


def _for_array(padding: Padding, variable: Variable) -> Padding:
    """A pad that is to hold nothing is missing, wherever a zero would read as data."""
    is_told = packing.markers(variable) or packing.is_packed(variable) or counts_time(variable)
    if padding.mode == "empty" and is_told:
        return padding._replace(mode="fill")
    if (
        padding.mode in _OPPOSITE
        and packing.is_packed(variable)
        and packing.factors(variable)[0] < 0
    ):
        return padding._replace(mode=_OPPOSITE[padding.mode])
    return padding


def _declared(variable: Variable, padding: Padding) -> Variable:
    """Return the array with an attribute that names its missing value, if the pad needs one."""
    is_packed, is_fill = packing.is_packed(variable), padding.mode == "fill"
    is_typed = padding.mode == "constant" and means_missing(padding.value or "")
    has_own = variable.dims and packing.missing_element(variable) is not None
    is_needed = (is_packed and is_typed) or (
        is_fill and (is_packed or has_own or counts_time(variable))
    )
    return with_missing_value(variable) if is_needed else variable


def _check_unused(dataset: Dataset, name: str, marker: int) -> None:
    """A packing may use every number, and a value that is now called missing would be lost."""
    variable = dataset.variables[name]
    blocks = dataset.boxes(name, _BLOCK) if dataset.paths else ()
    if any((values == marker).any() for _, values in blocks):
        raise Refusal(
            f"{variable.label} declares no missing value, and holds the {marker} that would mark "
            "its pad as missing. Give --unpack, or the mode constant with a --value."
        )


def _data_boundary(
    padding: Padding, variable: Variable, widths: Sequence[Pair], axes: Sequence[int | None]
) -> Boundary:
    if padding.mode == "fill":
        return _constant(_missing(variable), widths)
    mask = packing.mask_of(variable) if variable.dtype.kind in "iuf" else None
    if mask is None or (mask == Mask(variable.dtype) and not packing.is_packed(variable)):
        return padding.boundary(variable, widths, axes)
    if padding.mode == "linear_ramp" and "nan" in (padding.value or "").lower():
        raise UnfitValue(f"a ramp cannot end in the missing value of {variable.label}.")
    boundary = padding.boundary(variable, widths, axes, lambda text: stored_element(text, variable))
    return boundary._replace(mask=mask) if padding.computes else boundary


def _missing(variable: Variable) -> Values:
    if (missing := packing.missing_element(variable)) is None:
        raise UnfitValue(
            f"{variable.label} has no missing value to pad with. Use the mode constant "
            "with a --value."
        )
    return missing


def _constant(value: Values, widths: Sequence[Pair]) -> Boundary:
    return Boundary("constant", tuple(widths), ((value, value),) * len(widths))


def _literal_boundary(
    dataset: Dataset,
    padding: Padding,
    variable: Variable,
    widths: Sequence[Pair],
    axes: Sequence[int | None],
    is_coordinate: bool,
) -> Boundary:
    """Return the pad of a stored split, which took the stored numbers as they are."""
    from arraysplit_cli.dataset.continuation import steps_of

    if is_coordinate and not any(map(any, widths[1:])) and steps_of(dataset, variable).is_even:
        return Boundary("continue", tuple(widths))
    with suppress(*[UnfitValue] * is_coordinate):  # The value was meant for the data.
        if padding.mode == "fill":
            return _constant(_missing(variable), widths)
        return padding.boundary(variable, widths, axes)
    own = Padding() if padding.mode == "fill" else padding._replace(value=None)
    return own.boundary(variable, widths, axes)
