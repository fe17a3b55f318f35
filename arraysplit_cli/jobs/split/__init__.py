"""`split`: from the sources and the rule that were named to the splits that are run."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from arraysplit_cli import formats, manifest
from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.conventions.cf.coordinates import is_time
from arraysplit_cli.engine.job import Observer
from arraysplit_cli.errors import Refusal, UsageError, about
from arraysplit_cli.jobs.settings import Report, Settings
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.jobs.split.planning import Split, plan_splits
from arraysplit_cli.jobs.split.publishing import check_destination_of, write_together
from arraysplit_cli.jobs.split.request import Cutting, Naming, SplitRequest
from arraysplit_cli.partition import Axis
from arraysplit_cli.partition.cuts import Indices, Rule
from arraysplit_cli.storage import locate, resolved

if TYPE_CHECKING:
    from arraysplit_cli.jobs.parts import Assembly
    from arraysplit_cli.jobs.split.max_bytes import CappedSplit
    from arraysplit_cli.partition.row_order import RowOrder

Paths = Sequence[str]
"""One source is a file, or a manifest, or several files that are taken as one."""


class Rules(NamedTuple):
    """Exactly one of the first four says where the cuts lie."""

    per_axis: Sequence[Rule] = ()
    max_bytes: int | None = None
    period: str | None = None
    labels: str | None = None
    use_bounds: bool = False
    """Whether a period dates each record by the middle of its bounds."""


class RowOptions(NamedTuple):
    seed: int | None = None
    """With a seed, the rows are shuffled."""
    stratify: str | None = None
    group_by: str | None = None


class Splitter(NamedTuple):
    rules: Rules
    cutting: Cutting
    rows: RowOptions
    naming: Naming
    checksum: bool
    settings: Settings
    observer: Observer

    def run(self, groups: Sequence[Sequence[Paths | Source]]) -> Iterator[Report]:
        """Split each source. Those of one group get the same rows and cuts."""
        if len(groups) > 1:
            # All are checked before any is written, and planned again to keep the memory flat.
            self._check_lists()
            _check_apart((s for group in groups for s in self._planned(group)[0]), self.observer)
        for group in groups:
            planned, capped = self._planned(group)
            if len(group) > 1:
                _check_apart(iter(planned), self.observer)
            yield from capped.run() if capped else write_together(planned, self.observer)

    def _planned(self, group: Sequence[Paths | Source]) -> "tuple[list[Split], CappedSplit | None]":
        if len(group) > 1:
            self._check_lists()
        rules, requests = self.rules.per_axis, list(map(self._request, group))
        _check_lengths(requests)
        if self.rules.period:
            rules, naming = self._periods(requests, self.rules.period)
            requests = [request._replace(naming=naming) for request in requests]
        if dealing := self._dealing(requests):
            requests = [request._replace(dealing=dealing) for request in requests]
            if dealing.by:
                rules = [Indices(tuple(accumulate(dealing.by.counts[:-1].tolist())))]
        if len(group) > 1:
            requests = self._as_private_as_their_labels(requests)
        if self.rules.max_bytes is None:
            return plan_splits(requests, rules, self.observer.warn), None
        from arraysplit_cli.jobs.split.max_bytes import CappedSplit

        capped = CappedSplit(requests, self.rules.max_bytes, self.observer)
        return capped.first_attempt, capped

    def _as_private_as_their_labels(self, requests: Sequence[SplitRequest]) -> list[SplitRequest]:
        """The labels or times of one source show in the names and the rows of all the parts."""
        names = [name.strip("/") for name in (self.rules.labels, *self.rows[1:]) if name]
        lenders = requests[:1] if self.rules.period else requests

        def may_lend(request: SplitRequest) -> bool:
            contents, is_whole = request.source.contents, self.settings.choice.is_everything
            held = {*contents.groups, *(n for v in contents.arrays for n in (v.name, *v.aliases))}
            return bool(self.rules.period or any(name in held or not is_whole for name in names))

        lent = [path for request in filter(may_lend, lenders) for path in request.source.all_paths]
        policy = self.settings.policy._replace(lists=[*self.settings.policy.lists, *lent])
        return [r._replace(settings=r.settings._replace(policy=policy)) for r in requests]

    def _request(self, paths: Paths | Source) -> SplitRequest:
        settings, cutting, warn = self.settings, self.cutting, self.observer.warn
        if isinstance(paths, Source):
            source, assembly, paths = paths, None, ()
        else:
            if len(paths) > 1 and not cutting.axes and not self._is_manifest(paths):
                cutting = self._with_axis(self._open(paths[:1], settings)[0])
            # The inputs of a mosaic need not be joined along the axis that is cut.
            axes = () if settings.joining.by_coords else self.cutting.axes[:1]
            joining = settings.joining._replace(axes=axes, unshuffles=False)
            source, assembly = self._open(paths, settings._replace(joining=joining), cutting.axes)
            paths = assembly.paths if assembly else paths
        cutting = cutting if cutting.axes else self._with_axis(source)
        selects = (source.variables.get(name) for name, _ in settings.subset.selects)
        if self.rules.use_bounds and any(variable and is_time(variable) for variable in selects):
            warn("--use-bounds dates the records for --by only: --select goes by their own times.")
        if any(settings.subset):
            from arraysplit_cli.jobs.subset import subset_of

            source = subset_of(source, cutting.axes, settings, warn)
        return SplitRequest(source, paths, assembly, cutting, self.naming, self.checksum, settings)

    def _open(
        self, paths: Paths, settings: Settings, usual_axes: Sequence[Axis] = ()
    ) -> "tuple[Source, Assembly | None]":
        if len(paths) == 1 and not self._is_manifest(paths):
            return Source.of_file(paths[0], settings.choice, self.observer.warn), None
        from arraysplit_cli.jobs.join import assemble

        assembly = assemble(paths, settings, self.observer.warn, usual_axes)
        return assembly.source, assembly

    def _is_manifest(self, paths: Paths) -> bool:
        if len(paths) > 1 or locate(paths[0]).kind() != "folder":
            return any(path.lower().endswith(manifest.SUFFIX) for path in paths)
        from arraysplit_cli.jobs.parts import holds_split

        return not formats.is_store_folder(paths[0]) and holds_split(paths[0])

    def _with_axis(self, source: Source) -> Cutting:
        """With no --axis, a period cuts time and every other rule cuts the first axis."""
        if not self.rules.period:
            return self.cutting._replace(axes=[0])
        from arraysplit_cli.jobs.split import periods

        with about(source.label):
            return self.cutting._replace(axes=[periods.time_dimension(source.contents)])

    def _periods(self, requests: Sequence[SplitRequest], period: str) -> tuple[list[Rule], Naming]:
        from arraysplit_cli.jobs.split import periods

        source, (dimension,) = requests[0].source, requests[0].dimensions()
        with about(source.label):
            starts = periods.find(
                source, dimension, period, self.rules.use_bounds, self.observer.warn
            )
        return [Indices(tuple(starts.values())[1:])], self.naming._replace(periods=list(starts))

    def _dealing(self, requests: Sequence[SplitRequest]) -> "RowOrder | None":
        seed, stratify, group_by = self.rows
        names = {"--stratify": stratify, "--group-by": group_by, "--by": self.rules.labels}
        if seed is None and not any(names.values()):
            return None
        from arraysplit_cli.jobs.split.labels import Labelled, dealing_for

        labelled = [
            Labelled(
                r.source,
                r.dimensions()[0],
                partial(self._open_array, r),
                r.assembly,
            )
            for r in requests
        ]
        return dealing_for(labelled, seed, names, self.settings.resources, self.observer.warn)

    def _open_array(self, request: SplitRequest, name: str) -> Source:
        choice = self.settings.choice
        if not request.paths or not (choice.datasets or choice.excludes):
            raise UsageError("No array was left out.")
        joining = request.assembly.joining if request.assembly else self.settings.joining
        if joining.axes and not joining.stack:
            joining = joining._replace(axes=[request.dimensions()[0].name or 0])
        plain = Settings(
            ArrayChoice((name,)), self.settings.resources, dry_run=True, joining=joining
        )
        return self._open(request.paths, plain)[0]

    def _check_lists(self) -> None:
        paths = self.settings.subset.take, self.rules.labels, *self.rows[1:]
        for path in filter(None, paths):
            if locate(str(path)).kind() == "other":
                raise UsageError(f"{path} is a pipe, which several sources cannot share. Save it.")


def _check_lengths(requests: Sequence[SplitRequest]) -> None:
    lengths = [[d.length for d in r.dimensions()] for r in requests if len(requests) > 1]
    for request, own in zip(requests, lengths, strict=False):
        if own != lengths[0]:
            first, other = (" x ".join(f"{n:,}" for n in each) for each in (lengths[0], own))
            raise Refusal(
                f"--together needs equal lengths, but {requests[0].source.label} has {first} and "
                f"{request.source.label} has {other}."
            )


def _check_apart(splits: Iterator[Split], observer: Observer) -> None:
    """Refuse splits that would write the same file, or one that is in the way or is read."""
    owners: dict[str, str] = {}
    read: dict[str, str] = {}
    obstacles: list[Refusal] = []
    for split in splits:
        try:
            check_destination_of(split, observer)
        except Refusal as refusal:  # A clash among the splits themselves is the better message.
            obstacles = obstacles or [refusal]
        label, folder = split.request.source.label, resolved(split.job.folder)
        read[resolved(label)] = label
        if files := split.request.settings.policy.read:
            files.add(split.request.source.all_paths)
        for name in split.job.all_names:
            if (key := os.path.join(folder, name)) in owners:
                raise UsageError(
                    f"{owners[key]} and {label} would both write "
                    f"{os.path.join(split.job.folder, name)}. Each source needs a stem of its own, "
                    "and --name needs {stem}."
                )
            owners[key] = label
    for path in read.keys() & owners.keys():
        raise Refusal(f"a part of {owners[path]} would replace the source {read[path]}. See -o.")
    if obstacles:
        raise obstacles[0]
