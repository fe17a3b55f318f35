"""join --from, --blend and --trim. The oracle lays the files out by the JSON of their split."""

import os
import shutil
from functools import reduce
from pathlib import Path

import h5py
import numpy as np
import pytest
import rasterio
import rioxarray
import tifffile
import xarray
import zarr
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from ome_zarr_models import open_ome_zarr

from tests.conventions.climate import opened, write
from tests.support import (
    ROOT,
    assert_same,
    attempt,
    load,
    new_folder,
    numbered,
    refused,
    run,
    save,
    slabs_of,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def predict(line, model, suffix=".npy", name="data"):
    """Split, and save what the model makes of each part. Return each one's bounds and values."""
    os.makedirs("out", exist_ok=True)
    tiles = []
    for part in run(f"split {line} -o tiles --json").json["parts"]:
        values = model(load(part["path"], name))
        save(f"out/{Path(part['path']).stem}{suffix}", values)
        tiles.append((part["start"], part["stop"], values))
    return tiles


def blend(tiles, shape, axes, mode, trim=0, absent=np.isnan):
    """The weighted mean in doubles, on a canvas with room for the pad."""
    room, (sums, totals) = 20, np.zeros((2, *(n + 40 for n in shape)))
    for start, stop, values in tiles:
        place, ramps = [slice(room, room + n) for n in shape], [np.ones(n) for n in values.shape]
        for number, axis in enumerate(axes):
            low, high = start[number], stop[number]
            others = {(own[0][number], own[1][number]) for own in tiles} - {(low, high)}
            index, sides = np.arange(low, high), []
            sides += [index - low + 1 - trim] * any(a <= low < b <= high for a, b in others)
            sides += [high - index - trim] * any(low <= a < high <= b for a, b in others)
            ramp = reduce(np.minimum, sides).clip(0) if sides else ramps[axis]
            place[axis] = slice(room + low, room + high)
            ramps[axis] = ramp if mode == "linear" else ramp > 0
        weights = reduce(np.multiply.outer, ramps) * ~absent(values)
        sums[tuple(place)] += np.where(weights, values, 0) * weights
        totals[tuple(place)] += weights
    return (sums / totals)[tuple(slice(room, room + n) for n in shape)]


@given(st.data())
def test_a_blend_is_the_weighted_mean_on_any_axes(data):
    def draw(*items):
        return data.draw(st.sampled_from(items))

    shape = data.draw(st.lists(st.integers(7, 12), min_size=1, max_size=3))
    axes = sorted(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    size, mode, dtype = draw(4, 5, 6), draw("mean", "linear"), draw("u1", ">i2", "i8", "f4", "f8")
    rule = f"--size {size} --stride {draw(2, 3, size)} {draw('', '--pad edge')}"
    random = np.random.default_rng(data.draw(st.integers(0, 9)))

    def model(part):
        values = random.integers(0, 200, (*part.shape, 2)).astype(dtype)
        values[random.random(values.shape) < 0.2] = np.nan if "f" in dtype else 0
        return values

    with new_folder(), slabs_of(draw(64, 2**20)):
        np.save("in.npy", np.zeros(shape))
        tiles = predict(f"in.npy -a {','.join(map(str, axes))} {rule}", model, draw(".npy", ".h5"))
        rows = draw(slice(None), slice(3, None), slice(None, None, -2))
        options = f"--from out --blend {mode} --slice 0={rows.start or ''}::{rows.step or ''}"
        run(f"join tiles {options} -o whole.npy")
        run(f"verify whole.npy --source tiles {options}")
        expected = blend(tiles, (*shape, 2), axes, mode)[rows]
        expected = (expected if "f" in dtype else np.rint(expected)).astype(dtype)
        np.testing.assert_allclose(np.load("whole.npy"), expected, rtol=1e-14, strict=True)


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8", "u8", "f2", "f4", "f8", "c16"])
def test_equal_values_blend_to_themselves(dtype):
    bits = np.random.default_rng(0).bytes(23 * 19 * np.dtype(dtype).itemsize)
    values = np.frombuffer(bits, dtype.replace("?", "u1")).reshape(23, 19).astype(dtype)
    if values.dtype.kind == "f":
        values[4, :5] = np.inf, -np.inf, -0.0, np.nan, np.finfo(dtype).max
    np.save("in.npy", values)
    run("split in.npy -a 0,1 --size 7 --stride 2")
    for mode in ("mean", "linear"):
        run(f"join in-parts --blend {mode} -o {mode}.npy")
        assert_same(np.load(f"{mode}.npy"), values)


def test_a_fade_is_a_straight_line_and_a_cast_sees_it():
    np.save("in.npy", np.zeros(9))
    levels = iter([0, 10])
    predict("in.npy --size 6 --stride 3", lambda part: np.full(6, next(levels), "f8"))
    run("join tiles --from out --blend linear --cast f4 -o line.npy")
    assert_same(np.load("line.npy"), np.float32([0, 0, 0, 2.5, 5, 7.5, 10, 10, 10]))
    assert "element (3,)" in refused("join tiles --from out --blend linear --cast u1 -o no.npy")


def test_missing_values_are_left_out_and_no_mean_becomes_one():
    np.save("in.npy", np.zeros(6))
    run("split in.npy --size 5 --stride 1")
    os.mkdir("out")
    for name, row in enumerate([[7, 0, -1, 0, 2], [4, 1, 0, 5, 8]]):
        write(f"out/in-0000{name}.nc", {"v": ("x", np.int16(row), {"_FillValue": np.int16(0)})})
    run("join in-parts --from out --blend mean -o out.nc")
    np.testing.assert_array_equal(opened("out.nc").v, [7, 4, 1, np.nan, 4, 8])


def test_neighbours_stand_in_for_a_missing_prediction():
    np.save("in.npy", values := numbered(10, dtype="f8"))
    predict("in.npy --size 4 --stride 3", lambda part: part)
    os.remove("out/in-00001.npy")
    assert "in-00001.*" in refused("join tiles --from out -o whole.npy")
    values[4:6] = -1
    run("join tiles --from out --blend mean --fill-missing -1 --cast f4 -o whole.npy")
    assert_same(np.load("whole.npy"), values.astype("f4"))


def test_labels_and_text_are_not_averaged():
    labels = ("x", np.int8([1, 3, 1, 3]), {"flag_values": np.int8([1, 3])})
    write("in.nc", {"kind": labels})
    run("split in.nc --size 3 --stride 1")
    assert "kind" in refused("join in-parts --blend mean -o out.nc")


@pytest.mark.parametrize(
    ("shape", "rule", "model"),
    [
        ((3, 9, 8), "-a 1,2 --size 4 --overlap 1 --pad reflect", lambda a: a.sum(0)),
        ((4, 8, 8), "-a 1,2 --size 4", lambda a: a * 0.5),
        ((3, 8, 8), "-a 2,1 --size 4", lambda a: a[[0, 1, 2, 0]][None]),
        ((8, 8, 3), "-a 0,1 --size 4", lambda a: np.moveaxis(a, -1, 0)),
        ((5, 3, 4), "--size 1 --shuffle", lambda a: a.sum(1).squeeze()),
        ((2, 4, 8, 8), "-a 2,3 --size 4", lambda a: a.max(0)),
        ((9, 8), "-a 0,1 --size 5 --stride 3", lambda a: np.stack([a, -a])),
        ((8, 3, 5), "--size 4 --shuffle", lambda a: a[:, 0, :4]),
    ],
)
def test_predictions_may_lack_gain_or_change_other_axes(shape, rule, model):
    np.save("in.npy", values := numbered(*shape))
    predict(f"in.npy {rule}", model, ".zarr")
    for path in Path("tiles").glob("*.npy"):
        path.unlink()
    assert not run("join tiles --from out -o whole.npy --json").json["warnings"]
    assert_same(np.load("whole.npy"), model(values))


@pytest.mark.parametrize(("axis", "place"), [(0, 0), (2, 1)])
def test_predictions_for_squeezed_parts_are_stacked(axis, place):
    np.save("in.npy", values := numbered(3, 4, 5))
    tiles = predict(f"in.npy -a {axis} --size 1 --squeeze", lambda a: a.sum(0))
    run("join tiles --from out -o whole.h5")
    assert len(tiles) == values.shape[axis]
    assert_same(load("whole.h5"), np.stack([own for *_, own in tiles], place))


@pytest.mark.parametrize(("channels", "axis", "cuts"), [((), -1, "0,1"), ((2,), 0, "1,2")])
def test_axes_that_shapes_cannot_tell_must_be_named(channels, axis, cuts):
    def model(image):
        plane = np.atleast_3d(image)[..., 0]
        return np.stack([plane, 2 * plane, 3 * plane], axis)

    np.save("in.npy", values := numbered(6, 6, *channels))
    predict("in.npy -a 0,1 --size 3", model)
    assert f"--axis {cuts}" in refused("join tiles --from out -o whole.npy")
    run(f"join tiles --from out --axis {cuts} -o whole.npy")
    assert_same(np.load("whole.npy"), model(values))


def test_a_wrong_prediction_is_named_before_anything_is_written():
    np.save("in.npy", values := numbered(12, 2))
    predict("in.npy --size 4", lambda a: a[:, :1])
    shutil.copytree("out", "good")
    for name, odd, words in [
        ("in-00000.npy", np.zeros((3, 1), "i4"), "(3, 1), not (4, 1)"),
        ("in-00002.npy", np.zeros((4, 2), "i4"), "(4, 2), not (4, 1)"),
        ("in-00001.npy", np.zeros(4, "i4"), "(4,), not (4, 1)"),
        ("in-00001.npy", np.zeros((4, 1)), "dtype"),
        ("in-00003.npy", values, "no part"),
        ("in-00001.h5", values, "both"),
    ]:
        save(f"out/{name}", odd)
        message = refused("join tiles --from out -o whole.npy")
        assert name in message and words in message
        shutil.rmtree("out")
        shutil.copytree("good", "out")
    for name in ("log.txt", "in-00000.png", ".DS_Store", "weights.h5"):
        Path("out", name).write_text("other")
    for _ in range(2):
        run("join tiles --from out/ -o out/whole.npy --force")
    assert_same(np.load("out/whole.npy"), values[:, :1])
    assert attempt("join tiles --from out -o out/in-00000.npy --force").status
    os.remove("out/in-00000.npy")
    assert "lacks 1" in refused("join tiles --from out -o out/whole.npy --force")


def test_predictions_may_lie_beside_the_parts_or_replace_them():
    np.save("in.npy", values := numbered(6, 2))
    predict("in.npy -n 2", lambda a: -a, ".h5")
    shutil.move("out/in-00000.h5", "tiles")
    assert "in-00001.*" in refused("join tiles --from tiles -o beside.npy")
    shutil.move("out/in-00001.h5", "tiles")
    run("join tiles --from tiles -o beside.npy")
    assert_same(np.load("beside.npy"), -values)
    for path in Path("tiles").glob("*.h5"):
        np.save(path.with_suffix(".npy"), load(path)[:, 0])
        path.unlink()
    assert "add --from tiles." in refused("join tiles -o replaced.npy")
    run("join tiles --from tiles -o replaced.npy")
    assert_same(np.load("replaced.npy"), -values[:, 0])


PLACE, RED = Affine(30, 0, 500000, 0, -30, 5000000), (255, 0, 0, 255)


def scene():
    coords = {
        "band": [1, 2, 3],
        "y": 4999985 - 30.0 * np.arange(9),
        "x": 500015 + 30.0 * np.arange(8),
    }
    image = xarray.DataArray(numbered(3, 9, 8), coords, name="image", attrs={"units": "W"})
    image = image.rio.write_crs(32633).rio.write_transform(PLACE)
    image.to_netcdf("in.nc", encoding={"image": {"zlib": True, "grid_mapping": "spatial_ref"}})
    return image


@pytest.mark.parametrize(
    ("parts", "suffix", "output"), [("", ".npy", "o.nc"), ("-f zarr", ".h5", "o.zarr")]
)
def test_coordinates_and_georeference_come_from_the_source(parts, suffix, output):
    image = scene()
    rule = "-a y,x --size 4 --overlap 1 --pad reflect"
    predict(f"in.nc {rule} {parts}", lambda a: a[:2] / 2, suffix, "image")
    assert not run(f"join tiles --from out --blend linear -o {output} --json").json["warnings"]
    found = opened(output, decode_coords="all").image
    xarray.testing.assert_equal(found, image[:2].drop_vars("band") / 2)
    assert (found.rio.transform(), found.rio.crs) == (PLACE, image.rio.crs)
    assert "units" not in found.attrs
    run(f"verify {output} --source tiles --from out --blend linear")
    shutil.rmtree(part) if (part := min(Path("tiles").glob("in-0*"))).is_dir() else part.unlink()
    assert "--exclude" in refused("join tiles --from out -o lost.nc")


def test_predictions_keep_their_own_names_and_meaning():
    image = scene()
    os.mkdir("out")
    for part in run("split in.nc -a y,x --size 5 --stride 3 --json").json["parts"]:
        tile = opened(part["path"]).image.rename(y="row", x="column").reset_coords(drop=True)
        tile = tile.assign_coords(row=range(len(tile.row)), column=range(len(tile.column)))
        made = {"cover": tile.rename(band="kind").assign_attrs(units="%"), "top": tile.max("band")}
        xarray.Dataset(made).drop_attrs(deep=False).to_netcdf(f"out/{Path(part['path']).name}")
    run("join in-parts --from out --select x=500040..500200 -o o.nc")
    found, image = opened("o.nc", decode_coords="all"), image.isel(x=slice(1, 7))
    xarray.testing.assert_equal(found.cover, image.rename(band="kind"))
    xarray.testing.assert_equal(found.top, image.max("band"))
    assert (found.cover.units, found.rio.transform()) == ("%", PLACE * Affine.translation(1, 0))


def test_a_coordinate_is_not_put_on_an_axis_that_may_be_another():
    coords = {"time": [1, 2], "y": [3, 4, 5], "x": [6, 7, 8]}
    xarray.DataArray(numbered(2, 3, 3), coords, name="v").to_netcdf("in.nc")
    predict("in.nc -a time --size 1", lambda a: a.sum(1), name="v")
    run("join tiles --from out -o o.nc")
    assert list(opened("o.nc").coords) == ["time"]


def test_the_predictions_own_coordinates_overrule_those_of_axes_that_were_not_cut():
    def model(tile):
        later = tile.assign_coords(band=tile.band + 10, lead=6, zone=tile.x // 100)
        return xarray.Dataset({"later": later, "kinds": tile.drop_vars("band").rename(band="k")})

    image = scene()
    os.mkdir("out")
    for part in run("split in.nc -a y,x --size 5 --stride 3 --json").json["parts"]:
        tile = opened(part["path"], decode_coords="all").image
        model(tile).to_netcdf(f"out/{Path(part['path']).name}")
    run("join in-parts --from out --blend mean -o o.nc")
    xarray.testing.assert_equal(opened("o.nc", decode_coords="all"), model(image))


def geotiff_tiles():
    scene().astype("u1").rio.to_raster("in.tif")
    os.mkdir("out")
    parts = run("split in.tif -a y,x --size 5 --stride 3 --json").json["parts"]
    return [(part["path"], f"out/{Path(part['path']).stem}") for part in parts]


@pytest.mark.parametrize(
    "saving",
    [
        lambda tile, stem: tile.to_netcdf(f"{stem}.nc"),
        lambda tile, stem: np.save(f"{stem}.tif", tile.values),
        lambda tile, stem: tifffile.imwrite(f"{stem}.tif", np.moveaxis(tile.values, 0, -1)),
    ],
    ids=["xarray", "two suffixes", "channels last"],
)
def test_a_geotiff_places_predictions_as_people_save_them(saving):
    for path, stem in geotiff_tiles():
        saving((rioxarray.open_rasterio(path)[:2] / 2).rename("data"), stem)
    run("join in-parts --from out --blend linear -o o.tif")
    run("join in-parts --from out -o o.zarr")
    assert_same((image := rioxarray.open_rasterio("o.tif")).values, numbered(2, 9, 8) / 2)
    for found in image, opened("o.zarr", decode_coords="all")["data"]:
        assert (found.rio.transform(), found.rio.crs) == (PLACE, "EPSG:32633")


@pytest.mark.parametrize("kind", ["palette", "mask"])
def test_classes_and_masked_pixels_are_joined_but_not_blended(kind):
    for path, stem in geotiff_tiles():
        with rasterio.open(path) as tile:
            classes, profile = tile.read(1) % 3, tile.profile | {"count": 1}
        with rasterio.open(f"{stem}.tif", "w", **profile) as made:
            made.write(classes, 1)
            made.write_mask(classes > 0) if kind == "mask" else made.write_colormap(1, {1: RED})
    assert "--blend" in refused("join in-parts --from out --blend mean -o o.tif")
    run("join in-parts --from out -o o.tif")
    with rasterio.open("o.tif") as found:
        assert_same(found.read(1), classes := numbered(9, 8, dtype="u1") % 3)
        if kind == "mask":
            assert_same(found.dataset_mask() > 0, classes > 0)
            run("join in-parts --from out --blend mean --exclude mask -o all.tif")
        else:
            assert found.colormap(1)[1] == RED


def test_listed_geotiffs_stand_in_for_one_that_is_missing():
    for path, stem in geotiff_tiles()[1:]:
        shutil.copy(path, f"{stem}.tif")
    assert "--fill-missing" in refused("join out/*.tif --blend mean -o o.tif")
    run("join out/*.tif --blend mean --fill-missing 0 -o o.tif")
    expected = numbered(3, 9, 8, dtype="u1")
    expected[:, :3, :3] = 0
    assert_same(rioxarray.open_rasterio("o.tif").values, expected)


def test_an_origin_that_counts_its_axes_is_kept_only_where_it_is_true():
    with h5py.File("in.h5", "w") as file:
        raw = file.create_dataset("raw", data=numbered(6, 4))
        raw.attrs.update(offset=[10, 20], resolution=[2, 4], units="counts")
    for axis, kept in ((0, {"offset", "resolution"}), (-1, set())):
        shutil.rmtree("tiles", ignore_errors=True)
        predict("in.h5 --size 3", lambda a, axis=axis: np.stack([a, a], axis), name="raw")
        run("join tiles --from out -o o.h5 --force")
        with h5py.File("o.h5") as file:
            assert set(file["raw"].attrs) == kept


def spoiled(values, before, after):
    values = values.astype("f8")
    values[:before], values[len(values) - after :] = -9, -9
    return values


def test_trim_drops_the_halos_of_listed_files():
    values = numbered(20, 2, dtype="f8")
    for name, (start, stop) in enumerate([(0, 8), (4, 15), (11, 20)]):
        own = spoiled(values[start:stop], 2 * (start > 0), 2 * (stop < 20))
        np.save(f"{name}.npy", own)
        write(f"{name}.nc", {"t": ("t", np.arange(start, stop)), "v": ("t k", own)})
        with h5py.File(f"{name}.h5", "w") as file:
            file.create_dataset("data", data=own).attrs.update(x0=start / 2, dx=0.5)
    for inputs in ("0.npy 1.npy 2.npy", "0.h5 1.h5 2.h5", "2.nc 0.nc 1.nc", "*.nc --no-sort"):
        assert not run(f"join {inputs} --trim 2 -o o.npy --force --json").json["warnings"]
        assert_same(np.load("o.npy"), values)
        run(f"verify o.npy --source {inputs} --trim 2")
    assert "0.npy" in refused("join 0.npy 1.npy --trim 5 -o no.npy")
    assert "end to end" in refused("join 0.h5 1.h5 --trim 1 -o no.h5")
    assert "most is 2" in refused("join 0.nc 1.nc --by-coords --trim 3 -o no.nc", status=2)
    assert "--from" in refused("join 0.npy 1.npy --blend mean -o no.npy", status=2)


def test_trim_keeps_a_halo_out_of_a_blend():
    np.save("in.npy", np.zeros(20))
    random = np.random.default_rng(0)
    tiles = predict("in.npy --size 8 --stride 4", lambda a: random.random(len(a)))
    run("join tiles --from out --blend linear --trim 1 -o o.npy")
    np.testing.assert_allclose(np.load("o.npy"), blend(tiles, (20,), [0], "linear", 1))
    assert "most is 2" in refused("join tiles --from out --trim 3 -o no.npy", status=2)


def test_tiles_that_overlap_by_their_coordinates_are_blended():
    random, tiles = np.random.default_rng(0), []
    for y, x in ((y, x) for y in ((0, 6), (3, 9)) for x in ((0, 5), (4, 9), (5, 10))):
        start, stop = zip(y, x, strict=True)
        tiles.append((start, stop, values := random.random(np.subtract(stop, start))))
        coordinates = {"y": ("y", -np.arange(*y) / 10), "x": ("x", np.arange(*x))}
        write(f"{random.integers(10**6, 10**7)}.nc", coordinates | {"v": ("y x", values)})
    assert "--blend mean" in refused("join *.nc --by-coords -o o.zarr")
    run("join *.nc --by-coords --blend linear -o o.zarr")
    found = opened("o.zarr")
    np.testing.assert_allclose(found.v, blend(tiles, (9, 10), [0, 1], "linear"))
    assert (list(found.y), list(found.x)) == (list(-np.arange(9) / 10), list(range(10)))


@pytest.mark.parametrize("model", [lambda a: a.max(0), lambda a: np.stack([*a, a[0]], -1)])
def test_predictions_for_a_pyramid_keep_its_pixel_size(model):
    shutil.copytree(ROOT / "sample_data/slide.ome.zarr", "in.ome.zarr")
    said = run("info in.ome.zarr").out
    assert "pixel size: x 0.5 µm, y 0.5 µm" in said and "channels: DAPI, GFP" in said
    predict("in.ome.zarr -a y,x --size 32 --stride 24", model, name="0")
    run("join tiles --from out --blend mean -o o.ome.zarr")
    run("join tiles --from out --blend mean -o o.ome.tif")
    expected = model(load("in.ome.zarr", "0"))
    assert_same(
        load("o.ome.zarr", "0"), np.moveaxis(expected, -1, 0) if expected.ndim > 2 else expected
    )
    (pyramid,) = open_ome_zarr(zarr.open_group("o.ome.zarr")).attributes.ome.multiscales
    assert [axis.name for axis in pyramid.axes] == ["c", "y", "x"][-expected.ndim :]
    assert pyramid.datasets[0].coordinateTransformations[0].scale[-2:] == [0.5, 0.5]
    with tifffile.TiffFile("o.ome.tif") as file:
        assert 'PhysicalSizeX="0.5"' in file.ome_metadata and "DAPI" not in file.ome_metadata


@pytest.mark.parametrize("model", [lambda a: a[0], lambda a: np.moveaxis(a[[0, 1, 0]], 0, -1)])
def test_predictions_keep_their_order_where_the_split_put_the_bands_first(model):
    shutil.copy(ROOT / "sample_data/scene.tif", ".")
    predict("scene.tif -a y,x --size 32 -f hdf5", model)
    run("join tiles --from out -o o.npy")
    assert_same(np.load("o.npy"), model(np.moveaxis(tifffile.imread("scene.tif"), -1, 0)))
