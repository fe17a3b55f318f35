"""Building a file that is complete but for its values.

A new file has datasets of new shapes, and everything else that can be kept of its template. An
`original` is the template's object at the same path, or None.
"""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from h5py import h5d, h5ds, h5g, h5p, h5s, h5t

from arraysplit_cli.formats.hdf5 import attributes, filters, scales, types
from arraysplit_cli.formats.hdf5.library import H5, call, decoded, encoded, node_at
from arraysplit_cli.formats.hdf5.tree import Link, LinkType, Tree
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import (
    COORDINATES,
    UNLIMITED,
    Contents,
    Role,
    Storage,
    Variable,
    child_of,
    parent_of,
)
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.storage import resolved

_OBJECTS = (LinkType.GROUP, LinkType.DATASET, LinkType.TYPE)
_ORDERED = h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED
"""netCDF refuses to append to a file that does not track the order of creation."""


def file_creation(template: Tree | None) -> H5:
    creation = h5p.create(h5p.FILE_CREATE)
    _order_like(creation, template and node_at(template.file, ""))
    if template:
        creation.set_userblock(template.file.userblock_size)
    return creation


def create_dataset(
    file: H5, name: str, variable: Variable, shape: Shape, type: H5, original: H5 = None
) -> H5:
    """Create a dataset as the `native` and `layout` of an adapted variable say."""
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_obj_track_times(False)
    creation.set_attr_creation_order(
        original.id.get_create_plist().get_attr_creation_order()
        if original is not None
        else _ORDERED
    )
    if variable.fill is not None:
        _set_fill(creation, type, variable.fill)
    most, fill_time = shape, variable.native.get("fill_time", h5d.FILL_TIME_IFSET)
    if chunks := variable.storage.chunks:
        creation.set_chunk(chunks)
        filters.set_filters(creation, filters.recorded(variable))
        # A chunk may not be longer than its axis can become.
        limits = variable.storage.limits or (None,) * len(shape)
        most = tuple(
            h5s.UNLIMITED if limit == UNLIMITED else max(n, chunk, limit or 0)
            for n, chunk, limit in zip(shape, chunks, limits, strict=True)
        )
    elif variable.native.get("compact"):
        creation.set_layout(h5d.COMPACT)
    elif variable.layout.flat and 0 not in shape:
        # The space is set aside now and written later, without HDF5.
        creation.set_alloc_time(h5d.ALLOC_TIME_EARLY)
        fill_time = h5d.FILL_TIME_NEVER
    if not variable.dtype.hasobject:
        creation.set_fill_time(fill_time)
    space = h5s.create(h5s.NULL) if variable.role is Role.NULL else h5s.create_simple(shape, most)
    return h5d.create(file.id, encoded(f"/{name}"), type, space, creation, _link_creation(name))


def stored_type(variable: Variable, original: H5) -> H5:
    """Return the original's type if it still fits, since h5py's dtype does not tell all of it."""
    own = None if original is None else original.id.get_type()
    if own is not None and types.same_dtype(types.element_dtype(own.dtype), variable.dtype):
        return own
    form = variable.native.get("text")
    if form and variable.dtype.kind == "S" and form[0] == variable.dtype.itemsize:
        return types.text_type(form, 0)
    return types.new_type(variable.dtype)


def counterpart(template: Tree | None, path: str, link_type: LinkType) -> H5:
    if template is None or template.links.get(path, Link(LinkType.SOFT)).type is not link_type:
        return None
    return node_at(template.file, path)


