"""Longitudes wrap, bounds date a record, and a coordinate goes on into a pad."""

import os

import cftime
import numpy as np
import pytest
import xarray
import zarr
from xarray.testing import assert_identical

from tests.conventions.climate import opened, write
from tests.conventions.test_numbers import assert_equal, quiet, read
from tests.support import refused, run, slabs_of

EAST, WEST = np.arange(0.0, 360, 10), np.arange(-180.0, 180, 10)
DAYS = {"units": "days since 2000-01-01"}


def globe(lons, path="in.nc"):
    limits = {"valid_min": lons.min(), "valid_max": lons.max()}
    half = (lons[1] - lons[0]) / 2
    variables = {
        "lon": ("lon", lons, {"units": "degrees_east", "bounds": "bnds"} | limits),
        "bnds": ("lon nv", np.stack([lons - half, lons + half], 1)),
        "v": ("y lon", np.stack([lons % 360, -(lons % 360)])),
    }
    return write(path, variables)


def assert_box(path, lons):
    lons = np.asarray(lons)
    assert_equal(read(path, "lon"), lons)
    assert_equal(read(path, "bnds"), np.stack([lons - 5, lons + 5], 1))
    assert_equal(read(path), [lons % 360, -(lons % 360)])


# The first longitude and the count are those that `cdo sellonlatbox` gives.
@pytest.mark.parametrize(
    ("box", "of_east", "of_west", "count"),
    [
        ("-10..10", -10, -10, 3),
        ("170..-170", 170, 170, 3),
        ("350..10", -10, -10, 3),
        ("-30..-10", 330, -30, 3),
        ("-200..-160", 160, 160, 5),
        ("-180..180", -180, -180, 36),
        ("0..360", 0, 0, 36),
        ("180..-180", -180, -180, 36),
        ("190..170", -170, -170, 35),
        ("-10", 350, -10, 1),
    ],
)
def test_boxes_are_those_of_cdo(box, of_east, of_west, count):
    for lons, first in ((EAST, of_east), (WEST.astype("f4"), of_west), (EAST[::-1], of_east)):
        quiet(f"convert {globe(lons)} --select lon={box} -o out.nc --force")
        assert_box("out.nc", first + 10 * np.arange(count))
        run(f"verify out.nc --source in.nc --select lon={box}")


def test_a_repeated_meridian_is_taken_once():
    quiet(f"convert {globe(np.arange(0, 361, 10))} --select lon=-10..10 -o out.nc")
    assert_box("out.nc", [-10, 0, 10])


@pytest.mark.parametrize(
    "rule",
    [
        "-a lon -n 2",
        "-a y -n 2",
        "-a lon --size 4 --pad edge",
        "-a lon -n 2 --shuffle",
        "-a nv -n 2",
    ],
)
def test_a_box_is_split_verified_and_joined(rule):
    with slabs_of(16):
        quiet(f"split {globe(EAST)} --select lon=-20..20 {rule} --cast lon=f4 --checksum")
        run("verify in-parts")
        quiet("join in-parts -o out.nc")
    assert_box("out.nc", range(-20, 21, 10))


def test_a_box_of_joined_files_and_a_pick_from_it():
    globe(EAST[:18], "a.nc"), globe(EAST[18:], "b.nc")
    np.save("rows.npy", [0, 1, 2])
    run("join a.nc b.nc -a lon --select lon=-20..20 --take rows.npy -o out.zarr")
    assert_equal(opened("out.zarr").lon, [-20, -10, 0])


def test_stations_keep_their_order_and_their_longitudes():
    write("in.nc", {"lon": ("site", [5.0, 100, 355]), "lat": ("site", [1.0, 2, 3])})
    quiet("convert in.nc --select lon=-10..10 -o out.nc")
    assert_equal(read("out.nc", "lon"), [5, 355])


def test_boxes_that_are_refused():
    assert "give 10..30" in refused(f"convert {globe(EAST[:5])} --select lon=30..10 -o out.nc")
    write("in.nc", {"lon": ("lon", EAST.astype("u2"))})
    assert "cannot hold" in refused("convert in.nc --select lon=-10..10 -o out.nc")
    run("convert in.nc --unpack --cast lon=float64 -o wide.nc")
    run("convert wide.nc --select lon=-10..10 -o out.nc")


def means(ends=((0, 30), (30, 60)), key="bounds", own=(), times=(30, 60)):
    time = DAYS | {"calendar": "360_day", key: "bnds"}
    return write("in.nc", {"time": ("time", times, time), "bnds": ("time nv", ends, own)})


def months(options=""):
    report = run(f"split {options} --by month --name {{period}} --dry-run --json").json
    assert not report["warnings"]
    return [os.path.basename(part["path"])[5:7] for part in report["parts"]]


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"ends": [[-720, 0], [0, 720]], "own": {"units": "hours since 2000-02-01"}},
        {"own": {"_FillValue": 0}},
    ],
)
def test_records_are_dated_by_the_middle_of_their_bounds(more):
    assert months(means(**more)) == months("in.nc --use-bounds") == ["01", "02"]
    assert months("in.nc --no-use-bounds") == ["02", "03"]
    for option, time in (("", 60), ("--no-use-bounds", 30)):
        quiet(f"convert in.nc --select time=2000-02 {option} -o out.nc --force")
        assert_equal(read("out.nc", "time"), [time])
    assert "--no-use-bounds" in refused("convert in.nc --select time=2000-03 -o no.nc")


