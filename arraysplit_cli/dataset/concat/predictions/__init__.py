"""`join --from`: the places of a manifest, with the values of other files."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from arraysplit_cli.conventions.array_choice import matching, present_and_absent
from arraysplit_cli.conventions.cf.coordinates import auxiliaries, data_variables, unstacked
from arraysplit_cli.conventions.georeference import is_placed
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.attachments import keeping
from arraysplit_cli.dataset.blending import with_overlaps
from arraysplit_cli.dataset.concat.from_parts import check_gaps, in_order
from arraysplit_cli.dataset.concat.predictions.cut_axes import (
    Places,
    likeliest_places,
    squeezed_places,
)
from arraysplit_cli.dataset.concat.predictions.file_names import find_predictions
from arraysplit_cli.dataset.concat.predictions.source_place import Source, source_of, with_place_of
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.dataset.files import describe
from arraysplit_cli.dataset.parts import Parts
from arraysplit_cli.errors import Refusal, UsageError, count_text
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Variable, Warn, base_of, no_warning
from arraysplit_cli.partition import Partition

Axes = tuple[int | None, ...]


def join_predictions(parts: Parts, recipe: Recipe, warn: Warn) -> Dataset:
    joining, cuts = recipe.joining or Joining(), parts.manifest.partition
    if parts.manifest.recipe.choice.members:
        raise UsageError(f"{parts.path} deals out --members, which have no places for --from.")
    if cuts.is_by_variable:
        raise UsageError(f"{parts.path} was split --by variable, so it has no places for --from.")
    found = find_predictions(parts, str(joining.predictions), joining.outputs, joining.fills_parts)
    paths, source = [path for path in found if path], source_of(parts)
    check_gaps(parts, source.contents, joining)
    if len(paths) < len(found):
        warn(f"{count_text(len(found) - len(paths), 'prediction')} of {len(found):,} missing.")
    # --exclude may name a coordinate of the source, which the predictions need not have.
    ours, others = present_and_absent(source.contents, recipe.choice.excludes)
    theirs = present_and_absent(describe(paths[0]), ours)[0]
    choice = recipe.choice._replace(excludes=(*theirs, *sorted(others)), needs=("--from",))
    survey = Survey(paths, recipe._replace(choice=choice), no_warning)
    held = zip(found, *cuts.held(), strict=True)
    lengths = [tuple(map(int.__sub__, stop, start)) for path, start, stop in held if path]
    if set(chain(*lengths)) == {1} and not any(1 in v.shape for v in survey.contents.arrays):
        cuts = replace(cuts, squeeze=True)  # The model has dropped the axis of its one sample.
    axes = _axes(survey, lengths, source, cuts)
    survey.reconcile()
    partition, numbers = Partition(cuts.cuts, axes, cuts.squeeze), iter(range(len(paths)))
    cells = [next(numbers) if path else None for path in found]
    dataset = survey.tiled(partition, cells)
    dimensions = list(map(partition.dimension, range(len(cuts.cuts))))
    change = Change(dataset.contents, dimensions) if cuts.squeeze else survey.change(dimensions)
    # A first prediction that begins in the pad has an origin that is not the whole's.
    is_at_origin = not any(cut.spans.starts[0] for cut in cuts.cuts)
    dataset = survey.with_true_attributes(dataset, change, cells if is_at_origin else [])
    contents = keeping(dataset.contents, lambda attachment: False)
    contents = replace(contents, template=None, extras=(), unread=contents.unread + contents.extras)
    dataset = replace(dataset, contents=contents, paths=[parts.path], recipe=recipe, base=None)
    dataset = with_place_of(with_overlaps(dataset, joining), source, ours)
    depends = [*dataset.depends, parts.path, *parts.present_beside()]
    return in_order(replace(dataset, depends=depends), parts, joining)


def _axes(
    survey: Survey, lengths: Sequence[Shape], source: Source, cuts: Partition
) -> dict[str, Axes]:
    """Return the axes on which each array has the cuts. Each file's part has some `lengths`."""
    contents, nowhere = survey.contents, (None,) * len(cuts.cuts)
    once = matching(contents, survey.choice.copies, "--copy")
    data = [variable for variable in data_variables(contents) if variable.name not in once]
    if not data:
        raise UsageError("--copy leaves no array of the predictions to be joined.")
    if cuts.squeeze:
        survey.check_shapes([])
        once, rank = once | unstacked(contents), len(source.shape)
        return {
            v.name: squeezed_places(len(v.shape), rank, source.places)
            if v.has_values and v.name not in once
            else nowhere
            for v in contents.variables
        }
    main = max(data, key=lambda variable: variable.nbytes)
    names = [cut.name for cut in cuts.cuts]
    told = _typed(main, survey.joining, len(names)) or _named(main, names)
    if contents.format == "tiff" and not (survey.joining.axes or is_placed(main.attributes)):
        # tifffile takes the last two axes as y and x, even where the last holds the classes.
        found = tuple(None if axis is None else main.shape[axis] for axis in told)
        told = told if found == lengths[0] else nowhere
    places = _fitting(survey, main, lengths, source, None if None in told else told, is_due=True)
    names, silent = [main.dim(axis) for axis in places], auxiliaries(contents)
    axes: dict[str, Axes] = {}
    for variable in contents.variables:
        own: Axes = nowhere
        if variable is main:
            own = places
        elif variable.name not in once and variable.dims and all(names):
            own = _named(variable, names)
            if variable.has_values:
                _check_named(survey, variable, lengths, own)
        elif variable.name not in once | silent and variable.has_values:
            own = _fitting(survey, variable, lengths, source, None, is_due=False) or nowhere
        axes[variable.name] = own
    survey.check_shapes([], {name: [a for a in own if a is not None] for name, own in axes.items()})
    return axes


