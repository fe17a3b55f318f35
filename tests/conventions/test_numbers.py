"""Pads, fills and casts take numbers for what their attributes say. netCDF4 is the reader."""

import os

import netCDF4
import numpy as np
import pytest
import xarray

from tests.conventions.climate import opened, write
from tests.support import refused, run, slabs_of

PACKED = {"scale_factor": 0.5, "add_offset": 100.0}
FILL = {"_FillValue": np.int16(-99)}
STORED = np.array([[4, -99, 8, 30], [-99, -99, -99, -99], [-99, 2, 6, 12]], "i2")


def quiet(line):
    assert not run(f"{line} --json").json["warnings"]


def read(path, name="v"):
    with netCDF4.Dataset(path) as file:
        return np.ma.asarray(file[name][:]).astype("f8").filled(np.nan)


def assert_equal(found, expected):
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("f4", {"_FillValue": np.float32(1e20)}),
        ("i2", {"missing_value": np.int16(-5)}),
        ("i2", PACKED | FILL),
        ("i2", PACKED),
        ("i1", PACKED | {"_Unsigned": "true"}),
        ("i4", {"units": "days since 2000-01-01"}),
    ],
)
def test_the_usual_pad_is_missing_where_a_zero_would_be_data(dtype, attributes, output):
    write("in.nc", {"v": ("x", np.array([1, 2], dtype), attributes), "plain": ("x", [1, 2])})
    quiet(f"pad in.nc --width 1 -o {output}")
    source, out = opened("in.nc", decode_times=False), opened(output, decode_times=False)
    assert_equal(out.v, [np.nan, *source.v.values, np.nan])
    assert_equal(out.plain, [0, 1, 2, 0])


def test_a_packing_that_uses_the_mark_for_its_pad_is_refused():
    write("in.nc", {"v": ("x", np.array([1, -32767], "i2"), PACKED)})
    assert "Give --unpack" in refused("pad in.nc --width 1 -o out.nc")
    quiet("pad in.nc --width 1 --unpack -o out.nc")


@pytest.mark.parametrize(
    ("options", "wanted"),
    [("--value 7.5", 7.5), ("--mode constant", 0), ("--value nan", np.nan), ("--value 7.4", 7.5)],
)
def test_typed_values_are_physical(options, wanted):
    write("in.nc", {"v": ("x", np.array([1, 2], "i2"), PACKED | FILL)})
    quiet(f"pad in.nc --width 0:1 {options} -o out.nc")
    assert_equal(read("out.nc"), [100.5, 101, wanted])
    quiet(f"split in.nc --size 3 {options.replace('--mode constant', '')} --pad constant")
    assert_equal(read("in-parts/in-00000.nc"), [100.5, 101, wanted])
    run("verify in-parts")


def test_typed_values_that_an_array_cannot_hold():
    write("in.nc", {"v": ("x", np.array([1, 2], "i2"), PACKED | FILL)})
    for value in (1e9, 50.5):
        assert "physical units" in refused(f"pad in.nc --width 1 --value {value} -o out.nc")
    assert "ramp" in refused("pad in.nc --width 1 --mode linear_ramp --end-values nan -o out.nc")
    write("u.nc", {"v": ("x", np.array([1], "i1"), {"_Unsigned": "true"})})
    refused("pad u.nc --width 1 --value -1 -o out.nc")
    quiet("pad u.nc --width 1 --value 200 -o out.nc")
    assert_equal(read("out.nc"), [200, 1, 200])


@pytest.mark.filterwarnings("ignore:.*(All-NaN|empty slice)")
@pytest.mark.parametrize("mode", ["mean", "median", "minimum", "maximum"])
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        (">i2", FILL),
        ("i8", {"valid_min": 0}),
        ("f4", {"missing_value": np.float32(-99), "valid_max": np.float32(20)}),
        ("i2", FILL | {"scale_factor": -1.0}),
        ("i1", {"_Unsigned": "true"}),
    ],
)
def test_statistics_leave_missing_values_out(mode, dtype, attributes):
    format = "NETCDF3_CLASSIC" if dtype[0] == ">" else "NETCDF4"
    write("in.nc", {"v": ("y x", STORED.astype(dtype.lstrip(">")), attributes)}, format)
    with slabs_of(16):
        quiet(f"pad in.nc --width 1 -a x --mode {mode} -o out.nc")
    source = read("in.nc")
    statistic = getattr(np, f"nan{mode.removesuffix('imum')}")(source, 1, keepdims=True)
    statistic = statistic if dtype == "f4" else statistic.round()
    np.testing.assert_allclose(read("out.nc"), np.hstack([statistic, source, statistic]), 1e-6)


