"""Origins, steps and counts. Each value of a source tells its own place, which is the oracle."""

import h5py
import netCDF4
import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401
import xarray
import zarr
from affine import Affine

from tests.conventions.climate import opened, write
from tests.support import attempt, left_out, numbered, refused, run

pytestmark = pytest.mark.filterwarnings("ignore")
PLACE = Affine(30, 5, 500000, 4, -30, 5000000)


def paths_of(line):
    report = run(f"{line} --json").json
    assert not report["warnings"]
    return [part["path"] for part in report.get("parts", ())] or [report["output"]]


def scene(path, format="NETCDF4"):
    """Each pixel holds the map coordinates of its own middle."""
    east, north = PLACE * np.meshgrid(np.arange(11) + 0.5, np.arange(8) + 0.5)
    data = xarray.Dataset({"east": (("y", "x"), east), "north": (("y", "x"), north)})
    data.rio.write_crs(32633).rio.write_transform(PLACE).to_netcdf(path, format=format)


def assert_placed(path):
    data = opened(path, decode_coords="all")
    middles = np.meshgrid(np.arange(data.sizes["x"]) + 0.5, np.arange(data.sizes["y"]) + 0.5)
    for found, expected in zip(
        (data.east, data.north), data.rio.transform() * middles, strict=True
    ):
        np.testing.assert_allclose(found, np.where(found.isnull(), np.nan, expected), rtol=1e-12)


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("NETCDF4", "-a y,x -n 2,3"),
        ("NETCDF4", "-a x --size 4 --overlap 1 --pad fill -f zarr"),
        ("NETCDF4", "-a y -n 2 --slice y=::-1,x=1::3"),
        ("NETCDF3_CLASSIC", "-a y,x -n 3,4"),
    ],
)
def test_each_tile_has_its_own_georeference(format, options):
    scene("in.nc", format)
    for path in paths_of(f"split in.nc {options}"):
        assert_placed(path)
    run("verify in-parts")
    assert_placed(*paths_of("join in-parts -o back.nc"))


@pytest.mark.parametrize(
    "line", ["pad in.nc --width 2:1 --mode fill", "convert in.nc --slice y=3:,x=::2"]
)
def test_one_output_has_its_own_georeference(line):
    scene("in.nc")
    assert_placed(*paths_of(f"{line} -o out.nc"))


def test_tiles_are_joined_only_where_they_lie():
    scene("in.nc")
    first, second, third = paths_of("split in.nc -a x -n 3")
    assert_placed(*paths_of(f"join {second} {third} -o out.nc"))
    assert "do not lie end to end" in refused(f"join {first} {third} -o no.nc")
    assert "GeoTransform" in refused(f"join {first} {second} -a y -o no.nc")
    with netCDF4.Dataset(first) as one, netCDF4.Dataset(second, "r+") as other:
        other["spatial_ref"].GeoTransform = one["spatial_ref"].GeoTransform
    assert "spatial_ref:GeoTransform" in attempt("verify in-parts").err


def test_an_uneven_pick_leaves_the_georeference_out():
    scene("in.nc")
    assert "GeoTransform" in left_out("split in.nc -a y -n 2 --shuffle --seed 1")
    assert "GeoTransform" not in opened("in-parts/in-00001.nc").spatial_ref.attrs
    run("verify in-parts")
    assert_placed(*paths_of("join in-parts -o back.nc"))
    assert "GeoTransform" in left_out("split in.nc -a y -n 1 --shuffle --seed 1 -o one")


def test_rows_that_gdal_wrote_from_the_bottom_up_stay_in_place():
    place, values = Affine(30, 0, 500000, 0, -30, 5000000), numbered(1, 8, 6)
    profile = {"height": 8, "width": 6, "count": 1, "dtype": "int32", "crs": "EPSG:32633"}
    with rasterio.open("in.tif", "w", transform=place, **profile) as file:
        file.write(values)
    pytest.importorskip("rasterio.shutil").copy("in.tif", "in.nc", driver="netCDF")
    with rasterio.open(paths_of("split in.nc -a y --lengths 3,5")[0]) as file:
        assert file.transform.almost_equals(place * Affine.translation(0, 5))
        np.testing.assert_array_equal(file.read(), values[:, 5:])


