"""A join that puts the members of its inputs side by side."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from arraysplit_cli.conventions.members import MEMBERS, as_members, owners, renumbered
from arraysplit_cli.conventions.ome_metadata import listed_groups
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.model.contents import Contents, Warn
from arraysplit_cli.partition import Cut, OwnCuts, Partition


def join_members(survey: Survey) -> Dataset:
    """What lies outside the members is kept once."""
    survey.check_shapes([])
    survey.reconcile()
    common, (first_path, first) = survey.contents, survey.declared[0]
    holders: dict[str, str] = {}
    variables, own = list(common.variables), {}
    groups, native = dict[str, Any](), dict(common.native)
    keeps_template = True
    for file, (path, contents) in enumerate(survey.declared):
        names, renumbers = {}, survey.joining.renumber
        for member in contents.schema.members:
            names[member] = name = renumbered(member, len(holders)) if renumbers else member
            if name in holders:
                raise Refusal(f"{holders[name]} and {path} both have {name}. Use --renumber.")
            holders[name] = path
        moved = _new_paths(contents, names, path)
        keeps_template &= bool(file) or all(old == new for old, new in names.items())
        for variable in (v for v in contents.variables if v.name in moved):
            survey.grid.lone[moved[variable.name]] = variable
            variables.append(replace(variable, name=moved[variable.name], aliases=()))
            own[moved[variable.name]] = OwnCuts(home=file)
        for group, attributes in contents.groups.items():
            groups.setdefault(moved.get(group, group), attributes)
        native = _with_native(native, contents.native, moved)
    if not holders:
        raise Refusal("--members matches no group or array in any input.")
    edges = [0, *accumulate(len(contents.schema.members) for _, contents in survey.declared)]
    contents = replace(common, variables=tuple(variables), groups=groups, native=native)
    partition = Partition((Cut(MEMBERS, edges),), {v.name: (None,) for v in variables}, own=own)
    change = Dataset.of_file(first_path, first).change(
        [first.schema.dimensions[MEMBERS]], survey.warn
    )
    change = change._replace(held={MEMBERS: range(edges[-1])})
    dataset = survey.with_true_attributes(survey.concat(contents, partition), change)
    contents = as_members(dataset.contents, list(holders))
    contents = beyond_template(contents, first if keeps_template else None)
    extras = {path: each.extras for path, each in survey.declared[keeps_template:]}
    warn_of_extras(extras, survey.warn)
    return replace(dataset, contents=contents, base=None)


def beyond_template(contents: Contents, template: Contents | None) -> Contents:
    """The first input lends attributes only to what it holds itself."""
    if template is None:
        return replace(contents, template=None, extras=())
    known = {variable.name for variable in template.variables}
    variables = (
        v if v.name in known else replace(v, rewritten=tuple(v.attributes))
        for v in contents.variables
    )
    groups = {g: tuple(own) for g, own in contents.groups.items() if g not in template.groups}
    return replace(contents, variables=tuple(variables), rewritten={**contents.rewritten, **groups})


def warn_of_extras(extras: Mapping[str, tuple[str, ...]], warn: Warn) -> None:
    if paths := [path for path, own in extras.items() if own]:
        kinds = (
            re.sub(r"^[\d,]+ (.*?)s?$", r"\1s", each) for own in extras.values() for each in own
        )
        lost = list_text(list(dict.fromkeys(kinds)))
        warn(f"the members of {list_text(paths, 3)} are joined without any of these: {lost}.")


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
