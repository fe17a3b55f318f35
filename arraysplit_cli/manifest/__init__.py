"""The manifest of a split: a versioned format, which docs/manifest.md describes."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from arraysplit_cli.errors import Refusal, naming, size_text
from arraysplit_cli.manifest import contents as described
from arraysplit_cli.model.contents import Contents
from arraysplit_cli.model.elements import dtype_from_json, dtype_to_json
from arraysplit_cli.model.layout import DType
from arraysplit_cli.partition import Cut, Partition
from arraysplit_cli.partition.cuts import MAX_PARTS
from arraysplit_cli.partition.names import is_plain
from arraysplit_cli.plan.padding import Padding
from arraysplit_cli.storage import AnyPath, locate

if TYPE_CHECKING:
    from arraysplit_cli.manifest.derivation import Derivation

FORMAT = "arraysplit-manifest"
VERSION = 3
SUFFIX = ".manifest.json"
SIDECAR_SUFFIX = ".sidecar"
LIST_NAMES = "rows.npy", "order.npy"
"""These lie in the sidecar. Version 2 had them beside the parts, after the stem and a dot."""
_MAX_BYTES = 2**30
_LINES_AT_ONCE = 256


class Part(NamedTuple):
    path: str
    checksums: Mapping[str, str] | None = None
    """The keys are the source's names for its arrays."""
    inventory: Any = None


class PartArray(NamedTuple):
    """What the parts made of one array."""

    name: str
    dtype: DType


class Manifest(NamedTuple):
    source: str
    """The path is relative to the manifest's folder."""
    stamp: str
    fingerprint: str | None
    """Release 0.1 recorded none."""
    original: Contents
    partition: Partition
    padding: Padding | None
    parts_format: str
    stored: Mapping[str, PartArray]
    derivation: "Derivation | None" = None
    """A plain split of one file has none."""
    more_sources: Sequence[str] = ()
    """These were joined to `source`, in this order."""
    parts: Sequence[Part] = ()
    version: int = VERSION

    @property
    def file_names(self) -> list[str]:
        """These are the parts, and then any lists of rows."""
        lists = self.derivation.files if self.derivation else ()
        return [*(part.path for part in self.parts), *(file.path for file in lists)]

    @property
    def entries(self) -> set[str]:
        """These names in the manifest's folder belong to the split."""
        return {name.partition("/")[0] for name in self.file_names}


def is_only_a_sidecar(path: AnyPath) -> bool:
    """Whether a folder holds nothing but a sidecar's own files, so that it may be replaced."""
    folder = locate(path)
    return folder.name.endswith(SIDECAR_SUFFIX) and all(
        name in (*LIST_NAMES, ".DS_Store") and not is_folder
        for name, is_folder, _ in folder.children()
    )


def write(path: str, manifest: Manifest, parts: Iterable[Part]) -> None:
    with locate(path).open("create") as file:
        file.resize(0)
        lines = _lines(manifest, parts)
        while text := "".join(islice(lines, _LINES_AT_ONCE)):
            file.write(text.encode("ascii"), file.size)


def _lines(manifest: Manifest, parts: Iterable[Part]) -> Iterator[str]:
    """Yield a line for each part, so that the parts need no memory."""
    split = _split_to_json(manifest)
    head: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    head["source"] = manifest.source
    if manifest.more_sources:
        head["more_sources"] = manifest.more_sources
    head |= {"split": split, "split_crc32": _checksum(split)}
    yield "{\n"
    yield from (f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in head.items())
    yield '  "parts": ['
    held = zip(*manifest.partition.held(), strict=True)
    for number, (part, (start, stop)) in enumerate(zip(parts, held, strict=True)):
        entry = f'"path": {json.dumps(part.path)}, "start": {list(start)}, "stop": {list(stop)}'
        for key, value in (("checksums", part.checksums), ("inventory", part.inventory)):
            if value is not None:
                entry += f', "{key}": {json.dumps(value)}'
        yield f"{',' if number else ''}\n    {{{entry}}}"
    yield "\n  ]\n}\n"


def read(path: str) -> Manifest:
    with naming(path, "read"), locate(path).open() as file:
        if (size := file.size) > _MAX_BYTES:
            raise Refusal(f"{path} has {size_text(size)}; the limit is {size_text(_MAX_BYTES)}.")
        try:
            return _from_json(json.loads(file.read(0, size), object_hook=_compacted), path)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise Refusal(f"{path} is a damaged manifest: {reason}.") from error


class _Entry(NamedTuple):
    """A part's entry, in a tenth of the memory of the dictionary that it is made from."""

    path: Any
    bounds: int
    checksums: Any
    inventory: Any


def _compacted(entry: dict[str, Any]) -> Any:
    # A format's record of attributes may have the same keys, but no text under "path".
    if not (entry.keys() >= {"start", "stop"} and isinstance(entry.get("path"), str)):
        return entry
    bounds = hash((tuple(entry["start"]), tuple(entry["stop"])))
    return _Entry(entry["path"], bounds, entry.get("checksums"), entry.get("inventory"))


