"""Where the rule and the options for cutting put the edges of the parts."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from arraysplit_cli.commands.split.split_options import Cutting, SplitOptions, Uncut
from arraysplit_cli.conventions.dimensions import chunk_length
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.partition import Cut, cuts

if TYPE_CHECKING:
    from arraysplit_cli.partition.row_order import Labels


def find_cuts(
    sources: Sequence[Uncut], options: SplitOptions, rules: Sequence[cuts.Rule], warn: Warn
) -> tuple[list[Cut], IndexMap | None]:
    """Return the cut of each axis, and the order of the rows if they are dealt out."""
    cutting, dealing = options.cutting, options.row_order
    found, order = [], None
    for number, (rule, overlap) in enumerate(zip(rules, cutting.overlaps, strict=True)):
        dimension, size = sources[0][1][number], rule.size if isinstance(rule, cuts.Size) else 0
        if isinstance(rule, cuts.Size) and cutting.strides and cutting.strides[number] != size:
            windows = cuts.Windows(size, cutting.strides[number])
            found.append(_windows(windows, dimension, cutting, rule.exact))
            continue
        edges: Sequence[int] = rule.edges(dimension.length)
        reach = (0, 0) if cutting.padding else overlap
        if cutting.drop_last and isinstance(rule, cuts.Sections):
            edges, size = cuts.equal_sections(dimension.length, rule.parts, reach)
        if size > 1 and len(rules) == dimension.length == 1 and dimension.name:
            warn(f"{dimension.name} has the length 1, so there is one part. See --axis.")
        if cutting.align:
            edges = _aligned(edges, sources, number, bool(dealing), warn)
        if dealing:
            order, edges = dealing.deal(asked := edges)
            if dealing.groups:
                _warn_of_shares(asked, edges, dealing.groups, warn)
        if cutting.drop_last and dimension.length:
            edges = _without_short_parts(edges, rule, size, reach, cutting.align)
            order = order and type(order)(order.indices[: edges[-1]])
        longest = max(stop - start for start, stop in pairwise(edges))
        core = max(longest, 0 if cutting.align else size) if cutting.padding else None
        found.append(
            Cut(None, edges, overlap, core, 0 if dealing else dimension.length - edges[-1])
        )
    return found, order


def _warn_of_shares(
    asked: Sequence[int], edges: Sequence[int], groups: "Labels", warn: Warn
) -> None:
    """A part is far off by half its share, or by a tenth of all. Empty ones have their warning."""
    wanted, found = np.diff(asked) / max(asked[-1], 1), np.diff(edges) / max(edges[-1], 1)
    if found.all() and (abs(found - wanted) > np.clip(wanted / 2, 0.01, 0.1)).any():
        shares, goals = (list_text([f"{100 * n:.3g}%" for n in own]) for own in (found, wanted))
        warn(
            f"--group-by gives the parts {shares} of the rows, and not {goals}. The largest of the "
            f"{len(groups.values):,} groups has {groups.counts.max():,} of {edges[-1]:,} rows."
        )


def _windows(windows: cuts.Windows, dimension: Dimension, cutting: Cutting, is_exact: bool) -> Cut:
    edges = windows.edges(dimension.length, dimension.step, cutting.drop_last)
    length, last = dimension.length, (len(edges) - 2) * windows.stride
    if is_exact and length and last + windows.size > length:
        raise Refusal(
            f"the last window holds only {length - last} of {windows.size}. Drop --exact to allow "
            "a shorter last part."
        )
    padded = windows.size if cutting.padding else None
    return Cut(None, edges, padded_core=padded, left_out=length - edges[-1], windows=windows)


def _without_short_parts(
    edges: Sequence[int], rule: cuts.Rule, size: int, reach: tuple[int, int], is_aligned: bool
) -> Sequence[int]:
    """A window holds a core of `size`, and `reach` elements before and after it."""
    length, (before, after) = edges[-1], reach
    if is_aligned:  # The cores differ in any case, so only what the rule left over counts as short.
        edges, size = edges[:-1] if length % size else edges, 0
    cores = [
        (a, b) for a, b in pairwise(edges) if b - a >= size and before <= a <= b <= length - after
    ]
    if not cores:
        raise Refusal(
            f"--drop-last leaves nothing, as the length {length} is less than that of one part"
            + (", with its --overlap." if any(reach) else ".")
        )
    cores = cores[: rule.parts] if isinstance(rule, cuts.Sections) else cores
    return [cores[0][0], *(stop for _, stop in cores)]


def _aligned(
    edges: Sequence[int], sources: Sequence[Uncut], number: int, is_dealt: bool, warn: Warn
) -> Sequence[int]:
    files = [(dataset.contents, dimensions[number]) for dataset, dimensions in sources]
    if not (chunk := chunk_length(files, len(edges) - 1)):
        warn("--align does nothing here: the source has no chunks.")
        return edges
    rows = sources[0][0].rows_of(files[0][1])
    window = None if rows is None or is_dealt else rows.window
    return cuts.aligned(edges, chunk, window.start if window else 0)
