"""How the inputs of a join lie, as a manifest says or as their shapes do."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from arraysplit_cli.errors import Refusal, UsageError, about, count_text, list_text
from arraysplit_cli.jobs import inspect
from arraysplit_cli.jobs.agreement import Agreement, changed_meaning, disagreement, without_meaning
from arraysplit_cli.jobs.parts import Inputs, Parts
from arraysplit_cli.plan.box import replaced
from arraysplit_cli.plan.contents import (
    COORDINATES,
    LONE_NAME,
    STACK_DIMENSION,
    Attributes,
    Contents,
    Variable,
    Warn,
)
from arraysplit_cli.plan.cuts import check_part_count
from arraysplit_cli.plan.division import Cut, Division
from arraysplit_cli.plan.elements import dtype_text
from arraysplit_cli.plan.groups import Axis, Selection, find_dimensions, matching, select, unstacked
from arraysplit_cli.plan.layout import has_order


class Assembly(NamedTuple):
    contents: Contents
    """Of the joined file."""
    division: Division
    inputs: Inputs
    depends: Sequence[str] = ()


def from_manifest(
    path: str, selection: Selection, fill: bool, sparse: bool, warn: Warn
) -> Assembly:
    """With `fill`, parts may be missing; with `sparse`, chunks may."""
    parts = Parts(path)
    stored = parts.manifest.stored
    with about(path):
        original = select(parts.manifest.original, selection)
    # Parts may lack what has no values, and then the manifest alone brings it back.
    wanted = [variable for variable in original.variables if variable.name in stored]
    valueless = [v for v in original.variables if v.name not in stored and not v.has_values]
    if not any(variable.has_values for variable in wanted):
        raise Refusal(f"{path}: the parts hold none of the chosen arrays.")
    inputs = Inputs([variable.name for variable in (*wanted, *valueless)])
    names = set(inputs.names)
    original = replace(original, variables=tuple(v for v in original.variables if v.name in names))
    agreements = [Agreement() for _ in wanted]
    first: tuple[Contents, dict[str, Variable]] | None = None
    missing = []
    for number in range(len(parts)):
        part = parts.path_of(number)
        if not os.path.exists(part):
            missing.append(part)
            inputs.add_missing(part)
            continue
        contents, found = parts.describe(number, wanted)
        added = sorted(variable.name for variable in set(contents.arrays).difference(found))
        if added and selection == Selection():
            raise Refusal(
                f"{part} has gained {list_text(added)}, which the manifest does not know. "
                "List the parts in its place to join that too, or choose arrays with --dataset."
            )
        if not sparse and (loss := parts.lost_chunks(number, contents)):
            raise Refusal(f"{loss} If it was rewritten in place, use --allow-missing-chunks.")
        for agreement, variable in zip(agreements, found, strict=True):
            agreement.add(part, variable)
        inputs.add(part, contents.format, [*found, *valueless])
        first = first or (contents, dict(zip(inputs.names, found, strict=False)))
    if missing:
        fact = (
            f"{count_text(len(missing), 'part')} of {len(parts):,} missing: {list_text(missing, 4)}"
        )
        if not fill or first is None:
            raise Refusal(
                f"{path}: {fact}." + " Use --fill-missing VALUE to join anyway." * bool(first)
            )
        warn(f"{fact}; filled in.")
    assert first is not None
    return Assembly(
        _restored(original, parts, *first, warn), parts.manifest.division, inputs, [path]
    )


def _restored(
    original: Contents, parts: Parts, part: Contents, found: dict[str, Variable], warn: Warn
) -> Contents:
    """The source as it was, but for what the parts know better."""
    same_format = part.format == original.format == parts.manifest.parts_format
    # A program that saves a processed tile seldom copies its attributes.
    same_format &= not any(v.attributes and not found[v.name].attributes for v in original.arrays)

    def restore(variable: Variable) -> Variable:
        if (theirs := found.get(variable.name)) is None:
            return variable
        stored = parts.manifest.stored[variable.name].dtype
        attributes = theirs.attributes
        if parts.manifest.division.squeeze:
            attributes = _with_coordinates_of(variable.attributes, attributes)
        if (
            theirs.dtype != stored
            and dtype_text(theirs.dtype) != dtype_text(stored)
            and variable.has_values
        ):
            # Processed into another dtype: the source's fill value and packing mean nothing now.
            if not same_format:
                attributes = {**without_meaning(variable.attributes), **attributes}
            if dropped := [key for key in variable.attributes if key not in attributes]:
                warn(f"{variable.label} has another dtype now, and loses {list_text(dropped)}.")
            storage = variable.storage._replace(lossy=False)
            changed = replace(variable, attributes=attributes, fill=theirs.fill, storage=storage)
            return changed.with_dtype(theirs.dtype)
        if same_format:
            return replace(variable, attributes=attributes).with_dtype(theirs.dtype)
        return replace(
            variable,
            attributes={**variable.attributes, **changed_meaning(attributes, variable.attributes)},
        )

    variables = tuple(map(restore, original.variables))
    if not same_format:
        return replace(original, variables=variables)
    groups = {path: part.groups.get(path, {}) for path in original.groups}
    return replace(
        original, variables=variables, groups=groups, template=part.template, extras=part.extras
    )


def _with_coordinates_of(source: Attributes, part: Attributes) -> Attributes:
    """A squeeze adds its coordinate to the list, and the join takes it out again."""
    if COORDINATES in source:
        return {**part, COORDINATES: source[COORDINATES]}
    return {key: value for key, value in part.items() if key != COORDINATES}


def from_files(
    paths: Sequence[str], axis: Axis, stack: bool, selection: Selection, warn: Warn
) -> Assembly:
    check_part_count(len(paths))
    first = _describe(paths[0], selection, warn)
    with about(paths[0]):
        if len(paths) > 1 or stack:
            inspect.check_independent(first, selection)
        places, name = _joining_axes(first, axis, stack, len(paths), selection.copies)
    inputs = Inputs([variable.name for variable in first.variables])
    agreements = [Agreement() for _ in first.variables]
    orders: dict[int, Variable] = {}
    edges = [0]
    depends: list[str] = []
    for number, path in enumerate(paths):
        contents = _describe(path, selection, warn) if number else first
        found = _counterparts(paths[0], first, path, contents, warn)
        lengths = {1} if stack else set()
        for index, (ours, theirs, place) in enumerate(
            zip(first.variables, found, places, strict=True)
        ):
            if not ours.has_values:
                continue
            expected = ours.shape
            if place is not None and not stack and len(theirs.shape) == len(expected):
                lengths.add(theirs.shape[place])
                expected = replaced(expected, place, theirs.shape[place])
            if theirs.shape != expected:
                raise disagreement(paths[0], path, ours, "shape", ours.shape, theirs.shape)
            agreements[index].add(path, theirs)
            if has_order(theirs.shape):
                orders.setdefault(index, theirs)
        if len(lengths) > 1:
            raise Refusal(
                f"{path}: its arrays disagree on the length of axis {axis}: {sorted(lengths)}."
            )
        edges.append(edges[-1] + max(lengths, default=0))
        inputs.add(path, contents.format, found)
        depends += contents.depends

    def joined(index: int, variable: Variable, place: int | None) -> Variable:
        order = orders.get(index, variable).storage.order
        variable = replace(variable, storage=variable.storage._replace(order=order))
        if place is None:
            return variable
        if stack:
            kept = range(len(variable.shape))
            variable = variable.with_axes((*kept[:place], None, *kept[place:]))
            dims = variable.dims or (None,) * len(variable.shape)
            if name or variable.dims:
                variable = replace(
                    variable, dims=(*dims[:place], name or STACK_DIMENSION, *dims[place + 1 :])
                )
        return replace(variable, shape=replaced(variable.shape, place, edges[-1]))

    variables = tuple(map(joined, range(len(places)), first.variables, places))
    axes = {variable.name: (place,) for variable, place in zip(variables, places, strict=True)}
    division = Division((Cut(name, edges),), axes, squeeze=stack)
    return Assembly(replace(first, variables=variables), division, inputs, depends)


def _describe(path: str, selection: Selection, warn: Warn) -> Contents:
    contents = inspect.describe(path)
    is_lone = len(contents.variables) == 1 and not contents.variables[0].name
    return inspect.choose(path, contents, Selection() if is_lone else selection, warn)


def _joining_axes(
    first: Contents, axis: Axis, stack: bool, count: int, copies: Sequence[str]
) -> tuple[Sequence[int | None], str | None]:
    """Where each variable is joined, and the name of that dimension."""
    if not stack:
        if count == 1 and axis == 0:  # A conversion: nothing has to agree.
            return [None] * len(first.variables), None
        (dimension,) = find_dimensions(first, [axis], copies)
        return dimension.axes, dimension.name
    taken = {dim for v in first.variables for dim in (*v.dims, v.shape and v.name) if dim}
    if isinstance(axis, str) and axis in taken:
        raise UsageError(f"--stack needs a new name, and it has {axis} already. Choose another.")
    kept_once = unstacked(first) | matching(first, copies, "--copy")
    number = 0 if isinstance(axis, str) else axis
    places: list[int | None] = []
    for variable in first.variables:
        rank = len(variable.shape) + 1
        if not variable.has_values or variable.name in kept_once:
            places.append(None)
        elif -rank <= number < rank or rank == 1 < len(first.arrays):
            places.append(number % rank)
        else:
            raise UsageError(f"there is no axis {axis}: stacked, {variable.label} has {rank} axes.")
    return places, axis if isinstance(axis, str) else None


def _counterparts(
    first_path: str, first: Contents, path: str, contents: Contents, warn: Warn
) -> list[Variable]:
    """Lone arrays match whatever their names; others must have the same."""
    if len(first.variables) == len(contents.variables) == 1:
        ours, theirs = first.variables[0].name, contents.variables[0].name
        if ours != theirs and {ours, theirs}.isdisjoint(("", LONE_NAME)):
            warn(f"an array called {theirs} is joined to {ours} of {first_path}, under that name.")
        return list(contents.variables)
    by_name = {variable.name: variable for variable in contents.variables}
    if odd := {v.name for v in first.arrays} ^ {v.name for v in contents.arrays}:
        raise Refusal(
            f"of {first_path} and {path}, only one has {list_text(sorted(odd))}. "
            "Choose with --dataset or --exclude."
        )
    return [by_name.get(variable.name, variable) for variable in first.variables]


def by_number(path: str) -> list[tuple[int, str]]:
    """A sort key that puts part-2 before part-10."""
    return [(int(t), "") if t.isdecimal() else (-1, t) for t in re.split(r"(\d+)", path)]


def check_order(paths: Sequence[str], warn: Warn) -> None:
    """A shell sorts 1, 10, 2. Locales differ on what comes between, so only that step is sought."""
    for first, second in pairwise(paths):
        ours, theirs = by_number(first), by_number(second)
        if ours > theirs and first < second and [t for _, t in ours] == [t for _, t in theirs]:
            warn(f"{first} comes before {second}, as a shell sorts names. --sort orders by number.")
            return
