"""The links of a file, in their order of creation, and the references to its objects.

An external link is followed, and what lies behind it counts as part of the file. A soft link stays
a link, unless it lies in such another file, whose paths mean nothing here. A reference is an
address in one file, so it passes to another file as a path.
"""

import os
from collections import deque
from collections.abc import Callable, Collection, Container
from copy import copy
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5, h5g, h5l, h5p, h5r, h5s

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import MAX_DEPTH
from arraysplit_cli.formats.hdf5.external import find_file, link_bounds
from arraysplit_cli.formats.hdf5.library import (
    H5,
    decoded,
    encoded,
    file_name,
    node_at,
    open_object,
)
from arraysplit_cli.model.contents import child_of, parent_of
from arraysplit_cli.model.elements import is_string
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.storage import is_url


class LinkType(Enum):
    GROUP = auto()
    DATASET = auto()
    TYPE = auto()
    ALIAS = auto()
    """This is a further hard link to an object that has a path already."""
    SOFT = auto()
    EXTERNAL = auto()


class Link(NamedTuple):
    type: LinkType
    target: Any = None


_OBJECT_TYPES = {h5g.GROUP: LinkType.GROUP, h5g.DATASET: LinkType.DATASET, h5g.TYPE: LinkType.TYPE}


class Tree:
    def __init__(self, file: H5, follow: Container[str] | None = None) -> None:
        """`follow` holds the paths of the external links to follow. By default, those are
        all that stay within the file's folder."""
        self.file = file
        self.links: dict[str, Link] = {}
        self.followed: list[str] = []
        """These are the paths of the links that were followed."""
        self.holders: dict[str, str] = {}
        """This maps the path of each object that lies in another file to that file."""
        self.linked_files: dict[str, str] = {}
        """This maps the path of each external link to the file that it names, if that exists."""
        self.barred: dict[str, str] = {}
        """This maps the path of each link that leads out of bounds to the file there."""
        self.unfollowed: set[str] = set()
        """These links lead somewhere, but were not among those to follow."""
        self.bounds = link_bounds(file_name(file.id))
        self._number = file.id.fileno
        self._paths: dict[tuple[str, object], str] = {}
        self._pending: deque[str] = deque()
        self._add("", open_object(file.id, ""), b".", "")
        # Links are followed last, so that an object of this file keeps its own path.
        while self._pending and not is_url(file_name(file.id)):
            self._follow(self._pending.popleft(), follow)
        self._places = {path: place for place, path in enumerate(self.links)}
        self._others: dict[str, list[str]] = {}
        """By their group, these links are neither groups nor datasets."""
        for path, link in self.links.items():
            if link.type not in (LinkType.GROUP, LinkType.DATASET):
                self._others.setdefault(parent_of(path), []).append(path)

    def reopened(self, file: H5) -> "Tree":
        """Return this tree for another opening of its file, without walking through it again."""
        tree = copy(self)
        tree.file, tree._number = file, file.id.fileno
        return tree

    def links_around(self, paths: Collection[str]) -> list[str]:
        """Return, in order, those of these paths that it has, and the other links in them."""
        others = (other for path in paths for other in self._others.get(path, ()))
        return sorted(
            {"", *others, *(p for p in paths if p in self.links)}, key=self._places.__getitem__
        )

    def _follow(self, path: str, follow: Container[str] | None) -> None:
        try:
            found = open_object(self.file.id, path)
        except (KeyError, OSError, RuntimeError, ValueError):
            return
        holder = "" if found.fileno == self._number else os.path.realpath(file_name(found))
        if follow is not None and path not in follow:
            self.unfollowed.add(path)
        elif follow is None and holder and not self.bounds.allows(holder):
            self.barred[path] = holder
        else:
            self.followed.append(path)
            self._add(path, found, b".", holder)

    def _add(self, path: str, parent: H5, name: bytes, holder: str) -> None:
        """Add the object that `name` leads to from `parent`, with all that is below it."""
        status = h5g.get_objinfo(parent, name)
        if (first := self._paths.setdefault((holder, status.objno), path)) != path:
            self.links[path] = Link(LinkType.ALIAS, first)
            return
        self.links[path] = Link(_OBJECT_TYPES[status.type])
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
        for name, link_class in members:
            path = child_of(parent, decoded(name))
            if link_class == h5l.TYPE_HARD:
                self._add(path, group, name, holder)
                continue
            link_type = LinkType.SOFT if link_class == h5l.TYPE_SOFT else LinkType.EXTERNAL
            self.links[path] = link = Link(link_type, group.links.get_val(name))
            if link_type is LinkType.EXTERNAL or holder:
                self._pending.append(path)
            if link_type is LinkType.EXTERNAL and (
                found := find_file(os.fsdecode(link.target[0]), file_name(group), "HDF5_EXT_PREFIX")
            ):
                self.linked_files[path] = found

    def holder_of(self, identifier: H5) -> str:
        """Return the other file that holds an object, or "" if this file does."""
        is_here = not self.followed or identifier.fileno == self._number
        return "" if is_here else os.path.realpath(file_name(identifier))

    def paths(self, link_type: LinkType) -> list[str]:
        return [path for path, link in self.links.items() if link.type is link_type]

    def path_of(self, identifier: H5) -> str | None:
        """Return an object's path, or None if no link leads to it."""
        return self._paths.get((self.holder_of(identifier), h5g.get_objinfo(identifier).objno))


