"""The arraysplit command. Only `open`, which reads the parts of a split as one array, is public."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from arraysplit_cli.reading.array import Array

__all__ = ["open"]


def open(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
) -> "Array | dict[str, Array]":
    """Open a file, the folder of a split or a list of files, and read no values yet.

    Returns a lazy array, or a dictionary of them by name if the source holds several. Raises
    `OSError` if a file is missing, damaged or does not fit the others.
    """
    from arraysplit_cli.reading.array import arrays_of
    from arraysplit_cli.reading.reader import Reader

    arrays = arrays_of(Reader(source))
    return next(iter(arrays.values())) if len(arrays) == 1 else arrays
