"""--only: some of the parts of a split, at the cost of their own bytes."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from math import prod

import numpy as np

from arraysplit_cli.commands.split.part_names import bare_names
from arraysplit_cli.commands.split.split_options import SplitOptions, Uncut
from arraysplit_cli.errors import UsageError, list_text, suggestion
from arraysplit_cli.model.index_map import IndexMap, index_dtype
from arraysplit_cli.model.tiling import grid_index
from arraysplit_cli.partition import Cut, Partition
from arraysplit_cli.partition.names import first_number


def all_names(
    source: Uncut, options: SplitOptions, cuts: Sequence[Cut], order: IndexMap | None
) -> Sequence[str]:
    """The chosen parts keep the names that they have among all."""
    dataset, dimensions = source
    dataset = dataset if order is None else dataset.take(dimensions[0], order)
    return bare_names(dataset, options, dimensions, Partition(tuple(cuts), {}))


def chosen_parts(files: Sequence[str], options: SplitOptions) -> list[int]:
    """A number is the one in a part's name. A label or a period may look like a number, and then no
    number counts the parts."""
    naming = options.naming
    words = list(map(str, naming.names or naming.periods or naming.labels))
    counts = not any(word.lstrip("-").isdecimal() for word in words)
    known = {name: number for each in (files, words) for number, name in enumerate(each)}
    numbers = range(first := first_number(files), first + len(files))

    def number_of(word: str) -> int:
        if counts and word.removeprefix("-").isdecimal():
            if int(word) in numbers:
                return numbers.index(int(word))
            if -len(files) <= int(word) < 0:
                return int(word) % len(files)
        if (found := known.get(word, known.get(os.path.splitext(word)[0]))) is not None:
            return found
        names = words or list(files)
        or_numbers = f", or {first} to {numbers[-1]:,}" if counts else ""
        raise UsageError(
            f"--only {word} is no part.{suggestion(word, names[:1000])} They are "
            f"{list_text(names, 6)}{or_numbers}."
        )

    return sorted(set(map(number_of, naming.only)))


def only_parts(
    sources: Sequence[Uncut], cuts: Sequence[Cut], order: IndexMap | None, numbers: Sequence[int]
) -> tuple[list[Cut], IndexMap | None]:
    """Return the cuts and the order of rows that make only these parts. They keep their places,
    unless rows have none or are bound to others, and then the other rows are left out."""
    (cut, *others), schemas = cuts, [dataset.contents.schema for dataset, _ in sources]
    if not sources[0][1][0].bindings and not schemas[0]:  # Variables have no places to keep.
        return [Cut(cut.name, list(range(len(numbers) + 1)))], None
    is_bound = any(schema and "--pad" not in schema.allows for schema in schemas)
    if order is not None or (is_bound and not (others or cut.overlaps or cut.windows)):
        runs = [range(*cut.edges[number : number + 2]) for number in numbers]
        rows = IndexMap(range(runs[0].start, runs[-1].stop))
        if len(rows) > sum(map(len, runs)):
            dtype = index_dtype(cut.length)
            rows = IndexMap(np.concatenate([np.arange(r.start, r.stop, dtype=dtype) for r in runs]))
        edges = [0, *accumulate(map(len, runs))]
        return [Cut(cut.name, edges)], rows if order is None else order.then(rows)
    for dataset, dimensions in sources:
        names = {dimension.name for dimension in dimensions}
        tied = [
            each.label for each in dataset.contents.schema.ragged if each.columns in names - {None}
        ]
        tied += (n for d in dimensions for n, own in d.bindings.items() if own.is_square)
        if tied:
            raise UsageError(
                f"--only cannot go with a grid, --overlap or --stride, as {tied[0]} is not stored "
                "in rows of one axis alone. Choose its rows and columns with --slice."
            )
    spans = [own.spans for own in cuts]
    indices = zip(*(grid_index(number, spans) for number in numbers), strict=True)
    places = [sorted(set(own)) for own in indices]
    if prod(map(len, places)) > len(numbers):
        raise UsageError(
            "in a grid, --only takes whole rows by whole columns, such as one tile or a block. "
            "Choose others in a split of their own."
        )
    return [replace(own, only=only) for own, only in zip(cuts, places, strict=True)], None
