"""The stored objects that a longer array can share with the array that it continues."""

from collections.abc import Iterator
from operator import lt

from arraysplit_cli.formats.zarr.chunks import ZarrArray
from arraysplit_cli.formats.zarr.listing import walk
from arraysplit_cli.formats.zarr.metadata import Metadata
from arraysplit_cli.formats.zarr.store import ZarrStore
from arraysplit_cli.model.box import Box, Shape
from arraysplit_cli.model.contents import Variable, child_of
from arraysplit_cli.storage import locate


def shared_grid(old: Variable, new: Variable) -> Shape | None:
    """Return the shape of an object, if each of the old array means the same in the new one."""
    if not (old.native_to("zarr") and new.native_to("zarr")):
        return None
    ours, theirs = (Metadata(variable.native["document"]) for variable in (old, new))
    facts = ((m.layout, m.grid, m.sharding, m.fill, m.key_pattern) for m in (ours, theirs))
    return ours.grid if next(facts) == next(facts) else None


def keys_within(path: str, name: str, shape: Shape) -> Iterator[str]:
    """Yield the keys in its store of the objects that hold the start of an array, up to `shape`.
    Each folder comes before what it holds, and ends in a slash."""
    with ZarrStore(locate(path)) as store:
        array, folder = store.array(name), store.root / name
        assert isinstance(array, ZarrArray)
        metadata = array.chunks.metadata
        counts = list(map(len, Box.of(shape).cell_ranges(metadata.grid)))
        for key, is_folder, index in walk(folder, metadata):
            if is_folder:
                yield child_of(name, f"{key}/")
            elif index is None:
                (folder / key).status()  # This refuses a broken link, which may stand for a folder.
            elif all(map(lt, index, counts)):
                yield child_of(name, key)
