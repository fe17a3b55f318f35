"""Checking the values of a join's inputs against their checksums, and against each other."""

from collections.abc import Set
from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions.cf.agreement import are_close
from arraysplit_cli.engine.copy.canvas import Canvas
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import FileSet
from arraysplit_cli.errors import Refusal, SystemRefusal
from arraysplit_cli.jobs.parts import Assembly, Parts
from arraysplit_cli.jobs.probe import with_element_sizes
from arraysplit_cli.jobs.sources import Inputs, Source
from arraysplit_cli.model.box import Box, Shape, halved_to
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.plan import Plan

_BLOCK = 2**18


def check_inputs(assembly: Assembly, driver: Driver) -> None:
    """Refuse parts that differ from their checksums, and copies that differ from each other."""
    source, parts, problems = assembly.source, assembly.parts, list[str]()
    try:
        if assembly.joining.check is not False:
            if parts and parts.has_checksums and source.inputs:
                found = parts.checksum_problems(
                    source.inputs, source.stored.contents.arrays, driver
                )
                problems += map(found.__getitem__, sorted(found))
            for split, numbers in assembly.listed_parts:
                problems += _listed_problems(split, numbers, driver) if split.has_checksums else ()
    except Refusal as refusal:
        refusal.add_note("That was while the checksums were compared, which --no-check leaves out.")
        raise
    if problems:
        others = f" In all, {len(problems):,} parts differ." if problems[1:] else ""
        raise Refusal(f"{problems[0]}{others} If that is on purpose, give --no-check.")
    check_copies(source, driver)


def _listed_problems(parts: Parts, numbers: Set[int], driver: Driver) -> list[str]:
    arrays = [variable for variable in parts.variables if variable.has_values]
    shared, alone = parts.by_part(arrays)
    inputs, problems = Inputs([variable.name for variable in shared]), {}
    for number in range(len(parts)):
        own, path = alone.get(number, []), parts.path_of(number)
        try:
            described = parts.describe(number, [*shared, *own]) if number in numbers else None
        except SystemRefusal:
            raise
        except Refusal as refusal:
            described, problems[number] = None, str(refusal)
        if described is None:
            inputs.add_missing(path)
            continue
        contents, found = described
        inputs.add(path, contents.format, found[: len(shared)])
        inputs.homes |= zip((variable.name for variable in own), found[len(shared) :], strict=True)
    if len(inputs.missing) < len(parts):
        problems |= parts.checksum_problems(inputs, arrays, driver)
    return [problem for _, problem in sorted(problems.items())]


def check_copies(source: Source, driver: Driver) -> None:
    """Refuse inputs that differ in an array which is kept once."""
    stored = source.stored
    arrays = [variable for variable in stored.contents.arrays if variable.nbytes]
    names = [variable.name for variable in arrays]
    plans = (stored.plan(v.name, Tiling.single(v.shape, v.layout)) for v in arrays)
    files = stored.files(names)
    copied = [p._replace(array=n) for n, p in enumerate(plans) if len(p.sources.copies) > 1]
    if not copied:
        return
    loose = {
        p.array for p in copied if p.transforms or (source.tolerance and p.dtype.kind in "iuf")
    }
    by_array, comparisons = {p.array: p for p in with_element_sizes(copied, files)}, []
    for plan in by_array.values():
        if plan.array in loose:
            _compare_loosely(plan, files, names[plan.array], source.tolerance)
            continue
        whole = plan.sources.side_by_side()
        others = replace(whole, copies=whole.copies[1:])
        comparisons.append(plan._replace(shape=whole.extent.shape, sources=whole, outputs=others))
    faults = driver.compare(comparisons, files, files, files.missing, finds_first=True)
    for file, fault in sorted(faults.items())[:1]:
        if fault.error:
            raise Refusal(fault.error)
        sources = by_array[fault.array].sources
        first = sources.copies[0] + max(f for f in sources.files() if file - f in sources.copies)
        pair = files.paths[sources.substitutes.get(first, first)], files.paths[file]
        raise _differing(pair, names[fault.array], fault.position, by_array[fault.array])


def _compare_loosely(plan: Plan, files: FileSet, name: str, tolerance: float) -> None:
    """Compare the copies as they are once reconciled, and within the tolerance."""
    tiling, missing = plan.sources, files.missing
    with OpenFiles(files) as opened:
        kept = Canvas(plan, opened, None, None)
        for copy in tiling.copies[1:]:
            other = Canvas(
                plan._replace(sources=replace(tiling, copies=[copy])), opened, None, None
            )
            whole = Box.of(plan.shape)
            pieces = zip(tiling.owning(whole), other.plan.sources.owning(whole), strict=True)
            for ours, theirs in (pair for pair in pieces if pair[1].file not in missing):
                for box in ours.core.tiles(halved_to(plan.shape, _BLOCK)):
                    kept.read(box, first := np.empty(box.shape, plan.dtype))
                    other.read(box, second := np.empty(box.shape, plan.dtype))
                    if not (close := are_close(first, second, tolerance)).all():
                        index = np.add(np.unravel_index(close.argmin(), box.shape), box.start)
                        pair = files.paths[ours.file], files.paths[theirs.file]
                        raise _differing(pair, name, tuple(map(int, index)), plan)


def _differing(paths: tuple[str, str], name: str, position: Shape, plan: Plan) -> Refusal:
    tolerance = ", --tolerance" if plan.dtype.kind == "f" else ""
    return Refusal(
        f"{paths[0]} and {paths[1]} differ in {name} at {position}. It is kept once, so they must "
        f"agree. See --exclude{tolerance}, --axis and --by-coords."
    )
