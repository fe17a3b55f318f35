"""The links of a file, in their order of creation.

An external link is followed, and what lies behind it counts as part of the file. A soft link stays
a link, unless it lies in such another file, whose paths mean nothing here.
"""

import os
from collections import deque
from collections.abc import Container
from enum import Enum, auto
from typing import Any, NamedTuple

from h5py import h5, h5g, h5l, h5p, h5r

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import MAX_DEPTH
from arraysplit_cli.formats.hdf5.borrowed import find_file
from arraysplit_cli.formats.hdf5.library import H5, decoded, file_name, open_object
from arraysplit_cli.model.contents import child_of


class Kind(Enum):
    GROUP = auto()
    DATASET = auto()
    TYPE = auto()
    ALIAS = auto()
    """A further hard link to an object."""
    SOFT = auto()
    EXTERNAL = auto()


class Link(NamedTuple):
    kind: Kind
    target: Any = None


_KINDS = {h5g.GROUP: Kind.GROUP, h5g.DATASET: Kind.DATASET, h5g.TYPE: Kind.TYPE}


class Tree:
    def __init__(self, file: H5, follow: Container[str] | None = None) -> None:
        """`follow` holds the paths of the external links to follow. By default, all are."""
        self.file = file
        self.links: dict[str, Link] = {}
        self.followed: list[str] = []
        """The paths of the links that were followed."""
        self.holders: dict[str, str] = {}
        """By its path, the other file that holds each object that is not in this one."""
        self.linked_files: dict[str, str] = {}
        """By the path of each external link, the file that it names, if that exists."""
        self._number = file.id.fileno
        self._paths: dict[tuple[str, object], str] = {}
        self._pending: deque[str] = deque()
        self._add("", open_object(file.id, ""), b".", "")
        # Links are followed last, so that an object of this file keeps its own path.
        while self._pending:
            path = self._pending.popleft()
            if follow is None or path in follow:
                self._follow(path)

    def _follow(self, path: str) -> None:
        try:
            found = open_object(self.file.id, path)
        except (KeyError, OSError, RuntimeError, ValueError):
            return
        self.followed.append(path)
        self._add(path, found, b".", self.holder_of(found))

    def _add(self, path: str, parent: H5, name: bytes, holder: str) -> None:
        """Add the object that `name` leads to from `parent`, with all that is below it."""
        status = h5g.get_objinfo(parent, name)
        if (first := self._paths.setdefault((holder, status.objno), path)) != path:
            self.links[path] = Link(Kind.ALIAS, first)
            return
        self.links[path] = Link(_KINDS[status.type])
        if holder:
            self.holders[path] = holder
        if status.type == h5g.GROUP:
            self._add_members(path, h5g.open(parent, name), holder)

    def _add_members(self, parent: str, group: H5, holder: str) -> None:
        if parent.count("/") >= MAX_DEPTH:
            raise Refusal(f"{self.file.filename} nests groups deeper than the limit, {MAX_DEPTH}.")
        # h5py's own iterator counts from the first member again for each step.
        members: list[tuple[bytes, int]] = []
        is_ordered = group.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED
        group.links.iterate(
            lambda name, info: members.append((name, info.type)),
            info=True,
            idx_type=h5.INDEX_CRT_ORDER if is_ordered else h5.INDEX_NAME,
        )
        for name, link_type in members:
            path = child_of(parent, decoded(name))
            if link_type == h5l.TYPE_HARD:
                self._add(path, group, name, holder)
                continue
            kind = Kind.SOFT if link_type == h5l.TYPE_SOFT else Kind.EXTERNAL
            self.links[path] = link = Link(kind, group.links.get_val(name))
            if kind is Kind.EXTERNAL or holder:
                self._pending.append(path)
            if kind is Kind.EXTERNAL and (
                found := find_file(os.fsdecode(link.target[0]), file_name(group), "HDF5_EXT_PREFIX")
            ):
                self.linked_files[path] = found

    def holder_of(self, identifier: H5) -> str:
        """Return the other file that holds an object, or "" if this file does."""
        is_here = not self.followed or identifier.fileno == self._number
        return "" if is_here else os.path.realpath(file_name(identifier))

    def paths(self, kind: Kind) -> list[str]:
        return [path for path, link in self.links.items() if link.kind is kind]

    def path_of(self, identifier: H5) -> str | None:
        """None for an object that no link leads to."""
        return self._paths.get((self.holder_of(identifier), h5g.get_objinfo(identifier).objno))


def dereferenced(reference: H5, owner: H5) -> H5:
    """Open what a reference in the object `owner` names. Returns None if it is null or dangles."""
    try:
        return h5r.dereference(reference, owner)
    except (KeyError, OSError, RuntimeError, ValueError):
        return None
