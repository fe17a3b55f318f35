"""The index of a checkpoint in shards: JSON that says which file holds each tensor."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from arraysplit_cli.conventions.attributes import rows_named
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.formats.safetensors.header import (
    MAX_JSON_BYTES,
    is_text_map,
    parse_json,
)
from arraysplit_cli.model.contents import Contents
from arraysplit_cli.model.documents import reading
from arraysplit_cli.partition.names import by_number, is_plain
from arraysplit_cli.storage import is_url, locate
from arraysplit_cli.storage.links import LinkBounds

_SIZE, _PARAMETERS = "total_size", "total_parameters"


class Index(NamedTuple):
    path: str
    homes: Mapping[str, str]
    """Each tensor lies in the shard with this path."""
    rest: Mapping[str, Any]
    """This is all of the index but its weight map."""

    @property
    def shards(self) -> list[str]:
        return sorted(set(self.homes.values()), key=by_number)


def read_index(path: str) -> Index:
    with reading(f"{path} is a damaged index"):
        rest = parse_json(locate(path).read_metadata(MAX_JSON_BYTES) or b"")
        if not (isinstance(rest, dict) and is_text_map(names := rest.pop("weight_map", None))):
            raise ValueError("it has no weight_map from tensors to files")
        if not isinstance(rest.get("metadata") or {}, dict):
            raise ValueError("its metadata is no object")
    paths = {name: os.path.join(os.path.dirname(path), name) for name in set(names.values())}
    for name in sorted(paths):
        if not all(map(is_plain, name.removeprefix("./").split("/"))):
            raise Refusal(f"{path} lists the shard {name!r}, which would leave its folder.")
    for shard in () if is_url(path) else sorted(paths.values()):
        if problem := LinkBounds.of_cached(path).problem([shard]):
            raise Refusal(f"{shard} {problem}")
    return Index(path, {tensor: paths[name] for tensor, name in names.items()}, rest)


def as_one(shards: Sequence[tuple[str, Contents]]) -> Contents:
    """Return the tensors of all shards, with the metadata on which no two disagree."""
    homes, metadata, differing = dict[str, str](), dict[str, Any](), dict[str, None]()
    for path, contents in shards:
        for name in (variable.name for variable in contents.variables):
            if name in homes:
                raise Refusal(
                    f"{homes[name]} and {path} both have {name}. To merge the other tensors, list "
                    f"the shards and give --exclude {name}."
                )
            homes[name] = path
        for key, value in contents.groups.get("", {}).items():
            differing |= {key: None} if metadata.setdefault(key, value) != value else {}
    variables = [variable for _, contents in shards for variable in contents.variables]
    kept = {key: value for key, value in metadata.items() if key not in differing}
    return Contents(
        "safetensors",
        tuple(sorted(variables, key=lambda variable: by_number(variable.name))),
        {"": kept} if any(contents.groups for _, contents in shards) else {},
        unread=tuple(f"the metadata {key}, in which the shards differ" for key in differing),
    )


def described(index: Index, shards: Sequence[tuple[str, Contents]]) -> Contents:
    """Loaders go either by the index or by the shards, so the two must agree."""
    held = {(variable.name, path) for path, own in shards for variable in own.variables}
    for name, path in sorted(index.homes.items() - held)[:1]:
        raise Refusal(f"{index.path} lists {name} in {path}, which does not hold it.")
    if surplus := sorted(held - index.homes.items()):
        names = [name for name, path in surplus if path == surplus[0][1]]
        raise Refusal(
            f"{surplus[0][1]} holds {list_text(names, 3)}, which {index.path} does not list in "
            "it. To take the shards as they are, list them."
        )
    contents = as_one(shards)
    own = [key for key in index.rest.get("metadata") or () if key not in (_SIZE, _PARAMETERS)]
    native = {
        "index": index.rest,
        "only_in_index": [key for key in own if key not in contents.groups.get("", ())],
        "elements": _count_elements(contents),
    }
    return with_index_metadata(replace(contents, native=native, depends=tuple(index.shards)))


def with_index_metadata(contents: Contents) -> Contents:
    """An output that has no index keeps what only the index said among its own metadata."""
    if not (keys := contents.native.get("only_in_index")):
        return contents
    added = {key: contents.native["index"]["metadata"][key] for key in keys}
    return replace(contents, groups={"": added | {**contents.groups.get("", {})}})


def without_index_metadata(contents: Contents) -> Contents:
    keys = contents.native.get("only_in_index")
    return contents.with_attributes("", dict.fromkeys(keys)) if keys else contents


def lost_metadata(whole: Contents, part: Contents) -> list[str]:
    """Return the keys of a checkpoint's metadata that a part lacks or has otherwise."""
    ours, theirs = (each.groups.get("", {}) for each in (without_index_metadata(whole), part))
    # A split may rewrite what speaks of the whole, such as a uuid.
    return [key for key in ours if ours[key] != theirs.get(key) and not rows_named(key)]


def index_bytes(contents: Contents, homes: Mapping[str, str]) -> bytes:
    """Return the index of these tensors, each of which lies in the file of this name."""
    rest, elements = contents.native.get("index", {}), _count_elements(contents)
    metadata = {**(rest.get("metadata") or {}), _SIZE: sum(v.nbytes for v in contents.variables)}
    if elements != (earlier := contents.native.get("elements")):
        # Only a model knows which tensors are parameters, unless all of them were.
        metadata |= {_PARAMETERS: elements} if metadata.pop(_PARAMETERS, -1) == earlier else {}
    document = {**rest, "metadata": metadata, "weight_map": homes}
    return (json.dumps(document, indent=2, sort_keys=True) + "\n").encode()


def _count_elements(contents: Contents) -> int:
    return sum(prod(variable.shape) for variable in contents.variables)