class Builder:
    def __init__(
        self, file: H5, contents: Contents, shapes: Sequence[Shape], template: Tree | None
    ) -> None:
        self.file, self.contents, self.template = file, contents, template
        self.variables = {
            v.name: (v, shape) for v, shape in zip(contents.variables, shapes, strict=True)
        }
        self.links = {path: Link(LinkType.GROUP) for path in contents.groups}
        self.links |= {path: Link(LinkType.DATASET) for path in self.variables}
        if template:
            near = template.links_around(self.links)
            kept = {path: template.links[path] for path in near if self._survives(template, path)}
            if self.variables.keys() - kept.keys():  # It is one part, and cannot tell their order.
                kept = {path: link for path, link in kept.items() if path not in self.variables}
            self.links = kept | self.links
        for path, (target, is_hard) in contents.native.get("added_links", {}).items():
            link = Link(LinkType.ALIAS, target) if is_hard else Link(LinkType.SOFT, encoded(target))
            if parent_of(path) in self.links and (target in self.links or not is_hard):
                self.links.setdefault(path, link)
        self.made = {""}
        self.offsets: dict[str, int] = {}
        """The values of each flat dataset belong at its offset."""
        self.without_attributes: set[str] = set()
        """These datasets get no attributes, and so are not opened again."""
        self.dimension_ids: set[int] = {
            number
            for v in contents.variables
            for number in (*v.native.get("dimension_ids", ()), v.native.get("dimension_id"))
            if number is not None
        }

    def build(self) -> None:
        for path in self.links:
            self._make(path)
        # Attributes come last, as they may refer to anything.
        for path, link in self.links.items():
            if link.type in _OBJECTS and path not in self.without_attributes:
                self._add_attributes(path, link.type)
        for variable, shape in self.variables.values():
            self._attach_scales(variable, shape)
        scales.number_classic_dimensions(self.file, self.contents.variables)

    def _survives(self, template: Tree, path: str) -> bool:
        link_type, target = template.links[path]
        if link_type in (LinkType.GROUP, LinkType.DATASET):
            return path in self.links or not path
        if link_type is LinkType.SOFT:
            text = decoded(target)
            target = text.strip("/") if text.startswith("/") else child_of(parent_of(path), text)
        leads_to = (
            template.links.get(target) if link_type in (LinkType.SOFT, LinkType.ALIAS) else None
        )
        is_left_out = (
            leads_to
            and leads_to.type in (LinkType.GROUP, LinkType.DATASET)
            and target not in self.links
        )
        # A job goes on without a link that it cannot use only if the user has left that out.
        is_left_out = is_left_out or path in self.contents.native.get("unusable", ())
        return parent_of(path) in self.links and not is_left_out

    def _make(self, path: str) -> None:
        if path in self.made:
            return
        self.made.add(path)
        self._make(parent_of(path))
        link_type, target = self.links[path]
        original: H5 = (
            counterpart(self.template, path, link_type) if link_type in _OBJECTS else None
        )
        name, links, naming = encoded(f"/{path}"), self.file.id.links, _link_creation(path)
        match link_type:
            case LinkType.GROUP:
                creation = h5p.create(h5p.GROUP_CREATE)
                _order_like(creation, original)
                h5g.create(self.file.id, name, lcpl=naming, gcpl=creation)
            case LinkType.DATASET:
                variable, shape = self.variables[path]
                type = self._own_type(stored_type(variable, original))
                dataset = create_dataset(self.file, path, variable, shape, type, original)
                if variable.layout.flat and 0 not in shape:
                    self.offsets[path] = dataset.get_offset()
                if (
                    original is not None
                    and original.id.rank == len(shape)
                    and not (len(original.attrs) or variable.rewritten or any(variable.dims))
                ):
                    self.without_attributes.add(path)
            case LinkType.TYPE:
                original.id.copy().commit(self.file.id, name, lcpl=naming)
            case LinkType.ALIAS:
                self._make(target)
                links.create_hard(name, self.file.id, encoded(f"/{target}"), lcpl=naming)
            case LinkType.SOFT:
                links.create_soft(name, target, lcpl=naming)
            case LinkType.EXTERNAL:
                links.create_external(name, self._linked_file(path), target[1], lcpl=naming)

    def _linked_file(self, path: str) -> bytes:
        """A link keeps its text, unless it works in the template and would not in the output."""
        template, folder = self.template, self.contents.folder
        assert template is not None
        if folder and path in template.unfollowed and path in template.linked_files:
            return os.fsencode(os.path.relpath(resolved(template.linked_files[path]), folder))
        return bytes(template.links[path].target[0])

    def _own_type(self, type: H5) -> H5:
        path = self.template.path_of(type) if self.template and type.committed() else None
        if path is None or path not in self.links:
            return type.copy()
        self._make(path)
        return node_at(self.file, path).id

    def _add_attributes(self, path: str, link_type: LinkType) -> None:
        node, original = node_at(self.file, path), counterpart(self.template, path, link_type)
        variable = self.variables[path][0] if link_type is LinkType.DATASET else None
        is_linked = self.template is not None and path in self.template.holders
        has_new_scales = variable is not None and (
            original is None
            or is_linked
            or original.ndim != node.ndim
            or scales.NEW_AXES in variable.native
        )
        if variable and has_new_scales:
            self._write_scale_attributes(node, variable.native)
        plain = variable.attributes if variable else self.contents.groups.get(path, {})
        forms = (variable or self.contents).native.get("text_attributes", {})
        forms = forms if variable else forms.get(path, {})
        if original is None or self.template is None:
            attributes.write_attributes(node, plain, forms)
            return
        rewritten = variable.rewritten if variable else self.contents.rewritten.get(path, ())
        skipped = (*attributes.LINKING, *rewritten)
        if variable and has_new_scales:
            skipped += attributes.PER_SHAPE
            if "scale" in variable.native or attributes.is_scale(original):
                skipped += attributes.OF_SCALES
        changed = _new_lengths(original, node) if variable else {}
        listed = plain.get(COORDINATES)
        if has_new_scales and listed is None:
            skipped += (COORDINATES,)
        elif has_new_scales and isinstance(listed, str):
            changed[COORDINATES] = listed
        places = {key: place for place, key in enumerate(plain)}
        pending = [key for key in plain if key in rewritten]

        def write_up_to(key: str | None) -> None:
            """A rewritten attribute keeps its place among those that are copied."""
            while pending and (key is None or places[pending[0]] <= places.get(key, -1)):
                attributes.write_attributes(node, {(own := pending.pop(0)): plain[own]}, forms)

        attributes.copy_attributes(
            original, node, skipped, changed, self.template, self._own_type, write_up_to
        )
        write_up_to(None)
        if COORDINATES in changed and COORDINATES not in node.attrs:
            node.attrs[COORDINATES] = np.array(encoded(changed[COORDINATES]))

    def _write_scale_attributes(self, node: H5, native: Mapping[str, Any]) -> None:
        """A new dimension gets a number if others have one, or netCDF might reuse one of theirs."""
        if "scale" in native and "dimension_id" not in native and self.dimension_ids:
            native = {**native, "dimension_id": max(self.dimension_ids) + 1}
            self.dimension_ids.add(native["dimension_id"])
        scales.write_scale_attributes(node, native)

    def _attach_scales(self, variable: Variable, shape: Shape) -> None:
        for axis, paths in enumerate(variable.native.get("scales", ())):
            for path in paths:
                if path not in self.made and scales.needs_placeholder(variable, path):
                    self._make_placeholder(path, variable, axis, shape[axis])
                if path in self.made and attributes.is_scale(scale := node_at(self.file, path)):
                    h5ds.attach_scale(node_at(self.file, variable.name).id, scale.id, axis)

    def _make_placeholder(self, path: str, user: Variable, axis: int, length: int) -> None:
        """Make the scale for a dimension of `user` that is new, or whose coordinate is left out."""
        self.made.add(path)
        native: dict[str, Any] = {"scale": scales.placeholder_name(length), "filters": []}
        if "dimension_ids" in user.native:
            native["dimension_id"] = user.native["dimension_ids"][axis]
        grows = user.storage.limits and user.storage.limits[axis] == UNLIMITED
        storage = Storage(chunks=(1,), limits=(UNLIMITED,)) if grows else Storage()
        layout = Layout(np.dtype(">f4"))
        dimension = Variable(path, (length,), layout, storage, role=Role.DIMENSION, native=native)
        create_dataset(self.file, path, dimension, (length,), h5t.IEEE_F32BE)
        self._write_scale_attributes(node_at(self.file, path), native)


