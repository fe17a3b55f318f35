"""From what was asked of a split to its job: one source and many outputs."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any, NamedTuple

from arraysplit_cli import formats, manifest
from arraysplit_cli.conventions.dimensions import chunk_length, find_dimensions
from arraysplit_cli.engine.copy.checksums import hashing_plan
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import Refusal, UsageError, about, count_text
from arraysplit_cli.jobs import sources, storage, suffixes
from arraysplit_cli.jobs.outputs import plan_outputs
from arraysplit_cli.jobs.probe import warn_of_suspicions
from arraysplit_cli.jobs.settings import Settings
from arraysplit_cli.jobs.source_plans import SourcePlanner
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.box import without
from arraysplit_cli.model.contents import Contents, Variable, Warn
from arraysplit_cli.plan import Plan, cuts, names
from arraysplit_cli.plan.division import Axis, Cut, Dimension, Division, largest_shape
from arraysplit_cli.plan.padding import Padding
from arraysplit_cli.storage import locate

if TYPE_CHECKING:
    from arraysplit_cli.jobs.parts import Assembly, Parts
    from arraysplit_cli.plan.dealing import Dealing
    from arraysplit_cli.plan.index_map import IndexMap


class Cutting(NamedTuple):
    axes: Sequence[Axis]
    overlaps: Sequence[tuple[int, int]]
    """There is one overlap for each axis."""
    padding: Padding | None = None
    squeeze: bool = False
    align: bool = False
    no_empty: bool = False
    drop_last: bool = False


class Naming(NamedTuple):
    folder: str | None = None
    template: str | None = None
    names: Sequence[str] | None = None
    periods: Sequence[str] | None = None


class SplitRequest(NamedTuple):
    """All that was asked of one source's split, apart from the rules that cut."""

    source: Source
    paths: Sequence[str]
    """These make up the source, in the order in which they are joined."""
    assembly: "Assembly | None"
    """If the source is several files, or the parts of a manifest, they were taken as one so."""
    cutting: Cutting
    naming: Naming
    checksum: bool
    settings: Settings
    dealing: "Dealing | None" = None

    @property
    def parts(self) -> "Parts | None":
        return self.assembly.parts if self.assembly else None

    def dimensions(self) -> list[Dimension]:
        with about(self.source.label):
            return find_dimensions(
                self.source.contents, self.cutting.axes, self.settings.selection.copies
            )


class Split(NamedTuple):
    request: SplitRequest
    source: Source
    """This is the request's source, with its rows in the order of the parts."""
    division: Division
    job: Job
    order: "IndexMap | None"
    """If the rows were dealt out, this says which of the request's rows each one is."""
    lists: "Sequence[IndexMap]"
    """The job's sidecar holds these."""
    dropped_pairs: Mapping[str, int] = {}


def plan_splits(
    requests: Sequence[SplitRequest], rules: Sequence[cuts.Rule], warn: Warn, salt: str = ""
) -> list[Split]:
    """There is a rule for each axis, and all sources get the same rows and cuts."""
    each = [request.dimensions() for request in requests]
    with about(requests[0].source.label):
        shared, order = _cuts(requests, each, rules, warn)
    splits = []
    for request, dimensions in zip(requests, each, strict=True):
        source, tied, rows = request.source, None, dimensions[0]
        with about(source.label):
            changed = [d for d, cut in zip(dimensions, shared, strict=True) if _changes(cut)]
            warn_of_suspicions(source, changed, True, warn)
            if order is not None:
                source = source.picked(rows, order)
                # Members that no part gets are gone, and their arrays with them.
                axes = dict(zip(request.source.variables, rows.axes, strict=True))
                dimensions = [rows._replace(axes=tuple(map(axes.get, source.variables)))]
            own = [replace(cut, name=d.name) for cut, d in zip(shared, dimensions, strict=True)]
            division = _divide(source.contents, request, dimensions, own, warn)
        lists = _lists_of_rows(request.source, source, rows, order)
        bare = _bare_names(request, source, dimensions, division)
        if source.contents.ties:
            from arraysplit_cli.jobs.tied import cut_tied, dropped_pairs_text

            with about(source.label):
                source, division, _ = tied = cut_tied(source, division, request.settings.resources)
            if tied.dropped_pairs:
                warn(dropped_pairs_text(tied.dropped_pairs, "are"))
        job = _job(request, source, division, bare, len(lists), warn)
        if tied:
            with about(source.label):
                job = tied.applied_to(job)
        job = replace(job, salt=f"{salt}checksum={request.checksum}")
        if request.checksum:  # They are taken from the source, so they also vouch for the copy.
            job = replace(job, hashing=[hashing_plan(plan, len(job.names)) for plan in job.work])
        splits.append(
            Split(request, source, division, job, order, lists, tied.dropped_pairs if tied else {})
        )
    return splits


