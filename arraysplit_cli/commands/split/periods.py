"""Where each year, month or other period begins on a time coordinate."""

from collections.abc import Iterable

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import best_times
from arraysplit_cli.conventions.cf.times import Clock, clock_of
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.dates import date_blocks, dating_bounds, period_starts
from arraysplit_cli.errors import Refusal, UsageError, list_text
from arraysplit_cli.model.bindings import Axis, Dimension
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.model.layout import Values
from arraysplit_cli.partition.cuts import check_part_count


def time_dimension(contents: Contents) -> Axis:
    dims = sorted({variable.dim(0) or "" for variable in _times(contents.arrays)})
    if len(dims) > 1:
        raise UsageError(f"it has several time dimensions: {list_text(dims)}. Choose with --axis.")
    return dims[0] or 0


def find(dataset: Dataset, dimension: Dimension, period: str, needs_bounds: bool) -> dict[str, int]:
    """Return the name of each period that has records, and its first index."""
    time, *others = _times([v for v in dataset.contents.arrays if v.name in dimension.bindings])
    if others:
        names = list_text([variable.name for variable in (time, *others)])
        raise UsageError(f"it has several times on that dimension: {names}. --exclude all but one.")
    if not 0 < time.shape[0] == dimension.length:
        raise Refusal(f"{time.label} has {time.shape[0]} times for {dimension.length} records.")
    bounds = dating_bounds(dataset, time)
    if needs_bounds and bounds is None:
        raise Refusal(f"{time.label} has no bounds for --use-bounds.")
    label = f"the middle of {bounds.name}" if bounds else time.label
    return _starts(label, clock_of(time), date_blocks(dataset, time), period)


def _times(variables: list[Variable]) -> list[Variable]:
    if not (times := best_times(variables)):
        raise Refusal(
            "--by needs a time coordinate, with units such as 'days since 2000-01-01', "
            "and the chosen arrays and axis have none. See 'arraysplit info'."
        )
    return times


def _starts(
    label: str, clock: Clock, blocks: Iterable[tuple[Values, Values]], period: str
) -> dict[str, int]:
    starts: dict[str, int] = {}
    offset, last = 0, None
    for values, absent in blocks:
        if absent.any():
            raise Refusal(f"{label} has no value at index {offset + int(absent.argmax())}.")
        _check_order(label, values, last, offset)
        for index, name in period_starts(label, clock, values, period):
            starts.setdefault(name, offset + index)
            check_part_count(len(starts))
        offset, last = offset + len(values), values[-1:]
    return starts


def _check_order(label: str, values: Values, last: Values | None, offset: int) -> None:
    if last is not None:
        values, offset = np.concatenate([last, values]), offset - 1
    if (backwards := values[1:] < values[:-1]).any():
        index = int(backwards.argmax())
        raise Refusal(
            f"{label} goes backwards at index {offset + index + 1}, from {values[index]} to "
            f"{values[index + 1]}, so --by cannot cut it into periods. If --concat took files in "
            "the wrong order, add --by-coords. Otherwise sort it, or use --indices."
        )
