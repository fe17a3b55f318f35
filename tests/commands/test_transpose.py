"""--dims and --transpose."""

import json
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st

from tests.conventions import cells, climate
from tests.support import (
    ROOT,
    assert_all_same,
    assert_same,
    left_out,
    load,
    new_folder,
    numbered,
    parts_of,
    quick_only,
    refused,
    run,
    save,
    short_seeks,
    slabs_of,
)

pytestmark = pytest.mark.filterwarnings("ignore")
SUFFIXES = st.sampled_from([".npy", ".npz", ".h5", ".zarr"])


def listed(items):
    return ",".join(map(str, items))


@given(st.data(), st.lists(st.integers(2, 5), min_size=2, max_size=4), SUFFIXES, SUFFIXES)
def test_a_transposed_split_is_numpys_and_verifies_and_joins(data, shape, source, suffix):
    order, axes = data.draw(st.permutations(range(len(shape)))), st.integers(0, len(shape) - 1)
    sliced, cut = data.draw(axes), data.draw(axes)
    rule = data.draw(st.sampled_from(["", "--shuffle", "--overlap 1 --pad edge", "--concat"]))
    values = np.asarray(numbered(*shape), order=data.draw(st.sampled_from("CF")))
    chunks = {"chunks": (2,) * len(shape)} if source in (".h5", ".zarr") else {}
    with new_folder(), slabs_of(64), short_seeks():
        pieces = np.array_split(values, 1 + (rule == "--concat"), order[cut])
        chunks = chunks if len(pieces) == 1 else {}
        paths = [save(f"in{n}{source}", piece, **chunks) for n, piece in enumerate(pieces)]
        line = f"split --slice {sliced}=::-1 --cast f4 --transpose {listed(order)} -a {cut} -n 2"
        result = run(f"{line} {rule} --name {{index}}{suffix} --checksum -o parts --json", *paths)
        whole = np.flip(values, sliced).astype("f4").transpose(order)
        if rule == "--shuffle":
            rows = np.random.RandomState(0).permutation(whole.shape[cut])
            assert_all_same(parts_of(result), np.array_split(whole.take(rows, cut), 2, cut))
        elif "pad" not in rule:
            assert_all_same(parts_of(result), np.array_split(whole, 2, cut))
        assert run("verify parts --json").json["whole"]
        run(f"join parts -o back{source}")
        assert_same(load(f"back{source}"), whole)
        run(f"join parts --transpose {listed(np.argsort(order))} -o first.npy")
        assert_same(first := load("first.npy"), np.flip(values, sliced).astype("f4"))
        assert first.flags.c_contiguous or order == sorted(order)


@pytest.mark.parametrize("options", quick_only(["", "--shuffle --axis 1"], "--shuffle --axis 1"))
def test_crossing_chunks_and_shuffled_rows_are_transposed_in_stages(options):
    values = numbered(3, 700, 128, 40)
    save("in.zarr", values, chunks=(3, 1, 128, 40), compressors=None)
    line = f"in.zarr --transpose 3,2,0,1 {options}"
    result = run(f"convert {line} --chunks 1,4,3,700 --max-memory 130MB -o out.zarr --dry-run")
    assert "temporary space" in result.out
    run(f"convert {line} --chunks 1,4,3,700 --max-memory 130MB -o out.zarr")
    rows = np.random.RandomState(0).permutation(700) if options else np.arange(700)
    assert_same(load("out.zarr"), values[:, rows].transpose(3, 2, 0, 1))


def test_the_axis_of_a_cut_or_a_pad_counts_in_the_new_order_and_so_does_its_slice():
    save("in.npy", values := numbered(2, 3, 6))
    parts = parts_of(run("split in.npy --transpose 2,0,1 --slice 1:5 -n 2 --json"))
    assert_all_same(parts, np.split(values.transpose(2, 0, 1)[1:5], 2))
    run("pad in.npy --transpose 2,0,1 --slice 1:5 -a 0 --width 1 --mode mean -o out.npy")
    widths = (1, 1), (0, 0), (0, 0)
    assert_same(load("out.npy"), np.pad(values.transpose(2, 0, 1)[1:5], widths, "mean"))


