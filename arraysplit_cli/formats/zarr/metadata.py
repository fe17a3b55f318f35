"""An array's metadata document, of either version, and how its chunks are encoded."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.formats import codecs
from arraysplit_cli.formats.chunked import Codec
from arraysplit_cli.formats.quick_encoders import quickened
from arraysplit_cli.formats.zarr import types
from arraysplit_cli.formats.zarr.codecs import LibraryCodec, repaired_settings, step_for
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.contents import Compression, Storage
from arraysplit_cli.model.elements import BYTE_STRINGS, TEXT
from arraysplit_cli.model.layout import DType, Layout, Order
from arraysplit_cli.model.small_floats import is_small_float

Document = dict[str, Any]
Entry = tuple[str, dict[str, Any]]
"""An entry is a codec's name, without the prefix "numcodecs.", and its settings."""

_COMPRESSORS = {"gzip": "gzip", "zlib": "gzip", "bz2": "bzip2"} | {
    name: name for name in ("zstd", "blosc", "lz4", "lzma", "zfpy", "pcodec")
}
_CHECKSUMS = ("crc32c", "crc32", "adler32", "fletcher32", "jenkins_lookup3")
_STRING_CODECS = {"vlen-utf8": TEXT, "vlen-bytes": BYTE_STRINGS}
_LOSSLESS = {*_COMPRESSORS, *_CHECKSUMS, *_STRING_CODECS} - {"zfpy"} | {
    "bytes", "transpose", "shuffle", "packbits", "base64", "sharding_indexed",
}  # fmt: skip
_KNOWN_KEYS = {
    "group": {"zarr_format", "node_type", "attributes", "consolidated_metadata"},
    "array": {
        "zarr_format", "node_type", "attributes", "shape", "data_type", "chunk_grid",
        "chunk_key_encoding", "fill_value", "codecs", "storage_transformers", "dimension_names",
    },
}  # fmt: skip


class Node(NamedTuple):
    """An array or a group, as it is stored."""

    document: Document
    attributes: dict[str, Any]


