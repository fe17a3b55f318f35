"""Creating the files of a job. Those of one shape start as the same bytes, and copying those beats
building them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from arraysplit_cli.formats.hdf5 import builder
from arraysplit_cli.formats.hdf5.library import LOCK, create_file, open_file, translated
from arraysplit_cli.formats.hdf5.tree import Tree
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Contents
from arraysplit_cli.storage import File, Location, locate

_MAX_KEPT_FILES, _MAX_KEPT_PATHS = 3, 4096
_MAX_FILE_BYTES, _MAX_KEPT_BYTES = 2**24, 2**20
_BLOCK_BYTES = 4096


class _EmptyFile(NamedTuple):
    """A new file, before its values are written."""

    size: int
    blocks: dict[int, bytearray] | None
    """These are its bytes by their offsets, without blocks of zeros, unless they are too many."""
    offsets: Mapping[str, int]
    """The values of each flat dataset belong at its offset."""
    copies: set[Location]
    """This process made these files so."""


_EMPTY_FILES = WeakKeyDictionary[Contents, dict[tuple[Shape, ...], _EmptyFile]]()
_WALKED: dict[str, tuple[Mapping[str, Any], Tree]] = {}
"""The last template is not walked through again for each part. Each job describes its source anew,
so `native` tells whether the job is still the same."""


def create(path: Location, contents: Contents, shapes: tuple[Shape, ...], sparse: bool) -> None:
    with LOCK:
        known = _EMPTY_FILES.setdefault(contents, {})
        if (empty := known.get(shapes)) and empty.blocks is not None:
            with path.open("create") as file:
                file.grow(empty.size, sparse)
                for offset, block in empty.blocks.items():
                    file.write(block, offset)
        else:
            offsets = _build(path, contents, shapes)
            with path.open("update") as file:
                if not empty and len(known) < _MAX_KEPT_FILES:
                    empty = known[shapes] = _EmptyFile(file.size, _blocks(file), offsets, set())
                file.grow(file.size, sparse)
            if not empty or offsets != empty.offsets:
                return
        if len(empty.copies) < _MAX_KEPT_PATHS:
            empty.copies.add(path)


def known_offsets(path: Location, contents: Contents) -> Mapping[str, int]:
    """Return none for a file of another process, whose HDF5 may lay files out in another way."""
    with LOCK:
        known = _EMPTY_FILES.get(contents, {}).values()
        return next((empty.offsets for empty in known if path in empty.copies), {})


def _blocks(file: File) -> dict[int, bytearray] | None:
    if (size := file.size) > _MAX_FILE_BYTES:
        return None
    blocks, zeros = {}, bytes(_BLOCK_BYTES)
    for offset in range(0, size, _BLOCK_BYTES):
        if (block := file.read(offset, min(_BLOCK_BYTES, size - offset))) != zeros:
            blocks[offset] = block
        if len(blocks) * _BLOCK_BYTES > _MAX_KEPT_BYTES:
            return None
    return blocks


def _build(path: Location, contents: Contents, shapes: Sequence[Shape]) -> Mapping[str, int]:
    problem = f"cannot copy {contents.template}" if contents.template else "cannot create HDF5"
    with open_template(contents.template, contents.native) as tree, translated(problem):
        with create_file(path.path, builder.file_creation(tree)) as file:
            (made := builder.Builder(file, contents, shapes, tree)).build()
        block_bytes = tree.file.userblock_size if tree else 0
    if block_bytes and contents.template:
        with path.open("update") as raw, locate(contents.template).open() as original:
            raw.write(original.read(0, block_bytes), 0)
    return made.offsets


@contextmanager
def open_template(path: str | None, native: Mapping[str, Any]) -> Iterator[Tree | None]:
    """Open the file that outputs are modelled on. Links that the job did not follow stay links."""
    if path is None:
        yield None
        return
    with translated(f"cannot read {path}"):
        file, known = open_file(path), _WALKED.get(path)
        if known and known[0] is native:
            tree = known[1].reopened(file)
        else:
            tree = Tree(file, set(native.get("followed", ())))
            _WALKED.clear()
            _WALKED[path] = native, tree
    with tree.file:
        yield tree
