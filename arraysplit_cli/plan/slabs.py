"""Choosing the shape of a plan's slabs by their time and memory."""

from functools import cached_property
from math import inf, prod
from operator import add

from arraysplit_cli.lazy import CALL_BYTES, SEEK_BYTES
from arraysplit_cli.lazy.rows import RowArray
from arraysplit_cli.model.box import Shape, replaced
from arraysplit_cli.model.layout import Layout, axes_inward_out
from arraysplit_cli.model.tiling import Spans, Tiling
from arraysplit_cli.plan import Plan
from arraysplit_cli.plan.routes import Route, survey
from arraysplit_cli.plan.schedule import Schedule

MIB = 2**20
SLAB_BYTES = 4 * MIB
"""A slab of this size fits the cache. A larger slab must earn its size."""
LARGE_SLAB_BYTES = 32 * MIB
"""Beyond this, only decoding the same chunks again and again earns more."""
MAX_OBJECTS = 2048
"""A slab meets at most so many chunks or pieces, as each costs memory and unreported time."""
_REMOTE_FILES = 8
"""A thread opens the files of a slab in turn, so a slab holds only so many remote ones."""
_CACHED_SEEK_BYTES = 3 * 1024
"""This takes the place of SEEK_BYTES where no read waits for a disk."""
PIECE_CALLS = 16
"""Finding a piece and opening it costs as much as this many calls."""
MOVE_COST, DECODE_COST = 4, 12
"""Bringing a byte from file to file, and decoding it, cost as much as so many copies of it."""
_SMALL_CODEC_BYTES = 2 * MIB
"""Every worker has this much for codecs and small things."""
_OBJECT_BYTES = 200
"""Python and the format's library add this much to each variable-length element."""
BORDER_BYTES = 24 * MIB
"""A worker needs this much to compute a border, besides a median's line."""


