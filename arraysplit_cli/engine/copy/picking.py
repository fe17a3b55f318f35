"""Reading the canvas of a plan that has index maps or transforms, one source at a time."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, product
from math import prod
from typing import NamedTuple

import numpy as np

from arraysplit_cli.engine.copy.gather import Pick, gather
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.model.box import Box, halved_to
from arraysplit_cli.model.casting import UnfitElement
from arraysplit_cli.model.elements import convert, copy_elements, new_array, opaque
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.tiling import Piece
from arraysplit_cli.model.transforms import transform
from arraysplit_cli.plan import Plan

_SEARCH_BYTES = 4 * 2**20


class _FromPiece(NamedTuple):
    """What one piece gives to a box, on one axis."""

    edge: int
    """The piece's core begins here."""
    pick: Pick
    """These indices count as the stored array does."""
    place: slice | Values
    """They belong at these places in the box."""


class Picker:
    def __init__(self, plan: Plan, sources: OpenFiles) -> None:
        self.plan, self.sources = plan, sources

    def fill(self, box: Box, out: Values) -> None:
        per_axis = [list(self._by_piece(a, *ends)) for a, ends in enumerate(zip(*box, strict=True))]
        if self.plan.gap is not None:
            copy_elements(out, convert(self.plan.gap, out.dtype))
        for sources in product(*per_axis):
            edges, picks, places = zip(*sources, strict=True) if sources else [()] * 3
            corner = Box(edges, tuple(edge + 1 for edge in edges))
            if (piece := next(iter(self.plan.sources.owning(corner)), None)) is None:
                continue  # Only the diagonal has pieces.
            if all(isinstance(place, slice) for place in places):
                self._read(piece, picks, out[(*places, ...)])
            else:
                part = new_array(tuple(map(len, picks)), out.dtype, self.plan.order)
                self._read(piece, picks, part)
                if sum(not isinstance(place, slice) for place in places) > 1:
                    each = zip(out.shape, places, strict=True)
                    places = np.ix_(*(np.arange(length)[place] for length, place in each))
                opaque(out)[places] = opaque(part)

    def _by_piece(self, axis: int, start: int, stop: int) -> Iterator[_FromPiece]:
        spans = self.plan.sources.spans[axis]
        if axis not in self.plan.maps:
            for i in spans.owning(start, stop):
                low = max(spans.edges[i], start)
                high = min(spans.edges[i + 1], spans.stops[i], stop)
                if low < high:
                    pick = range(low - spans.starts[i], high - spans.starts[i])
                    yield _FromPiece(spans.edges[i], pick, slice(low - start, high - start))
            return
        indices = self.plan.maps[axis].part(start, stop)
        near = spans.owning(int(indices.min()), int(indices.max()) + 1)
        if len(near) == 1 and self.plan.gap is None:
            yield _FromPiece(spans.edges[near[0]], indices - spans.starts[near[0]], slice(None))
            return
        owners = np.searchsorted(spans.edges[near.start + 1 : near.stop], indices, "right")
        order = np.argsort(owners, kind="stable")
        breaks = np.flatnonzero(np.diff(owners[order])) + 1
        for low, high in pairwise([0, *breaks, len(order)]):
            i = near[owners[(own := order[low:high])[0]]]
            if len(own := own[indices[own] < spans.stops[i]]):
                place = slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else own
                yield _FromPiece(spans.edges[i], indices[own] - spans.starts[i], place)

    def _read(self, piece: Piece, picks: Sequence[Pick], out: Values) -> None:
        plan, files = self.plan, self.sources.files
        if (kind := files.kind(piece.file)) is None:
            with self.sources.lease(plan.array, piece) as missing:
                return missing.read(Box.of(out.shape), out)
        # A stacked input lacks the axis, so it is read once however often it is picked.
        first = tuple(0 if axis in piece.dropped else slice(None) for axis in range(out.ndim))
        target, layout = out[(*first, ...)], piece.layout
        picks = [pick for axis, pick in enumerate(picks) if axis not in piece.dropped]
        steps = plan.transforms and plan.transforms[piece.file if plan.transforms[1:2] else 0]
        is_same = layout.dtype == out.dtype and not steps
        stored = target if is_same else new_array(target.shape, layout.dtype, layout.order)
        with self.sources.lease(plan.name or plan.array, piece) as array:
            gather(array, picks, stored)
        if steps:
            try:
                transform(steps, stored, target)
            except UnfitElement as error:
                index = tuple(int(pick[i]) for pick, i in zip(picks, error.position, strict=True))
                name = f" of {own}" if (own := plan.name or kind.names[plan.array]) else ""
                named = UnfitElement(
                    f"{files.paths[piece.file]}: the element {index}{name} {error}"
                )
                named.position = (piece.file, *index)
                raise named from None
        elif not is_same:
            copy_elements(target, convert(stored, out.dtype))
        if target.size < out.size:
            copy_elements(out, np.expand_dims(target, piece.dropped))
        return None


def first_unfit(plan: Plan, sources: OpenFiles) -> UnfitElement | None:
    """Return the first element of the sources that a plan's transforms refuse."""
    if plan.views:  # The element that was met is named, as a view may leave earlier ones out.
        return None
    maps = {axis: map.ascending() for axis, map in plan.maps.items()}
    picker = Picker(plan._replace(maps=maps), sources)
    chunk = plan.sources.layouts[0].chunk or (1,) * len(plan.shape)
    grid = tuple(-(-length // n) for length, n in zip(plan.shape, chunk, strict=True))
    most = _SEARCH_BYTES // (prod(chunk) * max(plan.dtype.itemsize, 8))
    tile = tuple(n * count for n, count in zip(chunk, halved_to(grid, most), strict=True))
    found: list[UnfitElement] = []
    for _, band in groupby(Box.of(plan.shape).tiles(tile), lambda box: box.start[:1]):
        for box in band:
            try:
                picker.fill(box, np.empty(box.shape, plan.dtype))
            except UnfitElement as error:
                found.append(error.with_traceback(None))
        if found:
            break
    return min(found, key=lambda error: error.position, default=None)
