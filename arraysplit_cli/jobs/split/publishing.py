"""Running a planned split, and what a split adds to a job's life: the manifest."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING

from arraysplit_cli import formats, manifest
from arraysplit_cli.engine.commit.fingerprint import fingerprint
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.copy.checksums import digest
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Hooks, Observer
from arraysplit_cli.engine.run import check_destination, run_job
from arraysplit_cli.errors import Refusal, Unreachable
from arraysplit_cli.jobs.settings import Report
from arraysplit_cli.jobs.split.planning import Split
from arraysplit_cli.manifest import Manifest, Part, PartArray
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage import AnyPath, each, is_url, locate, relative_to, resolved

if TYPE_CHECKING:
    from arraysplit_cli.manifest.derivation import Derivation
    from arraysplit_cli.manifest.ties import TiedSplit


_MOST_WAITING = 40
"""So many splits may wait for each other, each of which holds a lock and some of the stack."""


def check_destination_of(planned: Split, observer: Observer) -> None:
    job, settings = planned.job, planned.request.settings
    if not settings.dry_run:
        sources = SourceState.of(job)
        driver = Driver(settings.resources, observer, job.folder)
        keeper = _ManifestKeeper(planned, sources, driver)
        hooks = Hooks(keeper.find_missing, keeper.check_replacing)
        check_destination(job, sources, hooks, settings.policy, driver)


def write_together(
    planned: Sequence[Split],
    observer: Observer,
    before_writing: Callable[[int], None] = lambda number: None,
    review: Callable[[int, Sequence[AnyPath]], list[int] | None] = lambda number, paths: None,
) -> list[Report]:
    """Write splits that share their cuts, and publish none until all are written.

    If `review` rejects the parts of one, only its report is returned, with the better cuts.
    """
    reports: dict[int, Report] = {}
    waits = not planned[0].request.settings.policy.share  # Shares never wait for each other.

    def write(number: int) -> list[int] | None:
        def review_all(paths: Sequence[AnyPath]) -> list[int] | None:
            better, following = review(number, paths), number + 1
            is_last = following == len(planned) or not following % _MOST_WAITING
            return better if better or is_last or not waits else write(following)

        prepare = partial(before_writing, number)
        reports[number] = _write_parts(planned[number], observer, prepare, review_all)
        return reports[number].outcome.better_cuts

    for number in range(len(planned)):
        if number not in reports and write(number):
            return [reports[number]]
    return [report for _, report in sorted(reports.items())]


def _write_parts(
    planned: Split,
    observer: Observer,
    before_writing: Callable[[], None],
    review: Callable[[Sequence[AnyPath]], list[int] | None],
) -> Report:
    job, request, settings = planned.job, planned.request, planned.request.settings
    driver, sources = Driver(settings.resources, observer, job.folder), SourceState.of(job)
    keeper = _ManifestKeeper(planned, sources, driver)

    def prepare() -> None:
        before_writing()
        if request.assembly:
            from arraysplit_cli.jobs.join.checks import check_inputs

            check_inputs(request.assembly, driver)

    hooks = Hooks(
        keeper.find_missing,
        keeper.check_replacing,
        prepare,
        review=review,
        write_manifest=keeper.write,
    )
    outcome = run_job(job, sources, hooks, settings.policy, driver, settings.dry_run)
    has_labels = request.dealing and request.dealing.labels
    counts = partial(_label_counts, planned) if has_labels else None
    return Report(
        job, outcome, settings.dry_run, planned.partition, counts, planned.source.convention
    )


def _label_counts(planned: Split, part: int) -> dict[str, int]:
    assert planned.request.dealing and planned.order is not None
    labels, edges = planned.request.dealing.labels, planned.partition.cuts[0].edges
    assert labels is not None
    return labels.found_in(planned.order, edges[part], edges[part + 1])


class _ManifestKeeper:
    """It writes a split's manifest, and reads those that stand in the output's folder."""

    def __init__(self, planned: Split, sources: SourceState, driver: Driver) -> None:
        self.planned, self.request, self.job = planned, planned.request, planned.job
        self.sources, self.driver = sources, driver
        self.folder = self.job.folder or "."
        self.path = os.path.join(self.job.folder, self.job.all_names[-1])

    def find_missing(self) -> Ranges | None:
        from arraysplit_cli.jobs.verify import find_problems

        earlier = _readable(self.path)
        if earlier is None or not self._is_ours(earlier):
            return None
        missing = Ranges.of(find_problems(self.path, self.driver))
        # A part that is there and is not whole may have been processed, so it takes --force.
        folder, names = locate(self.folder), earlier.file_names
        return None if any((folder / names[file]).status() for file in missing) else missing

    def _is_ours(self, earlier: Manifest) -> bool:
        if earlier.fingerprint is not None:
            return (earlier.stamp, earlier.fingerprint) == (
                self.sources.stamp,
                fingerprint(self.job),
            )
        from arraysplit_cli.jobs.finished import is_finished

        is_hashed = earlier.parts[0].checksums is not None
        is_alike = (earlier.file_names, is_hashed) == (list(self.job.names), self.request.checksum)
        return is_alike and is_finished(self.job, self.driver)

    def check_replacing(self, names: list[str]) -> set[str]:
        listed = _listed(earlier := _readable(self.path))
        # With neither its source nor a name in common, it only happens to have the same stem.
        if earlier and earlier.source != self._sources()[0] and listed.isdisjoint(names):
            raise Refusal(
                f"{self.path} is the manifest of another source, {earlier.source}, whose "
                "parts would be deleted. Choose another folder, or delete that split yourself."
            )
        others = {
            c.name for c in locate(self.folder).children() if c.name.endswith(manifest.SUFFIX)
        }
        for other in others - {self.job.all_names[-1]}:
            file = locate(resolved(self.folder)) / other
            if taken := _listed_by_other(str(file), file.kind() and file.status()).intersection(
                names
            ):
                raise Refusal(
                    f"{os.path.join(self.folder, min(taken))} is a part of another split "
                    f"({other}). Choose other names, or another folder."
                )
        return listed

    def write(self, paths: Sequence[str], outputs: Sequence[AnyPath]) -> None:
        job, (source, *more) = self.job, self._sources()
        pairs = zip(job.source_names, job.contents.variables, strict=True)
        described = Manifest(
            source,
            self.sources.stamp,
            fingerprint(job),
            self.planned.source.contents,
            self.planned.partition,
            self.request.cutting.padding,
            job.contents.format,
            {name: PartArray(variable.name, variable.dtype) for name, variable in pairs},
            self._derivation(paths[:-1]),
            more,
        )
        manifest.write(paths[-1], described, self._parts(outputs))

    def _derivation(self, paths: Sequence[str]) -> "Derivation | None":
        """Write the lists of rows. Return how the array came from its source, unless plainly."""
        source, cuts = self.planned.source, self.planned.partition.cuts
        is_new_format = {"raw", "netcdf3"} & {source.contents.format, self.job.contents.format}
        is_uneven = any(cut.edges[0] or cut.left_out or len(set(cut.overlap)) > 1 for cut in cuts)
        pad, settings = self.request.cutting.padding, self.request.settings
        is_new = is_new_format or is_uneven or (pad and pad.mode == "fill")
        if not (source.whole or source.inputs or is_new):
            return None
        from arraysplit_cli.manifest.derivation import (
            Derivation,
            Joined,
            Origin,
            RowFile,
            write_rows,
        )

        files: list[RowFile | None] = [None, None]
        for sidecar in paths:
            locate(sidecar).make_folder()
            for number, rows in enumerate(self.planned.lists):
                write_rows(os.path.join(sidecar, name := manifest.LIST_NAMES[number]), rows)
                files[number] = RowFile(f"{self.job.sidecar}/{name}", rows.checksum)
        origins = {}
        for variable in (source.whole or source).contents.arrays:
            picks = source.picks.get(variable.name, {}).items()
            picks = {}.items() if source.contents.ties else picks
            listed = self.planned.partition.axes[variable.name][0] if files[0] and picks else None
            slices = {axis: rows for axis, rows in picks if axis != listed}
            origins[variable.name] = Origin(variable.shape, variable.dtype, slices)
        joined, subset = None, settings.subset
        if assembly := self.request.assembly:
            how = assembly.joining
            joined = Joined(
                *(how.axes, how.by_coords, how.duplicates, how.tolerance, subset.casts, how.stack),
                *(assembly.choice.copies, settings.joining.sort, how.unshuffles),
            )
        is_dealt, choice = self.planned.order is not None, settings.choice
        if assembly:  # Only the split that made the sources may know what ties their arrays.
            ties = assembly.choice
            choice = choice._replace(offsets=ties.offsets, members=ties.members)
        return Derivation(
            origins,
            choice,
            subset.unpack,
            joined,
            files[0],
            is_dealt,
            files[1],
            self._ties(),
        )

    def _ties(self) -> "TiedSplit | None":
        source = self.planned.source
        if (ties := source.contents.ties) is None:
            return None
        from arraysplit_cli.manifest.derivation import runs_of
        from arraysplit_cli.manifest.ties import TiedSplit

        listed = self.planned.partition.cuts[0].name if self.planned.lists else None
        picks = ((name, source.picks.get(f"/{name}")) for name in ties.lengths if name != listed)
        slices = {name: runs_of(own[0]) for name, own in picks if own}
        before = (source.whole or source).contents.ties or ties
        return TiedSplit(
            ties.name,
            ties.lengths,
            before.lengths,
            slices,
            self.planned.dropped_pairs,
            ties.members,
        )

    def _sources(self) -> list[str]:
        """Return the sources' paths from the manifest, with the links of the folders resolved."""
        source, real = self.request.source, cache(resolved)
        is_listed = source.inputs and not self.request.parts
        paths = self.request.paths if is_listed else [source.label]
        places = (
            os.path.split(resolved(path) if is_url(path) else os.path.abspath(path))
            for path in paths
        )
        return [
            relative_to(real(self.folder), os.path.join(real(folder), name))
            for folder, name in places
        ]

    def _parts(self, outputs: Sequence[AnyPath]) -> Iterator[Part]:
        job, format = self.job, formats.load(self.job.contents.format)
        sums = None
        if self.request.checksum:
            sums, _ = self.driver.hash(job.hashing, job.sources)
        names, hashed = job.source_names, {plan.array for plan in job.work}
        inventories = each(is_url(job.folder), format.inventory, outputs)
        for file, name in enumerate(job.names):
            checksums = (
                {names[n]: digest(sums, n, file) for n in job.arrays_in(file) if n in hashed}
                if sums is not None
                else None
            )
            yield Part(name, checksums, next(inventories))


def _readable(path: str) -> Manifest | None:
    try:
        return manifest.read(path)
    except Unreachable:
        raise
    except Refusal:
        return None


def _listed(manifest: Manifest | None) -> set[str]:
    """A manifest that cannot be read names nothing that may be deleted."""
    return manifest.entries if manifest else set()


@lru_cache(maxsize=4096)
def _listed_by_other(path: str, status: object) -> set[str]:
    """Each of many splits into one folder asks about all the others, so a file is read once."""
    return _listed(_readable(path))
