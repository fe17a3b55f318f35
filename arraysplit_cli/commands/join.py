"""`join`: many files and one output."""

from collections.abc import Sequence
from dataclasses import replace

from arraysplit_cli.commands.outputs import as_one_file
from arraysplit_cli.commands.settings import Report, Settings
from arraysplit_cli.commands.single_output import plan_file, write_file
from arraysplit_cli.conventions.cf.coordinates import auxiliaries
from arraysplit_cli.conventions.cf.packing import markers
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.opening import open_as_one
from arraysplit_cli.dataset.source import with_subset
from arraysplit_cli.engine.job import Job, Observer
from arraysplit_cli.errors import Refusal, about
from arraysplit_cli.model.constants import UnfitValue, element, zero
from arraysplit_cli.model.contents import Variable, Warn
from arraysplit_cli.model.layout import Values


def join(
    paths: Sequence[str], output: str, fill: str | None, settings: Settings, observer: Observer
) -> Report:
    resources, warn = settings.resources, observer.warn
    dataset = open_as_one(paths, settings.recipe, resources, warn)
    if dataset.parts and dataset.parts.is_dealt:
        observer.note(
            "the rows are put back in the order of the source. To keep them as they lie, list "
            "the parts."
        )
    if dataset.parts and dataset.files.missing:
        cut = {dimension.name for dimension in dataset.joined_dimensions()}
        for name in cut.intersection(name for name, _ in settings.recipe.subset.selects):
            raise Refusal(
                f"{dataset.label}: {name} is unknown where parts are missing, so --select cannot "
                "go by it. Use --slice."
            )
    dataset = with_subset(dataset, (), resources, warn)
    laid = as_one_file(dataset, resources)
    job = plan_file(laid, dataset.change((), warn), output, settings, output)
    with about(output):
        job = job if fill is None else _filled(job, dataset, fill, warn)
    return write_file(job, dataset, settings, observer)


def _filled(job: Job, dataset: Dataset, text: str, warn: Warn) -> Job:
    """Return the job, with a value for the places of missing files."""
    plans, silent, missing = list(job.plans), auxiliaries(dataset.contents), dataset.files.missing
    for plan, name in zip(job.plans, job.source_names, strict=True):
        if (variable := dataset.variables[name]).has_values and plan.sources.lacks_pieces(missing):
            fill = _stand_in(text, variable, name in silent, warn)
            plans[plan.array] = plan._replace(source=plan.source.with_tiles(fill=fill))
    return replace(job, plans=plans)


def _stand_in(text: str, variable: Variable, is_coordinate: bool, warn: Warn) -> Values:
    """The value is meant for the data, so a coordinate that cannot hold it gets zeros."""
    dtype, name = variable.dtype, variable.name
    if text.strip().lower() == "nan" and dtype.kind in "iu" and (marked := markers(variable)):
        text = str(marked[0])  # This is what its readers will show as NaN.
    try:
        value = element(text, dtype, name)
    except UnfitValue:
        if not is_coordinate:
            raise
        value = zero(dtype)
    if is_coordinate:
        warn(f"the coordinate {name} is unknown where parts are missing, and holds {value} there.")
    return value
