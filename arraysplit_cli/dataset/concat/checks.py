"""Checking the values of a join's inputs against their checksums, and against each other."""

from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions.cf.agreement import are_close
from arraysplit_cli.conventions.cf.coordinates import auxiliaries
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.from_parts import as_they_lie, scan
from arraysplit_cli.dataset.parts import Parts
from arraysplit_cli.engine.copy.checksums import digest, hashing_plan
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.element_sizes import with_element_sizes
from arraysplit_cli.engine.job import FileSet
from arraysplit_cli.errors import Refusal
from arraysplit_cli.lazy import LazyArray
from arraysplit_cli.lazy.stored import Stored, stored_in
from arraysplit_cli.manifest.recipe import Joining
from arraysplit_cli.model.box import Box, Shape, halved_to
from arraysplit_cli.model.casting import family
from arraysplit_cli.plan import Plan

_BLOCK = 2**18


def check_inputs(dataset: Dataset, driver: Driver) -> None:
    joining, problems = dataset.recipe.joining or Joining(), list[str]()
    splits = [(dataset.parts, None)] if dataset.parts else dataset.listed_parts
    if (parts := dataset.parts) and joining.check is not False:
        _check_sidecar(dataset, parts)
    try:
        for parts, listed in splits if joining.check is not False else ():
            if parts.has_checksums:
                stored, found = dataset.stored, dict[int, str]()
                if listed:
                    arrays = [variable for variable in parts.variables if variable.has_values]
                    stored = as_they_lie(parts, scan(parts, arrays, problems=found, listed=listed))
                found |= checksum_problems(parts, stored, driver)
                problems += map(found.__getitem__, sorted(found))
    except Refusal as refusal:
        refusal.add_note("That was while the checksums were compared, which --no-check leaves out.")
        raise
    if problems:
        others = f" In all, {len(problems):,} parts differ." if problems[1:] else ""
        raise Refusal(f"{problems[0]}{others} If that is on purpose, give --no-check.")
    if dataset.parts and joining.check is not False:
        _check_pairs(dataset.stored, dataset.parts, driver)
    check_copies(dataset.stored, joining.tolerance, driver)


def _check_pairs(stored: Dataset, parts: Parts, driver: Driver) -> None:
    """Pairs are read from the sidecar, so an edit to a part's share of them would be lost."""
    manifest, schema = parts.manifest, stored.contents.schema
    names = manifest.sidecar.names.keys() & manifest.stored.keys() & stored.variables.keys()
    if not (names and schema):
        return
    from arraysplit_cli.dataset.cut import cut_declared

    schema = schema._replace(ragged=[each for each in schema.ragged if each.offsets in names])
    whole = stored.with_variables(v for v in stored.contents.variables if v.name in names)
    expected = cut_declared(whole.with_contents(schema=schema), manifest.partition)[0]
    grid = scan(parts, wanted := [v for v in parts.variables if v.name in names])
    found = grid.concat(replace(manifest.original, variables=tuple(wanted)), manifest.partition)
    plans = [
        Plan(expected.arrays[name], array.tiling, array=array.number)
        for name, array in found.arrays.items()
    ]
    faults = driver.compare(plans, stored.files, found.files, found.files.missing, finds_first=True)
    for file, fault in sorted(faults.items())[:1]:
        raise Refusal(
            fault.error
            or f"{parts.path_of(file)}: {wanted[fault.array].name} was changed, and would be taken "
            "from the sidecar. To keep the change, list the parts. To drop it, give --no-check."
        )


def _check_sidecar(dataset: Dataset, parts: Parts) -> None:
    contents = dataset.contents
    used = {*dataset.files.paths, contents.template, *(each.path for each in contents.attachments)}
    for file in parts.manifest.sidecar.files:
        if parts.path_to(file) in used and (problem := parts.problem_of(file)):
            raise Refusal(f"{problem} If that is on purpose, give --no-check.")


def checksum_problems(parts: Parts, stored: Dataset, driver: Driver) -> dict[int, str]:
    """Hash the arrays of the parts that are present, and return what is wrong with each."""
    files, missing, plans = stored.files, stored.files.missing, []
    if len(missing) == len(parts):
        return {}
    # What is read from the sidecar has been checked with its file.
    arrays = [
        v for v in stored.contents.arrays if stored.arrays[v.name].tiling.copies[0] < len(parts)
    ]
    for number, variable in enumerate(arrays):
        # A part is hashed whole, with its overlap and its pad.
        (plan,) = with_element_sizes([_side_by_side(stored.arrays[variable.name], number)], files)
        blocks = hashing_plan(plan, len(parts)).outputs
        for copy in blocks.copies:
            source = plan.source.with_tiles(
                tiling=replace(plan.sources, copies=[copy], substitutes={})
            )
            plans.append(
                plan._replace(source=source, outputs=replace(blocks, copies=[copy], substitutes={}))
            )
    sums, problems = driver.hash(plans, files, missing, tolerant=True)
    for number, variable in enumerate(arrays):
        homes = parts.manifest.partition.homes(variable.name) or range(len(parts))
        for file in (file for file in homes if file not in missing):
            recorded = (parts.manifest.parts[file].checksums or {}).get(variable.name, f"{0:032x}")
            if recorded != digest(sums, number, file):
                text = f"{parts.path_of(file)}: {variable.label} does not match its checksum."
                problems.setdefault(file, text)
    return problems


def _side_by_side(array: LazyArray, number: int) -> Plan:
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
        plan, names[array.number] = _side_by_side(array, array.number), name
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
