"""Finding the manifest that a user means, and describing its parts."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from arraysplit_cli import formats, manifest
from arraysplit_cli.dataset.files import describe
from arraysplit_cli.engine.commit.hidden_folder import PREFIX, HiddenFolder
from arraysplit_cli.engine.run import check_shares
from arraysplit_cli.errors import Refusal, UsageError, list_text, naming
from arraysplit_cli.formats import is_store_folder
from arraysplit_cli.manifest import Manifest
from arraysplit_cli.manifest.recipe import RowFile
from arraysplit_cli.manifest.row_files import read_rows
from arraysplit_cli.manifest.sidecar import KeptFile
from arraysplit_cli.model.contents import Attachment, Contents, Variable
from arraysplit_cli.model.documents import reading
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.storage import each, is_url, locate
from arraysplit_cli.storage.links import LinkBounds
from arraysplit_cli.storage.overlap import MOST_IN_FLIGHT


class Parts:
    """The parts of a manifest, and what it says that they hold."""

    def __init__(self, path: str) -> None:
        self.path, self.folder = path, os.path.dirname(path)
        self.manifest: Manifest = manifest.read(path)
        self.file_names = self.manifest.file_names
        original, partition = self.manifest.original, self.manifest.partition
        self.variables = [v for v in original.variables if v.name in self.manifest.stored]
        self._tilings = {v.name: partition.tiling(v, [v.layout]) for v in self.variables}
        self._losses = lru_cache(MOST_IN_FLIGHT)(self._find_losses)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_losses"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _losses=lru_cache(MOST_IN_FLIGHT)(self._find_losses))

    def __len__(self) -> int:
        return len(self.manifest.parts)

    def path_of(self, number: int) -> str:
        """The numbers after those of the parts are for the files of the sidecar."""
        return os.path.join(self.folder, self.file_names[number])

    def present_beside(self) -> Iterator[str]:
        """Yield the paths of the split's files that are no parts, as far as they are there."""
        paths = map(self.path_of, range(len(self), len(self.file_names)))
        return (path for path in paths if locate(path).kind())

    def path_to(self, file: KeptFile) -> str:
        return os.path.join(self.folder, file.path)

    @property
    def original(self) -> Contents:
        """This is what was split, with the attachments as they lie in the sidecar."""
        kept = self.manifest.sidecar.attachments
        attached = tuple(own._replace(path=self.path_to(file), offset=0) for file, own in kept)
        return replace(self.manifest.original, attachments=attached)

    def skeleton(self, file: KeptFile) -> Contents:
        """It may hold no array at all, and so nothing that would tell its format."""
        with naming(path := self.path_to(file), "read"):
            return formats.load(self.manifest.original.format).describe(path)

    def problem_of(self, file: KeptFile, reads: bool = True) -> str | None:
        """Say what is wrong with a file of the sidecar. Unless it `reads` that, only sizes tell."""
        from arraysplit_cli.formats.attachments import checksum

        if (status := locate(path := self.path_to(file)).status()) is None:
            return f"{path} is missing."
        is_right = (status.kind, status.size) == ("file", file.size) and (
            not reads or checksum(Attachment("", "", file.size, path, 0)) == file.checksum
        )
        return None if is_right else f"{path} is not the file that its split wrote."

    def check_links(self) -> None:
        """Refuse files of the split that are links out of its folder. The user named none."""
        if not is_url(self.path):
            bounds = LinkBounds.of_cached(self.path)
            names = chain(self.manifest.entries, self.file_names[len(self) :])
            paths = (os.path.join(self.folder, name) for name in names)
            if links := sorted(filter(bounds.leads_out, paths)):
                raise Refusal(f"{links[0]} {bounds.problem(links)}")

    @property
    def is_dealt(self) -> bool:
        """Whether the rows lie in another order than in the source. Members have their names."""
        recipe = self.manifest.recipe
        return bool(recipe.rows and recipe.rows.is_dealt and not recipe.choice.members)

    def paths(self) -> Iterator[str]:
        """Yield the path of each part, to be described, while the next URLs are fetched."""

        def fetch(number: int) -> str:
            path = formats.fetch_ahead(self.path_of(number))
            with suppress(OSError, Refusal):  # The caller's own look will say what is wrong.
                self._losses(number)
            return path

        self.check_links()
        is_remote = is_url(self.folder)
        return each(is_remote, fetch if is_remote else self.path_of, range(len(self)))

    def first_with_values(self) -> int | None:
        """Return the first part that is there and has no empty array, for those lie otherwise."""
        tilings = [self._tilings[v.name] for v in self.variables if v.nbytes]
        full = (n for n in range(len(self)) if all(0 not in t.stored_shape(n) for t in tilings))
        return next((number for number in full if locate(self.path_of(number)).kind()), None)

    def rows(self, file: RowFile) -> IndexMap:
        listed, cut = self.manifest.recipe.rows, self.manifest.partition.cuts[0]
        assert listed is not None
        longest = max(cut.length, listed.dimension.length)
        return read_rows(os.path.join(self.folder, file.path), file, longest)

    def describe(
        self, number: int, wanted: Sequence[Variable], advice: str = ""
    ) -> tuple[Contents, dict[str, Variable]]:
        """Return a part, and what it has for each of the `wanted`. Refuse a wrong shape."""
        path = self.path_of(number)
        if (format := self.manifest.parts_format) == "raw" or formats.FORMATS[format].is_table:
            name = wanted[0].name if wanted else next(iter(self.manifest.stored))
            stored = self.manifest.stored[name]
            shape = self._tilings[name].stored_shape(number)
            with naming(path, "read"):
                contents = formats.load(format).describe_as(path, shape, stored.dtype)
        else:
            contents = describe(path)
        by_name = {variable.name: variable for variable in contents.variables}
        found, lone = {}, len(self.variables) == len(contents.arrays) == 1
        for variable in wanted:
            name = self.manifest.stored[variable.name].name
            theirs = contents.arrays[0] if lone else by_name.get(name)
            if theirs is None:
                raise Refusal(f"{path} lacks the array {name}.")
            if theirs.problem:
                raise Refusal(f"{path}: {theirs.label} {theirs.problem}")
            shape = self._tilings[variable.name].stored_shape(number)
            if variable.has_values and theirs.shape != shape:
                fact = f"{path}: {theirs.label} has the shape {theirs.shape}, not {shape}."
                raise Refusal(fact + advice)
            found[variable.name] = theirs
        return contents, found

    @property
    def has_checksums(self) -> bool:
        return all(part.checksums is not None for part in self.manifest.parts)

    def lost_chunks(self, number: int, contents: Contents) -> str | None:
        if contents.format != self.manifest.parts_format or not (lost := self._losses(number)):
            return None
        return f"{self.path_of(number)} has lost the chunk {list_text(lost, 4)}."

    def _find_losses(self, number: int) -> list[str]:
        if (inventory := self.manifest.parts[number].inventory) is None:
            return []
        with reading(f"{self.path} is damaged: the inventory of part {number}"):
            losses = formats.load(self.manifest.parts_format).losses
            return list(islice(losses(self.path_of(number), inventory), 1000))


