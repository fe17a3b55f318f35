"""All that is asked of a split."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from arraysplit_cli.commands.settings import Settings
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.model.bindings import Axis, Dimension
from arraysplit_cli.partition.cuts import Rule
from arraysplit_cli.plan.padding import Padding

if TYPE_CHECKING:
    from arraysplit_cli.partition.row_order import RowOrder


class Rules(NamedTuple):
    """Exactly one of the first four says where the cuts lie. The last two come to `per_axis`."""

    per_axis: Sequence[Rule] = ()
    max_bytes: int | None = None
    period: str | None = None
    labels: str | None = None
    needs_bounds: bool = False
    """Whether a period is refused where the time has no bounds to date its records by."""
    by_variable: bool = False
    """Whether `labels` turned out to be the word for a part for each variable."""


class RowOptions(NamedTuple):
    seed: int | None = None
    """With a seed, the rows are shuffled."""
    stratify: str | None = None
    group_by: str | None = None


class Cutting(NamedTuple):
    axes: Sequence[Axis]
    overlaps: Sequence[tuple[int, int]]
    """There is one overlap for each axis."""
    padding: Padding | None = None
    squeeze: bool = False
    align: bool = False
    no_empty: bool = False
    drop_last: bool = False
    strides: Sequence[int] = ()
    """If there are any, there is one for each axis, and the rule is a size."""


class Naming(NamedTuple):
    folder: str | None = None
    template: str | None = None
    names: Sequence[str] | None = None
    periods: Sequence[str] | None = None
    labels: Any = ()
    """Under --by, each part is that of one of these labels or variables. It may be an array."""
    only: Sequence[str] = ()
    """If there are any, only the parts of these names or numbers are written."""


class SplitOptions(NamedTuple):
    rules: Rules
    cutting: Cutting
    rows: RowOptions
    naming: Naming
    checksum: bool
    settings: Settings
    row_order: "RowOrder | None" = None
    """This is what the options for rows come to, once the labels are read."""

    @property
    def label_names(self) -> dict[str, str]:
        """These options were given, and name these labels."""
        rows = self.rows
        typed = {"--stratify": rows.stratify, "--group-by": rows.group_by}
        return {key: name for key, name in (typed | {"--by": self.rules.labels}).items() if name}


Uncut = tuple[Dataset, Sequence[Dimension]]
"""This is a dataset, and the dimensions on which it is to be cut."""
