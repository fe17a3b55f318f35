"""The one driver. It fits a pass over values under the memory cap, and runs it on an executor."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from arraysplit_cli import backends, room
from arraysplit_cli.backends import Backend
from arraysplit_cli.engine.commit.output_files import Assignment, prepare_outputs
from arraysplit_cli.engine.commit.scratch import prepare_stages, scratch_folder
from arraysplit_cli.engine.copy import Outputs
from arraysplit_cli.engine.copy.checksums import Checksums, Sums, hashing_plan
from arraysplit_cli.engine.copy.open_files import footprint
from arraysplit_cli.engine.copy.work import Result, Work
from arraysplit_cli.engine.executors import Capacity, Executor
from arraysplit_cli.engine.executors.threads import ThisProcess
from arraysplit_cli.engine.job import FileSet, Job, Observer, Resources, anchored
from arraysplit_cli.engine.memory import (
    Budget,
    Demand,
    Grids,
    band_bytes,
    for_requests,
    library_bytes,
    over_cap,
)
from arraysplit_cli.errors import Refusal, about, size_text
from arraysplit_cli.limits import group_memory, peak_memory, release_large_blocks, resident_memory
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.units import Units
from arraysplit_cli.storage import is_url, locate

if TYPE_CHECKING:
    from arraysplit_cli.engine.copy.comparison import Fault

_SAMPLED_SOURCES = 16
"""A remote worker makes sure that it sees about so many of the sources."""
_MOST_CACHED_SOURCES = 16
"""With more, a slab of shuffled rows would take too few from each."""
_OUTPUT_BYTES = 100
"""The journal and the publishing take so much memory for each output."""
_UPLOAD_SHARE = 0.25


class Need(NamedTuple):
    """The least memory that one of several jobs takes. It is kept in the place of the job."""

    resident: int
    nbytes: int
    """The job takes this much besides."""
    maps: int
    libraries: int
    """Both of these stay in memory after the job has been written."""
    held_share: float


def check_in_turn(groups: Iterable[Sequence[Need]], cap: int) -> None:
    """Refuse jobs now unless each will fit in its turn. Those of a group wait for each other."""
    resident = most = libraries = count = 0
    share = 0.0
    for needs in groups:
        maps = [need.maps for need in needs]
        resident = max(resident, resident_memory(), needs[-1].resident + sum(maps) - min(maps))
        most = max(most, *(need.nbytes for need in needs))
        libraries = max(libraries, *(need.libraries for need in needs))
        share, count = max(share, *(need.held_share for need in needs)), count + len(needs)
    if (needed := resident + libraries + most) > cap:
        need = f"a split of {count:,} sources needs {size_text(needed)} of memory"
        raise Refusal(over_cap(need, cap, needed, share))
    room.current().resident = resident + libraries


class Driver:
    def __init__(self, resources: Resources, observer: Observer, folder: str) -> None:
        """A pass that only reads keeps any intermediate in `folder`, unless the user names one."""
        self.resources, self.observer = resources, observer
        self.temp_dir = resources.temp_dir or (
            _system_temp_dir() if is_url(folder) else folder or "."
        )
        self.executor: Executor = ThisProcess()
        self._has_told = False
        self._band_bytes = 0
        """The maps of a job's stages take this much, also while its values are hashed."""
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

    def budget(self, job: Job, grids: Grids | None = None, may_stage: bool = True) -> Budget:
        """Fit a job under the memory cap. One that was begun earlier brings its `grids`."""
        writing = self._writing_demand(job, may_stage)
        with about(job.sources.paths[0] if len(job.sources.paths) == 1 else job.path(0)):
            budget = writing.fit(self.resources, grids, lambda: self._hashing_demand(job).least())
            if job.hashing:
                peak = self._hashing_demand(job).fit(self.resources).peak
                budget = budget._replace(peak=max(budget.peak, peak), cap=max(budget.cap, peak))
        if not self.executor.is_remote and (planning := peak_memory()) > budget.peak:
            budget = budget._replace(peak=planning)
            if planning > budget.cap and not self.resources.max_memory:
                note = f"planning took {size_text(planning)} of memory, so that is the cap."
                budget = budget._replace(cap=planning, note=note)
        self._tell(budget)
        return budget

    def need(self, job: Job, may_stage: bool) -> Need:
        writing = self._writing_demand(job, may_stage)
        most = max(writing.least(), self._hashing_demand(job).least() if job.hashing else 0)
        resident = self.executor.capacity(self.backend).resident
        maps, libraries = band_bytes(job.writing, may_stage), library_bytes(job.writing)
        return Need(resident, most - resident, maps, libraries, writing.held_share)

    def _writing_demand(self, job: Job, may_stage: bool) -> Demand:
        self._band_bytes = band_bytes(job.writing, may_stage) if job.hashing else 0
        held, share = job.attribute_memory + len(job.names) * _OUTPUT_BYTES, 0.0
        if job.attribute_memory:
            release_large_blocks()
        if is_url(job.folder):
            from arraysplit_cli.engine.commit.bucket.outputs import upload_memory

            held, share = held + upload_memory(job, self.resources.max_memory)[0], _UPLOAD_SHARE
        sides = job.sources, job.outputs(job.path)
        return Demand(*self._terms(job.writing, sides, self.backend, held), may_stage, share)

    def _hashing_demand(self, job: Job) -> Demand:
        """Several sources may be parts, whose checksums are compared before the job writes."""
        plans = job.hashing
        if not plans and len(job.sources.paths) > 1:
            plans = [hashing_plan(plan, len(job.names)) for plan in job.work]
        return Demand(*self._terms(plans, [job.sources], backends.load("cpu"), self._band_bytes))

    def _terms(
        self, plans: Sequence[Plan], sides: Sequence[FileSet], backend: Backend, held: int
    ) -> tuple[Sequence[Plan], Capacity, int]:
        """Return the start of a `Demand`, for a pass that reads the first of these sides."""
        capacity = self.executor.capacity(backend)
        plans = self._with_cache_state(plans, sides[0])
        if any(side.has_urls for side in sides):
            plans, capacity = for_requests(plans, capacity)
        return plans, capacity, held + footprint(*sides)

    def _with_cache_state(self, plans: Sequence[Plan], sources: FileSet) -> Sequence[Plan]:
        """Mark plans that read at random, if their files are in memory and can stay there."""
        if all(plan.source.scattered_axis is None for plan in plans) or self.executor.is_remote:
            return plans
        if sources.has_urls or len(sources.paths) > _MOST_CACHED_SOURCES:
            return plans
        files = list(map(locate, sources.paths))
        is_cached = all(file.is_cached() for file in files)
        # The outputs pass through the cache too, and must not push the sources out.
        if is_cached and 3 * sum(file.total_bytes() for file in files) < group_memory():
            return [plan._replace(is_cached=True) for plan in plans]
        return plans

    def _tell(self, budget: Budget) -> None:
        """A job may have several passes, and the first one's note speaks for all."""
        if budget.note and not self._has_told:
            self._has_told = True
            self.observer.note(budget.note)

    def write(
        self,
        job: Job,
        units: Units,
        assignment: Assignment,
        threads: int,
        show: Callable[[int], None],
        finished: Callable[[range], None],
    ) -> list[Result]:
        """Fill the staged files of a job or a stage with the assigned units."""
        loaded, resources = self.backend, self.resources
        room.current().cap = None  # What follows was counted, and must not be refused half done.
        load_backend = partial(backends.load, resources.backend, resources.device)
        backend = load_backend if self.executor.is_remote else lambda: loaded
        work = self._writing(job, units, assignment, threads, backend)
        return self._map(work, assignment.todo, threads, show, finished, assignment.starting)

    def _writing(
        self,
        job: Job,
        units: Units,
        assignment: Assignment,
        threads: int,
        load_backend: Callable[[], Backend],
    ) -> Work:
        if remote := self.executor.is_remote:
            folder = assignment.folder and anchored(assignment.folder)
            job, assignment = job.anchored(), assignment._replace(folder=folder, starting=None)
        outputs = prepare_outputs(job, units, assignment, threads, remote)
        scratch = None if is_url(assignment.folder) else assignment.folder or None
        return Work(units, job.sources, outputs, load_backend, self._named_scratch() or scratch)

    def _named_scratch(self) -> str | None:
        folder = self.resources.temp_dir
        is_usable = folder and not is_url(folder) and not self.executor.is_remote
        return folder if is_usable and locate(str(folder)).kind() == "folder" else None

    def compare(
        self,
        plans: Sequence[Plan],
        sources: FileSet,
        stored: FileSet,
        skipped: Container[int] = (),
        tasks: tuple[Units, Ranges] | None = None,
        finds_first: bool = False,
    ) -> "dict[int, Fault]":
        """Return a fault of each `stored` file that is not what the plans would write."""
        from arraysplit_cli.engine.copy.comparison import Comparison

        stored = stored.anchored() if self.executor.is_remote else stored
        outputs = partial(Comparison, stored, skipped, finds_first)
        faults: dict[int, Fault] = {}
        for result in self._read("Comparing", plans, [sources, stored], outputs, tasks):
            faults |= {f: min(x, faults.get(f, x)) for f, x in (result.findings or {}).items()}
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
        from arraysplit_cli.engine.stages import chain_of, units_of_stage

        plans = [plan._replace(direct=False) for plan in plans if plan.nbytes]
        grids = [schedule.grids for schedule in tasks[0].schedules] if tasks else None
        cpu, held = partial(backends.load, "cpu"), 0 if tasks else self._band_bytes
        budget = Demand(*self._terms(plans, sides, cpu(), held)).fit(self.resources, grids)
        self._tell(budget)
        threads, results = budget.workers, []
        with scratch_folder(self.temp_dir) if budget.temporary_bytes else nullcontext("") as folder:
            chain, passes = chain_of(sides[0], budget, folder), []
            if chain.stages:
                prepare_stages(chain.stages, folder, self.temp_dir)
            for job in chain.stages:
                units, none = units_of_stage(job), Ranges()
                assignment = Assignment(job.folder, units.all, none, job.files, none, sparse=False)
                passes.append((self._writing(job, units, assignment, threads, cpu), units.all))
            sources = chain.sources.anchored() if self.executor.is_remote else chain.sources
            units = Units(chain.plans, budget.schedules)
            last = Work(units, sources, outputs, cpu, self._named_scratch())
            passes.append((last, tasks[1] if tasks else units.all))
            sizes = [0, *accumulate(work.units.bytes_of(wanted) for work, wanted in passes)]
            with self.observer.progress(label, sizes[-1]) as show:
                for (work, wanted), done in zip(passes, sizes, strict=False):
                    tick = partial(_show_after, show, done)
                    results += self._map(work._replace(tolerant=tolerant), wanted, threads, tick)
        return results

    def _map(
        self,
        work: Work,
        wanted: Ranges,
        threads: int,
        show: Callable[[int], None],
        finished: Callable[[range], None] = lambda units: None,
        starting: Callable[[range], None] | None = None,
    ) -> list[Result]:
        sources, starting = work.sources, starting or (lambda units: None)
        sample = range(0, len(sources.paths), len(sources.paths) // _SAMPLED_SOURCES + 1)
        paths = [sources.paths[file] for file in (*sample, sample.stop - 1) if sources.kind(file)]
        paths += filter(None, [work.scratch])
        terms = work.units, wanted, threads, show, finished, paths, starting
        return list(self.executor.map(work.__call__, *terms))


def _system_temp_dir() -> str:
    import tempfile

    return tempfile.gettempdir()


def _show_after(show: Callable[[int], None], earlier: int, nbytes: int) -> None:
    show(earlier + nbytes)
