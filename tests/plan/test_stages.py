"""For any shapes, chunks and memory, every stage fits and little is read twice."""

import itertools
from bisect import bisect_left, bisect_right
from math import prod

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from arraysplit_cli.lazy.stored import Stored
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.model.tiling import Spans, Tiling
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.slabs import MIB, SlabModel
from arraysplit_cli.plan.stages import choose_slabs, in_stages, least_memory

FLOAT = np.dtype("f4")


def plan_of(shape, source, target, parts=1):
    def layout(chunk):
        return Layout(FLOAT, chunk=chunk, flat=chunk is None)

    cut = Spans.between([shape[0] * part // parts for part in range(parts + 1)])
    outputs = Tiling.grid(shape, [cut], [0], [layout(target)])
    return Plan(Stored(shape, FLOAT, Tiling.single(shape, layout(source))), outputs)


@st.composite
def crossings(draw):
    """Arrays of up to 4 GiB, whose chunks are each long where the others are short."""
    rank = draw(st.integers(2, 4))
    shape = tuple(
        draw(st.integers(int(2 ** (23 / rank)), int(2 ** (30 / rank)))) for _ in range(rank)
    )
    long = draw(st.sets(st.integers(0, rank - 1), min_size=1, max_size=rank - 1))

    def chunk(axes):
        lengths = [
            draw(st.integers(n // 3, n) if axis in axes else st.integers(1, 12))
            for axis, n in enumerate(shape)
        ]
        assume(2**9 <= prod(lengths) <= 2**22)
        return draw(st.sampled_from([tuple(lengths)] * 4 + [None]))

    return plan_of(shape, chunk(long), chunk(set(range(rank)) - long), draw(st.integers(1, 3)))


def elements_read(plan, edges):
    """Count, axis by axis, the elements of the cells between `edges` that the slabs meet."""
    schedule, total = SlabModel(plan).schedule(0), 1
    for axis, (lines, spans) in enumerate(zip(edges, plan.outputs.spans, strict=True)):
        step, count = schedule.slab[axis], 0
        unit = (plan.outputs.layouts[0].chunk or schedule.grain)[axis]
        for low in range(0, lines[-1], step):
            chunks = [
                (first, min(first + unit, stop))
                for start, stop in zip(spans.starts, spans.stops, strict=True)
                for first in range(
                    max(start, low + (start - low) % unit), min(stop, low + step), unit
                )
            ]
            if chunks:
                first, last = chunks[0][0], chunks[-1][1]
                count += lines[bisect_left(lines, last)] - lines[bisect_right(lines, first) - 1]
        total *= count
    return total


@settings(max_examples=100)
@given(crossings(), st.integers(0, 100))
def test_every_stage_fits_and_reads_the_array_once(plan, spare):
    model, memory = SlabModel(plan), least_memory(plan, 0) + spare * MIB
    slabs = choose_slabs(model, memory)
    if not slabs:
        assert model.memory(model.schedule(memory).slab) <= memory
        return
    stages, last = in_stages(plan, slabs)
    chunk = plan.sources.layouts[0].chunk or (1,) * len(plan.shape)
    edges = [[*range(0, n, step), n] for n, step in zip(plan.shape, chunk, strict=True)]
    for stage, slab in zip([*stages, (last, None)], slabs, strict=True):
        assert SlabModel(stage[0]).memory(slab) <= memory
        assert elements_read(stage[0], edges) == prod(plan.shape)
        edges = stage[1]


def test_maps_become_time_series_in_two_stages_with_large_blocks():
    model = SlabModel(plan_of((4000, 180, 360), (1, 180, 360), (4000, 10, 10)))
    first, last = choose_slabs(model, 100 * MIB)
    assert (first[1:], last[0]) == ((180, 360), 4000)
    assert prod(map(min, first, last)) * FLOAT.itemsize >= 2**17
    assert choose_slabs(model, 4000 * MIB) == []


def test_a_terabyte_takes_more_stages_rather_than_tiny_blocks():
    model = SlabModel(plan_of((350_000, 720, 1440), (1, 720, 1440), (350_000, 2, 2)))
    slabs = choose_slabs(model, 64 * MIB)
    assert len(slabs) > 2
    for pair in itertools.pairwise(slabs):
        assert prod(map(min, *pair)) * FLOAT.itemsize >= 2**13