class SlabModel:
    """Estimates the time and the memory that a plan takes with slabs of a given shape."""

    def __init__(self, plan: Plan, extra_copies: int = 0) -> None:
        """`extra_copies` are the slab-sized buffers that the backend adds."""
        self.plan, self.extra_copies = plan, extra_copies
        self.lengths = tuple(max(n, 1) for n in plan.outputs.extent.shape)
        self.itemsize = max(_element_memory(plan, plan.mean_length), 1)
        self.source_chunk = _largest(plan.sources, "chunk")
        self.output_chunk = _largest(plan.outputs, "chunk")
        self._memory: dict[Shape, int] = {}
        self._longest = [max(axis.lengths) for axis in plan.outputs.spans]
        self._sources_on_grid = _on_grid(plan.sources, self.source_chunk)
        self._outputs_on_source_grid = _on_grid(plan.outputs, self.source_chunk)
        self._outputs_on_grid = _on_grid(plan.outputs, self.output_chunk)

    @cached_property
    def codec_bytes(self) -> int:
        """The codecs of both sides take this much more, unless every chunk moves undecoded."""
        sides = self.plan.sources.distinct_layouts, self.plan.outputs.distinct_layouts
        extra = sum(max(0, *(x.codec_bytes - _SMALL_CODEC_BYTES for x in side)) for side in sides)
        return extra if extra and survey(self.plan)[Route.VALUES] else 0

    def smallest(self) -> Shape:
        """Return the fewest whole source chunks that cover one output chunk."""
        return self.plan.slab or self._covering(self.output_chunk, self.source_chunk)

    def schedule(self, memory: int) -> Schedule:
        """Double the axis that saves most, while it pays and one worker fits in `memory`."""
        slab = self.plan.slab or self.lengths
        is_small = prod(slab) * self.itemsize <= SLAB_BYTES and self.allows(slab, memory)
        if not (self.plan.slab or (is_small and not self._waits_long(slab))):
            # Growing by the best step can miss the gain of whole rows, so those are tried too.
            slab = min(self._grown(memory, True), self._grown(memory, False), key=self.cost)
            if (axis := self.plan.source.scattered_axis) is not None:
                # Scattered rows come closer together only once a slab holds a good share of them.
                starts = slab, self.smallest()
                tall = min((self.lengthened(s, axis, memory) for s in starts), key=self.cost)
                slab = tall if self.cost(tall) < 0.8 * self.cost(slab) else slab
        task = self._covering(_largest(self.plan.outputs, "shard"), slab)
        return Schedule(self.plan.outputs.extent, slab, task, self._grain(slab))

    def lengthened(self, slab: Shape, axis: int, memory: int, most: float = inf) -> Shape:
        """Double one axis while the slab fits in `memory`, and has fewer than `most` bytes."""
        while slab[axis] < self.lengths[axis] and prod(slab) * self.itemsize < most:
            longer = replaced(slab, axis, min(2 * slab[axis], self.lengths[axis]))
            if not self.allows(longer, memory):
                break
            slab = longer
        return slab

    def reads_at_random(self, memory: int) -> bool:
        """Whether one pass would decode chunks many times, or jump about a file for short runs."""
        if (axis := self.plan.source.scattered_axis) is None:
            return False
        if self.memory(self.smallest()) > memory:
            return True
        is_flat = all(layout.flat for layout in self.plan.sources.distinct_layouts)
        if isinstance(source := self.plan.source, RowArray):
            is_direct = is_flat and source.has_long_runs(prod(self.lengths[1:]) * self.itemsize)
            return self.plan.nbytes > 2 * SLAB_BYTES and not is_direct
        slab, map = self.schedule(memory).slab, source.maps[axis]
        # A huge slab does not count, as it would leave the other threads idle.
        count = slab[axis] * min(LARGE_SLAB_BYTES / (prod(slab) * self.itemsize), 1)
        count, unit = max(int(count), self.smallest()[axis]), self._unit(axis)
        excess = map.spread.read(count, unit) / map.sorted_spread.read(count, unit)
        return excess > (3 if is_flat else 1.5)

    def _unit(self, axis: int) -> float:
        """Return how many indices of a mapped axis take as long to read as one does."""
        layout = self.plan.sources.layouts[0]
        lengths = self.source_chunk if layout.chunk else self.plan.sources.extent.shape
        axes = layout.inward_out(len(lengths))
        inner = [a for a in axes if a != axis] if layout.chunk else axes[: axes.index(axis)]
        stride = max(prod(lengths[a] for a in inner) * self.itemsize, 1)
        if not (layout.chunk or layout.flat or layout.encoding):
            return lengths[axis]  # Such an array is inflated from its start.
        # Only on the outermost axis of a flat array are many indices read in one step.
        is_quick = layout.flat and axis == axes[-1] and len(self.plan.source.maps) == 1
        is_quick &= self.plan.is_cached
        seek = min(SEEK_BYTES, _CACHED_SEEK_BYTES) if is_quick else SEEK_BYTES
        return max(self.source_chunk[axis], seek / stride)

    def _grown(self, memory: int, rows_first: bool) -> Shape:
        slab = self.smallest()
        while True:
            axes = axes_inward_out(len(slab), self.plan.order)
            grown = [replaced(slab, a, min(2 * slab[a], self.lengths[a])) for a in axes]
            grown = [g for g in grown if g != slab and self.allows(g, memory)]
            best = min(grown[:1] if rows_first else grown, key=self.cost, default=None)
            if best is None or not self._pays(slab, best):
                return slab
            slab = best

    def memory(self, slab: Shape) -> int:
        """Return the peak of one worker, in bytes."""
        if slab not in self._memory:
            self._memory[slab] = self._peak(slab)
        return self._memory[slab]

    def _peak(self, slab: Shape) -> int:
        plan = self.plan
        # Where the grids differ, a slab's last output chunk reaches beyond the slab.
        grid = zip(slab, self.output_chunk, self._outputs_on_grid, self._grain(slab), strict=True)
        reach = (n + grain - 1 + (0 if on and n % c == 0 else c - 1) for n, c, on, grain in grid)
        region = prod(map(min, reach, self.lengths))
        layouts = (*plan.sources.distinct_layouts, *plan.outputs.distinct_layouts)
        converts = any((x.order, x.dtype) != (plan.order, plan.dtype) for x in layouts)
        copies = 2 + (plan.boundary is not None) + converts + self.extra_copies
        # A chunk is alive stored, half decoded and decoded; one is read while none is written.
        coding = 3 * self._most_bytes(max(prod(self.source_chunk), prod(self.output_chunk)))
        fixed = self._border_memory() + self.codec_bytes + _SMALL_CODEC_BYTES
        box = tuple(map(min, map(add, slab, self.output_chunk), self.lengths))
        fixed += sum(node.memory(box, self._most_bytes(region)) for node in plan.source.nodes())
        fixed += coding if plan.source.is_by_rows else 0  # Its reader keeps a few chunks.
        return copies * self._most_bytes(region) + coding + fixed

    def _most_bytes(self, count: int) -> int:
        """Return the memory of so many neighbouring elements, where they are longest."""
        peaks = self.plan.peak_lengths
        return count * _element_memory(self.plan, peaks[min(count.bit_length(), len(peaks)) - 1])

    def _grain(self, slab: Shape) -> Shape:
        if self.plan.sources.layouts[0].chunk or self.plan.outputs.layouts[0].chunk:
            return (1,) * len(slab)
        sizes = zip(self._longest, slab, self.lengths, strict=True)
        return tuple(piece if 1 < piece <= n // 8 and n < end else 1 for piece, n, end in sizes)

    def _border_memory(self) -> int:
        boundary = self.plan.boundary
        if boundary is None or boundary.folds or boundary.mode == "constant":
            return 0
        return BORDER_BYTES + median_line_bytes(self.plan)

    def _covering(self, shape: Shape, step: Shape) -> Shape:
        spans = zip(shape, step, self.lengths, strict=True)
        return tuple(min(-(-n // unit) * unit, length) for n, unit, length in spans)

    def allows(self, slab: Shape, memory: int) -> bool:
        for side, chunk in (
            (self.plan.sources, self.source_chunk),
            (self.plan.outputs, self.output_chunk),
        ):
            pieces = prod(max(n / _mean_core(s), 1) for n, s in zip(slab, side.spans, strict=True))
            chunks = prod(slab) / prod(chunk) if side.layouts[0].chunk else 0
            if max(pieces, chunks) > MAX_OBJECTS:
                return False
        return self.memory(slab) <= memory

    @property
    def piece_size(self) -> float:
        """This is the mean size of the pieces, on the side that has the smaller ones."""
        sides = self.plan.sources, self.plan.outputs
        return min(prod(map(_mean_core, side.spans)) for side in sides)

    def _waits_long(self, slab: Shape) -> bool:
        return self.plan.has_latency and prod(slab) > _REMOTE_FILES * self.piece_size

    def _pays(self, slab: Shape, grown: Shape) -> bool:
        nbytes = inf if self._waits_long(grown) else prod(grown) * self.itemsize
        if nbytes <= (2 if self.plan.has_latency else 1) * SLAB_BYTES:
            return True
        due = 0.95 if nbytes <= LARGE_SLAB_BYTES // 2 else 0.88
        if nbytes <= LARGE_SLAB_BYTES and self.cost(grown) < due * self.cost(slab):
            return True
        return self._redecoding(grown) < 0.85 * self._redecoding(slab)

    def cost(self, slab: Shape) -> float:
        """Return the time that each byte takes, where a copy in memory takes 1."""
        calls = sum(self._calls(side, slab) for side in (self.plan.sources, self.plan.outputs))
        if self.plan.sources.layouts[0].chunk:
            decoding = DECODE_COST * self._redecoding(slab)
        else:
            decoding = self._redecoding(slab) - 1 if self.plan.source.maps else 0
        return MOVE_COST + decoding + calls * CALL_BYTES / (prod(slab) * self.itemsize)

    def _redecoding(self, slab: Shape) -> float:
        """Return how much is decoded for each byte used, as slabs take only parts of chunks."""
        times = 1.0
        for axis, n in enumerate(slab):
            if map := self.plan.source.maps.get(axis):
                times *= max(map.spread.read(n, self._unit(axis)) / n, 1)
                continue
            ours, theirs = self.source_chunk[axis], self.output_chunk[axis]
            ends_on_edge = theirs == 1 or (
                self._outputs_on_source_grid[axis] and (n % theirs == 0 or theirs % ours == 0)
            )
            if n < self.lengths[axis] and not (self._sources_on_grid[axis] and ends_on_edge):
                times *= (n + ours - 1) / n
        return times

    def _calls(self, side: Tiling, slab: Shape) -> float:
        """Return the number of runs in which one slab meets the unchunked pieces of a side."""
        layout = side.layouts[0]
        if layout.chunk is not None or layout.encoding is not None:
            return 0
        grain = self._grain(slab) if side is self.plan.outputs else (1,) * len(slab)
        whole, broken, pieces = 1.0, 0.0, 1.0
        for axis in layout.inward_out(len(slab)):
            n, core = slab[axis], _mean_core(side.spans[axis])
            if n >= self.lengths[axis]:
                inside, cut = float(len(side.spans[axis])), 0
            elif grain[axis] > 1:
                inside, cut = n / core, 0
            else:
                # Overlap and padding make a piece longer than its core, and move its ends.
                is_whole = n % core == 0 and side.spans[axis].lengths[0] == core
                inside, cut = n // core, 0 if is_whole else 1 + (n >= core)
            whole, broken = whole * inside, broken * n + whole * cut
            pieces *= inside + cut
        return whole + broken + PIECE_CALLS * pieces


def _element_memory(plan: Plan, length: int) -> int:
    dtypes = [plan.dtype, *(x.dtype for x in plan.sources.distinct_layouts)]
    return max(d.itemsize + (2 * length + _OBJECT_BYTES if d.hasobject else 0) for d in dtypes)


def median_line_bytes(plan: Plan) -> int:
    """A median needs a whole line at once."""
    boundary = plan.boundary
    if boundary is None or boundary.mode != "median":
        return 0
    sides = zip(boundary.stat_lengths, boundary.widths, strict=True)
    lines = [n for pair, widths in sides for n, width in zip(pair, widths, strict=True) if width]
    return max(lines, default=0) * boundary.median_bytes(plan.dtype)


def _mean_core(spans: Spans) -> float:
    return max(spans.edges[-1] / len(spans), 1)


def _largest(side: Tiling, unit: str) -> Shape:
    def shape(layout: Layout) -> Shape:
        return getattr(layout, unit) or (1,) * len(side.spans)

    return tuple(map(max, zip(*map(shape, side.distinct_layouts), strict=True)))


def _on_grid(side: Tiling, step: Shape) -> list[bool]:
    spans = zip(side.spans, step, strict=True)
    return [n == 1 or all(start % n == 0 for start in axis.starts) for axis, n in spans]
