"""File systems and containers that refuse some system calls, and the limits of control groups."""

import errno
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from arraysplit_cli import limits
from tests.injection import Fault, failing, spawn_failing
from tests.support import assert_all_same, assert_same, load, numbered, parts_of, run, save, spawn

VALUES = numbered(60, 48)
MIB = 2**20


@pytest.fixture(autouse=True)
def source(in_own_folder):
    save("in.npy", VALUES)


@pytest.mark.parametrize("code", [524, errno.ENOLCK, errno.ENOSYS, errno.EINVAL])
@pytest.mark.parametrize("options", ["", "--task 0/1"])
def test_a_file_system_without_locks_gets_one_warning(code, options):
    result = spawn_failing(f"split in.npy -n 2 --json {options}", Fault("flock", code))
    assert result.status == 0, result.err
    assert result.err.count("Warning") == result.err.count("has no file locks") == 1
    assert_all_same(parts_of(result), np.split(VALUES, 2))
    assert len(os.listdir("in-parts")) == 3


@pytest.mark.parametrize("call", ["syncfs", "sched_getaffinity", "statfs"])
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.EPERM])
def test_a_call_that_is_refused_is_not_needed(call, code):
    """The libraries make some of these calls as they load, so a fork would not do."""
    result = spawn("split in.npy -n 2 --task 0/1 --json", command=failing(Fault(call, code)))
    assert result.status == 0, result.err
    assert_all_same(parts_of(result), np.split(VALUES, 2))


@pytest.mark.parametrize(
    "faults",
    [[Fault("syncfs", errno.EIO)], [Fault("syncfs", errno.ENOSYS), Fault("fsync", errno.ENOSPC)]],
)
def test_a_sync_that_finds_a_failed_write_stops_the_job(faults):
    run("split in.npy -n 2 --task 0/2")
    result = spawn_failing("split in.npy -n 2 --task 1/2", *faults)
    assert (result.status, "Input/output error" in result.err) == (1, True)
    assert not Path("in-parts/in.manifest.json").exists()


def test_a_folder_that_cannot_be_synced():
    real = os.fsync

    def fsync(fd):
        if os.path.isdir(fd):
            raise OSError(errno.EINVAL, "Invalid argument")
        real(fd)

    with mock.patch("os.fsync", fsync):
        result = run("split in.npy -n 2 -f zarr --fsync --json")
    assert_all_same(parts_of(result), np.split(VALUES, 2))
    assert spawn_failing("split in.npy -n 2 -o b --fsync", Fault("fsync", errno.EIO)).status == 1


def test_a_file_system_that_reports_no_size():
    with mock.patch("os.statvfs", return_value=os.statvfs_result((4096, 4096, *[0] * 7, 255))):
        assert shutil.disk_usage(".").free == 0
        assert_all_same(parts_of(run("split in.npy -n 2 --json")), np.split(VALUES, 2))


def test_force_replaces_a_store_that_cannot_be_renamed():
    """Overlayfs answers so for a folder of its lower layer."""
    save("out.zarr", -VALUES, chunks=(5, 5))
    lower, real = os.stat("out.zarr").st_ino, os.rename

    def rename(source, target):
        if os.stat(source).st_ino == lower:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        real(source, target)

    with mock.patch("os.rename", rename):
        run("join in.npy -o out.zarr --force")
    assert_same(load("out.zarr"), VALUES)
    assert sorted(os.listdir()) == ["in.npy", "out.zarr"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("options", ["", "--task 0/1"])
def test_the_hidden_folder_goes_where_an_open_file_keeps_it(options):
    """NFS renames a deleted file that is still open, so its folder is not empty until it closes."""
    real = os.rmdir

    def rmdir(path, **keywords):
        held = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
        if f"{os.path.abspath(path)}/lock (deleted)" in held:
            raise OSError(errno.ENOTEMPTY, "Directory not empty")
        real(path, **keywords)

    with mock.patch("os.rmdir", rmdir):
        run(f"split in.npy -n 2 {options}")
    assert len(os.listdir("in-parts")) == 3


GROUPS = {
    "nested v2": (
        "0::/slurm/job_7/step_0\n",
        "30 25 0:26 / {top} rw shared:4 - cgroup2 cgroup2 rw\n",
        {
            "slurm/job_7/memory.max": 200 * MIB,
            "slurm/job_7/cpu.max": "50000 100000",
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_7/step_0/cpu.max": "max 100000",
        },
    ),
    "v1": (
        "5:memory:/slurm/job_7\n3:cpu,cpuacct:/slurm/job_7\n1:name=systemd:/other\n",
        "31 25 0:27 / {top}/memory rw - cgroup cgroup rw,memory\n"
        "32 25 0:28 / {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n",
        {
            "memory/memory.limit_in_bytes": 9223372036854771712,
            "memory/slurm/job_7/memory.limit_in_bytes": 200 * MIB,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "cpu/slurm/job_7/cpu.cfs_quota_us": 100000,
            "cpu/slurm/job_7/cpu.cfs_period_us": 100000,
        },
    ),
    "v1 in a container": (
        "5:cpu,memory:/docker/abc\n",
        "31 25 0:27 /docker/abc {top} rw - cgroup cgroup rw,cpu,memory\n",
        {"memory.limit_in_bytes": 200 * MIB, "cpu.cfs_quota_us": 1, "cpu.cfs_period_us": 2},
    ),
}


@pytest.mark.parametrize("layout", GROUPS)
def test_the_default_cap_and_threads_follow_the_control_group(layout):
    groups, mounts, files = GROUPS[layout]
    files = {f"groups/{name}": text for name, text in files.items()}
    files |= {"proc/cgroup": groups, "proc/mountinfo": mounts.format(top=Path("groups").resolve())}
    for name, text in (files | {"proc/statm": "9 9"}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}")
    uncached = limits._control_groups.__wrapped__
    with (
        mock.patch.multiple(limits, _PROCESS=Path("proc"), _control_groups=uncached),
        mock.patch("os.sched_getaffinity", return_value=range(8), create=True),
    ):
        report = run("split in.npy -n 2 --json").json
    assert (report["memory"]["cap"], report["jobs"]) == (150 * MIB, 1)
