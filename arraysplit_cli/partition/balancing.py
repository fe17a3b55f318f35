"""Sharing labels and groups out among parts, as evenly as whole rows and whole groups allow.

Every sum here is of whole numbers below 2^53, so each machine finds the same result.
"""

from collections.abc import Iterator
from itertools import combinations, pairwise

import numpy as np

from arraysplit_cli.model.elements import run_indices
from arraysplit_cli.model.layout import Values
from arraysplit_cli.room import check_room

_EXACT_CELLS = 2**19
"""Every assignment is tried if their tables together have no more cells than this."""
_CANDIDATES = 96
"""So many groups of each of two parts are considered for one swap."""
_MOST_SWAPS, _IDLE_ROUNDS = 20_000, 4
_PAIRS_A_LABEL = 30
"""To multiply a column of two tables takes as long as to pair so many cells."""
_CHOICES = 32
"""A seed chooses among so many of the best assignments, as far as they are nearly as good."""


def rounded_shares(counts: Values, sizes: Values) -> Values:
    """Return a table of labels by parts with these sums, in which each share is rounded up or down.

    For counts 3, 7 and sizes 5, 5, the shares 1.5 and 3.5 give the rows 2, 1 and 3, 4.
    """
    total = int(counts.sum())
    exact = np.outer(counts.astype(object if total >= 2**31 else np.int64), sizes)
    table, rests = (exact // total).astype(np.int64), (exact % total).astype(np.int64)
    ranks = np.argsort(np.argsort(-rests, 1, kind="stable"), 1, kind="stable")
    is_up = ranks < (counts - table.sum(1))[:, None]
    # Each label is whole now. Roundings move along chains of parts until each part is whole too.
    surplus, may_rise = (table + is_up).sum(0) - sizes, (rests > 0) & ~is_up
    while surplus.any():
        chain = _chain(is_up, may_rise, surplus)
        movable = [np.flatnonzero(is_up[:, a] & may_rise[:, b]) for a, b in pairwise(chain)]
        count = min(surplus[chain[0]], -surplus[chain[-1]], *map(len, movable))
        for (a, b), labels in zip(pairwise(chain), movable, strict=True):
            moved = labels[np.arange(count) * len(labels) // count]
            is_up[moved, a], is_up[moved, b] = False, True
            may_rise[moved, a], may_rise[moved, b] = True, False
        surplus[chain[0]] -= count
        surplus[chain[-1]] += count
    rounded: Values = table + is_up
    return rounded


def _chain(is_up: Values, may_rise: Values, surplus: Values) -> list[int]:
    """Return the fewest parts through which one that has too much can pass to one that lacks."""
    chains = [[int(surplus.argmax())]]
    is_seen = np.arange(len(surplus)) == chains[0][0]
    for chain in chains:
        reached = np.flatnonzero(may_rise[is_up[:, chain[-1]]].any(0) & ~is_seen)
        if (surplus[reached] < 0).any():
            return [*chain, int(reached[surplus[reached].argmin()])]
        is_seen[reached] = True
        chains += ([*chain, int(part)] for part in reached)
    raise AssertionError("The exact shares have the right sums, so a rounding has them too.")


def balanced_parts(
    group: Values, label: Values, amount: Values, turns: Values, targets: Values, seed: int | None
) -> Values:
    """Return a part for each group, so that the parts come near their `targets` for each label.

    The first three arrays list how many rows of a label a group has, sorted by group. Groups are
    first dealt out in the order of their `turns`, and then swapped while that lessens the squared
    errors of the parts' sizes and labels.
    """
    groups = _Groups(group, label, amount, targets.shape[1])
    parts = _dealt_in_turn(groups, turns, targets)
    goals = groups.with_sizes(targets)
    if len(turns) < 20 and len(goals) ** len(turns) * goals.size <= _EXACT_CELLS * 8:
        # Each assignment has a table of errors, of which two generations are held, and a rank.
        check_room("balancing the groups", len(goals) ** len(turns) * (13 * goals.size + 48))
        return _best_of_all(groups.vectors(np.arange(len(turns))), goals, parts, seed)
    held = np.zeros(targets.shape)
    np.add.at(held, (parts[group], label), amount)
    _swap(groups, parts, groups.with_sizes(held) - goals)
    return parts


class _Groups:
    def __init__(self, group: Values, label: Values, amount: Values, labels: int) -> None:
        self.group, self.label, self.amount, self.labels = group, label, amount, labels
        self.starts = np.searchsorted(group, np.arange(group[-1] + 2))
        self.lengths, self._narrow = np.diff(self.starts), np.min_scalar_type(labels)
        self.sizes = np.add.reduceat(amount, self.starts[:-1])
        self.squares = np.add.reduceat(amount**2.0, self.starts[:-1]) + self.sizes**2.0

    def with_sizes(self, table: Values) -> Values:
        """Add a column for the sum, so that a part's size counts beside its labels."""
        return np.column_stack([table, table.sum(1)]).astype(np.float64)

    def cells(self, chosen: Values) -> tuple[Values, Values, Values]:
        """Return each label that these groups have, with its group's place and its rows."""
        lengths = self.lengths[chosen]
        cells = run_indices(self.starts[chosen], lengths)
        return self.label[cells], np.arange(len(chosen)).repeat(lengths), self.amount[cells]

    def vectors(self, chosen: Values) -> Values:
        """Return the rows of each label in these groups."""
        table, (label, owner, amount) = np.zeros((len(chosen), self.labels)), self.cells(chosen)
        table[owner, label] = amount
        return self.with_sizes(table)

    def gains(self, ours: Values, theirs: Values, gap: Values) -> Values:
        """Return half of what each swap takes off the squared errors of two parts, whose errors
        differ by `gap`. The last row and column stand for no group, which makes a swap a move."""
        both, count = np.concatenate([ours, theirs]), len(ours)
        (label, owner, amount), sizes = self.cells(both), self.sizes[both]
        along = np.bincount(owner, amount * gap[label]) + sizes * gap[-1]
        # This product adds up all terms of a gain but the one for the labels in common.
        left, right = np.zeros((count + 1, 3)), np.zeros((len(theirs) + 1, 3))
        left[:-1, 0], left[:, 1] = along[:count] - self.squares[ours], 1
        right[:, 0], right[:-1, 1] = 1, -along[count:] - self.squares[theirs]
        left[:-1, 2], right[:-1, 2] = 2 * sizes[:count], sizes[count:]
        gains: Values = left @ right.T
        edge = owner.searchsorted(count)
        counts = np.bincount(label[edge:], minlength=self.labels)
        if (matches := counts[label[:edge]]).sum() > _PAIRS_A_LABEL * self.labels:
            table = np.zeros((len(both), self.labels))
            table[owner, label] = amount
            gains[:-1, :-1] += 2 * (table[:count] @ table[count:].T)
            return gains
        # Where a group has few of many labels, it is quicker to pair the cells of each label.
        order = label[edge:].astype(self._narrow).argsort(kind="stable") + edge
        partners = order[run_indices((counts.cumsum() - counts)[label[:edge]], matches)]
        places = (owner[:edge] * len(right) - count).repeat(matches) + owner[partners]
        np.add.at(gains.ravel(), places, (2.0 * amount[:edge]).repeat(matches) * amount[partners])
        return gains

    def add(self, errors: Values, group: int, sign: int) -> None:
        own = slice(self.starts[group], self.starts[group + 1])
        errors[self.label[own]] += sign * self.amount[own]
        errors[-1] += sign * self.sizes[group]


def _dealt_in_turn(groups: _Groups, turns: Values, targets: Values) -> Values:
    """Lay the groups of each commonest label end to end, and cut them as the parts' sizes are."""
    commonest = groups.label[np.lexsort((-groups.amount, groups.group))[groups.starts[:-1]]]
    order = np.lexsort((turns, commonest))
    sizes, kinds = groups.sizes[order], commonest[order]
    totals = np.bincount(kinds, sizes)
    before = sizes.cumsum() - sizes - (totals.cumsum() - totals)[kinds]
    # Were it always the middle that counts, each label's only group would go to the same part.
    within = 0.5 if groups.labels == 1 else (kinds * 0.618034 + 0.5) % 1
    ends = targets.sum(1).cumsum()
    places = (before + sizes * within) / totals[kinds] * ends[-1]
    parts = np.empty(len(order), np.int64)
    parts[order] = np.minimum(np.searchsorted(ends, places, "right"), len(ends) - 1)
    return parts


def _best_of_all(vectors: Values, goals: Values, parts: Values, seed: int | None) -> Values:
    """Of the best assignments, return the one that is most like `parts`. But there is often only
    one, so a seed draws among those that are nearly as good."""
    count, each = len(goals), np.arange(len(goals))
    errors, changes = -goals[None], np.zeros(1)
    for vector, part in zip(vectors, parts, strict=True):
        added = np.eye(count)[:, :, None] * vector
        errors = (errors[:, None] + added).reshape(-1, *goals.shape)
        changes = (changes[:, None] + (each != part)).ravel()
    costs = np.einsum("apl,apl->a", errors, errors)
    best = (ranked := np.lexsort((changes, costs)))[0]
    if seed is not None:
        sizes = goals[:, -1]
        # To move so many rows from a perfect assignment costs four times their square.
        slack = min(sizes.sum() // 25, sizes[sizes > 0].min() // 3)
        ranked = ranked[:_CHOICES]
        # No part may come to lack a label, or all rows, for the sake of variety.
        misfits = ((errors[ranked] + goals == 0) & (goals > 0)).sum((1, 2))
        near = ranked[(costs[ranked] <= costs[best] + 4 * slack**2) & (misfits <= misfits[0])]
        best = near[np.random.RandomState(seed).randint(len(near))]
    return np.array(np.unravel_index(best, (count,) * len(parts)), np.int64)


def _swap(groups: _Groups, parts: Values, errors: Values) -> None:
    """Improve `parts` by moving one group or swapping two, for as long as that is found to help."""
    by_part = np.argsort(parts, kind="stable")
    members = np.split(by_part, np.bincount(parts, minlength=len(errors)).cumsum()[:-1])
    random, tries, idle = np.random.RandomState(0), 0, 0
    most = max(min(_CANDIDATES, _EXACT_CELLS // errors.shape[1]), 1)

    def candidates(part: int) -> Values:
        """Return some places among the members of a part."""
        if len(members[part]) <= most:
            return np.arange(len(members[part]))
        (drawn := random.randint(len(members[part]), size=most)).sort()
        return np.concatenate([drawn[:1], drawn[1:][drawn[1:] != drawn[:-1]]])

    def exchange(part: int, leaving: Values, coming: Values) -> None:
        """At most one member leaves its place, and at most one group comes."""
        own, place = members[part], leaving[0] if len(leaving) else len(members[part])
        members[part], parts[coming] = np.concatenate([own[:place], own[place + 1 :], coming]), part
        for some, sign in ((own[leaving], -1), (coming, 1)):
            for group in some.tolist():
                groups.add(errors[part], group, sign)

    while idle < _IDLE_ROUNDS and tries < _MOST_SWAPS and errors.any():
        idle += 1
        for a, b in _pairs(errors, random, by_size=idle == 1):
            ours, theirs, tries = candidates(a), candidates(b), tries + 1
            gains = groups.gains(members[a][ours], members[b][theirs], errors[a] - errors[b])
            i, j = divmod(int(gains.argmax()), gains.shape[1])
            if gains[i, j] > 0:
                out, back, idle = ours[i : i + 1], theirs[j : j + 1], 0
                to_a, to_b = members[b][back], members[a][out]
                exchange(a, out, to_a)
                exchange(b, back, to_b)
            if tries >= _MOST_SWAPS:
                break


def _pairs(
    errors: Values, random: np.random.RandomState, by_size: bool
) -> Iterator[tuple[int, int]]:
    """Yield all pairs of a few parts. Of many, pair the fullest with the emptiest, or at random."""
    if len(errors) <= 16:
        return combinations(range(len(errors)), 2)
    order = np.argsort(errors[:, -1], kind="stable") if by_size else random.permutation(len(errors))
    return zip(order[: len(order) // 2].tolist(), order[::-1].tolist(), strict=False)
