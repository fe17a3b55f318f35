"""Before their values, parts of one shape are the same file, and copying beats building."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Contents
from arraysplit_cli.storage import File, locate

_MAX_SHAPES = 3
_MAX_FILE_BYTES, _MAX_KEPT_BYTES = 2**24, 2**20
_BLOCK_BYTES = 4096


class _Skeleton(NamedTuple):
    size: int
    blocks: dict[int, bytearray]
    """By offset, those that are not all zeros, as the places of values are."""


_KNOWN: WeakKeyDictionary[Contents, dict[tuple[Shape, ...], _Skeleton | None]] = WeakKeyDictionary()


def create(
    path: str,
    contents: Contents,
    shapes: Sequence[Shape],
    sparse: bool,
    build: Callable[[str, Contents, Sequence[Shape]], None],
) -> None:
    known, key = _KNOWN.setdefault(contents, {}), tuple(shapes)
    if (skeleton := known.get(key)) is None:
        build(path, contents, shapes)
    with locate(path).open("create") as file:
        if key not in known and len(known) < _MAX_SHAPES:
            known[key] = _read(file)
        file.grow(skeleton.size if skeleton else file.size, sparse)
        for offset, block in skeleton.blocks.items() if skeleton else ():
            file.write(block, offset)


def _read(file: File) -> _Skeleton | None:
    if file.size > _MAX_FILE_BYTES:
        return None
    blocks = {}
    for offset in range(0, file.size, _BLOCK_BYTES):
        block = file.read(offset, min(_BLOCK_BYTES, file.size - offset))
        if block != bytes(len(block)):
            blocks[offset] = block
        if len(blocks) * _BLOCK_BYTES > _MAX_KEPT_BYTES:
            return None
    return _Skeleton(file.size, blocks)
