"""AnnData, in HDF5 or Zarr: matrices and tables that share the axes `obs` and `var`."""

from dataclasses import replace
from functools import partial

from arraysplit_cli.conventions.anndata.elements import (
    COLUMN_ORDER,
    ENCODING,
    OBS,
    RAW_VAR,
    VAR,
    Elements,
    columns_of,
    is_element,
    shape_attribute,
    shape_key,
)
from arraysplit_cli.conventions.array_choice import (
    ArrayChoice,
    matching,
    with_chosen_groups,
    with_only,
)
from arraysplit_cli.conventions.attribute_values import text_in
from arraysplit_cli.conventions.interface import Change, Convention
from arraysplit_cli.model.bindings import Dimension, Schema
from arraysplit_cli.model.contents import Contents, Warn, ancestors, child_of

NAME = "AnnData"
DROPS_UNUSED, _CUTS_OLD_GRAPHS = "drops_unused_categories", "cuts_old_graphs"
"""The splits of 0.2 lack these facts, and so are read as they were made."""


def _update(contents: Contents, change: Change) -> Contents:
    """A sparse matrix has its shape in an attribute."""
    if contents.schema.convention != NAME:
        return contents
    lengths = contents.schema.lengths | {name: len(own) for name, own in change.held.items()}
    for matrix in contents.schema.ragged:
        own = contents.groups.get(matrix.label, {})
        if change.held.keys() & matrix.dimensions and shape_key(own) in own:
            contents = contents.with_attributes(matrix.label, shape_attribute(matrix, own, lengths))
    return contents


def with_true_columns(contents: Contents) -> Contents:
    """Take the columns that a file lacks out of the attributes that list them."""
    if contents.schema.convention != NAME:
        return contents
    paths = {path for v in contents.variables for path in (v.name, *ancestors(v.name))}
    for table, attributes in contents.groups.items():
        names = columns_of(attributes)
        if (kept := [name for name in names if child_of(table, name) in paths]) != names:
            contents = contents.with_attributes(table, {COLUMN_ORDER: kept})
    return contents


def _bind(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: object, warn: Warn
) -> Contents | None:
    paths = whole.groups.keys() | whole.by_name.keys()
    is_marked = text_in(whole.groups.get("", {}), ENCODING) == "anndata"
    is_old = "X" in paths and whole.format != "npz"
    if not ((is_marked or is_old) and {OBS, VAR} <= paths):
        return None
    facts = dict.fromkeys((DROPS_UNUSED, _CUTS_OLD_GRAPHS), True)
    facts = facts if choice.earlier is None else dict(choice.known_facts)
    walk = partial(
        Elements, has_old_graphs=_CUTS_OLD_GRAPHS in facts, binds_raw="--match" in choice.needs
    )
    everything = walk(whole)
    if not all(name in everything.tables or name in everything.arrays for name in (OBS, VAR)):
        return None
    names = set(chosen.by_name)
    raw = {name for name in names if name.startswith("raw/")}
    # Without `raw/X`, anndata would show `X` in its place, or fail.
    lacks_raw = raw and "raw/X" in paths - names - chosen.groups.keys()
    if lacks_raw and raw < names:
        warn("raw means nothing without raw/X, so all of it is left out.")
        chosen = with_only(chosen, names := names - raw)
    contents, implied = chosen, _needed_indexes(everything, chosen)
    if implied:
        contents = with_chosen_groups(with_only(whole, names | implied), choice)
    found = everything if contents is whole else walk(contents)
    own = chosen.arrays_by_name.keys() - matching(chosen, choice.copies, "--copy")
    is_lone = len(own) == 1 and choice.datasets
    dimensions = found.dimensions_of_lone(min(own)) if is_lone else (OBS, VAR)
    stored = set(whole.arrays_by_name)
    broken = [g for g, parts in everything.parts.items() if set() < parts & names < parts & stored]
    if broken := broken or (["raw"] if lacks_raw and raw == names else []):
        found.problem = f"only some of the arrays of {broken[0]} are chosen. Choose all or none."
    labels = {name: found.tables.get(name) for name in (OBS, VAR, RAW_VAR)}
    schema = Schema(
        NAME,
        dimensions,
        {
            name: Dimension(name, length, found.bindings.get(name, {}), labels=labels.get(name))
            for name, length in found.lengths.items()
        },
        ragged=found.matrices,
        categories=found.categories,
        masks=found.masks,
        colours=found.colours(),
        auxiliaries=(names | implied) - (found.data or own),
        implied=implied,
        known=set(filter(is_element, names | implied)),
        own_keys=("shape", "h5sparse_shape"),
        marks=(ENCODING, "encoding-version", COLUMN_ORDER, "_index", "shape"),
        allows={"--match", "--label"},
        suffixes={"hdf5": ".h5ad"},
        facts=facts,
        problem=found.problem,
    )
    return with_true_columns(replace(contents, schema=schema))


def _needed_indexes(everything: Elements, chosen: Contents) -> set[str]:
    """Return the indexes that were not chosen, and without which anndata opens no such file."""
    has_raw = "raw/X" in chosen.groups or "raw/X" in chosen.by_name
    needed = {OBS, VAR, *chosen.groups, *([RAW_VAR] if has_raw else [])}
    found = {index for table, index in everything.tables.items() if table in needed}
    found -= chosen.by_name.keys()
    masks = {everything.masks[index] for index in found if index in everything.masks}
    return found | (masks - chosen.by_name.keys())


ANNDATA = Convention(_bind, _update)
