"""--blend and --trim, for tiles that overlap. Without them, each gives its core."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from arraysplit_cli.conventions.cf.coordinates import auxiliaries
from arraysplit_cli.conventions.cf.packing import mask_of
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import Refusal, UsageError, list_text
from arraysplit_cli.lazy.blend import Blend
from arraysplit_cli.lazy.elementwise import Map
from arraysplit_cli.lazy.stored import stored_in
from arraysplit_cli.manifest.recipe import Joining
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.elements import marks
from arraysplit_cli.model.small_floats import kind_of
from arraysplit_cli.model.tiling import Spans


def with_overlaps(dataset: Dataset, joining: Joining) -> Dataset:
    """No core reaches into what is trimmed, so only a blend has anything to leave out."""
    if joining.trim and dataset.grid:
        _check_halos(dataset.grid.spans, joining.trim)
    return _blended(dataset, joining) if joining.blend else dataset


def _blended(dataset: Dataset, joining: Joining) -> Dataset:
    """Coordinates, labels and text have no mean, and come from the file that owns their place."""
    schema, silent = dataset.contents.schema, auxiliaries(dataset.contents)
    silent |= {*schema.structure, *(name for each in schema.ragged for name in each.entries)}
    shared = [v for v in dataset.contents.arrays if _overlaps(dataset.arrays[v.name].tiling.spans)]
    data = [v for v in shared if v.name not in silent and _is_quantity(v)]
    for mask in (variable for variable in data if variable.native.get("is_mask")):
        raise Refusal(
            f"{dataset.label}: --blend would average the pixels that the tiles' masks hide. Join "
            f"without it, or give --exclude {mask.name} if all pixels count."
        )
    if shared and not data:
        labels = list_text([v.label for v in shared if v.name not in silent] or ["the data"])
        raise Refusal(
            f"{dataset.label}: --blend averages numbers that measure something, which the values "
            f"of {labels} are not. Without it, each comes from the tile whose core holds it."
        )
    arrays = dict(dataset.arrays)
    for variable in data:
        array = arrays[variable.name]
        transforms = array.transforms if isinstance(array, Map) else ()
        fades = joining.blend == "linear"
        arrays[variable.name] = Blend(
            stored_in(array), transforms, mask_of(variable), fades, joining.trim
        )
    return replace(dataset, arrays=arrays)


def _check_halos(cuts: Sequence[Spans], trim: int) -> None:
    """Refuse a --trim that reaches into the cores. An axis with no overlap is not trimmed."""
    widest = (max(map(min, _halos(spans)), default=0) for spans in cuts if _overlaps([spans]))
    if trim > (most := min(widest, default=0)):
        raise UsageError(f"the tiles overlap too little for --trim {trim}. The most is {most}.")


def _halos(spans: Spans) -> Iterator[tuple[int, int]]:
    """Yield how far the two tiles of each seam reach across it. That is less near the ends."""
    seams = zip(spans.starts[1:], spans.edges[1:], spans.stops, strict=False)
    return ((edge - start, stop - edge) for start, edge, stop in seams)


def _overlaps(cuts: Sequence[Spans]) -> bool:
    return any(sum(halos) > 0 for spans in cuts for halos in _halos(spans))


def _is_quantity(variable: Variable) -> bool:
    keys = variable.attributes.keys()
    # ImageJ's colour maps only tint a brightness.
    is_palette = "colormap" in keys and not any(key.startswith("imagej:") for key in keys)
    has_classes = marks(variable.dtype).get("enum") or keys & {"flag_values", "flag_masks"}
    return kind_of(variable.dtype) in "biufc" and not (has_classes or is_palette)
