"""A join that puts the members of its inputs side by side."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from arraysplit_cli.conventions.members import MEMBERS, as_members, renumbered
from arraysplit_cli.conventions.ome_metadata import listed_groups
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.dataset.member_lists import text_array
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.bindings import MEMBER_LISTS, owners
from arraysplit_cli.model.contents import Contents, ancestors, base_of
from arraysplit_cli.partition import Cut, OwnCuts, Partition


def join_members(survey: Survey) -> Dataset:
    """What lies outside the members is kept once."""
    facts = (contents.schema.facts.get(MEMBER_LISTS, ()) for _, contents in survey.declared)
    lists = {name: list[str]() for own in facts for name in own if name in survey.numbers}
    survey.check_shapes([], dict.fromkeys(lists, (0,)))
    survey.reconcile(lists)
    common, (_, first) = survey.contents, survey.declared[0]
    holders: dict[str, str] = {}
    variables, own = list(common.variables), dict.fromkeys(lists, OwnCuts(homes=[0]))
    groups, native = dict[str, Any](), dict(common.native)
    keeps_template, moves = True, []
    for file, (path, contents) in enumerate(survey.declared):
        names, renumbers = {}, survey.joining.renumber
        for member in contents.schema.members:
            names[member] = name = renumbered(member, len(holders)) if renumbers else member
            if name in holders:
                raise Refusal(f"{holders[name]} and {path} both have {name}. Use --renumber.")
            holders[name] = path
        moves.append(moved := _new_paths(contents, names, path))
        bases = {base_of(old): base_of(new) for old, new in names.items()}
        for name, items in lists.items():
            items += (bases[item] for item in survey.items(file, name) if item in bases)
        keeps_template &= bool(file) or all(old == new for old, new in names.items())
        for variable in (v for v in contents.variables if v.name in moved):
            survey.grid.lone[moved[variable.name]] = variable
            variables.append(replace(variable, name=moved[variable.name], aliases=()))
            own[moved[variable.name]] = OwnCuts(homes=[file])
        for group, attributes in contents.groups.items():
            groups.setdefault(moved.get(group, group), attributes)
        native = _with_native(native, contents.native, moved)
    if not holders:
        raise Refusal("--members matches no group or array in any input.")
    edges = [0, *accumulate(len(contents.schema.members) for _, contents in survey.declared)]
    contents = replace(common, variables=tuple(variables), groups=groups, native=native)
    partition = Partition((Cut(MEMBERS, edges),), {v.name: (None,) for v in variables}, own=own)
    change = survey.change([first.schema.dimensions[MEMBERS]])
    dataset = survey.concat(contents, partition)
    for name, items in lists.items():
        dataset = dataset.with_values(name, text_array(items, dataset.variables[name].dtype))
    dataset = survey.with_true_attributes(
        dataset, change._replace(held={MEMBERS: range(edges[-1])})
    )
    contents = as_members(dataset.contents, list(holders), {MEMBER_LISTS: lists})
    contents = beyond_template(contents, first if keeps_template else None)
    for (_, other), moved in list(zip(survey.declared, moves, strict=True))[keeps_template:]:
        contents = with_links_of(contents, other, moved) if other.links else contents
    return replace(dataset, contents=contents, base=None)


def beyond_template(contents: Contents, template: Contents | None) -> Contents:
    """The first input lends attributes only to what it holds itself."""
    if template is None:
        unread = (*contents.unread, *contents.extras)
        return replace(contents, template=None, extras=(), unread=unread)
    known = {variable.name for variable in template.variables}
    variables = (
        v if v.name in known else replace(v, rewritten=tuple(v.attributes))
        for v in contents.variables
    )
    groups = {g: tuple(own) for g, own in contents.groups.items() if g not in template.groups}
    return replace(contents, variables=tuple(variables), rewritten={**contents.rewritten, **groups})


def with_links_of(contents: Contents, other: Contents, moved: Mapping[str, str]) -> Contents:
    """Add the links of an input that is not the template. Its members may have `moved`."""

    def new_path(path: str) -> str:
        old = next((step for step in (path, *ancestors(path)) if step in moved), None)
        return path if old is None else moved[old] + path[len(old) :]

    links = dict(contents.native.get("added_links", {}))
    for path, (target, is_hard) in other.links.items():
        if is_hard or target.startswith("/"):  # A relative link moves with its member.
            target = ("" if is_hard else "/") + new_path(target.strip("/"))
        links.setdefault(new_path(path), (target, is_hard))
    others = [extra for extra in other.extras if not re.search("(soft|hard) links?$", extra)]
    return replace(
        contents,
        native={**contents.native, "added_links": links},
        unread=tuple(e for e in contents.unread if e in others or e not in other.extras),
    )


def _new_paths(contents: Contents, names: Mapping[str, str], path: str) -> dict[str, str]:
    inside = owners(list(names), [*contents.groups, *(v.name for v in contents.variables)])
    moved = {old: names[member] + old[len(member) :] for old, member in inside.items()}
    for variable in contents.variables:
        if dims := [dim for dim in variable.dims if dim and moved.get(dim, dim) != dim]:
            raise Refusal(f"{path}: --renumber cannot follow the dimension {dims[0]}.")
    for group, other in listed_groups(contents.groups):
        if group not in moved and moved.get(other, other) != other:
            raise Refusal(
                f"{path}: /{group} lists {other} by name, so --renumber cannot rename it."
            )
    return moved


def _with_native(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], moved: Mapping[str, str]
) -> dict[str, Any]:
    """What a format records for each group goes with that group."""
    merged = dict(ours)
    for key, by_group in theirs.items():
        if isinstance(by_group, dict):
            own = {moved[group]: entry for group, entry in by_group.items() if group in moved}
            merged[key] = {**merged.get(key, {}), **own}
    return merged
