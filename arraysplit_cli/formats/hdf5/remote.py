"""The chunks of a remote HDF5 file, which are found by HDF5 and fetched without it."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from arraysplit_cli.formats.chunked import ChunkRange, EncodedChunk, read_chunks
from arraysplit_cli.formats.hdf5.chunks import RawChunks
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.library import H5, LOCK, translated
from arraysplit_cli.model.box import Shape
from arraysplit_cli.storage import File
from arraysplit_cli.storage.base import Stream


class ChunkFinder(Stream):
    """The stream through which HDF5 reads a file. It lets HDF5 begin to read a chunk, and notes
    the offset in place of answering.

    HDF5's own calls for a chunk's address walk the whole index each time, and list some files
    wrongly. Reading a chunk takes only the path to it.
    """

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._awaited: int | None = None
        self._offsets: list[int] = []

    def find(self, dataset: H5, origin: Shape, nbytes: int | None) -> ChunkRange | None:
        """The caller holds h5py's lock, and has just asked HDF5 for `nbytes`, the chunk's size. So
        the path to the chunk is cached, and the chunk is all that is read."""
        self._awaited, self._offsets = nbytes, []
        try:
            unread = None if nbytes is None else np.empty(nbytes, "u1")
            skipped, _ = dataset.read_direct_chunk(origin, out=unread)
        except RuntimeError as error:
            if "not allocated" in str(error):
                return None
            raise
        finally:
            self._awaited = None
        (offset,) = self._offsets
        assert nbytes is not None
        return ChunkRange(offset, nbytes, skipped)

    def readinto(self, buffer: Any) -> int:
        if self._awaited != len(buffer):
            return super().readinto(buffer)
        self._offsets.append(self.tell())
        return len(buffer)


class RemoteChunks(RawChunks):
    """HDF5 only says where the chunks lie. They are fetched outside its lock, many at a time."""

    lock, is_remote = nullcontext(), True

    def __init__(self, dataset: Dataset, where: str, finder: ChunkFinder) -> None:
        super().__init__(dataset, where)
        self._finder = finder

    def _has_any(self) -> bool:
        """Counting the chunks would fetch the whole index."""
        return bool(self.id.chunk_iter(lambda chunk: True))

    def get_many(self, indices: Iterable[Shape]) -> Iterator[EncodedChunk | None]:
        return read_chunks(self._finder.file, map(self._range, indices))

    def _range(self, index: Shape) -> ChunkRange | None:
        with LOCK, translated(f"cannot read {self.name(index)}"):
            if (origin := self.locate(index)) is None:
                return None
            return self._finder.find(self.id, origin, self._size_at(origin))
