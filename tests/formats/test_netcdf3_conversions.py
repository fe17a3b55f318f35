"""Converting from and to netCDF-3, what it cannot hold, and headers that cannot be trusted."""

import shutil
import subprocess
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

from tests.formats.netcdf3_files import (
    CDF5,
    CLASSIC,
    OFFSET,
    paths,
    weather,
    write,
    write_weather,
)
from tests.formats.reading import arrays_of, assert_same_file
from tests.support import assert_same, left_out, numbered, refused, run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def variant_of(path):
    with netCDF4.Dataset(path) as file:
        return file.data_model


def test_hdf5_is_the_netcdf_4_that_the_library_writes_and_converts_back():
    write("in.nc", variables := weather(), dims={"lon": 0}, attributes={"n": np.int16(1)})
    run("join in.nc -f hdf5 -o new.nc")
    xarray.testing.assert_identical(xarray.load_dataset("new.nc"), xarray.load_dataset("in.nc"))
    with netCDF4.Dataset("new.nc", "a") as file:
        assert (file.data_model, list(file.variables)) == ("NETCDF4", list(variables))
        assert list(file.dimensions) == ["lon", "time", "lat", "letter"]
        assert file.dimensions["time"].isunlimited()
        assert file["t"].endian() == "little"
    run("verify new.nc --source in.nc")
    run("join new.nc -f netcdf3 -o back.nc")
    assert_same_file("back.nc", "in.nc")


@pytest.mark.skipif(not shutil.which("nccopy"), reason="netCDF's programs are not installed")
def test_nccopy_chooses_the_same_types():
    write_weather("in.nc", weather())
    run("join in.nc -o ours.h5")
    subprocess.run(["nccopy", "-k", "nc4", "in.nc", "theirs.h5"], check=True)
    with h5py.File("ours.h5") as ours, h5py.File("theirs.h5") as theirs:
        for name in weather():
            assert (ours[name].dtype, ours[name].maxshape) == (
                theirs[name].dtype,
                theirs[name].maxshape,
            )


@pytest.mark.parametrize("version", [2, 3])
def test_xarray_sees_the_same_in_zarr_and_back(version):
    variables = {name: entry for name, entry in weather().items() if name != "label"}
    source = xarray.load_dataset(write_weather("in.nc", variables, OFFSET))
    run("join in.nc -o out.zarr --zarr-format", version)
    xarray.testing.assert_equal(xarray.open_zarr("out.zarr", chunks=None), source)
    assert '">' not in "".join(p.read_text() for p in Path("out.zarr").glob("*/.zarray"))
    run("join out.zarr -f netcdf3 -o back.nc")
    xarray.testing.assert_identical(xarray.load_dataset("back.nc"), source)
    run("join out.zarr -o four.nc")
    assert (variant_of("back.nc"), variant_of("four.nc")) == (CLASSIC, "NETCDF4")


@pytest.mark.parametrize(
    ("format", "suffix"), [("hdf5", ".nc"), ("zarr", ".zarr"), ("npz", ".npz")]
)
def test_parts_of_another_format_join_to_the_sources_bytes(format, suffix):
    write_weather("in.nc", weather(), OFFSET)
    assert paths(run("split in.nc -a time -n 2 --json -f", format))[0].suffix == suffix
    run("verify in-parts")
    run("join in-parts -o out.nc")
    assert Path("out.nc").read_bytes() == Path("in.nc").read_bytes()


@pytest.mark.parametrize(("dtype", "variant"), [("<f4", CLASSIC), ("u1", CDF5), ("i8", CDF5)])
def test_a_conversion_takes_the_oldest_variant_that_has_the_type(dtype, variant):
    np.save("in.npy", values := np.asfortranarray(numbered(4, 3, dtype=dtype)))
    assert "Warning" not in run("join in.npy -f netcdf3 -o out.nc").err
    assert variant_of("out.nc") == variant
    assert_same(arrays_of("out.nc")["data"], values)


def test_axes_with_no_name_share_a_dimension_only_if_they_are_cut_alike():
    np.savez("in.npz", x=numbered(5, 2), y=numbered(5), table=numbered(3, 2))
    first, second = paths(run("split in.npz -n 2 --copy table -f netcdf3 --json"))
    for path in (first, second):
        with netCDF4.Dataset(path) as file:
            x, y, table = (array.dimensions for array in file.variables.values())
            assert (x[0], x[1]) == (y[0], table[1])
            assert table[0] != x[0]
    run("join in-parts -o out.npz")
    assert_same_file("out.npz", "in.npz")


def test_json_attributes_get_classic_types():
    listed = {"count": 3, "big": 2**40, "pair": [1, 2.5], "on": True, "missing_value": -1}
    listed |= {"object": {"a": None}, "a/b": 1}
    zarr.create_array("in.zarr", data=numbered(3, dtype="i2"), attributes=listed)
    words = left_out("join in.zarr -f netcdf3 -o out.nc")
    assert "attribute object of data, which becomes JSON" in words
    assert "the attribute 'a/b'" in words
    with netCDF4.Dataset("out.nc") as file:
        found = {key: np.asarray(value) for key, value in vars(file["data"]).items()}
    assert {key: (value.dtype.str[1:], value.tolist()) for key, value in found.items()} == {
        "count": ("i4", 3),
        "big": ("f8", 2**40),
        "pair": ("f8", [1, 2.5]),
        "on": ("i1", 1),
        "missing_value": ("i2", -1),
        "object": ("U11", '{"a": null}'),
    }
    assert variant_of("out.nc") == CLASSIC


