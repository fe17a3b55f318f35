"""Checking the values of a join's inputs against what their manifest and sidecar recorded."""

from dataclasses import replace

from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.copies import check_copies, plan_of_tiles
from arraysplit_cli.dataset.concat.from_parts import as_they_lie, scan
from arraysplit_cli.dataset.parts import Parts
from arraysplit_cli.engine.copy.checksums import digest, hashing_plan
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.element_sizes import with_element_sizes
from arraysplit_cli.errors import Refusal
from arraysplit_cli.manifest.recipe import Joining
from arraysplit_cli.plan import Plan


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
        (plan,) = with_element_sizes([plan_of_tiles(stored.arrays[variable.name], number)], files)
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
