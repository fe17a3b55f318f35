"""What of a source an output does not hold. People delete the source once `verify` has passed."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache

import numpy as np

from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.partition import Partition


def omissions(
    source: Source, names: Collection[str], format: str, partition: Partition | None = None
) -> list[str]:
    """Name what outputs in a format lack, if they hold these arrays and are cut by `partition`."""
    contents, rounded = source.contents, []
    for name in names:
        steps = (step for each in set(source.transforms.get(name, ())) for step in each)
        if any(getattr(step, "may_round", False) for step in steps):
            rounded.append(f"the digits that the cast took from {source.variables[name].label}")
    found = [
        *(variable.name for variable in contents.arrays if variable.name not in names),
        *_indices_left_out(source, names, partition),
        *rounded,
        *contents.unread,
        *(contents.extras if format != contents.format else ()),
    ]
    return list(dict.fromkeys(found))


def _indices_left_out(
    source: Source, names: Collection[str], partition: Partition | None
) -> Iterator[str]:
    before, count_held = source.whole or source, cache(_count_held)
    cuts = partition.cuts if partition else ()
    held = [range(cut.spans.edges[0], cut.spans.edges[-1]) for cut in cuts]

    def left_out(label: str, length: int, rows: IndexMap | None, cut: range | None) -> list[str]:
        lost = length - count_held(length, rows, cut)
        return [f"{lost:,} of the {length:,} indices of {label}"] if lost else []

    if ties := before.contents.ties:
        by_name = {cut.name: own for cut, own in zip(cuts, held, strict=True)}
        for name, length in ties.lengths.items():
            rows = source.picks.get(f"/{name}", {}).get(0)
            yield from left_out(name, length, rows, by_name.get(name))
        return
    for name in names:
        variable, picks = before.variables[name], source.picks.get(name, {})
        axes = partition.axes.get(name, ()) if partition else ()
        by_axis: Mapping[int | None, range] = dict(zip(axes, held, strict=False))
        for axis, length in enumerate(variable.shape):
            label = variable.dim(axis) or f"axis {axis}"
            yield from left_out(label, length, picks.get(axis), by_axis.get(axis))


def _count_held(length: int, rows: IndexMap | None, cut: range | None) -> int:
    """Count the distinct indices that are picked, and then lie within the ends of the cuts."""
    indices = range(length) if rows is None else rows.indices
    indices = indices if cut is None else indices[cut.start : cut.stop]
    if isinstance(indices, range):
        return len(indices)
    is_held = np.zeros(length, bool)
    for block in IndexMap(indices).blocks():
        is_held[block] = True
    return int(np.count_nonzero(is_held))
