"""The manifest of a split: a versioned format, which docs/manifest.md describes."""

import json
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from arraysplit_cli.errors import Refusal, naming, size_text
from arraysplit_cli.manifest import contents as described
from arraysplit_cli.model.contents import Contents
from arraysplit_cli.model.layout import DType
from arraysplit_cli.plan.cuts import MAX_PARTS
from arraysplit_cli.plan.division import Cut, Division
from arraysplit_cli.plan.names import is_plain
from arraysplit_cli.plan.padding import Padding

FORMAT = "arraysplit-manifest"
VERSION = 1
SUFFIX = ".manifest.json"
_MAX_BYTES = 2**30
_CUT_KEYS = ("name", "edges", "overlap", "padded_core")


class Part(NamedTuple):
    path: str
    checksums: Mapping[str, str] | None = None
    """By the source's name for each array."""
    inventory: Any = None


class Stored(NamedTuple):
    """What the parts made of one array."""

    name: str
    dtype: DType


class Manifest(NamedTuple):
    source: str
    """Relative to the manifest's folder."""
    stamp: str
    job: str
    original: Contents
    division: Division
    padding: Padding | None
    parts_format: str
    stored: Mapping[str, Stored]
    parts: Sequence[Part] = ()


def write(path: str, manifest: Manifest, parts: Iterable[Part]) -> None:
    """A line for each part, written as it comes."""
    with open(path, "w", encoding="ascii") as file:
        split = _split_to_json(manifest)
        head = {"format": FORMAT, "version": VERSION, "source": manifest.source}
        head |= {"split": split, "split_crc32": _checksum(split)}
        lines = (f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in head.items())
        file.write(f'{{\n{"".join(lines)}  "parts": [')
        held = zip(*manifest.division.held(), strict=True)
        for number, (part, (start, stop)) in enumerate(zip(parts, held, strict=True)):
            entry = f'"path": {json.dumps(part.path)}, "start": {list(start)}, "stop": {list(stop)}'
            for key, value in (("checksums", part.checksums), ("inventory", part.inventory)):
                entry += "" if value is None else f', "{key}": {json.dumps(value)}'
            file.write(f"{',' * bool(number)}\n    {{{entry}}}")
        file.write("\n  ]\n}\n")


def read(path: str) -> Manifest:
    with naming(path, "read"), open(path, "rb") as file:
        if (size := os.fstat(file.fileno()).st_size) > _MAX_BYTES:
            raise Refusal(f"{path} has {size_text(size)}; the limit is {size_text(_MAX_BYTES)}.")
        try:
            return _from_json(json.load(file, object_hook=_compacted), path)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise Refusal(f"{path} is a damaged manifest: {reason}.") from error


class _Entry(NamedTuple):
    """A tenth the size of the dictionary that it is made from."""

    path: Any
    bounds: int
    checksums: Any
    inventory: Any


def _compacted(entry: dict[str, Any]) -> Any:
    if not (entry.keys() >= {"path", "start", "stop"} and isinstance(entry["start"], list)):
        return entry
    bounds = hash((tuple(entry["start"]), tuple(entry["stop"])))
    return _Entry(entry["path"], bounds, entry.get("checksums"), entry.get("inventory"))


def _checksum(split: Any) -> int:
    return zlib.crc32(json.dumps(split, sort_keys=True).encode())


def _split_to_json(manifest: Manifest) -> Any:
    division, stored = manifest.division, manifest.stored
    source = described.to_json(manifest.original)
    for array in source["arrays"]:
        array["cut_axes"] = division.axes[name := array["name"]]
        if name in stored:
            array["in_parts"] = {
                "name": stored[name].name,
                "dtype": described.dtype_to_json(stored[name].dtype),
            }
    return {
        "cuts": [{key: getattr(cut, key) for key in _CUT_KEYS} for cut in division.cuts],
        "squeeze": division.squeeze,
        "padding": manifest.padding and manifest.padding._asdict(),
        "parts_format": manifest.parts_format,
        "source": source,
        "source_stamp": manifest.stamp,
        "job": manifest.job,
    }


def _from_json(document: Any, path: str) -> Manifest:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Refusal(f"{path} is not a manifest of arraysplit.")
    if (version := document["version"]) != VERSION:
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
    cuts = tuple(Cut(**cut) for cut in split["cuts"])
    if any(cut.edges[0] or any(a > b for a, b in pairwise(cut.edges)) for cut in cuts):
        raise ValueError("its cuts are out of order")
    division = Division(cuts, {a["name"]: tuple(a["cut_axes"]) for a in arrays}, split["squeeze"])
    stored = {
        array["name"]: Stored(entry["name"], described.dtype_from_json(entry["dtype"]))
        for array in arrays
        if (entry := array.get("in_parts"))
    }
    if not isinstance(source := document["source"], str) or "\0" in source:
        raise ValueError("its source is no path")
    return Manifest(
        source,
        split["source_stamp"],
        split["job"],
        described.from_json(split["source"]),
        division,
        split["padding"] and Padding(**split["padding"]),
        split["parts_format"],
        stored,
        _parts(document["parts"], division, path),
    )


def _parts(entries: list[Any], division: Division, path: str) -> list[Part]:
    if not len(entries) == division.count <= MAX_PARTS:
        raise ValueError(f"it lists {len(entries):,} parts, and its cuts make {division.count:,}")
    for number, (entry, *bounds) in enumerate(zip(entries, *division.held(), strict=True)):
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
