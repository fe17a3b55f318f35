"""HDF5 jobs among the locks of the system and of h5py, and on a disk that fills up."""

import errno
import os
import subprocess
import sys
from unittest import mock

import h5py
import numpy as np
import pytest

from arraysplit_cli.formats.hdf5.library import LOCK
from tests.injection import Fault, spawn_failing
from tests.support import assert_same, load, numbered, refused, run, save

ENOTSUPP = 524
"""Lustre and some NFS clients let this number, which is the kernel's own, reach programs."""


@pytest.mark.parametrize("code", [errno.ENOLCK, ENOTSUPP, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_file_system_without_locks_is_no_writer(code):
    save("source.h5", numbered(6), chunks=(2,), compression="gzip")
    layout = h5py.VirtualLayout((6,), "i4")
    layout[:] = h5py.VirtualSource("source.h5", "data", (6,))
    with h5py.File("in.h5", "w") as file:
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("chunked", data=numbered(6), chunks=(2,))
        file["flat"], file["linked"] = numbered(6), h5py.ExternalLink("source.h5", "data")
    for line in ("split in.h5 -n 2 --checksum", "verify in-parts", "join in-parts -o out.h5"):
        result = spawn_failing(line, Fault("flock", code))
        assert result.status == 0, result.err
    for name in ("virtual", "chunked", "flat", "linked"):
        assert_same(load("out.h5", name), numbered(6))


def test_a_source_that_another_program_writes_is_refused():
    script = "import h5py; file = h5py.File('in.h5', 'a'); print(flush=True); input()"
    save("in.h5", numbered(6))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as writer:
        writer.stdout.readline()
        assert "open for writing" in refused("split in.h5 -n 2")
        writer.communicate(b"\n")


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_large_chunks_are_written_without_the_librarys_lock(compression):
    values, pwrite, unlocked = np.random.default_rng(0).random(2**18 + 1, "f4"), os.pwrite, []

    def watched(fd, data, offset):
        unlocked.append(0 if LOCK._is_owned() else len(data))
        return pwrite(fd, data, offset)

    save("in.h5", values, chunks=(2**15,), compression=compression)
    with mock.patch("os.pwrite", watched):
        run("convert in.h5 --slice 1: -o out.h5")
    assert sum(unlocked) > 0.95 * os.path.getsize("out.h5")
    assert_same(load("out.h5"), values[1:])


def test_the_disk_may_fill_up_at_any_write():
    words = np.array([f"word {n}" * 50 for n in range(4000)], h5py.string_dtype())
    with h5py.File("in.h5", "w") as file:
        file["words"] = words
        file.create_dataset("large", data=numbered(4000, 32), chunks=(1000, 32))
        file.create_dataset("small", data=numbered(4000), chunks=(9,), compression="gzip")
    line, pwrite = "convert in.h5 --slice 1: -j 1 -o out.h5", os.pwrite
    with mock.patch("os.pwrite", wraps=pwrite) as counted:
        run(line)
    os.remove("out.h5")
    for good in np.linspace(0, counted.call_count - 1, 12, dtype=int):
        left = iter(range(good))

        def failing(*arguments, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return pwrite(*arguments)

        with mock.patch("os.pwrite", failing):
            assert "No space left" in refused(line)
