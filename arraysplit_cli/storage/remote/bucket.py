"""Objects in S3, Google Cloud Storage and Azure. A folder is the prefix that some keys share."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain, islice
from typing import Any

import obstore

from arraysplit_cli.errors import SystemRefusal, UsageError
from arraysplit_cli.storage import session
from arraysplit_cli.storage.base import Child, File, Location, Mode, Status
from arraysplit_cli.storage.overlap import run_each
from arraysplit_cli.storage.remote.cache import cache
from arraysplit_cli.storage.remote.clients import client
from arraysplit_cli.storage.remote.failures import not_found, request, translated
from arraysplit_cli.storage.remote.objects import RemotePath, Version, status_of
from arraysplit_cli.storage.remote.pieces import PieceFile

_PAGE = 1000
_MOST_SWEEPS = 5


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

    @property
    def store(self) -> Any:
        return client(session.current(), self.bucket)

    def get(self, **options: Any) -> Any:
        if not self.key:
            raise not_found()
        return obstore.get(self.store, self.key, options=options)  # type: ignore[arg-type]

    def head(self) -> Status | None:
        with suppress(FileNotFoundError):
            return request(str(self), "read", lambda: status_of(self.get(head=True).meta))
        return None

    def _key_below(self, whole_key: str) -> str:
        """Return a listed key as it is seen from this folder."""
        return whole_key[len(self.key) + 1 :] if self.key else whole_key

    def _is_folder(self) -> bool:
        return any(True for _ in self.files()) or not self.key

    def files(self) -> Iterator[tuple[str, Status]]:
        last = None
        pages: Iterator[Any] | None = None

        def next_page() -> Any:
            """A listing that has failed goes on after the last key that it gave."""
            nonlocal pages
            own, pages = pages, None
            own = own or iter(obstore.list(self.store, self.key, offset=last, chunk_size=_PAGE))
            page, pages = next(own, None), own
            return page

        while page := request(str(self), "list", next_page):
            last = page[-1]["path"]
            # Consoles make a folder as an empty object, whose key loses its slash here.
            found = ((self._key_below(meta["path"]), meta) for meta in page)
            yield from ((key, status_of(meta)) for key, meta in found if key)

    def children(self) -> Iterator[Child]:
        listed = request(
            str(self), "list", lambda: obstore.list_with_delimiter(self.store, self.key)
        )
        if self.key and not (listed["objects"] or listed["common_prefixes"]):
            raise not_found()
        yield from (Child(self._key_below(prefix), True) for prefix in listed["common_prefixes"])
        names = (self._key_below(meta["path"]) for meta in listed["objects"])
        yield from (Child(name, False) for name in names if name)

    def tags(self) -> dict[str, str]:
        """Return the version of each object that lies directly in this folder."""
        listed = request(
            str(self), "list", lambda: obstore.list_with_delimiter(self.store, self.key)
        )
        return {self._key_below(meta["path"]): status_of(meta).tag for meta in listed["objects"]}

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
        return own.size if own else sum(status.size for _, status in self.files())

    def open_shared(self, mode: Mode = "read") -> File:
        return PieceFile(self)

    def write(self, data: Any) -> None:
        self.write_if("overwrite", data)

    def write_if(self, condition: str | Version, data: Any) -> Version:
        """With "create" there must be no such object, and with a version it must have that one."""
        if isinstance(condition, dict):
            condition = {name: value for name, value in condition.items() if value}
        with translated(str(self), "write"):
            done = obstore.put(self.store, self.key, data, mode=condition, use_multipart=False)  # type: ignore[arg-type]
        self.forget()
        return {"e_tag": done["e_tag"], "version": done["version"]}

    def can_copy(self, source: Location) -> bool:
        return isinstance(source, BucketPath) and source.bucket == self.bucket

    def copy_from(self, source: Location) -> None:
        assert isinstance(source, BucketPath)
        request(
            f"{source} to {self}", "copy", lambda: obstore.copy(self.store, source.key, self.key)
        )
        self.forget()

    def make_folder(self) -> None:
        return

    def remove(self) -> None:
        self.empty()
        if self.head():
            self.remove_keys([""])

    def empty(self) -> None:
        """Delete all objects below this folder, until a listing shows that they are gone."""
        for _ in range(_MOST_SWEEPS):
            keys = (key for key, _ in self.files())
            if (first := next(keys, None)) is None:
                return
            self.remove_keys(chain([first], keys))
        raise SystemRefusal(
            f"cannot delete {self}: it still holds {first}. Is another program writing there?"
        )

    def remove_keys(self, keys: Iterable[str]) -> None:
        """Delete these objects below this folder, a page at a time."""

        def delete(page: list[str]) -> None:
            try:
                request(str(self), "delete", lambda: obstore.delete(self.store, page))
            except FileNotFoundError:
                # obstore stops at the first key that is absent, which some services report.
                run_each(True, lambda key: delete([key]), page if page[1:] else [])
            for key in page:
                BucketPath(self.bucket, key).forget()

        whole = ((self / key).key for key in keys)
        run_each(True, delete, iter(lambda: list(islice(whole, _PAGE)), []), 2**20)

    def forget(self) -> None:
        """Drop what is cached of this object, and of the folders that hold it."""
        known, key = cache(), self.key
        while key:
            known.forget(BucketPath(self.bucket, key))
            key = key.rpartition("/")[0]
