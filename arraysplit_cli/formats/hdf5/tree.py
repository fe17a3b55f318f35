"""The links of a file, in their order of creation. Only hard links are followed."""

from enum import Enum, auto
from typing import Any, NamedTuple

from h5py import h5g, h5l, h5r

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import MAX_DEPTH
from arraysplit_cli.formats.hdf5.library import H5, decoded, encoded, node_at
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
    def __init__(self, file: H5) -> None:
        self.file = file
        self.links: dict[str, Link] = {"": Link(Kind.GROUP)}
        self._paths = {h5g.get_objinfo(file.id, b"/").objno: ""}
        self._walk("")

    def _walk(self, parent: str) -> None:
        if parent.count("/") >= MAX_DEPTH:
            raise Refusal(f"{self.file.filename} nests groups deeper than the limit, {MAX_DEPTH}.")
        group = node_at(self.file, parent)
        for name in map(decoded, group):
            path, raw = child_of(parent, name), encoded(name)
            link_type = group.id.links.get_info(raw).type
            if link_type != h5l.TYPE_HARD:
                kind = Kind.SOFT if link_type == h5l.TYPE_SOFT else Kind.EXTERNAL
                self.links[path] = Link(kind, group.id.links.get_val(raw))
                continue
            status = h5g.get_objinfo(group.id, raw)
            if (first := self._paths.setdefault(status.objno, path)) != path:
                self.links[path] = Link(Kind.ALIAS, first)
                continue
            self.links[path] = Link(_KINDS[status.type])
            if status.type == h5g.GROUP:
                self._walk(path)

    def paths(self, kind: Kind) -> list[str]:
        return [path for path, link in self.links.items() if link.kind is kind]

    def path_of(self, identifier: H5) -> str | None:
        """None for an object that no link leads to."""
        return self._paths.get(h5g.get_objinfo(identifier).objno)

    def referent(self, reference: H5) -> str | None:
        """None for a reference that is null or dangles."""
        try:
            identifier = h5r.dereference(reference, self.file.id)
        except (KeyError, OSError, RuntimeError, ValueError):
            return None
        return None if identifier is None else self.path_of(identifier)
