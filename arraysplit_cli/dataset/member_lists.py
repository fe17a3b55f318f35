"""Arrays that list members by name, and must name only those that a file has."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from arraysplit_cli.dataset import Dataset
from arraysplit_cli.model.bindings import MEMBER_LISTS
from arraysplit_cli.model.contents import base_of
from arraysplit_cli.model.elements import string_text
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.tiling import Spans
from arraysplit_cli.partition import OwnCuts, Partition


def cut_lists(dataset: Dataset, partition: Partition) -> tuple[Dataset, dict[str, OwnCuts]]:
    """Return the dataset in which each list is those of all parts, end to end."""
    members, own = dataset.contents.schema.members, dict[str, OwnCuts]()
    edges = partition.cuts[0].edges if partition.cuts else [0, len(members)]
    parts = np.searchsorted(edges, range(len(members)), "right") - 1
    homes = dict(zip(map(base_of, members), parts.tolist(), strict=True))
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
