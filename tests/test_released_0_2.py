"""What release 0.2 left on users' disks still verifies, and joins to the values that NumPy gives.

tests/kept/release-0.2 holds it, and is never made again. Some of these splits are no longer made
by default, such as one of sources in a shell's order, or one whose cast rounded integers.
"""

import json
import os
import shutil
from pathlib import Path

import anndata
import netCDF4
import numpy as np
import pytest
import scipy.sparse

from tests.support import ROOT, assert_same, attempt, load, numbered, run

VALUES, LABELS = numbered(12, 3), np.uint8([0, 0, 1, 0, 1, 2, 2, 0, 1, 0, 1, 2])
SHARDS, SPARSE = np.split(VALUES, 3), VALUES * (VALUES % 4 == 0)
SHORTS, IMAGE = VALUES.astype("i2"), np.arange(32, dtype="u1").reshape(4, 8)
SPLITS = {
    "shuffled": ("in.npy -n 3 --shuffle --seed 5", ".npy", {"": VALUES}),
    "stratified": ("set.npz -n 2 --shuffle --stratify y", ".npz", {"x": VALUES / 7, "y": LABELS}),
    "labelled": ("in.npy --by y.npy", ".npy", {"": VALUES}),
    "taken": ("in.npy -n 2 --take take.npy --shuffle", ".npy", {"": VALUES[[9, 2, 2, 7, 0, 11]]}),
    "selected": (
        "early.nc -n 2 --select lat=0..30 --slice time=1:5 --unpack",
        ".nc",
        {"tas": VALUES[1:5, 1:] / 2, "time": np.arange(1.0, 5), "lat": np.array([0.0, 30])},
    ),
    "cast": ("set.npz -n 2 --cast x=float16", ".npz", {"x": (VALUES / 7).astype("f2")}),
    "rounded": ("ids.npy -n 2 --cast float16", ".npy", {"": np.arange(2048, 2060).astype("f2")}),
    "masked": ("gaps.nc -n 2 --cast float32", ".nc", {"v": np.float32([1, -9999, -9999, 4])}),
    "windows": ("in.npy --size 4 --overlap 0:1 --drop-last", ".npy", {"": VALUES}),
    "dropped": ("in.npy --size 5 --drop-last", ".npy", {"": VALUES[:10]}),
    "raw": ("base.fbin --dtype f4 --shape=-1,3 --offset 8 -n 2", ".npy", {"": VALUES.astype("f4")}),
    "packed": ("early.nc -n 2 -d tas -f npy", ".nc", {"tas": SHORTS[:6]}),
    "chosen": ("subject.h5 -d x -n 2", ".h5", {"x": VALUES}),
    "ragged": (
        "ragged.npz --offsets offsets:tokens -n 2 --shuffle",
        ".npz",
        {"offsets": np.array([0, 2, 2, 5, 9]), "tokens": np.arange(9, dtype="u2")},
    ),
    "sparse": ("csr.npz -n 2 -a columns", ".npz", {"data": SPARSE[SPARSE > 0]}),
    "cells": ("cells.h5ad -n 2 --shuffle", ".h5ad", {"X/data": np.float32(SPARSE[SPARSE > 0])}),
    "members": (
        "demos.h5 --members 'data/demo_*' -n 2",
        ".h5",
        {f"data/demo_{n}/actions": VALUES[: n + 1] for n in range(3)},
    ),
    "pyramid": ("image.zarr -a x -n 2", ".zarr", {"0": IMAGE, "1": IMAGE[::2, ::2]}),
    "together/in.manifest.json": ("in.npy y.npy --together -n 2 --shuffle", ".npy", {"": VALUES}),
    "together/y.manifest.json": ("in.npy y.npy --together -n 2 --shuffle", ".npy", {"": LABELS}),
    "sorted": ("shard-1.npy shard-10.npy shard-2.npy --concat --sort -n 2", ".npy", {"": VALUES}),
    "unsorted": (
        "shard-1.npy shard-10.npy shard-2.npy --concat -n 2",
        ".npy",
        {"": np.concatenate([SHARDS[0], SHARDS[2], SHARDS[1]])},
    ),
    "backwards": ("late.nc early.nc --concat -n 3", ".nc", {"tas": np.roll(SHORTS, 6, 0)}),
    "repeated": (
        "early.nc again.nc --concat -n 3",
        ".nc",
        {"tas": SHORTS, "time": np.r_[0.0:6, 4:10]},
    ),
    "placed": ("late.nc early.nc --concat --by-coords -n 3", ".nc", {"tas": SHORTS}),
    "resharded": ("shuffled -n 2", ".npy", {"": VALUES}),
}
"""Each folder was made by `split LINE --checksum`. Its join has this suffix and these arrays."""


@pytest.fixture(autouse=True)
def kept(in_own_folder):
    shutil.copytree(ROOT / "tests/kept/release-0.2", ".", dirs_exist_ok=True)
    for path in Path().rglob("*"):
        os.utime(path, (0, 0))


def stored(path, name):
    if not path.endswith(".nc"):
        return load(path, name)
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        return file[name][...]


@pytest.mark.parametrize("name", SPLITS)
def test_a_split_verifies_and_joins(name):
    _, suffix, arrays = SPLITS[name]
    assert run(f"verify {name} --json").json["compared_with"] == "source"
    assert run(f"verify {name} --checksums --json").json["compared_with"] == "checksums"
    run(f"join {name} -o joined{suffix}")
    for array, expected in arrays.items():
        assert_same(stored(f"joined{suffix}", array), expected)


def test_tied_arrays_open_in_their_own_readers():
    run("join sparse -o joined.npz")
    assert_same(scipy.sparse.load_npz("joined.npz").toarray(), SPARSE)
    run("join cells -o joined.h5ad")
    cells = anndata.read_h5ad("joined.h5ad")
    assert_same(cells.X.toarray(), SPARSE.astype("f4"))
    assert list(cells.obs["type"]) == ["BTN"[label] for label in LABELS]


@pytest.mark.parametrize("name", ["shuffled", "taken", "cast", "cells", "placed"])
def test_resume_finds_a_finished_split_complete(name):
    line = f"split {SPLITS[name][0]} --checksum -o {name} --resume --json"
    assert run(line).json["status"] == "already complete"


def test_a_list_of_rows_beside_the_parts_is_no_part_and_is_replaced_with_them():
    run("join -o lie.npy", *sorted(Path("shuffled").glob("*.npy")))
    assert_same(load("lie.npy"), VALUES[np.random.RandomState(5).permutation(12)])
    run("split in.npy -n 1 --shuffle -o shuffled --force")
    assert sorted(os.listdir("shuffled")) == ["in-00000.npy", "in.manifest.json", "in.sidecar"]


@pytest.mark.parametrize("name", ["shuffled", "unsorted", "rounded", "resharded"])
def test_verify_still_finds_a_changed_value(name):
    part = min(Path(name).glob("*-00000.npy"))
    np.save(part, np.load(part) * 2)
    assert "differs from the source" in attempt(f"verify {name}").err


def test_a_split_of_a_url_verifies_without_a_warning(web):
    """Its stamp differs from today's, as that of the copied source does here."""
    shutil.copytree(ROOT / "tests/kept/release-0.2/windows", "parts")
    shutil.copy(ROOT / "tests/kept/release-0.2/in.npy", ".")
    manifest = Path("parts/in.manifest.json")
    manifest.write_text(
        json.dumps(json.loads(manifest.read_text()) | {"source": f"{web.url}/in.npy"})
    )
    result = run("verify parts")
    assert f"identical to {web.url}/in.npy" in result.err and "modified" not in result.err
