from itertools import pairwise, product
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.partition import permutation
from arraysplit_cli.partition.row_order import Labels, RowOrder

SEEDS = st.none() | st.integers(0, 2**32 - 1)


def labels_of(values):
    texts, codes = np.unique(values, return_inverse=True)
    return Labels(texts, codes.astype("u4"))


def dealt(dealing, edges):
    order, edges = dealing.deal(edges)
    assert sorted(order.indices) == list(range(edges[-1]))
    return [order.indices[start:stop] for start, stop in pairwise(edges)]


@st.composite
def labelled(draw, most=12):
    values = np.array(draw(st.lists(st.integers(0, most), min_size=1, max_size=80)))
    cuts = draw(st.lists(st.integers(0, len(values)), max_size=7))
    return values, [0, *sorted(cuts), len(values)]


@pytest.mark.parametrize("length", [0, 1, 7, 70_001])
def test_a_shuffle_is_numpys_permutation(length):
    order, _ = RowOrder(5).deal([0, length])
    assert np.array_equal(order.indices, np.random.RandomState(5).permutation(length))


@given(labelled(), SEEDS)
def test_strata_are_within_one_of_their_share(case, seed):
    values, edges = case
    parts = dealt(RowOrder(seed, strata=labels_of(values)), edges)
    assert list(map(len, parts)) == list(np.diff(edges))
    turn = np.argsort(np.random.RandomState(seed).permutation(len(values)))
    for rows, label in product(parts, set(values)):
        share = (values == label).sum() * len(rows) / len(values)
        assert np.floor(share) <= (values[rows] == label).sum() <= np.ceil(share)
        assert (np.diff((rows if seed is None else turn[rows]).astype(int)) > 0).all()


def test_many_labels_are_stratified_over_many_sizes():
    random = np.random.default_rng(0)
    values = random.zipf(1.3, 150_000) % 1000
    edges = [0, *sorted(random.integers(len(values), size=60).tolist()), len(values)]
    for rows in dealt(RowOrder(1, strata=labels_of(values)), edges):
        shares = np.bincount(values) * len(rows) / len(values)
        assert (abs(np.bincount(values[rows], minlength=1000) - shares) < 1).all()


@given(labelled(most=5), SEEDS)
def test_a_few_groups_give_the_nearest_sizes_that_there_are(case, seed):
    values, edges = case[0], [*case[1][:-1][:3], len(case[0])]
    parts, sizes = dealt(RowOrder(seed, groups=labels_of(values)), edges), np.diff(edges)
    assert sum(len(set(values[rows])) for rows in parts) == len(set(values))
    counts = np.unique(values, return_counts=True)[1]
    errors = (
        ((np.bincount(own, counts, len(sizes)) - sizes) ** 2).sum()
        for own in product(range(len(sizes)), repeat=len(counts))
    )
    slack = 0 if seed is None else 2 * (0.04 * len(values)) ** 2
    assert ((list(map(len, parts)) - sizes) ** 2).sum() <= min(errors) + slack


@pytest.mark.parametrize("edges", [[0, 16_000, 18_000, 20_000], list(range(0, 20_001, 500))])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_many_groups_come_close_to_the_sizes_and_the_strata(edges, is_mixed):
    random = np.random.default_rng(1)
    groups = random.integers(40, size=20_000) * random.integers(60, size=20_000)
    classes = random.choice(4, 20_000, p=[0.6, 0.3, 0.07, 0.03]) if is_mixed else groups % 3
    groups = np.where(groups == 0, np.arange(20_000) % 90 * 3 + 3000, groups)
    for strata in (None, labels_of(classes)):
        parts = dealt(RowOrder(3, strata, labels_of(groups)), edges)
        assert sum(len(set(groups[rows])) for rows in parts) == len(set(groups))
        assert abs(list(map(len, parts)) - np.diff(edges)).max() <= 3
        for rows in parts if strata else ():
            shares = np.bincount(classes) * len(rows) / len(classes)
            assert abs(np.bincount(classes[rows]) - shares).max() <= 4


def test_the_seed_chooses_the_groups():
    groups = labels_of(np.arange(3000) // 10)
    first, second = (dealt(RowOrder(seed, groups=groups), [0, 2400, 3000])[1] for seed in (0, 1))
    assert len(set(first) & set(second)) < 300


@pytest.mark.parametrize("edges", [[0, 1280, 1600], [0, 1280, 1440, 1600]])
def test_seeds_differ_among_a_few_unequal_groups(edges):
    groups = labels_of(np.repeat(range(8), [40, 90, 130, 165, 185, 240, 330, 420]))
    each = [dealt(RowOrder(seed, groups=groups), edges) for seed in range(10)]
    assert len({frozenset(parts[-1]) for parts in each}) >= 4
    assert all(abs(list(map(len, parts)) - np.diff(edges)).max() <= 64 for parts in each)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=60), st.integers(1, 20))
def test_two_maps_in_bands_do_the_work_of_one(indices, length):
    first, second = IndexMap(np.array(indices, "u4")).in_bands(length)
    assert first.indices[second.indices].tolist() == indices
    if len(set(indices)) == len(indices):
        for start in range(0, len(indices), length):
            band = slice(start, start + length)
            assert sorted(first.indices[band]) == sorted(indices)[band]
        for start in range(len(indices)):
            runs = 1 + (np.diff(np.sort(second.indices[start : start + 7])) > 1).sum()
            assert runs <= -(-len(indices) // length)


@given(st.slices(20), st.slices(20), st.booleans(), st.booleans())
def test_maps_compose_as_indexing_does(first, second, first_listed, second_listed):
    def map_of(indices, listed):
        return IndexMap(np.array(indices, "u4") if listed else indices)

    outer = range(20)[first]
    both = map_of(outer, first_listed).then(map_of(range(len(outer))[second], second_listed))
    assert list(both.indices) == np.arange(20)[first][second].tolist()


@pytest.mark.parametrize("count", [0, 1, 2, 3, 64, 65, 66, 1000, 2**13 + 1, 70_000, 2**20 + 50_000])
def test_a_permutation_is_numpys(count):
    # Among few rows, most swaps meet another.
    with mock.patch.object(permutation, "_FEW_ROWS", 1):
        for seed in range(30 if count < 10**4 else 1):
            expected = np.random.RandomState(seed).permutation(count)
            assert np.array_equal(permutation.permutation(count, seed), expected)
