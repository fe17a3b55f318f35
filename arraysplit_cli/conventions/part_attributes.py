"""The attributes that a convention gives each part of a split, and checking them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from arraysplit_cli.conventions.attribute_values import are_equal, like, numbers_in, plain_items
from arraysplit_cli.conventions.attributes import (
    Address,
    Statement,
    by_owner,
    label_of,
    rows_named,
    statements,
    with_edits,
)
from arraysplit_cli.conventions.attributes.edits import AxisChange
from arraysplit_cli.conventions.attributes.table import TABLE, Meaning
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.conventions.members import GroupsByMember
from arraysplit_cli.conventions.ome import in_zarr
from arraysplit_cli.conventions.registry import updated
from arraysplit_cli.model.contents import Contents, Groups
from arraysplit_cli.model.tiling import Tiling, grid_index
from arraysplit_cli.partition import Partition


def differ_by_part(contents: Contents) -> bool:
    """Whether the parts of these contents may each need attributes of their own."""
    return bool(contents.schema or any(statements(contents)))


def is_of_whole(key: str, value: Any) -> bool:
    """Whether a split may have changed such an attribute, or left it out of its parts."""
    is_count = bool(numbers_in(value))
    return any(is_count or TABLE[row].role is not Meaning.COUNT for row in rows_named(key))


class PartMoves:
    """How the axes of each array change from the whole to each part."""

    def __init__(self, whole: Contents, partition: Partition) -> None:
        self.variables, self.partition = whole.by_name, partition
        self._tilings: dict[str, Tiling] = {}

    def of(self, found: Statement, file: int) -> list[AxisChange] | None:
        return found.moves(partial(self._move, file))

    def are_cut(self, found: Statement) -> bool:
        return any(self.of(found, file) for file in (0, self.partition.count - 1))

    def _move(self, file: int, name: str, axis: int) -> AxisChange | None:
        variable = self.variables[name]
        if name not in self._tilings:
            self._tilings[name] = self.partition.tiling(variable, [variable.layout])
        spans, stride = self._tilings[name].spans[axis], self._tilings[name].strides[axis]
        place, length = file // stride % len(spans) if stride else 0, variable.shape[axis]
        held = range(spans.starts[place], spans.stops[place])
        return (
            AxisChange(length, len(held), held) if len(spans) > 1 or held != range(length) else None
        )


class PartAttributes:
    """The true attributes of each part: first by its convention, and then by the table."""

    def __init__(self, whole: Contents, partition: Partition, names: Mapping[str, str]) -> None:
        """The parts have these `names` for the arrays that they hold."""
        self.whole, self.cuts = replace(whole, variables=()), partition.cuts
        self.squeeze = partition.squeeze
        self._by_member: GroupsByMember | None = None
        self._by_version: dict[int, Contents] = {}
        self._names = names
        self._moves = PartMoves(whole, partition)
        self._statements = list(filter(self._moves.are_cut, statements(whole)))

    def of_part(self, contents: Contents, file: int) -> Contents:
        """Return what one part holds, from the `contents` that all would have alike."""
        contents = self._by_convention(contents, file) if self.whole.schema else contents
        return with_edits(contents, {at: new for at, _, new in self._edits(contents, file)})

    def _edits(self, part: Contents, file: int) -> Iterator[tuple[Address, Any, Any]]:
        """Yield each attribute that the table knows, with its value and its true value."""
        held = by_owner(part) if self._statements else {}
        for found in self._statements:
            owner = self._names.get(found.owner, found.owner)
            if part.format == "tiff" and owner.startswith("/"):  # Its image has the groups' too.
                owner = part.variables[0].name
            if found.key in held.get(owner, ()):
                old, new = held[owner][found.key], found.after(self._moves.of(found, file) or ())
                yield (owner, found.key), old, _like(old, new)

    def _by_convention(self, contents: Contents, file: int) -> Contents:
        schema, spans = self.whole.schema, [cut.spans for cut in self.cuts]
        places = zip(self.cuts, spans, grid_index(file, spans), strict=True)
        held = {str(cut.name): range(own.starts[i], own.stops[i]) for cut, own, i in places}
        if schema.members:
            if self._by_member is None or self._by_member.groups is not contents.groups:
                self._by_member = GroupsByMember(contents, schema.members)
            (rows,) = held.values()
            schema = schema._replace(members=schema.members[rows.start : rows.stop])
            contents = replace(contents, groups=self._by_member.groups_with(schema.members))
        groups = contents.groups
        if contents.format != "zarr":  # Such a format may hold JSON as text.
            groups = {path: self.whole.groups[path] for path in groups if path in self.whole.groups}
        change = Change(self.whole, held=held, squeezes=self.squeeze)
        true = updated(Contents(contents.format, (), groups, schema=schema), change)
        changes = {}
        for path, keys in true.rewritten.items():
            old, new = contents.groups[path], true.groups[path]
            changes[path] = {key: _like(old[key], new.get(key)) for key in keys if key in old}
        return contents.with_changes(changes)

    def wrong_in(self, file: int, part: Contents) -> str | None:
        """Return an attribute that a part does not have as it should."""
        for address, found, true in self._edits(part, file):
            if true is not None and not are_equal(found, true):
                return label_of(*address)
        if not (part.groups and self.whole.schema):
            return None
        if (version := part.version or 0) not in self._by_version:
            self._by_version[version] = in_version_of(self.whole, part)
        expected = self._by_convention(self._by_version[version], file)
        return differing_attribute(expected, part.groups)


def in_version_of(contents: Contents, other: Contents) -> Contents:
    """Return the contents with the attributes that they have in another's version of Zarr."""
    version = other.version if other.format == "zarr" else None
    return in_zarr(contents, version) if version else contents


def differing_attribute(expected: Contents, found: Groups) -> str | None:
    """Return the first of a convention's own attributes that a file lacks or has otherwise."""
    keys = *expected.schema.own_keys, *expected.schema.marks
    for path, attributes in expected.groups.items():
        for key in filter(attributes.__contains__, keys):
            if plain_items(attributes[key]) != plain_items(found.get(path, {}).get(key)):
                return f"{key} of /{path}"
    return None


def _like(old: Any, new: Any) -> Any:
    """Return a new value of the whole's, in the form in which a part's format holds the old one."""
    if new is None or isinstance(new, str):
        return new
    if isinstance(old, np.ndarray | np.generic):
        if np.size(new) == old.size and numbers_in(old):
            return like(old, np.ravel(new).tolist())
        return np.asarray(new, old.dtype if old.dtype.hasobject else None)[()]
    plain = new.tolist() if isinstance(new, np.ndarray | np.generic) else new
    return json.dumps(plain) if isinstance(old, str) else plain
