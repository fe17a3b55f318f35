"""HDF5 jobs finish on file systems that lack locks, and respect the locks of others."""

import errno
import subprocess
import sys

import h5py
import pytest

from tests.injection import Fault, spawn_failing
from tests.support import assert_same, load, numbered, refused, save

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