def _checksum(split: Any) -> int:
    return zlib.crc32(json.dumps(split, sort_keys=True).encode())


def _split_to_json(manifest: Manifest) -> Any:
    partition, stored = manifest.partition, manifest.stored
    source = described.to_json(manifest.original, manifest.parts_format)
    for array in source["arrays"]:
        name = array["name"]
        array["cut_axes"] = partition.axes[name]
        if name in partition.own:
            from arraysplit_cli.manifest.ties import own_cuts_to_json

            array["own_cuts"] = own_cuts_to_json(partition.own[name])
        if name in stored:
            array["in_parts"] = {
                "name": stored[name].name,
                "dtype": dtype_to_json(stored[name].dtype),
            }
    derived = {"derivation": manifest.derivation.to_json()} if manifest.derivation else {}
    return derived | {
        "cuts": list(map(_cut_to_json, partition.cuts)),
        "squeeze": partition.squeeze,
        "padding": manifest.padding and _padding_to_json(manifest.padding),
        "parts_format": manifest.parts_format,
        "source": source,
        "source_stamp": manifest.stamp,
        "fingerprint": manifest.fingerprint,
    }


def _cut_to_json(cut: Cut) -> dict[str, Any]:
    overlap = cut.overlap if len(set(cut.overlap)) > 1 else cut.overlap[0]
    entry: dict[str, Any] = {"name": cut.name, "edges": cut.edges}
    entry |= {"overlap": overlap, "padded_core": cut.padded_core}
    return entry | ({"left_out": cut.left_out} if cut.left_out else {})


def _cut_from_json(entry: dict[str, Any], version: int) -> Cut:
    before, after = overlap if isinstance(overlap := entry["overlap"], list) else [overlap] * 2
    left_out = entry.get("left_out", 0)
    return Cut(
        entry["name"], entry["edges"], (before, after), entry["padded_core"], left_out, version > 2
    )


def _padding_to_json(pad: Padding) -> dict[str, Any]:
    return {"mode": pad.mode, "value": pad.value, "stat_length": pad.stat_length, "odd": pad.odd}


def _from_json(document: Any, path: str) -> Manifest:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Refusal(f"{path} is not a manifest of arraysplit.")
    if (version := document["version"]) not in range(1, VERSION + 1):
        if type(version) is not int or version < VERSION:
            raise ValueError(f"{version!r} is no version")
        raise Refusal(
            f"{path} has manifest version {version}, and this arraysplit reads up to {VERSION}. "
            "Upgrade arraysplit."
        )
    split = document["split"]
    if _checksum(split) != document["split_crc32"]:
        raise ValueError("its description of the split does not match its checksum")
    arrays = split["source"]["arrays"]
    cuts = tuple(_cut_from_json(entry, version) for entry in split["cuts"])
    if any(a > b for cut in cuts for a, b in pairwise([0, *cut.edges])):
        raise ValueError("its cuts are out of order")
    partition = Partition(cuts, {a["name"]: tuple(a["cut_axes"]) for a in arrays}, split["squeeze"])
    stored = {
        array["name"]: PartArray(entry["name"], dtype_from_json(entry["dtype"]))
        for array in arrays
        if (entry := array.get("in_parts"))
    }
    source, more = document["source"], document.get("more_sources", [])
    if not all(isinstance(each, str) and "\0" not in each for each in [source, *more]):
        raise ValueError("its source is no path")
    derivation = None
    if "derivation" in split:
        from arraysplit_cli.manifest.derivation import Derivation
        from arraysplit_cli.manifest.ties import own_cuts_from_json

        derivation = Derivation.from_json(split["derivation"])
        own = {a["name"]: own_cuts_from_json(a["own_cuts"]) for a in arrays if "own_cuts" in a}
        partition = replace(partition, own=own)
    pad = split["padding"]
    return Manifest(
        source,
        split["source_stamp"],
        split.get("fingerprint"),
        described.from_json(split["source"]),
        partition,
        pad and Padding(pad["mode"], pad["value"], pad["stat_length"], pad["odd"]),
        split["parts_format"],
        stored,
        derivation,
        more,
        _parts(document["parts"], partition, path),
        version,
    )


def _parts(entries: list[Any], partition: Partition, path: str) -> list[Part]:
    if not len(entries) == partition.count <= MAX_PARTS:
        raise ValueError(f"it lists {len(entries):,} parts, and its cuts make {partition.count:,}")
    for number, (entry, *bounds) in enumerate(zip(entries, *partition.held(), strict=True)):
        if not isinstance(entry, _Entry) or entry.bounds != hash(tuple(bounds)):
            raise ValueError(f"part {number} does not lie where its cuts say")
        if not is_plain(entry.path):
            raise Refusal(f"{path} lists the part {entry.path!r}, which would leave its folder.")
        if not all(isinstance(extra, dict | None) for extra in (entry.checksums, entry.inventory)):
            raise ValueError(f"the entry of part {number} is malformed")
        entries[number] = Part(entry.path, entry.checksums, entry.inventory)
    if len({part.path for part in entries}) < len(entries):
        raise ValueError("it lists a part twice")
    return entries
