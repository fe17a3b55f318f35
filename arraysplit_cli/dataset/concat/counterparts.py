"""Which array of a listed input is joined to each array of the first."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.dataset.files import read_small
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.model.casting import family
from arraysplit_cli.model.contents import LONE_NAME, Contents, Variable, base_of, parent_of
from arraysplit_cli.model.transforms import Step

_TO_MERGE = " To put different arrays into one file, use join --merge."


class Codes(NamedTuple):
    variable: Variable
    step: Step
    """It makes an array's values of the codes."""
    longest: int = 0
    """No text that it makes has more bytes."""


class DescribedInput(NamedTuple):
    """An input, described as if it had the same elements as all others."""

    contents: Contents
    lacking: Mapping[str, str] = {}
    """It has nothing for these arrays, which are described as in these other inputs."""
    stored: Mapping[str, str | None] = {}
    """It stores these arrays under other names. One that has None is all zeros."""
    decoded: Mapping[str, Codes] = {}
    """It has codes in the place of these arrays."""


def counterparts(
    first_path: str, first: Contents, path: str, own: DescribedInput, choice: ArrayChoice
) -> tuple[list[Variable], set[str]]:
    """Arrays match by their names, unless a lone one has none to speak of. Plain text gets the
    masks that the first has, whose names are returned too."""
    contents = own.contents
    if len(first.variables) == len(contents.variables) == 1:
        ours, theirs = first.variables[0].name, contents.variables[0].name
        names = {re.sub(r"[\W_]*\d*$", "", base_of(name)) for name in (ours, theirs)}
        is_asked = choice.attributes or choice.datasets or choice.earlier is not None
        if len(names) > 1 and names.isdisjoint(("", LONE_NAME, "arr")) and not is_asked:
            raise Refusal(
                f"{first_path} holds {ours}, and {path} holds {theirs}.{_TO_MERGE} If they are one "
                "array under two names, give --attributes first."
            )
        return list(contents.variables), set()
    pairs, lacking = _other_names(first, contents), dict[str, str]()
    renamed = dict[str, str | None](pairs)
    for theirs, ours in pairs.items():
        their_mask, our_mask = contents.schema.masks.get(theirs), first.schema.masks.get(ours)
        stored = own.stored.get(their_mask, their_mask) if their_mask else None
        if stored and not our_mask and read_small(path, contents.format, stored).any():
            raise Refusal(
                f"{path} has missing values in {ours}, for which {first_path} has no mask. List "
                f"that file first, or use --exclude {ours}."
            )
        renamed |= {their_mask: our_mask} if their_mask else {}
        lacking |= {our_mask: ours} if our_mask and not their_mask else {}
    by_name = {
        name: v for v in contents.variables if (name := renamed.get(v.name, v.name)) is not None
    }
    for mask in (v for v in first.arrays if v.name in lacking):
        by_name[mask.name] = replace(mask, shape=by_name[lacking[mask.name]].shape)
    held = {name for name, variable in by_name.items() if variable.has_values}
    if odd := {variable.name for variable in first.arrays} ^ held:
        for name in sorted(odd & {*first.groups, *contents.groups}):
            array, group = (path, first_path) if name in first.groups else (first_path, path)
            raise Refusal(
                f"{name} is one array in {array} and a group in {group}, as a sparse matrix or a "
                f"column with categories is. Save both alike, or use --exclude {name}."
            )
        raise Refusal(
            f"of {first_path} and {path}, only one has {list_text(sorted(odd))}. Choose with "
            f"--dataset or --exclude.{'' if first.schema else _TO_MERGE}"
        )
    return [by_name.get(variable.name, variable) for variable in first.variables], set(lacking)


def _other_names(first: Contents, contents: Contents) -> dict[str, str]:
    """An index may go by any name, and text may lie in a group with its mask or be plain."""
    if not (first.schema and contents.schema):
        return {}
    both = contents, first
    indexes = ([d.labels for d in own.schema.dimensions.values() if d.labels] for own in both)
    theirs, ours = ({v.name for v in own.arrays if family(v.dtype) == "text"} for own in both)
    names = {
        own: parent_of(own)
        for own in theirs & contents.schema.masks.keys()
        if parent_of(own) in ours
    }
    names |= {
        parent_of(own): own for own in ours & first.schema.masks.keys() if parent_of(own) in theirs
    }
    return names | dict(zip(*indexes, strict=False))
