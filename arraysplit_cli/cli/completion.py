"""Shell completion of the names inside the file that the command line already has."""

from typing import TYPE_CHECKING

import click

from arraysplit_cli.errors import Refusal

if TYPE_CHECKING:
    from arraysplit_cli.model.contents import Variable


def datasets(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [v.name for v in _arrays(context) if v.name and v.name.startswith(typed.lstrip("/"))]


def dimensions(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    dims = {dim for variable in _arrays(context) for dim in variable.dims if dim}
    return sorted(dim for dim in dims if dim.startswith(typed))


def _arrays(context: click.Context) -> "list[Variable]":
    from arraysplit_cli.jobs.inspect import describe

    given = [context.params.get("source"), *(context.params.get("paths") or ()), *context.args]
    try:
        return next((describe(path).arrays for path in given if isinstance(path, str)), [])
    except Refusal:
        return []
