"""Daily files of a small model, and what xarray must read in an archive of them."""

import os
from pathlib import Path

import numpy as np
import xarray

from tests.conventions import climate

KINDS = {
    "zarr3": "-o archive.zarr --chunks time=3,lat=2",
    "zarr2": "-o archive.zarr --zarr-format 2 --chunks time=2 --compression blosc",
    "sharded": "-o archive.zarr --chunks time=1,lat=2 --shards time=4,lat=4",
    "netcdf4": "-o archive.nc --chunks time=2 --compression gzip:2",
    "netcdf3": "-o archive.nc -f netcdf3",
}
START = np.datetime64("2021-01-01", "ns")


def path_of(kind):
    return KINDS[kind].split()[1]


def values_of(numbers):
    """Each day has two records, twelve hours apart."""
    each = [np.random.default_rng(n).normal(280, 9, (2, 4, 5)).astype("f4") for n in numbers]
    return np.concatenate(each)


def days(*numbers, shift=0, name=None, **attributes):
    """Each file counts its hours from its own first day."""
    hours = np.add.outer(np.subtract(numbers, numbers[0]) * 24, [0, 12]).ravel().astype("i4")
    units = f"hours since {(START + np.timedelta64(numbers[0], 'D')).astype('M8[D]')}"
    variables = {
        "time": ("time", hours, {"units": units, "calendar": "standard", "bounds": "bnds"}),
        "bnds": ("time nv", np.stack([hours, hours + 12], 1)),
        "lat": ("lat", climate.LATS, {"units": "degrees_north"}),
        "lon": ("lon", climate.LONS, {"units": "degrees_east"}),
        "tas": ("time lat lon", values_of(numbers) + shift, {"units": "K"}),
    }
    return climate.write(name or f"day{numbers[0]:03}-{len(numbers)}.nc", variables, **attributes)


def opened(path):
    engine = {"engine": "zarr", "consolidated": True} if os.path.isdir(path) else {}
    with xarray.open_dataset(path, **engine) as dataset:
        return dataset.load()


def days_in(path):
    """Return the days that an archive holds, after checking all its values."""
    found = opened(path)
    numbers = ((found.time.values[::2] - START) // np.timedelta64(1, "D")).tolist()
    times = START + np.add.outer(np.multiply(numbers, 24), [0, 12]).ravel().astype("m8[h]")
    np.testing.assert_array_equal(found.time, times)
    np.testing.assert_array_equal(found.bnds[:, 1], times + np.timedelta64(12, "h"))
    np.testing.assert_array_equal(found.tas, values_of(numbers))
    np.testing.assert_array_equal(found.lat, climate.LATS)
    return numbers


def statuses(path):
    """Return what changes with any write, chmod or new link, for each file of an archive."""
    files = [Path(path), *Path(path).rglob("*")]
    return {str(f): (s.st_ino, s.st_mtime_ns, s.st_ctime_ns) for f in files if (s := f.stat())}


def hidden():
    return [name for name in os.listdir() if name.startswith(".")]
