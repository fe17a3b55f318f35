"""Joins of files that store the same thing in different ways."""

import resource
import shutil
import subprocess
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
from xarray.testing import assert_equal, assert_identical

from tests.conventions.climate import joined, month, opened, write
from tests.engine.test_memory import MIB, measured
from tests.support import assert_same, left_out, load, parts_of, refused, run, save


def timed(path, values, units, dtype="i4", format="NETCDF4", **attributes):
    time = ("time", np.array(values, dtype), {"units": units} | attributes)
    return write(path, {"time": time, "x": ("time", np.arange(len(values), dtype="f4"))}, format)


def data(path, values, dtype="f4", **attributes):
    return write(path, {"x": ("time", np.array(values, dtype), attributes)})


def masked(path, name="x"):
    with netCDF4.Dataset(path) as file:
        return file[name][...].tolist()


NETCDF4, NETCDF3 = "NETCDF4", "NETCDF3_64BIT_OFFSET"


@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
@pytest.mark.parametrize("formats", [[NETCDF4] * 3, [NETCDF3] * 3, [NETCDF4, NETCDF3, NETCDF4]])
def test_months_with_their_own_packing_and_epoch_are_xarrays_concat(output, formats):
    paths = list(map(month, (1, 2, 3), formats))
    assert "scale_factor of tas" in (message := refused(f"join -a time -o {output}", *paths))
    assert "--unpack" in message
    run(f"join -a time --unpack -o {output}", *paths)
    assert_identical(opened(output), joined(paths))
    stored = opened(output, decode_cf=False)
    assert (stored.tas.dtype, stored.time.dtype) == ("f4", "i4")
    assert stored.time.units == "hours since 2021-01-01"
    run(f"verify {output} --unpack --source", *paths)


@pytest.mark.skipif(not (shutil.which("cdo") and shutil.which("ncdump")), reason="needs CDO")
@pytest.mark.parametrize("format", [NETCDF3, NETCDF4])
def test_cdo_and_ncdump_read_the_same_as_from_cdos_own_merge(format):
    paths = [month(number, format) for number in (1, 2)]
    run("join -a time --unpack -o ours.nc", *paths)

    def output(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    output("cdo", "-b", "F32", "mergetime", *paths, "theirs.nc")
    names = "ours.nc", "theirs.nc"
    ours, theirs = (output("cdo", "-s", "showtimestamp", name) for name in names)
    assert ours == theirs != ""
    ours, theirs = (output("cdo", "-s", "outputf,%.5f", "-setmisstoc,0", name) for name in names)
    np.testing.assert_allclose(np.array(ours.split(), "f8"), np.array(theirs.split(), "f8"), 3e-7)
    assert '"2021-02-08 02"' in output("ncdump", "-t", "-v", "time", "ours.nc")


def test_many_inputs_join_with_few_open_files_in_flat_memory():
    first = Path(timed("0.nc", [0], "days since 1000-01-01", format=NETCDF3)).read_bytes()
    for year in range(1000, 2000):
        Path(f"{year}.nc").write_bytes(first.replace(b"since 1000", b"since %d" % year))
    names = " ".join(f"{year}.nc" for year in range(1999, 999, -1))
    limits = {resource.RLIMIT_NOFILE: 64}
    _, peak = measured(f"join {names} --by-coords -o out.nc", limits=limits)
    assert peak < 64 * MIB
    assert [date.year for date in opened("out.nc").time.values] == list(range(1000, 2000))


@pytest.mark.parametrize("format", [NETCDF3, NETCDF4])
def test_one_call_takes_monthly_downloads_to_seasons_of_a_region(format):
    paths = [month(number, format) for number in range(1, 7)]
    line = "split --concat --by-coords --unpack --select lat=35..55,lon=10:30 --by season -o out"
    run(f"{line} --checksum", *paths[::-1])
    expected = joined(paths).sel(lat=slice(55, 35), lon=slice(10, 30))
    assert_identical(opened("out/m-2021-MAM.nc"), expected.sel(time=slice("2021-03", "2021-05")))
    assert not run("verify out --json").json["warnings"]
    run("join out --check -o back.nc")
    assert_identical(opened("back.nc"), expected)


@pytest.mark.parametrize(
    ("first", "second", "dtype", "unit"),
    [
        (([0, 1], "days since 2000-01-01"), ([0, 24], "hours since 2000-01-03"), "i4", "days"),
        (([0, 1], "days since 2000-01-01"), ([0, 18], "hours since 2000-01-03"), "f8", "days"),
        (([0, 1], "days since 2000-01-01"), ([0, 1], "hours since 2000-01-03"), "i4", "hours"),
        (([0], "seconds since 1900-01-01"), ([0], "seconds since 2020-01-01"), "f8", "seconds"),
        (
            ([0], "days since 1900-1-1", "f4"),
            ([1 / 1024], "days since 2020-1-1", "f4"),
            "f8",
            "days",
        ),
        (
            ([0], "hours since 2000-01-01"),
            ([9], "hours since 2000-01-01 00:00 +02:00"),
            "i4",
            "hours",
        ),
        (([0], "days since 2000-01-01"), ([1.5], "days since 2000-01-01", "f8"), "f8", "days"),
    ],
)
def test_times_are_rebased_in_a_type_that_holds_them(first, second, dtype, unit):
    paths = timed("a.nc", *first), timed("b.nc", *second)
    run("join a.nc b.nc -a time -o out.nc")
    assert_equal(opened("out.nc"), joined(paths))
    with netCDF4.Dataset("out.nc") as file:
        assert (file["time"].dtype, file["time"].units.split()[0]) == (dtype, unit)


def test_noisy_floats_become_doubles_and_months_stay_months():
    timed("a.nc", [0.1], "days since 2000-01-01", "f8")
    timed("b.nc", [0.1], "days since 2000-02-01", "f8")
    run("join a.nc b.nc -o out.nc")
    assert load("out.nc", "time").tolist() == [0.1, 31.1]
    run(
        "join -o m.nc", *(timed(f"{y}.nc", [0, 6], f"months since {y}-01-01") for y in (2000, 2001))
    )
    assert load("m.nc", "time").tolist() == [0, 6, 12, 18]
    assert "differ in the units" in refused("join a.nc 2000.nc -o x.nc --cast time=f8")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"calendar": "standard"}, {"calendar": "Gregorian"}),
        ({"calendar": "gregorian"}, {}),
        ({"calendar": "gregorian"}, {"calendar": "proleptic_gregorian"}),
        ({"calendar": "noleap"}, {"calendar": "365_day"}),
        ({"calendar": "360_day"}, {"calendar": "360"}),
    ],
)
def test_equivalent_calendars_and_spellings_are_equal(first, second):
    timed("a.nc", [0, 1], "days since 2000-01-01", **first)
    timed("b.nc", [2, 3], "day since 2000-1-1 00:00:00", **second)
    assert not run("join a.nc b.nc -o out.nc --json").json["warnings"]
    assert [date.day for date in opened("out.nc").time.values] == [1, 2, 3, 4]


