"""The manifest of a split: a versioned format, which docs/manifest.md describes."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from arraysplit_cli.errors import Refusal, naming, size_text
from arraysplit_cli.manifest.contents import contents_from_json, contents_to_json
from arraysplit_cli.manifest.recipe import Recipe, recipe_from_json, recipe_to_json
from arraysplit_cli.manifest.sidecar import (
    KeptFile,
    Sidecar,
    file_from_json,
    file_to_json,
    sidecar_from_json,
    sidecar_to_json,
)
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Contents
from arraysplit_cli.model.documents import reading, record, require
from arraysplit_cli.model.elements import dtype_from_json, dtype_to_json
from arraysplit_cli.model.layout import DType
from arraysplit_cli.model.tiling import Spans
from arraysplit_cli.partition import Cut, OwnCuts, Partition
from arraysplit_cli.partition.cuts import MAX_PARTS, Windows
from arraysplit_cli.partition.names import is_plain
from arraysplit_cli.plan.padding import Padding
from arraysplit_cli.room import check_room
from arraysplit_cli.storage import locate

FORMAT = "arraysplit-manifest"
VERSION = 3
SUFFIX = ".manifest.json"
_MAX_BYTES = 2**30
_GROWTH = 8
"""A manifest takes so many times its size while it is parsed."""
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


class Declared(NamedTuple):
    """What a convention had declared of the arrays that were cut, and no part can tell."""

    name: str
    lengths: Mapping[str, int]
    members: Sequence[str]
    """They lie in the order of the parts."""
    dropped_pairs: Mapping[str, int]
    facts: Mapping[str, Any]
    """The convention read these from the values, such as the form of each array of offsets."""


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
    recipe: Recipe
    origins: Mapping[str, tuple[Shape, DType]]
    """Before the recipe, these arrays had another shape or dtype."""
    convention: Declared | None
    more_sources: Sequence[str] = ()
    """These were joined to `source`, in this order."""
    parts: Sequence[Part] = ()
    version: int = VERSION
    sidecar: Sidecar = Sidecar()
    index_file: KeptFile | None = None
    """The parts are the shards of a checkpoint, which this file lists for its loaders."""

    @property
    def kept_files(self) -> list[KeptFile]:
        return [*self.sidecar.files, *filter(None, [self.index_file])]

    @property
    def file_names(self) -> list[str]:
        """These are the parts, then any lists of rows, and then the other files."""
        lists = self.recipe.rows.files if self.recipe.rows else ()
        paths = [file.path for file in lists] + [file.path for file in self.kept_files]
        return [*(part.path for part in self.parts), *paths]

    @property
    def entries(self) -> set[str]:
        """These names in the manifest's folder belong to the split."""
        return {name.partition("/")[0] for name in self.file_names}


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
        check_room(f"reading {path}", _GROWTH * size, _GROWTH * size)
        with reading(f"{path} is a damaged manifest"):
            return _from_json(json.loads(file.read(0, size), object_hook=_compacted), path)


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
    source = contents_to_json(manifest.original, manifest.parts_format)
    for array in source["arrays"]:
        name = array["name"]
        array["cut_axes"] = partition.axes[name]
        if name in partition.own:
            array["own_cuts"] = _own_cuts_to_json(partition.own[name])
        if origin := manifest.origins.get(name):
            array["in_source"] = {"shape": origin[0], "dtype": dtype_to_json(origin[1])}
        if held := stored.get(name):
            array["in_parts"] = {"name": held.name, "dtype": dtype_to_json(held.dtype)}
    return {
        "recipe": recipe_to_json(manifest.recipe),
        "convention": manifest.convention and manifest.convention._asdict(),
        "cuts": list(map(_cut_to_json, partition.cuts)),
        "squeeze": partition.squeeze,
        "padding": manifest.padding and manifest.padding._asdict(),
        "parts_format": manifest.parts_format,
        "source": source,
        "sidecar": sidecar_to_json(manifest.sidecar) if manifest.sidecar.files else None,
        "index": manifest.index_file and file_to_json(manifest.index_file),
        "source_stamp": manifest.stamp,
        "fingerprint": manifest.fingerprint,
    }


def _cut_to_json(cut: Cut) -> dict[str, Any]:
    overlap = cut.overlap if len(set(cut.overlap)) > 1 else cut.overlap[0]
    entry: dict[str, Any] = {"name": cut.name, "edges": cut.edges}
    entry |= {"overlap": overlap, "padded_core": cut.padded_core}
    entry |= {"windows": cut.windows._asdict()} if cut.windows else {}
    entry |= {"only": cut.only} if cut.only else {}
    return entry | ({"left_out": cut.left_out} if cut.left_out else {})


