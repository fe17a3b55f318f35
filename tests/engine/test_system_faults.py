"""The system says no: one message, exit 1, and nothing left behind."""

import errno
import os
import resource
import shutil
from contextlib import nullcontext
from unittest import mock

import h5py
import numpy as np
import pytest

from arraysplit_cli.engine.commit import journal
from arraysplit_cli.engine.commit.sync import BackgroundSync
from tests.forks import fork
from tests.strategies import noise
from tests.support import assert_all_same, numbered, parts_of, refused, run, save


@pytest.mark.parametrize(
    "line",
    [
        "split in.npy -n 2 -a 1",
        "split in.npy -n 2 -f hdf5",
        "split in.npy -n 2 -f npz",
        "split in.npy -n 2 -f zarr",
        "split in.npy -n 2 -f hdf5 --chunks 50,50 --compression gzip",
        "join in.npy -o out.h5 --chunks 50,50 --compression lzf",
        "split text.h5 -n 2",
    ],
)
def test_a_file_size_limit_stands_in_for_a_full_disk(line):
    save("in.npy", noise((500, 500), "f4"))
    save("text.h5", np.array(["x" * 500] * 9000, h5py.string_dtype()))
    result = fork(line, limits={resource.RLIMIT_FSIZE: 200_000})
    assert (result.status, result.err.count("\n")) == (1, 1), result.err
    assert "File too large" in result.err and "Errno" not in result.err
    assert sorted(os.listdir()) == ["in.npy", "text.h5"]


def test_free_space_is_checked_first():
    save("in.npy", numbered(100, 100))
    with mock.patch("shutil.disk_usage", return_value=shutil.disk_usage(".")._replace(free=1024)):
        assert "needs 39.1 KiB, and the disk has 1.0 KiB" in refused("split in.npy -n 2")


def test_a_read_only_folder():
    save("in.npy", numbered(4))
    with mock.patch("os.mkdir", side_effect=PermissionError(errno.EACCES, "Permission denied")):
        assert "out: Permission denied" in refused("split in.npy -n 2 -o out")


def test_an_output_folder_that_is_a_file():
    assert "Not a directory" in refused(f"split {save('in.npy', numbered(4))} -n 2 -o {__file__}")


def test_a_failed_write_names_the_part():
    save("in.npy", numbered(4, 4))
    with mock.patch("os.pwrite", side_effect=OSError(errno.EDQUOT, "Disk quota exceeded")):
        assert "in-parts/in-00000.npy: Disk quota" in refused("split in.npy -n 2 -j 1")


def test_short_counts_are_continued():
    values, pwrite, preadv = numbered(20, 30), os.pwrite, os.preadv
    save("in.npy", values)
    with (
        mock.patch("os.pwrite", lambda fd, data, at: pwrite(fd, data[:7], at)),
        mock.patch("os.preadv", lambda fd, buffers, at: preadv(fd, [buffers[0][:5]], at)),
    ):
        result = run("split in.npy -n 3 -a 1 --json")
    assert_all_same(parts_of(result), np.array_split(values, 3, 1))


@pytest.mark.parametrize("lack", ["another file system", "no such call"])
def test_copying_without_the_kernel(lack, monkeypatch):
    monkeypatch.delattr(os, "copy_file_range", raising=False)
    monkeypatch.delattr(os, "splice", raising=False)
    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    if lack == "another file system":
        crossing = mock.Mock(side_effect=OSError(errno.EXDEV, ""))
        monkeypatch.setattr(os, "copy_file_range", crossing, raising=False)
    values = numbered(1000, 700)
    assert_all_same(
        parts_of(run(f"split {save('in.npy', values)} -n 2 --json")), np.split(values, 2)
    )


@pytest.mark.parametrize("synced", [True, False])
def test_work_is_journalled_only_after_it_was_synced(synced):
    log = journal.Journal("journal", "plan", "sources", False, [])
    log.write()
    keeper = journal.Checkpoints(log, lambda units: journal.Record("tasks", units), ".")
    with (
        mock.patch.object(journal, "CHECKPOINT_SECONDS", 0),
        mock.patch.object(journal, "BackgroundSync") as sync,
    ):
        sync().outcome.return_value = None
        keeper.finished(range(1))
        keeper.tick()
        keeper.finished(range(1, 2))
        keeper.tick()
        assert not journal.Journal.read("journal").records
        sync().outcome.return_value = synced
        with nullcontext() if synced else pytest.raises(OSError, match="Input/output error"):
            keeper.tick()
    assert list(journal.units_of(journal.Journal.read("journal").records)) == (
        [0] if synced else []
    )


def test_the_background_sync_succeeds():
    sync = BackgroundSync("/dev/null")
    sync._child.wait()
    assert sync.outcome()
