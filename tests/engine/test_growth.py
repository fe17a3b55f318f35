"""Ten times the work takes about ten times the steps. Steps are counted, since times vary."""

from unittest import mock

import h5py
import numpy as np
import pytest

from arraysplit_cli.lazy import stored
from arraysplit_cli.model import index_map
from arraysplit_cli.partition import balancing
from arraysplit_cli.partition.row_order import Labels, RowOrder
from arraysplit_cli.plan.slabs import SlabModel
from tests.support import assert_all_same, assert_same, load, parts_of, run, save

TEXT = h5py.string_dtype()


def elements_read(line):
    """Count all elements from the lowest to the highest of each read, as they share their reads."""
    counts = []

    def gather(array, picks, out):
        counts.append(out.dtype.hasobject * np.prod([np.ptp(pick) + 1 for pick in picks]))
        real(array, picks, out)

    real = stored.gather
    small = mock.patch.object(SlabModel, "allows", lambda _, slab, memory: np.prod(slab) <= 64)
    with small, mock.patch.object(stored, "gather", gather):
        return run(line), sum(counts)


@pytest.mark.parametrize(
    ("name", "storage", "shape"),
    [
        ("in.h5", {}, (3000,)),
        ("in.h5", {"chunks": (16, 2)}, (1000, 2)),
        ("in.zarr", {"chunks": (32,), "dtype": str}, (1000,)),
    ],
)
def test_shuffled_strings_are_read_once_by_split_verify_and_join(name, storage, shape):
    values = np.array([f"céll{n}" * (n % 3) for n in range(np.prod(shape))], TEXT).reshape(shape)
    result, count = elements_read(f"split {save(name, values, **storage)} -n 3 --shuffle --json")
    order = np.random.RandomState(0).permutation(len(values))
    assert_all_same(parts_of(result), np.array_split(values[order], 3))
    assert count == values.size
    assert elements_read("verify in-parts")[1] <= 2 * values.size
    assert elements_read("join in-parts -o out.h5")[1] <= values.size
    assert_same(load("out.h5"), values)


@pytest.mark.parametrize("kind", ["arrays", "structs"])
def test_other_elements_of_variable_length_are_read_once_with_repeats_and_a_pad(kind):
    if kind == "arrays":
        values = np.fromiter((np.arange(n % 4) for n in range(600)), h5py.vlen_dtype("i8"))
    else:
        values = np.array([(n, f"s{n}") for n in range(600)], [("n", ">i2"), ("s", TEXT)])
    np.save("take.npy", rows := np.random.default_rng(0).integers(0, 600, 900))
    line = f"split {save('in.h5', values)} --take take.npy --size 400 --pad edge --json"
    result, count = elements_read(line)
    assert_all_same(parts_of(result), np.split(values[np.pad(rows, (0, 300), "edge")], 3))
    assert count <= 700


def labels(codes):
    return Labels(*np.unique(codes, return_inverse=True))


def test_a_swap_of_groups_costs_their_cells_and_not_all_labels():
    random, sizes = np.random.default_rng(0), []
    strata, groups = labels(random.integers(0, 2000, 4000)), labels(random.integers(0, 400, 4000))

    def zeros(shape, *more, **named):
        sizes.append(np.prod(shape))
        return real(shape, *more, **named)

    real = np.zeros
    with mock.patch.object(np, "zeros", zeros):
        RowOrder(None, strata, groups).deal([0, 2000, 4000])
    assert max(sizes) <= 2 * 2000


@pytest.mark.parametrize("count", [3, 3000])
def test_the_gains_of_swaps_are_the_changes_in_the_squared_errors(count):
    random = np.random.default_rng(count)
    table = np.zeros((9, count), int)
    np.add.at(table, (np.arange(450) % 9, random.integers(0, count, 450)), 1)
    groups = balancing._Groups(*table.nonzero(), table[table > 0], count)
    a, b = random.integers(-9, 9, (2, count + 1))
    vectors = np.vstack([np.column_stack([table, table.sum(1)]), np.zeros(count + 1)])
    moved = vectors[[0, 2, 4, 9], None] - vectors[[1, 8, 9]]
    expected = (a**2 + b**2 - (a - moved) ** 2 - (b + moved) ** 2).sum(2) / 2
    assert_same(groups.gains(np.array([0, 2, 4]), np.array([1, 8]), 1.0 * (a - b)), expected)


def test_sorting_by_many_labels_does_not_go_through_them_all_for_each_block(monkeypatch):
    monkeypatch.setattr(index_map, "BLOCK", 16)
    keys = np.random.default_rng(0).integers(0, 1000, 4000)
    key = mock.Mock(side_effect=keys.__getitem__)
    places = index_map.sorted_places(np.bincount(keys, minlength=1000), key)
    assert np.array_equal(np.argsort(places), np.argsort(keys, kind="stable"))
    assert key.call_count * 1000 <= 2 * 4000
