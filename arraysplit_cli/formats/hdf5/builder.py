"""Making a file: everything of the template that survives, around datasets of new shapes."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from h5py import h5d, h5ds, h5g, h5p, h5s, h5t

from arraysplit_cli.formats.hdf5 import attributes, filters, scales, types
from arraysplit_cli.formats.hdf5.library import H5, call, decoded, encoded, node_at
from arraysplit_cli.formats.hdf5.tree import Kind, Link, Tree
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

STORAGE_KEYS = ("filters", "compact", "fill_time")
"""The entries of `Variable.native` that `create_dataset` reads."""
_OBJECTS = (Kind.GROUP, Kind.DATASET, Kind.TYPE)
_ORDERED = h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED
"""netCDF refuses to append to a file that does not track the order of creation."""


def file_creation(template: Tree | None) -> H5:
    creation = h5p.create(h5p.FILE_CREATE)
    _order_like(creation, template and node_at(template.file, ""))
    if template:
        creation.set_userblock(template.file.userblock_size)
    return creation


def create_dataset(
    file: H5, name: str, variable: Variable, shape: Shape, type: H5, like: H5 = None
) -> H5:
    """`variable` is adapted: its `native` and `layout` say how to store it."""
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_obj_track_times(False)
    creation.set_attr_creation_order(
        like.id.get_create_plist().get_attr_creation_order() if like is not None else _ORDERED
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
        # The space is set aside now and written later, past the library.
        creation.set_alloc_time(h5d.ALLOC_TIME_EARLY)
        fill_time = h5d.FILL_TIME_NEVER
    if not variable.dtype.hasobject:
        creation.set_fill_time(fill_time)
    space = h5s.create(h5s.NULL) if variable.role is Role.NULL else h5s.create_simple(shape, most)
    return h5d.create(file.id, encoded(f"/{name}"), type, space, creation, _link_creation(name))


def stored_type(variable: Variable, like: H5) -> H5:
    """The template's own type if it still fits: h5py's dtype does not tell all of it."""
    own = None if like is None else like.id.get_type()
    if own is not None and types.same_dtype(types.element_dtype(own.dtype), variable.dtype):
        return own
    form = variable.native.get("text")
    if form and variable.dtype.kind == "S" and form[0] == variable.dtype.itemsize:
        return types.text_type(form, 0)
    return types.new_type(variable.dtype)


def counterpart(template: Tree | None, path: str, kind: Kind) -> H5:
    if template is None or template.links.get(path, Link(Kind.SOFT)).kind is not kind:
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
        self.links = {path: Link(Kind.GROUP) for path in contents.groups}
        self.links |= {path: Link(Kind.DATASET) for path in self.variables}
        if template:
            kept = {p: link for p, link in template.links.items() if self._survives(template, p)}
            self.links = kept | self.links
        self.made = {""}
        self.bare: set[str] = set()
        """Datasets that get no attributes, and so are not opened again."""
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
            if link.kind in _OBJECTS and path not in self.bare:
                self._add_attributes(path, link.kind)
        for variable, shape in self.variables.values():
            self._attach_scales(variable, shape)

    def _survives(self, template: Tree, path: str) -> bool:
        kind, target = template.links[path]
        if kind in (Kind.GROUP, Kind.DATASET):
            return path in self.links or not path
        if kind is Kind.SOFT:
            text = decoded(target)
            target = text.strip("/") if text.startswith("/") else child_of(parent_of(path), text)
        leads_to = template.links.get(target) if kind in (Kind.SOFT, Kind.ALIAS) else None
        is_left_out = (
            leads_to and leads_to.kind in (Kind.GROUP, Kind.DATASET) and target not in self.links
        )
        return parent_of(path) in self.links and not is_left_out

    def _make(self, path: str) -> None:
        if path in self.made:
            return
        self.made.add(path)
        self._make(parent_of(path))
        kind, target = self.links[path]
        like: H5 = counterpart(self.template, path, kind) if kind in _OBJECTS else None
        name, links, naming = encoded(f"/{path}"), self.file.id.links, _link_creation(path)
        match kind:
            case Kind.GROUP:
                creation = h5p.create(h5p.GROUP_CREATE)
                _order_like(creation, like)
                h5g.create(self.file.id, name, lcpl=naming, gcpl=creation)
            case Kind.DATASET:
                variable, shape = self.variables[path]
                type = self._own_type(stored_type(variable, like))
                create_dataset(self.file, path, variable, shape, type, like)
                if like is not None and like.id.rank == len(shape) and not len(like.attrs):
                    self.bare.add(path)
            case Kind.TYPE:
                like.id.copy().commit(self.file.id, name, lcpl=naming)
            case Kind.ALIAS:
                self._make(target)
                links.create_hard(name, self.file.id, encoded(f"/{target}"), lcpl=naming)
            case Kind.SOFT:
                links.create_soft(name, target, lcpl=naming)
            case Kind.EXTERNAL:
                # The output may lie anywhere, so a file that exists is named by its whole path.
                found = self.template and self.template.linked_files.get(path)
                other = os.fsencode(os.path.realpath(found)) if found else target[0]
                links.create_external(name, other, target[1], lcpl=naming)

    def _own_type(self, type: H5) -> H5:
        path = self.template.path_of(type) if self.template and type.committed() else None
        if path is None or path not in self.links:
            return type.copy()
        self._make(path)
        return node_at(self.file, path).id

    def _add_attributes(self, path: str, kind: Kind) -> None:
        node, like = node_at(self.file, path), counterpart(self.template, path, kind)
        variable = self.variables[path][0] if kind is Kind.DATASET else None
        is_linked = self.template is not None and path in self.template.holders
        remarked = variable is not None and (like is None or is_linked or like.ndim != node.ndim)
        if variable and remarked:
            self._write_marks(node, variable.native)
        plain = variable.attributes if variable else self.contents.groups.get(path, {})
        if like is None or self.template is None:
            forms = (variable or self.contents).native.get("text_attributes", {})
            attributes.write_attributes(node, plain, forms if variable else forms.get(path, {}))
            return
        skipped: tuple[str, ...] = attributes.LINKING
        if variable and remarked:
            is_or_was_scale = "scale" in variable.native or attributes.is_scale(like)
            skipped += attributes.PER_SHAPE + attributes.OF_SCALES * is_or_was_scale
        changed = _new_lengths(like, node) if variable else {}
        listed = plain.get(COORDINATES)
        if remarked and listed is None:
            skipped += (COORDINATES,)
        elif remarked and isinstance(listed, str):
            changed[COORDINATES] = listed
        attributes.copy_attributes(like, node, skipped, changed, self.template, self._own_type)
        if COORDINATES in changed and COORDINATES not in node.attrs:
            node.attrs[COORDINATES] = np.array(encoded(changed[COORDINATES]))

    def _write_marks(self, node: H5, native: Mapping[str, Any]) -> None:
        """Where netCDF finds some dimensions numbered, it may give another one a taken number."""
        if "scale" in native and "dimension_id" not in native and self.dimension_ids:
            native = {**native, "dimension_id": max(self.dimension_ids) + 1}
            self.dimension_ids.add(native["dimension_id"])
        scales.write_marks(node, native)

    def _attach_scales(self, variable: Variable, shape: Shape) -> None:
        for axis, paths in enumerate(variable.native.get("scales", ())):
            for path in paths:
                if path not in self.made and scales.needs_placeholder(variable, path):
                    self._make_placeholder(path, variable, axis, shape[axis])
                if path in self.made and attributes.is_scale(scale := node_at(self.file, path)):
                    h5ds.attach_scale(node_at(self.file, variable.name).id, scale.id, axis)

    def _make_placeholder(self, path: str, user: Variable, axis: int, length: int) -> None:
        """For a dimension of `user` that is new, or whose coordinate is left out."""
        self.made.add(path)
        native: dict[str, Any] = {"scale": scales.placeholder_name(length), "filters": []}
        if "dimension_ids" in user.native:
            native["dimension_id"] = user.native["dimension_ids"][axis]
        grows = user.storage.limits and user.storage.limits[axis] == UNLIMITED
        storage = Storage(chunks=(1,), limits=(UNLIMITED,)) if grows else Storage()
        layout = Layout(np.dtype(">f4"))
        dimension = Variable(path, (length,), layout, storage, role=Role.DIMENSION, native=native)
        create_dataset(self.file, path, dimension, (length,), h5t.IEEE_F32BE)
        self._write_marks(node_at(self.file, path), native)


def _new_lengths(like: H5, node: H5) -> dict[str, Any]:
    """The attributes that are known to repeat the length of the first axis."""
    if not like.shape or not node.shape or like.shape[0] == node.shape[0]:
        return {}
    changed: dict[str, Any] = {}
    if np.array_equal(like.attrs.get("NROWS", ()), like.shape[0]):  # PyTables trusts it.
        changed["NROWS"] = node.shape[0]
    if attributes.text_of(like, "NAME") == scales.placeholder_name(like.shape[0]):
        changed["NAME"] = scales.placeholder_name(node.shape[0])
    return changed


def _set_fill(creation: H5, type: H5, fill: bytes) -> None:
    if type.dtype.hasobject:
        creation.set_fill_value(np.array(fill, type.dtype))
    else:
        call("H5Pset_fill_value", creation, types.memory_type(type, type.dtype, writing=True), fill)


def _order_like(creation: H5, group: H5) -> None:
    like = group.id.get_create_plist() if group else None
    creation.set_link_creation_order(like.get_link_creation_order() if like else _ORDERED)
    creation.set_attr_creation_order(like.get_attr_creation_order() if like else _ORDERED)
    creation.set_obj_track_times(False)


def _link_creation(name: str) -> H5:
    return _link_creation_in(h5t.CSET_ASCII if name.isascii() else h5t.CSET_UTF8)


@cache
def _link_creation_in(encoding: int) -> H5:
    creation = h5p.create(h5p.LINK_CREATE)
    creation.set_char_encoding(encoding)
    return creation
