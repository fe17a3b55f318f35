"""What Slurm and Snakemake do around a job. These tests imitate them."""

import os
from pathlib import Path

import numpy as np
import pytest
import zarr

from tests.support import assert_all_same, assert_same, load, numbered, refused, run, save

VALUES = numbered(12, 4)


@pytest.mark.parametrize(
    ("given", "threads", "cap"),
    [
        ("", 64, 8192),
        ("CPUS_PER_TASK=4 CPUS_ON_NODE=4 MEM_PER_NODE=1024", 4, 512),
        ("CPUS_PER_TASK=2 CPUS_ON_NODE=4 MEM_PER_NODE=400", 2, 300),
        ("CPUS_PER_TASK=2 CPUS_ON_NODE=2 MEM_PER_CPU=300", 2, 450),
        ("CPUS_ON_NODE=1 MEM_PER_NODE=0", 1, 512),
        ("CPUS_PER_TASK=128 MEM_PER_NODE=", 64, 8192),
    ],
)
def test_a_job_keeps_to_what_slurm_gave_it(monkeypatch, given, threads, cap):
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    for setting in given.split():
        monkeypatch.setenv(*f"SLURM_{setting}".split("="))
    pages, real = 2**38 // os.sysconf("SC_PAGE_SIZE"), os.sysconf
    monkeypatch.setattr("os.sysconf", lambda key: pages if key == "SC_PHYS_PAGES" else real(key))
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr("arraysplit_cli.limits._control_groups", lambda controller: [])
    zarr.create_array("in.zarr", shape=(4096, 1024, 1024), chunks=(2, 1024, 1024), dtype="f4")
    report = run("split in.zarr -n 7 --dry-run --json").json
    assert (report["jobs"], report["memory"]["cap"]) == (threads, cap * 2**20)


def stamp(folder):
    """Snakemake does this to every output that is a folder."""
    Path(folder, ".snakemake_timestamp").touch()


def test_snakemakes_stamps_are_no_data():
    zarr.create_group("in.zarr").create_array("data", data=VALUES)
    stamp("in.zarr")
    line = "split in.zarr -n 2 --shuffle -o out"
    assert run(f"{line} --json").json["left_out"] == []
    for name in ("in-00000.zarr", "in-00001.zarr", "in.sidecar"):
        stamp(f"out/{name}")
    assert run("verify out --json").json["whole"]
    run("join out -o again.zarr")
    assert_same(load("again.zarr"), VALUES)
    run(f"{line} --seed 1 --force")
    rows = np.random.RandomState(1).permutation(12)
    assert_all_same([load(f"out/in-0000{n}.zarr") for n in (0, 1)], np.split(VALUES[rows], 2))


@pytest.mark.parametrize("declared", ["*.npy", "*.json", "*.[nj]*"])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_manuals_rule_runs_again_once_snakemake_has_deleted_its_outputs(declared, sign):
    line = f"split {save('in.npy', VALUES)} -n 2 --shuffle -o out --resume --force"
    run(line)
    for path in Path("out").glob(declared):
        path.unlink()
    if sign < 0:
        save("in.npy", -VALUES)
    run(line)
    run("join out -o again.npy")
    assert_same(load("again.npy"), sign * VALUES)


@pytest.mark.parametrize("options", ["--resume", "--task 0/1"])
@pytest.mark.parametrize("seconds", [10**9, 4 * 10**9])
def test_a_split_whose_source_was_touched_says_so(options, seconds):
    run(line := f"split {save('in.npy', VALUES)} -n 2 -o out")
    assert "source has changed" not in refused(f"{line} --overlap 1 {options}")
    os.utime("in.npy", (seconds, seconds))
    assert "its source has changed since" in refused(f"{line} {options}")
    run(f"{line} {options} --force")
    assert not run("verify out").err.count("Warning")
