"""Laying listed files end to end on a dimension, on which arrays may have their own lengths."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from operator import add

from arraysplit_cli.conventions.dimensions import may_be_short
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.box import replaced
from arraysplit_cli.model.tiling import Spans
from arraysplit_cli.partition import Cut, OwnCuts, Partition


def end_to_end(
    survey: Survey,
    families: Sequence[tuple[Dimension, Sequence[int]]],
    kept_first: Sequence[str] = (),
) -> Dataset:
    """Each family of arrays has a length in each input, and the first has those of the cut. The
    arrays that are `kept_first` are read from the first input that has them."""
    contents, joined = survey.contents, {name for own, _ in families for name in own.bindings}
    own = {name: OwnCuts(homes=survey.holders(name)) for name in survey.lacking.keys() - joined}
    own |= {name: OwnCuts(homes=survey.holders(name)[:1]) for name in kept_first}
    variables, cuts = {v.name: v for v in contents.variables}, list[Cut]()
    axes: dict[str, tuple[int | None]] = dict.fromkeys(variables, (None,))
    for dimension, lengths in families:
        cuts.append(_cut(survey, dimension.name, lengths))
        spans = cuts[-1].spans
        if any(binding.is_staggered for binding in dimension.bindings.values()):
            spans = _staggered(survey, dimension, cuts[0].spans, spans)
        for name, (axis, _, is_square, _) in dimension.bindings.items():
            variable, stops = variables[name], spans.stops
            if variable.has_values and may_be_short(variable, axis):
                stops = list(map(add, cuts[-1].spans.starts, survey.lengths_of(name, axis)))
            if cuts[1:] or is_square or stops != spans.stops:
                own[name] = OwnCuts([replace(spans, stops=stops)], (axis,), (), is_square)
            for place in dimension.bindings[name].axes:
                variable = replace(variable, shape=replaced(variable.shape, place, spans.edges[-1]))
            variables[name], axes[name] = variable, (axis,)
    schema = contents.schema.resized({str(cuts[0].name): cuts[0].length})
    contents = replace(contents, variables=tuple(variables.values()), schema=schema)
    return survey.concat(contents, Partition((cuts[0],), axes, survey.joining.stack, own))


def _cut(survey: Survey, name: str | None, lengths: Sequence[int]) -> Cut:
    """The halos that --trim drops are an overlap, of which each input gives only its core."""
    if not (trim := survey.joining.trim):
        return Cut(name, [0, *accumulate(lengths)])
    # An input at an end must also hold what its neighbour's halo reaches into.
    for path, length in zip(survey.paths, lengths, strict=True):
        if length < 2 * trim:
            raise Refusal(
                f"{path} has the length {length:,}, and --trim {trim} means that neighbours share "
                f"{2 * trim:,}. If these are the parts of a split, give their folder."
            )
    *starts, total = accumulate(survey.advances(lengths), initial=0)
    return Cut(name, [0, *(start + trim for start in starts[1:]), total], (trim, trim))


def _staggered(survey: Survey, dimension: Dimension, cells: Spans, edges: Spans) -> Spans:
    """Each input has the edges on both its sides, or else none is there twice."""
    if all(own == n + 1 for own, n in zip(edges.lengths, cells.lengths, strict=True)):
        return cells.staggered(1)
    surplus = [own - n for own, n in zip(edges.lengths, cells.lengths, strict=True)]
    if sum(map(abs, surplus)) > 1 or any(surplus[1:-1]):
        name = next(v.name for v in survey.contents.arrays if v.name in dimension.bindings)
        raise Refusal(
            f"{name} is staggered against {dimension.name}, and the inputs lack the edges between "
            f"them. Leave out such arrays, as with --exclude {name}."
        )
    return edges
