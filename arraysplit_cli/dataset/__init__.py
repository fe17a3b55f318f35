"""The dataset: the lazy arrays that a job works on, with all that is known of them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.conventions.dimensions import check_multiples
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.conventions.staggered import staggered_rows
from arraysplit_cli.dataset.files import choose, describe
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.engine.job import FileKind, FileSet
from arraysplit_cli.errors import Refusal
from arraysplit_cli.lazy import LazyArray
from arraysplit_cli.lazy.stored import Stored
from arraysplit_cli.manifest.recipe import Pick, Recipe, with_pick
from arraysplit_cli.model.bindings import Binding, Dimension, owners
from arraysplit_cli.model.box import Box, Shape, halved_to
from arraysplit_cli.model.contents import Contents, Variable, Warn, base_of
from arraysplit_cli.model.elements import table_form
from arraysplit_cli.model.index_map import BLOCK, IndexMap
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.partition import Partition, check_complete

if TYPE_CHECKING:
    from arraysplit_cli.dataset.parts import Parts
    from arraysplit_cli.lazy.matched import Match


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """It is never changed. Each operation returns another, and adds itself to the recipe."""

    paths: Sequence[str]
    """This is the file or the manifest, or else the listed files in the order of their join."""
    contents: Contents
    arrays: Mapping[str, LazyArray]
    """Each variable has one, of its own shape and dtype."""
    files: FileSet
    recipe: Recipe = Recipe()
    depends: Sequence[str] = ()
    """These further files must not change while a job runs."""
    grid: Partition | None = None
    """Several files lie so."""
    parts: "Parts | None" = None
    """The files are the parts of this manifest."""
    listed_parts: "Sequence[tuple[Parts, Collection[int]]]" = ()
    """Of these splits, the parts with these numbers were listed."""
    order_doubt: str | None = None
    """If a list with an entry for each row could follow two orders, this says so of its {path}."""
    matches: "Mapping[str, Match]" = field(default_factory=dict)
    """On these dimensions, the files have their indices in these places."""
    base: "Dataset | None" = None
    """This is what `opened` gives, unless the dataset is still so."""

    @staticmethod
    def of_file(path: str, contents: Contents) -> "Dataset":
        """A dry run on a shape has no file, and so the empty path."""
        arrays = {
            v.name: Stored(v.shape, v.dtype, Tiling.single(v.shape, v.layout), number)
            for number, v in enumerate(contents.variables)
        }
        files = FileSet([path or "--shape"], [FileKind(contents.format, tuple(arrays))])
        return Dataset([path] if path else [], contents, arrays, files, depends=contents.depends)

    @staticmethod
    def open(path: str, choice: ArrayChoice, warn: Warn) -> "Dataset":
        contents = choose(path, describe(path, choice.raw), choice, warn)
        return replace(Dataset.of_file(path, contents), recipe=Recipe(choice))

    @property
    def label(self) -> str:
        return (self.paths or self.files.paths)[0]

    @property
    def all_paths(self) -> list[str]:
        return [*self.files.paths, *self.depends]

    @property
    def variables(self) -> Mapping[str, Variable]:
        return self.contents.by_name

    @property
    def table_form(self) -> Mapping[str, Any]:
        """This is empty unless the dataset is a table."""
        rows = self.contents.variables[:1]
        return table_form(rows[0].dtype) if rows else {}

    @property
    def opened(self) -> "Dataset":
        """The dataset was so before its recipe's picks and casts."""
        return self.base or self

    @property
    def stored(self) -> "Dataset":
        """The files hold these arrays, before any of their rows are dropped or put in order."""
        return self.base.stored if self.base else self

    def as_opened(self) -> "Dataset":
        """Return the same arrays, as those that later picks count from."""
        return replace(self, base=self, recipe=self.recipe._replace(picks=(), orders={}))

    def joined_dimensions(self) -> list[Dimension]:
        """Return the dimensions along which the files lie, with their lengths as they are now."""
        found, schema = [], self.contents.schema
        for dimension in map(self.grid.dimension, range(len(self.grid.cuts))) if self.grid else ():
            held = ((self.variables.get(n), own.axis) for n, own in dimension.bindings.items())
            lengths = [variable.shape[axis] for variable, axis in held if variable]
            if lengths or dimension.name in schema.dimensions:
                found.append(schema.declared(dimension._replace(length=max(lengths, default=0))))
        return found

    def rows_of(self, dimension: Dimension, since_stored: bool = False) -> IndexMap | None:
        """Return the indices that were taken of a dimension, if any."""
        picks = (pick.rows for pick in self.recipe.picks[::-1] if pick.dimension.meets(dimension))
        rows = next(picks, None)
        earlier = self.base.rows_of(dimension, True) if since_stored and self.base else None
        if earlier is None or rows is None:
            return earlier if rows is None else rows
        return earlier.then(rows)

    def rows_since_opened(self, dimension: Dimension) -> tuple[int, IndexMap | None]:
        """Return the length that a dimension had, and the indices that all picks have left."""
        if not (picks := [pick for pick in self.recipe.picks if pick.dimension.meets(dimension)]):
            return dimension.length, None
        return picks[0].dimension.length, reduce(IndexMap.then, (pick.rows for pick in picks))

    def take(self, dimension: Dimension, rows: IndexMap) -> "Dataset":
        """Return the dataset with these indices of a dimension.

        Ragged arrays wait until the job knows its cuts, so that their offsets are read only once.
        """
        from arraysplit_cli.lazy.take import take

        before, changed = self.contents, {}
        dimension, indices = before.schema.declared(dimension), rows.indices
        if dimension.step > 1 and isinstance(indices, range) and indices.step > 0:
            ends = [indices.start, *([indices.stop] if indices.step == 1 else [])]
            check_multiples(dimension, ends, "the selection", "Use --slice with those")
        for name in filter(dimension.bindings.__contains__, self.variables):
            variable, array = self.variables[name], self.arrays[name]
            binding = dimension.bindings[name]
            if more := self.surplus(name, binding.axis, dimension):
                own = IndexMap(staggered_rows(before, variable.dim(binding.axis), indices, more))
            else:
                own = _own_rows(variable, binding, dimension.length, rows)
            for axis in binding.axes:
                array = take(array, axis, own)
            changed[name] = variable.resized(array.shape), array
        picks = with_pick(self.recipe.picks, Pick(dimension, rows))
        dataset = replace(self.with_arrays(changed), recipe=self.recipe._replace(picks=picks))
        if dimension.name not in before.schema.dimensions:
            return dataset
        name = str(dimension.name)
        contents = replace(dataset.contents, schema=before.schema.resized({name: len(rows)}))
        if members := before.schema.members:
            from arraysplit_cli.conventions.members import with_members

            contents = with_members(contents, [members[index] for index in indices])
        return replace(dataset, contents=updated(contents, Change(before, held={name: indices})))

    def surplus(self, name: str, axis: int, dimension: Dimension) -> int:
        """Return how much longer an array is than a dimension on whose sibling it lies."""
        variable = self.variables[name]
        is_beside = dimension.name and base_of(variable.dim(axis) or "") not in ("", dimension.name)
        more = variable.shape[axis] - dimension.length
        return more if is_beside and abs(more) == 1 and not self.contents.schema else 0

    def cropped(self, dimension: Dimension, window: range) -> "Dataset":
        """Return the dataset without the ends of a dimension, and with true attributes."""
        dataset = self.take(dimension, IndexMap(window))
        change = Change(self.contents, [dimension], indices=[window])
        return replace(dataset, contents=updated(dataset.contents, change))

    def with_contents(self, **changes: Any) -> "Dataset":
        return replace(self, contents=replace(self.contents, **changes))

    def with_variables(self, variables: Iterable[Variable]) -> "Dataset":
        """Return the dataset with only these arrays, and with them described so."""
        return self.with_contents(variables=tuple(variables))

    def with_arrays(self, changed: Mapping[str, tuple[Variable, LazyArray]]) -> "Dataset":
        variables = (
            changed[v.name][0] if v.name in changed else v for v in self.contents.variables
        )
        contents = replace(self.contents, variables=tuple(variables))
        arrays = {**self.arrays, **{variable.name: array for variable, array in changed.values()}}
        return replace(self, contents=contents, arrays=arrays, base=self.opened)

    def renamed(self, old: str, new: str) -> "Dataset":
        """The files keep their own name for the array."""
        variable = replace(self.variables[old], name=new)
        grid = self.grid and replace(self.grid, axes={**self.grid.axes, new: self.grid.axes[old]})
        return replace(self.with_arrays({old: (variable, self.arrays[old])}), grid=grid, base=None)

    def with_values(self, name: str, values: Values) -> "Dataset":
        """Return the dataset with these values in the place of a small array's own."""
        from arraysplit_cli.lazy.rows import Constant

        variable = self.variables[name]
        fill = variable.fill if values.dtype == variable.dtype else None
        variable = replace(variable, shape=values.shape, fill=fill).with_dtype(values.dtype)
        return self.with_arrays({name: (variable, Constant(self.arrays[name], values))})

    def blocks(self, name: str, block: Shape = ()) -> Iterator[Values]:
        """Yield the values of an array in blocks, which by default hold many whole rows."""
        array = self.arrays[name]
        block = block or (BLOCK, *(max(n, 1) for n in array.shape[1:]))[: len(array.shape)]
        with OpenFiles(self.files) as files:
            for box in Box.of(array.shape).tiles(block):
                yield array.read_box(files, box)

    def boxes(self, name: str, most: int) -> Iterator[tuple[Box, Values]]:
        """Yield the blocks of a large array, of so many elements at most, with their places."""
        block = halved_to(shape := self.arrays[name].shape, most)
        return zip(Box.of(shape).tiles(block), self.blocks(name, block), strict=True)

    def values(self, name: str, rows: slice = slice(None)) -> Values:
        """Return these rows of an array, or all of one that is known to be small."""
        return DatasetReader(self)(name, rows)

    def change(self, dimensions: Sequence[Dimension], warn: Warn) -> Change:
        """Return the change in which these dimensions of the dataset get another extent."""
        read = DatasetReader(self, is_lenient=True)
        return Change(self.contents, dimensions, warn, read, choice=self.recipe.choice)

    @property
    def convention(self) -> str | None:
        schema = self.contents.schema
        return schema.convention if schema and not schema.problem else None

    def bindings_of(self, cut: Sequence[Dimension]) -> dict[str, dict[str, str]]:
        """Say how each array is bound to these dimensions, and to any joined or picked one."""
        picked = (pick.dimension for pick in self.recipe.picks)
        joined = self.joined_dimensions() if self.files.paths[1:] else []
        schema = self.contents.schema
        inside = owners(schema.members, self.variables) if schema.members else {}
        return {
            dimension.label: {
                variable.name: "member"
                if variable.name in inside
                else schema.binding_word(dimension, variable.name)
                for variable in self.contents.arrays
            }
            for dimension in (*joined, *picked, *cut)
        }

    def check_list(self, path: str) -> None:
        if self.order_doubt:
            raise Refusal(self.order_doubt.replace("{path}", path))


