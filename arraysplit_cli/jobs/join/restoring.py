"""A join with a manifest: the source as it was, but for what its parts know better."""

import os
from dataclasses import replace
from typing import Any

from arraysplit_cli.conventions.array_choice import ArrayChoice, left_behind, without_other_members
from arraysplit_cli.conventions.cf.agreement import Agreement, changed_meaning, without_meaning
from arraysplit_cli.conventions.cf.extent import is_extent
from arraysplit_cli.engine.job import Resources
from arraysplit_cli.engine.memory import check_room
from arraysplit_cli.errors import Refusal, about, count_text, list_text
from arraysplit_cli.jobs.parts import Assembly, Parts
from arraysplit_cli.jobs.settings import Joining
from arraysplit_cli.jobs.sources import Inputs, Source
from arraysplit_cli.model.contents import (
    COORDINATES,
    Attributes,
    Contents,
    Variable,
    Warn,
    large_attributes,
)
from arraysplit_cli.model.elements import dtype_text
from arraysplit_cli.partition import Dimension
from arraysplit_cli.storage import locate

_ROW_BYTES = 12
"""Reading a list of rows and inverting it takes this much memory for each."""
_LIST_THEM = " If it was changed on purpose, list the parts in the manifest's place."


def from_manifest(
    parts: Parts, choice: ArrayChoice, joining: Joining, resources: Resources, warn: Warn
) -> Assembly:
    path, stored = parts.path, parts.manifest.stored
    with about(path):
        original = parts.original(choice, warn)
    # Parts may lack what has no values, and then the manifest alone brings it back.
    wanted = [variable for variable in original.variables if variable.name in stored]
    valueless = [v for v in original.variables if v.name not in stored and not v.has_values]
    if not any(variable.has_values for variable in wanted):
        raise Refusal(f"{path}: the parts hold none of the chosen arrays.")
    names = {variable.name for variable in (*wanted, *valueless)}
    wanted, alone = parts.by_part(wanted)
    inputs = Inputs([variable.name for variable in (*wanted, *valueless)])
    original = replace(original, variables=tuple(v for v in original.variables if v.name in names))
    agreements = [Agreement() for _ in wanted]
    first: tuple[Contents, dict[str, Variable]] | None = None
    missing, depends, known = [], [path], {array.name for array in stored.values()}
    groups, extras = dict[str, Attributes](), dict[str, tuple[str, ...]]()
    for number, part in enumerate(parts.paths()):
        if not locate(part).kind():
            missing.append(part)
            inputs.add_missing(part)
            continue
        contents, found = parts.describe(number, [*wanted, *alone.get(number, ())], _LIST_THEM)
        _check_unjoined(part, set(contents.arrays).difference(found), known, choice, warn)
        if not joining.fills_chunks and (loss := parts.lost_chunks(number, contents)):
            raise Refusal(f"{loss} If it was rewritten in place, use --allow-missing-chunks.")
        if alone:
            inputs.homes |= zip(
                (v.name for v in alone.get(number, ())), found[len(wanted) :], strict=True
            )
            groups |= {group: own for group, own in contents.groups.items() if group not in groups}
            found, extras[part] = found[: len(wanted)], contents.extras
        for agreement, variable in zip(agreements, found, strict=True):
            agreement.add(part, variable)
        inputs.add(part, contents.format, [*found, *valueless])
        depends += contents.depends
        first = first or (contents, dict(zip(inputs.names, found, strict=False)))
    if missing:
        fact = (
            f"{count_text(len(missing), 'part')} of {len(parts):,} missing: {list_text(missing, 4)}"
        )
        if original.ties and (
            original.ties.ragged or original.ties.members or original.ties.categories
        ):
            raise Refusal(f"{path}: {fact}. To join the others, list them.")
        if not joining.fills_parts or first is None:
            way_out = " Use --fill-missing VALUE to join anyway." if first else ""
            raise Refusal(f"{path}: {fact}.{way_out}")
        warn(f"{fact}; filled in.")
    assert first is not None
    lists = map(parts.path_of, range(len(parts), len(parts.file_names)))
    derivation = parts.manifest.derivation
    depends += (p for p in lists if locate(p).kind()) if derivation and derivation.is_dealt else ()
    lender = replace(first[0], groups=groups) if alone else first[0]
    lender = without_other_members(lender, choice)
    contents = _restored(original, parts, lender, first[1] | inputs.homes, warn)
    if parts.tied:
        contents = _with_own_attributes(contents, original, lender).with_true_lists()
    if alone and contents.template:
        from arraysplit_cli.jobs.join.members import beyond_template, warn_of_extras

        contents = beyond_template(contents, first[0])
        warn_of_extras(dict(list(extras.items())[1:]), warn)
    if not choice.is_everything:
        held = tuple(v for v in parts.manifest.original.variables if v.name in stored)
        whole = replace(parts.manifest.original, variables=held)
        contents = replace(contents, unread=left_behind(whole, contents))
    source = Source(path, contents, depends, inputs, parts.manifest.partition)
    source = _in_order(source, parts, joining.unshuffles, resources)
    if derivation:
        ties = derivation.choice
        choice = choice._replace(offsets=ties.offsets, members=ties.members)
    return Assembly(source, [path], joining, choice, parts)


