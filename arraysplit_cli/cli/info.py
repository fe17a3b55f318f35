"""arraysplit info"""

from typing import Any

import click

from arraysplit_cli.cli import options, terminal
from arraysplit_cli.cli.help import Command
from arraysplit_cli.errors import Refusal, about

_EXAMPLES = {
    "Show a file's arrays and coordinates.": "climate.nc",
    "Describe several files to a script.": "shards/*.npy --json",
}


@click.command(
    "info",
    cls=Command,
    short_help="Show what a file holds.",
    common="--dataset --dtype --anonymous --json",
    examples=_EXAMPLES,
)
@options.paths(required=True, metavar="SOURCE...")
@options.dataset
@options.raw
@options.reporting
def command(paths: tuple[str, ...], dataset: tuple[str, ...], **given: Any) -> int:
    """Show the arrays of each SOURCE, how they are stored, and how far their coordinates run."""
    from arraysplit_cli.cli import listing
    from arraysplit_cli.conventions.array_choice import ArrayChoice, select
    from arraysplit_cli.dataset.files import describe

    observer, described, status = terminal.Terminal(given["quiet"]), [], 0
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
            contents = describe(path, raw)
            with about(path):
                contents = select(contents, ArrayChoice(dataset))
        except Refusal as refusal:
            fail(str(refusal))
            status = max(status, refusal.exit_code)
            continue
        for warning in contents.warnings:
            observer.warn(warning)
        for variable in contents.variables:
            if variable.problem:
                fail(f"{path}: {variable.label} {variable.problem}")
                status = max(status, 1)
        described.append((path, contents))
    if given["json"]:
        listing.show_json(described, " ".join(errors))
    else:
        for path, contents in described:
            listing.show_tree(path, contents)
    return status
