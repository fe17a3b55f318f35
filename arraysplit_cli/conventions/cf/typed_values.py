"""A value that a user typed, which is in an array's physical units, as the array stores it."""

from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.model.casting import exactly
from arraysplit_cli.model.constants import UnfitValue, element, zero
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.layout import Values


def means_missing(text: str) -> bool:
    return text.strip().lower() == "nan"


def stored_element(text: str, variable: Variable) -> Values:
    """`nan` stands for the array's own missing value."""
    dtype, name = variable.dtype, variable.name
    if dtype.kind not in "iuf":
        return element(text, dtype, name)
    meant, markers = packing.mask_of(variable).meant_dtype, packing.markers(variable)
    if means_missing(text) and (markers or dtype.kind == "f"):
        return np.array((*markers, np.nan)[0], dtype)
    if not packing.is_packed(variable):
        return element(text, meant, name).view(dtype)
    packing.check_one_packing(variable, f"So it cannot be given the value {text}.")
    scale, offset = packing.factors(variable)
    with np.errstate(all="ignore"):
        number = np.asarray((element(text, np.dtype("f8"), name) - offset) / scale)
    value = exactly(number if dtype.kind == "f" else np.array(np.round(number)), meant)
    if value is None or value.view(dtype).item() in markers:
        missing = "nan for its missing value" if markers else "another value"
        raise UnfitValue(
            f"{variable.label} is packed, and cannot hold the value {text} in its physical units. "
            f"Give {missing}, or --unpack."
        )
    return value.view(dtype)


def with_missing_value(variable: Variable) -> Variable:
    """Name the missing value in an attribute, since not every reader knows one that is implied."""
    if variable.dtype.kind not in "iuf" or packing.markers(variable):
        return variable
    missing = packing.missing_element(variable)
    if packing.is_unsigned(variable):
        missing = np.array(-1, variable.dtype)  # The default would lie amid the numbers.
    elif missing is None:
        missing = np.array(packing.NETCDF_FILLS[variable.dtype.str[1:]], variable.dtype)
    if missing != missing:
        return variable
    return replace(variable.with_attributes({"_FillValue": missing[()]}), fill=missing.tobytes())


def ready_for(text: str, variable: Variable) -> Variable:
    """For `nan`, declare the default fill of an array in which netCDF takes that as missing."""
    is_implied = variable.dtype.kind in "iu" and packing.mask_of(variable).markers
    return with_missing_value(variable) if is_implied and means_missing(text) else variable


def with_gaps(coordinate: Variable) -> Variable:
    """Return a coordinate that can say where it is not known. Floats have NaN for that."""
    return coordinate if coordinate.dtype.kind == "f" else with_missing_value(coordinate)


def gap_in(coordinate: Variable) -> Values:
    dtype = coordinate.dtype
    if dtype.kind == "f":  # The fill value of 0 that Zarr gives by default would read as a place.
        return np.array((*filter(None, packing.markers(coordinate)), np.nan)[0], dtype)
    missing = packing.missing_element(coordinate)
    return zero(dtype) if missing is None else missing
