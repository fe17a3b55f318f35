"""The metadata of a joined split: its source's, but for what its parts know better."""

from dataclasses import replace
from typing import Any

from arraysplit_cli.conventions.calibration import WHOLE_XML
from arraysplit_cli.conventions.cf.agreement import changed_meaning, without_meaning
from arraysplit_cli.conventions.cf.packing import VALID
from arraysplit_cli.dataset.parts import Parts
from arraysplit_cli.errors import list_text
from arraysplit_cli.formats.conversion import is_stored_bool
from arraysplit_cli.model.contents import (
    COORDINATES,
    Attributes,
    Contents,
    Variable,
    large_attributes,
)
from arraysplit_cli.model.elements import dtype_text


def restored_contents(
    original: Contents, parts: Parts, part: Contents, found: dict[str, Variable]
) -> Contents:
    """Return the source as it was, but for what the parts know better."""
    same_format = part.format == original.format == parts.manifest.parts_format
    same_format &= not parts.manifest.recipe.for_ome
    # A program that saves a processed tile seldom copies its attributes.
    same_format &= not any(
        v.attributes and not found.get(v.name, v).attributes for v in original.arrays
    )

    left_out = list(original.left_out)

    def with_large(recorded: Attributes, theirs: Attributes) -> Attributes:
        """The manifest lacks the large attributes that its parts hold."""
        is_left_out = original.format == parts.manifest.parts_format
        return {**recorded, **large_attributes(theirs)} if is_left_out else recorded

    def restore(variable: Variable) -> Variable:
        if (theirs := found.get(variable.name)) is None:
            return variable
        stored = parts.manifest.stored[variable.name].dtype
        attributes = theirs.with_attributes({WHOLE_XML: None}).attributes  # That is of one part.
        variable = replace(variable, attributes=with_large(variable.attributes, attributes))
        if parts.manifest.partition.squeeze:
            attributes = _with_coordinates_of(variable.attributes, attributes)
        if (
            theirs.dtype != stored
            and dtype_text(theirs.dtype) != dtype_text(stored)
            and variable.has_values
        ):
            # Processed into another dtype: the source's fill value and packing mean nothing now.
            if not same_format:
                attributes = {**without_meaning(variable.attributes), **attributes}
            source = variable.packed or variable  # The split may have unpacked it.
            if dropped := [key for key in source.attributes if key not in attributes]:
                left_out.append(f"{list_text(dropped)} of {variable.label}, whose dtype changed")
            storage = variable.storage._replace(lossy=False)
            changed = replace(variable, attributes=attributes, fill=theirs.fill, storage=storage)
            return replace(changed, packed=None).with_dtype(theirs.dtype)
        if variable.dtype.kind == "b" and is_stored_bool(theirs):
            return replace(variable, rewritten=("dtype",))
        if same_format:
            fill = variable.fill if theirs.dtype == variable.dtype else theirs.fill
            attributes, lost = _with_extent(variable.attributes, attributes)
            changed = replace(variable, attributes=attributes, rewritten=lost, fill=fill)
            if parts.manifest.padding:  # The pad is trimmed, and so is what only it needed.
                keys = *VALID, "_FillValue"
                changed = changed.with_attributes({k: variable.attributes.get(k) for k in keys})
            return changed.with_dtype(theirs.dtype)
        return replace(
            variable,
            attributes={**variable.attributes, **changed_meaning(attributes, variable.attributes)},
        )

    variables = tuple(map(restore, original.variables))
    original = replace(original, left_out=tuple(left_out))
    if not same_format:
        groups = {g: with_large(a, part.groups.get(g, {})) for g, a in original.groups.items()}
        return replace(original, variables=variables, groups=groups)
    both = {g: _with_extent(own, part.groups.get(g, {})) for g, own in original.groups.items()}
    groups, rewritten = ({g: pair[side] for g, pair in both.items()} for side in (0, 1))
    restored = replace(original, variables=variables, groups=groups, rewritten=rewritten)
    return replace(restored, template=part.template, extras=part.extras)


def _with_extent(source: Attributes, part: Attributes) -> tuple[Any, Any]:
    """Put back, in their places, the attributes that were true only of the whole, and name them."""
    if not source:  # A bare array follows no convention, and imports none.
        return part, ()
    from arraysplit_cli.conventions.part_attributes import is_of_whole

    lost = tuple(key for key in source if is_of_whole(key, source[key]))
    if not lost:
        return part, lost
    return {key: value for key, value in source.items() if key in (*lost, *part)} | {
        k: v for k, v in part.items() if k not in lost
    }, lost


def _with_coordinates_of(source: Attributes, part: Attributes) -> Attributes:
    """A squeeze adds its coordinate to the list, and the join takes it out again."""
    if COORDINATES in source:
        return {**part, COORDINATES: source[COORDINATES]}
    return {key: value for key, value in part.items() if key != COORDINATES}


def with_own_attributes(contents: Contents, original: Contents, part: Contents) -> Contents:
    """The manifest has what a convention rewrote in each part, and the groups that all lack."""
    from arraysplit_cli.conventions.anndata import with_true_columns

    for group, ours in original.groups.items():
        rewritten = (*original.rewritten.get(group, ()), *original.schema.own_keys)
        own = ours if group not in part.groups else {key: ours.get(key) for key in rewritten}
        contents = contents.with_attributes(group, own)
    return with_true_columns(contents)
