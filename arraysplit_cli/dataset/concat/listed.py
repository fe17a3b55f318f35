"""A join of listed files, which lie as their order or their coordinates say."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, zip_longest
from operator import add

import numpy as np

from arraysplit_cli.conventions.array_choice import matching
from arraysplit_cli.conventions.cf.coordinates import unstacked
from arraysplit_cli.conventions.dimensions import find_dimensions, may_be_short
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.errors import Refusal, UsageError, about
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.bindings import Axis, Binding, Dimension
from arraysplit_cli.model.box import replaced
from arraysplit_cli.model.contents import STACK_DIMENSION, Contents, Variable, Warn
from arraysplit_cli.model.tiling import Spans
from arraysplit_cli.partition import Cut, OwnCuts, Partition
from arraysplit_cli.partition.cuts import check_part_count

_TO_MATCH = " To match them by name, use join --match union or --match intersection."


def join_listed(paths: Sequence[str], recipe: Recipe, warn: Warn) -> Dataset:
    """If inputs differ in how they store an array, each is unpacked or cast as the recipe says."""
    check_part_count(len(paths))
    options = "blend", "trim", "match", "label"
    needs = (*(f"--{n}" for n in options if getattr(recipe.joining, n, None)), *recipe.choice.needs)
    survey = Survey(paths, recipe._replace(choice=recipe.choice._replace(needs=needs)), warn)
    first, joining = survey.contents, survey.joining
    if joining.match and not first.schema:
        raise UsageError(
            "--match is for AnnData, in the inputs and in the output. To place files by their "
            "coordinates, see --by-coords."
        )
    if joining.stack:
        return _stack(survey)
    if recipe.choice.members:
        from arraysplit_cli.dataset.concat.member_files import join_members

        return join_members(survey)
    if joining.uses_coordinates:
        from arraysplit_cli.dataset.concat.mosaic import join_by_coordinates

        return join_by_coordinates(survey)
    if len(paths) == 1 and tuple(joining.axes) in ((), (0,)) and not joining.label:
        return survey.concat(first, Partition.of(first))  # Nothing has to agree.
    axes = joining.axes or [0]
    with about(paths[0]):
        (dimension,) = find_dimensions(first, axes, recipe.choice.copies, each_group=True)
    change = survey.change([dimension])
    if not first.schema:
        return survey.with_true_attributes(_join_plain(survey, change, axes[0]), change)
    dataset = _join_declared(survey, change)
    lengths = dataset.contents.schema.lengths
    held = {name: range(lengths[name]) for name in (str(dimension.name), *dataset.matches)}
    return survey.with_true_attributes(dataset, change._replace(held=held))


def _join_plain(survey: Survey, change: Change, axis: Axis) -> Dataset:
    (dimension,) = change.dimensions
    survey.check_shapes([dimension])
    survey.reconcile()
    families = [(own, survey.lengths(own, axis)) for own in _families(survey.first, dimension)]
    if not survey.first.variables[1:]:  # Nothing lies beside a lone array.
        return _end_to_end(survey, families)
    from arraysplit_cli.dataset.concat.beside import check_shared_edges, joined_scalars
    from arraysplit_cli.dataset.scalars import with_scalars

    scalars = joined_scalars(survey, change)
    dataset = _end_to_end(survey, families, list(scalars))
    check_shared_edges(dataset, dimension)
    for name, value in scalars.items():
        dataset = with_scalars(dataset, name, value)
    return dataset


def _families(contents: Contents, dimension: Dimension) -> list[Dimension]:
    """Groups may each have a length of their own on a dimension. The largest data comes first."""
    bound = [(v, own) for v in contents.variables if (own := dimension.bindings.get(v.name))]
    are_named = all(variable.dim(own.axis) for variable, own in bound)
    # Tensors of several lengths were each cut by itself, so those of one may differ in other files.
    are_apart = contents.is_checkpoint and len({v.shape[b.axis] for v, b in bound}) > 1
    families: dict[object, list[tuple[Variable, Binding]]] = {}
    for variable, own in bound:
        key = variable.dim(own.axis) if are_named else variable.shape[own.axis]
        key = variable.name if are_apart else key
        families.setdefault(key, []).append((variable, own))
    ordered = sorted(
        families.values(), key=lambda own: (own[0][1].is_staggered, -sum(v.nbytes for v, _ in own))
    )
    return [dimension._replace(bindings={v.name: own for v, own in each}) for each in ordered]


def _end_to_end(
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


def _join_declared(survey: Survey, change: Change) -> Dataset:
    from arraysplit_cli.dataset.concat.beside import joined_scalars
    from arraysplit_cli.dataset.concat.categories import with_all_categories
    from arraysplit_cli.dataset.concat.matching import Matching
    from arraysplit_cli.dataset.ragged import stands_for
    from arraysplit_cli.dataset.scalars import with_scalars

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
        families += [
            (dimension._replace(bindings={array: own}), survey.lengths_of(array, own.axis))
        ]
    scalars = joined_scalars(survey, change)
    dataset = matching.applied(_end_to_end(survey, families, [*merged, *scalars]))
    for scalar, value in scalars.items():
        dataset = with_scalars(dataset, scalar, value)
    for codes, categories in coded.items():
        dataset = with_all_categories(dataset, survey, codes, categories)
    matching.check(dataset)
    is_final = survey.choice.earlier is None and not survey.joining.label
    if dimension.labels and survey.paths[1:] and is_final:
        warn_of_repeats(dataset, dimension.labels, survey.warn)
    return dataset


def warn_of_repeats(dataset: Dataset, labels: str, warn: Warn) -> None:
    """Samples often share barcodes, and anndata says so too."""
    blocks = (np.fromiter(map(hash, block.tolist()), np.int64) for block in dataset.blocks(labels))
    (hashes := np.concatenate([np.empty(0, np.int64), *blocks])).sort()
    if repeats := np.count_nonzero(hashes[1:] == hashes[:-1]):
        warn(f"{repeats:,} of the names in {labels} repeat earlier ones, and are kept as they are.")


def _check_alike(survey: Survey, name: str) -> None:
    first, ours = survey.paths[0], survey.contents.schema
    if len(survey.declared) < len(survey.paths):
        odd = next(
            filter({*survey.paths}.difference(dict(survey.declared)).__contains__, survey.paths)
        )
        raise Refusal(f"{first} is {ours.convention}, and {odd} is not.")
    others = [dimension for dimension in ours.dimensions.values() if dimension.name != name]
    for number, (path, contents) in enumerate(survey.declared[1:], 1):
        schema = contents.schema
        if problem := schema.problem or schema.declared(Dimension(name, 0)).problem:
            raise Refusal(f"{path}: {problem}")
        for pair in (
            pair for pair in zip_longest(ours.ragged, schema.ragged) if pair[0] != pair[1]
        ):
            raise Refusal(
                f"of {first} and {path}, one stores {(pair[0] or pair[1]).label} by rows and "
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


def _stack(survey: Survey) -> Dataset:
    """Each input gets a new axis of the length 1, on which they are then joined."""
    with about(survey.paths[0]):
        places, name = _stacking_axes(survey.contents, survey.joining, survey.recipe.choice.copies)
    survey.check_shapes([])
    survey.reconcile()

    def expanded(variable: Variable) -> Variable:
        if (place := places.get(variable.name)) is None:
            return variable
        kept = range(len(variable.shape))
        variable = variable.with_axes((*kept[:place], None, *kept[place:]))
        dims = variable.dims or (None,) * len(variable.shape)
        named = (*dims[:place], name or STACK_DIMENSION, *dims[place + 1 :])
        return replace(variable, dims=named) if name or variable.dims else variable

    survey.contents = replace(
        survey.contents, variables=tuple(map(expanded, survey.contents.variables))
    )
    dimension = Dimension(name, 1, {array: Binding(place) for array, place in places.items()})
    dataset = _end_to_end(survey, [(dimension, [1] * len(survey.paths))])
    return survey.with_true_attributes(dataset, Change(survey.contents, [dimension], survey.warn))


def _stacking_axes(
    first: Contents, joining: Joining, copies: Sequence[str]
) -> tuple[dict[str, int], str | None]:
    """Return where each variable gets the new axis, and the name of that dimension."""
    axis = (*joining.axes, 0)[0]
    name, number = (None, axis) if isinstance(axis, int) else (axis, 0)
    if name and (parts := name.rpartition("="))[1]:
        name = parts[0].strip()
        if not name or not parts[2].strip().removeprefix("-").isdecimal():
            raise UsageError(f"--axis {axis} is not NAME=POSITION, such as member=1.")
        number = int(parts[2])
    taken = {dim for v in first.variables for dim in (*v.dims, v.shape and v.name) if dim}
    if name in taken:
        raise UsageError(f"--stack needs a new name, and it has {name} already. Choose another.")
    kept_once = unstacked(first) | matching(first, copies, "--copy")
    places = {}
    for variable in (v for v in first.arrays if v.name not in kept_once):
        rank = len(variable.shape) + 1
        places[variable.name] = number % rank
        if not (-rank <= number < rank or rank == 1 < len(first.arrays)):
            raise UsageError(
                f"there is no axis {number}: stacked, {variable.label} has {rank} axes."
            )
    return places, name
