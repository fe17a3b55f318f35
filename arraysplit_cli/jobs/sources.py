"""Describing the files that a job reads: one source, or the many inputs of a join."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from arraysplit_cli import formats
from arraysplit_cli.conventions.array_choice import ArrayChoice, left_behind, select
from arraysplit_cli.conventions.cf.coordinates import broken_references
from arraysplit_cli.engine.job import FileKind, FileSet
from arraysplit_cli.errors import Refusal, UsageError, about, list_text, naming
from arraysplit_cli.formats import detect
from arraysplit_cli.jobs.storage import resized
from arraysplit_cli.model.box import Box, Shape, replaced
from arraysplit_cli.model.contents import Contents, RawLayout, Variable, Warn
from arraysplit_cli.model.layout import DType, Layout, Values
from arraysplit_cli.model.tiling import Spans, Tiling
from arraysplit_cli.partition import Dimension, Partition, check_complete
from arraysplit_cli.plan import Plan, View
from arraysplit_cli.storage import locate

if TYPE_CHECKING:
    from arraysplit_cli.model.index_map import IndexMap
    from arraysplit_cli.model.transforms import Transform


Picks = Mapping[str, Mapping[int, "IndexMap"]]
"""By name and axis, these are the indices that are taken of each array. A dimension of tied
arrays has an entry too, under its name with a slash before it."""


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """The arrays that a job works on: those of one file or of many, perhaps picked from or cast."""

    path: str | None
    """This is the file, the first of many, or their manifest. A dry run on a shape has none."""
    contents: Contents
    depends: Sequence[str] = ()
    """These further files must not change while the job runs."""
    inputs: "Inputs | None" = None
    partition: Partition | None = None
    """Where there are many inputs, they lie so."""
    whole: "Source | None" = None
    """The arrays are picked or cast from these."""
    picks: Picks = field(default_factory=dict)
    transforms: Mapping[str, Sequence["Transform"]] = field(default_factory=dict)
    """By name, the stored values go through one transform for all inputs, or one for each."""
    spans: Mapping[str, tuple[int, Spans]] = field(default_factory=dict)
    """On one axis, the pieces of these arrays lie otherwise than the partition says."""
    tolerance: float = 0
    """The copies of an array that is kept once may differ by this much, relatively."""
    views: Mapping[str, Sequence[View]] = field(default_factory=dict)
    """By name, these make an array of the one that is stored."""

    @staticmethod
    def of_file(path: str, choice: ArrayChoice, warn: Warn) -> "Source":
        check_raw(choice, path, contents := describe(path, choice.raw))
        contents = choose(path, contents, choice, warn)
        return Source(path, contents, contents.depends)

    @staticmethod
    def of_shape(shape: Shape, dtype: DType) -> "Source":
        return Source(None, Contents("npy", (Variable("", shape, Layout(dtype, flat=True)),)))

    @property
    def label(self) -> str:
        return self.path or "--shape"

    @property
    def convention(self) -> str | None:
        return ties.name if (ties := self.contents.ties) and not ties.problem else None

    @cached_property
    def variables(self) -> Mapping[str, Variable]:
        return {variable.name: variable for variable in self.contents.variables}

    @cached_property
    def stored(self) -> "Source":
        """The files hold these arrays."""
        return self.whole.stored if self.whole else self

    @property
    def all_paths(self) -> list[str]:
        return [*self.files(()).paths, *self.depends]

    def files(self, names: Sequence[str]) -> FileSet:
        """Return the files for a job whose plans are for these variables."""
        if self.inputs:
            return self.inputs.files(names)
        return FileSet([self.label], [FileKind(self.contents.format, tuple(names))])

    def plan(self, name: str, outputs: Tiling) -> Plan:
        variable, stored = self.variables[name], self.stored.variables[name]
        sources = Tiling.single(stored.shape, stored.layout)
        if self.inputs and self.partition:
            layouts = self.inputs.layouts_of(stored) if stored.has_values else [stored.layout]
            sources = self.partition.tiling(stored, layouts).present_first(self.inputs.missing)
        plan = Plan(variable.shape, variable.dtype, sources, outputs)
        if not (self.whole or self.transforms or self.spans or sources.is_diagonal):
            return plan
        spans, maps = list(sources.spans), {}
        gap = np.zeros((), variable.dtype) if sources.is_diagonal else None
        if name in self.spans:
            from arraysplit_cli.conventions.cf.packing import missing_element

            axis, spans[axis] = self.spans[name]
            if list(spans[axis].stops) != list(spans[axis].edges[1:]):
                gap = (
                    np.zeros((), variable.dtype) if (e := missing_element(variable)) is None else e
                )
        for axis, rows in self._all_picks.get(name, {}).items():
            if (window := rows.window) is None:
                maps[axis] = rows
            else:
                spans[axis] = spans[axis].within(window)
        sources, transforms = replace(sources, spans=tuple(spans)), self.transforms.get(name, ())
        plan = plan._replace(sources=sources, maps=maps, transforms=transforms, gap=gap)
        plan = plan._replace(views=self.views.get(name, ()))
        return plan._replace(direct=not plan.is_picked)

    def joined_dimensions(self) -> list[Dimension]:
        """Return the dimensions along which the inputs lie."""
        dimensions, variables = [], self.contents.variables
        for number, cut in enumerate(self.partition.cuts if self.partition else ()):
            assert self.partition is not None
            axes = tuple(self.partition.axes[variable.name][number] for variable in variables)
            if (ties := self.contents.ties) and cut.name in ties.lengths:
                dimensions.append(Dimension(cut.name, ties.lengths[cut.name or ""], axes))
            elif lengths := [
                v.shape[a] for v, a in zip(variables, axes, strict=True) if a is not None
            ]:
                dimensions.append(Dimension(cut.name, max(lengths), axes))
        return dimensions

    def picked(self, dimension: Dimension, rows: "IndexMap") -> "Source":
        """Return the arrays with these indices of a dimension."""
        if self.contents.ties and dimension.name in self.contents.ties.lengths:
            return self._picked_with_ties(dimension, rows)
        changed, picks = {}, {}
        for variable, axis in zip(self.contents.variables, dimension.axes, strict=True):
            if axis is None:
                continue
            own, length = rows, variable.shape[axis]
            if length < dimension.length and (window := rows.window) is not None:
                own = type(rows)(range(length)[window.start : window.stop])
            elif variable.has_values:
                check_complete(variable, axis, dimension.length)
            changed[variable.name] = resized(variable, replaced(variable.shape, axis, len(own)))
            if variable.has_values:
                picks[variable.name] = {axis: own}
        return replace(self.with_variables(changed), picks=_composed(self.picks, picks))

    def _picked_with_ties(self, dimension: Dimension, rows: "IndexMap") -> "Source":
        from arraysplit_cli.conventions.picking import picked

        (contents, picks), changed = picked(self.contents, dimension, rows), {}
        for name, maps in picks.items():
            lengths = enumerate(self.variables[name].shape)
            shape = tuple(len(maps[axis]) if axis in maps else n for axis, n in lengths)
            changed[name] = resized(self.variables[name], shape)
        picks[f"/{dimension.name}"] = {0: rows}
        source = replace(self, contents=contents, whole=self.whole or self)
        return replace(source.with_variables(changed), picks=_composed(self.picks, picks))

    def all_picks_on(self, dimension: str | None) -> "IndexMap | None":
        """Return the stored indices that a dimension of tied arrays shows, if it is picked from."""
        return self._all_picks.get(f"/{dimension}", {}).get(0)

    def with_views(self, variable: Variable, views: Sequence[View]) -> "Source":
        source = self.with_variables({variable.name: variable})
        return replace(source, views={**self.views, variable.name: views})

    def picks_on(self, dimension: Dimension) -> "IndexMap | None":
        """Return the indices that were taken of a dimension, if any."""
        if tied := self.picks.get(f"/{dimension.name}"):
            return tied[0]
        pairs = zip(self.contents.variables, dimension.axes, strict=True)
        maps = (self.picks.get(v.name, {}).get(axis) for v, axis in pairs if axis is not None)
        return max((map for map in maps if map is not None), key=len, default=None)

    def with_variables(self, changed: Mapping[str, Variable]) -> "Source":
        variables = tuple(changed.get(v.name, v) for v in self.contents.variables)
        contents = replace(self.contents, variables=variables)
        return replace(self, contents=contents, whole=self.whole or self)

    def as_whole(self) -> "Source":
        """Return the same arrays, as those that later picks count from."""
        return replace(self, whole=self, picks={})

    @cached_property
    def _all_picks(self) -> Picks:
        return _composed(self.whole._all_picks, self.picks) if self.whole else {}


def _composed(first: Picks, second: Picks) -> Picks:
    # Arrays that had one map share the new one too, as it may be large.
    then = cache(lambda ours, theirs: theirs if ours is None else ours.then(theirs))
    picks = {name: dict(maps) for name, maps in first.items()}
    for name, maps in second.items():
        own = picks.setdefault(name, {})
        own |= {axis: then(own.get(axis), rows) for axis, rows in maps.items()}
    return picks


def describe(path: str, raw: RawLayout | None = None) -> Contents:
    """A file of no known format is taken to hold `raw`, if that is given."""
    with naming(path, "read"):
        if raw and locate(path).kind() == "file" and not formats.is_known(path):
            from arraysplit_cli.formats.raw import describe_raw

            return describe_raw(path, raw)
        return formats.load(detect(path)).describe(path)


def check_raw(choice: ArrayChoice, path: str, contents: Contents) -> None:
    if choice.raw and contents.format != "raw":
        raise UsageError(
            f"--dtype describes a file with no header, and {path} is {contents.format}. "
            "To convert its values, use --cast."
        )


def choose(path: str, contents: Contents, choice: ArrayChoice, warn: Warn) -> Contents:
    """Return the selected arrays, all of which can be copied."""
    with about(path):
        whole, contents = contents, _select(path, contents, choice, warn)
        for variable in contents.variables:
            if variable.problem:
                way_out = f" Leave it out with --exclude {variable.name}." if variable.name else ""
                raise Refusal(f"{variable.label} {variable.problem}{way_out}")
        if not (contents.arrays or choice.may_lack_members):
            raise Refusal("there is nothing to cut: it has no arrays with values.")
    if choice.excludes and not choice.is_bare and (broken := broken_references(whole, contents)):
        warn(f"these attributes name arrays that are left out: {list_text(broken)}.")
    for warning in contents.warnings:
        warn(warning)
    if choice.is_everything:
        return contents
    return replace(contents, unread=(*left_behind(whole, contents), *contents.unread))


def _select(path: str, contents: Contents, choice: ArrayChoice, warn: Warn) -> Contents:
    """One array with nothing around it is tied to nothing, and imports no convention."""
    is_asked = choice.offsets or choice.members
    if not (is_asked or contents.variables[1:] or any(contents.groups.values())):
        return select(contents, choice)
    from arraysplit_cli.conventions.recognition import select_tied

    return select_tied(contents, choice, partial(read_small, path, contents.format), warn)


def read_small(path: str, format: str, name: str) -> Values:
    with naming(path, "read"), formats.load(format).open(path) as store:
        array = store.array(name)
        array.read(Box.of(array.shape), values := np.empty(array.shape, array.layout.dtype))
        return values


def split_name(path: str, format: str) -> tuple[str, str]:
    """Return a source's stem, and the suffix that its parts keep."""
    name = os.path.basename(os.path.abspath(path))
    usual = formats.FORMATS[format].suffixes[0]
    if format == "zarr":
        return name.removesuffix(".zip").removesuffix(usual) or name, usual
    stem, suffix = os.path.splitext(name)
    return stem, suffix or usual