def _cut_from_json(entry: dict[str, Any]) -> Cut:
    before, after = overlap if isinstance(overlap := entry["overlap"], list) else [overlap] * 2
    return Cut(
        entry["name"],
        entry["edges"],
        (before, after),
        entry["padded_core"],
        entry.get("left_out", 0),
        entry.get("keeps_margins", True),
        record(Windows, entry["windows"]) if "windows" in entry else None,
        only=entry.get("only"),
    )


def _own_cuts_to_json(own: OwnCuts) -> dict[str, Any]:
    if own.homes is not None:
        return {"part": own.homes[0]} if len(own.homes) == 1 else {"parts": own.homes}
    cuts = []
    for spans, axis in zip(own.spans, own.axes, strict=True):
        edges, starts, stops = map(list, (spans.edges, spans.starts, spans.stops))
        cuts.append({"axis": axis, "edges": edges, "left_out": spans.left_out})
        if (starts, stops) != (edges[:-1], edges[1:]):
            cuts[-1] |= {"starts": starts, "stops": stops}
    return {"cuts": cuts, "squeezed": own.dropped, "diagonal": own.is_diagonal}


def _own_cuts_from_json(entry: dict[str, Any]) -> OwnCuts:
    if "part" in entry:
        return OwnCuts(homes=[entry["part"]])
    if "parts" in entry:
        return OwnCuts(homes=entry["parts"])
    spans = []
    for cut in entry["cuts"]:
        starts, stops = cut.get("starts", cut["edges"][:-1]), cut.get("stops", cut["edges"][1:])
        spans.append(Spans(cut["edges"], starts, stops, cut["left_out"]))
    axes = tuple(cut["axis"] for cut in entry["cuts"])
    return OwnCuts(spans, axes, tuple(entry["squeezed"]), entry["diagonal"])


def _from_json(document: Any, path: str) -> Manifest:
    from arraysplit_cli.manifest.spec import check_manifest

    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Refusal(f"{path} is not a manifest of arraysplit.")
    if (version := document["version"]) not in range(1, VERSION + 1):
        require(type(version) is int and version > VERSION, f"{version!r} is no version")
        raise Refusal(
            f"{path} has manifest version {version}, and this arraysplit reads up to {VERSION}. "
            "Upgrade arraysplit."
        )
    split = document["split"]
    if _checksum(split) != document["split_crc32"]:
        raise ValueError("its description of the split does not match its checksum")
    if version < VERSION:
        from arraysplit_cli.manifest.old_versions import upgrade

        upgrade(split)
    check_manifest(document)
    arrays, cuts = split["source"]["arrays"], tuple(map(_cut_from_json, split["cuts"]))
    own = {a["name"]: _own_cuts_from_json(a["own_cuts"]) for a in arrays if "own_cuts" in a}
    axes = {array["name"]: tuple(array["cut_axes"]) for array in arrays}
    partition = Partition(cuts, axes, split["squeeze"], own)
    origins = {
        array["name"]: (tuple(entry["shape"]), dtype_from_json(entry["dtype"]))
        for array in arrays
        if (entry := array.get("in_source"))
    }
    stored = {
        array["name"]: PartArray(entry["name"], dtype_from_json(entry["dtype"]))
        for array in arrays
        if (entry := array.get("in_parts"))
    }
    pad, convention = split["padding"], split["convention"]
    return Manifest(
        document["source"],
        split["source_stamp"],
        split.get("fingerprint"),
        contents_from_json(split["source"]),
        partition,
        pad and record(Padding, pad),
        split["parts_format"],
        stored,
        recipe_from_json(split["recipe"]),
        origins,
        convention and record(Declared, convention),
        document.get("more_sources") or [],
        _parts(document["parts"], partition, path),
        version,
        sidecar_from_json(split["sidecar"]) if split.get("sidecar") else Sidecar(),
        index_file=file_from_json(split["index"]) if split.get("index") else None,
    )


def _parts(entries: list[Any], partition: Partition, path: str) -> list[Part]:
    counts = f"it lists {len(entries):,} parts, and its cuts make {partition.count:,}"
    require(len(entries) == partition.count <= MAX_PARTS, counts)
    for number, (entry, *bounds) in enumerate(zip(entries, *partition.held(), strict=True)):
        if not isinstance(entry, _Entry) or entry.bounds != hash(tuple(bounds)):
            raise ValueError(f"part {number} does not lie where its cuts say")
        if not is_plain(entry.path):
            raise Refusal(f"{path} lists the part {entry.path!r}, which would leave its folder.")
        if not all(isinstance(extra, dict | None) for extra in (entry.checksums, entry.inventory)):
            raise ValueError(f"the entry of part {number} is malformed")
        entries[number] = Part(entry.path, entry.checksums, entry.inventory)
    require(len({part.path for part in entries}) == len(entries), "it lists a part twice")
    return entries
