"""A join of listed files whose arrays are tied."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, zip_longest
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.errors import Refusal, about
from arraysplit_cli.jobs.join.survey import Survey
from arraysplit_cli.jobs.outputs import with_true_extent
from arraysplit_cli.jobs.probe import warn_of_suspicions
from arraysplit_cli.jobs.settings import Joining, Subset
from arraysplit_cli.jobs.sources import Source
from arraysplit_cli.jobs.tied.ragged import stands_for, wide_enough
from arraysplit_cli.model.box import replaced
from arraysplit_cli.model.casting import family, unfit_at
from arraysplit_cli.model.contents import base_of, parent_of
from arraysplit_cli.model.elements import string_text
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.tiling import Spans
from arraysplit_cli.partition import Cut, OwnCuts, Partition
from arraysplit_cli.partition.names import by_number
from arraysplit_cli.plan.runs import Constant


class Recode(NamedTuple):
    """It gives the codes of one input's categories their places among those of all."""

    table: tuple[int, ...]
    dtype: DType

    def apply(self, values: Values, out: Values) -> None:
        if (unknown := (values < -1) | (values >= len(self.table))).any():
            raise unfit_at(values, unknown, "which is the code of no category")
        out[...] = np.array([*self.table, -1])[values]

    def facts(self) -> Any:
        return ["recode", self.table]


def tied_in_a_row(
    survey: Survey, joining: Joining, copies: Sequence[str], subset: Subset
) -> Source:
    first, paths = survey.contents, survey.inputs.paths
    with about(paths[0]):
        (dimension,) = find_dimensions(first, joining.axes or [0], copies)
    ties, name = first.ties, str(dimension.name)
    assert ties is not None
    _check_alike(survey, name)
    if paths[1:]:
        warn_of_suspicions(Source(paths[0], first), [dimension], False, survey.warn)
    places = {v.name: axis for v, axis in zip(first.variables, dimension.axes, strict=True)}
    along = [ragged for ragged in ties.ragged if name in (ragged.rows, ragged.columns)]
    ragged = {v.name for v in first.variables for r in along if stands_for(first, r, v)}
    squares = {array for array in ties.squares if places[array] is not None}
    coded = {codes: own for codes, own in ties.categories.items() if places[codes] is not None}
    merged = {*coded.values(), *(ties.masks[own] for own in coded.values() if own in ties.masks)}
    free = dict.fromkeys([*ragged, *merged], range(1)) | dict.fromkeys(squares, range(2))
    survey.check_shapes([dimension], free)
    survey.reconciled(subset, ties.structure | merged)
    edges = [0, *accumulate(each.ties.lengths[name] for each in survey.tied)]
    own, variables = {array: OwnCuts(home=0) for array in merged}, []
    for index, variable in enumerate(survey.contents.variables):
        is_own = variable.name in ragged or variable.name in ties.shape_arrays
        if (axis := 0 if is_own else places[variable.name]) is not None:
            ends = [0, *accumulate(shapes[index][axis] for shapes in survey.shapes)]
            if is_own or variable.name in ties.factors.get(name, {}):
                own[variable.name] = OwnCuts([Spans.between(ends)], (axis,))
            elif ends != edges and variable.has_values:
                odd = next(
                    n for n, pair in enumerate(zip(ends, edges, strict=True)) if len(set(pair)) > 1
                )
                raise Refusal(
                    f"{paths[odd - 1]}: {variable.name} does not have the length of {name}."
                )
            variable = replace(variable, shape=replaced(variable.shape, axis, ends[-1]))
        if variable.name in squares:
            own[variable.name] = OwnCuts([Spans.between(edges)], (0,), is_diagonal=True)
            variable = replace(variable, shape=replaced(variable.shape, 1, edges[-1]))
        variables.append(variable)
    changed = {array: [axis] for array, axis in places.items() if axis is not None and paths[1:]}
    contents = with_true_extent(
        survey.contents, changed, survey.warn, lambda *_: edges[-1], survey.extent
    )
    variables = [
        replace(true, shape=grown.shape)
        for true, grown in zip(contents.variables, variables, strict=True)
    ]
    contents = contents.with_changes(ties.joined_attributes(survey.tied, name, survey.warn))
    joined = replace(ties, lengths={**ties.lengths, name: edges[-1]})
    contents = replace(contents, variables=tuple(variables), ties=joined)
    partition = Partition(
        (Cut(name, edges),), {array: (axis,) for array, axis in places.items()}, own=own
    )
    source = survey.source(contents, partition, joining)
    for codes, categories in coded.items():
        source = _with_all_categories(source, survey, codes, categories)
    return source.as_whole()