def _check_unjoined(
    part: str, arrays: set[Variable], known: set[str], choice: ArrayChoice, warn: Warn
) -> None:
    """Refuse, or warn of, those arrays of a part that the join would leave out."""
    # Version 0.1 copied a link into each part, and its manifest omits what lies behind it.
    if linked := sorted(v.name for v in arrays if v.is_linked and v.name not in known):
        warn(
            f"the manifest does not know {list_text(linked)}, which the parts only link to. "
            "That is not joined, and an HDF5 output keeps the links of the first part."
        )
    added = sorted({variable.name for variable in arrays}.difference(linked))
    if added and choice.is_everything:
        raise Refusal(
            f"{part} has gained {list_text(added)}, which the manifest does not know. "
            "List the parts in its place to join that too, or choose arrays with --dataset."
        )
    if gained := [name for name in added if name not in known]:
        warn(f"the manifest does not know {list_text(gained)}, which the join leaves out.")


def _with_own_attributes(contents: Contents, original: Contents, part: Contents) -> Contents:
    """The manifest has what a convention rewrote in each part, and the groups that all lack."""
    keys = original.ties.own_keys if original.ties else ()
    for group, ours in original.groups.items():
        rewritten = (*original.rewritten.get(group, ()), *keys)
        own = ours if group not in part.groups else {key: ours.get(key) for key in rewritten}
        contents = contents.with_attributes(group, own)
    return contents


def _in_order(source: Source, parts: Parts, unshuffles: bool, resources: Resources) -> Source:
    """Return the arrays without what no part owns, and perhaps with their rows put back."""
    derivation, partition = parts.manifest.derivation, parts.manifest.partition
    if derivation is None or derivation.choice.members:  # Members have their names.
        return source
    from arraysplit_cli.model.index_map import IndexMap

    for number, cut in enumerate(partition.cuts):
        axes = tuple(partition.axes[v.name][number] for v in source.contents.variables)
        dimension = Dimension(cut.name, cut.length, axes)
        if len(owned := range(cut.spans.edges[0], cut.spans.edges[-1])) < cut.length:
            source = source.picked(dimension, IndexMap(owned))
        if derivation.is_dealt and unshuffles:
            file = derivation.files[-1]
            if not locate(path := os.path.join(parts.folder, file.path)).kind():
                raise Refusal(
                    f"{path} is missing, and only it knows the order of the rows. To join them "
                    "as they lie, list the parts."
                )
            check_room(f"the order of {cut.length:,} rows", cut.length * _ROW_BYTES, resources)
            source = source.picked(dimension, parts.rows(file).sorting())
    return source.as_whole()


def _restored(
    original: Contents, parts: Parts, part: Contents, found: dict[str, Variable], warn: Warn
) -> Contents:
    """Return the source as it was, but for what the parts know better."""
    same_format = part.format == original.format == parts.manifest.parts_format
    # A program that saves a processed tile seldom copies its attributes.
    same_format &= not any(v.attributes and not found[v.name].attributes for v in original.arrays)

    def with_large(recorded: Attributes, theirs: Attributes) -> Attributes:
        """The manifest lacks the large attributes that its parts hold."""
        is_left_out = original.format == parts.manifest.parts_format
        return {**recorded, **large_attributes(theirs)} if is_left_out else recorded

    def restore(variable: Variable) -> Variable:
        if (theirs := found.get(variable.name)) is None:
            return variable
        stored = parts.manifest.stored[variable.name].dtype
        attributes = theirs.attributes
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
            if dropped := [key for key in variable.attributes if key not in attributes]:
                warn(f"{variable.label} has another dtype now, and loses {list_text(dropped)}.")
            storage = variable.storage._replace(lossy=False)
            changed = replace(variable, attributes=attributes, fill=theirs.fill, storage=storage)
            return changed.with_dtype(theirs.dtype)
        if same_format:
            fill = variable.fill if theirs.dtype == variable.dtype else theirs.fill
            attributes, lost = _with_extent(variable.attributes, attributes)
            changed = replace(variable, attributes=attributes, rewritten=lost, fill=fill)
            return changed.with_dtype(theirs.dtype)
        return replace(
            variable,
            attributes={**variable.attributes, **changed_meaning(attributes, variable.attributes)},
        )

    variables = tuple(map(restore, original.variables))
    if not same_format:
        groups = {g: with_large(a, part.groups.get(g, {})) for g, a in original.groups.items()}
        return replace(original, variables=variables, groups=groups)
    both = {g: _with_extent(own, part.groups.get(g, {})) for g, own in original.groups.items()}
    groups, rewritten = ({g: pair[side] for g, pair in both.items()} for side in (0, 1))
    restored = replace(original, variables=variables, groups=groups, rewritten=rewritten)
    return replace(restored, template=part.template, extras=part.extras)


def _with_extent(source: Attributes, part: Attributes) -> tuple[Any, Any]:
    """Put back, in their places, the attributes that were true only of the whole, and name them."""
    lost = tuple(key for key in source if key not in part and is_extent(key, source[key]))
    if not lost:
        return part, lost
    return {key: value for key, value in source.items() if key in (*lost, *part)} | {**part}, lost


def _with_coordinates_of(source: Attributes, part: Attributes) -> Attributes:
    """A squeeze adds its coordinate to the list, and the join takes it out again."""
    if COORDINATES in source:
        return {**part, COORDINATES: source[COORDINATES]}
    return {key: value for key, value in part.items() if key != COORDINATES}