def test_bounds_that_date_nothing():
    assert months(means([[0, 9030], [30, 9060]], "climatology", times=[15, 45])) == ["01", "02"]
    assert "no bounds" in refused("split in.nc --by month --use-bounds")
    assert months(means([[0, 30], [-999, -999]], own={"_FillValue": -999})) == ["01", "03"]
    assert "--no-use-bounds" in refused(f"split {means([[0, 0], [0, 0]])} --by month")


def test_a_calendar_of_its_own_has_no_dates():
    write("in.nc", {"time": ("time", [0, 40], DAYS | {"month_lengths": [34] * 12})})
    assert "month_lengths" in refused("split in.nc --by month")
    assert "month_lengths" in refused("convert in.nc --select time=2000 -o out.nc")
    run("info in.nc")
    quiet("split in.nc -n 2")


def test_the_fill_value_of_a_coordinate_is_one_of_its_values():
    data = xarray.Dataset({"v": ("t", [1, 2, 3])}, {"t": [0, 42, 50]})
    data.to_zarr("in.zarr", zarr_format=2, encoding={"t": {"_FillValue": 0}})
    quiet("convert in.zarr --select t=0..42 -o out.nc")
    assert_equal(read("out.nc"), [1, 2])


def calendar_file(path, first, count, step, place, calendar, dtype):
    numbers = range(first, first + (count + 1) * step, step)
    starts = [cftime.datetime(2000 + n // 12, n % 12 + 1, 1, calendar=calendar) for n in numbers]
    edges = cftime.date2num(starts, units := "hours since 1999-01-01")
    time = {"units": units, "calendar": calendar, "bounds": "bnds"}
    variables = {
        "time": ("time", (edges[:-1] + place * np.diff(edges)).astype(dtype), time),
        "bnds": ("time nv", np.stack([edges[:-1], edges[1:]], 1).astype(dtype)),
        "v": ("time", np.ones(count)),
    }
    return write(path, variables)


@pytest.mark.parametrize("place", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("count", "step", "calendar", "dtype"),
    [
        (30, 1, "standard", "f8"),
        (2, 1, "noleap", "i4"),
        (1, 1, "julian", "f4"),
        (3, 12, "standard", "i8"),
        (5, 3, "standard", "f8"),
    ],
)
def test_months_and_years_go_on_by_the_calendar(place, count, step, calendar, dtype):
    calendar_file("in.nc", 12, count, step, place, calendar, dtype)
    calendar_file("wanted.nc", 12 - 3 * step, count + 17, step, place, calendar, dtype)
    with slabs_of(32):
        quiet("pad in.nc --width 3:14 --mode edge -o out.nc")
    assert_identical(opened("out.nc"), opened("wanted.nc"))


def test_numpy_dates_go_on_by_the_calendar():
    dates = np.arange("2000-01", "2001-01", dtype="M8[M]").astype("M8[ns]")
    zarr.open_group("in.zarr").create_array("time", data=dates[2:8], dimension_names=["time"])
    quiet("pad in.zarr --width 2:4 -o out.zarr")
    assert_equal(zarr.open_group("out.zarr")["time"][:], dates)


@pytest.mark.parametrize("mode", ["empty", "wrap", "mean", "constant --value 5"])
def test_no_coordinate_is_padded_like_data(mode):
    variables = {
        "x": ("x", np.int32([1, 2, 5]), {"bounds": "bnds", "valid_max": np.int32(5)}),
        "bnds": ("x nv", [[0, 2], [2, 3], [3, 7]]),
        "y": ("y", [3.0, 1, 2]),
        "lat": ("y x", np.ones((3, 3))),
        "station": ("y", [7, 9, 8]),
        "v": ("y x", np.ones((3, 3)), {"coordinates": "lat station"}),
    }
    quiet(f"pad {write('in.nc', variables)} --width 1 --mode {mode} -o out.nc")
    assert_equal(read("out.nc", "x"), [-1, 1, 2, 5, 9])
    assert_equal(read("out.nc", "bnds")[[0, -1]], [[-2, 0], [7, 11]])
    assert_equal(read("out.nc", "y"), [np.nan, 3, 1, 2, np.nan])
    assert_equal(opened("out.nc").station, [np.nan, 7, 9, 8, np.nan])
    assert_equal(read("out.nc", "lat"), np.pad(np.ones((3, 3)), 1, constant_values=np.nan))
    quiet(f"split in.nc -a y,x --size 2 --pad {mode}")
    run("verify in-parts")
    run("join in-parts -o whole.nc")
    assert_identical(opened("whole.nc"), opened("in.nc"))


def test_integers_that_cannot_go_on_get_a_missing_value():
    write("in.nc", {"x": ("x", [3, 1, 2]), "y": ("y", [1, 2]), "v": ("x y", np.ones((3, 2)))})
    quiet("pad in.nc --width 1 -o out.nc")
    assert_equal(opened("out.nc").x, [np.nan, 3, 1, 2, np.nan])
    assert opened("out.nc").y.dtype == "i8"


def test_a_box_has_no_extent_but_that_of_its_new_longitudes():
    lon = ("lon", EAST, {"units": "degrees_east", "actual_range": [0.0, 350]})
    write("in.nc", {"lon": lon, "v": ("lon", EAST)}, geospatial_lon_min=0.0)
    quiet("convert in.nc --select lon=-20..10 -o out.nc")
    assert_equal(opened("out.nc").lon.attrs.get("actual_range", [-20, 10]), [-20, 10])
    assert opened("out.nc").attrs.get("geospatial_lon_min", -20) == -20
