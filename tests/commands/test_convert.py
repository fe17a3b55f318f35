"""`convert`, and the other commands on every kind of source."""

import shutil

import anndata
import numpy as np
import pytest
import xarray

from tests.support import ROOT, assert_same, load, numbered, refused, run, save

VALUES = numbered(12, 5)
ORDER = np.random.RandomState(3).permutation(12)


@pytest.fixture
def samples():
    shutil.copytree(ROOT / "sample_data", ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", VALUES),
        ("--slice 2::3 --cast f4", VALUES[2::3].astype("f4")),
        ("--axis 1 --slice ::-1", VALUES[:, ::-1]),
        ("--shuffle --seed 3", VALUES[ORDER]),
        ("--slice :6 --shuffle", VALUES[np.random.RandomState(0).permutation(6)]),
    ],
)
@pytest.mark.parametrize("source", ["in.h5", "parts", "parts/in.manifest.json"])
def test_convert_gives_what_numpy_gives_and_verify_agrees(source, options, expected):
    run(f"split {save('in.h5', VALUES)} -n 3 --overlap 1 -o parts")
    assert run(f"convert {source} {options} -o out.zarr --json").json["command"] == "convert"
    assert_same(load("out.zarr"), expected)
    run(f"verify out.zarr --source {source} {options}")


def test_convert_keeps_the_shuffle_of_a_split_and_verify_knows_either_order():
    run(f"split {save('in.npy', VALUES)} -n 3 --shuffle --seed 3 -o parts")
    run("convert parts -o lying.npy")
    assert_same(load("lying.npy"), VALUES[ORDER])
    assert "as in the parts" in run("verify lying.npy --source parts").err
    assert "differs" in refused(f"verify {save('other.npy', VALUES[::-1])} --source parts")


def test_a_shuffle_keeps_the_arrays_of_anndata_together(samples):
    run("convert cells.h5ad --shuffle --seed 1 -o out.h5ad")
    whole, found = anndata.read_h5ad("cells.h5ad"), anndata.read_h5ad("out.h5ad")
    expected = whole[np.random.RandomState(1).permutation(whole.n_obs)]
    assert (found.X != expected.X).nnz == 0 and found.obs.equals(expected.obs)


@pytest.mark.parametrize("options", ["--seed 1", "--shuffle -a 0,1"])
def test_a_shuffle_that_means_nothing_is_refused(options):
    assert "--shuffle" in refused(
        f"convert {save('in.npy', VALUES)} {options} -o out.npy", status=2
    )


@pytest.mark.parametrize("command", ["convert", "pad --width 1"])
def test_a_part_that_differs_from_its_checksum_is_refused(command):
    run(f"split {save('in.npy', VALUES)} -n 3 --checksum -o parts")
    np.save("parts/in-00001.npy", -VALUES[4:8])
    assert "in-00001.npy" in refused(f"{command} parts -o out.npy")
    run(f"{command} parts -o out.npy --no-check")
    assert load("out.npy").min() == -VALUES[7, -1]


@pytest.mark.parametrize("mode", ["constant", "reflect", "mean", "linear_ramp"])
def test_pad_takes_a_split_and_the_options_that_choose_the_array(mode):
    run(f"split {save('in.npy', VALUES)} -n 3 --shuffle --seed 3 -o parts")
    run(f"pad parts --slice 1::2 --cast f8 --width 2:1 --mode {mode} -o out.npy")
    np.testing.assert_allclose(
        load("out.npy"), np.pad(VALUES[ORDER][1::2].astype("f8"), (2, 1), mode)
    )


def test_pad_continues_a_coordinate_that_was_selected(samples):
    run("pad climate.nc --select lat=0..60 --axis lat --width 1 --mode edge -o out.nc")
    whole, found = xarray.load_dataset("climate.nc"), xarray.load_dataset("out.nc")
    chosen = whole.isel(lat=(whole.lat >= 0) & (whole.lat <= 60))
    assert_same(found.tas, chosen.tas.pad(lat=1, mode="edge"))
    assert_same(found.lat, np.pad(chosen.lat, 1, "reflect", reflect_type="odd"))


def test_info_shows_the_parts_of_a_split_as_one(samples):
    run("split climate.nc --by year -o parts")
    (whole,), (found,) = (
        run(f"info {path} --json").json["files"] for path in ("climate.nc", "parts")
    )
    assert found["arrays"] == whole["arrays"] and found["part_count"] > 1
    assert "hdf5 parts" in run("info parts").out


def test_info_shows_each_split_of_a_folder_and_the_whole_of_a_sparse_matrix(samples):
    run("split cells.h5ad X.npy -n 3 -o parts")
    array, cells = run("info parts --json").json["files"]
    shapes = {each["name"]: each["shape"] for each in cells["arrays"]}
    assert shapes["X/indptr"] == [anndata.read_h5ad("cells.h5ad").n_obs + 1]
    assert array["arrays"][0]["shape"] == list(np.load("X.npy").shape)


def test_convert_and_pad_read_a_split_in_a_bucket(bucket):
    run(f"split {save('in.npy', VALUES)} -n 3 -o {bucket / 'parts'}")
    run(f"convert {bucket / 'parts'} -o out.h5")
    run(f"pad {bucket / 'parts'} --width 1 -o padded.npy")
    assert_same(load("out.h5"), VALUES)
    assert_same(load("padded.npy"), np.pad(VALUES, 1))
    assert run(f"info {bucket / 'parts'} --json").json["files"][0]["part_count"] == 3
