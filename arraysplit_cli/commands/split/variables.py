"""--by variable: a part for each data variable, with all that it refers to."""

from collections.abc import Sequence
from dataclasses import replace

from arraysplit_cli.commands.split.split_options import SplitOptions
from arraysplit_cli.conventions.array_choice import left_behind, matching, with_only
from arraysplit_cli.conventions.cf.coordinates import companions, fields, is_container
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.formats import FORMATS
from arraysplit_cli.model.contents import Contents, ancestors, large_attributes
from arraysplit_cli.partition import OwnCuts, Partition
from arraysplit_cli.storage import locate


def names_no_labels(dataset: Dataset, typed: str) -> bool:
    """Whether `--by variable` is the rule, since no array, column or file has that name."""
    contents = dataset.contents
    known = {*dataset.variables, *contents.groups, *contents.unread}
    return not (dataset.table_form or typed in known or locate(typed).kind() == "file")


def check(dataset: Dataset, options: SplitOptions, is_alone: bool) -> None:
    subset, schema = dataset.recipe.subset, dataset.contents.schema
    needs_axis = dataset.paths[1:] or subset.take or any(a is None for a, _ in subset.slices)
    for option, is_given in {
        "--together": not is_alone,
        "--shuffle": options.rows.seed is not None,
        "--squeeze": options.cutting.squeeze,
        "--axis": options.cutting.axes and not needs_axis,
    }.items():
        if is_given:
            raise UsageError(f"--by variable cuts no axis, so it cannot go with {option}.")
    if not all(dataset.variables):
        raise Refusal(f"{dataset.label} holds one unnamed array, and no variables for --by.")
    if schema:
        raise Refusal(
            f"--by variable cannot go with {schema.convention}, as the arrays of {dataset.label} "
            "belong together. To take one out, convert it with --dataset NAME and --format npy."
        )


def names_in(dataset: Dataset) -> list[str]:
    copied = matching(dataset.contents, dataset.recipe.choice.copies, "--copy")
    if not (names := [v.name for v in fields(dataset.contents) if v.name not in copied]):
        raise UsageError(f"--copy takes all arrays of {dataset.label}, so --by would make no part.")
    return names


def _shared(dataset: Dataset) -> set[str]:
    """Every part gets what --copy names, and a grid mapping that no variable does."""
    contents = dataset.contents
    named = companions(contents)({variable.name for variable in fields(contents)})
    unnamed = {v.name for v in contents.arrays if is_container(v) and v.name not in named}
    return unnamed | matching(contents, dataset.recipe.choice.copies, "--copy")


def with_only_these(dataset: Dataset, names: Sequence[str]) -> Dataset:
    whole = dataset.contents
    kept = with_only(whole, companions(whole)({*names, *_shared(dataset)}))
    return replace(
        dataset, contents=replace(kept, unread=(*whole.unread, *left_behind(whole, kept)))
    )


def dealt(partition: Partition, dataset: Dataset, names: Sequence[str], format: str) -> Partition:
    """Return the partition with the parts that hold each array. The sidecar gets any other."""
    contents, row = dataset.contents, FORMATS[format]
    homes: dict[str, list[int]] = {variable.name: [] for variable in contents.variables}
    needed_by, shared = companions(contents), _shared(dataset)
    for part, name in enumerate(names):
        for held in [name] if row.lone and row.bare else needed_by({name, *shared}):
            homes[held].append(part)
    for variable in () if row.bare else contents.variables:
        if large_attributes(variable.attributes):  # A manifest leaves those to the parts.
            homes[variable.name] = homes[variable.name] or [0]
    return replace(partition, own={name: OwnCuts(homes=own) for name, own in homes.items()})


class OwnGroups:
    """It takes from a part the groups that are there only for the arrays of other parts."""

    def __init__(self, whole: Contents) -> None:
        every = _holders(whole)
        self.owners = {g: max(every & {g, *ancestors(g)}, key=len) for g in whole.groups}

    def __call__(self, part: Contents, file: int) -> Contents:
        own = _holders(part)
        groups = {g: each for g, each in part.groups.items() if self.owners.get(g, "") in own}
        return replace(part, groups=groups)


def _holders(contents: Contents) -> set[str]:
    paths = (path for variable in contents.variables for path in (variable.name, *variable.aliases))
    return {"", *(group for path in paths for group in ancestors(path))}