def _changes(cut: Cut) -> bool:
    return set(cut.spans.lengths) != {cut.length} or bool(cut.spans.starts[0])


def _cuts(
    requests: Sequence[SplitRequest],
    dimensions: Sequence[Sequence[Dimension]],
    rules: Sequence[cuts.Rule],
    warn: Warn,
) -> "tuple[list[Cut], IndexMap | None]":
    """Return the cut of each axis, and the order of the rows if they are dealt out."""
    cutting, dealing = requests[0].cutting, requests[0].dealing
    found, order = [], None
    for number, (rule, overlap) in enumerate(zip(rules, cutting.overlaps, strict=True)):
        dimension, size = dimensions[0][number], rule.size if isinstance(rule, cuts.Size) else 0
        edges: Sequence[int] = rule.edges(dimension.length)
        reach = (0, 0) if cutting.padding else overlap
        if cutting.drop_last and isinstance(rule, cuts.Sections):
            edges, size = cuts.equal_sections(dimension.length, rule.parts, reach)
        if (
            isinstance(rule, cuts.Size)
            and size > 1
            and len(rules) == dimension.length == 1
            and dimension.name
        ):
            warn(f"{dimension.name} has the length 1, so there is one part. See --axis.")
        if cutting.align:
            edges = _aligned(edges, requests, [each[number] for each in dimensions], warn)
        if dealing:
            order, edges = dealing.deal(edges)
        if cutting.drop_last and dimension.length:
            edges = _without_short_parts(edges, rule, size, reach, cutting.align)
            order = order and type(order)(order.indices[: edges[-1]])
        longest = max(stop - start for start, stop in pairwise(edges))
        core = max(longest, 0 if cutting.align else size) if cutting.padding else None
        found.append(
            Cut(None, edges, overlap, core, 0 if dealing else dimension.length - edges[-1])
        )
    return found, order


def _without_short_parts(
    edges: Sequence[int], rule: cuts.Rule, size: int, reach: tuple[int, int], is_aligned: bool
) -> Sequence[int]:
    """A window holds a core of `size`, and `reach` elements before and after it."""
    length, (before, after) = edges[-1], reach
    if is_aligned:  # The cores differ in any case, so only what the rule left over counts as short.
        edges, size = edges[:-1] if length % size else edges, 0
    cores = [
        (a, b) for a, b in pairwise(edges) if b - a >= size and before <= a <= b <= length - after
    ]
    if not cores:
        raise Refusal(
            f"--drop-last leaves nothing, as the length {length} is less than that of one part"
            + (", with its --overlap." if any(reach) else ".")
        )
    cores = cores[: rule.parts] if isinstance(rule, cuts.Sections) else cores
    return [cores[0][0], *(stop for _, stop in cores)]


def _aligned(
    edges: Sequence[int],
    requests: Sequence[SplitRequest],
    dimensions: Sequence[Dimension],
    warn: Warn,
) -> Sequence[int]:
    files = [(r.source.contents, d) for r, d in zip(requests, dimensions, strict=True)]
    if not (chunk := chunk_length(files, len(edges) - 1)):
        warn("--align does nothing here: the source has no chunks.")
        return edges
    rows = requests[0].source.picks_on(dimensions[0])
    window = None if rows is None or requests[0].dealing else rows.window
    return cuts.aligned(edges, chunk, window.start if window else 0)


