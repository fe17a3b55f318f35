"""Any codec that the zarr library has, by way of an array of one chunk in memory."""

import json
import threading
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore, StorePath

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.chunked import Stored
from arraysplit_cli.formats.codecs import Step
from arraysplit_cli.model.elements import is_text, map_elements, string_bytes, string_text
from arraysplit_cli.model.layout import Values

if TYPE_CHECKING:
    from arraysplit_cli.formats.zarr.metadata import Metadata

_CHANGING_WARNINGS = threading.Lock()
"""`warnings.catch_warnings` leaves its filter behind if two threads overlap in it."""


class LibraryCodec:
    def __init__(self, metadata: "Metadata", inner: list[Any], outer: Sequence[Step]) -> None:
        """The library runs the codecs `inner`. The steps `outer` follow them."""
        self.dtype, self.outer, self.most = metadata.dtype, outer, metadata.most_chunk_bytes
        document = metadata.document | {"shape": metadata.chunk}
        if metadata.version == 3:
            grid = {"name": "regular", "configuration": {"chunk_shape": metadata.chunk}}
            document |= {"chunk_grid": grid, "codecs": inner, "attributes": {}}
        else:
            document |= {"dimension_separator": metadata.separator}
            if outer:
                document |= {"filters": inner, "compressor": None}
        self.document = json.dumps(document)
        self.buffer = default_buffer_prototype().buffer.from_bytes
        self._of_thread = threading.local()
        self.key = metadata.key((0,) * len(metadata.chunk))
        try:
            self._array()
        except Exception as error:
            raise Refusal(f"the zarr library cannot set up its codecs: {error}") from error

    def _array(self) -> tuple[Any, dict[str, Any]]:
        """The calling thread's own array, and the objects that it is stored in."""
        if not hasattr(self._of_thread, "array"):
            objects: dict[str, Any] = {}
            path = StorePath(MemoryStore(objects))
            # The library's own test for an empty chunk takes every NaN for the same.
            config: Any = {"write_empty_chunks": True}
            # It warns whoever chooses a codec outside the specification, but the source chose.
            with _CHANGING_WARNINGS, warnings.catch_warnings(action="ignore"):
                array = zarr.Array(zarr.AsyncArray(json.loads(self.document), path, config))
            self._of_thread.array, self._of_thread.objects = array, objects
        return self._of_thread.array, self._of_thread.objects

    def decode(self, stored: Stored) -> Values:
        data = stored.data
        for step in reversed(self.outer):
            data = step.decode(data, self.most)
        array, objects = self._array()
        objects[self.key] = self.buffer(bytes(data))
        try:
            return np.asarray(array[...], self.dtype)
        finally:
            objects.clear()

    def encode(self, values: Values) -> Stored:
        if self.dtype.hasobject:
            text = is_text(self.dtype)
            values = map_elements(string_text if text else string_bytes, values)
        array, objects = self._array()
        array[...] = values
        data = objects.pop(self.key).to_bytes()
        for step in self.outer:
            data = step.encode(data)
        return Stored(data)
