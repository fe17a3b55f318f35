"""Comparing the arrays of one file with those of a dataset."""

from collections.abc import Sequence

from arraysplit_cli.dataset import Dataset
from arraysplit_cli.engine.copy.open_files import check_whole
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.engine.element_sizes import with_element_sizes
from arraysplit_cli.engine.job import FileKind, FileSet
from arraysplit_cli.lazy.stored import stored_in
from arraysplit_cli.model.box import inverse, permuted
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.model.documents import reading
from arraysplit_cli.model.tiling import Tiling
from arraysplit_cli.plan import Plan


def as_one_image(path: str, contents: Contents) -> Contents:
    """Return OME-Zarr that was made of a plain array in the terms of that."""
    from arraysplit_cli.conventions.ome_image import as_plain

    with reading(f"{path}: its OME metadata is damaged"):
        return as_plain(contents)


def value_difference(
    path: str,
    format: str,
    pairs: Sequence[tuple[Variable, Variable]],
    source: Dataset,
    driver: Driver,
) -> str | None:
    inputs = source.files
    file = FileSet([path], [FileKind(format, tuple(theirs.name for _, theirs in pairs))])
    plans = [
        Plan(source.arrays[ours.name], Tiling.single(theirs.shape, theirs.layout), array=array)
        for array, (ours, theirs) in enumerate(pairs)
    ]
    plans = with_element_sizes(plans, inputs)
    if not (fault := driver.compare(plans, inputs, file, finds_first=True).get(0)):
        check_whole(inputs, [plan.source.number for plan in plans])
        check_whole(file)
        return None
    if fault.error:
        return fault.error
    array = plans[fault.array].source
    fact = f"{path}: {pairs[fault.array][1].label} differs at {fault.position}"
    if array.is_by_rows or array.tiling.is_diagonal:
        return f"{fact} from its sources."
    index = [
        int(array.maps[a].indices[i]) if a in array.maps else i
        for a, i in enumerate(fault.position)
    ]
    axes = array.tiling.layouts[0].axes
    piece, there = stored_in(array).tile_at(permuted(index, inverse(axes)) if axes else index)
    place = "" if there == fault.position else f" at {there}"
    return f"{fact} from {inputs.paths[piece.file]}{place}."
