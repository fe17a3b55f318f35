"""Putting members into parts whole. An array that lists them names only those that its file has."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import UsageError
from arraysplit_cli.model.bindings import MEMBER_LISTS, owners
from arraysplit_cli.model.contents import base_of
from arraysplit_cli.model.elements import string_text
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.tiling import Spans
from arraysplit_cli.partition import OwnCuts, Partition


def cut_members(dataset: Dataset, partition: Partition) -> tuple[Dataset, dict[str, OwnCuts]]:
    """Return the dataset in which each list is those of all parts end to end, and how the lists
    and the members' arrays lie in the parts."""
    edges: Sequence[int] = [0, len(dataset.contents.schema.members)]
    for cut in partition.cuts:
        if any(cut.overlap) or cut.windows:
            option = "--stride" if cut.windows else "--overlap"
            raise UsageError(f"{option} and --members exclude each other.")
        edges = cut.edges
        dataset = dataset.take(partition.dimension(0), IndexMap(range(edges[-1])))
    members = dataset.contents.schema.members
    parts = (np.searchsorted(edges, range(len(members)), "right") - 1).tolist()
    whole = {member: OwnCuts(homes=[part]) for member, part in zip(members, parts, strict=True)}
    inside = owners(members, dataset.variables) if partition.cuts else {}
    own = {name: whole[member] for name, member in inside.items()}
    homes = dict(zip(map(base_of, members), parts, strict=True))
    for name in _lists_in(dataset):
        values = dataset.values(name)
        places = np.array([homes.get(string_text(item), -1) for item in values.tolist()], int)
        order = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
        dataset = dataset.with_values(name, values[order])
        if partition.cuts:
            counts = np.bincount(places[order], minlength=partition.count).tolist()
            own[name] = OwnCuts([Spans.between([0, *accumulate(counts)])], (0,))
    return dataset, own


def with_lists_in_order(dataset: Dataset) -> Dataset:
    """Return the joined parts of a split, with the names in the order of their source."""
    for name in _lists_in(dataset):
        values, items = dataset.values(name), dataset.contents.schema.facts[MEMBER_LISTS][name]
        places = {string_text(item): place for place, item in enumerate(values.tolist())}
        dataset = dataset.with_values(name, values[[places[i] for i in items if i in places]])
    return dataset


def text_array(items: Sequence[str], dtype: DType) -> Values:
    """Return text of the same kind as a dtype, which grows if the text needs more room."""
    if dtype.hasobject:
        return np.array(items, dtype)
    values = np.array([item.encode() for item in items] if dtype.kind == "S" else items, dtype.kind)
    return values.astype(dtype) if values.itemsize <= dtype.itemsize else values


def _lists_in(dataset: Dataset) -> list[str]:
    return [
        n for n in dataset.contents.schema.facts.get(MEMBER_LISTS, ()) if n in dataset.variables
    ]
