"""The Zarr format, versions 2 and 3, in a folder or, as a source, in a zip archive.

Metadata and the common codecs are handled in this package, because the zarr library takes half a
second to import and a millisecond for each chunk. That library runs only the other codecs.
"""

import json
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, compress
from typing import Any

import numpy as np

from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.formats.attachments import copy_into
from arraysplit_cli.formats.base import Access, Format, NewFile, Store
from arraysplit_cli.formats.conversion import (
    groups_above,
    name_losses,
    named,
    out_of_netcdf3,
    plainly_named,
)
from arraysplit_cli.formats.zarr import nczarr
from arraysplit_cli.formats.zarr.attributes import to_json
from arraysplit_cli.formats.zarr.chunks import write_part
from arraysplit_cli.formats.zarr.description import describe, is_none
from arraysplit_cli.formats.zarr.listing import walk
from arraysplit_cli.formats.zarr.metadata import Metadata, Node
from arraysplit_cli.formats.zarr.new_array import new_array
from arraysplit_cli.formats.zarr.store import METADATA_NAMES, ZarrStore
from arraysplit_cli.model.contents import (
    Attachment,
    Contents,
    LeaveOut,
    Role,
    Variable,
    child_of,
    parent_of,
)
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage import AnyPath, Location, each, locate
from arraysplit_cli.storage.base import NoListing

_Array = tuple[str, Metadata, int]


