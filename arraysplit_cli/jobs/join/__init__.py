"""`join`: many sources and one output. `restoring` or `listed` finds how the sources lie."""

import os
from collections.abc import Sequence
from functools import partial

from arraysplit_cli import manifest
from arraysplit_cli.conventions.cf.coordinates import auxiliaries
from arraysplit_cli.conventions.cf.packing import markers
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Job, Observer
from arraysplit_cli.errors import Refusal, UsageError, about
from arraysplit_cli.jobs.join import listed, listed_parts, order, restoring
from arraysplit_cli.jobs.join.checks import check_inputs
from arraysplit_cli.jobs.outputs import plan_outputs
from arraysplit_cli.jobs.parts import Assembly, Parts, manifest_among
from arraysplit_cli.jobs.settings import Joining, Report, Settings
from arraysplit_cli.jobs.single_output import output_place, write_single_output
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.jobs.suffixes import check_suffix
from arraysplit_cli.model.constants import UnfitValue, element, zero
from arraysplit_cli.model.contents import Variable, Warn
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.partition import Axis
from arraysplit_cli.plan import Plan
from arraysplit_cli.storage import locate


def assemble(
    paths: Sequence[str], settings: Settings, warn: Warn, usual_axes: Sequence[Axis] = ()
) -> Assembly:
    """`paths` are a manifest, its folder, or a list of files. Those are joined on the first of the
    `usual_axes`, unless the settings or the split that made them say otherwise."""
    choice, joining = settings.choice, settings.joining
    if path := manifest_among(paths):
        parts = Parts(path)
        _check_has_checksums([parts], joining)
        return restoring.from_manifest(parts, choice, joining, settings.resources, warn)
    paths = _without_lists_of_rows(paths, warn)
    is_told = joining.axes or joining.stack or joining.by_coords or choice.members
    is_settled = is_told and joining.check is False and joining.sort is not None
    is_needed = joining.check or (paths[1:] and not is_settled)
    splits = listed_parts.splits_of(paths) if is_needed else []
    if read := settings.policy.read:
        read.add(parts.path for parts, _ in splits)
    if joining.check and sum(len(numbers) for _, numbers in splits) < len(set(paths)):
        raise UsageError("--check needs a manifest, which holds the checksums.")
    _check_has_checksums([parts for parts, _ in splits], joining)
    if splits and paths[1:] and not is_told:
        joining, choice = listed_parts.as_they_were_cut(splits, joining, choice)
    elif not is_told:
        joining = joining._replace(axes=usual_axes[:1])

    def open_as_one(paths: Sequence[str], joining: Joining) -> Source:
        return listed.from_files(paths, joining, choice, settings.subset, warn)

    listing = listed_parts.in_their_order(splits, paths) if joining.sort is None else paths
    is_dealt = any(parts.is_dealt for parts, _ in splits)
    try:
        ordered = order.in_order(listing, joining, open_as_one, is_dealt, warn)
    except Refusal as refusal:
        if splits and not is_told:
            refusal.add_note(f"They were joined as {splits[0][0].path} cut them. See --axis.")
        raise
    is_reordered = ordered.is_unasked or list(listing) != list(paths)
    assembly = Assembly(*ordered[:3], choice, None, splits, is_reordered)
    if settings.subset.take:
        assembly.check_list(settings.subset.take)
    return assembly


def _check_has_checksums(splits: Sequence[Parts], joining: Joining) -> None:
    for parts in splits if joining.check else ():
        if not parts.has_checksums:
            raise Refusal(
                f"{parts.path} has no checksums for --check: the split was made without --checksum."
            )


def _without_lists_of_rows(paths: Sequence[str], warn: Warn) -> list[str]:
    """A shell's `parts/*.npy` also finds the lists that lie beside a manifest of version 2."""
    kept, endings = [], tuple(f".{name}" for name in manifest.LIST_NAMES)
    for path in paths:
        stem, found = path.rsplit(".", 2)[0], path.endswith(endings)
        if found and len(paths) > 1 and locate(stem + manifest.SUFFIX).kind():
            warn(f"{path} is a split's list of rows, and no part, so it is left out.")
        else:
            kept.append(path)
    return kept or list(paths)


def join(
    assembly: Assembly, output: str, fill: str | None, settings: Settings, observer: Observer
) -> Report:
    source, parts = assembly.source, assembly.parts
    if parts and parts.is_dealt:
        observer.note(
            "the rows are put back in the order of the source. To keep them as they lie, list "
            "the parts."
        )
    if parts and settings.subset.selects and source.files(()).missing:
        cut = {dimension.name for dimension in source.joined_dimensions()}
        for name in cut.intersection(name for name, _ in settings.subset.selects):
            raise Refusal(
                f"{parts.path}: {name} is unknown where parts are missing, so --select cannot "
                "go by it. Use --slice."
            )
    if any(settings.subset):
        from arraysplit_cli.jobs.subset import subset_of

        source = subset_of(source, None, settings, observer.warn)
    if source.contents.ties:
        from arraysplit_cli.jobs.tied import as_one_file

        with about(source.label):
            source = as_one_file(source, settings.resources)
    job = _plan_join(source, output, fill, settings, observer.warn)
    driver = Driver(settings.resources, observer, job.folder)
    checking = partial(check_inputs, assembly, driver)
    report = write_single_output(job, settings, driver, checking)
    return report._replace(convention=source.convention)


def _plan_join(
    source: Source, output: str, fill: str | None, settings: Settings, warn: Warn
) -> Job:
    folder, name = output_place(output)
    contents, missing = source.contents, source.files(()).missing

    def make_plan(variable: Variable, stored: Variable) -> Plan:
        return source.plan(variable.name, Tiling.single(variable.shape, stored.layout))

    format = settings.target.format_for(name, contents.format)
    with about(output):
        suffix = os.path.splitext(name)[1]
        check_suffix(name, format, bool(settings.target.format), source, warn)
        design = plan_outputs(contents, settings, format, suffix, make_plan, warn)
        silent, fills = auxiliaries(contents), {}
        arrays = zip(design.plans, design.contents.variables, design.names, strict=True)
        for plan, variable, source_name in arrays:
            if fill is not None and variable.has_values and plan.sources.lacks_pieces(missing):
                fills[plan.array] = _stand_in(
                    fill, source.variables[source_name], source_name in silent, warn
                )
    files = source.files(design.names)._replace(fills=fills)
    return design.job(files, folder, [name], depends=source.depends)


def _stand_in(text: str, variable: Variable, is_coordinate: bool, warn: Warn) -> Values:
    """The value is meant for the data, so a coordinate that cannot hold it gets zeros."""
    dtype, name = variable.dtype, variable.name
    if text.strip().lower() == "nan" and dtype.kind in "iu" and (marked := markers(variable)):
        text = str(marked[0])  # This is what its readers will show as NaN.
    try:
        value = element(text, dtype, name)
    except UnfitValue:
        if not is_coordinate:
            raise
        value = zero(dtype)
    if is_coordinate:
        warn(f"the coordinate {name} is unknown where parts are missing, and holds {value} there.")
    return value
