"""Filling a job's staged files on this machine's threads, keeping what the journal vouches for."""

from arraysplit_cli import formats
from arraysplit_cli.backends.base import Backend
from arraysplit_cli.engine.checkpoints import Checkpoints
from arraysplit_cli.engine.job import Job
from arraysplit_cli.engine.journal import Journal
from arraysplit_cli.engine.memory import Budget
from arraysplit_cli.engine.observer import Observer
from arraysplit_cli.engine.pool import Pool
from arraysplit_cli.engine.staged import LateFiles, SoleFiles, StagedFiles
from arraysplit_cli.engine.staging import Staging
from arraysplit_cli.engine.sweep import Sweep, Tally
from arraysplit_cli.engine.threads import Crew
from arraysplit_cli.engine.workload import Workload
from arraysplit_cli.model.ranges import Ranges

_FILES_A_TICK = 5000


def write_staged(
    job: Job,
    staging: Staging,
    journal: Journal,
    budget: Budget,
    backend: Backend,
    sparse: bool,
    observer: Observer,
) -> Tally:
    sweep = Sweep(job.work, budget.schedules, backend)
    checkpoints = Checkpoints(journal, job)
    kept = checkpoints.kept
    tasks = Ranges() if job.has_sole_writers else kept
    kept_bytes = Workload.of_job(job, budget.schedules).bytes_among(kept) if kept else 0
    if job.has_sole_writers:
        outputs: StagedFiles = SoleFiles(
            job, staging.staged, lambda file: file not in kept, checkpoints.finished
        )
    elif formats.load(job.contents.format).creates_on_open and not tasks:
        outputs = late = LateFiles(job, staging.staged, sparse)
        # A resumed job creates nothing, so that a staged file which was lost cannot pass as new.
        checkpoints.is_ready = lambda: late.create_some(_FILES_A_TICK)
    else:
        outputs = StagedFiles(job, staging.staged)

    with (
        observer.progress("Writing", job.nbytes) as show,
        Pool(job.sources) as sources,
        outputs.pool,
    ):

        def tick() -> None:
            show(kept_bytes + sweep.routes.total())
            checkpoints.tick()

        crew = Crew(budget.workers, tick)
        if not tasks and not isinstance(outputs, LateFiles):
            crew.each(len(job.names), lambda file: outputs.create(file, sparse))
        finished = (lambda task: None) if job.has_sole_writers else checkpoints.finished
        sweep.run(crew, sources, outputs, staging.work, tasks, finished)
        if isinstance(outputs, LateFiles):
            outputs.create_some(len(job.names))
    return sweep.tally
