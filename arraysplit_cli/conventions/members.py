"""Files with one group or array for each episode, sample or well, which --members deals out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from arraysplit_cli.conventions import ome_metadata
from arraysplit_cli.conventions.ome import OmeAttributes
from arraysplit_cli.conventions.selection import Selection
from arraysplit_cli.errors import Refusal, UsageError, list_text
from arraysplit_cli.model.contents import Contents, Warn, ancestors, base_of
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.ties import Groups, Held, TiedInput
from arraysplit_cli.plan.names import by_number

MEMBERS = "members"
_COUNT = re.compile(r"total\w*|count|\w+_count|(n|nb|num|number_of)_\w+", re.IGNORECASE)


@dataclass(frozen=True, eq=False, repr=False)
class Members(OmeAttributes):
    counts: Mapping[tuple[str, str], Mapping[str, int]] = field(default_factory=dict)
    """By its group and its name, an attribute is the sum of these numbers of the members."""

    def part_attributes(self, groups: Groups, held: Held, dropped: Sequence[str] = ()) -> Groups:
        """`groups` lacks those of the members that are not held."""
        names = [self.members[index] for index in held.get(MEMBERS, range(len(self.members)))]
        changes = {g: dict(own) for g, own in ome_metadata.pruned(groups, None).items()}
        for (group, key), amounts in self.counts.items():
            if key in groups.get(group, {}):
                total = sum(amounts[name] for name in names)
                changes.setdefault(group, {})[key] = _like(groups[group][key], total)
        return changes

    def joined_attributes(self, inputs: Sequence[TiedInput], dimension: str, warn: Warn) -> Groups:
        lists = ome_metadata.merged(
            [each.groups for each in inputs], [each.path for each in inputs]
        )
        changes = {group: dict(own) for group, own in lists.items()}
        for group, key in self.counts:
            numbers = [each.groups.get(group, {}).get(key) for each in inputs]
            is_known = all(isinstance(number, int | np.integer) for number in numbers)
            total = _like(numbers[0], sum(map(int, numbers))) if is_known else None  # type: ignore[arg-type]
            changes.setdefault(group, {})[key] = total
        return changes

    def coordinates(self, groups: Groups, dimension: str) -> Values | None:
        return np.array([base_of(member) for member in self.members], str)


def recognise(
    whole: Contents, chosen: Contents, selection: Selection, read: object, warn: Warn
) -> Contents | None:
    if not (pattern := selection.members):
        return None
    paths = [*filter(None, chosen.groups), *(v.name for v in chosen.variables if v.name)]
    paths = list(dict.fromkeys([*paths, *(g for path in paths for g in ancestors(path) if g)]))
    steps = pattern.strip("/").split("/")
    members = sorted((path for path in paths if _matches(path.split("/"), steps)), key=by_number)
    if not members and not selection.may_lack_members:
        level = [path for path in paths if path.count("/") == len(steps) - 1] or paths
        has = f"It has {list_text(level)}." if level else "It holds one unnamed array."
        raise UsageError(f"--members {pattern} matches no group or array. {has}")
    if chosen is not whole:
        arrays = {variable.name for variable in chosen.arrays}
        chosen = chosen.with_changes(ome_metadata.pruned(chosen.groups, arrays))
    return tied_as_members(chosen, members)


def tied_as_members(chosen: Contents, members: Sequence[str]) -> Contents:
    owner = owners(members, [name for v in chosen.variables for name in (v.name, *v.aliases)])
    rows = dict.fromkeys(members, 0)
    for variable in chosen.variables:
        member = owner.get(variable.name)
        if member and (others := [name for name in variable.aliases if owner.get(name) != member]):
            raise Refusal(
                f"{variable.name} and {others[0]} are one array, so they cannot lie in "
                f"different files. Leave it out with --exclude {variable.name}."
            )
        if variable.name in owner and variable.shape:
            rows[owner[variable.name]] = rows[owner[variable.name]] or variable.shape[0]
    counts = _counts(chosen.groups, members, rows)
    ties = Members(
        "members",
        (MEMBERS,),
        {MEMBERS: len(members)},
        members=members,
        own_keys=(*ome_metadata.KEYS, *(key for _, key in counts)),
        counts=counts,
    )
    return replace(chosen, ties=ties)


def owners(members: Sequence[str], paths: Sequence[str]) -> dict[str, str]:
    """Return the member that each of these paths is or lies in, if there is one."""
    known, depth = set(members), members[0].count("/") + 1 if members else 0
    tops = ((path, "/".join(path.split("/")[:depth])) for path in paths)
    return {path: top for path, top in tops if top in known}


def with_members(contents: Contents, members: Sequence[str], kept: Sequence[str]) -> Contents:
    """Return the contents with only the `kept` ones of these members."""
    owner = owners(members, [*contents.groups, *(v.name for v in contents.variables)])
    wanted = {*kept, None}
    variables = tuple(v for v in contents.variables if owner.get(v.name) in wanted)
    groups = {g: attributes for g, attributes in contents.groups.items() if owner.get(g) in wanted}
    # A row of a plate must not be there without a well.
    above = {group for member in members for group in ancestors(member) if group}
    bare = {g for g in above if not groups.get(g)} - {
        group
        for path in (
            *(v.name for v in variables),
            *(g for g in groups if g not in above or groups[g]),
        )
        for group in ancestors(path)
    }
    groups = {g: attributes for g, attributes in groups.items() if g not in bare or not kept}
    return replace(contents, variables=variables, groups=groups)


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


def _counts(
    groups: Groups, members: Sequence[str], rows: Mapping[str, int]
) -> dict[tuple[str, str], Mapping[str, int]]:
    """Return the attributes above the members that count them, or their rows."""
    found = {}
    for group in {group for member in members for group in ancestors(member)} & groups.keys():
        for key, value in groups[group].items():
            if _COUNT.fullmatch(key) and isinstance(value, int | np.integer):
                for amounts in (dict.fromkeys(members, 1), rows):
                    if value == sum(amounts.values()):
                        found[group, key] = amounts
    return found


def _like(old: Any, new: int) -> Any:
    return (
        new
        if isinstance(old, int)
        else np.promote_types(old.dtype, np.min_scalar_type(new)).type(new)
    )
