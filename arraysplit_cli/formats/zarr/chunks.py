"""Where an array's stored chunks lie: each in an object, or many in a shard."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.formats.chunked import CodedArray, EncodedChunk
from arraysplit_cli.formats.codecs import Checksum
from arraysplit_cli.formats.zarr.listing import Listing
from arraysplit_cli.formats.zarr.metadata import Metadata
from arraysplit_cli.model.box import Box, Shape, cell
from arraysplit_cli.model.contents import child_of, parent_of
from arraysplit_cli.model.elements import from_bytes
from arraysplit_cli.model.layout import Values
from arraysplit_cli.storage import Location

_ABSENT = 2**64 - 1
_MAX_INDEX_BYTES = 2**26
_CRC32C = Checksum("crc32c")


def write_object(root: Location, key: str, data: Any, offset: int = 0, last: bool = True) -> None:
    """Write `data` into an object of a store. If it is the `last` data, the object ends there.

    The object is not emptied first, so a task that runs twice at once does no harm.
    """
    try:
        file = (root / key).open("create")
    except FileNotFoundError:
        _make_folders(root, parent_of(key))
        file = (root / key).open("create")
    with file:
        file.write(data, offset)
        if last and file.size > offset + len(data):
            file.resize(offset + len(data))


def _make_folders(root: Location, key: str) -> None:
    """The store's own folder is never made, so that a late writer cannot bring it back."""
    if key:
        with suppress(FileExistsError):
            try:
                (root / key).make_folder()
            except FileNotFoundError:
                _make_folders(root, parent_of(key))
                (root / key).make_folder()


class LooseChunks:
    lock: AbstractContextManager[Any] = nullcontext()

    def __init__(self, root: Location, path: str, metadata: Metadata) -> None:
        self.root, self.path, self.metadata = root, path, metadata
        self.most = metadata.most_chunk_bytes
        self.listing = Listing(root / path, metadata)

    def key(self, index: Shape) -> str:
        return child_of(self.path, self.metadata.key(index))

    def name(self, index: Shape) -> str:
        return f"the chunk {self.root / self.key(index)}"

    def get(self, index: Shape) -> EncodedChunk | None:
        data = (self.root / self.key(index)).read(self.most)
        if data is None:
            self.listing.has_gaps = True
            return None
        if not data:
            raise Refusal(f"{self.name(index)} is corrupt: it is empty.")
        return EncodedChunk(data)

    def put(self, index: Shape, stored: EncodedChunk | None) -> None:
        if stored is not None:
            write_object(self.root, self.key(index), stored.data)


@dataclass
class _GrowingShard:
    index: Values
    awaited: int
    end: int


class ShardedChunks(LooseChunks):
    """Shards are read and written a chunk at a time, so their size costs no memory.

    One thread puts all chunks of a shard; the last one writes the index.
    """

    def __init__(self, root: Location, path: str, metadata: Metadata) -> None:
        super().__init__(root, path, metadata)
        assert metadata.sharding is not None
        self.counts = tuple(s // c for s, c in zip(metadata.grid, metadata.chunk, strict=True))
        self.checked = len(metadata.sharding["index_codecs"]) > 1
        self.index_first = metadata.sharding.get("index_location") == "start"
        self.index_bytes = 16 * prod(self.counts) + (4 if self.checked else 0)
        if self.index_bytes > _MAX_INDEX_BYTES:
            raise Refusal(
                f"a shard of {prod(self.counts):,} chunks is past the limit of "
                f"{_MAX_INDEX_BYTES // 16:,}."
            )
        cached = max(min(256, 2**22 // self.index_bytes), 2)
        self._index = lru_cache(maxsize=cached)(self._read_index)
        self._growing: dict[Shape, _GrowingShard] = {}

    def _locate(self, index: Shape) -> tuple[Shape, Shape]:
        pairs = list(map(divmod, index, self.counts))
        return tuple([pair[0] for pair in pairs]), tuple([pair[1] for pair in pairs])

    def name(self, index: Shape) -> str:
        shard, place = self._locate(index)
        return f"chunk {place} of the shard {self.root / self.key(shard)}"

    def get(self, index: Shape) -> EncodedChunk | None:
        shard, place = self._locate(index)
        if (table := self._index(shard)) is None:
            return None
        start, count = table[place].tolist()
        if start == count == _ABSENT:
            return None
        if not 0 < count <= self.most or start >= 2**62:
            raise Refusal(f"{self.name(index)} is corrupt: it claims {count:,} bytes at {start:,}.")
        with (self.root / self.key(shard)).open() as file:
            return EncodedChunk(file.read(start, count))

    def _read_index(self, shard: Shape) -> Values | None:
        location = self.root / self.key(shard)
        if (status := location.status()) is None:
            self.listing.has_gaps = True
            return None
        if (size := status.size) < self.index_bytes:
            raise Refusal(f"the shard {location} is truncated: it has {size} bytes.")
        start = 0 if self.index_first else size - self.index_bytes
        with naming(str(location), "read"), location.open() as file:
            data = bytes(file.read(start, self.index_bytes))
        if self.checked and _CRC32C.encode(data[:-4]) != data:
            raise Refusal(f"the shard {location} is corrupt: its index is damaged.")
        return from_bytes(data, np.dtype("<u8"), (*self.counts, 2))

    def put(self, index: Shape, stored: EncodedChunk | None) -> None:
        shard, place = self._locate(index)
        growing = self._growing.get(shard) or self._begin(shard)
        if stored is not None:
            write_object(self.root, self.key(shard), stored.data, growing.end, last=False)
            growing.index[place] = growing.end, len(stored.data)
            growing.end += len(stored.data)
        growing.awaited -= 1
        if not growing.awaited:
            del self._growing[shard]
            if (growing.index != _ABSENT).any():
                data = growing.index.tobytes()
                data = _CRC32C.encode(data) if self.checked else data
                offset = 0 if self.index_first else growing.end
                write_object(self.root, self.key(shard), data, offset, last=not self.index_first)

    def _begin(self, shard: Shape) -> _GrowingShard:
        box = cell(shard, self.metadata.grid).meet(Box.of(self.metadata.shape))
        growing = self._growing[shard] = _GrowingShard(
            np.full((*self.counts, 2), _ABSENT, "<u8"),
            awaited=prod(map(len, box.cell_ranges(self.metadata.chunk))),
            end=self.index_bytes if self.index_first else 0,
        )
        return growing


class ZarrArray(CodedArray):
    """An array that passes over its absent chunks without asking for each."""

    chunks: LooseChunks

    def sparse_chunks(self, box: Box) -> Collection[Shape] | None:
        objects, grid = self.chunks.listing.few_in(box), self.chunks.metadata.grid
        if objects is None:
            return None
        return dict.fromkeys(
            i for at in objects for i in cell(at, grid).meet(box).cells(self.chunk)
        )

    def is_absent(self, box: Box) -> bool:
        return self.chunks.listing.has_none_in(box)

    def stored_bytes(self, box: Box) -> int:
        return self.chunks.listing.bytes_in(box)