class Zarr(Format):
    def describe(self, path: AnyPath) -> Contents:
        with ZarrStore(locate(path)) as store:
            return describe(store)

    def open(self, path: AnyPath) -> Store:
        return ZarrStore(locate(path))

    def open_output(self, new: NewFile, access: Access) -> Store:
        return ZarrStore(new.location, new.contents.exact_levels)

    def adapt(self, wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
        version, wanted = wanted.version or 3, out_of_netcdf3(wanted)
        arrays = [_as_none(v) for v in wanted.variables if v.has_values or is_none(v)]
        arrays = arrays if wanted.format == "zarr" else plainly_named(arrays)
        arrays = list(map(named, arrays)) if arrays[1:] else arrays
        if version == 2 and any(array.storage.shards for array in arrays):
            raise UsageError("Zarr 2 has no shards. Use --zarr-format 3, or --shards none.")
        groups = groups_above(arrays)
        if groups:
            for group, attributes in wanted.groups.items():
                groups[group] = to_json(attributes, f"the group /{group}", leave_out)
        for name in (*groups, *(array.name for array in arrays)):
            if name and {"", ".", "..", *METADATA_NAMES} & set(name.split("/")):
                raise UsageError(f"Zarr cannot hold the name {name}. Leave it out with --exclude.")
        for_xarray = any(any(array.dims) for array in arrays)
        in_group, separator = for_xarray and bool(groups), "/" if wanted.nests_chunks else "."
        variables = tuple(new_array(a, version, in_group, separator, leave_out) for a in arrays)
        others = tuple(variable for variable in wanted.variables if not is_none(variable))
        name_losses(replace(wanted, variables=others), "zarr", leave_out)
        native = {"consolidated": for_xarray, **(wanted.native if wanted.format == "zarr" else {})}
        if version == 3:  # netCDF-C reads only Zarr 2.
            native.pop("nczarr", None)
        return Contents("zarr", variables, groups, version, native=native)

    def create(self, new: NewFile, sparse: bool) -> None:
        root, contents, nodes = new.location, new.contents, _nodes(new)
        consolidate = bool(contents.groups) and contents.native["consolidated"]
        root.make_folder()
        for key, document in (_v3 if contents.version == 3 else _v2)(nodes, consolidate).items():
            write_part(root, key, (json.dumps(document, indent=2) + "\n").encode())
        for attachment in contents.attachments:
            _attach(root, attachment)

    def read_attachment(self, attachment: Attachment) -> Iterator[bytearray]:
        store = ZarrStore(locate(attachment.path))  # It may be zipped.
        with store, (store.root / attachment.name).open() as file:
            yield from file.blocks(0, attachment.size)

    def inventory(self, path: AnyPath) -> Any:
        def listed(array: _Array) -> tuple[str, Any]:
            name, metadata, crc = array
            objects = _stored(store.root / name, metadata).to_json()
            return name, {"metadata": crc, "objects": objects}

        with ZarrStore(locate(path)) as store:
            return dict(each(store.root.is_remote, listed, _arrays(store)))

    def losses(self, path: AnyPath, taken: Any) -> Iterator[str]:
        def lost(array: _Array) -> Iterator[str]:
            name, metadata, crc = array
            # An array that another program has rewritten leaves out chunks of its own choice.
            if not (record := taken.get(name)) or record["metadata"] != crc:
                return iter(())
            keys = _lost(store.root / name, metadata, Ranges(record["objects"]))
            return (child_of(name, key) for key in keys)

        with ZarrStore(locate(path)) as store:
            yield from chain.from_iterable(each(store.root.is_remote, lost, _arrays(store)))


def _arrays(store: ZarrStore) -> Iterator[_Array]:
    """Yield each array's name, its metadata and that file's CRC."""
    for name, document in store.nodes():
        if document and "shape" in document:
            metadata, folder = store.metadata(name, document), store.root / name
            file = folder / ("zarr.json" if metadata.version == 3 else ".zarray")
            text = file.read_metadata(2**63)
            yield name, metadata, zlib.crc32(text or b"")


def _stored(folder: Location, metadata: Metadata) -> Ranges:
    """Return the numbers of an array's objects."""
    found = (index for _, is_folder, index in walk(folder, metadata) if not is_folder)
    return Ranges.of(metadata.number(index) for index in found if index is not None)


def _lost(folder: Location, metadata: Metadata, numbers: Ranges) -> Iterator[str]:
    """Return the keys of those of these objects that are gone."""

    def key(number: int) -> str:
        return metadata.key(metadata.index(number))

    try:
        return map(key, numbers - _stored(folder, metadata))
    except NoListing:
        are_gone = each(True, lambda number: not (folder / key(number)).is_file(), numbers)
        return map(key, compress(numbers, are_gone))


def _as_none(variable: Variable) -> Variable:
    """In Zarr, anndata stores None as a boolean scalar that has no chunk."""
    if variable.has_values or variable.native_to("zarr"):
        return variable
    layout = Layout(np.dtype(bool))
    return Variable(variable.name, (), layout, attributes=variable.attributes, role=Role.NULL)


def _attach(root: Location, attachment: Attachment) -> None:
    if {"", ".", ".."} & set(attachment.name.split("/")):
        raise Refusal(f"{attachment.label} would lie outside its store.")
    write_part(root, attachment.name, b"")
    with (root / attachment.name).open("create") as file:
        copy_into(file, 0, attachment)


def _nodes(new: NewFile) -> dict[str, Node]:
    """Return every group and array of a new store, by path."""
    nodes, contents = {}, new.contents
    group: dict[str, Any] = {"zarr_format": contents.version}
    if contents.version == 3:
        group["node_type"] = "group"
    for name, attributes in contents.groups.items():
        in_document, in_attributes = contents.native.get("nczarr", {}).get(name, ({}, {}))
        nodes[name] = Node(group | in_document, {**attributes, **in_attributes})
    for variable, shape in new.shaped:
        document = variable.native["document"] | {"shape": shape}
        nodes[variable.name] = Node(document, dict(variable.attributes))
    if contents.version == 2:
        nczarr.update_records(nodes, contents.variables)
    # zarr 3.1 opens consolidated metadata only if the members of each group are together.
    return {name: nodes[name] for name in sorted(nodes, key=parent_of)}


def _v2(nodes: dict[str, Node], consolidate: bool) -> dict[str, Any]:
    documents: dict[str, Any] = {}
    for name, (document, attributes) in nodes.items():
        documents[child_of(name, ".zarray" if "shape" in document else ".zgroup")] = document
        documents[child_of(name, ".zattrs")] = attributes
    if consolidate:
        documents[".zmetadata"] = {"metadata": dict(documents), "zarr_consolidated_format": 1}
    return documents


def _v3(nodes: dict[str, Node], consolidate: bool) -> dict[str, Any]:
    documents = {
        name: node | {"attributes": attributes} for name, (node, attributes) in nodes.items()
    }
    if consolidate:
        members = {name: document for name, document in documents.items() if name}
        inline = {"kind": "inline", "must_understand": False, "metadata": members}
        documents[""]["consolidated_metadata"] = inline
    return {child_of(name, "zarr.json"): document for name, document in documents.items()}


FORMAT = Zarr()
