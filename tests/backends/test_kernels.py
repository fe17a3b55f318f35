"""The kernels' source alone: far indices on the host, and compilation for a GPU."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arraysplit_cli.backends.gpu import launches
from arraysplit_cli.backends.gpu.card import kernel_source
from arraysplit_cli.model.box import Box
from arraysplit_cli.plan.boundary import Fold
from tests.backends.host import HostKernel
from tests.backends.slabs import grid
from tests.strategies import noise

ROWS, COLUMNS = 70_000, 70_001
"""A slab of more than 2**32 bytes, of which only the last rows are ever touched."""
TAIL = 3


@pytest.fixture
def sparse():
    def make(*shape):
        path = Path("sparse")
        array = np.memmap(path, np.uint8, "w+", shape=shape)
        path.unlink()
        return array

    return make


def run(launch, source, target, last_blocks=None):
    pointers = (source.ctypes.data, target.ctypes.data, launch.table.ctypes.data)
    scalars = list(map(np.uint64, (*pointers, *launch.scalars)))
    first = launch.blocks - last_blocks if last_blocks else 0
    HostKernel(kernel_source(), launch.kernel)(launch.blocks, launches.THREADS, scalars, first)


def move(kind, shape, boxes, itemsize=1, order="C"):
    places = launches.packing(boxes, itemsize)[:-1]
    return launches.move_parts(kind, shape, itemsize, order, boxes, places)


@pytest.mark.parametrize("kind", ["scatter", "gather"])
def test_a_part_may_be_longer_than_2_to_the_32(sparse, kind):
    slab, part = sparse(ROWS, COLUMNS), sparse(ROWS, COLUMNS - 6)
    ends = (slab[-TAIL:, 2:-4], part[-TAIL:])
    filled, found = ends if kind == "scatter" else ends[::-1]
    filled[...] = expected = noise(filled.shape, "u1")
    launch = move(kind, slab.shape, [Box((0, 2), (ROWS, COLUMNS - 4))])
    assert launch.kernel == f"{kind}_1" and part[:-TAIL].size > 2**32
    run(launch, *((slab, part) if kind == "scatter" else (part, slab)), last_blocks=20)
    assert np.array_equal(found, expected)
    assert not slab[-TAIL:, :2].any() and not slab[-TAIL:, -4:].any()


def test_a_part_may_start_beyond_2_to_the_32(sparse):
    slab, packed = sparse(ROWS, COLUMNS), sparse(2**32 + 64)
    slab[-2:, 5:8] = expected = noise((2, 3), "u1")
    box = Box((ROWS - 2, 5), (ROWS, 8))
    run(launches.move_parts("scatter", slab.shape, 1, "C", [box], [2**32 + 32]), slab, packed)
    assert packed[2**32 + 32 :][:6].tobytes() == expected.tobytes()


def test_a_pad_may_be_longer_than_2_to_the_32(sparse):
    block, padded = sparse(ROWS, COLUMNS), sparse(ROWS + 1, COLUMNS + 5)
    block[-TAIL:] = noise((TAIL, COLUMNS), "u1")
    folds = [Fold("reflect", ROWS, 0, ROWS + 1), Fold("reflect", COLUMNS, -2, COLUMNS + 3)]
    launch = launches.pad(folds, 1, "C")
    tiles = -(-padded.size // 2048)  # One to a block, so that the last blocks do the last rows.
    run(launch._replace(blocks=tiles), block, padded, last_blocks=150)
    assert np.array_equal(padded[-TAIL - 1 :], np.pad(block[-TAIL:], ((0, 1), (2, 3)), "reflect"))


@given(st.integers(1, 2**63 - 1) | st.integers(1, 1000), st.integers(0, 2**63 - 1))
def test_division_by_multiplying_is_exact(n, i):
    magic, shift = launches.divisor(n)
    assert magic < 2**64
    for number in (i, i // n * n, max(i // n * n - 1, 0), 2**63 - 1):
        assert (2 * number * magic >> 64) >> shift == number // n


@pytest.mark.parametrize(
    ("itemsize", "edges", "word"),
    [
        (1, ([0, 3], [0, 16, 64]), 16),
        (1, ([0, 3], [0, 8, 64]), 8),
        (1, ([0, 3], [0, 16, 65]), 1),
        (4, ([0, 3], [0, 1, 4]), 4),
        (6, ([0, 3], [0, 1, 4]), 2),
        (3, ([0, 16, 48], [0, 5]), 16),
        (1, ([0, 3], [0, 4, 8], [0, 4]), 16),
        (48, ([0, 3], [0, 1, 2]), 16),
    ],
)
def test_the_widest_aligned_word_is_used(itemsize, edges, word):
    for order, axes in (("C", edges), ("F", edges[::-1])):
        shape = tuple(axis[-1] for axis in axes)
        assert move("scatter", shape, grid(*axes), itemsize, order).kernel == f"scatter_{word}"


def test_a_pad_takes_unpadded_inner_axes_as_one_element():
    folds = [Fold("edge", 5, -1, 6), Fold("edge", 4, 0, 4), Fold("edge", 9, 2, 6)]
    assert launches.pad(folds, 1, "C").kernel == "pad_16"
    assert launches.pad(folds, 1, "F").kernel == "pad_1"


def test_the_host_build_notices_a_misaligned_word():
    launch, memory = move("scatter", (2, 8), grid([0, 2], [0, 4, 8])), np.zeros(256, np.uint8)
    with pytest.raises(AssertionError, match="misaligned"):
        run(launch, memory[1:], memory[128:])


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_the_kernels_compile_for_sm_90():
    assert "#include" not in kernel_source()  # NVRTC, which CuPy uses, has no headers.
    Path("kernels.cu").write_text(kernel_source())
    options = ["-std=c++17", "-arch=sm_90", "-cubin", "-Werror=all-warnings", "-Xptxas=-v"]
    done = subprocess.run(["nvcc", *options, "kernels.cu"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(f"entry function '{name}'" in done.stderr for name in launches.KERNELS)
