"""Outputs are on the disk before they get their names, and before anything is replaced."""

import errno
import os
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from arraysplit_cli.engine.commit import sync
from arraysplit_cli.engine.driver import Driver
from tests.injection import Fault, spawn_failing
from tests.support import assert_all_same, attempt, numbered, parts_of, run, save, snapshot

VALUES = numbered(120, 4)
EVERYTHING = "the file system"


@pytest.fixture(autouse=True)
def source(in_own_folder):
    save("in.npy", VALUES)


@contextmanager
def recorded():
    """Give the list of calls. A sync names an inode, which a file keeps through its rename."""
    calls, rename, unlink = [], os.rename, os.unlink

    def renaming(old, new):
        calls.append(("rename", os.path.normpath(old), os.path.normpath(new)))
        rename(old, new)

    def unlinking(path, **more):
        calls.append(("unlink", os.stat(path, **more).st_ino))
        unlink(path, **more)

    with (
        mock.patch("os.fsync", lambda fd: calls.append(("sync", os.fstat(fd).st_ino))),
        mock.patch.object(sync, "sync_file_system", lambda _: calls.append(("sync", EVERYTHING))),
        mock.patch.multiple(os, rename=renaming, unlink=unlinking),
    ):
        yield calls


def syncs(calls, path):
    """Return the places of the calls that sync a path."""
    return [place for place, call in enumerate(calls) if call == ("sync", os.stat(path).st_ino)]


def naming(calls, path):
    (place,) = (place for place, call in enumerate(calls) if call[::2] == ("rename", str(path)))
    return place


@pytest.mark.parametrize("options", ["", "-f hdf5 --compression gzip", "-f zarr", "--shuffle"])
def test_a_split_syncs_its_files_then_renames_them_then_syncs_their_folder(options):
    with recorded() as calls:
        run(f"split in.npy -n 3 -o new/out {options}")
    outputs = sorted(Path("new/out").iterdir())
    names = {path: naming(calls, path) for path in outputs}
    for path in snapshot("new/out"):
        assert syncs(calls, path)[0] < min(names.values())
    manifest = names.pop(Path("new/out/in.manifest.json"))
    before, after = syncs(calls, "new/out")
    assert max(names.values()) < before < manifest < after
    assert syncs(calls, "new") and syncs(calls, ".")


@pytest.mark.parametrize("line", ["join in.npy", "pad in.npy --width 1"])
def test_a_single_output_is_synced_likewise(line):
    with recorded() as calls:
        run(f"{line} -o out.h5")
    assert syncs(calls, "out.h5")[0] < naming(calls, "out.h5") < syncs(calls, ".")[0]


def test_nothing_is_replaced_or_deleted_before_its_successor_is_safe():
    run("split in.npy -n 3 -f zarr -o out")
    old = {os.stat(path).st_ino for path in snapshot("out") if os.path.isfile(path)}
    with recorded() as calls:
        run("split in.npy -n 2 -f zarr -o out --force")
    renames = [place for place, call in enumerate(calls) if call[0] == "rename"]
    assert all(syncs(calls, path)[0] < renames[0] for path in snapshot("out"))
    assert calls[renames[0]][1] == "out/in.manifest.json"
    assert renames[0] < syncs(calls, "out")[0] < renames[1]
    removed = [place for place, call in enumerate(calls) if call[0] == "unlink" and call[1] in old]
    assert len(removed) == len(old) and min(removed) > syncs(calls, "out")[-1]


@pytest.mark.parametrize("options", ["-n 120", "-n 1 -f zarr --chunks 1,4"])
def test_many_files_wait_for_the_disk_together(options):
    with recorded() as calls:
        run(f"split in.npy {options} -o out")
    first = min(naming(calls, path) for path in Path("out").iterdir())
    assert ("sync", EVERYTHING) in calls[:first]
    assert sum(call[0] == "sync" and call[1] != EVERYTHING for call in calls) == 3


def test_no_fsync_makes_no_such_call():
    with recorded() as calls, mock.patch.object(sync, "start_write_back") as start:
        run("split in.npy -n 2 -o out --no-fsync")
        run("verify out --no-fsync")
    assert "sync" not in {call[0] for call in calls} and not start.called


@pytest.mark.parametrize(
    ("making", "checking"),
    [
        ("split in.npy -n 2 --shuffle -o out", "verify out"),
        ("split in.npy -n 2 -o out", "split in.npy -n 2 -o out --resume"),
        ("join in.npy -o out/all.zarr", "verify out/all.zarr --source in.npy"),
    ],
)
def test_what_is_approved_is_synced(making, checking):
    run(f"{making} --no-fsync")
    with recorded() as calls:
        run(checking)
    assert all(syncs(calls, path) for path in (".", "out", *snapshot("out")))


@contextmanager
def writing_until(event):
    real = Driver.write

    def write(*arguments):
        results = real(*arguments)
        assert event.wait(60)
        return results

    with mock.patch.object(Driver, "write", write):
        yield


def test_the_write_back_starts_while_the_copy_runs():
    started = threading.Event()
    start = mock.Mock(side_effect=lambda path: started.set())
    with writing_until(started), mock.patch.object(sync, "start_write_back", start):
        run("split in.npy -n 2")
    assert start.call_args.args[0].endswith(".partial")


def test_a_failed_write_that_the_write_back_finds_stops_the_job():
    found = threading.Event()

    def fail_once(path):
        if not found.is_set():
            found.set()
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    with writing_until(found), mock.patch.object(sync, "sync_file_system", fail_once):
        result = attempt("split in.npy -n 120")
    assert (result.status, "Input/output error" in result.err) == (1, True)
    assert not Path("in-parts/in.manifest.json").exists()


def test_a_broken_link_in_a_store_is_nothing_to_sync():
    run("join in.npy -o out.zarr")
    os.symlink("nowhere", "out.zarr/old")
    assert run("verify out.zarr --source in.npy --json").json["ok"]


def test_a_file_system_that_offers_no_sync_is_no_obstacle():
    result = spawn_failing("split in.npy -n 1 --json", Fault("fsync", errno.EINVAL))
    assert_all_same(parts_of(result), [VALUES])
    assert spawn_failing("verify in-parts", Fault("fsync", errno.EROFS)).status == 0
    assert spawn_failing("verify in-parts", Fault("fsync", errno.EIO)).status == 1
