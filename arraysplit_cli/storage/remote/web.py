"""Files on a web server, which can be read and not listed.

A path here is plain text, as a key in a bucket is. `public_name` decodes the address that a user
typed, and keeps its query and password out of the name.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import obstore
from obstore.exceptions import NotSupportedError

from arraysplit_cli.errors import Unreachable, UsageError, size_text
from arraysplit_cli.storage import session
from arraysplit_cli.storage.base import Child, NoListing, Status, not_found
from arraysplit_cli.storage.overlap import each
from arraysplit_cli.storage.remote.cache import cache
from arraysplit_cli.storage.remote.clients import client
from arraysplit_cli.storage.remote.failures import Denied, OutOfRange
from arraysplit_cli.storage.remote.objects import RemotePath, status_of
from arraysplit_cli.storage.remote.retries import request

FOLDER_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
"""A folder is known only by the files that are asked for by name, and these are a store's."""
_OPTIONAL = re.compile(r"\.(tfw|TFW|wld|aux\.xml|manifest\.json|(csv|tsv|parquet):.*)$")
"""Files of these names are only looked for, like a store's. None of them holds values."""
_COMPRESSIONS = re.compile(r"gzip|deflate|compress|zstd|\bbr\b", re.IGNORECASE)
"""Other words in Content-Encoding, such as UTF-8 and aws-chunked, leave the bytes as they are."""
_WHOLE_BYTES = 2**20
"""A server that ignores ranges may send a file of this size again for each range."""


def locate(text: str) -> "WebPath":
    return WebPath(text.rstrip("/"))


@dataclass(frozen=True, repr=False)
class WebPath(RemotePath):
    text: str
    _address_and_key: tuple[str, str] = field(init=False)
    """This is what is asked for. Paths that differ in it share nothing in the cache."""

    def __post_init__(self) -> None:
        """The query of a folder's address serves for all that lies below it."""
        typed, above = session.current().typed, self.text
        while above.count("/") > 2 and above not in typed:
            above = above.rpartition("/")[0]
        address = typed.get(above) or quote(above, safe=":/[]", errors="surrogateescape")
        object.__setattr__(self, "_address_and_key", (address, self.text[len(above) + 1 :]))

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, key: str) -> "WebPath":
        return WebPath(f"{self.text}/{key}") if key else self

    def public_name(self) -> str:
        try:
            url = urlsplit(self.text)._replace(fragment="")
        except ValueError:
            raise UsageError("a web address that was given is malformed.") from None
        name = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{unquote(url.path)}".rstrip("/")
        if url.query or "@" in url.netloc or "%2f" in url.path.lower():
            exact = url._replace(path=url.path.rstrip("/")).geturl()
            if session.current().typed.setdefault(name, exact) != exact:
                raise UsageError(
                    f"two addresses differ only after the ? of {name}, which is kept secret, so "
                    "nothing could tell them apart. Download one of them."
                )
        return name

    def get(self, **options: Any) -> Any:
        address, key = self._address_and_key
        store = client(session.current(), address)
        answer = obstore.get(store, key, options=options)  # type: ignore[arg-type]
        facts = {name.lower(): value for name, value in answer.attributes.items()}
        if facts.get("content-type", "").startswith("text/html"):
            raise Unreachable("the server answers with a web page. Give the file's own address.")
        if _COMPRESSIONS.search(facts.get("content-encoding", "")):
            raise Unreachable("the server sends it compressed. Download it first.")
        return answer

    def _get_range(self, start: int, stop: int) -> tuple[Status, Any]:
        with suppress(NotSupportedError):
            return super()._get_range(start, stop)
        if (status := status_of((answer := self.get()).meta)).size > _WHOLE_BYTES:
            raise Unreachable(
                "the server ignores requests for ranges, and would send all "
                f"{size_text(status.size)} for each. Download the file first."
            )
        return status, answer.bytes()[start:stop]

    def head(self) -> Status | None:
        """A signature may allow no HEAD, so this is a GET of one byte, or of an empty file."""
        with suppress(FileNotFoundError), self._absent_if_denied():
            with suppress(OutOfRange):
                return request(self.text, "read", lambda: self._get_range(0, 1))[0]
            return request(self.text, "read", lambda: status_of(self.get().meta))
        return None

    def fetch(self, start: int, stop: int) -> tuple[Status, Any]:
        with self._absent_if_denied():
            return super().fetch(start, stop)

    @contextmanager
    def _absent_if_denied(self) -> Iterator[None]:
        """A bucket that may not be listed denies what it lacks. A chunk never counts as absent for
        that, since it would be read as fill."""
        try:
            yield
        except Denied:
            is_optional = self.name in FOLDER_FILES or _OPTIONAL.search(self.name)
            if is_optional and self.text not in session.current().typed:
                # Many servers deny all hidden names, which says nothing of the others.
                dot = "." if self.name.startswith(".") else ""
                absent = WebPath(self.text.rpartition("/")[0]) / f"{dot}arraysplit-absent"
                if cache().fact(absent, "denied", absent._is_denied):
                    raise not_found() from None
            raise

    def _is_denied(self) -> bool:
        try:
            self.head()
        except Denied:
            return True
        return False

    def status(self) -> Status | None:
        return cache().fact(self, "status", self._status)

    def _status(self) -> Status | None:
        try:
            return super().status()
        except Unreachable:  # A server may show a page for a folder, or forbid the look.
            with suppress(Unreachable):
                if self._is_folder():
                    return Status("folder")
            raise

    def _is_folder(self) -> bool:
        return any(each(True, lambda name: (self / name).is_file(), FOLDER_FILES[:3]))

    def files(self) -> Iterator[tuple[str, Status]]:
        statuses = each(True, lambda name: (self / name).head(), FOLDER_FILES)
        return ((name, s) for name, s in zip(FOLDER_FILES, statuses, strict=True) if s)

    def children(self) -> Iterator[Child]:
        raise NoListing(f"{self} is on a web server, which cannot list it. Name a file in it.")

    def total_bytes(self) -> int:
        """A folder's size is not known."""
        return status.size if (status := self.status()) else 0
