"""The lists of rows in a split's sidecar."""

import numpy as np

from arraysplit_cli import formats
from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.formats.base import NewFile
from arraysplit_cli.manifest.recipe import RowFile
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.contents import Contents, Variable, no_warning
from arraysplit_cli.model.index_map import BLOCK, IndexMap, index_dtype
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.storage import locate

_ROW = np.dtype("<i8")


def write_rows(path: str, rows: IndexMap) -> None:
    npy, shape = formats.load("npy"), (len(rows),)
    wanted = Contents("npy", (Variable("", shape, Layout(_ROW, flat=True)),))
    new = NewFile(locate(path), npy.adapt(wanted, "", no_warning), [shape])
    with npy.create_open(new, sparse=False) as file:
        for box, block in zip(Box.of(shape).tiles((BLOCK,)), rows.blocks(), strict=True):
            file.array("").write(box, block.astype(_ROW))


def read_rows(path: str, file: RowFile, length: int) -> IndexMap:
    """Read a list of rows below `length`, and refuse one that the manifest did not record."""
    wrong = Refusal(f"{path} is not the list of rows that its split wrote.")
    with naming(path, "read"), formats.load("npy").open(path) as store:
        array = store.array("")
        is_list = array.layout.dtype == _ROW and len(array.shape) == 1
        if not is_list or array.shape[0] > length:
            raise wrong
        rows = np.empty(array.shape, index_dtype(length))
        for box in Box.of(array.shape).tiles((BLOCK,)):
            array.read(box, block := np.empty(box.shape, _ROW))
            (narrow := rows[box.start[0] : box.stop[0]])[...] = block
            # The hash is taken of the narrower numbers, which would hide damage to the high bytes.
            if (narrow != block).any():
                raise wrong
    if (found := IndexMap(rows)).checksum != file.checksum:
        raise wrong
    return found
