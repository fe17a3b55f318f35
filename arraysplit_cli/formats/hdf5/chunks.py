"""The stored chunks of a dataset, which pass in and out of HDF5 undecoded."""

from math import prod
from operator import mul

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.chunked import Chunks, EncodedChunk
from arraysplit_cli.formats.hdf5 import filters
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.library import LOCK, chunk_sizer, translated
from arraysplit_cli.formats.hdf5.writing import OutputStream
from arraysplit_cli.model.box import Shape

_FILTER_HEADER_BYTES = 2**16
_LEAST_DEFERRED_BYTES = 2**16
"""A smaller chunk is written in less time than it takes to put that off."""


class RawChunks(Chunks):
    """A dataset's stored chunks. They are found by position, as HDF5 lists some files wrongly."""

    lock = LOCK

    def __init__(self, dataset: Dataset, where: str, output: OutputStream | None = None) -> None:
        """Only the chunks of an `output` can be written."""
        self._output = output
        self.id, self.chunk, self.where = dataset.id, dataset.chunk or (), where
        # No filter makes a chunk much larger, and a stored address is at most two pointers long.
        self._most = 3 * prod(self.chunk) * dataset.type.get_size() + _FILTER_HEADER_BYTES
        self._has_index: bool | None = None
        self._size_at = chunk_sizer(dataset.id)
        self._least = 5 if dataset.filters and dataset.filters[-1].id == filters.FLETCHER32 else 1

    @property
    def output(self) -> OutputStream:
        assert self._output is not None
        return self._output

    def name(self, index: Shape) -> str:
        return f"the chunk at {self._origin(index)} of {self.where}"

    def _origin(self, index: Shape) -> Shape:
        return tuple(map(mul, index, self.chunk))

    def locate(self, index: Shape) -> Shape | None:
        """Return a chunk's origin, or None if it is known to be absent. The caller holds `LOCK`.

        An impossible stored size is refused, since HDF5 would allocate and decode by it.
        """
        if self._has_index is None:
            self._has_index = self._has_any()
        if not self._has_index:  # HDF5 would report a junk size for every chunk.
            return None
        size = self._size_at(origin := self._origin(index))
        if size is not None and not self._least <= size <= self._most:
            raise Refusal(f"{self.name(index)} is corrupt: it is said to take {size:,} bytes.")
        return origin

    def _has_any(self) -> bool:
        return bool(self.id.get_num_chunks())

    def get(self, index: Shape) -> EncodedChunk | None:
        try:
            with LOCK:
                if (origin := self.locate(index)) is None:
                    return None
                skipped, data = self.id.read_direct_chunk(origin)
        except Exception as error:
            if "not allocated" in str(error):
                return None
            with translated(f"cannot read {self.name(index)}"):
                raise
        return EncodedChunk(data, skipped)

    def put(self, index: Shape, chunk: EncodedChunk | None) -> None:
        if chunk is None:
            return
        is_large = len(chunk.data) >= _LEAST_DEFERRED_BYTES
        try:
            with self.output.deferring(chunk.data) if is_large else LOCK:
                self.id.write_direct_chunk(self._origin(index), chunk.data, chunk.skipped)
        except Exception:
            with translated("cannot write a chunk"):
                raise
        self.output.check()
