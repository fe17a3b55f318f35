"""Objects in S3, Google Cloud Storage and Azure. A folder is the prefix that some keys share."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain, islice, pairwise
from typing import Any

import obstore

from arraysplit_cli.errors import SystemRefusal, Unreachable, UsageError
from arraysplit_cli.storage import session
from arraysplit_cli.storage.base import Child, File, Location, Mode, Status, not_found
from arraysplit_cli.storage.overlap import each, run_each
from arraysplit_cli.storage.remote.cache import cache
from arraysplit_cli.storage.remote.clients import client
from arraysplit_cli.storage.remote.objects import RemotePath, Version, stamp_of, status_of
from arraysplit_cli.storage.remote.pieces import PieceFile
from arraysplit_cli.storage.remote.retries import Check, request, unchecked

_PAGE = 1000
_MOST_SWEEPS = 5
_HIDDEN = "/.arraysplit"
_NEVER_CACHED = {"Cache-Control": "no-store"}
"""Google would serve a public bucket's lease or journal from its cache for an hour."""


def locate(text: str) -> "BucketPath":
    """A key is taken as it is typed, as the vendors' own tools take it."""
    scheme, _, rest = text.partition("://")
    name, _, key = rest.partition("/")
    return BucketPath(f"{scheme}://{name}", key.rstrip("/"))


