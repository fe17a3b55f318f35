"""Dealing rows out to parts: shuffled, by label, in strata or in groups.

The result is an *order*, which lists the row that each row of the parts shows, end to end. It
depends on the length, the edges, the labels and the seed alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.index_map import BLOCK, IndexMap, index_dtype, placed, sorted_places
from arraysplit_cli.model.layout import Values
from arraysplit_cli.partition.balancing import balanced_parts, rounded_shares
from arraysplit_cli.partition.permutation import permutation
from arraysplit_cli.room import check_room

_MOST_CELLS = 2**22
"""A table of labels by parts may have so many cells."""
_ORDER_BYTES, _LABELLED_BYTES, _MAP_BYTES = 4, 18, 16
"""Planning takes so much memory for each row, without and with labels, and stages add so much."""
_LABEL_BYTES, _GROUP_BYTES, _CELL_BYTES = 48, 110, 64
"""It also takes so much for each label, each group, and each label of a group or of a part."""


@dataclass(frozen=True, eq=False)
class Labels:
    values: Values
    """These are the distinct labels, in sorted order."""
    codes: Values
    """Each row has the number of its label."""
    unlabelled: Values | None = None
    """This is a mask of the rows whose label is missing. A job must leave them out."""

    @cached_property
    def counts(self) -> Values:
        return self.counts_of(IndexMap(range(len(self.codes))), 0, len(self.codes))

    def counts_of(self, order: IndexMap, start: int, stop: int) -> Values:
        """Return how often each label occurs in a stretch of an order."""
        counts = np.zeros(len(self.values), np.int64)
        for low in range(start, stop, BLOCK):
            np.add.at(counts, self.codes[order.part(low, min(low + BLOCK, stop))], 1)
        return counts

    def found_in(self, order: IndexMap, start: int, stop: int) -> Iterator[tuple[str, int]]:
        """Yield the labels that occur in a stretch of an order, each with its count."""
        if stop - start < len(self.values):  # There may be a part for each of a million labels.
            codes, counts = np.unique(self.codes[order.part(start, stop)], return_counts=True)
        else:
            counts = self.counts_of(order, start, stop)
            codes, counts = np.flatnonzero(counts), counts[counts > 0]
        return zip(map(str, self.values[codes]), map(int, counts), strict=True)

    def first_unlabelled(self, rows: IndexMap | None) -> int | None:
        """Return the first of these rows, or of all, that has no label."""
        if self.unlabelled is not None:
            for block in (IndexMap(range(len(self.codes))) if rows is None else rows).blocks():
                if (lacks := self.unlabelled[block]).any():
                    return int(block[lacks.argmax()])
        return None

    def picked(self, rows: IndexMap) -> "Labels":
        """Return the labels of these rows, without those that no longer occur."""
        nbytes = 2 * len(rows) * self.codes.itemsize + len(self.values) * _LABEL_BYTES
        check_room(f"the labels of {len(rows):,} rows", nbytes)
        occurs = self.counts_of(rows, 0, len(rows)) > 0
        renumbered = (np.cumsum(occurs) - 1).astype(self.codes.dtype)
        codes = [renumbered[self.codes[block]] for block in rows.blocks()]
        return Labels(self.values[occurs], np.concatenate([self.codes[:0], *codes]))


@dataclass(frozen=True)
class RowOrder:
    seed: int | None = None
    """With a seed, the rows are shuffled."""
    strata: Labels | None = None
    groups: Labels | None = None
    by: Labels | None = None

    @property
    def labels(self) -> Labels | None:
        """A report counts these labels in each part."""
        return self.by or self.strata or self.groups

    def deal(self, edges: Sequence[int]) -> tuple[IndexMap, Sequence[int]]:
        """Return the order and its edges. Only groups can move those that the rule gave."""
        labels = sum(len(own.values) for own in (self.strata, self.by) if own) * _LABEL_BYTES
        groups = len(self.groups.values) * _GROUP_BYTES if self.groups else 0
        check_order(edges[-1], bool(self.labels), labels + groups)
        count, sizes = edges[-1], np.diff(edges)
        if self.seed is None:
            rows = np.arange(count, dtype=index_dtype(count))
        else:
            rows = permutation(count, self.seed)
        if self.labels is None or not len(rows):
            return IndexMap.of_permutation(rows), edges
        if self.groups:
            own, sizes = _parts_of_groups(self.groups, self.strata, rows, sizes, self.seed)
            parts, edges = own[self.groups.codes[rows]], [0, *accumulate(sizes.tolist())]
        elif self.strata:
            parts = _parts_in_strata(self.strata, rows, sizes)
        else:
            parts, sizes = self.labels.codes[rows], self.labels.counts
        places = sorted_places(sizes, parts.__getitem__)
        return IndexMap.of_permutation(placed(rows, places)), edges


def check_order(length: int, has_labels: bool, more: int = 0) -> None:
    """Refuse unless there is room to deal out so many rows."""
    wide = index_dtype(length).itemsize // 4
    nbytes = length * wide * (_LABELLED_BYTES if has_labels else _ORDER_BYTES) + more
    check_room(f"the order of {length:,} rows", nbytes, length * wide * _MAP_BYTES)


def _parts_in_strata(strata: Labels, rows: Values, sizes: Values) -> Values:
    """Return the part of each of `rows`. The rows of a label fill the parts one after another."""
    # Parts of one size take their rows in turns, so only the table of distinct sizes is rounded.
    distinct, kind_of, repeats = np.unique(sizes, return_inverse=True, return_counts=True)
    _check_table(len(strata.values), len(distinct), "--stratify", "sizes of parts")
    shares = rounded_shares(strata.counts, distinct * repeats)
    # A ticket is a label and a part in one number, and there is one ticket for each row.
    tickets, done = np.empty(len(rows), index_dtype(len(shares) * len(sizes))), 0
    for kind, ends in enumerate(np.cumsum(shares, 0).T):
        members = np.flatnonzero(kind_of == kind)
        for start in range(0, ends[-1], BLOCK):
            turns = np.arange(start, min(start + BLOCK, ends[-1]))
            labels = np.searchsorted(ends, turns, "right")
            tickets[done : done + len(turns)] = labels * len(sizes) + members[turns % len(members)]
            done += len(turns)
    tickets.sort()
    tickets %= len(sizes)
    parts = tickets.astype(np.min_scalar_type(len(sizes)))
    del tickets
    return parts[sorted_places(strata.counts, lambda some: strata.codes[rows[some]])]


def _parts_of_groups(
    groups: Labels, strata: Labels | None, rows: Values, sizes: Values, seed: int | None
) -> tuple[Values, Values]:
    """Return the part of each group, and the sizes that the parts then have."""
    count, labels = len(groups.values), len(strata.values) if strata else 1
    _check_table(labels, len(sizes), "--stratify with --group-by", "parts")
    first = np.full(count, len(rows))
    cells, amounts = [], []
    for start in range(0, len(rows), BLOCK):
        some = rows[start : start + BLOCK]
        np.minimum.at(first, groups.codes[some], np.arange(start, start + len(some)))
    for start in range(0, len(rows), BLOCK) if strata else ():
        assert strata is not None
        some_rows = slice(start, start + BLOCK)
        pairs = groups.codes[some_rows].astype(np.int64) * labels + strata.codes[some_rows]
        found, found_amounts = np.unique(pairs, return_counts=True)
        cells.append(found)
        amounts.append(found_amounts)
        if len(cells) > 1 and sum(map(len, cells[1:])) > len(cells[0]):
            cells, amounts = _merged(cells, amounts, len(rows))
    if strata:
        (cell,), (amount,) = _merged(cells, amounts, len(rows))
        targets = rounded_shares(strata.counts, sizes).T
    else:
        cell, amount, targets = np.arange(count), groups.counts, sizes[:, None]
    check_room("balancing the groups", len(cell) * _CELL_BYTES + count * _GROUP_BYTES)
    own = balanced_parts(cell // labels, cell % labels, amount, first, targets, seed)
    reached = np.bincount(own, groups.counts, len(sizes)).astype(np.int64)
    return own.astype(np.min_scalar_type(len(sizes))), reached


def _merged(
    cells: list[Values], amounts: list[Values], rows: int
) -> tuple[list[Values], list[Values]]:
    check_room("balancing the groups", sum(map(len, cells)) * _CELL_BYTES, 2 * rows * _CELL_BYTES)
    distinct, inverse = np.unique(np.concatenate(cells), return_inverse=True)
    return [distinct], [np.bincount(inverse, np.concatenate(amounts)).astype(np.int64)]


def _check_table(labels: int, columns: int, option: str, what: str) -> None:
    if labels * columns > _MOST_CELLS:
        raise Refusal(
            f"{option} has {labels:,} labels for {columns:,} {what}, and the limit is "
            f"{_MOST_CELLS:,} for the two multiplied. Use coarser labels, or fewer parts."
        )
    check_room(f"{option} on {labels:,} labels", labels * columns * _CELL_BYTES)
