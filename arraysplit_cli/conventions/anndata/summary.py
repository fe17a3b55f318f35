"""The elements of an AnnData file as its users know them, in the place of their arrays."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from arraysplit_cli.conventions.anndata.elements import Elements, encoding_of, matrix_shape
from arraysplit_cli.conventions.interface import Read
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Contents, base_of, parent_of
from arraysplit_cli.model.elements import dtype_text, string_text

_CATEGORIES, _NAMES = 12, 3


class Element(NamedTuple):
    name: str
    """This path is what --dataset, --by and --select take."""
    kind: str
    shape: Shape
    dtype: str
    total: int | None = None
    """A sparse matrix has so many entries, and a categorical column so many categories."""
    values: tuple[str, ...] = ()
    """These are the first categories, or the first names of an index."""

    @property
    def text(self) -> str:
        listed = ", ".join(value[:40] for value in self.values)
        if self.kind == "categorical":
            more = ", ..." if len(self.values) != self.total else ""
            return f"{self.total:,} categories: {listed}{more}"
        if self.kind == "index":
            return f"{self.shape}  {listed}, ..." if listed else str(self.shape)
        kind = "" if self.kind == "array" else f"  {self.kind}"
        entries = "" if self.total is None else f" with {self.total:,} entries"
        return f"{self.shape}  {self.dtype[:200]}{kind}{entries}"


def elements_of(contents: Contents, read: Read) -> Iterator[Element]:
    found = Elements(contents, has_old_graphs=True)
    arrays, matrices = found.arrays, {matrix.values[0] for matrix in found.matrices}
    inner = {name for own in found.parts.values() for name in own} | {*found.categories.values()}

    def first(name: str, count: int) -> tuple[str, ...]:
        with suppress(Refusal):  # A listing must not fail on values.
            items = read(name, slice(count)).ravel().tolist() if arrays[name].shape else []
            return tuple(string_text(i) if isinstance(i, bytes) else str(i) for i in items)
        return ()

    for name, variable in arrays.items():
        shape, dtype, path = variable.shape, dtype_text(variable.dtype), parent_of(name)
        if name in matrices:
            shape = tuple(matrix_shape(contents.groups[path]).tolist())
            kind = encoding_of(contents.groups[path]).removesuffix("_matrix").upper()
            yield Element(path, kind, shape, dtype, variable.nbytes // variable.dtype.itemsize)
        elif names := found.categories.get(name):
            path, own = path if base_of(name) == "codes" else name, arrays[names]
            count = own.shape[0] if own.shape else 0
            values = first(names, _CATEGORIES)
            yield Element(path, "categorical", shape, dtype_text(own.dtype), count, values)
        elif name in found.tables.values():
            path = path if name in inner else name
            yield Element(path, "index", shape, dtype, values=first(name, _NAMES))
        elif name in found.masks and base_of(path) != "categories":
            yield Element(path, "nullable", shape, dtype)
        elif name not in inner:
            yield Element(name, "array", shape, dtype)
