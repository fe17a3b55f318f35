"""Fitting slabs, stages and threads under the cap on the whole process's memory."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import prod
from typing import NamedTuple

from arraysplit_cli import room
from arraysplit_cli.engine.copy.open_files import most_open_files
from arraysplit_cli.engine.executors import Capacity
from arraysplit_cli.engine.job import Resources
from arraysplit_cli.errors import Refusal, size_text
from arraysplit_cli.limits import (
    available_memory,
    group_memory,
    usable_cores,
)
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.elements import table_form
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.slabs import MIB, SLAB_BYTES, Schedule, SlabModel, median_line_bytes
from arraysplit_cli.plan.stages import (
    Stage,
    choose_band,
    choose_slabs,
    in_bands,
    in_stages,
    least_memory,
    may_have_stages,
)

DEFAULT_CAP = 512 * MIB
_CAP_PER_CORE = 128 * MIB
"""With more than four cores the default grows by this, up to a quarter of the memory."""
_ARRAY_BYTES = 5 * 2**10
"""Each array takes this much after it is planned, in open files, the journal and the manifest."""
_FEW_ROWS_RATIO = 12
"""A slab takes so many times the memory of its indices, so even a small array may get bands."""
_LEAST_SLABS = MIB
"""With less for each worker, a job would crawl."""
_CODEC_LIBRARIES = 12 * MIB
_STAGE_BYTES = 32 * MIB
"""A job in stages takes fewer threads rather than give each less, as its blocks would be tiny."""
_REQUEST_THREADS = 8
"""A thread mostly waits if its files are remote, so there are at least so many."""
_SMALL_FILE_THREADS, _SMALL_FILE_BYTES = 32, 2**18
"""Files this small take a request each and little memory, so they get more threads."""
_REQUEST_BYTES = 32 * MIB
"""The cache of remote metadata, the connections and their threads take this much."""

Grids = Sequence[tuple[Shape, ...]]
"""Each plan has the grids of its schedule, and then the slabs of any stages before it."""


class Budget(NamedTuple):
    plans: Sequence[Plan]
    """These fill the outputs. One that has stages reads its last intermediate."""
    schedules: Sequence[Schedule]
    stages: Sequence[Sequence[Stage]]
    workers: int
    peak: int
    """The whole process stays below this."""
    cap: int
    note: str | None = None

    @property
    def grids(self) -> Grids:
        pairs = zip(self.schedules, self.stages, strict=True)
        return [(*last.grids, *(s.plan.slab or () for s in stages)) for last, stages in pairs]

    @property
    def stage_count(self) -> int:
        return 1 + max(map(len, self.stages), default=0)

    @property
    def temporary_bytes(self) -> int:
        return sum(stage.plan.nbytes for stages in self.stages for stage in stages)


def fit(
    plans: Sequence[Plan],
    resources: Resources,
    capacity: Capacity,
    held: int,
    grids: Grids | None = None,
    no_stages: str | None = None,
    held_share: float = 0,
    other_need: Callable[[], int] = lambda: 0,
) -> Budget:
    """Choose the slabs, the stages and the threads of one process.

    Open files take `held` bytes, and `held_share` of any rise in the cap. A job that was begun
    earlier brings its `grids`. `no_stages` forbids stages, and is the advice for a job that would
    fit only with them. A refusal's advice is also enough for the `other_need` of another pass.
    """
    copies, base = (
        capacity.copies,
        capacity.resident + held + _fixed(plans, capacity.is_remote, not no_stages),
    )
    cap, note = resources.max_memory or 0, None
    if not cap:
        cap, note = _default(base, capacity, resources.jobs)
    # A file may have thousands of arrays, but few that differ in form.
    by_form = {plan.form: plan for plan in plans}
    model_of = cache(lambda form: SlabModel(by_form[form], copies))
    models, passes = [model_of(plan.form) for plan in plans], cache(_passes)
    if grids is None:
        needs = list(map(cache(partial(_least, room=cap - base, may_stage=not no_stages)), models))
    else:
        needs = list(map(_peak, map(passes, models, grids)))
    if base + (least := max(needs, default=_LEAST_SLABS)) > cap:
        model = models[needs.index(least)] if plans else None
        what = "the table" if _table_bytes(plans) else _largest_need(model)
        need = f"{what} needs {size_text(base + least)} of memory"
        if capacity.is_remote:
            need += " on each worker"
        if resources.max_memory:
            advice = _advice(max(base + least, other_need()), cap, held_share)
            if no_stages and model and base + _least(model, cap - base, True) <= cap:
                advice += f" {no_stages}"
            raise Refusal(f"{need}, and --max-memory is {size_text(cap)}. {advice}")
        if not capacity.is_remote and base + least > (available := available_memory()):
            raise Refusal(f"{need}, and this process can have {size_text(available)}.")
        cap, note = base + least, f"{need}, so that much is used."

    wanted = resources.jobs or capacity.threads
    if capacity.is_remote:
        wanted = min(wanted, capacity.threads)
    if grids is None and any(model.memory(model.smallest()) > least for model in set(models)):
        least = max(least, _STAGE_BYTES)
    wanted = min(wanted, most_open_files())
    workers = max(min(wanted, (cap - base) // least), 1)
    if grids is None:
        choose = partial(_choose_grids, memory=(cap - base) // workers, may_stage=not no_stages)
        chosen = list(map(cache(choose), models))
        grids = [own for own, _ in chosen]
    chains = [
        _passes(SlabModel(plan, copies), grid) if (chain := passes(model, grid))[1:] else chain
        for plan, model, grid in zip(plans, models, grids, strict=True)
    ]
    tasks = sum(each.schedule.count for chain in chains for each in chain)
    if workers < (useful := min(wanted, tasks)) and not note:
        note = (
            f"the memory cap of {size_text(cap)} leaves room for {workers} of {useful} threads. "
            f"For all, give --max-memory {(base + useful * least) // MIB + 2}MiB."
        )
    return Budget(
        [chain[-1].model.plan if chain[1:] else p for p, chain in zip(plans, chains, strict=True)],
        [chain[-1].schedule for chain in chains],
        [[each.stage for each in chain if each.stage] for chain in chains],
        *(workers, base + min(workers, tasks) * max(map(_peak, chains), default=0), cap, note),
    )


def least_need(plans: Sequence[Plan], copies: int = 0, may_stage: bool = True) -> int:
    """Return what `fit` needs at the least, besides the process as it is and its open files."""
    models = (SlabModel(plan, copies) for plan in {plan.form: plan for plan in plans}.values())
    least = max((_least(model, 0, may_stage) for model in models), default=_LEAST_SLABS)
    return _fixed(plans, False, may_stage) + least


def check_cap(what: str, needed: int, cap: int, held_share: float) -> None:
    if needed > cap:
        raise Refusal(
            f"{what} needs {size_text(needed)} of memory, and --max-memory is {size_text(cap)}. "
            + _advice(needed, cap, held_share)
        )


def _advice(needed: int, cap: int, held_share: float) -> str:
    """What a process takes before it begins varies a little from run to run."""
    enough = cap + (needed + 2 * MIB - cap) / (1 - held_share)
    return f"Raise it to {int(enough) // MIB}MiB."


def for_requests(plans: Sequence[Plan], capacity: Capacity) -> tuple[list[Plan], Capacity]:
    """Return the plans and the capacity for a pass that has URLs among its files."""
    are_small = all(
        max(model.piece_size, prod(model.smallest())) * model.itemsize <= _SMALL_FILE_BYTES
        for model in map(SlabModel, {plan.form: plan for plan in plans}.values())
    )
    least = _SMALL_FILE_THREADS if are_small else _REQUEST_THREADS
    threads = capacity.threads if capacity.is_remote else max(capacity.threads, least)
    # Answers arrive in buffers of their own, and the stored chunks of a slab wait to be decoded.
    resident, copies = capacity.resident + _REQUEST_BYTES, capacity.copies + 2
    plans = [plan._replace(has_latency=True) for plan in plans]
    return plans, capacity._replace(resident=resident, copies=copies, threads=threads)


class _Pass(NamedTuple):
    model: SlabModel
    schedule: Schedule
    stage: Stage | None = None


def _passes(model: SlabModel, grids: tuple[Shape, ...]) -> list[_Pass]:
    (slab, task, grain, *earlier), passes = grids, []
    plan, stages = model.plan, []
    if earlier and plan.source.scattered_axis is not None:
        stage, plan = in_bands(plan, earlier.pop(0))
        stages.append(stage)
    if earlier:
        later, plan = in_stages(plan, [*earlier, slab])
        stages += later
    for stage in stages:
        model = SlabModel(stage.plan, model.extra_copies)
        passes.append(_Pass(model, model.schedule(0), stage))
    model = SlabModel(plan, model.extra_copies) if stages else model
    return [*passes, _Pass(model, Schedule(plan.outputs.extent, slab, task, grain))]


def _fixed(plans: Sequence[Plan], is_remote: bool, may_stage: bool) -> int:
    """Return what the plans take whatever their slabs and threads are."""
    total = room.HEADROOM + len(plans) * _ARRAY_BYTES + _table_bytes(plans) + _spill_bytes(plans)
    return total + map_bytes(plans, is_remote, may_stage) + library_bytes(plans)


def library_bytes(plans: Sequence[Plan]) -> int:
    sides = (side for plan in plans for side in (plan.sources, plan.outputs))
    return _CODEC_LIBRARIES * any(x.chunk for side in sides for x in side.distinct_layouts)


def _spill_bytes(plans: Sequence[Plan]) -> int:
    if not (loose := [plan for plan in plans if plan.dtype.hasobject]):
        return 0
    from arraysplit_cli.engine.copy.spill import ROW_BYTES, may_spill

    rows = (plan.shape[plan.source.scattered_axis or 0] for plan in loose if may_spill(plan))
    return ROW_BYTES * max(rows, default=0)


def map_bytes(plans: Sequence[Plan], is_remote: bool = False, may_stage: bool = True) -> int:
    """Return the memory of the maps that stages add. This process holds the plans' own already."""
    nodes = (node for plan in plans for node in plan.source.nodes() if is_remote)
    own = {id(table): table.nbytes for node in nodes for table in node.tables}
    # Arrays whose rows are alike get the same bands, and share their two maps.
    banded = {
        (id(table), plan.nbytes, plan.sources.layouts[0].chunk): 2 * table.nbytes
        for plan in plans
        if may_stage and plan.source.scattered_axis is not None and not plan.dtype.hasobject
        for table in plan.source.tables
        if max(plan.nbytes, table.nbytes * _FEW_ROWS_RATIO) > SLAB_BYTES
    }
    return int(sum(own.values()) + sum(banded.values()))


