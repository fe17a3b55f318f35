"""How scattered rows are read: in bands, in flat memory, and the same in every way of running."""

import os
import shutil
from collections import Counter
from itertools import count
from unittest import mock

import netCDF4
import numpy as np
import pytest

from arraysplit_cli.engine import driver
from arraysplit_cli.engine.commit.journal import Checkpoints
from arraysplit_cli.formats.chunked import CodedArray
from arraysplit_cli.storage import local
from arraysplit_cli.storage.local import LocalFile, LocalPath
from tests.engine.test_memory import MIB, measured
from tests.engine.victim import VICTIM
from tests.forks import fork
from tests.strategies import noise
from tests.support import (
    assert_all_same,
    assert_same,
    attempt,
    load,
    numbered,
    parts_of,
    quick_pairs,
    refused,
    run,
    save,
    short_seeks,
    slabs_of,
)

VALUES = numbered(600, 4)


def shuffled(values, count=3):
    return np.array_split(values[np.random.RandomState(0).permutation(len(values))], count)


def counting(owner, method, key):
    real, calls = getattr(owner, method), Counter()

    def counted(*arguments):
        calls[key(*arguments)] += 1
        return real(*arguments)

    return mock.patch.object(owner, method, counted), calls


@pytest.mark.parametrize("options", ["-n 3 --shuffle", "--by labels.npy"])
def test_each_source_chunk_is_decoded_once(options):
    save("in.h5", VALUES, chunks=(10, 4), compression="gzip")
    save("labels.npy", np.arange(600) % 7)
    patch, calls = counting(CodedArray, "_decode", lambda array, index, stored: index)
    with patch, slabs_of(512), short_seeks():
        assert run(f"split in.h5 {options} --json").json["stages"] == 2
    assert calls == {(number, 0): 1 for number in range(60)}


def cached(state):
    return mock.patch.object(LocalPath, "is_cached", lambda path: state)


