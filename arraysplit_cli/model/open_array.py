"""The interface of an array in an open file, which each format implements."""

from collections.abc import Callable
from typing import Any

from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.elements import view_of
from arraysplit_cli.model.layout import Layout, Values


class Array:
    """An open array. Threads may call it at once, for writes on different chunks and shards."""

    shape: Shape
    layout: Layout
    blank: Values
    """The one element that a box reads as where `is_absent` holds."""
    elide: bool
    """Whether a chunk of only that element is left absent, since all readers take it so."""
    is_in_memory = False
    """Whether the array has one axis and offers `take`, which costs no more than `read`."""

    def is_absent(self, box: Box) -> bool:
        """Whether `box` is known to hold no stored chunk. No value is read to find that out."""
        return False

    def read(self, box: Box, out: Values) -> None:
        raise NotImplementedError

    def take(self, indices: Values) -> Values:
        raise NotImplementedError

    def lengths(self, box: Box) -> Values | None:
        """Return the bytes of each variable-length element, if they are stored apart from it."""
        return None

    def read_runs(self, box: Box, axis: int, starts: Values, stops: Values, out: Values) -> None:
        """Read `box` with each of these starts and stops on `axis`, into `out` end to end."""
        whole, done = Box.of(out.shape), 0
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            place = whole.with_range(axis, done, done := done + stop - start)
            self.read(box.with_range(axis, start, stop), view_of(out, place))

    def write(self, box: Box, values: Values) -> None:
        """Store `values` in `box`, which must be made of whole chunks."""
        raise NotImplementedError

    def write_counting(self, box: Box, values: Values, count: Callable[[int], None]) -> None:
        """Do `write`, and `count` the elements as they are stored. An array that takes long over
        them does that in steps."""
        self.write(box, values)
        count(values.size)

    def move(self, box: Box, source: Any, source_box: Box) -> None:
        """Copy without decoding, from an array for which `plan.routes` found a direct route."""
        raise NotImplementedError

    def stored_bytes(self, box: Box) -> int:
        """Return the size of the files that hold only chunks of `box`, to notice their loss."""
        return 0