def _check_alike(survey: Survey, dimension: str) -> None:
    first = survey.tied[0]
    if len(survey.tied) < len(survey.inputs.paths):
        odd = next(
            path for path in survey.inputs.paths if path not in {t.path for t in survey.tied}
        )
        raise Refusal(f"{first.path} is {first.ties.name}, and {odd} is not.")
    for number, (path, ties, _) in enumerate(survey.tied[1:], 1):
        if problem := ties.problem or ties.unfit.get(dimension):
            raise Refusal(f"{path}: {problem}")
        for ours, theirs in zip_longest(first.ties.ragged, ties.ragged):
            if ours != theirs:
                raise Refusal(
                    f"of {first.path} and {path}, one stores {(ours or theirs).label} by rows and "
                    "the other by columns. Save both alike, as CSR or as CSC."
                )
        for name, index in first.ties.indexes.items():
            if name != dimension:
                _check_index(survey, number, name, survey.inputs.names.index(index))
        for name, length in first.ties.lengths.items():
            if name != dimension and ties.lengths.get(name) != length:
                raise Refusal(
                    f"{first.path} and {path} differ in the length of {name}: {length:,} and "
                    f"{ties.lengths.get(name, 0):,}."
                )


def _check_index(survey: Survey, number: int, dimension: str, index: int) -> None:
    pairs = zip_longest(_items(survey, 0, index), _items(survey, number, index))
    for place, pair in enumerate(pairs):
        if pair[0] != pair[1]:
            ours, theirs = ("nothing" if item is None else repr(item) for item in pair)
            paths = survey.inputs.paths
            raise Refusal(
                f"the inputs must have the same {dimension}, but at {place:,}, {paths[0]} has "
                f"{ours} and {paths[number]} has {theirs}. If they hold different {dimension}, "
                f"join them with --axis {dimension}."
            )


def _items(survey: Survey, number: int, index: int) -> Iterator[Any]:
    for block in survey.blocks(number, index):
        yield from map(string_text, block.tolist()) if block.dtype.kind in "OS" else block.tolist()


def _with_all_categories(source: Source, survey: Survey, codes: str, name: str) -> Source:
    """Categories that differ are merged in natural order, as `anndata.concat` merges them."""
    index, known = survey.inputs.names.index(name), dict[tuple[Any, ...], tuple[Any, ...]]()
    paths = survey.inputs.paths
    lists = [
        known.setdefault(own := tuple(_items(survey, n, index)), own) for n in range(len(paths))
    ]
    variable = source.variables[name]
    column = parent_of(codes) if base_of(codes) == "codes" else codes
    dtypes = [
        own.dtype
        for own, items in zip(survey.inputs.layouts_of(variable), lists, strict=True)
        if items
    ]
    if len({family(dtype) for dtype in dtypes}) > 1:
        raise Refusal(
            f"{column} has text in one input and numbers in another. Use --exclude {column}."
        )
    merged = list(sorted(known, key=len)[-1])
    flag = {**source.contents.groups.get(column, {}), **variable.attributes}.get("ordered")
    if flag is not None and np.all(flag):
        for path, own in zip(paths, lists, strict=True):
            if [item for item in merged if item in own] != list(own):
                raise Refusal(
                    f"{column} is ordered, and the categories of {path} have no place in those of "
                    f"the other inputs. Give all the same categories, or use --exclude {column}."
                )
    elif len(known) > 1:
        union = {item for own in known for item in own}
        merged = sorted(
            union, key=lambda item: (by_number(item), item) if isinstance(item, str) else item
        )
    if len(known) == 1:
        return source
    if (colours := f"uns/{base_of(column)}_colors") in source.variables:
        survey.warn(f"{column} has other categories now, which {colours} may not match.")
    dtype = wide_enough(source.variables[codes].dtype, len(merged))
    places = {item: place for place, item in enumerate(merged)}
    steps = {own: (Recode(tuple(places[item] for item in own), dtype),) for own in known}
    source = source.with_variables({codes: source.variables[codes].with_dtype(dtype)})
    source = replace(source, transforms={**source.transforms, codes: [steps[own] for own in lists]})
    if mask := survey.tied[0].ties.masks.get(name):  # A category is never missing.
        source = _holding(source, mask, np.zeros(len(merged), source.variables[mask].dtype))
    return _holding(source, name, _array(merged, dtypes))


def _array(items: Sequence[Any], dtypes: Sequence[DType]) -> Values:
    is_varying = [dtype for dtype in dtypes if dtype.hasobject]
    return np.array(items, is_varying[0] if is_varying else np.result_type(*dtypes))


def _holding(source: Source, name: str, values: Values) -> Source:
    """Return the source with these values in place of an array's own."""
    variable = source.variables[name]
    fill = variable.fill if values.dtype == variable.dtype else None
    variable = replace(variable, shape=values.shape, fill=fill).with_dtype(values.dtype)
    return source.with_views(variable, [Constant(values)])
