"""Real processes die at seeded points. What has its final name is whole, and --resume finishes."""

import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.engine.spread import VALUES, make_sources
from tests.engine.victim import VICTIM
from tests.forks import fork
from tests.formats import checkpoints
from tests.support import assert_same, load, quick_only, refused, run, save

COLUMNS = np.array_split(VALUES, 5, axis=1)


def parts(suffix):
    return {f"out/in-{i:05}{suffix}": part for i, part in enumerate(COLUMNS)}


JOBS = {
    "npy": ("split in.npy -n 5 -a 1 -o out", parts(".npy")),
    "flat hdf5": ("split in.npy -n 5 -a 1 -o out -f hdf5", parts(".h5")),
    "chunked hdf5": ("split in.h5 -n 5 -a 1 -o out", parts(".h5")),
    "flat tiff": ("split in.npy -n 5 -a 1 -o out -f tiff", parts(".tif")),
    "tiled tiff": ("split in.h5 -n 5 -a 1 -o out -f tiff", parts(".tif")),
    "npz": ("split in.npy -n 5 -a 1 -o out -f npz", parts(".npz")),
    "sharded zarr": ("split in.zarr -n 5 -a 1 -o out --checksum", parts(".zarr")),
    "join": (
        "join in.npy in.h5 -o out/j.zarr --chunks 7,9",
        {"out/j.zarr": np.vstack([VALUES] * 2)},
    ),
    "blend": ("join tiles --from tiles --blend linear -o out/b.npy", {"out/b.npy": VALUES}),
    "pad": (
        "pad in.h5 --width 9 --mode maximum -o out/p.npy",
        {"out/p.npy": np.pad(VALUES, 9, "maximum")},
    ),
}


def victim(line, step, signal="SIGKILL"):
    return fork(f"{signal} {step} {line}", command=VICTIM)


def count_steps(line):
    result = victim(line, 0)
    assert result.status == 0, result.err
    shutil.rmtree("out")
    return int(result.out)


def check_visible(expected):
    names = os.listdir("out") if os.path.exists("out") else []
    visible = {f"out/{name}" for name in names if not name.startswith(".")}
    for path in visible - {"out/in.manifest.json"}:
        assert_same(load(path), expected[path])
    if "out/in.manifest.json" in visible:
        assert visible >= expected.keys()
    return visible


def kill_and_resume(job, kills):
    line, expected = JOBS[job]
    make_sources()
    if job == "blend":
        run("split in.npy -a 0,1 --size 24 --stride 16 -o tiles")
    steps = count_steps(line)
    choose = random.Random(job)
    for step in [choose.randint(1, steps - 2) for _ in range(kills)]:
        assert victim(line, step).status == -9
        check_visible(expected)
        if choose.random() < 0.3:  # The resumed job dies too.
            assert victim(f"{line} --resume", choose.randint(1, 10)).status in (-9, 0)
            check_visible(expected)
        run(f"{line} --resume")
        assert check_visible(expected) >= expected.keys()
        assert not [name for name in os.listdir("out") if name.startswith(".")]
        shutil.rmtree("out")


@pytest.mark.parametrize("job", JOBS)
def test_a_killed_job_resumes(job):
    kill_and_resume(job, 2)


@pytest.mark.heavy
@pytest.mark.parametrize("job", JOBS)
def test_many_killed_jobs_resume(job):
    kill_and_resume(job, 32)


@pytest.mark.parametrize("last_steps", quick_only([(13, 10), range(1, 40)], (13, 10)))
def test_a_kill_leaves_no_index_with_missing_or_mixed_shards(last_steps):
    """The quick kills fall among the renames of the shards, and just after that of the index."""
    line = "split model.safetensors -n 3 -o out --force"
    checkpoints.write("model.safetensors", old := checkpoints.model())
    run(line), shutil.copytree("out", "old")
    checkpoints.write("model.safetensors", new := checkpoints.model(seed=1))
    steps = count_steps(line)
    for back in last_steps:
        shutil.copytree("old", "out")
        assert victim(line, steps - back).status == -9
        if os.path.exists("out/model.safetensors.index.json"):
            found = checkpoints.read_shards("out")
            checkpoints.assert_same_tensors(found, new if found["scale"] == new["scale"] else old)
        run(f"{line} --resume"), run("verify out")
        checkpoints.assert_same_tensors(checkpoints.read_shards("out"), new)
        shutil.rmtree("out")


@pytest.mark.parametrize("line", ["split in.npy -n 5 -a 1 -o out", "split in.h5 -n 6 -o out -j 1"])
def test_journalled_work_is_kept(line):
    make_sources()
    assert victim(line, count_steps(line) * 2 // 3).status == -9
    report = run(f"{line} --resume --json").json
    assert report["resumed"]
    assert sum(report["routes"].values()) < VALUES.nbytes
    run("verify out")


@pytest.mark.parametrize("signal", ["SIGINT", "SIGTERM"])
def test_a_signal_stops_a_job_whose_worker_is_stuck(signal):
    line, expected = JOBS["npy"]
    make_sources()
    result = victim(line, 40, signal)
    assert (result.status, result.err.strip().count("\n")) == (130, 0)
    assert "--resume" in result.err
    assert not check_visible(expected)
    run(f"{line} --resume")
    run("verify out")


def test_an_interrupted_job_is_never_lost_or_mixed_with_another():
    line, _ = JOBS["npy"]
    make_sources()
    assert victim(line, 100).status == -9
    assert "--resume or --force" in refused(line)
    assert "options changed" in refused(f"{line} --resume -f zarr")
    assert "not finished" in refused("join out -o again.npy")
    assert "--max-memory" in refused(f"{line} --resume --max-memory 1MB")
    save("in.npy", -VALUES)
    assert "source changed" in refused(f"{line} --resume")
    run(f"{line} --resume --force")
    assert_same(load("out/in-00000.npy"), -COLUMNS[0])


def test_a_torn_journal_line_is_ignored():
    line, _ = JOBS["npy"]
    make_sources()
    assert victim(line, 100).status == -9
    (journal,) = Path("out").glob(".*/journal")
    journal.write_text(journal.read_text() + '\n{"tasks": [[0, 99')
    run(f"{line} --resume")
    run("verify out")


@pytest.mark.parametrize("job", ["npy", "chunked hdf5", "join", "pad"])
def test_resume_runs_a_new_job_and_leaves_a_finished_one_alone(job):
    line, expected = JOBS[job]
    make_sources()
    assert run(f"{line} --resume --json").json["status"] == "done"
    stamps = [os.stat(path).st_mtime_ns for path in expected]
    assert run(f"{line} --resume --json").json["status"] == "already complete"
    assert [os.stat(path).st_mtime_ns for path in expected] == stamps
    save("in.npy", -VALUES)
    save("in.h5", -VALUES, chunks=(8, 8), compression="gzip")
    cause = "its source has changed" if line.startswith("split") else "not what this job makes"
    assert cause in refused(f"{line} --resume")
