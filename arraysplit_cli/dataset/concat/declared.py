"""A join of listed files whose convention declares their dimensions, as AnnData does."""

from collections.abc import Iterator
from itertools import zip_longest

from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.anndata.categories import with_all_categories
from arraysplit_cli.dataset.concat.anndata.matching import Matching
from arraysplit_cli.dataset.concat.anndata.unique_names import warn_of_repeats
from arraysplit_cli.dataset.concat.end_to_end import end_to_end
from arraysplit_cli.dataset.concat.joined_scalars import joined_scalars
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.dataset.ragged import stands_for
from arraysplit_cli.dataset.scalars import with_scalars
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.bindings import Binding, Dimension

_TO_MATCH = " To match them by name, use join --match union or --match intersection."


def join_declared(survey: Survey, change: Change) -> Dataset:
    (dimension,) = change.dimensions
    first, name = survey.contents, str(dimension.name)
    schema, bindings = first.schema, dimension.bindings
    _check_alike(survey, name)
    matching = Matching(survey, dimension)
    along = [r for r in schema.ragged if not {name, *matching.matches}.isdisjoint(r.dimensions)]
    matched = {
        n: (*own, *([bindings[n].axis] if n in bindings else ()))
        for n, own in matching.arrays.items()
    }
    ragged = [v.name for v in first.variables for r in along if stands_for(first, r, v)]
    coded = {
        codes: own for codes, own in schema.categories.items() if codes in {*bindings, *matched}
    }
    beside = (own[n] for own in (schema.masks, schema.colours) for n in coded.values() if n in own)
    merged = [*coded.values(), *beside]
    free = dict.fromkeys([*ragged, *merged], (0,)) | {n: own.axes for n, own in bindings.items()}
    survey.check_shapes([], free | matched)
    survey.reconcile(schema.structure.union(merged))
    matching.resize()
    lengths = [contents.schema.lengths[name] for _, contents in survey.declared]
    uneven = dict.fromkeys([*ragged, *schema.shape_arrays], Binding(0))
    uneven |= {array: own for array, own in bindings.items() if own.scale}
    even = {array: own for array, own in bindings.items() if array not in uneven}
    for array in (v.name for v in first.arrays if v.name in even):
        pairs = zip(survey.paths, survey.lengths_of(array, even[array].axis), lengths, strict=True)
        for path in (path for path, found, length in pairs if found != length):
            raise Refusal(f"{path}: {array} does not have the length of {name}.")
    families = [(dimension._replace(bindings=even), lengths)]
    for array, own in uneven.items():
        alone = dimension._replace(bindings={array: own})
        families.append((alone, survey.lengths_of(array, own.axis)))
    scalars = joined_scalars(survey, change)
    dataset = matching.applied(end_to_end(survey, families, [*merged, *scalars]))
    for scalar, value in scalars.items():
        dataset = with_scalars(dataset, scalar, value)
    for codes, categories in coded.items():
        dataset = with_all_categories(dataset, survey, codes, categories)
    matching.check(dataset)
    is_final = survey.choice.earlier is None and not survey.joining.label
    if dimension.labels and survey.paths[1:] and is_final:
        warn_of_repeats(dataset, dimension, survey.warn)
    held = {n: range(dataset.contents.schema.lengths[n]) for n in (name, *matching.matches)}
    return survey.with_true_attributes(dataset, change._replace(held=held))


def _check_alike(survey: Survey, name: str) -> None:
    first, ours = survey.paths[0], survey.contents.schema
    if len(survey.declared) < len(survey.paths):
        declared = dict(survey.declared)
        odd = next(path for path in survey.paths if path not in declared)
        raise Refusal(f"{first} is {ours.convention}, and {odd} is not.")
    others = [dimension for dimension in ours.dimensions.values() if dimension.name != name]
    for number, (path, contents) in enumerate(survey.declared[1:], 1):
        schema = contents.schema
        if problem := schema.problem or schema.declared(Dimension(name, 0)).problem:
            raise Refusal(f"{path}: {problem}")
        for a, b in ((a, b) for a, b in zip_longest(ours.ragged, schema.ragged) if a != b):
            raise Refusal(
                f"of {first} and {path}, one stores {(a or b).label} by rows and "
                "the other by columns. Save both alike, as CSR or as CSC."
            )
        for other in (own for own in others if not (own.labels and survey.joining.match)):
            for place, *items in _differing_labels(survey, number, other.labels):
                way_out = _way_to_match(survey, number, name, other)
                raise Refusal(
                    f"the inputs must have the same {other.name}, but at {place:,}, {first} has "
                    f"{items[0]} and {path} has {items[1]}. {way_out}"
                )
            if (length := schema.lengths.get(str(other.name), 0)) != other.length:
                raise Refusal(
                    f"{first} and {path} differ in the length of {other.name}: {other.length:,} "
                    f"and {length:,}.{_TO_MATCH if other.name == 'the columns of raw/X' else ''}"
                )


def _way_to_match(survey: Survey, number: int, joined: str, other: Dimension) -> str:
    """Samples may share all their barcodes, so equal names on the joined axis prove nothing. But
    inputs that also share no name on the other are likely to be its parts."""
    schema, labels = survey.contents.schema, str(other.labels)
    way_out = f"Give them the same {other.name} first, as with --take on that axis."
    way_out = _TO_MATCH.strip() if "--match" in schema.allows else way_out
    are_parts = not any(_differing_labels(survey, number, schema.dimensions[joined].labels))
    if are_parts and set(survey.items(0, labels)).isdisjoint(survey.items(number, labels)):
        way_out += (
            f" If they hold different {other.name} of the same {joined}, use --axis {other.name}."
        )
    return way_out


def _differing_labels(
    survey: Survey, number: int, name: str | None
) -> Iterator[tuple[int, str, str]]:
    pairs = zip_longest(survey.items(0, name), survey.items(number, name)) if name else ()
    for place, pair in enumerate(pairs):
        if pair[0] != pair[1]:
            ours, theirs = ("nothing" if item is None else repr(item) for item in pair)
            yield place, ours, theirs
