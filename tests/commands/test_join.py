import io
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray

from tests.support import (
    ROOT,
    assert_same,
    left_out,
    load,
    numbered,
    refused,
    run,
    save,
    zarr_array,
)

VALUES = numbered(6, 4)


@pytest.mark.parametrize("suffix", [".npy", ".h5", ".zarr"])
def test_missing_parts_are_refused_or_filled(suffix):
    run(f"split {save('in' + suffix, VALUES)} -n 3,2 -a 0,1 --overlap 1")
    shutil.move(f"in-parts/in-00003{suffix}", "gone")
    assert f"in-00003{suffix}" in refused("join in-parts -o out.npy")
    assert "cannot hold" in refused("join in-parts -o out.npy --fill-missing nan")
    assert "1 part of 6 missing" in run("join in-parts -o out.npy --fill-missing -1").err
    expected = VALUES.copy()
    expected[2:4, 2:] = -1
    assert_same(load("out.npy"), expected)


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (VALUES[:, 1:], "shape: (6, 4) against (6, 3)"),
        (VALUES[0], "shape: (6, 4) against (4,)"),
        (VALUES.astype("i8"), "dtype: int32 against int64"),
        (VALUES.astype(">i4"), "dtype: int32 against >i4"),
    ],
)
def test_inputs_that_disagree_are_refused(other, difference):
    message = refused(f"join {save('a.npy', VALUES)} a.npy {save('b.npy', other)} -o out.npy")
    assert f"a.npy and b.npy differ in the {difference}" in message


def test_a_part_of_the_wrong_shape_or_a_lone_changed_dtype_is_refused():
    run(f"split {save('in.npy', VALUES)} -n 2")
    save("in-parts/in-00001.npy", VALUES[:2])
    assert "(2, 4), not (3, 4)" in refused("join in-parts -o out.npy")
    save("in-parts/in-00001.npy", VALUES[3:].astype("f4"))
    assert "int32 against float32" in refused("join in-parts -o out.npy")


def test_byte_order_and_memory_order_are_kept():
    values = np.asfortranarray(VALUES.astype(">f4"))
    run(f"join {save('a.npy', values[:1])} {save('b.npy', np.asfortranarray(values[1:]))} -o c.npy")
    assert Path("c.npy").read_bytes() == Path(save("expected.npy", values)).read_bytes()


@pytest.mark.parametrize(
    "text",
    [
        "a.npy\né b.npy",
        "\ufeffa.npy\r\né b.npy\r\n",
        "\n a.npy \n\n\t\né b.npy\n\n",
        '"a.npy"\r"é b.npy"\r',
    ],
)
def test_lists_as_people_save_them(text):
    save("a.npy", VALUES[:2])
    save("é b.npy", VALUES[2:])
    Path("list.txt").write_bytes(text.encode())
    run("join --files-from list.txt -o out.npy")
    assert_same(load("out.npy"), VALUES)


