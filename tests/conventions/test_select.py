"""--select with lists, months, the nearest value and curved grids, against xarray and CDO."""

import shutil
import subprocess

import numpy as np
import pandas
import pytest
import xarray

from tests.conventions import cells
from tests.conventions.climate import opened, write
from tests.support import (
    assert_all_same,
    assert_same,
    load,
    numbered,
    parts_of,
    quick_only,
    quick_pairs,
    refused,
    run,
    save,
)

needs_cdo = pytest.mark.skipif(not shutil.which("cdo"), reason="CDO is not installed")
LEVELS = np.array([1000, 850, 700, 500, 250], "f4")
NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


def series(times, units="hours since 1999-11-30 22:30", calendar="standard", **more):
    variables = {
        "time": ("time", times, {"units": units, "calendar": calendar} | more.pop("of_time", {})),
        "level": ("level", LEVELS, {"axis": "Z", "units": "hPa"}),
        "lat": ("lat", [60.0, 50, 40], NORTH),
        "lon": ("lon", np.arange(0, 360, 90.0), EAST),
        "ta": ("time level lat lon", numbered(len(times), 5, 3, 4, dtype="f4")),
    }
    return opened(write("in.nc", variables | more))


def chosen(options, source="in.nc"):
    """Return what convert selects, once verify has agreed."""
    assert "Warning" not in run(f"convert {source} --select {options} -o out.nc --force").err
    run(f"verify out.nc --source {source} --select {options}")
    return opened("out.nc")


def by_cdo(operator):
    subprocess.run(["cdo", "-s", operator, "in.nc", "cdo.nc"], check=True, capture_output=True)
    return opened("cdo.nc")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("level=500,850", {"level": [850, 500]}),
        ("'level=[500, 850], lat=40,60,'", {"level": [850, 500], "lat": [60, 40]}),
        ("level=250,700..900,850,5..6", {"level": [850, 700, 250]}),
        ("level=500,lat=40 --select level=850", {"level": [850, 500], "lat": [40]}),
        ("lon=-90,90", {"lon": [90, 270]}),
        ("level=..800,level=500,850", {"level": [500]}),
    ],
)
def test_a_list_keeps_the_order_of_the_file(typed, expected):
    whole = series([0, 6])
    xarray.testing.assert_identical(chosen(typed), whole.sel(expected))


@pytest.mark.parametrize(
    ("typed", "message", "status"),
    [
        ("level=500,855", "no '855' in level: it runs from 1000.0 to 250.0. The nearest is 850", 1),
        ("lon=-80", "The nearest is 270.0, which --nearest takes", 1),
        ("level=1e999999999", "The nearest is 1000.0", 1),
        ("time=1999-12-01T03", "The nearest is 1999-12-01T04:30", 1),
        ("time.month=6,7", "to 1999-12-01T04:30, and its months are 11, 12", 1),
        ("time.hour=12", "its hours are 4, 22", 1),
        ("level=..800,level=1000", "what is left of it runs from 700.0 to 250.0", 1),
        ("level.month=1", "level holds no dates", 1),
        ("time.month=13", "'13' is no month", 2),
        ("time.season=winter", "'winter' is no season", 2),
        ("level=500,,850", "is not NAME=VALUE", 2),
        ("500,level=850", "is not NAME=VALUE", 2),
        ("'level=\"500'", "stray quote", 2),
    ],
)
def test_what_is_not_there_is_refused_with_what_is(typed, message, status):
    series([0, 6])
    assert message in refused(f"convert in.nc --select {typed} -o out.nc", status=status)


@pytest.mark.parametrize(
    ("calendar", "units"),
    quick_pairs(["standard", "noleap", "360_day", "all_leap", "julian"], ["hours", "days"]),
)
def test_months_seasons_and_hours(calendar, units):
    hours = np.arange(0, 20_000, 67)
    times = hours if units == "hours" else hours / 24
    whole = series(times, f"{units} since 1999-11-30 22:00", calendar)
    dates = whole.time.dt.round("s").dt
    for typed, mask in {
        "month=12,1,2": dates.month.isin([12, 1, 2]),
        "season=mam,SON": dates.season.isin(["MAM", "SON"]),
        "hour=22..1,12": dates.hour.isin([22, 23, 0, 1, 12]),
    }.items():
        xarray.testing.assert_identical(chosen(f"time.{typed}"), whole.isel(time=mask))


