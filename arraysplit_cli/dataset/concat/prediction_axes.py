"""On which axes of its predictions the cuts of a split lie. Their shapes mostly tell."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise

from arraysplit_cli.model.box import Shape, without

Places = tuple[int, ...]
"""Each cut lies on this axis."""


def likeliest_places(
    shapes: Iterable[tuple[Shape, Shape]], source: Shape, cut: Places, told: Places | None = None
) -> list[tuple[Places, Shape]]:
    """Return the best places, each with the lengths of the other axes. Several are a tie.

    Each prediction has a shape, and its part has some lengths on the `cut` axes of `source`.
    Those places win that most files fit, so that the odd file is the one to be named.
    """
    fits = Counter[tuple[Places, Shape]]()
    for (shape, lengths), count in Counter(shapes).items():
        for places in _in_order(len(shape), cut) if told is None else [told]:
            if all(-len(shape) <= axis < len(shape) for axis in places):
                places = tuple(axis % len(shape) for axis in places)
                if tuple(shape[axis] for axis in places) == lengths:
                    fits[places, without(shape, places)] += count

    def merit(fit: tuple[Places, Shape]) -> tuple[int, ...]:
        places, rank = fit[0], len(fit[0]) + len(fit[1])
        shape = dict(zip(without(tuple(range(rank)), places), fit[1], strict=True))
        origins = source_axes([shape.get(axis, -1) for axis in range(rank)], places, source, cut)
        gaps = zip(_gaps(rank, places), _gaps(len(source), cut), strict=True)
        gained = sum(len(ours) for ours, theirs in gaps if not theirs)
        return fits[fit], (rank, places) == (len(source), cut), -origins.count(None), -gained

    best = max(map(merit, fits), default=None)
    return [fit for fit in fits if merit(fit) == best]


def source_axes(
    shape: Sequence[int], places: Places, source: Shape, cut: Places
) -> list[int | None]:
    """Return the axis of the source that each axis is. One that was not cut must have its length,
    and lie on the same side of the cuts."""
    found = dict(zip(places, cut, strict=True))
    for ours, theirs in zip(_gaps(len(shape), places), _gaps(len(source), cut), strict=True):
        for axis in ours:
            if (same := next((a for a in theirs if source[a] == shape[axis]), None)) is not None:
                found[axis], theirs = same, range(same + 1, theirs.stop)
    return list(map(found.get, range(len(shape))))


def squeezed_places(rank: int, source_rank: int, cut: Places) -> Places:
    """Return where a prediction gets back the axes that its part lacked: as far from its first
    axis as they were, or else from its last."""
    is_last = min(cut) == source_rank - len(cut) > 0
    order, places = sorted(cut), {}
    for number, axis in enumerate(order):
        places[axis] = rank + number if is_last else min(axis, rank + number)
    return tuple(map(places.__getitem__, cut))


def _in_order(rank: int, cut: Places) -> Iterator[Places]:
    """Yield all places that keep the order of the source's axes."""
    order = sorted(cut)
    for axes in combinations(range(rank), len(cut)):
        yield tuple(axes[order.index(axis)] for axis in cut)


def _gaps(rank: int, places: Places) -> list[range]:
    """Return the axes before, between and after those that were cut."""
    return [range(low + 1, high) for low, high in pairwise([-1, *sorted(places), rank])]
