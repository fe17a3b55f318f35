"""All that was asked of one source's split, apart from the rules that cut."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.errors import about
from arraysplit_cli.jobs.settings import Settings
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.partition import Axis, Dimension
from arraysplit_cli.plan.padding import Padding

if TYPE_CHECKING:
    from arraysplit_cli.jobs.parts import Assembly, Parts
    from arraysplit_cli.partition.row_order import RowOrder


class Cutting(NamedTuple):
    axes: Sequence[Axis]
    overlaps: Sequence[tuple[int, int]]
    """There is one overlap for each axis."""
    padding: Padding | None = None
    squeeze: bool = False
    align: bool = False
    no_empty: bool = False
    drop_last: bool = False


class Naming(NamedTuple):
    folder: str | None = None
    template: str | None = None
    names: Sequence[str] | None = None
    periods: Sequence[str] | None = None


class SplitRequest(NamedTuple):
    source: Source
    paths: Sequence[str]
    """These make up the source, in the order in which they are joined."""
    assembly: "Assembly | None"
    """If the source is several files, or the parts of a manifest, they were taken as one so."""
    cutting: Cutting
    naming: Naming
    checksum: bool
    settings: Settings
    dealing: "RowOrder | None" = None

    @property
    def parts(self) -> "Parts | None":
        return self.assembly.parts if self.assembly else None

    def dimensions(self) -> list[Dimension]:
        with about(self.source.label):
            return find_dimensions(
                self.source.contents, self.cutting.axes, self.settings.choice.copies
            )
