"""--by variable. xarray, netCDF4 and CDO say what each part must hold."""

import shutil
import subprocess
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray

import arraysplit_cli
from tests.conventions import cells
from tests.conventions.climate import LATS, LONS, opened, write
from tests.support import assert_same, attempt, load, numbered, quick_only, refused, run, save

GRID = {"time", "time_bnds", "lat", "lon"}
DEPTH = {"depth", "depth_bnds"}
HELD = {
    "ta": {*GRID, "ta", "lev", "ap", "b", "ps", "area"},
    "ps": {*GRID, "ps"},
    "tas": {*GRID, "tas", "height", "crs", "flag"},
    "flag": {*GRID, "flag"},
    "orog": {"orog", "lat", "lon"},
}


def model(format="NETCDF4"):
    """No variable refers to `depth` or to its bounds."""
    days, maps = np.arange(3.0), "time lat lon"
    hybrid = {"standard_name": "atmosphere_hybrid_sigma_pressure_coordinate", "axis": "Z"}
    links = {"coordinates": "height", "grid_mapping": "crs", "ancillary_variables": "flag"}
    variables = {
        "time": ("time", days + 0.5, {"units": "days since 2000-01-01", "bounds": "time_bnds"}),
        "time_bnds": ("time nv", np.stack([days, days + 1], 1)),
        "lat": ("lat", LATS, {"units": "degrees_north"}),
        "lon": ("lon", LONS, {"units": "degrees_east"}),
        "lev": ("lev", [0.9, 0.5], hybrid | {"formula_terms": "ap: ap b: b ps: ps"}),
        "ap": ("lev", [0.0, 100]),
        "b": ("lev", [0.9, 0.4]),
        "depth": ("depth", [5.0, 15], {"bounds": "depth_bnds", "units": "m"}),
        "depth_bnds": ("depth nv", [[0.0, 10], [10, 20]]),
        "height": ("", 2.0, {"units": "m", "standard_name": "height"}),
        "crs": ("", np.int32(0), {"grid_mapping_name": "latitude_longitude"}),
        "area": ("lat lon", numbered(4, 5, dtype="f4")),
        "ta": ("time lev lat lon", numbered(3, 2, 4, 5), {"cell_measures": "area: area"}),
        "ps": (maps, numbered(3, 4, 5, dtype="f4") + 1000, {"units": "Pa"}),
        "tas": (maps, numbered(3, 4, 5, dtype="i2"), links | {"scale_factor": np.float32(0.5)}),
        "flag": (maps, numbered(3, 4, 5, dtype="i1")),
        "orog": ("lat lon", -numbered(4, 5, dtype="f8")),
    }
    return stored(write("in.nc", variables, format, title="A model"))


def stored(path):
    options = {"consolidated": False} if str(path).endswith("zarr") else {}
    return opened(path, decode_cf=False, **options)


def described(path):
    with netCDF4.Dataset(path) as file:
        dims = [(d.name, d.size, d.isunlimited()) for d in file.dimensions.values()]
        return file.data_model, dims, [(v.name, v.ncattrs()) for v in file.variables.values()]


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_each_part_has_what_its_variable_refers_to(format):
    whole = model(format)
    report = run("split in.nc --by variable --checksum -o parts --json").json
    assert not report["warnings"]
    assert [part["path"] for part in report["parts"]] == [f"parts/in-{name}.nc" for name in HELD]
    for name, held in HELD.items():
        expected = whole.drop_vars(whole.variables.keys() - held)
        xarray.testing.assert_identical(stored(f"parts/in-{name}.nc"), expected)
        assert {dim for dim, *_ in described(f"parts/in-{name}.nc")[1]} == set(expected.dims)
    assert run("verify parts --json").json["whole"]
    run("verify parts --checksums")
    assert "Warning" not in run("join parts -o back.nc").err
    xarray.testing.assert_identical(stored("back.nc"), whole)
    assert described("back.nc") == described("in.nc")
    assert_same(arraysplit_cli.open("parts")["ta"][1], whole.ta.values[1])


@pytest.mark.skipif(not shutil.which("cdo"), reason="CDO is not installed")
def test_cdo_makes_the_same_parts():
    model()
    subprocess.run(["cdo", "-s", "splitname", "in.nc", "in-"], check=True, capture_output=True)
    run("split in.nc --by variable -o parts")
    for name in HELD:
        assert_same(load(f"parts/in-{name}.nc", name), load(f"in-{name}.nc", name))


