"""Describing the files that a job reads: one source, or the many inputs of a join."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

from arraysplit_cli import formats
from arraysplit_cli.engine.job import FileKind, FileSet
from arraysplit_cli.errors import Refusal, UsageError, about, naming
from arraysplit_cli.formats import detect
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Attributes, Contents, Variable, Warn, base_of, parent_of
from arraysplit_cli.model.layout import DType, Layout
from arraysplit_cli.plan.coordinates import followers
from arraysplit_cli.plan.selection import Selection, matching, select
from arraysplit_cli.storage import locate


class Source(NamedTuple):
    path: str | None
    """A dry run on a shape alone has no path."""
    contents: Contents

    @staticmethod
    def of_file(path: str, selection: Selection, warn: Warn) -> "Source":
        contents = choose(path, describe(path), selection, warn)
        with about(path):
            check_independent(contents, selection)
        return Source(path, contents)

    @staticmethod
    def of_shape(shape: Shape, dtype: DType) -> "Source":
        return Source(None, Contents("npy", (Variable("", shape, Layout(dtype, flat=True)),)))

    @property
    def label(self) -> str:
        return self.path or "--shape"


def describe(path: str) -> Contents:
    if "://" in path and not locate(path).kind():
        raise UsageError(f"{path}: URLs are not supported. Download the file, or mount its store.")
    format = formats.load(detect(path))
    with naming(path, "read"):
        return format.describe(path)


def choose(path: str, contents: Contents, selection: Selection, warn: Warn) -> Contents:
    """Return the selected arrays, all of which can be copied."""
    with about(path):
        contents = select(contents, selection)
        for variable in contents.variables:
            if variable.problem:
                way_out = f" Leave it out with --exclude {variable.name}." if variable.name else ""
                raise Refusal(f"{variable.label} {variable.problem}{way_out}")
        if not contents.arrays:
            raise Refusal("there is nothing to cut: it has no arrays with values.")
    for warning in contents.warnings:
        warn(warning)
    return contents


def split_name(path: str, format: str) -> tuple[str, str]:
    """Return a source's stem, and the suffix that its parts keep."""
    name = os.path.basename(os.path.abspath(path))
    usual = formats.FORMATS[format].suffixes[0]
    if format == "zarr":
        return name.removesuffix(".zip").removesuffix(usual) or name, usual
    stem, suffix = os.path.splitext(name)
    return stem, suffix or usual


_SPARSE_MEMBERS = ({"data", "indices", "indptr"}, {"data", "format", "shape"}, {"data", "ir", "jc"})
_CF_INDEX_MARKS = {"sample_dimension", "instance_dimension"}


def check_independent(contents: Contents, selection: Selection) -> None:
    """Refuse files in which one array's values or metadata are positions in another."""
    names = {variable.name for variable in contents.arrays}
    if selection.datasets:
        names -= followers(contents) | matching(contents, selection.copies, "--copy")
    if len(names) > 1 and (tie := next(_ties(contents), None)):
        raise Refusal(
            f"{tie}, so it cannot be cut or joined as a whole. Choose one array with --dataset."
        )


def _ties(contents: Contents) -> Iterator[str]:
    members: dict[str, set[str]] = {}
    for variable in contents.arrays:
        members.setdefault(parent_of(variable.name), set()).add(base_of(variable.name))
    root = contents.groups.get("", {})
    top = contents.groups.keys() | members.get("", set())
    if _says(root, "encoding-type", "anndata", "MuData") or {"X", "obs", "var"} <= top:
        yield "it is AnnData, whose tables, matrices and graphs index each other"
    for path, attributes in contents.groups.items():
        ome = attributes.get("ome")
        if "multiscales" in attributes or (isinstance(ome, dict) and "multiscales" in ome):
            yield f"/{path} is an OME-Zarr pyramid, whose levels have different resolutions"
        if _says(attributes, "pandas_type", "frame"):
            yield f"/{path} is a pandas frame, whose row and column labels lie on the same axis"
        if _says(attributes, "CLASS", "TINDEX"):
            yield f"/{path} is a PyTables index, which holds the row numbers of its table"
    for path, names in members.items():
        if any(names >= sparse for sparse in _SPARSE_MEMBERS):
            yield f"/{path} is a sparse matrix, whose arrays index each other"
    for variable in contents.arrays:
        if any(isinstance(variable.attributes.get(key), str) for key in _CF_INDEX_MARKS):
            yield f"{variable.name} indexes a CF ragged array"


def _says(attributes: Attributes, key: str, *texts: str) -> bool:
    return isinstance(value := attributes.get(key), str) and value in texts


T = TypeVar("T")


@dataclass
class Inputs:
    """What is kept of each input: a few references, since there may be a million."""

    names: Sequence[str]
    """These are the source's names for the variables."""
    paths: list[str] = field(default_factory=list)
    kinds: list[FileKind | None] = field(default_factory=list)
    layouts: list[tuple[Layout, ...] | None] = field(default_factory=list)
    _shared: dict[object, object] = field(default_factory=dict)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    def add(self, path: str, format: str, variables: Sequence[Variable]) -> None:
        kind = FileKind(format, tuple(variable.name for variable in variables))
        self.paths.append(path)
        self.kinds.append(self._share(kind))
        self.layouts.append(self._share(tuple(self._share(v.layout) for v in variables)))

    def add_missing(self, path: str) -> None:
        self.paths.append(path)
        self.kinds.append(None)
        self.layouts.append(None)

    def layouts_of(self, variable: Variable) -> list[Layout]:
        """A missing file gets a layout that has no direct route."""
        index, stand_in = self._places[variable.name], Layout(variable.dtype)
        return [layouts[index] if layouts else stand_in for layouts in self.layouts]

    def files(self, names: Sequence[str]) -> FileSet:
        """Return the files for a job whose plans are for these variables."""
        indices = [self._places[name] for name in names]
        renamed = {
            k: FileKind(k.format, tuple(k.names[i] for i in indices)) for k in set(self.kinds) if k
        }
        return FileSet(self.paths, [kind and renamed[kind] for kind in self.kinds])

    def _share(self, value: T) -> T:
        return cast(T, self._shared.setdefault(value, value))
