"""arraysplit info"""

from typing import Any

import click

from arraysplit_cli.cli import options, terminal
from arraysplit_cli.cli.command import Command
from arraysplit_cli.errors import Refusal

_EXAMPLES = {
    "Show a file's arrays and coordinates.": "climate.nc",
    "Describe several files to a script.": "shards/*.npy --json",
}


@click.command(
    "info",
    cls=Command,
    short_help="Show what a file or a split holds.",
    sections={options.SEVERAL_ARRAYS: [options.DATASET], **options.RAW, **options.EVERYWHERE},
    common="--dataset --dtype --anonymous --json",
    examples=_EXAMPLES,
)
@options.paths("SOURCE...", required=True)
def command(paths: tuple[str, ...], dataset: tuple[str, ...], **given: Any) -> int:
    """Show the arrays of each SOURCE, how they are stored, and how far their coordinates run.

    SOURCE is a file, a URL, or the folder of a split, whose parts are shown as one.
    """
    from arraysplit_cli.cli import listing
    from arraysplit_cli.commands.info import described
    from arraysplit_cli.conventions.array_choice import ArrayChoice
    from arraysplit_cli.dataset import Dataset

    observer, datasets, status = terminal.Terminal(given["quiet"]), list[Dataset](), 0
    errors: list[str] = []
    raw = None
    if any(given[name] is not None for name in ("dtype", "shape", "offset")):
        from arraysplit_cli.cli.settings import raw_layout_of

        raw = raw_layout_of(given)

    def fail(message: str) -> None:
        errors.append(message)
        terminal.error(message)

    for path in paths:
        try:
            datasets += described(path, ArrayChoice(dataset, raw=raw), observer.warn)
        except Refusal as refusal:
            fail(str(refusal))
            status = max(status, refusal.exit_code)
    for each in datasets:
        for warning in each.contents.warnings:
            observer.warn(warning)
        for variable in (variable for variable in each.contents.variables if variable.problem):
            fail(f"{each.label}: {variable.label} {variable.problem}")
            status = max(status, 1)
    if given["json"]:
        listing.show_json(datasets, " ".join(errors))
    else:
        for each in datasets:
            listing.show_tree(each)
    return status
