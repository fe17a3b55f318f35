"""What a file with tied arrays becomes when indices of a dimension are picked, or it is cut."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arraysplit_cli.conventions.members import GroupsByMember, with_members
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.model.contents import Contents
from arraysplit_cli.model.elements import string_text
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.model.ties import Groups, Ties
from arraysplit_cli.model.tiling import Spans, grid_index
from arraysplit_cli.partition import Cut, Dimension, Partition
from arraysplit_cli.partition.cuts import aligned


def picked(
    contents: Contents, dimension: Dimension, rows: IndexMap
) -> tuple[Contents, dict[str, dict[int, IndexMap]]]:
    """Return the contents with true attributes, and the indices that each array takes by axis.

    Ragged arrays are left as they are until the job knows its cuts.
    """
    ties, name, picks = contents.ties, dimension.name, {}
    assert ties is not None and name is not None
    factors, indices = ties.factors.get(name, {}), rows.indices
    if factors and isinstance(indices, range) and indices.step > 0:
        stop = min(indices.stop, dimension.length) if indices.step == 1 else dimension.length
        check_multiples(
            ties, name, [indices.start, stop], "the selection", "Use --slice with those"
        )
    for variable, axis in zip(contents.variables, dimension.axes, strict=True):
        own = rows
        if axis is not None and variable.name in factors and isinstance(indices, range):
            ends = Spans(
                [0, dimension.length], [indices.start], [min(indices.stop, dimension.length)]
            )
            ends = ends.scaled(factors[variable.name], variable.shape[axis])
            own = IndexMap(range(ends.starts[0], ends.stops[0], indices.step))
        if axis is not None:
            picks[variable.name] = dict.fromkeys(
                (0, 1) if variable.name in ties.squares else (axis,), own
            )
    after = replace(ties, lengths={**ties.lengths, name: len(rows)})
    if ties.members:
        after = replace(after, members=[ties.members[index] for index in indices])
        if len(set(after.members)) < len(rows):
            raise Refusal("a member is chosen twice, and a file can hold it only once.")
        contents = with_members(contents, ties.members, after.members)
    contents = contents.with_changes(ties.part_attributes(contents.groups, {name: indices}))
    return replace(contents, ties=after), picks


def check_multiples(ties: Ties, name: str, places: Iterable[int], what: str, advice: str) -> None:
    """Refuse places that would cut through an element of a smaller level."""
    step, length = ties.step(name), ties.lengths[name]
    if odd := sorted({place for place in places if place % step and place < length}):
        nearest = (
            aligned([0, *odd, length], step)[1:-1]
            if odd[0] > 0
            else [n // step * step for n in odd]
        )
        raise Refusal(
            f"{what} on {name} falls at {list_text(list(map(str, odd)), 6)}, but the levels of the "
            f"pyramid need multiples of {step}. The nearest {'are' if len(nearest) > 1 else 'is'} "
            f"{list_text(list(map(str, nearest)), 6)}. {advice}."
        )


@dataclass(eq=False, repr=False)
class PartMetadata:
    """It gives the groups and attributes of each part, from those that all would have alike."""

    ties: Ties
    groups: Groups
    """These are the source's, for a format that holds them in another form."""
    cuts: Sequence[Cut]
    squeeze: bool
    _by_member: GroupsByMember | None = None

    def of_part(self, contents: Contents, file: int) -> Contents:
        ties, spans = self.ties, [cut.spans for cut in self.cuts]
        places = zip(self.cuts, spans, grid_index(file, spans), strict=True)
        held = {str(cut.name): range(own.starts[i], own.stops[i]) for cut, own, i in places}
        if ties.members:
            (rows,) = held.values()
            if self._by_member is None or self._by_member.groups is not contents.groups:
                self._by_member = GroupsByMember(contents, ties.members)
            contents = self._by_member.keeping(contents, ties.members[rows.start : rows.stop])
        groups = contents.groups
        if contents.format != "zarr":
            groups = {path: self.groups[path] for path in groups if path in self.groups}
        changes = ties.part_attributes(groups, held, list(held) if self.squeeze else ())
        for path, own in changes.items():
            stored = contents.groups[path]
            kept = {key: _like(stored[key], new) for key, new in own.items() if key in stored}
            contents = contents.with_attributes(path, kept)
        return contents


def in_version_of(contents: Contents, other: Contents) -> Contents:
    """Return the contents with the attributes that they have in another's version of Zarr."""
    if not (
        contents.ties and other.format == "zarr" and other.version not in (None, contents.version)
    ):
        return contents
    return contents.with_changes(contents.ties.zarr_attributes(contents.groups, other.version or 3))


class ExpectedAttributes:
    """It knows what the parts of a split must have of a convention's own attributes."""

    def __init__(self, original: Contents, partition: Partition) -> None:
        self.original, self.partition = replace(original, variables=()), partition
        self._known: dict[tuple[str, int | None], tuple[Contents, PartMetadata]] = {}

    def wrong_in(self, number: int, part: Contents) -> str | None:
        """Return one that a part does not have as it should."""
        ties, partition = self.original.ties, self.partition
        assert ties is not None
        if (key := (part.format, part.version)) not in self._known:
            whole = in_version_of(self.original, part)
            metadata = PartMetadata(ties, whole.groups, partition.cuts, partition.squeeze)
            self._known[key] = whole, metadata
        whole, metadata = self._known[key]
        return differing_attribute(ties, metadata.of_part(whole, number).groups, part.groups)


def differing_attribute(ties: Ties, expected: Groups, found: Groups) -> str | None:
    """Return the first of a convention's own attributes that a file lacks or has otherwise."""
    for path, attributes in expected.items():
        for key in (key for key in (*ties.own_keys, *ties.marks) if key in attributes):
            if _plain(attributes[key]) != _plain(found.get(path, {}).get(key)):
                return f"{key} of /{path}"
    return None


def _plain(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("{", "[")):  # HDF5 holds JSON as text.
        return json.loads(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "OS" and value.ndim == 1:
        return list(map(string_text, value.tolist()))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _like(old: Any, new: Any) -> Any:
    """Return an attribute's new value, in the form in which its format holds the old one."""
    if new is None or isinstance(old, str):
        return new and json.dumps(new)
    return np.asarray(new)[()] if isinstance(old, np.ndarray | np.generic) else _plain(new)
