"""The many files that a join or a verify reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar, cast

from arraysplit_cli.engine.files import FileSet, Kind
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.layout import Layout

T = TypeVar("T")


@dataclass
class Inputs:
    """What is kept of each input: a few references, since there may be a million."""

    names: Sequence[str]
    """Of the variables, in the source's terms."""
    paths: list[str] = field(default_factory=list)
    kinds: list[Kind | None] = field(default_factory=list)
    layouts: list[tuple[Layout, ...] | None] = field(default_factory=list)
    _shared: dict[object, object] = field(default_factory=dict)

    def add(self, path: str, format: str, variables: Sequence[Variable]) -> None:
        kind = Kind(format, tuple(variable.name for variable in variables))
        self.paths.append(path)
        self.kinds.append(self._share(kind))
        self.layouts.append(self._share(tuple(self._share(v.layout) for v in variables)))

    def add_missing(self, path: str) -> None:
        self.paths.append(path)
        self.kinds.append(None)
        self.layouts.append(None)

    def layouts_of(self, variable: Variable) -> list[Layout]:
        """A missing file gets a layout that has no direct route."""
        index, stand_in = self.names.index(variable.name), Layout(variable.dtype)
        return [layouts[index] if layouts else stand_in for layouts in self.layouts]

    def files(self, names: Sequence[str]) -> FileSet:
        """For a job whose plans are for these variables."""
        indices = [self.names.index(name) for name in names]
        renamed = {
            k: Kind(k.format, tuple(k.names[i] for i in indices)) for k in set(self.kinds) if k
        }
        return FileSet(self.paths, [kind and renamed[kind] for kind in self.kinds])

    def _share(self, value: T) -> T:
        return cast(T, self._shared.setdefault(value, value))
