"""A raster's place in the terms of its output: a transform in a TIFF, and else coordinates."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arraysplit_cli.conventions import georeference
from arraysplit_cli.conventions.cf import coordinates as cf
from arraysplit_cli.conventions.cf.packing import decoded
from arraysplit_cli.conventions.georeference import (
    CRS,
    GCPS,
    GDAL_TRANSFORM,
    GEO_KEYS,
    REGISTRATION,
    TRANSFORM,
    affine_in,
    from_gdal,
    transform_in,
)
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.transpose import for_readers
from arraysplit_cli.errors import Refusal, about
from arraysplit_cli.formats import FORMATS
from arraysplit_cli.lazy.rows import Constant
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.contents import COORDINATES, Contents, Variable, ancestors, base_of
from arraysplit_cli.model.documents import check, reading
from arraysplit_cli.model.layout import Layout, Values

_MAPPING = "spatial_ref"
_IS_DERIVED, _DERIVED = "is_derived", "derived_attributes"
"""`native` marks what was added for a format, so that a join gives back the source without it."""
_STANDARD_NAMES = (
    ("latitude", "grid_latitude", "projection_y_coordinate"),
    ("longitude", "grid_longitude", "projection_x_coordinate"),
)
_LONGEST_SIDE = 2**25
"""This spans the Earth at 1.2 m. A damaged tag may claim any length."""
_OTHER_UNITS = ("km", "kilometer", "kilometers", "kilometre", "rad", "radian", "radians")


def is_derived(variable: Variable) -> bool:
    return bool(variable.native.get(_IS_DERIVED))


def in_format(dataset: Dataset, format: str) -> Dataset:
    contents = (dataset := as_in_source(dataset)).contents
    if format == "tiff":
        return dataset if contents.format == "tiff" else _with_transform(dataset)
    attributes = contents.arrays[0].attributes if contents.arrays else {}
    is_geotiff = TRANSFORM in attributes and (contents.format == "tiff" or GEO_KEYS in attributes)
    return with_coordinates(dataset) if is_geotiff and not FORMATS[format].bare else dataset


def as_in_source(dataset: Dataset) -> Dataset:
    """Take out what a split added for the format of its parts."""
    contents = dataset.contents
    if not any(is_derived(v) or _DERIVED in v.native for v in contents.variables):
        return dataset

    def plain(variable: Variable) -> Variable:
        native = {key: value for key, value in variable.native.items() if key != _DERIVED}
        changes = dict.fromkeys(variable.native.get(_DERIVED, ()))
        return replace(variable.with_attributes(changes), native=native)

    return dataset.with_variables(plain(v) for v in contents.variables if not is_derived(v))


def with_derived(variable: Variable, attributes: dict[str, Any]) -> Variable:
    added = [key for key in attributes if key not in variable.attributes]
    native = {**variable.native, _DERIVED: added}
    return replace(variable.with_attributes(attributes), native=native)


def centres_of(image: Variable, dim: str | None) -> Values | None:
    """Return where the rows or the columns of an image lie, unless its grid is turned."""
    a, b, x, d, e, y = transform_in(image.attributes) or [np.nan] * 6
    if b or d or dim not in ("y", "x") or dim not in image.dims:
        return None
    origin, step = (y, e) if dim == "y" else (x, a)
    if (length := image.shape[image.dims.index(dim)]) > _LONGEST_SIDE:
        raise Refusal(f"{dim} has {length:,} pixels, which are too many to get coordinates.")
    return origin + (np.arange(length) + 0.5) * step


def with_bands_first(
    dataset: Dataset, dimensions: Sequence[Dimension], format: str
) -> tuple[Dataset, Sequence[Dimension]]:
    """Outside TIFF, GDAL takes the last two axes as the map. The dimensions to cut follow."""
    if format == "tiff" or FORMATS[format].bare or dataset.recipe.subset.transpose:
        return dataset, dimensions
    orders = {}
    for image in dataset.contents.arrays:
        if image.dims[-3:-1] == ("y", "x") and georeference.is_placed(image.attributes):
            *pages, y, x, bands = range(len(image.shape))
            orders[image.name] = (*pages, bands, y, x)
    return for_readers(dataset, dimensions, orders) if orders else (dataset, dimensions)


def with_coordinates(dataset: Dataset) -> Dataset:
    """Give a GeoTIFF's image the arrays by which xarray and GDAL place it in another format."""
    contents = dataset.contents
    image = contents.arrays[0]
    attributes, dims = image.attributes, image.dims
    is_taken = "grid_mapping" in attributes or {"x", "y", _MAPPING} & dataset.variables.keys()
    if is_taken or not {"x", "y"} <= set(dims) or not (transform := transform_in(attributes)):
        return dataset
    a, b, x, d, e, y = transform
    mapping = {"GeoTransform": " ".join(map(repr, (x, a, b, y, d, e)))}
    with reading(f"{dataset.label} has a damaged georeference"):
        check(keys := json.loads(attributes.get(GEO_KEYS, "{}")), dict, GEO_KEYS)
        check(name := attributes.get(CRS, ""), str, CRS)
    if name.startswith(georeference.OWN_CRS):
        from arraysplit_cli.formats.tiff.own_crs import wkt_from

        name = mapping["crs_wkt"] = wkt_from(name, attributes)
    mapping = {key: text for key, text in (mapping | {_MAPPING: name}).items() if text}
    added: dict[str, tuple[Values, dict[str, str]]] = {_MAPPING: (np.zeros((), "i4"), mapping)}
    for place, dim in enumerate("yx"):
        with about(dataset.label):
            centres = centres_of(image, dim)
        if centres is None:
            continue
        own = {"axis": dim.upper(), "standard_name": _STANDARD_NAMES[place][-1]}
        if keys.get("1024") == 2:  # The CRS is geographic.
            units = ("degrees_north", "degrees_east")[place]
            own |= {"standard_name": _STANDARD_NAMES[place][0], "units": units}
        added[dim] = centres, own

    def mapped(variable: Variable) -> Variable:
        if transform_in(variable.attributes) != transform or not {"x", "y"} <= set(variable.dims):
            return variable
        listed = f"{cf.text_attribute(variable, COORDINATES)} {_MAPPING}".lstrip()
        return with_derived(variable, {"grid_mapping": _MAPPING, COORDINATES: listed})

    variables = list(map(mapped, contents.variables))
    arrays = dict(dataset.arrays)
    for name, (values, own) in added.items():
        new = Variable(name, values.shape, Layout(values.dtype), dims=(name,) * values.ndim)
        variables.append(replace(new, attributes=own, native={_IS_DERIVED: True}))
        arrays[name] = Constant(dataset.arrays[image.name], values)
    return replace(dataset.with_variables(variables), arrays=arrays)


