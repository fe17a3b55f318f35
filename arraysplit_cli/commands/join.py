"""`join`: many files and one output."""

from collections.abc import Sequence

from arraysplit_cli import formats
from arraysplit_cli.commands.outputs import for_target
from arraysplit_cli.commands.settings import Report, Settings
from arraysplit_cli.commands.single_output import write_whole
from arraysplit_cli.conventions.cf.coordinates import auxiliaries
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.opening import open_as_one
from arraysplit_cli.dataset.source import for_format, with_subset
from arraysplit_cli.engine.job import Observer
from arraysplit_cli.errors import Refusal, about
from arraysplit_cli.lazy.stored import stored_in
from arraysplit_cli.model.contents import Warn


def join(paths: Sequence[str], settings: Settings, observer: Observer) -> Report:
    return write_whole(joined(paths, settings, observer), settings, observer)


def joined(paths: Sequence[str], settings: Settings, observer: Observer) -> Dataset:
    """Return the inputs as one dataset, after all the options that choose its values."""
    warn, target = observer.warn, settings.target
    dataset = open_as_one(paths, settings.recipe, warn)
    if dataset.parts and dataset.parts.is_dealt:
        observer.note(
            "the rows are put back in the order of the source. To keep them as they lie, list "
            "the parts."
        )
    # Predictions that are missing leave the coordinates known, as those come from the parts.
    if _skips(dataset) or (dataset.parts and dataset.files.missing):
        from arraysplit_cli.dataset.select import lies_along

        for name, _ in settings.recipe.subset.selects:
            if lies_along(dataset, name, dataset.joined_dimensions()):
                raise Refusal(
                    f"{dataset.label}: {name} is unknown where parts are missing, so --select "
                    "cannot go by it. Use --slice."
                )
    dataset = with_subset(dataset, (), warn)
    if settings.fill is not None:
        with about(target.name):
            format = target.format_for(dataset.contents.format)
            is_bare = formats.FORMATS[format].bare
            dataset = _filled(for_format(dataset, format), settings.fill, is_bare, warn)
    return for_target(dataset, (), target)[0]


def _skips(dataset: Dataset) -> bool:
    """Whether the files are windows with gaps between them."""
    return any(cut.skipped for cut in dataset.grid.cuts) if dataset.grid else False


def _filled(dataset: Dataset, text: str, is_bare: bool, warn: Warn) -> Dataset:
    """Return the dataset, with a value for the places of missing files and of gaps."""
    from arraysplit_cli.conventions.cf.typed_values import (
        gap_in,
        ready_for,
        stored_element,
        with_gaps,
    )

    changed, silent = {}, auxiliaries(dataset.contents)
    skips = _skips(dataset)
    for variable in dataset.contents.arrays:
        name, array = variable.name, dataset.arrays[variable.name]
        has_gaps = skips and any(spans.has_gaps for spans in array.tiling.spans)
        has_gaps |= stored_in(array).has_holes
        if not (has_gaps or array.tiling.lacks_pieces(dataset.files.missing)):
            continue
        if name in silent:
            # The value is meant for the data, and here it would be a false place or date.
            fill = gap_in(variable := with_gaps(variable))
            warn(
                f"the coordinate {name} is unknown where parts are missing, and holds {fill} there."
            )
        else:
            variable = variable if is_bare else ready_for(text, variable)
            fill = stored_element(text, variable)
        changed[name] = variable, array.with_tiles(fill=fill)
    return dataset.with_arrays(changed) if changed else dataset
