"""Passes that only look at values: the engine runs as ever, into outputs that store nothing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from arraysplit_cli import backends
from arraysplit_cli.engine.files import Arrays
from arraysplit_cli.engine.memory import Resources, fit
from arraysplit_cli.engine.observer import Observer
from arraysplit_cli.engine.sweep import Sweep
from arraysplit_cli.engine.threads import Crew
from arraysplit_cli.engine.transfer import Outputs
from arraysplit_cli.plan.elements import convert, dense, packed, raw_bytes, string_bytes
from arraysplit_cli.plan.layout import Values
from arraysplit_cli.plan.plan import Plan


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
    plans = [replace(plan, direct=False) for plan in plans if plan.nbytes]
    backend = backends.load("cpu")
    budget = fit(plans, resources, backend, held)
    sweep = Sweep(plans, budget.schedules, backend)
    with observer.progress(label, sum(plan.nbytes for plan in plans)) as show:
        sweep.run(Crew(budget.workers, lambda: show(sweep.routes.total())), sources, outputs)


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