def _table_bytes(plans: Sequence[Plan]) -> int:
    """A table is loaded whole, which may take a copy, and each output is put together whole."""
    tables = (plan for plan in plans if plan.dtype.hasobject and table_form(plan.dtype))
    return sum((2 * plan.sources.size + plan.outputs.size) * plan.itemsize for plan in tables)


def _peak(passes: Sequence[_Pass]) -> int:
    return max(each.model.memory(each.schedule.slab) for each in passes)


def _least(model: SlabModel, room: int, may_stage: bool) -> int:
    """Return what one thread needs: for one pass if that fits in `room`, or else for stages."""
    least = model.memory(model.smallest()) + _LEAST_SLABS
    if least > room and may_stage and may_have_stages(model.plan):
        return min(least, least_memory(model.plan, model.extra_copies) + _LEAST_SLABS)
    return least


def _choose_grids(
    model: SlabModel, memory: int, may_stage: bool
) -> tuple[tuple[Shape, ...], list[Plan]]:
    """The plans of any bands are returned too, since their maps are made again unless held."""
    bands, held = [], []
    if may_stage and (band := choose_band(model, memory)):
        stage, rest = in_bands(model.plan, band)
        model, bands, held = SlabModel(rest, model.extra_copies), [band], [stage.plan, rest]
    if (
        may_stage
        and model.plan.source.scattered_axis is None
        and (slabs := choose_slabs(model, memory))
    ):
        last = SlabModel(in_stages(model.plan, slabs)[1])
        return (*last.schedule(0).grids, *bands, *slabs[:-1]), held
    return (*model.schedule(memory).grids, *bands), held


