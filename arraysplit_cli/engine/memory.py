"""Fitting slabs, stages and threads under the cap on the whole process's memory."""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

from arraysplit_cli import room
from arraysplit_cli.engine.copy.open_files import most_open_files
from arraysplit_cli.engine.executors import Capacity
from arraysplit_cli.engine.job import Resources
from arraysplit_cli.errors import Refusal, size_text
from arraysplit_cli.limits import available_memory, group_memory, usable_cores
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.elements import table_form
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.schedule import Schedule
from arraysplit_cli.plan.slabs import MIB, SLAB_BYTES, SlabModel, median_line_bytes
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
_NO_STAGES_IN_SHARES = (
    "The job would fit in two stages, but --task cannot run those, as shares never wait for each "
    "other. Leave out --task, or use --scheduler in its place."
)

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


class Demand:
    """The memory that one pass over values asks of one process."""

    def __init__(
        self,
        plans: Sequence[Plan],
        capacity: Capacity,
        held: int = 0,
        may_stage: bool = True,
        held_share: float = 0,
    ) -> None:
        """Open files and uploads take `held` bytes, and `held_share` of any rise in the cap."""
        self.plans, self.capacity = plans, capacity
        self.may_stage, self.held_share = may_stage, held_share
        fixed = room.HEADROOM + len(plans) * _ARRAY_BYTES + library_bytes(plans)
        tables = _table_bytes(plans) + _spill_bytes(plans) + band_bytes(plans, may_stage)
        tables += _index_bytes(plans) if capacity.is_remote else 0  # This process has them already.
        self.base = capacity.resident + held + fixed + tables
        """The process takes this much whatever its slabs and threads are."""
        # A file may have thousands of arrays, but few that differ in form.
        by_form = {plan.form: plan for plan in plans}
        model_of = cache(lambda form: SlabModel(by_form[form], capacity.copies))
        self._models = [model_of(plan.form) for plan in plans]

    def least(self) -> int:
        """Return the lowest cap that the pass would fit under."""
        needs = (_least(model, 0, self.may_stage) for model in set(self._models))
        return self.base + max(needs, default=_LEAST_SLABS)

    def fit(
        self,
        resources: Resources,
        grids: Grids | None = None,
        other_need: Callable[[], int] = lambda: 0,
    ) -> Budget:
        """Choose the slabs, the stages and the threads. A job that was begun earlier brings its
        `grids`. A refusal's advice is also enough for the `other_need` of another pass."""
        base, models, passes = self.base, self._models, cache(_passes)
        cap, note = resources.max_memory or 0, None
        if not cap:
            cap, note = _default(base, self.capacity, resources.jobs)
        if grids is None:
            needs = {m: _least(m, cap - base, self.may_stage) for m in dict.fromkeys(models)}
        else:
            needs = {m: _peak(passes(m, own)) for m, own in zip(models, grids, strict=True)}
        if base + (least := max(needs.values(), default=_LEAST_SLABS)) > cap:
            largest = max(needs, key=needs.__getitem__, default=None)
            note = self._exceed(cap, bool(resources.max_memory), base + least, largest, other_need)
            cap = base + least

        wanted = min(resources.jobs or self.capacity.threads, most_open_files())
        if self.capacity.is_remote:
            wanted = min(wanted, self.capacity.threads)
        if grids is None and any(model.memory(model.smallest()) > least for model in needs):
            least = max(least, _STAGE_BYTES)
        workers = max(min(wanted, (cap - base) // least), 1)
        if grids is None:
            chosen = {m: _choose_grids(m, (cap - base) // workers, self.may_stage) for m in needs}
            grids = [chosen[model][0] for model in models]
        plans, chains = [], []
        for plan, model, own in zip(self.plans, models, grids, strict=True):
            if len(chain := passes(model, own)) > 1:  # Stages cannot be shared, as each is a file.
                chain = _passes(SlabModel(plan, model.extra_copies), own)
            plans.append(chain[-1].model.plan if len(chain) > 1 else plan)
            chains.append(chain)
        tasks = sum(each.schedule.count for chain in chains for each in chain)
        if workers < (useful := min(wanted, tasks)) and not note:
            note = (
                f"the memory cap of {size_text(cap)} leaves room for {workers} of {useful} "
                f"threads. For all, give --max-memory {(base + useful * least) // MIB + 2}MiB."
            )
        schedules = [chain[-1].schedule for chain in chains]
        stages = [[each.stage for each in chain if each.stage] for chain in chains]
        peak = base + min(workers, tasks) * max(map(_peak, chains), default=0)
        return Budget(plans, schedules, stages, workers, peak, cap, note)

    def _exceed(
        self,
        cap: int,
        is_typed: bool,
        needed: int,
        largest: SlabModel | None,
        other_need: Callable[[], int],
    ) -> str:
        """Return the note for a pass that needs more than its cap, or refuse it."""
        what = "the table" if _table_bytes(self.plans) else _largest_need(largest)
        need = f"{what} needs {size_text(needed)} of memory"
        if self.capacity.is_remote:
            need += " on each worker"
        if is_typed:
            message = over_cap(need, cap, max(needed, other_need()), self.held_share)
            spare = cap - self.base
            if not self.may_stage and largest and _least(largest, spare, True) <= spare:
                message += f" {_NO_STAGES_IN_SHARES}"
            raise Refusal(message)
        if not self.capacity.is_remote and needed > (available := available_memory()):
            raise Refusal(f"{need}, and this process can have {size_text(available)}.")
        return f"{need}, so that much is used."


def over_cap(need: str, cap: int, needed: int, held_share: float) -> str:
    """Return a refusal's message. It advises a little more, as a process varies from run to run."""
    enough = int(cap + (needed + 2 * MIB - cap) / (1 - held_share))
    return f"{need}, and --max-memory is {size_text(cap)}. Raise it to {enough // MIB}MiB."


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


def library_bytes(plans: Sequence[Plan]) -> int:
    sides = (side for plan in plans for side in (plan.sources, plan.outputs))
    return _CODEC_LIBRARIES * any(x.chunk for side in sides for x in side.distinct_layouts)


def _spill_bytes(plans: Sequence[Plan]) -> int:
    if not (loose := [plan for plan in plans if plan.dtype.hasobject]):
        return 0
    from arraysplit_cli.engine.copy.spill import ROW_BYTES, may_spill

    rows = (plan.shape[plan.source.scattered_axis or 0] for plan in loose if may_spill(plan))
    return ROW_BYTES * max(rows, default=0)


def _index_bytes(plans: Sequence[Plan]) -> int:
    nodes = (node for plan in plans for node in plan.source.nodes())
    return sum({id(table): table.nbytes for node in nodes for table in node.tables}.values())


def band_bytes(plans: Sequence[Plan], may_stage: bool) -> int:
    """Return the memory of the maps that put scattered rows in bands."""
    # Arrays whose rows are alike get the same bands, and share their two maps.
    banded = {
        (id(table), plan.nbytes, plan.sources.layouts[0].chunk): 2 * table.nbytes
        for plan in plans
        if may_stage and plan.source.scattered_axis is not None and not plan.dtype.hasobject
        for table in plan.source.tables
        if max(plan.nbytes, table.nbytes * _FEW_ROWS_RATIO) > SLAB_BYTES
    }
    return sum(banded.values())


def _table_bytes(plans: Sequence[Plan]) -> int:
    """A table is loaded whole, which may take a copy, and each output is put together whole."""
    tables = (plan for plan in plans if plan.dtype.hasobject and table_form(plan.dtype))
    return sum((2 * plan.sources.size + plan.outputs.size) * plan.itemsize for plan in tables)


def _peak(passes: Sequence[_Pass]) -> int:
    return max(each.model.memory(each.schedule.slab) for each in passes)


def _least(model: SlabModel, spare: int, may_stage: bool) -> int:
    """Return what one thread needs: for one pass if that fits in `spare`, or else for stages."""
    least = model.memory(model.smallest()) + _LEAST_SLABS
    if least > spare and may_stage and may_have_stages(model.plan):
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
