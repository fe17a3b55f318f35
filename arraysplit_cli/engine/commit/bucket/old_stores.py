"""The stores that a job replaces in a bucket. Each stays whole until its successor is begun."""

import threading
from collections.abc import Callable, Iterable, Mapping

from arraysplit_cli import formats
from arraysplit_cli.storage.overlap import run_each
from arraysplit_cli.storage.remote.bucket import BucketPath

_OPENS_A_STORE = (*formats.ZARR_MARKERS, ".zmetadata")


class OldStores:
    def __init__(self, stores: Mapping[int, BucketPath], check: Callable[[], None]) -> None:
        """The keys number the job's outputs. `check` raises if the job may no longer write."""
        self._stores, self._check = dict(stores), check
        self._locks = {file: threading.Lock() for file in stores}

    def spare(self, files: Iterable[int]) -> None:
        """These hold the job's own work by now."""
        for file in files:
            self._stores.pop(file, None)

    def remove(self, file: int) -> None:
        """No thread may write to an output before this has returned, or its chunks could go too."""
        if file in self._stores:
            with self._locks[file]:
                if store := self._stores.get(file):
                    remove_store(store, self._check)
                    del self._stores[file]

    def remove_all(self, files: Iterable[int]) -> None:
        run_each(True, self.remove, [file for file in files if file in self._stores], 2**20)


def remove_store(store: BucketPath, check: Callable[[], None]) -> None:
    """The metadata goes first, since a store that had lost only some chunks would still open."""
    markers = [key for key, _ in store.files() if key.rpartition("/")[2] in _OPENS_A_STORE]
    store.remove_keys((key for key in markers if "/" not in key), check)
    store.remove_keys((key for key in markers if "/" in key), check)
    store.remove(check)