def _default(base: int, capacity: Capacity, jobs: int | None) -> tuple[int, str | None]:
    """Return the cap for a user who names none, and a note if it is not the usual one."""
    if capacity.is_remote:
        return max(DEFAULT_CAP, base + DEFAULT_CAP // 2), None
    limit, cores = group_memory(), usable_cores()
    usual = max(DEFAULT_CAP, min(min(jobs or cores, cores) * _CAP_PER_CORE, limit // 4))
    # A device's libraries or a million inputs may alone fill the usual cap.
    cap = max(usual, base + max(capacity.room, DEFAULT_CAP // 8))
    if (allowed := limit * 3 // 4) < cap:  # The rest is for the page cache, which counts too.
        return (
            allowed,
            f"memory is limited to {size_text(limit)}, so the cap is {size_text(allowed)}.",
        )
    if cap > usual:
        return cap, f"{size_text(base)} is in use already, so the memory cap is {size_text(cap)}."
    return cap, None


def _largest_need(model: SlabModel | None) -> str:
    if model is None:
        return "the program"
    rows = max(model.plan.source.maps.values(), key=lambda map: map.nbytes, default=None)
    if rows and rows.nbytes > model.memory(model.smallest()):
        return f"the order of {len(rows):,} rows"
    chunk = max(model.source_chunk, model.output_chunk, key=prod)
    if (line := median_line_bytes(model.plan)) > max(prod(chunk) * model.itemsize, 2**20):
        return f"a median of lines of {size_text(line)} (see --stat-length)"
    if model.codec_bytes > prod(chunk) * model.itemsize:
        return f"the compression of chunks of {chunk}"
    return f"working on chunks of {chunk}" if prod(chunk) > 1 else "this job"