def manifests_in(folder: str) -> list[str]:
    with naming(folder, "read"):
        names = sorted(child.name for child in locate(folder).children())
    return [
        os.path.join(folder, name)
        for name in names
        if name.endswith(manifest.SUFFIX) and not name.startswith("._")
    ]


def each_manifest(path: str) -> list[str]:
    """Return the manifests of a folder that holds several, or else `path` itself."""
    found = manifests_in(path) if locate(path).kind() == "folder" else []
    return found if len(found) > 1 else [path]


def holds_split(folder: str) -> bool:
    """Whether a folder has a manifest, or an unfinished split that will write one."""
    with naming(folder, "read"):
        names = [child.name for child in locate(folder).children()]
    return any(name.endswith(manifest.SUFFIX) or name.startswith(PREFIX) for name in names)


def find_manifest(path: str) -> str | None:
    """Return the manifest that `path` is or holds, or None if it is an array file or absent."""
    if (kind := (location := locate(path)).kind()) != "folder":
        if path.lower().endswith(manifest.SUFFIX):
            return _published(path)
        if kind != "file" or location.name in formats.ZARR_MARKERS:
            return None
        with naming(path, "read"), location.open() as file:
            return path if manifest.FORMAT.encode() in file.read(0, min(file.size, 64)) else None
    if is_store_folder(path):
        return None
    if len(found := manifests_in(path)) > 1:
        names = list_text([os.path.basename(each) for each in found])
        raise UsageError(f"{path} has several manifests: {names}. Name one.")
    hidden = [] if found else [c.name for c in location.children() if c.name.startswith(PREFIX)]
    if hidden:
        for name in hidden:
            _check_shares(os.path.join(path, name), path)
        raise Refusal(f"the split into {path} is not finished. Run it again with --resume.")
    if not found:
        advice = f"To join files that have none, list them, as in {location / '*'}"
        raise Refusal(f"{path} has no manifest. {advice}{formats.usual_suffix(location)}.")
    return _published(found[0])


def manifest_of_index(path: str) -> str | None:
    """Return the manifest of the split that wrote this index of a checkpoint, if one did."""
    if not (found := formats.INDEX_NAME.fullmatch(path)):
        return None
    beside = found[1] + (found[2] or "") + manifest.SUFFIX
    return _published(beside) if locate(beside).kind() else None


def _published(path: str) -> str:
    """While shares are at work, a manifest at `path` is that of the split which they replace."""
    if not is_url(path):  # In a bucket, that manifest is deleted first.
        _check_shares(HiddenFolder(*os.path.split(path)).path, path)
    return path


def _check_shares(staging: str, shown: str) -> None:
    with suppress(PermissionError):  # Another user's staging folder says nothing.
        check_shares(staging, shown)


def manifest_among(paths: Sequence[str]) -> str | None:
    """A shell's `parts/*` lists the manifest with its parts, and means the manifest."""
    if len(paths) == 1:
        return find_manifest(paths[0])
    if (found := next((path for path in paths if path.endswith(manifest.SUFFIX)), None)) is None:
        return None
    folder = os.path.dirname(found)
    own = {os.path.join(folder, name) for name in manifest.read(_published(found)).entries}
    if set(paths) - {found} != {path for path in own if locate(path).kind()}:
        raise UsageError(f"give the manifest {found} alone, or only array files.")
    return found
