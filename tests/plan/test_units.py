import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from arraysplit_cli.model.box import Box
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.schedule import Schedule
from arraysplit_cli.plan.units import Workload


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 99)), max_size=6), st.integers(1, 40))
def test_stretches_tile_the_work_and_are_balanced(groups, count):
    workload = Workload([n for n, _ in groups], [n * size for n, size in groups])
    sizes = [size for n, size in groups for _ in range(n)]
    stretches = [workload.stretch(number, count) for number in range(count)]
    assert [unit for stretch in stretches for unit in stretch] == list(range(len(sizes)))
    for stretch in stretches:
        assert workload.bytes_of(stretch) == sum(sizes[unit] for unit in stretch)
        assert abs(workload.bytes_of(stretch) - sum(sizes) / count) <= max(sizes, default=0) + 1
    batches = workload.batches(count, workload.all - Ranges([(2, 5)]))
    left = [unit for batch in batches for unit in batch]
    assert left == [unit for unit in range(len(sizes)) if not 2 <= unit < 5]


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 4)), max_size=3),
    st.sampled_from("CF"),
    st.data(),
)
def test_a_run_of_tasks_is_a_few_boxes(axes, order, data):
    shape, step = tuple(n for n, _ in axes), tuple(step for _, step in axes)
    schedule = Schedule(Box.of(shape), step, step, (1,) * len(shape))
    start, stop = sorted(data.draw(st.integers(0, schedule.count)) for _ in range(2))
    expected, found = np.zeros(shape, int), np.zeros(shape, int)
    for number in range(start, stop):
        expected[schedule.box(number, order).slices] += 1
    for box in (boxes := list(schedule.boxes(range(start, stop), order))):
        found[box.slices] += 1
    assert (found == expected).all()
    assert len(boxes) <= 2 * len(shape) + 1
