"""Shell completion of the names that are found in the source that has been typed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from arraysplit_cli.errors import Refusal

if TYPE_CHECKING:
    from arraysplit_cli.dataset import Dataset
    from arraysplit_cli.model.contents import Variable

Names = Callable[[click.Context], Iterable[str]]
_MOST_TOGETHER = 8
"""Only so many sources are searched for a table, since a key must answer at once."""


def offering(*kinds: Names | str) -> Callable[[click.Context, click.Parameter, str], list[object]]:
    """Complete the last item of a list. A kind is some words, or a function that finds names.

    If no name fits, a path completes as a file.
    """

    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[object]:
        earlier, comma, last = typed.rpartition(",")
        each = (kind.split() if isinstance(kind, str) else kind(context) for kind in kinds)
        names = dict.fromkeys(name for own in each for name in own)
        fitting = [earlier + comma + name for name in names if name.startswith(last.lstrip("/"))]
        return [*(fitting or parameter.type.shell_complete(context, parameter, typed))]

    return complete


def arrays(context: click.Context) -> list[str]:
    return [array.name for array in _arrays(context) if array.name]


def labels(context: click.Context) -> Iterator[str]:
    """A column of AnnData that has categories is a group, and its labels go by that name."""
    for array in _arrays(context):
        if array.name and len(array.shape) == 1 and "/categories/" not in f"{array.name}/":
            yield array.name.removesuffix("/codes")
    for source in _sources(context, _MOST_TOGETHER if context.params.get("together") else 1):
        yield from source.table_form.get("columns", ())


def dimensions(context: click.Context) -> list[str]:
    return sorted({name for array in _arrays(context) for name in array.dims if name})


def _arrays(context: click.Context) -> "list[Variable]":
    return [array for source in _sources(context, 1) for array in source.contents.arrays]


def _sources(context: click.Context, most: int) -> "Iterator[Dataset]":
    """Yield those of the first files on the command line that can be read."""
    from arraysplit_cli.commands.info import described
    from arraysplit_cli.conventions.array_choice import ArrayChoice
    from arraysplit_cli.model.contents import no_warning

    given = [context.params.get("source"), *(context.params.get("paths") or ()), *context.args]
    for path in [each for each in given if isinstance(each, str)][:most]:
        with suppress(Refusal):
            yield from described(path, ArrayChoice(), no_warning)
