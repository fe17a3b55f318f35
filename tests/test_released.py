"""What the first release left on users' disks still verifies, joins and counts as done.

Its unfinished jobs are started again.

tests/kept/release-0.1 holds it, and is never made again.
"""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support import ROOT, assert_all_same, assert_same, load, numbered, refused, run

VALUES = numbered(24, 20)
FINISHED = {
    "plain": "split in.npy -n 2",
    "checksums": "split in.h5 -n 2 -a 1 --overlap 1 --pad reflect --checksum",
    "zarr": "split in.zarr -n 2 --checksum",
    "constant": "split real.npy --size 4 --pad constant --value 1700000000",
    "attributes": "split run.h5 -n 2",
}


@pytest.fixture(autouse=True)
def kept(in_own_folder):
    shutil.copytree(ROOT / "tests/kept/release-0.1", ".", dirs_exist_ok=True)
    for source in ("in.npy", "in.h5", "in.zarr", "run.h5", "real.npy"):
        for path in (source, *Path(source).rglob("*")):
            os.utime(path, (0, 0))


def parts(folder):
    return [load(path) for path in sorted(Path(folder).iterdir()) if path.suffix != ".json"]


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_split(name):
    line, folder = FINISHED[name], f"finished/{name}"
    assert not run(f"verify {folder} --json").json["warnings"]
    assert not run(f"join {folder} -o joined.h5 --json").json["warnings"]
    assert_same(load("joined.h5"), load(line.split()[1]))
    assert run(f"{line} -o {folder} --resume --json").json["status"] == "already complete"


def test_attributes_with_the_keys_of_a_part_come_back():
    run("join finished/attributes -o joined.h5")
    with h5py.File("joined.h5") as ours, h5py.File("run.h5") as theirs:
        assert dict(ours["data"].attrs) == dict(theirs["data"].attrs)
        assert set(ours["data"].attrs) == {"path", "start", "stop"}


def test_a_constant_that_differs_in_its_last_digit_is_another_job():
    line = "split real.npy --size 4 --pad constant --resume --value"
    assert "not what this job makes" in refused(f"{line} 1700000001 -o finished/constant")
    run(f"{line} 1700000000 -o new")
    assert "not what this job makes" in refused(f"{line} 1700000001 -o new")


@pytest.mark.parametrize(
    ("line", "folder", "count"),
    [
        ("split in.zarr -n 2 --chunks 6,10", "killed/zarr", 2),
        ("split in.h5 -n 3", "killed/hdf5", 3),
        ("split in.npy --max-bytes 800", "killed/capped", 3),
    ],
)
def test_a_killed_split_starts_again(line, folder, count):
    result = run(f"{line} -o {folder} --resume --json")
    assert "another release" in result.err and not result.json["warnings"]
    assert sum(result.json["routes"].values()) == VALUES.nbytes
    assert_all_same(parts(folder), np.split(VALUES, count))
    run(f"verify {folder}")


def test_a_killed_pad_starts_again():
    report = run("pad in.npy --width 2 --mode mean -o killed/pad/p.npy --resume --json").json
    assert sum(report["routes"].values()) == report["bytes"]
    assert_same(load("killed/pad/p.npy"), np.pad(VALUES, 2, "mean"))


SHARES = [
    ("split in.npy -n 3 -a 1 --task 1/2", "shares/npy", np.array_split(VALUES, 3, 1)),
    ("split in.npy -n 2 -f zarr --chunks 6,20 --task 0/2", "shares/zarr", np.split(VALUES, 2)),
    ("split in.npy -n 2 -f npz --task 1/2", "shares/npz", np.split(VALUES, 2)),
]


@pytest.mark.parametrize(("line", "folder", "expected"), SHARES)
def test_a_job_array_starts_again(line, folder, expected):
    line = f"{line.partition('--task')[0]} -o {folder} --json"
    reports = [run(f"{line} --task {number}/2").json for number in (1, 0)]
    assert [report["status"] for report in reports] == ["share done", "done"]
    assert_all_same(parts(folder), expected)


@pytest.mark.parametrize(("line", "folder", "expected"), SHARES)
def test_a_job_array_can_be_finished_by_one_process(line, folder, expected):
    run(f"{line.partition('--task')[0]} -o {folder} --resume")
    assert_all_same(parts(folder), expected)


@pytest.mark.parametrize("options", ["-n 2 -a 1", "-n 2 --checksum", "-n 2 --slice ::-1", "-n 3"])
def test_a_finished_split_is_not_taken_for_another(options):
    assert "not what this job makes" in refused(
        f"split in.npy {options} -o finished/plain --resume"
    )
