"""`join --match`: inputs whose other axis has different names, such as AnnData's genes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions.anndata.elements import RAW_VAR, VAR
from arraysplit_cli.conventions.cf.agreement import are_close
from arraysplit_cli.conventions.cf.casts import cast_dtypes, casted
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.cast import cast_checks
from arraysplit_cli.dataset.concat.anndata.mixed_columns import path_to
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.errors import Refusal, count_text, list_text
from arraysplit_cli.lazy import LazyArray, index_of
from arraysplit_cli.lazy.elementwise import Map, mapped
from arraysplit_cli.lazy.matched import Match, Matched
from arraysplit_cli.lazy.stored import stored_in
from arraysplit_cli.model.bindings import Dimension, Schema
from arraysplit_cli.model.box import Box, halved_to
from arraysplit_cli.model.contents import Variable, parent_of
from arraysplit_cli.model.layout import Values

_BLOCK = 2**18
_PARTS = "/codes", "/values", "/mask"


class Matching:
    """The dimensions in whose names the inputs differ, and the dense arrays that lie on them."""

    def __init__(self, survey: Survey, joined: Dimension) -> None:
        self.survey, self.joined, self.left_out = survey, joined, list[str]()
        self.matches: dict[str, Match] = {}
        self.arrays: dict[str, dict[int, Match]] = {}
        schema = survey.contents.schema
        for name, dimension in schema.dimensions.items() if survey.joining.match else ():
            if name != joined.name and dimension.labels and (match := self._match(dimension)):
                self.matches[name] = match
                for array, binding in dimension.bindings.items():
                    self.arrays.setdefault(array, {}).update(dict.fromkeys(binding.axes, match))

    def _match(self, dimension: Dimension) -> Match | None:
        """As in `anndata.concat`, a union is sorted, and an intersection has the first's order."""
        survey, numbers, lists = self.survey, dict[str, int](), list[bytes]()
        for file in range(len(survey.paths)):
            items = survey.items(file, str(dimension.labels))
            own = np.fromiter((numbers.setdefault(item, len(numbers)) for item in items), np.int32)
            lists.append(survey.grid.shared(own.tobytes()))
        if len(distinct := {own: np.frombuffer(own, np.int32) for own in lists}) == 1:
            return None
        names, counts = list(numbers), np.zeros(len(numbers), int)
        for key, own in distinct.items():
            if (times := np.bincount(own, minlength=len(names))).max(initial=0) > 1:
                repeats = [names[number] for number in np.flatnonzero(times > 1)]
                raise Refusal(
                    f"{survey.paths[lists.index(key)]} has {list_text(repeats)} more than once in "
                    f"{dimension.name}, so --match cannot tell which is meant. Make the names "
                    "unique first, or use stable identifiers."
                )
            counts += times
        # Inputs that hold different genes may each have only their own in `raw`.
        is_of_both = dimension.name == RAW_VAR and self.joined.name == VAR
        if survey.joining.match == "union" or is_of_both:
            kept = np.array(sorted(range(len(names)), key=names.__getitem__))
        elif not len(kept := np.flatnonzero(counts == len(distinct))):
            raise Refusal(
                f"the inputs have no name of {dimension.name} in common. If they name it in "
                "different ways, rename first. To keep all, give --match union."
            )
        if lost := len(names) - len(kept):
            self.left_out.append(f"{count_text(lost, 'name')} of {dimension.name} that some lack")
        table = np.full(len(names), len(kept), np.int32)
        table[kept] = range(len(kept))
        places = {key: table[own] for key, own in distinct.items()}
        origins = {key: _inverse(own, len(kept)) for key, own in places.items()}
        return Match(len(kept), [places[key] for key in lists], [origins[key] for key in lists])

    def resize(self) -> None:
        """Give the survey's arrays the common lengths."""
        survey, contents = self.survey, self.survey.contents

        def resized(variable: Variable) -> Variable:
            for axis, match in (matches := self.arrays.get(variable.name, {})).items():
                found = survey.lengths_of(variable.name, axis)
                for file, (length, own) in enumerate(zip(found, match.places, strict=True)):
                    if length != len(own) and file not in survey.lacking.get(variable.name, ()):
                        raise Refusal(
                            f"{survey.paths[file]}: {variable.name} has the length {length:,} on "
                            f"axis {axis}, and there are {len(own):,} names."
                        )
            shape = (matches[a].length if a in matches else n for a, n in enumerate(variable.shape))
            return variable.resized(tuple(shape)) if matches else variable

        schema = contents.schema.resized({name: m.length for name, m in self.matches.items()})
        variables = tuple(map(resized, contents.variables))
        survey.contents = replace(contents, variables=variables, schema=schema)

    def applied(self, dataset: Dataset) -> Dataset:
        """Sparse matrices wait until the job is laid out, as they do for any other change."""
        changed = dict[str, tuple[Variable, LazyArray]]()
        for name, matches in self.arrays.items():
            variable, array = dataset.variables[name], dataset.arrays[name]
            is_joined = name in self.joined.bindings
            copies = [0] if is_joined else self.survey.holders(name)
            matched: LazyArray = Matched(stored_in(array), matches, copies)
            if isinstance(array, Map):
                matched = mapped(matched, array.transforms, array.dtype)
            changed[name] = variable, matched
            if (is_joined or len(matches) > 1) and any(m.has_holes for m in matches.values()):
                changed[name] = self._with_holes(*changed[name])
        schema = dataset.contents.schema
        for name in (variable.name for variable in dataset.contents.arrays):
            if self.survey.gaps.isdisjoint(path_to(name)) or not schema.dimensions_of(name):
                continue
            variable, array = changed.get(name) or (dataset.variables[name], dataset.arrays[name])
            if name in schema.categories and variable.dtype.kind == "u":  # No category is -1.
                signed = np.dtype(f"i{min(2 * variable.dtype.itemsize, 8)}")
                variable, steps = casted(variable, signed, cast_checks(self.survey.recipe))
                array = mapped(array, [steps], signed)
            if (fill := _missing_element(variable, schema)) is None:
                changed[name] = self._with_holes(variable, array)
            else:
                changed[name] = variable, array.with_tiles(fill=fill)
        unread = (*dataset.contents.unread, *self.left_out)
        dataset = dataset.with_arrays(changed).with_contents(unread=unread)
        return replace(dataset, matches=self.matches, base=None)

    def _with_holes(self, variable: Variable, array: LazyArray) -> tuple[Variable, LazyArray]:
        """What an input lacks of a dense matrix is NaN, unless --fill-missing has a value."""
        survey, name = self.survey, variable.name
        is_data = name not in survey.contents.schema.auxiliaries
        if survey.joining.fills_parts and is_data:
            return variable, array.with_tiles(has_holes=True)
        cast = cast_dtypes(survey.contents, survey.recipe.subset.casts).get(name)
        if variable.dtype.kind not in "biufc" or (cast is not None and cast.kind in "biu"):
            way_out = "Say what stands for that with --fill-missing VALUE."
            way_out = way_out if is_data else f"Leave it out with --exclude {name}."
            raise Refusal(f"some inputs lack a part of {name}, whose dtype has no NaN. {way_out}")
        if variable.dtype.kind in "biu":
            variable, steps = casted(variable, np.dtype(float), cast_checks(survey.recipe))
            array = mapped(array, [steps], variable.dtype)
        return variable, array.with_tiles(fill=np.array(np.nan, variable.dtype))

    def check(self, dataset: Dataset) -> None:
        """What is kept once must be the same for a name in all inputs that have it."""
        schema, tolerance = dataset.contents.schema, self.survey.joining.tolerance
        inner = {*schema.categories, *schema.masks, *schema.masks.values()}
        names = self.arrays.keys() - self.joined.bindings.keys()
        names -= {dimension.labels for dimension in schema.dimensions.values()}
        with OpenFiles(dataset.files) as files:
            found = {
                n: _first_to_differ(dataset.arrays[n], files, tolerance) for n in sorted(names)
            }
        odd = {
            parent_of(name) if name in inner and name.endswith(_PARTS) else name: file
            for name, file in found.items()
            if file is not None
        }
        if odd:
            raise differing(dataset, odd)


