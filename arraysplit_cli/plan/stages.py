"""Cutting a plan whose chunks cross into stages, each of which fits in memory.

Maps in chunks of (1, 180, 360) are to become time series in chunks of (4000, 10, 10). One slab
would have to cover both, which is the whole array. So a first stage reads slabs of whole source
chunks, say (64, 180, 360), and a last stage writes slabs of whole output chunks, say
(4000, 10, 120). Between them lies an intermediate whose blocks are the cells that both grids cut,
here (64, 10, 120). Each chunk is then decoded or encoded once, and each block is moved whole.

A plan whose rows are scattered, as a shuffle's are, begins with a stage that puts them in bands.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod, sqrt
from typing import NamedTuple

from arraysplit_cli.lazy import CALL_BYTES, SEEK_BYTES
from arraysplit_cli.lazy.stored import Stored
from arraysplit_cli.model.box import Shape, replaced
from arraysplit_cli.model.layout import Layout, axes_inward_out
from arraysplit_cli.model.tiling import Spans, Tiling
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.routes import Route, survey
from arraysplit_cli.plan.slabs import LARGE_SLAB_BYTES, MIB, SLAB_BYTES, SlabModel

BLOCKS = "blocks"
"""This names the format of an intermediate, and the encoding of its layout."""
SMALL_BYTES = 64 * MIB
"""An array of this size is too quick to be worth stages, if it fits without them."""
_BLOCK_COST_BYTES, _TASK_COST_BYTES = 4 * CALL_BYTES, 32 * CALL_BYTES
"""Writing and reading a block, and starting a task, cost as much as copying so many bytes."""
_PASS_COST = 12
"""One more pass through a file costs as much as so many copies of each byte."""
_RUN_BYTES = 2**16
"""A flat side begins with runs of this length."""
_MOST_STAGES = 5
_WORTH_STAGES = 3
"""A plan that fits in one pass gets stages only if they are so many times faster."""


class Stage(NamedTuple):
    """A pass that fills an intermediate."""

    plan: Plan
    edges: list[list[int]]
    """The intermediate's blocks lie between these edges on each axis."""


def may_have_stages(plan: Plan) -> bool:
    """Elements of variable length have no place in a flat file, and moved chunks need no slab."""
    is_plain = not (plan.dtype.hasobject or plan.slab)
    is_plain &= len(plan.shape) > 1 or plan.source.scattered_axis is not None
    return is_plain and survey(plan)[Route.VALUES] > 0


def least_memory(plan: Plan, copies: int) -> int:
    """Return what one thread needs to do the plan in stages, which its largest chunk sets."""
    return max(model.memory(model.smallest()) for model in _end_models(plan, copies))


def choose_band(model: SlabModel, memory: int) -> Shape | None:
    """Return the slab of a stage that puts scattered rows in bands, or None if none is needed."""
    plan, axis = model.plan, model.plan.source.scattered_axis
    if axis is None or not may_have_stages(plan) or not model.reads_at_random(memory):
        return None
    from arraysplit_cli.model.index_map import IndexMap

    banding = _to_flat(plan)
    if rows := (maps := plan.source.maps).get(axis):
        ordered = IndexMap(rows.indices, rows.sorted_spread)
        banding = banding._replace(source=plan.source.but(maps={**maps, axis: ordered}))
    model = SlabModel(banding, model.extra_copies)
    # The next stage reads runs of about the square of a slab's size, divided by the array's size.
    enough = sqrt(banding.nbytes * 2 * SEEK_BYTES)
    is_by_rows = plan.source.is_by_rows
    slab = model.smallest() if is_by_rows and len(plan.shape) == 1 else model.schedule(memory).slab
    enough = max(enough, SLAB_BYTES) if is_by_rows else enough
    return model.lengthened(slab, axis, memory, min(enough, plan.nbytes / 8))


def in_bands(plan: Plan, slab: Shape) -> tuple[Stage, Plan]:
    """Return the stage that puts scattered rows in bands, and the plan that goes on from it."""
    axis = plan.source.scattered_axis
    assert axis is not None
    first, second = plan.source.in_bands(slab[axis])
    banding = _to_flat(plan)._replace(source=first, slab=slab)
    written = Stored(plan.shape, plan.dtype, banding.outputs)
    rest = plan._replace(source=second.but(below=written, converts=False).with_tiles())
    return Stage(banding, [[0, length] for length in plan.shape]), rest


def _to_flat(plan: Plan) -> Plan:
    outputs = Tiling.single(plan.shape, Layout(plan.dtype, plan.order, flat=True))
    return plan._replace(outputs=outputs, boundary=None)


