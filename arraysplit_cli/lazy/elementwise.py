"""Elementwise changes: casts, unpacking, and what makes the inputs of a join agree."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from arraysplit_cli.lazy import Files, Index, LazyArray
from arraysplit_cli.lazy.rows import Constant
from arraysplit_cli.lazy.stored import Stored
from arraysplit_cli.model.casting import UnfitElement
from arraysplit_cli.model.layout import DType, Values
from arraysplit_cli.model.transforms import Transform, transform


class Map(LazyArray):
    """It lies right above the tiles, so that it sees only the elements that are taken."""

    below: Stored

    def __init__(self, below: Stored, transforms: Sequence[Transform], dtype: DType) -> None:
        """There is one transform for all files, or one for each."""
        super().__init__(below, below.shape, dtype)
        self.transforms, self.converts = transforms, True

    def read(self, files: Files, index: Index, out: Values) -> None:
        self.below.read(files, index, out, self.transforms)

    def facts(self) -> Iterator[Any]:
        return (["transform", *(step.facts() for step in steps)] for steps in self.transforms)


def mapped(array: LazyArray, transforms: Sequence[Transform], dtype: DType) -> LazyArray:
    """Return the array after one more transform for all its files, or one for each."""
    if isinstance(array, Stored):
        return Map(array, transforms, dtype)
    if isinstance(array, Constant):
        (steps,) = transforms
        try:
            transform(steps, array.values, values := np.empty(array.shape, dtype))
        except UnfitElement as error:
            raise UnfitElement(f"the element {error.position} {error}") from None
        return Constant(array.below, values)
    if isinstance(array, Map):
        count = max(len(transforms), len(array.transforms))
        pairs = zip(cycle(array.transforms), cycle(transforms))
        return Map(array.below, [first + then for first, then in islice(pairs, count)], dtype)
    assert array.below is not None
    return array.but(below=mapped(array.below, transforms, dtype), dtype=dtype, converts=True)
