"""Finding the axes that an attribute speaks of. A finder gives none if the value does not fit."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.attribute_values import numbers_in
from arraysplit_cli.conventions.attributes.edits import VOXEL_SIZES
from arraysplit_cli.conventions.calibration import letter_of
from arraysplit_cli.conventions.cf.coordinates import (
    is_latitude,
    is_longitude,
    is_time,
    named_by,
    text_attribute,
)
from arraysplit_cli.conventions.georeference import GDAL_TRANSFORM, ROWS_AND_COLUMNS, affine_in
from arraysplit_cli.model.bindings import STARTS
from arraysplit_cli.model.contents import (
    Attributes,
    Contents,
    Variable,
    ancestors,
    base_of,
    parent_of,
)

Axes = Sequence[tuple[str, int]]
"""These axes of these arrays all stand for one dimension."""
_ROWS = (
    "samples?|rows?|records|examples|items|frames|obs|observations|entries|images|steps|times"
    "|episodes|trajectories|sequences"
)
_COUNT = "(n|nb|num|number_of|total)_?({0})s?|({0})_?count"
_ENTRIES = re.compile("steps|frames|times|obs|entries|points", re.IGNORECASE)
_PLAIN_COUNT = "count|length|len|total|n|npoints|npts"
_ROW_COUNT = re.compile(f"{_COUNT.format(_ROWS)}|{_PLAIN_COUNT}", re.IGNORECASE)
ANY_COUNT = _COUNT.format(r"\w+") + f"|{_PLAIN_COUNT}"


class FileAxes:
    """What is looked up once for all the attributes of a file."""

    def __init__(self, contents: Contents) -> None:
        self.contents, self.arrays = contents, [v for v in contents.arrays if v.shape]
        self.by_name = {variable.name: variable for variable in self.arrays}
        ragged = contents.schema.ragged
        self.entries = {name for each in ragged for name in each.entries}
        self.starts = {each.offsets for each in ragged if each.form == STARTS and not each.keys}
        """These have one element more than there are rows."""

    @cached_property
    def below(self) -> dict[str, list[Variable]]:
        found: dict[str, list[Variable]] = {}
        for variable in self.arrays:
            for group in ancestors(variable.name) or [""]:
                found.setdefault(group, []).append(variable)
        return found

    @cached_property
    def by_kind(self) -> Mapping[str, Axes]:
        found: dict[str, list[tuple[str, int]]] = {}
        for variable in self.arrays:
            for axis in range(len(variable.shape)):
                for kind in _kinds(variable, axis):
                    found.setdefault(kind, []).append((variable.name, axis))
        return found


class Attribute(NamedTuple):
    owner: str
    """This is the name of an array, or a slash and the path of a group."""
    key: str
    value: Any
    beside: Attributes
    """These are all the attributes of its owner."""
    file: FileAxes

    @property
    def numbers(self) -> list[Any]:
        return numbers_in(self.value)

    @property
    def is_number(self) -> bool:
        return len(self.numbers) == 1

    @property
    def array(self) -> Variable | None:
        return self.file.by_name.get(self.owner)

    @property
    def arrays(self) -> list[Variable]:
        """A scalar, or a group that has no arrays, speaks of those beside it."""
        path, below = self.owner.lstrip("/"), self.file.below
        return [self.array] if self.array else below.get(path) or below.get(parent_of(path), [])

    def has_number(self, key: str) -> bool:
        """Whether another attribute of its owner is one number."""
        return len(numbers_in(self.beside.get(key))) == 1


Finder = Callable[[Attribute], Sequence[Axes]]


def _kinds(variable: Variable, axis: int) -> list[str]:
    """Latitudes may have a time before the axes of their map."""
    dim, is_last = variable.dim_name(axis).lower(), axis >= len(variable.shape) - 2
    is_vertical = "positive" in variable.attributes or text_attribute(variable, "axis") == "Z"
    found = {
        "time": dim == "time" or (is_time(variable) and not axis),
        "lat": is_last and is_latitude(variable),
        "lon": is_last and is_longitude(variable),
        "vertical": is_vertical,
    }
    return [kind for kind, holds in found.items() if holds] + [f"dimension {dim}", "any"]


def of_kind(*kinds: str) -> Finder:
    return lambda it: [it.file.by_kind.get(kind, ()) for kind in kinds]


def of_array(it: Attribute) -> Sequence[Axes]:
    return [[(it.owner, axis)] for axis in range(len(it.array.shape))] if it.array else ()


def numbered(axis: int, *beside: str) -> Finder:
    """The attribute is one number on an array, which also has one under each of these names."""

    def find(it: Attribute) -> Sequence[Axes]:
        if it.array and it.is_number and all(map(it.has_number, beside)):
            return [[(it.owner, axis % len(it.array.shape))]]
        return ()

    return find


def of_recording(it: Attribute) -> Sequence[Axes]:
    """Only an array of one axis leaves no doubt which is its time."""
    series = [variable for variable in it.arrays if len(variable.shape) == 1]
    return [[(v.name, 0) for v in series]] if series == it.arrays and it.is_number else ()


def of_sampled(rates: str) -> Finder:
    """The attribute lies beside a rate, and the longer axis of a recording is its time."""

    def find(it: Attribute) -> Sequence[Axes]:
        if not any(re.fullmatch(rates, other, re.IGNORECASE) for other in it.beside):
            return ()
        return [[(v.name, v.shape.index(max(v.shape))) for v in it.arrays if len(v.shape) < 3]]

    return find


def of_time_series(it: Attribute) -> Sequence[Axes]:
    """In NWB, `starting_time` has the `rate` of the `data` beside it."""
    is_scalar = it.key == "starting_time"
    path = f"{it.owner[1:]}/" if is_scalar else it.owner.removesuffix("starting_time")
    data = f"{path}data".lstrip("/")
    is_sampled = it.is_number and it.has_number("rate")
    return [[(data, 0)]] if is_sampled and path != it.owner and data in it.file.by_name else ()


def of_voxels(it: Attribute) -> Sequence[Axes]:
    """There is a number for each of the last axes, as channels come first."""
    sizes = next((it.beside[own] for own in VOXEL_SIZES if own in it.beside), None)
    count = len(it.numbers)
    is_sized = it.key != "offset" or len(numbers_in(sizes)) == count
    is_vector = count > 1 or isinstance(it.value, list)
    axes = of_array(it)
    return axes[len(axes) - count :] if is_vector and is_sized and count <= len(axes) else ()


def of_mesh(it: Attribute) -> Sequence[Axes]:
    """A mesh is an array or a group of components. Fortran lists its last axis first."""
    count = len(it.numbers)
    if len(numbers_in(it.beside.get("gridSpacing"))) != count:
        return ()
    arrays = [it.array] if it.array else it.file.below.get(it.owner[1:], [])
    found = [
        [(v.name, len(v.shape) - count + n) for v in arrays if len(v.shape) >= count]
        for n in range(count)
    ]
    return found[::-1] if str(it.beside.get("dataOrder")) == "F" else found


def counted(it: Attribute) -> Sequence[Axes]:
    """A name tells a count of rows, or of a dimension. The first axis of that length is meant."""
    if not it.is_number:
        return ()
    (count,) = it.numbers
    # MATLAB counts in floats, but a float that is merely called a length may be a measure.
    if isinstance(count, float) and re.fullmatch(_PLAIN_COUNT, it.key, re.IGNORECASE):
        return ()

    def is_named(variable: Variable, axis: int) -> bool:
        dim = re.escape(base_of(variable.dim(axis) or "row"))
        return bool(_ROW_COUNT.fullmatch(it.key) or re.fullmatch(_COUNT.format(dim), it.key, re.I))

    found = [
        (variable.name, axis)
        for variable in it.arrays
        for axis, length in enumerate(variable.shape)
        if length - (variable.name in it.file.starts) == count and is_named(variable, axis)
    ]
    # Where ragged rows are as many as their entries, only the name tells which are counted.
    entries = it.file.entries
    if len({name in entries for name, _ in found}) > 1:
        found = [pair for pair in found if (pair[0] in entries) == bool(_ENTRIES.search(it.key))]
    first = min((axis for _, axis in found), default=0)
    return [[pair for pair in found if pair[1] == first]]


def counting(finder: Finder, *surplus: int) -> Finder:
    """The attribute holds the lengths of the finder's axes, or so much more."""

    def find(it: Attribute) -> Sequence[Axes]:
        if len(axes := finder(it)) != len(it.numbers):
            return ()
        return [
            [(n, a) for n, a in own if count - it.file.by_name[n].shape[a] in (0, *surplus)]
            for count, own in zip(it.numbers, axes, strict=True)
        ]

    return find


