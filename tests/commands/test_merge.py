"""`join --merge`, against xarray and CDO."""

import shutil
import subprocess

import h5py
import netCDF4
import numpy as np
import pytest
import xarray

from tests.support import (
    assert_same,
    left_out,
    load,
    numbered,
    quick_only,
    quick_pairs,
    refused,
    run,
    save,
)

pytestmark = pytest.mark.filterwarnings("ignore")
KINDS = {"NETCDF4": ".nc", "NETCDF3_64BIT": ".nc", "zarr": ".zarr"}
TIMES = np.arange("2000-01-01", "2000-01-05", dtype="M8[D]").astype("M8[ns]")


def field(name, offset=0, **coordinates):
    grid = {
        "time": ("time", TIMES),
        "lat": ("lat", [0.1, 10.1, 20.1], {"units": "degrees_north"}),
        "lon": ("lon", [0.0, 90], {"units": "degrees_east"}),
    } | coordinates
    shape = [len(grid[dim][1]) for dim in ("time", "lat", "lon")]
    values = numbered(*shape, dtype="f4") + offset
    attributes = {"source": "a model", "variable_id": name}
    return xarray.Dataset(
        {name: (("time", "lat", "lon"), values, {"units": "1"})}, grid, attributes
    )


def on_levels(name):
    data = field(name, 50).expand_dims(level=[850.0, 500], axis=1)
    data.level.attrs = {"units": "hPa", "axis": "Z"}
    return data


def write(data, stem, kind="NETCDF4", **settings):
    path = stem + KINDS[kind]
    if kind == "zarr":
        data.to_zarr(path, **settings)
    else:
        data.to_netcdf(path, format=kind, unlimited_dims=set(data.dims) & {"time"}, **settings)
    return path


def read(path):
    return xarray.load_dataset(path, engine="zarr" if path.endswith(".zarr") else "netcdf4")


@pytest.mark.parametrize(("first", "second"), quick_pairs(KINDS, [*KINDS][::-1]))
@pytest.mark.parametrize("output", quick_only(["out.nc", "out.zarr"], "out.nc"))
def test_xarray_reads_what_it_would_merge(first, second, output):
    stations = xarray.Dataset({"height": ("site", [3.0, 4, 5, 6, 7])})
    paths = [
        write(field("tas"), "tas", first),
        write(on_levels("ua"), "ua", second),
        write(stations, "sites", second),
        write(on_levels("va"), "va", first),
    ]
    assert not run("join --merge -q -o", output, *paths).err
    expected = xarray.merge(map(read, paths), compat="identical", combine_attrs="drop_conflicts")
    xarray.testing.assert_equal(read(output), expected)
    assert all(read(output)[name].attrs == expected[name].attrs for name in expected.variables)
    run(f"verify {output} --merge --source", *paths)