@pytest.mark.parametrize("typed", ["month=nov..March", "season=NDJFM", "dt.month=11..,..03"])
def test_other_ways_to_name_months_of_times_in_no_order(typed):
    whole = series(np.random.default_rng(0).permutation(40) * 500)
    expected = whole.isel(time=whole.time.dt.month.isin([11, 12, 1, 2, 3]))
    xarray.testing.assert_identical(chosen(f"time.{typed}"), expected)


def test_a_mean_that_is_stamped_at_its_end_is_of_the_month_before():
    edges = np.arange(25) * 30.0
    bounds = ("time nv", np.stack([edges[:-1], edges[1:]], 1))
    whole = series(edges[1:], "days since 2000-01-01", "360_day", of_time={"bounds": "b"}, b=bounds)
    assert_same(chosen("time.month=1").ta.values, whole.ta.values[[0, 12]])
    assert_same(chosen("time.month=1 --no-use-bounds").ta.values, whole.ta.values[[11, 23]])


@needs_cdo
@pytest.mark.parametrize(
    ("typed", "operator"),
    [
        ("time.month=12,1,2", "selmon,12,1,2"),
        ("time.season=JJAS", "selseas,JJAS"),
        ("time.hour=0,12", "selhour,0,12"),
        ("level=500,850", "sellevel,500,850"),
    ],
)
def test_cdo_selects_the_same(typed, operator):
    series(np.arange(0, 20_000, 67.0), calendar="noleap")
    assert_same(chosen(typed).ta.values, by_cdo(operator).ta.values)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("level=600,lat=99", {"level": [600], "lat": [99]}),
        ("level=840,860,500,lat=45", {"level": [850, 500], "lat": [45]}),
        ("lon=-10", {"lon": [0]}),
        ("lon=-100,340", {"lon": [0, 270]}),
        ("time=2000-01-01T08", {"time": [np.datetime64("2000-01-01T08")]}),
        ("time=1990,lat=50..60", {"time": [np.datetime64("1990")], "lat": [60, 50]}),
    ],
)
def test_nearest(typed, expected):
    series([0, 6, 12, 18], "hours since 2000-01-01")
    whole = opened("in.nc", decode_times=True)
    found = chosen(f"{typed} --nearest").ta.values
    assert_same(found, whole.sel(expected, method="nearest").ta.values)


def test_nearest_needs_a_selection():
    series([0])
    assert "--nearest goes with --select" in refused("split in.nc -n 1 --nearest", status=2)


def test_the_nearest_station_is_nearest_on_the_sphere():
    lats, lons = [80.0, 78, 80.1, 10], [150.0, 179, -175, 179.9]
    variables = {"lat": ("site", lats, NORTH), "lon": ("site", lons, EAST)}
    write("in.nc", variables | {"t": ("site", numbered(4), {"coordinates": "lat lon"})})
    assert chosen("lat=80,lon=179.9 --nearest").lon.values.tolist() == [-175]


def test_the_nearest_cell_of_a_mesh_in_radians():
    names = {"clat": "latitude", "clon": "longitude"}
    degrees = {"clat": [80.0, 78, 80.1, 10], "clon": [150.0, 179, -175, 179.9]}
    variables = {
        name: ("cell", np.radians(own), {"units": "radian", "standard_name": names[name]})
        for name, own in degrees.items()
    }
    write("in.nc", variables | {"t": ("cell", numbered(4), {"coordinates": "clat clon"})})
    assert chosen("clat=1.396,clon=3.14 --nearest").t.values.tolist() == [3]
    line = "convert in.nc --nearest -o other.nc --select"
    assert "counts in radians" in refused(line, "clat=48,clon=16")
    assert "one value each" in refused(line, "clat=1.4,0.2,clon=2.6,3.1", status=2)


def test_an_hour_may_be_typed_as_a_time_of_day():
    series(np.arange(24), "hours since 2000-01-01")
    assert chosen("time.hour=12:00,03:00..04:00:00").time.dt.hour.values.tolist() == [3, 4, 12]


