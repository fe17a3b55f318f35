"""split --task K/N: in any order or at once, killed, run again, and at odds with each other."""

import errno
import itertools
import json
import os
import shlex
import shutil
import subprocess
from unittest import mock

import pytest

from arraysplit_cli.engine.commit import journal
from arraysplit_cli.engine.commit.folder.destination import FolderDestination
from arraysplit_cli.engine.commit.folder.share_records import ShareRecords
from tests.engine.spread import SPLITS, VALUES, assert_as_local, make_sources, until
from tests.engine.victim import VICTIM, InstantSync
from tests.forks import fork
from tests.support import attempt, refused, run, save, slabs_of, snapshot

LINE = SPLITS["npy"]


@pytest.fixture(autouse=True)
def sources(in_own_folder):
    make_sources()
    # A real sync would wait for whatever else this machine writes.
    with slabs_of(512), mock.patch.object(journal, "sync_file_system"):
        yield


def task(line, number, count, *more):
    return run(f"{line} -o out --task {number}/{count} --json", *more).json


def no_locks():
    return mock.patch("fcntl.flock", side_effect=OSError(errno.ENOLCK, "No locks available"))


def once_before(owner, name, action):
    real = getattr(owner, name)

    def patched(*arguments, **keywords):
        setattr(owner, name, real)
        action()
        return real(*arguments, **keywords)

    return mock.patch.object(owner, name, patched)


@pytest.mark.parametrize("job", SPLITS)
def test_shares_in_any_order_equal_a_local_run(job):
    with no_locks(), slabs_of(2**16 if job == "netcdf" else 512):
        reports = [task(SPLITS[job], number, 3) for number in (2, 0, 1)]
        assert_as_local(SPLITS[job])
    assert [report["status"] for report in reports] == ["share done", "share done", "done"]
    assert [report["share"]["missing"] for report in reports] == [[0, 1], [1], []]
    written = [sum(report["routes"].values()) for report in reports]
    assert sum(written) == reports[0]["bytes"]
    assert min(written) > 0


@pytest.mark.parametrize("job", ["npy", "npz"])
def test_more_shares_than_there_is_work(job):
    with slabs_of(2**20):
        for number in range(8):
            task(SPLITS[job], number, 8)
    assert_as_local(SPLITS[job])


def test_later_shares_adopt_the_grids_of_the_first():
    task(LINE, 0, 2)
    with slabs_of(2048):
        task(LINE, 1, 2, "-j1")
    assert_as_local(LINE)


@pytest.mark.parametrize("job", ["npy", "sharded zarr", "chunked hdf5"])
def test_processes_at_once_publish_once(job):
    line = f"SIGKILL 0 {SPLITS[job]} -o out --force --resume --json --task"
    processes = [
        subprocess.Popen([*VICTIM, *shlex.split(line), f"{k}/3"], stdout=subprocess.PIPE, text=True)
        for k in range(3)
    ]
    outputs = [process.communicate(timeout=120)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0]
    reports = [json.JSONDecoder().raw_decode(output)[0] for output in outputs]
    assert sum(report["share"]["published"] for report in reports) == 1
    assert_as_local(SPLITS[job])


def test_of_two_shares_that_both_finish_last_one_publishes():
    rival = []
    with once_before(ShareRecords, "take", lambda: rival.append(task(LINE, 0, 2))):
        task(LINE, 0, 2)
        last = task(LINE, 1, 2)
    assert (rival[0]["share"]["published"], last["share"]["published"]) == (True, False)
    assert_as_local(LINE)


def test_of_two_shares_that_both_begin_first_one_sets_the_terms():
    def rival():
        with slabs_of(2048):
            task(LINE, 1, 2)

    with once_before(FolderDestination, "new_run", rival):
        assert task(LINE, 0, 2)["status"] == "done"
    assert_as_local(LINE)


def test_a_publisher_that_was_taken_for_dead_does_no_harm():
    task(LINE, 0, 2)
    with no_locks(), once_before(FolderDestination, "publish", lambda: task(LINE, 0, 2)):
        assert task(LINE, 1, 2)["status"] == "already complete"
    assert_as_local(LINE)


@pytest.mark.parametrize("option", ["", "--resume", "--force"])
def test_each_share_can_be_run_again(option):
    line = f"{LINE} {option}"
    assert task(line, 1, 2)["share"]["written"]
    assert not task(line, 1, 2)["share"]["written"]
    assert "It published 5 parts in out" in run(f"{line} -o out --task 0/2").err
    before = snapshot()
    assert [task(line, number, 2)["status"] for number in (0, 1)] == ["already complete"] * 2
    assert snapshot() == before


