"""`split`: one source, many outputs, and a manifest."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from arraysplit_cli import backends, formats, manifest
from arraysplit_cli.engine.delivery import Delivery
from arraysplit_cli.engine.files import FileSet, Kind
from arraysplit_cli.engine.job import Job
from arraysplit_cli.engine.observer import Observer
from arraysplit_cli.errors import Refusal, UsageError, about, count_text
from arraysplit_cli.jobs import inspect, storage
from arraysplit_cli.jobs.boundaries import Boundaries
from arraysplit_cli.jobs.checksums import checksums_of_outputs
from arraysplit_cli.jobs.inspect import Source
from arraysplit_cli.jobs.probe import with_element_sizes
from arraysplit_cli.jobs.request import Report, Settings, deliver
from arraysplit_cli.manifest import Manifest, Part, Stored
from arraysplit_cli.plan import cuts, names
from arraysplit_cli.plan.box import without
from arraysplit_cli.plan.contents import Contents, Variable, Warn
from arraysplit_cli.plan.division import Cut, Division, chunk_length, largest_shape
from arraysplit_cli.plan.groups import Axis, Dimension, find_dimensions
from arraysplit_cli.plan.padding import Padding
from arraysplit_cli.plan.placement import Tiling
from arraysplit_cli.plan.plan import Plan


@dataclass(frozen=True)
class Cutting:
    """`rules` and `overlaps` have an entry for each of `axes`."""

    axes: Sequence[Axis]
    rules: Sequence[cuts.Rule]
    overlaps: Sequence[int]
    padding: Padding | None = None
    squeeze: bool = False
    align: bool = False
    no_empty: bool = False


@dataclass(frozen=True)
class Naming:
    folder: str | None = None
    template: str | None = None
    names: Sequence[str] | None = None


def split(
    source: Source,
    cutting: Cutting,
    naming: Naming,
    checksum: bool,
    settings: Settings,
    observer: Observer,
) -> Report:
    with about(source.label):
        division = divide(source.contents, cutting, settings, observer.warn)
    job = plan_split(source, division, cutting.padding, naming, settings, observer.warn)
    job = replace(job, salt=f"checksum={checksum}")
    delivery = SplitDelivery(job, settings, observer, source, division, cutting.padding, checksum)
    return deliver(delivery, settings.dry_run, division)


def divide(contents: Contents, cutting: Cutting, settings: Settings, warn: Warn) -> Division:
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

    dimensions = find_dimensions(contents, cutting.axes, settings.selection.copies)
    each = list(map(cut, dimensions, cutting.rules, cutting.overlaps))
    division = Division.of(contents, dimensions, each, cutting.squeeze)
    division.check(contents)
    if empty := division.count_empty():
        lengths = " x ".join(str(dimension.length) for dimension in dimensions)
        aligned = ", after --align" * cutting.align
        share, why = f"{empty:,} of {division.count:,} parts", f"(length {lengths}{aligned})"
        if cutting.no_empty:
            raise Refusal(f"{share} would be empty {why}, and --no-empty refuses that.")
        warn(f"{share} will be empty {why}.")
    return division


def plan_split(
    source: Source,
    division: Division,
    padding: Padding | None,
    naming: Naming,
    settings: Settings,
    warn: Warn,
) -> Job:
    contents, target = source.contents, settings.target
    stem, suffix = inspect.split_name(source.path or "array", contents.format)
    bare = _bare_names(naming, stem, division)
    format = target.format_for(bare[0] if naming.names or naming.template else "", contents.format)
    if (naming.names or naming.template) and formats.by_suffix(bare[0]) == format:
        suffix = os.path.splitext(bare[0])[1]
    elif format != contents.format:
        suffix = formats.FORMATS[format].suffixes[0]
    originals = {variable.name: variable for variable in contents.variables}
    boundaries = Boundaries(source.path, contents, padding, warn)

    def as_part(variable: Variable) -> Variable:
        part = storage.resized(
            variable, largest_shape(division.tiling(variable, [variable.layout]))
        )
        return part.with_axes(without(tuple(range(len(part.shape))), division.dropped(variable)))

    def make_plan(part: Variable, stored: Variable) -> Plan:
        variable = originals[part.name]
        outputs = division.tiling(variable, [stored.layout])
        boundary = boundaries.around(variable, outputs, division.axes[variable.name])
        sources = Tiling.single(variable.shape, variable.layout)
        direct = backends.may_be_bypassed(settings.resources.backend)
        return Plan(0, variable.shape, variable.dtype, sources, outputs, boundary, direct)

    wanted = replace(
        contents, variables=tuple(map(as_part, filter(division.is_in_parts, contents.variables)))
    )
    with about(source.label):
        adapted, plans, taken = storage.plan_outputs(
            wanted, target, format, suffix, make_plan, warn
        )
    files = FileSet([source.label], [Kind(contents.format, taken)])
    plans = plans if settings.dry_run else with_element_sizes(plans, files)
    folder = f"{stem}-parts" if naming.folder is None else naming.folder
    parts = names.with_suffix(bare, suffix)
    return Job(plans, files, adapted, folder, parts, stem + manifest.SUFFIX, contents.depends)


def _bare_names(naming: Naming, stem: str, division: Division) -> Sequence[str]:
    if naming.names is None:
        return names.from_template(naming.template or names.DEFAULT_TEMPLATE, stem, division.spans)
    if len(naming.names) != division.count:
        given, needed = count_text(len(naming.names), "name"), count_text(division.count, "part")
        raise UsageError(f"--names has {given}, and the rule makes {needed}.")
    return naming.names


class SplitDelivery(Delivery):
    def __init__(
        self,
        job: Job,
        settings: Settings,
        observer: Observer,
        source: Source,
        division: Division,
        padding: Padding | None,
        checksum: bool,
    ) -> None:
        super().__init__(job, settings.resources, settings.policy, observer)
        self.source, self.division, self.padding, self.checksum = (
            source,
            division,
            padding,
            checksum,
        )

    def is_finished(self) -> bool:
        earlier = manifest.read(self.staging.shown)
        return (earlier.job, earlier.stamp) == (self.job.fingerprint, self.sources.stamp)

    def earlier_outputs(self) -> set[str]:
        return _listed(self.staging.shown)

    def check_unclaimed(self, names: list[str]) -> None:
        folder = self.staging.folder
        others = {name for name in os.listdir(folder) if name.endswith(manifest.SUFFIX)}
        for other in others - {self.job.manifest or ""}:
            if taken := _listed(os.path.join(folder, other)).intersection(names):
                raise Refusal(
                    f"{os.path.join(folder, min(taken))} is a part of another split ({other}). "
                    "Choose other names, or another folder."
                )

    def seal(self, path: str) -> None:
        job, kind = self.job, self.job.sources.kinds[0]
        assert kind is not None
        pairs = zip(kind.names, job.contents.variables, strict=True)
        described = Manifest(
            os.path.relpath(_resolved(self.source.label), os.path.realpath(self.staging.folder)),
            self.sources.stamp,
            job.fingerprint,
            self.source.contents,
            self.division,
            self.padding,
            job.contents.format,
            {name: Stored(variable.name, variable.dtype) for name, variable in pairs},
        )
        manifest.write(path, described, self._parts(kind.names))

    def _parts(self, arrays: Sequence[str]) -> Iterator[Part]:
        job, format = self.job, formats.load(self.job.contents.format)
        sums = checksums_of_outputs(job, self.resources, self.observer) if self.checksum else None
        for number, name in enumerate(job.names):
            checksums = (
                {arrays[p.array]: sums.digest(p.array, number) for p in job.work} if sums else None
            )
            yield Part(name, checksums, format.inventory(self.staging.staged(number)))


def _listed(path: str) -> set[str]:
    """A manifest that cannot be read names nothing that may be deleted."""
    try:
        return {part.path for part in manifest.read(path).parts}
    except Refusal:
        return set()


def _resolved(path: str) -> str:
    """With the links of its folder resolved, and its own name kept."""
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(folder), name)
