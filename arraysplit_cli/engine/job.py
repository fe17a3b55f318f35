"""The values that a command hands to the engine."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from math import prod
from typing import Any, NamedTuple, Protocol, TypeVar

from arraysplit_cli import formats
from arraysplit_cli.engine.commit.read_files import ReadFiles
from arraysplit_cli.formats.base import NewFile
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Contents, RawLayout
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan import Plan
from arraysplit_cli.storage import AnyPath, is_url, locate

P = TypeVar("P", bound=AnyPath)


class Observer(Protocol):
    """A job speaks through this, as nothing below the command line prints."""

    def warn(self, message: str) -> None: ...

    def note(self, message: str) -> None: ...

    def progress(self, label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        """Give a function that is told how many bytes are done."""


class Resources(NamedTuple):
    jobs: int | None = None
    max_memory: int | None = None
    backend: str = "cpu"
    device: int = 0
    scheduler: str | None = None
    """This names a Dask cluster by its address, by a scheduler file, or as "local"."""
    temp_dir: str | None = None
    """The intermediates of a job in stages lie here, if not beside its output."""


class Policy(NamedTuple):
    force: bool = False
    resume: bool = False
    fsync: bool = True
    share: tuple[int, int] | None = None
    """With (K, N), this process does only the K-th of N shares."""
    read: ReadFiles | None = None
    """The command reads these besides the job's sources."""
    lists: Sequence[str] = ()
    """These files of labels or indices shape the outputs, which must be as private as they."""
    append: bool | None = None
    """Whether the job continues its output, which the command has claimed. None if it could not."""


class Hooks(NamedTuple):
    """What only the command knows about its outputs."""

    find_missing: Callable[[], Ranges | None]
    """If this very job made the existing outputs, it returns those that are gone; else None."""
    check_replacing: Callable[[list[str]], set[str]] = lambda names: set()
    """It refuses to replace another job's files, and returns all names of the replaced job."""
    before_writing: Callable[[], None] = lambda: None
    """It runs once for a new run, and may read the sources to check them."""
    check_sources: Callable[[], None] = lambda: None
    """It runs whenever the job is run whole, even if an earlier run did the writing."""
    review: Callable[[Sequence[AnyPath]], list[int] | None] = lambda paths: None
    """It sees the finished outputs, and may reject them by returning better cuts."""
    write_manifest: Callable[[Sequence[str], Sequence[AnyPath]], None] = lambda paths, outputs: None
    """It is given the paths at which to stage the job's sidecar, index and manifest, if any."""


class FileKind(NamedTuple):
    format: str
    names: tuple[str, ...]
    """Such a file calls the numbered arrays by these names."""


class FileSet(NamedTuple):
    """The files on one side of a job."""

    paths: Sequence[str]
    kinds: Sequence[FileKind | None]
    """There is one kind for all files, or one for each. A missing file has None."""

    def kind(self, file: int) -> FileKind | None:
        return self.kinds[file if len(self.kinds) > 1 else 0]

    @property
    def missing(self) -> set[int]:
        return {file for file, kind in enumerate(self.kinds) if kind is None}

    @property
    def has_urls(self) -> bool:
        """Outputs all lie in one place, so only the first of those is looked at."""
        return any(
            map(is_url, self.paths if isinstance(self.paths, list) else islice(self.paths, 1))
        )

    @property
    def array_count(self) -> int:
        return max(len(kind.names) for kind in set(self.kinds) if kind)

    def followed_by(self, other: "FileSet") -> "FileSet":
        """Return both sets as one, in which the other's files and arrays are numbered last."""
        kinds = self._padded(0, other.array_count) + other._padded(self.array_count, 0)
        return FileSet([*self.paths, *other.paths], kinds)

    def _padded(self, before: int, after: int) -> list[FileKind | None]:
        new = {
            kind: kind and kind._replace(names=("",) * before + kind.names + ("",) * after)
            for kind in set(self.kinds)
        }
        return [new[self.kind(file)] for file in range(len(self.paths))]

    def anchored(self) -> "FileSet":
        return self._replace(paths=list(map(anchored, self.paths)))