@pytest.mark.parametrize(("other", "year"), [("noleap", 2000), ("proleptic_gregorian", 1000)])
def test_calendars_that_differ_are_refused(other, year):
    timed("a.nc", [0], f"days since {year}-01-01", calendar="standard")
    timed("b.nc", [9], f"days since {year}-01-01", calendar=other)
    assert "calendar of time" in refused("join a.nc b.nc -o out.nc")


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        ("m/s", "m s**-1", True),
        ("kg m-2 s-1", "kg/m^2/s", True),
        ("K", "kelvin", True),
        ("mm/day", "mm d-1", True),
        ("W/(m2 K)", "W m-2 K-1", True),
        ("degrees_north", "degree_N", True),
        ("m s-1", "ms-1", False),
        ("1e-3", "1e-6", False),
        ("mPa", "MPa", False),
    ],
)
def test_units_agree_by_what_they_mean(first, second, agree):
    line = f"join {data('a.nc', [1], units=first)} {data('b.nc', [2], units=second)} -o out.nc"
    assert run(line).status == 0 if agree else "differ in the units" in refused(line)


def test_text_widens():
    run("join -o out.npy", save("a.npy", np.array(["abc"])), save("b.npy", np.array(["abcdef"])))
    assert_same(load("out.npy"), np.array(["abc", "abcdef"]))
    run("join -o out.h5", save("a.h5", np.array([b"ab"])), save("b.h5", np.array([b"abcd"])))
    assert_same(load("out.h5"), np.array([b"ab", b"abcd"]))


def test_the_advised_cast_joins_different_dtypes():
    line = f"join {save('a.npy', np.array([1], 'u1'))} {save('b.npy', np.array([-1], 'i1'))}"
    assert "--cast int16" in refused(f"{line} -o out.npy")
    run(f"{line} --cast int16 -o out.npy")
    assert_same(load("out.npy"), np.array([1, -1], "i2"))


