"""What several inputs of a join hold is kept once, so they must agree in it."""

from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions.cf.agreement import are_close
from arraysplit_cli.conventions.cf.coordinates import auxiliaries
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.element_sizes import with_element_sizes
from arraysplit_cli.engine.job import FileSet
from arraysplit_cli.errors import Refusal
from arraysplit_cli.lazy import LazyArray
from arraysplit_cli.lazy.stored import Stored, stored_in
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.box import Box, Shape, halved_to, replaced
from arraysplit_cli.model.casting import family
from arraysplit_cli.plan import Plan

_BLOCK = 2**18


def plan_of_tiles(array: LazyArray, number: int) -> Plan:
    """Return a plan from the whole tiles of an array to the same."""
    tiling = array.tiling.side_by_side()
    return Plan(
        Stored(tiling.extent.shape, array.dtype, tiling, array.number), tiling, array=number
    )


def check_copies(stored: Dataset, tolerance: float, driver: Driver) -> None:
    """Refuse inputs that differ in an array which is kept once."""
    files, names, plans = stored.files, {}, []
    for name in (variable.name for variable in stored.contents.arrays if variable.nbytes):
        if not (array := stored.arrays[name]).tiling.copies[1:]:
            continue
        if array.converts or stored_in(array).blank or (tolerance and array.dtype.kind in "iuf"):
            if found := differing_copy(array, files, tolerance):
                raise _differing(stored, found[0], name, found[1])
            continue
        plan, names[array.number] = plan_of_tiles(array, array.number), name
        plans.append(plan._replace(outputs=replace(plan.outputs, copies=plan.outputs.copies[1:])))
    if not plans:
        return
    plans = with_element_sizes(plans, files)
    faults = driver.compare(plans, files, files, files.missing, finds_first=True)
    for file, fault in sorted(faults.items())[:1]:
        if fault.error:
            raise Refusal(fault.error)
        tiling = stored.arrays[names[fault.array]].tiling
        first = tiling.copies[0] + max(f for f in tiling.files() if file - f in tiling.copies)
        pair = files.paths[tiling.substitutes.get(first, first)], files.paths[file]
        raise _differing(stored, pair, names[fault.array], fault.position)


def differing_copy(
    kept: LazyArray, files: FileSet, tolerance: float
) -> tuple[tuple[str, str], Shape] | None:
    """Return two files whose copies differ, and where, once reconciled and beyond the tolerance."""
    whole, missing = Box.of(kept.shape), files.missing
    with OpenFiles(files) as opened:
        for copy in kept.tiling.copies[1:]:
            other = kept.with_tiles(tiling=replace(kept.tiling, copies=[copy]))
            pieces = zip(kept.tiling.owning(whole), other.tiling.owning(whole), strict=True)
            for ours, theirs in (pair for pair in pieces if pair[1].file not in missing):
                for box in ours.core.tiles(halved_to(kept.shape, _BLOCK)):
                    first, second = kept.read_box(opened, box), other.read_box(opened, box)
                    if not (close := are_close(first, second, tolerance)).all():
                        index = np.add(np.unravel_index(close.argmin(), box.shape), box.start)
                        pair = files.paths[ours.file], files.paths[theirs.file]
                        return pair, tuple(map(int, index))
    return None


def _differing(stored: Dataset, paths: tuple[str, str], name: str, position: Shape) -> Refusal:
    """To leave out a table of names would put the codes of all inputs under one meaning."""
    variable, schema = stored.variables[name], stored.contents.schema
    way_out = (
        f"See --exclude{', --tolerance' * (variable.dtype.kind == 'f')}, --axis and --by-coords."
    )
    if name.startswith("raw/var") and "--match" in schema.allows:
        way_out = (
            "To match the genes of raw by name, use join --match union or --match intersection."
        )
    elif family(variable.dtype) == "text" and variable.shape and _has_codes(stored):
        way_out = (
            "If it names the codes or the indices of another array, those mean different things "
            "in these files. Renumber them by one table first."
        )
    return Refusal(
        f"{paths[0]} and {paths[1]} differ in {name} at {position}. It is kept once, so they must "
        f"agree. {way_out}"
    )


def _has_codes(stored: Dataset) -> bool:
    """Whether some joined array holds whole numbers that no convention explains."""
    silent = auxiliaries(stored.contents) | stored.contents.schema.known
    joined = {name for dimension in stored.joined_dimensions() for name in dimension.bindings}
    return any(
        stored.variables[n].dtype.kind in "iub" for n in joined - silent if n in stored.variables
    )


def check_shared_edges(dataset: Dataset, dimension: Dimension) -> None:
    """An edge of a staggered grid that two inputs hold is kept once, so they must agree in it."""
    with OpenFiles(dataset.files) as files:
        for variable in dataset.contents.arrays:
            if not ((own := dimension.bindings.get(variable.name)) and own.is_staggered):
                continue
            array = dataset.arrays[variable.name]
            tiling = array.tiling.side_by_side()
            if tiling.extent.shape == array.shape or (
                dataset.grid and any(dataset.grid.cuts[0].overlap)
            ):
                continue
            apart, plane = array.with_tiles(tiling=tiling), replaced(array.shape, own.axis, 1)
            for file, edge in enumerate(tiling.spans[own.axis].edges[1:-1]):
                for box in Box.of(plane).tiles(halved_to(plane, _BLOCK)):
                    both = apart.read_box(files, box.with_range(own.axis, edge - 1, edge + 1))
                    if not are_close(both.take(0, own.axis), both.take(1, own.axis), 0).all():
                        raise Refusal(
                            f"{' and '.join(dataset.files.paths[file : file + 2])} differ in the "
                            f"edge of {variable.name} that they share, so they are no neighbours."
                        )