def test_the_nearest_point_of_a_plain_list_is_nearest_in_both_coordinates():
    np.savez("in.npz", x=[0.0, 1, 5], y=[9.0, 1, 0], t=numbered(3, 2))
    run("convert in.npz --select x=0,y=0 --nearest -o out.npz")
    assert_same(load("out.npz", "t"), numbered(3, 2)[[1]])


def curved(west, times=None):
    """A grid that is turned against the meridians, with WRF's names and one staggered wind."""
    y, x = np.mgrid[:20, :30].astype("f4")
    lat, lon = 30 + y + x / 4, (west + x - y / 3 + 180) % 360 - 180
    dims, lead = "south_north west_east", "" if times is None else "Time "
    if times is not None:  # The nest moves north.
        lat, lon = (np.stack([own + n * step for n in times]) for own, step in ((lat, 2), (lon, 0)))
    variables = {
        "XLAT": (lead + dims, lat, NORTH),
        "XLONG": (lead + dims, lon, EAST),
        "T2": (lead + dims, numbered(*lat.shape, dtype="f4"), {"coordinates": "XLONG XLAT"}),
    }
    if times is not None:
        texts = [list(f"2020-{n + 1:02}-01_00:00:00") for n in times]
        variables["Times"] = ("Time DateStrLen", np.array(texts, "S1"))
        variables["U"] = (f"Time {dims}_stag", numbered(len(times), 20, 31, dtype="f4"))
    return opened(write("in.nc", variables))


def box_of(mask):
    *_, rows, columns = np.nonzero(mask.values)
    return slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)


@pytest.mark.parametrize(
    ("west", "low", "high"), [(-110, -100, -92), (-110, 260, 268), (165, 176, -176), (-15, -4, 4)]
)
def test_a_box_on_a_curved_grid(west, low, high):
    whole = curved(west)
    mask = (abs(whole.XLAT - 42.5) <= 2.5) & ((whole.XLONG - low) % 360 <= 8)
    rows, columns = box_of(mask)
    found = chosen(f"XLAT=40..45,XLONG={low}..{high}")
    xarray.testing.assert_identical(found, whole.isel(south_north=rows, west_east=columns))
    if shutil.which("cdo"):
        assert_same(found.T2.values, by_cdo(f"sellonlatbox,{low},{low + 8},40,45").T2.values)


@pytest.mark.parametrize(("months", "times"), [("1..3", [0, 1, 2]), ("3", [2])])
def test_a_box_holds_its_cells_at_all_the_chosen_times(months, times):
    whole = curved(-110, range(3)).isel(Time=times)
    rows, columns = box_of((abs(whole.XLAT - 42.5) <= 2.5) & (abs(whole.XLONG + 96) <= 4))
    edges = slice(columns.start, columns.stop + 1)
    expected = whole.isel(south_north=rows, west_east=columns, west_east_stag=edges)
    typed = f"XLAT=40..45,time.month={months},XLONG=-100..-92"
    xarray.testing.assert_identical(chosen(typed), expected)
    run(f"split in.nc --select {typed} -a west_east -n 2 -o parts")
    run("verify parts")
    run("join parts -o back.nc")
    xarray.testing.assert_identical(opened("back.nc"), expected)


def test_one_cell_of_a_curved_grid():
    whole = curved(165)
    message = refused("convert in.nc --select XLAT=44.1,XLONG=-178.1 -o out.nc")
    assert "XLAT runs from 30.0 to 56.25" in message
    assert "The nearest is XLAT=44.0,XLONG=-178.0," in message
    for typed in ("XLAT=44.1,XLONG=-178.1 --nearest", "XLAT=44,XLONG=182"):
        xarray.testing.assert_identical(chosen(typed), whole.isel(south_north=[9], west_east=[20]))
    assert "selects nothing" in refused("convert in.nc --select XLAT=30..31,XLONG=-175..0 -o o.nc")
    line = "convert in.nc --select XLAT=44,XLONG=170..180 --nearest -o o.nc"
    assert "one value each" in refused(line, status=2)


