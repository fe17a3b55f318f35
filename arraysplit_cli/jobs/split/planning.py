"""From what was asked of a split to its job: one source and many outputs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from arraysplit_cli import formats, manifest
from arraysplit_cli.engine.copy.checksums import hashing_plan
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import Refusal, UsageError, about, count_text
from arraysplit_cli.jobs import sources, storage
from arraysplit_cli.jobs.outputs import plan_outputs
from arraysplit_cli.jobs.settings import Settings
from arraysplit_cli.jobs.source_plans import SourcePlanner
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.box import without
from arraysplit_cli.model.contents import Contents, Variable, Warn
from arraysplit_cli.plan import Plan, cuts, names
from arraysplit_cli.plan.dimensions import Axis, Dimension, find_dimensions
from arraysplit_cli.plan.division import Cut, Division, chunk_length, largest_shape
from arraysplit_cli.plan.padding import Padding


class Cutting(NamedTuple):
    axes: Sequence[Axis]
    overlaps: Sequence[int]
    """There is one overlap for each axis."""
    padding: Padding | None = None
    squeeze: bool = False
    align: bool = False
    no_empty: bool = False


class Naming(NamedTuple):
    folder: str | None = None
    template: str | None = None
    names: Sequence[str] | None = None
    periods: Sequence[str] | None = None


class SplitRequest(NamedTuple):
    """All that was asked of a split, apart from the rules that cut."""

    source: Source
    cutting: Cutting
    naming: Naming
    checksum: bool
    settings: Settings

    def dimensions(self) -> list[Dimension]:
        with about(self.source.label):
            return find_dimensions(
                self.source.contents, self.cutting.axes, self.settings.selection.copies
            )

    def plan(self, rules: Sequence[cuts.Rule], warn: Warn, salt: str = "") -> "Split":
        """There is a rule for each axis."""
        dimensions = self.dimensions()
        with about(self.source.label):
            division = _divide(self.source.contents, self.cutting, dimensions, rules, warn)
        job = replace(_job(self, division, warn), salt=f"{salt}checksum={self.checksum}")
        if self.checksum:  # They are taken from the source, so that they also vouch for the copy.
            job = replace(job, hashing=[hashing_plan(plan, len(job.names)) for plan in job.work])
        return Split(self, division, job)


class Split(NamedTuple):
    request: SplitRequest
    division: Division
    job: Job


def _divide(
    contents: Contents,
    cutting: Cutting,
    dimensions: Sequence[Dimension],
    rules: Sequence[cuts.Rule],
    warn: Warn,
) -> Division:
    def cut(dimension: Dimension, rule: cuts.Rule, overlap: int) -> Cut:
        edges = rule.edges(dimension.length)
        if cutting.align:
            if chunk := chunk_length(contents, dimension, len(edges) - 1):
                edges = cuts.aligned(edges, chunk)
            else:
                warn("--align does nothing here: the source has no chunks.")
        longest = max(stop - start for start, stop in pairwise(edges))
        core = max(longest, rule.size if isinstance(rule, cuts.Size) and not cutting.align else 0)
        return Cut(dimension.name, edges, overlap, core if cutting.padding else None)

    each = list(map(cut, dimensions, rules, cutting.overlaps))
    division = Division.of(contents, dimensions, each, cutting.squeeze)
    division.check(contents)
    if empty := division.count_empty():
        lengths = " x ".join(str(dimension.length) for dimension in dimensions)
        aligned = ", after --align" if cutting.align else ""
        share = f"{empty:,} of {division.count:,} parts"
        why = f"(the length to cut is {lengths}{aligned})"
        if cutting.no_empty:
            raise Refusal(f"{share} would be empty {why}, and --no-empty refuses that.")
        warn(f"{share} will be empty {why}.")
    return division


def _job(request: SplitRequest, division: Division, warn: Warn) -> Job:
    source, naming, settings = request.source, request.naming, request.settings
    contents, target = source.contents, settings.target
    stem, suffix = sources.split_name(source.path or "array", contents.format)
    bare = _bare_names(naming, stem, division)
    format = target.format_for(bare[0] if naming.names or naming.template else "", contents.format)
    if (naming.names or naming.template) and formats.by_suffix(bare[0]) == format:
        suffix = os.path.splitext(bare[0])[1]
    elif format != contents.format:
        suffix = formats.FORMATS[format].suffixes[0]
    planner = SourcePlanner(source, request.cutting.padding, warn)

    def as_part(variable: Variable) -> Variable:
        part = storage.resized(
            variable, largest_shape(division.tiling(variable, [variable.layout]))
        )
        return part.with_axes(without(tuple(range(len(part.shape))), division.dropped(variable)))

    def make_plan(part: Variable, stored: Variable) -> Plan:
        outputs = division.tiling(planner.variables[part.name], [stored.layout])
        return planner.plan(part.name, outputs, division.axes[part.name])

    wanted = replace(
        contents, variables=tuple(map(as_part, filter(division.is_in_parts, contents.variables)))
    )
    with about(source.label):
        design = plan_outputs(wanted, settings, format, suffix, make_plan, warn)
    folder = f"{stem}-parts" if naming.folder is None else naming.folder
    if (hoped := formats.by_suffix(folder.rstrip("/"))) not in (None, format) and not target.format:
        warn(f"-o names a folder, and the parts in it are {format}. See --format {hoped}.")
    files, parts = planner.files(design.names), names.with_suffix(bare, suffix)
    return design.job(
        files, folder, parts, manifest=stem + manifest.SUFFIX, depends=contents.depends
    )


def _bare_names(naming: Naming, stem: str, division: Division) -> Sequence[str]:
    if naming.names is None:
        default = names.PERIOD_TEMPLATE if naming.periods else names.DEFAULT_TEMPLATE
        return names.from_template(naming.template or default, stem, division.spans, naming.periods)
    if len(naming.names) != division.count:
        given, needed = count_text(len(naming.names), "name"), count_text(division.count, "part")
        raise UsageError(f"--names has {given}, and the rule makes {needed}.")
    return naming.names