def _divide(
    contents: Contents,
    request: SplitRequest,
    dimensions: Sequence[Dimension],
    each: Sequence[Cut],
    warn: Warn,
) -> Division:
    cutting = request.cutting
    division = Division.of(contents, dimensions, each, cutting.squeeze)
    division.check(contents)
    if empty := division.count_empty():
        lengths = " x ".join(str(dimension.length) for dimension in dimensions)
        aligned = ", after --align" if cutting.align else ""
        share = f"{empty:,} of {division.count:,} parts"
        why = f"(the length to cut is {lengths}{aligned})"
        if request.dealing and (groups := request.dealing.groups):
            why = f"(the rows lie in {count_text(len(groups.values), 'group')})"
        if cutting.no_empty:
            raise Refusal(f"{share} would be empty {why}, and --no-empty refuses that.")
        warn(f"{share} will be empty {why}.")
    return division


def _lists_of_rows(
    chosen: Source, dealt: Source, dimension: Dimension, order: "IndexMap | None"
) -> "list[IndexMap]":
    """Return the source's rows, unless they are a slice, and the order if they do not tell it."""
    if (rows := dealt.picks_on(dimension)) is None or isinstance(rows.indices, range):
        return []
    earlier = chosen.picks_on(dimension)
    return [rows] if order is None or earlier is None or earlier.ascends else [rows, order]


def _job(
    request: SplitRequest,
    source: Source,
    division: Division,
    bare: Sequence[str],
    lists: int,
    warn: Warn,
) -> Job:
    naming, settings = request.naming, request.settings
    contents, target = source.contents, settings.target
    stem = _stem_and_suffix(request)[0]
    format, suffix = _format_and_suffix(request, source, bare[0], warn)
    planner = SourcePlanner(source, request.cutting.padding, warn)

    def as_part(variable: Variable) -> Variable:
        part = storage.resized(
            variable, largest_shape(division.tiling(variable, [variable.layout]))
        )
        return part.with_axes(without(tuple(range(len(part.shape))), division.dropped(variable)))

    def make_plan(part: Variable, stored: Variable) -> Plan:
        outputs = division.tiling(planner.variables[part.name], [stored.layout])
        return planner.plan(part.name, outputs, division.axes[part.name])

    is_cut = list(map(_changes, division.cuts))
    changed = {
        name: [axis for axis, cut in zip(axes, is_cut, strict=True) if cut and axis is not None]
        for name, axes in division.axes.items()
    }
    with about(source.label):
        wanted = planner.with_true_metadata(changed)
        parts_of = map(as_part, filter(division.is_in_parts, wanted.variables))
        wanted = replace(wanted, variables=tuple(parts_of))
        design = plan_outputs(wanted, settings, format, suffix, make_plan, warn)
    folder = f"{stem}-parts" if naming.folder is None else naming.folder
    if naming.folder and not target.format:
        _check_folder_name(naming.folder, format)
    by = request.dealing and request.dealing.by
    parts = names.with_suffix(bare, suffix, list(by.values) if by else ())
    return design.job(
        source.files(design.names),
        folder,
        parts,
        manifest=stem + manifest.SUFFIX,
        sidecar=stem + manifest.SIDECAR_SUFFIX if lists else None,
        depends=source.depends,
    )


