"""Selecting, placing and cutting by coordinates."""

import os
import random
from itertools import pairwise, product

import numpy as np
import pytest
import xarray
from xarray.testing import assert_equal, assert_identical

from tests.conventions.climate import joined, month, opened, write
from tests.support import load, new_folder, refused, run


@pytest.fixture
def year():
    run("join -a time --unpack -o year.nc", *map(month, range(1, 5)))
    return opened("year.nc")


@pytest.mark.parametrize(
    ("text", "selection"),
    [
        ("lat=40..60", {"lat": slice(60, 40)}),
        ("lat=60..40,lon=20", {"lat": slice(60, 40), "lon": [20]}),
        ("lat=:45 --select lon=15..", {"lat": slice(45, None), "lon": slice(15, None)}),
        ("time=2021-02", {"time": "2021-02"}),
        ("time=2021-02..2021-03-08", {"time": slice("2021-02", "2021-03-08")}),
        ("time=..2021-01-08T02:00 --no-use-bounds", {"time": slice(None, "2021-01-08T02")}),
        ("time=2021", {}),
    ],
)
def test_a_selection_is_xarrays(year, text, selection):
    run(f"join year.nc --select {text} -o out.nc")
    assert_identical(opened("out.nc"), year.sel(selection))
    run(f"split year.nc --select {text} -a lon -n 1 -o parts")
    run("verify parts")


@pytest.mark.parametrize(
    ("text", "message", "status"),
    [
        ("lat=61..70", "selects nothing: it runs from 60.0 to 30.0", 1),
        ("time=1999", "runs from 2021-01-01T03:00 to 2021-04-22T09:00", 1),
        ("time=2021-02-30", "no date of the calendar standard", 2),
        ("lat=north", "holds numbers", 2),
        ("latt=30", "Did you mean lat?", 2),
        ("tas=1..2", "Use --slice", 1),
        ("nv=0", "no coordinate", 1),
        ("30..60", "NAME=", 2),
    ],
)
def test_a_selection_that_cannot_be_made_is_refused(year, text, message, status):
    assert message in refused(f"join year.nc --select {text} -o out.nc", status=status)


def test_noisy_unsorted_and_text_coordinates_are_selected():
    variables = {"x": ("x", np.cumsum(np.full(9, 0.1))), "level": ("level", [500, 850, 300, 700])}
    write("in.nc", variables | {"v": ("x level", np.arange(36).reshape(9, 4))})
    run("split in.nc --select x=0.3..0.8,level=400..800 -a x -n 1 -o out")
    assert_identical(opened("out/in-00000.nc"), opened("in.nc").isel(x=slice(2, 8), level=[0, 3]))
    run("verify out")
    xarray.Dataset({"v": ("site", [1, 2, 3])}, {"site": ["a", "b", "c"]}).to_netcdf("s.nc")
    run("join s.nc --select site=b -o b.nc")
    assert load("b.nc", "v").tolist() == [2]