def of_shape(it: Attribute) -> Sequence[Axes]:
    shape = tuple(it.numbers)
    names = [variable.name for variable in it.arrays if variable.shape == shape]
    return [[(name, axis) for name in names] for axis in range(len(shape))]


def of_map(it: Attribute) -> Sequence[Axes]:
    """Return the rows and the columns of the rasters, which are their last axes unless named."""
    contents, stated = it.file.contents, it.beside.get("spatial:dimensions")
    rasters = [variable for variable in it.arrays if len(variable.shape) > 1]
    bounds = named_by(contents, contents.arrays, ["bounds"]) if rasters[1:] else ()
    rasters = [v for v in rasters if v.name not in bounds and v.dtype != "S1"]
    mapped = [v for v in rasters if it.owner in named_by(contents, [v], ["grid_mapping"])]
    wanted = [(name,) for name in stated[-2:]] if isinstance(stated, list) else ROWS_AND_COLUMNS
    found: list[list[tuple[str, int]]] = [[], []]
    for variable in mapped or rasters:
        dims = [base_of(dim or "") for dim in variable.dims]
        places = [a for own in wanted for a, d in enumerate(dims) if d in own or d.lower() in own]
        last = len(variable.shape) - 1
        for own, axis in zip(found, places if len(places) == 2 else (last - 1, last), strict=True):
            own.append((variable.name, axis))
    return found