@pytest.mark.parametrize(
    "format", quick_only(["zarr", "netcdf3", "npz", "npy", "raw", "safetensors"], "zarr", "npy")
)
def test_parts_of_another_format_give_the_source_back(format):
    whole = model()
    parts = run(f"split in.nc --by variable -f {format} -o parts --json").json["parts"]
    if format == "npy":
        assert_same(np.load("parts/in-tas.npy"), opened("in.nc").tas.values)
    if format == "zarr":
        assert set(stored("parts/in-tas.zarr").variables) == HELD["tas"]
    assert len(parts) == len(HELD)
    run("verify parts")
    run("join parts -o back.nc")
    xarray.testing.assert_identical(stored("back.nc"), whole)


@pytest.mark.parametrize(("part", "name"), [("tas", "tas"), ("orog", "lat"), ("ta", "ps")])
def test_verify_looks_at_every_copy(part, name):
    model()
    run("split in.nc --by variable --checksum -o parts")
    with netCDF4.Dataset(f"parts/in-{part}.nc", "a") as file:
        file[name][-1] = 7
    for against in ("", "--checksums"):
        result = attempt(f"verify parts {against}")
        assert result.status == 1 and f"in-{part}.nc: {name} " in result.out + result.err


def test_a_missing_part_is_not_made_up():
    model()
    run("split in.nc --by variable -o parts")
    Path("parts/in-flag.nc").unlink()
    assert "1 part of 5 missing" in refused("join parts --fill-missing 0 -o back.nc")
    run("split in.nc --by variable -o parts --resume")
    run("verify parts")


def test_only_some_variables_of_a_selection():
    whole = model().isel(lat=[0, 1])
    run("split in.nc --by variable --select lat=50..60 --only tas,orog --copy depth -o parts")
    assert sorted(path.name for path in Path("parts").glob("*.nc")) == ["in-orog.nc", "in-tas.nc"]
    assert set(stored("parts/in-orog.nc").variables) == {*HELD["orog"], *DEPTH}
    assert "ta, ps" in run("verify parts").err
    run("join parts -o back.nc")
    others = whole.variables.keys() - HELD["tas"] - {"orog", *DEPTH}
    xarray.testing.assert_identical(stored("back.nc"), whole.drop_vars(others))


def test_the_folder_is_a_source_like_its_file():
    whole = model()
    run("split in.nc --by variable -o parts")
    run("split parts -a time -n 3 -o days")
    xarray.testing.assert_identical(stored("days/in-00001.nc"), whole.isel(time=[1]))
    run("split days --by variable -o again")
    assert_same(load("again/in-ta.nc", "ta"), whole.ta.values)
    run("convert parts -d orog --select lon=10..20 -o orog.nc")
    xarray.testing.assert_identical(stored("orog.nc"), whole[["orog"]].isel(lon=[1, 2]))


def test_arrays_of_any_shape_in_groups_with_links():
    with h5py.File("in.h5", "w") as file:
        file["a/x"], file["b/c/y"], file["n"] = numbered(3, 2), numbered(7), 5
        file["a"].attrs["k"], file["b/c"].attrs["k"] = 1, 2
        file.create_group("notes").attrs["by"] = "us"
        file["link"] = h5py.SoftLink("/b/c/y")
    run("split in.h5 --by variable -o parts")
    with h5py.File("parts/in-a_x.h5") as part:
        assert "b" not in part and part["a"].attrs["k"] == 1 and "notes" in part
    assert run("verify parts --json").json["whole"]
    run("join parts -o back.h5")
    with h5py.File("back.h5") as back:
        assert (back["a"].attrs["k"], back["b/c"].attrs["k"], back["n"][()]) == (1, 2, 5)
        assert back.get("link", getlink=True).path == "/b/c/y"
        assert_same(back["link"][...], numbered(7))


def test_an_array_that_is_named_variable_wins():
    np.savez("in.npz", variable=np.array([1, 2, 1]), x=numbered(3))
    run("split in.npz --by variable -o parts")
    assert_same(load("parts/in-1.npz", "x"), numbered(3)[[0, 2]])


def test_what_has_no_variables_of_its_own_is_refused():
    assert "one unnamed array" in refused(f"split {save('in.npy', numbered(3))} --by variable")
    cells.write(cells.cells(), "in.h5ad")
    assert "belong together" in refused("split in.h5ad --by variable")


def test_listed_parts_are_merged():
    whole = model()
    run("split in.nc --by variable -o parts")
    run("join parts/in-tas.nc parts/in-orog.nc -o two.nc")
    others = whole.variables.keys() - HELD["tas"] - {"orog"}
    xarray.testing.assert_identical(stored("two.nc"), whole.drop_vars(others))
    run("split parts/in-tas.nc parts/in-ps.nc --concat -n 3 -o days")
    run("verify days")
    assert_same(load("days/in-00002.nc", "ps"), whole.ps.values[2:])