def test_a_split_records_what_the_selection_came_to():
    whole = series(np.arange(0, 20_000, 67))
    run("split in.nc --select time.season=DJF,level=510,840 --nearest --by season -o parts")
    run("verify parts")
    run("join parts -o back.nc")
    expected = whole.isel(time=whole.time.dt.season == "DJF").sel(level=[850, 500])
    xarray.testing.assert_identical(opened("back.nc"), expected)


KINDS = ["B", "T, naive", 'the "rest"', "a..b", "x=1", "T"]


@pytest.mark.parametrize("is_categorical", [True, False])
def test_lists_of_a_column_of_cells(is_categorical):
    data = cells.cells(12, pairs=False)
    data.obs["type"] = pandas.Categorical(KINDS * 2) if is_categorical else KINDS * 2
    data.obs["dose"] = pandas.array([None, 5, 9] * 4, "Int64")
    data.write_h5ad("in.h5ad", convert_strings_to_categoricals=False)
    for typed, mask in {
        'obs/type=B,"T, naive"': data.obs.type.isin(KINDS[:2]),
        'obs/type="the ""rest""", "a..b","x=1"': data.obs.type.isin(KINDS[2:5]),
        "obs/dose=0": data.obs.dose.isin([5]),
    }.items():
        run("convert in.h5ad -o out.h5ad --force --nearest --select", typed)
        assert list(cells.read("out.h5ad").obs_names) == list(data.obs_names[mask])
    message = refused("convert in.h5ad -o no.h5ad --select", "obs/type=B,T, naive")
    assert "no 'naive'" in message and "Quote a value that has a comma" in message


def test_lists_and_months_of_a_table():
    dates = pandas.date_range("2020-01-15", periods=12, freq="31D")
    table = pandas.DataFrame({"kind": KINDS * 2, "date": dates, "dose": np.arange(12) * 1.5})
    table.to_csv("t.csv", index=False)
    save("x.npy", values := numbered(12, 2))
    for typed, mask in {
        'Kind=B,"T, naive"': table.kind.isin(KINDS[:2]),
        "date.season=JJA": dates.month.isin([6, 7, 8]),
        "dose=2.9,12..": (table.dose == 3) | (table.dose >= 12),
    }.items():
        run("split x.npy t.csv --together -n 1 -o out --force --nearest --select", typed)
        assert_same(load("out/x-00000.npy"), values[mask])
        assert list(pandas.read_csv("out/t-00000.csv").dose) == list(table.dose[mask])


@pytest.mark.parametrize("option", ["--slice 20:30", "--slice 5:2", "--take none.npy"])
def test_no_indices_give_an_empty_output(option):
    save("in.npy", numbered(10))
    np.save("none.npy", np.zeros(10, bool))
    assert "none of the 10 indices" in run(f"convert in.npy {option} -o out.npy").err
    assert load("out.npy").shape == (0,)


@pytest.mark.parametrize("suffix", quick_only([".h5", ".zarr"], ".h5"))
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("edges", [[], [3, 3, 8]])
def test_indices_with_chunks_of_their_own_are_not_decoded(suffix, axis, edges):
    values, rows = numbered(12, 12, 5), [0, 1, 1, 2, 3, 4, 7, 11]
    storage = {"chunks": (1, 1, 3)} | ({"compression": "gzip"} if suffix == ".h5" else {})
    pieces = filter(np.size, np.split(values, edges, axis))
    sources = " ".join(save(f"in{n}{suffix}", piece, **storage) for n, piece in enumerate(pieces))
    line = f"split {sources} --concat -a {axis} -n 3 --take {','.join(map(str, rows))} -o parts"
    result = run(line, "--json")
    assert result.json["routes"]["units"] == values.take(rows, axis).nbytes
    assert_all_same(parts_of(result), np.array_split(values.take(rows, axis), 3, axis))
    run("verify parts")


def test_other_months_of_as_many_files_are_another_job():
    paths = [save(f"in{n}.h5", numbered(2, 3) + n, chunks=(1, 3), compression=1) for n in range(4)]
    run("split --concat -n 2 -o parts --take 0,1,4,5", *paths)
    refused("split --concat -n 2 -o parts --take 2,3,6,7 --resume", *paths)
