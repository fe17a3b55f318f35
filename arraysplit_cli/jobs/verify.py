"""`verify`: are the parts of a split complete and right?"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from arraysplit_cli import formats
from arraysplit_cli.conventions.array_choice import ArrayChoice, left_behind
from arraysplit_cli.conventions.cf.agreement import differing_meaning
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.copy.open_files import check_whole
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import FileSet
from arraysplit_cli.errors import Refusal, Unreachable, UsageError, about, count_text, list_text
from arraysplit_cli.formats import fetched_ahead
from arraysplit_cli.jobs import sources
from arraysplit_cli.jobs.omissions import omissions
from arraysplit_cli.jobs.parts import Parts
from arraysplit_cli.jobs.probe import with_element_sizes
from arraysplit_cli.jobs.settings import Joining, Settings, Subset
from arraysplit_cli.jobs.source_plans import SourcePlanner
from arraysplit_cli.jobs.sources import Inputs, Source
from arraysplit_cli.model.box import without
from arraysplit_cli.model.contents import Variable, no_warning
from arraysplit_cli.model.elements import dtype_text
from arraysplit_cli.model.layout import DType
from arraysplit_cli.storage import locate, seen_from

if TYPE_CHECKING:
    from arraysplit_cli.model.index_map import IndexMap


class Verdict(NamedTuple):
    parts: int
    source: str
    against: str | None
    """This is "source" or "checksums", or None if the values went unchecked."""
    problems: dict[str, str]
    """The keys are the paths of the bad files."""
    left_out: list[str] | None
    """No part holds these things of the source. That is unknown unless the source was read."""
    entries: list[str]
    """The split has these names in its folder."""


def verify(
    manifest_path: str, given: Sequence[str], against: str | None, driver: Driver
) -> Verdict:
    """`against` is "any", "checksums", or None to leave the values unchecked. The `given` sources
    stand for those that the manifest names."""
    check = _Check(Parts(manifest_path), driver)
    manifest, folder = check.parts.manifest, check.parts.folder
    if len(given) > 1 and (not manifest.derivation or manifest.derivation.joined is None):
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
    if against == "source":
        source = check.open_source(paths, bool(given))
        if not given and SourceState(source.all_paths).stamp != manifest.stamp:
            hint = " To check the parts alone, use --checksums." if has_checksums else ""
            driver.observer.warn(f"{paths[0]} was modified or copied after the split.{hint}")
        check.compare_with(source)
    elif against == "checksums":
        check.compare_checksums()
    if against:
        check.check_whole_files()
    problems = {
        check.parts.path_of(number): text for number, text in sorted(check.problems.items())
    }
    shown = absent[0] if absent else list_text(paths, 1)
    entries = [*manifest.entries, os.path.basename(manifest_path)]
    return Verdict(len(check.parts), shown, against, problems, check.left_out, entries)


def find_problems(manifest: str, driver: Driver) -> dict[int, str]:
    """Return what is wrong with the structure of each bad part."""
    return _Check(Parts(manifest), driver).problems


class _Check:
    """It checks the parts' structure as it is made, and looks no further at a bad part."""

    def __init__(self, parts: Parts, driver: Driver) -> None:
        self.parts, self.driver = parts, driver
        self.manifest = parts.manifest
        self.arrays = [variable for variable in parts.variables if variable.has_values]
        self.shared, self.alone = parts.by_part(self.arrays)
        self.inputs = Inputs([variable.name for variable in self.shared])
        self.expected = None
        if parts.tied:
            from arraysplit_cli.conventions.picking import ExpectedAttributes

            with suppress(Refusal):  # Each part that cannot be read is named below.
                if (original := parts.original(ArrayChoice(), driver.observer.warn)).ties:
                    self.expected = ExpectedAttributes(original, self.manifest.partition)
        self.problems: dict[int, str] = {}
        self.left_out: list[str] | None = None
        self._extras: tuple[str, ...] = ()
        for number, _ in enumerate(parts.paths()):
            try:
                self._add(number)
            except Unreachable:
                raise
            except Refusal as refusal:
                self.problems[number] = str(refusal)
                self.inputs.add_missing(parts.path_of(number))
        self.files = self.inputs.files([variable.name for variable in self.arrays])
        self.rows: IndexMap | None = None
        derivation = self.manifest.derivation
        for number, file in reversed(list(enumerate(derivation.files if derivation else ()))):
            try:
                self.rows = None
                self.rows = parts.rows(file)
            except Refusal as refusal:
                self.problems[len(parts) + number] = str(refusal)

    def _add(self, number: int) -> None:
        path = self.parts.path_of(number)
        if not locate(path).kind():
            raise Refusal(f"{path} is missing.")
        alone = self.alone.get(number, [])
        wanted = [*self.shared, *alone]
        contents, found = self.parts.describe(number, wanted)
        for variable, theirs in zip(wanted, found, strict=True):
            dtype = self.manifest.stored[variable.name].dtype
            if theirs.dtype != dtype:
                raise Refusal(
                    f"{path}: {theirs.label} has the dtype {dtype_text(theirs.dtype)}, "
                    f"not {dtype_text(dtype)}."
                )
            if what := self._differing_meaning(theirs, variable, contents.format):
                raise Refusal(f"{path}: the {what} of {theirs.label} is not the source's.")
        if loss := self.parts.lost_chunks(number, contents):
            raise Refusal(loss)
        if self.expected and contents.groups and (key := self.expected.wrong_in(number, contents)):
            raise Refusal(f"{path}: the attribute {key} is not what the split wrote.")
        self._extras = self._extras or contents.extras
        self.inputs.add(path, contents.format, found[: len(self.shared)])
        for variable, theirs in zip(alone, found[len(self.shared) :], strict=True):
            self.inputs.homes[variable.name] = theirs

    def _differing_meaning(self, found: Variable, variable: Variable, format: str) -> str | None:
        if formats.FORMATS[format].bare:
            return None
        kept = without(tuple(range(len(variable.shape))), self.manifest.partition.dropped(variable))
        expected = variable.with_axes(kept)
        if self.parts.tied and not found.dims:  # A convention's attributes may name the axes.
            expected = replace(expected, dims=())
        return differing_meaning(found, expected, self.manifest.padding is not None)

    def open_source(self, paths: Sequence[str], is_given: bool) -> Source:
        """The recorded paths lie in the order in which they were joined, and given ones may not."""
        derivation = self.manifest.derivation
        if derivation and derivation.ties and derivation.joined is None:
            return Source.of_file(paths[0], derivation.choice, no_warning)
        if derivation is None or (joined := derivation.joined) is None:
            contents = sources.describe(paths[0], derivation.choice.raw if derivation else None)
            return Source(paths[0], contents, contents.depends)
        from arraysplit_cli.jobs.join import assemble

        joining = Joining(
            joined.axes,
            joined.stack,
            joined.sort if is_given else False,
            joined.by_coords,
            joined.duplicates,
            joined.tolerance,
            check=False,
            unshuffles=joined.unshuffled,
        )
        choice = derivation.choice
        choice = choice._replace(copies=joined.copies or choice.copies)
        subset = self._subset()._replace(casts=joined.casts)
        settings = Settings(choice, self.driver.resources, subset=subset, joining=joining)
        return assemble(paths, settings, no_warning).source

    def _subset(self) -> Subset:
        unpack = bool(self.manifest.derivation and self.manifest.derivation.unpack)
        return Subset(unpack=unpack, may_round_integers=self.manifest.version < 3)

    def _recoded(self, source: Source, dtypes: Mapping[str, DType]) -> Source:
        from arraysplit_cli.jobs.subset import recoded

        subset = self._subset()
        checks = subset.cast_checks(ArrayChoice(is_bare=True))
        return recoded(source, subset.unpack, dtypes, checks, no_warning)

    def _check_meaning(self, source: Source, names: Sequence[str]) -> None:
        """The parts were held against the manifest, so it must still say what the source says."""
        for variable, name in zip(self.arrays, names, strict=True):
            theirs, is_bare = source.variables[name], formats.FORMATS[source.contents.format].bare
            if not is_bare and (what := differing_meaning(variable, theirs)):
                raise Refusal(
                    f"{source.label} is not the source of these parts, or no longer: the {what} "
                    f"of {theirs.label} differs."
                )

    def _omissions(self, source: Source, names: Sequence[str]) -> list[str]:
        manifest, contents = self.manifest, source.contents
        # The manifest holds the groups, but only the parts can hold links and other members.
        kept = replace(contents, groups=manifest.original.groups, extras=self._extras)
        lost = omissions(source, set(names), manifest.parts_format, manifest.partition)
        lost += left_behind(replace(contents, extras=() if self._extras else contents.extras), kept)
        for label, count in self.parts.tied.dropped_pairs.items() if self.parts.tied else ():
            lost.append(f"{count_text(count, 'pair')} of {label}")
        return list(dict.fromkeys(lost))

    def _as_split(self, source: Source) -> tuple[Source, list[str]]:
        """Return the arrays that were split, and the source's names for them."""
        derivation, arrays = self.manifest.derivation, source.contents.arrays
        names = []
        for variable in self.arrays:
            lone = len(self.arrays) == len(arrays) == 1
            theirs = arrays[0] if lone else source.variables.get(variable.name)
            shape, dtype = variable.shape, variable.dtype
            if derivation:
                shape, dtype, _ = derivation.origins[variable.name]
            if theirs and theirs.problem:
                raise Refusal(f"{source.label}: {theirs.label} {theirs.problem}")
            if theirs is None or (theirs.shape, theirs.dtype) != (shape, dtype):
                raise Refusal(
                    f"{source.label} is not the source of these parts, in which {variable.label} "
                    f"had the shape {shape} and the dtype {dtype_text(dtype)}."
                )
            names.append(theirs.name)
        if derivation is None:
            return source, names
        dtypes = {name: variable.dtype for variable, name in zip(self.arrays, names, strict=True)}
        source = self._recoded(source, dtypes)
        changed = {}
        picks = {}
        for variable, name in zip(self.arrays, names, strict=True):
            picks[name] = dict(derivation.origins[variable.name].slices)
            axis = self.manifest.partition.axes[variable.name][0]
            if self.rows is not None and axis is not None:
                picks[name][axis] = self.rows
            changed[name] = replace(source.variables[name], shape=variable.shape)
        return replace(source.with_variables(changed), picks=picks), names

    def _with_ties_as_split(self, source: Source) -> tuple[Source, list[str]]:
        from arraysplit_cli.jobs.tied import cut_tied
        from arraysplit_cli.manifest.derivation import map_of

        derivation = self.manifest.derivation
        partition = self.manifest.partition
        ties = source.contents.ties
        assert derivation and derivation.ties
        other = Refusal(f"{source.label} is not the source of these parts: its arrays differ.")
        if ties is None or ties.lengths != derivation.ties.source_lengths:
            raise other
        picks = {name: map_of(runs) for name, runs in derivation.ties.slices.items()}
        picks |= {} if self.rows is None else {str(partition.cuts[0].name): self.rows}
        for name, rows in picks.items():
            (dimension,) = find_dimensions(source.contents, [name], ())
            source = source.picked(dimension, rows)
        if not source.variables.keys() >= {variable.name for variable in self.arrays}:
            raise other
        dtypes = {v.name: v.dtype for v in self.arrays if v.name not in ties.structure}
        source = self._recoded(source, dtypes)
        axes = dict.fromkeys(source.variables, (None,) * len(partition.cuts)) | {**partition.axes}
        with about(source.label):
            source = cut_tied(
                source, replace(partition, axes=axes, own={}), self.driver.resources
            ).source
        if any(source.variables[v.name].shape != v.shape for v in self.arrays):
            raise other
        return source, [variable.name for variable in self.arrays]

    def compare_with(self, source: Source) -> None:
        if len(self.parts) in self.problems:  # Without the list of rows, nothing can be compared.
            return
        source, names = (self._with_ties_as_split if self.parts.tied else self._as_split)(source)
        self._check_meaning(source, names)
        self.left_out = self._omissions(source, names)
        partition = self.manifest.partition
        planner = SourcePlanner(source, self.manifest.padding, no_warning)
        plans = []
        for number, (variable, name) in enumerate(zip(self.arrays, names, strict=True)):
            outputs = partition.tiling(variable, self.inputs.layouts_of(variable))
            plan = planner.plan(name, outputs, partition.axes[variable.name])
            plans.append(plan._replace(array=number))
        files = source.files(names)
        check_whole(files)
        plans = with_element_sizes(plans, files)
        faults = self.driver.compare(plans, files, self.files, set(self.problems), finds_first=True)
        for number, fault in faults.items():
            path, label = self.parts.path_of(number), self.arrays[fault.array].label
            differs = f"{path}: {label} differs from the source at {fault.position}."
            self.problems[number] = fault.error or differs

    def check_whole_files(self) -> None:
        for number in set(range(len(self.parts))).difference(self.problems):
            try:
                check_whole(FileSet([self.files.paths[number]], [self.files.kind(number)]))
            except Refusal as refusal:
                self.problems[number] = str(refusal)

    def compare_checksums(self) -> None:
        self.problems |= self.parts.checksum_problems(self.inputs, self.arrays, self.driver)
