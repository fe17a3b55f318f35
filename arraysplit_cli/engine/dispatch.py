"""Filling a job's staged files on a cluster, keeping what the journal vouches for."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from arraysplit_cli import backends
from arraysplit_cli.engine.checkpoints import Checkpoints
from arraysplit_cli.engine.files import anchored
from arraysplit_cli.engine.flush import sync_file_system
from arraysplit_cli.engine.job import Job
from arraysplit_cli.engine.journal import Journal
from arraysplit_cli.engine.memory import Budget, Resources
from arraysplit_cli.engine.observer import Observer
from arraysplit_cli.engine.paths import remove
from arraysplit_cli.engine.portion import Portion
from arraysplit_cli.engine.staged import StagedFiles
from arraysplit_cli.engine.staging import Staging, new_attempt, staged_in
from arraysplit_cli.engine.sweep import Tally
from arraysplit_cli.engine.threads import Crew, usable_cores
from arraysplit_cli.engine.workload import Workload
from arraysplit_cli.errors import naming
from arraysplit_cli.plan.schedule import Schedule


@dataclass(frozen=True)
class WriteOrder:
    """What each worker is sent once."""

    job: Job
    schedules: Sequence[Schedule]
    work: str
    backend: str
    device: int

    def __call__(
        self, units: range, threads: int, show: Callable[[int], None]
    ) -> tuple[Tally, str | None]:
        """Also returns the folder in which it left files with sole writers. The client moves
        those of the one attempt that it hears of, so no other touches a staged file."""
        job, attempt = self.job, None
        backend = backends.load(self.backend, self.device)
        portion = Portion(job, self.schedules, backend, threads, show, units)
        with naming(job.folder, "write to"):
            if job.has_sole_writers:
                tally = portion.write_files(attempt := new_attempt(self.work))
            else:
                outputs = StagedFiles(job, partial(staged_in, self.work))
                tally = portion.write_tasks(outputs, self.work)
            sync_file_system(self.work)  # The client's sync says nothing of this machine.
        return tally, attempt


def write_on_cluster(
    job: Job,
    staging: Staging,
    journal: Journal,
    budget: Budget,
    resources: Resources,
    observer: Observer,
) -> Tally:
    assert resources.cluster is not None
    checkpoints = Checkpoints(journal, job)
    skipped = checkpoints.kept
    order = WriteOrder(
        job.anchored(),
        budget.schedules,
        anchored(staging.work),
        resources.backend,
        resources.device,
    )
    workload = Workload.of_job(job, budget.schedules)
    total = Tally(Counter())
    with observer.progress("Writing", job.nbytes) as show:

        def tick(nbytes: int) -> None:
            show(nbytes)
            checkpoints.tick()

        if not job.has_sole_writers and not skipped:
            # Sparse: where space cannot be reserved, the C library writes to every block instead.
            create = partial(StagedFiles(job, staging.staged).create, sparse=True)
            Crew(usable_cores()).each(len(job.names), create)
        for units, (tally, attempt) in resources.cluster.carry_out(
            order, order.job.sources, workload, budget.workers, tick, skipped, order.work
        ):
            if attempt:
                for file in units:
                    remove(staging.staged(file))
                    os.rename(staged_in(attempt, file), staging.staged(file))
            checkpoints.finished(units.start, len(units))
            total = Tally(total.routes + tally.routes, total.device_bytes + tally.device_bytes)
    return total