def test_ramps_and_odd_reflections_of_missing_values_are_missing():
    write("in.nc", {"v": ("y x", STORED, PACKED | FILL)})
    source, widths = read("in.nc"), ((0, 0), (2, 2))
    quiet("pad in.nc --width 2 -a x --mode linear_ramp --end-values 90 -o ramp.nc")
    wanted = np.pad(source, widths, "linear_ramp", end_values=90)
    assert_equal(read("ramp.nc")[:, 1:-1], wanted[:, 1:-1])
    quiet("pad in.nc --width 2 -a x --mode reflect --reflect-type odd -o odd.nc")
    assert_equal(read("odd.nc"), np.pad(source, widths, "reflect", reflect_type="odd"))


def test_an_odd_reflection_never_wraps_a_packed_number():
    line = "--width 0:1 --mode reflect --reflect-type odd -o out.nc"
    write("in.nc", {"v": ("x", np.array([0, 30000], "i2"), PACKED)})
    assert "passes the range" in refused(f"pad in.nc {line}")
    write("in.nc", {"v": ("x", np.array([0, 30000], "i2"), PACKED | FILL)})
    quiet(f"pad in.nc {line}")
    assert np.isnan(read("out.nc")[-1])


@pytest.mark.parametrize(
    ("dtype", "attributes", "text", "stored"),
    [
        ("f4", {"_FillValue": np.float32(1e20)}, "nan", np.float32(1e20)),
        ("i2", PACKED | FILL, "nan", -99),
        ("i2", PACKED | FILL, "0", -200),
    ],
)
def test_missing_parts_get_a_physical_value_and_no_date(dtype, attributes, text, stored):
    time = ("time", np.arange(4, dtype="i4"), {"units": "days since 2000-01-01"})
    write("in.nc", {"v": ("time", np.ones(4, dtype), attributes), "time": time})
    run("split in.nc -n 2")
    os.remove("in-parts/in-00001.nc")
    run(f"join in-parts --fill-missing {text} -o out.nc")
    assert_equal(opened("out.nc", decode_cf=False).v, [1, 1, stored, stored])
    assert_equal(np.isnat(opened("out.nc", decode_times=True).time), [0, 0, 1, 1])


def test_missing_parts_are_missing_in_integers_that_declare_no_missing_value():
    write("in.nc", {"v": ("time", np.arange(4, dtype="i4"), {})})
    run("split in.nc -n 2")
    os.remove("in-parts/in-00001.nc")
    run("join in-parts --fill-missing nan -o out.nc")
    assert_equal(read("out.nc"), [0, 1, np.nan, np.nan])
    assert_equal(xarray.load_dataset("out.nc").v, [0, 1, np.nan, np.nan])
    assert "cannot hold" in refused("join in-parts --fill-missing nan -o out.npy")


def test_a_factor_for_each_channel_is_not_taken_for_one():
    write("in.nc", {"v": ("y x", STORED, {"scale_factor": np.float32([1, 2, 3, 4])})})
    for line in ("convert in.nc -o out.npy", "split in.nc -n 2 -f npy"):
        assert "--no-unpack" in refused(line)
        run(f"{line} --no-unpack")
    assert_equal(np.load("out.npy"), STORED)
    for line in ("convert in.nc --unpack", "pad in.nc --width 1 --value 6"):
        assert "several values" in refused(f"{line} -o out.nc")
    run("info in.nc")


@pytest.mark.parametrize(
    ("values", "attributes", "dtype"),
    [
        (np.float32([1, -999, 3]), {"valid_range": np.float32([0, 1e6])}, "i2"),
        (
            np.float32([0, 1, 5, 6]),
            {"valid_min": np.float32(0.5), "valid_max": np.float32(5.5)},
            "u1",
        ),
        (np.float32([1, -9, np.inf]), {"valid_range": np.float32([0, 1e30])}, "f4"),
        (np.float64([1, -9, np.inf]), {"valid_range": [0, 1e300]}, "f4"),
        (np.float32([1, -999]), {"missing_value": np.float32([-999, 1e20])}, "i2"),
        (np.int32([1, -5, 100]), {"valid_range": np.int32([0, 100_000])}, "i1"),
        (np.float32([1, 2]), {"_FillValue": np.float32("nan")}, "i2"),
    ],
)
def test_a_cast_masks_what_was_masked(values, attributes, dtype):
    write("in.nc", {"v": ("x", values, attributes)})
    quiet(f"convert in.nc --cast {dtype} -o out.nc")
    assert_equal(read("out.nc"), read("in.nc"))
    quiet(f"split in.nc --cast {dtype} -n 1")
    run("verify in-parts")


def test_a_mark_in_another_type_than_its_array_still_marks_after_a_cast():
    write("in.nc", {"v": ("x", np.float32([1, 1e20]), {"missing_value": 1e20})})
    quiet("convert in.nc --cast f8 -o out.nc")
    assert_equal(read("out.nc"), [1, np.nan])


@pytest.mark.parametrize(
    ("values", "attributes", "dtype", "said"),
    [
        ([1, 100.0000001], {"valid_max": 100.0}, "f4", "across an end"),
        ([1, 2], {"valid_min": 1000}, "i1", "no valid value"),
        ([1, 2], {"flag_masks": [1, 2, 256]}, "u1", "flag_masks"),
    ],
)
def test_a_cast_that_cannot_keep_the_meaning_is_refused(values, attributes, dtype, said):
    write("in.nc", {"v": ("x", values, attributes)})
    assert said in refused(f"convert in.nc --cast {dtype} -o out.nc")


