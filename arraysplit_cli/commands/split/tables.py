"""Tables under --together. Their columns choose rows for all, and they follow the arrays' rows."""

import os
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from arraysplit_cli import formats
from arraysplit_cli.commands.output_storage import Target
from arraysplit_cli.commands.split.split_options import SplitOptions, Uncut
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.columns import (
    check_members,
    columns_text,
    find_column,
    rows_selected,
    rows_text,
    selected_column,
)
from arraysplit_cli.dataset.source import open_source
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.model.index_map import IndexMap


def with_tables(
    listed: Sequence[Sequence[str]],
    has_arrays: bool,
    open_leaders: Callable[[SplitOptions, Warn], list[Uncut]],
    options: SplitOptions,
    warn: Warn,
) -> list[Uncut]:
    """Return all sources, with the tables last. The leaders are the arrays, or the first table."""
    settings, recipe = options.settings, options.settings.recipe
    plain = Recipe(joining=Joining(check=recipe.joining and recipe.joining.check))
    plain = plain.with_rows_as_they_lie()
    tables = [open_source(paths, plain, warn) for paths in listed]
    masks = {}
    for name, text in recipe.subset.selects:
        holders = (t for t in tables if find_column(t, selected_column(t, name)[0]) is not None)
        if table := next(holders, None):
            masks[name, text] = rows_selected(table, name, text, recipe.subset.is_nearest)
    recipe = recipe._replace(subset=recipe.subset._replace(masks=masks))
    try:
        leaders = open_leaders(options._replace(settings=settings._replace(recipe=recipe)), warn)
    except Refusal as error:
        period = options.rules.period
        if isinstance(error, UsageError) and not masks.keys() >= set(recipe.subset.selects):
            error.add_note(" ".join(map(columns_text, tables)))
        elif has_arrays and period and any(find_column(t, period) is not None for t in tables):
            error.add_note(f"For the column of a table, give --by /{period}.")
        raise
    return [*leaders, *(_following(table, leaders[0]) for table in tables[not has_arrays :])]


def _following(table: Dataset, leader: Uncut) -> Uncut:
    """Return the table with the rows that were chosen of the first source."""
    (dataset, (dimension, *others)), (own,) = leader, find_dimensions(table.contents, [0], ())
    if others:
        raise UsageError(f"{table.label} is a table, which has only rows. Cut one --axis.")
    if not table.parts:
        dataset.check_list(table.label)
    length, rows = dataset.rows_since_opened(dimension)
    if own.length != length:
        raise Refusal(
            f"--together needs equal lengths, but {dataset.label} has {length:,} and "
            f"{table.label} has {own.length:,} rows.{rows_text(table, length)}"
        )
    if members := dataset.opened.contents.schema.members:
        check_members(table, members)
        if rows is not None and (np.diff(rows.part(0, len(rows)).astype(int)) < 0).any():
            raise UsageError(
                f"members lie in the order of their names, so the rows of {table.label} cannot be "
                "reordered beside them. Make --slice or --take choose them in rising order."
            )
    table = table if rows is None else table.take(own, rows)
    return table, find_dimensions(table.contents, [0], ())


def rising_in_parts(order: IndexMap, edges: Sequence[int]) -> IndexMap:
    """A file keeps its members by name and not as they were dealt, and a table must match it."""
    rows = np.array(order.indices)
    for start, stop in pairwise(edges):
        rows[start:stop].sort()
    return IndexMap(rows)


def without_storage(options: SplitOptions) -> SplitOptions:
    """Return the options for a table beside arrays, whose format and axes are not its own."""
    naming = options.naming

    def bare(name: str) -> str:
        stem, suffix = os.path.splitext(name)
        return stem.removesuffix(".ome") if formats.by_suffix(suffix) else name

    naming = naming._replace(
        template=naming.template and bare(naming.template),
        names=naming.names and list(map(bare, naming.names)),
    )
    return options._replace(
        naming=naming,
        cutting=options.cutting._replace(squeeze=False),
        settings=options.settings._replace(target=Target()),
    )
