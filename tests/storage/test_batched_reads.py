"""Many scattered reads share a system call, and plain reads do the work where that fails."""

import errno
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from arraysplit_cli.errors import Refusal
from arraysplit_cli.storage.batched_reads import read_batched
from arraysplit_cli.storage.local import LocalFile
from tests.injection import Fault, spawn_failing
from tests.strategies import noise
from tests.support import assert_all_same, parts_of, save

DATA = noise((2**20,), "u1")


def read_scattered(file, seed):
    random = np.random.default_rng(seed)
    offsets, sizes = random.integers(0, len(DATA) - 9, 20_000), random.integers(0, 10, 20_000)
    file.read_joined(found := np.zeros(sizes.sum(), "u1"), offsets, sizes)
    expected = [DATA[at : at + size] for at, size in zip(offsets, sizes, strict=True)]
    return np.array_equal(found, np.concatenate(expected))


@pytest.fixture
def file():
    Path("data").write_bytes(DATA.data)
    with LocalFile("data") as opened:
        yield opened


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the calls")
def test_threads_read_scattered_runs_without_a_call_for_each(file):
    with mock.patch("os.preadv", side_effect=AssertionError), ThreadPoolExecutor(3) as threads:
        assert all(threads.map(read_scattered, [file] * 6, range(6)))


def test_a_file_that_shrinks_is_refused(file):
    assert read_scattered(file, 0)
    os.truncate("data", len(DATA) - 5000)
    with pytest.raises(Refusal, match="it is truncated, or it shrank"):
        read_scattered(file, 0)


@pytest.mark.parametrize("first", [[9, 1], [20_000, -19_998]])
def test_sizes_that_do_not_fit_write_nothing_beyond_the_buffer(file, first):
    memory, sizes = np.zeros(60_000, "u1"), np.array([*first, *[1] * 19_998])
    assert not read_batched(file.fd, memory[:20_000], np.zeros(20_000, int), sizes)
    assert not memory.any()


@pytest.mark.parametrize("call", ["io_setup", "io_submit", "io_getevents"])
def test_a_shuffle_is_exact_without_the_calls(call):
    values = noise((2**15, 2048), "u1")
    line = f"split {save('in.npy', values)} -n 2 --shuffle --json"
    result = spawn_failing(line, Fault(call, errno.EPERM))
    assert result.status == 0, result.err
    shuffled = values[np.random.RandomState(0).permutation(len(values))]
    assert_all_same(parts_of(result), np.split(shuffled, 2))
