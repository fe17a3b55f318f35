"""Where rasters lie, and what their bands mean. rasterio and rioxarray are the judges."""

from glob import glob
from pathlib import Path

import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray
import xarray as xr
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC
from rasterio.transform import Affine, GCPTransformer, RPCTransformer, xy

from tests.formats.rasters import PLACE, TILED, opened, pixels, save_raster, seen
from tests.support import refused, run

pytestmark = pytest.mark.filterwarnings("ignore")

ALBERS = CRS.from_proj4("+proj=aea +lat_1=29.5 +lat_2=45.5 +lat_0=23 +lon_0=-91 +ellps=GRS80")
CORNERS = [(0, 0, 10, 50), (0, 56, 11, 50.1), (40, 0, 10.2, 49)]
ONE, ACROSS, DOWN = (np.eye(20)[n].tolist() for n in range(3))
POLYNOMIALS = RPC(0, 1, 50, 1, ONE, DOWN, 20, 20, 10, 1, ONE, ACROSS, 28, 28)
PLACES = {
    "north up": {},
    "south up": {"transform": Affine(0.25, 0, 10, 0, 0.25, 40), "crs": "EPSG:4326"},
    "turned": {"transform": PLACE * Affine.rotation(20), "crs": ALBERS},
    "point": {"edit": lambda file: file.update_tags(AREA_OR_POINT="Point")},
    "control points": {"transform": None, "gcps": [GroundControlPoint(*p) for p in CORNERS]},
    "polynomials": {"transform": None, "crs": None, "rpcs": POLYNOMIALS},
}


def place_of(path, row, column):
    with opened(path) as file:
        if file.rpcs or file.gcps[0]:
            own = RPCTransformer(file.rpcs) if file.rpcs else GCPTransformer(file.gcps[0])
            return file.gcps[1], pytest.approx(own.xy(row, column), abs=1e-7)
        return file.crs, pytest.approx(xy(file.transform, row, column), abs=1e-7)


def assert_placed(path, row, column, *in_source):
    (crs, found), (wanted_crs, wanted) = place_of(path, row, column), place_of("in.tif", *in_source)
    assert crs == wanted_crs
    assert found.expected == wanted


@pytest.mark.parametrize("name", PLACES)
def test_every_pixel_stays_in_its_place(name):
    save_raster("in.tif", pixels(), **PLACES[name])
    run("split in.tif --axis y,x --size 20,30 --overlap 2 --pad edge")
    assert_placed(sorted(glob("in-parts/*.tif"))[3], 1, 5, 19, 33)
    run("verify in-parts")
    run("join in-parts -o back.tif")
    assert seen("back.tif") == seen("in.tif")
    run("convert in.tif -o steps.tif --slice y=3::2,x=50:5:-3")
    assert_placed("steps.tif", 4, 5, 11, 35)
    run("pad in.tif -o wide.tif --axis y,x --width 2:0,7:1")
    assert_placed("wide.tif", 4, 9, 2, 2)
    run("pad in.tif -o even.tif --multiple-of 32")
    assert seen("even.tif")["values"] == np.pad(pixels(), [(0, 0), (0, 24), (0, 8)]).tobytes()
    run("split in.tif --axis x -n 3 -o strips")
    first, second, third = sorted(glob("strips/*.tif"))
    run(f"join {first} {second} {third} --axis x -o listed.tif")
    assert_placed("listed.tif", 30, 50, 30, 50)
    assert "end to end" in refused(f"join {first} {third} --axis x -o gap.tif")


@pytest.mark.parametrize(
    "options", [{"profile": "baseline"}, {"profile": "baseline", "tfw": "yes"}]
)
def test_a_place_that_lies_beside_the_file_goes_into_the_outputs(options):
    save_raster("in.tif", pixels(), **options, crs=None if "tfw" in options else "EPSG:3857")
    if "tfw" in options:
        Path("in.tif.aux.xml").unlink(missing_ok=True)
    run("convert in.tif -o out.tif --slice x=5:")
    assert_placed("out.tif", 1, 1, 1, 6)
    assert seen("out.tif")["profile"]["transform"].a == pytest.approx(PLACE.a)


