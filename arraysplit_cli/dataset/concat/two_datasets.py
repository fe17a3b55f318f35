"""The arrays of two datasets as one, which reads the files of both."""

from dataclasses import replace

from arraysplit_cli.dataset import Dataset
from arraysplit_cli.lazy import LazyArray
from arraysplit_cli.lazy.elementwise import Map


def merged(first: Dataset, second: Dataset) -> Dataset:
    """The second's arrays take the place of those of the same name, and its others come first.
    All else is the first's."""
    before, theirs = (len(first.files.paths), first.files.array_count), second.variables
    arrays = {name: _moved(second.arrays[name], *before) for name in theirs}
    added = (variable for name, variable in theirs.items() if name not in first.variables)
    kept = (theirs.get(name, variable) for name, variable in first.variables.items())
    grid = first.grid
    if grid and second.grid:
        axes = {name: second.grid.axes[name] for name in arrays}
        grid = replace(grid, axes={**grid.axes, **axes})
    return replace(
        first.with_variables([*added, *kept]),
        arrays={**first.arrays, **arrays},
        files=first.files.followed_by(second.files),
        depends=[*first.depends, *second.depends],
        grid=grid,
        base=None,
    )


def _moved(array: LazyArray, files: int, arrays: int) -> LazyArray:
    """Return the array as it reads if so many files and arrays come before its own."""
    tiling = array.tiling
    tiling = replace(
        tiling,
        layouts=[tiling.layouts[0]] * (files if tiling.layouts[1:] else 0) + list(tiling.layouts),
        copies=[copy + files for copy in tiling.copies],
        substitutes={file + files: other + files for file, other in tiling.substitutes.items()},
    )
    array = array.with_tiles(tiling=tiling, number=array.number + arrays)
    for node in array.nodes():
        if isinstance(node, Map) and node.transforms[1:]:
            node.transforms = [()] * files + list(node.transforms)
    return array
