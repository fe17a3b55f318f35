"""The tables of NWB, in which `X_index` holds the end of each row's run in `X`."""

from dataclasses import replace

from arraysplit_cli.conventions.array_choice import ArrayChoice, matching
from arraysplit_cli.conventions.cf.coordinates import text_attribute
from arraysplit_cli.conventions.interface import Convention, Read
from arraysplit_cli.conventions.offsets import check_positions
from arraysplit_cli.errors import list_text
from arraysplit_cli.model.bindings import ENDS, Binding, Dimension, Ragged, Schema
from arraysplit_cli.model.contents import Contents, Variable, Warn, base_of, child_of, parent_of

NAME, _INDEX = "a table of NWB", "_index"


def _bind(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: Read, warn: Warn
) -> Contents | None:
    """Each table with a ragged column is a dimension, which is named as its group."""
    arrays = {variable.name: variable for variable in chosen.arrays if variable.shape}
    indices = [n for n in arrays if n.endswith(_INDEX) and n.removesuffix(_INDEX) in arrays]
    ids = {v.name: v for v in whole.arrays if base_of(v.name) == "id" and len(v.shape) == 1}
    tables = [g for g in dict.fromkeys(map(parent_of, indices)) if child_of(g, "id") in ids]
    if not (tables and choice.may_follow(NAME)):
        return None
    tables.sort(key=lambda table: base_of(table) != "units")
    dimensions, ragged = dict[str, Dimension](), list[Ragged]()
    for table in tables:
        name = base_of(table) if base_of(table) not in dimensions else table
        name, own = name or "rows", [n for n in indices if parent_of(n) == table]
        for index in own:
            check_positions(arrays[index], "offsets")
            values = index.removesuffix(_INDEX)
            ragged += [] if values in own else [Ragged(values, index, (values,), name, form=ENDS)]
        tied = {*own, *(index.removesuffix(_INDEX) for index in own)}
        columns = {n: Binding(0) for n in arrays if parent_of(n) == table and n not in tied}
        length = ids[child_of(table, "id")].shape[0]
        dimensions[name] = Dimension(name, length, columns, problem=_problem(table, own, arrays))
    inside = {name for name in arrays if parent_of(name) in tables}
    others = arrays.keys() - inside - matching(chosen, choice.copies, "--copy")
    problem = None
    if (tables[1:] or others) and not choice.has_axis and choice.earlier is None:
        problem = (
            f"it has more than one table or series. Name the table to work on, of "
            f"{list_text(list(dimensions))}, with --axis, or choose arrays with --dataset."
        )
    schema = Schema(
        NAME,
        tuple(dimensions),
        dimensions,
        ragged=ragged,
        auxiliaries=set(indices),
        known={variable.name for variable in chosen.arrays},
        problem=problem,
    )
    return replace(chosen, schema=schema)


def _problem(table: str, indices: list[str], arrays: dict[str, Variable]) -> str | None:
    for twice in (index for index in indices if index.removesuffix(_INDEX) in indices):
        column = twice.removesuffix(2 * _INDEX)
        return f"{column} is ragged twice over. Leave it out with --exclude '{column}*'."
    for variable in arrays.values():
        is_region = text_attribute(variable, "neurodata_type") == "DynamicTableRegion"
        if is_region and base_of(variable.name) == base_of(table):
            return f"{variable.name} numbers the rows of {table}. Use --exclude {variable.name}."
    return None


NWB_TABLES = Convention(_bind)
