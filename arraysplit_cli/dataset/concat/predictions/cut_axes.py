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

    def likeliest(source: Shape, cut: Places) -> list[tuple[Places, Shape]]:
        merits = {fit: (count, *_likeness(*fit, source, cut)) for fit, count in fits.items()}
        return [fit for fit, merit in merits.items() if merit == max(merits.values())]

    best = likeliest(source, cut)
    if cut[1:] and max(cut) == len(source) - 2:
        # An image whose channels come last is as often read with them first, as by rasterio.
        best += likeliest((source[-1], *source[:-1]), tuple(axis + 1 for axis in cut))
    return list(dict.fromkeys(best))


def _likeness(places: Places, others: Shape, source: Shape, cut: Places) -> tuple[int, ...]:
    """It is best to have the very axes of the source, then its lengths, and then few new axes."""
    rank, rest = len(places) + len(others), iter(others)
    shape = [-1 if axis in places else next(rest) for axis in range(rank)]
    gaps = zip(_gaps(rank, places), _gaps(len(source), cut), strict=True)
    gained = sum(len(ours) for ours, theirs in gaps if not theirs)
    unknown = source_axes(shape, places, source, cut).count(None)
    return (rank, places) == (len(source), cut), -unknown, -gained


def source_axes(
    shape: Sequence[int], places: Places, source: Shape, cut: Places
) -> list[int | None]:
    """Return the axis of the source that each axis is. One that was not cut must have its length,
    lie on the same side of the cuts, and be the same whichever end they are paired from."""

    def pairs(ours: range, theirs: range) -> Iterator[tuple[int, int]]:
        for axis in ours:
            if (same := next((a for a in theirs if source[a] == shape[axis]), None)) is not None:
                theirs = theirs[theirs.index(same) + 1 :]
                yield axis, same

    found = dict(zip(places, cut, strict=True))
    for ours, theirs in zip(_gaps(len(shape), places), _gaps(len(source), cut), strict=True):
        found.update(set(pairs(ours, theirs)).intersection(pairs(ours[::-1], theirs[::-1])))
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
