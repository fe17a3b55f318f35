"""Writing some of a job, while processes on any machine write the rest or the very same."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import partial

from arraysplit_cli.backends.base import Backend
from arraysplit_cli.engine.job import Job
from arraysplit_cli.engine.pool import Pool
from arraysplit_cli.engine.staged import SoleFiles, StagedFiles
from arraysplit_cli.engine.staging import staged_in
from arraysplit_cli.engine.sweep import Sweep, Tally
from arraysplit_cli.engine.threads import Crew
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.plan.placement import Tiling
from arraysplit_cli.plan.schedule import Schedule


@dataclass(frozen=True)
class Portion:
    """Its files are opened afresh, since what an attempt left half done lives in open arrays."""

    job: Job
    schedules: Sequence[Schedule]
    backend: Backend
    threads: int
    tick: Callable[[int], None]
    """Is told how many bytes are written."""
    units: range
    """Tasks; or files, if they have sole writers."""
    skipped: Container[int] = ()
    finished: Callable[[int], None] = lambda unit: None

    def write_tasks(self, outputs: StagedFiles, scratch: str) -> Tally:
        """Whoever else runs one of them writes the same bytes to the same places."""
        sweep = Sweep(self.job.work, self.schedules, self.backend)
        with Pool(self.job.sources) as sources, outputs.pool:
            crew = self._crew(sweep)
            sweep.run(crew, sources, outputs, scratch, self.skipped, self.finished, self.units)
        return sweep.tally

    def write_files(self, attempt: str) -> Tally:
        """Into the folder `attempt`, visiting only the slabs that meet them."""
        job, files = self.job, [file for file in self.units if file not in self.skipped]
        pairs = zip(job.work, self.schedules, strict=True)
        narrowed = [replace(s, extent=_around(plan.outputs, files)) for plan, s in pairs if files]
        sweep = Sweep(job.work if files else [], narrowed, self.backend)
        wanted = Ranges.of(files).__contains__
        outputs = SoleFiles(job, partial(staged_in, attempt), wanted, self.finished)
        with Pool(job.sources) as sources, outputs.pool:
            crew = self._crew(sweep)
            crew.each(len(files), lambda index: outputs.create(files[index], sparse=True))
            sweep.run(crew, sources, outputs, attempt)
        return sweep.tally

    def _crew(self, sweep: Sweep) -> Crew:
        return Crew(self.threads, lambda: self.tick(sweep.routes.total()))


def _around(tiling: Tiling, files: Sequence[int]) -> Box:
    start, stop = [], []
    for spans, step in zip(tiling.spans, tiling.strides, strict=True):
        places = [file // step % len(spans) for file in files] if step else [0]
        start.append(spans.starts[min(places)])
        stop.append(spans.stops[max(places)])
    return Box(tuple(start), tuple(stop))
