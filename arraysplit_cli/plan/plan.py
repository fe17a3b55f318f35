"""The one operation: fill these pieces from those pieces."""

from dataclasses import dataclass

from arraysplit_cli.plan.boundary import Boundary
from arraysplit_cli.plan.box import Shape
from arraysplit_cli.plan.layout import DType, Order
from arraysplit_cli.plan.placement import Tiling


@dataclass(frozen=True)
class Plan:
    """The work on one array. A job on files with several arrays has a plan for each."""

    array: int
    """Which array of the files this is."""
    shape: Shape
    dtype: DType
    sources: Tiling
    outputs: Tiling
    boundary: Boundary | None = None
    """Fills the outputs where they overhang the canvas."""
    direct: bool = True
    """Whether the routes that bypass the backend may be taken."""
    element_bytes: int = 0
    """The memory that one variable-length element takes beyond its pointer."""

    @property
    def nbytes(self) -> int:
        return self.outputs.size * self.dtype.itemsize

    @property
    def order(self) -> Order:
        """Of the slabs in memory: that of the side which is read or written without decoding."""
        sides = (*self.sources.distinct_layouts, *self.outputs.distinct_layouts)
        return next((layout for layout in sides if layout.chunk is None), sides[0]).order
