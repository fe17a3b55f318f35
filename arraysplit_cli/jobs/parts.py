"""Holding the metadata of a split's parts against its manifest."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from arraysplit_cli import formats, manifest
from arraysplit_cli.engine.commit.share_records import ShareRecords
from arraysplit_cli.engine.commit.staging import PREFIX, Staging
from arraysplit_cli.errors import Refusal, UsageError, list_text, naming
from arraysplit_cli.formats import is_store_folder
from arraysplit_cli.jobs import sources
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
        contents = sources.describe(path)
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


def find_manifest(path: str) -> str | None:
    """The manifest that `path` is or holds. None if it is an array file, or nothing."""
    if not os.path.isdir(path):
        if path.lower().endswith(manifest.SUFFIX):
            return _published(path)
        if not os.path.isfile(path) or os.path.basename(path) in formats.ZARR_MARKERS:
            return None
        with naming(path, "read"), open(path, "rb") as file:
            return path if manifest.FORMAT.encode() in file.read(64) else None
    if is_store_folder(path):
        return None
    with naming(path, "read"):
        entries = sorted(os.listdir(path))
    found = [
        name for name in entries if name.endswith(manifest.SUFFIX) and not name.startswith("._")
    ]
    if len(found) > 1:
        raise UsageError(f"{path} has several manifests: {list_text(found)}. Name one.")
    if not found and (hidden := [name for name in entries if name.startswith(PREFIX)]):
        for name in hidden:
            _check_shares(os.path.join(path, name), path)
        raise Refusal(f"the split into {path} is not finished. Run it again with --resume.")
    if not found:
        raise Refusal(f"{path} has no manifest. To join files that have none, list them.")
    return _published(os.path.join(path, found[0]))


def _published(path: str) -> str:
    """While shares are at work, a manifest at `path` is that of the split which they replace."""
    _check_shares(Staging(*os.path.split(path)).path, path)
    return path


def _check_shares(staging: str, shown: str) -> None:
    with suppress(PermissionError):  # Another user's staging folder says nothing.
        if roster := ShareRecords.read(staging):
            roster.check_published(shown, f", or give it up by deleting {staging}")


def manifest_among(paths: Sequence[str]) -> str | None:
    """A shell's `parts/*` lists the manifest with its parts, and means the manifest."""
    if len(paths) == 1:
        return find_manifest(paths[0])
    if (found := next((path for path in paths if path.endswith(manifest.SUFFIX)), None)) is None:
        return None
    folder = os.path.dirname(found)
    own = {os.path.join(folder, part.path) for part in manifest.read(_published(found)).parts}
    if set(paths) - {found} != {path for path in own if os.path.exists(path)}:
        raise UsageError(f"give the manifest {found} alone, or only array files.")
    return found
