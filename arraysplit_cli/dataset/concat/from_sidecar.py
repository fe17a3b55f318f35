"""Giving the parts of a split back what only its sidecar holds."""

from collections.abc import Sequence
from dataclasses import replace
from shlex import quote

from arraysplit_cli.conventions.array_choice import ArrayChoice, without_other_members
from arraysplit_cli.dataset import Dataset, attachments
from arraysplit_cli.dataset.concat.two_datasets import merged
from arraysplit_cli.dataset.files import describe
from arraysplit_cli.dataset.parts import Parts
from arraysplit_cli.errors import Refusal
from arraysplit_cli.manifest.contents import attributes_to_json
from arraysplit_cli.manifest.sidecar import KeptFile
from arraysplit_cli.model.contents import Attributes, Contents

_LIST_THEM = " To join only what the parts hold, list them in the manifest's place."


def with_sidecar(dataset: Dataset, parts: Parts, choice: ArrayChoice) -> Dataset:
    """Only the files that the job needs have to be there."""
    sidecar, contents = parts.manifest.sidecar, dataset.contents
    if sidecar.skeleton:
        contents = _with_skeleton(dataset, parts, sidecar.skeleton, choice)
    files = {parts.path_to(file): file for file, _ in sidecar.attachments}
    has_all = len(contents.arrays) == len(parts.manifest.original.arrays)
    contents = attachments.chosen(contents, choice, has_all)
    for attachment in contents.attachments:
        _checked_path(parts, files[attachment.path], _without([attachment.name]))
    return with_kept_arrays(replace(dataset, contents=contents), parts)


def _with_skeleton(dataset: Dataset, parts: Parts, file: KeptFile, choice: ArrayChoice) -> Contents:
    """It holds no values, so a join can do without it. But whole arrays keep links only there."""
    contents, joining = dataset.contents, dataset.recipe.joining
    is_optional = not (contents.schema.members or parts.manifest.partition.is_by_variable)
    if is_optional and joining and joining.check is False and parts.problem_of(file, reads=False):
        lost = f"the links and the like that {parts.path_to(file)} held"
        return replace(contents, unread=(*contents.unread, lost))
    way_out = " It holds links and the like. To go on without those, give --no-check."
    _checked_path(parts, file, way_out if is_optional else _LIST_THEM)
    return _modelled_on(contents, without_other_members(parts.skeleton(file), choice))


def with_kept_arrays(dataset: Dataset, parts: Parts) -> Dataset:
    """The sidecar's file becomes one more of the dataset's, after the parts."""
    sidecar, grid = parts.manifest.sidecar, dataset.grid
    names = {name: own for name, own in sidecar.names.items() if name in dataset.variables}
    if not (names and sidecar.arrays and grid):
        return dataset
    # Parts that overlap or lie in a grid cannot be listed. Only a convention's have their share.
    way_out = _LIST_THEM if dataset.contents.schema else _without(list(names))
    path = _checked_path(parts, sidecar.arrays, way_out)
    kept, variables, arrays = Dataset.of_file(path, describe(path)), [], {}
    for name, own in names.items():
        if (array := kept.arrays.get(own)) is None:
            raise Refusal(f"{path} lacks the array {own}.{way_out}")
        variable = replace(dataset.variables[name], shape=array.shape)
        # A part's positions may be narrower.
        if (
            name in dataset.contents.schema.structure
            and array.dtype.itemsize > variable.dtype.itemsize
        ):
            variable = variable.with_dtype(array.dtype)
        variables.append(variable)
        arrays[name] = array.but(dtype=variable.dtype)
    grid = replace(grid, own={name: own for name, own in grid.own.items() if name not in names})
    return merged(
        replace(dataset, grid=grid), replace(kept.with_variables(variables), arrays=arrays)
    )


def _without(names: Sequence[str]) -> str:
    options = " ".join(f"--exclude {quote(name)}" for name in names)
    return f" To go on without what it holds, give {options}."


def _checked_path(parts: Parts, file: KeptFile, way_out: str) -> str:
    if problem := parts.problem_of(file, reads=False):
        raise Refusal(problem + way_out)
    return parts.path_to(file)


def _modelled_on(contents: Contents, skeleton: Contents) -> Contents:
    """The skeleton lends its attributes too, but for those that are otherwise now."""

    def differing(ours: Attributes, theirs: Attributes) -> tuple[str, ...]:
        first, second = ({e["name"]: e for e in attributes_to_json(a)} for a in (ours, theirs))
        return tuple(key for key in first | second if first.get(key) != second.get(key))

    lent = {variable.name: variable.attributes for variable in skeleton.variables}
    variables = (
        replace(v, rewritten=differing(v.attributes, lent.get(v.name, {})))
        for v in contents.variables
    )
    groups = contents.groups.items()
    return replace(
        contents,
        variables=tuple(variables),
        rewritten={g: differing(own, skeleton.groups.get(g, {})) for g, own in groups},
        template=skeleton.template,
        extras=skeleton.extras,
    )
