"""A converted array reads as its source does, whatever the new format can say of it."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

from tests.support import assert_same, left_out, numbered, refused, run

F4 = np.float32
STORED = {
    "packed": ("i2", [0, -9, 32767, -32768], {"scale_factor": 0.01, "_FillValue": -9}),
    "narrow": ("i2", [0, 1, 2, 3], {"scale_factor": F4(0.001), "add_offset": F4(1e5)}),
    "two marks": ("i2", [7, -9, -8, 1], {"add_offset": 1.0, "_FillValue": -9, "missing_value": -8}),
    "unsigned": (
        "i1",
        [0, -2, -1, 5],
        {"_Unsigned": "true", "add_offset": 2.0, "_FillValue": -1},
    ),
    "marked floats": ("f4", [1e20, np.nan, -0.0, 4], {"_FillValue": 1e20}),
    "unscaled floats": ("f8", [-9, 2, -0.0, 4], {"scale_factor": 1.0, "missing_value": -9.0}),
}
pytestmark = pytest.mark.filterwarnings("ignore:variable 'v' has multiple fill values")


def save(dtype, values, attributes, path="in.nc", format="NETCDF3_CLASSIC"):
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.createDimension("x", len(values))
        variable = file.createVariable("v", dtype, ["x"], fill_value=attributes.get("_FillValue"))
        variable.setncatts({key: v for key, v in attributes.items() if key != "_FillValue"})
        variable.set_auto_maskandscale(False)
        variable[:] = np.array(values, dtype)
    return xarray.load_dataset(path).v.values


@pytest.mark.parametrize("name", STORED)
def test_a_npy_holds_what_the_values_stand_for_and_a_join_packs_them_again(name):
    meant = save(*STORED[name])
    assert not run("convert in.nc -o out.npy --json").json["warnings"]
    found = np.load("out.npy")
    assert found.dtype.isnative
    np.testing.assert_allclose(found, meant, rtol=1e-6)
    run("verify out.npy --source in.nc")
    run("split in.nc -n 2 -f npy --checksum -o parts")
    assert_same(np.load("parts/in-00001.npy"), found[2:])
    assert run("verify parts --json").json["whole"]
    run("join parts -o back.nc")
    assert Path("back.nc").read_bytes() == Path("in.nc").read_bytes()
    run("split parts -n 3 -f npz -o again")
    run("verify again")
    run("join again -o back.npy")
    assert_same(np.load("back.npy"), found)


def test_no_unpack_gives_the_stored_numbers():
    save(*STORED["packed"])
    run("convert in.nc -o out.npy --no-unpack")
    found = np.load("out.npy")
    assert found.dtype == ">i2"
    assert found.tolist() == STORED["packed"][1]
    run("verify out.npy --source in.nc --no-unpack")
    refused("verify out.npy --source in.nc")


def test_a_cast_and_a_pad_are_for_the_unpacked_values():
    meant = save(*STORED["packed"])
    run("convert in.nc -o cast.npy --cast float32")
    assert_same(np.load("cast.npy"), meant.astype("f4"))
    run("verify cast.npy --source in.nc --cast float32")
    run("pad in.nc --width 1 -o padded.npy")
    np.testing.assert_array_equal(np.load("padded.npy"), np.pad(meant, 1, constant_values=np.nan))


def test_inputs_of_different_packings_join_into_a_npy():
    meant = [save("i2", [1, 2], {"scale_factor": n / 2}, f"{n}.nc") for n in (1, 3)]
    run("join 1.nc 3.nc -o out.npy")
    assert_same(np.load("out.npy"), np.concatenate(meant))
    run("verify out.npy --source 1.nc 3.nc")


def test_edited_parts_are_rounded_to_the_packing_or_refused():
    save(*STORED["packed"])
    run("split in.nc -n 2 -f npy -o parts")
    np.save("parts/in-00000.npy", [0.123, np.nan])
    run("join parts -o out.nc")
    np.testing.assert_array_equal(xarray.load_dataset("out.nc").v[:2], [0.12, np.nan])
    run("join parts -o out.npy")
    assert np.load("out.npy")[0] == 0.123
    np.save("parts/in-00000.npy", [1e6, 0])
    assert "--unpack" in refused("join parts -o large.nc")
    run("join parts -o large.nc --unpack")
    assert xarray.load_dataset("large.nc").v[0] == 1e6


def test_a_split_that_no_join_could_undo_is_refused():
    save("f4", [0.1, 0.2], {"add_offset": 273.15})
    assert "--no-unpack" in refused("split in.nc -n 2 -f npy")
    run("split in.nc -n 2 -f npy --unpack")
    run("verify in-parts")


@pytest.mark.parametrize("format", ["hdf5", "netcdf3"])
@pytest.mark.parametrize("source", ["in.zarr", "in.npz"])
def test_netcdf_holds_booleans_as_xarray_does(format, source):
    mask = np.array([True, False, True, True])
    zarr.create_group("in.zarr").create_array("mask", data=mask, dimension_names=["x"])
    np.savez("in.npz", mask=mask)
    run(f"convert {source} -f {format} -o out.nc")
    assert_same(xarray.load_dataset("out.nc").mask.values, mask)
    run(f"verify out.nc --source {source}")
    run(f"split {source} -n 2 -f {format} --name '{{index}}.nc' --checksum -o parts")
    run("verify parts")
    run("join parts -o back.npy")
    assert_same(np.load("back.npy"), mask)


@pytest.mark.parametrize(("dtype", "words"), [("f2", "float32"), ("M8[s]", "no type")])
def test_what_netcdf_cannot_show_is_refused(dtype, words):
    np.save("in.npy", np.zeros(2, dtype))
    assert words in refused("convert in.npy -o out.nc")


@pytest.mark.parametrize("options", ["-f zarr", "-f netcdf3", "-f zarr --slice time=1:,x=::-1"])
def test_records_that_end_early_are_filled_out(options):
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 2)
        file.createVariable("long", "f4", ["time", "x"])[:5] = numbered(5, 2)
        file.createVariable("short", "i2", ["time", "x"], fill_value=-1)[:2] = numbered(2, 2)
    source = xarray.load_dataset("in.nc")
    if "--slice" in options:
        source = source.isel(time=slice(1, None), x=slice(None, None, -1))
    output = "out.zarr" if "zarr" in options else "out.nc"
    run(f"convert in.nc {options} -o {output}")
    xarray.testing.assert_equal(xarray.load_dataset(output), source)
    run(f"verify {output} --source in.nc", *options.split()[2:])
    run(f"split in.nc -n 2 {options} -o parts")
    run("verify parts")
    run("join parts -o back.nc")
    xarray.testing.assert_equal(xarray.load_dataset("back.nc"), source)


def test_a_name_that_ends_in_a_nul_opens():
    with netCDF4.Dataset("in.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("x", 2)
        file.createVariable("abc", "i4", ["x"])[:] = [1, 2]
    data = Path("in.nc").read_bytes()
    Path("in.nc").write_bytes(data.replace(b"\x03abc\0", b"\x04abc\0"))
    run("convert in.nc -d abc -o out.nc")
    xarray.testing.assert_identical(xarray.load_dataset("out.nc"), xarray.load_dataset("in.nc"))


def test_no_attribute_names_an_excluded_array():
    places = {"lat": ("x", [1.0, 2.0]), "lon": ("x", [3.0, 4.0])}
    xarray.Dataset({"v": ("x", [5, 6])}, places).to_netcdf("in.nc")
    assert "v:coordinates" in left_out("convert in.nc --exclude lon -o out.nc")
    with netCDF4.Dataset("out.nc") as file:
        assert file["v"].coordinates == "lat"


@pytest.mark.parametrize(
    "output",
    ["o.npy", "o.npz", "o.bin", "o.zarr", "o.tif", "o.safetensors", "o.nc --format netcdf3"],
)
def test_a_format_without_enums_says_that_their_names_are_lost(output):
    with h5py.File("in.h5", "w") as file:
        file["cover"] = np.ones((2, 3), h5py.enum_dtype({"water": 1}, "i1"))
    assert "the names of the enum of cover" in left_out(f"convert in.h5 -o {output}")
