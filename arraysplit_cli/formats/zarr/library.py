"""Any codec that the zarr library has, by way of an array of one chunk in memory."""

import json
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.chunked import Stored
from arraysplit_cli.formats.codecs import Step
from arraysplit_cli.plan.elements import is_text, map_elements, string_bytes, string_text
from arraysplit_cli.plan.layout import Values

if TYPE_CHECKING:
    from arraysplit_cli.formats.zarr.metadata import Metadata

# They tell whoever chooses a codec that it is not in the specification. Here the source chose.
warnings.filterwarnings("ignore", module="zarr|numcodecs")
# The library's own test for an empty chunk takes every NaN for the same.
zarr.config.set({"array.write_empty_chunks": True})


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
        self.version: Any = metadata.version
        self.buffer = default_buffer_prototype().buffer.from_bytes
        name = "zarr.json" if metadata.version == 3 else ".zarray"
        self.objects = {name: self.buffer(json.dumps(document).encode())}
        self.key = metadata.key((0,) * len(metadata.chunk))
        try:
            self._open(dict(self.objects))
        except Exception as error:
            raise Refusal(f"the zarr library cannot set up its codecs: {error}") from error

    def _open(self, objects: Any) -> Any:
        return zarr.open_array(MemoryStore(objects), zarr_format=self.version, mode="r+")

    def decode(self, stored: Stored) -> Values:
        data = stored.data
        for step in reversed(self.outer):
            data = step.decode(data, self.most)
        array = self._open(self.objects | {self.key: self.buffer(bytes(data))})
        return np.asarray(array[...], self.dtype)

    def encode(self, values: Values) -> Stored:
        if self.dtype.hasobject:
            text = is_text(self.dtype)
            values = map_elements(string_text if text else string_bytes, values)
        objects = dict(self.objects)
        self._open(objects)[...] = values
        data = objects[self.key].to_bytes()
        for step in self.outer:
            data = step.encode(data)
        return Stored(data)
