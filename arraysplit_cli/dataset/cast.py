"""--unpack and --cast."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from arraysplit_cli.conventions.cf import packing
from arraysplit_cli.conventions.cf.casts import CastChecks, cast_dtypes, casted
from arraysplit_cli.conventions.cf.packing import Recoded
from arraysplit_cli.conventions.georeference import BAND_PACKING
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.lazy.elementwise import mapped
from arraysplit_cli.lazy.stored import stored_in
from arraysplit_cli.manifest.recipe import Recipe
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.elements import marks
from arraysplit_cli.model.transforms import Transform


def cast_checks(recipe: Recipe) -> CastChecks:
    if recipe.may_round_integers:
        return CastChecks.NONE
    is_lenient = recipe.choice.is_bare or recipe.dtypes
    return CastChecks.DECLARED if is_lenient else CastChecks.ALL


def _with_one_scale(variable: Variable, dataset: Dataset) -> Variable:
    """The bands of a GeoTIFF each have a scale and an offset, which CF's are if they agree."""
    source = dataset.opened.variables.get(variable.name, variable)
    for key, shared in BAND_PACKING.items():
        if not (texts := set(map(str, source.attributes.get(key, ())))):
            continue
        if len(texts) > 1:
            raise Refusal(
                f"the bands differ in {key}, so they cannot be unpacked together. Split them "
                "apart first, and unpack each."
            )
        with suppress(ValueError):
            variable = variable.with_attributes({shared: np.float64(texts.pop()), key: None})
    return variable


def unpack_and_cast(dataset: Dataset) -> Dataset:
    recipe, structure = dataset.recipe, dataset.contents.schema.structure
    dtypes = {name: dtype for name, dtype in recipe.dtypes.items() if name not in structure}
    dtypes = dtypes or cast_dtypes(dataset.contents, recipe.subset.casts)
    changed = {}
    for variable in dataset.contents.arrays:
        name, steps = variable.name, Transform()
        if recipe.subset.unpack:
            variable, steps = packing.unpacked(_with_one_scale(variable, dataset))
        if name in dtypes:
            variable, more = casted(variable, dtypes[name], cast_checks(recipe))
            steps += more
        if steps:
            changed[name] = variable, steps
    enums = [
        v.label for v in dataset.contents.arrays if v.name in changed and marks(v.dtype).get("enum")
    ]
    if enums:
        left_out = *dataset.contents.left_out, f"the names of the enum of {list_text(enums)}"
        dataset = dataset.with_contents(left_out=left_out)
    return recoded(dataset, changed)


def recoded(dataset: Dataset, changes: Mapping[str, Recoded]) -> Dataset:
    """Put arrays through their steps. What their files lack gets the new missing value."""
    changed = {}
    for name, (variable, steps) in changes.items():
        array = mapped(dataset.arrays[name], [steps], variable.dtype)
        if stored_in(array).fill is not None:
            array = array.with_tiles(fill=packing.missing_element(variable))
        changed[name] = variable, array
    return dataset.with_arrays(changed)
