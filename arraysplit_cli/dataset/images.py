"""Making a dataset ready for outputs whose names end in .ome.zarr or .ome.tif."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from arraysplit_cli.conventions import ome_image
from arraysplit_cli.conventions.attribute_values import numbers_in
from arraysplit_cli.conventions.calibration import (
    KEYS,
    SPACE,
    letter_of,
    of_places,
    rounded,
    symbol_of,
)
from arraysplit_cli.conventions.cf import coordinates as cf
from arraysplit_cli.conventions.cf.packing import decoded
from arraysplit_cli.dataset import Dataset, rasters
from arraysplit_cli.dataset.transpose import for_readers
from arraysplit_cli.errors import UsageError
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.box import permuted
from arraysplit_cli.model.contents import Variable


def is_image(dataset: Dataset) -> bool:
    data = cf.data_variables(dataset.contents)
    return not any(ome_image.lack_of_axes(v.dims, len(v.shape)) for v in data)


def as_image(
    dataset: Dataset, dimensions: Sequence[Dimension], format: str
) -> tuple[Dataset, list[Dimension]]:
    """Return the dataset with its axes in OME's order, and the dimensions to cut or pad in that."""
    dataset = rasters.as_in_source(dataset)
    contents, orders, changed = dataset.contents, {}, {}
    silent = cf.dependents(contents)
    for image in (
        variable for variable in cf.data_variables(contents) if variable.name not in silent
    ):
        order = ome_image.in_order(image.dims, format, bool(dataset.recipe.subset.transpose))
        # An image that will be refused for its names keeps the order in which --dims counts.
        cut = {each.axis(image.name) for each in dimensions}
        letters = {letter_of(dim) for axis, dim in enumerate(image.dims) if axis not in cut}
        is_named = format == "tiff" or None not in letters
        is_named &= {"y", "x"} <= set(map(letter_of, image.dims))
        if is_named and list(order) != sorted(order):
            orders[image.name] = _checked(image, order, dataset)
        found = _of_attributes(image) | _of_coordinates(dataset, image)
        for axis in (each.axis(image.name) for each in dimensions if format == "zarr"):
            # OME-Zarr has its first pixel at 0 unless it says otherwise, and its parts say where.
            keys = None if axis is None else KEYS.get(str(letter_of(image.dim(axis))))
            if keys and keys.origin not in (*image.attributes, *found):
                found[keys.origin] = 0.0
        changed[image.name] = rasters.with_derived(image, found) if found else image
    dataset = dataset.with_variables(changed.get(v.name, v) for v in contents.variables)
    dataset = replace(dataset, recipe=dataset.recipe._replace(for_ome=True))
    return for_readers(dataset, dimensions, orders)


def _checked(image: Variable, order: tuple[int, ...], dataset: Dataset) -> tuple[int, ...]:
    """Only an order that the user did not ask for is changed."""
    if dataset.recipe.subset.transpose:
        wanted = ",".join(dim or "?" for dim in permuted(image.dims, order))
        raise UsageError(
            f"an image of OME has its axes in the order {wanted}. Drop --transpose, or leave .ome "
            "out of the name."
        )
    return order


def _of_attributes(image: Variable) -> dict[str, Any]:
    """Fiji's HDF5 has sizes of its own, and scanners give a TIFF its pixels per centimetre. Those
    per inch are meant for a printer."""
    attributes, steps = image.attributes, dict[str, float]()
    space = [str(letter) for letter in map(letter_of, image.dims) if letter in SPACE]
    if len(sizes := numbers_in(attributes.get("element_size_um"))) == len(space):
        steps = {letter: float(f"{size:.7g}") for letter, size in zip(space, sizes, strict=True)}
    for letter in "yx" if numbers_in(attributes.get("TIFFTAG_RESOLUTIONUNIT")) == [3] else ():
        fraction = numbers_in(attributes.get(f"TIFFTAG_{letter.upper()}RESOLUTION"))
        if len(fraction) == 2 and all(fraction):
            steps[letter] = rounded(1e4 * fraction[1] / fraction[0])
    unknown = (
        (KEYS[a], step) for a, step in steps.items() if attributes.keys().isdisjoint(KEYS[a])
    )
    return {key: value for own, n in unknown for key, value in ((own.step, n), (own.unit, "µm"))}


def _of_coordinates(dataset: Dataset, image: Variable) -> dict[str, Any]:
    """An even coordinate of space tells the size of a pixel."""
    found: dict[str, Any] = {}
    for variable in filter(cf.is_coordinate, dataset.contents.arrays):
        letter, units = letter_of(variable.dim(0)), cf.text_attribute(variable, "units")
        is_meant = letter in SPACE or (letter == "t" and cf.is_duration(variable))
        is_meant &= variable.dim(0) in image.dims and variable.dtype.kind in "iuf"
        if (
            is_meant
            and variable.nbytes
            and (keys := KEYS[str(letter)]).step not in image.attributes
        ):
            places = decoded(variable, dataset.values(variable.name), True)[0]
            if (own := of_places(keys, places.tolist(), None))[keys.step]:
                found |= own | {keys.unit: symbol_of(units) or None}
    return {key: value for key, value in found.items() if value is not None}
