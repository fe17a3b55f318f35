"""How long the elements of variable length are, which metadata does not tell."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import prod
from operator import length_hint

import numpy as np

from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.engine.job import FileSet
from arraysplit_cli.errors import Refusal
from arraysplit_cli.lazy.stored import Stored, stored_in
from arraysplit_cli.model.box import Box, Shape, halved_to
from arraysplit_cli.model.elements import is_string, object_bytes
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.tiling import Piece
from arraysplit_cli.plan import Plan

_SAMPLES = 8
_LEVELS = 17
_RUN = 2 ** (_LEVELS - 1)
"""Lengths are judged in runs of at least so many, which is more than a slab usually holds."""


def with_element_sizes(plans: list[Plan], files: FileSet) -> list[Plan]:
    with OpenFiles(files) as pool:
        return [_sized(p, pool) if p.dtype.hasobject and 0 not in p.shape else p for p in plans]


def _sized(plan: Plan, pool: OpenFiles) -> Plan:
    plan, least = _measured(plan, pool), stored_in(plan.source).longest_decoded
    peaks = tuple(max(peak, least) for peak in plan.peak_lengths)
    return plan._replace(mean_length=max(plan.mean_length, least), peak_lengths=peaks)


def _measured(plan: Plan, pool: OpenFiles) -> Plan:
    """Take every length from the sources that store them apart, and a sample from the others."""
    if not plan.source.is_plain:  # Whichever elements are taken, they are among those stored.
        tiling = (tiles := stored_in(plan.source)).tiling.side_by_side()
        stored = Stored(tiling.extent.shape, plan.dtype, tiling, plan.source.number)
        whole = _measured(Plan(stored.but(is_plain=True, lacking=tiles.lacking), tiling), pool)
        return plan._replace(mean_length=whole.mean_length, peak_lengths=whole.peak_lengths)
    total, count, peaks = 0, 0, [0] * _LEVELS
    others: list[tuple[int, Shape]] = []
    for lengths in _in_runs(_stored_lengths(plan, pool, others)):
        total, count = total + int(lengths.sum()), count + lengths.size
        peaks = list(map(max, peaks, _peaks(lengths)))
    if others:
        evenly = [tuple(n * i // _SAMPLES for n in plan.shape) for i in range(_SAMPLES)]
        for start in {*evenly, max(others)[1]}:
            with suppress(Refusal):
                lengths = _sampled_lengths(plan, pool, start)
                peaks = list(map(max, peaks, _peaks(lengths)))
                if start in evenly:
                    total, count = total + int(lengths.sum()), count + lengths.size
    return plan._replace(mean_length=total // max(count, 1), peak_lengths=tuple(peaks))


def _stored_lengths(
    plan: Plan, pool: OpenFiles, others: list[tuple[int, Shape]]
) -> Iterator[Values]:
    """A source that has none adds the size and the place of its largest chunk to `others`."""
    rows = tuple(max(_RUN // prod(plan.shape[a + 1 :]), 1) for a in range(len(plan.shape)))
    missing = {*pool.files.missing, *stored_in(plan.source).lacking}
    for piece in (p for p in plan.sources.owning(Box.of(plan.shape)) if p.file not in missing):
        # The tasks will say what is wrong with a source, where that matters.
        with suppress(Refusal), pool.lease(plan.source.number, piece) as array:
            for tile in piece.core.tiles(rows):
                if (lengths := array.lengths(piece.local(tile))) is None:
                    boxes = _chunks(piece, piece.core, piece.layout.shard)
                    others.append(max((array.stored_bytes(piece.local(b)), b.start) for b in boxes))
                    break
                yield lengths.ravel()


def _chunks(piece: Piece, box: Box, shard: Shape | None = None) -> Iterator[Box]:
    """Cut a box along the chunks that hold the elements themselves, if the piece has such."""
    origin, unit = piece.box.start, shard or piece.layout.chunk
    if not (unit and piece.layout.encoding):
        return iter([box])
    return (tile.moved_by(origin) for tile in box.relative_to(origin).tiles(unit))


def _sampled_lengths(plan: Plan, pool: OpenFiles, start: Shape) -> Values:
    """Measure the rest of the chunk at `start`, which is decoded anyway, or else a few elements."""
    piece, _ = (stored := stored_in(plan.source)).tile_at(start)
    if piece.file in stored.lacking:
        return np.zeros(1, int)
    rest = Box(start, piece.core.stop)
    few = Box.of(halved_to(plan.shape, 16)).moved_by(start).meet(rest)
    box = piece.local(next(_chunks(piece, rest)) if piece.layout.encoding else few)
    with pool.lease(plan.source.number, piece) as array:
        array.read(box, values := np.empty(box.shape, piece.layout.dtype))
    measure = length_hint if is_string(values.dtype) else object_bytes
    return np.fromiter(map(measure, values.flat), int)


def _in_runs(tiles: Iterable[Values]) -> Iterator[Values]:
    """Join tiles, as a slab may reach over many. Only a lone run is shorter than `_RUN`."""
    held: list[Values] = []
    count = 0
    for tile in tiles:
        held.append(tile)
        if (count := count + tile.size) >= 2 * _RUN:
            run = np.concatenate(held)
            yield run[:-_RUN]
            held, count = [run[-_RUN:]], _RUN
    if count:
        yield np.concatenate(held)


def _peaks(lengths: Values) -> Iterator[int]:
    """Yield the greatest mean of 1, 2, 4 and more neighbours."""
    sums = lengths
    for level in range(_LEVELS):
        yield int(sums.max()) // min(2**level, len(lengths))
        sums = sums[::2] + np.append(sums[1::2], np.zeros(len(sums) % 2, int))
