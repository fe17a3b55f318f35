"""`split --max-bytes`: guess the cuts, write the parts, and weigh them before they are published.

The guess is exact for flat files, and close where the source's stored chunks tell the sizes.
Otherwise the staged parts tell them, and the split is made again.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise

from arraysplit_cli import manifest
from arraysplit_cli.engine.commit.fingerprint import fingerprint
from arraysplit_cli.engine.commit.staging import Staging
from arraysplit_cli.engine.job import Observer
from arraysplit_cli.errors import Refusal, UsageError, about
from arraysplit_cli.jobs.settings import Report
from arraysplit_cli.jobs.split import part_sizes
from arraysplit_cli.jobs.split.planning import Split, SplitRequest
from arraysplit_cli.jobs.split.publishing import write_parts
from arraysplit_cli.plan.cuts import Indices, Packing, Weights
from arraysplit_cli.plan.division import chunk_length
from arraysplit_cli.storage import locate

_WORTH_REPEATING = 0.85
"""Parts that all fit are made again only if their number falls to this share."""


class CappedSplit:
    def __init__(self, request: SplitRequest, cap: int, observer: Observer) -> None:
        self.cap, self.observer, self.attempt = cap, observer, 0
        (self.dimension,) = request.dimensions()
        self.aligned = request.cutting.align
        self.request = request._replace(cutting=request.cutting._replace(align=False))
        self.whole = self._plan([0, self.dimension.length], quietly=True)
        variables = self.whole.job.contents.variables
        self.is_exact = all(
            part_sizes.has_known_size(variables[p.array]) for p in self.whole.job.work
        )
        self.guess, copied = part_sizes.guess(self.whole)
        smallest = self._plan([0, 1, self.dimension.length], quietly=True)
        self.overhead = part_sizes.metadata_bytes(smallest.job) + copied
        """Every part takes this much, however short it is."""
        self.staging = Staging(self.whole.job.folder, self.whole.job.all_names[-1])

    def run(self) -> Report:
        settings = self.request.settings
        if settings.policy.share and not self.is_exact:
            raise UsageError("--task cannot go with --max-bytes for chunked parts. Use --size.")
        if settings.dry_run and not self.is_exact:
            self.observer.note(
                "these cuts are an estimate: a real run weighs the compressed parts."
            )
        edges = self._earlier_edges() or self._first_edges()
        while True:
            planned = self._plan(edges)
            report = write_parts(
                planned, self.observer, partial(self._note, planned), partial(self._review, planned)
            )
            if not report.outcome.better_cuts:
                return report
            edges = report.outcome.better_cuts
            self.attempt += 1

    def _note(self, planned: Split) -> None:
        """Keep the edges for --resume, since they may come from an earlier attempt's parts."""
        self.staging.write_note("edges", [fingerprint(planned.job), planned.division.cuts[0].edges])

    def _plan(self, edges: Sequence[int], quietly: bool = False) -> Split:
        warn = (lambda message: None) if quietly else self.observer.warn
        return self.request.plan([Indices(tuple(edges[1:-1]))], warn, f"max-bytes={self.cap},")

    def _earlier_edges(self) -> list[int] | None:
        """Return the edges of the job to resume, if that was this job."""
        edges: list[int]
        if self.request.settings.policy.resume:
            with suppress(OSError, Refusal, ValueError):
                if self.staging.exists():
                    noted, edges = self.staging.read_note("edges")
                else:
                    earlier = manifest.read(self.staging.shown)
                    noted, edges = earlier.job, list(earlier.division.cuts[0].edges)
                job = self._plan(edges, quietly=True).job
                return edges if noted in (fingerprint(job), fingerprint(job, version=1)) else None
        return None

    def _packing(self, weights: Weights) -> Packing:
        # The margin grows, so that every further attempt is more likely to be the last.
        margin = 0 if self.is_exact and not self.attempt else min(2**self.attempt / 100, 0.5)
        contents = self.request.source.contents
        chunk = (
            chunk_length(contents, self.dimension, 1) if self.aligned or not self.is_exact else 1
        )
        # An uncompressed chunk takes its full size, however little of it is used.
        aligned = self.aligned or not any(
            map(part_sizes.is_compressed, self.whole.job.contents.arrays)
        )
        room = (self.cap - self.overhead) * (1 - margin)
        overlap = self.request.cutting.overlaps[0]
        if overlap and self.request.cutting.padding:  # The end parts overlap into the pad.
            weights = weights.padded(overlap)
        return Packing(weights, room, overlap, chunk or 1, aligned)

    def _first_edges(self) -> list[int]:
        if self.is_exact and (least := self.overhead + int(self.guess.between(0, 1))) > self.cap:
            raise self._too_small(least)
        with about(self.request.source.label):
            return self._packing(self.guess).edges(0, self.dimension.length)

    def _review(self, planned: Split, paths: Sequence[str]) -> list[int] | None:
        """Return better edges, or None if these staged parts may be published."""
        sizes, edges = (
            [locate(path).total_bytes() for path in paths],
            planned.division.cuts[0].edges,
        )
        heavy = [size > self.cap for size in sizes]
        too_many = sum(sizes) < _WORTH_REPEATING * self.cap * (len(sizes) - 1)
        may_merge = not self.attempt and not self.is_exact
        if not any(heavy) and not (may_merge and too_many):
            return None
        for size, (start, stop) in zip(sizes, pairwise(edges), strict=True):
            if size > self.cap and stop - start <= 1:
                raise self._too_small(size)
        if self.request.settings.policy.share:
            raise Refusal(
                f"a part took {max(sizes):,} bytes, and --max-bytes is {self.cap:,}. Shares cannot "
                "cut anew, so run the split without --task, or use --size."
            )
        own = [max(size - self.overhead, 1) for size in sizes]
        packing = self._packing(part_sizes.weigh(planned, paths, own))
        if not may_merge:  # From now on parts only shrink, so the attempts come to an end.
            return packing.refined(edges, heavy)
        better = packing.edges(0, edges[-1])
        return better if any(heavy) or len(better) - 1 <= _WORTH_REPEATING * len(sizes) else None

    def _too_small(self, size: int) -> Refusal:
        arrays = self.whole.job.contents.arrays
        or_chunks = ", or give smaller --chunks" if any(v.layout.chunk for v in arrays) else ""
        return Refusal(
            f"{self.request.source.label}: a part of length 1 takes {size:,} bytes, and "
            f"--max-bytes is {self.cap:,}. Raise it, or cut another --axis{or_chunks}."
        )
