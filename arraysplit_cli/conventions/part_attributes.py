"""The attributes that a convention gives each part of a split, and checking them."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from arraysplit_cli.conventions.cf.agreement import plain_items
from arraysplit_cli.conventions.cf.extent import is_extent
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.conventions.members import GroupsByMember
from arraysplit_cli.conventions.registry import in_zarr, updated
from arraysplit_cli.model.contents import Contents, Groups
from arraysplit_cli.model.tiling import grid_index
from arraysplit_cli.partition import Partition


def differ_by_part(contents: Contents) -> bool:
    """Whether the parts of these contents may each need attributes of their own."""
    return bool(contents.schema)


def is_of_whole(key: str, value: Any) -> bool:
    """Whether a split may have changed such an attribute, or left it out of its parts."""
    return is_extent(key, value)


class PartAttributes:
    def __init__(self, whole: Contents, partition: Partition) -> None:
        self.whole, self.cuts = replace(whole, variables=()), partition.cuts
        self.squeeze = partition.squeeze
        self._by_member: GroupsByMember | None = None
        self._by_version: dict[int, Contents] = {}

    def of_part(self, contents: Contents, file: int) -> Contents:
        """Return what one part holds, from the `contents` that all would have alike."""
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
        for path, keys in true.rewritten.items():
            old, new = contents.groups[path], true.groups[path]
            kept = {key: _like(old[key], new.get(key)) for key in keys if key in old}
            contents = contents.with_attributes(path, kept)
        return contents

    def wrong_in(self, file: int, part: Contents) -> str | None:
        """Return an attribute that a part does not have as it should."""
        if not part.groups:
            return None
        if (version := part.version or 0) not in self._by_version:
            self._by_version[version] = in_version_of(self.whole, part)
        return differing_attribute(self.of_part(self._by_version[version], file), part.groups)


def in_version_of(contents: Contents, other: Contents) -> Contents:
    """Return the contents with the attributes that they have in another's version of Zarr."""
    is_zarr = other.format == "zarr" and other.version
    return in_zarr(contents, other.version or 3) if is_zarr else contents


def differing_attribute(expected: Contents, found: Groups) -> str | None:
    """Return the first of a convention's own attributes that a file lacks or has otherwise."""
    keys = *expected.schema.own_keys, *expected.schema.marks
    for path, attributes in expected.groups.items():
        for key in filter(attributes.__contains__, keys):
            if plain_items(attributes[key]) != plain_items(found.get(path, {}).get(key)):
                return f"{key} of /{path}"
    return None


def _like(old: Any, new: Any) -> Any:
    """Return an attribute's new value, in the form in which its format holds the old one."""
    if new is None or isinstance(old, str):
        return new and json.dumps(new)
    if isinstance(old, np.ndarray | np.generic):
        return np.asarray(new)[()]
    return new.tolist() if isinstance(new, np.ndarray | np.generic) else new
