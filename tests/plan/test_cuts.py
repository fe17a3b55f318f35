import json
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arraysplit_cli.errors import Refusal
from arraysplit_cli.partition import cuts
from tests.support import attempt

LENGTHS = st.integers(0, 40)


def pieces(rule, length):
    return [list(range(start, stop)) for start, stop in pairwise(rule.edges(length))]


def test_every_case_of_the_corpus(corpus):
    cases = [json.loads(line) for line in (corpus / "split_cases.jsonl").read_text().splitlines()]
    assert cases
    for case in cases:
        rule = "--exact --sections" if case["rule"] == "equal" else f"--{case['rule']}"
        result = attempt(
            f"split --json --shape '{case['shape']}' --axis {case['axis']} {rule} '{case['arg']}'",
            *["--squeeze"] * case["squeeze"],
        )
        if case["expect"] == "error":
            assert result.status in (1, 2), case
        else:
            assert [part["arrays"][0]["shape"] for part in result.json["parts"]] == case["expect"]


@pytest.mark.parametrize("exact", [False, True])
def test_sections_are_numpys_refusals_included(exact):
    for length in range(14):
        for count in range(-1, 16):
            try:
                expected = (np.split if exact else np.array_split)(np.arange(length), count)
            except (ValueError, ZeroDivisionError):
                with pytest.raises(Refusal):
                    cuts.Sections(count, exact).edges(length)
            else:
                assert pieces(cuts.Sections(count, exact), length) == [list(p) for p in expected]


@given(LENGTHS, st.lists(st.integers(-50, 50), max_size=4))
def test_indices_are_numpys_unless_it_would_duplicate(length, indices):
    expected = [list(part) for part in np.split(np.arange(length), indices)]
    rule = cuts.Indices(tuple(indices))
    if sum(map(len, expected)) == length:
        assert pieces(rule, length) == expected
    else:
        with pytest.raises(Refusal, match="must not decrease"):
            rule.edges(length)


@given(st.integers(1, 40), st.integers(1, 50))
def test_size_is_a_slicing_loop(length, size):
    expected = [list(range(length)[i : i + size]) for i in range(0, length, size)]
    assert pieces(cuts.Size(size), length) == expected


@given(st.integers(0, 2**62), st.lists(st.integers(0, 99), min_size=1, max_size=6).filter(any))
def test_fractions_lose_nothing_and_stay_within_one_of_their_share(length, weights):
    shares = tuple(Fraction(weight, sum(weights)) for weight in weights)
    lengths = [b - a for a, b in pairwise(cuts.Fractions(shares).edges(length))]
    assert sum(lengths) == length
    assert all(abs(n - share * length) < 1 for n, share in zip(lengths, shares, strict=True))


def test_align_takes_the_nearest_edge():
    assert cuts.aligned([0, 7, 9, 24, 98, 100], 16) == [0, 0, 16, 32, 100, 100]


def test_too_many_parts_are_refused_before_they_are_listed():
    with pytest.raises(Refusal, match="limit is 1,000,000"):
        cuts.Size(1).edges(2**62)
