"""Datasets whose values lie in other files. Where those are missing, the library reads fill."""

import os

from h5py import h5d, h5s

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.filters import load_plugins
from arraysplit_cli.formats.hdf5.library import H5, node_at, open_file, translated


def lenders(dataset: Dataset, path: str, seen: frozenset[str] = frozenset()) -> list[str]:
    """The files that a dataset of the file at `path` reads. Refuses if any falls short."""
    if dataset.kind == h5d.VIRTUAL:
        load_plugins()
        count = dataset.creation.get_virtual_count()
        return [file for i in range(count) for file in _virtual(dataset.creation, i, path, seen)]
    files, left = [], dataset.id.get_space().get_simple_extent_npoints() * dataset.type.get_size()
    for number in range(dataset.creation.get_external_count()):
        name, offset, size = dataset.creation.get_external(number)
        file, size = os.path.join(os.path.dirname(path), os.fsdecode(name)), min(size, left)
        if size and (not os.path.isfile(file) or os.path.getsize(file) < offset + size):
            raise Refusal(f"keeps values in {file}, which is missing or too short.")
        files += [file] * bool(size)
        left -= size
    return files


def _virtual(creation: H5, number: int, path: str, seen: frozenset[str]) -> list[str]:
    name, member = creation.get_virtual_filename(number), creation.get_virtual_dsetname(number)
    if "%b" in name + member:
        raise Refusal(
            "is virtual, with a pattern for its sources, so a missing one cannot be told."
        )
    folder = os.path.dirname(path)
    places = [os.path.join(folder, name), os.path.join(folder, os.path.basename(name))]
    places = places[: 1 + os.path.isabs(name)]
    file = path if name == "." else next(filter(os.path.isfile, places), None)
    if file is None:
        raise Refusal(f"is virtual, and its source {places[0]} is missing.")
    if (key := f"{os.path.realpath(file)}:{member}") in seen:
        raise Refusal("is virtual, and is its own source.")
    with translated(f"is virtual, and its source {member} in {file} cannot be read"):
        source = open_file(file)
        dataset = Dataset(node_at(source, member.lstrip("/")).id)
        mapped = creation.get_virtual_vspace(number)
        if _points(mapped) > dataset.id.get_space().get_simple_extent_npoints():
            raise Refusal(f"is virtual, and its source {member} in {file} is too small.")
        return [file, *lenders(dataset, file, seen | {key})]


def _points(space: H5) -> int:
    regular = space.get_select_type() == h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    if regular and any(h5s.UNLIMITED in numbers for numbers in space.get_regular_hyperslab()):
        return 0
    return int(space.get_select_npoints())
