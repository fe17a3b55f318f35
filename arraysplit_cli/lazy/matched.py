"""Tiles whose files each have indices of their own on an axis, which their names match up."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.lazy import Files, Index
from arraysplit_cli.lazy.runs import checksum
from arraysplit_cli.lazy.stored import Stored
from arraysplit_cli.model.box import Shape, replaced
from arraysplit_cli.model.elements import new_array
from arraysplit_cli.model.layout import Layout, Values
from arraysplit_cli.model.tiling import Piece
from arraysplit_cli.model.transforms import Transform


class Match(NamedTuple):
    """Where the indices of each file lie on a common axis."""

    length: int
    places: Sequence[Values]
    """Each index of a file has this place. One that is left out has `length`."""
    origins: Sequence[Values]
    """Each place has this index of a file, or -1 if the file lacks it."""

    @property
    def nbytes(self) -> int:
        return sum({id(table): table.nbytes for table in (*self.places, *self.origins)}.values())

    @property
    def has_holes(self) -> bool:
        return any((own < 0).any() for own in self.origins)


class Matched(Stored):
    def __init__(self, stored: Stored, matches: Mapping[int, Match], copies: Sequence[int]) -> None:
        """`stored` has the common length on each matched axis. An element is that of the first of
        the `copies` that has it, or else the fill."""
        self.layouts, self.matches, self.copies = stored.tiling.layouts, matches, copies
        self.tables = list(matches.values())

        def as_read(layout: Layout) -> Layout:
            """Whichever places are asked for, their indices lie all over the axis."""
            chunk = layout.chunk or (1,) * len(stored.shape)
            for axis, match in matches.items():
                chunk = replaced(chunk, axis, max(match.length, 1))
            return layout._replace(flat=False, chunk=chunk, shard=None, encoding=None)

        tiling = replace(stored.tiling, layouts=list(map(as_read, self.layouts)), copies=[0])
        super().__init__(stored.shape, stored.dtype, tiling, stored.number)
        self.is_plain, self.lacking, self.blank = False, stored.lacking, stored.blank
        self.longest_decoded = stored.longest_decoded

    def holds(self, file: int, index: Index) -> Values:
        """Return a mask of the elements that a file has, which broadcasts to the index."""
        ones = (1,) * len(index)
        masks = (
            (match.origins[file][index[axis]] >= 0).reshape(replaced(ones, axis, -1))
            for axis, match in self.matches.items()
        )
        return reduce(np.logical_and, masks)

    def _read_piece(
        self, files: Files, piece: Piece, index: Index, out: Values, transforms: Sequence[Transform]
    ) -> None:
        index = [_as_array(own) if a in self.matches else own for a, own in enumerate(index)]
        for turn, copy in enumerate(reversed(self.copies)):
            file, own = piece.file + copy, list(index)
            block = new_array(out.shape, out.dtype) if turn else out
            if (held := self.holds(file, index)).any():
                box = piece.box
                for axis, match in self.matches.items():
                    origins = match.origins[file][index[axis]]
                    own[axis] = np.where(origins < 0, origins.max(), origins)
                    box = box.with_range(axis, 0, len(match.places[file]))
                layout = self.layouts[file if len(self.layouts) > 1 else 0]
                stored = piece._replace(file=file, box=box, layout=layout)
                super()._read_piece(files, stored, own, block, transforms)
            if turn:
                np.copyto(out, block, where=held)
            elif not held.all():
                fill = np.zeros((), out.dtype) if self.fill is None else self.fill
                np.copyto(out, fill, "unsafe", ~held)

    def memory(self, shape: Shape, nbytes: int) -> int:
        return 3 * nbytes + sum(64 * shape[axis] for axis in self.matches)

    def facts(self) -> Iterator[Any]:
        for axis, match in self.matches.items():
            yield ["matched", axis, checksum(*match.origins)]


def _as_array(indices: range | Values) -> Values:
    return np.arange(indices.start, indices.stop) if isinstance(indices, range) else indices
