"""How the bytes on disk are spread along the axis of a split."""

from collections.abc import Sequence
from functools import cache, partial
from math import prod

import numpy as np

from arraysplit_cli import formats
from arraysplit_cli.commands.outputs import empty_output
from arraysplit_cli.commands.split.planning import Split
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.engine.job import Job
from arraysplit_cli.errors import naming
from arraysplit_cli.formats.chunked import ChunkedArray
from arraysplit_cli.model.bindings import Ragged
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.contents import Variable, ancestors
from arraysplit_cli.model.layout import Values
from arraysplit_cli.partition.packing import Weights
from arraysplit_cli.storage import AnyPath, locate

_INDEX_BYTES = 64
"""A file may spend this much on finding one chunk."""
_ADDRESS_BYTES = 40
"""A file may spend this much on finding one variable-length element."""


def is_compressed(variable: Variable) -> bool:
    return variable.storage.compression.name != "none"


def has_known_size(variable: Variable) -> bool:
    return variable.layout.flat and not is_compressed(variable)


def metadata_bytes(job: Job) -> int:
    """Return what the first part takes besides its values, found by making it with none."""
    with empty_output(job) as path:
        size = locate(path).total_bytes()
    pairs = zip(job.contents_of(0).variables, job.shapes(0), strict=True)
    return size - sum(prod(shape) * v.dtype.itemsize for v, shape in pairs if has_known_size(v))


def guess(planned: Split) -> tuple[Weights, int]:
    """Return the weights of the arrays that are cut, and the bytes of those that every part
    copies."""
    source, job = planned.laid.dataset, planned.job
    each, copied = [Weights.of([0, planned.partition.cuts[0].edges[-1]], [0])], 0
    total = sum(variable.nbytes for variable in source.stored.contents.arrays)
    paths = job.sources.paths if source.paths else ()
    ratio = sum(locate(path).total_bytes() for path in paths) / max(total, 1) or 1
    declared = _DeclaredWeights(source, str(planned.partition.cuts[0].name))
    members = [0.0] * len(source.contents.schema.members)
    for plan in job.work:
        variable = source.variables[job.source_names[plan.array]]
        (axis,) = planned.partition.axes[variable.name]
        nbytes: float = variable.nbytes
        if plan.dtype.hasobject:
            nbytes = prod(plan.shape) * (plan.mean_length + _ADDRESS_BYTES)
        sizes = None
        stored = job.contents.variables[plan.array]
        if is_compressed(variable) == is_compressed(stored) and not has_known_size(stored):
            is_as_stored = variable.layout.chunk and not (source.base or source.grid)
            if is_as_stored and not planned.options.settings.dry_run:
                sizes = _chunk_sizes(source.label, source.contents.format, variable.name, axis or 0)
            nbytes *= min(ratio, 1)
        if axis is not None and not plan.outputs.dropped:
            for_each, once = formats.load(job.contents.format).padding(stored, axis)
            nbytes, copied = nbytes + for_each * plan.shape[axis], copied + once
        if (place := declared.member_of(variable.name)) is not None:
            members[place] += nbytes + formats.load(job.contents.format).entry_bytes(stored)
            continue
        weights = Weights.of(*sizes or ([0, (*plan.shape, 1)[axis or 0]], [nbytes]))
        if own := declared.of(variable.name, nbytes, axis):
            each.append(own)
            copied += plan.itemsize  # Offsets have one element more than their rows.
        elif axis is None:
            copied += int(weights.totals[-1])
        else:
            each.append(weights)
    return Weights.sum([*each, Weights.of(range(len(members) + 1), members)]), copied


class _DeclaredWeights:
    """How the bytes of the arrays that a convention binds are spread along a dimension."""

    def __init__(self, dataset: Dataset, dimension: str) -> None:
        """`dataset` has its arrays as one part holds them."""
        self.dataset, self.schema, self.dimension = dataset, dataset.contents.schema, dimension
        self.length = self.schema.lengths.get(dimension, 0)
        self._places = {member: place for place, member in enumerate(self.schema.members)}
        self._entries_before = cache(self._count_entries)

    def member_of(self, name: str) -> int | None:
        places = (self._places.get(path) for path in (name, *ancestors(name)))
        return next((place for place in places if place is not None), None)

    def of(self, name: str, nbytes: float, axis: int | None) -> Weights | None:
        """Return None for an array that every part holds whole, or that no convention binds."""
        for ragged in self.schema.ragged:
            if name in ragged.entries and self.dimension in ragged.dimensions:
                ends = self._entries_before(ragged)
                return Weights(np.arange(self.length + 1.0), ends * (nbytes / max(ends[-1], 1)))
            if name == ragged.offsets and self.dimension == ragged.rows:
                axis = 0
        return Weights.of([0, self.length], [nbytes]) if self.schema and axis is not None else None

    def _count_entries(self, ragged: Ragged) -> Values:
        """Return how many entries lie before each index of the dimension, and before its end."""
        if self.dimension == ragged.rows:
            return np.concatenate(list(self.dataset.blocks(ragged.offsets))).astype(np.float64)
        counts = np.zeros(self.length + 1)
        for keys in self.dataset.blocks(str(ragged.keys)):
            np.add.at(counts[1:], keys.clip(0, self.length - 1), 1)
        return counts.cumsum()


def weigh(planned: Split, paths: Sequence[AnyPath], sizes: Sequence[int]) -> Weights:
    """Return each written part's `sizes`, spread over its core as its largest array's chunks
    are."""
    job, (spans,) = planned.job, planned.partition.spans
    cut = [
        (plan, a) for plan in job.work for a, stride in enumerate(plan.outputs.strides) if stride
    ]
    edges, weights = [0], []
    for part, (path, size) in enumerate(zip(paths, sizes, strict=True)):
        start, stop, held = spans.edges[part], spans.edges[part + 1], spans.lengths[part]
        steps, shares = [0, stop - start], [1.0]
        if cut and held == stop - start and job.contents.format != "raw":
            plan, axis = max(cut, key=lambda pair: pair[0].nbytes)
            name = job.contents.variables[plan.array].name
            found = _chunk_sizes(path, job.contents.format, name, axis)
            if found and found[0][-1] == held:
                steps, shares = found
        per_share = size * (stop - start) / max(held, 1) / sum(shares)
        edges += [start + step for step in steps[1:]]
        weights += [share * per_share for share in shares]
    return Weights.of(edges, weights)


def _chunk_sizes(
    path: AnyPath, format: str, name: str, axis: int
) -> tuple[list[int], list[float]] | None:
    """Return the edges of an array's chunks along `axis`, and the stored bytes between them."""
    with naming(str(path), "read"), formats.load(format).open(path) as store:
        array = store.array(name)
        if not isinstance(array, ChunkedArray) or not array.shape or 0 in array.shape:
            return None
        edges = [*range(0, array.shape[axis], array.chunk[axis]), array.shape[axis]]
        sizes = [1.0] * (len(edges) - 1)
        cells = partial(Box.of(array.shape).cells, array.chunk)
        for index, stored in zip(cells(), array.chunks.get_many(cells()), strict=True):
            if stored:
                sizes[index[axis]] += len(stored.data) + _INDEX_BYTES
        return edges, sizes
