"""What keeps threads out of each other's way. Calls are counted, never timed."""

import os
from unittest import mock

import h5py
import numpy as np
import pytest

from arraysplit_cli.engine.copy.work import Work
from arraysplit_cli.storage.local import LocalFile as File
from tests.support import assert_all_same, numbered, parts_of, run, save, slabs_of

LARGE = numbered(256, 256)


@pytest.mark.parametrize(
    ("values", "storage", "options", "takes_turns"),
    [
        (LARGE, {"compression": "gzip"}, "", False),
        (LARGE, {"compression": "lzf"}, "", True),
        (LARGE, {"compression": "lzf"}, "--compression gzip", False),
        (LARGE, {"compression": "lzf"}, "-f zarr", False),
        (LARGE, {}, "", False),
        (numbered(8, 8), {"compression": "gzip"}, "", True),
        (np.array(["a", "bc"], h5py.string_dtype()), {}, "-f zarr", True),
    ],
)
def test_only_work_that_the_library_locks_takes_turns(values, storage, options, takes_turns):
    save("in.h5", values, **storage)
    with mock.patch.object(Work, "__call__", autospec=True, side_effect=Work.__call__) as work:
        result = run(f"split in.h5 -n 2 --json {options}")
    assert [plan.is_serial for plan in work.call_args.args[0].units.plans] == [takes_turns]
    assert_all_same(parts_of(result), np.split(values, 2))


def test_slabs_begin_with_different_files():
    save("in.npy", values := numbered(512, 8))
    with (
        slabs_of(2048),
        mock.patch.object(File, "write", autospec=True, side_effect=File.write) as write,
    ):
        result = run("split in.npy -a 1 -n 4 -j 1 --json")
    paths = [call.args[0].path for call in write.call_args_list if call.args[2]]
    assert len(set(paths[::4])) == 4
    assert_all_same(parts_of(result), np.split(values, 4, 1))


def test_a_part_that_one_write_fills_is_closed_at_once():
    save("in.npy", values := numbered(50, 8))
    with mock.patch("os.pwrite", wraps=os.pwrite) as pwrite:
        result = run("split in.npy -n 50 -j 1 --json")
    assert len({call.args[0] for call in pwrite.call_args_list}) <= 2
    assert_all_same(parts_of(result), np.split(values, 50))
