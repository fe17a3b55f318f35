"""What a split adds to a job's life: the manifest."""

import os
from collections.abc import Iterator

from arraysplit_cli import formats, manifest
from arraysplit_cli.engine.delivery import Delivery
from arraysplit_cli.engine.observer import Observer
from arraysplit_cli.errors import Refusal
from arraysplit_cli.jobs.split.planning import Split
from arraysplit_cli.manifest import Manifest, Part, Stored


class SplitDelivery(Delivery):
    def __init__(self, planned: Split, observer: Observer) -> None:
        settings = planned.request.settings
        super().__init__(planned.job, settings.resources, settings.policy, observer)
        self.planned, self.request, self.division = planned, planned.request, planned.division

    def is_finished(self) -> bool:
        from arraysplit_cli.jobs.verify import is_whole

        earlier, ours = _readable(self.staging.shown), (self.job.fingerprint, self.sources.stamp)
        if earlier is None or (earlier.job, earlier.stamp) != ours:
            return False
        return is_whole(self.staging.shown, self.resources, self.observer)

    def earlier_outputs(self) -> set[str]:
        return _listed(self.staging.shown)

    def check_unclaimed(self, names: list[str]) -> None:
        folder, earlier = self.staging.folder, _readable(self.staging.shown)
        # With neither its source nor a name in common, it only happens to have the same stem.
        if (
            earlier
            and earlier.source != self._source()
            and _listed(self.staging.shown).isdisjoint(names)
        ):
            raise Refusal(
                f"{self.staging.shown} is the manifest of another source, {earlier.source}, whose "
                "parts would be deleted. Choose another folder, or delete that split yourself."
            )
        others = {name for name in os.listdir(folder) if name.endswith(manifest.SUFFIX)}
        for other in others - {self.job.manifest or ""}:
            if taken := _listed(os.path.join(folder, other)).intersection(names):
                raise Refusal(
                    f"{os.path.join(folder, min(taken))} is a part of another split ({other}). "
                    "Choose other names, or another folder."
                )

    def seal(self, path: str) -> None:
        job = self.job
        pairs = zip(job.source_names, job.contents.variables, strict=True)
        described = Manifest(
            self._source(),
            self.sources.stamp,
            job.fingerprint,
            self.request.source.contents,
            self.division,
            self.request.cutting.padding,
            job.contents.format,
            {name: Stored(variable.name, variable.dtype) for name, variable in pairs},
        )
        manifest.write(path, described, self._parts())

    def _source(self) -> str:
        """Its path from the manifest, with the links of both folders resolved."""
        folder, name = os.path.split(os.path.abspath(self.request.source.label))
        source = os.path.join(os.path.realpath(folder), name)
        return os.path.relpath(source, os.path.realpath(self.staging.folder))

    def _parts(self) -> Iterator[Part]:
        job, format = self.job, formats.load(self.job.contents.format)
        sums = None
        if self.request.checksum:
            from arraysplit_cli.jobs.checksums import checksums_of_outputs

            sums = checksums_of_outputs(job, self.resources, self.observer)
        arrays = {job.source_names[plan.array]: plan.array for plan in job.work}
        for number, name in enumerate(job.names):
            checksums = {key: sums.digest(n, number) for key, n in arrays.items()} if sums else None
            yield Part(name, checksums, format.inventory(self.staging.staged(number)))


def _readable(path: str) -> Manifest | None:
    try:
        return manifest.read(path)
    except Refusal:
        return None


def _listed(path: str) -> set[str]:
    """A manifest that cannot be read names nothing that may be deleted."""
    earlier = _readable(path)
    return {part.path for part in earlier.parts} if earlier else set()