def _with_transform(dataset: Dataset) -> Dataset:
    """Give an array the place that its coordinates and its grid mapping tell, or refuse."""
    contents, silent = dataset.contents, cf.dependents(dataset.contents)
    images = [v for v in cf.data_variables(contents) if v.name not in silent]
    if len(images) != 1 or len((image := images[0]).shape) < 2:
        return dataset
    mappings = [dataset.variables[n] for n in cf.named_by(contents, [image], ["grid_mapping"])]
    mappings = mappings or [v for v in contents.arrays if v.name == _MAPPING and not v.shape]
    groups = (contents.groups.get(group, {}) for group in ancestors(image.name)[::-1] or [""])
    holders = (*groups, image.attributes, *(mapping.attributes for mapping in mappings[:1]))
    stated = {key: value for own in holders for key, value in own.items()}
    found = _crs(stated, mappings)
    axes = [_coordinate(contents, image, place) for place in (0, 1)]
    linked = [v for v in contents.arrays if v.name in silent and set(v.dims) & set(image.dims)]
    geographic = [v for v in linked if cf.is_latitude(v) or cf.is_longitude(v)]
    places = [image.dims.index(axis.dim(0)) for axis in axes if axis]
    if len(places) == 2 and places[0] + 1 != places[1]:
        raise Refusal(
            f"a GeoTIFF needs its rows and then its columns, and {image.label} has "
            f"{', '.join(map(str, image.dims))}. Put them so with --transpose."
        )
    transform = _transform(dataset, image, axes, stated)
    if isinstance(points := stated.get("gcps"), str):
        with reading(f"{dataset.label} has damaged control points"):
            found[GCPS] = list(_control_points(points, (transform or {}).get(TRANSFORM)))
    elif transform is not None:
        found |= transform
    elif geographic or ((found or "rpcs" in stated) and (any(axes) or mappings)):
        names = sorted(v.name for v in {*geographic, *filter(None, axes), *mappings})
        raise Refusal(
            f"{image.label} lies on no even grid of rows and then columns, as a GeoTIFF's must. "
            f"To write it with no place, give --exclude {','.join(names)}."
        )
    if isinstance(bands := stated.get("long_name"), list | np.ndarray):  # So rioxarray has them.
        found["band:description"] = list(map(str, bands))
    if not found:
        return dataset
    changed = {image.name: (with_derived(image, found), dataset.arrays[image.name])}
    return replace(dataset.with_arrays(changed), base=dataset.base)


