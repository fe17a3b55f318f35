"""Fitting slabs and workers under the cap on the whole process's memory."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from arraysplit_cli.engine.copy.open_files import most_open_files
from arraysplit_cli.engine.executors import Capacity
from arraysplit_cli.engine.job import Resources
from arraysplit_cli.engine.limits import available_memory, group_memory
from arraysplit_cli.errors import Refusal, size_text
from arraysplit_cli.model.box import Shape
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.routes import Route, survey
from arraysplit_cli.plan.slabs import MIB, Schedule, SlabModel, median_line_bytes

DEFAULT_CAP = 512 * MIB
_HEADROOM = 8 * MIB
"""This is left for the progress bar, the allocator's slack and the lists of a slab's pieces."""
_LEAST_SLABS = MIB
"""With less for each worker, a job would crawl."""
_CODEC_LIBRARIES = 12 * MIB
_SMALL_CODEC_BYTES = 2 * MIB
"""`SlabModel.memory` leaves this much for a codec already."""


class Budget(NamedTuple):
    schedules: Sequence[Schedule]
    workers: int
    peak: int
    """The whole process stays below this."""
    cap: int
    note: str | None = None

    @property
    def grids(self) -> list[tuple[Shape, ...]]:
        return [schedule.grids for schedule in self.schedules]


class _ModelWithCodecs(SlabModel):
    """Adds what the codecs of both sides take, unless every chunk moves undecoded."""

    def __init__(self, plan: Plan, extra_copies: int) -> None:
        super().__init__(plan, extra_copies)
        sides = plan.sources.distinct_layouts, plan.outputs.distinct_layouts
        extra = sum(max(0, *(x.codec_bytes - _SMALL_CODEC_BYTES for x in side)) for side in sides)
        self.codec_bytes = extra if extra and survey(plan)[Route.VALUES] else 0

    def memory(self, slab: Shape) -> int:
        return super().memory(slab) + self.codec_bytes


def fit(
    plans: Sequence[Plan],
    resources: Resources,
    capacity: Capacity,
    held: int,
    schedules: Sequence[Schedule] | None = None,
) -> Budget:
    """`held` is what open files will take. A resumed job brings its `schedules`.

    On a cluster, the budget is that of each worker process.
    """
    models = [_ModelWithCodecs(plan, capacity.copies) for plan in plans]
    layouts = (
        x for plan in plans for side in (plan.sources, plan.outputs) for x in side.distinct_layouts
    )
    base = capacity.resident + held + _HEADROOM
    if any(layout.chunk for layout in layouts):
        base += _CODEC_LIBRARIES
    slabs = [s.slab for s in schedules] if schedules else [model.smallest() for model in models]
    needs = [model.memory(slab) for model, slab in zip(models, slabs, strict=True)]
    least = max(needs, default=0) + (0 if schedules else _LEAST_SLABS)

    cap, note = (resources.max_memory, None) if resources.max_memory else _default(base, capacity)
    if base + least > cap:
        why = _largest_need(models[needs.index(max(needs))]) if plans else "the program"
        need = f"{why} needs {size_text(base + least)} of memory"
        if capacity.is_remote:
            need += " on each worker"
        if resources.max_memory:
            raise Refusal(f"{need}, and --max-memory is {size_text(cap)}. Raise it.")
        if not capacity.is_remote and base + least > (available := available_memory()):
            raise Refusal(f"{need}, and this process can have {size_text(available)}.")
        cap, note = base + least, f"{need}, so that much is used."

    wanted = resources.jobs or capacity.threads
    if capacity.is_remote:
        wanted = min(wanted, capacity.threads)
    workers = max(min(wanted, most_open_files(), (cap - base) // max(least, 1)), 1)
    schedules = schedules or [model.schedule((cap - base) // workers) for model in models]
    each = max(
        (model.memory(s.slab) for model, s in zip(models, schedules, strict=True)), default=0
    )
    busy = min(workers, sum(schedule.count for schedule in schedules))
    return Budget(schedules, workers, base + busy * each, cap, note)


def _default(base: int, capacity: Capacity) -> tuple[int, str | None]:
    """Return the cap for a user who names none, and a note if it is not the usual one."""
    if capacity.is_remote:
        return max(DEFAULT_CAP, base + DEFAULT_CAP // 2), None
    # A device's libraries or a million inputs may alone fill the usual cap.
    cap = max(DEFAULT_CAP, base + max(capacity.room, DEFAULT_CAP // 8))
    limit = group_memory()
    if (allowed := limit * 3 // 4) < cap:  # The rest is for the page cache, which counts too.
        return (
            allowed,
            f"memory is limited to {size_text(limit)}, so the cap is {size_text(allowed)}.",
        )
    if cap > DEFAULT_CAP:
        return cap, f"{size_text(base)} is in use already, so the memory cap is {size_text(cap)}."
    return cap, None


def _largest_need(model: _ModelWithCodecs) -> str:
    chunk = max(model.source_chunk, model.output_chunk, key=prod)
    if (line := median_line_bytes(model.plan)) > prod(chunk) * model.itemsize:
        return f"a median of lines of {size_text(line)} (see --stat-length)"
    if model.codec_bytes > prod(chunk) * model.itemsize:
        return f"the compression of chunks of {chunk}"
    return f"working on chunks of {chunk}" if prod(chunk) > 1 else "this job"
