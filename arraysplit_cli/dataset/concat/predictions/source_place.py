"""Giving joined predictions the place of their source: its axes, coordinates and georeference.

What the source says of its values, such as their units or the names of its bands, stays behind.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from arraysplit_cli.conventions import ome_metadata
from arraysplit_cli.conventions.array_choice import ArrayChoice, is_named
from arraysplit_cli.conventions.attributes import by_owner, statements, with_edits
from arraysplit_cli.conventions.attributes.table import PLACE, Meaning
from arraysplit_cli.conventions.calibration import letter_of
from arraysplit_cli.conventions.cf.coordinates import (
    auxiliaries,
    coordinates_and_bounds,
    data_variables,
    named_by,
    with_coordinates,
)
from arraysplit_cli.conventions.ome_image import as_plain
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.from_parts import join_parts
from arraysplit_cli.dataset.concat.predictions.cut_axes import Places, source_axes
from arraysplit_cli.dataset.concat.two_datasets import merged
from arraysplit_cli.dataset.parts import Parts
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import (
    COORDINATES,
    LONE_NAME,
    Attributes,
    Compression,
    Contents,
    Storage,
    Variable,
    ancestors,
    base_of,
    no_warning,
)
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.storage import locate

_MAPPING = {"crs_wkt", "spatial_ref"}
Origins = Sequence[int | None]
"""Each axis of a prediction is this axis of the source's array, or a new one."""


class Source(NamedTuple):
    """What was split, and the array of it that a model is taken to have read."""

    parts: Parts
    contents: Contents
    array: Variable
    places: Places

    @property
    def shape(self) -> Shape:
        return self.array.shape


def source_of(parts: Parts) -> Source:
    """The largest array that has all the cuts stands for the source."""
    contents, partition = parts.manifest.original, parts.manifest.partition
    declared = parts.manifest.convention
    if is_pyramid := bool(declared and declared.name == ome_metadata.NAME):
        contents = as_plain(contents)
    data = (v for v in data_variables(contents) if v.name not in partition.own)
    cut = [variable for variable in data if None not in partition.axes[variable.name]]
    if not cut or (declared and not is_pyramid):
        lengths, dims = zip(*((own.length, own.name) for own in partition.cuts), strict=True)
        array = Variable("", lengths, Layout(contents.arrays[0].dtype), dims=dims * any(dims))
        return Source(parts, Contents("npy", (array,)), array, tuple(range(len(lengths))))
    # An image comes before its labels, which may have wider elements.
    array = max(cut, key=lambda v: (is_pyramid and "labels" not in v.name.split("/"), v.nbytes))
    places = tuple(axis for axis in partition.axes[array.name] if axis is not None)
    if is_pyramid:
        array = replace(array, name="")
        contents = Contents(contents.format, (array,), version=contents.version)
    return Source(parts, contents, array, places)


def with_place_of(dataset: Dataset, source: Source, excludes: Sequence[str]) -> Dataset:
    """The source's coordinates that the patterns `excludes` name are left out."""
    assert dataset.grid is not None
    silent, axes = auxiliaries(dataset.contents), dataset.grid.axes
    origins = {
        v.name: source_axes(v.shape, places, source.shape, source.places)
        for v in dataset.contents.arrays
        if v.name not in silent
        and len(places := tuple(a for a in axes[v.name] if a is not None)) == len(source.places)
    }
    own_coordinates = coordinates_and_bounds(dataset.contents)
    dataset = _with_axes_of(dataset, source, origins)
    companions = _companions(dataset, source, origins, excludes)
    if has_place := bool(companions) or any(_of_place(source.contents).values()):
        dataset = _without_place(dataset, {*own_coordinates, *companions} - origins.keys())
    if len(origins) == 1 and (name := min(origins)) in ("", LONE_NAME, "arr_0"):
        new = source.array.name or (name or LONE_NAME) * bool(dataset.contents.variables[1:])
        dataset, origins = dataset.renamed(name, new), {new: origins[name]}
    if lacking := _lacking(dataset.contents, source.contents, companions):
        dataset = merged(dataset, _read_from_parts(source, lacking))
    # An output that holds one image takes the first array for it.
    arrays = sorted(dataset.contents.arrays, key=lambda variable: variable.name not in origins)
    if not any(variable.native.get("is_mask") for variable in arrays):
        arrays = list(map(_without_format, arrays))
    contents = replace(dataset.contents, variables=tuple(arrays))
    if has_place:
        contents = _with_attributes_of(_in_format_of(contents, source.contents), source, origins)
    return replace(dataset, contents=contents)


