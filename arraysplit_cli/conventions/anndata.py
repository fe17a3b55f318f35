"""AnnData, in HDF5 or Zarr: matrices and tables that share the axes `obs` and `var`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from arraysplit_cli.conventions.array_choice import (
    ArrayChoice,
    matching,
    with_chosen_groups,
    with_only,
)
from arraysplit_cli.conventions.interface import Change, Convention
from arraysplit_cli.conventions.sparse import check_matrix
from arraysplit_cli.model.bindings import Binding, Dimension, Ragged, Schema
from arraysplit_cli.model.casting import family
from arraysplit_cli.model.contents import (
    Attributes,
    Contents,
    Variable,
    Warn,
    ancestors,
    base_of,
    child_of,
    parent_of,
)
from arraysplit_cli.model.elements import TEXT, string_text
from arraysplit_cli.model.layout import DType, Layout

NAME = "AnnData"
OBS, VAR, RAW_VAR = "obs", "var", "raw/var"
Dimensions = tuple[str | None, ...]

_ELEMENTS: Mapping[str, Dimensions] = {
    "X": (OBS, VAR),
    "obs": (OBS,),
    "var": (VAR,),
    # `raw` keeps all its variables, whichever the rest has. Old files spell its names with a dot.
    "raw/X": (OBS,),
    "raw.X": (OBS,),
}
_MAPPINGS: Mapping[str, Dimensions] = {
    "layers": (OBS, VAR),
    "obsm": (OBS,),
    "varm": (VAR,),
    "obsp": (OBS, OBS),
    "varp": (VAR, VAR),
}
_OF_RAW: dict[str, Dimensions] = {"raw/X": (OBS, RAW_VAR), RAW_VAR: (RAW_VAR,)}
"""Only a join that matches names changes the variables of `raw`."""
_ENCODING, _COLUMNS, _OLD_CATEGORIES = "encoding-type", "column-order", "__categories"
_OLD_GRAPHS = ("uns/neighbors/distances", "uns/neighbors/connectivities")
DROPS_UNUSED, _CUTS_OLD_GRAPHS = "drops_unused_categories", "cuts_old_graphs"
"""The splits of 0.2 lack these facts, and so are read as they were made."""
NUMBERED = "has the numbered keys that anndata writes with compat='0.14'"


def _update(contents: Contents, change: Change) -> Contents:
    """A sparse matrix has its shape in an attribute."""
    for matrix in contents.schema.ragged if contents.schema.convention == NAME else ():
        attributes, names = contents.groups.get(matrix.label, {}), matrix.dimensions
        if change.held.keys() & names and _shape_key(attributes) in attributes:
            lengths = contents.schema.lengths | {
                name: len(own) for name, own in change.held.items()
            }
            contents = contents.with_attributes(
                matrix.label, _shape_of(matrix, attributes, lengths)
            )
    return contents


def _shape_of(matrix: Ragged, attributes: Attributes, lengths: Mapping[str, int]) -> Attributes:
    key, step = _shape_key(attributes), 1 if _encoding(attributes) == "csr_matrix" else -1
    shape = [lengths[name] for name in matrix.dimensions[::step]]
    return {key: shape if isinstance(attributes[key], list) else np.array(shape, np.int64)}


def _prune(contents: Contents) -> Contents:
    if contents.schema.convention != NAME:
        return contents
    paths = {path for v in contents.variables for path in (v.name, *ancestors(v.name))}
    for table, attributes in contents.groups.items():
        names = _columns(attributes)
        if (kept := [name for name in names if child_of(table, name) in paths]) != names:
            contents = contents.with_attributes(table, {_COLUMNS: kept})
    return contents


def _columns(table: Attributes) -> list[str]:
    return list(map(string_text, np.atleast_1d(table.get(_COLUMNS, ())).tolist()))


def indexes(contents: Contents) -> set[str]:
    """Return the arrays that name the rows of tables. Those in `obsm` repeat the names of `obs`."""
    return set(Elements(contents, has_old_graphs=False).tables.values())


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
        table: {_COLUMNS: [*_columns(contents.groups[table]), base_of(column)]},
        column: {**_encoded("categorical"), "ordered": np.False_},
    }
    return (
        replace(contents, groups={**contents.groups, column: {}}, schema=schema).with_changes(
            changes
        ),
        codes.with_attributes(_encoded("array")),
        categories.with_attributes(_encoded("string-array")),
    )


def _encoded(kind: str, version: str = "0.2.0") -> dict[str, str]:
    return {_ENCODING: kind, "encoding-version": version}


def optional_elements(contents: Contents) -> list[str]:
    """Return the elements that a file can do without, with the columns of a table in its order."""
    found = Elements(contents, has_old_graphs=False, binds_raw=True)
    elements = [path for path in found.children.get("", ()) if path in ("X", "raw")]
    for group in (*_MAPPINGS, "raw/varm"):
        elements += found.children.get(group, ())
    for table in found.tables:
        elements += (child_of(table, name) for name in _columns(contents.groups[table]))
    elements += found.children.get("uns", ())
    return elements


def is_column(contents: Contents, path: str) -> bool:
    return base_of(path) in _columns(contents.groups.get(parent_of(path), {}))


def index_of_table(contents: Contents, path: str) -> str | None:
    own = contents.groups.get(path, {})
    return child_of(path, _text(own, "_index")) if _encoding(own) == "dataframe" else None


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
    return contents.with_attributes(table, {_COLUMNS: []}), {n: v.name for n, v in arrays.items()}


def with_element_of(model: Contents, element: str, contents: Contents) -> Contents:
    """Declare another file's element at this file's lengths. A sparse matrix has no entries."""
    schema, above = model.schema, ancestors(element)
    if parent_of(element) in {variable.name for variable in contents.variables}:
        return contents  # Old files keep a whole table in one array.
    lengths = schema.lengths | contents.schema.lengths
    groups = {g: own for g, own in model.groups.items() if element in (g, *ancestors(g))}
    shapes = {
        v.name: list(v.shape) for v in model.variables if element in (v.name, *ancestors(v.name))
    }
    for name, shape in shapes.items():
        for dimension in schema.dimensions_of(name):
            shape[schema.dimensions[dimension].bindings[name].axis] = lengths[dimension]
    for matrix in (matrix for matrix in schema.ragged if matrix.label == element):
        shapes = {name: [0] for name in matrix.entries} | {
            matrix.offsets: [lengths[matrix.rows] + 1]
        }
        groups[element] = {**groups[element], **_shape_of(matrix, groups[element], lengths)}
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
    columns = [*_columns(contents.groups[above[0]]), base_of(element)]
    return contents.with_attributes(above[0], {_COLUMNS: columns})


def as_strings(contents: Contents, codes: Variable) -> Contents:
    """Declare the categorical column that has these codes as one of plain strings."""
    column = parent_of(codes.name)
    strings = Variable(column, codes.shape, Layout(TEXT)).with_attributes(_encoded("string-array"))
    others = (v for v in contents.variables if column not in ancestors(v.name))
    groups = {g: own for g, own in contents.groups.items() if column not in (g, *ancestors(g))}
    rewritten = {**contents.rewritten, column: tuple(contents.groups[column])}
    return replace(contents, variables=(*others, strings), groups=groups, rewritten=rewritten)


def with_mask(contents: Contents, column: str) -> Contents:
    """Declare a plain column as a nullable one."""
    (plain,) = (variable for variable in contents.variables if variable.name == column)
    kind = {"b": "boolean", "i": "integer", "u": "integer"}.get(plain.dtype.kind, "string-array")
    mask = Variable(f"{column}/mask", plain.shape, Layout(np.dtype(bool)))
    added = replace(plain, name=f"{column}/values"), mask.with_attributes(_encoded("array"))
    return replace(
        contents,
        variables=(*(variable for variable in contents.variables if variable is not plain), *added),
        groups={**contents.groups, column: _encoded(f"nullable-{kind}", "0.1.0")},
    )


def _bind(
    whole: Contents, chosen: Contents, choice: ArrayChoice, read: object, warn: Warn
) -> Contents | None:
    paths = whole.groups.keys() | {variable.name for variable in whole.variables}
    is_marked = _text(whole.groups.get("", {}), _ENCODING) == "anndata"
    is_old = {"X", OBS, VAR} <= paths and whole.format != "npz"
    if not (is_marked or is_old) or not {OBS, VAR} <= paths:
        return None
    names = {variable.name for variable in chosen.variables}
    facts = dict.fromkeys((DROPS_UNUSED, _CUTS_OLD_GRAPHS), True)
    facts = facts if choice.earlier is None else dict(choice.known_facts)
    elements = partial(
        Elements, has_old_graphs=_CUTS_OLD_GRAPHS in facts, binds_raw="--match" in choice.needs
    )
    everything = elements(whole)
    if not all(name in everything.tables or name in everything.arrays for name in (OBS, VAR)):
        return None
    raw = {name for name in names if name.startswith("raw/")}
    # Without `raw/X`, anndata would show `X` in its place, or fail.
    lacks_raw = raw and "raw/X" in paths - names - chosen.groups.keys()
    if lacks_raw and raw < names:
        warn("raw means nothing without raw/X, so all of it is left out.")
        chosen = with_only(chosen, names := names - raw)
    implied = {
        index
        for table, index in everything.tables.items()
        if index not in names and (table in (OBS, VAR) or table in chosen.groups)
    }
    if "raw/X" in chosen.groups or "raw/X" in names:
        implied |= {
            index for table, index in everything.tables.items() if table == "raw/var"
        } - names
    implied |= {everything.masks[index] for index in implied if index in everything.masks} - names
    contents = chosen
    if implied:
        contents = with_chosen_groups(with_only(whole, names | implied), choice)
    found = everything if contents is whole else elements(contents)
    own = [v for v in chosen.arrays if v.name not in matching(chosen, choice.copies, "--copy")]
    dimensions: tuple[str, ...] = OBS, VAR
    if len(own) == 1 and choice.datasets:
        dimensions = found.dimensions_of_lone(own[0].name)
    data = found.data or {variable.name for variable in own}
    stored = {variable.name for variable in whole.arrays}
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
        auxiliaries=(names | implied) - data,
        implied=implied,
        known=set(filter(_is_own, names | implied)),
        own_keys=("shape", "h5sparse_shape"),
        marks=(_ENCODING, "encoding-version", _COLUMNS, "_index", "shape"),
        allows={"--match", "--label"},
        suffixes={"hdf5": ".h5ad"},
        facts=facts,
        problem=found.problem,
    )
    return _prune(replace(contents, schema=schema))


class Elements:
    """It walks through the elements of a file, and notes how each lies on the dimensions."""

    def __init__(self, contents: Contents, has_old_graphs: bool, binds_raw: bool = False) -> None:
        self.groups = contents.groups
        self.arrays = {variable.name: variable for variable in contents.arrays}
        self.children: dict[str, list[str]] = {}
        for path in (*filter(None, self.groups), *self.arrays):
            self.children.setdefault(parent_of(path), []).append(path)
        self.lengths: dict[str, int] = {}
        self.bindings: dict[str, dict[str, Binding]] = {OBS: {}, VAR: {}, RAW_VAR: {}}
        self.matrices: list[Ragged] = []
        self.categories: dict[str, str] = {}
        self.masks: dict[str, str] = {}
        self.tables: dict[str, str] = {}
        """Each table has its index."""
        self.parts: dict[str, set[str]] = {}
        """Each of these elements is made of these arrays, and means nothing without one."""
        self.data: set[str] = set()
        self.problem: str | None = None
        elements, mappings = dict(_ELEMENTS), dict(_MAPPINGS)
        if binds_raw:
            elements, mappings["raw/varm"] = elements | _OF_RAW, (RAW_VAR,)
        for path in (OBS, VAR, RAW_VAR):
            self._add(path, elements.get(path, ()))
        for path in ("X", "raw/X", "raw.X"):
            self._add(path, elements[path], is_data=True)
        for group, dimensions in mappings.items():
            if is_numbered(self.groups.get(group, {})):
                self._cannot_cut(group, NUMBERED)
                continue
            is_record = group in self.arrays  # Old files keep all of `obsm` in one array.
            for path in [group] if is_record else self.children.get(group, ()):
                self._add(path, dimensions, is_data=group == "layers")
        for path in _OLD_GRAPHS if has_old_graphs else ():
            self._add(path, (OBS, OBS))

    def is_by_rows(self, matrix: Ragged) -> bool:
        return _encoding(self.groups[matrix.label]) == "csr_matrix"

    def colours(self) -> dict[str, str]:
        """scanpy keeps a colour for each category of a column, in their order."""
        found: dict[str, str] = {}
        for codes, categories in self.categories.items():
            column = parent_of(codes) if base_of(codes) == "codes" else codes
            own = self.arrays.get(f"uns/{base_of(column)}_colors")
            own = own if own and family(own.dtype) == "text" else None
            if (
                own
                and own.shape == self.arrays[categories].shape
                and own.name not in found.values()
            ):
                found[categories] = own.name
        return found

    def _add(self, path: str, dimensions: Dimensions, is_data: bool = False) -> None:
        if path in self.arrays:
            self._add_array(path, dimensions)
            self.data |= {path} if is_data else set()
        if (attributes := self.groups.get(path)) is None:
            return
        encoding = _encoding(attributes)
        inner = {base_of(child): child for child in self.children.get(path, ())}
        if is_numbered(attributes):
            self._cannot_cut(path, NUMBERED)
        elif encoding in ("csr_matrix", "csc_matrix"):
            self.parts[path] = {child_of(path, name) for name in ("data", "indices", "indptr")}
            self._add_matrix(path, encoding == "csr_matrix", dimensions)
            self.data |= {child_of(path, "data")} if is_data else set()
        elif encoding == "dataframe" or "_index" in attributes:
            self._add_table(path, inner, dimensions[:1])
        elif encoding == "categorical":
            codes, categories = child_of(path, "codes"), child_of(path, "categories")
            self._add(codes, dimensions)
            self._add(categories, ())  # With pandas 3, they may be strings that have a mask.
            self.parts[path] = set(inner.values()) | self.parts.get(categories, set())
            if codes in self.arrays and (values := self._values(categories)):
                self.categories[codes] = values
        elif encoding.startswith("nullable-"):
            self.parts[path] = set(inner.values())
            for child in inner.values():
                self._add(child, dimensions)
            self.masks[child_of(path, "values")] = child_of(path, "mask")
        elif dimensions and inner:
            kind = _text(attributes, _ENCODING) or "unknown"
            self._cannot_cut(path, f"has the encoding {kind}, which cannot be cut or joined")

    def _cannot_cut(self, path: str, fact: str) -> None:
        self.problem = f"{path} {fact}. Leave it out with --exclude {path}."

    def _add_array(self, path: str, dimensions: Dimensions) -> None:
        shape = self.arrays[path].shape
        if is_square := bool(shape) and dimensions[1:] == dimensions[:1] != ():
            dimensions = dimensions[:1]
        for axis, (name, length) in enumerate(zip(dimensions, shape, strict=False)):
            assert name is not None
            self.bindings[name][path] = Binding(axis, is_square=is_square)
            self.lengths.setdefault(name, length)

    def _add_table(self, path: str, columns: dict[str, str], dimensions: Dimensions) -> None:
        if index := self._values(child_of(path, _text(self.groups[path], "_index") or "_index")):
            self.tables[path] = index
        for name, column in sorted(columns.items(), key=lambda pair: pair[1] != index):
            if name != _OLD_CATEGORIES:
                self._add(column, dimensions)
            if (old := f"{path}/{_OLD_CATEGORIES}/{name}") in self.arrays:
                self.categories[column] = old

    def _values(self, path: str) -> str | None:
        """Return an element's array of values, which lies in a group if it has a mask."""
        return next(filter(self.arrays.__contains__, (path, child_of(path, "values"))), None)

    def _add_matrix(self, path: str, is_csr: bool, dimensions: Dimensions) -> None:
        shape = np.asarray(self.groups[path].get(_shape_key(self.groups[path]), ()))
        if (
            shape.shape != (2,)
            or shape.dtype.kind not in "iu"
            or self.parts[path] - self.arrays.keys()
        ):
            self._cannot_cut(path, "is no whole sparse matrix")
            return
        first, second = (*dimensions, f"the columns of {path}")[:2]
        assert first and second
        for name, length in zip((first, second), shape.tolist(), strict=True):
            if self.lengths.setdefault(name, length) != length:
                known = f"{name} has the length {self.lengths[name]:,}"
                self._cannot_cut(path, f"has the shape {tuple(shape.tolist())}, and {known}")
        rows, columns = (first, second) if is_csr else (second, first)
        data, keys, offsets = (child_of(path, name) for name in ("data", "indices", "indptr"))
        self.matrices.append(Ragged(path, offsets, (data,), rows, keys, columns))
        check_matrix(self.matrices[-1], self.arrays)

    def dimensions_of_lone(self, path: str) -> tuple[str, ...]:
        """The axes of one chosen array count as they do in that array."""
        names: list[str] = []
        for axis, length in enumerate(self.arrays[path].shape):
            own = (
                n for n, each in self.bindings.items() if path in each and each[path].axis == axis
            )
            names.append(name := next(own, str(axis)))
            if name not in self.lengths:
                self.lengths[name], self.bindings[name] = length, {path: Binding(axis)}
        return tuple(names)


def is_numbered(attributes: Attributes) -> bool:
    """Whether a group numbers its members, and lists their names and its shape apart from them."""
    encoding = _text(attributes, _ENCODING), _text(attributes, "encoding-version")
    return encoding in (("dataframe", "0.3.0"), ("dict", "0.2.0"))


def _is_own(path: str) -> bool:
    return path.split("/")[0].split(".")[0] in (*_ELEMENTS, *_MAPPINGS, "raw", "uns")


def _text(attributes: Attributes, key: str) -> str:
    return value if isinstance(value := attributes.get(key), str) else ""


def _encoding(attributes: Attributes) -> str:
    return _text(attributes, _ENCODING) or f"{_text(attributes, 'h5sparse_format')}_matrix"


def _shape_key(attributes: Attributes) -> str:
    return "shape" if "shape" in attributes else "h5sparse_shape"


ANNDATA = Convention(_bind, _update, _prune)