def test_flags_follow_the_sign():
    flags = {"_Unsigned": "true", "flag_masks": np.int8([1, -128]), "flag_meanings": "low high"}
    write("in.nc", {"v": ("x", np.int8([1, -128]), flags)})
    quiet("convert in.nc --unpack --cast i2 -o out.nc")
    out = opened("out.nc").v
    assert out.values.tolist() == out.flag_masks.tolist() == [1, 128]


@pytest.mark.parametrize("units", [("hours", "minutes"), ("min", "h"), ("days", "seconds")])
def test_durations_in_other_units_are_joined(units):
    each = {"h": 3600, "m": 60, "d": 86_400, "s": 1}
    for number, unit in enumerate(units):
        ends = np.int32([[0, 30], [30, 45]])
        span = {"units": unit, "bounds": "ends"}
        write(f"{number}.nc", {"span": ("x", ends[:, 1], span), "ends": ("x nv", ends)})
    run("join 0.nc 1.nc -o out.nc")
    out = opened("out.nc", decode_cf=False)
    seconds = np.concatenate([ends * each[unit[0]] for unit in units])
    assert_equal(out.ends.astype("f8") * each[out.span.units[0]], seconds)
    assert_equal(out.span, out.ends[:, 1])


@pytest.mark.parametrize("other", ["m", "hours since 2000-01-01", "months"])
def test_a_duration_is_joined_to_nothing_else(other):
    for number, unit in enumerate(("hours", other)):
        write(f"{number}.nc", {"span": ("x", [1, 2], {"units": unit})})
    assert "differ in the units" in refused("join 0.nc 1.nc -o out.nc")


@pytest.mark.parametrize(
    ("attributes", "variables"),
    [
        (
            {"geometry": "shapes"},
            {
                "shapes": ("", 0, {"node_coordinates": "nx", "node_count": "counts"}),
                "nx": ("node", [1.0, 2, 3]),
                "counts": ("x", [1, 2]),
            },
        ),
        ({}, {"x": ("x", [0, 3], {"compress": "a b"}), "a": ("a", [1, 2]), "b": ("b", [1, 2])}),
        ({"quantization": "how"}, {"how": ("", 0, {"algorithm": "bitround"})}),
        (
            {"coordinate_interpolation": "lat: lon: linear"},
            {
                "linear": (
                    "",
                    0,
                    {"tie_point_mapping": "x: at tp", "interpolation_parameters": "w: w"},
                ),
                **{name: ("tp", [0, 1]) for name in ("lat", "lon", "at", "w")},
            },
        ),
        (
            {"mesh": "grid"},
            {
                "grid": ("", 0, {"node_coordinates": "nx", "face_node_connectivity": "faces"}),
                "nx": ("node", [1.0, 2, 3]),
                "faces": ("x corner", [[0, 1, 2], [2, 1, 0]]),
            },
        ),
    ],
    ids=["geometry", "compress", "quantization", "tie points", "mesh"],
)
def test_a_chosen_array_keeps_all_that_it_refers_to(attributes, variables):
    write("in.nc", variables | {"v": ("x", [1.0, 2], attributes), "other": ("x", [1.0, 2])})
    quiet("convert in.nc -d v --cast f4 -o out.nc")
    with netCDF4.Dataset("out.nc") as out:
        assert set(out.variables) == {"v", *variables}
        assert [name for name, each in out.variables.items() if each.dtype == "f4"] == ["v"]


def test_references_may_be_paths():
    paths = {"coordinates": "../grid/lat /lon", "ancillary_variables": "more/flag"}
    one = ("x", [1.0, 2])
    groups = {"/": {"lon": one}, "grid": {"lat": one, "other": one}, "data/more": {"flag": one}}
    groups["data"] = {"lon": one, "v": one}
    xarray.DataTree.from_dict({k: xarray.Dataset(v) for k, v in groups.items()}).to_netcdf("in.nc")
    with netCDF4.Dataset("in.nc", "a") as file:
        file["data/v"].setncatts(paths)
    quiet("convert in.nc -d data/v -o out.nc")
    with netCDF4.Dataset("out.nc") as out:
        nodes = out, out["grid"], out["data"], out["data/more"]
        assert [list(node.variables) for node in nodes] == [["lon"], ["lat"], ["v"], ["flag"]]


def test_a_format_without_attributes_gets_physical_pads_and_fills():
    write("in.nc", {"v": ("x", np.array([1, 2], "i2"), PACKED)})
    quiet("pad in.nc --width 0:1 -o padded.npy")
    assert_equal(np.load("padded.npy"), [100.5, 101, np.nan])
    run("split in.nc -n 2")
    os.remove("in-parts/in-00001.nc")
    run("join in-parts --fill-missing 7 -o joined.npy")
    assert_equal(np.load("joined.npy"), [100.5, 7])
