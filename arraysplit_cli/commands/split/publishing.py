"""Running a planned split, and what a split adds to a job's life: the manifest."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial

from xxhash import xxh3_128_hexdigest

from arraysplit_cli import formats, manifest
from arraysplit_cli.commands.settings import Report
from arraysplit_cli.commands.split.planning import Split
from arraysplit_cli.dataset.source import check_sources
from arraysplit_cli.engine.commit.fingerprint import fingerprint
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.copy.checksums import digest
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Hooks, Observer
from arraysplit_cli.engine.run import check_destination, run_job
from arraysplit_cli.errors import Refusal, SourceChanged, Unreachable
from arraysplit_cli.limits import release_free_memory
from arraysplit_cli.manifest import Declared, Manifest, Part, PartArray
from arraysplit_cli.manifest.recipe import Recipe, RowFile, RowList
from arraysplit_cli.manifest.sidecar import LIST_NAMES, KeptFile, Sidecar
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage import AnyPath, each, is_url, locate, relative_to, resolved

_MOST_WAITING = 40
"""So many splits may wait for each other, each of which holds a lock and some of the stack."""


def check_destination_of(planned: Split, observer: Observer) -> None:
    job, settings = planned.job, planned.options.settings
    if not settings.dry_run:
        keeper = _ManifestKeeper(planned, observer)
        hooks = Hooks(keeper.find_missing, keeper.check_replacing)
        check_destination(job, keeper.sources, hooks, settings.policy, keeper.driver)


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
    waits = not planned[0].options.settings.policy.share  # Shares never wait for each other.

    def write(number: int) -> list[int] | None:
        def review_all(paths: Sequence[AnyPath]) -> list[int] | None:
            better, following = review(number, paths), number + 1
            is_last = following == len(planned) or not following % _MOST_WAITING
            return better if better or is_last or not waits else write(following)

        if number:
            release_free_memory()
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
    job, settings = planned.job, planned.options.settings
    keeper = _ManifestKeeper(planned, observer)

    def prepare() -> None:
        before_writing()
        check_sources(planned.dataset, keeper.driver)

    hooks = Hooks(
        keeper.find_missing,
        keeper.check_replacing,
        prepare,
        review=review,
        write_manifest=keeper.write,
    )
    outcome = run_job(job, keeper.sources, hooks, settings.policy, keeper.driver, settings.dry_run)
    labels, order = planned.options.row_order and planned.options.row_order.labels, planned.order
    report = Report(job, outcome, settings.dry_run, planned.dataset.convention, planned.partition)
    report = report._replace(has_rows=bool(planned.lists))
    if not labels or order is None:
        return report
    edges = planned.partition.cuts[0].edges
    return report._replace(label_counts=lambda n: labels.found_in(order, edges[n], edges[n + 1]))


class _ManifestKeeper:
    """It writes a split's manifest, and reads those that stand in the output's folder."""

    def __init__(self, planned: Split, observer: Observer) -> None:
        self.planned, self.options, self.job = planned, planned.options, planned.job
        self.sources = SourceState.of(self.job)
        self.driver = Driver(self.options.settings.resources, observer, self.job.folder)
        self.folder = self.job.folder or "."
        self.path = os.path.join(self.job.folder, self.job.all_names[-1])

    def find_missing(self) -> Ranges | None:
        from arraysplit_cli.commands.verify.parts import find_problems

        earlier = _readable(self.path)
        if earlier is None:
            return None
        if not self._is_ours(earlier):
            is_alike = (earlier.version, earlier.source) == (manifest.VERSION, self._sources()[0])
            if is_alike and earlier.stamp != self.sources.stamp:
                raise SourceChanged(f"{earlier.source} has changed since the split.")
            return None
        missing = Ranges.of(find_problems(self.path, self.driver))
        # A part that is there and is not whole may have been processed, so it takes --force.
        folder, names = locate(self.folder), earlier.file_names
        return None if any((folder / names[file]).status() for file in missing) else missing

    def _is_ours(self, earlier: Manifest) -> bool:
        """Another release knows its jobs by other hashes, so its parts are compared instead."""
        if (earlier.stamp, earlier.fingerprint) == (self.sources.stamp, fingerprint(self.job)):
            return True
        from arraysplit_cli.commands.finished import is_finished

        names = [part.path for part in earlier.parts]
        is_hashed = earlier.parts[0].checksums is not None
        is_alike = (names, is_hashed) == (list(self.job.names), self.options.checksum)
        return (
            earlier.version < manifest.VERSION and is_alike and is_finished(self.job, self.driver)
        )

    def check_replacing(self, names: list[str]) -> set[str]:
        listed = _listed(earlier := _readable(self.path))
        # With neither its source nor a name in common, it only happens to have the same stem.
        if earlier and earlier.source != self._sources()[0] and listed.isdisjoint(names):
            raise Refusal(
                f"{self.path} is the manifest of another source, {earlier.source}, whose "
                "parts would be deleted. Choose another folder, or delete that split yourself."
            )
        present = (child.name for child in locate(self.folder).children())
        others = {name for name in present if name.endswith(manifest.SUFFIX)}
        for other in others - {self.job.all_names[-1]}:
            file = locate(resolved(self.folder)) / other
            theirs = _listed_by_other(str(file), file.kind() and file.status())
            if taken := theirs.intersection(names):
                raise Refusal(
                    f"{os.path.join(self.folder, min(taken))} is a part of another split "
                    f"({other}). Choose other names, or another folder."
                )
        return listed

    def write(self, paths: Sequence[str], outputs: Sequence[AnyPath]) -> None:
        job, laid, (source, *more) = self.job, self.planned.laid, self._sources()
        contents, schema = laid.dataset.contents, laid.dataset.contents.schema
        before = {**laid.dataset.variables, **self.planned.dataset.opened.variables}
        origins = {v.name: (before[v.name].shape, before[v.name].dtype) for v in contents.arrays}
        pairs = zip(job.source_names, job.contents.variables, strict=True)
        if job.sidecar:
            locate(paths[0]).make_folder()
        described = Manifest(
            source,
            self.sources.stamp,
            fingerprint(job),
            contents,
            laid.partition,
            laid.padding,
            job.contents.format,
            {name: PartArray(variable.name, variable.dtype) for name, variable in pairs},
            self._recipe(paths[0]),
            origins if laid.dataset.base or schema else {},
            Declared(
                schema.convention, schema.lengths, schema.members, laid.dropped_pairs, schema.facts
            )
            if schema
            else None,
            more,
            sidecar=self._sidecar(paths[0]),
            index_file=self._index(job.index, paths[-2]) if job.index else None,
        )
        manifest.write(paths[-1], described, self._parts(outputs))

    def _index(self, name: str, path: str) -> KeptFile:
        from arraysplit_cli.commands.split.checkpoints import index_of

        locate(path).write(text := index_of(self.job))
        return KeptFile(name, len(text), xxh3_128_hexdigest(text))

    def _sidecar(self, folder: str) -> Sidecar:
        if not (leftovers := self.planned.leftovers):
            return Sidecar()
        from arraysplit_cli.commands.split import sidecar

        dataset, name, settings = self.planned.dataset, str(self.job.sidecar), self.options.settings
        return sidecar.write(leftovers, dataset, folder, name, settings, self.driver.observer)

    def _recipe(self, sidecar: str) -> Recipe:
        """Write any lists of rows into the sidecar, and return the recipe that names them."""
        recipe, lists = self.planned.dataset.recipe, self.planned.lists
        if not lists:
            return recipe
        from arraysplit_cli.manifest.row_files import write_rows

        files = []
        for name, rows in zip(LIST_NAMES, lists, strict=False):
            write_rows(os.path.join(sidecar, name), rows)
            files.append(RowFile(f"{self.job.sidecar}/{name}", rows.checksum))
        dimension = next(pick.dimension for pick in recipe.picks if pick.rows is lists[0])
        picks = [pick for pick in recipe.picks if pick.rows is not lists[0]]
        order = self.planned.order  # Under --only, it may merely leave rows out.
        is_dealt = order is not None and not (self.options.naming.only and order.ascends)
        return recipe._replace(picks=picks, rows=RowList(dimension, files, is_dealt))

    def _sources(self) -> list[str]:
        """Return the sources' paths from the manifest, with the links of the folders resolved."""
        paths, real = self.planned.dataset.paths, cache(resolved)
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
        if self.options.checksum:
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