def _crs(stated: dict[str, Any], mappings: list[Variable]) -> dict[str, Any]:
    if isinstance(own := stated.get("_CRS"), dict):  # GDAL has this in Zarr.
        stated = {"crs_wkt": own.get("wkt"), **stated}
    texts: Iterator[Any] = (
        stated.get(key) for key in (_MAPPING, "crs_wkt", "proj:code", "proj:wkt2", CRS)
    )
    for text in (text for text in texts if text and isinstance(text, str)):
        return {CRS: text}
    if "grid_mapping_name" in stated and mappings:
        from arraysplit_cli.formats.tiff.own_crs import wkt_from_cf

        return {CRS: wkt_from_cf(mappings[0])}
    return {}


def _coordinate(contents: Contents, image: Variable, place: int) -> Variable | None:
    """Return the coordinate of the rows, or with the `place` 1 that of the columns."""
    for variable in contents.arrays:
        if cf.is_coordinate(variable) and variable.dim(0) in image.dims and not variable.shape[1:]:
            is_meant = (
                base_of(variable.name).lower() in georeference.ROWS_AND_COLUMNS[place]
                or cf.text_attribute(variable, "axis") == "YX"[place]
                or cf.text_attribute(variable, "standard_name") in _STANDARD_NAMES[place]
                or (cf.is_latitude, cf.is_longitude)[place](variable)
            )
            if is_meant and variable.dtype.kind in "iuf":
                return variable
    return None


def _transform(
    dataset: Dataset, image: Variable, axes: list[Variable | None], stated: dict[str, Any]
) -> dict[str, Any] | None:
    """Coordinates decide. A stated transform that agrees with them has more of its digits."""
    candidates: list[dict[str, Any]] = []
    for key in (TRANSFORM, "proj:transform", GDAL_TRANSFORM, "transform"):
        if len(numbers := affine_in(stated.get(key))) in (6, 9):
            is_node = key == TRANSFORM and stated.get(REGISTRATION) == "node"
            own = list(map(float, from_gdal(numbers) if key == GDAL_TRANSFORM else numbers[:6]))
            candidates.append({TRANSFORM: own, REGISTRATION: "node" if is_node else None})
    rows, columns = axes
    if rows is None or columns is None:
        return next(iter(candidates), None)
    is_named = base_of(rows.name).lower() in georeference.ROWS_AND_COLUMNS[0]
    are_last = len(image.shape) - image.dims.index(columns.dim(0)) <= 1 + is_named
    if not are_last or cf.text_attribute(rows, "units").lower() in _OTHER_UNITS:
        return None
    ys, xs = (decoded(own, dataset.values(own.name), True)[0] for own in (rows, columns))
    known = candidates[0][TRANSFORM] if candidates else [np.nan] * 6
    a, e = (
        (float(own[-1]) - float(own[0])) / (len(own) - 1) if len(own) > 1 else known[n]
        for own, n in ((xs, 0), (ys, 4))
    )
    if len(xs) and len(ys):
        own = [a, 0.0, float(xs[0]) - a / 2, 0.0, e, float(ys[0]) - e / 2]
        candidates.append({TRANSFORM: own, REGISTRATION: None})
    for candidate in candidates:
        a, b, x, d, e, y = georeference.from_corner(candidate[TRANSFORM], candidate)
        if not (b or d) and _are_centres(xs, x, a) and _are_centres(ys, y, e):
            return candidate
    return None


def _are_centres(values: Values, origin: float, step: float) -> bool:
    """They may be off by a hundredth of a pixel, or by their own rounding."""
    slack = abs(step) / 100 + (2 * abs(np.spacing(values)) if values.dtype.kind == "f" else 0)
    return bool(
        step and (abs(origin + (np.arange(len(values)) + 0.5) * step - values) <= slack).all()
    )


def _control_points(text: str, transform: list[float] | None) -> Iterator[float]:
    """rioxarray writes them as GeoJSON. Any coordinates then count the pixels that they mean."""
    across, _, left, _, down, top = transform or (1, 0, 0, 0, 1, 0)
    for point in json.loads(text)["features"]:
        x, y, *z = point["geometry"]["coordinates"]
        column, row = point["properties"]["col"], point["properties"]["row"]
        yield from ((column - left) / across, (row - top) / down, 0, x, y, (*z, 0)[0] or 0)