@pytest.mark.parametrize(
    ("values", "text", "wanted"),
    [
        (np.arange(-90, 90.01, 0.1), "30..60", slice(1200, 1501)),
        (np.arange(-90, 90.01, 0.1), "0", slice(900, 901)),
        (np.array([1e5, 92500, 85000, 7e4]) + 1e-8, "85000..100000", slice(3)),
        ((np.arange(300, 310, dtype="f4") / 10).astype("f8"), "30.3..30.6", slice(3, 7)),
        (1.7e9 + np.arange(9.0), "1700000002..1700000004", slice(2, 5)),
        (np.repeat([20240101.0, 20240102.0], 2**16), "20240101", slice(2**16)),
        (np.array(["0.1mM", "0.25mM", "0.5mM", "1mM"]), "0.1mM..0.5mM", slice(3)),
        (np.arange(22).astype(str), "2..10", slice(2, 11)),
        (np.arange(22).astype(str), "5..1", slice(1, 6)),
        (np.array(["-2.5", "-1", "0.25", "0.5", "3"]), "-1..0.5", slice(1, 4)),
        (np.array([f"site {n}" for n in range(12)]), "site 9..", slice(9, 12)),
        (np.array(["007", "7", "70"]), "7", slice(1, 2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_range_has_both_its_ends_and_all_between(values, text, wanted):
    write("in.nc", {"x": ("x", values), "row": ("x", np.arange(len(values)))})
    run("join in.nc -o out.nc --select", f"x={text}")
    assert opened("out.nc").row.values.tolist() == list(range(len(values)))[wanted]


def test_truths_are_selected_and_durations_are_not():
    np.savez("in.npz", ok=[True, False, True], span=np.arange(3).astype("m8[h]"), row=[5, 6, 7])
    run("join in.npz --select ok=True -o out.npz")
    assert np.load("out.npz")["row"].tolist() == [5, 7]
    assert "true or false" in refused("join in.npz --select ok=yes -o no.npz", status=2)
    assert "Use --slice" in refused("join in.npz --select span=1 -o no.npz")


@pytest.mark.parametrize("seed", range(6))
def test_a_mosaic_is_xarrays_combine_by_coords(seed):
    choose, descends, names_axes = random.Random(seed), seed % 2, seed % 3
    coordinates = {"t": np.arange(3), "y": np.arange(5.0)[:: -1 if descends else 1], "x": [1, 2, 4]}
    whole = xarray.Dataset({"v": (("t", "y", "x"), np.arange(45).reshape(3, 5, 3))}, coordinates)
    whole["w"] = whole.v.sum("t")
    cuts = [[0, 3], [0, 2, *choose.choice([[5], [3, 5]])], [0, *choose.choice([[3], [1, 3]])]]
    with new_folder():
        paths = []
        for number, ends in enumerate(product(*map(pairwise, cuts))):
            tile = whole.isel(dict(zip("tyx", (slice(*each) for each in ends), strict=True)))
            tile.to_netcdf(path := f"{number}.nc")
            paths.append(path)
        choose.shuffle(paths)
        options = "--by-coords" + (" -a x,y" if names_axes else "")
        assert not run(f"join {options} -o out.nc --json", *paths).json["warnings"]
        assert_identical(opened("out.nc"), whole)
        assert_equal(xarray.combine_by_coords(list(map(opened, paths))), whole)
        run(f"verify out.nc {options} --source", *paths)


def tiles():
    whole = xarray.Dataset({"v": (("y", "x"), np.ones((4, 4)))}, {"y": range(4), "x": range(4)})
    for y, x in product((0, 2), (0, 2)):
        whole.isel(y=slice(y, y + 2), x=slice(x, x + 2)).to_netcdf(f"{y}{x}.nc")


def test_a_hole_in_a_mosaic_needs_a_value_and_keeps_its_coordinates():
    tiles()
    assert "no input covers y=0..1, x=2..3" in refused("join 00.nc 22.nc --by-coords -o out.nc")
    run("join 00.nc 22.nc --by-coords --fill-missing nan -o out.nc")
    assert_equal(
        opened("out.nc"), xarray.merge(map(opened, ("00.nc", "22.nc")), "no_conflicts", "outer")
    )


def series(path, times, value):
    time = ("time", np.array(times, "i4"), {"units": "days since 2000-01-01"})
    return write(path, {"time": time, "v": ("time", np.full(len(times), value))})


@pytest.mark.parametrize(
    ("winner", "values"), [("first", [2, 1, 1, 1, 3]), ("last", [2, 2, 1, 3, 3])]
)
def test_the_first_or_last_listed_input_wins_where_coordinates_repeat(winner, values):
    paths = series("a.nc", [1, 2, 3], 1), series("b.nc", [0, 1], 2), series("c.nc", [3, 4], 3)
    assert "both have time = 1" in refused("join --by-coords -o out.nc", *paths)
    run(f"join --by-coords --duplicates {winner} -o out.nc", *paths)
    assert (load("out.nc", "time").tolist(), load("out.nc", "v").tolist()) == ([*range(5)], values)
    run(f"join --duplicates {winner} --no-sort -o listed.nc", *paths)
    assert_equal(opened("listed.nc"), joined(paths).drop_duplicates("time", keep=winner))


def test_interleaved_times_are_merged():
    paths = series("a.nc", [0, 2, 4], 1), series("b.nc", [1, 3], 2)
    run("split --concat --by-coords -n 1 -o out", *paths)
    assert_identical(opened("out/joined-00000.nc"), joined(paths).sortby("time"))
    run("verify out")


def test_an_unsorted_input_does_not_tell_the_direction():
    series("a.nc", [2, 0, 1], 1)
    series("b.nc", [3, 4, 5], 2)
    run("join a.nc b.nc --by-coords -o out.nc")
    assert opened("out.nc", decode_times=False).time.values.tolist() == list(range(6))


def test_halos_of_a_mosaic_are_trimmed():
    whole = xarray.Dataset({"v": (("y", "x"), np.eye(6))}, {"y": range(6), "x": range(6)})
    whole.to_netcdf("in.nc")
    run("split in.nc -a y,x -n 2 --overlap 1")
    paths = [f"in-parts/in-0000{n}.nc" for n in random.Random(0).sample(range(4), 4)]
    run("join --by-coords --duplicates first -o out.nc", *paths)
    assert_identical(opened("out.nc"), whole)


def test_a_new_axis_is_named_and_placed():
    os.rename(month(1), "other.nc")
    paths = "other.nc", month(1)
    run("join --stack --axis member=1 -o out.nc", *paths)
    expected = xarray.concat([opened(path).tas for path in paths], "member")
    assert_equal(opened("out.nc").tas, expected.transpose("time", "member", ...))


def wrf(path, hours):
    texts = np.array([f"2020-01-{1 + h // 24:02}_{h % 24:02}:00:00" for h in hours], "S19")
    variables = {"Times": ("Time DateStrLen", texts.view("S1").reshape(-1, 19))}
    variables["T"] = ("Time west_east", np.ones((len(hours), 4), "f4"))
    return write(path, variables | {"U": ("Time west_east_stag", np.ones((len(hours), 5), "f4"))})


@pytest.mark.parametrize(
    ("bands", "words"),
    [
        ([[30, 40], [10, 20]], "lat goes from 40 in 0.nc to 10 in 1.nc. It repeats or turns"),
        ([[10, 20], [20, 30]], "from 20 in 0.nc to 20 in 1.nc. It repeats"),
        ([[10, 20], [30, 40], [60, 70]], "from 40 in 1.nc to 60 in 2.nc. That is a gap"),
        ([[0], [31], [59], [120], [151]], "from 59 in 2.nc to 120 in 3.nc. That is a gap"),
        ([[0], [31], [59], [90]], None),
        ([[1000, 925, 850, 700], [500, 300]], None),
    ],
)
def test_a_gap_a_repeat_or_a_reversal_names_the_files(bands, words):
    paths = [write(f"{n}.nc", {"lat": ("lat", values)}) for n, values in enumerate(bands)]
    warnings = run("join -a lat --no-sort -o out.nc --json", *paths).json["warnings"]
    assert [words in warning for warning in warnings] == [True] * bool(words)


def test_wrf_files_are_ordered_cut_and_selected_by_their_text_times():
    paths = wrf("b.nc", [24, 36]), wrf("a.nc", [0, 12])
    assert (
        "2020-01-02T12:00 in b.nc to 2020-01-01 in a.nc"
        in run("join --no-sort -o x.nc", *paths).err
    )
    run("join -o all.nc", *paths)
    run("split all.nc --by day --select Time=2020-01-01T12..")
    assert [len(load(f"all-parts/all-2020-01-0{day}.nc", "T")) for day in (1, 2)] == [1, 2]
    assert "Warning" not in run("split all.nc -a west_east -n 2 -o tiles").err
    assert not run("join all.nc --slice west_east=:2 -o half.nc --json").json["warnings"]


def part_names(line):
    return [os.path.basename(part["path"])[3:-3] for part in run(f"{line} --json").json["parts"]]


@pytest.mark.parametrize(
    ("values", "units", "period", "names"),
    [
        (
            np.arange(24, dtype="f4") / 24,
            "days since 2000-01-01",
            "hour",
            [f"2000-01-01T{h:02}" for h in range(24)],
        ),
        ([0.5, 11.5, 12], "months since 1960-01-01", "month", ["1960-01", "1960-12", "1961-01"]),
        ([0, 1], "years since 1999-07-01", "year", ["1999", "2000"]),
        ([0, 4, 5], "weeks since 2000-01-01", "month", ["2000-01", "2000-02"]),
        ([365, 366], "days since 2000", "year", ["2000", "2001"]),
    ],
)
def test_periods_are_found_in_noisy_and_unusual_times(values, units, period, names):
    write("in.nc", {"time": ("time", values, {"units": units})})
    assert part_names(f"split in.nc --by {period} --dry-run") == names


def test_info_shows_what_a_selection_can_be_written_from():
    shown = run(f"info {month(2)}").out
    assert "runs 2021-02-01..2021-02-22T06:00, every 170 hours" in shown
    assert "runs 60.0..30.0, every -10" in shown
    assert "packed: value * 0.002 + 272.0, as float32" in shown
    arrays = {
        array["name"]: array for array in run("info m02.nc --json").json["files"][0]["arrays"]
    }
    assert arrays["lon"]["coordinate"] == {"first": 0, "last": 40, "step": 10}
    assert (arrays["tas"]["coordinate"], arrays["lon"]["packing"]) == (None, None)


def test_missing_and_tiny_coordinates_do_not_widen_a_selection():
    lat = ("site", np.array([10, 45, 80, 1e20], "f4"), {"_FillValue": np.float32(1e20)})
    write("in.nc", {"lat": lat, "lev": ("lev", np.array([1000, 1e-4, 2e-4, 3e-4], "f4"))})
    run("join in.nc --select lat=40..50,lev=0.0002 -o out.nc")
    assert (load("out.nc", "lat").tolist(), len(load("out.nc", "lev"))) == ([45], 1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_noise_in_times_does_not_survive_a_rebase(dtype):
    for day in (1, 2):
        hours = np.arange(48, dtype=dtype) / 24
        write(f"{day}.nc", {"time": ("time", hours, {"units": f"days since 2000-01-0{day}"})})
    line = "join 1.nc 2.nc --by-coords --duplicates first -o in.nc --json"
    assert not run(line).json["warnings"]
    assert (
        len(set(part_names("split in.nc --by hour --dry-run"))) == len(load("in.nc", "time")) == 72
    )
    run("join in.nc --select time=2000-01-01T05 -o one.nc")
    assert load("one.nc", "time").tolist() == [5 / 24]


def test_coordinates_that_differ_by_rounding_are_duplicates():
    paths = write("a.nc", {"x": ("x", np.arange(4) * 0.1)}), write("b.nc", {"x": ("x", [0.3, 0.4])})
    run("join --by-coords --duplicates last -o out.nc", *paths)
    assert load("out.nc", "x").tolist() == [0, 0.1, 0.2, 0.3, 0.4]