def differing(dataset: Dataset, odd: Mapping[str, int]) -> Refusal:
    """Each of these elements has another value in the file of this number."""
    return Refusal(
        f"{dataset.files.paths[min(odd.values())]} and an earlier input differ in "
        f"{list_text(list(odd))} for names that both have, and only one value can be kept. Leave "
        f"out what differs with --exclude {','.join(odd)}."
    )


def _missing_element(variable: Variable, schema: Schema) -> Values | None:
    """Return what a column with categories or a mask has where a value is missing."""
    name, dtype = variable.name, variable.dtype
    if name in schema.masks:
        return np.array("", dtype) if dtype.hasobject else np.zeros((), dtype)
    if name in schema.categories:
        return np.array(-1, dtype)
    return np.array(True, dtype) if name in schema.masks.values() else None


def _inverse(places: Values, length: int) -> Values:
    origins = np.full(length + 1, -1, np.int32)
    origins[places] = np.arange(len(places))
    return origins[:-1]


def _first_to_differ(array: LazyArray, files: OpenFiles, tolerance: float) -> int | None:
    matched = stored_in(array)
    assert isinstance(matched, Matched)
    for box in Box.of(array.shape).tiles(halved_to(array.shape, _BLOCK)):
        kept = array.read_box(files, box)
        for copy in matched.copies[1:]:
            own = array.with_tiles(copies=[copy]).read_box(files, box)
            if (matched.holds(copy, index_of(box)) & ~are_close(kept, own, tolerance)).any():
                return copy
    return None
