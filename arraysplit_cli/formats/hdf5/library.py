"""Opening files with h5py, and making sense of its errors."""

import ctypes
import errno
import os
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

import h5py
from h5py import h5d, h5f, h5fd, h5g, h5o, h5p
from h5py._objects import ObjectID, phil

from arraysplit_cli.errors import Refusal
from arraysplit_cli.storage import is_url, locate
from arraysplit_cli.storage.base import Stream

T = TypeVar("T")
H5 = Any
"""This stands for any object of h5py, which has no type annotations."""

LOCK: AbstractContextManager[Any] = phil
"""Every call of h5py takes this lock, which is reentrant."""
METADATA_CACHE_BYTES = 2**20
OPEN_FILE_BYTES = 5 * 2**19
"""An open file takes this much with a few open datasets, and its cache as that lies in memory."""
ORIGIN = "${ORIGIN}"
"""In a prefix for file names, this stands for the folder of the file that holds the dataset."""
_VIRTUAL_CACHE_BYTES = 8 * 2**20
_scratch_numbers = count()


class Damage(ValueError):
    """HDF5 has described something impossible, which it might crash on if asked to use it."""


class cached_under_lock(cached_property[T]):
    """Python 3.11's `cached_property` holds a lock of its own while it computes. Taken before
    `LOCK` by one thread and after it by another, the two would wait for each other for ever."""

    if not TYPE_CHECKING:  # The types are those of the base class.

        def __get__(self, instance, owner=None):
            with LOCK:
                return super().__get__(instance, owner)


@contextmanager
def translated(problem: str) -> Iterator[None]:
    """The system's errors become OSError again; the rest are refusals that begin with `problem`."""
    try:
        yield
    except (KeyError, NotImplementedError, OSError, RuntimeError, TypeError, ValueError) as error:
        text = f"{error} {error.__context__ or ''}"
        if "unable to lock" in text:
            if _is_locked(text):
                raise Refusal(f"{problem}: another program has it open for writing.") from error
            raise Refusal(
                f"{problem}: its file system has no locks. Set HDF5_USE_FILE_LOCKING=FALSE."
            ) from error
        if number := re.search(r"errno = ([1-9]\d*)", text):
            raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
        if isinstance(error, OSError) and error.errno:
            raise
        if isinstance(error, Damage):
            raise Refusal(f"{problem}: it is damaged: {error}.") from error
        cause = re.fullmatch(r"[^(]*\((.*)\)'?", str(error), re.DOTALL)
        raise Refusal(f"{problem}: {cause[1] if cause else error}") from error


def _is_locked(message: str) -> bool:
    """Return whether HDF5 failed to lock a file because another program holds the lock."""
    return f"errno = {errno.EWOULDBLOCK}," in message


def open_file(path: str, lock: bool = True) -> H5:
    """Open a file for reading, and without a lock where its file system has none."""
    if is_url(path):
        return open_stream(Stream(locate(path).open()))
    try:
        return h5py.File(h5f.open(os.fsencode(path), h5f.ACC_RDONLY, fapl=_access(lock, False)))
    except OSError as error:
        if not lock or "unable to lock" not in str(error) or _is_locked(str(error)):
            raise
    return open_file(path, lock=False)


def open_stream(stream: Stream, write: bool = False) -> H5:
    """Open a file that HDF5 reads through `stream`. It would look there for any other file too, so
    no link to one may be followed."""
    fapl = _access(False, write).copy()
    fapl.set_fileobj_driver(h5fd.fileobj_driver, stream)
    flags = h5f.ACC_RDWR if write else h5f.ACC_RDONLY
    return h5py.File(h5f.open(os.fsencode(stream.file.path), flags, fapl=fapl))


def create_file(path: str, creation: H5) -> H5:
    fapl = _access(lock=False, write=True)
    return h5py.File(h5f.create(os.fsencode(path), h5f.ACC_EXCL, fapl=fapl, fcpl=creation))


