"""The intermediate between two stages of a job: one file of uncompressed blocks.

After a header of JSON, the blocks of an uneven grid lie end to end in row-major order. So a block's
place follows from its edges, and any number of processes can write theirs at once.
The intermediate of a shuffle is one block that is marked as flat, and is read and written in parts.
"""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from math import prod

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.base import Access, FileStore, Format, NewFile, Store
from arraysplit_cli.formats.flat import FlatArray, flat_bytes
from arraysplit_cli.model.box import Box, grid_points
from arraysplit_cli.model.contents import Contents, LeaveOut, Variable
from arraysplit_cli.model.elements import (
    copy_elements,
    dense,
    dtype_from_json,
    dtype_to_json,
    new_array,
    raw_bytes,
    view_of,
)
from arraysplit_cli.model.layout import Layout, Values
from arraysplit_cli.model.open_array import Array
from arraysplit_cli.plan.stages import BLOCKS
from arraysplit_cli.storage import AnyPath, File, locate
from arraysplit_cli.storage.overlap import run_each

_LENGTH_BYTES, _PAGE_BYTES = 8, 4096


def contents_of(layout: Layout, edges: list[list[int]]) -> Contents:
    """Return the contents of a file whose blocks lie between these edges on each axis."""
    shape = tuple(axis[-1] for axis in edges)
    return Contents(BLOCKS, (Variable("", shape, layout, native={"edges": edges}),))


class BlockFile(FileStore, Array):
    def __init__(self, file: File) -> None:
        self.file = file
        try:
            length = int.from_bytes(file.read(0, _LENGTH_BYTES), "little")
            header = json.loads(file.read(_LENGTH_BYTES, min(length, file.size)))
            self.edges: list[list[int]] = header["edges"]
            dtype, flat = dtype_from_json(header["dtype"]), header["flat"]
            self.layout = Layout(dtype, header["order"], flat, encoding=None if flat else BLOCKS)
            self.shape, self.start = tuple(axis[-1] for axis in self.edges), _LENGTH_BYTES + length
            if file.size < self.start + flat_bytes(self.shape, self.layout):
                raise ValueError("it is truncated")
        except (LookupError, Refusal, TypeError, ValueError) as error:
            file.close()
            raise Refusal(f"the intermediate {file.path} is damaged.") from error
        self._inner = [prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]

    def array(self, name: str) -> Array:
        layout = self.layout
        return FlatArray(self.file, self.start, self.shape, layout) if layout.flat else self

    def _blocks(self, box: Box) -> Iterator[tuple[Box, int]]:
        """Yield each block that meets `box`, with its offset in the file."""
        per_axis = zip(self.edges, *box, strict=True)
        ranges = [
            range(bisect_right(e, low) - 1, bisect_left(e, high)) for e, low, high in per_axis
        ]
        for index in grid_points(ranges):
            start, stop, before, outer = [], [], 0, 1
            for i, edges, inner in zip(index, self.edges, self._inner, strict=True):
                start.append(low := edges[i])
                stop.append(high := edges[i + 1])
                before, outer = before + outer * low * inner, outer * (high - low)
            yield Box(tuple(start), tuple(stop)), self.start + before * self.layout.dtype.itemsize

    def write(self, box: Box, values: Values) -> None:
        """`box` is made of whole blocks."""

        def write_block(place: tuple[Box, int]) -> None:
            block = dense(view_of(values, place[0].relative_to(box.start)), self.layout.order)
            self.file.write(raw_bytes(block).data, place[1])

        run_each(self.file.is_remote, write_block, self._blocks(box))

    def read(self, box: Box, out: Values) -> None:
        def read_block(place: tuple[Box, int]) -> None:
            block, offset = place
            values = new_array(block.shape, self.layout.dtype, self.layout.order)
            self.file.read_into(raw_bytes(values).data, offset)
            wanted = block.meet(box)
            if wanted != block:
                values = view_of(values, wanted.relative_to(block.start))
            copy_elements(view_of(out, wanted.relative_to(box.start)), values)

        run_each(self.file.is_remote, read_block, self._blocks(box))


class Blocks(Format):
    def describe(self, path: AnyPath) -> Contents:
        with BlockFile(locate(path).open_shared()) as found:
            return contents_of(found.layout, found.edges)

    def open(self, path: AnyPath) -> Store:
        return BlockFile(locate(path).open_shared())

    def open_output(self, new: NewFile, access: Access) -> Store:
        return BlockFile(new.location.open_shared("update"))

    def adapt(self, wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
        return wanted

    def create(self, new: NewFile, sparse: bool) -> None:
        (variable,) = new.contents.variables
        facts = {"dtype": dtype_to_json(variable.dtype), "order": variable.layout.order}
        header = json.dumps({**facts, "flat": variable.layout.flat, **variable.native}).encode()
        header += b" " * (-(_LENGTH_BYTES + len(header)) % _PAGE_BYTES)
        with new.location.open_shared("create") as file:
            file.grow(_LENGTH_BYTES + len(header) + variable.nbytes, sparse)
            file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header, 0)


FORMAT = Blocks()
