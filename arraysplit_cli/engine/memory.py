"""Fitting slabs and workers under the cap on the whole process's memory."""

import os
import resource
import sys
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from arraysplit_cli.backends.base import Backend
from arraysplit_cli.engine.pool import most_open_files
from arraysplit_cli.engine.threads import usable_cores
from arraysplit_cli.errors import Refusal, size_text
from arraysplit_cli.model.box import Shape
from arraysplit_cli.plan.plan import Plan
from arraysplit_cli.plan.routes import Route, survey
from arraysplit_cli.plan.schedule import Schedule
from arraysplit_cli.plan.slabs import MIB, SlabModel, median_line_bytes

if TYPE_CHECKING:
    from arraysplit_cli.engine.cluster import Cluster

DEFAULT_CAP = 512 * MIB
_HEADROOM = 8 * MIB
"""For the progress bar, the allocator's slack and the lists of a slab's pieces."""
_LEAST_SLABS = MIB
"""With less for each worker, a job would crawl."""
_CODEC_LIBRARIES = 12 * MIB
_SMALL_CODEC_BYTES = 2 * MIB
"""`SlabModel.memory` leaves this much for a codec already."""


class Resources(NamedTuple):
    jobs: int | None = None
    max_memory: int | None = None
    backend: str = "cpu"
    device: int = 0
    scheduler: str | None = None
    """Of a Dask cluster: an address, a scheduler file, or "local"."""
    cluster: "Cluster | None" = None
    """That cluster, while a job is connected to it."""


class Budget(NamedTuple):
    schedules: Sequence[Schedule]
    workers: int
    peak: int
    """An upper bound for the whole process."""
    cap: int
    note: str | None = None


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
    backend: Backend,
    held: int,
    schedules: Sequence[Schedule] | None = None,
) -> Budget:
    """`held` is what open files will take. A resumed job brings its `schedules`.

    On a cluster, the budget is that of each worker process.
    """
    cluster = resources.cluster
    models = [_ModelWithCodecs(plan, (cluster or backend).copies) for plan in plans]
    layouts = (
        x for plan in plans for side in (plan.sources, plan.outputs) for x in side.distinct_layouts
    )
    base = cluster.resident if cluster else resident()
    base += held + _HEADROOM + _CODEC_LIBRARIES * any(x.chunk for x in layouts)
    slabs = [s.slab for s in schedules] if schedules else [model.smallest() for model in models]
    needs = [model.memory(slab) for model, slab in zip(models, slabs, strict=True)]
    least = max(needs, default=0) + _LEAST_SLABS * (not schedules)

    # A device's libraries, a worker's other data or a million inputs may alone fill the default.
    room = DEFAULT_CAP // 2 if cluster else max(backend.room, DEFAULT_CAP // 8)
    cap, note = resources.max_memory or max(DEFAULT_CAP, base + room), None
    if not resources.max_memory and cap > DEFAULT_CAP and not cluster:
        note = f"{size_text(base)} is in use already, so the memory cap is {size_text(cap)}."
    if base + least > cap:
        why = _largest_need(models[needs.index(max(needs))]) if plans else "the program"
        need = f"{why} needs {size_text(base + least)} of memory{' on each worker' * bool(cluster)}"
        if resources.max_memory:
            raise Refusal(f"{need}, and --max-memory is {size_text(cap)}. Raise it.")
        if not cluster and base + least > (available := _available()):
            raise Refusal(f"{need}, and this process can have {size_text(available)}.")
        cap, note = base + least, f"{need}, so that much is used."

    wanted = resources.jobs or max(usable_cores(), backend.workers)
    if cluster:
        wanted = min(resources.jobs or cluster.threads, cluster.threads)
    workers = max(min(wanted, most_open_files(), (cap - base) // max(least, 1)), 1)
    schedules = schedules or [model.schedule((cap - base) // workers) for model in models]
    each = max(
        (model.memory(s.slab) for model, s in zip(models, schedules, strict=True)), default=0
    )
    busy = min(workers, sum(schedule.count for schedule in schedules))
    return Budget(schedules, workers, base + busy * each, cap, note)


def _largest_need(model: _ModelWithCodecs) -> str:
    chunk = max(model.source_chunk, model.output_chunk, key=prod)
    if (line := median_line_bytes(model.plan)) > prod(chunk) * model.itemsize:
        return f"a median of lines of {size_text(line)} (see --stat-length)"
    if model.codec_bytes > prod(chunk) * model.itemsize:
        return f"the compression of chunks of {chunk}"
    return f"working on chunks of {chunk}" if prod(chunk) > 1 else "this job"


def resident() -> int:
    if sys.platform == "linux":
        # Not getrusage, whose peak starts at the parent's.
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _available() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as file:
        limits.append(int(file.read()))
    return min(limit for limit in limits if limit > 0)
