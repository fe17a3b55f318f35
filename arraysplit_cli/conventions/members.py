"""Files with one group or array for each episode, sample or well, which --members deals out."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import Any

import numpy as np

from arraysplit_cli.conventions import ome_metadata
from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.conventions.attribute_values import count_like
from arraysplit_cli.conventions.interface import Change, Convention, Read
from arraysplit_cli.errors import Refusal, UsageError, list_text
from arraysplit_cli.model.bindings import MEMBER_LISTS, Dimension, Schema, owners
from arraysplit_cli.model.casting import family
from arraysplit_cli.model.contents import Contents, Groups, Warn, ancestors, base_of
from arraysplit_cli.model.elements import string_text
from arraysplit_cli.model.layout import Values
from arraysplit_cli.partition.names import by_number

MEMBERS = "members"
EVERY_TENSOR = "*"
_COUNTED = (
    "member|episode|demo|demonstration|trajectory|trajectorie|traj|rollout|run|trial|sample|example"
    "|item|record|row|entry|entrie|frame|step|time_?step|transition|observation"
)


def _update(contents: Contents, change: Change) -> Contents:
    """The lists of a plate, and the attributes that count, follow the members that are there."""
    if contents.schema.convention != MEMBERS or not change.held:
        return contents
    groups, inputs = contents.groups, [each.groups for _, each in change.inputs]
    if inputs:
        contents = contents.with_changes(ome_metadata.merged(inputs, [p for p, _ in change.inputs]))
    else:
        contents = contents.with_changes(ome_metadata.pruned(groups, None))
    for (group, key), amounts in change.before.schema.member_counts.items():
        numbers: list[Any] = [each.get(group, {}).get(key) for each in inputs]
        numbers = numbers or [amounts.get(name, 0) for name in contents.schema.members]
        if key in groups.get(group, {}):
            is_known = all(isinstance(number, int | np.integer) for number in numbers)
            total = count_like(groups[group][key], sum(map(int, numbers))) if is_known else None
            contents = contents.with_attributes(group, {key: total})
    return contents


def _coordinate(contents: Contents, dimension: Dimension) -> Values | None:
    """A member is named by what sets its path apart, and a well by its row and its column."""
    if contents.schema.convention != MEMBERS:
        return None
    paths = [member.split("/") for member in contents.schema.members]
    steps = zip(*(path[:-1] for path in paths), strict=True)
    shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, steps))
    shared = 0 if "plate" in ome_metadata.fields(contents.groups.get("", {})) else shared
    return np.array(["_".join(path[shared:]) for path in paths], str)


def _bind(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: Read, warn: Warn
) -> Contents | None:
    if not (pattern := choice.members):
        return None
    paths = list(filter(None, (*chosen.groups, *chosen.by_name)))
    paths = list(dict.fromkeys([*paths, *(g for path in paths for g in ancestors(path) if g)]))
    steps = pattern.strip("/").split("/")
    members = sorted((path for path in paths if _matches(path.split("/"), steps)), key=by_number)
    if chosen.is_checkpoint and pattern == EVERY_TENSOR:  # Its slashes make no groups.
        members = list(chosen.by_name)
    if not members and not choice.may_lack_members:
        level = [path for path in paths if path.count("/") == len(steps) - 1] or paths
        has = f"It has {list_text(level)}." if level else "It holds one unnamed array."
        raise UsageError(f"--members {pattern} matches no group or array. {has}")
    if chosen is not whole:
        chosen = chosen.with_changes(ome_metadata.pruned(chosen.groups, chosen.arrays_by_name))
    facts = choice.known_facts
    if choice.earlier is None:
        names = [*whole.groups, *whole.by_name]
        every = {base_of(path) for path in names if _matches(path.split("/"), steps)}
        facts = {MEMBER_LISTS: _lists(chosen, members, every, read)}
    return as_members(chosen, members, facts)


def _lists(
    contents: Contents, members: Sequence[str], names: Set[str], read: Read
) -> dict[str, list[str]]:
    """Return the arrays beside the members that hold nothing but their names, as robomimic's
    masks do."""
    inside = owners(members, contents.arrays_by_name)
    texts = {
        v.name: list(map(string_text, read(v.name).tolist()))
        for v in contents.arrays
        if v.name not in inside and family(v.dtype) == "text"
        if len(v.shape) == 1 and 0 < v.shape[0] <= len(names)
    }
    return {name: items for name, items in texts.items() if names >= set(items)}


def as_members(chosen: Contents, members: Sequence[str], facts: Mapping[str, Any]) -> Contents:
    owner = owners(members, [name for v in chosen.variables for name in (v.name, *v.aliases)])
    firsts: dict[str, int] = {}
    by_array: dict[str, dict[str, int]] = {}
    for variable in chosen.variables:
        member = owner.get(variable.name)
        if member and (others := [name for name in variable.aliases if owner.get(name) != member]):
            raise Refusal(
                f"{variable.name} and {others[0]} are one array, so they cannot lie in "
                f"different files. Leave it out with --exclude {variable.name}."
            )
        if member and variable.shape:
            firsts[member] = firsts.get(member) or variable.shape[0]
            by_array.setdefault(variable.name[len(member) :], {})[member] = variable.shape[0]
    # Any array that all members have may be the one with their rows.
    common = [rows for rows in by_array.values() if len(rows) == len(members)]
    counts = _counts(chosen.groups, members, [firsts, *common, dict.fromkeys(members, 1)])
    schema = Schema(
        MEMBERS,
        (MEMBERS,),
        {MEMBERS: Dimension(MEMBERS, len(members))},
        members=members,
        own_keys=(*ome_metadata.KEYS, *(key for _, key in counts)),
        member_counts=counts,
        facts=facts,
    )
    return replace(chosen, schema=schema)


class GroupsByMember:
    """It sorts the groups of a file once, so that a part costs only as much as it holds."""

    def __init__(self, contents: Contents, members: Sequence[str]) -> None:
        self.groups, owner = contents.groups, owners(members, filter(None, contents.groups))
        self.inside: dict[str | None, list[tuple[int, str]]] = {}
        for place, group in enumerate(self.groups):
            self.inside.setdefault(owner.get(group), []).append((place, group))
        # A row of a plate must not be there without a well, nor a well without an image.
        above = {group for member in members for group in ancestors(member) if group}
        described = ((group, self.groups.get(group)) for group in above)
        self.holders = {g for g, own in described if not own or "well" in ome_metadata.fields(own)}
        """These groups are there only for the members below them."""
        names = contents.by_name
        others = {*self.groups, *names}.difference(owner, owners(members, names), self.holders)
        self.holders -= {group for path in others for group in ancestors(path)}

    def groups_with(self, kept: Sequence[str]) -> Groups:
        needed = {group for member in kept for group in ancestors(member)}
        placed = sorted(pair for own in (*kept, None) for pair in self.inside.get(own, ()))
        return {
            group: self.groups[group]
            for _, group in placed
            if group not in self.holders or group in needed or not kept
        }


def with_members(contents: Contents, kept: Sequence[str]) -> Contents:
    """Return the contents with only these of their members, in this order."""
    members, wanted = contents.schema.members, {*kept, None}
    if len(wanted) <= len(kept):
        raise Refusal("a member is chosen twice, and a file can hold it only once.")
    owner = owners(members, contents.by_name)
    return replace(
        contents,
        variables=tuple(v for v in contents.variables if owner.get(v.name) in wanted),
        groups=GroupsByMember(contents, members).groups_with(kept),
        schema=contents.schema._replace(members=kept),
    )


def renumbered(member: str, number: int) -> str:
    """Return the name with its last number replaced, in as many digits, or with one added."""
    head, slash, base = member.rpartition("/")
    if not (found := re.search(r"\d+(?=\D*$)", base)):
        return f"{member}_{number}"
    width = len(found[0]) if found[0].startswith("0") else 1
    return f"{head}{slash}{base[: found.start()]}{number:0{width}}{base[found.end() :]}"


def _matches(path: Sequence[str], pattern: Sequence[str]) -> bool:
    pairs = zip(path, pattern, strict=False)
    return len(path) == len(pattern) and all(a == b or fnmatchcase(a, b) for a, b in pairs)


def names_count(name: str, members: Sequence[str]) -> bool:
    """Whether a name says that it counts the members or their rows. Another number, such as
    `num_cameras`, may equal such a count by chance."""
    stems = {re.sub(r"[\W\d_]*$", "", base_of(member)) for member in members[:1]}
    noun = f"({'|'.join([_COUNTED, *map(re.escape, filter(None, stems))])})s?"
    names = rf"total|count|(total_?)?(n|nb|num|number_of|total)_?{noun}|{noun}_?count"
    return bool(re.fullmatch(names, name, re.IGNORECASE))


def _counts(
    groups: Groups, members: Sequence[str], candidates: Sequence[Mapping[str, int]]
) -> dict[tuple[str, str], Mapping[str, int]]:
    """Return the attributes that are the sum of one of these lists of the members' numbers."""
    by_sum = {sum(amounts.values()): amounts for amounts in reversed(candidates)}
    above = {group for member in members for group in ancestors(member)}
    return {
        (group, key): by_sum[int(value)]
        for group in sorted(above & groups.keys())
        for key, value in groups[group].items()
        if isinstance(value, int | np.integer) and value in by_sum and names_count(key, members)
    }


MEMBER_FILES = Convention(_bind, _update, coordinate=_coordinate)
