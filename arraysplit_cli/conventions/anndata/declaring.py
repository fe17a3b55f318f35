"""Declaring the elements that a join adds to an AnnData file, or holds in another encoding."""

from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions.anndata.elements import (
    COLUMN_ORDER,
    ENCODING,
    columns_of,
    index_of_table,
    is_column,
    shape_attribute,
)
from arraysplit_cli.model.bindings import Binding
from arraysplit_cli.model.contents import (
    Attributes,
    Contents,
    Variable,
    ancestors,
    base_of,
    lies_in,
    parent_of,
)
from arraysplit_cli.model.elements import TEXT
from arraysplit_cli.model.layout import DType, Layout


def with_column(
    contents: Contents, column: str, dtype: DType, count: int
) -> tuple[Contents, Variable, Variable]:
    """Declare a column of `count` categories, and return its codes and categories too."""
    table, schema = parent_of(column), contents.schema
    dimension = schema.dimensions[table]
    codes = Variable(f"{column}/codes", (dimension.length,), Layout(dtype))
    categories = Variable(f"{column}/categories", (count,), Layout(TEXT))
    dimension = dimension._replace(bindings={**dimension.bindings, codes.name: Binding(0)})
    schema = schema._replace(
        dimensions={**schema.dimensions, table: dimension},
        categories={**schema.categories, codes.name: categories.name},
        auxiliaries={*schema.auxiliaries, codes.name, categories.name},
        known={*schema.known, codes.name, categories.name},
    )
    changes: dict[str, Attributes] = {
        table: {COLUMN_ORDER: [*columns_of(contents.groups[table]), base_of(column)]},
        column: {**_encoded("categorical"), "ordered": np.False_},
    }
    contents = replace(contents, groups={**contents.groups, column: {}}, schema=schema)
    return (
        contents.with_changes(changes),
        codes.with_attributes(_encoded("array")),
        categories.with_attributes(_encoded("string-array")),
    )


def with_table_of(
    model: Contents, table: str, contents: Contents, like: str
) -> tuple[Contents, dict[str, str]]:
    """Declare another file's table with no columns, and with the index of this file's table `like`.
    Return which array each new one repeats. anndata wants a mask on both indexes or on neither."""
    old, new = str(index_of_table(contents, like)), str(index_of_table(model, table))
    arrays = {
        new + v.name.removeprefix(old): v
        for v in contents.arrays
        if old in (v.name, parent_of(v.name))
    }
    groups = {g: model.groups[g] for g in reversed(ancestors(new)) if g not in contents.groups}
    groups |= {new: contents.groups[old]} if old in contents.groups else {}
    variables = (*contents.variables, *(replace(v, name=name) for name, v in arrays.items()))
    contents = replace(contents, variables=variables, groups={**contents.groups, **groups})
    return contents.with_attributes(table, {COLUMN_ORDER: []}), {
        n: v.name for n, v in arrays.items()
    }


def with_element_of(model: Contents, element: str, contents: Contents) -> Contents:
    """Declare another file's element at this file's lengths. A sparse matrix has no entries."""
    schema, above = model.schema, ancestors(element)
    if parent_of(element) in contents.by_name:
        return contents  # Old files keep a whole table in one array.
    lengths = schema.lengths | contents.schema.lengths
    groups = {g: own for g, own in model.groups.items() if lies_in(g, element)}
    shapes = {v.name: list(v.shape) for v in model.variables if lies_in(v.name, element)}
    for name, shape in shapes.items():
        for dimension in schema.dimensions_of(name):
            shape[schema.dimensions[dimension].bindings[name].axis] = lengths[dimension]
    for matrix in (matrix for matrix in schema.ragged if matrix.label == element):
        shapes = {name: [0] for name in matrix.entries}
        shapes[matrix.offsets] = [lengths[matrix.rows] + 1]
        groups[element] = {**groups[element], **shape_attribute(matrix, groups[element], lengths)}
    coloured = {n.removesuffix("/values") for n, own in schema.colours.items() if own == element}
    for variable in (v for v in contents.arrays if v.name.removesuffix("/values") in coloured):
        shapes[element] = list(variable.shape)
    added = (replace(v, shape=tuple(shapes[v.name])) for v in model.variables if v.name in shapes)
    parents = {g: model.groups[g] for g in reversed(above) if g not in contents.groups}
    contents = replace(
        contents,
        variables=(*contents.variables, *added),
        groups={**contents.groups, **parents, **groups},
    )
    if not is_column(model, element):
        return contents
    columns = [*columns_of(contents.groups[above[0]]), base_of(element)]
    return contents.with_attributes(above[0], {COLUMN_ORDER: columns})


def as_strings(contents: Contents, codes: Variable) -> Contents:
    """Declare the categorical column that has these codes as one of plain strings."""
    column = parent_of(codes.name)
    strings = Variable(column, codes.shape, Layout(TEXT)).with_attributes(_encoded("string-array"))
    others = (v for v in contents.variables if column not in ancestors(v.name))
    groups = {g: own for g, own in contents.groups.items() if not lies_in(g, column)}
    rewritten = {**contents.rewritten, column: tuple(contents.groups[column])}
    return replace(contents, variables=(*others, strings), groups=groups, rewritten=rewritten)


def with_mask(contents: Contents, column: str) -> Contents:
    """Declare a plain column as a nullable one."""
    plain = contents.by_name[column]
    kind = {"b": "boolean", "i": "integer", "u": "integer"}.get(plain.dtype.kind, "string-array")
    mask = Variable(f"{column}/mask", plain.shape, Layout(np.dtype(bool)))
    added = replace(plain, name=f"{column}/values"), mask.with_attributes(_encoded("array"))
    return replace(
        contents,
        variables=(*(variable for variable in contents.variables if variable is not plain), *added),
        groups={**contents.groups, column: _encoded(f"nullable-{kind}", "0.1.0")},
    )


def _encoded(kind: str, version: str = "0.2.0") -> dict[str, str]:
    return {ENCODING: kind, "encoding-version": version}
