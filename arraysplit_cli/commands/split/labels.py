"""The labels by which a split deals out its rows, and the values that name its parts."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from arraysplit_cli import formats, room
from arraysplit_cli.commands.split.split_options import SplitOptions, Uncut
from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.dataset import Dataset, columns, lists
from arraysplit_cli.dataset.coordinate_values import column_array, coordinate_in, shown, values_at
from arraysplit_cli.dataset.source import open_source
from arraysplit_cli.errors import Refusal, UsageError, suggestion
from arraysplit_cli.manifest.recipe import Recipe
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.model.selections import PERIODS
from arraysplit_cli.partition import VARIABLE
from arraysplit_cli.partition.cuts import MAX_PARTS
from arraysplit_cli.partition.row_order import Labels, RowOrder, check_order
from arraysplit_cli.storage import locate

_CASE_BYTES = 130
"""Comparing the letter case of a label takes so much memory, besides a copy of it."""


def row_order_of(sources: Sequence[Uncut], options: SplitOptions, warn: Warn) -> RowOrder:
    names, length = options.label_names, sources[0][1][0].length
    steps: dict[str, Callable[[], Any]] = {"": partial(check_order, length, bool(names))}
    steps |= {k: partial(_labels, n, k, sources, warn) for k, n in names.items()}
    found = room.all_in_room(steps)
    strata, groups, by = map(found.get, ("--stratify", "--group-by", "--by"))
    for option, labels in (("--stratify", strata), ("--group-by", groups)):
        if labels and len(labels.values) == length > 1:
            fact = f"each row has a label of its own in {names[option]}, so {option} does nothing"
            if all(isinstance(label, str) and " " in label for label in labels.values):
                raise Refusal(
                    f"{fact}. It looks like a table. Save it as CSV, and name its column of labels."
                )
            warn(f"{fact}.")
    if groups and groups.values.dtype.hasobject:
        _warn_of_letter_case(groups, names["--group-by"], warn)
    if by and not length:
        raise Refusal(f"{sources[0][0].label} has no rows, so --by would make no part.")
    if by and len(by.values) > MAX_PARTS:
        raise Refusal(
            f"--by {names['--by']} has {len(by.values):,} distinct values, and a split makes "
            f"at most {MAX_PARTS:,} parts. To keep each value within one part, use --group-by "
            "with a rule such as --sections."
        )
    return RowOrder(options.rows.seed, strata, groups, by)


def _warn_of_letter_case(groups: Labels, name: str, warn: Warn) -> None:
    """One patient who was typed in two ways could land in two parts."""
    nbytes = len(groups.values) * _CASE_BYTES + sum(map(len, groups.values))
    room.check_room(f"comparing the labels in {name}", nbytes, nbytes)
    known: dict[str, str] = {}
    for text in groups.values:
        if (first := known.setdefault(text.casefold(), text)) != text:
            warn(f"{name} has both {first!r} and {text!r}, which --group-by takes for two groups.")
            return


def _labels(name: str, option: str, sources: Sequence[Uncut], warn: Warn) -> Labels:
    """Return the labels of the rows that are split. Given labels go with the source's own rows."""
    dataset, (dimension,) = sources[0]
    length, rows = dataset.rows_since_opened(dimension)
    labels, hint = _in_sources(name, sources, warn), ""
    if not labels:
        labels, hint = _in_file(name, option, sources, (length, dimension.length))
    if len(labels.codes) in (length, dimension.length):
        rows = rows if len(labels.codes) == length else None
        if (row := labels.first_unlabelled(rows)) is not None:
            raise Refusal(
                f"{option} {name} has no value in row {row:,}, or NaN. Give such rows a label of "
                "their own, or leave them out with --select or --take."
            )
        return labels if rows is None else labels.picked(rows)
    raise Refusal(
        f"{option} {name} has {len(labels.codes):,} labels, and {dataset.label} has {length:,} "
        f"rows.{hint}"
    )


