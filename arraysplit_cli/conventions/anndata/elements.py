"""The elements of an AnnData file, and how each lies on the dimensions `obs` and `var`."""

from collections.abc import Mapping

import numpy as np

from arraysplit_cli.conventions.attribute_values import text_in
from arraysplit_cli.conventions.sparse import check_matrix
from arraysplit_cli.model.bindings import Binding, Ragged
from arraysplit_cli.model.casting import family
from arraysplit_cli.model.contents import Attributes, Contents, base_of, child_of, parent_of
from arraysplit_cli.model.elements import string_text
from arraysplit_cli.model.layout import Values

OBS, VAR, RAW_VAR = "obs", "var", "raw/var"
ENCODING, COLUMN_ORDER, _OLD_CATEGORIES = "encoding-type", "column-order", "__categories"
NUMBERED = "has the numbered keys that anndata writes with compat='0.14'"
Dimensions = tuple[str, ...]

_ELEMENTS: Mapping[str, Dimensions] = {
    "X": (OBS, VAR),
    "obs": (OBS,),
    "var": (VAR,),
    # `raw` keeps all its variables, whichever the rest has. Old files spell its names with a dot.
    "raw/X": (OBS,),
    "raw.X": (OBS,),
}
MAPPINGS: Mapping[str, Dimensions] = {
    "layers": (OBS, VAR),
    "obsm": (OBS,),
    "varm": (VAR,),
    "obsp": (OBS, OBS),
    "varp": (VAR, VAR),
}
_OF_RAW: dict[str, Dimensions] = {"raw/X": (OBS, RAW_VAR), RAW_VAR: (RAW_VAR,)}
"""Only a join that matches names changes the variables of `raw`."""
_OLD_GRAPHS = ("uns/neighbors/distances", "uns/neighbors/connectivities")


class Elements:
    """It walks through the elements of a file, and notes how each lies on the dimensions."""

    def __init__(self, contents: Contents, has_old_graphs: bool, binds_raw: bool = False) -> None:
        self.groups, self.arrays = contents.groups, contents.arrays_by_name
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
        elements, mappings = dict(_ELEMENTS), dict(MAPPINGS)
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

    def colours(self) -> dict[str, str]:
        """scanpy keeps a colour for each category of a column, in their order."""
        found: dict[str, str] = {}
        for codes, categories in self.categories.items():
            column = parent_of(codes) if base_of(codes) == "codes" else codes
            own = self.arrays.get(f"uns/{base_of(column)}_colors")
            if not own or own.name in found.values():
                continue
            if family(own.dtype) == "text" and own.shape == self.arrays[categories].shape:
                found[categories] = own.name
        return found

    def _add(self, path: str, dimensions: Dimensions, is_data: bool = False) -> None:
        if path in self.arrays:
            self._add_array(path, dimensions)
            self.data |= {path} if is_data else set()
        if (attributes := self.groups.get(path)) is None:
            return
        encoding = encoding_of(attributes)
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
            kind = text_in(attributes, ENCODING) or "unknown"
            self._cannot_cut(path, f"has the encoding {kind}, which cannot be cut or joined")

    def _cannot_cut(self, path: str, fact: str) -> None:
        self.problem = f"{path} {fact}. Leave it out with --exclude {path}."

    def _add_array(self, path: str, dimensions: Dimensions) -> None:
        shape = self.arrays[path].shape
        if is_square := bool(shape) and dimensions[1:] == dimensions[:1] != ():
            dimensions = dimensions[:1]
        for axis, (name, length) in enumerate(zip(dimensions, shape, strict=False)):
            self.bindings[name][path] = Binding(axis, is_square=is_square)
            self.lengths.setdefault(name, length)

    def _add_table(self, path: str, columns: dict[str, str], dimensions: Dimensions) -> None:
        if index := self._values(child_of(path, text_in(self.groups[path], "_index") or "_index")):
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
        shape = matrix_shape(self.groups[path])
        is_whole = self.arrays.keys() >= self.parts[path]
        if not (is_whole and shape.shape == (2,) and shape.dtype.kind in "iu"):
            self._cannot_cut(path, "is no whole sparse matrix")
            return
        first, second = (*dimensions, f"the columns of {path}")[:2]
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


def indexes(contents: Contents) -> set[str]:
    """Return the arrays that name the rows of tables. Those in `obsm` repeat the names of `obs`."""
    return set(Elements(contents, has_old_graphs=False).tables.values())


def optional_elements(contents: Contents) -> list[str]:
    """Return the elements that a file can do without, with the columns of a table in its order."""
    found = Elements(contents, has_old_graphs=False, binds_raw=True)
    elements = [path for path in found.children.get("", ()) if path in ("X", "raw")]
    for group in (*MAPPINGS, "raw/varm"):
        elements += found.children.get(group, ())
    for table in found.tables:
        elements += (child_of(table, name) for name in columns_of(contents.groups[table]))
    elements += found.children.get("uns", ())
    return elements


def index_of_table(contents: Contents, path: str) -> str | None:
    own = contents.groups.get(path, {})
    return child_of(path, text_in(own, "_index")) if encoding_of(own) == "dataframe" else None


def is_column(contents: Contents, path: str) -> bool:
    return base_of(path) in columns_of(contents.groups.get(parent_of(path), {}))


def columns_of(table: Attributes) -> list[str]:
    return list(map(string_text, np.atleast_1d(table.get(COLUMN_ORDER, ())).tolist()))


def is_element(path: str) -> bool:
    return path.split("/")[0].split(".")[0] in (*_ELEMENTS, *MAPPINGS, "raw", "uns")


def is_numbered(attributes: Attributes) -> bool:
    """Whether a group numbers its members, and lists their names and its shape apart from them."""
    encoding = text_in(attributes, ENCODING), text_in(attributes, "encoding-version")
    return encoding in (("dataframe", "0.3.0"), ("dict", "0.2.0"))


def encoding_of(attributes: Attributes) -> str:
    return text_in(attributes, ENCODING) or f"{text_in(attributes, 'h5sparse_format')}_matrix"


def shape_key(attributes: Attributes) -> str:
    return "shape" if "shape" in attributes else "h5sparse_shape"


def matrix_shape(attributes: Attributes) -> Values:
    return np.asarray(attributes.get(shape_key(attributes), ()))


def shape_attribute(
    matrix: Ragged, attributes: Attributes, lengths: Mapping[str, int]
) -> Attributes:
    """Return the attribute that gives a sparse matrix these lengths of its dimensions."""
    key, step = shape_key(attributes), 1 if encoding_of(attributes) == "csr_matrix" else -1
    shape = [lengths[name] for name in matrix.dimensions[::step]]
    return {key: shape if isinstance(attributes[key], list) else np.array(shape, np.int64)}
