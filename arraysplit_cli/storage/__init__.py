"""The places in which files lie. Formats reach the file system only through this layer."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module

from arraysplit_cli.errors import Refusal
from arraysplit_cli.storage.base import File, Location
from arraysplit_cli.storage.overlap import each

__all__ = ["AnyPath", "File", "Location", "each", "is_url", "locate"]

AnyPath = Location | str | os.PathLike[str]

PLACES = {
    "": "local",
    **dict.fromkeys(("s3://", "gs://", "az://"), "remote.bucket"),
    **dict.fromkeys(("http://", "https://"), "remote.web"),
}
"""Each module serves the paths that begin with its prefix, and the first serves all others."""
_SCHEMES = tuple(filter(None, PLACES))


def locate(path: AnyPath) -> Location:
    """Return the location that a path names, without touching it. A location stays as it is."""
    if not isinstance(path, str) and isinstance(path, Location):  # The second test is slow.
        return path
    text = os.fspath(path)
    prefix = next(filter(text.startswith, _SCHEMES)) if text.startswith(_SCHEMES) else ""
    try:
        return _locator(prefix)(text)
    except ModuleNotFoundError as error:
        raise Refusal(
            f"a URL that begins with {prefix} needs {error.name}. Install the extra named cloud: "
            "pip install obstore botocore"
        ) from error


@cache
def _locator(prefix: str) -> Callable[[str], Location]:
    locator: Callable[[str], Location] = import_module(f"{__name__}.{PLACES[prefix]}").locate
    return locator


def is_url(path: AnyPath) -> bool:
    return str(path).startswith(_SCHEMES)


def resolved(path: str) -> str:
    """Return the one name that a place has, however it was reached."""
    if not is_url(path):
        return os.path.realpath(path)
    scheme, _, rest = path.partition("://")
    return f"{scheme}://{os.path.normpath(rest)}"


def relative_to(folder: str, path: str) -> str:
    """Return how a file in `folder` refers to `path`. Both must be resolved."""
    is_same_place = is_url(folder) == is_url(path) and (
        not is_url(path) or folder.split("/")[:3] == path.split("/")[:3]
    )
    return os.path.relpath(path, folder) if is_same_place else path


def seen_from(folder: str, path: str) -> str:
    """Undo `relative_to`."""
    joined = path if is_url(path) else os.path.join(resolved(folder), path)
    return resolved(joined) if is_url(joined) else os.path.normpath(joined)
