"""`verify`: are the parts of a split complete and right?"""

import os
from dataclasses import replace
from typing import NamedTuple

from arraysplit_cli.engine.commit.source_state import SourceState
from arraysplit_cli.engine.copy.checksums import digest, in_blocks
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.job import Observer, Resources
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.jobs import sources
from arraysplit_cli.jobs.agreement import changed_meaning, lost_packing
from arraysplit_cli.jobs.parts import Parts, find_manifest
from arraysplit_cli.jobs.probe import with_element_sizes
from arraysplit_cli.jobs.source_plans import SourcePlanner
from arraysplit_cli.jobs.sources import Inputs, Source
from arraysplit_cli.model.elements import dtype_text
from arraysplit_cli.plan import Plan


class Verdict(NamedTuple):
    manifest: str
    parts: int
    source: str
    against: str | None
    """"source" or "checksums"; None if values went unchecked."""
    problems: dict[str, str]
    """By the path of each bad part."""


def verify(
    path: str, source: str | None, against: str | None, resources: Resources, observer: Observer
) -> Verdict:
    """`against` is "any", "checksums", or None to leave the values unchecked."""
    found = find_manifest(path)
    if found is None and os.path.exists(path):
        raise UsageError(
            f"{path} is no manifest. Give the manifest of a split, or its folder. "
            "To check a join or a pad, run it again with --resume."
        )
    check = _Check(Parts(found or path), Driver(resources, observer))
    manifest = check.parts.manifest
    recorded = os.path.normpath(os.path.join(os.path.realpath(check.parts.folder), manifest.source))
    has_checksums = all(part.checksums is not None for part in manifest.parts)
    has_source = source is not None or os.path.exists(recorded)
    if against == "checksums" and not has_checksums:
        raise Refusal(
            f"{check.parts.path} has no checksums: the split was made without --checksum."
        )
    if against == "any":
        against = "source" if has_source else "checksums" if has_checksums else None
    if against == "source":
        if source is None and check.has_changed(recorded):
            hint = " To check the parts alone, use --checksums." * has_checksums
            observer.warn(f"{recorded} was modified or copied after the split.{hint}")
        check.compare_with(source or recorded)
    elif against == "checksums":
        check.compare_checksums()
    problems = {
        check.parts.path_of(number): text for number, text in sorted(check.problems.items())
    }
    return Verdict(check.parts.path, len(check.parts), source or recorded, against, problems)


def find_problems(manifest: str, driver: Driver) -> dict[int, str]:
    """Return what is wrong with the structure of each bad part."""
    return _Check(Parts(manifest), driver).problems


class _Check:
    """Checks the parts' structure as it is made. A part with a problem is looked at no further."""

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
        if not os.path.exists(path):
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
        plans = with_element_sizes(plans, files)
        faults = self.driver.compare(plans, files, self.files, set(self.problems), finds_first=True)
        for number, fault in faults.items():
            path, label = self.parts.path_of(number), self.arrays[fault.array].label
            differs = f"{path}: {label} differs from the source at {fault.position}."
            self.problems[number] = fault.error or differs

    def compare_checksums(self) -> None:
        plans = []
        for number, variable in enumerate(self.arrays):
            if not variable.dtype.itemsize:
                continue
            whole = self.manifest.division.tiling(
                variable, self.inputs.layouts_of(variable)
            ).side_by_side()
            blocks = in_blocks(whole, variable.dtype, len(self.parts))
            for copy in whole.copies:
                sides = replace(whole, copies=[copy]), replace(blocks, copies=[copy])
                plans.append(Plan(whole.extent.shape, variable.dtype, *sides, array=number))
        sums, unreadable = self.driver.hash(plans, self.files, set(self.problems), tolerant=True)
        self.problems |= unreadable
        for file, part in enumerate(self.manifest.parts):
            for number, variable in enumerate(self.arrays):
                recorded = (part.checksums or {}).get(variable.name, f"{0:032x}")
                if recorded != digest(sums, number, file):
                    path = self.parts.path_of(file)
                    text = f"{path}: {variable.label} does not match its checksum."
                    self.problems.setdefault(file, text)
