"""What every backend must do, bit for bit: on the CPU, on the stand-in, and on a card if any."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arraysplit_cli.backends import Input, Slab
from arraysplit_cli.backends.gpu import launches
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.elements import TEXT
from arraysplit_cli.plan.boundary import FOLDING_MODES
from tests.backends.slabs import check, folded, grid, slab_of
from tests.strategies import DTYPES, noise, shapes

ORDERS = st.sampled_from("CF")
ELEMENTS = st.sampled_from([*DTYPES, "V24", "V48", "V1000"])
each_order = pytest.mark.parametrize("order", "CF")


@st.composite
def boxes_in(draw, shape):
    starts = [draw(st.integers(0, n - 1)) for n in shape]
    stops = [draw(st.integers(start + 1, n)) for start, n in zip(starts, shape, strict=True)]
    return Box(tuple(starts), tuple(stops))


@st.composite
def tilings(draw, shape):
    """Cut one box at a time, so that they need not form a grid."""
    boxes = [Box.of(shape)]
    for _ in range(draw(st.integers(0, 5))):
        box = boxes.pop(draw(st.integers(0, len(boxes) - 1)))
        axis = draw(st.integers(0, len(shape) - 1))
        low, high = box.start[axis], box.stop[axis]
        cut = draw(st.integers(low, high))
        halves = box.with_range(axis, low, cut), box.with_range(axis, cut, high)
        boxes += [half for half in halves if not half.is_empty]
    return boxes


def outputs_in(shape):
    return tilings(shape) | st.lists(boxes_in(shape), min_size=1, max_size=5)


def test_any_inputs_become_any_outputs(backend):
    rearranger = backend.rearranger()  # One for all, so that its buffers are reused.

    @given(st.data(), shapes(1, 12, 4), ELEMENTS, ORDERS)
    def holds(data, shape, dtype, order):
        values = noise(shape, dtype)
        inputs, outputs = data.draw(tilings(shape)), data.draw(outputs_in(shape))
        check(rearranger, slab_of(values, inputs, outputs, order), values)

    holds()


@pytest.mark.parametrize("mode", FOLDING_MODES)
def test_any_window_is_padded_as_numpy_pads(backend, mode):
    rearranger = backend.rearranger()

    @given(st.data(), shapes(1, 7), ELEMENTS, ORDERS)
    def holds(data, shape, dtype, order):
        starts = [data.draw(st.just(0) | st.integers(-15, 15)) for _ in shape]
        lengths = [data.draw(st.just(n) | st.integers(1, 20)) for n in shape]
        window = Box.of(tuple(lengths)).moved_by(tuple(starts))
        folds, block, expected = folded(noise(shape, dtype), mode, window)
        inputs, outputs = data.draw(tilings(block.shape)), data.draw(outputs_in(window.shape))
        check(rearranger, slab_of(block, inputs, outputs, order, folds), expected)

    holds()


CUTS = {
    "wide": ([0, 5], [0, 8192, 20_480, 40_000]),
    "wide and odd": ([0, 5], [0, 9001, 20_000, 40_001]),
    "one thin and one wide": ([0, 40], [0, 1, 3000]),
    "narrow": ([0, 20_001], range(4)),
    "many": ([0, 70], range(0, 3 * 300 + 1, 3)),
    "rows": (range(0, 301, 3), [0, 77]),
    "grid": ([0, 9, 30], [0, 16, 17, 48], [0, 32, 80]),
}


@each_order
@pytest.mark.parametrize("cut", CUTS)
def test_slabs_of_many_tiles_are_cut_and_joined(backend, cut, order):
    rearranger, edges = backend.rearranger(), CUTS[cut][:: 1 if order == "C" else -1]
    for dtype in ("u1", "u2", "f4", "f8", "c16"):
        values = noise(tuple(axis[-1] for axis in edges), dtype)
        check(rearranger, slab_of(values, outputs=grid(*edges), order=order), values)
        check(rearranger, slab_of(values, inputs=grid(*edges), order=order), values)


@pytest.mark.parametrize("mode", FOLDING_MODES)
@pytest.mark.parametrize(
    "window", [((-2, -70), (9, 1100)), ((-3, 0), (8, 1000)), ((1, 600), (4, 1300))]
)
def test_long_rows_are_padded(backend, mode, window):
    for dtype in ("u1", "u2", "f4", "f8", "c16", "V12"):
        folds, block, expected = folded(noise((6, 1000), dtype), mode, Box(*window))
        check(backend.rearranger(), slab_of(block, folds=folds), expected)


def test_few_blocks_stride_over_many_tiles(backend, monkeypatch):
    monkeypatch.setattr(launches, "MAX_BLOCKS", 3)
    folds, block, expected = folded(noise((90, 700), "f4"), "wrap", Box((-1, -1), (91, 701)))
    inputs, outputs = grid([0, 90], [0, 301, 700]), grid([0, 92], [0, 5, 400, 702])
    check(backend.rearranger(), slab_of(block, inputs, outputs, folds=folds), expected)


def test_overlapping_outputs_may_add_up_to_many_slabs(backend):
    values = noise((30, 200), "u2")
    outputs = [Box((0, start), (30, start + 60)) for start in range(141)]
    check(backend.rearranger(), slab_of(values, grid([0, 30], [0, 7, 200]), outputs), values)


@pytest.mark.parametrize("copies", [1, 3])
def test_a_slab_may_have_no_axes(backend, copies):
    value = noise((1,), ">c16").reshape(())
    check(backend.rearranger(), slab_of(value, outputs=[Box((), ())] * copies), value)


@each_order
def test_a_slab_may_have_64_axes(backend, order):
    edges = [[0, 1, 3] if axis % 21 == 0 else [0, 1 + (axis % 20 == 1)] for axis in range(64)]
    values = noise(tuple(axis[-1] for axis in edges), "u2")
    check(backend.rearranger(), slab_of(values, grid(*edges), grid(*edges)[::-1], order), values)


def test_strings_are_moved_and_no_device_is_credited(backend):
    values, rearranger = np.array([["a", "bb", "é"], ["", "e", "f"]], TEXT), backend.rearranger()
    whole = Input(Box.of((2, 3)), partial(np.copyto, src=values))
    slab = Slab(TEXT, "C", (2, 3), [whole], None, grid([0, 2], [0, 1, 3]))
    parts = [part.tolist() for part in rearranger.rearrange(slab)]
    assert parts == [part.tolist() for part in np.split(values, [1], 1)]
    assert rearranger.device_bytes == 0


def test_a_worker_outlives_a_slab_that_was_given_up(backend):
    rearranger, outputs = backend.rearranger(), grid([0, 9], [0, 4, 9])
    next(rearranger.rearrange(slab_of(noise((9, 9), "f4", seed=1), outputs=outputs)))
    values = noise((9, 9), "f4", seed=2)
    check(rearranger, slab_of(values, outputs=outputs), values)


def test_workers_do_not_disturb_each_other(backend):
    def work(seed):
        rearranger = backend.rearranger()
        for rows in range(20, 200, 20):
            values = noise((rows, 50), "f4", seed)
            inputs, outputs = grid([0, rows], [0, 9, 50]), grid([0, rows], [0, 20, 31, 50])
            check(rearranger, slab_of(values, inputs, outputs), values)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
