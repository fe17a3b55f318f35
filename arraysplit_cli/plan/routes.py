"""Which elements can pass from a source to an output without being decoded."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from itertools import product
from math import prod
from typing import NamedTuple

from arraysplit_cli.model.box import Box
from arraysplit_cli.model.layout import run_length
from arraysplit_cli.model.tiling import Piece, Spans
from arraysplit_cli.plan import Plan

LONG_RUN_BYTES = 256 * 1024
"""Below this, one system call a run costs more than a trip through memory."""


class Route(StrEnum):
    BYTES = "bytes"
    CHUNKS = "units"
    VALUES = "values"


class Move(NamedTuple):
    route: Route
    source: Piece
    box: Box


def direct_move(source: Piece, output: Piece) -> Move | None:
    """Return the largest box that `output` can take from `source` as it is stored."""
    ours, theirs = source.layout, output.layout
    common = source.core.meet(output.box)
    if common.is_empty:
        return None
    if ours.flat and theirs.flat and ours.dtype == theirs.dtype and ours.order == theirs.order:
        shape = common.shape
        run = run_length(shape, source.box.shape, ours.order)
        if common != output.box:
            run = min(run, run_length(shape, output.box.shape, ours.order))
        if ours.records or theirs.records:
            run = min(run, *(side.records.run for side in (ours, theirs) if side.records))
        long = run == prod(shape) or run * ours.dtype.itemsize >= LONG_RUN_BYTES
        return Move(Route.BYTES, source, common) if long else None
    if ours.chunk is None or ours.encoding is None:
        return None
    if (ours.encoding, ours.chunk) != (theirs.encoding, theirs.chunk):
        return None
    start, stop = [], []
    for axis, chunk in enumerate(ours.chunk):
        origin, low, high = output.box.start[axis], common.start[axis], common.stop[axis]
        if (source.box.start[axis] - origin) % chunk:
            return None
        # A ragged last chunk moves only if both arrays end in it: else it holds a neighbour's data.
        both_end = high == source.box.stop[axis] == output.box.stop[axis]
        start.append(low + (origin - low) % chunk)
        stop.append(high if both_end else high - (high - origin) % chunk)
    box = Box(tuple(start), tuple(stop))
    return None if box.is_empty else Move(Route.CHUNKS, source, box)


def _may_move(plan: Plan) -> bool:
    """Whether any pair of layouts has a direct route, which is quick to rule out."""
    return (
        plan.may_move
        and not plan.outputs.is_diagonal
        and any(
            (ours.flat and theirs.flat)
            or (ours.encoding is not None and ours.encoding == theirs.encoding)
            for ours in plan.sources.distinct_layouts
            for theirs in plan.outputs.distinct_layouts
        )
    )


def has_moves(plan: Plan) -> bool:
    """Whether some elements take a direct route. The first pieces often tell, without a survey."""
    if not _may_move(plan):
        return False
    first = (0,) * len(plan.shape)
    move = direct_move(plan.sources.piece(first), plan.outputs.piece(first))
    return bool(move) or survey(plan)[Route.VALUES] < plan.nbytes


def divide(plan: Plan, output: Piece, box: Box) -> tuple[list[Move], list[Box]]:
    """Share `box`, whole chunks of `output`, between direct moves and boxes of values."""
    moves, rest = [], []
    sources, chunk = list(plan.sources.owning(box)), output.layout.chunk
    for source in sources:
        share = box
        if len(sources) > 1:
            share = output.blocks_starting_in(source.core, chunk).meet(box)
        move = direct_move(source, output)
        if move and move.box == share:
            moves.append(move)
        elif move and not (moved := move.box.meet(share)).is_empty:
            moves.append(Move(move.route, source, moved))
            if moved != share:
                rest += [part for _, part in share.outside(moved)]
        elif not share.is_empty:
            rest.append(share)
    if not moves:
        return [], [box]
    if len(sources) > 1:  # No source has a share in the pad.
        cores = Box.around(source.core for source in sources)
        rest += [part for _, part in box.outside(output.blocks_starting_in(cores, chunk))]
    return moves, rest


def survey(plan: Plan) -> Counter[Route]:
    """Return the bytes that will take each route. Pieces that are alike are judged once."""
    routes: Counter[Route] = Counter()
    if _may_move(plan):
        for kinds in product(*(_alike(plan, axis) for axis in range(len(plan.shape)))):
            source = plan.sources.piece(tuple(kind[0] for kind in kinds))
            output = plan.outputs.piece(tuple(kind[1] for kind in kinds))
            if move := direct_move(source, output):
                count = prod(kind[2] for kind in kinds) * len(plan.outputs.copies)
                routes[move.route] += count * move.box.size * plan.itemsize
    routes[Route.VALUES] = plan.nbytes - routes.total()
    return routes


def _alike(plan: Plan, axis: int) -> list[list[int]]:
    """For each way that pieces meet on `axis`, return a source, an output and their count."""
    sources, outputs = plan.sources.spans[axis], plan.outputs.spans[axis]
    uniform = len(plan.sources.layouts) == 1
    chunk = plan.outputs.layouts[0].chunk
    step = chunk[axis] if chunk else 1
    kinds: dict[object, list[int]] = {}
    for i, o in _meetings(sources, outputs):
        low = max(sources.edges[i], outputs.starts[o])
        high = min(sources.edges[i + 1], outputs.stops[o])
        kind = (
            (uniform or i, high - low, sources.lengths[i], outputs.lengths[o]),
            ((low - sources.starts[i]) % step, (low - outputs.starts[o]) % step),
            high == sources.stops[i] == outputs.stops[o],
        )
        kinds.setdefault(kind, [i, o, 0])[2] += 1
    return list(kinds.values())


def _meetings(sources: Spans, outputs: Spans) -> Iterator[tuple[int, int]]:
    if len(sources) == 1:
        return ((0, o) for o in range(len(outputs)))
    spans = enumerate(zip(outputs.starts, outputs.stops, strict=True))
    return ((i, o) for o, (start, stop) in spans for i in sources.owning(start, stop))
