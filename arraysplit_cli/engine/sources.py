"""Knowing the sources by their files: so that a change is noticed, and none is ever replaced."""

import os
import stat
from collections.abc import Iterator, Sequence

import xxhash

from arraysplit_cli.engine.paths import upwards
from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.storage.local import has_holes


class SourceState:
    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self.sparse = False
        self._inodes: dict[tuple[int, int], str] = {}
        digest = xxhash.xxh3_128()
        for path in paths:
            with naming(path, "read"):
                status = os.stat(path)
                self._inodes[status.st_dev, status.st_ino] = path
                self.sparse |= has_holes(status)
                digest.update(os.fsencode(os.path.basename(os.path.abspath(path))))
                files = _files_in(path, "") if stat.S_ISDIR(status.st_mode) else [("", status)]
                for name, found in files:
                    digest.update(ascii((name, found.st_size, found.st_mtime_ns)).encode())
        self.stamp = digest.hexdigest()
        """Of the names, sizes and modification times of all their files."""

    def check_unchanged(self) -> None:
        if SourceState(self.paths).stamp != self.stamp:
            source = self.paths[0] if len(self.paths) == 1 else "a source"
            raise Refusal(f"{source} changed while it was read, so nothing was published.")

    def check_outside(self, folder: str) -> None:
        if source := self._holding(folder):
            raise Refusal(f"{folder} lies within the source {source}. Choose another output.")

    def endangered_by(self, path: str) -> str | None:
        """The source that the existing `path` is, lies within or contains."""
        if source := self._holding(path):
            return source
        if not os.path.isdir(path):
            return None
        folder = os.path.join(os.path.realpath(path), "")
        for source in self.paths:
            parent, name = os.path.split(os.path.abspath(source))
            places = os.path.realpath(source), os.path.join(os.path.realpath(parent), name)
            if any(place.startswith(folder) for place in places):
                return source
        return None

    def _holding(self, path: str) -> str | None:
        for status in map(os.stat, filter(os.path.exists, upwards(path))):
            if source := self._inodes.get((status.st_dev, status.st_ino)):
                return source
        return None


def _files_in(root: str, folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Only names are held while they are sorted, as a folder may have millions."""
    with os.scandir(root + folder) as entries:
        listed = sorted([(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries])
    for name, is_folder in listed:
        if is_folder:
            yield from _files_in(root, f"{folder}/{name}")
        else:
            yield f"{folder}/{name}", os.lstat(f"{root}{folder}/{name}")