@pytest.mark.parametrize("format", ["zarr", "hdf5"])
def test_blocks_of_a_volume_know_their_offset(format):
    attributes = {"offset": [400, 80], "resolution": [40, 4], "shape": [2, 6, 8], "note": "raw"}
    zarr.create_array("in.zarr", data=numbered(2, 6, 8), attributes=attributes)
    last = paths_of(f"split in.zarr -a 1,2 -n 2,2 --slice 2=::2 -f {format}")[-1]
    found = h5py.File(last)["data"].attrs if format == "hdf5" else zarr.open_array(last).attrs
    expected = {"offset": [520, 96], "resolution": [40, 8], "shape": [2, 3, 2]}
    assert {key: list(found[key]) for key in expected} == expected
    run("verify in-parts")
    run("join in-parts -o back.zarr")
    assert zarr.open_array("back.zarr").attrs["offset"] == [400, 80]


def test_a_spectrogram_keeps_its_frequencies_and_times():
    with h5py.File("in.h5", "w") as file:
        file["data"] = np.broadcast_to(1500 - 0.5 * np.arange(16), (6, 1, 16))
        file["data"].attrs.update(fch1=1500.0, foff=-0.5, nchans=16, tstart=59000.0, tsamp=21600.0)
    for number, path in enumerate(paths_of("split in.h5 -a 0,2 -n 3,2 --slice 2=::-2")):
        with h5py.File(path) as file:
            said = file["data"].attrs
            assert list(file["data"][0, 0]) == list(said["fch1"] + said["foff"] * np.arange(4))
            assert (said["nchans"], said["tstart"]) == (4, 59000 + number // 2 / 2)


def series(path, start=5.0, count=40):
    with h5py.File(path, "w") as file:
        file["ts/data"], file["ts/starting_time"] = start + np.arange(count) / 8, start
        file["ts/starting_time"].attrs["rate"] = 8.0
        file["ts/num_samples"], file["ts/gain"] = np.uint8(count), count
        file.attrs.update(length=count, version=count)


def assert_timed(path):
    with h5py.File(path) as file:
        values, start = file["ts/data"][:], file["ts/starting_time"]
        times = start[()] + np.arange(len(values)) / start.attrs["rate"]
        np.testing.assert_array_equal(values, np.where(np.isnan(values), np.nan, times))
        assert file["ts/num_samples"][()] == file.attrs["length"] == len(values)
        assert file["ts/gain"][()] == file.attrs["version"] == 40


@pytest.mark.parametrize(
    "options",
    [
        "-n 3 --checksum",
        "-n 3 --slice 4::2",
        "--size 12 --overlap 2 --drop-last",
        "--size 16 --overlap 2 --pad fill",
        "--max-bytes 9000",
    ],
)
def test_each_part_of_a_series_starts_where_it_does(options):
    series("in.h5")
    for path in paths_of(f"split in.h5 {options}"):
        assert_timed(path)
    run("verify in-parts")
    assert_timed(*paths_of("join in-parts -o back.h5"))
    assert_timed(*paths_of("convert in-parts --slice 3: -o late.h5"))


def test_series_are_padded_and_joined_where_they_meet():
    series("a.h5"), series("b.h5", 10.0), series("c.h5", 99.0)
    assert_timed(*paths_of("pad a.h5 --width 300:1 --mode fill -o padded.h5"))
    assert_timed(*paths_of("join a.h5 b.h5 -o both.h5"))
    run("verify both.h5 --source a.h5 b.h5")
    for path in paths_of("split a.h5 b.h5 --concat -n 3 -o parts"):
        assert_timed(path)
    run("verify parts")
    assert "c.h5 has the ts/starting_time 99.0" in refused("join a.h5 c.h5 -o no.h5")
    assert "--exclude ts/starting_time" in refused("split a.h5 -n 2 --shuffle")


def test_a_count_follows_only_its_own_axis():
    variables = {"v": ("row column", np.ones((6, 6)), {"n_columns": 6})}
    write("in.nc", variables, num_samples=6, num_classes=6)
    for axis, expected in (("row", (3, 6)), ("column", (6, 3))):
        part = opened(paths_of(f"split in.nc -a {axis} -n 2 -o {axis}")[0])
        assert (part.num_samples, part.v.n_columns, part.num_classes) == (*expected, 6)


def test_an_empty_part_lies_where_it_was_cut():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", data=10 + np.arange(8) / 2).attrs.update(x0=10.0, dx=0.5, n=8)
    parts = run("split in.h5 --indices 4,8 --json").json["parts"]
    run("join -o out.h5", *(part["path"] for part in parts))
    with h5py.File(parts[2]["path"]) as last, h5py.File("out.h5") as joined:
        assert (last["x"].attrs["x0"], joined["x"].attrs["x0"]) == (14, 10)
    run("join in.h5 -o more.h5", parts[2]["path"])
    with h5py.File("more.h5") as joined:
        assert joined["x"].attrs["n"] == 8


def test_a_count_that_was_cast_is_still_a_count():
    with h5py.File("in.h5", "w") as file:
        file.update(x=np.arange(8), num_samples=8, length=8)
    run("split in.h5 -n 2 --cast f4")
    run("join in-parts -o out.h5")
    with h5py.File("out.h5") as file:
        assert file["num_samples"][()] == file["length"][()] == len(file["x"]) == 8


@pytest.mark.parametrize("offsets", [[2, 3, 7], [0, 2, 3, 7]])
@pytest.mark.parametrize("cut", ["-n 2", "-n 2 --slice 1:", "--indices 0,2", "--size 1 --shuffle"])
def test_the_counts_of_a_ragged_array_stay_true(offsets, cut):
    name = "starts" if offsets[0] == 0 else "ends"
    with h5py.File("in.h5", "w") as file:
        file.update({"x": np.arange(7), name: offsets})
        file.attrs.update(n_episodes=3, n_steps=7)
    option = f"--offsets {name}:x"
    parts = [part["path"] for part in run(f"split in.h5 {cut} {option} --json").json["parts"]]
    run("verify in-parts")
    run("join in-parts -o back.h5")
    run(f"join {option} -o listed.h5", *parts)
    run(f"join in.h5 in.h5 {option} -o twice.h5")
    run(f"convert in.h5 --slice 1: {option} -o last.h5")
    for path in (*parts, "back.h5", "listed.h5", "twice.h5", "last.h5"):
        with h5py.File(path) as file:
            rows = len(file[name]) - (name == "starts")
            assert dict(file.attrs) == {"n_episodes": rows, "n_steps": len(file["x"])}, path


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_mesh_of_openpmd_lies_where_it_was_cut(order):
    listed = slice(None, None, 1 if order == "C" else -1)
    places = np.meshgrid(1 + np.arange(6) / 2, -3 + np.arange(8) / 4, indexing="ij")
    with h5py.File("in.h5", "w") as file:
        file["B/x"], file["B/y"] = places
        own = {"gridGlobalOffset": [1.0, -3][listed], "gridSpacing": [0.5, 0.25][listed]}
        file["B"].attrs.update(own, dataOrder=np.bytes_(order))
    parts = paths_of("split in.h5 -a 1 -n 2 --slice 0=1:,1=::2")
    for path in (*parts, *paths_of(f"join -a 1 -o out.h5 {' '.join(parts)}")):
        with h5py.File(path) as file:
            first, step = (file["B"].attrs[key][listed] for key in own)
            assert (first + step).tolist() == [file["B/x"][1, 1], file["B/y"][1, 1]]


def test_the_first_gate_of_a_radar_follows_its_range():
    gates = {"meters_to_center_of_first_gate": 50.0, "meters_between_gates": 100.0}
    write("in.nc", {"range": ("range", 50 + 100.0 * np.arange(6), gates)})
    part = opened(paths_of("split in.nc -n 2")[1])["range"]
    assert part.meters_to_center_of_first_gate == part[0] == 350
