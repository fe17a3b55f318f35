"""Work that an earlier run or another share staged is checked before it is published."""

import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from arraysplit_cli.engine.commit import journal
from arraysplit_cli.engine.commit.folder import work
from arraysplit_cli.engine.commit.folder.staging import Staging
from arraysplit_cli.engine.copy.transfer import Transfer
from arraysplit_cli.formats.zarr.store import ZarrStore
from tests.engine.spread import VALUES, make_sources
from tests.engine.victim import VICTIM
from tests.forks import fork
from tests.support import (
    assert_all_same,
    attempt,
    load,
    quick_pairs,
    run,
    slabs_of,
    snapshot,
)

JOBS = {
    "npy": ("split in.npy -n 4 -a 1", 1),
    "flat hdf5": ("split in.npy -n 4 -a 1 -f hdf5", 1),
    "chunked hdf5": ("split in.h5 -n 4", 0),
    "npz": ("split in.npy -n 4 -f npz", 0),
    "zarr": ("split in.npy -n 4 -a 1 -f zarr --chunks 5,6", 1),
    "sharded zarr": ("split in.zarr -n 4", 0),
}


DAMAGES = {"deleted": Path.unlink, "truncated": lambda p: os.truncate(p, p.stat().st_size // 2)}


@pytest.fixture(autouse=True)
def sources(in_own_folder):
    make_sources()
    with slabs_of(512), mock.patch.object(journal, "sync_file_system"):
        yield


@pytest.fixture(params=["sampled", "too large to sample"])
def sample(request):
    """In a large job, the damaged work is seldom among that which is compared with the source."""
    nothing = mock.patch.object(work.StagedWork, "_sample", lambda self, kept: kept - kept)
    with nothing if request.param != "sampled" else slabs_of(512):
        yield


def first_staged():
    """Return the first part, or its first chunk."""
    (part,) = Path("out").glob(".*/*/0.partial")
    return part / "c/0/0" if part.is_dir() else part


def assert_right(axis):
    parts = sorted(path for path in Path("out").iterdir() if path.suffix != ".json")
    assert_all_same(list(map(load, parts)), np.array_split(VALUES, 4, axis))
    run("verify out")


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """Copies a job that was killed after half of its steps into the working folder."""
    made = {}

    def copy(job):
        if job not in made:
            line = f"{JOBS[job][0]} -o out -j 1"
            steps = int(fork(f"SIGKILL 0 {line}", command=VICTIM).out)
            shutil.rmtree("out")
            assert fork(f"SIGKILL {steps // 2} {line}", command=VICTIM).status == -9
            made[job] = shutil.copytree(".", tmp_path_factory.mktemp("killed"), dirs_exist_ok=True)
        shutil.copytree(made[job], ".", dirs_exist_ok=True)

    return copy


@pytest.mark.parametrize(("job", "damage"), quick_pairs(JOBS, DAMAGES))
def test_work_that_was_lost_after_a_kill_is_done_again(killed, job, damage, sample):
    killed(job)
    DAMAGES[damage](first_staged())
    line, axis = JOBS[job]
    assert "lost or damaged" in run(f"{line} -o out --resume").err
    assert_right(axis)


@pytest.mark.parametrize("job", JOBS)
def test_sound_work_is_kept_without_a_word(killed, job):
    killed(job)
    result = run(f"{JOBS[job][0]} -o out --resume --json")
    assert not result.json["warnings"]
    assert sum(result.json["routes"].values()) < VALUES.nbytes
    assert_right(JOBS[job][1])


def test_values_that_changed_in_a_file_of_the_right_size_are_found(killed):
    killed("npy")
    data = first_staged().read_bytes()
    first_staged().write_bytes(data[:128] + bytes(len(data) - 128))
    run(f"{JOBS['npy'][0]} -o out --resume")
    assert_right(1)


def test_a_checkpoint_weighs_small_zarr_parts_without_opening_them(sample):
    line = "split in.npy --size 1 -f zarr -o out"
    with mock.patch.object(
        ZarrStore, "array", autospec=True, side_effect=ZarrStore.array
    ) as opened:
        run(f"{line} --task 0/2")
    assert opened.call_count == len(list(Path("out").glob(".*/*/*.partial")))
    first_staged().unlink()
    assert "lost or damaged" in run(f"{line} --task 1/2").err
    assert_all_same(list(map(load, sorted(Path("out").glob("*.zarr")))), VALUES[:, None])


def test_a_kill_during_the_repair_does_not_hide_the_loss(killed, sample):
    killed("flat hdf5")
    first_staged().unlink()
    line = f"{JOBS['flat hdf5'][0]} -o out --resume"
    with mock.patch.object(Transfer, "run", side_effect=KeyboardInterrupt):
        assert attempt(line).status == 130
    run(line)
    assert_right(1)


@pytest.mark.parametrize(("job", "damage"), quick_pairs(JOBS, [*reversed(DAMAGES)]))
def test_work_that_was_lost_between_shares_is_done_again(job, damage, sample):
    line, axis = JOBS[job]
    run(f"{line} -o out --task 0/3")
    DAMAGES[damage](first_staged())
    run(f"{line} -o out --task 2/3")
    assert "lost or damaged" in run(f"{line} -o out --task 1/3").err
    assert_right(axis)


@pytest.mark.parametrize(("job", "lost"), quick_pairs(JOBS, ["0.partial", "4.partial"]))
def test_an_old_part_never_stays_beneath_the_new_manifest(job, lost):
    line, axis = JOBS[job]
    make_sources(-1)
    run(f"{line} -o out")
    make_sources()
    with mock.patch.object(Staging, "publish", side_effect=KeyboardInterrupt):
        assert attempt(f"{line} -o out --force").status == 130
    (staged,) = Path("out").glob(f".*/*/{lost}")
    shutil.rmtree(staged) if staged.is_dir() else staged.unlink()
    run(f"{line} -o out --resume")
    assert_right(axis)


@pytest.mark.parametrize(("job", "options"), quick_pairs(JOBS, ["", "--checksum", "--task 0/1"]))
def test_resume_makes_deleted_parts_again(job, options):
    line, axis = JOBS[job]
    run(f"{line} -o out {options}")
    first, second, *_ = sorted(Path("out").iterdir())
    before, manifest = first.stat().st_ino, Path("out/in.manifest.json").read_bytes()
    shutil.rmtree(second) if second.is_dir() else second.unlink()
    report = run(f"{line} -o out {options} --resume --json").json
    assert_right(axis)
    assert Path("out/in.manifest.json").read_bytes() == manifest
    if "--task" not in options:
        assert sum(report["routes"].values()) == VALUES.nbytes // 4
        assert first.stat().st_ino == before


@pytest.mark.parametrize(
    ("line", "source", "output"),
    [
        ("join in.npy -o j.h5", "in.npy", "j.h5"),
        ("pad in.h5 --width 1 -o p.zarr", "in.h5", "p.zarr"),
        ("split in.zarr -n 2 -o out", "in.zarr", "out/in-00000.zarr"),
    ],
)
def test_a_finished_output_ends_newer_than_a_touched_source(line, source, output):
    run(line)
    for path in snapshot():
        if not path.startswith("in."):
            os.utime(path, (1000, 1000))
    os.utime(source, (2000, 2000))
    run(f"{line} --resume --force")
    assert os.stat(output).st_mtime > 2000


def test_a_requeued_share_does_not_fail_its_twin():
    line, real = "split in.npy -n 4 -f npz --compression gzip -o out -j 1", Transfer.run
    twins = []

    def run_twin_first(*arguments):
        if not twins:
            twins.append(fork(f"SIGKILL 12 {line} --task 0/2", command=VICTIM))
        return real(*arguments)

    with mock.patch.object(Transfer, "run", run_twin_first):
        run(f"{line} --task 0/2")
    assert twins[0].status == -9
    run(f"{line} --task 1/2")
    assert_right(0)
