"""The one driver. It fits a pass over values under the memory cap, and runs it on an executor."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from arraysplit_cli import backends
from arraysplit_cli.engine.commit.journal import Checkpoints
from arraysplit_cli.engine.commit.output_files import Assignment, prepare_outputs
from arraysplit_cli.engine.copy import Outputs
from arraysplit_cli.engine.copy.checksums import Checksums, Sums
from arraysplit_cli.engine.copy.comparison import Comparison, Fault
from arraysplit_cli.engine.copy.open_files import footprint
from arraysplit_cli.engine.copy.work import Result, Work
from arraysplit_cli.engine.executors import Executor
from arraysplit_cli.engine.executors.threads import ThisProcess
from arraysplit_cli.engine.job import FileSet, Job, Observer, Resources, anchored
from arraysplit_cli.engine.memory import Budget, fit
from arraysplit_cli.errors import about
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.slabs import Schedule
from arraysplit_cli.plan.units import Units

_SAMPLED_SOURCES = 16
"""A remote worker makes sure that it sees about so many of the sources."""


class Driver:
    def __init__(self, resources: Resources, observer: Observer) -> None:
        self.resources, self.observer = resources, observer
        self.executor: Executor = ThisProcess()
        self.backend = backends.load("cpu")
        """A dry run needs no device, so the job's own backend is loaded only as it starts."""

    @contextmanager
    def started(self, job: Job) -> Iterator[None]:
        """Load the job's backend, or connect to the cluster whose workers have it."""
        resources = self.resources
        if not resources.scheduler:
            self.backend = backends.load(resources.backend, resources.device)
            for note in self.backend.notes(job.work):
                self.observer.note(note)
            yield
            return
        from arraysplit_cli.engine.executors.dask import connected

        try:
            with connected(resources, job, self.observer) as self.executor:
                yield
        finally:
            self.executor = ThisProcess()

    def budget(self, job: Job, grids: Sequence[tuple[Shape, ...]] | None = None) -> Budget:
        """A job that was begun earlier brings the `grids` that give its task numbers meaning."""
        schedules = None
        if grids is not None:
            pairs = zip(job.work, grids, strict=True)
            schedules = [Schedule(plan.outputs.extent, *grid) for plan, grid in pairs]
        capacity = self.executor.capacity(self.backend)
        held = footprint(job.sources, job.outputs(job.path))
        with about(job.sources.paths[0] if len(job.sources.paths) == 1 else job.path(0)):
            budget = fit(job.work, self.resources, capacity, held, schedules)
            if job.hashing:
                peak = self._reading_budget(job.hashing, [job.sources]).peak
                budget = budget._replace(peak=max(budget.peak, peak), cap=max(budget.cap, peak))
        if budget.note:
            self.observer.note(budget.note)
        return budget

    def write(
        self, job: Job, units: Units, threads: int, assignment: Assignment, journal: Checkpoints
    ) -> list[Result]:
        """Fill the staged files with the assigned units, and journal them as they finish."""
        remote, loaded = self.executor.is_remote, self.backend
        load_backend = partial(backends.load, self.resources.backend, self.resources.device)
        if remote:
            job, assignment = (
                job.anchored(),
                assignment._replace(folder=anchored(assignment.folder)),
            )
        kept = units.bytes_of(assignment.kept)
        with self.observer.progress("Writing", kept + units.bytes_of(assignment.todo)) as show:

            def tick(nbytes: int) -> None:
                show(kept + nbytes)
                journal.tick()

            outputs = prepare_outputs(job, units, assignment, threads, remote)
            backend = load_backend if remote else lambda: loaded
            work = Work(units, job.sources, outputs, backend, assignment.folder)
            return self._map(work, assignment.todo, threads, tick, journal.finished)

    def compare(
        self,
        plans: Sequence[Plan],
        sources: FileSet,
        stored: FileSet,
        skipped: Container[int] = (),
        tasks: tuple[Units, Ranges] | None = None,
        finds_first: bool = False,
    ) -> dict[int, Fault]:
        """Return a fault of each `stored` file that is not what the plans would write."""
        stored = stored.anchored() if self.executor.is_remote else stored
        outputs = partial(Comparison, stored, skipped, finds_first)
        faults: dict[int, Fault] = {}
        for result in self._read("Comparing", plans, [sources, stored], outputs, tasks):
            faults |= {f: min(x, faults.get(f, x)) for f, x in result.findings.items()}
        return faults

    def hash(
        self,
        plans: Sequence[Plan],
        sources: FileSet,
        skipped: Container[int] = (),
        tolerant: bool = False,
    ) -> tuple[Sums, dict[int, str]]:
        """Return the checksums of the plans' outputs, and why some sources could not be read."""
        sums: Sums = Counter()
        unreadable: dict[int, str] = {}
        outputs = partial(Checksums, skipped)
        for result in self._read("Hashing", plans, [sources], outputs, tolerant=tolerant):
            sums.update(result.findings)
            unreadable |= result.unreadable
        return sums, unreadable

    def _reading_budget(
        self,
        plans: Sequence[Plan],
        sides: Sequence[FileSet],
        schedules: Sequence[Schedule] | None = None,
    ) -> Budget:
        capacity = self.executor.capacity(backends.load("cpu"))
        return fit(plans, self.resources, capacity, footprint(*sides), schedules)

    def _read(
        self,
        label: str,
        plans: Sequence[Plan],
        sides: Sequence[FileSet],
        outputs: Callable[[], Outputs],
        tasks: tuple[Units, Ranges] | None = None,
        tolerant: bool = False,
    ) -> list[Result]:
        """Send the values of the first side to outputs that store nothing."""
        plans = [plan._replace(direct=False) for plan in plans if plan.nbytes]
        budget = self._reading_budget(plans, sides, tasks[0].schedules if tasks else None)
        units = Units(plans, budget.schedules)
        wanted = tasks[1] if tasks else units.all
        sources = sides[0].anchored() if self.executor.is_remote else sides[0]
        work = Work(units, sources, outputs, partial(backends.load, "cpu"), tolerant=tolerant)
        with self.observer.progress(label, units.bytes_of(wanted)) as show:
            return self._map(work, wanted, budget.workers, show, lambda units: None)

    def _map(
        self,
        work: Work,
        wanted: Ranges,
        threads: int,
        show: Callable[[int], None],
        finished: Callable[[range], None],
    ) -> list[Result]:
        sources = work.sources
        sample = range(0, len(sources.paths), len(sources.paths) // _SAMPLED_SOURCES + 1)
        paths = [sources.paths[file] for file in sample if sources.kind(file)]
        paths += filter(None, [work.scratch])
        return list(self.executor.map(work, work.units, wanted, threads, show, finished, paths))
