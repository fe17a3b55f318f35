"""How the joined coordinate runs through the files, which is summed up in flat memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash

from arraysplit_cli.conventions.cf.coordinates import (
    coordinate_of,
    is_coordinate,
    is_time,
    text_attribute,
)
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import Refusal, SystemRefusal, count_text
from arraysplit_cli.lazy.stored import stored_in
from arraysplit_cli.manifest.recipe import Joining
from arraysplit_cli.model.contents import Variable, Warn
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.model.layout import Values

_EVEN, _WIDE = 1.2, 1.5
"""Steps count as even within the first factor, as months do. A gap passes the second."""


@dataclass(slots=True, eq=False)
class Stretch:
    """The values that one file gives to a coordinate, one after another."""

    file: int
    path: str
    head: list[Any]
    """These are the first two values, or the only one. The tail has the last two."""
    tail: list[Any]
    digest: int = 0
    """Stretches with the same values have the same digest."""
    rises: bool = False
    falls: bool = False
    has_ties: bool = False
    """Whether two neighbours are equal."""
    ends: tuple[Any, ...] = ()
    """These are the lowest value and the highest."""

    @property
    def is_strict(self) -> bool:
        return not (self.has_ties or (self.rises and self.falls))

    @property
    def first(self) -> Any:
        return self.head[0]

    @property
    def last(self) -> Any:
        return self.tail[-1]

    def extend(self, values: Values) -> None:
        run = np.concatenate([np.array(self.tail[-1:], values.dtype), values])
        has_gaps = bool((values != values).any())  # With a NaN, it runs neither way.
        self.rises |= has_gaps or bool((run[1:] > run[:-1]).any())
        self.falls |= has_gaps or bool((run[1:] < run[:-1]).any())
        self.has_ties |= bool((run[1:] == run[:-1]).any())
        known = values[values == values]
        if len(known) and values.dtype.kind in "iufm":
            self.ends = min([*self.ends, known.min()]), max([*self.ends, known.max()])
        self.head, self.tail = [*self.head, *values[:2]][:2], [*self.tail, *values[-2:]][-2:]


def joined_coordinates(dataset: Dataset) -> Iterator[tuple[Variable, list[Stretch]]]:
    """Yield the coordinate of each dimension along which files lie, with their stretches of it."""
    assert dataset.grid is not None
    for dimension in dataset.joined_dimensions():
        coordinate = coordinate_of(dataset.contents, dimension)
        if (
            coordinate is None
            or (not dataset.contents.variables[1:] and not is_coordinate(coordinate))
            or coordinate.name in dataset.grid.own
            or coordinate.dtype.kind == "V"
        ):
            continue
        # The members of an ensemble share their time, which says nothing of the new axis.
        if is_coordinate(coordinate) or not dataset.grid.squeeze:
            from arraysplit_cli.dataset.coordinate_values import number_blocks

            rows = dataset.arrays[coordinate.name].maps.get(0)
            blocks = (values for values, _ in number_blocks(dataset, coordinate))
            try:
                yield coordinate, list(stretches_of(dataset, coordinate, rows, blocks))
            except SystemRefusal:
                raise
            except Refusal:  # Chunks that cannot be decoded can still be moved.
                continue


def stretches_of(
    dataset: Dataset, coordinate: Variable, rows: IndexMap | None, blocks: Iterator[Values]
) -> Iterator[Stretch]:
    """The blocks have a coordinate's values at these rows of its files, or else at all."""
    array = dataset.arrays[coordinate.name]
    edges = origins = np.array(sorted(set(array.tiling.spans[0].edges)))
    if rows:
        owners = np.searchsorted(edges, rows.indices, "right")
        edges = np.flatnonzero(np.diff(owners, prepend=-1, append=-1))
        origins = np.asarray(rows.indices)[edges[:-1]]
    paths, inner = dataset.files.paths, (0,) * (len(array.shape) - 1)
    values = np.empty(0)
    for origin, count in zip(origins.tolist(), np.diff(edges).tolist(), strict=False):
        file = stored_in(array).tile_at((origin, *inner))[0].file
        stretch, digest = Stretch(file, paths[file], [], []), xxhash.xxh3_64()
        while count:
            values = values if len(values) else next(blocks)
            own, values = values[:count], values[count:]
            stretch.extend(own)
            digest.update(
                "\0".join([*map(str, own), ""]).encode(errors="replace")
                if own.dtype.hasobject
                else own.tobytes()
            )
            count -= len(own)
        stretch.digest = digest.intdigest()
        yield stretch


