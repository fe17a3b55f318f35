"""Knowing the sources by their files: so that a change is noticed, and their privacy kept."""

import os
import stat
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import filterfalse

import xxhash

from arraysplit_cli.engine.commit.permissions import Readers, common, readers_of
from arraysplit_cli.engine.commit.read_files import upwards
from arraysplit_cli.engine.job import Job, anchored
from arraysplit_cli.errors import SourceChanged, naming
from arraysplit_cli.storage import each, is_url, locate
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
        return _Scan(self.paths)

    @property
    def links(self) -> list[str]:
        """These lie within the sources' stores, and what they lead to is read too."""
        return self._found.links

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

    def check_unchanged(self) -> None:
        if _Scan(self.paths, is_afresh=True).stamp != self.stamp:
            source = self.paths[0] if len(self.paths) == 1 else "a source"
            raise SourceChanged(f"{source} changed while it was read, so nothing was published.")

    def readers(self, folder: str) -> Readers:
        """Return who may read all the sources, among those who can reach `folder`."""
        found, shared = self._found, set(upwards(folder))
        above = {place for own in found.folders for place in upwards(own)} - shared
        statuses = [*found.modes.values(), *((place, os.stat(place)) for place in above)]
        return common(readers_of(*each) for each in statuses)


def _remote_stamp(is_afresh: bool, url: str) -> bytes:
    from arraysplit_cli.storage.remote.objects import RemotePath, stamp_of

    location = locate(url)
    assert isinstance(location, RemotePath)
    files = location.files()
    if location.kind() == "file":
        status = location.head() if is_afresh else location.status()
        files = iter([("", status)] if status else [])
    return ascii((location.name, stamp_of(files))).encode()


class _Scan:
    """One walk through all files of the sources."""

    def __init__(self, paths: Sequence[str], is_afresh: bool = False) -> None:
        """Unless it `is_afresh`, a remote file has the version that its reads are held to."""
        self.sparse = False
        self._seen: set[tuple[int, int]] = set()
        self.links: list[str] = []
        self.modes: dict[object, tuple[str, os.stat_result]] = {}
        """One file or folder stands for all that have its mode, owner and group."""
        self.folders: set[str] = set()
        """The sources lie in these, and so does what their links lead to."""
        digest = xxhash.xxh3_128()
        urls = [path for path in paths if is_url(path)]
        for stamp in each(bool(urls[1:]), partial(_remote_stamp, is_afresh), urls):
            digest.update(stamp)
        for path in filterfalse(is_url, paths):
            with naming(path, "read"):
                self._note_mode(path, status := os.stat(path))
                self._seen.add((status.st_dev, status.st_ino))
                real = os.path.realpath(path) if os.path.islink(path) else path.rstrip("/")
                self.folders.add(os.path.dirname(real))
                self.sparse |= has_holes(status)
                digest.update(os.fsencode(os.path.basename(os.path.abspath(path))))
                files = self._files(path, "") if stat.S_ISDIR(status.st_mode) else [("", status)]
                for name, found in files:
                    digest.update(ascii((name, found.st_size, found.st_mtime_ns)).encode())
        self.stamp = digest.hexdigest()

    def _note_mode(self, path: str, status: os.stat_result) -> None:
        self.modes.setdefault((status.st_mode, status.st_uid, status.st_gid), (path, status))

    def _files(self, root: str, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        # Only names are held while they are sorted, as a folder may have millions.
        for name in sorted(os.listdir(root + folder)):
            status = os.lstat(path := f"{root}{folder}/{name}")
            if stat.S_ISLNK(status.st_mode) and os.path.exists(path):
                status = os.stat(path)
                self.links.append(path)
                self.folders.add(os.path.dirname(os.path.realpath(path)))
                if (key := (status.st_dev, status.st_ino)) in self._seen and os.path.isdir(path):
                    continue  # It is stamped already, and may be a folder above this one.
                self._seen.add(key)
            self._note_mode(path, status)
            if stat.S_ISDIR(status.st_mode):
                yield from self._files(root, f"{folder}/{name}")
            else:
                yield f"{folder}/{name}", status
