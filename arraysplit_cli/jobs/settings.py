"""What every command that writes is told, and what it answers."""

from typing import NamedTuple

from arraysplit_cli.engine.job import Job, Policy, Resources
from arraysplit_cli.engine.run import Outcome
from arraysplit_cli.jobs.storage import Target
from arraysplit_cli.plan.division import Division
from arraysplit_cli.plan.selection import Selection


class Settings(NamedTuple):
    selection: Selection
    target: Target
    resources: Resources
    policy: Policy
    dry_run: bool = False


class Report(NamedTuple):
    job: Job
    outcome: Outcome
    dry_run: bool
    division: Division | None = None
