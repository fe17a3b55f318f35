"""Describing one file, and choosing the arrays of it that a job takes."""

from dataclasses import replace
from functools import partial

import numpy as np

from arraysplit_cli import formats
from arraysplit_cli.conventions.array_choice import ArrayChoice, left_behind, select
from arraysplit_cli.conventions.cf.coordinates import broken_references
from arraysplit_cli.errors import Refusal, UsageError, about, list_text, naming
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.contents import COORDINATES, Contents, RawLayout, Variable, Warn, base_of
from arraysplit_cli.model.layout import Values
from arraysplit_cli.storage import locate

_LISTS_OF_NAMES = COORDINATES, "ancillary_variables"


def describe(path: str, raw: RawLayout | None = None) -> Contents:
    """A file of no known format is taken to hold `raw`, if that is given."""
    with naming(path, "read"):
        if raw and locate(path).kind() == "file" and not formats.is_known(path):
            from arraysplit_cli.formats.raw import describe_raw

            return describe_raw(path, raw)
        return formats.load(formats.detect(path)).describe(path)


def choose(path: str, contents: Contents, choice: ArrayChoice, warn: Warn) -> Contents:
    """Return the selected arrays, all of which can be copied."""
    if choice.raw and contents.format != "raw":
        raise UsageError(
            f"--dtype describes a file with no header, and {path} is {contents.format}. "
            "To convert its values, use --cast."
        )
    with about(path):
        whole, contents = contents, _select(path, contents, choice, warn)
        for variable in contents.variables:
            if variable.problem:
                way_out = f" Leave it out with --exclude {variable.name}." if variable.name else ""
                raise Refusal(f"{variable.label} {variable.problem}{way_out}")
        if not (contents.arrays or choice.may_lack_members):
            raise Refusal("there is nothing to cut: it has no arrays with values.")
        if choice.dims and contents.arrays:
            from arraysplit_cli.conventions.axis_names import with_names

            contents = with_names(contents, choice.dims)
    if choice.excludes and not choice.is_bare and (broken := broken_references(whole, contents)):
        contents = _without_references(contents, whole, broken)
    if contents.is_share and not choice.datasets:
        raise Refusal(
            f"{path} holds only some planes of its image. To take all, join its files with --stack "
            "and the --axis that lies between them. To take only these, give --dataset '*'."
        )
    for warning in contents.warnings:
        warn(warning)
    if choice.is_everything:
        return contents
    contents = replace(contents, unread=(*left_behind(whole, contents), *contents.unread))
    if not contents.attachments:
        return contents
    from arraysplit_cli.dataset.attachments import chosen

    return chosen(contents, choice, len(contents.arrays) == len(whole.arrays))


def _without_references(contents: Contents, whole: Contents, broken: list[str]) -> Contents:
    """A list of names loses those of the excluded arrays, and any other attribute goes whole."""
    kept = {base_of(variable.name) for variable in contents.variables}
    gone = {base_of(variable.name) for variable in whole.variables} - kept

    def mended(variable: Variable) -> Variable:
        changes: dict[str, str | None] = {}
        for key in (key for key in variable.attributes if f"{variable.name}:{key}" in broken):
            words = str(variable.attributes[key]).split() if key in _LISTS_OF_NAMES else []
            changes[key] = " ".join(word for word in words if base_of(word) not in gone) or None
        return variable.with_attributes(changes)

    lost = f"the names of excluded arrays in attributes ({list_text(broken)})"
    variables = tuple(map(mended, contents.variables))
    return replace(contents, variables=variables, left_out=(*contents.left_out, lost))


def _select(path: str, contents: Contents, choice: ArrayChoice, warn: Warn) -> Contents:
    """One array with nothing around it follows no convention, and imports none."""
    is_asked = choice.offsets or choice.members
    if not (is_asked or contents.variables[1:] or any(contents.groups.values())):
        return select(contents, choice)
    from arraysplit_cli.conventions.registry import bound

    return bound(contents, choice, partial(read_small, path, contents.format), warn)


def read_small(path: str, format: str, name: str, rows: slice = slice(None)) -> Values:
    with naming(path, "read"), formats.load(format).open(path) as store:
        array = store.array(name)
        box = Box.of(array.shape).rows(rows)
        array.read(box, values := np.empty(box.shape, array.layout.dtype))
        return values