T = TypeVar("T")


@dataclass(eq=False, repr=False)
class Inputs:
    """What is kept of each input: a few references, since there may be a million."""

    names: Sequence[str]
    """These are the source's names for the variables."""
    paths: list[str] = field(default_factory=list)
    kinds: list[FileKind | None] = field(default_factory=list)
    layouts: list[tuple[Layout, ...] | None] = field(default_factory=list)
    homes: dict[str, Variable] = field(default_factory=dict)
    """Each of these further variables lies in one input alone, which has it so."""
    _shared: dict[object, object] = field(default_factory=dict)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def missing(self) -> set[int]:
        return self.files(()).missing

    def add(self, path: str, format: str, variables: Sequence[Variable]) -> None:
        kind = FileKind(format, tuple(variable.name for variable in variables))
        self.paths.append(path)
        self.kinds.append(self.shared(kind))
        self.layouts.append(self.shared(tuple(self.shared(v.layout) for v in variables)))

    def add_missing(self, path: str) -> None:
        self.paths.append(path)
        self.kinds.append(None)
        self.layouts.append(None)

    def layouts_of(self, variable: Variable) -> list[Layout]:
        """A missing file gets a layout that has no direct route."""
        index, stand_in = self._places.get(variable.name), Layout(variable.dtype)
        if index is None:
            return [self.homes[variable.name].layout if variable.name in self.homes else stand_in]
        return [layouts[index] if layouts else stand_in for layouts in self.layouts]

    def files(self, names: Sequence[str]) -> FileSet:
        """Return the files for a job whose plans are for these variables."""
        places = [
            (self._places.get(n), self.homes[n].name if n in self.homes else n) for n in names
        ]
        renamed = {
            k: FileKind(k.format, tuple(own if i is None else k.names[i] for i, own in places))
            for k in set(self.kinds)
            if k
        }
        return FileSet(self.paths, [kind and renamed[kind] for kind in self.kinds])

    def rearranged(self, cells: Sequence[int | None]) -> "Inputs":
        """Return these inputs in this order, with a missing one for each None."""
        paths = ["(no file)" if n is None else self.paths[n] for n in cells]
        kinds = [None if n is None else self.kinds[n] for n in cells]
        return Inputs(
            self.names, paths, kinds, [None if n is None else self.layouts[n] for n in cells]
        )

    def shared(self, value: T) -> T:
        """Return the first equal value that was seen, so that only that one is kept."""
        return cast(T, self._shared.setdefault(value, value))
