"""What each listed file gives to the joined coordinate, summed up in flat memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from arraysplit_cli.conventions.cf.coordinates import coordinate_of, is_coordinate
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import Refusal, SystemRefusal
from arraysplit_cli.lazy.stored import stored_in
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.layout import Values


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
            try:
                yield coordinate, list(_stretches(dataset, coordinate))
            except SystemRefusal:
                raise
            except Refusal:  # Chunks that cannot be decoded can still be moved.
                continue


def _stretches(dataset: Dataset, coordinate: Variable) -> Iterator[Stretch]:
    from arraysplit_cli.dataset.coordinate_values import number_blocks

    array = dataset.arrays[coordinate.name]
    edges = origins = np.array(sorted(set(array.tiling.spans[0].edges)))
    if rows := array.maps.get(0):
        owners = np.searchsorted(edges, rows.indices, "right")
        edges = np.flatnonzero(np.diff(owners, prepend=-1, append=-1))
        origins = np.asarray(rows.indices)[edges[:-1]]
    paths, inner = dataset.files.paths, (0,) * (len(array.shape) - 1)
    blocks, values = number_blocks(dataset, coordinate), np.empty(0)
    for origin, count in zip(origins.tolist(), np.diff(edges).tolist(), strict=False):
        file = stored_in(array).tile_at((origin, *inner))[0].file
        stretch, digest = Stretch(file, paths[file], [], []), xxhash.xxh3_64()
        while count:
            values = values if len(values) else next(blocks)[0]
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
