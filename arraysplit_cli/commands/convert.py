"""`convert`: one source and one output."""

from collections.abc import Sequence

from arraysplit_cli.commands.outputs import for_target
from arraysplit_cli.commands.settings import Report, Settings
from arraysplit_cli.commands.single_output import write_whole
from arraysplit_cli.dataset.source import open_one
from arraysplit_cli.engine.job import Observer
from arraysplit_cli.model.bindings import Axis


def convert(path: str, axes: Sequence[Axis], settings: Settings, observer: Observer) -> Report:
    dataset = open_one(path, settings.recipe, axes, observer.warn)
    return write_whole(for_target(dataset, (), settings.target)[0], settings, observer)
