"""What every command that writes is told, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.engine.job import Job, Policy, Resources
from arraysplit_cli.engine.run import Outcome
from arraysplit_cli.jobs.storage import Target
from arraysplit_cli.model.layout import DType
from arraysplit_cli.partition import Axis, Partition

if TYPE_CHECKING:
    from arraysplit_cli.conventions.cf.packing import CastChecks


class Subset(NamedTuple):
    """These options say which array is worked on, and apply in this order."""

    slices: Sequence[tuple[Axis | None, slice]] = ()
    """A slice without an axis is for the one that is cut."""
    selects: Sequence[tuple[str, str]] = ()
    """Each is a coordinate's name, and its value or range as typed."""
    take: str | None = None
    unpack: bool = False
    casts: Sequence[tuple[str | None, DType]] = ()
    """A cast without a pattern is for all the data."""
    may_round_integers: bool = False

    def cast_checks(self, choice: ArrayChoice) -> "CastChecks":
        from arraysplit_cli.conventions.cf.packing import CastChecks

        if self.may_round_integers:
            return CastChecks.NONE
        return CastChecks.DECLARED if choice.is_bare else CastChecks.ALL


class Joining(NamedTuple):
    """How some files are to be taken as one."""

    axes: Sequence[Axis] = ()
    stack: bool = False
    sort: bool | None = None
    """True orders the files by their names, False leaves them, and None goes by coordinates."""
    by_coords: bool = False
    duplicates: str | None = None
    """Where coordinates repeat, the "first" or the "last" input wins."""
    tolerance: float = 0
    fills_parts: bool = False
    """Whether parts of a manifest, or tiles of a mosaic, may be missing."""
    fills_chunks: bool = False
    renumber: bool = False
    check: bool | None = None
    """Parts must match any checksums, unless this is False. With True, they must have some."""
    unshuffles: bool = True
    """Whether the rows of a split's parts are put back in the order of its source."""

    @property
    def uses_coordinates(self) -> bool:
        return self.by_coords or self.duplicates is not None


class Settings(NamedTuple):
    choice: ArrayChoice
    resources: Resources
    target: Target = Target()
    policy: Policy = Policy()
    dry_run: bool = False
    subset: Subset = Subset()
    joining: Joining = Joining()


class Report(NamedTuple):
    job: Job
    outcome: Outcome
    dry_run: bool
    partition: Partition | None = None
    label_counts: Callable[[int], Mapping[str, int]] | None = None
    """Where rows were dealt out by labels, this counts each label in a part."""
    convention: str | None = None
