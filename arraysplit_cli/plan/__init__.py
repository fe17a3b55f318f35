"""Shape logic: pure functions of integers, with no I/O and no knowledge of any format."""

from collections.abc import Hashable
from typing import NamedTuple

from arraysplit_cli.lazy import LazyArray
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.layout import DType, Order
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.plan.boundary import Boundary

_SLIGHT_BYTES = 2**17
"""Such an array takes longer to open than to decode."""


class Plan(NamedTuple):
    """The work on one array. A job on files with several arrays has a plan for each."""

    source: LazyArray
    outputs: Tiling
    boundary: Boundary | None = None
    """The boundary fills the outputs where they overhang the canvas."""
    array: int = 0
    """The array has this number in the outputs."""
    direct: bool = True
    """Whether the routes that bypass the backend may be taken."""
    mean_length: int = 0
    """A variable-length element holds so many bytes on average."""
    peak_lengths: tuple[int, ...] = (0,)
    """Entry k is the greatest mean length of 2**k neighbours. The last one holds for more, too."""
    slab: Shape | None = None
    """A stage has its slab set for it, to match the blocks of its intermediates."""
    has_latency: bool = False
    """Whether its files are reached by requests, which makes larger slabs pay."""
    is_cached: bool = False
    """Whether the system holds its sources in memory, which makes short reads at random pay."""

    @property
    def shape(self) -> Shape:
        return self.source.shape

    @property
    def dtype(self) -> DType:
        return self.source.dtype

    @property
    def sources(self) -> Tiling:
        return self.source.tiling

    @property
    def may_move(self) -> bool:
        """Whether stored bytes or chunks may go to the outputs as they are."""
        return self.direct and self.source.is_plain

    @property
    def form(self) -> Hashable:
        """Plans of equal forms differ only in their array, so they get the same slabs and moves."""
        source = self.source
        if not source.is_plain or self.boundary or source.dtype.hasobject:
            return id(self)
        sides = source.tiling.form, self.outputs.form
        return source.shape, source.dtype, sides, self.direct, self.slab, self.has_latency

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
        return not (self.source.maps or self.source.is_by_rows) and all(ends)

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
        both = (*self.sources.distinct_layouts, *self.outputs.distinct_layouts)
        sides = [layout for layout in both if layout.axes is None]
        return next((layout for layout in sides if layout.chunk is None), sides[0]).order
