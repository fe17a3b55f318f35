"""Knowing the sources by their files: so that a change is noticed, and none is ever replaced."""

import os
import stat
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import filterfalse

import xxhash

from arraysplit_cli.engine.commit.staging import upwards
from arraysplit_cli.engine.job import Job, anchored
from arraysplit_cli.errors import Refusal, SourceChanged, naming
from arraysplit_cli.storage import each, is_url, locate, resolved
from arraysplit_cli.storage.local import has_holes


class SourceState:
    """The files are looked at when the state is first asked for, which a dry run never does."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths

    def anchored(self) -> "SourceState":
        """Return the same state, for a process with another working folder."""
        state = SourceState(list(map(anchored, self.paths)))
        state._found = self._found
        return state

    @staticmethod
    def of(job: Job) -> "SourceState":
        present = [path for file, path in enumerate(job.sources.paths) if job.sources.kind(file)]
        return SourceState([*present, *job.depends])

    @cached_property
    def _found(self) -> "_Scan":
        return _Scan(self.paths, follows_links=True)

    @cached_property
    def _urls(self) -> set[str]:
        return {resolved(path) for path in self.paths if is_url(path)}

    @property
    def stamp(self) -> str:
        """The stamp hashes the name, size and time or version of every file of the sources."""
        return self._found.stamp

    @property
    def sparse(self) -> bool:
        return self._found.sparse

    @property
    def modified_ns(self) -> int:
        """This is the latest modification time among the sources, as Make sees them."""
        return max((os.stat(p).st_mtime_ns for p in self.paths if not is_url(p)), default=0)

    def has_stamp(self, stamp: str) -> bool:
        """Version 1 stamped the links within a store, and not what they lead to."""
        if stamp == self.stamp or not self._found.links:
            return stamp == self.stamp
        return stamp == _Scan(self.paths, follows_links=False).stamp

    def check_unchanged(self) -> None:
        if _Scan(self.paths, follows_links=True, is_afresh=True).stamp != self.stamp:
            source = self.paths[0] if len(self.paths) == 1 else "a source"
            raise SourceChanged(f"{source} changed while it was read, so nothing was published.")

    def check_outside(self, folder: str) -> None:
        if source := self.holding(folder):
            raise Refusal(f"{folder} lies within the source {source}. Choose another output.")

    def endangered_by(self, path: str) -> str | None:
        """Return the source that the existing `path` is, lies within or contains."""
        if source := self.holding(path):
            return source
        if is_url(path):
            folder = f"{resolved(path)}/"
            return next((url for url in self._urls if url.startswith(folder)), None)
        if not os.path.isdir(path):
            return None
        folder = os.path.join(os.path.realpath(path), "")
        for source in (*filterfalse(is_url, self.paths), *self._found.links):
            parent, name = os.path.split(os.path.abspath(source))
            places = os.path.realpath(source), os.path.join(os.path.realpath(parent), name)
            if any(place.startswith(folder) for place in places):
                return source
        return None

    def holding(self, path: str) -> str | None:
        """Return the source that `path` is or lies within."""
        if is_url(path):
            steps = resolved(path).split("/")
            above = ("/".join(steps[:n]) for n in range(3, len(steps) + 1))
            return next(filter(self._urls.__contains__, above), None)
        for status in map(os.stat, filter(os.path.exists, upwards(path))):
            if source := self._found.inodes.get((status.st_dev, status.st_ino)):
                return source
        return None


def _remote_stamp(is_afresh: bool, url: str) -> bytes:
    from arraysplit_cli.storage.remote.objects import RemotePath

    location = locate(url)
    assert isinstance(location, RemotePath)
    files = location.files()
    if location.kind() == "file":
        status = location.head() if is_afresh else location.status()
        files = iter([("", status)] if status else [])
    digest = xxhash.xxh3_128(ascii(location.name).encode())
    for key, found in files:
        digest.update(ascii((key, found.size, found.mtime_ns, found.tag)).encode())
    return digest.digest()


class _Scan:
    """One walk through all files of the sources."""

    def __init__(self, paths: Sequence[str], follows_links: bool, is_afresh: bool = False) -> None:
        """Unless it `is_afresh`, a remote file has the version that its reads are held to."""
        self.sparse, self.follows_links = False, follows_links
        self.inodes: dict[tuple[int, int], str] = {}
        """These are the sources, and what the links within them lead to."""
        self.links: list[str] = []
        digest = xxhash.xxh3_128()
        urls = [path for path in paths if is_url(path)]
        for stamp in each(bool(urls[1:]), partial(_remote_stamp, is_afresh), urls):
            digest.update(stamp)
        for path in filterfalse(is_url, paths):
            with naming(path, "read"):
                status = os.stat(path)
                self.inodes[status.st_dev, status.st_ino] = path
                self.sparse |= has_holes(status)
                digest.update(os.fsencode(os.path.basename(os.path.abspath(path))))
                files = self._files(path, "") if stat.S_ISDIR(status.st_mode) else [("", status)]
                for name, found in files:
                    digest.update(ascii((name, found.st_size, found.st_mtime_ns)).encode())
        self.stamp = digest.hexdigest()

    def _files(self, root: str, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        # Only names are held while they are sorted, as a folder may have millions.
        with os.scandir(root + folder) as entries:
            names = sorted([entry.name for entry in entries])
        for name in names:
            status = os.lstat(path := f"{root}{folder}/{name}")
            if stat.S_ISLNK(status.st_mode) and self.follows_links and os.path.exists(path):
                status = os.stat(path)
                self.links.append(path)
                if (key := (status.st_dev, status.st_ino)) in self.inodes and os.path.isdir(path):
                    continue  # It is stamped already, and may be a folder above this one.
                self.inodes[key] = path
            if stat.S_ISDIR(status.st_mode):
                yield from self._files(root, f"{folder}/{name}")
            else:
                yield f"{folder}/{name}", status
