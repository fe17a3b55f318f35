"""What every command that writes is told, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from arraysplit_cli.engine.job import Job, Policy, Resources
from arraysplit_cli.engine.run import Outcome
from arraysplit_cli.jobs.storage import Target
from arraysplit_cli.model.layout import DType
from arraysplit_cli.plan.dimensions import Axis
from arraysplit_cli.plan.division import Division
from arraysplit_cli.plan.selection import Selection


class Subset(NamedTuple):
    """These options say which array is worked on, and apply in this order."""

    slices: Sequence[tuple[Axis | None, slice]] = ()
    """A slice without an axis is for the one that is cut."""
    take: str | None = None
    casts: Sequence[tuple[str | None, DType]] = ()
    """A cast without a pattern is for all the data."""


class Settings(NamedTuple):
    selection: Selection
    target: Target
    resources: Resources
    policy: Policy
    dry_run: bool = False
    subset: Subset = Subset()


class Report(NamedTuple):
    job: Job
    outcome: Outcome
    dry_run: bool
    division: Division | None = None
    label_counts: Callable[[int], Mapping[str, int]] | None = None
    """Where rows were dealt out by labels, this counts each label in a part."""
