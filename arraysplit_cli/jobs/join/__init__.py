"""`join`: many sources and one output. `restoring` or `listed` finds how the sources lie."""

import os
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace

from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import FileSet, Job, Observer
from arraysplit_cli.errors import Refusal, SystemRefusal, about, count_text
from arraysplit_cli.jobs.outputs import plan_outputs
from arraysplit_cli.jobs.parts import Assembly, Parts
from arraysplit_cli.jobs.settings import Report, Settings
from arraysplit_cli.jobs.single_output import output_place, write_single_output
from arraysplit_cli.model.constants import UnfitValue, element, zero
from arraysplit_cli.model.contents import Variable, Warn
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.coordinates import followers
from arraysplit_cli.plan.placement import Tiling
from arraysplit_cli.plan.routes import Route, direct_move

_CHEAP_BYTES = 32 * 2**20
"""Hashing this much takes no time that anyone would notice."""


def join(
    assembly: Assembly,
    output: str,
    fill: str | None,
    check: bool,
    settings: Settings,
    observer: Observer,
) -> Report:
    """With `check`, every part must match the checksums of its manifest."""
    parts = assembly.parts
    if check and parts and not parts.has_checksums:
        raise Refusal(
            f"{parts.path} has no checksums for --check: the split was made without --checksum."
        )
    job = _plan_join(assembly, output, fill, settings, observer.warn)
    driver = Driver(settings.resources, observer, job.folder)

    def check_sources() -> None:
        if parts and parts.has_checksums:
            _check_checksums(parts, assembly, job, check, driver)
        check_copies(job.work, job.sources, job.source_names, driver)

    return write_single_output(job, settings, driver, check_sources)


def _plan_join(
    assembly: Assembly, output: str, fill: str | None, settings: Settings, warn: Warn
) -> Job:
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
        design = plan_outputs(contents, settings, format, suffix, make_plan, warn)
        silent, fills = followers(contents), {}
        arrays = zip(design.plans, design.contents.variables, design.names, strict=True)
        for plan, variable, source_name in arrays:
            if fill is not None and variable.has_values and _lacking(plan.sources, missing):
                fills[plan.array] = _stand_in(
                    fill, plan.dtype, source_name, source_name in silent, warn
                )
    files = inputs.files(design.names)._replace(fills=fills)
    return design.job(files, folder, [name], depends=assembly.depends)


def _check_checksums(
    parts: Parts, assembly: Assembly, job: Job, strict: bool, driver: Driver
) -> None:
    """Warn of each part that differs from its checksum, or refuse it if the check is `strict`."""
    wanted = assembly.contents.arrays
    undecoded = set() if strict or job.nbytes <= _CHEAP_BYTES else _moved_undecoded(job)
    if undecoded:
        driver.observer.note(
            f"the chunks of {count_text(len(undecoded), 'part')} move undecoded, so their "
            "checksums are not compared. Use --check for that."
        )
    try:
        problems = parts.checksum_problems(assembly.inputs, wanted, driver, undecoded)
    except Refusal as refusal:
        if strict or isinstance(refusal, SystemRefusal):
            raise
        return driver.observer.warn(f"the checksums were not compared: {refusal}")
    if problems and strict:
        others = f" In all, {len(problems):,} parts differ." if len(problems) > 1 else ""
        raise Refusal(f"{problems[min(problems)]}{others} Leave out --check to join anyway.")
    for _, problem in sorted(problems.items()):
        driver.observer.warn(problem)
    return None


def _moved_undecoded(job: Job) -> set[int]:
    """Return the inputs of which most bytes move as stored chunks."""
    balance: Counter[int] = Counter()
    for plan in job.work:
        output = plan.outputs.piece((0,) * len(plan.shape))
        for source in plan.sources.owning(output.box):
            move = direct_move(source, output) if plan.direct else None
            moved = move.box.size if move and move.route is Route.CHUNKS else 0
            balance[source.file] += (2 * moved - source.core.size) * plan.itemsize
    return {file for file, surplus in balance.items() if surplus > 0}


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


def check_copies(
    plans: Sequence[Plan], files: FileSet, names: Sequence[str], driver: Driver
) -> None:
    """Refuse inputs that differ in an array which is kept once."""
    copied = {plan.array: plan for plan in plans if len(plan.sources.copies) > 1}
    comparisons = []
    for plan in copied.values():
        whole = plan.sources.side_by_side()
        others = replace(whole, copies=whole.copies[1:])
        comparisons.append(plan._replace(shape=whole.extent.shape, sources=whole, outputs=others))
    faults = (
        driver.compare(comparisons, files, files, files.missing, finds_first=True) if copied else {}
    )
    for file, fault in sorted(faults.items())[:1]:
        if fault.error:
            raise Refusal(fault.error)
        sources = copied[fault.array].sources
        first = sources.copies[0] + max(f for f in sources.files() if file - f in sources.copies)
        raise Refusal(
            f"{files.paths[first]} and {files.paths[file]} differ in {names[fault.array]} at "
            f"{fault.position}. It is kept once, so they must agree. See --exclude and --axis."
        )
