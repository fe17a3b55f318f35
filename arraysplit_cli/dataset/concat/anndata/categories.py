"""Joining columns whose inputs have different categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.dataset.member_lists import text_array
from arraysplit_cli.dataset.ragged import wide_enough
from arraysplit_cli.errors import Refusal
from arraysplit_cli.lazy.elementwise import mapped
from arraysplit_cli.model.casting import family
from arraysplit_cli.model.contents import base_of, parent_of
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.transforms import Lookup
from arraysplit_cli.partition.names import by_number


def with_all_categories(dataset: Dataset, survey: Survey, codes: str, name: str) -> Dataset:
    """Categories that differ are merged in natural order, as `anndata.concat` merges them."""
    paths, known = survey.paths, dict[tuple[Any, ...], tuple[Any, ...]]()
    lists = [known.setdefault(own := tuple(survey.items(n, name)), own) for n in range(len(paths))]
    known = {lists[n]: lists[n] for n in survey.holders(name)}
    variable = dataset.variables[name]
    column = parent_of(codes) if base_of(codes) == "codes" else codes
    cells = zip(survey.grid.cells, lists, strict=True)
    dtypes = [cell.layouts[survey.numbers[name]].dtype for cell, items in cells if cell and items]
    if len({family(dtype) for dtype in dtypes}) > 1:
        raise Refusal(
            f"{column} has text in one input and numbers in another. Use --exclude {column}."
        )
    merged = list(sorted(known, key=len)[-1])
    flag = {**dataset.contents.groups.get(column, {}), **variable.attributes}.get("ordered")
    if flag is not None and np.all(flag):
        for path, own in zip(paths, lists, strict=True):
            if [item for item in merged if item in own] != list(own):
                raise Refusal(
                    f"{column} is ordered, and the categories of {path} have no place in those of "
                    f"the other inputs. Give all the same categories, or use --exclude {column}."
                )
    elif len(known) > 1:
        union = {item for own in known for item in own}
        merged = sorted(
            union, key=lambda item: (by_number(item), item) if isinstance(item, str) else item
        )
    if colours := dataset.contents.schema.colours.get(name):
        by_category: dict[Any, Any] = {}
        for number, own in reversed(list(enumerate(lists))):
            by_category |= dict(zip(own, survey.items(number, colours), strict=False))
        # An input may lack the colours of its last categories, which scanpy then shows in grey.
        items = [by_category.get(item, "grey") for item in merged]
        dataset = dataset.with_values(colours, text_array(items, dataset.variables[colours].dtype))
    if len(known) == 1:
        return dataset
    dtype = wide_enough(dataset.variables[codes].dtype, len(merged))
    places = {item: place for place, item in enumerate(merged)}
    steps = {own: (Lookup((*map(places.get, own), -1), dtype),) for own in {*lists}}
    recoded = mapped(dataset.arrays[codes], [steps[own] for own in lists], dtype)
    dataset = dataset.with_arrays({codes: (dataset.variables[codes].with_dtype(dtype), recoded)})
    if mask := dataset.contents.schema.masks.get(name):  # A category is never missing.
        dataset = dataset.with_values(mask, np.zeros(len(merged), dataset.variables[mask].dtype))
    return dataset.with_values(name, _array(merged, dtypes))


def _array(items: Sequence[Any], dtypes: Sequence[DType]) -> Values:
    is_varying = [dtype for dtype in dtypes if dtype.hasobject]
    return np.array(items, is_varying[0] if is_varying else np.result_type(*dtypes))
