"""The fast routes run where they can, and give what the slow one gives."""

import os
from collections import Counter
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest

from arraysplit_cli.formats.codecs import Pipeline
from tests.strategies import noise
from tests.support import assert_all_same, numbered, parts_of, run, save, slow_route, zarr_array

GZIP = {"chunks": (4, 5), "compression": "gzip", "shuffle": True}


def no_decoding():
    return mock.patch.object(Pipeline, "decode", side_effect=AssertionError)


@pytest.mark.parametrize(
    ("name", "storage", "options", "route"),
    [
        ("in.npy", {}, "-n 3", "bytes"),
        ("in.npy", {}, "-n 3 -f hdf5", "bytes"),
        ("in.h5", {}, "-n 3 -f npy", "bytes"),
        ("in.npz", {}, "-n 3", "bytes"),
        ("in.h5", GZIP, "--indices 4,12", "units"),
        ("in.h5", GZIP, "-n 3 --align", "units"),
        ("in.h5", {"chunks": (4, 5), "compression": "lzf"}, "-a 1 --size 5", "units"),
        ("in.zarr", {"chunks": (4, 5)}, "--size 8", "units"),
        ("in.zarr", {"chunks": (1, 5), "zarr_format": 2}, "--size 1 --squeeze", "units"),
        ("in.zarr", {"chunks": (2, 5), "shards": (8, 10)}, "--size 6", "units"),
    ],
)
def test_a_fast_route_runs_and_equals_the_slow_one(name, storage, options, route):
    values = noise((18, 13), "f4")
    line = f"split {save(name, values, **storage)} {options} --json"
    with no_decoding():
        fast = run(f"{line} -o fast")
        assert run(f"join fast -o out{name[2:]} --json").json["routes"][route] == values.nbytes
    with slow_route():
        slow = run(f"{line} -o slow")
    assert fast.json["routes"][route] == slow.json["routes"]["values"] == values.nbytes
    assert_all_same(parts_of(fast), parts_of(slow))


@pytest.mark.skipif(not hasattr(os, "copy_file_range"), reason="needs copy_file_range")
@pytest.mark.parametrize(("order", "axis"), [("C", 0), ("F", 1), ("C", 1)])
def test_long_runs_are_copied_by_the_kernel(order, axis):
    shape = (2, 2**17) if axis else (2**17, 2)
    values = np.asarray(numbered(*shape), order=order)
    with (
        mock.patch("os.copy_file_range", wraps=os.copy_file_range) as copy,
        mock.patch("arraysplit_cli.storage.local._is_disk", return_value=False),
    ):
        result = run(f"split {save('in.npy', values)} -n 2 -a {axis} --json")
    assert sum(call.args[2] for call in copy.call_args_list) == values.nbytes
    assert_all_same(parts_of(result), np.split(values, 2, axis))


@pytest.mark.parametrize(
    ("shape", "count"), [((1500, 2000), 8), ((2**20, 3), 3), ((40, 70_000), 90)]
)
def test_an_inner_cut_reads_each_byte_once(shape, count):
    values, read, preadv = numbered(*shape), Counter(), os.preadv

    def counting(fd, buffers, offset):
        read[offset] += (count := preadv(fd, buffers, offset))
        return count

    save("in.npy", values)
    with mock.patch("os.preadv", counting):
        result = run(f"split in.npy -a 1 -n {count} --json")
    assert sum(n for offset, n in read.items() if offset) == values.nbytes
    assert_all_same(parts_of(result), np.array_split(values, count, 1))


def test_a_cut_through_chunks_decodes_each_once():
    save("in.h5", numbered(64, 10), **GZIP)
    with mock.patch.object(
        Pipeline, "decode", autospec=True, side_effect=Pipeline.decode
    ) as decode:
        run("split in.h5 --indices 1,22,43")
    assert decode.call_count == 16 * 2


def test_a_chunk_that_a_cut_passes_through_keeps_none_of_the_neighbour():
    values = numbered(12, 5)
    run(f"split {save('in.h5', values, maxshape=(None, 5), **GZIP)} --indices 6")
    with h5py.File("in-parts/in-00000.h5", "r+") as file:
        file["data"].resize(8, axis=0)
        assert not file["data"][6:].any()
    run(f"split {save('z.zarr', values, chunks=(4, 5), compressors=None)} --indices 6")
    assert not any(Path("z-parts/z-00000.zarr/c/1/0").read_bytes()[2 * 5 * 4 :])


@pytest.mark.parametrize("cut", [4, 5])
def test_absent_chunks_stay_absent(cut):
    values = np.full(40, 7, "u1")
    values[0] = 1
    save("in.zarr", values, chunks=(4,), fill_value=7, config={})
    result = run(f"split in.zarr --indices {cut} --json")
    assert_all_same(parts_of(result), np.split(values, [cut]))
    assert zarr_array("in-parts/in-00001.zarr").nchunks_initialized == 0


def test_a_pad_writes_whole_rows_at_a_time():
    save("in.npy", numbered(600, 4096))
    with mock.patch("os.pwrite", wraps=os.pwrite) as pwrite:
        run("pad in.npy --width 16 --mode reflect -o out.npy")
    written = sum(len(call.args[1]) for call in pwrite.call_args_list)
    assert written == os.path.getsize("out.npy")
    assert 1 < pwrite.call_count < 10
