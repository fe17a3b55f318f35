"""How scattered rows are read: in bands, in flat memory, and the same in every way of running."""

import shutil
from collections import Counter
from unittest import mock

import numpy as np
import pytest

from arraysplit_cli.formats.chunked import CodedArray
from arraysplit_cli.storage.local import LocalFile
from tests.engine.test_memory import MIB, measured
from tests.engine.test_stages import VICTIM
from tests.strategies import noise
from tests.support import (
    assert_all_same,
    assert_same,
    load,
    numbered,
    parts_of,
    refused,
    run,
    save,
    slabs_of,
    spawn,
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
    with patch, slabs_of(512), mock.patch("arraysplit_cli.plan.slabs.SEEK_BYTES", 64):
        assert run(f"split in.h5 {options} --json").json["stages"] == 2
    assert calls == {(number, 0): 1 for number in range(60)}


@pytest.mark.parametrize(("shape", "stages"), [((2**20, 128), 2), ((500, 2**17), 1)])
def test_only_long_rows_are_read_one_by_one(shape, stages):
    values = noise(shape, "u1")
    patch, calls = counting(LocalFile, "read_into", lambda file, buffer, offset: len(buffer))
    with patch:
        result = run(f"split {save('in.npy', values)} -n 3 --shuffle --max-memory 2GiB --json")
    assert result.json["stages"] == stages
    assert sum(length * count for length, count in calls.items()) < (stages + 0.01) * values.nbytes
    assert calls.total() < 2500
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


@pytest.mark.parametrize("share", [0.2, 0.5, 0.8, 0.97])
@pytest.mark.parametrize("source", ["in.npy", "in.zarr"])
def test_a_killed_shuffle_resumes_to_the_same_rows(source, share):
    save(source, VALUES, **({"chunks": (10, 4)} if source == "in.zarr" else {}))
    line = f"split {source} -n 3 --shuffle -o out -j 1"
    steps = int(spawn(f"SIGKILL 0 {line}", command=VICTIM).out)
    shutil.rmtree("out")
    assert spawn(f"SIGKILL {int(steps * share)} {line}", command=VICTIM).status == -9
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