@pytest.mark.skipif(not shutil.which("cdo"), reason="needs CDO")
@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_64BIT"])
def test_cdo_finds_no_difference_from_its_own(kind):
    paths = [write(field("tas"), "tas", kind), write(on_levels("ua"), "ua", kind)]
    run("join --merge -o out.nc", *paths)
    subprocess.run(["cdo", "-s", "merge", *paths, "cdo.nc"], check=True)
    done = subprocess.run(["cdo", "-s", "diffn", "cdo.nc", "out.nc"], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_compressed_chunks_move_undecoded_and_records_can_be_added():
    for name in ("tas", "pr"):
        write(field(name), name, encoding={name: {"zlib": True, "chunksizes": (2, 3, 2)}})
    with h5py.File("pr.nc", "r+") as file:  # Only a chunk that is never decoded can survive this.
        file["pr"].id.write_direct_chunk((2, 0, 0), b"no gzip")
    run("join tas.nc pr.nc --merge -o out.nc")
    with h5py.File("out.nc") as file:
        assert file["pr"].id.read_direct_chunk((2, 0, 0))[1] == b"no gzip"
    with netCDF4.Dataset("out.nc", "a") as file:
        file["pr"][4] = 1
        assert file["tas"].shape == (5, 3, 2)


def test_attributes_that_held_of_one_input_are_left_out():
    paths = write(field("tas"), "tas"), write(field("pr"), "pr")
    assert "variable_id" in left_out("join --merge -o out.nc", *paths)
    assert read("out.nc").attrs == {"source": "a model"}


@pytest.mark.parametrize(
    ("coordinate", "said"),
    [
        ({"lat": ("lat", [0.1, 10.1, 21], {"units": "degrees_north"})}, "lat differs at (2,)"),
        ({"lon": ("lon", [0.0], {"units": "degrees_east"})}, "lon has the lengths 2 and 1"),
        ({"time": ("time", TIMES + np.timedelta64(4, "D"))}, "time differs at (0,)"),
    ],
)
def test_different_grids_are_refused_by_the_coordinate(coordinate, said):
    paths = write(field("tas"), "tas"), write(field("pr", **coordinate), "pr")
    message = refused("join --merge --dry-run -o out.nc", *paths)
    assert "different grids" in message and said in message and "--exclude" not in message


def test_one_grid_may_be_stored_in_two_ways_and_bounds_keep_their_epoch():
    bounded = field("pr").assign(
        time_bnds=(("time", "nv"), TIMES[:, None] + (TIMES[:2] - TIMES[0]))
    )
    bounded.time.attrs["bounds"] = "time_bnds"
    stored = {"time": {"units": "hours since 1999-01-01", "dtype": "f8"}, "lat": {"dtype": "f4"}}
    paths = write(field("tas"), "tas"), write(bounded, "pr", encoding=stored)
    run("join --merge -o out.nc", *paths)
    xarray.testing.assert_equal(read("out.nc"), xarray.merge([field("tas"), bounded]))


def test_a_coordinate_takes_the_place_of_a_bare_dimension():
    paths = write(field("tas").drop_vars("lat"), "tas"), write(field("pr"), "pr")
    run("join --merge -o out.nc", *paths)
    xarray.testing.assert_equal(read("out.nc"), xarray.merge([field("tas"), field("pr")]))
    assert read("out.nc").lat.attrs == {"units": "degrees_north"}


def test_arrays_of_one_name_are_kept_once_if_they_are_equal():
    both = xarray.merge([field("pr"), field("tas")])
    run("join --merge -o out.nc", write(field("tas"), "tas"), write(both, "both"))
    xarray.testing.assert_equal(read("out.nc"), both)
    both.tas[-1, -1, -1] = np.nan
    assert "both have tas" in refused("join --merge -o new.nc tas.nc", write(both, "other"))


def test_patterns_need_match_in_only_one_input():
    paths = [write(field(name), name) for name in ("tas", "pr", "ps")]
    run("join --merge -d tas,ps --select lat=5..30 -o out.nc", *paths)
    expected = xarray.merge([field("tas"), field("ps")]).isel(lat=[1, 2])
    xarray.testing.assert_equal(read("out.nc"), expected)
    assert "matches no array" in refused("join --merge -d tos -o new.nc", *paths, status=2)


@pytest.mark.parametrize("output", ["out.npz", "out.h5", "out.zarr"])
def test_arrays_with_no_name_take_that_of_their_file(output):
    images, labels = numbered(4, 3), numbered(4, dtype="u1")
    run("join --merge -o", output, save("images.npy", images), save("labels.zarr", labels))
    assert_same(load(output, "images"), images)
    assert_same(load(output, "labels"), labels)


def test_groups_keep_their_attributes_and_links():
    for name in "ab":
        with h5py.File(f"{name}.h5", "w") as file:
            file[f"{name}/data"] = numbered(3)
            file[name].attrs["of"] = name
            file[f"to_{name}"] = h5py.SoftLink(f"/{name}/data")
    run("join a.h5 b.h5 --merge -o out.h5")
    with h5py.File("out.h5") as file:
        assert [file[name].attrs["of"] for name in "ab"] == ["a", "b"]
        assert_same(file["to_b"][...], numbered(3))


def test_netcdf_reads_the_types_of_a_later_input():
    with netCDF4.Dataset("sky.nc", "w") as file:
        file.createDimension("lon", 2)
        kind = file.createEnumType("u1", "cloud", {"clear": 0, "cirrus": 1})
        file.createVariable("sky", kind, ("lon",), fill_value=0)[:] = [1, 1]
    write(field("tas"), "tas")
    assert "List sky.nc first" in refused("join tas.nc sky.nc --merge -o out.nc")
    run("join sky.nc tas.nc --merge -o out.nc")
    with netCDF4.Dataset("out.nc") as file:
        assert file["sky"].datatype.enum_dict == {"clear": 0, "cirrus": 1}
