"""`split`, by a rule on the shape, by the calendar, or by the size of the files."""

from collections.abc import Sequence

from arraysplit_cli.engine.job import Observer
from arraysplit_cli.errors import about
from arraysplit_cli.jobs.settings import Report
from arraysplit_cli.jobs.split.planning import SplitRequest
from arraysplit_cli.jobs.split.publishing import write_parts
from arraysplit_cli.plan.cuts import Indices, Rule
from arraysplit_cli.plan.dimensions import Axis


def by_rules(request: SplitRequest, rules: Sequence[Rule], observer: Observer) -> Report:
    planned = request.plan(rules, observer.warn)
    return write_parts(planned, observer)


def by_period(request: SplitRequest, period: str, axis: Axis | None, observer: Observer) -> Report:
    from arraysplit_cli.jobs.split import periods

    source = request.source
    if axis is None:
        with about(source.label):
            axis = periods.time_dimension(source.contents)
    request = request._replace(cutting=request.cutting._replace(axes=[axis]))
    (dimension,) = request.dimensions()
    with about(source.label):
        starts = periods.find(source, dimension, period)
    request = request._replace(naming=request.naming._replace(periods=list(starts)))
    return by_rules(request, [Indices(tuple(starts.values())[1:])], observer)


def by_bytes(request: SplitRequest, cap: int, observer: Observer) -> Report:
    from arraysplit_cli.jobs.split.max_bytes import CappedSplit

    return CappedSplit(request, cap, observer).run()