def test_a_box_is_selected_in_the_units_of_the_map():
    save_raster("in.tif", values := pixels())
    run("convert in.tif --select x=500100..500200,y=4099900..4099950 -o box.tif")
    assert seen("box.tif")["values"] == values[:, 5:10, 10:20].tobytes()
    assert_placed("box.tif", 0, 0, 5, 10)
    save_raster("moved.tif", values, transform=PLACE * Affine.translation(1, 0))
    assert "another place" in refused("verify moved.tif --source in.tif")


def describe_bands(file):
    file.descriptions, file.scales = ("red", "near <infra> & red", None), (0.5, 0.25, 2)
    file.units = ("K",) * 3
    file.update_tags(sensor='the "best" one')
    file.update_tags(2, wavelength="842", STATISTICS_MEAN="50")
    file.build_overviews([2, 4])


def test_bands_keep_what_is_true_of_them():
    save_raster("in.tif", pixels(), describe_bands, **TILED, nodata=7, compress="deflate")
    for format in ("tiff", "hdf5", "zarr", "npy"):
        run(f"split in.tif --axis c --indices 1 -f {format} -o {format}")
        assert "No part holds" not in run(f"verify {format}").out
        run(f"join {format} -o {format}.tif")
        assert seen(f"{format}.tif") == seen("in.tif")
    with opened(sorted(glob("tiff/*.tif"))[1]) as part:
        assert (part.descriptions, part.scales) == (("near <infra> & red", None), (0.25, 2))
        assert (part.nodata, part.units, part.overviews(1)) == (7, ("K", "K"), [])
        assert (part.tags(1), part.tags()["sensor"]) == ({"wavelength": "842"}, 'the "best" one')
    run("convert in.tif --take 1,2,0 --axis c -o taken.tif")
    assert seen("taken.tif")["bands"][:2] == (("near <infra> & red", None, "red"), (0.25, 2, 0.5))
    run("split in.tif --axis c --size 1 --squeeze -o single")
    for folder, option in (("tiff", "--axis c"), ("single", "--stack")):
        run(f"join {option} -o listed.tif --force", *sorted(glob(f"{folder}/*.tif")))
        assert seen("listed.tif")["bands"] == seen("in.tif")["bands"]


def test_the_scales_of_bands_are_never_passed_over():
    save_raster("in.tif", values := pixels(), lambda file: setattr(file, "scales", (0.5, 0.25, 2)))
    save_raster("bare.tif", values, transform=PLACE * Affine.translation(56, 0))
    for paths in ("in.tif bare.tif", "bare.tif in.tif"):
        assert "band:scale" in refused(f"join {paths} --by-coords -o out.tif")
    assert "Split them apart" in refused("convert in.tif --unpack -o out.tif")
    run("split in.tif --axis c --size 1")
    run("convert in-parts/in-00001.tif --unpack -o out.tif")
    with opened("out.tif") as file:
        assert np.array_equal(file.read(1), values[1] * 0.25) and file.scales == (1,)


def test_nodata_is_the_missing_value_and_a_colour_map_is_kept():
    colours = {n: (n, 2 * n, 0, 255) for n in range(100)}
    save_raster(
        "in.tif", pixels((1, 9, 9), "u1"), lambda f: f.write_colormap(1, colours), nodata=255
    )
    run("pad in.tif --width 1 -o wide.tif")
    assert seen("wide.tif")["colormap"] == seen("in.tif")["colormap"]
    run("convert wide.tif --cast float32 -o floats.tif")
    for path in ("wide.tif", "floats.tif"):
        with opened(path) as file:
            assert np.array_equal(file.read_masks(1), np.pad(np.full((9, 9), 255), 1))


@pytest.mark.parametrize(("interleave", "is_inside"), [("pixel", True), ("band", False)])
def test_a_mask_is_cut_with_its_image(interleave, is_inside):
    def add_mask(file):
        file.write_mask(mask)
        file.build_overviews([2])

    mask = pixels((40, 56)) > 30
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_inside):
        save_raster("in.tif", pixels(), add_mask, **TILED, interleave=interleave)
    assert Path("in.tif.msk").exists() != is_inside
    run("split in.tif --axis y,x --size 25")
    run("verify in-parts")
    run("join in-parts -o back.tif")
    assert seen("back.tif") == seen("in.tif")
    run("convert in.tif --cast f4 --slice c=:1,y=25:,x=50: -o cut.tif")
    for path in (sorted(glob("in-parts/*.tif"))[-1], "cut.tif"):
        with opened(path) as part:
            assert np.array_equal(part.read_masks(1) > 0, mask[25:, 50:])


