"""The one concat. A list, coordinates or a manifest only say how the files lie in its grid."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from arraysplit_cli.dataset import Dataset
from arraysplit_cli.engine.job import FileKind, FileSet
from arraysplit_cli.lazy import LazyArray
from arraysplit_cli.lazy.stored import Stored
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.model.transforms import Transform
from arraysplit_cli.partition import OwnCuts, Partition


class _Cell(NamedTuple):
    """How one file stores the arrays that all have."""

    format: str
    names: tuple[str, ...]
    layouts: tuple[Layout, ...]


class Grid:
    """The files to be joined. Those that are alike share their description, as there may be a
    million."""

    def __init__(self, names: Sequence[str]) -> None:
        """Every file has some of the arrays of these names."""
        self.numbers = {name: number for number, name in enumerate(names)}
        self.paths: list[str] = []
        self.cells: list[_Cell | None] = []
        self.lone: dict[str, Variable] = {}
        """Each of these further arrays lies whole in only some files. The first has it so."""
        self._other_layouts: dict[str, dict[int | None, Layout]] = {}
        self.shared: Any = cache(lambda value: value)
        """It returns the first equal value that it was given."""

    def add(self, path: str, format: str | None = None, found: Mapping[str, Variable] = {}) -> None:
        """`found` is what the file has for each array. A missing file has no format."""
        own = [found[name] for name in self.numbers] if format else []
        names, layouts = tuple(v.name for v in own), tuple(self.shared(v.layout) for v in own)
        for name, variable in (pair for pair in found.items() if pair[0] not in self.numbers):
            if self.lone.setdefault(name, variable).layout != variable.layout:
                self._other_layouts.setdefault(name, {})[len(self.paths)] = variable.layout
        self.paths.append(path)
        self.cells.append(self.shared(_Cell(format, names, layouts)) if format else None)

    def concat(
        self,
        contents: Contents,
        partition: Partition,
        order: Sequence[int | None] | None = None,
        transforms: Mapping[str, Sequence[Transform]] = {},
    ) -> Dataset:
        """Return the files as one dataset with these contents, which `partition` cuts into them.

        `order` has the file for each part, or None for a hole. An array may have a transform for
        each file.
        """
        order = range(len(self.paths)) if order is None else order
        paths = ["(no file)" if n is None else self.paths[n] for n in order]
        cells = [None if n is None else self.cells[n] for n in order]
        lone = tuple(variable.name for variable in self.lone.values())
        kinds = {cell: cell and FileKind(cell.format, cell.names + lone) for cell in set(cells)}
        files = FileSet(paths, [kinds[cell] for cell in cells])
        numbers = {name: number for number, name in enumerate([*self.numbers, *self.lone])}
        missing = files.missing

        def lazy(variable: Variable) -> LazyArray:
            name, shape, dtype = variable.name, variable.shape, variable.dtype
            if not variable.has_values:
                return Stored(shape, dtype, Tiling.single(shape, variable.layout))
            number, absent = numbers.get(name, 0), Layout(dtype)  # That has no direct route.
            layouts = [self.lone[name].layout if name in self.lone else absent]
            if others := self._other_layouts.get(name):
                layouts = [others.get(n, layouts[0]) for n in order]
            if name in self.numbers:
                layouts = [cell.layouts[number] if cell else absent for cell in cells]
            tiling = partition.tiling(variable, layouts).present_first(missing)
            stored = Stored(shape, dtype, tiling, number)
            if not (stored.is_plain or tiling.is_diagonal):  # It ends early in some files.
                from arraysplit_cli.conventions.cf.packing import missing_element

                stored.fill = missing_element(variable)
            if name not in transforms:
                return stored
            from arraysplit_cli.lazy.elementwise import Map

            return Map(stored, [() if n is None else transforms[name][n] for n in order], dtype)

        arrays = {variable.name: lazy(variable) for variable in contents.variables}
        return Dataset(self.paths, contents, arrays, files, grid=partition)


def side_by_side(
    contents: Contents, files: Iterable[tuple[str, Contents, Mapping[str, Variable]]]
) -> Dataset:
    """Each array lies whole in one file, which has a path, its contents, and its share of them."""
    grid, homes, depends = Grid(()), dict[str, OwnCuts](), list[str]()
    for number, (path, own, held) in enumerate(files):
        grid.add(path, own.format, held)
        homes |= dict.fromkeys(held, OwnCuts(homes=[number]))
        depends += own.depends
    dataset = grid.concat(contents, replace(Partition.of(contents), own=homes))
    return replace(dataset, depends=depends)
