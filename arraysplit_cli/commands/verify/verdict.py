"""What `verify` found, and what of a source was left out. People delete it once that has passed."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.rasters import is_derived
from arraysplit_cli.errors import list_text
from arraysplit_cli.lazy.elementwise import Map
from arraysplit_cli.manifest.recipe import Pick, with_pick
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.partition import Partition


class Verdict(NamedTuple):
    is_ok: bool
    summary: str
    facts: dict[str, Any]
    """These keys of the JSON depend on what was verified."""
    problems: Mapping[str, str] = {}
    """The keys are the paths of the bad files."""
    left_out: list[str] | None = None
    """What passed lacks these things of its source. That is unknown unless the source was read."""
    names: Sequence[str] = ()
    """The files of these names have passed."""


def lacking(opening: str, left_out: list[str] | None) -> str:
    return f" {opening} this of the source: {list_text(left_out)}." if left_out else ""


def omissions(
    dataset: Dataset,
    names: Collection[str],
    format: str,
    partition: Partition,
    attached: Collection[str],
) -> list[str]:
    """Name what outputs in a format lack, if they hold these arrays and attachments, cut so."""
    contents, picks = dataset.contents, dataset.recipe.picks
    found = [v.name for v in contents.arrays if v.name not in names and not is_derived(v)]
    for number, cut in enumerate(partition.cuts):
        dimension = contents.schema.declared(partition.dimension(number))
        held = IndexMap(cut.owned)
        if cut.skipped:
            edges, stops = cut.spans.edges, map(min, cut.spans.stops, cut.spans.edges[1:])
            held = IndexMap(np.concatenate(list(map(np.arange, edges, stops))))
        picks = with_pick(picks, Pick(dimension, held))
    for dimension, rows in picks:
        if lost := dimension.length - _count_distinct(rows, dimension.length):
            found.append(f"{lost:,} of the {dimension.length:,} indices of {dimension.label}")
    for variable in (variable for variable in contents.arrays if variable.name in names):
        maps = (node for node in dataset.arrays[variable.name].nodes() if isinstance(node, Map))
        steps = (step for map in maps for each in set(map.transforms) for step in each)
        if any(getattr(step, "may_round", False) for step in steps):
            found.append(f"the digits that the cast took from {variable.label}")
    found += (each.label for each in contents.attachments if each.name not in attached)
    return [*found, *contents.unread, *(contents.extras if format != contents.format else ())]


def _count_distinct(rows: IndexMap, length: int) -> int:
    if isinstance(rows.indices, range):
        return len(rows)
    is_held = np.zeros(length, bool)
    for block in rows.blocks():
        is_held[block] = True
    return int(np.count_nonzero(is_held))