def test_tiles_join_by_their_transforms():
    save_raster("in.tif", values := pixels(), nodata=0, interleave="band")
    for folder, more in (("plain", ""), ("wide", "--overlap 3 ")):
        run(f"split in.tif --axis y,x --size 20 {more}-o {folder}")
        tiles = sorted(glob(f"{folder}/*.tif"), reverse=True)
        run(f"join --by-coords -o {folder}.tif {more and '--duplicates first'}", *tiles)
        assert seen(f"{folder}.tif")["values"] == values.tobytes()
        assert_placed(f"{folder}.tif", 0, 0, 0, 0)
    some = [sorted(glob("plain/*.tif"))[n] for n in (2, 3)]
    assert "no input covers" in refused("join --by-coords -o some.tif", *some)
    run("join --by-coords --fill-missing 0 -o some.tif", *some)
    values[:, :20, :40] = values[:, 20:, 20:] = 0
    assert seen("some.tif")["values"] == values.tobytes()
    assert_placed("some.tif", 0, 0, 0, 0)


@pytest.mark.parametrize(
    ("other", "listed", "placed"),
    [
        ({"transform": PLACE * Affine.translation(0, 40), "crs": "EPSG:32634"}, "crs", "CRS"),
        ({"transform": PLACE * Affine.translation(0, 40), "crs": ALBERS}, "crs", "CRS"),
        ({"transform": PLACE * Affine.translation(0, 40.3)}, "end to end", "between the pixels"),
        ({"transform": PLACE * Affine.translation(0, 40) * Affine.scale(2)}, "end to end", "size"),
        ({}, "end to end", "--duplicates"),
    ],
)
def test_tiles_that_do_not_fit_are_refused(other, listed, placed):
    save_raster("a.tif", pixels())
    save_raster("b.tif", pixels(), **other)
    assert listed in refused("join a.tif b.tif --axis y -o out.tif")
    assert placed in refused("join a.tif b.tif --by-coords -o out.tif")


def assert_rioxarray_places(path, transform, crs):
    with xr.open_dataset(path, decode_coords="all") as file:
        assert file.data.rio.crs == crs
        assert file.data.rio.transform().almost_equals(transform, 1e-6)


@pytest.mark.parametrize("name", list(PLACES)[:4])
@pytest.mark.parametrize(
    ("suffix", "format"), [("nc", "netcdf3"), ("nc", "hdf5"), ("zarr", "zarr")]
)
def test_other_formats_are_placed_too(name, suffix, format):
    save_raster("in.tif", pixels(dtype="i2"), interleave="band", nodata=-1, **PLACES[name])
    with opened("in.tif") as file:
        transform, crs = file.transform, file.crs
    run(f"pad in.tif --axis x --width 4 -o wide.{suffix} -f {format}")
    assert_rioxarray_places(f"wide.{suffix}", transform * Affine.translation(-4, 0), crs)
    run(f"convert wide.{suffix} --slice x=6: -o again.tif")
    assert_placed("again.tif", 0, 0, 0, 2)
    run(f"split in.tif --slice y=2: --axis x --size 30 -f {format} --name {{index}}.{suffix}")
    part = f"in-parts/00001.{suffix}"
    assert_rioxarray_places(part, transform * Affine.translation(30, 2), crs)
    run("verify in-parts")
    run("join in-parts -o back.tif")
    run("verify back.tif --source in-parts")
    assert_placed("back.tif", 0, 0, 2, 0)
    run(f"convert in.tif -o whole.{suffix} -f {format}")
    run(f"verify whole.{suffix} --source in.tif")
    if suffix == "nc" and name == "north up":
        with opened("whole.nc") as file:
            assert (file.crs, file.transform) == (crs, pytest.approx(transform))


