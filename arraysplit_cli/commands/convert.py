"""`convert`: one source and one output."""

from collections.abc import Sequence

from arraysplit_cli.commands.outputs import as_one_file, for_target
from arraysplit_cli.commands.settings import Report, Settings
from arraysplit_cli.commands.single_output import plan_file, write_file
from arraysplit_cli.dataset.source import open_one
from arraysplit_cli.engine.job import Observer
from arraysplit_cli.model.bindings import Axis


def convert(
    path: str, output: str, axes: Sequence[Axis], settings: Settings, observer: Observer
) -> Report:
    dataset = open_one(path, settings.recipe, axes, observer.warn)
    dataset = for_target(dataset, (), settings.target)[0]
    laid = as_one_file(dataset)
    job = plan_file(laid, dataset.change((), observer.warn), output, settings, output)
    return write_file(job, dataset, settings, observer)
