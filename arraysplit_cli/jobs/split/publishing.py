"""Running a planned split, and what a split adds to a job's life: the manifest."""

import os
from collections.abc import Callable, Iterator, Sequence

from arraysplit_cli import formats, manifest
from arraysplit_cli.engine.commit.fingerprint import fingerprint
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.copy.checksums import digest
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Hooks, Observer
from arraysplit_cli.engine.run import run_job
from arraysplit_cli.errors import Refusal
from arraysplit_cli.jobs.settings import Report
from arraysplit_cli.jobs.split.planning import Split
from arraysplit_cli.manifest import Manifest, Part, PartArray
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage import locate


def write_parts(
    planned: Split,
    observer: Observer,
    before_writing: Callable[[], None] = lambda: None,
    review: Callable[[Sequence[str]], list[int] | None] = lambda paths: None,
) -> Report:
    job, settings = planned.job, planned.request.settings
    driver, sources = Driver(settings.resources, observer, job.folder), SourceState.of(job)
    keeper = _ManifestKeeper(planned, sources, driver)
    hooks = Hooks(
        keeper.find_missing,
        keeper.check_replacing,
        before_writing,
        review=review,
        write_manifest=keeper.write,
    )
    outcome = run_job(job, sources, hooks, settings.policy, driver, settings.dry_run)
    return Report(job, outcome, settings.dry_run, planned.division)


class _ManifestKeeper:
    """It writes a split's manifest, and reads those that stand in the output's folder."""

    def __init__(self, planned: Split, sources: SourceState, driver: Driver) -> None:
        self.request, self.division, self.job = planned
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
        return None if any(locate(self.job.path(file)).status() for file in missing) else missing

    def _is_ours(self, earlier: Manifest) -> bool:
        if not self.sources.has_stamp(earlier.stamp):
            return False
        if earlier.fingerprint:
            return earlier.fingerprint == fingerprint(self.job)
        # The fingerprint of version 1 rounds the constants of a pad, so their text is compared too.
        ours = fingerprint(self.job, version=1), self.request.cutting.padding
        return (earlier.job, earlier.padding) == ours

    def check_replacing(self, names: list[str]) -> set[str]:
        earlier, listed = _readable(self.path), _listed(self.path)
        # With neither its source nor a name in common, it only happens to have the same stem.
        if earlier and earlier.source != self._source() and listed.isdisjoint(names):
            raise Refusal(
                f"{self.path} is the manifest of another source, {earlier.source}, whose "
                "parts would be deleted. Choose another folder, or delete that split yourself."
            )
        others = {
            c.name for c in locate(self.folder).children() if c.name.endswith(manifest.SUFFIX)
        }
        for other in others - {self.job.all_names[-1]}:
            if taken := _listed(os.path.join(self.folder, other)).intersection(names):
                raise Refusal(
                    f"{os.path.join(self.folder, min(taken))} is a part of another split "
                    f"({other}). Choose other names, or another folder."
                )
        return listed

    def write(self, path: str, outputs: Sequence[str]) -> None:
        job = self.job
        pairs = zip(job.source_names, job.contents.variables, strict=True)
        described = Manifest(
            self._source(),
            self.sources.stamp,
            fingerprint(job, version=1),
            fingerprint(job),
            self.request.source.contents,
            self.division,
            self.request.cutting.padding,
            job.contents.format,
            {name: PartArray(variable.name, variable.dtype) for name, variable in pairs},
        )
        manifest.write(path, described, self._parts(outputs))

    def _source(self) -> str:
        """Return the source's path from the manifest, with the links of both folders resolved."""
        folder, name = os.path.split(os.path.abspath(self.request.source.label))
        source = os.path.join(os.path.realpath(folder), name)
        return os.path.relpath(source, os.path.realpath(self.folder))

    def _parts(self, outputs: Sequence[str]) -> Iterator[Part]:
        job, format = self.job, formats.load(self.job.contents.format)
        sums = None
        if self.request.checksum:
            sums, _ = self.driver.hash(job.hashing, job.sources)
        arrays = {job.source_names[plan.array]: plan.array for plan in job.work}
        for file, name in enumerate(job.names):
            checksums = (
                {key: digest(sums, n, file) for key, n in arrays.items()}
                if sums is not None
                else None
            )
            yield Part(name, checksums, format.inventory(outputs[file]))


def _readable(path: str) -> Manifest | None:
    try:
        return manifest.read(path)
    except Refusal:
        return None


def _listed(path: str) -> set[str]:
    """A manifest that cannot be read names nothing that may be deleted."""
    earlier = _readable(path)
    return {part.path for part in earlier.parts} if earlier else set()
