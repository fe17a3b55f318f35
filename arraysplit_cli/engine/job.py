"""A job that writes files: its plans, what it reads and what it makes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import xxhash

from arraysplit_cli import formats
from arraysplit_cli.engine.files import FileSet, Kind, anchored, anchored_files
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Contents
from arraysplit_cli.plan.plan import Plan


@dataclass(frozen=True, eq=False)
class Job:
    plans: Sequence[Plan]
    """One for each variable of `contents`."""
    sources: FileSet
    contents: Contents
    """Of every output, but for the shapes."""
    folder: str
    names: Sequence[str]
    manifest: str | None = None
    """The name of one more file, which is published last."""
    depends: Sequence[str] = ()
    """Files besides the sources that must be neither changed nor replaced."""
    salt: str = ""
    """Whatever else sets this job apart from one with the same plans."""

    @cached_property
    def work(self) -> list[Plan]:
        pairs = zip(self.plans, self.contents.variables, strict=True)
        return [plan for plan, variable in pairs if variable.has_values and plan.nbytes]

    @property
    def nbytes(self) -> int:
        return sum(plan.nbytes for plan in self.work)

    @cached_property
    def has_sole_writers(self) -> bool:
        return formats.load(self.contents.format).needs_sole_writer(self.contents)

    @property
    def all_names(self) -> list[str]:
        return [*self.names, *filter(None, [self.manifest])]

    @property
    def source_names(self) -> Sequence[str]:
        """What the first source that is there calls the array of each plan."""
        return next(filter(None, self.sources.kinds)).names

    def path(self, file: int) -> str:
        return os.path.join(self.folder, self.names[file])

    def shapes(self, file: int) -> list[Shape]:
        return [plan.outputs.stored_shape(file) for plan in self.plans]

    def file_bytes(self, file: int) -> int:
        return sum(prod(p.outputs.stored_shape(file)) * p.dtype.itemsize for p in self.work)

    def outputs(self, paths: Sequence[str]) -> FileSet:
        names = tuple(variable.name for variable in self.contents.variables)
        return FileSet(paths, [Kind(self.contents.format, names)])

    def anchored(self) -> "Job":
        """The same job, for a process with another working directory."""
        template = self.contents.template
        return replace(
            self,
            sources=anchored_files(self.sources),
            contents=replace(self.contents, template=template and anchored(template)),
            folder=anchored(self.folder),
        )

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two jobs that make the same files from the same sources."""
        facts: list[object] = [self.names, self.contents.format, self.salt, self.sources.fills]
        for plan, variable in zip(self.plans, self.contents.variables, strict=True):
            facts += [variable.name, variable.storage, variable.native, plan.boundary, plan.direct]
            facts += [(t.spans, t.strides, t.dropped) for t in (plan.sources, plan.outputs)]
        digest = xxhash.xxh3_128()
        for fact in facts:
            digest.update(ascii(fact).encode())
        return digest.hexdigest()
