import os
from collections import Counter
from pathlib import Path

import cftime
import h5py
import numpy as np
import pandas
import pytest
import xarray
import zarr

from tests.support import refused, run

CFTIME = xarray.coders.CFDatetimeCoder(use_cftime=True)
NAMES = {"year": "%Y", "month": "%Y-%m", "day": "%Y-%m-%d", "hour": "%Y-%m-%dT%H"}


def write(times, path="in.nc", **attributes):
    attributes = {"units": "days since 2000-01-01"} | attributes
    data = np.arange(2.0 * len(times)).reshape(2, -1)
    dataset = xarray.Dataset({"tas": (("x", "time"), data)}, {"time": ("time", times, attributes)})
    dataset.to_zarr(path) if path.endswith(".zarr") else dataset.to_netcdf(path)
    return path


@pytest.mark.parametrize(
    ("period", "calendar", "step", "path"),
    [
        ("year", "360_day", 29.0, "in.nc"),
        ("month", "noleap", 3, "in.zarr"),
        ("month", "standard", 2.5, "in.nc"),
        ("day", "julian", 0.125, "in.nc"),
        ("hour", "proleptic_gregorian", 1 / 96, "in.nc"),
    ],
)
def test_parts_are_xarrays_groups(period, calendar, step, path):
    run(f"split {write(np.arange(-7, 30) * step, path, calendar=calendar)} --by {period}")
    with xarray.open_dataset(path, decode_times=CFTIME) as source:
        groups = dict(source.groupby(source.time.dt.strftime(NAMES[period])))
        assert len(os.listdir("in-parts")) == len(groups) + 1
        for name, expected in groups.items():
            with xarray.open_dataset(f"in-parts/in-{name}{path[2:]}", decode_times=CFTIME) as part:
                xarray.testing.assert_identical(part, expected)
    run("verify in-parts")


def names(line):
    return [os.path.basename(part["path"]) for part in run(f"{line} --json").json["parts"]]


def test_periods_without_records_make_no_parts():
    write([0, 0, 1000, 1001])
    assert names("split in.nc --by YEAR --name y{period}") == ["y2000.nc", "y2002.nc"]


def test_nanoseconds_and_packed_times():
    write([0, 86_400 * 10**9 - 1, 86_400 * 10**9], units="nanoseconds since 2000-01-01")
    assert names("split in.nc --by day --dry-run") == ["in-2000-01-01.nc", "in-2000-01-02.nc"]
    write([0, 1], scale_factor=400.0)
    assert names("split in.nc --by year --dry-run") == ["in-2000.nc", "in-2001.nc"]


def test_numpy_times():
    np.savez("in.npz", when=np.array(["1999-12-31", "2000-01-01"], "M8[D]"), value=[1, 2])
    assert names("split in.npz --by month") == ["in-1999-12.npz", "in-2000-01.npz"]


def test_refusals():
    assert "backwards at index 2" in refused(f"split {write([0, 500, 3])} --by year")
    assert "no value at index 1" in refused(f"split {write([0, np.nan])} --by year")
    assert "time coordinate" in refused(f"split {write([0, 1], units='K')} --by year")
    assert "mars" in refused(f"split {write([0, 1], calendar='mars')} --by year")
    assert "time coordinate" in refused(f"split {write([0, 1])} --by year --axis x")
    with h5py.File("in.nc", "r+") as file:
        file.create_dataset("issued", data=[0, 400, 800]).make_scale("issued")
        file["issued"].attrs["units"] = "days since 2000-01-01"
    assert "--axis" in refused("split in.nc --by year", status=2)
    assert len(names("split in.nc --by year --axis issued")) == 3


@pytest.mark.parametrize("dtype", ["i4", "M8[h]"])
@pytest.mark.parametrize("period", ["decade", "season", "week"])
def test_decades_seasons_and_weeks(period, dtype):
    days = np.arange("2019-11-20", "2021-03-10", 3, "M8[D]")
    times = (days - days[0]).astype(dtype) if dtype == "i4" else days.astype(dtype)
    group = zarr.open_group("t.zarr")
    attributes = {"units": "days since 2019-11-20"} if dtype == "i4" else {}
    group.create_array("time", data=times, dimension_names=["time"], attributes=attributes)
    dates = pandas.DatetimeIndex(days)
    seasons = zip(dates.to_period("Q-NOV").qyear, dates.to_period("Q-NOV").quarter, strict=True)
    names = {
        "decade": [f"{str(year)[:3]}0s" for year in dates.year],
        "season": [f"{year}-{['DJF', 'MAM', 'JJA', 'SON'][n - 1]}" for year, n in seasons],
        "week": list(dates.strftime("%G-W%V")),
    }[period]
    parts = run(f"split t.zarr --by {period} --name {{period}} --dry-run --json").json["parts"]
    found = [(Path(part["path"]).stem, part["stop"][0] - part["start"][0]) for part in parts]
    assert found == list(Counter(names).items())


@pytest.mark.parametrize("unit", ["msec", "msecs", "millisecs", "microsec", "mins", "hrs"])
def test_the_short_units_that_cftime_reads_date_a_record(unit):
    units = f"{unit} since 2000-01-01"
    times = cftime.date2num([cftime.datetime(2000, 1, day) for day in (1, 2)], units)
    run(f"split {write(times, units=units)} --by day")
    assert sorted(path.name for path in Path("in-parts").glob("*.nc")) == [
        *("in-2000-01-01.nc", "in-2000-01-02.nc")
    ]