def dereferenced(reference: H5, owner: H5) -> H5:
    """Open what a reference in the object `owner` names. Return None if it is null or dangles."""
    try:
        return h5r.dereference(reference, owner)
    except (KeyError, OSError, RuntimeError, ValueError):
        return None


@dataclass(frozen=True)
class Referent:
    """What a reference points at. Checksums hash its `repr`, so its names must stay."""

    path: str | None
    is_region: bool
    choice: Any = None
    """This describes a region in a form that does not depend on the file's version."""
    space: bytes = field(default=b"", repr=False, compare=False)


def has_references(dtype: DType) -> bool:
    if not dtype.hasobject or is_string(dtype):
        return False
    if dtype.base.names is not None:
        return any(has_references(dtype.base[name]) for name in dtype.base.names)
    element = h5py.check_vlen_dtype(dtype.base)
    return has_references(element) if isinstance(element, np.dtype) else element is None


def references_to_paths(values: Values, tree: Tree, owner: H5) -> Values:
    """`owner` is the identifier of the object from which the values were read."""

    def to_path(reference: H5) -> Referent:
        is_region = isinstance(reference, h5py.RegionReference)
        target = dereferenced(reference, owner)
        path = None if target is None else tree.path_of(target)
        if path is None and target is not None and (holder := tree.holder_of(target)):
            raise Refusal(
                f"an array in {holder} refers to an object there that no link of "
                f"{tree.file.filename} leads to. Leave that array out with --exclude."
            )
        if path is None or not is_region:
            return Referent(path, is_region)
        space = h5r.get_region(reference, owner)
        bounds = space.get_select_bounds(), space.get_select_npoints()
        return Referent(path, True, (space.shape, *bounds), space.encode())

    return _mapped(values, to_path)


def paths_to_references(values: Values, file: H5, owner: str) -> Values:
    def from_path(referent: Referent) -> H5:
        if referent.path is None:
            return h5py.RegionReference() if referent.is_region else h5py.Reference()
        name = encoded(f"/{referent.path}")
        if name not in file:
            raise Refusal(
                f"{owner} refers to /{referent.path}, which is left out. "
                f"Keep it with --copy {referent.path}, or leave out what refers to it."
            )
        if not referent.is_region:
            return h5r.create(file.id, name, h5r.OBJECT)
        if node_at(file, referent.path).shape != referent.choice[0]:
            raise Refusal(
                f"{owner} refers to a region of /{referent.path}, whose shape changes. "
                f"Use --copy {referent.path}, or --exclude what refers to it."
            )
        return h5r.create(file.id, name, h5r.DATASET_REGION, h5s.decode(referent.space))

    return _mapped(values, from_path)


def _mapped(values: Values, function: Callable[[Any], Any]) -> Values:
    if not has_references(values.dtype):
        return values
    result = values.copy()
    if values.dtype.names is not None:
        for name in values.dtype.names:
            result[name] = _mapped(values[name], function)
        return result
    for index, element in np.ndenumerate(values):
        nested = isinstance(element, np.ndarray)
        result[index] = _mapped(element, function) if nested else function(element)
    return result
