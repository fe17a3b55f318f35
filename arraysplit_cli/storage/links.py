"""Where a source's links may lead, so that a file from someone else reads nothing else of ours."""

import os
import shlex
from collections.abc import Iterable, Iterator
from functools import cached_property

from arraysplit_cli.storage import session

_ANNEX = "/.git/annex/objects"


class LinkBounds:
    """The folder that holds a source, as typed and as its own link resolves, and those allowed."""

    def __init__(self, source: str, more: Iterable[str] = ()) -> None:
        self.source, self._more = source, more

    @staticmethod
    def of_cached(source: str) -> "LinkBounds":
        """In Hugging Face's cache, the files of a snapshot are links to the blobs of their model,
        which may be links to those that all models share."""
        model, found, _ = os.path.realpath(os.path.dirname(source)).rpartition("/snapshots/")
        is_cached = found and os.path.basename(model).startswith(("models--", "datasets--"))
        blobs = [os.path.join(folder, "blobs") for folder in (model, os.path.dirname(model))]
        return LinkBounds(source, blobs if is_cached else [])

    @cached_property
    def _folders(self) -> tuple[str, ...]:
        # The last step may be `.` or `..`, so the folder is not simply what precedes it.
        above, name = os.path.split(self.source.rstrip("/"))
        real = os.path.dirname(os.path.realpath(self.source))
        typed = real if name in (".", "..") else above
        folders = typed, real, *self._more, *session.current().followed
        return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)

    def allows(self, path: str) -> bool:
        return os.path.join(os.path.realpath(path), "").startswith(self._folders)

    def leads_out(self, path: str) -> bool:
        """Whether an entry of a folder within the bounds is a link to something beyond them."""
        return os.path.islink(path) and os.path.exists(path) and not self.allows(path)

    def leading_out(self, path: str) -> Iterator[str]:
        """Yield the links at and below `path` that lead elsewhere. Broken ones read nothing."""
        if self.leads_out(path):
            yield path
            return
        pending, seen = [path] if os.path.isdir(path) else [], set()
        while pending:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    if not entry.is_symlink():
                        pending += [entry.path] if entry.is_dir() else []
                    elif self.leads_out(entry.path):
                        yield entry.path
                    elif entry.is_dir() and (real := os.path.realpath(entry)) not in seen:
                        seen.add(real)
                        pending.append(entry.path)

    def problem(self, paths: Iterable[str]) -> str | None:
        """Say where these files lie and how to allow that, unless all are within the bounds."""
        first, branches = None, dict[str, str]()
        for real in (os.path.realpath(path) for path in paths if not self.allows(path)):
            first = first or real
            folder = real if os.path.isdir(real) else os.path.dirname(real)
            if _ANNEX in folder:  # git-annex gives each file a folder of its own.
                folder = folder.partition(_ANNEX)[0] + _ANNEX
            # The advice names no more than it must, so other branches of the tree are kept apart.
            shared = os.path.commonpath([folder, self._folders[0]])
            branch = os.path.join(shared, os.path.relpath(folder, shared).partition("/")[0])
            branches[branch] = os.path.commonpath([folder, branches.get(branch, folder)])
        if first is None:
            return None
        options = " ".join(f"--follow {shlex.quote(folder)}" for folder in branches.values())
        return f"leads to {first}, outside its source's folder. Add {options} if you trust that."
