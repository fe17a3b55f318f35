"""verify FILE --source OTHER..."""

import itertools
import shutil

import h5py
import numpy as np
import pytest

from tests.support import (
    ROOT,
    SUFFIXES,
    assert_same,
    attempt,
    load,
    numbered,
    refused,
    run,
    save,
    slabs_of,
)

VALUES = numbered(6, 5, 4)
STRUCT = np.dtype([("a", "u1"), ("b", "<f8")], align=True)


@pytest.mark.parametrize(("ours", "theirs"), list(itertools.product(SUFFIXES.values(), repeat=2)))
def test_files_that_other_programs_wrote_are_compared_across_formats(ours, theirs):
    changed = np.asfortranarray(VALUES.astype(">i4"))
    assert (
        "OK" in run(f"verify {save(f'a{ours}', changed)} --source {save(f'b{theirs}', VALUES)}").err
    )
    changed[4, 0, 0] = changed[1, 3, 2] = changed[1, 4, 0] = 0
    with slabs_of(64):
        error = refused(f"verify {save(f'c{ours}', changed)} --source b{theirs}")
    assert f"differs at (1, 3, 2) from b{theirs}." in error


@pytest.mark.parametrize("suffix", [".h5", ".zarr", ".npz"])
@pytest.mark.parametrize(
    "values",
    [np.array(["a", "bcd"]), np.ones(3, STRUCT), np.array([np.nan, -0.0]), np.array(True)],
    ids=["text", "struct", "nan", "scalar"],
)
def test_a_conversion_matches_its_source(values, suffix):
    run(f"join {save('in.npy', values)} -o out{suffix}")
    assert_same(load(f"out{suffix}"), values)
    run(f"verify out{suffix} --source in.npy")
    run(f"verify in.npy --source out{suffix}")


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("join", [np.concatenate, np.stack])
def test_a_join_is_compared_with_its_inputs(join, axis):
    inputs = [VALUES + 1000 * n for n in range(3)]
    names = " ".join(save(f"{n}{s}", inputs[n]) for n, s in enumerate((".npy", ".h5", ".zarr")))
    run(f"verify {save('all.npy', join(inputs, axis))} --source {names}")
    inputs[1][2, 3, 1] = 0
    error = refused(f"verify {save('all.npy', join(inputs, axis))} --source {names}")
    assert "from 1.h5 at (2, 3, 1)." in error


def test_the_axis_and_the_order_can_be_given():
    frames = [numbered(2, 2) + 10 * n for n in range(2)]
    save("all.npy", np.stack(frames, 2))
    names = f"{save('f10.npy', frames[1])} {save('f9.npy', frames[0])}"
    assert "--sort" in refused(f"verify all.npy --source {names} --stack -a 2", status=2)
    run(f"verify all.npy --source {names} --stack -a 2 --sort")
    run("verify all.npy --source f9.npy --source f10.npy --stack -a 2")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (VALUES[:5], "has the shape (5, 5, 4), and its source has (6, 5, 4)"),
        (VALUES.astype("i8"), "has the dtype int64, and its source has int32"),
    ],
)
def test_shapes_and_dtypes_must_agree(other, message):
    assert message in refused(f"verify {save('a.npy', other)} --source {save('b.h5', VALUES)}")


def test_text_that_was_cut_differs():
    save("cut.npy", np.array(["abc"]))
    assert "dtype" in refused(f"verify cut.npy --source {save('whole.npy', np.array(['abcd']))}")
    refused(f"verify cut.npy --source {save('w.h5', np.array(['abcd'], h5py.string_dtype()))}")


def test_a_netcdf_file_against_its_parts_and_its_conversions():
    shutil.copy(ROOT / "sample_data/climate.nc", "in.nc")
    parts = [part["path"] for part in run("split in.nc -n 3 -a time --json").json["parts"]]
    run("verify in.nc --source", *parts)
    run("verify in.nc --source in-parts")
    assert "shape" in refused("verify in.nc --source", *parts[:2])
    run("verify in.nc --source", *parts[::-1])
    assert "differs" in refused("verify in.nc --no-sort --source", *parts[::-1])
    for suffix in (".zarr", ".npz"):
        run(f"join in.nc -o out{suffix}")
        for name in ("tas", "time", "lat", "lon"):
            assert_same(load(f"out{suffix}", name), load("in.nc", name))
        run(f"verify out{suffix} --source in.nc")


def test_arrays_and_their_packing_must_all_be_there():
    for name, keys in (("a.h5", "xy"), ("b.h5", "xyz"), ("c.h5", "xy")):
        with h5py.File(name, "w") as file:
            file.update(dict.fromkeys(keys, VALUES))
            if name == "c.h5":
                file["y"].attrs["scale_factor"] = 2
    assert "a.h5 lacks z" in refused("verify a.h5 --source b.h5")
    assert "only b.h5 has z" in refused("verify b.h5 --source a.h5")
    run("verify a.h5 --source b.h5 --exclude z")
    assert "y has another scale_factor" in refused("verify a.h5 --source c.h5")
    assert "y has another scale_factor" in refused("verify c.h5 --source a.h5")


def test_inputs_that_differ_in_what_is_kept_once():
    np.savez("a.npz", rows=VALUES, scale=1)
    np.savez("b.npz", rows=VALUES, scale=2)
    np.savez("all.npz", rows=np.vstack([VALUES] * 2), scale=1)
    assert "differ in scale" in refused("verify all.npz --source a.npz b.npz")


def test_a_file_is_not_its_own_proof():
    assert "its own sources" in refused(
        f"verify {save('a.npy', VALUES)} --source ./a.npy", status=2
    )


def test_the_json():
    line = f"verify {save('a.npy', VALUES)} --json --source"
    assert run(line, save("b.npy", VALUES)).json["ok"] is True
    report = attempt(line, save("c.npy", -VALUES)).json
    assert (report["ok"], report["status"], report["sources"]) == (False, "failed", ["c.npy"])
    assert report["problems"] == [{"path": "a.npy", "problem": report["error"]}]