def _in_sources(name: str, sources: Sequence[Uncut], warn: Warn) -> Labels | None:
    """An array or a column of a source wins over a file of the same name."""
    path = name.strip("/")
    for dataset, (dimension,) in sources if path else ():
        holder = dataset.opened
        if holder.table_form:
            if (number := columns.find_column(holder, path)) is not None:
                return columns.labels_in_column(holder, number)
            continue
        path = next((v.name for v in holder.contents.arrays if path in v.aliases), path)
        if not (path in holder.variables or path in holder.contents.groups):
            with suppress(UsageError):
                holder = _left_out(dataset, path, dimension, warn)
        if labels := _column(holder, column_array(holder, path), path, sources[0][1][0]):
            return labels
    return None


def _in_file(
    name: str, option: str, sources: Sequence[Uncut], lengths: Sequence[int]
) -> tuple[Labels, str]:
    path, column = formats.file_and_column(name)
    datasets = [dataset.opened for dataset, _ in sources]
    if not locate(path).kind():
        known = [
            v.name.removesuffix("/codes") for d in datasets for v in d.contents.arrays if v.name
        ]
        known += (each for table in datasets for each in table.table_form.get("columns", ()))
        nor = "period, array or file" if option == "--by" else "array of the source, and no file"
        close = suggestion(
            name.strip("/"), [*known, *PERIODS, VARIABLE] if option == "--by" else known
        )
        listed = "".join(f" {columns.columns_text(d)}" for d in datasets if d.table_form)
        if not (close or listed):
            listed = f" For a table's column, give TABLE:{name}, or list the table with --together."
        raise UsageError(f"{option} {name} is no {nor}.{close}{listed}")
    for dataset, _ in sources:
        dataset.check_list(path)
    return lists.labels_in_file(path, column, lengths, datasets[0].contents.schema.members)


def _left_out(dataset: Dataset, path: str, dimension: Dimension, warn: Warn) -> Dataset:
    """Return an array of the source that the job leaves out, if it may leave any out."""
    choice, joining = dataset.recipe.choice, dataset.recipe.joining
    if not (dataset.paths and (choice.datasets or choice.excludes)):
        return dataset.opened
    if joining:
        axes = [dimension.name or 0] if joining.axes and not joining.stack else joining.axes
        joining = joining._replace(axes=axes, sort=False)
    return open_source(dataset.paths, Recipe(ArrayChoice((path,)), joining), warn)


def _column(dataset: Dataset, name: str, typed: str, dimension: Dimension) -> Labels | None:
    """Return the labels in an array, which may have categories or a mask."""
    schema, where = dataset.contents.schema, f"{dataset.label}: {typed}"
    if (along := schema.dimensions_of(name)) and dimension.name not in along:
        raise UsageError(
            f"{where} labels {along[0]}, not {dimension.name}. Give --axis {along[0]}."
        )
    variable = dataset.variables.get(schema.categories.get(name, name))
    if not (variable and variable.has_values):
        return None
    labels = lists.labels_in_array(dataset, variable, where)
    if name in schema.masks:
        masked = dataset.values(schema.masks[name])
        return replace(
            labels, unlabelled=masked if labels.unlabelled is None else masked | labels.unlabelled
        )
    if name not in schema.categories:
        return labels
    codes = dataset.values(name)
    if not len(labels.codes):
        return Labels(labels.values, codes, unlabelled=np.ones(len(codes), bool))
    missing = (codes < 0) | (codes >= len(labels.codes))
    labels = Labels(labels.values, labels.codes[np.where(missing, 0, codes)])
    return replace(labels.picked(IndexMap(range(len(codes)))), unlabelled=missing)


def first_coordinates(dataset: Dataset, dimension: Dimension, starts: Sequence[int]) -> list[Any]:
    """Return the coordinate of a dimension at these indices, with times as dates."""
    dataset, coordinate = coordinate_in(dataset, dimension) or (dataset, None)
    if coordinate is None or max(starts) >= coordinate.shape[0]:
        raise UsageError(
            "{value} needs --by, or a coordinate on the cut axis with a value in every part. "
            "Use {index} or {start}."
        )
    return [shown(coordinate, value, "") for value in values_at(dataset, coordinate, starts)]