def choose_slabs(model: SlabModel, memory: int) -> list[Shape]:
    """Return the slab of each stage, or nothing if one pass in `memory` bytes is good enough."""
    plan = model.plan
    fits = model.memory(model.smallest()) <= memory
    if fits and plan.nbytes <= SMALL_BYTES:
        return []
    one_pass = model.cost(model.schedule(memory).slab) if fits else float("inf")
    if one_pass < _WORTH_STAGES * _PASS_COST or not may_have_stages(plan):
        return []
    first, last = models = _end_models(plan, model.extra_copies)
    if any(end.memory(end.smallest()) > memory for end in models):
        return []

    def cost(slabs: Sequence[Shape]) -> float:
        """Return the time for each byte, where a copy in memory takes 1."""
        blocks = sum(_BLOCK_COST_BYTES / prod(map(min, *pair)) for pair in pairwise(slabs))
        tasks = sum(_TASK_COST_BYTES / prod(slab) for slab in slabs)
        ends = first.cost(slabs[0]) + last.cost(slabs[-1]) + _PASS_COST * (len(slabs) - 2)
        return ends + (blocks + tasks) / model.itemsize

    def grown(ends: list[Shape]) -> Iterator[list[Shape]]:
        yield from ([slab, ends[1]] for slab in _doubled(first, ends[0], memory))
        yield from ([ends[0], slab] for slab in _doubled(last, ends[1], memory))

    ends = [_start(first, plan.sources, memory), _start(last, plan.outputs, memory)]
    while (best := min(grown(ends), key=cost, default=ends)) and cost(best) < 0.99 * cost(ends):
        ends = best
    plain = SlabModel(_through(last.plan), model.extra_copies)
    chains = [_between(ends[0], ends[1], count) for count in range(2, _MOST_STAGES + 1)]
    fitting = [c for c in chains if all(plain.memory(slab) <= memory for slab in c[1:-1])]
    slabs = min(fitting, key=cost)
    return slabs if _WORTH_STAGES * cost(slabs) < one_pass else []


def _end_models(plan: Plan, copies: int) -> tuple[SlabModel, SlabModel]:
    return SlabModel(_through(plan), copies), SlabModel(_from_intermediate(plan), copies)


def _start(model: SlabModel, side: Tiling, memory: int) -> Shape:
    """Return the smallest slab of an end stage. For a flat side it has long runs, if they fit."""
    slab, layout = model.smallest(), side.layouts[0]
    for axis in layout.inward_out(len(slab)) if layout.chunk is None else ():
        longest = min(max(side.spans[axis].lengths), model.lengths[axis])
        while slab[axis] < longest and prod(slab) * model.itemsize < _RUN_BYTES:
            if not model.allows(
                larger := replaced(slab, axis, min(2 * slab[axis], longest)), memory
            ):
                return slab
            slab = larger
    return slab


def _doubled(model: SlabModel, slab: Shape, memory: int) -> Iterator[Shape]:
    for axis in axes_inward_out(len(slab), model.plan.order):
        larger = replaced(slab, axis, min(2 * slab[axis], model.lengths[axis]))
        if prod(larger) * model.itemsize <= LARGE_SLAB_BYTES and model.allows(larger, memory):
            yield larger


def _between(first: Shape, last: Shape, count: int) -> list[Shape]:
    """Return `count` slabs whose lengths go from `first` to `last` by equal factors."""
    middle = [
        tuple(
            int(a * (b / a) ** (step / (count - 1))) or 1 for a, b in zip(first, last, strict=True)
        )
        for step in range(1, count - 1)
    ]
    return [first, *middle, last]


def in_stages(plan: Plan, slabs: Sequence[Shape]) -> tuple[list[Stage], Plan]:
    """Return the stages that fill intermediates, and the plan that then fills the outputs.

    The first stage pads, so a pad's values are the same however many stages there are.
    """
    last = _from_intermediate(plan)
    plans = [_through(plan), *[_through(last)] * (len(slabs) - 2), last]
    plans = [each._replace(slab=slab) for each, slab in zip(plans, slabs, strict=True)]
    stages = [
        Stage(
            writer,
            [sorted({*_edges(writer, a), *_edges(reader, a)}) for a in range(len(plan.shape))],
        )
        for writer, reader in pairwise(plans)
    ]
    return stages, plans[-1]


def _layout(plan: Plan) -> Layout:
    return Layout(plan.dtype, plan.order, encoding=BLOCKS)


def _through(plan: Plan) -> Plan:
    """Return a plan that copies all that the outputs span, with its pad, into an intermediate."""
    bounds = zip(plan.shape, *plan.outputs.extent, strict=True)
    spans = tuple(Spans([0, length], [start], [stop]) for length, start, stop in bounds)
    return plan._replace(outputs=Tiling(spans, (0,) * len(spans), [_layout(plan)]), direct=False)


def _from_intermediate(plan: Plan) -> Plan:
    """Return a plan that fills the outputs from an intermediate, on whose canvas they lie whole."""
    extent = plan.outputs.extent
    spans = tuple(s.moved_by(-low) for s, low in zip(plan.outputs.spans, extent.start, strict=True))
    source = Stored(extent.shape, plan.dtype, Tiling.single(extent.shape, _layout(plan)))
    return Plan(source, replace(plan.outputs, spans=spans), array=plan.array, direct=False)


def _edges(plan: Plan, axis: int) -> Iterator[int]:
    """Yield where the regions of a plan's slabs begin and end, counted from its first element."""
    schedule = SlabModel(plan).schedule(0)
    spans = plan.outputs.spans[axis]
    layout = plan.outputs.layouts[0]
    start, stop = (end[axis] for end in plan.outputs.extent)
    yield from (0, stop - start)
    grids = (schedule.slab, layout.chunk or schedule.grain), (schedule.task, layout.shard)
    for step, unit in ((step[axis], unit[axis]) for step, unit in grids if unit):
        for line in range(start - start % step + step, stop, step) if step < stop - start else ():
            # A slab takes whole chunks, so its region ends at the next edge of an output's chunk.
            holding = spans.holding(line, line + 1)
            for piece in (*holding[:1], *holding[-1:]):
                yield min(line + (spans.starts[piece] - line) % unit, spans.stops[piece]) - start