@pytest.mark.parametrize("name", list(PLACES)[:5])
def test_what_rioxarray_writes_becomes_a_geotiff(name):
    save_raster("in.tif", pixels(), nodata=7, **PLACES[name])
    with rioxarray.open_rasterio("in.tif") as array:
        # Its GeoTransform is now stale, wherever coordinates can tell the place.
        skipped = 0 if name in ("turned", "control points") else 4
        array[:, skipped:].to_dataset(name="data").to_netcdf("in.nc")
    run("split in.nc --axis x --size 30 -f tif")
    assert_placed("in-parts/in-00001.tif", 1, 2, 1 + skipped, 32)
    assert seen("in-parts/in-00001.tif")["profile"]["nodata"] == "7.0"
    run("verify in-parts")
    run("join in-parts --from in-parts -o predicted.tif")
    for path in ("in-parts/in-00001.tif", "predicted.tif"):
        assert not {"coordinates", "grid_mapping"} & seen(path)["tags"][0].keys()
    run("join in-parts -o back.nc")
    with xr.open_dataset("in.nc") as source, xr.open_dataset("back.nc") as back:
        xr.testing.assert_identical(source, back)


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_interleaved_bands_come_first_where_gdal_needs_that(suffix):
    def assert_holds(path, wanted, column=0):
        if suffix == "nc":
            with rioxarray.open_rasterio(path) as array:
                assert np.array_equal(array, wanted)
        else:
            assert np.array_equal(xr.open_zarr(path).data, wanted)
        assert_rioxarray_places(path, PLACE * Affine.translation(column, 0), "EPSG:32633")

    save_raster("in.tif", values := pixels(), lambda file: file.build_overviews([2]), **TILED)
    assert "Warning" not in run(f"convert in.tif -o whole.{suffix}").err
    assert_holds(f"whole.{suffix}", values)
    run(f"verify whole.{suffix} --source in.tif")
    run(f"pad in.tif --axis 1 --width 2:0 -o wide.{suffix}")
    assert_holds(f"wide.{suffix}", np.pad(values, [(0, 0), (0, 0), (2, 0)]), -2)
    run(f"split in.tif --axis 1 --size 30 --name {{index}}.{suffix}")
    assert_holds(f"in-parts/00001.{suffix}", values[..., 30:], 30)
    run("verify in-parts")
    run("join in-parts -o back.tif")
    assert seen("back.tif") == seen("in.tif")
    run("split in.tif --axis x --size 30 -o tiles")
    for name, sources in (("folder", ["in-parts"]), ("listed", sorted(glob("tiles/*.tif")))):
        run(f"join -o {name}.{suffix} {'--axis 1' * len(sources[1:])}", *sources)
        assert_holds(f"{name}.{suffix}", values)
        run(f"verify {name}.{suffix} --source", *sources)
    run(f"join in.tif in.tif --stack --axis t -o stack.{suffix}")
    assert np.array_equal(xr.open_dataset(f"stack.{suffix}").data, [values, values])
    run(f"verify stack.{suffix} --source in.tif in.tif")
    run(f"convert in.tif -o last.{suffix} --transpose y,x,c")
    assert xr.open_dataset(f"last.{suffix}").data.dims == ("y", "x", "c")
    run(f"verify last.{suffix} --source in.tif")


def test_the_ways_out_of_a_conversion_work():
    values = pixels()
    data = xr.DataArray(values[0, :3, :2], {"lat": [10, 11, 12], "lon": [5, 7]}, name="data")
    data.T.to_netcdf("turned.nc")
    assert "--transpose" in refused("convert turned.nc -o out.tif")
    run("convert turned.nc -o out.tif --transpose lat,lon")
    assert place_of("out.tif", 2, 1)[1] == (7, 12)
    data.assign_coords(lat=[10, 11, 13]).to_netcdf("uneven.nc")
    assert "--exclude lat,lon" in refused("convert uneven.nc -o plain.tif")
    run("convert uneven.nc -o plain.tif --exclude lat,lon")
    assert seen("plain.tif")["values"] == data.values.tobytes()


def test_a_grid_mapping_with_no_wkt_is_translated():
    mapping = {k: v for k, v in pyproj.CRS(ALBERS).to_cf().items() if k != "crs_wkt"}
    data = xr.DataArray(
        pixels((2, 3)), {"y": [30, 0], "x": [0, 30, 60]}, attrs={"grid_mapping": "m"}
    )
    xr.Dataset({"data": data, "m": ((), 0, mapping)}).to_netcdf("in.nc")
    run("convert in.nc -o out.tif")
    crs, place = place_of("out.tif", 1, 2)
    assert (crs.to_dict(), place) == (ALBERS.to_dict(), (60, 0))