class DatasetReader:
    """It reads rows of a dataset's arrays. Within `kept_open`, all reads share the open files,
    since to open a file of many arrays for each of them takes quadratic time."""

    def __init__(self, dataset: Dataset, is_lenient: bool = False) -> None:
        """If it `is_lenient`, what cannot be read is empty, and the job itself says why."""
        self._dataset, self._ignored = dataset, (Refusal,) if is_lenient else ()
        self._files: OpenFiles | None = None

    @contextmanager
    def kept_open(self) -> Iterator[OpenFiles]:
        if self._files is not None:
            yield self._files
            return
        with OpenFiles(self._dataset.files) as files:
            self._files = files
            try:
                yield files
            finally:
                self._files = None

    def __call__(self, name: str, rows: slice = slice(None)) -> Values:
        array = self._dataset.arrays[name]
        box = Box.of(array.shape).rows(rows)
        with suppress(*self._ignored), self.kept_open() as files:
            return np.empty(box.shape, array.dtype) if box.is_empty else array.read_box(files, box)
        return np.empty(0, array.dtype)


def is_bare(contents: Contents) -> bool:
    facts = (v.attributes or v.dims for v in contents.variables)
    return not (
        contents.schema or contents.variables[1:] or any([*contents.groups.values(), *facts])
    )


def updated(contents: Contents, change: Change) -> Contents:
    """Let every convention answer to a change. A bare array follows none, and imports none."""
    if is_bare(contents):
        return contents
    from arraysplit_cli.conventions import registry

    with change.read.kept_open() if isinstance(change.read, DatasetReader) else nullcontext():
        return registry.updated(contents, change)


def _own_rows(variable: Variable, binding: Binding, whole: int, rows: IndexMap) -> IndexMap:
    """Return the indices of one array that go with these of a dimension of the length `whole`."""
    length, indices = variable.shape[binding.axis], rows.indices
    if binding.scale and isinstance(indices, range):
        start, stop = (
            length if n >= whole else ceil(n / binding.scale) for n in (indices.start, indices.stop)
        )
        return IndexMap(range(start, stop, indices.step))
    if length < whole and (window := rows.window) is not None:
        return IndexMap(range(length)[window.start : window.stop])
    if variable.has_values and not binding.scale:
        check_complete(variable, binding.axis, whole)
    return rows
