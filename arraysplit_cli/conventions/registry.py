"""The list of conventions, and asking all of them."""

from dataclasses import replace

from arraysplit_cli.conventions import (
    anndata,
    attributes,
    members,
    nwb,
    offsets,
    ome,
    ome_metadata,
    single_cell,
    sparse,
    structure,
)
from arraysplit_cli.conventions.array_choice import ArrayChoice, matching, select
from arraysplit_cli.conventions.cf import positions
from arraysplit_cli.conventions.cf.coordinates import auxiliaries
from arraysplit_cli.conventions.interface import Change, Read
from arraysplit_cli.errors import UsageError
from arraysplit_cli.model.bindings import Dimension, Schema
from arraysplit_cli.model.contents import Contents, Warn, no_warning
from arraysplit_cli.model.layout import Values

CONVENTIONS = (
    members.MEMBER_FILES,
    offsets.RAGGED_ARRAYS,
    anndata.ANNDATA,
    ome.OME_ZARR,
    sparse.SCIPY_SPARSE,
    offsets.CF_RAGGED,
    single_cell.TENX,
    single_cell.LOOM,
    nwb.NWB,
    positions.POSITIONS,
    structure.UNDECLARED,
    attributes.ATTRIBUTES,
)
"""A file has one schema, which the first of these that knows it declares."""

ONE_ARRAY = "To take one array out of it, give --dataset NAME and --format npy."


def updated(contents: Contents, change: Change) -> Contents:
    for convention in CONVENTIONS:
        contents = convention.update(contents, change)
    return contents


def declared_coordinate(contents: Contents, dimension: Dimension) -> Values | None:
    found = (convention.coordinate(contents, dimension) for convention in CONVENTIONS)
    return next((values for values in found if values is not None), None)


def bound(whole: Contents, choice: ArrayChoice, read: Read, warn: Warn) -> Contents:
    """Return the chosen arrays, with the schema that a convention declares."""
    chosen = select(whole, choice)
    found = (convention.bind(whole, chosen, choice, read, warn) for convention in CONVENTIONS)
    contents = next(filter(None, found), chosen)
    names = set(chosen.arrays_by_name)
    if choice.datasets:
        names -= auxiliaries(chosen) | matching(chosen, choice.copies, "--copy")
    if not (schema := contents.schema):
        if len(names) > 1 and (fact := next(structure.unknown_conventions(chosen), None)):
            problem = f"{fact}, so it cannot be cut or joined as a whole. {ONE_ARRAY}"
            return replace(chosen, schema=Schema("tied arrays", problem=problem))
        return contents
    unmet = [option for option in choice.needs if option not in schema.allows]
    if len(names) == 1 and not (choice.members or choice.offsets):
        # Attributes that the output cannot hold are no reason to refuse an order.
        if choice.is_bare and (schema.implied or (choice.reorders and schema.marks)):
            return _by_itself(chosen, schema, no_warning)
        # A square that is asked for alone is cut as any array is, so that none of it is dropped.
        bindings = (d.bindings.get(min(names)) for d in schema.dimensions.values())
        if unmet or schema.problem or any(each and each.is_square for each in bindings):
            if schema.problem and choice.is_everything:  # Nobody asked for one array alone.
                warn(schema.problem)
            return _by_itself(chosen, schema, warn)
    if unmet and not schema.problem:
        plain = "To put the files end to end, drop --merge. " if "--merge" in unmet else ""
        raise UsageError(f"{unmet[0]} cannot go with {schema.convention}. {plain}{ONE_ARRAY}")
    return contents


def _by_itself(contents: Contents, schema: Schema, warn: Warn) -> Contents:
    """Return one array without the attributes that would make readers expect more."""
    changes = {
        group: dict.fromkeys(key for key in own if key in schema.marks)
        for group, own in contents.groups.items()
    }
    if any(changes.values()):
        warn(f"the array is taken by itself, so the output is no {schema.convention}.")
    is_pyramid = schema.convention == ome_metadata.NAME and not schema.problem
    names = ome_metadata.axis_names(contents.groups) if is_pyramid else {}
    variables = (replace(v, dims=names.get(v.name, v.dims)) for v in contents.variables)
    return replace(contents, variables=tuple(variables)).with_changes(changes)
