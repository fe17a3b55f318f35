"""Running the recipe of a manifest again, to get the dataset that its split cut."""

from collections.abc import Sequence
from dataclasses import replace

from arraysplit_cli.conventions.axis_names import with_names
from arraysplit_cli.conventions.georeference import OF_PLACE
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.cast import unpack_and_cast
from arraysplit_cli.dataset.files import describe
from arraysplit_cli.dataset.rasters import is_derived, with_coordinates
from arraysplit_cli.dataset.source import for_format, open_source
from arraysplit_cli.dataset.transpose import transposed
from arraysplit_cli.errors import Refusal
from arraysplit_cli.manifest import Manifest
from arraysplit_cli.manifest.recipe import Pick
from arraysplit_cli.model.bindings import Schema
from arraysplit_cli.model.contents import Variable, no_warning
from arraysplit_cli.model.elements import dtype_text, is_same_dtype
from arraysplit_cli.model.index_map import IndexMap


def reopen(manifest: Manifest, paths: Sequence[str], is_given: bool) -> Dataset:
    """A manifest lists its sources in the order of their join, and given ones may lie otherwise."""
    arrays = _arrays_of(manifest)
    dtypes = {v.name: v.dtype for v in arrays if not v.packed or v.packed.dtype == v.dtype}
    choice, joining = manifest.recipe.choice, manifest.recipe.joining
    choice = choice._replace(
        is_bare=choice.is_bare or any(variable.packed for variable in arrays),
        earlier=manifest.convention._asdict() if manifest.convention else {"name": None},
        is_tiff=manifest.parts_format == "tiff",
    )
    if joining and joining.stack:
        choice = choice._replace(is_ome=manifest.recipe.for_ome, needs=("--stack",))
    recipe = manifest.recipe._replace(
        choice=choice, picks=(), dtypes=dtypes, orders={}, for_readers={}, for_ome=False
    )
    if manifest.original.is_checkpoint and choice.members:
        from arraysplit_cli.dataset.checkpoints import with_tensors_as_members

        plain = recipe._replace(choice=choice._replace(members=None))
        return with_tensors_as_members(open_source(paths, plain, no_warning), choice.members)
    if joining:
        from arraysplit_cli.dataset.opening import open_as_one

        joining = joining if is_given else joining._replace(sort=False)
        return open_as_one(paths, recipe._replace(joining=joining), no_warning)
    if manifest.convention:
        return open_source(paths, recipe, no_warning)
    # All its arrays are kept, so that those which no part holds can be named.
    return replace(Dataset.of_file(paths[0], describe(paths[0], recipe.choice.raw)), recipe=recipe)


def replay(manifest: Manifest, dataset: Dataset, rows: IndexMap | None) -> Dataset:
    """`dataset` is what `reopen` gave, and `rows` are those of the sidecar."""
    recipe = manifest.recipe
    arrays = _arrays_of(manifest)
    if not manifest.convention:  # The split may have taken an array by itself.
        dataset = dataset.with_contents(schema=Schema())
    if len(arrays) == len(dataset.contents.arrays) == 1:  # Lone arrays match by any name.
        lone, name = dataset.contents.arrays[0], arrays[0].name
        dataset = dataset.with_arrays(
            {lone.name: (replace(lone, name=name), dataset.arrays[lone.name])}
        )
    if recipe.choice.dims and not recipe.joining:
        dataset = replace(
            dataset,
            contents=with_names(dataset.contents, recipe.choice.dims, {v.name for v in arrays}),
        )
    if recipe.orders:
        ranks = {variable.name: len(variable.shape) for variable in dataset.contents.arrays}
        orders = {n: own for n, own in recipe.orders.items() if ranks.get(n) == len(own)}
        dataset = transposed(dataset, orders)
    for variable in arrays:
        shape, dtype = manifest.origins.get(variable.name, (variable.shape, variable.dtype))
        if (theirs := dataset.variables.get(variable.name)) and theirs.problem:
            raise Refusal(f"{dataset.label}: {theirs.label} {theirs.problem}")
        if theirs is None or theirs.shape != shape or not is_same_dtype(theirs.dtype, dtype):
            raise Refusal(
                f"{dataset.label} is not the source of these parts, in which {variable.label} "
                f"had the shape {shape} and the dtype {dtype_text(dtype)}."
            )
    other = Refusal(f"{dataset.label} is not the source of these parts: its arrays differ.")
    if manifest.convention and manifest.convention.lengths.keys() - dataset.contents.schema.lengths:
        raise other
    listed = [Pick(recipe.rows.dimension, rows)] if recipe.rows and rows is not None else []
    for dimension, indices in (*recipe.picks, *listed):
        if dataset.contents.schema.declared(dimension).length != dimension.length:
            raise other
        dataset = dataset.take(dimension, indices)
    if recipe.wraps:
        from arraysplit_cli.dataset.select.longitudes import wrapped

        dataset = wrapped(dataset, recipe.wraps)
    dataset = unpack_and_cast(dataset)
    if any(map(is_derived, manifest.original.arrays)):  # The picks above left the place as it was.
        name, place = arrays[0].name, {key: arrays[0].attributes.get(key) for key in OF_PLACE}
        image = dataset.variables[name].with_attributes(place), dataset.arrays[name]
        dataset = with_coordinates(dataset.with_arrays({name: image}))
    # Earlier releases wrote the stored values into every format.
    return for_format(dataset, manifest.parts_format) if manifest.version > 2 else dataset


def _arrays_of(manifest: Manifest) -> list[Variable]:
    held = manifest.stored.keys() | manifest.sidecar.names.keys()
    return [
        variable
        for variable in manifest.original.arrays
        if variable.name in held and not is_derived(variable)
    ]
