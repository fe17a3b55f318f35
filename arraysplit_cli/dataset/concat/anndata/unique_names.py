"""The names of rows that repeat in a join, as the barcodes of several samples do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xxhash

from arraysplit_cli.conventions.anndata import elements
from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.lazy.elementwise import mapped
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.casting import family
from arraysplit_cli.model.contents import Warn, no_warning
from arraysplit_cli.model.elements import string_bytes, string_text
from arraysplit_cli.model.layout import DType, Values


@dataclass(frozen=True, eq=False)
class _Suffix:
    """It ends the names that have these sorted hashes with a label."""

    label: str
    hashes: Values
    dtype: DType

    def apply(self, values: Values, out: Values) -> None:
        hashes = _hashes(names := list(map(string_text, values.tolist())))
        repeats = self.hashes.take(self.hashes.searchsorted(hashes), mode="clip") == hashes
        names = [f"{n}-{self.label}" if r else n for n, r in zip(names, repeats, strict=True)]
        out[...] = [name.encode() for name in names] if self.dtype.kind == "S" else names

    def facts(self) -> Any:
        return ["suffix", self.label]


def _hashes(names: Sequence[Any]) -> Values:
    texts = (name if isinstance(name, bytes) else string_bytes(str(name)) for name in names)
    hashes = map(xxhash.xxh3_64_intdigest, texts)
    return np.fromiter(hashes, np.uint64, len(names))


def _repeats(datasets: Sequence[Dataset], dimension: Dimension) -> Values:
    """Return the sorted hash of each name that repeats an earlier one."""
    blocks = [np.empty(0, np.uint64)]
    for dataset in datasets:
        if (own := dataset.contents.schema.dimensions.get(str(dimension.name))) and own.labels:
            blocks += (_hashes(block.tolist()) for block in dataset.blocks(own.labels))
    (hashes := np.concatenate(blocks)).sort()
    return np.asarray(hashes[1:][hashes[1:] == hashes[:-1]])


def warn_of_repeats(dataset: Dataset, dimension: Dimension, warn: Warn) -> None:
    if count := len(_repeats([dataset], dimension)):
        warn(
            f"{count:,} of the names in {dimension.labels} repeat earlier ones, and are kept as "
            "they are."
        )


def with_unique_names(
    dataset: Dataset, dimension: Dimension, texts: Sequence[str], archive: str
) -> Dataset:
    """A name that repeats, also one of an archive, ends with the label of its file."""
    each = [dataset, *([Dataset.open(archive, ArrayChoice(), no_warning)] if archive else [])]
    if not len(repeats := np.unique(_repeats(each, dimension))):
        return dataset
    changed, room = {}, 1 + max(len(text.encode()) for text in texts)
    for name in elements.indexes(dataset.contents).intersection(dimension.bindings):
        variable, dtype = dataset.variables[name], dataset.variables[name].dtype
        if family(dtype) != "text":  # Rows may be named by numbers, which take no label.
            continue
        if not dtype.hasobject:
            dtype = np.dtype(f"{dtype.kind}{dtype.itemsize // (1, 4)[dtype.kind == 'U'] + room}")
            variable = replace(variable, fill=None).with_dtype(dtype)
        steps = [(_Suffix(text, repeats, dtype),) for text in texts]
        changed[name] = variable, mapped(dataset.arrays[name], steps, dtype)
    return dataset.with_arrays(changed)
