"""`verify`: are the parts of a split complete and right?"""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from arraysplit_cli.engine.files import Arrays
from arraysplit_cli.engine.memory import Resources
from arraysplit_cli.engine.observer import Observer
from arraysplit_cli.engine.pool import Pool, footprint
from arraysplit_cli.engine.sources import SourceState
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.formats.base import Array
from arraysplit_cli.jobs import inspect
from arraysplit_cli.jobs.agreement import changed_meaning, lost_packing
from arraysplit_cli.jobs.checksums import Checksums, in_blocks
from arraysplit_cli.jobs.compare import compare
from arraysplit_cli.jobs.inputs import Inputs
from arraysplit_cli.jobs.inspect import Source
from arraysplit_cli.jobs.locating import find_manifest
from arraysplit_cli.jobs.looking import look
from arraysplit_cli.jobs.parts import Parts
from arraysplit_cli.jobs.planner import Planner
from arraysplit_cli.jobs.probe import with_element_sizes
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.elements import dtype_text
from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan.placement import Piece
from arraysplit_cli.plan.plan import Plan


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
    check = _Check(Parts(found or path), resources, observer)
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


def is_whole(manifest: str, resources: Resources, observer: Observer) -> bool:
    return not _Check(Parts(manifest), resources, observer).problems


class _Check:
    """Checks the parts' structure as it is made. A part with a problem is looked at no further."""

    def __init__(self, parts: Parts, resources: Resources, observer: Observer) -> None:
        self.parts, self.resources, self.observer = parts, resources, observer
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
            depends = inspect.describe(source).depends
        except Refusal:
            return True
        return SourceState([source, *depends]).stamp != self.manifest.stamp

    def compare_with(self, source: str) -> None:
        contents, division = inspect.describe(source), self.manifest.division
        planner = Planner(Source(source, contents), self.manifest.padding, lambda message: None)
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
        faults = compare(
            plans, files, self.files, self.resources, self.observer, set(self.problems)
        )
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
        sums = Checksums(set(self.problems))
        with Pool(self.files) as pool:
            sources = _Forgiving(pool, self.problems)
            look(
                "Hashing",
                plans,
                sources,
                sums,
                footprint(self.files),
                self.resources,
                self.observer,
            )
        for file, part in enumerate(self.manifest.parts):
            for number, variable in enumerate(self.arrays):
                recorded = (part.checksums or {}).get(variable.name, f"{0:032x}")
                if recorded != sums.digest(number, file):
                    path = self.parts.path_of(file)
                    text = f"{path}: {variable.label} does not match its checksum."
                    self.problems.setdefault(file, text)


class _Forgiving(Arrays):
    """Notes a part that cannot be read, so that the others are still checked."""

    def __init__(self, pool: Pool, problems: dict[int, str]) -> None:
        self.pool, self.problems = pool, problems

    def lease(self, array: int, piece: Piece) -> AbstractContextManager[Array]:
        return nullcontext(_ForgivingArray(self, array, piece))


class _ForgivingArray(Array):
    def __init__(self, owner: _Forgiving, array: int, piece: Piece) -> None:
        self.owner, self.array, self.piece = owner, array, piece

    def read(self, box: Box, out: Values) -> None:
        try:
            if self.piece.file not in self.owner.problems:
                with self.owner.pool.lease(self.array, self.piece) as array:
                    return array.read(box, out)
        except Refusal as refusal:
            self.owner.problems.setdefault(self.piece.file, str(refusal))
        out[...] = "" if out.dtype.kind == "O" else np.zeros((), out.dtype)
        return None
