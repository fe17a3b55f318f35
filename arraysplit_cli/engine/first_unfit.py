"""Naming the same element in every run, when a cast refuses some. Threads may meet any of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from math import prod

import numpy as np

from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.engine.job import Job
from arraysplit_cli.lazy import LazyArray, index_of
from arraysplit_cli.model.box import Box, halved_to
from arraysplit_cli.model.casting import UnfitElement
from arraysplit_cli.model.constants import UnfitValue

_SEARCH_BYTES = 4 * 2**20


@contextmanager
def naming_first_unfit(job: Job) -> Iterator[None]:
    try:
        yield
    except UnfitValue as met:
        # Arrays that are computed by rows may leave earlier elements out.
        arrays = (p.source for p in job.work if p.source.converts and not p.source.is_by_rows)
        with OpenFiles(job.sources) as files:
            raise next(filter(None, (_first(array, files) for array in arrays)), met) from None


def _first(array: LazyArray, files: OpenFiles) -> UnfitValue | None:
    array = array.but(maps={axis: map.ascending() for axis, map in array.maps.items()})
    chunk = array.tiling.layouts[0].chunk or (1,) * len(array.shape)
    grid = tuple(-(-length // n) for length, n in zip(array.shape, chunk, strict=True))
    most = _SEARCH_BYTES // (prod(chunk) * max(array.dtype.itemsize, 8))
    tile = tuple(n * count for n, count in zip(chunk, halved_to(grid, most), strict=True))
    found: list[UnfitElement] = []
    for _, band in groupby(Box.of(array.shape).tiles(tile), lambda box: box.start[:1]):
        for box in band:
            try:
                array.read(files, index_of(box), np.empty(box.shape, array.dtype))
            except UnfitElement as error:
                found.append(error.with_traceback(None))
        if found:
            break
    return min(found, key=lambda error: error.position, default=None)
