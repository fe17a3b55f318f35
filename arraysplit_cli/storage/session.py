"""What one command knows about reaching its files. What is cached of URLs lives as long as this."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from arraysplit_cli.errors import UsageError
from arraysplit_cli.storage import PLACES, is_url, locate


class Session:
    """It is pickled for the workers of a cluster, and is never stored."""

    def __init__(self) -> None:
        self.is_anonymous = False
        self.followed: tuple[str, ...] = ()
        """The links of sources may lead into these folders too."""
        self._typed: dict[str, str] = {}
        self.piped: dict[str, bytes] = {}
        """These tables came through pipes, which can be read only once."""
        self.regions: dict[str, str] = {}
        """These buckets have named their regions."""
        self.answering: dict[str, bool] = {}
        """Whether each bucket or web server that was asked has answered, or was given up."""

    @property
    def typed(self) -> dict[str, str]:
        """These web addresses were typed with more than their names show, such as a signature."""
        return _own_addresses.get(self._typed)


_current = Session()
_own_addresses: ContextVar[dict[str, str]] = ContextVar("addresses")


def current() -> Session:
    return _current


def begin(session: Session) -> None:
    global _current
    _current = session


@contextmanager
def with_addresses(typed: dict[str, str]) -> Iterator[None]:
    """Keep one reader's addresses from the others, to whom a name may mean another query."""
    token = _own_addresses.set(typed)
    try:
        yield
    finally:
        _own_addresses.reset(token)


def public_name(typed: str) -> str:
    """Return the name by which the program knows a path that a user gave. It holds no secret, so
    it may stand in any message or file."""
    if not (found := re.match(r"([A-Za-z][\w+.-]+)://", typed)):
        # pathlib drops the second slash, and the output would then land in a local folder.
        scheme, _, rest = typed.partition(":/")
        if rest and scheme.isalnum() and is_url(f"{scheme}://") and not locate(f"{scheme}:").kind():
            raise UsageError(f"a URL has two slashes after its colon, as in {scheme}://NAME/KEY.")
        return typed
    if is_url(url := found[0].lower() + typed[found.end() :]):
        return locate(url).public_name()
    if locate(found[1] + ":").kind():  # A local folder has this odd name.
        return typed
    known = ", ".join(filter(None, PLACES))
    raise UsageError(f"{found[0]} is no kind of URL that arraysplit knows. Use a path, or {known}.")