def test_labels_beside_pictures_stay_as_they_are():
    pictures, labels = numbered(6, 4, 5, 3), numbered(6)
    np.savez("set.npz", x=pictures, y=labels)
    run("convert set.npz --transpose 0,3,1,2 -o out.npz")
    assert_same(load("out.npz", "x"), pictures.transpose(0, 3, 1, 2))
    assert_same(load("out.npz", "y"), labels)
    paths = save("x.npy", pictures), save("y.npy", labels)
    run("split --together --dims n,h,w,c --transpose n,c,h,w -n 2 -o parts", *paths)
    assert_same(load("parts/x-00001.npy"), pictures[3:].transpose(0, 3, 1, 2))
    assert_same(load("parts/y-00001.npy"), labels[3:])
    run("verify parts")
    assert "has the shape (6, 4, 5, 3)" in refused(
        "split --together --transpose 1,0 -n 2", *paths, status=2
    )


def test_strings_are_transposed_and_a_difference_is_placed_in_its_source():
    texts = np.array([["a", "bb", ""], ["dddd", "e", "é"]], object)
    save("in.h5", texts.astype(h5py.string_dtype()))
    run("convert in.h5 --transpose 1,0 -o out.h5")
    assert_same(load("out.h5"), texts.T)
    with h5py.File("out.h5", "a") as file:
        file["data"][2, 0] = "other"
    said = refused("verify out.h5 --source in.h5 --transpose 1,0")
    assert "differs at (2, 0) from in.h5 at (0, 2)" in said


@pytest.mark.parametrize("order", ["lon,lat,time", "2,1,0"])
@pytest.mark.parametrize(
    ("format", "output"),
    [("NETCDF4", "o.nc"), ("NETCDF4", "o.zarr"), ("NETCDF3_CLASSIC", "o.nc")],
)
def test_a_netcdf_file_is_transposed_as_xarray_would(format, output, order):
    variables = {
        "time": ("time", np.arange(4.0), {"units": "days since 2000-01-01", "bounds": "ends"}),
        "ends": ("time two", np.arange(4.0)[:, None] + [0, 1]),
        "lat": ("lat", [10.0, 20, 30]),
        "tas": ("time lat lon", numbered(4, 3, 3, dtype="i2"), {"scale_factor": 0.5}),
        "height": ("lat lon", numbered(3, 3)),
    }
    source = xarray.load_dataset(climate.write("in.nc", variables, format))
    expected = source.transpose("lon", "lat", "time", "two")
    assert not run(f"convert in.nc --transpose {order} -o {output} -q").err
    xarray.testing.assert_identical(xarray.load_dataset(output), expected)
    run(f"verify {output} --source in.nc --transpose {order}")
    run(f"split in.nc --transpose {order} --select lat=20..30 --by day -o parts")
    run("verify parts")
    run(f"join parts -o back-{output}")
    xarray.testing.assert_identical(
        xarray.load_dataset(f"back-{output}"), expected.sel(lat=[20, 30])
    )


def test_attributes_follow_their_axes_or_are_left_out():
    with h5py.File(save("in.h5", numbered(2, 3, 4)), "a") as file:
        file["data"].attrs.update(resolution=[40, 4, 8], offset=[400, 0, 16], shape=[2, 3, 4])
        file["data"].attrs.update(actual_range=[1, 24], fch1=100.0, foff=-1.0)
    assert "fch1" in left_out("convert in.h5 --slice 2=1: --transpose 2,0,1 -o out.h5")
    with h5py.File("out.h5") as file:
        found = {key: value.tolist() for key, value in file["data"].attrs.items()}
    assert found == {"resolution": [8, 40, 4], "offset": [24, 400, 0], "shape": [3, 2, 3]}


def test_tied_arrays_are_transposed_only_one_at_a_time():
    cells.write(data := cells.cells(form="dense", pairs=False), "in.h5ad")
    assert "--dataset NAME" in refused("convert in.h5ad --transpose 1,0 -o out.h5ad", status=2)
    run("convert in.h5ad --transpose 1,0 --dataset X -o out.npy")
    assert_same(load("out.npy"), data.X.T)
    cells.write(cells.cells(), "sparse.h5ad")
    assert "X, which is sparse" in refused(
        "convert sparse.h5ad --transpose 1,0 -o o.h5ad", status=2
    )


def test_the_pictures_of_episodes_are_transposed():
    with h5py.File("in.h5", "w") as file:
        for number in range(3):
            file[f"demo_{number}/image"] = numbered(number + 1, 4, 5, 3)
    run("split in.h5 --members demo_* --transpose 0,3,1,2 -n 2 -o parts")
    run("verify parts")
    run("join parts -o back.h5")
    assert_same(load("back.h5", "demo_2/image"), numbered(3, 4, 5, 3).transpose(0, 3, 1, 2))