def test_a_variant_changes_only_when_the_format_is_asked_for():
    write("in.nc", {"v": ("x", numbered(3))})
    message = refused("join in.nc --cast int64 -o out.nc")
    assert "v holds int64, which a classic netCDF-3 file cannot hold" in message
    assert "--format netcdf3 for the CDF-5 variant" in message
    run("join in.nc --cast int64 -o out.nc --format netcdf3")
    run("join out.nc --cast int32 -o again.nc --format netcdf3")
    assert variant_of("out.nc") == variant_of("again.nc") == CDF5


@pytest.mark.parametrize(
    ("length", "words", "variant"),
    [(2**28, "c would begin after 2.0 GiB", "64-bit offset"), (2**30, "a takes 4.0 GiB", "CDF-5")],
)
def test_a_size_that_the_variant_cannot_hold_names_the_one_that_can(length, words, variant):
    write("in.nc", dict.fromkeys("abc", ("x", numbered(3))))
    line = f"pad in.nc --to {length} -o out.nc --dry-run"
    assert words in (message := refused(line))
    assert f"--format netcdf3 for the {variant} variant" in message
    run(line, "--format", "netcdf3")


def netcdf_4(dims, dtype="i4", name="odd"):
    with netCDF4.Dataset("in.nc", "w") as file:
        for dim, length in (("time", None), ("other", None), ("x", 2)):
            file.createDimension(dim, length)
        file.createVariable("sound", "i4", ("time",))[:] = 1, 2
        array = file.createVariable(name, dtype, dims)
        array[(0,) * len(dims)] = "a" if dtype is str else 1


@pytest.mark.parametrize(
    ("arguments", "words", "way_out"),
    [
        ((["x"], str), "no type", "--exclude odd"),
        ((["x"], "i4", "group/odd"), "has no groups", "--exclude group/odd"),
        ((["other"],), "one unlimited dimension, not time, other", "--dataset"),
        ((["x", "time"],), "is not the first of odd", "--exclude odd"),
    ],
)
def test_what_netcdf_3_cannot_hold_is_refused_with_ways_out(arguments, words, way_out):
    netcdf_4(*arguments)
    message = refused("join in.nc -f netcdf3 -o out.nc")
    assert words in message
    assert way_out in message
    run(f"join in.nc -f netcdf3 -o out.nc {way_out.replace('--dataset', '--dataset sound')}")
    assert arrays_of("out.nc")["sound"].tolist() == [1, 2]
    assert "--format hdf5" in message


def test_a_type_that_a_cast_mends():
    np.save("in.npy", np.ones(2, "f2"))
    assert "--cast float32" in refused("join in.npy -f netcdf3 -o out.nc")
    run("join in.npy -f netcdf3 -o out.nc --cast float32")
    assert_same(arrays_of("out.nc")["data"], np.ones(2, "f4"))


def test_only_the_unlimited_dimension_may_be_empty():
    write_weather("in.nc", weather())
    assert "lat would have the length 0" in refused("split in.nc -a lat -n 4 --dry-run")
    *_, empty = paths(run("split in.nc -a lat -n 4 --format hdf5 --json"))
    assert arrays_of(empty)["t"].shape == (7, 0, 5)


@pytest.mark.parametrize("variant", [CLASSIC, CDF5])
def test_a_file_that_is_cut_off_anywhere_is_refused(variant):
    data = write_weather("whole.nc", weather(), variant).read_bytes()
    for size in [*range(4, len(data), 29), len(data) - 1]:
        Path("in.nc").write_bytes(data[:size])
        assert "in.nc is truncated" in refused("info in.nc")


@pytest.mark.parametrize(
    ("place", "number", "words"),
    [
        (4, 2**31 - 1, "2,147,483,647 records need"),
        (8, 11, "wrong tag"),
        (12, 2**31, "2,147,483,648 dimensions needs"),
        (16, 2**32 - 1, "its header needs"),
        (16, 0, "has no name"),
        (32, ord("t") << 24, "two dimensions are called 't'"),
        (36, 0, "both 't' and 'x' are unlimited"),
        (36, 2, "'a' is said to take 12 bytes"),
        (64, 2000, "'a' has 2,000 dimensions"),
        (72, 2, "'a' has dimension 2, of 2"),
        (72, 0, "not the first of 'a'"),
        (84, 10, "type 10, which no classic file has"),
        (92, 8, "'a' begins at byte 8"),
        (128, 148, "'b' begins at byte 148"),
    ],
)
def test_a_lying_header_is_refused_by_name(place, number, words):
    variables = {"a": ("t x", numbered(2, 3)), "b": ("t", numbered(2))}
    data = bytearray(write("in.nc", variables, unlimited="t").read_bytes())
    data[place : place + 4] = number.to_bytes(4)
    Path("in.nc").write_bytes(data)
    message = refused("split in.nc -n 2")
    assert "in.nc " in message
    assert words in message


def test_records_that_the_header_does_not_count_get_a_warning():
    data = write_weather("in.nc", weather()).read_bytes()
    Path("in.nc").write_bytes(data[:4] + (6).to_bytes(4) + data[8:])
    assert "before it counted its last records" in run("join in.nc -o out.nc").err
    assert len(arrays_of("out.nc")["time"]) == 6
