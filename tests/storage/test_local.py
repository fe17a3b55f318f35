"""Where the file system refuses a fast call, the plain one does the work."""

import errno
import os
import sys
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest

from arraysplit_cli.errors import Refusal
from arraysplit_cli.storage import local, locate
from arraysplit_cli.storage.base import BrokenLink
from tests.injection import Fault, spawn_failing
from tests.strategies import noise
from tests.support import assert_all_same, assert_same, load, parts_of, run, save

SEEK_DATA, SEEK_HOLE = (2, os.SEEK_DATA), (2, os.SEEK_HOLE)


def sparse_source():
    """Save an array whose file is mostly holes, with data at its start and in its middle."""
    values = np.lib.format.open_memmap("in.npy", "w+", "u1", (8, 2**20))
    values[0, :9000], values[5, 70_000:90_000] = 1, 2
    values.flush()
    return np.array(values)


@pytest.mark.parametrize(
    "fault",
    [
        Fault("fallocate", errno.EOPNOTSUPP),
        Fault("fallocate", errno.ENOSYS),
        Fault("fallocate", errno.EIO),
        Fault("splice", errno.EINVAL),
        Fault("splice", 0),
        Fault("copy_file_range", errno.EBADF),
        Fault("copy_file_range", errno.EIO),
        Fault("copy_file_range", errno.ENOSPC),
        Fault("copy_file_range", 0),
        Fault("preadv", errno.ENOSYS),
        Fault("preadv", errno.EPERM),
    ],
    ids=str,
)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_split_is_exact_without_a_fast_call(fault, axis):
    values = noise((1000, 700), "f4")
    # A long run reaches copy_file_range only after splice has failed.
    faults = {fault, Fault("splice", errno.ENOSYS) if fault.call == "copy_file_range" else fault}
    result = spawn_failing(f"split {save('in.npy', values)} -n 2 -a {axis} --json", *faults)
    assert result.status == 0, result.err
    assert_all_same(parts_of(result), np.split(values, 2, axis))


@pytest.mark.parametrize(
    "faults",
    [
        [],
        [Fault("lseek", errno.EINVAL, SEEK_DATA)],
        [Fault("lseek", errno.EOPNOTSUPP, SEEK_HOLE)],
        [Fault("lseek", 0, SEEK_HOLE)],
        [Fault("lseek", 0, SEEK_DATA)],
    ],
    ids=str,
)
def test_a_sparse_source_is_copied_where_its_holes_cannot_be_found(faults):
    values = sparse_source()
    result = spawn_failing("split in.npy -n 2 --json", *faults)
    assert result.status == 0, result.err
    assert_all_same(parts_of(result), np.split(values, 2))


@pytest.mark.parametrize("error", [errno.ENOSPC, errno.EDQUOT])
@pytest.mark.parametrize("calls", [["fallocate"], ["splice", "copy_file_range", "pwrite"]], ids=str)
def test_a_full_disk_still_stops_the_job(calls, error):
    save("in.npy", noise((1000, 700), "f4"))
    result = spawn_failing("split in.npy -n 2 -j 1", *(Fault(call, error) for call in calls))
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "cannot write in-parts/in-0000" in result.err and os.strerror(error) in result.err
    assert os.listdir() == ["in.npy"]


def test_a_read_that_fails_both_ways_names_the_file():
    Path("file").write_bytes(b"data")
    failure = mock.Mock(side_effect=OSError(errno.EIO, "Input/output error"))
    with (
        mock.patch.multiple(os, preadv=failure, pread=failure),
        pytest.raises(Refusal, match="cannot read file: Input/output error"),
    ):
        locate("file").read(4)


def test_reserving_space_never_writes():
    """glibc's stand-in for fallocate writes a byte to each block, and here such writes fail."""
    save("in.npy", values := noise((1000, 700), "f4"))
    one_byte = Fault("pwrite", errno.EIO, argument=(2, 1))
    result = spawn_failing(
        "split in.npy -n 2 --json", Fault("fallocate", errno.EOPNOTSUPP), one_byte
    )
    assert result.status == 0, result.err
    assert_all_same(parts_of(result), np.split(values, 2))


