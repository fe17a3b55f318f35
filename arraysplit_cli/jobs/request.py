"""What every command that writes is told, and what it answers."""

from collections import Counter
from typing import NamedTuple

from arraysplit_cli.engine.delivery import Delivery, Outcome, Policy
from arraysplit_cli.engine.job import Job
from arraysplit_cli.engine.memory import Resources
from arraysplit_cli.engine.sweep import Tally
from arraysplit_cli.jobs.storage import Target
from arraysplit_cli.plan.division import Division
from arraysplit_cli.plan.routes import survey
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


def deliver(delivery: Delivery, dry_run: bool, division: Division | None = None) -> Report:
    job = delivery.job
    if not dry_run and (share := delivery.policy.share):
        from arraysplit_cli.engine.share import Share

        return Report(job, Share(delivery, *share).run(), dry_run, division)
    if not dry_run:
        return Report(job, delivery.run(), dry_run, division)
    if not (delivery.policy.force or delivery.policy.resume) and (existing := delivery.existing()):
        delivery.observer.warn(f"{existing[-1]} exists, so a real run needs --force or --resume.")
    routes = sum(map(survey, job.work), Counter())
    return Report(job, Outcome(delivery.budget(), Tally(routes)), dry_run, division)
