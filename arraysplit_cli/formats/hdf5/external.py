"""Values that lie in other files: virtual datasets and external storage.

Where such a file is missing or short, HDF5 silently reads fill values. So this module looks
for each file in the places where HDF5 will look, and checks it first.
"""

import os
from contextlib import suppress
from typing import NamedTuple

from h5py import h5d, h5f, h5i, h5s

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.hdf5.filters import load_plugins
from arraysplit_cli.formats.hdf5.library import H5, ORIGIN, file_name, open_object, translated
from arraysplit_cli.formats.hdf5.types import check_type
from arraysplit_cli.storage import is_url, locate
from arraysplit_cli.storage.links import LinkBounds

NOT_FROM_A_URL = "which cannot be followed from a URL. Download the files to use it."


class ValueFiles(NamedTuple):
    paths: list[str]
    prefix: str
    """HDF5 must open the dataset with this prefix to find its external storage."""


class _Segment(NamedTuple):
    """A run of external storage, which needs the file `name` to have `stop` bytes."""

    holder: str
    name: str
    stop: int


def find_file(name: str, holder: str, variable: str) -> str | None:
    """Find the file that a link or a virtual dataset in the file `holder` calls `name`.

    `variable` is the environment variable in which HDF5 finds further folders to search.
    """
    if is_url(holder):
        return None
    folder, prefix = os.path.dirname(holder), os.environ.get(variable, "")
    folders = list(filter(None, prefix.split(":")))
    if variable == "HDF5_VDS_PREFIX" and prefix.startswith(ORIGIN):
        folders.append(_expanded(prefix, holder))
    folders += [folder, "", os.path.dirname(os.path.realpath(holder))]
    places = [os.path.join(folder, name) for folder in folders]
    if os.path.isabs(name):
        places = [name, *(os.path.join(folder, os.path.basename(name)) for folder in folders)]
    return next((place for place in places if _size(place) is not None), None)


def link_bounds(source: str) -> LinkBounds:
    """Return where a source's values may lie. HDF5's own variables name further such folders."""
    variables = "HDF5_EXT_PREFIX", "HDF5_VDS_PREFIX", "HDF5_EXTFILE_PREFIX"
    prefixes = (prefix for name in variables for prefix in os.environ.get(name, "").split(":"))
    return LinkBounds(source, [_expanded(prefix, source) for prefix in prefixes if prefix])


def has_other_files(creation: H5) -> bool:
    return bool(creation.get_layout() == h5d.VIRTUAL or creation.get_external_count())


def value_files(dataset: H5) -> ValueFiles:
    """Find the other files that hold a dataset's values. Refuse if any is missing or short."""
    if is_url(file_name(dataset)):
        raise Refusal(f"is virtual or keeps values in other files, {NOT_FROM_A_URL}")
    sources: list[str] = []
    segments: list[_Segment] = []
    _collect(dataset, sources, segments, frozenset())
    # HDF5 looks for external storage only in the working folder, unless it is given a prefix.
    # A virtual dataset does not pass its prefix on to its sources.
    prefixes = [""] if sources else [ORIGIN, ""]
    if imposed := os.environ.get("HDF5_EXTFILE_PREFIX"):
        prefixes = [imposed]
    short: list[str] = []
    for prefix in prefixes:
        paths = [os.path.join(_expanded(prefix, holder), name) for holder, name, _ in segments]
        pairs = zip(paths, segments, strict=True)
        if not (lacking := [path for path, segment in pairs if (_size(path) or 0) < segment.stop]):
            return ValueFiles([*sources, *paths], prefix)
        short += lacking
    raise Refusal(f"keeps values in {short[0]}, which is missing or too short.")


def _collect(
    dataset: H5, sources: list[str], segments: list[_Segment], above: frozenset[tuple[str, str]]
) -> None:
    """Add a dataset's virtual sources and external storage, and those of its sources, to the lists.

    `above` holds the virtual sources through which this dataset was reached.
    """
    creation, holder = dataset.get_create_plist(), file_name(dataset)
    if creation.get_layout() != h5d.VIRTUAL:
        left = dataset.get_space().get_simple_extent_npoints() * dataset.get_type().get_size()
        for name, offset, size in map(creation.get_external, range(creation.get_external_count())):
            if size := min(size, left):
                segments.append(_Segment(holder, os.fsdecode(name), offset + size))
                left -= size
        return
    load_plugins()
    # HDF5 opens a source with the holder's properties, which say whether to lock it.
    access = h5i.get_file_id(dataset).get_access_plist()
    for (name, member), numbers in _mappings(creation).items():
        file = holder if name == "." else find_file(name, holder, "HDF5_VDS_PREFIX")
        if file is None:
            beside = os.path.join(os.path.dirname(holder), name)
            raise Refusal(f"is virtual, and its source {beside} is missing.")
        if (key := (os.path.realpath(file), member)) in above:
            raise Refusal("is virtual, and is its own source.")
        problem = f"is virtual, and its source {member} in {file}"
        with translated(f"{problem} cannot be read"):
            opened = h5f.open(os.fsencode(file), h5f.ACC_RDONLY, access)
            source = open_object(opened, member, h5d.open)
            check_type(source.get_type())
            if not all(_covers(source, creation, number) for number in numbers):
                raise Refusal(f"{problem} is too small: it has the shape {source.shape}.")
            sources.append(file)
            if source.fileno != opened.fileno:  # An external link led on to a third file.
                sources.append(file_name(source))
            _collect(source, sources, segments, above | {key})


def _mappings(creation: H5) -> dict[tuple[str, str], list[int]]:
    """Return the numbers of a virtual dataset's mappings, by their source's file and dataset."""
    found: dict[tuple[str, str], list[int]] = {}
    for number in range(creation.get_virtual_count()):
        name, member = creation.get_virtual_filename(number), creation.get_virtual_dsetname(number)
        if "%b" in f"{name} {member}".replace("%%", ""):
            raise Refusal(
                "is virtual, with a pattern for its sources, so a missing one cannot be told."
            )
        found.setdefault((name.replace("%%", "%"), member.replace("%%", "%")), []).append(number)
    return found


def _covers(source: H5, creation: H5, number: int) -> bool:
    """Return whether `source` has every element that one mapping of a virtual dataset takes."""
    target = creation.get_virtual_vspace(number)
    if target.get_select_type() == h5s.SEL_NONE:
        return True
    taken, extent = creation.get_virtual_srcspace(number), source.get_space()
    if taken.get_select_type() == h5s.SEL_ALL:
        return bool(target.get_select_npoints() <= extent.get_simple_extent_npoints())
    if taken.is_regular_hyperslab():
        # An unlimited choice takes as much as its source has.
        stops = [
            0 if h5s.UNLIMITED in (count, block) else start + (count - 1) * stride + block
            for start, stride, count, block in zip(*taken.get_regular_hyperslab(), strict=True)
        ]
    else:
        stops = [last + 1 for last in taken.get_select_bounds()[1]]
    shape = source.shape or ()
    return len(stops) == len(shape) and all(map(int.__le__, stops, shape))


def _expanded(prefix: str, holder: str) -> str:
    if not prefix.startswith(ORIGIN):
        return prefix
    return os.path.join(os.path.dirname(holder), "") + prefix[len(ORIGIN) :].lstrip("/")


def _size(path: str) -> int | None:
    """Return the size of a file, or None if there is no file that HDF5 could open."""
    with suppress(Refusal):
        if (status := locate(path).status()) and status.kind == "file":
            return status.size
    return None