class Metadata:
    """An array's metadata. A bad document raises LookupError, TypeError or ValueError."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.version: int = document["zarr_format"]
        self.shape = _lengths(document["shape"], 0)
        self.sharding: dict[str, Any] | None = None
        if self.version == 2:
            self.grid = self.chunk = self._grid(document["chunks"])
            filters, compressor = document.get("filters") or [], document["compressor"]
            self.codecs = [*filters, compressor] if compressor else list(filters)
            self.prefix, self.separator = "", document.get("dimension_separator") or "."
            if document.get("order", "C") not in ("C", "F"):
                raise ValueError(f"{document['order']!r} is no order")
        else:
            self._read_v3(document)
        if self.separator not in (".", "/"):
            raise ValueError(f"{self.separator!r} is no separator of keys")
        self.entries = [_codec_entry(codec) for codec in self.codecs]
        if _names_pickle(self.codecs):
            raise ValueError("it holds pickled Python objects, which are never loaded")
        self.dtype = self._dtype()
        self.fill = types.fill_from_json(document.get("fill_value"), self.dtype)
        if not (self.fill is None or self.dtype.hasobject or len(self.fill) == self.dtype.itemsize):
            raise ValueError(f"its fill value {document['fill_value']!r} is not one element")
        self._repair_codecs()

    def _repair_codecs(self) -> None:
        """Repair the settings of the codecs, in the document too, since outputs inherit it."""
        repaired = [_repaired(codec, self.dtype) for codec in self.codecs]
        if repaired == self.codecs:
            return
        self.codecs, self.entries = repaired, list(map(_codec_entry, repaired))
        changes: Document = {"codecs": repaired}
        if self.version == 2:
            count = len(self.document.get("filters") or [])
            compressor = repaired[count] if self.document["compressor"] else None
            changes = {"filters": repaired[:count] or None, "compressor": compressor}
        elif self.sharding:
            self.sharding = self.sharding | changes
            changes = {"codecs": [{"name": "sharding_indexed", "configuration": self.sharding}]}
        self.document = self.document | changes

    def _read_v3(self, document: Document) -> None:
        kind, grid = types.named_entry(document["chunk_grid"])
        if kind != "regular" or document.get("storage_transformers"):
            raise ValueError("only regular chunk grids without storage transformers are supported")
        self.grid = self.chunk = self._grid(grid["chunk_shape"])
        keys, settings = types.named_entry(document["chunk_key_encoding"])
        self.prefix = {"default": "c", "v2": ""}[keys]
        self.separator = settings.get("separator", "/" if self.prefix else ".")
        self.codecs = document["codecs"]
        name, sharding = _codec_entry(self.codecs[0])
        if name == "sharding_indexed" and len(self.codecs) == 1 and _has_plain_index(sharding):
            self.sharding, self.codecs = sharding, sharding["codecs"]
            self.chunk = self._grid(sharding["chunk_shape"])
            if any(shard % chunk for shard, chunk in zip(self.grid, self.chunk, strict=True)):
                raise ValueError(f"shards of {self.grid} are no multiple of chunks of {self.chunk}")

    def _grid(self, lengths: Any) -> Shape:
        # zarr 3.1 gives an empty axis chunks of length 0.
        grid = zip(_lengths(lengths, 0), self.shape, strict=True)
        return _lengths([n or int(not length) for n, length in grid], 1)

    def _dtype(self) -> DType:
        settings = dict(self.entries)
        if self.version == 3:
            dtype = types.dtype_from_v3(self.document["data_type"])
            if settings.get("bytes", {}).get("endian") != "big":
                return dtype
            if dtype.name == "bfloat16":
                raise ValueError("its bfloat16 is big-endian, which ml_dtypes does not have")
            return dtype if is_small_float(dtype) else dtype.newbyteorder(">")
        dtype = types.dtype_from_v2(self.document["dtype"])
        if dtype == "<U1" and "_NCZARR_ARRAY" in self.document:
            return np.dtype("S1")  # Up to 4.9.0, netCDF-C gave that type to its one-byte char.
        if not dtype.hasobject:
            return dtype
        if strings := _STRING_CODECS.keys() & settings:
            return _STRING_CODECS[strings.pop()]
        raise ValueError("it holds Python objects that are not strings")

    @cached_property
    def counts(self) -> Shape:
        """How many objects, which are chunks or shards, the array has room for on each axis."""
        return tuple(map(len, Box.of(self.shape).cell_ranges(self.grid)))

    def number(self, index: Sequence[int]) -> int:
        """Return an object's place in row-major order."""
        number = 0
        for i, count in zip(index, self.counts, strict=True):
            number = number * count + i
        return number

    def index(self, number: int) -> Shape:
        counts = self.counts
        return tuple(number // prod(counts[i + 1 :]) % max(n, 1) for i, n in enumerate(counts))

    def key(self, index: Shape) -> str:
        return self._key_template % index

    @property
    def key_pattern(self) -> str:
        """A regular expression that matches the key of every object, with a group for each axis."""
        return re.escape(self._key_template).replace("%d", "(0|[1-9][0-9]*)")

    @cached_property
    def _key_template(self) -> str:
        steps = filter(None, [self.prefix, *["%d"] * len(self.shape)])
        return str(self.separator.join(steps)) or "0"

    @cached_property
    def axes(self) -> Shape:
        """The order in which a chunk's axes are laid out."""
        axes = tuple(range(len(self.shape)))
        if self.document.get("order") == "F":
            return axes[::-1]
        for name, settings in self.entries:
            if name == "transpose":
                order = {"C": range(len(axes)), "F": range(len(axes))[::-1]}.get(
                    str(settings["order"])
                )
                axes = tuple(axes[axis] for axis in order or settings["order"])
        return axes

    @cached_property
    def storage(self) -> Storage:
        names = [name for name, _ in self.entries]
        name, settings = next((e for e in self.entries if e[0] in _COMPRESSORS), ("none", {}))
        shuffle = "shuffle" in names or settings.get("shuffle", 0) not in (0, "noshuffle")
        name = f"blosc-{settings.get('cname', 'lz4')}" if name == "blosc" else name
        level = settings.get("level", settings.get("clevel"))
        checksum = any(own in _CHECKSUMS for own in names) or bool(settings.get("checksum"))
        compression = Compression(_COMPRESSORS.get(name, name), level, shuffle, checksum)
        reversed_axes = tuple(range(len(self.shape)))[::-1]
        order: Order = "F" if len(self.shape) > 1 and self.axes == reversed_axes else "C"
        lossy = any(_is_lossy(entry, self.dtype) for entry in self.entries)
        shards = self.grid if self.sharding else None
        return Storage(order, self.chunk, shards, compression, lossy=lossy)

    @cached_property
    def layout(self) -> Layout:
        turned = self.axes if self.axes != tuple(sorted(self.axes)) else None
        blank = self.fill if any(self.fill or b"") else None
        steps = json.dumps(self.entries, sort_keys=True)
        encoding = self.version, self.dtype, steps, turned, blank
        layout = Layout(self.dtype, "C", False, self.chunk, self.storage.shards, encoding)
        return layout._replace(codec_bytes=self.codec_bytes(encoding=False))

    def codec_bytes(self, encoding: bool) -> int:
        steps = filter(None, (step_for(*entry, self.dtype) for entry in _innermost(self.entries)))
        return codecs.working_bytes(steps, self.chunk, self.dtype, encoding)

    def codec(self, exact_levels: bool = False) -> Codec:
        """Return the chunks' codec. The zarr library runs the steps up to the last uncommon one."""
        steps = [step_for(*entry, self.dtype) for entry in self.entries]
        count = max((i + 1 for i, step in enumerate(steps) if step is None), default=0)
        outer = [step if exact_levels else quickened(step) for step in steps[count:] if step]
        if all(name in ("bytes", "transpose", *_STRING_CODECS) for name, _ in self.entries[:count]):
            pipeline = codecs.StringPipeline if self.dtype.hasobject else codecs.Pipeline
            return pipeline(self.dtype, self.chunk, outer, self.axes)
        document, inner = self.document | {"shape": self.chunk}, self.codecs[:count]
        if self.version == 3:
            grid = {"name": "regular", "configuration": {"chunk_shape": self.chunk}}
            document |= {"chunk_grid": grid, "codecs": inner, "attributes": {}}
        else:
            document |= {"dimension_separator": self.separator}
            if outer:
                document |= {"filters": inner, "compressor": None}
        key = self.key((0,) * len(self.chunk))
        return LibraryCodec(json.dumps(document), key, self.dtype, outer, self.most_chunk_bytes)

    @property
    def most_chunk_bytes(self) -> int:
        """The most that a stored chunk may take. Some filters and nested shards enlarge it."""
        if self.dtype.hasobject:
            return codecs.MAX_STRING_CHUNK_BYTES
        return 32 * prod(self.chunk) * self.dtype.itemsize + 2**16


def check_node(document: Document) -> None:
    """Raise ValueError unless the document is of a known version, and all of it is understood."""
    version = document.get("zarr_format")
    if type(version) is not int or version not in (2, 3):
        raise ValueError(f"its zarr_format is {version!r}, and only 2 and 3 are known")
    if version == 2:  # That version tells readers to ignore keys that they do not know.
        return
    if (kind := document.get("node_type")) not in ("array", "group"):
        raise ValueError(f"its node_type is {kind!r}, and only array and group are known")
    for key, value in document.items():
        is_optional = isinstance(value, dict) and value.get("must_understand") is False
        if key not in _KNOWN_KEYS[kind] and not is_optional:
            raise ValueError(
                f"its metadata has the unknown key {key!r}, which may change what the data means. "
                'If it does not, remove it or give it "must_understand": false'
            )
    if not isinstance(document.get("attributes") or {}, dict):
        raise ValueError("its attributes are no JSON object")


def _codec_entry(codec: Any) -> Entry:
    if isinstance(codec, dict) and "id" in codec:
        return codec["id"], codec
    name, settings = types.named_entry(codec)
    return name.removeprefix("numcodecs."), settings


def _innermost(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield the codecs, with those inside a shard in place of the sharding codec."""
    for name, settings in entries:
        if name == "sharding_indexed":
            yield from _innermost(map(_codec_entry, settings["codecs"]))
        else:
            yield name, settings


def _repaired(codec: Any, dtype: DType) -> Any:
    name, settings = _codec_entry(codec)
    repaired = repaired_settings(name, settings, dtype)
    if settings is codec:
        return repaired
    return codec | {"configuration": repaired} if settings else codec


def _is_lossy(entry: Entry, dtype: DType) -> bool:
    """Whether a codec may change values. An unknown codec counts as lossy."""
    name, settings = entry
    if name == "sharding_indexed":
        return any(_is_lossy(_codec_entry(codec), dtype) for codec in settings["codecs"])
    if name == "delta" and dtype.kind in "iu":
        return np.dtype(settings.get("astype") or dtype).itemsize < dtype.itemsize
    return name not in _LOSSLESS


def _names_pickle(setting: Any) -> bool:
    """Whether the pickle codec is named at any depth, since codecs can hold codecs."""
    if isinstance(setting, dict | list):
        return any(map(_names_pickle, setting.values() if isinstance(setting, dict) else setting))
    return isinstance(setting, str) and setting.rpartition(".")[2].lower() == "pickle"


def _has_plain_index(sharding: dict[str, Any]) -> bool:
    first, *rest = map(_codec_entry, sharding["index_codecs"])
    little = first[0] == "bytes" and first[1].get("endian", "little") == "little"
    return little and [name for name, _ in rest] in ([], ["crc32c"])


def _lengths(numbers: Any, least: int) -> Shape:
    if not all(type(n) is int and least <= n < 2**63 for n in numbers):
        raise ValueError(f"{numbers} is no shape")
    return tuple(numbers)
