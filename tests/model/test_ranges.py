from hypothesis import given
from hypothesis import strategies as st

from arraysplit_cli.model.ranges import Ranges


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30))))
def test_ranges_are_a_set_in_the_fewest_runs(pairs):
    ranges, expected = Ranges(pairs), {n for start, stop in pairs for n in range(start, stop)}
    assert list(ranges) == [n for n in range(32) if n in ranges] == sorted(expected)
    assert len(ranges) == len(expected)
    assert len(ranges.to_json()) == sum(n - 1 not in expected for n in expected)


@given(st.sets(st.integers(0, 20)), st.sets(st.integers(0, 20)))
def test_ranges_combine_as_sets_do(first, second):
    ours, theirs = Ranges.of(first), Ranges.of(second)
    assert list(ours - theirs) == sorted(first - second)
    assert list(ours & theirs) == sorted(first & second)
    assert (ours | theirs).to_json() == Ranges.of(sorted(first | second)).to_json()


@given(st.lists(st.integers(0, 20)))
def test_numbers_may_come_in_any_order_and_more_than_once(numbers):
    assert Ranges.of(numbers).to_json() == Ranges((n, n + 1) for n in numbers).to_json()
    assert list(Ranges.of(numbers)) == sorted(set(numbers))
