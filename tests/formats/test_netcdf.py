"""netCDF-4, as the netCDF4 library and xarray see it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

from tests.formats.reading import assert_same_file, facts_of, h5diff
from tests.support import left_out, numbered, refused, run

netCDF4 = pytest.importorskip("netCDF4")
xarray = pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def create(file, name, values, dims, attributes=None, **storage):
    values = np.asarray(values)
    variable = file.createVariable(
        name, str if values.dtype == object else values.dtype, dims, **storage
    )
    variable.set_auto_maskandscale(False)
    variable.setncatts(attributes or {})
    variable[...] = values


@pytest.fixture(autouse=True)
def climate():
    with netCDF4.Dataset("in.nc", "w") as file:
        file.title = "test"
        for name, length in {"time": None, "lat": 4, "lon": 4, "nv": 2, "chars": 3}.items():
            file.createDimension(name, length)
        days = np.arange(6.0)
        time = {"units": "days since 2000-01-01", "calendar": "noleap", "bounds": "time_bnds"}
        create(file, "time", days, ["time"], time)
        create(file, "time_bnds", np.stack([days, days + 1], 1), ["time", "nv"])
        create(file, "lat", [-3.0, -1, 1, 3], ["lat"], {"units": "degrees_north"})
        create(file, "height", 2.0, [])
        packing = {"scale_factor": 0.5, "add_offset": 270.0, "units": "K", "coordinates": "height"}
        storage = {"chunksizes": (4, 3, 4), "zlib": True, "fill_value": 5}
        create(
            file, "tas", numbered(6, 4, 4, dtype="i2"), ["time", "lat", "lon"], packing, **storage
        )
        rain = np.where(numbered(6, 4) % 5, numbered(6, 4), np.nan)
        create(file, "rain", rain, ["time", "lon"], {"missing_value": np.nan}, fill_value=np.nan)
        create(file, "mask", numbered(4, 4, dtype="i1") - 1, ["lon", "lat"])
        create(file, "label", np.array(list("abcdéf"), object), ["time"])
        letters = np.array([b"ab", b"cde", b"f", b""]).view("S1").reshape(4, 3)
        create(file, "station", letters, ["lat", "chars"])


def opened(path, engine="netcdf4", **options):
    engine = "zarr" if str(path).endswith(".zarr") else engine
    return xarray.load_dataset(path, engine=engine, **options)


def assert_reads_as(path, expected, **options):
    for engine in ("netcdf4", "h5netcdf"):
        xarray.testing.assert_identical(opened(path, engine, **options), expected)


def paths(result):
    return [part["path"] for part in result.json["parts"]]


@pytest.mark.parametrize("axis", ["time", "lat", "lon", "time,lon"])
def test_parts_are_what_isel_gives_and_join_undoes_them(axis):
    result, source = run(f"split in.nc -a {axis} -n 2 --json"), opened("in.nc")
    for part in result.json["parts"]:
        cuts = map(slice, part["start"], part["stop"])
        assert_reads_as(part["path"], source.isel(dict(zip(axis.split(","), cuts, strict=True))))
    run("verify in-parts")
    run("join in-parts -o out.nc")
    assert_same_file("out.nc", "in.nc")
    assert h5diff("out.nc", "in.nc") == ""


@pytest.mark.parametrize("axis", ["time", "lat", "lon"])
def test_squeezed_parts_are_what_isel_gives(axis):
    parts = paths(run(f"split in.nc -a {axis} --size 1 --squeeze --json"))
    source = opened("in.nc")
    assert_reads_as(parts[1], source.isel({axis: 1}))
    run("join in-parts -o out.nc")
    assert_reads_as("out.nc", source)
    assert_same_file("out.nc", "in.nc", but=("attributes", "links"))


def test_stacking_squeezed_parts_brings_the_dimension_back():
    parts = paths(run("split in.nc -a time --size 1 --squeeze -d tas -d rain --json"))
    run("join --stack -a time --copy height -o out.nc", *parts)
    assert_reads_as("out.nc", opened("in.nc")[["tas", "rain", "time_bnds"]])


def test_a_stack_gets_a_dimension_of_its_own():
    run("join in.nc in.nc --stack -a member -d tas -o out.nc")
    for engine in ("netcdf4", "h5netcdf"):
        found = opened("out.nc", engine)
        assert found.tas.dims == ("member", "time", "lat", "lon")
        np.testing.assert_array_equal(found.tas[1], opened("in.nc").tas)
    assert "has lat already" in refused("join in.nc in.nc --stack -a lat -o no.nc", status=2)


def test_a_dataset_keeps_its_coordinates_and_their_bounds():
    parts = paths(run("split in.nc -n 2 -d tas --json"))
    assert_reads_as(parts[1], opened("in.nc")[["tas", "time_bnds"]].isel(time=slice(3, 6)))


def test_a_dimension_outlives_its_coordinate():
    parts = paths(run("split in.nc -n 2 -d tas --exclude 'time*' --exclude lat --json"))
    expected = opened("in.nc")[["tas"]].drop_vars(["time", "lat"])
    assert_reads_as(parts[1], expected.isel(time=slice(3, 6)))
    run("join in-parts -o out.nc")
    assert_reads_as("out.nc", expected)
    with netCDF4.Dataset("out.nc") as file:
        assert file.dimensions["time"].isunlimited()


def test_an_array_on_the_cut_dimension_cannot_be_copied():
    assert "--exclude time" in refused("split in.nc -a time -n 2 --copy time")


def test_a_part_can_be_appended_to():
    part = paths(run("split in.nc -a time -n 3 --json"))[1]
    with netCDF4.Dataset(part, "a") as file:
        assert [dim.isunlimited() for dim in file.dimensions.values()] == [True] + [False] * 4
        file["time"][2], file["tas"][2] = 9, 300
        file.createVariable("new", "f4", ["lat"])[:] = 1
    with netCDF4.Dataset(part) as file:
        assert file["tas"][:, 0, 0].tolist() == [286.5, 294.5, 300]


def test_an_array_that_ends_before_its_unlimited_dimension():
    with netCDF4.Dataset("in.nc", "a") as file:
        file.createVariable("short", "f4", ["time"], fill_value=-1)[:2] = 7
    parts = paths(run("split in.nc -a time -n 2 --json"))
    for part, cut in zip(parts, (slice(3), slice(3, 6)), strict=True):
        xarray.testing.assert_identical(opened(part), opened("in.nc").isel(time=cut))
    run("join in-parts -o out.nc")
    assert_same_file("out.nc", "in.nc")
    run("join in.nc -o out.zarr")
    xarray.testing.assert_identical(opened("out.zarr").short, opened("in.nc").short)


def test_groups_follow_their_parents_dimensions():
    with netCDF4.Dataset("in.nc", "a") as file:
        create(file.createGroup("inner"), "wind", numbered(4, 6), ["lat", "time"])
    part = paths(run("split in.nc -a time -n 2 --json"))[1]
    assert_reads_as(part, opened("in.nc", group="inner").isel(time=slice(3, 6)), group="inner")


def test_listed_files_are_joined_as_the_manifest_would():
    run("join -a time -o out.nc", *paths(run("split in.nc -a time -n 3 --json")))
    assert_same_file("out.nc", "in.nc")


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_parts_open_in_xarray_and_join_back(version):
    with netCDF4.Dataset("in.nc", "a") as file:
        create(file, "nv", numbered(4), ["lon"])  # It is called like a dimension that it lacks.
    result, source = (
        run(f"split in.nc -a time -n 2 --zarr-format {version} --json"),
        opened("in.nc"),
    )
    assert "the attribute missing_value of rain" in result.json["left_out"]
    xarray.testing.assert_identical(opened(paths(result)[1]), source.isel(time=slice(3, 6)))
    run("join in-parts -o out.nc")
    assert_reads_as("out.nc", source)
    assert_same_file("out.nc", "in.nc", but=("attributes", "links", "@_NCProperties"))
    run("join -a time -o listed.nc", *paths(result))
    assert_reads_as("listed.nc", source)


@pytest.mark.parametrize("version", [2, 3])
def test_what_xarray_wrote_as_zarr_becomes_netcdf(version):
    source = opened("in.nc").drop_vars(["rain", "station"])
    source.attrs["list"] = ["a", "b"]
    source.to_zarr("in.zarr", zarr_format=version)
    run("join in.zarr -o out.nc")
    assert_reads_as("out.nc", source)
    run(f"join in.zarr -o other.zarr --zarr-format {5 - version}")
    xarray.testing.assert_identical(opened("other.zarr"), source)
    part = paths(run("split in.zarr -a time --size 1 --squeeze --json"))[2]
    xarray.testing.assert_identical(opened(part), source.isel(time=2))
    run("join in-parts -o out.zarr")
    assert_same_file("out.zarr", "in.zarr")


def test_the_fill_value_of_characters_is_kept_where_xarray_can_read_it():
    with netCDF4.Dataset("in.nc", "a") as file:
        create(file, "flag", np.array(list("ab-dab"), "S1"), ["time"], fill_value=b"-")
    run("join in.nc -o two.zarr --zarr-format 2")
    xarray.testing.assert_identical(opened("two.zarr").flag, opened("in.nc").flag)
    assert "_FillValue of flag" in left_out("join in.nc -o three.zarr")
    assert opened("three.zarr").flag.values.tobytes() == b"ab-dab"


def test_one_variable_goes_to_npy_without_its_coordinates():
    result = run("split in.nc -n 2 -d tas -f npy --json")
    assert "the coordinates of tas" in str(result.json["left_out"])
    np.testing.assert_array_equal(np.load(paths(result)[1]), opened("in.nc").tas[3:])
    run("verify in-parts")
    run("join in-parts -o out.nc")
    xarray.testing.assert_identical(opened("out.nc").tas, opened("in.nc").tas)
    assert "--dataset" in refused("join in.nc -o all.npy")


def test_padding_continues_even_coordinates_and_their_bounds():
    run("pad in.nc -a time,lat --width 1:2 --mode edge -o out.nc")
    found = opened("out.nc", decode_times=False)
    assert found.time.values.tolist() == list(range(-1, 8))
    assert found.time_bnds.values.tolist() == [[day, day + 1] for day in range(-1, 8)]
    assert found.lat.values.tolist() == [-5, -3, -1, 1, 3, 5, 7]
    expected = np.pad(opened("in.nc").tas, [(1, 2), (1, 2), (0, 0)], "edge")
    np.testing.assert_array_equal(found.tas, expected)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("tas", "scale_factor", 0.25),
        ("tas", "add_offset", 250.0),
        ("tas", "units", "degC"),
        ("time", "calendar", "360_day"),
        ("mask", None, 99),
    ],
)
def test_join_refuses_parts_that_disagree(name, key, value, listed):
    parts = paths(run("split in.nc -a time -n 2 --json"))
    with netCDF4.Dataset(parts[1], "a") as file:
        if key:
            file[name].setncattr(key, value)
        else:
            file[name][1, 2] = value
    message = refused("join -o out.nc", *(["-a", "time", *parts] if listed else ["in-parts"]))
    assert all(word in message for word in (*parts, name, key or "(1, 2)"))


def test_a_part_on_another_clock_is_refused_by_its_manifest():
    with netCDF4.Dataset(paths(run("split in.nc -a time -n 2 --json"))[1], "a") as file:
        file["time"].units = "days since 1990-01-01"
    assert "differ in the units of time" in refused("join in-parts -o out.nc")


def test_packing_that_was_changed_in_every_part_is_kept():
    for part in paths(run("split in.nc -n 2 -d tas -f zarr --json")):
        zarr.open_array(f"{part}/tas").attrs["add_offset"] = 0.0
    run("join in-parts -o out.nc")
    np.testing.assert_array_equal(opened("out.nc").tas, opened("in.nc").tas - 270)


def test_user_types_and_a_coordinate_of_two_dimensions_survive():
    with netCDF4.Dataset("types.nc", "w") as file:
        file.createDimension("t", 4), file.createDimension("n", 2)
        pair = file.createCompoundType(np.dtype([("a", "i4"), ("b", "f8")]), "pair")
        switch = file.createEnumType("u1", "switch", {"off": 0, "on": 1})
        file.createVariable("pairs", pair, ["t"])[:] = np.ones(4, pair.dtype)
        file.createVariable("switches", switch, ["t"], fill_value=0)[:] = np.uint8([0, 1, 1, 0])
        file.createVariable("words", str, ["t"], fill_value="-")[1] = "x"
        create(file, "t", numbered(4, 2), ["t", "n"])
    with netCDF4.Dataset(paths(run("split types.nc -a t -n 2 --json"))[0]) as part:
        assert part["words"][:].tolist() == ["-", "x"]
        assert (part["switches"].datatype.name, part["t"].dimensions) == ("switch", ("t", "n"))
    run("join types-parts -o out.nc")
    assert_same_file("out.nc", "types.nc")


def test_a_dimensions_name_repeats_its_true_length():
    part = paths(run("split in.nc -a lon -n 2 --json"))[0]
    assert facts_of(part)["lon", "@NAME"][2][1].rstrip(b"\0").endswith(b" 2")


def test_info_shows_the_tree():
    shutil.copy("in.nc", "any.bin")
    shown = run("info any.bin").out
    assert all(text in shown for text in ("tas", "time=6, lat=4, lon=4", "int16", "gzip", "192 B"))


@pytest.mark.parametrize("name", ["lzf", "lz4"])
def test_a_filter_that_netcdf_lacks_is_refused(name):
    assert "cannot read" in refused(f"join in.nc -o out.nc --compression {name}", status=2)
    assert "Warning" not in run(f"join in.nc -o out.h5 --compression {name}").err


@pytest.mark.parametrize(
    "commands",
    [
        ["split in.nc -a time --size 1 --squeeze -o out"],
        ["split in.nc --by variable -o out"],
        ["convert in.nc -d map -o out/map.nc"],
        ["split in.nc -a time --size 1 --squeeze -o parts", "join parts -o out/whole.nc"],
        ["split in.nc --by variable -o parts", "join parts -o out/whole.nc"],
    ],
)
def test_a_classic_file_that_loses_a_dimension_can_still_be_opened(commands):
    dims = {"series": ("time",), "map": ("y", "x"), "maps": ("time", "x")}
    with netCDF4.Dataset("in.nc", "w", format="NETCDF4_CLASSIC") as file:
        for dim, length in ("time", 2), ("y", 3), ("x", 4):
            file.createDimension(dim, length)
        for name, own in (dims | {"x": ("x",)}).items():
            file.createVariable(name, "i2", own)[:] = 7
    for command in commands:
        run(command)
    outputs = list(Path("out").glob("*.nc"))
    assert outputs
    for path in outputs:
        with netCDF4.Dataset(path) as file:
            assert file.data_model == "NETCDF4_CLASSIC"
            for name in dims.keys() & file.variables.keys():
                assert file[name].dimensions == tuple(d for d in dims[name] if d in file.dimensions)
                assert (file[name][...] == 7).all()