def test_a_list_on_stdin(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a.npy\r\na.npy\n")))
    save("a.npy", VALUES)
    run("join --files-from - --stack -o out.npy")
    assert_same(load("out.npy"), np.stack([VALUES, VALUES]))


def test_lists_that_cannot_be_used():
    Path("wide.txt").write_text("a.npy\n", "utf-16")
    Path("empty.txt").write_text("\n")
    assert "not UTF-8" in refused("join --files-from wide.txt -o out.npy")
    assert "lists no files" in refused("join --files-from empty.txt -o out.npy")


def test_folders_and_globs():
    run(f"split {save('a.npy', VALUES)} -n 2 -o parts")
    run("join -o out.npy", *Path("parts").iterdir())
    assert_same(load("out.npy"), VALUES)
    assert "drop --axis" in refused("join parts -a 1 -o new.npy", status=2)
    run(f"split {save('b.npy', VALUES)} -n 2 -o parts")
    assert "a.manifest.json, b.manifest.json" in refused("join parts -o new.npy", status=2)
    os.mkdir("bare")
    assert "no manifest" in refused("join bare -o new.npy")


@pytest.mark.parametrize("dtype", ["?", "U3", "f2"])
@pytest.mark.parametrize("storage", [{"scaleoffset": 0}, {"fletcher32": True}])
def test_filters_of_the_source_never_spoil_tiles_of_another_dtype(dtype, storage):
    source = save("in.h5", VALUES, chunks=(2, 4), **storage)
    for part in run(f"split {source} -n 2 -f npy --json").json["parts"]:
        save(part["path"], load(part["path"]).astype(dtype))
    run("join in-parts -o out.h5")
    assert_same(load("out.h5"), VALUES.astype(dtype))


@pytest.mark.parametrize("format", ["npy", "zarr"])
def test_processed_tiles_keep_the_attributes_that_still_hold(format):
    source = save("in.zarr", VALUES, attributes={"voxel": 0.5, "scale_factor": 2})
    for part in run(f"split {source} -n 2 -f {format} --json").json["parts"]:
        save(part["path"], load(part["path"]) > 3, overwrite=True)
    assert "scale_factor" in left_out("join in-parts -o out.zarr")
    assert dict(zarr_array("out.zarr").attrs) == {"voxel": 0.5}


def test_an_array_that_was_added_to_the_parts_is_not_dropped():
    parts = [
        part["path"] for part in run(f"split {save('in.h5', VALUES)} -n 2 --json").json["parts"]
    ]
    for path in parts:
        with h5py.File(path, "r+") as file:
            file["prediction"] = np.ones(3)
    assert "has gained prediction" in refused("join in-parts -o out.h5")
    run("join -o out.h5", *parts)
    assert_same(load("out.h5", "prediction"), np.ones(6))


def test_a_coordinate_of_missing_parts_draws_a_warning():
    run("split --by year", ROOT / "sample_data/climate.nc")
    os.remove("climate-parts/climate-2022.nc")
    assert "coordinate time" in run("join climate-parts --fill-missing nan -o out.nc").err
    assert (
        np.isnan(load("out.nc", "tas")).all(axis=(1, 2)).tolist() == [0] * 12 + [1] * 12 + [0] * 12
    )


@pytest.mark.parametrize(
    ("times", "step"),
    [
        ([[0, 1], [2, 3], [], [4]], None),
        ([[5, 4], [3], [2, 1]], None),
        ([[5], [4], [3]], None),
        ([[2, 1, 0], [5, 4, 3]], "from 0 in 0.nc to 5 in 1.nc"),
        ([[2, 3], [0, 1]], "from 3 in 0.nc to 0 in 1.nc"),
        ([[0, 1], [2], [], [2, 3]], "from 2 in 1.nc to 2 in 3.nc"),
    ],
)
def test_under_no_sort_a_time_that_steps_back_draws_a_warning(times, step):
    for number, days in enumerate(times):
        time = ("time", np.array(days, "i4"), {"units": "days since 2000-01-01"})
        dataset = xarray.Dataset({"tas": ("time", np.ones(len(days)))}, {"time": time})
        dataset.to_netcdf(f"{number}.nc", unlimited_dims=["time"])
    files = [f"{number}.nc" for number in range(len(times))]
    warnings = run("join --axis time --no-sort -o out.nc --json", *files).json["warnings"]
    assert [step in warning for warning in warnings] == [True] * bool(step)
    assert load("out.nc", "time").tolist() == [day for days in times for day in days]


def test_times_that_cannot_be_decoded_are_still_joined():
    for name in ("a.h5", "b.h5"):
        with h5py.File(name, "w") as file:
            unknown = {"compression": 305, "allow_unknown_filter": True}
            time = file.create_dataset("time", (2,), "i4", chunks=(2,), **unknown)
            time.id.write_direct_chunk((0,), name.encode())
            time.make_scale()
            time.attrs["units"] = "days since 2000-01-01"
    run("join a.h5 b.h5 -o out.h5")
    with h5py.File("out.h5") as file:
        assert [file["time"].id.read_direct_chunk((i,))[1] for i in (0, 2)] == [b"a.h5", b"b.h5"]
