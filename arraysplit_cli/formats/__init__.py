"""The table of formats, and how to tell which one a file has.

Each format is imported when it is first used, because its library is slow to load.
"""

import os
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from arraysplit_cli.errors import Refusal, Unreachable, naming
from arraysplit_cli.storage import AnyPath, File, Location, each, is_url, locate

if TYPE_CHECKING:  # The options list the formats, and --help must not wait for NumPy.
    from arraysplit_cli.formats.base import Format

_FOR_PARTS = " Give it alone, or list its parts."
FOLDER_NOTES = r"\.DS_Store|\.snakemake_timestamp"
"""Other programs leave these files in any folder. They hold nothing of the user's."""
_ZARR_FILE = re.compile(
    rf"zarr\.json|\.z(array|group|attrs|metadata)|{FOLDER_NOTES}|c|(c\.)?\d+(\.\d+)*"
)
_TENSORS = re.compile(rb'.{4}\0{4}\s*\{\s*(\}\s*$|"[^\0-\x08]{8,}$)', re.DOTALL)
"""safetensors has no signature, but begins with a length and then with JSON."""
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class Row(NamedTuple):
    suffixes: tuple[str, ...]
    """New files get the first of these suffixes."""
    signatures: tuple[bytes, ...] = ()
    """A file begins with one of these, unless only more of it can tell its format."""
    chunked: bool = False
    sharded: bool = False
    compressed: bool = False
    only_compressions: tuple[str, ...] = ()
    """If there are any, no other can be chosen."""
    has_plugins: bool = False
    """Many of its readers have no compressor but gzip."""
    lone: bool = False
    """A file of this format is made of exactly one array of another format."""
    bare: bool = False
    """The format has no attributes, dimension names or fill values."""
    is_folder: bool = False
    """It is a folder of files, each of which is written by one task."""
    small_floats: bool = False
    """It can hold bfloat16 and 8-bit floats."""
    has_index: bool = False
    """Its parts of whole arrays are the shards of a checkpoint, which an index lists."""
    is_table: bool = False
    """It holds rows and no array, so nothing is converted to it or from it."""