@dataclass(frozen=True, repr=False)
class BucketPath(RemotePath):
    bucket: str
    """This is the URL of the bucket, such as s3://name."""
    key: str

    def __str__(self) -> str:
        return f"{self.bucket}/{self.key}" if self.key else self.bucket

    def __truediv__(self, key: str) -> "BucketPath":
        return BucketPath(self.bucket, "/".join(filter(None, (self.key, key))))

    def public_name(self) -> str:
        scheme, _, name = self.bucket.partition("://")
        if not name or set(name) & set("@:?"):
            raise UsageError(
                f"a URL of a bucket is {scheme}://BUCKET/KEY. Credentials and endpoints go in the "
                "vendor's variables."
            )
        if scheme == "az" and "sig=" in (query := self.key.partition("?")[2]):
            raise UsageError(
                f"{str(self).removesuffix(query)}... has a signature. Put that in "
                "AZURE_STORAGE_SAS_TOKEN, or give the https:// address."
            )
        if self.key and ({"", ".", ".."} & set(self.key.split("/")) or min(self.key) < " "):
            raise UsageError(
                f"{self} has an empty step, a step of . or .., or a control character, and so "
                "cannot be used. Choose another key."
            )
        return str(self)

    def store(self, body_bytes: int = 0, in_parts: bool = False) -> Any:
        return client(session.current(), self.bucket, body_bytes, in_parts)

    def get(self, **options: Any) -> Any:
        if not self.key:
            raise not_found()
        return obstore.get(self.store(), self.key, options=options)  # type: ignore[arg-type]

    def head(self) -> Status | None:
        """Azure answers for a folder as for an empty object, with a word that tells them apart."""
        with suppress(FileNotFoundError):
            answer = request(str(self), "read", lambda: self.get(head=True))
            if answer.attributes.get("hdi_isfolder") != "true":
                return status_of(answer.meta)
        return None

    def _key_below(self, whole_key: str) -> str:
        """Return a listed key as it is seen from this folder."""
        return whole_key[len(self.key) + 1 :] if self.key else whole_key

    def _is_folder(self) -> bool:
        return any(True for _ in self.files()) or not self.key

    def _first_request(self) -> Status | None:
        """Some mounts keep a folder as an empty object of its name."""
        status = super()._first_request()
        return None if status and not status.size and any(self._pages()) else status

    def files(self) -> Iterator[tuple[str, Status]]:
        for page in self._pages():
            yield from self._without_markers(page)

    def _pages(self) -> Iterator[list[tuple[str, Status]]]:
        """Yield all objects below this folder. A listing that has failed goes on where it was."""
        pages: Iterator[Any] | None = None
        last, is_sorted, count, stamp = "", True, 0, 0

        def listing() -> Iterator[list[tuple[str, Status]]]:
            offset = last if last and is_sorted else None
            for page in obstore.list(self.store(), self.key, offset=offset, chunk_size=_PAGE):
                yield [(meta["path"], status_of(meta)) for meta in page]

        def next_page() -> Any:
            nonlocal pages
            own, pages = pages, None
            if own is None:
                own = listing()
                # A list that is not sorted has no place to go on from, so it begins again.
                given = chain.from_iterable(islice(own, 0 if is_sorted else count))
                if not is_sorted and stamp_of(given) != stamp:
                    raise Unreachable("the list broke off, and has changed since. Try again.")
            page, pages = next(own, None), own
            return page

        while page := request(str(self), "list", next_page):
            keys = [last, *(key for key, _ in page)]
            is_sorted = is_sorted and all(a <= b for a, b in pairwise(keys))
            last, count, stamp = keys[-1], count + 1, stamp + stamp_of(page)
            yield [(below, found) for key, found in page if (below := self._key_below(key))]

    def _without_markers(self, page: list[tuple[str, Status]]) -> list[tuple[str, Status]]:
        """Consoles and mounts mark a folder by an empty object. Its key may end in a slash, which
        obstore drops, so that such an object can be neither read nor deleted."""
        empty = {key for key, status in page if not status.size}
        if not empty:
            return page
        folders = {key.rpartition("/")[0] for key, _ in page}
        unsure = list(empty - folders)
        found = each(True, lambda key: (self / key)._first_request(), unsure)
        files = {key for key, status in zip(unsure, found, strict=True) if status}
        return [(key, status) for key, status in page if status.size or key in files]

    def _level(self) -> Any:
        return request(
            str(self), "list", lambda: obstore.list_with_delimiter(self.store(), self.key)
        )

    def children(self) -> Iterator[Child]:
        listed = self._level()
        if self.key and not (listed["objects"] or listed["common_prefixes"]):
            raise not_found()
        folders = dict.fromkeys(map(self._key_below, listed["common_prefixes"]))
        yield from (Child(name, True) for name in folders)
        for meta in listed["objects"]:
            if (name := self._key_below(meta["path"])) and (meta["size"] or name not in folders):
                yield Child(name, False)

    def tags(self) -> dict[str, str]:
        """Return the version of each object that lies directly in this folder."""
        objects = self._level()["objects"]
        return {self._key_below(meta["path"]): status_of(meta).tag for meta in objects}

    def matches(self) -> list[str]:
        """Return the URLs that a pattern in the last step stands for, as a shell would. A key that
        exists is no pattern, and one that matches nothing stays as it is."""
        above, _, pattern = self.key.rpartition("/")
        if "*" not in pattern:
            return [str(self)]
        folder, names = BucketPath(self.bucket, above), []
        with suppress(FileNotFoundError):
            names = sorted({child.name for child in folder.children()})
        shown = (name for name in names if pattern.startswith(".") or not name.startswith("."))
        found = [] if pattern in names else [n for n in shown if fnmatchcase(n, pattern)]
        return [str(folder / name) for name in found or [pattern]]

    def walk(self, follows_links: bool = True) -> Iterator[Child]:
        above: list[str] = []
        for key, _ in self.files():
            steps = key.split("/")[:-1]
            for depth in range(1, len(steps) + 1):
                if steps[:depth] != above[:depth]:
                    yield Child("/".join(steps[:depth]), True)
            above = steps
            yield Child(key, False)

    def total_bytes(self) -> int:
        own = self.head()
        return own.size if own and own.size else sum(status.size for _, status in self.files())

    def open_shared(self, mode: Mode = "read") -> File:
        return PieceFile(self)

    def write(self, data: Any, check: Check = unchecked) -> None:
        self.write_if("overwrite", data, check)

    def write_if(self, condition: str | Version, data: Any, check: Check = unchecked) -> Version:
        """With "create" there must be no such object, and with a version it must have that one."""
        if isinstance(condition, dict):
            condition = {name: value for name, value in condition.items() if value}
        options: dict[str, Any] = {"mode": condition, "use_multipart": False}
        if _HIDDEN in f"/{self.key}":
            options["attributes"] = _NEVER_CACHED

        def put() -> Any:
            return obstore.put(self.store(memoryview(data).nbytes), self.key, data, **options)

        done = request(str(self), "write", put, check)
        self.forget()
        return {"e_tag": done["e_tag"], "version": done["version"]}

    def can_copy(self, source: Location) -> bool:
        """Azure may answer before its copy is made, and obstore does not wait for that."""
        is_near = isinstance(source, BucketPath) and source.bucket == self.bucket
        return is_near and not self.bucket.startswith("az:")

    def copy_from(self, source: Location, check: Check = unchecked) -> None:
        """Where the server cannot copy, the object passes through memory."""
        assert isinstance(source, BucketPath)
        if self.can_copy(source):
            keys = source.key, self.key
            request(f"{source} to {self}", "copy", lambda: obstore.copy(self.store(), *keys), check)
            self.forget()
        elif (data := source.read(sys.maxsize)) is None:
            raise not_found()
        else:
            self.write(data, check)

    def make_folder(self) -> None:
        return

    def remove(self, check: Check = unchecked) -> None:
        """Delete all objects below here until a listing shows that they are gone, and then this."""
        for _ in range(_MOST_SWEEPS):
            keys = (key for page in self._pages() if self._without_markers(page) for key, _ in page)
            if (first := next(keys, None)) is None:
                return self._remove_with_folders(check)
            self.remove_keys(chain([first], keys), check)
        raise SystemRefusal(
            f"cannot delete {self}: it still holds {first}. Is another program writing there?"
        )

    def _remove_with_folders(self, check: Check) -> None:
        """SeaweedFS and Azure keep empty folders, and let no object take the name of one."""
        with suppress(FileNotFoundError):
            folders = [self / child.name for child in self.children() if child.is_folder]
            run_each(True, lambda folder: folder._remove_with_folders(check), folders)
        self.remove_object(check)

    def remove_keys(self, keys: Iterable[str], check: Check = unchecked) -> None:
        """Delete these objects below this folder, a page at a time."""
        whole = ((self / key).key for key in keys)
        pages = iter(lambda: list(islice(whole, _PAGE)), [])
        run_each(True, lambda page: self._delete(page, check), pages, 2**20)

    def remove_object(self, check: Check) -> None:
        """Delete this object alone, on the calling thread."""
        self._delete([self.key], check)

    def _delete(self, page: list[str], check: Check) -> None:
        try:
            request(str(self), "delete", lambda: obstore.delete(self.store(), page), check)
        except FileNotFoundError:
            # obstore stops at the first key that is absent, which some services report.
            run_each(True, lambda key: self._delete([key], check), page if page[1:] else [])
        for key in page:
            BucketPath(self.bucket, key).forget()

    def forget(self) -> None:
        """Drop what is cached of this object, and of the folders that hold it."""
        known, key = cache(), self.key
        while key:
            known.forget(BucketPath(self.bucket, key))
            key = key.rpartition("/")[0]
