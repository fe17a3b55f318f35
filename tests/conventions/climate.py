"""Writing small climate files with netCDF4, and reading them with xarray."""

import netCDF4
import numpy as np
import xarray

CFTIME = xarray.coders.CFDatetimeCoder(use_cftime=True)
LATS, LONS = np.arange(60, 29, -10, dtype="f4"), np.arange(0, 50, 10, dtype="f4")


def write(path, variables, format="NETCDF4", **attributes):
    """Each variable is its dimensions, its stored values and perhaps its attributes."""
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.setncatts(attributes)
        for name, (dims, values, *more) in variables.items():
            values, own = np.asarray(values), dict(*more)
            for dim, length in zip(dims.split(), values.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, None if dim.lower() == "time" else length)
            fill = own.pop("_FillValue", None)
            variable = file.createVariable(name, values.dtype, dims.split(), fill_value=fill)
            variable.setncatts(own)
            variable.set_auto_maskandscale(False)
            variable[tuple(slice(n) for n in values.shape)] = values
    return str(path)


def month(number, format="NETCDF4", **attributes):
    """Four records of 2021, packed by their own range and timed from their own first day."""
    hours = np.arange(4, dtype="i4") * 170
    stored = np.random.default_rng(number).integers(-32766, 32767, (4, 4, 5), "i2")
    stored[1, 2, 3] = -32767
    time = {"units": f"hours since 2021-{number:02}-01", "calendar": "gregorian", "bounds": "bnds"}
    packing = {"scale_factor": np.float32(number / 1000), "add_offset": np.float32(270 + number)}
    variables = {
        "time": ("time", hours, time),
        "bnds": ("time nv", np.stack([hours, hours + 6], 1)),
        "lat": ("lat", LATS, {"units": "degrees_north"}),
        "lon": ("lon", LONS, {"units": "degrees_east"}),
        "tas": ("time lat lon", stored, packing | {"_FillValue": np.int16(-32767), "units": "K"}),
    }
    return write(f"m{number:02}.nc", variables, format, **attributes)


def opened(path, **options):
    with xarray.open_dataset(path, **{"decode_times": CFTIME} | options) as dataset:
        return dataset.load()


def joined(paths, dim="time"):
    options = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "exact"}
    return xarray.concat(map(opened, paths), dim, **options)