def _new_lengths(original: H5, node: H5) -> dict[str, Any]:
    """Return new values for the attributes that are known to repeat the first axis's length."""
    if not original.shape or not node.shape or original.shape[0] == node.shape[0]:
        return {}
    changed: dict[str, Any] = {}
    if np.array_equal(original.attrs.get("NROWS", ()), original.shape[0]):  # PyTables trusts it.
        changed["NROWS"] = node.shape[0]
    if attributes.text_of(original, "NAME") == scales.placeholder_name(original.shape[0]):
        changed["NAME"] = scales.placeholder_name(node.shape[0])
    return changed


def _set_fill(creation: H5, type: H5, fill: bytes) -> None:
    if type.dtype.hasobject:
        creation.set_fill_value(np.array(fill, type.dtype))
    else:
        call("H5Pset_fill_value", creation, types.memory_type(type, type.dtype, writing=True), fill)


def _order_like(creation: H5, group: H5) -> None:
    original = group.id.get_create_plist() if group else None
    creation.set_link_creation_order(original.get_link_creation_order() if original else _ORDERED)
    creation.set_attr_creation_order(original.get_attr_creation_order() if original else _ORDERED)
    creation.set_obj_track_times(False)


def _link_creation(name: str) -> H5:
    return _link_creation_in(h5t.CSET_ASCII if name.isascii() else h5t.CSET_UTF8)


@cache
def _link_creation_in(encoding: int) -> H5:
    creation = h5p.create(h5p.LINK_CREATE)
    creation.set_char_encoding(encoding)
    return creation
