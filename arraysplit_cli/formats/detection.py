"""Knowing a file's format by its content."""

import os
import re
import stat
from typing import BinaryIO

from arraysplit_cli.errors import Refusal, naming
from arraysplit_cli.formats import ZARR_MARKERS

_FOR_PARTS = " The parts of a split go to join or verify."
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_store_folder(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, marker)) for marker in ZARR_MARKERS)


def is_only_a_store(folder: str) -> bool:
    """Whether a folder holds nothing but a store's own files, so that it may be replaced."""
    if os.listdir(folder) and not is_store_folder(folder):
        return False
    own = re.compile(r"zarr\.json|\.z(array|group|attrs|metadata)|\.DS_Store|c|(c\.)?\d+(\.\d+)*")
    return all(own.fullmatch(name) for _, _, names in os.walk(folder) for name in names)


def detect(path: str) -> str:
    """A file's format, by its content."""
    with naming(path, "read"):
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            if is_store_folder(path):
                return "zarr"
            raise Refusal(f"{path} is no Zarr store: it has no zarr.json or .zarray.{_FOR_PARTS}")
        if not stat.S_ISREG(mode):
            raise Refusal(f"{path} is a pipe or a device. Save the array to a file first.")
        with open(path, "rb", buffering=0) as file:
            return _detect_file(path, file)


def _detect_file(path: str, file: BinaryIO) -> str:
    head = file.read(8)
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if head.startswith(b"PK"):
        return _detect_archive(path)
    offset, signature = 0, head
    while signature:  # After a user block, the signature lies at 512, 1024, 2048...
        if signature == _HDF5_SIGNATURE:
            return "hdf5"
        file.seek(offset := max(2 * offset, 512))
        signature = file.read(8)
    if not head:
        raise Refusal(f"{path} is empty (0 bytes).")
    if path.endswith(".manifest.json"):
        raise Refusal(f"{path} is a manifest, not an array.{_FOR_PARTS}")
    if head.startswith(b"CDF"):
        raise Refusal(f"{path} is netCDF-3. Convert it first: nccopy -k nc4 {path} NEW.nc")
    if head.startswith(b"\x1f\x8b"):
        raise Refusal(f"{path} is compressed with gzip. Unpack it first.")
    if os.path.basename(path) in ZARR_MARKERS:
        raise Refusal(f"{path} is part of a Zarr store. Give the store's folder.")
    raise Refusal(f"{path} is not a .npy, .npz, HDF5, netCDF-4 or Zarr file: it begins {head!r}.")


def _detect_archive(path: str) -> str:
    from arraysplit_cli.formats.archive import Archive

    archive = Archive(path)
    names = list(archive.members)
    archive.close()
    if any(os.path.basename(name) in ZARR_MARKERS for name in names):
        return "zarr"
    if not names or any(name.endswith(".npy") for name in names):
        return "npz"
    raise Refusal(f"{path} is a zip archive that holds neither .npy files nor a Zarr store.")
