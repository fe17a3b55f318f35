"""`join`: many sources and one output. `restoring` or `listed` finds how the sources lie."""

import os
from collections.abc import Set
from dataclasses import replace

from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Job, Observer
from arraysplit_cli.errors import Refusal, about
from arraysplit_cli.jobs.outputs import plan_outputs
from arraysplit_cli.jobs.settings import Report, Settings
from arraysplit_cli.jobs.single_output import output_place, write_single_output
from arraysplit_cli.jobs.sources import Assembly
from arraysplit_cli.model.constants import UnfitValue, element, zero
from arraysplit_cli.model.contents import Variable, Warn
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.coordinates import followers
from arraysplit_cli.plan.placement import Tiling


def join(
    assembly: Assembly, output: str, fill: str | None, settings: Settings, observer: Observer
) -> Report:
    folder, name = output_place(output)
    contents, inputs = assembly.contents, assembly.inputs
    missing = inputs.files(()).missing

    def make_plan(variable: Variable, stored: Variable) -> Plan:
        layouts = inputs.layouts_of(variable) if variable.has_values else [variable.layout]
        sources = _present_first(assembly.division.tiling(variable, layouts), missing)
        outputs = Tiling.single(variable.shape, stored.layout)
        return Plan(variable.shape, variable.dtype, sources, outputs)

    format = settings.target.format_for(name, contents.format)
    with about(output):
        suffix = os.path.splitext(name)[1]
        design = plan_outputs(contents, settings, format, suffix, make_plan, observer.warn)
        silent, fills = followers(contents), {}
        arrays = zip(design.plans, design.contents.variables, design.names, strict=True)
        for plan, variable, source_name in arrays:
            if fill is not None and variable.has_values and _lacking(plan.sources, missing):
                fills[plan.array] = _stand_in(
                    fill, plan.dtype, source_name, source_name in silent, observer.warn
                )
    files = inputs.files(design.names)._replace(fills=fills)
    job = design.job(files, folder, [name], depends=assembly.depends)
    driver = Driver(settings.resources, observer)
    return write_single_output(job, settings, driver, lambda: _check_copies(job, driver))


def _stand_in(text: str, dtype: DType, name: str, is_coordinate: bool, warn: Warn) -> Values:
    """The value is meant for the data, so a coordinate that cannot hold it gets zeros."""
    try:
        value = element(text, dtype, name)
    except UnfitValue:
        if not is_coordinate:
            raise
        value = zero(dtype)
    if is_coordinate:
        warn(f"the coordinate {name} is unknown where parts are missing, and holds {value} there.")
    return value


def _lacking(tiling: Tiling, missing: Set[int], copy: int | None = None) -> int:
    """Return how many pieces of one copy, by default the first, lie in missing files."""
    first = tiling.copies[0] if copy is None else copy
    return sum(file + first in missing for file in tiling.files()) if missing else 0


def _present_first(tiling: Tiling, missing: Set[int]) -> Tiling:
    """An array that was copied into several files is read from those that are there."""
    if not missing:
        return tiling
    return replace(
        tiling, copies=sorted(tiling.copies, key=lambda copy: _lacking(tiling, missing, copy))
    )


def _check_copies(job: Job, driver: Driver) -> None:
    """What is kept once must be the same in every input."""
    files = job.sources
    plans = []
    for plan in job.work:
        if len(plan.sources.copies) > 1:
            whole = plan.sources.side_by_side()
            others = replace(whole, copies=whole.copies[1:])
            plans.append(plan._replace(shape=whole.extent.shape, sources=whole, outputs=others))
    if not plans:
        return
    faults = driver.compare(plans, files, files, files.missing, finds_first=True)
    for file, fault in sorted(faults.items())[:1]:
        if fault.error:
            raise Refusal(fault.error)
        sources, name = job.plans[fault.array].sources, job.contents.variables[fault.array].name
        first = sources.copies[0] + max(f for f in sources.files() if file - f in sources.copies)
        raise Refusal(
            f"{files.paths[first]} and {files.paths[file]} differ in {name} at "
            f"{fault.position}. It is kept once, so they must agree. See --exclude and --axis."
        )
