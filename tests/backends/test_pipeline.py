"""How the GPU backend uses a device, as the stand-in sees it."""

import numpy as np
import pytest

from arraysplit_cli import backends
from arraysplit_cli.backends.gpu.card import Card
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.box import Box
from tests.backends.slabs import check, folded, grid, slab_of
from tests.backends.stand_in import PINNED
from tests.strategies import noise

VALUES = noise((200, 300), "f4")
COLUMNS = grid([0, 200], range(301))


@pytest.fixture
def rearranger(runtime):
    rearranger = backends.load("gpu").rearranger()
    runtime.launches.clear()
    return rearranger


def test_a_missing_wait_gives_wrong_values(rearranger, monkeypatch):
    monkeypatch.setattr(Card, "wait", lambda card: None)
    with pytest.raises(AssertionError, match="wrong values"):
        check(rearranger, slab_of(VALUES, outputs=COLUMNS), VALUES)


def test_a_device_that_gives_wrong_values_is_refused_at_once(runtime, monkeypatch):
    monkeypatch.setattr(Card, "wait", lambda card: None)
    with pytest.raises(Refusal, match="GPU 0 gave wrong values"):
        backends.load("gpu")


def test_each_step_is_one_launch_for_all_parts(rearranger, runtime):
    folds, block, expected = folded(VALUES, "edge", Box((0, -1), (200, 301)))
    check(rearranger, slab_of(block, COLUMNS, grid([0, 200], range(303)), folds=folds), expected)
    assert [launch.kernel for launch in runtime.launches] == ["gather_4", "pad_4", "scatter_4"]
    assert rearranger.device_bytes == expected.nbytes


def test_buffers_are_reused(rearranger, runtime):
    check(rearranger, slab_of(VALUES, outputs=COLUMNS), VALUES)
    before = runtime.calls["malloc"], runtime.calls["hostAlloc"]
    check(rearranger, slab_of(VALUES, inputs=COLUMNS), VALUES)
    check(rearranger, slab_of(VALUES[:50]), VALUES[:50])
    assert (runtime.calls["malloc"], runtime.calls["hostAlloc"]) == before


def test_memory_is_bounded_however_much_the_outputs_overlap(rearranger, runtime):
    check(rearranger, slab_of(VALUES[:150]), VALUES[:150])  # Its buffers must not linger.
    windows = [Box((0, start), (200, start + 100)) for start in range(0, 200, 2)]
    check(rearranger, slab_of(VALUES, outputs=windows), VALUES)
    assert rearranger.device_bytes > 30 * VALUES.nbytes
    assert runtime.peaks[PINNED] < 1.2 * VALUES.nbytes
    assert runtime.peaks[0] < 2.4 * VALUES.nbytes


def test_memory_is_freed_but_not_under_a_part_that_is_still_held(runtime):
    (part,) = backends.load("gpu").rearranger().rearrange(slab_of(VALUES))
    assert [allocation.home for allocation in runtime.live()] == [PINNED]
    assert part.tobytes() == VALUES.tobytes()
    del part
    assert not runtime.live()


def test_the_stand_in_checks_a_kernels_arguments(runtime):
    card = Card(0)
    memory = card.allocate(64)
    pointers = (np.uint64(memory.address),) * 3
    with card.selected():
        with pytest.raises(TypeError, match="Unsupported type"):
            card._kernels["pad_1"]((1,), (256,), (*pointers, 0, VALUES))
        card._kernels["pad_1"]((1,), (256,), (*pointers, 0, np.int32(0)))
        with pytest.raises(AssertionError):
            card.wait()
