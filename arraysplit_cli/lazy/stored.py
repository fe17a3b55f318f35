"""An array as its files hold it: a grid of tiles, which is one node however many they are."""

from collections.abc import Iterator, Sequence, Set
from itertools import pairwise, product

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.lazy import Files, Index, LazyArray
from arraysplit_cli.lazy.gather import gather
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.casting import UnfitElement
from arraysplit_cli.model.elements import convert, copy_elements, new_array, opaque
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.tiling import Piece, Spans, Tiling
from arraysplit_cli.model.transforms import Transform, transform


class Stored(LazyArray):
    fill: Values | None = None
    """Where a file is missing or a tile ends early, the array has this element, or else zeros."""
    has_holes = False
    """Whether the tiles themselves lack elements, for which --fill-missing has a value."""
    lacking: Set[int] = frozenset()
    """These files do not store the array, and so count as missing."""
    blank: Set[int] = frozenset()
    """These files do not store it either, and have zeros."""
    longest_decoded = 0
    """Files may store codes for texts of up to so many bytes, which no sample of them shows."""

    def __init__(self, shape: Shape, dtype: DType, tiling: Tiling, number: int = 0) -> None:
        self.shape, self.dtype, self.tiling, self.number = shape, dtype, tiling, number
        self.is_plain = not (tiling.is_diagonal or any(spans.has_gaps for spans in tiling.spans))

    def read(
        self, files: Files, index: Index, out: Values, transforms: Sequence[Transform] = ()
    ) -> None:
        """The values may go through one transform for all files, or through one for each."""
        if not self.is_plain:
            _fill(out, None if self.tiling.is_diagonal else self.fill)
        per_axis = (
            _range_by_tile(spans, own) if isinstance(own, range) else _list_by_tile(spans, own)
            for spans, own in zip(self.tiling.spans, index, strict=True)
        )
        for tiles in product(*per_axis):
            numbers, local, places = zip(*tiles, strict=True) if tiles else [()] * 3
            if self.tiling.is_diagonal and numbers[0] != numbers[1]:
                continue
            piece = self.tiling.piece(numbers, self.tiling.copies[0])
            if all(isinstance(place, slice) for place in places):
                self._read_piece(files, piece, local, out[(*places, ...)], transforms)
                continue
            part = new_array(tuple(len(own) for own in local), out.dtype, piece.layout.order)
            self._read_piece(files, piece, local, part, transforms)
            if sum(not isinstance(place, slice) for place in places) > 1:
                each = zip(out.shape, places, strict=True)
                places = np.ix_(*(np.arange(length)[place] for length, place in each))
            opaque(out)[places] = opaque(part)

    def _read_piece(
        self, files: Files, piece: Piece, index: Index, out: Values, transforms: Sequence[Transform]
    ) -> None:
        steps = transforms[piece.file if len(transforms) > 1 else 0] if transforms else ()
        self.read_tile(files, piece, index, out, steps)

    def read_tile(
        self, files: Files, piece: Piece, index: Index, out: Values, steps: Transform = ()
    ) -> None:
        """Read one tile, in which `index` counts from the tile's own start."""
        if piece.file in self.blank:
            return _fill(out, None)
        if piece.file in self.lacking or (found := files.find(self.number, piece.file)) is None:
            return _fill(out, self.fill)
        target, layout = out, piece.layout
        if piece.dropped:  # A stacked file lacks the axis, so it is read once for all repeats.
            target = out[
                (*(0 if a in piece.dropped else slice(None) for a in range(out.ndim)), ...)
            ]
            index = [own for axis, own in enumerate(index) if axis not in piece.dropped]
        is_same = layout.dtype == out.dtype and not steps
        stored = target if is_same else new_array(target.shape, layout.dtype, layout.order)
        try:
            with files.lease(self.number, piece) as array:
                gather(array, index, stored)
        except Refusal as refusal:
            if files.unreadable is None:
                raise
            files.unreadable.setdefault(piece.file, str(refusal))
            stored[...] = "" if stored.dtype.kind == "O" else np.zeros((), stored.dtype)
        if steps:
            try:
                transform(steps, stored, target)
            except UnfitElement as error:
                position = tuple(int(own[i]) for own, i in zip(index, error.position, strict=True))
                name = found[1] and f" of {found[1]}"
                named = UnfitElement(f"{found[0]}: the element {position}{name} {error}")
                named.position = (piece.file, *position)
                raise named from None
        elif not is_same:
            copy_elements(target, convert(stored, out.dtype))
        if target.size < out.size:
            copy_elements(out, np.expand_dims(target, piece.dropped))
        return None

    def tile_at(self, position: Sequence[int]) -> tuple[Piece, Shape]:
        """Return the tile that owns an element, and the element's index in its file."""
        element = Box(tuple(position), tuple(index + 1 for index in position))
        piece = next(iter(self.tiling.owning(element)))
        return piece, piece.local(element).start


def stored_in(array: LazyArray) -> Stored:
    """Return the bottom of a tree."""
    *_, stored = array.nodes()
    assert isinstance(stored, Stored)
    return stored


def _fill(out: Values, element: Values | None) -> None:
    copy_elements(out, np.zeros((), out.dtype) if element is None else convert(element, out.dtype))


def _range_by_tile(spans: Spans, indices: range) -> Iterator[tuple[int, range, slice]]:
    """Yield each tile that has some of the indices, with those as it counts, and their places."""
    start, stop = indices.start, indices.stop
    for i in spans.owning(start, stop):
        low, high = max(spans.edges[i], start), min(spans.edges[i + 1], spans.stops[i], stop)
        if low < high:
            own = range(low - spans.starts[i], high - spans.starts[i])
            yield i, own, slice(low - start, high - start)


def _list_by_tile(spans: Spans, indices: Values) -> Iterator[tuple[int, Values, slice | Values]]:
    near = spans.owning(int(indices.min()), int(indices.max()) + 1)
    if len(near) == 1 and not spans.has_gaps:
        yield near[0], indices - spans.starts[near[0]], slice(None)
        return
    owners = np.searchsorted(spans.edges[near.start + 1 : near.stop], indices, "right")
    order = np.argsort(owners, kind="stable")
    breaks = np.flatnonzero(np.diff(owners[order])) + 1
    for low, high in pairwise([0, *breaks, len(order)]):
        i = near[owners[(own := order[low:high])[0]]]
        if len(own := own[indices[own] < spans.stops[i]]):
            place = slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else own
            yield i, indices[own] - spans.starts[i], place
