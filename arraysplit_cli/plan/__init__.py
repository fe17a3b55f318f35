"""Shape logic: pure functions of integers, with no I/O and no knowledge of any format."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.layout import DType, Order, Values
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.plan.boundary import Boundary

if TYPE_CHECKING:
    from arraysplit_cli.model.index_map import IndexMap
    from arraysplit_cli.model.transforms import Transform

_SLIGHT_BYTES = 2**17
"""Such an array takes longer to open than to decode."""


class Reading(NamedTuple):
    """What a view may read. A function is given a start and a stop on the first axis."""

    below: Callable[[int, int], Values]
    of: "Callable[[Plan], Callable[[int, int], Values]]"
    dtype: DType
    row_shape: Shape
    chunk_length: int
    in_runs: Callable[[Values, Values], Values] | None = None
    """If what lies below is one flat array, this reads many starts and stops of it, end to end."""


class View:
    """It computes any stretch of the first axis, from the array below it and perhaps others."""

    is_scattered = False
    """Whether it goes back and forth below. Such a view must also have the last two methods."""

    @property
    def nbytes(self) -> int:
        """Its tables take this much memory."""
        return 0

    def read(self, reading: Reading, start: int, stop: int) -> Values:
        raise NotImplementedError

    def memory(self, count: int, row_bytes: int) -> int:
        """Return what a read of so many indices needs."""
        return 0

    def facts(self) -> Any:
        """Return JSON that tells this view from any other, for the fingerprint of a job."""
        raise NotImplementedError

    def has_long_runs(self, row_bytes: int) -> bool:
        raise NotImplementedError

    def in_bands(self, length: int) -> "tuple[View, View]":
        raise NotImplementedError


class Plan(NamedTuple):
    """The work on one array. A job on files with several arrays has a plan for each."""

    shape: Shape
    dtype: DType
    sources: Tiling
    outputs: Tiling
    boundary: Boundary | None = None
    """The boundary fills the outputs where they overhang the canvas."""
    array: int = 0
    """The array has this number in the files of both sides."""
    direct: bool = True
    """Whether the routes that bypass the backend may be taken."""
    mean_length: int = 0
    """A variable-length element holds so many bytes on average."""
    peak_lengths: tuple[int, ...] = (0,)
    """Entry k is the greatest mean length of 2**k neighbours. The last one holds for more, too."""
    slab: Shape | None = None
    """A stage has its slab set for it, to match the blocks of its intermediates."""
    maps: Mapping[int, "IndexMap"] = {}
    """On these axes, the canvas shows chosen indices of the space that the sources tile."""
    transforms: Sequence["Transform"] = ()
    """The sources' values go through one transform for all files, or through one for each."""
    gap: Values | None = None
    """Where a source ends before its core does, the rest reads as this element."""
    views: Sequence[View] = ()
    """The first axis of the canvas is what the last of these makes of the one before."""
    name: str | None = None
    """A plan that only a view reads has no number, and finds its array by this name."""
    has_latency: bool = False
    """Whether its files are reached by requests, which makes larger slabs pay."""
    is_cached: bool = False
    """Whether the system holds its sources in memory, which makes short reads at random pay."""

    def without_views(self) -> "Plan":
        if not self.views:
            return self
        shape = (self.sources.spans[0].edges[-1], *self.shape[1:])
        return self._replace(shape=shape, views=(), boundary=None)

    @property
    def is_picked(self) -> bool:
        """Whether the canvas is more than its sources side by side."""
        return bool(self.maps or self.transforms or self.views or self.gap is not None)

    @property
    def form(self) -> Hashable:
        """Plans of equal forms differ only in their array, so they get the same slabs and moves."""
        if self.is_picked or self.boundary or self.dtype.hasobject:
            return id(self)
        sides = self.sources.form, self.outputs.form
        return self.shape, self.dtype, sides, self.direct, self.slab, self.has_latency

    @property
    def scattered_axis(self) -> int | None:
        """The map of at most one axis goes back and forth in the sources."""
        if self.views:
            return 0 if self.views[-1].is_scattered else None
        return next((axis for axis, map in self.maps.items() if map.spread.is_scattered), None)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize + self.mean_length

    @property
    def nbytes(self) -> int:
        return self.outputs.size * self.itemsize

    @property
    def reads_all(self) -> bool:
        """Whether each source is read to its end, which a join leaves out if it is an overlap."""
        pairs = zip(self.sources.spans, self.outputs.extent.stop, strict=True)
        ends = (list(s.stops) == list(s.edges[1:]) and s.edges[-1] <= end for s, end in pairs)
        return not (self.maps or self.views) and all(ends)

    @property
    def is_serial(self) -> bool:
        """Whether nearly all the work holds the interpreter's lock or a library's, so that a
        second thread would only add the cost of handing it over."""
        layouts = self.sources.layouts[0], self.outputs.layouts[0]
        sides = [layout.serial for layout in layouts]
        if self.dtype.hasobject or self.nbytes <= _SLIGHT_BYTES:
            return any(sides) or (all(layout.flat for layout in layouts) and not self.has_latency)
        return sides == ["coded", "coded"]

    @property
    def order(self) -> Order:
        """Slabs lie in memory in the order of the side that needs no decoding."""
        sides = (*self.sources.distinct_layouts, *self.outputs.distinct_layouts)
        return next((layout for layout in sides if layout.chunk is None), sides[0]).order