def _lacking(ours: Contents, theirs: Contents, companions: Sequence[str]) -> list[str]:
    """A forecast knows its times better than its source does, whose bounds then are not its own."""
    present = {variable.name for variable in ours.variables}
    overruled = [variable for variable in theirs.arrays if variable.name in present]
    present |= named_by(theirs, overruled, ["bounds", "climatology"])
    return [name for name in companions if name not in present]


def _in_format_of(ours: Contents, theirs: Contents) -> Contents:
    """The source's format says what its attributes mean, and its groups may have some."""
    above = {group for variable in ours.variables for group in ancestors(variable.name)}
    names = (*filter(above.__contains__, theirs.groups), *ours.groups)
    groups = {name: ours.groups.get(name, {}) for name in names}
    if theirs.format == "tiff" and ours.variables[1:]:  # A TIFF has no arrays of coordinates.
        return replace(ours, groups=groups)
    return replace(
        ours, format=theirs.format, version=theirs.version, native=theirs.native, groups=groups
    )


def _without_format(variable: Variable) -> Variable:
    """What only a format knows of an array ties it to the dimensions of its own file."""
    dims = tuple(dim and base_of(dim) for dim in variable.dims)
    return replace(variable, dims=dims, native={}, axes=None)


def _companions(
    dataset: Dataset, source: Source, origins: Mapping[str, Origins], excludes: Sequence[str]
) -> list[str]:
    """Return the coordinates, bounds and grid mappings that fit the axes which predictions keep."""
    array, contents = source.array, source.contents
    kept = {
        array.dim(origin)
        for name, own in origins.items()
        for dim, origin in zip(dataset.variables[name].dims, own, strict=False)
        if origin is not None and base_of(dim or "") == base_of(array.dim(origin) or "")
    }
    gone = set(array.dims) - {*kept, None}
    names = with_coordinates(contents, {array.name}) & auxiliaries(contents)
    fitting = (v for v in contents.arrays if v.name in names and gone.isdisjoint(v.dims))
    return [v.name for v in fitting if v is not array and not is_named(v.name, excludes)]


def _with_axes_of(dataset: Dataset, source: Source, origins: Mapping[str, Origins]) -> Dataset:
    """Name the axes as the source does, and store the arrays so."""
    names = {
        dim: source.array.dim(origin) or dim
        for name, own in origins.items()
        for dim, origin in zip(dataset.variables[name].dims, own, strict=False)
        if dim and origin is not None and origin in source.places
    }

    def renamed(variable: Variable) -> Variable:
        variable = replace(variable, dims=tuple(d and names.get(d, d) for d in variable.dims))
        if (own := origins.get(variable.name)) is None:
            return variable
        storage = _storage(variable, source.array, own)
        return replace(variable, dims=_dims(variable, source, own), storage=storage)

    return dataset.with_variables(map(renamed, dataset.contents.variables))


def _without_place(dataset: Dataset, replaced: Container[str]) -> Dataset:
    """Leave out the predictions' georeference, and those of their arrays on the cut axes that are
    to be `replaced`."""
    assert dataset.grid is not None
    contents, stated = dataset.contents, _of_place(dataset.contents)
    stale = {n for n, axes in dataset.grid.axes.items() if n in replaced and set(axes) != {None}}
    stale |= named_by(contents, contents.arrays, ["grid_mapping"])
    # After any arithmetic, xarray no longer names the grid mapping as one.
    stale |= {v.name for v in contents.arrays if not v.shape and _MAPPING & stated[v.name].keys()}
    edits = {(o, key): None for o, own in stated.items() for key in own if key != COORDINATES}
    contents = replace(with_edits(contents, edits), left_out=contents.left_out)
    variables = tuple(variable for variable in contents.variables if variable.name not in stale)
    return replace(dataset, contents=replace(contents, variables=variables))