def test_a_pyramid_is_transposed_with_its_scales():
    source = ROOT / "sample_data/slide.ome.zarr"
    run("split --slice x=8: --transpose x,y -a x --size 32 -o parts", source)
    run("verify parts")
    run("join parts -o out.ome.zarr")
    (ours,), (theirs,) = (
        zarr.open(p).attrs["ome"]["multiscales"] for p in ("out.ome.zarr", source)
    )
    assert [axis["name"] for axis in ours["axes"]] == ["c", "x", "y"]
    c, y, x = theirs["datasets"][1]["coordinateTransformations"][0]["scale"]
    scale, translation = ours["datasets"][1]["coordinateTransformations"]
    assert (scale["scale"], translation["translation"]) == ([c, x, y], [0, 4 * x, 0])
    assert_same(load("out.ome.zarr", "1"), load(source, "1")[..., 4:].transpose(0, 2, 1))


def names_in(path):
    if Path(path).suffix == ".nc":
        with netCDF4.Dataset(path) as file:
            return file["data"].dimensions
    if Path(path).suffix == ".h5":
        with h5py.File(path) as file:
            return tuple(dim.label for dim in file["data"].dims)
    array = zarr.open(path, mode="r")
    array = array["data"] if isinstance(array, zarr.Group) else array
    return tuple(array.attrs.get("_ARRAY_DIMENSIONS") or array.metadata.dimension_names)


@pytest.mark.parametrize("suffix", [".h5", ".nc", ".zarr"])
@pytest.mark.parametrize("source", ["in.npy", "in.h5", "in.zarr", "two.zarr"])
def test_names_serve_the_other_options_and_reach_the_outputs(source, suffix):
    save(source, values := numbered(4, 6, 5), **({"zarr_format": 2} if "two" in source else {}))
    line = f"split {source} --dims z,y,x --slice x=1: -a y -n 2 --chunks z=1"
    last = run(f"{line} --name {{index}}{suffix} -o parts --json").json["parts"][1]
    assert names_in(last["path"]) == ("z", "y", "x")
    assert last["arrays"][0]["shape"] == [4, 3, 4]
    run("verify parts")
    run(f"join parts --slice z=:2 -o back{suffix}")
    assert names_in(f"back{suffix}") == ("z", "y", "x")
    run(f"convert back{suffix} -o back.npy")
    assert_same(load("back.npy"), values[:2, :, 1:])


@pytest.mark.parametrize(
    ("options", "dims", "axis"),
    [
        ("--dims z,y,x", "z y x", 0),
        ("--dims y,x,c --stack", "y x c", 2),
        ("--dims a,b,c --stack --axis b", "a b c", 1),
        ("--dims y,x --stack --axis t=-1", "y x t", 2),
    ],
)
def test_one_name_more_is_that_of_a_stack(options, dims, axis):
    planes = [numbered(4, 5) * n for n in (1, 2, 3)]
    paths = [save(f"{n}.npy", plane) for n, plane in enumerate(planes)]
    run(f"join {options} -o out.h5", *paths)
    assert names_in("out.h5") == tuple(dims.split())
    assert_same(load("out.h5"), np.stack(planes, axis))
    run(f"verify out.h5 {options} --source", *paths)


def test_a_stack_of_planes_is_cut_into_blocks():
    planes = np.stack([numbered(4, 6) * n for n in (1, 2, 3)])
    paths = [save(f"{n}.npy", plane) for n, plane in enumerate(planes)]
    result = run("split --concat --dims z,y,x --transpose x,y,z -a x -n 2 -o parts --json", *paths)
    assert_all_same(parts_of(result), np.split(planes.T, 2))
    run("verify parts")
    assert json.loads(Path(result.json["manifest"]).read_text())["split"]["cuts"][0]["name"] == "x"


def test_names_can_be_corrected_but_not_moved():
    save("in.zarr", numbered(2, 3, 4), dimension_names=["z", "y", "x"])
    run("convert in.zarr --dims t,y,x -o out.zarr")
    assert names_in("out.zarr") == ("t", "y", "x")
    assert "use --transpose" in refused("convert in.zarr --dims x,y,z -o no.zarr", status=2)
    assert "has 2 names" in refused("convert in.zarr --dims y,x -o no.zarr", status=2)
    said = refused("convert --dims t,y,x -o no.nc", ROOT / "sample_data/climate.nc", status=2)
    assert "Drop --dims" in said
