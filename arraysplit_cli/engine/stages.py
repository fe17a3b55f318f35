"""Turning the stages of a pass into jobs of their own, each of which writes one intermediate."""

import os
from dataclasses import replace
from typing import NamedTuple

from arraysplit_cli.engine.commit.staging import staged_in
from arraysplit_cli.engine.job import FileKind, FileSet, Job
from arraysplit_cli.engine.memory import Budget
from arraysplit_cli.formats.blocks import contents_of
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.slabs import SlabModel
from arraysplit_cli.plan.stages import BLOCKS
from arraysplit_cli.plan.units import Units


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
        files = _only_array(sources, plans[index].array)
        for step, (plan, edges) in enumerate(stages):
            contents = contents_of(plan.outputs.layouts[0], edges)
            own = os.path.join(folder, name := f"{index}.{step}")
            jobs.append(Job([plan._replace(array=0)], files, contents, own, [f"stage {name}"]))
            files = FileSet([staged_in(own, 0)], [FileKind(BLOCKS, ("",))])
        file = len(sources.paths) + len(added)
        plans[index] = plans[index]._replace(sources=replace(plans[index].sources, copies=[file]))
        added += files.paths
    if added:
        kind = FileKind(BLOCKS, ("",) * (1 + max(plan.array for plan in plans)))
        kinds = list(map(sources.kind, range(len(sources.paths))))
        sources = FileSet([*sources.paths, *added], [*kinds, *[kind] * len(added)], sources.fills)
    return Chain(jobs, plans, sources)


def units_of_stage(job: Job) -> Units:
    return Units(job.work, [SlabModel(plan).schedule(0) for plan in job.work])


def _only_array(files: FileSet, array: int) -> FileSet:
    narrowed = {
        kind: kind and kind._replace(names=(kind.names[array],)) for kind in set(files.kinds)
    }
    fills = {0: files.fills[array]} if array in files.fills else {}
    return FileSet(files.paths, [narrowed[kind] for kind in files.kinds], fills)