class LazyPaths(Sequence[P]):
    """A list of paths that are made as they are asked for, since there may be a million."""

    def __init__(self, count: int, path: Callable[[int], P]) -> None:
        self.size, self.path = count, path

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        return self.path(range(self.size)[index])


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """A job that writes files: its plans, what it reads and what it makes."""

    plans: Sequence[Plan]
    """There is one plan for each variable of `contents`."""
    sources: FileSet
    contents: Contents
    """Every output holds this, apart from the shapes and what the last two fields say."""
    folder: str
    names: Sequence[str]
    manifest: str | None = None
    """This is the name of one more file, which is published last."""
    sidecar: str | None = None
    """This folder belongs to the manifest, and is published just before it."""
    index: str | None = None
    """This file lists the outputs for other programs, so it stands only beside all of them."""
    source_names: Sequence[str] = ()
    """The dataset has these names for the plans' arrays."""
    depends: Sequence[str] = ()
    """Like the sources, these files must be neither changed nor replaced."""
    bindings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each dimension that changes, this says in a word how each array is bound to it."""
    left_out: Sequence[str] = ()
    """The outputs lack these things of their sources, as a matter of course."""
    input_count: int | None = None
    """If a sidecar's file follows the parts among the sources, there are so many parts."""
    salt: str = ""
    """This text holds whatever else sets the job apart from one with the same plans."""
    hashing: Sequence[Plan] = ()
    """These plans hash the values once they are written, so they must fit the memory too."""
    attribute_memory: int = 0
    """Copying the large attributes takes this many bytes."""
    holdings: Sequence[Sequence[int]] | None = None
    """If the outputs do not all hold every array, these are the numbers of those in each."""
    own_metadata: Sequence[Callable[[Contents, int], Contents]] = ()
    """If the outputs differ in their groups or attributes, this gives those of one."""
    linked: Mapping[str, Shape] = field(default_factory=dict)
    """Up to these shapes, arrays get the files of the store that they replace, and no plan's."""

    @cached_property
    def work(self) -> list[Plan]:
        """These plans have values to write."""
        pairs = zip(self.plans, self.contents.variables, strict=True)
        return [plan for plan, variable in pairs if variable.has_values and plan.nbytes]

    @cached_property
    def writing(self) -> Sequence[Plan]:
        """These plans write the values. Interleaved arrays share one where they can."""
        if not any(plan.outputs.layouts[0].records for plan in self.work):
            return self.work
        from arraysplit_cli.plan.records import with_whole_records

        return with_whole_records(self.work)

    @property
    def nbytes(self) -> int:
        return sum(plan.nbytes for plan in self.work)

    @property
    def files(self) -> Ranges:
        return Ranges([(0, len(self.names))])

    @property
    def all_names(self) -> list[str]:
        return [*self.names, *filter(None, [self.sidecar, self.index, self.manifest])]

    @cached_property
    def has_sole_writers(self) -> bool:
        if is_url(self.folder):  # An object is sent whole, by one process.
            return not formats.FORMATS[self.contents.format].is_folder
        if self.writing is not self.work:  # Whole records are written as any flat array is.
            return False
        kinds = map(self._held, self.files) if self.holdings else [self.contents]
        return any(map(formats.load(self.contents.format).needs_sole_writer, kinds))

    def path(self, file: int) -> str:
        return os.path.join(self.folder, self.names[file])

    def arrays_in(self, file: int) -> Sequence[int]:
        return range(len(self.plans)) if self.holdings is None else self.holdings[file]

    def _held(self, file: int) -> Contents:
        held = tuple(self.contents.variables[array] for array in self.arrays_in(file))
        return replace(self.contents, variables=held)

    def contents_of(self, file: int) -> Contents:
        contents = self.contents if self.holdings is None else self._held(file)
        for step in self.own_metadata:
            contents = step(contents, file)
        return contents

    def shapes(self, file: int) -> list[Shape]:
        """Return the shape of each variable of `contents_of`."""
        return [self.plans[array].outputs.stored_shape(file) for array in self.arrays_in(file)]

    def new_file(self, file: int, path: AnyPath) -> NewFile:
        return NewFile(locate(path), self.contents_of(file), self.shapes(file))

    def describe(self, file: int, path: str) -> Contents:
        """Return what lies at `path`, where this output is expected."""
        format, array = formats.load(self.contents.format), next(iter(self.arrays_in(file)), 0)
        dtype = self.contents.variables[array].dtype
        shape = self.plans[array].outputs.stored_shape(file)
        if self.contents.format == "raw" and self.contents.attachments:
            from arraysplit_cli.formats.raw import describe_raw

            return describe_raw(path, RawLayout(dtype, shape, self.contents.attachments[0].size))
        return format.describe_as(path, shape, dtype)

    def file_bytes(self, file: int) -> int:
        plans = self.writing
        if self.holdings is not None:
            variables = self.contents.variables
            plans = [self.plans[n] for n in self.holdings[file] if variables[n].has_values]
        return sum(prod(p.outputs.stored_shape(file)) * p.itemsize for p in plans)

    def outputs(self, path: Callable[[int], str]) -> FileSet:
        """Return the outputs as a set of files, each of which lies where `path` says."""
        names = tuple(variable.name for variable in self.contents.variables)
        return FileSet(LazyPaths(len(self.names), path), [FileKind(self.contents.format, names)])

    def anchored(self) -> "Job":
        template = self.contents.template
        attached = tuple(a._replace(path=anchored(a.path)) for a in self.contents.attachments)
        contents = replace(
            self.contents, template=template and anchored(template), attachments=attached
        )
        return replace(
            self, sources=self.sources.anchored(), contents=contents, folder=anchored(self.folder)
        )


def anchored(path: str) -> str:
    """Return a path that is right in a process with another working folder."""
    # abspath would wrongly cancel `link/..`.
    return path if is_url(path) else os.path.join(os.getcwd(), path)