def _format_and_suffix(
    request: SplitRequest, source: Source, first: str, warn: Warn
) -> tuple[str, str]:
    """`first` is the name of the first part, to which the suffix is added if it lacks that."""
    contents, target, selection = (
        source.contents,
        request.settings.target,
        request.settings.selection,
    )
    own, ending = _stem_and_suffix(request)[1], _typed_ending(request.naming, first)
    typed = os.path.splitext(f"_{ending}")[1]
    format = target.format_for(typed, contents.format)
    row = formats.FORMATS[format]
    if format == contents.format == "raw" and typed == own:  # The user vouches for it.
        return format, typed
    if typed:
        suffixes.check_suffix(ending, format, bool(target.format), source, warn)
    if typed.lower() in row.suffixes or suffixes.promises_anything(typed):
        return format, typed
    if format != contents.format and not _is_shared(own, format, contents.format):
        return format, (contents.ties and contents.ties.suffixes.get(format)) or row.suffixes[0]
    is_broken = not selection.is_everything and suffixes.broken_promise(own, format, contents)
    return format, row.suffixes[0] if is_broken or suffixes.lacks_header(contents) else own


def _typed_ending(naming: Naming, first: str) -> str:
    """Return the end of the first part's name as the user typed it, and not as a field gave it."""
    template = naming.template or ("{name}" if naming.names else "{index}")
    return first if template.endswith("{name}") else template.rpartition("}")[2]


def _check_folder_name(folder: str, format: str) -> None:
    """Whoever types the name of a file after -o expects such a file."""
    hoped = formats.by_suffix(folder, format)
    is_file_name = suffixes.promises_anything(os.path.splitext(folder)[1])
    if is_file_name and (locate(folder).kind() != "folder" or formats.is_store_folder(folder)):
        advice = f"give --format {hoped}" if hoped not in (None, format) else "use join"
        want = "such parts" if hoped not in (None, format) else "one file"
        raise UsageError(
            f"-o {folder} would be a folder of {format} parts. For {want}, {advice}. For a folder "
            "of that name, end it with a slash."
        )


def _is_shared(suffix: str, *names: str) -> bool:
    return all(suffix.lower() in formats.FORMATS[name].suffixes for name in names)


def _stem_and_suffix(request: SplitRequest) -> tuple[str, str]:
    """Files that are taken as one lend what their stems begin with, without its numbering."""
    source, format = request.source, request.source.contents.format
    if parts := request.parts:
        stem = os.path.basename(parts.path).removesuffix(manifest.SUFFIX)
        own = format == parts.manifest.parts_format
        return stem, sources.split_name(parts.path_of(0) if own else "part", format)[1]
    named = [sources.split_name(path, format) for path in request.paths or [source.path or "array"]]
    stem = os.path.commonprefix([stem for stem, _ in named])  # noqa: RUF071
    if len({stem for stem, _ in named}) > 1:
        stem = re.sub(r"(^\d*)?([-_. ]\d*)+$|\d+$", "", stem) or "joined"
    return stem, named[0][1]


def _bare_names(
    request: SplitRequest,
    source: Source,
    dimensions: Sequence[Dimension],
    division: Division,
) -> Sequence[str]:
    stem = _stem_and_suffix(request)[0]
    naming, listed = request.naming, dict[str, Sequence[Sequence[Any]]]()
    template = names.DEFAULT_TEMPLATE
    if naming.periods:
        template, listed["period"] = "{stem}-{period}", list(zip(naming.periods))
    if request.dealing and request.dealing.by:
        template, listed["value"] = "{stem}-{value}", list(zip(request.dealing.by.values))
    if naming.names is not None:
        if len(naming.names) != division.count:
            given = count_text(len(naming.names), "name")
            needed = count_text(division.count, "part")
            raise UsageError(f"--names has {given}, and the rule makes {needed}.")
        template, listed["name"] = "{name}", list(zip(naming.names))
    template = naming.template or template
    if "{value" in template and "value" not in listed:
        from arraysplit_cli.jobs.split.labels import first_coordinates

        pairs = zip(dimensions, division.cuts, strict=True)
        with about(source.label):
            firsts = [first_coordinates(source, d, cut.edges[:-1]) for d, cut in pairs]
        listed["value"] = list(product(*firsts))
    return names.from_template(template, stem, division.spans, listed)
