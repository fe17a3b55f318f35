"""The two places in which a store's objects are found by key."""

import os
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from arraysplit_cli.errors import Refusal, SystemRefusal, system_refusal
from arraysplit_cli.formats import ZARR_MARKERS
from arraysplit_cli.formats.file import File, read_bytes
from arraysplit_cli.model.contents import parent_of

_KNOWN_FOLDERS = 16
_CHECKED_FOLDERS = 1024


class Objects:
    path: str

    def size(self, key: str) -> int | None:
        raise NotImplementedError

    def read(self, key: str, most: int) -> bytearray | None:
        """A whole object, or None if there is none."""
        raise NotImplementedError

    def read_range(self, key: str, start: int, count: int) -> bytearray:
        raise NotImplementedError

    def children(self, key: str) -> Iterator[tuple[str, bool]]:
        """The names below `key`, and whether each has names below it."""
        raise NotImplementedError

    def check_keys(self) -> None:
        """Refuse damage that would make an object seem absent."""
        return

    def is_dangling(self, key: str) -> bool:
        """Whether `key` is a link to something that is not there."""
        return False

    def close(self) -> None:
        return

    def where(self, key: str) -> str:
        return f"{self.path}/{key}"

    def _check_size(self, key: str, size: int, most: int) -> None:
        if size > most:
            raise Refusal(f"{self.where(key)} has {size:,} bytes, where {most:,} is the most.")


class Folder(Objects):
    def __init__(self, path: str) -> None:
        self.path = path.rstrip("/")
        self._folders: deque[str] = deque(maxlen=_KNOWN_FOLDERS)
        """The last few that are known to exist."""
        self._checked: dict[str, bool] = {}
        """Whether each folder above a recent absent object exists. None of them dangles."""

    def size(self, key: str) -> int | None:
        file = self._open(key)
        if file is None:
            return None
        with file:
            return file.size

    def read(self, key: str, most: int) -> bytearray | None:
        file = self._open(key)
        if file is None:
            return None
        with file:
            self._check_size(key, size := file.size, most)
            return read_bytes(file, 0, size)

    def read_range(self, key: str, start: int, count: int) -> bytearray:
        with File(self.where(key)) as file:
            return read_bytes(file, start, count)

    def _open(self, key: str) -> File | None:
        try:
            return File(self.where(key))
        except FileNotFoundError:
            if self._has_folder(parent_of(key)):
                self._refuse_dangling(key)
            return None
        except OSError as error:
            raise system_refusal(error, self.where(key), "read") from error

    def _has_folder(self, key: str) -> bool:
        """The answers are kept, so that an absent chunk costs no system call for its folders."""
        if not key:
            return True
        if (exists := self._checked.get(key)) is None:
            exists = os.path.isdir(self.where(key))
            if not exists and self._has_folder(parent_of(key)):
                self._refuse_dangling(key)
            if len(self._checked) >= _CHECKED_FOLDERS:
                self._checked.clear()
            self._checked[key] = exists
        return exists

    def _refuse_dangling(self, key: str) -> None:
        """A dangling link, as git-annex leaves, stands for data that is elsewhere, not for fill."""
        if self.is_dangling(key):
            raise SystemRefusal(
                f"cannot read {self.where(key)}: it is a link to {os.readlink(self.where(key))}, "
                "which is missing. Fetch or mount that first."
            )

    def is_dangling(self, key: str) -> bool:
        return os.path.islink(self.where(key)) and not os.path.exists(self.where(key))

    def children(self, key: str) -> Iterator[tuple[str, bool]]:
        with os.scandir(self.where(key)) as entries:
            yield from ((entry.name, entry.is_dir()) for entry in entries)

    def write(self, key: str, data: Any, offset: int = 0, last: bool = True) -> None:
        """The file is cut to size afterwards, not emptied first, so that a task which runs twice
        at once writes the same bytes and does no harm."""
        if (parent := parent_of(key)) not in self._folders:
            self._make_folder(parent)
        with File(self.where(key), os.O_WRONLY | os.O_CREAT) as file:
            file.write(data, offset)
            if last and file.size > offset + len(data):
                os.ftruncate(file.fd, offset + len(data))

    def _make_folder(self, key: str) -> None:
        """Never the store's own folder, which a writer that is late must not bring back."""
        if key:
            with suppress(FileExistsError):
                try:
                    os.mkdir(self.where(key))
                except FileNotFoundError:
                    self._make_folder(parent_of(key))
                    os.mkdir(self.where(key))
        self._folders.append(key)


class Zipped(Objects):
    def __init__(self, path: str) -> None:
        from arraysplit_cli.formats.archive import Archive

        self.path, self.archive = path, Archive(path)
        self._member = lru_cache(maxsize=8)(self.archive.open)
        markers = [n for n in self.archive.members if os.path.basename(n) in ZARR_MARKERS]
        depth = min(name.count("/") for name in markers)
        # Zipping a store's folder puts its name in front of every key.
        roots = {name[: name.rfind("/") + 1] for name in markers if name.count("/") == depth}
        if len(roots) > 1:
            raise Refusal(f"{path} holds {len(roots)} Zarr stores. Unpack it and choose one.")
        self.root = roots.pop()
        self.tree: dict[str, dict[str, bool]] = {}
        for name, info in self.archive.members.items():
            if name.startswith(self.root):
                if stat.S_ISLNK(info.external_attr >> 16):
                    raise Refusal(
                        f"{self.archive.where(name)} is a link, whose data the archive may lack. "
                        "Unpack the archive, or zip the store without --symlinks."
                    )
                steps = name.removeprefix(self.root).split("/")
                for level, step in enumerate(steps):
                    self.tree.setdefault("/".join(steps[:level]), {})[step] = level + 1 < len(steps)

    def size(self, key: str) -> int | None:
        info = self.archive.members.get(self.root + key)
        return None if info is None else info.file_size

    def read(self, key: str, most: int) -> bytearray | None:
        import deflate

        if (size := self.size(key)) is None:
            return None
        self._check_size(key, size, most)
        data = self.read_range(key, 0, size)
        self.archive.compare(self.root + key, deflate.crc32(data))
        return data

    def read_range(self, key: str, start: int, count: int) -> bytearray:
        if start + count > (size := self.size(key) or 0):
            raise Refusal(f"{self.where(key)} is truncated: it has {size:,} bytes.")
        data, offset = self._member(self.root + key)
        return read_bytes(data, offset + start, count)

    def children(self, key: str) -> Iterator[tuple[str, bool]]:
        names = self.tree.get(key, {}).items()
        return (entry for entry in names if entry[0] not in ("", ".", ".."))

    def check_keys(self) -> None:
        self.archive.check_directory()

    def close(self) -> None:
        self.archive.close()


def open_objects(path: str) -> Objects:
    return Folder(path) if os.path.isdir(path) else Zipped(path)
