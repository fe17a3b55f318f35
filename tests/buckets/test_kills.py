"""Real processes die at seeded points. What a reader can open is whole, and --resume finishes."""

import os
import random
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from arraysplit_cli.engine.commit.bucket import lease
from tests.buckets.fixtures import on, on_real_servers
from tests.forks import fork
from tests.support import assert_same, load, numbered, run, save

VICTIM = [sys.executable, str(Path(__file__).with_name("victim.py"))]
VALUES = numbered(60, 48)
LARGE = np.random.default_rng(0).integers(0, 256, (36, 2**20), "u1")


def parts(suffix, values=VALUES, count=5):
    return {f"in-{i:05}{suffix}": part for i, part in enumerate(np.array_split(values, count))}


JOBS = {
    "npy": ("split B/in.npy -n 5 -o B/out", parts(".npy")),
    "streamed npy": ("split large/in.npy -n 2 -o B/out", parts(".npy", LARGE, 2)),
    "chunked hdf5": ("split B/in.h5 -n 5 -o B/out", parts(".h5")),
    "npz": ("split in.npy -n 5 -o B/out -f npz", parts(".npz")),
    "copied zarr": ("split B/in.zarr -n 5 -o B/out --checksum", parts(".zarr")),
    "zarr 2 groups": ("split B/in.h5 -n 5 -o B/out -f zarr --zarr-format 2", parts(".zarr")),
    "sharded zarr": (
        "split in.npy -n 5 -o B/out -f zarr --chunks 3,8 --shards 6,24",
        parts(".zarr"),
    ),
    "join": (
        "join B/in.npy B/in.h5 -o B/out/j.zarr --chunks 16,24",
        {"j.zarr": np.vstack([VALUES] * 2)},
    ),
    "replacing": ("split B/in.zarr -n 5 -o B/out --force", parts(".zarr")),
    "shares": ("split B/in.zarr -n 5 -o B/out --task 1/2", parts(".zarr")),
}
OLD = parts(".zarr", -VALUES, 6)


def is_open_to_readers(path):
    markers = ("zarr.json", ".zgroup", ".zarray", ".zmetadata")
    return path.is_file() or any((path / marker).exists() for marker in markers)


def check_visible(bucket, expected, old):
    """Return the names that can be opened. Each holds its old values or its new ones, in full."""
    folder, kinds = Path(bucket.download("out")), {}
    for path in folder.glob("[!.]*.*"):
        if path.suffix != ".json" and is_open_to_readers(path):
            found = load(path)
            is_old = path.name in old and np.array_equal(found, old[path.name])
            assert_same(found, (old if is_old else expected)[path.name])
            kinds[path.name] = is_old
    if (folder / "in.manifest.json").exists():
        assert len(set(kinds.values())) == 1
        assert kinds.keys() == (old if any(kinds.values()) else expected).keys()
    return kinds.keys()


def kill_and_resume(bucket, job, kills, monkeypatch):
    line, expected = JOBS[job]
    line, old = line.replace("B/", f"{bucket.url}/"), OLD if job == "replacing" else {}
    bucket.upload(save("in.npy", VALUES))
    bucket.upload(save("in.h5", VALUES, chunks=(6, 24), compression="gzip"))
    bucket.upload(save("in.zarr", VALUES, chunks=(6, 24)))
    if job == "streamed npy":
        os.mkdir("large")
        save("large/in.npy", LARGE)
        monkeypatch.setenv("VICTIM_LARGE", "1")
    os.mkdir("old")
    save("old/in.zarr", -VALUES, chunks=(5, 24))

    def prepare():
        bucket.delete("out/")
        if old:
            run(f"split old/in.zarr -n 6 -o {bucket / 'out'}")
        if job == "shares":
            run(line.replace("1/2", "0/2"))

    prepare()
    steps, chance, killed = int(fork(f"0 {line}", command=VICTIM).out), random.Random(job), 0
    while killed < kills:  # The number of steps varies a little, so a late one may never come.
        prepare()
        step = 1 + int(steps * (killed + chance.random()) / kills)
        result = fork(f"{step} {line}", command=VICTIM)
        assert result.status in (0, -9), result.err
        killed += result.status == -9
        steps -= result.status == 0
        check_visible(bucket, expected, old)
        with mock.patch.object(lease, "PATIENCE_SECONDS", 0.4):
            run(f"{line} --resume")
        assert check_visible(bucket, expected, {}) == expected.keys()
        assert not [key for key in bucket.versions() if ".arraysplit" in key]
        assert os.listdir("system-temp") == []


@on("like-s3")
def test_a_kill_while_a_split_is_replaced(bucket, monkeypatch):
    kill_and_resume(bucket, "replacing", 1, monkeypatch)


@pytest.mark.heavy
def test_a_few_kills(bucket, monkeypatch):
    kill_and_resume(bucket, "copied zarr", 2, monkeypatch)


@on_real_servers
@pytest.mark.parametrize("job", JOBS)
def test_a_hundred_kills(bucket, job, monkeypatch):
    kill_and_resume(bucket, job, int(os.environ.get("ARRAYSPLIT_KILLS", 10)), monkeypatch)