def _named(variable: Variable, names: Sequence[str | None]) -> Axes:
    dims = [base_of(dim or "") for dim in variable.dims]
    return tuple(dims.index(base_of(n)) if n and base_of(n) in dims else None for n in names)


def _typed(variable: Variable, joining: Joining, count: int) -> Axes:
    axes = tuple(a if isinstance(a, int) else _named(variable, [a])[0] for a in joining.axes)
    if axes and (None in axes or not len(axes) == len(set(axes)) == count):
        raise UsageError(
            f"with --from, --axis gives the axis of the predictions for each of {count} cuts. They "
            f"have the shape {variable.shape}."
        )
    return axes


def _fitting(
    survey: Survey,
    variable: Variable,
    lengths: Sequence[Shape],
    source: Source,
    told: Axes | None,
    is_due: bool,
) -> Places:
    """Return the axes that have the lengths of the parts. Unless that `is_due`, none may have."""
    shapes = [own[survey.numbers[variable.name]] for own in survey.shapes]
    pairs = list(zip(shapes, lengths, strict=True))
    forced = None if told is None else tuple(axis for axis in told if axis is not None)
    fits = likeliest_places(pairs, source.shape, source.places, forced)
    label = f": {variable.name}" if survey.contents.arrays[1:] else ""
    if not fits and not is_due:
        return ()
    if not fits:
        on = (
            "the axes that were cut"
            if forced is None
            else f"the axes {forced} that names or --axis give"
        )
        raise Refusal(
            f"{survey.paths[0]}{label} has the shape {shapes[0]}, and its part has "
            f"{' x '.join(map(str, lengths[0]))} on {on}. A prediction must have those lengths."
        )
    (places, others), *rivals = fits
    for path, (shape, own) in zip(survey.paths, pairs, strict=True):
        rest, cut = iter(others), dict(zip(places, own, strict=True))
        due = tuple(cut[a] if a in cut else next(rest) for a in range(len(places) + len(others)))
        if shape != due:
            raise Refusal(f"{path}{label} has the shape {shape}, not {due}.")
    if rivals:
        options = " or ".join(f"--axis {','.join(map(str, own))}" for own, _ in fits)
        way_out = f"Give {options}." if is_due else f"Join it alone: --dataset {variable.name}."
        raise Refusal(
            f"{survey.paths[0]}{label} has the shape {shapes[0]}, which does not tell on which "
            f"axes the cuts lie. {way_out}"
        )
    return places


def _check_named(survey: Survey, variable: Variable, lengths: Sequence[Shape], axes: Axes) -> None:
    for number, axis in ((n, axis) for n, axis in enumerate(axes) if axis is not None):
        found = survey.lengths_of(variable.name, axis)
        for path, length, own in zip(survey.paths, found, lengths, strict=True):
            if length != own[number]:
                raise Refusal(
                    f"{path}: {variable.name} has the length {length} on {variable.dim(axis)}, "
                    f"not {own[number]}. Leave it out with --exclude {variable.name}."
                )