def _dims(variable: Variable, source: Source, origins: Origins) -> tuple[str | None, ...]:
    """One new axis of an image holds its channels, whatever their number."""
    array = source.array
    of_cuts = set(map(array.dim, source.places))
    dims = [
        (None if variable.dim(axis) in of_cuts else variable.dim(axis))
        or (None if origin is None else array.dim(origin))
        for axis, origin in enumerate(origins)
    ]
    channel = next((dim for dim in array.dims if letter_of(dim) == "c"), None)
    channel = channel or ("c" if array.dims and set(array.dims) <= set("tzyx") else None)
    if dims.count(None) == 1 and channel not in dims:
        dims[dims.index(None)] = channel
    return tuple(dims) if any(dims) else ()


def _storage(variable: Variable, source: Variable, origins: Origins) -> Storage:
    """A prediction's own chunks are those of one tile. Its values must not be coded lossily."""
    theirs, order = source.storage, variable.storage.order
    limits = theirs.limits and tuple(None if a is None else theirs.limits[a] for a in origins)
    if not (chunks := theirs.chunks):
        return variable.storage._replace(limits=limits)
    is_interleaved = source.shape[-1] == chunks[-1] and origins[-1] is None
    lengths = [1 if axis is None else chunks[axis] for axis in origins]
    lengths[-1] = max(variable.shape[-1], 1) if is_interleaved else lengths[-1]
    compression = Compression("gzip") if theirs.lossy else theirs.compression
    return Storage(order, tuple(lengths), None, compression, limits)


def _of_place(contents: Contents) -> dict[str, Attributes]:
    """Return the attributes that say where values lie, by their owner."""
    roles = Meaning.ORIGIN, Meaning.START, Meaning.STEP
    known = {found.address for found in statements(contents) if found.row.role in roles}
    return {
        owner: {k: v for k, v in own.items() if (owner, k) in known or PLACE.fullmatch(k)}
        for owner, own in by_owner(contents).items()
    }


def _with_attributes_of(
    contents: Contents, source: Source, origins: Mapping[str, Origins]
) -> Contents:
    found, name = _of_place(source.contents), source.array.name
    present = {base_of(v.name) for v in contents.variables if v.name not in origins}
    own = found[name]

    def listing(*texts: object) -> str | None:
        words = dict.fromkeys(word for text in texts if text for word in str(text).split())
        return " ".join(word for word in words if base_of(word.strip(":")) in present) or None

    edits = {
        (o, key): v for o, each in found.items() if o.startswith("/") for key, v in each.items()
    }
    for variable in contents.arrays:
        new = own if variable.name in origins else {}
        new = {
            **new,
            COORDINATES: listing(new.get(COORDINATES), variable.attributes.get(COORDINATES)),
            "grid_mapping": listing(new.get("grid_mapping")),
        }
        edits |= {(variable.name, key): value for key, value in new.items()}
    contents = replace(with_edits(contents, edits), left_out=contents.left_out)
    # An attribute that counts its axes by their positions may now speak of others.
    meant = {each.address: each.axes for each in statements(source.contents)}
    now = {each.address: each.axes for each in statements(contents)}
    wrong: dict[tuple[str, str], None] = {}
    for owner, key in ((owner, key) for owner in origins for key in own if (name, key) in meant):
        before = [[axis for _, axis in axes] for axes in meant[name, key]]
        after = [[origins[owner][axis] for _, axis in axes] for axes in now.get((owner, key), ())]
        if before != after:
            wrong[owner, key] = None
    return with_edits(contents, wrong)


def _read_from_parts(source: Source, names: Sequence[str]) -> Dataset:
    """A manifest describes the coordinates, and only the parts hold their values."""
    parts = source.parts
    if lost := next((path for path in parts.paths() if not locate(path).kind()), None):
        raise Refusal(
            f"{lost} is missing, and the parts hold the coordinates of the predictions "
            f"({list_text(names)}). To go on without those, give --exclude {','.join(names)}."
        )
    # The predictions have the same gaps, for which the job has a value or was refused.
    recipe = Recipe(ArrayChoice(tuple(names)), Joining(fills_parts=True, unshuffles=False))
    dataset = join_parts(parts, recipe, no_warning).stored
    return dataset.with_variables(v for v in dataset.contents.variables if v.name in names)
