"""`--backend gpu` from the command line: on the stand-in, and on a card if there is one."""

import gc
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest

from tests.backends.stand_in import PINNED, CUDADriverError, CUDARuntimeError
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
)

VALUES = numbered(23, 10, 6)


@pytest.fixture
def gpu(device):
    with slabs_of(1000):
        yield f"--backend gpu --device {device} -j 3 --json"


@pytest.mark.parametrize(
    ("name", "order", "storage"),
    [
        ("in.npy", "C", {}),
        ("in.npy", "F", {}),
        ("in.h5", "C", {"chunks": (5, 4, 3), "compression": "gzip"}),
        ("in.zarr", "C", {"chunks": (8, 5, 6)}),
    ],
)
@pytest.mark.parametrize("axis", [0, 2])
def test_split_and_join_send_every_byte_through_the_device(gpu, name, order, storage, axis):
    values = np.asarray(noise(VALUES.shape, "<f4"), order=order)
    split = run(f"split {save(name, values, **storage)} -n 4 -a {axis} {gpu}")
    assert_all_same(parts_of(split), np.array_split(values, 4, axis))
    output = "out" + Path(name).suffix
    join = run(f"join in-parts -o {output} {gpu}")
    assert_same(load(output), values)
    assert split.json["device_bytes"] == join.json["device_bytes"] == values.nbytes


def test_a_shuffle_with_a_cast_is_the_same_on_the_device(gpu):
    split = run(f"split {save('in.npy', VALUES)} -n 2 --shuffle --slice 2=::2 --cast f4 {gpu}")
    expected = VALUES[np.random.RandomState(0).permutation(23), :, ::2].astype("f4")
    assert_all_same(parts_of(split), np.array_split(expected, 2))
    assert split.json["device_bytes"] == expected.nbytes


def test_an_overlapping_padded_grid_has_the_cpus_bytes(gpu):
    line = f"split {save('in.npy', VALUES)} -a 0,1 -n 3,4 --overlap 2 --pad wrap"
    ours, theirs = run(f"{line} -o gpu {gpu}").json, run(f"{line} -o cpu --json").json
    for our, their in zip(ours["parts"], theirs["parts"], strict=True):
        assert Path(our["path"]).read_bytes() == Path(their["path"]).read_bytes()
    assert ours["device_bytes"] == sum(part["bytes"] for part in ours["parts"])


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric", "maximum"])
def test_pad_is_numpys(gpu, mode):
    result = run(f"pad {save('in.npy', VALUES)} --width 3:1,0:12,2:2 --mode {mode} -o o.npy {gpu}")
    expected = np.pad(VALUES, ((3, 1), (0, 12), (2, 2)), mode)
    assert_same(load("o.npy"), expected)
    assert result.json["device_bytes"] == expected.nbytes
    assert ("pad is computed on the CPU" in result.err) == (mode == "maximum")


def test_strings_stay_on_the_cpu_with_a_note(gpu):
    names = np.array([f"name {n}" for n in range(23)], h5py.string_dtype())
    with h5py.File("in.h5", "w") as file:
        file["data"], file["names"] = VALUES, names
    result = run(f"split in.h5 -n 2 {gpu}")
    assert_all_same(parts_of(result), np.array_split(VALUES, 2))
    assert_all_same(parts_of(result, "names"), np.array_split(names, 2))
    assert result.json["device_bytes"] == VALUES.nbytes
    assert "the CPU moves 1 array." in result.err


def test_every_worker_uses_the_chosen_device(runtime, tiny_slabs):
    run(f"split {save('in.npy', VALUES)} -n 3 -a 2 --overlap 1 --backend gpu --device 1 -j 3")
    assert len(runtime.launches) > 50
    assert {launch.device for launch in runtime.launches} == {1}
    assert set(runtime.peaks) == {PINNED, 1}


def test_an_array_may_be_larger_than_the_memory_that_is_used(runtime):
    values = noise((512, 1024), "f4")
    with slabs_of(2**16):
        result = run(f"split {save('in.npy', values)} -n 3 -a 1 --backend gpu -j 2 --json")
    assert_all_same(parts_of(result), np.array_split(values, 3, 1))
    assert runtime.peaks[PINNED] < 2 * 2 * 2**16 and runtime.peaks[0] < values.nbytes / 4


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("call", "after", "error", "words"),
    [
        ("launch", 0, CUDADriverError(700), "GPU 0 failed: cudaErrorIllegalAddress"),
        ("launch", 9, CUDADriverError(700), "GPU 0 failed: cudaErrorIllegalAddress"),
        ("memcpyAsync", 20, CUDARuntimeError(700), "GPU 0 failed: cudaErrorIllegalAddress"),
        ("synchronize", 9, CUDARuntimeError(700), "GPU 0 failed: cudaErrorIllegalAddress"),
        ("malloc", 2, CUDARuntimeError(2), "Lower --jobs or --max-memory"),
        ("hostAlloc", 2, CUDARuntimeError(2), "Lower --jobs or --max-memory"),
    ],
)
def test_a_cuda_error_publishes_nothing(runtime, tiny_slabs, call, after, error, words):
    runtime.fail(call, error, after)
    save("in.npy", VALUES)
    assert words in refused("split in.npy -n 3 -a 2 --overlap 1 --backend gpu -j 2")
    gc.collect()  # Freeing a failed context's memory must not raise again.


def test_small_floats_pass_through_the_device(gpu):
    (values := VALUES.astype(ml_dtypes.bfloat16)).tofile("in.bin")
    run(f"pad in.bin --dtype bf16 --shape 23,10,6 --width 2 --mode reflect -o out.bin {gpu}")
    assert Path("out.bin").read_bytes() == np.pad(values, 2, "reflect").tobytes()