def memory_file() -> H5:
    """Create a file that exists in memory only."""
    name = os.path.join(os.devnull, str(next(_scratch_numbers)))  # No real file has this name.
    return h5py.File(name, "x", driver="core", backing_store=False, libver=("v108", "latest"))


@cache
def _access(lock: bool, write: bool) -> H5:
    fapl = h5p.create(h5p.FILE_ACCESS)
    fapl.set_file_locking(lock, ignore_when_disabled=True)
    # Chunks pass whole, so a cache gains nothing; and a cached write that meets a full disk
    # crashes the library.
    fapl.set_cache(0, 0, 0, 0.75)
    if write:
        fapl.set_sieve_buf_size(0)
        # 1.8 is the oldest version that holds attributes over 64 KiB.
        fapl.set_libver_bounds(h5f.LIBVER_V18, h5f.LIBVER_LATEST)
    sizes = fapl.get_mdc_config()
    sizes.set_initial_size = True
    sizes.initial_size = sizes.min_size = sizes.max_size = METADATA_CACHE_BYTES
    fapl.set_mdc_config(sizes)
    return fapl


def call(function: str, *arguments: Any) -> None:
    """Call one of the C library's functions, with h5py's identifiers and ctypes' values."""
    raw = [ctypes.c_int64(a.id) if isinstance(a, ObjectID) else a for a in arguments]
    with LOCK:
        if getattr(_c_library(), function)(*raw) < 0:
            raise RuntimeError(f"{function} failed")


def chunk_sizer(dataset: H5) -> Callable[[Sequence[int]], int | None]:
    """Return a function that gives the stored size of the chunk at an origin, or None if there is
    no such chunk. Its caller must hold `LOCK`."""
    function, number = _c_library().H5Dget_chunk_storage_size, ctypes.c_int64(dataset.id)
    pack, size = struct.Struct(f"{dataset.rank}Q").pack, (ctypes.c_uint64 * 1)()
    # Any call of h5py, such as `valid`, also stops HDF5 from printing this thread's errors.
    return lambda at: size[0] if dataset.valid and function(number, pack(*at), size) >= 0 else None


@cache
def _c_library() -> ctypes.CDLL:
    # Symbols are also looked up in what a module is linked to, which is h5py's own libhdf5.
    # The calls are brief, so they keep the GIL.
    return ctypes.PyDLL(h5f.__file__)


def encoded(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def decoded(name: bytes | str) -> str:
    return name if isinstance(name, str) else name.decode("utf-8", "surrogateescape")


def file_name(identifier: H5) -> str:
    """Return the path of the file that holds an object, as that file was opened."""
    return os.fsdecode(h5f.get_name(identifier))


def dataset_access(prefix: str) -> H5:
    """Return the properties for reading a dataset whose values lie in other files."""
    access = h5p.create(h5p.DATASET_ACCESS)
    access.set_efile_prefix(os.fsencode(prefix))
    # The chunks of a virtual dataset's sources are not known, so slabs cut through them.
    access.set_chunk_cache(521, _VIRTUAL_CACHE_BYTES, 0.75)
    return access


def open_object(file: H5, path: str, opener: Callable[..., H5] = h5o.open) -> H5:
    """Return the identifier of an object in the file that has the identifier `file`."""
    try:
        return opener(file, encoded(f"/{path}"))
    except KeyError as error:
        if "prefix does not match" not in str(error):
            raise
    # A dataset that is open already can only be opened again with the same prefix.
    return h5d.open(file, encoded(f"/{path}"), dataset_access(ORIGIN))


def node_at(file: H5, path: str) -> H5:
    """Return `file[path]`, in a fifth of the time that h5py takes."""
    identifier = open_object(file.id, path)
    if isinstance(identifier, h5d.DatasetID):
        return h5py.Dataset(identifier)
    return (h5py.Group if isinstance(identifier, h5g.GroupID) else h5py.Datatype)(identifier)