def are_one(low: Any, high: Any, step: Any, joining: Joining) -> Any:
    """Whether floats differ only by rounding, or within the tolerance and by no real step."""
    size = np.maximum(abs(low), abs(high))
    noise = np.maximum(4 * np.spacing(size), joining.tolerance * size)
    return high - low <= np.minimum(noise, step / 100)


def ranks_of(inputs: Sequence[Values], descends: bool, joining: Joining) -> Values:
    """Return the index in the joined coordinate of each value of the inputs end to end."""
    distinct, ranks = np.unique(np.concatenate(inputs), return_inverse=True)
    if distinct.dtype.kind == "f" and len(steps := np.diff(distinct)):
        usual = np.median(np.concatenate([*(abs(np.diff(own)) for own in inputs), [steps.max()]]))
        ranks = np.append(0, np.cumsum(~are_one(distinct[:-1], distinct[1:], usual, joining)))[
            ranks
        ]
    return ranks.max(initial=0) - ranks if descends else ranks


def direction_of(coordinate: Variable, stretches: Sequence[Stretch]) -> bool | None:
    """Return whether a coordinate falls in all files, or None if it gives them no order."""
    rises, falls = any(each.rises for each in stretches), any(each.falls for each in stretches)
    has_order = coordinate.dtype.kind in "iufMm" or is_time(coordinate)
    if not has_order or len(stretches) < 2 or not all(each.ends for each in stretches):
        return None
    if rises and falls:  # A record out of place within one file says nothing against their order.
        return False if is_time(coordinate) else None
    if rises or falls:
        return falls
    # Files of one value each may be listed downwards, as levels are, but time goes forward.
    return not is_time(coordinate) and all(a.last > b.first for a, b in pairwise(stretches))


def warn_of_seams(
    coordinate: Variable | None,
    stretches: Sequence[Stretch],
    warn: Warn,
    may_have_gaps: bool = False,
) -> None:
    """Warn where a coordinate has a gap, or turns round in an order that the user asked for."""
    if coordinate is None or direction_of(coordinate, stretches) is None:
        return
    from arraysplit_cli.dataset.coordinate_values import shown

    seams, has_ties = list(pairwise(stretches)), any(each.has_ties for each in stretches)
    spans = [(each.first, each.last) for each in stretches] + [(a.last, b.first) for a, b in seams]
    rises = next((first < last for first, last in spans if first != last), True)
    odd = [(a, b) for a, b in seams if not (a.last < b.first if rises else a.last > b.first)]
    odd = [(a, b) for a, b in odd if not (has_ties and a.last == b.first)]
    remark = "It repeats or turns round there, as the files are not ordered by it."
    if not (odd or may_have_gaps):
        odd, remark = _gaps(seams), "That is a gap: is a file missing?"
    for before, after in odd[:1]:
        units = text_attribute(coordinate, "units")
        low, high = (n if units else shown(coordinate, n) for n in (before.last, after.first))
        more = f", and so at {count_text(len(odd) - 1, 'more seam')}" if odd[1:] else ""
        warn(
            f"{coordinate.name}{f' ({units})' if units else ''} goes from {low} in {before.path} "
            f"to {high} in {after.path}{more}. {remark}"
        )


def _gaps(seams: Sequence[tuple[Stretch, Stretch]]) -> list[tuple[Stretch, Stretch]]:
    """Return the seams that are much wider than the steps around them, if those are even."""

    def width(first: Any, second: Any) -> float:
        return abs(float(first.astype("f8")) - float(second.astype("f8")))

    widths = [width(before.last, after.first) for before, after in seams]
    gaps, usual = [], sorted(widths or [0])[max(len(widths) - 1, 0) // 2]
    for (before, after), own in zip(seams, widths, strict=True):
        ends = (end for each in (before, after) for end in (each.head, each.tail))
        steps = [width(end[0], end[-1]) for end in ends if end[0] != end[-1]]
        steps = steps or [usual]  # Inputs of one value each have only their seams to go by.
        if max(steps) <= _EVEN * min(steps) and own > _WIDE * max(steps):
            gaps.append((before, after))
    return gaps