def test_room_for_strings_is_made_without_harm_to_what_other_threads_write():
    numbers, texts = np.full((2**13, 1024), 0x01010101, "u4"), ["text"] * 2**13
    with h5py.File("in.h5", "w") as file:
        file["numbers"], file["texts"] = numbers, np.array(texts, h5py.string_dtype())
    faults = Fault("fallocate", errno.EOPNOTSUPP), Fault("pwrite", errno.EIO, argument=(2, 1))
    result = spawn_failing("pad in.h5 -a 0 --width 1 --mode edge -o out.h5", *faults)
    assert result.status == 0, result.err
    assert_same(load("out.h5", "numbers"), np.pad(numbers, ((1, 1), (0, 0)), "edge"))
    assert_same(load("out.h5", "texts"), np.array(["text"] * (2**13 + 2), object))


def test_a_system_without_linux_s_calls(monkeypatch):
    for name in ("copy_file_range", "posix_fallocate", "preadv", "splice"):
        monkeypatch.delattr(os, name, raising=False)
    with mock.patch.object(sys, "platform", "darwin"):
        assert local._fallocate.__wrapped__() is None
    monkeypatch.setattr(local, "_fallocate", lambda: None)
    values = noise((1000, 700), "f4")
    result = run(f"split {save('in.npy', values)} -n 2 --json")
    assert_all_same(parts_of(result), np.split(values, 2))


@pytest.mark.parametrize("key", ["link", "link/below/it"])
def test_what_lies_behind_a_broken_link_is_not_absent(key):
    os.symlink("elsewhere", "link")
    for ask in (locate(key).status, locate(key).open, lambda: locate(key).read(1)):
        with pytest.raises(BrokenLink, match="link: it is a link to elsewhere"):
            ask()


def test_removing_a_link_keeps_its_target():
    os.makedirs("real/inner")
    os.symlink("real", "link")
    locate("link").remove()
    assert (os.listdir(), os.listdir("real")) == (["real"], ["inner"])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tell")
def test_a_file_is_cached_only_while_the_system_holds_it():
    with open("file", "w+b", buffering=0) as file:
        file.write(noise((2**22,), "u1").data)
        try:
            os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
        except OSError:
            assert not locate("file").is_cached()  # This file system cannot tell.
            return
        assert locate("file").is_cached()
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 2**21, 0, os.POSIX_FADV_DONTNEED)
    assert not locate("file").is_cached()
    assert not locate("absent").is_cached()


@pytest.mark.skipif(not hasattr(os, "splice"), reason="only Linux has the call")
@pytest.mark.parametrize(
    ("is_disk", "start", "is_spliced"), [(True, 7, True), (True, 4096, False), (False, 7, False)]
)
def test_a_copy_is_spliced_only_where_no_block_can_be_shared(is_disk, start, is_spliced):
    Path("in").write_bytes(data := noise((3 * 2**20,), "u1").tobytes())
    with (
        mock.patch.object(local, "_is_disk", return_value=is_disk),
        mock.patch("os.splice", wraps=os.splice) as splice,
        locate("in").open() as source,
        locate("out").open("create") as target,
    ):
        target.copy(0, source, start, len(data) - start - 5)
        assert Path("out").read_bytes() == data[start:-5]
        with pytest.raises(Refusal, match="truncated"):
            target.copy(0, source, start, len(data))
    assert splice.called == is_spliced


@pytest.mark.skipif(not hasattr(os, "splice"), reason="only Linux has the call")
def test_a_splice_that_writes_only_some_bytes_loses_none(monkeypatch):
    def short(source, target, count, start, offset=None, real=os.splice):
        return real(source, target, count if offset is None else count // 2, start, offset)

    monkeypatch.setattr(os, "splice", short)
    monkeypatch.setattr(local, "_is_disk", lambda device: True)
    values = noise((1000, 700), "f4")
    result = run(f"split {save('in.npy', values)} -n 2 --json")
    assert_all_same(parts_of(result), np.split(values, 2))
