"""`verify`: are the parts of a split complete and right?"""

import os
from typing import NamedTuple

from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.copy.open_files import check_whole
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import FileSet
from arraysplit_cli.errors import Refusal
from arraysplit_cli.jobs import sources
from arraysplit_cli.jobs.agreement import changed_meaning, lost_packing
from arraysplit_cli.jobs.parts import Parts
from arraysplit_cli.jobs.probe import with_element_sizes
from arraysplit_cli.jobs.source_plans import SourcePlanner
from arraysplit_cli.jobs.sources import Inputs, Source
from arraysplit_cli.model.elements import dtype_text
from arraysplit_cli.storage import locate


class Verdict(NamedTuple):
    parts: int
    source: str
    against: str | None
    """This is "source" or "checksums", or None if the values went unchecked."""
    problems: dict[str, str]
    """The keys are the paths of the bad files."""


def verify(manifest_path: str, source: str | None, against: str | None, driver: Driver) -> Verdict:
    """`against` is "any", "checksums", or None to leave the values unchecked."""
    check = _Check(Parts(manifest_path), driver)
    manifest = check.parts.manifest
    recorded = os.path.normpath(os.path.join(os.path.realpath(check.parts.folder), manifest.source))
    has_checksums = check.parts.has_checksums
    has_source = source is not None or locate(recorded).kind()
    if against == "checksums" and not has_checksums:
        raise Refusal(
            f"{check.parts.path} has no checksums: the split was made without --checksum."
        )
    if against == "any":
        against = "source" if has_source else "checksums" if has_checksums else None
    if against == "source":
        if source is None and check.has_changed(recorded):
            hint = " To check the parts alone, use --checksums." if has_checksums else ""
            driver.observer.warn(f"{recorded} was modified or copied after the split.{hint}")
        check.compare_with(source or recorded)
    elif against == "checksums":
        check.compare_checksums()
    if against:
        check.check_whole_files()
    problems = {
        check.parts.path_of(number): text for number, text in sorted(check.problems.items())
    }
    return Verdict(len(check.parts), source or recorded, against, problems)


def find_problems(manifest: str, driver: Driver) -> dict[int, str]:
    """Return what is wrong with the structure of each bad part."""
    return _Check(Parts(manifest), driver).problems


class _Check:
    """It checks the parts' structure as it is made, and looks no further at a bad part."""

    def __init__(self, parts: Parts, driver: Driver) -> None:
        self.parts, self.driver = parts, driver
        self.manifest = parts.manifest
        self.arrays = [variable for variable in parts.variables if variable.has_values]
        self.inputs = Inputs([variable.name for variable in self.arrays])
        self.problems: dict[int, str] = {}
        for number in range(len(parts)):
            try:
                self._add(number)
            except Refusal as refusal:
                self.problems[number] = str(refusal)
                self.inputs.add_missing(parts.path_of(number))
        self.files = self.inputs.files(self.inputs.names)

    def _add(self, number: int) -> None:
        path = self.parts.path_of(number)
        if not locate(path).kind():
            raise Refusal(f"{path} is missing.")
        contents, found = self.parts.describe(number, self.arrays)
        for variable, theirs in zip(self.arrays, found, strict=True):
            dtype = self.manifest.stored[variable.name].dtype
            if theirs.dtype != dtype:
                raise Refusal(
                    f"{path}: {theirs.label} has the dtype {dtype_text(theirs.dtype)}, "
                    f"not {dtype_text(dtype)}."
                )
            changed = list(changed_meaning(theirs.attributes, variable.attributes))
            if contents.format == self.manifest.original.format:
                changed += lost_packing(theirs.attributes, variable.attributes)
            if changed:
                raise Refusal(f"{path}: the {changed[0]} of {theirs.label} is not the source's.")
        if loss := self.parts.lost_chunks(number, contents):
            raise Refusal(loss)
        self.inputs.add(path, contents.format, found)

    def has_changed(self, source: str) -> bool:
        try:
            depends = sources.describe(source).depends
        except Refusal:
            return True
        return not SourceState([source, *depends]).has_stamp(self.manifest.stamp)

    def compare_with(self, source: str) -> None:
        contents, division = sources.describe(source), self.manifest.division
        planner = SourcePlanner(
            Source(source, contents), self.manifest.padding, lambda message: None
        )
        lone = len(self.arrays) == len(contents.arrays) == 1
        plans, names = [], []
        for number, variable in enumerate(self.arrays):
            theirs = contents.arrays[0] if lone else planner.variables.get(variable.name)
            if (
                theirs is None
                or theirs.problem
                or (theirs.shape, theirs.dtype) != (variable.shape, variable.dtype)
            ):
                raise Refusal(
                    f"{source} is not the source of these parts, in which {variable.label} had the "
                    f"shape {variable.shape} and the dtype {dtype_text(variable.dtype)}."
                )
            outputs = division.tiling(variable, self.inputs.layouts_of(variable))
            plan = planner.plan(theirs.name, outputs, division.axes[variable.name])
            plans.append(plan._replace(array=number))
            names.append(theirs.name)
        files = planner.files(names)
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
