"""Which arrays of a file a job takes."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from arraysplit_cli.conventions.cf.coordinates import with_coordinates
from arraysplit_cli.errors import UsageError, list_text, suggestion
from arraysplit_cli.model.contents import Contents, RawLayout, Variable, ancestors


class ArrayChoice(NamedTuple):
    datasets: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    copies: tuple[str, ...] = ()
    raw: RawLayout | None = None
    """A file with no header holds this."""
    offsets: tuple[tuple[str, str], ...] = ()
    """Each pair is an array of offsets, and the pattern of the arrays that they point into."""
    members: str | None = None
    needs: tuple[str, ...] = ()
    """The job has these options, which not every convention can go with."""
    may_lack_members: bool = False
    row_count: int | None = None
    """Offsets that are those of several parts, end to end, describe so many rows."""
    earlier: Mapping[str, Any] | None = None
    """A manifest recorded this of the convention, where its arrays cannot tell it any more."""
    facts: Mapping[str, Any] = {}
    """The first input of a join has these, and the others must be read as it is."""
    is_bare: bool = False
    """Whether the output holds no attributes, and so follows no convention that needs them."""
    has_axis: bool = False
    """Whether the user named the axis to work on."""
    attributes: str | None = None
    """Attributes in which joined files differ are those of the "first", or all "drop" out."""
    reorders: bool = False
    """Whether the job may put indices or axes in another order."""
    is_tiff: bool = False
    """Whether the output holds one image, which has its pixel sizes and channels itself."""
    is_ome: bool = False
    """Whether the output is named as an image of OME."""
    dims: tuple[str, ...] = ()
    """The data with so many axes gets these names for them."""

    @property
    def is_everything(self) -> bool:
        return not (self.datasets or self.excludes or self.copies)

    @property
    def known_facts(self) -> Mapping[str, Any]:
        return self.facts if self.earlier is None else self.earlier.get("facts") or {}

    def may_follow(self, convention: str) -> bool:
        """A split is read by the convention that it was made with, even if more are known now."""
        return self.earlier is None or self.earlier.get("name") == convention


def select(contents: Contents, choice: ArrayChoice) -> Contents:
    """Keep the chosen arrays with their coordinates, and the groups that hold any or are chosen."""
    if not choice.datasets and not choice.excludes:
        return contents
    names = set(contents.by_name)
    if choice.datasets:
        chosen = matching(contents, choice.datasets, "--dataset")
        names = with_coordinates(contents, chosen | matching(contents, choice.copies, "--copy"))
    kept = with_only(contents, names - matching(contents, choice.excludes, "--exclude"))
    return with_chosen_groups(kept, choice)


def with_chosen_groups(contents: Contents, choice: ArrayChoice) -> Contents:
    """A group of attributes alone may say whom the data is of, so it too must be chosen."""
    needed = {"", *_holders(contents.variables)}
    for group in contents.groups.keys() - needed:
        is_wanted = not choice.datasets or is_named(group, (*choice.datasets, *choice.copies))
        if is_wanted and not is_named(group, choice.excludes):
            needed.update((group, *ancestors(group)))
    groups = {path: own for path, own in contents.groups.items() if path in needed}
    return without_other_members(replace(contents, groups=groups), choice)


def without_other_members(contents: Contents, choice: ArrayChoice) -> Contents:
    """The members of an archive that are no arrays cannot be chosen, and so stay behind."""
    stay_behind = choice.datasets and contents.format == "npz"
    return replace(contents, extras=()) if stay_behind else contents


def left_behind(whole: Contents, kept: Contents) -> tuple[str, ...]:
    """Name the arrays, the groups of attributes and the other things that only `whole` has."""
    arrays = [variable.name for variable in whole.arrays if variable.name not in kept.by_name]
    held = _holders(whole.variables)
    groups = [g for g, own in whole.groups.items() if own and g and g not in kept.groups]
    extras = (extra for extra in whole.extras if extra not in kept.extras)
    return *arrays, *(f"the group {g}" for g in groups if g not in held), *extras


def _holders(variables: Sequence[Variable]) -> set[str]:
    return {g for v in variables for name in (v.name, *v.aliases) for g in ancestors(name)}


def _listed(typed: str) -> list[str]:
    return [pattern for item in typed.split(",") if (pattern := item.strip())]


def _fits(path: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern names this path, or a group above it."""
    steps = path, *ancestors(path)
    return any(p == pattern or fnmatchcase(p, pattern) for pattern in patterns for p in steps)


def with_only(contents: Contents, names: Set[str]) -> Contents:
    kept = tuple(variable for variable in contents.variables if variable.name in names)
    bare = _holders(contents.variables) - _holders(kept) - {""}
    groups = {
        path: attributes
        for path, attributes in contents.groups.items()
        if bare.isdisjoint((path, *ancestors(path)))
    }
    return replace(contents, variables=kept, groups=groups)


def matching(contents: Contents, patterns: Sequence[str], option: str) -> set[str]:
    """Return the arrays that the patterns name: exactly, by glob, or as members of a group."""
    found = set()
    for typed in patterns:
        pattern, matches = typed.strip("/"), _named(contents, typed)
        if not matches and _names_any(contents, typed):
            continue
        if not matches and "," in pattern:
            matches = matching(contents, _listed(pattern), option)
        elif not matches:
            known = [variable.name for variable in contents.arrays if variable.name]
            has = f"It has {list_text(known)}." if known else "It holds one unnamed array."
            raise UsageError(
                f"{option} {typed} matches no array.{suggestion(pattern, known)} {has}"
            )
        found |= matches
    return found


def present_and_absent(
    contents: Contents, patterns: Sequence[str]
) -> tuple[tuple[str, ...], set[str]]:
    """Return the patterns that name an array, and those that name none. Lists are taken apart."""
    lists = ([typed] if _names_any(contents, typed) else _listed(typed) for typed in patterns)
    single = [pattern for each in lists for pattern in each]
    present = tuple(pattern for pattern in single if _names_any(contents, pattern))
    return present, set(single) - set(present)


def _names_any(contents: Contents, typed: str) -> bool:
    """Whether a pattern names an array or a group, which may hold only attributes."""
    groups = (_fits(group, [typed.strip("/")]) for group in contents.groups if group)
    files = (_fits(each.name, [typed.strip("/")]) for each in contents.attachments)
    return bool(_named(contents, typed)) or any(groups) or any(files)


def is_named(path: str, patterns: Sequence[str]) -> bool:
    """Whether any of these patterns, as they were typed, names a path or a group above it."""
    single = (pattern for typed in patterns for pattern in (typed, *typed.split(",")))
    return _fits(path, [pattern.strip().strip("/") for pattern in single])


def _named(contents: Contents, typed: str) -> set[str]:
    pattern = typed.strip("/")
    paths = {p: v.name for v in contents.variables for p in (v.name, *v.aliases)}
    if typed in paths or pattern in paths:
        return {paths[typed if typed in paths else pattern]}
    return {name for path, name in paths.items() if _fits(path, [pattern])}