@pytest.mark.parametrize("option", ["--unpack", "--cast f4", "--cast f8"])
def test_different_missing_values_become_one_when_asked(option):
    data("a.nc", [1, -999], _FillValue=np.float32(-999))
    data("b.nc", [1e20, 2], _FillValue=np.float32(1e20))
    assert "--unpack or --cast" in refused("join a.nc b.nc -o out.nc")
    run(f"join a.nc b.nc {option} -o out.nc")
    assert masked("out.nc") == [1, None, None, 2]
    data("c.nc", [3, -999], _FillValue=np.float32(1e20))
    assert "c.nc: the element (1,) of x is -999.0" in refused(f"join a.nc c.nc {option} -o x.nc")


def test_valid_ranges_widen_and_never_unmask_a_value():
    data("a.nc", [260, 400], valid_range=np.array([250, 270], "f4"))
    data("b.nc", [290], valid_range=np.array([280, 300], "f4"))
    run("join a.nc b.nc -o out.nc")
    assert masked("out.nc") == [260, None, 290]
    data("c.nc", [290, 260], valid_min=np.float32(280))
    assert "valid_range" in refused("join b.nc c.nc a.nc -o x.nc")
    run("join b.nc c.nc a.nc --unpack -o x.nc")
    np.testing.assert_array_equal(opened("x.nc").x, [290, 290, np.nan, 260, np.nan])


def test_the_valid_range_of_a_time_follows_it():
    for number in (1, 2):
        limits = {"valid_min": np.int32(0), "valid_max": np.int32(1)}
        timed(f"{number}.nc", [0, 1], f"days since 2000-01-0{2 * number - 1}", **limits)
    run("join 1.nc 2.nc -o out.nc")
    assert masked("out.nc", "time") == [0, 1, 2, 3]
    assert "time:valid_min" in left_out("pad out.nc --width 1 -o padded.nc")
    assert masked("padded.nc", "time") == [-1, 0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "fields",
    [
        [h5py.vlen_dtype("f4"), h5py.vlen_dtype("f8")],
        [h5py.enum_dtype({"mu": 0, "e": 1}), h5py.enum_dtype({"mu": 1, "e": 0})],
    ],
    ids=["variable length", "enum"],
)
def test_structs_whose_fields_differ_in_their_marks_are_refused(fields):
    for path, field in zip(("a.h5", "b.h5"), fields, strict=True):
        with h5py.File(path, "w") as file:
            file.create_dataset("events", (2,), [("n", "i4"), ("inner", [("hits", field)])])
    assert "field inner/hits of events" in refused("join a.h5 b.h5 -o out.h5")
    run("join a.h5 a.h5 -o out.h5")


def test_flags_that_differ_are_refused_by_name():
    for name, meanings in (("a.nc", "land sea"), ("b.nc", "sea land")):
        data(name, [0], "i1", flag_values=np.array([0, 1], "i1"), flag_meanings=meanings)
    assert "differ in the flag_meanings of x" in refused("join a.nc b.nc --unpack -o out.nc")


@pytest.mark.parametrize("count", [5, 70_000])
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("i2", {"scale_factor": 0.01, "add_offset": 3.0, "missing_value": np.int16(2)}),
        ("i2", {"scale_factor": np.float32(-0.5), "valid_range": np.array([1, 90], "i2")}),
        ("i1", {"_Unsigned": "true", "scale_factor": np.float32(2), "_FillValue": np.int8(-1)}),
        ("i1", {"_Unsigned": "true"}),
        ("i4", {"add_offset": 0.5}),
    ],
)
def test_unpacking_gives_what_netcdf4_reads(dtype, attributes, count):
    stored = np.resize([2, -1, 100, -100, 7], count)
    run(f"split {data('in.nc', stored, dtype, **attributes)} -n 1 --unpack -o out")
    found, expected = masked("out/in-00000.nc"), masked("in.nc")
    assert found == expected
    with netCDF4.Dataset("out/in-00000.nc") as file:
        assert not {"scale_factor", "add_offset", "_Unsigned"} & set(file["x"].ncattrs())
        assert file["x"].dtype == np.asarray(attributes.get("scale_factor", file["x"][2])).dtype
    run("verify out")


def test_arrays_that_are_kept_once_may_differ_within_the_tolerance():
    for number, noise in enumerate((0, 1e-9)):
        lat = ("lat", np.array([0, 10, 20]) * (1 + noise) + noise * 1e-7)
        write(f"{number}.nc", {"lat": lat, "x": ("time lat", np.ones((1, 3)))})
    assert "--tolerance" in refused("join 0.nc 1.nc -a time -o out.nc")
    assert "lat at (1,)" in refused("join 0.nc 1.nc -a time --tolerance 1e-12 -o out.nc")
    run("join 0.nc 1.nc -a time --tolerance 1e-6 -o out.nc")
    assert load("out.nc", "lat").tolist() == [0, 10, 20]


