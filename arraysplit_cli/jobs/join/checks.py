"""Checking the values of a join's inputs against their checksums, and against each other."""

from collections import Counter
from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions.cf.agreement import are_close
from arraysplit_cli.engine.copy.canvas import Canvas
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import FileSet, Job
from arraysplit_cli.errors import Refusal, SystemRefusal, count_text
from arraysplit_cli.jobs.parts import Parts
from arraysplit_cli.jobs.probe import with_element_sizes
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.box import Box, Shape, halved_to
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.placement import Tiling
from arraysplit_cli.plan.routes import Route, direct_move

_BLOCK = 2**18
_CHEAP_BYTES = 32 * 2**20
"""Hashing this much takes no time that anyone would notice."""


def check_inputs(
    source: Source, parts: Parts | None, job: Job, strict: bool, driver: Driver
) -> None:
    """If the check is `strict`, every part must match the checksums of its manifest."""
    if parts and parts.has_checksums:
        _check_checksums(parts, source, job, strict, driver)
    check_copies(source, driver)


def _check_checksums(parts: Parts, source: Source, job: Job, strict: bool, driver: Driver) -> None:
    """Warn of each part that differs from its checksum, or refuse it if the check is `strict`."""
    assert source.inputs is not None
    wanted = source.stored.contents.arrays
    undecoded = set() if strict or job.nbytes <= _CHEAP_BYTES else _moved_undecoded(job)
    if undecoded:
        driver.observer.note(
            f"the chunks of {count_text(len(undecoded), 'part')} move undecoded, so their "
            "checksums are not compared. Use --check for that."
        )
    try:
        problems = parts.checksum_problems(source.inputs, wanted, driver, undecoded)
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
        for output in plan.outputs.owning(plan.outputs.extent):
            for source in plan.sources.owning(output.box):
                move = direct_move(source, output) if plan.direct else None
                moved = move.box.size if move and move.route is Route.CHUNKS else 0
                used = source.core.meet(output.box).size
                balance[source.file] += (2 * moved - used) * plan.itemsize
    return {file for file, surplus in balance.items() if surplus > 0}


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
