"""Are the parts of a split complete and right?"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from arraysplit_cli import formats
from arraysplit_cli.commands.outputs import as_one_file, lay_out
from arraysplit_cli.commands.verify.comparing import as_one_image, value_difference
from arraysplit_cli.commands.verify.verdict import Verdict, lacking, omissions
from arraysplit_cli.conventions import calibration
from arraysplit_cli.conventions.array_choice import ArrayChoice, left_behind
from arraysplit_cli.conventions.cf.agreement import differing_meaning
from arraysplit_cli.dataset import Dataset, is_bare
from arraysplit_cli.dataset.concat.checks import checksum_problems
from arraysplit_cli.dataset.concat.from_parts import as_they_lie, original_of, scan
from arraysplit_cli.dataset.files import describe
from arraysplit_cli.dataset.parts import Parts
from arraysplit_cli.dataset.replay import reopen, replay
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.copy.open_files import check_whole
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.element_sizes import with_element_sizes
from arraysplit_cli.engine.job import FileSet
from arraysplit_cli.errors import Refusal, UsageError, about, count_text, list_text
from arraysplit_cli.formats import fetched_ahead
from arraysplit_cli.formats.attachments import checksum
from arraysplit_cli.manifest import VERSION
from arraysplit_cli.manifest.sidecar import KeptFile
from arraysplit_cli.model.box import without
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.model.elements import dtype_text, is_same_dtype
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.storage import is_url, locate, seen_from


def verify_parts(
    manifest_path: str, given: Sequence[str], against: str | None, driver: Driver
) -> Verdict:
    """`against` is "any", "checksums", or None to leave the values unchecked. The `given` sources
    stand for those that the manifest names."""
    check = _Check(Parts(manifest_path), driver)
    manifest, folder = check.parts.manifest, check.parts.folder
    if len(given) > 1 and manifest.recipe.joining is None:
        raise UsageError(f"{manifest_path} was split from one file, so it has one --source.")
    recorded = (manifest.source, *manifest.more_sources)
    paths = given or [seen_from(folder, path) for path in recorded]
    sought = [] if given or against != "any" else paths
    absent = [path for path in fetched_ahead(sought) if not locate(path).kind()]
    has_checksums = check.parts.has_checksums
    if against == "checksums" and not has_checksums:
        raise Refusal(
            f"{check.parts.path} has no checksums: the split was made without --checksum."
        )
    if against == "any":
        against = "source" if not absent else "checksums" if has_checksums else None
    if against == "source" and max(check.problems, default=0) < len(check.parts):
        source = reopen(manifest, paths, bool(given))
        # Earlier releases stamped URLs in another way.
        has_stamp = manifest.version == VERSION or not any(map(is_url, source.all_paths))
        if not given and has_stamp and SourceState(source.all_paths).stamp != manifest.stamp:
            hint = " To check the parts alone, use --checksums." if has_checksums else ""
            driver.observer.warn(f"{paths[0]} was modified or copied after the split.{hint}")
        check.compare_with(replay(manifest, source, check.rows))
    elif against == "checksums":
        check.problems |= checksum_problems(check.parts, check.stored, driver)
    if against:
        check.check_whole_files()
    count = count_text(len(check.parts), "part")
    facts = {"manifest": manifest_path, "part_count": len(check.parts), "compared_with": against}
    if problems := {check.parts.path_of(n): text for n, text in sorted(check.problems.items())}:
        bad = sum(number < len(check.parts) for number in check.problems)
        found = [f"{bad:,} of {count} bad"] if bad else []
        index = manifest.index_file and check.parts.path_to(manifest.index_file)
        found += ["its index bad"] if index in problems else []
        if others := len(problems) - bad - (index in problems):
            found.append(f"{count_text(others, 'file')} of its sidecar bad")
        return Verdict(False, f"{manifest_path}: {', and '.join(found)}.", facts, problems)
    if absent and not against:
        summary = (
            f"the values of {count} went unchecked: the source {absent[0]} is not there, and "
            "no checksums were recorded. Give --source FILE, or --structure-only."
        )
        return Verdict(False, summary, facts)
    done = {"source": f"identical to {list_text(paths, 1)}", "checksums": "matching the checksums"}
    summary = f"OK: {count} complete, values {done.get(against or '', 'unchecked')}."
    summary += lacking("No part holds", check.left_out)
    names = [*manifest.entries, os.path.basename(manifest_path)]
    return Verdict(True, summary, facts, {}, check.left_out, names)


def find_problems(manifest: str, driver: Driver) -> dict[int, str]:
    """Return what is wrong with the structure of each bad part."""
    return _Check(Parts(manifest), driver).problems


class _Check:
    """It checks the parts' structure as it is made, and looks no further at a bad part."""

    def __init__(self, parts: Parts, driver: Driver) -> None:
        self.parts, self.manifest, self.driver = parts, parts.manifest, driver
        self.problems: dict[int, str] = {}
        self.left_out: list[str] | None = None
        self._extras: tuple[str, ...] = ()
        self._arrays = {
            variable.name: variable for variable in parts.variables if variable.has_values
        }
        self._expected = None
        if not is_bare(self.manifest.original):
            from arraysplit_cli.conventions.part_attributes import PartAttributes, differ_by_part

            with suppress(Refusal):  # Each part that cannot be read is named below.
                original = original_of(parts, ArrayChoice(), driver.observer.warn)
                # Earlier releases kept only the attributes of a declared convention true.
                if original.schema or (differ_by_part(original) and self.manifest.version > 2):
                    names = {name: own.name for name, own in self.manifest.stored.items()}
                    self._expected = PartAttributes(original, self.manifest.partition, names)
        grid = scan(parts, list(self._arrays.values()), self._inspect, self.problems)
        self.stored = as_they_lie(parts, grid)
        for number in self.stored.files.missing:
            self.problems.setdefault(number, f"{parts.path_of(number)} is missing.")
        self.rows: IndexMap | None = None
        listed = self.manifest.recipe.rows
        for number, file in enumerate(listed.files if listed else ()):
            try:
                rows = parts.rows(file)
                self.rows = self.rows if number else rows
            except Refusal as refusal:
                self.problems[len(parts) + number] = str(refusal)
        self._numbers = {name: n for n, name in enumerate(parts.file_names) if n >= len(parts)}
        for kept in self.manifest.kept_files:
            if problem := parts.problem_of(kept):
                self.problems[self._numbers[kept.path]] = problem

    def _inspect(self, number: int, contents: Contents, found: dict[str, Variable]) -> None:
        path = self.parts.path_of(number)
        if self.manifest.recipe.for_ome and contents.format == "zarr":
            # OME-Zarr has a value for these even where nothing is known.
            usual = [calibration.COLOURS, calibration.RANGES]
            usual += (keys.origin for keys in calibration.KEYS.values() if self.parts.is_dealt)
            image = as_one_image(path, contents).arrays[0].with_attributes(dict.fromkeys(usual))
            contents, found = replace(contents, variables=(image,)), dict.fromkeys(found, image)
        for name, theirs in found.items():
            dtype = self.manifest.stored[name].dtype
            if not is_same_dtype(theirs.dtype, dtype):
                raise Refusal(
                    f"{path}: {theirs.label} has the dtype {dtype_text(theirs.dtype)}, "
                    f"not {dtype_text(dtype)}."
                )
            if what := self._differing_meaning(theirs, self._arrays[name], contents.format):
                raise Refusal(f"{path}: the {what} of {theirs.label} is not the source's.")
        original = self.manifest.original
        if contents.is_checkpoint and original.is_checkpoint:
            from arraysplit_cli.formats.safetensors.index import lost_metadata

            if lost := lost_metadata(original, contents):
                raise Refusal(f"{path}: the metadata {lost[0]} is not the source's.")
        if loss := self.parts.lost_chunks(number, contents):
            raise Refusal(loss)
        if (
            self._expected
            and not formats.FORMATS[contents.format].bare
            and (key := self._expected.wrong_in(number, contents))
        ):
            raise Refusal(f"{path}: the attribute {key} is not what the split wrote.")
        self._extras = self._extras or contents.extras

    def _differing_meaning(self, found: Variable, variable: Variable, format: str) -> str | None:
        if formats.FORMATS[format].bare:
            return None
        kept = without(tuple(range(len(variable.shape))), self.manifest.partition.dropped(variable))
        expected = variable.with_axes(kept)
        if self.manifest.convention and not found.dims:  # Its attributes may name the axes.
            expected = replace(expected, dims=())
        return differing_meaning(found, expected, self.manifest.padding is not None)

    def compare_with(self, source: Dataset) -> None:
        manifest, stored, partition = self.manifest, self.stored, self.manifest.partition
        axes = dict.fromkeys(source.variables, (None,) * len(partition.cuts)) | {**partition.axes}
        with about(source.label):
            laid = lay_out(source, replace(partition, axes=axes), manifest.padding)
        self._check_source(laid.dataset)
        self.left_out = self._omissions(source)
        for file, problem in _sidecar_differences(self.parts, source, self.driver):
            self.problems[self._numbers[file.path]] = problem
        plan_of, plans = laid._replace(partition=partition).planner(), []
        for name, array in stored.arrays.items():
            plan = plan_of(name, [stored.variables[name].layout])
            plans.append(
                plan._replace(outputs=replace(array.tiling, substitutes={}), array=array.number)
            )
        check_whole(source.files, [plan.source.number for plan in plans])
        plans, skipped = with_element_sizes(plans, source.files), set(self.problems)
        faults = self.driver.compare(plans, source.files, stored.files, skipped, finds_first=True)
        labels = {
            array.number: stored.variables[name].label for name, array in stored.arrays.items()
        }
        for number, fault in faults.items():
            differs = f"{labels[fault.array]} differs from the source at {fault.position}"
            self.problems[number] = fault.error or f"{self.parts.path_of(number)}: {differs}."

    def _check_source(self, source: Dataset) -> None:
        """The parts were held against the manifest, so it must still say what the source says."""
        other = f"{source.label} is not the source of these parts"
        declared = self.manifest.convention
        is_resized = declared and declared.lengths != source.contents.schema.lengths
        for name, variable in self._arrays.items():
            theirs = source.variables.get(name)
            if theirs is None or theirs.shape != variable.shape or is_resized:
                raise Refusal(f"{other}: its arrays differ.")
            has_meaning = not formats.FORMATS[source.contents.format].bare
            if has_meaning and (what := differing_meaning(variable, theirs)):
                raise Refusal(f"{other}, or no longer: the {what} of {theirs.label} differs.")

    def _omissions(self, source: Dataset) -> list[str]:
        manifest, contents = self.manifest, source.contents
        sidecar, format, extras = manifest.sidecar, manifest.parts_format, self._extras
        if sidecar.skeleton:
            format, extras = contents.format, self.parts.skeleton(sidecar.skeleton).extras
        # The manifest holds the groups, but not the links and other members.
        kept = replace(contents, groups=manifest.original.groups, extras=extras)
        names = self._arrays.keys() | sidecar.names.keys()
        attached = {attachment.name for _, attachment in sidecar.attachments}
        lost = omissions(source, names, format, manifest.partition, attached)
        lost += left_behind(replace(contents, extras=() if extras else contents.extras), kept)
        if manifest.convention and not sidecar.arrays:
            pairs = manifest.convention.dropped_pairs.items()
            lost += (f"{count_text(count, 'pair')} of {label}" for label, count in pairs)
        return list(dict.fromkeys(lost))

    def check_whole_files(self) -> None:
        files = self.stored.files
        for number in set(range(len(self.parts))).difference(self.problems):
            try:
                check_whole(FileSet([files.paths[number]], [files.kind(number)]))
            except Refusal as refusal:
                self.problems[number] = str(refusal)


def _sidecar_differences(
    parts: Parts, source: Dataset, driver: Driver
) -> Iterator[tuple[KeptFile, str]]:
    """`source` is what the split's recipe makes of its source."""
    sidecar = parts.manifest.sidecar
    theirs = {attachment.name: attachment for attachment in source.contents.attachments}
    for file, ours in sidecar.attachments:
        if ours.name not in theirs or checksum(theirs[ours.name]) != file.checksum:
            yield file, f"{parts.path_to(file)} differs from {ours.label} of the source."
    if sidecar.arrays:
        whole = as_one_file(source).dataset
        kept = describe(path := parts.path_to(sidecar.arrays))
        found = {variable.name: variable for variable in kept.variables}
        pairs = [(whole.variables[name], found[own]) for name, own in sidecar.names.items()]
        if resized := [ours.name for ours, own in pairs if ours.shape != own.shape]:
            yield sidecar.arrays, f"{path}: {resized[0]} has another shape than in the source."
        elif problem := value_difference(path, kept.format, pairs, whole, driver):
            yield sidecar.arrays, problem
