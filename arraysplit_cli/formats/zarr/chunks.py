"""Where an array's stored chunks lie: each in an object, or many in a shard."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from math import prod
from typing import Any, TypeVar

import numpy as np

from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.formats.chunked import ChunkRange, Chunks, CodedArray, EncodedChunk, read_chunks
from arraysplit_cli.formats.codecs import Checksum
from arraysplit_cli.formats.zarr.listing import Listing
from arraysplit_cli.formats.zarr.metadata import Metadata
from arraysplit_cli.model.box import Box, Shape, cell
from arraysplit_cli.model.contents import child_of, parent_of
from arraysplit_cli.model.elements import from_bytes
from arraysplit_cli.model.layout import Values
from arraysplit_cli.storage import Location, each
from arraysplit_cli.storage.overlap import WINDOW_BYTES, run_each

T = TypeVar("T")

_ABSENT = 2**64 - 1
_MAX_INDEX_BYTES = 2**26
_CRC32C = Checksum("crc32c")


def write_part(root: Location, key: str, data: Any, offset: int = 0, last: bool = True) -> None:
    """Write `data` into an object of a store. If it is the `last` data, the object ends there.

    The object is not emptied first, so a task that runs twice at once does no harm. In a bucket,
    it appears only once it is completed.
    """
    with _in_its_folder(root, key, lambda location: location.open("create")) as file:
        file.write(data, offset)
        if last and file.size > offset + len(data):
            file.resize(offset + len(data))


def _in_its_folder(root: Location, key: str, create: Callable[[Location], T]) -> T:
    try:
        return create(root / key)
    except FileNotFoundError:
        _make_folders(root, parent_of(key))
        return create(root / key)


def _make_folders(root: Location, key: str) -> None:
    """The store's own folder is never made, so that a late writer cannot bring it back."""
    if key:
        with suppress(FileExistsError):
            try:
                (root / key).make_folder()
            except FileNotFoundError:
                _make_folders(root, parent_of(key))
                (root / key).make_folder()


class LooseChunks(Chunks):
    def __init__(self, root: Location, path: str, metadata: Metadata) -> None:
        self.root, self.path, self.metadata = root, path, metadata
        self.most, self.is_remote = metadata.most_chunk_bytes, root.is_remote
        self.chunk_bytes = prod(metadata.chunk) * metadata.dtype.itemsize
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
            _in_its_folder(self.root, self.key(index), lambda place: place.write(stored.data))

    def get_many(self, indices: Iterable[Shape]) -> Iterator[EncodedChunk | None]:
        return each(self.is_remote, self.get, indices, self.chunk_bytes)

    def put_many(self, chunks: Iterable[tuple[Shape, EncodedChunk | None]]) -> None:
        run_each(self.is_remote, lambda pair: self.put(*pair), chunks, self.chunk_bytes)

    def copy(self, source: Chunks, ours: Iterable[Shape], theirs: Iterable[Shape]) -> None:
        if type(source) is not LooseChunks or not self.root.can_copy(source.root):
            return super().copy(source, ours, theirs)

        def copy_on_server(pair: tuple[Shape, Shape]) -> None:
            with suppress(FileNotFoundError):  # An absent chunk stays absent.
                (self.root / self.key(pair[0])).copy_from(source.root / source.key(pair[1]))

        return run_each(True, copy_on_server, zip(ours, theirs, strict=True))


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

    put_many, copy = Chunks.put_many, Chunks.copy

    def get(self, index: Shape) -> EncodedChunk | None:
        if (found := self._range(index)) is None:
            return None
        with (self.root / self.key(self._locate(index)[0])).open() as file:
            return EncodedChunk(file.read(found.offset, found.nbytes))

    def get_many(self, indices: Iterable[Shape]) -> Iterator[EncodedChunk | None]:
        if not self.is_remote:
            return map(self.get, indices)
        step = max(WINDOW_BYTES // self.chunk_bytes, 1)
        listed = iter(indices)
        batches = iter(lambda: list(islice(listed, step)), [])
        return (chunk for batch in batches for chunk in self._fetched(batch))

    def _fetched(self, indices: list[Shape]) -> Iterator[EncodedChunk | None]:
        """Fetch these chunks a shard at a time, so that neighbours share their requests."""

        def from_shard(group: tuple[Shape, list[Shape]]) -> dict[Shape, EncodedChunk | None]:
            shard, own = group
            if not any(ranges := list(map(self._range, own))):
                return {}
            with naming(str(location := self.root / self.key(shard)), "read"):
                return dict(zip(own, read_chunks(location.open(), ranges), strict=True))

        groups: dict[Shape, list[Shape]] = {}
        for index in indices:
            groups.setdefault(self._locate(index)[0], []).append(index)
        found: dict[Shape, EncodedChunk | None] = {}
        for chunks in each(len(groups) > 1, from_shard, groups.items()):
            found |= chunks
        return map(found.get, indices)

    def _range(self, index: Shape) -> ChunkRange | None:
        shard, place = self._locate(index)
        if (table := self._index(shard)) is None:
            return None
        start, count = table[place].tolist()
        if start == count == _ABSENT:
            return None
        if not 0 < count <= self.most or start >= 2**62:
            raise Refusal(f"{self.name(index)} is corrupt: it claims {count:,} bytes at {start:,}.")
        return ChunkRange(start, count)

    def _read_index(self, shard: Shape) -> Values | None:
        location = self.root / self.key(shard)
        # A remote status would also ask whether a folder has the name.
        if (self.is_remote and not location.is_file()) or (status := location.status()) is None:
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
            write_part(self.root, self.key(shard), stored.data, growing.end, last=False)
            growing.index[place] = growing.end, len(stored.data)
            growing.end += len(stored.data)
        growing.awaited -= 1
        if not growing.awaited:
            del self._growing[shard]
            if (growing.index != _ABSENT).any():
                data = growing.index.tobytes()
                data = _CRC32C.encode(data) if self.checked else data
                offset = 0 if self.index_first else growing.end
                write_part(self.root, self.key(shard), data, offset, last=not self.index_first)
                (self.root / self.key(shard)).complete()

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
