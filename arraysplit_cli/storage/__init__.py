"""The places in which files lie. Formats reach the file system only through this layer."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module

from arraysplit_cli.storage.base import File, Location

__all__ = ["AnyPath", "File", "Location", "locate"]

AnyPath = Location | str | os.PathLike[str]

PLACES = {"": "local"}
"""The module for the paths that begin with each prefix. The longest prefix that fits counts."""


def locate(path: AnyPath) -> Location:
    """Return the location that a path names, without touching it. A location stays as it is."""
    if isinstance(path, Location):
        return path
    text = os.fspath(path)
    return _locator(max(filter(text.startswith, PLACES), key=len))(text)


@cache
def _locator(prefix: str) -> Callable[[str], Location]:
    locator: Callable[[str], Location] = import_module(f"{__name__}.{PLACES[prefix]}").locate
    return locator
