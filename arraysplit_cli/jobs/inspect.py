"""Describing a source."""

import os
from typing import NamedTuple

from arraysplit_cli import formats
from arraysplit_cli.errors import Refusal, UsageError, about, naming
from arraysplit_cli.formats.detection import detect
from arraysplit_cli.jobs.ties import check_independent
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Contents, Variable, Warn
from arraysplit_cli.model.layout import DType, Layout
from arraysplit_cli.plan.selection import Selection, select


class Source(NamedTuple):
    path: str | None
    """None for a shape alone."""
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
    if "://" in path and not os.path.exists(path):
        raise UsageError(f"{path}: URLs are not supported. Download the file, or mount its store.")
    format = formats.load(detect(path))
    with naming(path, "read"):
        return format.describe(path)


def choose(path: str, contents: Contents, selection: Selection, warn: Warn) -> Contents:
    """The selected arrays, all of which can be copied."""
    with about(path):
        contents = select(contents, selection)
        for variable in contents.variables:
            if variable.problem:
                way_out = f" Leave it out with --exclude {variable.name}." * bool(variable.name)
                raise Refusal(f"{variable.label} {variable.problem}{way_out}")
        if not contents.arrays:
            raise Refusal("there is nothing to cut: it has no arrays with values.")
    for warning in contents.warnings:
        warn(warning)
    return contents


def split_name(path: str, format: str) -> tuple[str, str]:
    """A source's stem, and the suffix that its parts keep."""
    name = os.path.basename(os.path.abspath(path))
    usual = formats.FORMATS[format].suffixes[0]
    if format == "zarr":
        return name.removesuffix(".zip").removesuffix(usual) or name, usual
    stem, suffix = os.path.splitext(name)
    return stem, suffix or usual
