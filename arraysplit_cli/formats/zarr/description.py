"""Describing a Zarr store: its arrays and groups, and whatever else lies among them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arraysplit_cli.errors import Refusal, Unreachable
from arraysplit_cli.formats.zarr import nczarr
from arraysplit_cli.formats.zarr.attributes import DIMENSIONS, FILL, read_conventions
from arraysplit_cli.formats.zarr.metadata import Document, Node, check_node
from arraysplit_cli.formats.zarr.store import (
    DAMAGE,
    METADATA_NAMES,
    ZarrStore,
    is_array,
    is_broken_link,
)
from arraysplit_cli.model.contents import (
    Attachment,
    Attributes,
    Contents,
    Role,
    Variable,
    ancestors,
    base_of,
    parent_of,
)
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.storage.base import BrokenLink
from arraysplit_cli.storage.links import LinkBounds
from arraysplit_cli.storage.local import LocalPath

_NO_LAYOUT = Layout(np.dtype("V1"))


def describe(store: ZarrStore) -> Contents:
    if store.archive:
        store.archive.check_directory()
    variables, groups, attached = [], {}, list[Attachment]()
    records: dict[str, Any] = {}
    hidden: list[str] = []
    nodes = list(store.nodes())
    barred, link_problem = _links_leading_out(store, nodes)
    for path, document in nodes:
        if not barred.isdisjoint((path, *ancestors(path))):
            if path in barred:
                variables.append(Variable(path, (), _NO_LAYOUT, problem=link_problem))
        elif document is None and base_of(path).startswith("."):
            # It is a tool's own, and one such as .git may hold arrays that were left out.
            hidden.append(f"the folder {path}")
        elif document is None and store.consolidated:
            reason = "the consolidated metadata lists it, but the server lacks or denies it"
            variables.append(_unreadable(path, reason))
        elif document is None and is_broken_link(store.root / path):
            variables.append(_unreadable(path, "it is a link whose target is missing"))
        elif document is None:
            try:
                attached += list(_files_at(store, path))
            except BrokenLink:
                variables.append(_unreadable(path, "it holds a link whose target is missing"))
        elif is_array(document):
            variables.append(_variable(store, path, document))
        else:
            stored = _group_attributes(store, path, document)
            groups[path] = nczarr.without_own_keys(stored)
            if any(record := [nczarr.own_keys(document), nczarr.own_keys(stored)]):
                records[path] = record
    root = nodes[0][1] or {}
    native: dict[str, Any] = {"consolidated": store.is_consolidated(root)}
    if records:
        native["nczarr"] = records
    return Contents(
        "zarr",
        tuple(variables),
        groups,
        version=root.get("zarr_format"),
        native=native,
        attachments=tuple(attached),
        unread=tuple(hidden),
    )


def _files_at(store: ZarrStore, path: str) -> Iterator[Attachment]:
    """Yield a member of a group that is not Zarr's, or the files in it if it is a folder."""
    names = [path]
    if (store.root / path).kind() == "folder":
        below = (store.root / path).walk()
        names = sorted(f"{path}/{key}" for key, is_folder, _ in below if not is_folder)
    for name in names:
        if (status := (store.root / name).status()) and status.kind == "file":
            yield Attachment(
                name,
                "zarr",
                status.size,
                str(store.location),
                group=parent_of(path),
                describes_arrays=name.endswith(".ome.xml"),
            )


def _links_leading_out(
    store: ZarrStore, nodes: Sequence[tuple[str, Document | None]]
) -> tuple[set[str], str | None]:
    """Return the members that would be read from beyond the store's folder, and the way out."""
    barred: set[str] = set()
    if not isinstance(store.root, LocalPath):
        return barred, None
    bounds = LinkBounds(store.root.path)

    def links() -> Iterator[str]:
        for path, document in nodes:
            folder = (store.root / path).path
            if document is None or is_array(document):
                found = bounds.leading_out(folder)
            else:
                own = (folder, *(f"{folder}/{name}" for name in METADATA_NAMES))
                found = filter(bounds.leads_out, own)
            for link in found:
                barred.add(path)
                yield link

    return barred, bounds.problem(links())


def _variable(store: ZarrStore, path: str, document: Document) -> Variable:
    try:
        check_node(document)
    except ValueError as error:
        return _unreadable(path, error)
    stored = store.attributes(path, document)
    try:
        metadata = store.metadata(path, document)
        dims, attributes = read_conventions(metadata, nczarr.without_own_keys(stored))
        dims = nczarr.dimension_paths(Node(document, dict(stored))) or dims
        layout, storage = nczarr.planned_layout(metadata), metadata.storage
        metadata.codec()
    except Unreachable:
        raise
    except DAMAGE as error:
        return _unreadable(path, f"it lacks {error}" if isinstance(error, KeyError) else error)
    conventions = {key: stored[key] for key in (DIMENSIONS, FILL) if key in stored}
    native = {
        "format": "zarr",
        "document": {k: v for k, v in metadata.document.items() if k != "attributes"},
        "conventions": conventions | nczarr.own_keys(stored),
    }
    variable = Variable(
        path, metadata.shape, layout, storage, dims, attributes, metadata.fill, native=native
    )
    empty = replace(variable, role=Role.NULL)
    return empty if not variable.shape and is_none(empty) else variable


def _group_attributes(store: ZarrStore, path: str, document: Document) -> Attributes:
    try:
        check_node(document)
    except ValueError as error:
        raise Refusal(f"the group {store.root / path} cannot be read: {error}.") from error
    return store.attributes(path, document)


def is_none(variable: Variable) -> bool:
    """Whether this is how anndata stores None."""
    kind = variable.attributes.get("encoding-type")
    return variable.role is Role.NULL and isinstance(kind, str) and kind == "null"


def _unreadable(path: str, reason: object) -> Variable:
    """Describe a member that cannot be read. The store can still be used if it is left out."""
    return Variable(path, (), _NO_LAYOUT, problem=f"cannot be read: {reason}.")
