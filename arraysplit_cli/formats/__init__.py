"""The table of formats. Each is imported when it is first used, as its library is slow to load."""

from functools import cache
from importlib import import_module
from typing import NamedTuple

from arraysplit_cli.formats.base import Format


class Row(NamedTuple):
    suffixes: tuple[str, ...]
    """The first is given to new files."""
    chunked: bool = False
    sharded: bool = False
    compressed: bool = False
    lone: bool = False
    """A file holds one array."""
    bare: bool = False
    """It has no attributes, dimension names or fill values."""


FORMATS = {
    "npy": Row((".npy",), lone=True, bare=True),
    "npz": Row((".npz",), compressed=True, bare=True),
    "hdf5": Row(
        (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".h5ad", ".nxs", ".mat"),
        chunked=True,
        compressed=True,
    ),
    "zarr": Row((".zarr",), chunked=True, sharded=True, compressed=True),
}

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


@cache
def load(name: str) -> Format:
    format: Format = import_module(f"{__name__}.{name}").FORMAT
    return format


def by_suffix(path: str) -> str | None:
    lowered = path.lower()
    return next((name for name, row in FORMATS.items() if lowered.endswith(row.suffixes)), None)
