"""Finding the axes that an attribute speaks of. A finder gives none if the value does not fit."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from arraysplit_cli.conventions.attributes.edits import (
    STILL,
    VOXEL_SIZES,
    Move,
    affine_in,
    numbers_in,
)
from arraysplit_cli.conventions.calibration import letter_of
from arraysplit_cli.conventions.cf.coordinates import (
    is_coordinate,
    is_latitude,
    is_longitude,
    is_time,
    named_by,
    text_attribute,
)
from arraysplit_cli.conventions.georeference import ROWS_AND_COLUMNS
from arraysplit_cli.conventions.interface import Change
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
    def by_kind(self) -> dict[str, Axes]:
        found: dict[str, list[tuple[str, int]]] = {}
        for variable in self.arrays:
            for axis in range(len(variable.shape)):
                for kind in _kinds(variable, axis):
                    found.setdefault(kind, []).append((variable.name, axis))
        return dict(found)


class Owner(NamedTuple):
    name: str
    attributes: Attributes
    file: FileAxes

    @property
    def array(self) -> Variable | None:
        return self.file.by_name.get(self.name)

    @property
    def arrays(self) -> list[Variable]:
        """A scalar, or a group that has no arrays, speaks of those beside it."""
        path, below = self.name.lstrip("/"), self.file.below
        return [self.array] if self.array else below.get(path) or below.get(parent_of(path), [])


Finder = Callable[[Owner, str, Any], Sequence[Axes]]


def _kinds(variable: Variable, axis: int) -> list[str]:
    """Latitudes may have a time before the axes of their map."""
    dim, is_last = base_of(variable.dim(axis) or "").lower(), axis >= len(variable.shape) - 2
    is_vertical = "positive" in variable.attributes or text_attribute(variable, "axis") == "Z"
    found = {
        "time": dim == "time" or (is_time(variable) and not axis),
        "lat": is_last and is_latitude(variable),
        "lon": is_last and is_longitude(variable),
        "vertical": is_vertical,
    }
    return [kind for kind, holds in found.items() if holds] + [f"dimension {dim}", "any"]


def of_kind(*kinds: str) -> Finder:
    return lambda owner, key, value: [owner.file.by_kind.get(kind, ()) for kind in kinds]


def of_array(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
    return [[(owner.name, axis)] for axis in range(len(owner.array.shape))] if owner.array else ()


def numbered(axis: int, *beside: str) -> Finder:
    """The attribute is one number on an array, which also has one under each of these names."""

    def find(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
        values = value, *map(owner.attributes.get, beside)
        if owner.array and all(len(numbers_in(each)) == 1 for each in values):
            return [[(owner.name, axis % len(owner.array.shape))]]
        return ()

    return find


def of_recording(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
    """Only an array of one axis leaves no doubt which is its time."""
    series = [variable for variable in owner.arrays if len(variable.shape) == 1]
    is_number = len(numbers_in(value)) == 1
    return [[(v.name, 0) for v in series]] if series == owner.arrays and is_number else ()


def of_sampled(rates: str) -> Finder:
    """The attribute lies beside a rate, and the longer axis of a recording is its time."""

    def find(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
        if not any(re.fullmatch(rates, other, re.IGNORECASE) for other in owner.attributes):
            return ()
        return [[(v.name, v.shape.index(max(v.shape))) for v in owner.arrays if len(v.shape) < 3]]

    return find


def of_time_series(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
    """In NWB, `starting_time` has the `rate` of the `data` beside it."""
    path = (
        owner.name[1:] + "/" if key == "starting_time" else owner.name.removesuffix("starting_time")
    )
    data = f"{path}data".lstrip("/")
    is_sampled = len(numbers_in(value)) == len(numbers_in(owner.attributes.get("rate"))) == 1
    return [[(data, 0)]] if is_sampled and path != owner.name and data in owner.file.by_name else ()


def of_voxels(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
    """There is a number for each of the last axes, as channels come first."""
    sizes = next((owner.attributes[own] for own in VOXEL_SIZES if own in owner.attributes), None)
    count = len(numbers_in(value))
    is_sized = key != "offset" or len(numbers_in(sizes)) == count
    is_vector = count > 1 or isinstance(value, list)
    axes = of_array(owner, key, value)
    return axes[len(axes) - count :] if is_vector and is_sized and count <= len(axes) else ()


def of_mesh(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
    """A mesh is an array or a group of components. Fortran lists its last axis first."""
    count = len(numbers_in(value))
    if len(numbers_in(owner.attributes.get("gridSpacing"))) != count:
        return ()
    arrays = [owner.array] if owner.array else owner.file.below.get(owner.name[1:], [])
    found = [
        [(v.name, len(v.shape) - count + n) for v in arrays if len(v.shape) >= count]
        for n in range(count)
    ]
    return found[::-1] if str(owner.attributes.get("dataOrder")) == "F" else found


def counted(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
    """A name tells a count of rows, or of a dimension. The first axis of that length is meant."""
    if len(numbers := numbers_in(value)) != 1:
        return ()
    # MATLAB counts in floats, but a float that is merely called a length may be a measure.
    if isinstance(numbers[0], float) and re.fullmatch(_PLAIN_COUNT, key, re.IGNORECASE):
        return ()

    def is_named(variable: Variable, axis: int) -> bool:
        dim = re.escape(base_of(variable.dim(axis) or "row"))
        return bool(_ROW_COUNT.fullmatch(key) or re.fullmatch(_COUNT.format(dim), key, re.I))

    found = [
        (variable.name, axis)
        for variable in owner.arrays
        for axis, length in enumerate(variable.shape)
        if length - (variable.name in owner.file.starts) == numbers[0] and is_named(variable, axis)
    ]
    # Where ragged rows are as many as their entries, only the name tells which are counted.
    entries = owner.file.entries
    if len({name in entries for name, _ in found}) > 1:
        found = [pair for pair in found if (pair[0] in entries) == bool(_ENTRIES.search(key))]
    return [[pair for pair in found if pair[1] == min(axis for _, axis in found)]]


def counting(finder: Finder, *surplus: int) -> Finder:
    """The attribute holds the lengths of the finder's axes, or so much more."""

    def find(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
        numbers, axes, arrays = numbers_in(value), finder(owner, key, value), owner.file.by_name
        return (
            [
                [(n, a) for n, a in own if number - arrays[n].shape[a] in (0, *surplus)]
                for number, own in zip(numbers, axes, strict=True)
            ]
            if len(numbers) == len(axes)
            else ()
        )

    return find


def of_shape(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
    shape = tuple(numbers_in(value))
    names = [variable.name for variable in owner.arrays if variable.shape == shape]
    return [[(name, axis) for name in names] for axis in range(len(shape))]


def of_map(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
    """Return the rows and the columns of the rasters, which are their last axes unless named."""
    contents, stated = owner.file.contents, owner.attributes.get("spatial:dimensions")
    rasters = [variable for variable in owner.arrays if len(variable.shape) > 1]
    bounds = named_by(contents, contents.arrays, ["bounds"]) if rasters[1:] else ()
    rasters = [v for v in rasters if v.name not in bounds and v.dtype != "S1"]
    mapped = [v for v in rasters if owner.name in named_by(contents, [v], ["grid_mapping"])]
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
    def find(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
        return [of_map(owner, key, value)[place]] if len(numbers_in(value)) == 2 else ()

    return find


def of_bands(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
    """The attribute has an entry for each sample of a pixel, whose axis is s or else c."""
    if not (array := owner.array) or not isinstance(value, list | np.ndarray):
        return ()
    dims = [base_of(dim or "") for dim in array.dims]
    places = [axis for axis, dim in enumerate(dims) if letter_of(dim) == "c"][:1]
    places = [dims.index("s")] if "s" in dims else places
    return [[(array.name, axis)] for axis in places if array.shape[axis] == len(value)]


def of_image(letter: str) -> Finder:
    """The attribute is one number or a unit, for the axis that has this letter in OME."""

    def find(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
        is_one = isinstance(value, str) if key.endswith("Unit") else len(numbers_in(value)) == 1
        dims = owner.array.dims if owner.array and is_one else ()
        return [[(owner.name, axis) for axis, dim in enumerate(dims) if letter_of(dim) == letter]]

    return find


def of_affine(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
    counts = (6,) if key == "GeoTransform" else (6, 9)
    return of_map(owner, key, value) if len(affine_in(value)) in counts else ()


def of_grid(*places: int) -> Finder:
    """A grid of GRIB has its rows and its columns last."""

    def find(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
        axes = of_array(owner, key, value)[-2:]
        return [axes[n] for n in places] if len(axes) == 2 and len(numbers_in(value)) == 1 else ()

    return find


def of_points(owner: Owner, key: str, value: Any) -> Sequence[Axes]:
    is_product = owner.array and numbers_in(value) == [prod(owner.array.shape[-2:])]
    return of_grid(0, 1)(owner, key, value) if is_product else ()


def is_upside_down(
    change: Change, key: str, value: Any, axes: Sequence[Axes], moves: Sequence[Move]
) -> bool:
    """GDAL writes rows from the bottom up, under a transform that counts them from the top."""
    if key != "GeoTransform" or moves[0] is STILL or not change.read:
        return False
    arrays = {variable.name: variable for variable in change.before.arrays}
    dims = {arrays[name].dim(axis) for name, axis in axes[0]}
    for variable in (v for v in arrays.values() if is_coordinate(v) and v.dim(0) in dims):
        if variable.dtype.kind in "iuf" and len(two := change.read(variable.name, slice(2))) == 2:
            return bool((two[1] > two[0]) != (affine_in(value)[5] > 0))
    return False
