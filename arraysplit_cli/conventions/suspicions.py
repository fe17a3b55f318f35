"""Warnings for files that follow no known convention, and that a cut or a join may spoil."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions.cf.extent import names_count
from arraysplit_cli.conventions.interface import Change, Convention, Read
from arraysplit_cli.conventions.members import counting_attributes, owners
from arraysplit_cli.errors import list_text
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.casting import family
from arraysplit_cli.model.contents import Contents, Variable, ancestors, base_of, parent_of
from arraysplit_cli.model.elements import string_text

_START = re.compile(r"start(ing)?_?time|time_?start|t_?start|t_?0|first_?time(stamp)?", re.I)
_COUNT = re.compile(r"n|total|len|length|size|shape", re.IGNORECASE)
_ANY_COUNT = re.compile(rf"{_COUNT.pattern}|(n|nb|num|number_of)_\w+", re.IGNORECASE)
"""Members go by many names, so a number of anything may be theirs."""
_NO_COUNTS = ("NROWS", "_FillValue", "missing_value", "valid_min", "valid_max", "valid_range")
_TELLING_LENGTH = 20
"""A shorter length equals other numbers by chance, so their names have to tell a count too."""
_MOST_READ, _LONGEST_READ = 200, 2**20
"""So many copied arrays are read for a look at their values, if they are no longer than this."""


def _warn(contents: Contents, change: Change) -> Contents:
    for dimension in change.dimensions:
        for message in _suspicions(change, dimension, change.read) if change.read else ():
            change.warn(message)
    return contents


def _suspicions(change: Change, dimension: Dimension, read: Read) -> Iterator[str]:
    """Yield what may be wrong once a dimension gets another length."""
    contents, schema, length = change.before, change.before.schema, dimension.length
    cut = {v: axis for v in contents.arrays if (axis := dimension.axis(v.name)) is not None}
    ragged = {name for each in schema.ragged for name in each.entries}
    declared = {*ragged, *schema.known, *schema.structure}
    copied = [v for v in contents.arrays if v not in cut and v.name not in declared]
    if schema.members:
        yield from _beside_members(contents, copied, dimension, read)
    else:
        yield from _copies_like(copied, length, read)
        yield from _counts(contents, cut, copied, dimension, read)
        if change.starts_move:
            yield from _start_times(contents, cut, copied)
    if not schema and (pattern := episode_pattern(list(cut))):
        yield (
            f"each of the groups {pattern} is treated as rows of the others. If they are episodes "
            f"or samples that must stay whole, use --members '{pattern}'."
        )


def episode_pattern(arrays: Sequence[Variable]) -> str | None:
    """Return the pattern of the most groups whose names differ only in a number."""
    groups = {group for array in arrays for group in ancestors(array.name) if group}
    patterns = Counter(re.sub(r"\d+(?=[^/\d]*$)", "*", group) for group in sorted(groups))
    return next((pattern for pattern, count in patterns.most_common(1) if count > 1), None)


def _beside_members(
    contents: Contents, copied: Sequence[Variable], dimension: Dimension, read: Read
) -> Iterator[str]:
    schema = contents.schema
    members, length = schema.members, len(schema.members)
    inside = owners(members, [*contents.groups, *(v.name for v in copied)])
    copied, names = [v for v in copied if v.name not in inside], set(map(base_of, members))
    texts = [v for v in copied if family(v.dtype) == "text"]
    small = [v.name for v in texts if len(v.shape) == 1 and v.shape[0] <= length]
    if lists := [name for name in small if names & set(map(string_text, read(name).tolist()))]:
        yield f"{list_text(lists, 4)} names members, and is kept as it is, whichever are there."
    tables = [v.name for v in copied if v.shape[:1] == (length,) and v.name not in lists]
    if tables and length > 1:
        yield (
            f"{list_text(tables, 4)} is kept whole, though it has a row for each of the "
            f"{length:,} members. If it goes with them, it will not match those that are there."
        )
    counts = counting_attributes(contents.groups, members)
    if unknown := [f"{g}:{key}".lstrip(":") for g, key in counts if key not in schema.own_keys]:
        yield f"{list_text(unknown, 4)} may count what the members hold, and is kept as it is."
    told = {*schema.own_keys, *(key for _, key in counts)}
    groups = {
        group: {key: value for key, value in attributes.items() if key not in told}
        for group, attributes in contents.groups.items()
        if group not in inside
    }
    yield from _counts(replace(contents, groups=groups), {}, copied, dimension, read, _ANY_COUNT)
    if any("soft link" in extra for extra in contents.extras):
        yield "a soft link is left out wherever it leads into a member that the output lacks."


def _copies_like(copied: Sequence[Variable], length: int, read: Read) -> Iterator[str]:
    """An axis with a name is another dimension, whatever its length."""

    def has(variable: Variable, wanted: int) -> bool:
        return any(n == wanted and not variable.dim(a) for a, n in enumerate(variable.shape))

    if length > 1 and (names := [v.name for v in copied if has(v, length)]):
        yield (
            f"{list_text(names, 4)} is kept whole, though it has the length {length:,} of the "
            "axis that changes. If it goes with that axis, it will not match the other arrays."
        )
    columns = [v for v in copied if len(v.shape) == 1 and v.dtype.kind in "iu" and not v.dim(0)]
    for variable in columns[:_MOST_READ] if length > 1 else ():
        ends = read(variable.name) if 2 < variable.shape[0] <= _LONGEST_READ else np.empty(0)
        if variable.shape == (length + 1,) or (*ends[:1], *ends[-1:]) == (0, length):
            yield (
                f"{variable.name} is kept whole, though it looks like offsets on the axis that "
                f"changes. If it holds such, use --offsets {variable.name}:VALUES."
            )


def _counts(
    contents: Contents,
    cut: Mapping[Variable, int],
    copied: Sequence[Variable],
    dimension: Dimension,
    read: Read,
    telling: re.Pattern[str] = _COUNT,
) -> Iterator[str]:
    length = dimension.length

    def is_count(name: str, value: object) -> bool:
        is_number = isinstance(value, int | list | np.integer | np.ndarray)
        if not is_number or getattr(value, "size", 1) > 8:  # A large array must not be converted.
            return False
        if len(numbers := np.array(value, object).ravel()) > 8:
            return False
        is_telling = length > 1 and (telling.fullmatch(name) or names_count(name, dimension.name))
        is_telling = is_telling or (length >= _TELLING_LENGTH and len(numbers) == 1)
        return bool(is_telling) and any(_is_whole(n) and n == length for n in numbers)

    # The attributes that are named as counts are set anew or dropped, with a warning of their own.
    own = contents.schema.own_keys
    owners = [*contents.groups.items(), *((v.name, v.attributes) for v in cut)]
    names = [
        f"{owner}:{key}".lstrip(":")
        for owner, attributes in owners
        for key, value in attributes.items()
        if key not in (*_NO_COUNTS, *own) and is_count(key, value)
        if isinstance(value, list) or np.size(value) > 1 or not names_count(key, dimension.name)
    ]
    scalars = [v for v in copied if v.dtype.kind in "iu" and 0 < v.nbytes <= 8 * v.dtype.itemsize]
    names += [v.name for v in scalars[:_MOST_READ] if is_count(base_of(v.name), read(v.name))]
    if names:
        yield f"{list_text(names, 4)} holds the old length {length:,}, and is kept as it is."


def _start_times(
    contents: Contents, cut: Mapping[Variable, int], copied: Sequence[Variable]
) -> Iterator[str]:
    series = [variable for variable, axis in cut.items() if axis == 0]
    groups = {parent_of(variable.name) for variable in series}
    owners = [(g, a) for g, a in contents.groups.items() if g in groups]
    owners += [(variable.name, variable.attributes) for variable in series]
    names = [
        f"{owner}:{key}".lstrip(":")
        for owner, own in owners
        for key in own
        if _START.fullmatch(key)
    ]
    names += [
        v.name for v in copied if parent_of(v.name) in groups and _START.fullmatch(base_of(v.name))
    ]
    if names:
        yield (
            f"{list_text(names, 4)} is kept as it is, so it is not the start of an output that "
            "begins later than its source."
        )


def _is_whole(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


UNKNOWN = Convention(update=_warn)
