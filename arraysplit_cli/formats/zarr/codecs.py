"""How Zarr's codecs are run: the common ones here, within a known size, and the rest by zarr."""

import json
import re
import threading
import warnings
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats import codecs
from arraysplit_cli.formats.chunked import EncodedChunk
from arraysplit_cli.model.elements import is_text, map_elements, string_bytes, string_text
from arraysplit_cli.model.layout import DType, Values

BLOSC_SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")
_INTEGER = range(-(2**31), 2**31)
_BLOSC_NAMES = ("blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd")
_VALID_SETTINGS: dict[str, dict[str, Container[Any]]] = {
    "bytes": {"endian": ("little", "big")},
    "gzip": {"level": range(-1, 13)},
    "zlib": {"level": range(-1, 13)},
    "bz2": {"level": range(1, 10)},
    "zstd": {"level": _INTEGER},
    "lz4": {"acceleration": _INTEGER},
    "shuffle": {"elementsize": range(2**31)},
    "blosc": {
        "cname": _BLOSC_NAMES,
        "clevel": range(10),
        "shuffle": (-1, 0, 1, 2, *BLOSC_SHUFFLES),
        "typesize": range(2**31),
        "blocksize": range(2**31),
    },
}
_CHANGING_WARNINGS = threading.Lock()
"""`warnings.catch_warnings` leaves its filter behind if two threads overlap in it."""


def repaired_settings(name: str, settings: dict[str, Any], dtype: DType) -> dict[str, Any]:
    """Return a codec's settings as every reader understands them, or raise ValueError.

    netCDF-C writes numbers as text, and 0 for "the size of an element", which numcodecs takes
    for "do not shuffle".
    """
    settings = dict(settings)
    for key, valid in _VALID_SETTINGS.get(name, {}).items():
        if (value := settings.get(key)) is None:
            continue
        if re.fullmatch(r"-?[0-9]+(\.0)?", str(value)):
            value = settings[key] = int(float(value))
        if (
            not isinstance(value, int if isinstance(valid, range) else int | str)
            or value not in valid
        ):
            raise ValueError(f"its {name} codec has the impossible {key} {value!r}")
    if name == "shuffle" and settings.get("elementsize") == 0 and not dtype.hasobject:
        settings["elementsize"] = dtype.itemsize
    return settings


def step_for(name: str, settings: dict[str, Any], dtype: DType) -> codecs.Step | None:
    settings = {key: value for key, value in settings.items() if value is not None}
    match name:
        case "gzip" | "zlib":
            return codecs.Deflate(settings.get("level", 1), gzip=name == "gzip")
        case "zstd":
            return codecs.Zstd(settings.get("level", 0), bool(settings.get("checksum")))
        case "blosc":
            shuffle = settings.get("shuffle", 1)
            size = settings.get("typesize") or (1 if dtype.hasobject else dtype.itemsize)
            return codecs.Blosc(
                settings.get("cname", "lz4"),
                settings.get("clevel", 5),
                BLOSC_SHUFFLES.index(shuffle) if isinstance(shuffle, str) else shuffle,
                size,
                settings.get("blocksize", 0),
            )
        case "shuffle" if settings.get("elementsize", 4) > 0:
            return codecs.Shuffle(settings.get("elementsize", 4))
        case "crc32c" | "fletcher32" if settings.get("location") in (None, "end"):
            return codecs.Checksum(name)
        case "bz2" | "lzma" | "lz4":
            return codecs.OfNumcodecs(settings | {"id": name})
    return None


class LibraryCodec:
    """Runs any codec that the zarr library has, by way of an array of one chunk in memory."""

    def __init__(
        self, document: str, key: str, dtype: DType, outer: Sequence[codecs.Step], most: int
    ) -> None:
        """`document` describes that array, and `key` names its chunk. The `outer` steps follow."""
        from zarr.core.buffer import default_buffer_prototype

        self.document = document
        self.key = key
        self.dtype = dtype
        self.outer = outer
        self.most = most
        self.buffer = default_buffer_prototype().buffer.from_bytes
        self._of_thread = threading.local()
        try:
            self._array()
        except Exception as error:
            raise Refusal(f"the zarr library cannot set up its codecs: {error}") from error

    def _array(self) -> tuple[Any, dict[str, Any]]:
        """Return the calling thread's own array, and the objects that it is stored in."""
        if not hasattr(self._of_thread, "array"):
            import zarr.storage

            objects: dict[str, Any] = {}
            path = zarr.storage.StorePath(zarr.storage.MemoryStore(objects))
            # The library's own test for an empty chunk takes every NaN for the same.
            config: Any = {"write_empty_chunks": True}
            # zarr warns of codecs outside the specification, but the user did not choose these.
            with _CHANGING_WARNINGS, warnings.catch_warnings(action="ignore"):
                array = zarr.Array(zarr.AsyncArray(json.loads(self.document), path, config))
            self._of_thread.array, self._of_thread.objects = array, objects
        return self._of_thread.array, self._of_thread.objects

    def decode(self, stored: EncodedChunk) -> Values:
        data = stored.data
        for step in reversed(self.outer):
            data = step.decode(data, self.most)
        array, objects = self._array()
        objects[self.key] = self.buffer(bytes(data))
        try:
            return np.asarray(array[...], self.dtype)
        finally:
            objects.clear()

    def encode(self, values: Values) -> EncodedChunk:
        if self.dtype.hasobject:
            text = is_text(self.dtype)
            values = map_elements(string_text if text else string_bytes, values)
        array, objects = self._array()
        array[...] = values
        data = objects.pop(self.key).to_bytes()
        for step in self.outer:
            data = step.encode(data)
        return EncodedChunk(data)
