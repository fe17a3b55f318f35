"""Rows that are left out take the categories with them that only they used, as in anndata."""

import numpy as np

from arraysplit_cli.conventions.anndata import DROPS_UNUSED
from arraysplit_cli.conventions.anndata.elements import OBS, VAR
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.lazy.elementwise import mapped
from arraysplit_cli.model.index_map import IndexMap
from arraysplit_cli.model.transforms import Lookup


def without_unused_categories(dataset: Dataset) -> Dataset:
    schema = dataset.contents.schema
    picks = dataset.recipe.picks if schema.facts.get(DROPS_UNUSED) else ()
    thinned = {
        n for p in picks if not _has_all(p.rows, p.dimension.length) for n in p.dimension.bindings
    }
    tables = {name for name in thinned if name.split("/")[0] in (OBS, VAR)}
    for codes in sorted(tables & schema.categories.keys() & dataset.variables.keys()):
        name, variable = schema.categories[codes], dataset.variables[codes]
        is_used = np.zeros(dataset.variables[name].shape[0], bool)
        for block in dataset.blocks(codes):
            is_used[block[(block >= 0) & (block < len(is_used))]] = True
        if is_used.all():
            continue
        step = Lookup((*(np.cumsum(is_used) - 1).tolist(), -1), variable.dtype)
        recoded = mapped(dataset.arrays[codes], [(step,)], variable.dtype)
        dataset = dataset.with_arrays({codes: (variable, recoded)})
        for each in filter(None, (name, schema.masks.get(name), schema.colours.get(name))):
            dataset = dataset.with_values(each, dataset.values(each)[is_used])
    return dataset


def _has_all(rows: IndexMap, length: int) -> bool:
    if len(rows) < length:
        return False
    is_held = np.zeros(length, bool)
    for block in rows.blocks():
        is_held[block] = True
    return bool(is_held.all())
