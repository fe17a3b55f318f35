"""Holding the metadata of a split's parts against its manifest."""

import os
from collections.abc import Sequence
from itertools import islice

from arraysplit_cli import formats, manifest
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.jobs import inspect
from arraysplit_cli.manifest import Manifest
from arraysplit_cli.model.contents import Contents, Variable


class Parts:
    """The parts of a manifest, and what it says that they hold."""

    def __init__(self, path: str) -> None:
        self.path, self.folder = path, os.path.dirname(path)
        self.manifest: Manifest = manifest.read(path)
        original, division = self.manifest.original, self.manifest.division
        self.variables = [v for v in original.variables if v.name in self.manifest.stored]
        self._tilings = {v.name: division.tiling(v, [v.layout]) for v in self.variables}

    def __len__(self) -> int:
        return len(self.manifest.parts)

    def path_of(self, number: int) -> str:
        return os.path.join(self.folder, self.manifest.parts[number].path)

    def describe(self, number: int, wanted: Sequence[Variable]) -> tuple[Contents, list[Variable]]:
        """A part, and its arrays in the order of `wanted`. Refuses a wrong shape."""
        path = self.path_of(number)
        contents = inspect.describe(path)
        by_name = {variable.name: variable for variable in contents.variables}
        found = []
        for variable in wanted:
            name = self.manifest.stored[variable.name].name
            lone = len(self.variables) == len(contents.arrays) == 1
            theirs = contents.arrays[0] if lone else by_name.get(name)
            if theirs is None:
                raise Refusal(f"{path} lacks the array {name}.")
            if theirs.problem:
                raise Refusal(f"{path}: {theirs.label} {theirs.problem}")
            shape = self._tilings[variable.name].stored_shape(number)
            if variable.has_values and theirs.shape != shape:
                raise Refusal(f"{path}: {theirs.label} has the shape {theirs.shape}, not {shape}.")
            found.append(theirs)
        return contents, found

    def lost_chunks(self, number: int, contents: Contents) -> str | None:
        inventory, path = self.manifest.parts[number].inventory, self.path_of(number)
        if inventory is None or contents.format != self.manifest.parts_format:
            return None
        try:
            lost = list(islice(formats.load(contents.format).losses(path, inventory), 1000))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Refusal(f"{self.path} is damaged: the inventory of part {number}.") from error
        return f"{path} has lost the chunk {list_text(lost, 4)}." if lost else None
