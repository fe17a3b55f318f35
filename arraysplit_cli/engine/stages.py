"""Turning the stages of a pass into jobs of their own, each of which writes one intermediate."""

import os
from dataclasses import replace
from typing import NamedTuple

from arraysplit_cli.engine.commit.staged_files import staged_in
from arraysplit_cli.engine.job import FileKind, FileSet, Job
from arraysplit_cli.engine.memory import Budget
from arraysplit_cli.formats.blocks import contents_of
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.slabs import SlabModel
from arraysplit_cli.plan.stages import BLOCKS
from arraysplit_cli.plan.units import Units

_BLOCKS = FileKind(BLOCKS, ("",))


class Chain(NamedTuple):
    stages: list[Job]
    """These jobs run first and in turn. Each stages its one file in a folder of its own."""
    plans: list[Plan]
    """These plans then fill the outputs."""
    sources: FileSet
    """They read these files, which are the pass's own sources and then the last intermediates."""


def chain_of(sources: FileSet, budget: Budget, folder: str) -> Chain:
    """The intermediates will lie below `folder`."""
    jobs: list[Job] = []
    added: list[str] = []
    plans = list(budget.plans)
    for index, stages in enumerate(budget.stages):
        if not stages:
            continue
        files = sources
        for step, (plan, edges) in enumerate(stages):
            contents = contents_of(plan.outputs.layouts[0], edges)
            own = os.path.join(folder, name := f"{index}.{step}")
            jobs.append(Job([plan._replace(array=0)], files, contents, own, [f"stage {name}"]))
            files = FileSet([staged_in(own, 0)], [_BLOCKS])
        file = len(sources.paths) + len(added)
        plan = plans[index]
        tiling = replace(plan.sources, copies=[file])
        plans[index] = plan._replace(source=plan.source.with_tiles(tiling=tiling))
        added += files.paths
    if added:
        kinds = list(map(sources.kind, range(len(sources.paths))))
        sources = FileSet([*sources.paths, *added], [*kinds, *[_BLOCKS] * len(added)])
    return Chain(jobs, plans, sources)


def units_of_stage(job: Job) -> Units:
    return Units(job.work, [SlabModel(plan).schedule(0) for plan in job.work])