def of_map_axis(place: int) -> Finder:
    """The attribute is a fraction, which speaks of the rows for 0 and of the columns for 1."""
    return lambda it: [of_map(it)[place]] if len(it.numbers) == 2 else ()


def of_bands(it: Attribute) -> Sequence[Axes]:
    """The attribute has an entry for each sample of a pixel, whose axis is s or else c."""
    if not (array := it.array) or not isinstance(it.value, list | np.ndarray):
        return ()
    dims = [base_of(dim or "") for dim in array.dims]
    places = [axis for axis, dim in enumerate(dims) if letter_of(dim) == "c"][:1]
    places = [dims.index("s")] if "s" in dims else places
    return [[(array.name, axis)] for axis in places if array.shape[axis] == len(it.value)]


def of_image(letter: str) -> Finder:
    """The attribute is one number or a unit, for the axis that has this letter in OME."""

    def find(it: Attribute) -> Sequence[Axes]:
        is_one = isinstance(it.value, str) if it.key.endswith("Unit") else it.is_number
        dims = it.array.dims if it.array and is_one else ()
        return [[(it.owner, axis) for axis, dim in enumerate(dims) if letter_of(dim) == letter]]

    return find


def of_affine(it: Attribute) -> Sequence[Axes]:
    counts = (6,) if it.key == GDAL_TRANSFORM else (6, 9)
    return of_map(it) if len(affine_in(it.value)) in counts else ()


def of_grid(*places: int) -> Finder:
    """A grid of GRIB has its rows and its columns last."""

    def find(it: Attribute) -> Sequence[Axes]:
        axes = of_array(it)[-2:]
        return [axes[n] for n in places] if len(axes) == 2 and it.is_number else ()

    return find


def of_points(it: Attribute) -> Sequence[Axes]:
    is_product = it.array and it.numbers == [prod(it.array.shape[-2:])]
    return of_grid(0, 1)(it) if is_product else ()
