"""An open Zarr store.

Consolidated metadata may be stale. So it is read only for the names of a group's members, and only
on a web server, where nothing else tells them.
"""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from arraysplit_cli.errors import Refusal, Unreachable
from arraysplit_cli.formats import ZARR_MARKERS
from arraysplit_cli.formats.base import MAX_DEPTH, MAX_HEADER_BYTES, Store
from arraysplit_cli.formats.zarr import nczarr
from arraysplit_cli.formats.zarr.chunks import LooseChunks, ShardedChunks, ZarrArray
from arraysplit_cli.formats.zarr.metadata import Document, Metadata
from arraysplit_cli.formats.zarr.types import blank_element
from arraysplit_cli.model.contents import Attributes, base_of, child_of, parent_of
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.storage import Location
from arraysplit_cli.storage.base import BrokenLink, Child, NoListing
from arraysplit_cli.storage.overlap import run_each

if TYPE_CHECKING:
    from arraysplit_cli.storage.zip import Archive

METADATA_NAMES = (*ZARR_MARKERS, ".zattrs", ".zmetadata")
_MOST_AHEAD = 1000
"""The metadata of so many members stays cached until it is read."""
DAMAGE = (ArithmeticError, AttributeError, LookupError, Refusal, TypeError, ValueError)
"""Unsound metadata raises one of these."""


class ZarrStore(Store):
    def __init__(self, location: Location, exact_levels: bool = False) -> None:
        self.location = self.root = location
        self.exact_levels = exact_levels
        self.archive = None
        self.consolidated: Document = {}
        """A web server cannot list a group, whose members are then taken from this."""
        if (status := location.status()) is None or status.kind != "folder":
            from arraysplit_cli.storage.zip import Archive

            self.archive = Archive(location)
            self.root = _root_in(self.archive)

    def close(self) -> None:
        if self.archive:
            self.archive.close()

    def is_consolidated(self, root: Document | None = None) -> bool:
        """`root` is the root's document, if that has been read."""
        inline = (root or self._json("zarr.json") or {}).get("consolidated_metadata")
        return bool(inline) or (self.root / ".zmetadata").is_file()

    def nodes(self, path: str = "") -> Iterator[tuple[str, Document | None]]:
        """Yield every array and group, parents first. Anything else in a group comes with None."""
        if path.count("/") >= MAX_DEPTH:
            raise Refusal(f"{self.location} nests groups deeper than the limit, {MAX_DEPTH}.")
        document = self._document(path)
        yield path, document
        if document is not None and not is_array(document):
            children = sorted(self._children(path))
            if self.root.is_remote:
                members = [child_of(path, name) for name, is_folder, _ in children if is_folder]
                run_each(True, self._fetch_ahead, members[:_MOST_AHEAD])
            for name, is_folder, _ in children:
                if is_folder:
                    yield from self.nodes(child_of(path, name))
                elif not name.startswith(".") and name not in METADATA_NAMES:
                    yield child_of(path, name), None

    def _children(self, path: str) -> list[Child]:
        try:
            return (self.root / path).members()
        except NoListing:
            version_3 = (self._json("zarr.json") or {}).get("consolidated_metadata")
            members = (version_3 or self._json(".zmetadata") or {}).get("metadata")
        if not isinstance(members, dict):
            raise Refusal(
                f"{self.location} is a group without consolidated metadata, and a web server "
                "cannot list its members. Give the address of one array."
            )
        self.consolidated = members
        paths = {key if version_3 else parent_of(key) for key in members}
        return [Child(base_of(each), True) for each in paths if each and parent_of(each) == path]

    def _fetch_ahead(self, path: str) -> None:
        if (document := self._document(path)) is not None:
            self.attributes(path, document)
            if not is_array(document):
                self._children(path)

    def array(self, name: str) -> Array:
        try:
            metadata = self.metadata(name, self._document(name) or {})
            codec, layout = metadata.codec(self.exact_levels), nczarr.planned_layout(metadata)
        except Unreachable:
            raise
        except DAMAGE as error:
            raise Refusal(f"{self.root / name} cannot be used: {error}") from error
        chunks = (ShardedChunks if metadata.sharding else LooseChunks)(self.root, name, metadata)
        blank = blank_element(metadata.fill, metadata.dtype)
        # With no fill value, other readers may make anything of an absent chunk.
        elide = metadata.fill is not None
        array = ZarrArray(metadata.shape, metadata.layout, chunks, codec, blank, elide)
        array.layout = layout  # The engine compares this one with its plan.
        return array

    def metadata(self, path: str, document: Document) -> Metadata:
        undeclared = "chunks" in document and not document.get("dimension_separator")
        if undeclared and len(document["shape"]) > 1:
            # Old nested stores do not say so, and the zarr library reads them as all fill.
            entries = (entry for entry in (self.root / path).walk() if entry[0][0].isdigit())
            try:
                name, is_folder, _ = next(entries, ("", False, False))
            except NoListing:
                name = "/".join("0" * len(document["shape"]))
                is_flat = (self.root / path / name.replace("/", ".")).is_file()
                # A server may deny what it lacks, so the usual name is asked for first.
                is_folder = not is_flat and (self.root / path / name).is_file()
            if is_folder or (name.isdigit() and is_broken_link(self.root / path / name)):
                document = document | {"dimension_separator": "/"}
        return Metadata(nczarr.with_true_shape(document))

    def _document(self, path: str) -> Document | None:
        documents = (self._json(child_of(path, marker)) for marker in ZARR_MARKERS)
        return next((document for document in documents if document is not None), None)

    def attributes(self, path: str, document: Document) -> Attributes:
        if document.get("zarr_format") == 2:
            if (found := self._json(key := child_of(path, ".zattrs"))) is None:
                found = self.consolidated.get(key)  # A denied file may have passed for absent.
            return found if isinstance(found, dict) else {}
        return dict(document.get("attributes") or {})

    def _json(self, key: str) -> Document | None:
        if (data := (self.root / key).read_metadata(4 * MAX_HEADER_BYTES)) is None:
            return None
        try:
            document: Any = json.loads(data)
        except (RecursionError, ValueError) as error:
            raise Refusal(f"{self.root / key} is damaged: {error}") from error
        if not isinstance(document, dict):
            raise Refusal(f"{self.root / key} is damaged: it is no JSON object.")
        return document


def _root_in(archive: "Archive") -> Location:
    """Find the store in an archive. Zipping a store's folder puts its name in front of each key."""
    markers = [name for name in archive.members if base_of(name) in ZARR_MARKERS]
    depth = min(name.count("/") for name in markers)
    roots = {parent_of(name) for name in markers if name.count("/") == depth}
    if len(roots) > 1:
        raise Refusal(
            f"{archive.location} holds {len(roots)} Zarr stores. Unpack it and choose one."
        )
    root = roots.pop()
    for name in archive.members:
        if archive.is_link(name) and name.startswith(child_of(root, "")):
            raise Refusal(
                f"{archive.where(name)} is a link, whose data the archive may lack. "
                "Unpack the archive, or zip the store without --symlinks."
            )
    return archive.root / root


def is_broken_link(location: Location) -> bool:
    try:
        location.status()
    except BrokenLink:
        return True
    return False


def is_array(document: Document) -> bool:
    return document.get("node_type") == "array" or "shape" in document or "dtype" in document
