"""--slice, --take and --cast."""

import os
from pathlib import Path

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

from tests.support import assert_same, load, numbered, refused, run, save

X = numbered(12, 4)


@pytest.fixture(autouse=True)
def source(in_own_folder):
    save("x.npy", X)


def test_a_plain_range_keeps_the_direct_routes():
    assert run("join x.npy --slice 2:9 -o j.npy --json").json["routes"]["bytes"] == X[2:9].nbytes
    save("x.zarr", X, chunks=(3, 4))
    result = run("split x.zarr --slice 3: -n 3 --json").json
    assert result["routes"]["units"] == X[3:].nbytes
    assert_same(load(result["parts"][1]["path"]), X[6:9])
    aligned = run("split x.zarr --slice 1: -n 2 --align -o aligned --json").json
    assert aligned["parts"][1]["start"] == [5]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("3\n-1\n3\n", [3, 11, 3]),
        ("\ufeff3\r\n\r\n 0 \r\n", [3, 0]),
        ("# index\n3.000000000000000000e+00\n", [3]),
        ("True\nfalse\n" * 6, range(0, 12, 2)),
    ],
)
def test_index_lists_work_as_they_are_saved(text, rows):
    Path("rows.txt").write_bytes(text.encode())
    run("join x.npy --take rows.txt -o j.npy")
    assert_same(load("j.npy"), X[list(rows)])


@pytest.mark.parametrize(
    ("taken", "message"),
    [
        (np.array([0, 12]), "entry 1 is 12, which is out of range for the length 12"),
        (np.array([-13]), "entry 0 is -13"),
        (np.array([2**63], "u8"), "out of range"),
        (np.array([1.5]), "entry 0 is 1.5"),
        (np.array([np.inf]), "out of range"),
        (np.ones(11, bool), "has 11 entries, for 12"),
        (np.zeros((2, 2), int), "one axis"),
        ("1\n2,3\n", "line 2 is '2,3'"),
        ("1\ntrue\n", "both numbers and true"),
        ("0\n1\n" * 6, "may be a mask or indices"),
    ],
)
def test_bad_indices_get_one_line(taken, message):
    Path("rows").write_text(taken) if isinstance(taken, str) else save("rows.npy", taken)
    path = "rows" if isinstance(taken, str) else "rows.npy"
    assert message in refused(f"split x.npy -n 2 --take {path}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--slice 5", "no slice"),
        ("--slice ::0", "cannot be 0"),
        ("--slice 1:,2:", "Name the axis of each"),
        ("--slice 1: --slice=-2=:3", "same axis twice"),
        ("--slice 2=1:", "no axis 2"),
        ("--cast U4", "cannot be cast"),
        ("--cast str", "such as U8"),
        ("--cast x=f4", "matches no array"),
        ("--dtype f4", "use --cast"),
    ],
)
def test_a_wrong_call_is_named(options, message):
    assert message in refused(f"join x.npy {options} -o j.npy", status=2)


def test_rows_of_a_stack_may_be_taken_twice():
    save("y.npy", -X)
    run(f"join x.npy y.npy --stack -a 1 --take {save('t.npy', np.array([1, 0, 1, 1]))} -o j.npy")
    assert_same(load("j.npy"), np.stack([-X, X, -X, -X], 1))


@pytest.mark.parametrize("options", ["", "--shuffle", "--slice ::-1", "-j 4 -f zarr"])
@pytest.mark.parametrize("storage", [{}, {"chunks": (40, 2)}])
def test_an_unfit_cast_names_the_first_element_and_leaves_nothing(options, storage, tiny_slabs):
    values = np.zeros((90, 6), "f4")
    values[50:], values[41, 0], values[40, 5] = np.nan, 256, 0.5
    message = refused(f"split {save('v.h5', values, **storage)} -n 3 --cast u1 {options}")
    assert "v.h5: the element (40, 5) of data is 0.5, which uint8 cannot hold" in message


def test_rows_that_are_not_chosen_cannot_fail_a_cast():
    run(f"join {save('v.npy', np.array([1, 999, 2, 999]))} --slice ::2 --cast u1 -o j.npy")
    assert_same(load("j.npy"), np.array([1, 2], "u1"))


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_cast_converts_the_data_with_its_missing_value_and_not_its_coordinates(suffix):
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("x", 4)
        file.createVariable("x", "f8", ["x"])[:] = np.arange(4) / 10
        data = file.createVariable("t", "f8", ["x"], fill_value=1e20, zlib=True)
        data.valid_range, data[:] = np.array([0.0, 9.0]), np.ma.masked_equal([0.1, 2, 0, 3], 0)
    run(f"join in.nc -o copy{suffix}")
    assert not run(f"join copy{suffix} --cast f4 -o out{suffix} --json").json["warnings"]
    with xarray.open_dataset(f"out{suffix}", engine="zarr" if suffix == ".zarr" else None) as out:
        assert_same(out.t.values, np.array([0.1, 2, np.nan, 3], "f4"))
        assert_same(out.x.values, np.arange(4) / 10)
    if suffix == ".nc":
        with netCDF4.Dataset("out.nc") as out:
            assert out["t"]._FillValue.dtype == out["t"].valid_range.dtype == "f4"


def test_a_fill_value_that_the_dtype_lacks_is_dropped():
    save("v.zarr", X.astype("f4"), fill_value=np.nan)
    assert "Warning" not in run("join v.zarr --cast u1 -o j.zarr").err
    assert_same(zarr.open_array("j.zarr")[...], X.astype("u1"))


@pytest.mark.parametrize(
    "filters", [{"shuffle": True, "compression": "gzip"}, {"scaleoffset": 0}, hdf5plugin.Blosc()]
)
def test_arrays_are_cast_by_name_and_text_is_left_alone(filters):
    with h5py.File("set.h5", "w") as file:
        file.create_dataset("x", data=X, **filters)
        file["y"], file["names"] = np.arange(12), [f"n{n}" for n in range(12)]
    run("split set.h5 -n 1 --cast f2 --cast y=u1 -o out")
    part = "out/set-00000.h5"
    assert_same(load(part, "x"), X.astype("f2"))
    assert_same(load(part, "y"), np.arange(12, dtype="u1"))
    assert load(part, "names").dtype == object
    run("verify out")
    assert "'n10', which |S2 cannot hold" in refused("join set.h5 --cast names=S2 -o j.h5")
    run("join set.h5 --cast names=U3 -o j.npz")
    assert load("j.npz", "names")[11] == "n11"


def test_resume_tells_one_subset_from_another():
    run("split x.npy -n 2 --slice 0:4 --cast u1")
    for options in ("--slice 1:5 --cast u1", "--slice 0:8:2 --cast u1", "--slice 0:4 --cast i1"):
        assert "not what this job makes" in refused(f"split x.npy -n 2 {options} --resume")
    assert os.path.exists("x-parts/x.manifest.json")


def test_an_empty_list_of_indices_is_refused():
    Path("rows.txt").write_text("# nothing\n")
    said = refused("join --take rows.txt -o out.npy", save("some.npy", numbered(4)))
    assert "rows.txt lists no indices" in said
