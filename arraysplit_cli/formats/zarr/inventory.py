"""Which objects a store has, so that a lost chunk can be told from one that was never stored."""

import zlib
from collections.abc import Iterator
from math import prod
from typing import Any

from arraysplit_cli.formats.zarr.listing import walk
from arraysplit_cli.formats.zarr.metadata import Metadata
from arraysplit_cli.formats.zarr.store import ZarrStore
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import child_of
from arraysplit_cli.model.ranges import Ranges
from arraysplit_cli.storage import Location


def take(path: Location) -> Any:
    with ZarrStore(path) as store:
        return {
            name: {
                "metadata": _stamp(store.root, name, metadata),
                "objects": Ranges.of(_present(store.root, name, metadata)).to_json(),
            }
            for name, metadata in _arrays(store)
        }


def losses(path: Location, taken: Any) -> Iterator[str]:
    with ZarrStore(path) as store:
        for name, metadata in _arrays(store):
            record = taken.get(name)
            # An array that another program has rewritten leaves out chunks of its own choice.
            if record and record["metadata"] == _stamp(store.root, name, metadata):
                present = Ranges.of(_present(store.root, name, metadata))
                for number in Ranges(record["objects"]):
                    if number not in present:
                        yield child_of(name, metadata.key(_index(number, metadata)))


def _arrays(store: ZarrStore) -> Iterator[tuple[str, Metadata]]:
    for name, document in store.nodes():
        if document and "shape" in document:
            yield name, store.metadata(name, document)


def _stamp(root: Location, name: str, metadata: Metadata) -> int:
    key = child_of(name, "zarr.json" if metadata.version == 3 else ".zarray")
    return zlib.crc32((root / key).read(2**63) or b"")


def _index(number: int, metadata: Metadata) -> Shape:
    counts = metadata.counts
    return tuple(number // prod(counts[axis + 1 :]) % max(n, 1) for axis, n in enumerate(counts))


def _present(root: Location, name: str, metadata: Metadata) -> Iterator[int]:
    """The row-major numbers of the array's stored objects."""
    for _, is_folder, index in walk(root / name, metadata):
        if index is not None and not is_folder:
            yield metadata.number(index)
