"""Past 2^32 elements, in sparse files: only a few elements near the ends and the limits are set."""

import numpy as np
import pytest
import zarr

from tests.support import quick_only, run

LONG = (2**32 + 1000,)
WIDE = (2**16 + 5, 2**16 + 3)
TALL = (2**31 + 7, 2)
COPYING = ["constant", "edge", "reflect", "symmetric"]


def marks(shape):
    size = np.prod(shape)
    places = [0, 1, 2, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**32 + 1, size - 3, size - 2, size - 1]
    return {np.unravel_index(place, shape): -number for number, place in enumerate(places, 1)}


def make(suffix, shape):
    if suffix == ".npy":
        array = np.lib.format.open_memmap("in.npy", "w+", "i1", shape)
    else:
        chunks = {LONG: (2**22,), WIDE: (2**11, 2**11), TALL: (2**21, 2)}[shape]
        array = zarr.create_array("in.zarr", shape=shape, chunks=chunks, dtype="i1")
    for index, value in marks(shape).items():
        array[index] = value
    return array


def opened(path):
    return (
        np.load(path, mmap_mode="r") if path.endswith(".npy") else zarr.open_array(path, mode="r")
    )


def check_marks(path, shape, offset=0):
    array = opened(path)
    assert array.shape == tuple(n + 2 * offset for n in shape)
    for index, value in marks(shape).items():
        assert array[tuple(i + offset for i in index)] == value


def cases(*quick):
    """The rest are heavy."""
    return [
        pytest.param(suffix, shape, marks=() if (suffix, shape) in quick else pytest.mark.heavy)
        for suffix in (".npy", ".zarr")
        for shape in (LONG, WIDE, TALL)
    ]


@pytest.mark.parametrize(
    ("suffix", "shape"), cases((".npy", LONG), (".npy", TALL), (".zarr", WIDE))
)
def test_split_and_join(suffix, shape):
    make(suffix, shape)
    parts = run(f"split in{suffix} -n 3 --align --json").json["parts"]
    for index, value in marks(shape).items():
        (part,) = (part for part in parts if part["start"][0] <= index[0] < part["stop"][0])
        assert opened(part["path"])[index[0] - part["start"][0], *index[1:]] == value
    run(f"join in-parts -o out{suffix}")
    check_marks(f"out{suffix}", shape)


@pytest.mark.heavy
@pytest.mark.parametrize("suffix", [".npy", ".zarr"])
def test_split_on_an_inner_axis_and_verify(suffix):
    make(suffix, WIDE)
    run(f"split in{suffix} -n 3 -a 1 --checksum")
    run("verify in-parts")
    run(f"join in-parts -o out{suffix}")
    check_marks(f"out{suffix}", WIDE)


@pytest.mark.parametrize("mode", quick_only([*COPYING, "minimum"], *COPYING))
@pytest.mark.parametrize(("suffix", "shape"), cases((".npy", LONG)))
def test_pad(suffix, shape, mode):
    source = make(suffix, shape)
    run(
        f"pad in{suffix} --width 2 --mode {mode} -o out{suffix}"
        + " --value 9" * (mode == "constant")
    )
    check_marks(f"out{suffix}", shape, 2)
    # The pad at the far corner depends on that corner alone, which holds the least value too.
    corner = np.asarray(source[(slice(-3, None),) * len(shape)])
    expected = np.pad(corner, 2, mode, **({"constant_values": 9} if mode == "constant" else {}))
    last = (slice(-2, None),) * len(shape)
    np.testing.assert_array_equal(opened(f"out{suffix}")[last], expected[last])