def test_a_record_variable_may_end_before_its_dimension():
    for number, short in enumerate((1, 3, 0)):
        late = ("time", np.full(short, number, "i2"))
        write(f"{number}.nc", {"x": ("time", np.arange(3.0)), "late": late})
    run("join 0.nc 1.nc 2.nc -a time -o out.nc")
    assert masked("out.nc", "late") == [0, None, None, 1, 1, 1, None, None, None]
    run("join 0.nc 1.nc 2.nc -a time --slice ::-2 -o less.nc")
    assert masked("less.nc", "late") == masked("out.nc", "late")[::-2]


def test_groups_may_each_have_their_own_row_count():
    for name, lengths in (("a.h5", (3, 5)), ("b.h5", (2, 6))):
        with h5py.File(name, "w") as file:
            for group, length in zip(("train", "test"), lengths, strict=True):
                file[f"{group}/x"], file[f"{group}/y"] = np.ones((length, 2)), np.arange(length)
    run("join a.h5 b.h5 -o out.h5")
    assert load("out.h5", "train/y").tolist() == [*range(3), *range(2)]
    assert load("out.h5", "test/y").tolist() == [*range(5), *range(6)]
    assert load("out.h5", "test/x").shape == (11, 2)
    result = run("split out.h5 -n 2 --copy train/x,train/y --json")
    assert [part.shape for part in parts_of(result, "train/x")] == [(5, 2)] * 2


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        ({}, {"_FillValue": np.float32(-99)}, "_FillValue"),
        ({"cell_methods": "time: maximum"}, {"cell_methods": "time: minimum"}, "cell_methods"),
        ({"positive": "up"}, {"positive": "down"}, "positive"),
        (
            {"grid_mapping_name": "mercator", "standard_parallel": 30.0},
            {"grid_mapping_name": "mercator", "standard_parallel": 60.0},
            "standard_parallel",
        ),
    ],
)
def test_other_attributes_of_meaning_are_refused_by_name(first, second, key):
    line = f"join {data('a.nc', [1], **first)} {data('b.nc', [2], **second)} -o out.nc"
    assert f"differ in the {key} of x" in refused(line)


def test_marks_agree_by_the_values_that_they_mark():
    mark = np.float32(1e20)
    data("a.nc", [1, 1e20], _FillValue=mark, missing_value=mark)
    run(f"join a.nc {data('b.nc', [1e20], _FillValue=mark)} -o out.nc")
    assert masked("out.nc") == [1, None, None]
    data("c.nc", [1], missing_value=1e20)
    run(f"join c.nc {data('d.nc', [-9], missing_value=-9.0)} --unpack -o more.nc")
    assert masked("more.nc") == [1, None]


def test_valid_ranges_are_read_as_unsigned_or_unpacked_where_they_are_meant_so():
    for name, high in (("a.nc", -56), ("b.nc", 120)):
        data(name, [5], "i1", _Unsigned="true", valid_range=np.array([0, high], "i1"))
    run("join a.nc b.nc -o out.nc")
    assert opened("out.nc", decode_cf=False).x.valid_range.tolist() == [0, -56]
    for name, low in (("c.nc", 150), ("d.nc", 180)):
        data(name, [160], "i2", add_offset=240.0, valid_range=np.array([low, 420.0]))
    run("join c.nc d.nc -o more.nc")
    assert opened("more.nc").x.values.tolist() == [400, 400]


def test_the_advice_for_invalid_integers_without_a_mark_works():
    for name, high in (("a.nc", 100), ("b.nc", 300)):
        data(name, [1, 200], "i2", valid_range=np.array([0, high], "i2"))
    assert "--unpack --cast float64" in refused("join a.nc b.nc --unpack -o out.nc")
    run("join a.nc b.nc --unpack --cast float64 -o out.nc")
    assert masked("out.nc") == [1, None, 1, 200]


@pytest.mark.parametrize("format", [NETCDF3, NETCDF4])
def test_netcdfs_default_fill_stays_missing(format):
    write("in.nc", {"x": ("time", np.array([1, -32767], "i2"))}, format)
    run("join in.nc --cast int32 -o wide.nc")
    assert masked("wide.nc") == [1, None]
    run("pad in.nc --width 0:1 --mode fill -o padded.nc")
    np.testing.assert_array_equal(opened("padded.nc").x, [1, np.nan, np.nan])
    assert "float16" in refused("join in.nc --cast float16 -f hdf5 -o half.nc")
