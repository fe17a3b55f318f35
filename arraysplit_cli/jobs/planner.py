"""The plans of the jobs that read one source: `split`, `pad` and `verify`."""

from collections.abc import Sequence

from arraysplit_cli.engine.files import FileSet, Kind
from arraysplit_cli.jobs.continuation import can_continue
from arraysplit_cli.jobs.inspect import Source
from arraysplit_cli.model.constants import UnfitValue
from arraysplit_cli.model.contents import Variable, Warn
from arraysplit_cli.plan.boundary import Boundary
from arraysplit_cli.plan.coordinates import coordinates_and_bounds
from arraysplit_cli.plan.padding import Padding
from arraysplit_cli.plan.placement import Tiling
from arraysplit_cli.plan.plan import Plan


class Planner:
    def __init__(self, source: Source, padding: Padding | None, warn: Warn) -> None:
        self.source, self.padding, self.warn = source, padding, warn
        self.variables = {variable.name: variable for variable in source.contents.variables}
        self._coordinates = coordinates_and_bounds(source.contents) if padding else set()

    def plan(self, name: str, outputs: Tiling, axes: Sequence[int | None]) -> Plan:
        """`axes` are those that the padding's options are listed for."""
        variable = self.variables[name]
        sources = Tiling.single(variable.shape, variable.layout)
        boundary = self._boundary(variable, outputs, axes)
        return Plan(variable.shape, variable.dtype, sources, outputs, boundary)

    def files(self, names: Sequence[str]) -> FileSet:
        """For a job whose plans are for these variables."""
        return FileSet([self.source.label], [Kind(self.source.contents.format, tuple(names))])

    def _boundary(
        self, variable: Variable, outputs: Tiling, axes: Sequence[int | None]
    ) -> Boundary | None:
        extent = zip(variable.shape, *outputs.extent, strict=True)
        widths = tuple((-start, stop - length) for length, start, stop in extent)
        if self.padding is None or not variable.has_values or not any(map(any, widths)):
            return None
        if variable.name not in self._coordinates:
            return self.padding.boundary(variable, widths, axes)
        if can_continue(self.source, variable, widths):
            return Boundary("continue", widths)
        uneven = f"the coordinate {variable.name} is not evenly spaced"
        try:
            boundary = self.padding.boundary(variable, widths, axes)
        except UnfitValue:  # It was meant for the data.
            self.warn(f"{uneven}, and cannot hold {self.padding.value}, so it is padded with 0.")
            return self.padding._replace(value=None).boundary(variable, widths, axes)
        self.warn(f"{uneven}, so it is padded like data.")
        return boundary
