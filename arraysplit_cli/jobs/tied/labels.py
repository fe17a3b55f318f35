"""The labels and coordinates of tied arrays: coded columns, names, channels and physical places."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions.cf.coordinates import coordinate_of
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.jobs import lists
from arraysplit_cli.jobs.coordinates import selected
from arraysplit_cli.jobs.probe import source_blocks
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.model.contents import Contents, Variable, Warn, child_of
from arraysplit_cli.model.index_map import BLOCK, IndexMap
from arraysplit_cli.model.layout import Layout, Values
from arraysplit_cli.partition import Dimension
from arraysplit_cli.partition.row_order import Labels
from arraysplit_cli.plan.runs import Constant


def column_labels(source: Source, path: str, dimension: Dimension) -> Labels | None:
    """Return the labels of a column that has categories or a mask, or None for any other."""
    ties, where = source.contents.ties, f"{source.label}: {path}"
    assert ties is not None
    name = _main_array(source, path)
    along = [own for own, axes in ties.axes.items() if name in axes]
    if along and dimension.name not in along:
        raise UsageError(
            f"{where} labels {along[0]}, not {dimension.name}. Give --axis {along[0]}."
        )
    if name in ties.masks:
        labels = lists.labels_in_array(source, source.variables[name], where)
        masked = _whole(source, ties.masks[name])
        return replace(
            labels, unlabelled=masked if labels.unlabelled is None else masked | labels.unlabelled
        )
    if name not in ties.categories:
        return None
    categories = lists.labels_in_array(source, source.variables[ties.categories[name]], where)
    codes = _whole(source, name)
    if not len(categories.codes):
        return Labels(categories.values, codes, unlabelled=np.ones(len(codes), bool))
    missing = (codes < 0) | (codes >= len(categories.codes))
    labels = Labels(categories.values, categories.codes[np.where(missing, 0, codes)])
    return replace(labels.picked(IndexMap(range(len(codes)))), unlabelled=missing)


def coordinate_in(source: Source, dimension: Dimension) -> tuple[Source, Variable] | None:
    """Return a dimension's coordinate, with a source that holds it."""
    contents, name = source.contents, str(dimension.name)
    assert contents.ties is not None
    if (values := contents.ties.coordinates(contents.groups, name)) is not None:
        variable = Variable(name, values.shape, Layout(values.dtype))
        alone = Source(source.path, Contents(contents.format, (variable,)))
        return alone.with_views(variable, [Constant(values)]), variable
    index = source.variables.get(contents.ties.indexes.get(name, "/"))
    coordinate = index or coordinate_of(contents, dimension.axes)
    return (source, coordinate) if coordinate else None


def selected_with_ties(
    source: Source, name: str, text: str, copies: Sequence[str], warn: Warn
) -> tuple[Dimension, IndexMap]:
    """`name` is that of a dimension, or of a column along one."""
    ties, path = source.contents.ties, _main_array(source, name.strip("/"))
    assert ties is not None
    along = next((key for key, axes in ties.axes.items() if path in axes), None)
    if along and (name in ties.dimensions or len(source.variables[path].shape) != 1):
        along = None
    if "/" in path and path not in source.variables:
        raise UsageError(f"--select needs {path}, which the file lacks or the job leaves out.")
    (dimension,) = find_dimensions(source.contents, [along or name], copies)
    if not along:
        if (coordinate := coordinate_in(source, dimension)) is None:
            raise Refusal(f"the dimension {name} has no coordinate to select by. Use --slice.")
        return dimension, selected(*coordinate, text, warn)
    if path in ties.categories:
        categories = source.variables[ties.categories[path]]
        wanted = np.asarray(selected(source, categories, text, warn).indices)
        rows = np.flatnonzero(np.isin(_whole(source, path), wanted))
    else:
        rows = np.asarray(selected(source, source.variables[path], text, warn).indices)
        rows = rows[~_whole(source, ties.masks[path])[rows]] if path in ties.masks else rows
    if not len(rows):
        raise Refusal(f"--select {name}={text} selects nothing.")
    return dimension, IndexMap(rows)


def _main_array(source: Source, path: str) -> str:
    """A column may be a group, in which one array has an element for each row."""
    names = path, child_of(path, "codes"), child_of(path, "values")
    return next((name for name in names if name in source.variables), path)


def _whole(source: Source, name: str) -> Values:
    empty = np.empty(0, source.variables[name].dtype)
    return np.concatenate([empty, *source_blocks(source, name, (BLOCK,))])
