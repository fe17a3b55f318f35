"""`join --match`: the columns, layers and other elements that only some AnnData files have."""

from collections.abc import Iterable, Sequence
from functools import cache

from arraysplit_cli.conventions import anndata
from arraysplit_cli.conventions.anndata import declaring, elements
from arraysplit_cli.conventions.array_choice import is_named
from arraysplit_cli.conventions.dimensions import find_dimensions
from arraysplit_cli.dataset.concat.anndata.mixed_columns import (
    bound_again,
    path_to,
    with_mixed_as_strings,
    without_elements,
)
from arraysplit_cli.dataset.concat.counterparts import DescribedInput
from arraysplit_cli.dataset.files import read_small
from arraysplit_cli.errors import Refusal, about, list_text
from arraysplit_cli.manifest.recipe import Recipe
from arraysplit_cli.model.casting import family
from arraysplit_cli.model.contents import Contents, Warn, ancestors, parent_of
from arraysplit_cli.model.elements import string_text


def made_alike(
    paths: Sequence[str], files: Sequence[Contents], recipe: Recipe, warn: Warn
) -> tuple[Iterable[DescribedInput], set[str]]:
    """Return inputs that have the same elements in the same forms, and the elements with gaps."""
    if any(own.schema.convention != anndata.NAME or own.schema.problem for own in files):
        return map(DescribedInput, files), set()
    inputs = with_mixed_as_strings(paths, files, recipe.choice)
    if not (recipe.joining and recipe.joining.match):
        return inputs, set()
    uneven = _Uneven(paths, [own.contents for own in inputs], recipe, warn)
    return map(uneven.evened, inputs), uneven.gaps


class _Uneven:
    def __init__(
        self, paths: Sequence[str], inputs: Sequence[Contents], recipe: Recipe, warn: Warn
    ) -> None:
        self._paths, self._inputs, self._recipe = paths, inputs, recipe
        self._count = cache(self._count_names)
        self._models: dict[str, Contents] = {}
        """This input is the first to have an element that others lack."""
        self._masked: set[str] = set()
        self._dropped: list[str] = []
        self.gaps: set[str] = set()
        """No input has some of the values of these elements."""
        holders: dict[str, list[int]] = {}
        for number, contents in enumerate(inputs):
            for element in elements.optional_elements(contents):
                holders.setdefault(element, []).append(number)
        indexes = {name for own in inputs for name in elements.indexes(own)}
        indexes |= {name.removesuffix("/values") for name in indexes}
        uneven = {e for e, own in holders.items() if len(own) < len(inputs)} - indexes
        some = [e for e in holders if e in uneven and uneven.isdisjoint(ancestors(e))]
        if recipe.joining and recipe.joining.match == "union":
            inner = (e for e in holders if parent_of(e) in some and e in uneven)
            self._keep({element: holders[element] for element in (*some, *inner)})
            self._masked = {e for e, own in holders.items() if self._needs_mask(e, own)}
        elif some:
            self._dropped = some
            warn(
                f"what only some inputs have is left out: {list_text(some, len(some))}. To keep "
                "it, give --match union."
            )

    def _keep(self, holders: dict[str, list[int]]) -> None:
        first, axes = self._inputs[0], self._recipe.joining and self._recipe.joining.axes
        with about(self._paths[0]):
            (joined,) = find_dimensions(first, axes or [0], self._recipe.choice.copies)
        self._models = {element: self._inputs[own[0]] for element, own in holders.items()}
        odd = [e for e, own in self._models.items() if not _can_fill(own, e, str(joined.name))]
        if odd := [element for element in odd if parent_of(element) not in odd]:
            raise Refusal(
                f"only some inputs have {list_text(odd)}, and nothing can stand for that in the "
                f"others. Leave it out with --exclude {','.join(odd)}."
            )
        for element, own in holders.items():
            if elements.index_of_table(self._models[element], element):
                continue
            schema, everyone = self._models[element].schema, range(len(self._inputs))
            on = {
                d for n in _arrays(self._models[element], element) for d in schema.dimensions_of(n)
            }
            if joined.name in on or any(
                self._count(name, tuple(own)) < self._count(name, tuple(everyone)) for name in on
            ):
                self.gaps.add(element)

    def _count_names(self, dimension: str, numbers: tuple[int, ...]) -> int:
        """Return how many names these inputs have between them."""
        names = set[str]()
        for path, own in ((self._paths[n], self._inputs[n]) for n in numbers):
            if labels := own.schema.dimensions[dimension].labels:
                names.update(map(string_text, read_small(path, own.format, labels).astype(object)))
        return len(names)

    def _needs_mask(self, element: str, holders: Sequence[int]) -> bool:
        """Only a mask can say that an integer, a truth or a string is missing."""
        inputs = [self._inputs[number] for number in holders]
        casts = [pattern for pattern, _ in self._recipe.subset.casts if pattern]
        if not elements.is_column(inputs[0], element) or is_named(element, casts):
            return False
        plain = [v.dtype for own in inputs for v in own.arrays if v.name == element]
        masked = sum(f"{element}/values" in own.schema.masks for own in inputs)
        fit = sum(dtype.kind in "biu" or family(dtype) == "text" for dtype in plain)
        return fit + masked == len(inputs) and bool(masked or element in self.gaps)

    def evened(self, own: DescribedInput) -> DescribedInput:
        if not (self._dropped or self._models or self._masked):
            return own
        contents, lacking, stored = own.contents, dict[str, str](), dict(own.stored)
        held = set(elements.optional_elements(contents))
        contents = without_elements(
            contents, [element for element in self._dropped if element in held]
        )
        for element, model in (pair for pair in self._models.items() if pair[0] not in held):
            if index := elements.index_of_table(model, element):
                (dimension,) = model.schema.dimensions_of(_arrays(model, index)[0])
                contents, repeated = declaring.with_table_of(model, element, contents, dimension)
                stored |= repeated
            else:
                contents = declaring.with_element_of(model, element, contents)
                lender = self._paths[self._inputs.index(model)]
                lacking |= dict.fromkeys(_arrays(model, element), lender)
        for column in [v.name for v in contents.arrays if v.name in self._masked]:
            contents = declaring.with_mask(contents, column)
            stored |= {f"{column}/values": column, f"{column}/mask": None}
            if column in lacking:
                lacking |= dict.fromkeys(_arrays(contents, column), lacking[column])
        return DescribedInput(
            bound_again(contents, self._recipe.choice), lacking, stored, own.decoded
        )


def _arrays(contents: Contents, element: str) -> list[str]:
    return [v.name for v in contents.variables if element in path_to(v.name)]


def _can_fill(contents: Contents, element: str, joined: str) -> bool:
    schema = contents.schema
    if index := elements.index_of_table(contents, element):
        return any(map(schema.dimensions_of, _arrays(contents, index)))
    for matrix in (matrix for matrix in schema.ragged if matrix.label == element):
        # Where a matrix is kept once, no entry would pass for a zero that some input has.
        return joined in matrix.dimensions and element != "X"
    if f"{element}/codes" in schema.categories or f"{element}/values" in schema.masks:
        return True
    for variable in (v for v in contents.arrays if v.name == element not in schema.categories):
        if family(variable.dtype) == "text":
            return elements.is_column(contents, element) or element in schema.colours.values()
        on = [schema.dimensions[name].bindings[element] for name in schema.dimensions_of(element)]
        is_plain = bool(on) and not on[0].is_square and bool(parent_of(element))
        return is_plain and variable.dtype.kind in "biufc"
    return False
