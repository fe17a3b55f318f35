"""netCDF-3 files as netCDF's own library writes them, for sources and for expected outputs."""

from pathlib import Path

import netCDF4
import numpy as np

from tests.support import numbered

CLASSIC, OFFSET, CDF5 = VARIANTS = ("NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA")
NARROW, WIDE = 5, 1001
"""With so many longitudes, a record is far below a page or above one. Both are odd, for padding."""


def write(path, variables, variant=CLASSIC, unlimited="time", dims=(), attributes=None):
    """Each variable is its dimensions, its values and perhaps its attributes."""
    lengths = dict(dims)
    for names, values, *_ in variables.values():
        lengths |= zip(names.split(), np.shape(values), strict=True)
    with netCDF4.Dataset(path, "w", format=variant) as file:
        file.setncatts(attributes or {})
        for name, length in lengths.items():
            file.createDimension(name, None if name == unlimited else length)
        for name, (names, values, *own) in variables.items():
            own = dict(*own)
            fill = own.pop("_FillValue", None)
            file.createVariable(name, values.dtype, names.split(), fill_value=fill).setncatts(own)
        file.set_auto_maskandscale(False)
        for name, (_, values, *_) in variables.items():
            if values.size:
                file[name][...] = values
    return Path(path)


def weather(width=NARROW, records=7):
    packing = {"_FillValue": np.int16(-9), "scale_factor": np.float32(0.5), "units": "K"}
    return {
        "time": ("time", 20.0 * np.arange(records), {"units": "days since 2001-01-01"}),
        "t": ("time lat lon", numbered(records, 3, width, dtype="i2"), packing),
        "lat": ("lat", np.array([10, 20, 30], "f4"), {"valid_range": np.array([-90, 90], "f4")}),
        "flag": ("time", numbered(records, dtype="i1")),
        "crs": ("", np.array(4, "i2"), {"name": "é€", "empty": ""}),
        "mask": ("lat lon", numbered(3, width, dtype="i1")),
        "wind": ("time lon", numbered(records, width, dtype="f4"), {"_FillValue": np.nan}),
        "label": ("lat letter", np.array([list("abc")] * 3, "S1"), {"_FillValue": b"?"}),
    }


def write_weather(path, variables, variant=CLASSIC, **more):
    """The dimensions have another order than the variables imply, and one is unused."""
    dims = {"lon": 0, "spare": 2}
    attributes = {"title": "weather", "level": np.int8(3), "steps": np.array([1.5, 2], "f4")}
    return write(path, variables, variant, dims=dims, attributes=attributes, **more)


def changed(variables, dim, change):
    """Apply `change(values, axis)` to the variables that have a dimension."""
    return {
        name: (dims, change(values, dims.split().index(dim)), *own)
        if dim in dims.split()
        else (dims, values, *own)
        for name, (dims, values, *own) in variables.items()
    }


def taken(variables, dim, indices):
    return changed(variables, dim, lambda values, axis: values.take(np.array(indices, int), axis))


def paths(result):
    return [Path(part["path"]) for part in result.json["parts"]]
