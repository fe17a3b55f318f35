"""`split --max-bytes`: guess the cuts, write the parts, and weigh them before they are published.

The guess is exact for flat files, and close where the source's stored chunks tell the sizes.
Otherwise the staged parts tell them, and the split is made again.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from math import lcm

import numpy as np

from arraysplit_cli import manifest
from arraysplit_cli.commands.settings import Report
from arraysplit_cli.commands.split import part_sizes
from arraysplit_cli.commands.split.planning import Split, plan_splits
from arraysplit_cli.commands.split.publishing import write_together
from arraysplit_cli.commands.split.split_options import SplitOptions, Uncut
from arraysplit_cli.conventions.dimensions import chunk_length
from arraysplit_cli.engine.commit.fingerprint import fingerprint
from arraysplit_cli.engine.commit.hidden_folder import HiddenFolder
from arraysplit_cli.engine.job import Observer
from arraysplit_cli.errors import Refusal, UsageError, about
from arraysplit_cli.model.contents import no_warning
from arraysplit_cli.partition.cuts import Indices
from arraysplit_cli.partition.packing import Packing
from arraysplit_cli.storage import AnyPath, locate

_WORTH_REPEATING = 0.85
"""Parts that all fit are made again only if their number falls to this share."""


class _Sizes:
    """What is known of the sizes of one of the sources that are cut together."""

    def __init__(self, whole: Split, smallest: Split) -> None:
        self.whole, variables = whole, whole.job.contents.variables
        self.is_exact = all(part_sizes.has_known_size(variables[p.array]) for p in whole.job.work)
        self.weights, copied = part_sizes.guess(whole)
        self.overhead = part_sizes.metadata_bytes(smallest.job) + copied
        """Every part takes this much, however short it is."""


class CappedSplit:
    def __init__(
        self, sources: Sequence[Uncut], options: SplitOptions, cap: int, observer: Observer
    ) -> None:
        self.sources, self.cap, self.observer, self.attempt = sources, cap, observer, 0
        self.settings, self.cutting = options.settings, options.cutting
        self.options = options._replace(cutting=options.cutting._replace(align=False))
        self.length = sources[0][1][0].length
        wholes = self._plan([0, self.length], quietly=True)
        self.step = lcm(*(dimension.step for _, (dimension,) in sources))
        """Every cut must be a multiple of this."""
        is_least = 0 < self.length <= self.step
        smallest = wholes if is_least else self._plan([0, self.step, self.length], quietly=True)
        self.sizes = list(map(_Sizes, wholes, smallest))
        self.is_exact = all(source.is_exact for source in self.sizes)
        self.staging = HiddenFolder(wholes[0].job.folder, wholes[0].job.all_names[-1])
        if self.settings.policy.share and not self.is_exact:
            raise UsageError("--task cannot go with --max-bytes for chunked parts. Use --size.")
        self.first_attempt = self._plan(self._earlier_edges() or self._first_edges())

    def run(self) -> list[Report]:
        if self.settings.dry_run and not self.is_exact:
            self.observer.note(
                "these cuts are an estimate: a real run weighs the compressed parts."
            )
        planned = self.first_attempt
        while True:
            note, review = partial(self._note, planned), partial(self._review, planned)
            reports = write_together(planned, self.observer, note, review)
            if not (edges := reports[0].outcome.better_cuts):
                return reports
            self.attempt += 1
            planned = self._plan(edges)

    def _note(self, planned: Sequence[Split], number: int) -> None:
        """Keep the edges for --resume, since they may come from an earlier attempt's parts."""
        if not number:
            edges = planned[0].partition.cuts[0].edges
            self.staging.write_note("edges", [fingerprint(planned[0].job), edges])

    def _plan(self, edges: Sequence[int], quietly: bool = False) -> list[Split]:
        warn = no_warning if quietly else self.observer.warn
        rules = [Indices(tuple(edges[1:-1]))]
        return plan_splits(self.sources, self.options, rules, warn, f"max-bytes={self.cap},")

    def _earlier_edges(self) -> list[int] | None:
        """Return the edges of the job to resume, if that was this job."""
        edges: list[int]
        if self.settings.policy.resume:
            with suppress(OSError, Refusal, ValueError):
                if self.staging.exists():
                    noted, edges = self.staging.read_note("edges")
                else:
                    earlier = manifest.read(self.staging.shown)
                    noted, edges = earlier.fingerprint, list(earlier.partition.cuts[0].edges)
                job = self._plan(edges, quietly=True)[0].job
                return edges if noted in (fingerprint(job), None) else None
        return None

    def _packing(self) -> Packing:
        # The margin grows, so that every further attempt is more likely to be the last.
        margin = 0 if self.is_exact and not self.attempt else min(2**self.attempt / 100, 0.5)
        files = [(dataset.contents, dimension) for dataset, (dimension,) in self.sources]
        chunk = chunk_length(files, 1) if self.cutting.align or not self.is_exact else 1
        arrays = [array for source in self.sizes for array in source.whole.job.contents.arrays]
        # An uncompressed chunk takes its full size, however little of it is used.
        aligned = self.cutting.align or not any(map(part_sizes.is_compressed, arrays))
        overlap = self.cutting.overlaps[0]
        is_padded = any(overlap) and self.cutting.padding  # The end parts overlap into the pad.
        limits = [
            (
                source.weights.padded(*overlap) if is_padded else source.weights,
                (self.cap - source.overhead) * (1 - margin),
            )
            for source in self.sizes
        ]
        return Packing(limits, overlap, chunk or 1, aligned, self.step)

    def _first_edges(self) -> list[int]:
        for source in self.sizes:
            # Members differ in size, and the largest is known before anything is written.
            places = range(len(source.whole.dataset.contents.schema.members) or 1)
            sizes = np.diff(np.interp([*places, len(places)], *source.weights))
            least = source.overhead + int(sizes.max())
            if source.is_exact and least > self.cap:
                raise self._too_small(source, least, int(sizes.argmax()))
        with about(self.sources[0][0].label):
            return self._packing().edges(0, self.length)

    def _review(
        self, splits: Sequence[Split], number: int, paths: Sequence[AnyPath]
    ) -> list[int] | None:
        """Return better edges, or None if these staged parts may be published."""
        source, planned = self.sizes[number], splits[number]
        sizes = [locate(path).total_bytes() for path in paths]
        edges, heavy = planned.partition.cuts[0].edges, [size > self.cap for size in sizes]
        too_many = sum(sizes) < _WORTH_REPEATING * self.cap * (len(sizes) - 1)
        may_merge = not self.attempt and not self.is_exact
        if not any(heavy) and not (may_merge and too_many):
            return None
        for size, (start, stop) in zip(sizes, pairwise(edges), strict=True):
            if size > self.cap and stop - start <= self.step:
                raise self._too_small(source, size, start)
        if self.settings.policy.share:
            raise Refusal(
                f"a part took {max(sizes):,} bytes, and --max-bytes is {self.cap:,}. Shares cannot "
                "cut anew, so run the split without --task, or use --size."
            )
        own = [max(size - source.overhead, 1) for size in sizes]
        source.weights = part_sizes.weigh(planned, paths, own)
        if not may_merge:  # From now on parts only shrink, so the attempts come to an end.
            return self._packing().refined(edges, heavy)
        better = self._packing().edges(0, edges[-1])
        return better if any(heavy) or len(better) - 1 <= _WORTH_REPEATING * len(sizes) else None

    def _too_small(self, source: _Sizes, size: int, place: int) -> Refusal:
        if members := (contents := source.whole.dataset.contents).schema.members:
            is_tensor = contents.is_checkpoint and not members[1:]
            or_cut = ", or cut through it with --axis 0" if is_tensor else ""
            least = f" to {size}" if self.is_exact else ""  # Then this member is the largest.
            return Refusal(
                f"{source.whole.dataset.label}: {members[place]} stays whole, and a part of it "
                f"takes {size:,} bytes, but --max-bytes is {self.cap:,}. Raise it{least}{or_cut}."
            )
        arrays = source.whole.job.contents.arrays
        or_chunks = ", or give smaller --chunks" if any(v.layout.chunk for v in arrays) else ""
        return Refusal(
            f"{source.whole.dataset.label}: a part of length {self.step} takes {size:,} bytes, and "
            f"--max-bytes is {self.cap:,}. Raise it, or cut another --axis{or_chunks}."
        )