@pytest.mark.parametrize(("job", "step"), [("npy", 60), ("sharded zarr", 9), ("npz", 25)])
def test_a_killed_share_is_run_again(job, step):
    line = SPLITS[job]
    assert fork(f"SIGKILL {step} {line} -o out --task 0/2", command=VICTIM).status == -9
    task(line, 1, 2)
    assert "share 0 of 2 is missing" in refused("verify out")
    assert task(line, 0, 2)["status"] == "done"
    assert_as_local(line)


@pytest.mark.parametrize("job", ["npy", "chunked hdf5"])
def test_a_share_that_failed_keeps_its_journalled_work(job):
    real = journal.Checkpoints.finished

    def finished(checkpoints, unit):
        real(checkpoints, unit)
        until(lambda: checkpoints.journal.has_progress)
        raise OSError(errno.EIO, "injected")

    with (
        mock.patch.multiple(journal, CHECKPOINT_SECONDS=0, BackgroundSync=InstantSync),
        mock.patch.object(journal.Checkpoints, "finished", finished),
    ):
        assert "Run this share again" in attempt(f"{SPLITS[job]} -o out --task 0/1 -j 1").err
    report = task(SPLITS[job], 0, 1)
    assert report["resumed"]
    assert sum(report["routes"].values()) < report["share"]["bytes"]
    assert_as_local(SPLITS[job])


@pytest.mark.parametrize("format", ["npy", "zarr"])
def test_the_last_share_dies_at_each_step_of_replacing_a_split(format):
    line = f"split in.npy -n 2 -f {format} --force"
    run(f"split in.npy -n 3 -f {format} -o out")
    task(line, 0, 2)
    os.rename("out", "begun")

    def dying(function):
        def call(*arguments, **keywords):
            if next(steps) == fatal:
                raise KeyboardInterrupt
            return function(*arguments, **keywords)

        return call

    for fatal in itertools.count(1):  # noqa: B007
        shutil.copytree("begun", "out")
        steps = itertools.count(1)
        with mock.patch.multiple(os, rename=dying(os.rename), replace=dying(os.replace)):
            if attempt(f"{line} -o out --task 1/2").status == 0:
                break
        verdict = attempt("verify out")
        assert verdict.status == 0 or "not finished" in verdict.err
        task(line, 1, 2)
        assert len(os.listdir("out")) == 3
        run("verify out")
        shutil.rmtree("out")
    assert fatal > 7


@pytest.mark.parametrize("option", ["", "--force --resume"])
def test_a_share_of_another_job_is_refused(option):
    task(LINE, 0, 3)
    line = f"{LINE} -o out {option} --task"
    assert "K/3, not K/4" in refused(f"{line} 1/4")
    assert "other options" in refused(f"{line} 1/3 --checksum")
    save("in.npy", -VALUES)
    assert "another source" in refused(f"{line} 1/3")


def test_verify_and_join_name_the_missing_shares():
    task(LINE, 1, 6)
    for parts in ("out", "out/in.manifest.json"):
        assert "shares 0, 2-5 of 6 are missing" in refused(f"verify {parts}")
        assert "shares 0, 2-5 of 6 are missing" in refused(f"join {parts} -o j.npy")


def test_an_earlier_split_stays_until_the_last_share_replaces_it():
    run("split in.npy -n 7 -o out")
    before = snapshot("out")
    assert "--force" in refused(f"{LINE} -o out --task 0/2")
    task(LINE, 0, 2, "--force")
    assert snapshot("out").items() >= before.items()
    for parts in ("out", "out/in.manifest.json", " ".join(before)):
        assert "share 1 of 2 is missing" in refused(f"join {parts} -o j.npy")
    task(LINE, 1, 2, "--force")
    assert_as_local(LINE)


def test_shares_and_whole_runs_do_not_mix():
    task(LINE, 0, 2)
    assert "share 1 of 2 is missing" in refused(f"{LINE} -o out --resume")
    run(f"{LINE} -o out --force")
    assert_as_local(LINE)
    shutil.rmtree("out")
    assert fork(f"SIGKILL 100 {LINE} -o out", command=VICTIM).status == -9
    assert "without --task was interrupted" in refused(f"{LINE} -o out --task 0/2")
    for number in (0, 1):
        task(LINE, number, 2, "--force")
    assert_as_local(LINE)


def test_a_share_whose_sync_fails_is_not_done():
    journal.sync_file_system.side_effect = OSError(errno.EIO, "Input/output error")
    assert attempt(f"{LINE} -o out --task 0/1").status == 1
    assert "share 0 of 1 is missing" in refused("verify out")
