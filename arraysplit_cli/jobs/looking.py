"""Passes that only look at values: the engine runs as ever, into outputs that store nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from arraysplit_cli import backends
from arraysplit_cli.engine.files import Arrays, FileSet, Outputs, anchored_files
from arraysplit_cli.engine.memory import Resources, fit
from arraysplit_cli.engine.observer import Observer
from arraysplit_cli.engine.pool import Pool
from arraysplit_cli.engine.sweep import Sweep
from arraysplit_cli.engine.threads import Crew
from arraysplit_cli.engine.workload import Workload
from arraysplit_cli.model.elements import convert, dense, packed, raw_bytes, string_bytes
from arraysplit_cli.model.layout import Values
from arraysplit_cli.plan.plan import Plan
from arraysplit_cli.plan.schedule import Schedule

T = TypeVar("T")
Feed = Callable[[Outputs], None]
"""Sends values to the outputs that it is given."""


def look(
    label: str,
    plans: Sequence[Plan],
    sources: Arrays,
    outputs: Outputs,
    held: int,
    resources: Resources,
    observer: Observer,
) -> None:
    """`held` is the memory that the open files will take."""
    plans = _by_values(plans)
    backend = backends.load("cpu")
    budget = fit(plans, resources, backend, held)
    sweep = Sweep(plans, budget.schedules, backend)
    with observer.progress(label, sum(plan.nbytes for plan in plans)) as show:
        sweep.run(Crew(budget.workers, lambda: show(sweep.routes.total())), sources, outputs)


def findings(
    label: str,
    plans: Sequence[Plan],
    sources: FileSet,
    examine: Callable[[Feed], T],
    held: int,
    resources: Resources,
    observer: Observer,
) -> Iterator[T]:
    """What `examine` finds in the values: in all at once, or on a cluster in each batch."""
    if not (cluster := resources.cluster):
        with Pool(sources) as pool:
            yield examine(
                lambda outputs: look(label, plans, pool, outputs, held, resources, observer)
            )
        return
    plans = _by_values(plans)
    budget = fit(plans, resources, backends.load("cpu"), held)
    order = _LookOrder(plans, budget.schedules, anchored_files(sources), examine)
    workload = Workload.of_tasks(plans, budget.schedules)
    with observer.progress(label, workload.nbytes) as show:
        for _, found in cluster.carry_out(order, order.sources, workload, budget.workers, show):
            yield found


@dataclass(frozen=True)
class _LookOrder(Generic[T]):
    plans: Sequence[Plan]
    schedules: Sequence[Schedule]
    sources: FileSet
    examine: Callable[[Feed], T]

    def __call__(self, tasks: range, threads: int, show: Callable[[int], None]) -> T:
        sweep = Sweep(self.plans, self.schedules, backends.load("cpu"))
        crew = Crew(threads, lambda: show(sweep.routes.total()))
        with Pool(self.sources) as pool:
            return self.examine(lambda outputs: sweep.run(crew, pool, outputs, only=tasks))


def _by_values(plans: Sequence[Plan]) -> list[Plan]:
    return [plan._replace(direct=False) for plan in plans if plan.nbytes]


def canonical(values: Values) -> memoryview:
    """Bytes that depend on the values alone: little-endian, row-major, without padding."""
    if values.dtype.hasobject:
        return memoryview(b"".join(map(canonical_element, values.flat)))
    return raw_bytes(dense(convert(values, packed(values.dtype).newbyteorder("<")))).data


def canonical_element(element: object) -> bytes:
    if isinstance(element, str | bytes):
        data = string_bytes(element)
    elif isinstance(element, np.void) and element.dtype.hasobject:
        data = b"".join(canonical_element(element[name]) for name in element.dtype.names or ())
    elif isinstance(element, np.ndarray | np.generic):
        data = bytes(canonical(np.asarray(element)))
    else:
        data = repr(element).encode()
    return len(data).to_bytes(8, "little") + data
