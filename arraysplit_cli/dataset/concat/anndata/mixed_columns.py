"""AnnData's columns of text that have categories in only some inputs. They become nullable
strings, which are made as the codes are read, so that no column is held in memory."""

from collections.abc import Sequence, Set
from dataclasses import replace

import numpy as np

from arraysplit_cli.conventions import anndata
from arraysplit_cli.conventions.anndata import declaring
from arraysplit_cli.conventions.anndata.elements import indexes, is_column, optional_elements
from arraysplit_cli.conventions.array_choice import ArrayChoice
from arraysplit_cli.dataset.concat.counterparts import Codes, DescribedInput
from arraysplit_cli.dataset.files import read_small
from arraysplit_cli.model.casting import family
from arraysplit_cli.model.contents import Contents, ancestors, no_warning
from arraysplit_cli.model.elements import TEXT, string_bytes, string_text
from arraysplit_cli.model.transforms import Lookup


def with_mixed_as_strings(
    paths: Sequence[str], inputs: Sequence[Contents], choice: ArrayChoice
) -> list[DescribedInput]:
    kinds: dict[str, set[str]] = {}
    for contents in inputs:
        for column, kind in _kinds(contents).items():
            kinds.setdefault(column, set()).add(kind)
    mixed = {column for column, own in kinds.items() if own == {"categories", "strings"}}
    return [_as_strings(p, own, mixed, choice) for p, own in zip(paths, inputs, strict=True)]


def _kinds(contents: Contents) -> dict[str, str]:
    """Return whether each column holds "strings", "categories" that are text, or "other"."""
    schema, row_names = contents.schema, indexes(contents)
    texts = {variable.name for variable in contents.arrays if family(variable.dtype) == "text"}
    empty = {variable.name for variable in contents.arrays if variable.shape == (0,)}

    def kind(column: str) -> str:
        if categories := schema.categories.get(f"{column}/codes"):
            # Where all values are missing there are no categories, and pandas calls them floats.
            return "categories" if categories in texts or categories in empty else "other"
        names = {column, f"{column}/values"}
        return "strings" if names & texts and not names & row_names else "other"

    elements = optional_elements(contents)
    return {column: kind(column) for column in elements if is_column(contents, column)}


def _as_strings(
    path: str, contents: Contents, mixed: Set[str], choice: ArrayChoice
) -> DescribedInput:
    schema, variables = contents.schema, {v.name: v for v in contents.arrays}
    stored, decoded = dict[str, str | None](), dict[str, Codes]()
    for column in sorted(mixed):
        values, mask, codes = (f"{column}/{part}" for part in ("values", "mask", "codes"))
        if categories := schema.categories.get(codes):
            texts = tuple(map(string_text, read_small(path, contents.format, categories).tolist()))
            longest = max(map(len, map(string_bytes, texts)), default=0)
            decoded[values] = Codes(variables[codes], Lookup((*texts, ""), TEXT), longest)
            is_missing = Lookup((False,) * len(texts) + (True,), np.dtype(bool))
            decoded[mask] = Codes(variables[codes], is_missing)
            contents = declaring.with_mask(declaring.as_strings(contents, variables[codes]), column)
            if colours := schema.colours.get(categories):  # They go by the order of categories.
                contents = without_elements(contents, [colours])
        elif column in variables:
            contents = declaring.with_mask(contents, column)
            stored |= {values: column, mask: None}
    if stored or decoded:
        contents = bound_again(contents, choice)
    return DescribedInput(contents, stored=stored, decoded=decoded)


def bound_again(contents: Contents, choice: ArrayChoice) -> Contents:
    """Return contents whose elements have changed, with the schema that they now have."""
    bound = anndata.ANNDATA.bind(contents, contents, choice, read_small, no_warning)
    assert bound is not None
    return replace(bound, schema=bound.schema._replace(implied=contents.schema.implied))


def without_elements(contents: Contents, elements: Sequence[str]) -> Contents:
    gone = {*elements, *filter(None, map(contents.schema.categories.get, elements))}
    return replace(
        contents,
        variables=tuple(v for v in contents.variables if gone.isdisjoint(path_to(v.name))),
        groups={g: own for g, own in contents.groups.items() if gone.isdisjoint(path_to(g))},
        unread=(*contents.unread, *elements),
    )


def path_to(name: str) -> list[str]:
    return [name, *ancestors(name)]