FORMATS = {
    "npy": Row((".npy",), (b"\x93NUMPY",), lone=True, bare=True),
    "npz": Row((".npz",), compressed=True, only_compressions=("gzip",), bare=True),
    "hdf5": Row(
        (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".h5ad", ".nxs", ".mat"),
        chunked=True,
        compressed=True,
        has_plugins=True,
    ),
    "netcdf3": Row((".nc",), (b"CDF\x01", b"CDF\x02", b"CDF\x05")),
    "zarr": Row(
        (".zarr",), chunked=True, sharded=True, compressed=True, is_folder=True, small_floats=True
    ),
    "tiff": Row(
        (".tif", ".tiff", ".btf"),
        (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
        chunked=True,
        compressed=True,
        only_compressions=("gzip", "zstd"),
        has_plugins=True,
        lone=True,
    ),
    "safetensors": Row((".safetensors",), bare=True, small_floats=True, has_index=True),
    "raw": Row((".bin", ".raw", ".dat"), lone=True, bare=True, small_floats=True),
    "csv": Row((".csv", ".tsv", ".tab", ".txt"), bare=True, is_table=True),
    "parquet": Row((".parquet", ".pq"), (b"PAR1",), bare=True, is_table=True),
}
ARRAY_FORMATS = [name for name, row in FORMATS.items() if not row.is_table]

INDEX_NAME = re.compile(r"(.+)\.safetensors\.index(\.\w+)?\.json")
"""The groups are the stem and any variant, as in model.safetensors.index.fp16.json."""
OME_SUFFIX = re.compile(r"\.ome\.(zarr|tiff?|btf)$", re.IGNORECASE)
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


@cache
def load(name: str) -> "Format":
    format: Format = import_module(f"{__name__}.{name}").FORMAT
    return format


def by_suffix(path: str, preferred: str | None = None) -> str | None:
    """Where formats share the suffix, the `preferred` one wins, or else the first."""
    if (lowered := path.lower()).endswith(".dat"):  # Files of any format are called so.
        return None
    found = [n for n, row in FORMATS.items() if lowered.endswith(row.suffixes)]
    return preferred if preferred in found else next((n for n in found if n in ARRAY_FORMATS), None)


def is_index(name: str) -> bool:
    """Whether a file is named as the index of a checkpoint in shards."""
    return ".index." in name and bool(INDEX_NAME.fullmatch(name))


def is_store_folder(path: AnyPath) -> bool:
    return any((locate(path) / marker).is_file() for marker in ZARR_MARKERS)


def is_only_a_store(path: AnyPath, attached: Container[str] = ()) -> bool:
    """Whether a folder holds nothing but a store's own files, so that it may be replaced.

    Its successor brings the `attached` files along, so those count as its own.
    """
    folder = locate(path)
    return not any(folder.children()) or (
        is_store_folder(folder) and has_only_own_files(folder, attached)
    )


def has_only_own_files(folder: Location, attached: Container[str] = ()) -> bool:
    return not any(foreign_files(folder, attached))


def foreign_files(folder: Location, attached: Container[str] = ()) -> Iterator[str]:
    """A link to a folder is not followed, since replacing the store removes only the link."""
    for key, is_folder, _ in folder.walk(follows_links=False):
        if not (is_folder or key in attached or _ZARR_FILE.fullmatch(key.rpartition("/")[2])):
            yield key


def is_known(path: AnyPath) -> bool:
    """Whether a file's content tells a format of arrays that can be read."""
    return format_if_any(path) in ARRAY_FORMATS


def format_if_any(path: AnyPath) -> str | None:
    try:
        return detect(path)
    except Unreachable:
        raise
    except Refusal:
        return None


def file_and_column(typed: str) -> tuple[str, str | None]:
    """Split TABLE:COLUMN. Either may hold a colon, so the longest name of a file wins."""
    host_end = len("/".join(typed.split("/", 3)[:3])) if is_url(typed) else 0
    ends = [end for end in range(len(typed) - 1, host_end, -1) if typed[end] == ":"]
    for end in [len(typed), *ends] if ends else ():
        if locate(typed[:end]).kind():
            return typed[:end], typed[end + 1 :] or None
    return typed, None


def fetch_ahead(path: str) -> str:
    """Fetch the start of a remote file, or a store's metadata, and return the path."""
    with suppress(OSError, Refusal):  # Describing it will say what is wrong.
        if is_url(path) and locate(path).kind() == "folder" and is_store_folder(path):
            load("zarr").describe(path)
    return path


def fetched_ahead(paths: Sequence[str]) -> Iterator[str]:
    """Yield paths that are about to be described, while the next URLs are fetched."""
    return each(True, fetch_ahead, paths) if len(paths) > 1 and is_url(paths[0]) else iter(paths)


def detect(path: AnyPath) -> str:
    """Return the name of a file's format, which its content tells."""
    location = locate(path)
    status = location.status()
    if status and status.kind == "folder":
        if is_store_folder(location):
            return "zarr"
        raise Refusal(
            f"{path} is a folder, and has no zarr.json or .zarray as a Zarr store would. "
            f"To use the files in it, list them, as in {location / '*'}{usual_suffix(location)}."
        )
    if status and status.kind == "other":
        raise Refusal(f"{path} is a pipe or a device. Save the array to a file first.")
    with naming(str(location), "read"), location.open() as file:
        return _detect_file(location, file)


def usual_suffix(folder: Location) -> str:
    known = {suffix for format in FORMATS.values() for suffix in format.suffixes}
    found = (os.path.splitext(child.name)[1] for child in islice(folder.children(), 1000))
    with naming(str(folder), "read"):
        counts = Counter(suffix for suffix in found if suffix in known)
    return max(counts, key=counts.__getitem__, default=".npy")


def _detect_file(path: Location, file: File) -> str:
    size = file.size
    start = bytes(file.read(0, min(size, 32)))
    if _TENSORS.match(start) or is_index(path.name):  # A length may spell any signature.
        return "safetensors"
    head = start[:8]
    for name in (name for name, row in FORMATS.items() if head.startswith(row.signatures)):
        return name
    if head.startswith((b"PK\3\4", b"PK\5\6", b"PK\7\x08", b"PK00")):
        return _detect_archive(path)
    offset = 0
    while offset + 8 <= size:  # After a user block, the signature lies at 512, 1024, 2048...
        if file.read(offset, 8) == _HDF5_SIGNATURE:
            return "hdf5"
        offset = max(2 * offset, 512)
    if by_suffix(path.name) == "safetensors":  # Its reader says what is wrong with it.
        return "safetensors"
    if path.name.endswith(".bin.index.json"):
        raise Refusal(f"{path} lists pickles of PyTorch, which are never loaded.")
    if head.startswith(b"{") and b'"weight_map"' in file.read(0, min(size, 4096)):
        raise Refusal(f"{path} is an index, and needs a name that ends in .safetensors.index.json.")
    if path.name.endswith(".manifest.json"):
        raise Refusal(f"{path} is a manifest, not an array.{_FOR_PARTS}")
    if head.startswith(b"\x1f\x8b"):
        raise Refusal(f"{path} is compressed with gzip. Unpack it first.")
    if path.name.lower().endswith(FORMATS["csv"].suffixes):  # Text has no signature.
        return "csv"
    if not head:
        raise Refusal(f"{path} is empty (0 bytes).")
    if path.name.lower().endswith(FORMATS["parquet"].suffixes):
        raise Refusal(f"{path} is no Parquet file, or a damaged one: it begins {head!r}.")
    if path.name in ZARR_MARKERS:
        raise Refusal(f"{path} is part of a Zarr store. Give the store's folder.")
    start = bytes(file.read(0, min(size, 1024)))
    if re.match(rb"[^\n{]*[,;\t].*\n.*[,;\t]", start) and not re.search(rb"[\0-\10]", start):
        raise Refusal(f"{path} looks like a table of text. To cut that, end its name in .csv.")
    raise Refusal(
        f"{path} is not a .npy, .npz, HDF5, netCDF, Zarr, TIFF or safetensors file: it begins "
        f"{head!r}. If it has no header, describe it with --dtype."
    )


def _detect_archive(path: Location) -> str:
    from arraysplit_cli.storage.zip import Archive

    archive = Archive(path)
    names = list(archive.members)
    archive.close()
    if any(name.rpartition("/")[2] in ZARR_MARKERS for name in names):
        return "zarr"
    if not names or any(name.endswith(".npy") for name in names):
        return "npz"
    if "xl/workbook.xml" in names:
        raise Refusal(f"{path} is a workbook of Excel. Save its sheet as CSV in UTF-8.")
    raise Refusal(f"{path} is a zip archive that holds neither .npy files nor a Zarr store.")