@pytest.mark.parametrize(
    ("row_bytes", "is_cached", "stages"),
    [(128, True, 2), (2048, False, 2), (2048, True, 1), (2**17, False, 1)],
)
def test_rows_are_read_one_by_one_only_if_long_or_in_the_cache(row_bytes, is_cached, stages):
    values = noise((2**27 // row_bytes, row_bytes), "u1")
    patch, calls = counting(os, "preadv", lambda file, buffers, offset: len(buffers[0]))
    with patch, cached(is_cached), mock.patch.object(local, "read_batched", return_value=False):
        result = run(f"split {save('in.npy', values)} -n 3 --shuffle --max-memory 2GiB --json")
    assert result.json["stages"] == stages
    assert sum(length * count for length, count in calls.items()) < (stages + 0.01) * values.nbytes
    assert calls.total() < (2500 if stages == 2 else len(values) + 100)
    assert_all_same(parts_of(result), shuffled(values))


@pytest.mark.parametrize("source", ["in.npy", "in.nc"])
@pytest.mark.parametrize("columns", [slice(0, 3), slice(5, 250)])
def test_parts_of_cached_rows_are_read_many_at_a_time(source, columns):
    values = noise((2**15, 2, 256), "i2")
    if source == "in.npy":
        save(source, values)
    else:  # The records of two variables take turns.
        with netCDF4.Dataset(source, "w", format="NETCDF3_CLASSIC") as file:
            dims = [file.createDimension(*pair) for pair in zip("tyx", (None, 2, 256), strict=True)]
            for name in ("other", "data"):
                file.createVariable(name, "i2", dims)[:] = values if name == "data" else ~values
    options = f"--slice 2={columns.start}:{columns.stop} -f npy --cast '<i2'"
    options += " -d data" if source == "in.nc" else ""
    patch, calls = counting(LocalFile, "read_runs", lambda file, runs: None)
    with patch, cached(True):
        result = run(f"split {source} -n 3 --shuffle {options} --json")
    assert calls.total() < 500
    assert_all_same(parts_of(result), shuffled(values[..., columns]))


def test_a_source_that_the_outputs_would_push_out_of_the_cache_takes_two_stages():
    np.lib.format.open_memmap("in.npy", "w+", "u1", (2**17, 2048))
    line = "split in.npy -n 3 --shuffle --dry-run --json"
    for memory, stages in ((2**29, 2), (2**30, 1)):
        with cached(True), mock.patch.object(driver, "group_memory", return_value=memory):
            assert run(line).json["stages"] == stages


@pytest.mark.parametrize("was_cached", [False, True])
def test_a_shuffle_resumes_as_it_began_whatever_the_cache_holds_now(was_cached):
    values = noise((2**16, 2048), "u1")
    line = f"split {save('in.npy', values)} -n 3 --shuffle -j 1 --json"
    tasks, finished = count(), Checkpoints.finished

    def fail_midway(checkpoints, units):
        finished(checkpoints, units)
        if next(tasks) == 5:
            checkpoints.flush()
            raise OSError("the disk has gone")

    with cached(was_cached), mock.patch.object(Checkpoints, "finished", fail_midway):
        assert "--resume" in attempt(line).err
    with cached(not was_cached):
        result = run(f"{line} --resume")
    assert (result.json["resumed"], result.json["stages"]) == (True, 1 if was_cached else 2)
    assert_all_same(parts_of(result), shuffled(values))


def test_a_few_scattered_rows_read_only_their_chunks():
    save("in.zarr", VALUES, chunks=(10, 4))
    patch, calls = counting(CodedArray, "_decode", lambda array, index, stored: index[0])
    with patch:
        run(f"join in.zarr --take {save('t.npy', np.array([595, 3, 250, 7]))} -o out.npy")
    assert calls == {0: 1, 25: 1, 59: 1}
    assert_same(load("out.npy"), VALUES[[595, 3, 250, 7]])


def test_a_shuffle_and_its_join_stay_under_the_estimate():
    values = noise((2**21, 64), "u1")
    save("in.npy", values)
    save("y.npy", values[:, 0] % 10)
    for line in ("split in.npy -n 3 --shuffle --stratify y.npy", "join in-parts -o back.npy"):
        result, peak = measured(f"{line} --max-memory 100MiB --json")
        assert peak <= result.json["memory"]["estimate"] <= 100 * MIB
    assert_same(load("back.npy"), values)


def test_an_order_that_cannot_fit_is_refused_at_once():
    line = "split --shape 1e9,3 -n 2 --shuffle --max-memory 1GiB"
    assert "the order of 1,000,000,000 rows needs" in refused(line)


@pytest.mark.parametrize(
    ("source", "share"), quick_pairs(["in.npy", "in.zarr"], [0.2, 0.5, 0.8, 0.97])
)
def test_a_killed_shuffle_resumes_to_the_same_rows(source, share):
    save(source, VALUES, **({"chunks": (10, 4)} if source == "in.zarr" else {}))
    line = f"split {source} -n 3 --shuffle -o out -j 1"
    steps = int(fork(f"SIGKILL 0 {line}", command=VICTIM).out)
    shutil.rmtree("out")
    assert fork(f"SIGKILL {int(steps * share)} {line}", command=VICTIM).status == -9
    result = run(f"{line} --resume --json")
    assert not result.json["warnings"]
    assert_all_same(parts_of(result), shuffled(VALUES))
    run("verify out")


@pytest.mark.parametrize("target", ["npy", "hdf5 --compression gzip"])
def test_shares_give_the_same_shuffle(target, tiny_slabs):
    save("in.zarr", VALUES, chunks=(100, 4))
    for share in (2, 0, 1):
        result = run(f"split in.zarr -n 3 --shuffle -f {target} --task {share}/3 --json")
    assert_all_same(parts_of(result), shuffled(VALUES))
    run("verify in-parts")
