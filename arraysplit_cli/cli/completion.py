"""Shell completion of the names that are found in the source that has been typed."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

from arraysplit_cli.errors import Refusal

if TYPE_CHECKING:
    from arraysplit_cli.model.contents import Contents

Names = Callable[[click.Context], Iterable[str]]


def offering(*kinds: Names) -> Callable[[click.Context, click.Parameter, str], list[object]]:
    """Complete the last item of a list. If no name fits, a path completes as a file."""

    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[object]:
        earlier, comma, last = typed.rpartition(",")
        names = dict.fromkeys(name for kind in kinds for name in kind(context))
        fitting = [earlier + comma + name for name in names if name.startswith(last.lstrip("/"))]
        return [*(fitting or parameter.type.shell_complete(context, parameter, typed))]

    return complete


def arrays(context: click.Context) -> list[str]:
    return [array.name for source in _source(context) for array in source.arrays if array.name]


def labels(context: click.Context) -> list[str]:
    """A column of AnnData that has categories is a group, and its labels go by that name."""
    return [
        array.name.removesuffix("/codes")
        for source in _source(context)
        for array in source.arrays
        if array.name and len(array.shape) == 1 and "/categories/" not in f"{array.name}/"
    ]


def dimensions(context: click.Context) -> list[str]:
    found = (array.dims for source in _source(context) for array in source.arrays)
    return sorted({name for names in found for name in names if name})


def _source(context: click.Context) -> "list[Contents]":
    """Return the contents of the first file on the command line, if it can be read."""
    from arraysplit_cli.commands.info import described
    from arraysplit_cli.conventions.array_choice import ArrayChoice
    from arraysplit_cli.model.contents import no_warning

    given = [context.params.get("source"), *(context.params.get("paths") or ()), *context.args]
    paths = [each for each in given if isinstance(each, str)]
    try:
        return [
            each.contents
            for path in paths[:1]
            for each in described(path, ArrayChoice(), no_warning)
        ]
    except Refusal:
        return []
